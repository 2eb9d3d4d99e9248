"""What training has come to: the curves, the best weights and the learning rate. It lives on the
device and is updated in place, so an epoch reads nothing back and can be replayed."""

import math
from typing import NamedTuple, TypeGuard

import torch
from torch import Tensor, nn

from .options import TrainingOptions
from .stored_files import Tensors

WARM_UP = 0.05  # the share of the epochs over which a cosine's rate rises
MOST_UNREAD = 64  # epochs
SMALLEST_FALL = 1e-8  # of the rate, as in torch's ReduceLROnPlateau

_Storage = tuple[torch.dtype, torch.device]


class State(NamedTuple):
    """Single numbers in float64, each a view of one tensor."""

    epoch: Tensor  # how many are done
    best_score: Tensor
    best_epoch: Tensor  # from 1
    bad_epochs: Tensor  # since the score last rose, or the rate fell
    lr: Tensor
    loss: Tensor  # of the epoch under way
    is_sound: Tensor  # no loss or output has been NaN


class EpochRow(NamedTuple):
    loss: float
    curves: list[float]
    lr: float
    score: float


class Progress:
    def __init__(
        self, model: nn.Module, options: TrainingOptions, curves: int, device: torch.device
    ) -> None:
        self._model = model
        self._options = options
        self._numbers = torch.zeros(len(State._fields), dtype=torch.float64, device=device)
        self.state = State(*self._numbers)
        # A ring with a row for each epoch, in the order of `EpochRow`.
        self._rows = torch.zeros(MOST_UNREAD, curves + 3, dtype=torch.float64, device=device)
        self.set(best_score=-math.inf, lr=options.lr, is_sound=1)
        # The best weights lie end to end, so that keeping them is one operation.
        self._best = {storage: torch.cat(parts) for storage, parts in self._flat_weights().items()}

    def set(self, **values: float) -> None:
        """Sets those numbers of the state."""
        for name, value in values.items():
            getattr(self.state, name).fill_(value)

    def start_epoch(self) -> None:
        """Sets the rate, if it follows a cosine."""
        if self._options.cosine:
            epoch, epochs = self.state.epoch, self._options.epochs
            rise = ((epoch + 1) / (WARM_UP * epochs)).clamp(max=1)
            self.state.lr.copy_(
                self._options.lr * rise * (1 + (math.pi * epoch / epochs).cos()) / 2
            )

    def end_epoch(self, score: Tensor, curves: list[Tensor]) -> None:
        """Notes the epoch's numbers, and keeps its weights if its score is the best."""
        state = self.state
        row = torch.stack([state.loss, *curves, state.lr, score]).unsqueeze(0)
        self._rows.index_copy_(0, state.epoch.remainder(MOST_UNREAD).long().view(1), row)
        state.is_sound.mul_(state.loss.isfinite() & ~score.isnan())

        is_best = (score > state.best_score) & (state.is_sound > 0)
        for storage, parts in self._flat_weights().items():
            best = self._best[storage]
            torch.where(is_best, torch.cat(parts), best, out=best)
        state.best_score.copy_(torch.where(is_best, score, state.best_score))
        state.best_epoch.copy_(torch.where(is_best, state.epoch + 1, state.best_epoch))
        if self._options.use_scheduler:
            self._lower_the_rate_if_due(is_best)
        state.epoch.add_(1)

    def _lower_the_rate_if_due(self, is_best: Tensor) -> None:
        bad_epochs, lr = self.state.bad_epochs, self.state.lr
        bad_epochs.add_(1).mul_(~is_best)
        is_due = bad_epochs > self._options.scheduler_patience
        lower = lr * self._options.scheduler_factor
        lr.copy_(torch.where(is_due & (lr - lower > SMALLEST_FALL), lower, lr))
        bad_epochs.mul_(~is_due)

    def read(self, first_epoch: int) -> tuple[dict[str, float], list[EpochRow]]:
        """The state by name, and the rows of the epochs from `first_epoch` on, in one transfer."""
        values = torch.cat([self._numbers, self._rows.flatten()]).tolist()
        state = dict(zip(State._fields, values, strict=False))
        ring, width = values[len(state) :], self._rows.shape[1]
        rows = []
        for epoch in range(first_epoch, int(state["epoch"])):
            start = epoch % MOST_UNREAD * width
            loss, *curves, lr, score = ring[start : start + width]
            rows.append(EpochRow(loss, curves, lr, score))
        return state, rows

    def best_weights(self) -> Tensors:
        """A state dict of views, which the next epoch may change."""
        weights = dict(self._model.state_dict())
        starts = dict.fromkeys(self._best, 0)
        for name, value in weights.items():
            if _is_dense(value):
                storage = value.dtype, value.device
                start, end = starts[storage], starts[storage] + value.numel()
                weights[name] = self._best[storage][start:end].view(value.shape)
                starts[storage] = end
        return weights

    def tensors(self) -> dict[str, list[Tensor]]:
        """All that it holds, under words for a message."""
        return {
            "scores": [self._numbers, self._rows],
            "best weights": list(self._best.values()),
        }

    def _flat_weights(self) -> dict[_Storage, list[Tensor]]:
        groups: dict[_Storage, list[Tensor]] = {}
        for value in filter(_is_dense, self._model.state_dict().values()):
            groups.setdefault((value.dtype, value.device), []).append(value.reshape(-1))
        return groups


def _is_dense(value: object) -> TypeGuard[Tensor]:
    return isinstance(value, Tensor) and value.layout == torch.strided
