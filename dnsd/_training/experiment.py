"""Trains one model for each seed and split, and can keep its progress in a run folder."""

import math
import statistics
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import torch

from .._data.files import FileError, reading
from .._json import JsonObject
from .._tasks.metrics import is_score
from .._tasks.task import Task
from .curves import Curves
from .description import RunDescription
from .recipe import Recipe
from .run_folder import CHECKPOINT, METRICS, WEIGHTS, Outcome, RunFolder
from .stored_files import Tensors, prefixed, unprefixed
from .trainer import Snapshot, Trainer
from .trial import run_trial

CHECKPOINT_SECONDS = 2.0
_OF_THE_MACHINE = ("device", "threads", "ranks")  # entries of the metrics

TaskMaker = Callable[[int, int], Task]  # from a trial's seed and split


class _Found(NamedTuple):
    """What a folder holds of the run that is asked for."""

    outcome: Outcome | None = None  # if it has ended
    checkpoint: Snapshot | None = None  # if it was interrupted


class Experiment:
    """
    Args:
        trials: each one's seed and split.
        progress: draw a progress bar.
        capture: on a GPU, replay the epochs from a recorded graph.
    """

    def __init__(
        self,
        recipe: Recipe,
        description: RunDescription,
        trials: list[tuple[int, int]],
        task_of: TaskMaker,
        progress: bool = False,
        capture: bool = True,
    ) -> None:
        self._recipe = recipe
        self._description = description
        self._trials = trials
        self._task_of = task_of
        self._progress = progress
        self._capture = capture
        self._records: list[JsonObject] = []  # of the trials that have ended
        self._best_weights: Tensors = {}  # of the best of those
        self._best_curves: Curves = {}
        self._folder: RunFolder | None = None  # where this rank writes
        self._saved_at = -math.inf
        self._running: Trainer | None = None

    def run(
        self, out: Path | None = None, resume: bool = False, overwrite: bool = False
    ) -> Outcome:
        """Runs the trials that the folder `out` lacks. The first rank must hold its lock."""
        task = self._task_of(*self._trials[0])
        found = _Found()
        if out is not None:
            found = task.ranks.from_first(
                lambda: self._open(RunFolder(out), task, resume, overwrite)
            )
        if found.outcome is not None:
            return found.outcome
        snapshot = None if found.checkpoint is None else self._restore(found.checkpoint)

        for seed, split in self._trials[len(self._records) :]:
            self._run_trial(seed, split, snapshot)
            snapshot = None
        outcome = Outcome(
            self._description, self._best_weights, self._metrics(task), self._best_curves
        )
        if out is not None and self._folder is not None:
            self._folder.finish(outcome, RunFolder(out))
        return outcome

    def _run_trial(self, seed: int, split: int, snapshot: Snapshot | None) -> None:
        self._running = None
        task = self._task_of(seed, split)
        try:
            trial = run_trial(
                self._recipe, task, seed, snapshot, self._checkpoint, self._progress, self._capture
            )
        except (KeyboardInterrupt, FloatingPointError):
            if self._running is not None:
                self._write(WEIGHTS, self._best_weights_so_far(self._running))
            raise
        if self._is_best(trial.trainer):
            self._best_weights = trial.trainer.best_weights
            self._best_curves = trial.trainer.curves
        self._records.append({"seed": seed, "split": split, **trial.record})

    def _best_record(self) -> JsonObject:
        return max(self._records, key=_validation_score)

    def _is_best(self, trainer: Trainer) -> bool:
        """Whether its trial is better so far than all that have ended."""
        return not self._records or trainer.best_score > _validation_score(self._best_record())

    def _best_weights_so_far(self, trainer: Trainer) -> Tensors:
        return trainer.best_weights if self._is_best(trainer) else self._best_weights

    def _metrics(self, task: Task) -> JsonObject:
        """What `dnsd train --json` prints, for the trials that have ended."""
        metrics: JsonObject = {"model": self._recipe.plan.title}
        if "task" in self._recipe.protocol():
            metrics["task"] = self._recipe.task
        for name in filter(is_score, self._records[0]):
            values = [record[name] for record in self._records if record[name] is not None]
            metrics[name] = statistics.mean(values) if values else None
            metrics[f"{name}_std"] = statistics.stdev(values) if len(values) > 1 else None
        best = self._best_record()
        metrics |= {
            "backend": best["backend"],
            "device": str(task.device),
            "threads": torch.get_num_threads(),
            "ranks": task.ranks.count,
        }
        if "captured" in best:
            metrics["captured"] = best["captured"]
        return metrics | {
            "epochs": best["epochs"],
            "best_epoch": best["best_epoch"],
            "seconds": sum(record["seconds"] for record in self._records),
            **task.size(),
            "runs": self._records,
        }

    # The run folder

    def _open(self, target: RunFolder, task: Task, resume: bool, overwrite: bool) -> _Found:
        """Chooses the folder to write in, and reads what it holds of this run."""
        if overwrite or not target.holds_a_run:
            self._folder = target.for_a_new_run()
            return _Found()
        if not resume:
            advice = "--resume goes on with it, --overwrite replaces it"
            raise FileExistsError(f"{target.place} holds a run; {advice}")
        started = target.replacement  # by an --overwrite that was cut short
        is_ours = started.holds_a_run and self._difference_from(started) is None
        self._folder = folder = started if is_ours else target
        if (difference := self._difference_from(folder)) is not None:
            raise ValueError(f"{target.place} cannot be resumed: the {difference} is not the run's")

        run = folder.description()
        for doubt in self._description.doubts_about(run):
            warnings.warn(doubt, stacklevel=2)
        self._description = run
        ended = folder.metrics_and_curves()
        if ended is None:
            if not folder.path(CHECKPOINT).exists():
                return _Found()
            return _Found(checkpoint=Snapshot(*folder.tensors(CHECKPOINT, run)))
        metrics, curves = ended
        weights, _ = folder.tensors(WEIGHTS, run)
        self._check_metrics(folder, metrics, task)
        folder.take_over(target)
        return _Found(outcome=Outcome(run, weights, metrics, curves))

    def _difference_from(self, folder: RunFolder) -> str | None:
        earlier = folder.description()
        with folder.reading_description():
            return self._description.difference_from(earlier)

    def _check_metrics(self, folder: RunFolder, metrics: JsonObject, task: Task) -> None:
        """`metrics.json` has no digest, but its summary must follow from its own trials."""
        with reading(folder.path(METRICS), "a run's metrics"):
            self._records = metrics["runs"]
            for name, value in self._metrics(task).items():
                if name not in _OF_THE_MACHINE and metrics[name] != value:
                    raise FileError(folder.path(METRICS), "does not agree with its own runs")

    def _write(self, name: str, tensors: Tensors, **notes: Any) -> None:
        if self._folder is not None:
            self._folder.write_tensors(name, self._description, tensors, **notes)

    def _checkpoint(self, trainer: Trainer) -> None:
        """The trainer calls this after each look at its scores."""
        self._running = trainer
        if self._folder is None or time.monotonic() - self._saved_at < CHECKPOINT_SECONDS:
            return
        self._write(WEIGHTS, self._best_weights_so_far(trainer))
        snapshot = trainer.snapshot()
        self._write(
            CHECKPOINT,
            snapshot.tensors | prefixed("kept", self._best_weights),
            trainer=snapshot.values,
            done=self._records,
            kept_curves=self._best_curves,
        )
        self._saved_at = time.monotonic()

    def _restore(self, checkpoint: Snapshot) -> Snapshot:
        """Takes up the trials that had ended, and returns the state of the one that was running."""
        tensors, notes = checkpoint
        self._records = notes["done"]
        self._best_curves = notes["kept_curves"]
        self._best_weights = unprefixed("kept", tensors)
        return Snapshot(tensors, notes["trainer"])


def _validation_score(record: JsonObject) -> float:
    """A trial without an epoch has none."""
    return float(record["validation"] or 0)
