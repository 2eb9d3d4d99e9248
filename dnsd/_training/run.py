"""A run from start to end: reads the data, makes the recipes and tasks, and trains each trial."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import itertools
import sys
import warnings
from collections.abc import Iterator
from pathlib import Path

import torch

from .._backends.choice import use_backend
from .._checks import check_count, check_flags
from .._data.dataset import Dataset
from .._data.files import FileError
from .._data.options import GraphSource, ReadOptions
from .._nn.network import Shape
from .._nn.plan import NamedPlan
from .._ranks.group import ONE_PROCESS, Processes, Ranks
from .._ranks.launch import under_torchrun
from .._tasks.table import kind_of_task
from .._tasks.task import Task
from .defaults import recipe_before_reading, recipe_for
from .description import RunDescription, TrainedOn
from .devices import Device, choose_device
from .ensemble import trained_model
from .experiment import Entry, Experiment, TaskMaker
from .keeper import Found, Keeper
from .limits import check_memory
from .lists import lists_for
from .monitor import Monitor
from .presets import built_in_preset
from .results import warn_if_trivial, warn_without_validation
from .run_folder import RunFolder, locked
from .seeds import MOST_SEEDS, check_seed, restoring_generators
from .settings import Settings, given_names
from .sharing import joined_ranks, shared_tasks
from .simple_graphs import explaining_refused_edges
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
    self_check: bool
    timeout: int
    verbose: bool
    ensemble: bool = False
    monitor: Monitor = dataclasses.field(default_factory=Monitor)

    def __post_init__(self) -> None:
        check_flags(resume=self.resume, overwrite=self.overwrite)
        check_flags(capture=self.capture, self_check=self.self_check, ensemble=self.ensemble)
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
            problem = f"--split must be all or from 0 to {count - 1}, not {self.split}"
            advice = "; this data has one split, so repeat a run with --seeds" if count == 1 else ""
            raise ValueError(problem + advice)
        return [int(self.split)]


@dataclasses.dataclass
class Stage:
    """Where a run takes place, and on what."""

    source: Source
    splits: list[int]
    device: torch.device
    ranks: Processes
    resumed: RunDescription | None  # the run in the folder, if this one goes on with it
    speaks: bool


@contextlib.contextmanager
def set_up(
    location: GraphSource, reading: ReadOptions, settings: Settings, run: RunOptions
) -> Iterator[Stage]:
    """Checks the settings, joins the ranks, locks the folder and reads the data."""
    recipe = recipe_before_reading(settings, synthetic=communities(location) is not None)
    device = choose_device(run.device)
    check_memory(recipe.plan, device, Shape(inputs=1, outputs=2))
    if run.ensemble and not recipe.training.epochs:
        raise ValueError("--ensemble needs trained models, and so an epoch or more")

    with contextlib.ExitStack() as stack:
        stack.enter_context(use_backend(run.backend))
        ranks: Processes = ONE_PROCESS
        if under_torchrun():
            if run.ensemble:
                raise ValueError("--ensemble does not run under torchrun")
            joining = joined_ranks(recipe, device, run.device, run.timeout, run.out is not None)
            ranks, device = stack.enter_context(joining)
        stack.enter_context(restoring_generators(device))
        resumed = None
        if (out := run.out) is not None:
            ranks.from_first(lambda: stack.enter_context(locked(out)))
            if run.resume:
                resumed = ranks.from_first(lambda: _run_to_go_on_with(RunFolder(out)))

        source = _open_as_for(resumed, location, reading)
        if run.ensemble and not isinstance(source, Dataset):  # members must share their graphs
            source = dataclasses.replace(source, fixed_seed=run.seed)
        speaks = run.verbose and ranks.rank == 0
        stage = Stage(source, run.splits_of(source), device, ranks, resumed, speaks)
        if speaks and isinstance(source, Dataset):
            print(kind_of_task(source.task).summary(source), file=sys.stderr)
        if not isinstance(ranks, Ranks):  # models that span ranks take any graph
            stack.enter_context(explaining_refused_edges(source))
        del source  # a rank keeps only its share
        yield stage


def train(
    location: GraphSource, reading: ReadOptions, settings: Settings, run: RunOptions
) -> TrainedModel:
    """Trains a model for each seed and split, and returns the one that is best on validation."""
    if run.ensemble and run.seeds == 1:
        raise ValueError("--ensemble averages the runs of --seeds, so it needs two or more")
    with set_up(location, reading, settings, run) as stage:
        trials = list(itertools.product(range(run.seed, run.seed + run.seeds), stage.splits))
        tries_a_list = _tries_a_list(settings, stage)
        if tries_a_list:
            entries, description = _of_the_default_list(stage, trials)
        else:
            entries, description = _of_one_recipe(settings, stage, trials, run)
        task = entries[0].task_of(*trials[0])
        if tries_a_list or run.ensemble:
            warn_without_validation(task)

        if run.ensemble:
            description = description.averaging()
        keeper, found = Keeper(description, entries[0].recipe, task), Found()
        if (out := run.out) is not None:
            found = task.ranks.from_first(lambda: keeper.open(out, run.resume, run.overwrite))
            run.monitor.keep_count_with(keeper, task.ranks.from_first(keeper.reported))
        experiment = Experiment(
            entries,
            trials,
            keeper,
            run.monitor,
            run.ensemble,
            stage.speaks,
            run.capture,
            run.self_check,
        )
        outcome = found.outcome or experiment.run(found.checkpoint)

        assert outcome.metrics is not None
        if task.ranks.rank == 0:
            advice = "try --minutes 5" if tries_a_list else "try no settings at all, or --minutes 5"
            warn_if_trivial(outcome.metrics, task, advice)
        if tries_a_list:
            return trained_model(outcome, lambda own: NamedPlan(**own.model)).to(stage.device)
        return trained_model(outcome, lambda own: entries[0].recipe.plan).to(stage.device)


def _tries_a_list(settings: Settings, stage: Stage) -> bool:
    """Whether the run is left to choose its own recipe."""
    if given_names(settings) or not isinstance(stage.source, Dataset):
        return False
    if stage.resumed is not None:
        return stage.resumed.is_of_a_list
    if isinstance(stage.ranks, Ranks) and stage.speaks:
        print("under torchrun no recipes are tried; this is --preset paper", file=sys.stderr)
    return not isinstance(stage.ranks, Ranks)


def _of_the_default_list(
    stage: Stage, trials: list[tuple[int, int]]
) -> tuple[list[Entry], RunDescription]:
    """The presets that each trial tries, and the run's description."""
    source = stage.source
    if isinstance(stage.ranks, Ranks):
        raise ValueError("this run tries several recipes, so it cannot go on under torchrun")
    recipes = {
        name: recipe_for(built_in_preset(name), source) for name in lists_for(source).default
    }

    @functools.lru_cache(maxsize=1)
    def make_task(preset: str, seed: int, split: int) -> Task:
        return task_of(source, recipes[preset], stage.device, seed, split)

    entries = [Entry(recipes[name], functools.partial(make_task, name), name) for name in recipes]
    shape = entries[0].task_of(*trials[0]).shape
    listed = {"presets": {name: recipe.settings() for name, recipe in recipes.items()}}
    return entries, describe_list(listed, shape, stage, trials)


