"""A time budget: trains presets on a sweep's workers until time is up, and averages the best."""

from __future__ import annotations

import contextlib
import dataclasses
import math
import tempfile
import time
import warnings
from collections.abc import Iterator
from numbers import Real
from pathlib import Path

from .._backends import choice
from .._checks import check_count
from .._data.options import GraphSource, ReadOptions
from .._json import JsonObject
from .._nn.plan import NamedPlan
from .._progress import progress_bar
from .._ranks.launch import under_torchrun
from .._training.defaults import recipe_for
from .._training.ensemble import trained_model
from .._training.keeper import Keeper
from .._training.lists import lists_for
from .._training.presets import built_in_preset
from .._training.recipe import Recipe
from .._training.results import best_of, warn_if_trivial, warn_without_validation
from .._training.run import RunOptions, Stage, describe_list, set_up
from .._training.run_folder import CANDIDATES, Outcome, RunFolder
from .._training.settings import AUTO, Settings, given_names, merged
from .._training.source import Source, sweep_digest, task_of
from .._training.trained import TrainedModel
from .contest import Contest
from .driver import Engine
from .engines import start_engine
from .job import Resources
from .seats import usable_cores
from .store import Store

# The settings that say what is wanted or what fits in memory, and so apply to every recipe.
SHARED = ("metric", "class_weights", "batch_size", "neighbours", "pool")
MOST_MINUTES = 7 * 24 * 60
CLOSING_SHARE = 0.02  # of a split's time is left for averaging


@dataclasses.dataclass(frozen=True)
class BudgetOptions:
    """`fit` documents each."""

    minutes: float
    workers: int | None
    ray: str | None
    gpus_per_run: float

    def __post_init__(self) -> None:
        is_number = isinstance(self.minutes, Real) and not isinstance(self.minutes, bool)
        if not (is_number and 0 < self.minutes <= MOST_MINUTES):
            limits = f"above 0 and at most {MOST_MINUTES:,}"
            raise ValueError(f"--minutes must be a number {limits}, not {self.minutes!r}")
        if self.workers is not None:
            check_count("--workers", self.workers)


def train_within(
    budget: BudgetOptions,
    location: GraphSource,
    reading: ReadOptions,
    settings: Settings,
    run: RunOptions,
) -> TrainedModel:
    """Shares the time among the splits, and returns the ensemble that is best on validation."""
    started = time.time()
    if clashes := [name for name in given_names(settings) if name not in SHARED]:
        flags = ", ".join(f"--{name.replace('_', '-')}" for name in clashes)
        flags = flags.replace("--options", "--option, --no-adj, --no-odd or --no-gate")
        raise ValueError(f"--minutes chooses the models and their settings, so it takes no {flags}")
    if under_torchrun():
        raise ValueError("--minutes does not run under torchrun; --ray spreads it over machines")
    if run.seeds > 1:
        raise ValueError(
            "--minutes trains as many seeds as it has time for, so it takes no --seeds"
        )

    with contextlib.ExitStack() as stack:
        run = dataclasses.replace(run, ensemble=True)
        engine = stack.enter_context(contextlib.closing(_engine(budget, run)))
        engine.warm_up()  # while the data is read
        stage = stack.enter_context(set_up(location, reading, settings, run))
        shared = {name: settings[name] for name in given_names(settings)}
        recipes, left_out = _recipes(shared, stage.source)
        first = next(iter(recipes.values()))
        task = task_of(stage.source, first, stage.device, run.seed, stage.splits[0])
        warn_without_validation(task)
        trials = [(run.seed, split) for split in stage.splits]
        keeper = Keeper(describe_list({"budget": shared}, task.shape, stage, trials), first, task)

        outcome = None
        if run.out is not None:
            _check_candidates_are_ours(RunFolder(run.out))
            outcome = keeper.open(run.out, run.resume, run.overwrite).outcome
            run.monitor.keep_count_with(keeper, keeper.reported())
        if outcome is None or budget.minutes > (outcome.metrics or {})["minutes"]:
            store = Store(stack.enter_context(_place_of_candidates(keeper)))
            if outcome is not None and not store.stored_jobs():
                problem = f"{run.out} has ended, and lacks the {CANDIDATES} to go on from"
                raise ValueError(f"{problem}; --overwrite starts anew")
            outcome = _spend(budget.minutes, started, recipes, stage, run, keeper, store, engine)
            spent = {
                "minutes": float(budget.minutes),
                "workers": engine.slots,
                "left_out": left_out,
            }
            outcome = outcome._replace(metrics=(outcome.metrics or {}) | spent)
            keeper.finish(outcome)
        assert outcome.metrics is not None
        warn_if_trivial(outcome.metrics, task, "try more minutes, or more labels")
        return trained_model(outcome, lambda own: NamedPlan(**own.model)).to(stage.device)


