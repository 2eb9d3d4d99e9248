"""Epochs, the schedule, early stopping and snapshots. The trainer knows no task in particular."""

import dataclasses
import math
import time
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from tqdm import tqdm

from .._checks import check_count
from .._tasks.task import Task


@dataclasses.dataclass(frozen=True)
class TrainingPlan:
    """The defaults are the DNSD paper's."""

    lr: float = 0.01
    weight_decay: float = 5e-4
    epochs: int = 500
    use_scheduler: bool = True
    scheduler_patience: int = 20
    scheduler_factor: float = 0.5
    early_stopping_patience: int | None = 100
    cosine: bool = False  # the rate rises over the first epochs, then falls to 0 as a cosine

    def __post_init__(self) -> None:
        check_count("epochs", self.epochs, least=0)
        check_count("scheduler_patience", self.scheduler_patience, least=0)
        if self.early_stopping_patience is not None:
            check_count("early_stopping_patience", self.early_stopping_patience)
        for name in ("lr", "weight_decay"):
            if not 0 <= getattr(self, name) < math.inf:
                raise ValueError(f"{name} must be finite and at least 0, not {getattr(self, name)}")


WARM_UP = 0.05  # of the epochs, with a cosine
_PROGRESS = ("curves", "best_score", "best_epoch", "seconds")
_PLATEAU = ("best", "num_bad_epochs", "last_epoch")


