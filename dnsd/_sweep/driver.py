"""Turns grids into jobs, and takes those that are not stored yet through an engine."""

import dataclasses
import datetime
import json
import sys
import time
import warnings
from collections.abc import Iterator
from typing import Protocol

from .._checks import check_choice
from .._data.dataset import Dataset
from .._data.files import FileError
from .._nn.factory import has_flags
from .._nn.model_code import is_reference
from .._progress import progress_bar
from .._training.defaults import recipe_before_reading, recipe_for
from .._training.settings import Settings, parse_flags
from .._training.source import Source, communities, open_source, sweep_digest
from . import published
from .config import Config, GraphEntry, Grid
from .job import UNREADABLE, Job, Outcome, Patience, failure
from .store import Store


class Engine(Protocol):
    """Runs jobs, several at a time."""

    slots: int  # how many

    def run(
        self, jobs: Iterator[Job], sources: dict[str, Source], patience: Patience | None = None
    ) -> Iterator[tuple[Job, Outcome]]:
        """Yields each job with its outcome, as it ends. `sources` are by digest.

        With `patience`, a job is taken only when it can start, and those that are still running
        when patience ends are given up.
        """

    def warm_up(self) -> None:
        """Starts its workers before there is a job for them, which is optional."""

    def close(self) -> None:
        """Ends its workers."""


@dataclasses.dataclass(frozen=True)
class Narrowing:
    """Each list that is given keeps the runs with one of its values."""

    graphs: list[str] | None = None
    models: list[str] | None = None
    flags: list[str] | None = None
    layers: list[int] | None = None
    seeds: list[int] | None = None
    splits: list[int] | None = None
    published_depth: bool = False

    def keeps(self, graph: str, settings: Settings) -> bool:
        """Whether the flags for models, flags and depth keep the runs with these settings."""
        model, layers = settings["model"], settings["layers"]
        if self.models and model not in self.models:
            return False
        wanted_flags = [parse_flags(text) for text in self.flags or ()]
        if wanted_flags and has_flags(model) and parse_flags(settings["flags"]) not in wanted_flags:
            return False
        if self.layers and not is_reference(model) and layers not in self.layers:
            return False
        figure = published.figure(graph, settings)
        return not self.published_depth or (figure is not None and figure.depth == layers)


class Graphs:
    """Each graph, read once. One that cannot be read fails its runs, and the rest go on.

    Attributes:
        sources: those that were read, by digest.
        problems: why each of the others could not be, by what stands for its digest.
    """

    def __init__(self) -> None:
        self.sources: dict[str, Source] = {}
        self.problems: dict[str, str] = {}
        self._digests: dict[str, str] = {}  # by name

    def digest(self, entry: GraphEntry) -> str:
        """The graph's digest, for which it is read the first time."""
        if entry.name not in self._digests:
            self._digests[entry.name] = self._read(entry)
        return self._digests[entry.name]

    def source(self, entry: GraphEntry) -> Source | None:
        return self.sources.get(self.digest(entry))

    def splits(self, grid: Grid) -> list[int]:
        """The grid's splits, which its graph must have."""
        source = self.source(grid.graph)
        if source is None:
            return grid.splits or [0]
        splits = grid.splits or list(range(source.split_count))
        if max(splits) >= source.split_count:
            name, count = grid.graph.name, source.split_count
            advice = "`splits: all` takes as many as each graph has"
            if count == 1:
                advice = f"to repeat its runs, give its entry `splits: 1, seeds: {max(splits) + 1}`"
            raise ValueError(f"{name} has no split {max(splits)}: it has {count}; {advice}")
        return splits

    def jobs(
        self, config: Config, grid: Grid, settings: Settings, tested: bool = True
    ) -> list[Job]:
        """A job with those settings for each of the grid's seeds and splits."""
        name, splits = grid.graph.name, self.splits(grid)
        data, code = self.digest(grid.graph), config.codes.get(settings["model"])
        code_digest = None if code is None else code.digest()
        return [
            Job(name, data, settings, seed, split, tested, code_digest, code)
            for seed in grid.seeds
            for split in splits
        ]

    def _read(self, entry: GraphEntry) -> str:
        try:
            source = open_source(entry.location, entry.options)
        except (ValueError, OSError) as error:
            warnings.warn(f"{entry.name} cannot be read: {error}", stacklevel=1)
            self.problems[UNREADABLE + entry.name] = str(error)
            return UNREADABLE + entry.name
        digest = sweep_digest(source)
        self.sources[digest] = source
        return digest