def _recipes(shared: Settings, source: Source) -> tuple[dict[str, Recipe], dict[str, str]]:
    """The list's recipes by name, all judged by one metric; and why any others cannot run here."""

    def recipe_of(name: str) -> Recipe:
        return recipe_for(merged(built_in_preset(name), {"metric": AUTO}, shared), source)

    first, *others = lists_for(source).budget_presets
    recipes = {first: recipe_of(first)}  # a DNSD model, which takes all that any other does
    left_out = {}
    for name in others:
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")  # that a baseline leaves out the edges' values
                recipes[name] = recipe_of(name)
        except (ValueError, RuntimeError) as error:
            left_out[name] = str(error)
    return recipes, left_out


def _check_candidates_are_ours(folder: RunFolder) -> None:
    place = folder.path(CANDIDATES)
    if place.exists() and not (folder.holds_a_run and folder.description().has_candidates):
        raise FileExistsError(f"--minutes keeps its runs in {place}, which holds something else")


@contextlib.contextmanager
def _place_of_candidates(keeper: Keeper) -> Iterator[Path]:
    """The sweep's folder: inside the run's, or else one that goes with this context."""
    if keeper.folder is None:
        with tempfile.TemporaryDirectory(prefix="dnsd-") as place:
            yield Path(place)
    else:
        keeper.folder.begin(keeper.description)
        yield keeper.folder.path(CANDIDATES)


def _engine(budget: BudgetOptions, run: RunOptions) -> Engine:
    """Fewer workers than cores share those cores."""
    is_local = budget.ray is None and budget.workers is not None
    threads = max(usable_cores() // (budget.workers or 1), 1) if is_local else 1
    device = None if run.device is None else str(run.device)
    if isinstance(run.device, int):
        device = f"cuda:{run.device}"
    backend = run.backend or choice.current()
    resources = Resources(threads, device, backend, run.capture, run.self_check)
    return start_engine(resources, budget.workers, budget.ray, budget.gpus_per_run)


def _spend(
    minutes: float,
    started: float,
    recipes: dict[str, Recipe],
    stage: Stage,
    run: RunOptions,
    keeper: Keeper,
    store: Store,
    engine: Engine,
) -> Outcome:
    """Holds each split's contest, and gives the ensemble that is best on validation."""
    source, first = stage.source, next(iter(recipes.values()))
    data = sweep_digest(source)
    stored = store.stored_jobs()
    contests = [Contest(recipes, data, run.seed, split, store, stored) for split in stage.splits]
    # What a split has had before an interruption counts towards its share.
    due = [max(60 * minutes / len(contests) - contest.seconds, 0) for contest in contests]
    end = started + sum(due)
    records: list[JsonObject] = []
    best: Outcome | None = None
    layout = "{l_bar}{bar}| {elapsed}{postfix}"
    with progress_bar(stage.speaks, total=math.ceil(sum(due)), bar_format=layout) as bar:
        for position, contest in enumerate(contests):
            task = task_of(source, first, stage.device, run.seed, contest.split)
            now = time.time()
            turn = (end - now) * due[position] / (sum(due[position:]) or 1)
            deadline = now + turn * (1 - CLOSING_SHARE)
            start = now if position else started
            try:
                for _ in contest.run(engine, source, start, deadline, run.monitor):
                    bar.set_postfix_str(f"{contest.count} runs", refresh=False)
                    bar.update(min(int(time.time() - started), bar.total) - bar.n)
            except KeyboardInterrupt:
                if best is None and contest.has_a_model:
                    keeper.write_if_unfinished(contest.result(task, keeper.description)[1])
                raise
            record, outcome = contest.result(task, keeper.description)
            records.append(record)
            if record is best_of(records):
                best = outcome
                keeper.write_if_unfinished(outcome)

    if unfinished := sum(not contest.has_a_whole_run for contest in contests):
        where = f" on {unfinished} of the splits" if len(contests) > 1 else ""
        warnings.warn(f"time was up before any run had ended{where}; raise --minutes", stacklevel=1)
    assert best is not None
    return best._replace(metrics=keeper.metrics(records) | contests[0].machine)
