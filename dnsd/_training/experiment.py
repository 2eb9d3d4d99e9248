"""Trains a model for each seed and split, by one recipe or by the best of several."""

import functools
import math
import time
from collections.abc import Callable
from typing import NamedTuple

import torch

from .._backends.choice import use_backend
from .._json import JsonObject
from .._tasks.task import Outputs, Task
from .averaging import averaged, candidates, leaderboard
from .curves import Curves
from .cutoff import Cutoff, Rival
from .description import member_notes
from .keeper import Keeper
from .limits import TooLarge
from .monitor import Monitor, TrialName
from .recipe import Recipe
from .results import best_of, validation_score
from .run_folder import CHECKPOINT, WEIGHTS, Outcome, joined_weights
from .stored_files import Tensors, prefixed, unprefixed
from .trainer import Snapshot, Trainer
from .trial import failure_record, run_trial

CHECKPOINT_SECONDS = 2.0
FAILURES = (FloatingPointError, TooLarge, MemoryError, torch.OutOfMemoryError)  # of one recipe
# The roles in which a model is held: the best of the trials that have ended, and the best recipe so
# far of the running trial. For an ensemble, each trial's is also held under its number.
KEPT, LEADER = "kept", "leader"

TaskMaker = Callable[[int, int], Task]  # from a trial's seed and split


class Entry(NamedTuple):
    """One of the recipes that each trial tries."""

    recipe: Recipe
    task_of: TaskMaker
    preset: str | None = None  # its name, if it is one of a list


class Fitted(NamedTuple):
    """A trained model."""

    weights: Tensors
    curves: Curves
    notes: JsonObject  # as `member_notes` gives them; empty if the run has one recipe and one model


