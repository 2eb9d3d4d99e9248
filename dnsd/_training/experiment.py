"""Trains one model for each seed and split, and can keep its progress in a run folder."""

import dataclasses
import json
import math
import statistics
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from .. import __version__
from .._tasks.task import Task
from . import folder
from .recipe import Recipe
from .trainer import Trainer, prefixed, unprefixed
from .trial import run_trial

CHECKPOINT_SECONDS = 2.0


@dataclasses.dataclass
class Experiment:
    recipe: Recipe
    trials: list[tuple[int, int]]  # seed and split
    tasks: Callable[[int, int], Task]  # of a seed and a split
    classes: list[Any]
    encoding: dict[str, Any]
    out: Path | None = None
    progress: bool = False

    def run(self, resume: bool = False, overwrite: bool = False) -> dict[str, Any]:
        """The mean scores, with each trial's under "runs"."""
        self._done: list[dict[str, Any]] = []
        self._kept: dict[str, Tensor] = {}  # the weights of the best finished trial
        self._kept_curves: dict[str, Any] = {}
        self._saved_at, self._claimed = -math.inf, False
        task = self.tasks(*self.trials[0])
        self._description = self._describe(task)
        self._writes = self.out is not None and task.ranks.rank == 0
        finished, checkpoint = task.ranks.from_first(lambda: self._stored(resume, overwrite))
        if finished is not None:
            return finished
        unfinished = None if checkpoint is None else self._restore(*checkpoint)

        for seed, split in self.trials[len(self._done) :]:
            self._run_trial(seed, split, unfinished)
            unfinished = None
        result = self._result(task)
        if self.out is not None and self._writes:
            self._write_weights(self.out, self._kept)
            folder.plot_curves(self.out, self._kept_curves, task.CURVES, result["best_epoch"])
            kept = self._kept_curves.items()
            curves = {name: [None if math.isnan(v) else v for v in curve] for name, curve in kept}
            folder.write_json(self.out / folder.METRICS, {**result, "curves": curves})
            (self.out / folder.CHECKPOINT).unlink(missing_ok=True)
        return result

    def _run_trial(self, seed: int, split: int, unfinished: Any) -> None:
        self._running: Trainer | None = None
        recipe, task, watch = self.recipe, self.tasks(seed, split), self._checkpoint
        try:
            record, trainer, _ = run_trial(recipe, task, seed, unfinished, watch, self.progress)
        except (KeyboardInterrupt, FloatingPointError):
            if self.out is not None and self._writes and self._running is not None:
                self._write_weights(self.out, self._best_so_far(self._running))
            raise
        if self._best_so_far(trainer) is trainer.best_weights:
            self._kept, self._kept_curves = trainer.best_weights, trainer.curves
        self._done.append({"seed": seed, "split": split, **record})

    def _best_record(self) -> dict[str, Any]:
        return max(self._done, key=lambda record: record["validation"] or 0)

    def _best_so_far(self, trainer: Trainer) -> dict[str, Tensor]:
        beaten = self._done and trainer.best_score <= (self._best_record()["validation"] or 0)
        return self._kept if beaten else trainer.best_weights

    def _result(self, task: Task) -> dict[str, Any]:
        result: dict[str, Any] = {"model": self.recipe.plan.name}
        for name in task.SCORES:
            values = [record[name] for record in self._done if record[name] is not None]
            result[name] = statistics.mean(values) if values else None
            result[f"{name}_std"] = statistics.stdev(values) if len(values) > 1 else None
        best = self._best_record()
        return result | {
            "backend": best["backend"],
            "device": str(task.device),
            "threads": torch.get_num_threads(),
            "ranks": task.ranks.count,
            "epochs": best["epochs"],
            "best_epoch": best["best_epoch"],
            "seconds": sum(record["seconds"] for record in self._done),
            **task.size(),
            "runs": self._done,
        }

    def _describe(self, task: Task) -> dict[str, Any]:
        description = {
            "model": dataclasses.asdict(self.recipe.plan),
            "inputs": task.inputs,
            "classes": self.classes,
            "encoding": self.encoding,
            "protocol": self.recipe.protocol(),
            "trials": self.trials,
            "data": task.digest() if self.out else None,
            "threads": torch.get_num_threads(),
            "dnsd": __version__,
        }
        return dict(json.loads(json.dumps(description)))

    def _stored(self, resume: bool, overwrite: bool) -> tuple[dict[str, Any] | None, Any]:
        """The result of a finished run, and the checkpoint of an unfinished one."""
        if self.out is None or not self._holds_a_run(self.out, resume, overwrite):
            return None, None
        if (self.out / folder.METRICS).exists():
            return folder.read_json(self.out / folder.METRICS), None
        checkpoint = self.out / folder.CHECKPOINT
        return None, folder.read_tensors(checkpoint) if checkpoint.exists() else None

    def _holds_a_run(self, out: Path, resume: bool, overwrite: bool) -> bool:
        """Whether there is one to go on with. Raises if there is one that must not be touched."""
        out.mkdir(parents=True, exist_ok=True)
        if overwrite or not any((out / name).exists() for name in folder.FILES):
            return False
        if not resume:
            raise FileExistsError(
                f"{out} holds a run; --resume goes on with it, --overwrite replaces it"
            )
        stored = folder.read_json(out / folder.RUN)
        if isinstance(stored.get("protocol"), dict):  # a setting that it lacks had its default
            stored["protocol"] = Recipe(self.recipe.plan).protocol() | stored["protocol"]
        for name, value in self._description.items():
            if stored.get(name) != value and name in ("threads", "dnsd"):
                warnings.warn(
                    f"the run had {name} {stored.get(name)}, so its last bits may differ",
                    stacklevel=2,
                )
            elif stored.get(name) != value:
                raise ValueError(f"{out} cannot be resumed: the {name} is not the run's")
        self._claimed = True
        return True

    def _write_weights(self, out: Path, weights: dict[str, Tensor]) -> None:
        """A run that is being replaced stays whole until there is something to replace it with."""
        if not self._claimed:
            for name in folder.FILES:
                (out / name).unlink(missing_ok=True)
            folder.write_json(out / folder.RUN, self._description)
            self._claimed = True
        folder.write_tensors(out / folder.WEIGHTS, weights, {})

    def _checkpoint(self, trainer: Trainer) -> None:
        self._running = trainer
        is_due = time.monotonic() - self._saved_at >= CHECKPOINT_SECONDS
        if self.out is None or not (self._writes and is_due):
            return
        self._write_weights(self.out, self._best_so_far(trainer))
        tensors, state = trainer.snapshot()
        notes = {"trainer": state, "done": self._done, "kept_curves": self._kept_curves}
        folder.write_tensors(
            self.out / folder.CHECKPOINT, tensors | prefixed("kept", self._kept), notes
        )
        self._saved_at = time.monotonic()

    def _restore(self, tensors: dict[str, Tensor], notes: dict[str, Any]) -> Any:
        self._done, self._kept_curves = notes["done"], notes["kept_curves"]
        self._kept = unprefixed("kept", tensors)
        return tensors, notes["trainer"]
