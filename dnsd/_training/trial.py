"""The start and the end of one seed's training, shared by `dnsd train` and sweeps."""

from typing import Any

from .._nn.plan import ModelPlan
from . import metrics
from .api import set_seed
from .task import Task
from .trainer import Protocol, Trainer

SCORES = ("test_accuracy", "test_roc_auc", "majority_accuracy")


def new_trainer(
    plan: ModelPlan,
    protocol: Protocol,
    task: Task,
    classes: int,
    seed: int,
    test: Task | None = None,
) -> Trainer:
    set_seed(seed)
    model = plan.build(task.x.shape[1], classes).to(task.x.device)
    fused = task.x.is_cpu or task.x.is_cuda
    return Trainer(model, task, protocol, test, not plan.has_dropout, fused)


def scores(trainer: Trainer, test: Task) -> dict[str, Any]:
    """Of a trainer that has run."""
    found: dict[str, Any] = dict.fromkeys(SCORES)
    logits = test.logits(trainer.model)
    if (nodes := test.nodes.get("test")) is not None:
        y, train_y = test.y[nodes], trainer.task.y[trainer.task.nodes["train"]]
        found["test_accuracy"] = metrics.accuracy(logits[nodes], y, test.ranks)
        found["test_roc_auc"] = metrics.roc_auc(logits[nodes], y, test.ranks)
        found["majority_accuracy"] = metrics.majority(train_y, y, logits.shape[1], test.ranks)
    return found | {
        "validation": trainer.best_score if trainer.best_epoch else None,
        "epochs": trainer.epoch,
        "best_epoch": trainer.best_epoch,
        "seconds": trainer.seconds,
    }
