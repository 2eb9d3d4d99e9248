"""`Monitor`: hands each epoch's scores to a user's callbacks and to TensorBoard, once."""

from __future__ import annotations

import contextlib
import inspect
import math
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple, TypeVar

import torch

from .._data.options import Location
from .._json import JsonObject
from .curves import Curves
from .keeper import Keeper
from .seeds import restoring_generators
from .tensorboard_log import TensorBoardLog

T = TypeVar("T")
Callback = Callable[[JsonObject], object]


class TrialName(NamedTuple):
    """What tells one training from the others of its run."""

    model: str
    preset: str | None  # if it is one of a list
    seed: int
    split: int

    @property
    def label(self) -> str:
        """A name that is unique within the run, and fit for a folder."""
        label = f"seed{self.seed}-split{self.split}"
        return label if self.preset is None else f"{self.preset}-{label}"


class _CallbackRaised(KeyboardInterrupt):
    """Carries a callback's exception out of the run, which ends as it does on Ctrl-C. Nothing on
    the way can then take that exception for the failure of a recipe."""

    def __init__(self, error: Exception) -> None:
        self.error = error


class Monitor:
    """It reads only numbers that the trainer has already brought to the host.

    Args:
        tensorboard: the folder of TensorBoard's logs.
        reuse: that folder may already hold the logs of a run.
    """

    def __init__(
        self,
        callbacks: Iterable[Callback] | None = None,
        tensorboard: Location | None = None,
        reuse: bool = False,
    ) -> None:
        self._callbacks = [] if callbacks is None else _checked(callbacks)
        self._log = None if tensorboard is None else TensorBoardLog(tensorboard, reuse)
        self._reported: dict[str, int] = {}  # how many epochs of each trial, by its label
        self._has_reported = False
        self._keeper: Keeper | None = None

    @property
    def is_active(self) -> bool:
        return bool(self._callbacks) or self._log is not None

    def during(self, run: Callable[[], T]) -> T:
        """Returns the result of `run`, or raises what a callback has raised in it."""
        try:
            result = run()
        except _CallbackRaised as carrier:
            error = carrier.error
        else:
            if self.is_active and not self._has_reported:
                warnings.warn(
                    "no epoch was left to train, so callbacks and --tensorboard got none",
                    stacklevel=3,
                )
            return result
        finally:
            if self._log is not None:
                self._log.close()
        raise error  # out here, where the carrier does not become its context

    def keep_count_with(self, keeper: Keeper, reported: Mapping[str, int]) -> None:
        """Goes on from what was reported before an interruption, and keeps the count in the run's
        folder. A resumed run trains the epochs since its checkpoint again."""
        self._keeper = keeper
        self._reported = dict(reported)

    def skip(self, trial: TrialName, epochs: int) -> None:
        """Passes over the epochs that the trial already has, unless some of them were reported."""
        self._reported.setdefault(trial.label, epochs)

    def has_unreported(self, trial: TrialName, epochs: int) -> bool:
        return self.is_active and self._reported.get(trial.label, 0) < epochs

    def report(self, trial: TrialName, curves: Curves, scores: Sequence[float]) -> None:
        """Hands over those of the trial's epochs that have not been yet.

        Args:
            scores: the validation score of each epoch, which picks the best one.
        """
        if not self.has_unreported(trial, len(scores)):
            return
        self._has_reported = True
        columns = {**curves, "validation": scores}
        try:
            # What a callback draws must not change the dropout masks that follow.
            with restoring_generators(torch.device("cpu")):
                for row in range(self._reported.get(trial.label, 0), len(scores)):
                    self._reported[trial.label] = row + 1
                    self._report_epoch(trial, row + 1, _defined(columns, row))
        finally:
            if self._log is not None:
                self._log.flush()
            if self._keeper is not None:
                self._keeper.write_reported(self._reported)

    def _report_epoch(self, trial: TrialName, epoch: int, numbers: dict[str, float]) -> None:
        if self._log is not None:
            self._log.write(trial.label, epoch, numbers)
        entry = {"trial": trial.label, **trial._asdict(), "epoch": epoch, **numbers}
        try:
            # The stack calls each, last pushed first, even after another has raised.
            with contextlib.ExitStack() as calls:
                for callback in reversed(self._callbacks):
                    calls.callback(callback, dict(entry))
        except Exception as error:
            raise _CallbackRaised(error) from None


def _defined(columns: Mapping[str, Sequence[float]], row: int) -> dict[str, float]:
    """That row, without the scores that do not exist, such as that of a missing test part."""
    return {name: column[row] for name, column in columns.items() if not math.isnan(column[row])}


def _checked(callbacks: Iterable[Callback]) -> list[Callback]:
    if isinstance(callbacks, (str, Mapping)) or not isinstance(callbacks, Iterable):
        raise TypeError(f"callbacks must be a list of functions, not {callbacks!r}")
    listed = list(callbacks)
    for position, callback in enumerate(listed):
        if not callable(callback):
            raise TypeError(f"callbacks[{position}] must be a function, not {callback!r}")
        if not _takes_one_argument(callback):
            raise TypeError(
                f"callbacks[{position}] must take one argument, the dict of an epoch's scores, "
                f"but it takes {inspect.signature(callback)}"
            )
    return listed


def _takes_one_argument(function: Callback) -> bool:
    try:
        signature = inspect.signature(function, follow_wrapped=False)
    except (TypeError, ValueError):  # some built-in functions do not tell
        return True
    try:
        signature.bind({})
    except TypeError:
        return False
    return True
