"""`train_model` and `set_seed`, as the paper's scripts call them."""

import random
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from .._checks import check_choice, check_count
from .._tasks.labelled_graph import LabelledGraph
from .._tasks.node_classification import NodeClassification
from .trainer import Trainer, TrainingPlan


def set_seed(seed: int = 42) -> None:
    """Seeds Python, NumPy and torch. Call it before building a model to fix its start values."""
    check_count("seed", seed, least=0)
    random.seed(int(seed))
    np.random.seed(seed % 2**32)
    torch.manual_seed(seed)


def default_device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def train_model(
    model: nn.Module,
    data: Any,
    lr: float = 0.01,
    weight_decay: float = 5e-4,
    epochs: int = 500,
    seed: int = 42,
    verbose: bool = False,
    task_type: str = "classification",
    test_data: Any = None,
    use_scheduler: bool = True,
    scheduler_patience: int = 20,
    scheduler_factor: float = 0.5,
    early_stopping_patience: int | None = 100,
) -> tuple[nn.Module, Tensor, dict[str, Any]]:
    """Trains `model` full batch by the DNSD paper's protocol, on a GPU if there is one.

    The learning rate is multiplied by `scheduler_factor` after `scheduler_patience` epochs without
    a better validation accuracy, and training stops after `early_stopping_patience` (`None`:
    never). Without a `val_mask`, the training accuracy stands in for the validation accuracy.

    Args:
        data: a PyG `Data` with `x`, `edge_index`, `y` and `train_mask`, and optionally `val_mask`
            and `test_mask`. Nodes with a negative label are in no split.
        seed: for dropout. Training starts from the model's weights as they are.
        verbose: show a progress bar.
        task_type: only `"classification"`.
        test_data: another graph to test on: on its `test_mask`, or else on all its nodes.

    Returns:
        The model, with its best weights and in evaluation mode; the predicted class of every node
        (of `test_data`, if given), on the CPU; and the history. That has one entry per epoch in
        `train_loss`, `train_acc`, `val_acc`, `test_acc` (NaN without test nodes) and `lr`, and
        `training_time_s`, `stopped_epoch` (how many epochs ran) and `early_stopped`.
    """
    check_choice("task_type", task_type, ["classification"])
    schedule = use_scheduler, scheduler_patience, scheduler_factor
    plan = TrainingPlan(lr, weight_decay, epochs, *schedule, early_stopping_patience)
    device = default_device()
    held = next(model.parameters(), None)
    if held is not None and held.device.type == device.type:
        device = held.device
    train = LabelledGraph.of(data, device)
    test = None if test_data is None else LabelledGraph.of(test_data, device, "test_data")
    task = NodeClassification(train, test)
    set_seed(seed)
    trainer = Trainer(model.to(device), task, plan, one_pass=False, fused=False)
    trainer.run(progress=verbose)
    return model, task.predict(model), trainer.history()
