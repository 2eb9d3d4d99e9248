"""The paper's training protocol, one epoch at a time."""

import dataclasses
import math
import time
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from tqdm import tqdm

from .._checks import check_choice, check_count
from . import metrics
from .task import Task


@dataclasses.dataclass(frozen=True)
class Protocol:
    lr: float = 0.01
    weight_decay: float = 5e-4
    epochs: int = 500
    use_scheduler: bool = True
    scheduler_patience: int = 20
    scheduler_factor: float = 0.5
    early_stopping_patience: int | None = 100
    metric: str = "accuracy"  # what picks the best epoch, and drives the scheduler
    class_weights: bool = False
    cosine: bool = False  # the rate rises over the first epochs, then falls to 0 as a cosine

    def __post_init__(self) -> None:
        check_choice("metric", self.metric, metrics.METRICS)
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
    """Adam on the cross entropy, with the gradient's norm clipped to 1.

    The best epoch is chosen on the validation nodes, or on the training nodes if there are none.
    `one_pass` is for a model that computes the same in training and in evaluation: the pass that
    scores an epoch then also serves as the next one's forward pass. `fused` is Adam's.
    """

    def __init__(
        self,
        model: nn.Module,
        task: Task,
        protocol: Protocol,
        test: Task | None = None,
        one_pass: bool = False,
        fused: bool = False,
    ) -> None:
        if "train" not in task.nodes:
            raise ValueError("there is nothing to train on: train_mask selects no labelled node")
        self.model, self.task, self.protocol = model, task, protocol
        self.test = task if test is None else test.for_testing()
        self._one_pass, self._seed = one_pass, torch.initial_seed()
        self._next_logits: Tensor | None = None
        self.optimizer = torch.optim.Adam(
            model.parameters(), protocol.lr, weight_decay=protocol.weight_decay, fused=fused or None
        )
        self.scheduler = None
        if protocol.use_scheduler:
            self.scheduler = torch.optim.lr_scheduler.ReduceLROnPlateau(
                self.optimizer,
                "max",
                protocol.scheduler_factor,
                protocol.scheduler_patience,
                threshold=0,
            )
        self.curves: dict[str, list[float]] = {
            name: [] for name in ("train_loss", "train_acc", "val_acc", "test_acc", "lr")
        }
        self.best_score, self.best_epoch = -math.inf, 0
        self.best_weights = self._copy_weights()
        self.seconds = 0.0

    @property
    def epoch(self) -> int:
        """How many are done."""
        return len(self.curves["lr"])

    @property
    def stalled(self) -> bool:
        patience = self.protocol.early_stopping_patience
        return patience is not None and self.epoch - self.best_epoch >= patience

    def run(self, progress: bool = False, after_epoch: Callable[[], None] | None = None) -> None:
        """Trains to the end. However it ends, the model is left with its best weights."""
        total = self.protocol.epochs
        try:
            with tqdm(total=total, initial=self.epoch, disable=not progress, unit="epoch") as bar:
                while self.epoch < total and not self.stalled:
                    self._run_epoch()
                    if after_epoch is not None:
                        after_epoch()
                    loss, best = self.curves["train_loss"][-1], self.best_score
                    bar.set_postfix(loss=f"{loss:.4f}", best=f"{best:.4f}", refresh=False)
                    bar.update()
        finally:
            self._next_logits = None
            self.model.load_state_dict(self.best_weights)
            self.model.eval()

    def history(self) -> dict[str, Any]:
        return {
            **self.curves,
            "training_time_s": self.seconds,
            "stopped_epoch": self.epoch,
            "early_stopped": self.stalled and self.epoch < self.protocol.epochs,
        }

    def snapshot(self) -> tuple[dict[str, Tensor], dict[str, Any]]:
        """Between epochs, all that `restore` needs: tensors, and values for JSON."""
        optimizer, device = self.optimizer.state_dict(), self.task.x.device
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
        optimizer, device = self.optimizer.state_dict(), self.task.x.device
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
        if self.protocol.cosine:
            total = self.protocol.epochs
            rise = min(1, (self.epoch + 1) / (WARM_UP * total))
            group["lr"] = self.protocol.lr * rise * (1 + math.cos(math.pi * self.epoch / total)) / 2
        rate = group["lr"]
        scores = {"train_loss": self._step(), **self._evaluate(), "lr": rate}
        score = scores["chosen"]
        if self.scheduler is not None:
            self.scheduler.step(score)
        if score > self.best_score:
            self.best_weights = self._copy_weights()
            self.best_score, self.best_epoch = score, self.epoch + 1
        for name, curve in self.curves.items():
            curve.append(scores[name])
        self.seconds += time.perf_counter() - started

    def _step(self) -> float:
        ranks = self.task.ranks
        if ranks.count > 1:  # ranks drop out differently, and no checkpoint needs their generators
            torch.manual_seed(hash((self._seed, ranks.rank, self.epoch)))
        self.model.train()
        self.optimizer.zero_grad()
        logits = self.task.run(self.model) if self._next_logits is None else self._next_logits
        self._next_logits, nodes = None, self.task.nodes["train"]
        if self.epoch == 0 and len(logits) and int(self.task.y.max()) >= logits.shape[1]:
            raise ValueError(
                f"y has the class {int(self.task.y.max())}, "
                f"but the model has only {logits.shape[1]} outputs"
            )
        chosen, y = logits.index_select(0, nodes), self.task.y[nodes]
        loss = metrics.loss_share(chosen, y, ranks, self.protocol.class_weights)
        value = ranks.total(loss).item()
        if not math.isfinite(value):
            raise FloatingPointError(
                f"the loss became {value} in epoch {self.epoch + 1}; "
                "look for NaN or huge features, or lower the learning rate"
            )
        loss.backward()
        ranks.sum_gradients(self.model)
        nn.utils.clip_grad_norm_(self.model.parameters(), 1.0)
        self.optimizer.step()
        return value

    def _evaluate(self) -> dict[str, float]:
        if self._one_pass:
            self._next_logits = self.task.run(self.model)
            logits = self._next_logits.detach()
        else:
            logits = self.task.logits(self.model)
        test_logits = logits if self.test is self.task else self.test.logits(self.model)
        chooser = "val" if "val" in self.task.nodes else "train"
        nodes, ranks = self.task.nodes[chooser], self.task.ranks
        if ranks.total((~logits[nodes].isfinite()).sum()):
            raise FloatingPointError(f"the logits became NaN or infinite in epoch {self.epoch + 1}")
        chosen = metrics.METRICS[self.protocol.metric](logits[nodes], self.task.y[nodes], ranks)
        if chosen is None:
            raise ValueError(
                "the metric roc_auc needs two classes, both among the validation nodes"
            )
        return {
            "chosen": chosen,
            "train_acc": _accuracy(self.task, logits, "train"),
            "val_acc": _accuracy(self.task, logits, chooser),
            "test_acc": _accuracy(self.test, test_logits, "test"),
        }

    def _copy_weights(self) -> dict[str, Tensor]:
        return {name: value.clone() for name, value in self.model.state_dict().items()}


def _accuracy(task: Task, logits: Tensor, split: str) -> float:
    nodes = task.nodes.get(split)
    return math.nan if nodes is None else metrics.accuracy(logits[nodes], task.y[nodes], task.ranks)
