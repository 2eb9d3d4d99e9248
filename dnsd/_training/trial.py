"""One trial: a model trained with one seed, then tested. The command, ranks, sweeps and searches
all run theirs here."""

import time
from typing import NamedTuple

from torch import nn

from .. import _gpus
from .._backends.choice import use_backend
from .._json import JsonObject
from .._nn.calling import has_lazy_parts
from .._nn.network import Network, run_in_evaluation
from .._nn.plan import NamedPlan
from .._tasks.task import Outputs, Task
from .cutoff import NO_CUTOFF, Cutoff
from .kernel_check import check_kernels
from .limits import check_memory
from .recipe import Recipe
from .seeds import set_seed
from .trainer import Snapshot, Trainer, Watcher, unwatched


class Trial(NamedTuple):
    record: JsonObject  # its scores, epochs, seconds and back end
    trainer: Trainer
    cpu_seconds: float
    outputs: Outputs


def run_trial(
    recipe: Recipe,
    task: Task,
    seed: int,
    snapshot: Snapshot | None = None,
    watch: Watcher | None = None,
    progress: bool = False,
    capture: bool = True,
    cutoff: Cutoff = NO_CUTOFF,
    self_check: bool = True,
    report: Watcher = unwatched,
) -> Trial:
    """Builds, trains and tests a model. The recipe must have been `tried_on` such a task.

    Args:
        snapshot: the state from which an interrupted trial goes on.
        watch: is called with the trainer after each look at the scores.
        self_check: on a GPU, check the kernels and the first replay.
        report: as for `Trainer.run`.
    """
    set_seed(seed)
    model = _new_network(recipe, task, seed)
    if self_check:
        is_named = isinstance(recipe.plan, NamedPlan)
        check_kernels(model, task, repr((recipe.plan, task.shape)) if is_named else None)
    one_pass = not recipe.plan.differs_in_training(model)
    fused = task.device.type in ("cpu", _gpus.KIND)
    trainer = Trainer(
        model, task, recipe.training, one_pass, fused, capture, recipe.plan.sheaf_parts, self_check
    )
    if snapshot is not None:
        trainer.restore(snapshot)
    started = time.process_time()
    with use_backend() as backends_that_ran:
        trainer.run(progress, watch, cutoff, report)
        outputs = task.outputs(model)
    record: JsonObject = {
        **task.test_scores(outputs),
        "validation": trainer.best_score if trainer.best_epoch else None,
        "epochs": trainer.epoch,
        "best_epoch": trainer.best_epoch,
        "seconds": trainer.seconds,
        "backend": "+".join(sorted(backends_that_ran)) or "torch",
    }
    if _gpus.is_gpu(task.device):
        record["captured"] = trainer.is_captured
    if trainer.cut_short:
        record["stopped"] = trainer.cut_short
    return Trial(record, trainer, time.process_time() - started, outputs)


def failure_record(cause: str) -> JsonObject:
    """The record of a trial that failed, among others that may not."""
    return {"validation": None, "seconds": 0.0, "stopped": f"failed: {cause}"}


def _new_network(recipe: Recipe, task: Task, seed: int) -> nn.Module:
    nodes_at_once = 0 if recipe.batch_size else task.size()["nodes"]
    check_memory(recipe.plan, task.device, task.shape, nodes_at_once)
    model = recipe.plan.network(task.shape, seed).to(task.device)
    if isinstance(model, Network) and task.unit is not None:
        model.unit.copy_(task.unit)
    if has_lazy_parts(model):
        run_in_evaluation(model, task.example())
    return model
