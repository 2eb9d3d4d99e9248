"""A run from start to end: reads the data, makes the recipe and tasks, and trains each trial."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import itertools
import sys
import warnings
from pathlib import Path

from .._backends.choice import use_backend
from .._checks import check_count, check_flags
from .._data.dataset import Dataset
from .._data.options import GraphSource, ReadOptions
from .._nn.network import Shape
from .._ranks.group import ONE_PROCESS, Processes, Ranks
from .._ranks.launch import under_torchrun
from .._tasks.table import kind_of_task
from .defaults import recipe_before_reading, recipe_for
from .description import RunDescription
from .devices import Device, choose_device
from .experiment import Experiment, TaskMaker
from .limits import check_memory
from .run_folder import RunFolder, locked
from .seeds import MOST_SEEDS, check_seed, restoring_generators
from .settings import Settings
from .sharing import joined_ranks, shared_tasks
from .source import Source, communities, open_source, splits_digest, task_of
from .trained import TrainedModel


@dataclasses.dataclass(frozen=True)
class RunOptions:
    """Which trials a run has, where they run, and where they are kept. `fit` documents each."""

    seed: int
    seeds: int
    split: int | str
    out: Path | None
    resume: bool
    overwrite: bool
    backend: str | None
    device: Device | None
    capture: bool
    timeout: int
    verbose: bool

    def __post_init__(self) -> None:
        check_flags(resume=self.resume, overwrite=self.overwrite, capture=self.capture)
        check_count("--seeds", self.seeds)
        check_seed("--seed", self.seed)
        if self.seeds > MOST_SEEDS:
            raise ValueError(f"--seeds may be {MOST_SEEDS:,} at most, not {self.seeds:,}")
        check_seed("the last of --seeds", self.seed + self.seeds - 1)
        if self.resume and (self.out is None or self.overwrite):
            raise ValueError("--resume needs --out, the run's folder, and no --overwrite")

    def splits_of(self, source: Source) -> list[int]:
        count = source.split_count
        if self.split == "all":
            return list(range(count))
        if not str(self.split).isdecimal() or int(self.split) >= count:
            raise ValueError(f"--split must be all or from 0 to {count - 1}, not {self.split}")
        return [int(self.split)]


def train(
    location: GraphSource, reading: ReadOptions, settings: Settings, run: RunOptions
) -> TrainedModel:
    """Trains a model for each seed and split, and returns the one that is best on validation."""
    recipe = recipe_before_reading(settings, synthetic=communities(location) is not None)
    device = choose_device(run.device)
    check_memory(recipe.plan, device, Shape(inputs=1, outputs=2))

    with contextlib.ExitStack() as stack:
        stack.enter_context(use_backend(run.backend))
        ranks: Processes = ONE_PROCESS
        if under_torchrun():
            joining = joined_ranks(recipe, device, run.device, run.timeout, run.out is not None)
            ranks, device = stack.enter_context(joining)
        stack.enter_context(restoring_generators(device))
        earlier = None
        if (out := run.out) is not None:
            ranks.from_first(lambda: stack.enter_context(locked(out)))
            if run.resume:
                earlier = ranks.from_first(lambda: _run_of_an_earlier_release(RunFolder(out)))

        source = _open_as_for(earlier, location, reading)
        splits = run.splits_of(source)
        speaks = run.verbose and ranks.rank == 0
        if speaks and isinstance(source, Dataset):
            print(kind_of_task(source.task).summary(source), file=sys.stderr)
        recipe = recipe_for(settings, source)
        if earlier is not None:
            recipe = recipe.with_plan(recipe.plan.as_in_format_2())
        trials = list(itertools.product(range(run.seed, run.seed + run.seeds), splits))

        make_task: TaskMaker = functools.partial(task_of, source, recipe, device)
        if isinstance(ranks, Ranks):
            make_task = shared_tasks(source, recipe, trials, device, ranks, out is not None)
        make_task = functools.lru_cache(maxsize=1)(make_task)
        classes, encoding = source.classes, source.encoding
        of_splits = splits_digest(source, splits) if out else None
        del source  # a rank keeps only its share

        task = make_task(*trials[0])
        recipe = recipe.tried_on(task, run.seed)
        of_data = task.digest() if out else None
        description = RunDescription.of(
            recipe, task.shape, classes, encoding, trials, of_data, of_splits
        )
        experiment = Experiment(recipe, description, trials, make_task, speaks, run.capture)
        outcome = experiment.run(out, run.resume, run.overwrite)
        return TrainedModel._of(recipe.plan, *outcome).to(device)


def _run_of_an_earlier_release(folder: RunFolder) -> RunDescription | None:
    """The description of the run that --resume would go on with, if its format is 1 or 2."""
    if not folder.holds_a_run:
        return None
    if folder.replacement.holds_a_run:
        folder = folder.replacement
    run = folder.description()
    return run if run.is_of_an_earlier_release else None


def _open_as_for(
    earlier: RunDescription | None, location: GraphSource, reading: ReadOptions
) -> Source:
    """Reads the data as the release of an `earlier` run did, and warns of what that got wrong."""
    if earlier is None:
        return open_source(location, reading)
    kind, stored_encoding = kind_of_task(earlier.encoding.task), None
    reading = dataclasses.replace(reading, all_as_text=True)
    if earlier.format == 1:  # it inferred no task, and took dates for categories
        reading = dataclasses.replace(reading, target=reading.target or kind.target)
        stored_encoding = earlier.encoding
    source = open_source(location, reading, stored_encoding)

    faults = [kind.fault_of_format_2] if kind.fault_of_format_2 else []
    if isinstance(source, Dataset) and source.groups is not None and source.masks is None:
        source.groups = None
        faults.append("its splits parted the repeats of a molecule, so its scores may be too high")
    if isinstance(source, Dataset) and source.masks is not None and not source.has_whole_graphs:
        faults.append("it did not record where each part of its split ends, so that is not checked")
    for fault in faults:
        advice = "--overwrite trains it anew"
        warnings.warn(f"an earlier dnsd started this run, and {fault}; {advice}", stacklevel=1)
    return source
