"""Epochs as three recorded graphs, and the check that they do what plain epochs do."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from .. import _gpus
from .capture import NotReplayed, Recorder, Work

REHEARSED_EPOCHS = 2  # the fewest in which all three graphs run
TOLERANCE = 1e-3  # as a share of what those epochs change

# All the tensors that an epoch changes, in groups that are compared each as a whole.
State = Mapping[str, Sequence[Tensor]]


class WrongReplay(NotReplayed):
    """A fault of the GPU's software, or of ours."""


class Epochs(NamedTuple):
    """The work of any number of epochs. No replay can hand a forward pass to the next, so one of
    these both scores an epoch and trains the following one."""

    train: Work
    score_and_train: Work
    score: Work

    def run(self, count: int) -> None:
        self.train()
        for _ in range(count - 1):
            self.score_and_train()
        self.score()


class _Moment:
    """A copy of the state, and of the GPU's generator."""

    def __init__(self, state: State, device: torch.device) -> None:
        self.state = state
        self.device = device
        self._generator = _gpus.runtime().get_rng_state(device)
        self.copies = {name: [t.detach().clone() for t in group] for name, group in state.items()}

    @torch.no_grad()
    def restore(self) -> None:
        _gpus.runtime().set_rng_state(self._generator, self.device)
        for name, group in self.state.items():
            for tensor, copy in zip(group, self.copies[name], strict=True):
                tensor.copy_(copy)


def rehearse_and_record(plain: Epochs, recorder: Recorder, checked: State | None) -> Epochs:
    """Runs `REHEARSED_EPOCHS` plainly, and then returns their recording or raises `NotReplayed`.

    With the state as `checked`, the recording must first give the same result from the same start.
    """
    start = None if checked is None else _Moment(checked, recorder.device)
    recorder.rehearse(lambda: plain.run(REHEARSED_EPOCHS))
    replays = Epochs(*recorder.record(plain))
    if start is not None:
        _check_against_plain_epochs(replays, start)
    return replays


def _check_against_plain_epochs(replays: Epochs, start: _Moment) -> None:
    """Replays the epochs that have run since `start`, and raises `WrongReplay` if they end
    elsewhere. Either way the state is left as the plain epochs left it."""
    end = _Moment(start.state, start.device)
    try:
        start.restore()
        replays.run(REHEARSED_EPOCHS)
        for name, replayed in start.state.items():
            error = _distance(replayed, end.copies[name])
            if not error <= TOLERANCE * _distance(start.copies[name], end.copies[name]):
                raise WrongReplay(f"the first replay gave other {name} than plain epochs did")
    finally:
        end.restore()


@torch.no_grad()
def _distance(ours: Sequence[Tensor], theirs: Sequence[Tensor]) -> float:
    """The norm of the differences. NaN and ∞, as in a score that does not exist, count as -1."""

    def joined(tensors: Sequence[Tensor]) -> Tensor:
        return torch.cat([tensor.flatten().double() for tensor in tensors]).nan_to_num(-1, -1, -1)

    return float((joined(ours) - joined(theirs)).norm()) if ours else 0.0