def full_settings(config: Config, grid: Grid, point: Settings, source: Source | None) -> Settings:
    """A point of the grid as `Recipe.settings` spells it; with the defaults that suit the graph, if
    that has been read."""
    code = config.codes.get(str(point.get("model")))
    try:
        if source is None:
            synthetic = communities(grid.graph.location) is not None
            return recipe_before_reading(point, synthetic, code).settings()
        return recipe_for(point, source, code).settings()
    except ValueError as error:
        raise FileError(config.path, f"on {grid.graph.name}: {error}") from error


def plan_jobs(config: Config, only: Narrowing, graphs: Graphs) -> list[Job]:
    """The config's runs that the flags keep. Every setting is checked before any graph is read."""
    spelled: dict[str, Settings] = {}

    def settings_of(grid: Grid, point: Settings, source: Source | None) -> Settings:
        """`full_settings`, once for all graphs that it cannot tell apart."""
        is_synthetic = communities(grid.graph.location) is not None
        graph = grid.graph.name if isinstance(source, Dataset) else source is None
        key = json.dumps([point, graph, is_synthetic])
        if key not in spelled:
            spelled[key] = full_settings(config, grid, point, source)
        return spelled[key]

    points = [(grid, point) for grid in _chosen_grids(config, only) for point in grid.points()]
    models = [settings_of(grid, point, None)["model"] for grid, point in points]
    for name in only.models or ():
        check_choice("each of --models", name, dict.fromkeys(models))

    jobs: dict[tuple[str, str], Job] = {}
    for (grid, point), model in zip(points, models, strict=True):
        if only.models and model not in only.models:
            continue  # before its graph is read for it
        settings = settings_of(grid, point, graphs.source(grid.graph))
        if only.keeps(grid.graph.name, settings):
            jobs |= {(job.graph, job.key): job for job in graphs.jobs(config, grid, settings)}
    kept = _with_one_of("split", only.splits, _with_one_of("seed", only.seeds, list(jobs.values())))
    if not kept:
        raise ValueError(f"none of the runs of {config.path.name} is left by these flags")
    return kept


def _chosen_grids(config: Config, only: Narrowing) -> list[Grid]:
    """Those on the graphs that --graphs names, in any letter case."""
    names = list(dict.fromkeys(grid.graph.name for grid in config.grids))
    for name in only.graphs or ():
        if published.spelling(name) not in map(published.spelling, names):
            check_choice("each of --graphs", name, names)
    wanted = {published.spelling(name) for name in only.graphs or names}
    return [grid for grid in config.grids if published.spelling(grid.graph.name) in wanted]


def _with_one_of(field: str, numbers: list[int] | None, jobs: list[Job]) -> list[Job]:
    """The jobs whose seed or split is among the numbers, if any are given."""
    if not numbers or not jobs:
        return jobs
    if absent := set(numbers) - {getattr(job, field) for job in jobs}:
        raise ValueError(f"--{field}s picks among the config's, and it has no {min(absent)}")
    return [job for job in jobs if getattr(job, field) in numbers]


def run_jobs(
    jobs: list[Job], graphs: Graphs, store: Store, engine: Engine, retry: bool, progress: bool
) -> int:
    """Runs those that are due, stores each outcome as it comes, and returns how many it ran."""

    def is_due(job: Job) -> bool:
        return store.is_due(job, retry)

    distinct = list({job.key: job for job in jobs}.values())
    for job in distinct:
        if job.data in graphs.problems:
            store.keep(job, failure(graphs.problems[job.data]))
    due = [job for job in distinct if job.data in graphs.sources and is_due(job)]
    total_work = sum(map(_cost, due))
    started = time.monotonic()
    made = work_done = 0
    layout = "{l_bar}{bar}| {n_fmt}/{total_fmt} runs [{elapsed}{postfix}]"
    stored = len(distinct) - len(due)
    with progress_bar(progress, total=len(distinct), initial=stored, bar_format=layout) as bar:
        # Asked again at the last moment: another sweep may be filling the same folder.
        for job, outcome in engine.run(filter(is_due, due), graphs.sources):
            store.keep(job, outcome)
            if outcome["status"] == "failed":
                bar.write(f"dnsd: failed: {job}: {outcome['error']}", file=sys.stderr)
            made += 1
            work_done += _cost(job)
            left = round((time.monotonic() - started) * (total_work - work_done) / work_done)
            bar.set_postfix_str(f"{datetime.timedelta(seconds=left)} left", refresh=False)
            bar.update()
    return made


def _cost(job: Job) -> int:
    """A rough measure of a job's work, from which the time left is estimated."""
    return int((job.settings["layers"] + 1) * (job.settings["epochs"] + 1))
