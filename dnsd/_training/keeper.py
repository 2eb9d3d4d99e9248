"""`Keeper`: keeps one run in its folder as it goes, and finds it again."""

import warnings
from pathlib import Path
from typing import Any, NamedTuple

from .._data.files import FileError, reading
from .._json import JsonObject
from .._tasks.task import Task
from .description import RunDescription
from .recipe import Recipe
from .results import follows_from_its_runs, metrics_of
from .run_folder import CHECKPOINT, METRICS, WEIGHTS, Outcome, RunFolder
from .stored_files import Tensors
from .trainer import Snapshot


class Found(NamedTuple):
    """What a folder holds of the run that is asked for."""

    outcome: Outcome | None = None  # if it has ended
    checkpoint: Snapshot | None = None  # if it was interrupted


class Keeper:
    """It keeps nothing until it is opened, which one rank does, with the folder's lock.

    Args:
        recipe: the run's first, as `task` is that of its first trial.

    Attributes:
        description: the run's; after `open`, as the folder has it.
        folder: where the run grows.
    """

    def __init__(self, description: RunDescription, recipe: Recipe, task: Task) -> None:
        self._recipe = recipe
        self._task = task
        self.description = description
        self.folder: RunFolder | None = None
        self._target: RunFolder | None = None  # where it ends up

    def open(self, out: Path, resume: bool, overwrite: bool) -> Found:
        """Chooses the folder to write in, and reads what it holds of this run."""
        self._target = target = RunFolder(out)
        if overwrite or not target.holds_a_run:
            self.folder = target.for_a_new_run()
            return Found()
        if not resume:
            advice = "--resume goes on with it, --overwrite replaces it"
            raise FileExistsError(f"{target.place} holds a run; {advice}")
        started = target.replacement  # by an --overwrite that was cut short
        is_ours = started.holds_a_run and self._difference_from(started) is None
        self.folder = folder = started if is_ours else target
        if (difference := self._difference_from(folder)) is not None:
            raise ValueError(f"{target.place} cannot be resumed: the {difference} is not the run's")

        run = folder.description()
        for doubt in self.description.doubts_about(run):
            warnings.warn(doubt, stacklevel=2)
        self.description = run
        if not folder.path(METRICS).exists():
            if not folder.path(CHECKPOINT).exists():
                return Found()
            return Found(checkpoint=Snapshot(*folder.tensors(CHECKPOINT, run)))
        outcome = folder.outcome(run)
        with reading(folder.path(METRICS), "a run's metrics"):  # the file has no digest
            if not follows_from_its_runs(outcome.metrics or {}, self._recipe, self._task):
                raise FileError(folder.path(METRICS), "does not agree with its own runs")
        folder.take_over(target)
        self.folder = target
        return Found(outcome=outcome)

    def metrics(self, records: list[JsonObject]) -> JsonObject:
        """The run's, from its trials' records."""
        return metrics_of(records, self._recipe, self._task)

    def write(self, name: str, tensors: Tensors, **notes: Any) -> None:
        """Writes the weights so far, or the checkpoint."""
        if self.folder is not None:
            self.folder.write_tensors(name, self.description, tensors, **notes)

    def reported(self) -> dict[str, int]:
        """How many epochs of each trial were reported before the run was interrupted."""
        return {} if self.folder is None else self.folder.reported()

    def write_reported(self, counts: dict[str, int]) -> None:
        if self.folder is not None:
            self.folder.write_reported(self.description, counts)

    def write_if_unfinished(self, so_far: Outcome) -> None:
        """Writes those weights, unless the folder holds a run that has ended."""
        if self.folder is not None and not self.folder.path(METRICS).exists():
            self.write(WEIGHTS, so_far.weights, members=so_far.members)

    def finish(self, outcome: Outcome) -> None:
        if self.folder is not None and self._target is not None:
            self.folder.finish(outcome, self._target)

    def _difference_from(self, folder: RunFolder) -> str | None:
        earlier = folder.description()
        with folder.reading_description():
            return self.description.difference_from(earlier)
