"""The run folder: who may write it, how a run is replaced, and whether its files belong together.
docs/files.md describes it."""

import contextlib
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from .._data.files import FileError, reading
from .._json import JsonObject
from . import stored_files
from .curves import Curves, for_json, plot_curves
from .description import RUN_FORMAT, RunDescription
from .stored_files import Tensors, prefixed, unprefixed

RUN = "run.json"
WEIGHTS = "weights.safetensors"
METRICS = "metrics.json"
CURVES = "curves.png"
CHECKPOINT = "checkpoint.safetensors"
FILES = (CHECKPOINT, WEIGHTS, METRICS, CURVES, RUN)
CANDIDATES = "candidates"  # a sweep's folder, with every run of a time budget
LOCK = ".lock"
REPORTED = ".reported.json"  # until the run ends, how many epochs its callbacks have been given
# A run that is to replace another grows in the first. Renaming that to the second is the moment
# at which it takes over; its files then move up one by one.
REPLACEMENT, ARRIVING = ".replacement", ".arriving"


class Outcome(NamedTuple):
    """What a run has come to. Until it has ended, it has no metrics and no curves."""

    description: RunDescription
    weights: Tensors  # of the trial that was best on validation
    metrics: JsonObject | None  # the mean scores, with each trial's under "runs"
    curves: Curves | None  # of that best trial, or of an ensemble's first member
    # The `member_notes` of each model in the weights, if the run chose or averaged them.
    members: Sequence[JsonObject] = ()


def joined_weights(of_each: Sequence[Tensors]) -> Tensors:
    """The weights of an ensemble's members as one set. A single model's keep their names."""
    if len(of_each) == 1:
        return of_each[0]
    joined: Tensors = {}
    for position, weights in enumerate(of_each):
        joined |= prefixed(str(position), weights)
    return joined


def weights_of_member(joined: Tensors, position: int) -> Tensors:
    return unprefixed(str(position), joined)


@contextlib.contextmanager
def locked(place: Path) -> Iterator[None]:
    """Makes the folder, and keeps other writers out. The operating system lets go of the lock
    however its process ends."""
    from filelock import FileLock, Timeout

    place.mkdir(parents=True, exist_ok=True)
    with contextlib.ExitStack() as stack:
        try:
            stack.enter_context(FileLock(place / LOCK, timeout=0))
        except Timeout as error:
            raise FileExistsError(f"{place} is being written by another command") from error
        _move_up(place)
        yield


def _move_up(place: Path) -> None:
    """Ends the taking over of a run, if one has begun."""
    arriving = place / ARRIVING
    if not arriving.is_dir():
        return
    (place / CHECKPOINT).unlink(missing_ok=True)
    (place / REPORTED).unlink(missing_ok=True)
    if (arriving / WEIGHTS).exists():  # so nothing has moved up yet
        _remove_candidates(place)
    for name in (*FILES, CANDIDATES):
        if (arriving / name).exists():
            (arriving / name).replace(place / name)
    shutil.rmtree(arriving)


def _remove_candidates(place: Path) -> None:
    """Only if the run in that folder made them: a user's own folder may have the same name."""
    with contextlib.suppress(FileError, FileNotFoundError):
        if RunDescription(stored_files.read_json(place / RUN, RUN_FORMAT)).has_candidates:
            shutil.rmtree(place / CANDIDATES)


class RunFolder:
    def __init__(self, place: Path) -> None:
        self.place = place

    def path(self, name: str) -> Path:
        """Where that file of the run is, even while the run is taking over."""
        arriving = self.place / ARRIVING / name
        return arriving if arriving.exists() else self.place / name

    @property
    def holds_a_run(self) -> bool:
        return any(self.path(name).exists() for name in FILES)

    @property
    def replacement(self) -> "RunFolder":
        return RunFolder(self.place / REPLACEMENT)

    def reading_description(self) -> contextlib.AbstractContextManager[None]:
        """Blames `run.json` for whatever goes wrong in this context."""
        return reading(self.path(RUN), "the description of these weights")

    def description(self) -> RunDescription:
        """What `run.json` holds. It refuses one whose encoding is damaged."""
        run = RunDescription(stored_files.read_json(self.path(RUN), RUN_FORMAT))
        with self.reading_description():
            _ = run.encoding  # which is checked as it is first read
        return run

    def tensors(self, name: str, run: RunDescription) -> tuple[Tensors, JsonObject]:
        """The weights or the checkpoint of the run with that description, and their notes."""
        tensors, notes = stored_files.read_tensors(self.path(name))
        is_unmarked = run.format == 1 and "run" not in notes
        if not is_unmarked and notes.get("run") != run.digest():
            problem = f"does not go with {RUN}: these weights are another run's, or that was edited"
            raise FileError(self.path(name), problem)
        return tensors, notes

    def outcome(self, run: RunDescription) -> Outcome:
        """What the run with that description has come to."""
        weights, notes = self.tensors(WEIGHTS, run)
        members = notes.get("members", [])
        if not self.path(METRICS).exists():
            return Outcome(run, weights, None, None, members)
        metrics = stored_files.read_json(self.path(METRICS))
        del metrics["format"]
        curves = metrics.pop("curves", {})
        return Outcome(run, weights, metrics, curves, members)

    def reported(self) -> dict[str, int]:
        """How many epochs of each trial the run's callbacks and TensorBoard have been given."""
        if not self.path(REPORTED).exists():
            return {}
        with reading(self.path(REPORTED), "a count of reported epochs"):
            counts = stored_files.read_json(self.path(REPORTED))["epochs"]
            return {trial: int(count) for trial, count in counts.items()}

    def write_reported(self, run: RunDescription, counts: dict[str, int]) -> None:
        self.begin(run)
        stored_files.write_json(self.path(REPORTED), {"epochs": counts})

    def for_a_new_run(self) -> "RunFolder":
        """The folder for a new run: this one, or one beside the run that it holds."""
        _remove_candidates(self.replacement.place)
        for name in FILES:
            self.replacement.path(name).unlink(missing_ok=True)
        folder = self.replacement if self.holds_a_run else self
        folder.path(REPORTED).unlink(missing_ok=True)
        return folder

    def begin(self, run: RunDescription) -> None:
        """Writes the description, unless it is there."""
        self.place.mkdir(exist_ok=True)
        if not self.path(RUN).exists():
            stored_files.write_json(self.path(RUN), run.stored)

    def write_tensors(self, name: str, run: RunDescription, tensors: Tensors, **notes: Any) -> None:
        """Writes the weights or the checkpoint, and the first time the description too."""
        self.begin(run)
        stored_files.write_tensors(self.path(name), tensors, {"run": run.digest(), **notes})

    def finish(self, outcome: Outcome, target: "RunFolder") -> None:
        """Writes a run that has ended, which then takes the place of `target`'s."""
        run, weights, metrics, curves, members = outcome
        assert metrics is not None and curves is not None
        self.path(METRICS).unlink(missing_ok=True)  # a budget that was raised has ended before
        self.write_tensors(WEIGHTS, run, weights, members=members)
        plot_curves(self.path(CURVES), curves, metrics["best_epoch"])
        stored_files.write_json(self.path(METRICS), {**metrics, "curves": for_json(curves)})
        self.path(CHECKPOINT).unlink(missing_ok=True)
        self.path(REPORTED).unlink(missing_ok=True)
        self.take_over(target)

    def take_over(self, target: "RunFolder") -> None:
        """Moves this folder's run into `target`, in place of the one there."""
        if target.place != self.place:
            self.place.rename(target.place / ARRIVING)
            _move_up(target.place)
