"""All that the trainer and a run know of a task."""

from collections.abc import Iterator
from typing import Any, ClassVar, Protocol

import torch
from torch import Tensor, nn

from .._ranks.group import Alone


class Task(Protocol):
    """Across ranks, every rank makes each call, and all get the same scores."""

    CURVES: ClassVar[dict[str, str]]  # the names and labels of what `evaluate` gives each epoch
    SCORES: ClassVar[dict[str, str]]  # and of what `test` gives
    device: torch.device
    ranks: Alone
    inputs: int  # of a model for it
    outputs: int

    def losses(self, model: nn.Module, ahead: Any) -> Iterator[Tensor]:
        """This rank's term of the loss, for each step of an epoch. `ahead` is from `evaluate`."""

    def evaluate(self, model: nn.Module, one_pass: bool) -> tuple[float, dict[str, float], Any]:
        """The score that picks the best epoch (higher is better; NaN if training diverged) and
        the curves. With `one_pass` the model computes the same in training and in evaluation, so
        this may also return what spares `losses` its forward pass."""

    def test(self, model: nn.Module) -> dict[str, float | None]: ...

    def size(self) -> dict[str, int]: ...

    def digest(self) -> str:
        """A run folder keeps it, to know its data again."""
