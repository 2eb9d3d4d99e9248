"""`train_model`, as the paper's scripts call it."""

from __future__ import annotations

import warnings
from typing import TYPE_CHECKING

import torch
from torch import Tensor, nn

from .._declaration import Declaration, takes
from .._json import JsonObject
from .._tasks.table import kind_of_task
from .devices import default_device
from .kernel_check import check_kernels
from .options import TrainingOptions
from .seeds import restoring_generators, set_seed
from .trainer import Trainer

if TYPE_CHECKING:
    from torch_geometric.data import Data


def train_model(
    model: nn.Module,
    data: Data,
    lr: float = 0.01,
    weight_decay: float = 5e-4,
    epochs: int = 500,
    seed: int = 42,
    verbose: bool = False,
    task_type: str = "classification",
    test_data: Data | None = None,
    use_scheduler: bool = True,
    scheduler_patience: int = 20,
    scheduler_factor: float = 0.5,
    early_stopping_patience: int | None = 100,
    capture: bool = True,
    self_check: bool = True,
) -> tuple[nn.Module, Tensor, JsonObject]:
    """Trains `model` full batch by the DNSD paper's protocol; on a GPU if there is one.

    The learning rate is multiplied by `scheduler_factor` after `scheduler_patience` epochs without
    a better validation score, and training stops after `early_stopping_patience` (`None`: never).
    Without a `val_mask`, the training score stands in for the validation score.

    Args:
        data: a PyG `Data` with `x`, `edge_index`, `y` and `train_mask`, and optionally `val_mask`
            and `test_mask`. A negative class or NaN is no label. `edge_weight`, `edge_attr`,
            `edge_type` and `node_type` go to a model that takes them, and `edge_index` as it is.
            For whole graphs, use `fit`.
        seed: for dropout. Training starts from the model's weights as they are, and leaves the
            random generators as they were.
        verbose: show a progress bar on a terminal.
        task_type: `"classification"`, `"regression"`, `"multilabel"` or `"link"`. For links, `y`
            and the masks play no part, and a pair's logit is the product of its two outputs.
        test_data: another graph to test on: on its `test_mask`, or else on all its nodes.
        capture: on a GPU, replay the epochs from a recorded graph.
        self_check: on a GPU, check the kernels and the first replay before trusting them.

    Returns:
        The model, with its best weights and in evaluation mode; its predictions for every node (of
        `test_data`, if given), on the CPU; and the history. The predictions are classes, values in
        the units of `y`, probabilities, or for links the outputs. The history has one entry per
        epoch in `train_loss`, `val_loss`, `train_acc`, `val_acc`, `test_acc` (NaN without test
        nodes) and `lr`, and `training_time_s`, `stopped_epoch` (how many epochs ran) and
        `early_stopped`. In place of `acc`, a regression has `rmse`, and the other tasks `roc_auc`.
    """
    kind = kind_of_task(task_type, "task_type")
    if not hasattr(data, "x"):
        raise ValueError(f"data must be one Data, not a {type(data).__name__}; dnsd.fit takes more")
    options = TrainingOptions(
        lr=lr,
        weight_decay=weight_decay,
        epochs=epochs,
        use_scheduler=use_scheduler,
        scheduler_patience=scheduler_patience,
        scheduler_factor=scheduler_factor,
        early_stopping_patience=early_stopping_patience,
    )
    _warn_of_unused_edge_values(model, data)
    device = _device_for(model)
    model = model.to(device)
    with restoring_generators(device):
        set_seed(seed)  # for the weights of lazy layers
        with kind.training_of_module(model, data, test_data, device) as (task, network, predicted):
            if self_check:
                check_kernels(network, task)
            set_seed(seed)
            trainer = Trainer(
                network,
                task,
                options,
                one_pass=False,
                fused=False,
                capture=capture,
                self_check=self_check,
            )
            trainer.run(progress=verbose)
        out = task.predicted(model, predicted).cpu()
    return model, kind.module_predictions(out, data), trainer.history()


def _device_for(model: nn.Module) -> torch.device:
    """The default device; but a model that is on one of several GPUs stays on that one."""
    device = default_device()
    parameter = next(model.parameters(), None)
    if parameter is not None and parameter.device.type == device.type:
        return parameter.device
    return device


def _warn_of_unused_edge_values(model: nn.Module, data: Data) -> None:
    declared = Declaration.of(model)
    for name in ("edge_weight", "edge_attr", "edge_type"):
        if getattr(data, name, None) is not None and not getattr(declared, f"supports_{name}"):
            size = {"edge_attr": "edge_dim", "edge_type": "num_edge_types"}.get(name)
            can_take_it = name == "edge_attr" or takes(type(model), name)
            unless = f", unless built with {size}" if size and can_take_it else ""
            problem = f"{type(model).__name__} takes no {name}{unless}, so data.{name} is not used"
            warnings.warn(problem, stacklevel=3)