def prefixed(prefix: str, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    return {f"{prefix}/{name}": value for name, value in tensors.items()}


def unprefixed(prefix: str, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    start = f"{prefix}/"
    return {name[len(start) :]: value for name, value in tensors.items() if name.startswith(start)}


class Trainer:
    """Adam, with the gradient's norm clipped to 1. `one_pass` is `Task.evaluate`'s, and `fused`
    Adam's."""

    def __init__(
        self, model: nn.Module, task: Task, plan: TrainingPlan, one_pass: bool, fused: bool
    ) -> None:
        self.model, self.task, self.plan = model, task, plan
        self._one_pass, self._seed = one_pass, torch.initial_seed()
        self._ahead: Any = None
        self.optimizer = torch.optim.Adam(
            model.parameters(), plan.lr, weight_decay=plan.weight_decay, fused=fused or None
        )
        self.scheduler = None
        if plan.use_scheduler:
            self.scheduler = torch.optim.lr_scheduler.ReduceLROnPlateau(
                self.optimizer, "max", plan.scheduler_factor, plan.scheduler_patience, threshold=0
            )
        self.curves: dict[str, Any] = {name: [] for name in ("train_loss", *task.CURVES, "lr")}
        self.best_score, self.best_epoch = -math.inf, 0
        self.best_weights = self._copy_weights()
        self.seconds = 0.0

    @property
    def epoch(self) -> int:
        """How many are done."""
        return len(self.curves["lr"])

    @property
    def stalled(self) -> bool:
        patience = self.plan.early_stopping_patience
        return patience is not None and self.epoch - self.best_epoch >= patience

    def run(self, progress: bool, after_epoch: Callable[["Trainer"], None] | None = None) -> None:
        """Trains to the end. However it ends, the model is left with its best weights."""
        total = self.plan.epochs
        try:
            with tqdm(total=total, initial=self.epoch, disable=not progress, unit="epoch") as bar:
                while self.epoch < total and not self.stalled:
                    self._run_epoch()
                    if after_epoch is not None:
                        after_epoch(self)
                    loss, best = self.curves["train_loss"][-1], self.best_score
                    bar.set_postfix(loss=f"{loss:.4f}", best=f"{best:.4f}", refresh=False)
                    bar.update()
        finally:
            self._ahead = None
            self.model.load_state_dict(self.best_weights)
            self.model.eval()

    def history(self) -> dict[str, Any]:
        return {
            **self.curves,
            "training_time_s": self.seconds,
            "stopped_epoch": self.epoch,
            "early_stopped": self.stalled and self.epoch < self.plan.epochs,
        }

    def snapshot(self) -> tuple[dict[str, Tensor], dict[str, Any]]:
        """Between epochs, all that `restore` needs: tensors, and values for JSON."""
        optimizer, device = self.optimizer.state_dict(), self.task.device
        tensors = prefixed("now", self.model.state_dict()) | prefixed("best", self.best_weights)
        for parameter, moments in optimizer["state"].items():
            tensors |= prefixed(f"adam/{parameter}", moments)
        tensors["random/cpu"] = torch.get_rng_state()
        if device.type == "cuda":
            tensors["random/cuda"] = torch.cuda.get_rng_state(device)
        values = {name: getattr(self, name) for name in _PROGRESS}
        values["lr"] = optimizer["param_groups"][0]["lr"]
        if self.scheduler is not None:
            values["scheduler"] = {name: getattr(self.scheduler, name) for name in _PLATEAU}
        return tensors, values

    def restore(self, tensors: dict[str, Tensor], values: dict[str, Any]) -> None:
        optimizer, device = self.optimizer.state_dict(), self.task.device
        self.model.load_state_dict(unprefixed("now", tensors))
        self.best_weights = unprefixed("best", tensors)
        (group,) = optimizer["param_groups"]
        group["lr"] = values["lr"]
        moments = {key: unprefixed(f"adam/{key}", tensors) for key in group["params"]}
        optimizer["state"] = {key: found for key, found in moments.items() if found}
        self.optimizer.load_state_dict(optimizer)
        torch.set_rng_state(tensors["random/cpu"])
        if device.type == "cuda" and "random/cuda" in tensors:
            torch.cuda.set_rng_state(tensors["random/cuda"], device)
        for name in _PROGRESS:
            setattr(self, name, values[name])
        for name in _PLATEAU if self.scheduler is not None else ():
            setattr(self.scheduler, name, values["scheduler"][name])

    def _run_epoch(self) -> None:
        started = time.perf_counter()
        (group,) = self.optimizer.param_groups
        if self.plan.cosine:
            total = self.plan.epochs
            rise = min(1, (self.epoch + 1) / (WARM_UP * total))
            group["lr"] = self.plan.lr * rise * (1 + math.cos(math.pi * self.epoch / total)) / 2
        scores = {"lr": group["lr"], "train_loss": self._train()}
        score, curves, self._ahead = self.task.evaluate(self.model, self._one_pass)
        if math.isnan(score):
            raise FloatingPointError(f"the output became NaN or infinite in epoch {self.epoch + 1}")
        scores |= curves
        if self.scheduler is not None:
            self.scheduler.step(score)
        if score > self.best_score:
            self.best_weights = self._copy_weights()
            self.best_score, self.best_epoch = score, self.epoch + 1
        for name, curve in self.curves.items():
            curve.append(scores[name])
        self.seconds += time.perf_counter() - started

    def _train(self) -> float:
        ranks = self.task.ranks
        if ranks.count > 1:  # ranks drop out differently, and no checkpoint needs their generators
            torch.manual_seed(hash((self._seed, ranks.rank, self.epoch)))
        self.model.train()
        steps, self._ahead = self.task.losses(self.model, self._ahead), None
        values = [self._step(loss) for loss in steps]
        return sum(values) / len(values)

    def _step(self, loss: Tensor) -> float:
        value = self.task.ranks.total(loss).item()
        if not math.isfinite(value):
            raise FloatingPointError(
                f"the loss became {value} in epoch {self.epoch + 1}; "
                "look for NaN or huge features, or lower the learning rate"
            )
        self.optimizer.zero_grad()
        loss.backward()
        self.task.ranks.sum_gradients(self.model)
        nn.utils.clip_grad_norm_(self.model.parameters(), 1.0)
        self.optimizer.step()
        return value

    def _copy_weights(self) -> dict[str, Tensor]:
        return {name: value.clone() for name, value in self.model.state_dict().items()}