def describe_list(
    listed: Settings, shape: Shape, stage: Stage, trials: list[tuple[int, int]]
) -> RunDescription:
    """The description of a run that chooses among recipes, which `listed` tells from others."""
    source = stage.source
    digests = source.digest(), splits_digest(source, stage.splits)
    data = TrainedOn(source.classes, source.encoding, trials, *digests)
    return RunDescription.of_a_list(listed, shape, data)


def _of_one_recipe(
    settings: Settings, stage: Stage, trials: list[tuple[int, int]], run: RunOptions
) -> tuple[list[Entry], RunDescription]:
    """The one recipe that the settings give, and the run's description."""
    source, ranks, is_kept = stage.source, stage.ranks, run.out is not None
    recipe = recipe_for(settings, source)
    if stage.resumed is not None and stage.resumed.is_of_an_earlier_release:
        recipe = recipe.with_plan(recipe.plan.as_in_format_2())
    make_task: TaskMaker = functools.partial(task_of, source, recipe, stage.device)
    if isinstance(ranks, Ranks):
        make_task = shared_tasks(source, recipe, trials, stage.device, ranks, is_kept)
    make_task = functools.lru_cache(maxsize=1)(make_task)
    classes, encoding = source.classes, source.encoding
    of_splits = splits_digest(source, stage.splits) if is_kept else None
    # Whether a task's features are sparse depends on its device, and the digest must not.
    of_data = source.digest() if is_kept and recipe.preparation.sparse else None
    del source, stage.source  # a rank keeps only its share

    task = make_task(*trials[0])
    recipe = recipe.tried_on(task, run.seed)
    if is_kept and of_data is None:
        of_data = task.digest()
    data = TrainedOn(classes, encoding, trials, of_data, of_splits)
    return [Entry(recipe, make_task)], RunDescription.of(recipe, task.shape, data)


def _run_to_go_on_with(folder: RunFolder) -> RunDescription | None:
    """The description of the run that --resume would go on with. Beside an --overwrite that was
    cut short it may be either, and a command without settings is for the one that is of a list."""
    if not folder.holds_a_run:
        return None
    if not folder.replacement.holds_a_run:
        return folder.description()
    with contextlib.suppress(FileError):
        if (replaced := folder.description()).is_of_a_list:
            return replaced
    return folder.replacement.description()


def _open_as_for(
    earlier: RunDescription | None, location: GraphSource, reading: ReadOptions
) -> Source:
    """Reads the data as the release of an `earlier` run did, and warns of what that got wrong."""
    if earlier is None or not earlier.is_of_an_earlier_release:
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