class Experiment:
    """
    Args:
        trials: each one's seed and split.
        ensemble: average the trials of each split.
        progress: draw a progress bar.
        capture: on a GPU, replay the epochs from a recorded graph.
        self_check: on a GPU, check the kernels and the first replay.
    """

    def __init__(
        self,
        entries: list[Entry],
        trials: list[tuple[int, int]],
        keeper: Keeper,
        monitor: Monitor,
        ensemble: bool = False,
        progress: bool = False,
        capture: bool = True,
        self_check: bool = True,
    ) -> None:
        self._entries = entries
        self._trials = trials
        self._keeper = keeper
        self._monitor = monitor
        self._ensemble = ensemble
        self._progress = progress
        self._capture = capture
        self._self_check = self_check
        self._records: list[JsonObject] = []  # of the trials that have ended
        self._tried: list[JsonObject] = []  # of the running trial's recipes that have ended
        self._held: dict[str, Fitted] = {}  # by role
        self._saved_at = -math.inf
        self._running: Trainer | None = None
        self._running_notes: JsonObject = {}

    def run(self, checkpoint: Snapshot | None = None) -> Outcome:
        """Runs the trials, or those that the checkpoint lacks."""
        snapshot = None if checkpoint is None else self._restore(checkpoint)
        for seed, split in self._trials[len(self._records) :]:
            for entry in self._entries[len(self._tried) :]:
                self._try(entry, seed, split, snapshot)
                snapshot = None
            self._end_trial()

        records, members = self._records, [self._held[KEPT]]
        if self._ensemble:
            records, members = self._ensembles()
        outcome = Outcome(
            self._keeper.description,
            joined_weights([member.weights for member in members]),
            self._keeper.metrics(records),
            members[0].curves,
            [member.notes for member in members if member.notes],
        )
        self._keeper.finish(outcome)
        return outcome

    def _try(self, entry: Entry, seed: int, split: int, snapshot: Snapshot | None) -> None:
        """Trains by one recipe. Among several, one that fails is only out of the running."""
        task = entry.task_of(seed, split)
        record: JsonObject = {"seed": seed, "split": split}
        if entry.preset is not None:
            record |= {"preset": entry.preset, "model": entry.recipe.plan.title}
        self._running, self._running_notes = None, {}
        if entry.preset is not None or self._ensemble:
            self._running_notes = member_notes(entry.recipe, task.shape, entry.preset, seed)
        name = TrialName(entry.recipe.plan.title, entry.preset, seed, split)
        if snapshot is not None:
            self._monitor.skip(name, snapshot.epoch)
        try:
            trial = run_trial(
                entry.recipe,
                task,
                seed,
                snapshot,
                self._checkpoint,
                self._progress,
                self._capture,
                Cutoff(self._rival()),
                self._self_check,
                functools.partial(self._report, name),
            )
        except (KeyboardInterrupt, *FAILURES) as error:
            can_go_on = LEADER in self._held or entry is not self._entries[-1]
            if isinstance(error, FAILURES) and can_go_on:
                self._tried.append(record | failure_record(str(error)))
                return
            if self._running is not None:
                self._write_best_so_far(self._running)
            raise
        if LEADER not in self._held or _beats(trial.trainer, self._tried):
            self._held[LEADER] = self._fitted(trial.trainer)
        verdict = {"beats_guess": task.beats_guess(trial.outputs.test)}
        self._tried.append(record | trial.record | verdict)

    def _report(self, name: TrialName, trainer: Trainer) -> None:
        if self._monitor.has_unreported(name, trainer.epoch):
            self._running = trainer  # a callback may end the run before its first checkpoint
            self._monitor.report(name, trainer.curves, trainer.scores)

    def _rival(self) -> Rival | None:
        if LEADER not in self._held:
            return None
        lowest_loss = min(self._held[LEADER].curves["val_loss"])
        return Rival(validation_score(best_of(self._tried)), lowest_loss)

    def _end_trial(self) -> None:
        """Its record is that of its best recipe."""
        tried, self._tried = self._tried, []
        record = best_of(tried)
        if len(tried) > 1:
            seconds = sum(each["seconds"] for each in tried)
            record = record | {"seconds": seconds, "leaderboard": leaderboard(tried)}
        self._records.append(record)
        leader = self._held.pop(LEADER)
        if record is best_of(self._records):
            self._held[KEPT] = leader
        if self._ensemble:
            self._held[str(len(self._records) - 1)] = leader

    def _ensembles(self) -> tuple[list[JsonObject], list[Fitted]]:
        """The record of each split's average, and the members of the best on validation."""
        records, members_of_each = [], []
        for split in dict.fromkeys(split for _, split in self._trials):
            numbers = [k for k, trial in enumerate(self._trials) if trial[1] == split]
            of_split = [self._records[number] for number in numbers]
            fitted = [self._held[str(number)] for number in numbers]
            outputs = {k: self._outputs(of_split[k], fitted[k]) for k in candidates(of_split)}
            task = self._entries[0].task_of(*self._trials[numbers[0]])
            record, shares = averaged(task, of_split, outputs)
            records.append(record)
            members_of_each.append([_with_share(fitted[k], share) for k, share in shares.items()])
        return records, members_of_each[records.index(best_of(records))]

    def _outputs(self, record: JsonObject, fitted: Fitted) -> Outputs:
        entry = next(entry for entry in self._entries if entry.preset == record.get("preset"))
        task = entry.task_of(record["seed"], record["split"])
        network = entry.recipe.plan.network_with(task.shape, fitted.weights).to(task.device)
        with use_backend():
            return task.outputs(network)

    def _fitted(self, trainer: Trainer) -> Fitted:
        return Fitted(trainer.best_weights, trainer.curves, self._running_notes)

    # The checkpoint

    def _write_best_so_far(self, trainer: Trainer) -> None:
        ended = [*self._records, *self._tried]
        if not self._held or _beats(trainer, ended):
            best = self._fitted(trainer)
        else:
            is_of_this_trial = any(best_of(ended) is record for record in self._tried)
            best = self._held[LEADER if is_of_this_trial else KEPT]
        self._keeper.write(WEIGHTS, best.weights, members=[best.notes] if best.notes else [])

    def _checkpoint(self, trainer: Trainer) -> None:
        """The trainer calls this after each look at its scores."""
        self._running = trainer
        if self._keeper.folder is None or time.monotonic() - self._saved_at < CHECKPOINT_SECONDS:
            return
        self._write_best_so_far(trainer)
        tensors, of_trainer = trainer.snapshot()
        for role, fitted in self._held.items():
            tensors |= prefixed(role, fitted.weights)
        held = {role: [fitted.curves, fitted.notes] for role, fitted in self._held.items()}
        self._keeper.write(
            CHECKPOINT,
            tensors,
            trainer=of_trainer,
            done=self._records,
            tried=self._tried,
            held=held,
        )
        self._saved_at = time.monotonic()

    def _restore(self, checkpoint: Snapshot) -> Snapshot:
        """Takes up what had ended, and returns the state of the trainer that was running."""
        tensors, notes = checkpoint
        self._records = notes["done"]
        self._tried = notes.get("tried", [])
        held = notes.get("held", {})
        if notes.get("kept_curves") is not None and self._records:  # as earlier releases wrote it
            held = {KEPT: [notes["kept_curves"], {}]}
        self._held = {role: Fitted(unprefixed(role, tensors), *rest) for role, rest in held.items()}
        return Snapshot(tensors, notes["trainer"])


def _beats(trainer: Trainer, records: list[JsonObject]) -> bool:
    """Whether its trial is better so far than all of those."""
    return trainer.best_score > validation_score(best_of(records))


def _with_share(fitted: Fitted, share: float) -> Fitted:
    return fitted._replace(notes=fitted.notes | {"share": share})
