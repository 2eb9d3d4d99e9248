"""A search with Optuna. Its runs never see the test nodes."""

import math
import statistics
import warnings
from pathlib import Path
from typing import TYPE_CHECKING

import yaml

from .._data.files import FileError, reading
from .._json import JsonObject
from .._nn.factory import has_flags
from .._nn.model_code import is_reference
from .._progress import progress_bar
from .._tasks.metrics import ERRORS
from .._training import stored_files
from .._training.settings import Settings
from .config import Config, nested
from .driver import Engine, Graphs, full_settings, run_jobs
from .job import Job
from .store import Store

if TYPE_CHECKING:
    import optuna

# Its "params", by the names of the axes; and its mean "validation" score, or None if a run failed.
SearchTrial = JsonObject

TRIALS, BEST = "search.json", "best.yaml"
RANDOM_TRIALS = 5  # before the sampler starts to learn from them


class Search:
    """Searches the one grid of a config, and keeps its trials and runs in the folder `place`."""

    def __init__(
        self, config: Config, place: Path, seed: int, graphs: Graphs | None = None
    ) -> None:
        try:
            import optuna
        except ImportError as error:
            advice = 'pip install ".[search]" in the source of dnsd'
            raise RuntimeError(f"a search needs Optuna: {advice}") from error
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        if len(config.grids) != 1:
            raise FileError(config.path, "a search takes one graph, and a list under `model`")
        self._optuna = optuna
        self._config = config
        self._grid = config.grids[0]
        self._seed = seed
        self._store = Store(place)
        self._graphs = graphs or Graphs()
        axes = self._grid.axes()
        self._space = {
            name: self._distribution(name, values)
            for name, values in axes.items()
            if isinstance(values, (list, dict))
        }
        if not self._space or "metric" in self._space:
            raise FileError(config.path, "a search needs one metric, and a list or range to search")
        self._fixed = {name: value for name, value in axes.items() if name not in self._space}
        data = self._graphs.digest(self._grid.graph)
        if data in self._graphs.problems:
            raise ValueError(self._graphs.problems[data])
        self._identity = "/".join([config.fingerprint, data, *config.code_digests(self._grid)])
        self.trials = self._stored_trials()

    def run(self, count: int, engine: Engine, progress: bool, retry: bool) -> None:
        """Goes on until there are `count` trials, those of earlier calls included."""
        self._store.place.mkdir(parents=True, exist_ok=True)
        failed = [trial for trial in self.trials if trial["validation"] is None]
        if retry and failed:
            self._score(failed, engine, retry)
        runs_of_a_trial = len(self._grid.seeds) * len(self._grid.splits or [0])
        at_a_time = math.ceil(engine.slots / runs_of_a_trial)
        with progress_bar(progress, total=count, initial=len(self.trials), unit="trial") as bar:
            while len(self.trials) < count:
                suggested = self._suggest(min(count - len(self.trials), at_a_time))
                batch = [{"params": params} for params in suggested]
                self.trials += batch
                self._score(batch, engine, retry)
                bar.update(len(batch))

    def _score(self, trials: list[SearchTrial], engine: Engine, retry: bool) -> None:
        """Runs some of the trials, then stores them all."""
        jobs_of_trials = [self._jobs(trial["params"]) for trial in trials]
        all_jobs = [job for jobs in jobs_of_trials for job in jobs]
        run_jobs(all_jobs, self._graphs, self._store, engine, retry, progress=False)
        for trial, jobs in zip(trials, jobs_of_trials, strict=True):
            outcomes = [self._store.outcome(job) or {} for job in jobs]
            scores = [o["validation"] for o in outcomes if o.get("validation") is not None]
            trial["validation"] = statistics.mean(scores) if 0 < len(scores) == len(jobs) else None
        content = {"search": self._identity, "trials": self.trials}
        stored_files.write_json(self._store.place / TRIALS, content)

    def settings(self, params: JsonObject) -> Settings:
        """All the settings of a trial with those values on the searched axes."""
        source = self._graphs.source(self._grid.graph)
        return full_settings(self._config, self._grid, nested(self._fixed | params), source)

    def best(self, count: int | None = None) -> SearchTrial | None:
        """The best of the first `count` trials, or of all. None if every one failed."""
        scored = [trial for trial in self.trials[:count] if trial["validation"] is not None]
        return max(scored, key=lambda trial: trial["validation"], default=None)

    def write_best(self) -> str:
        """Writes the best trial's settings as a preset, and returns its text."""
        best = self.best()
        if best is None:
            raise RuntimeError("every trial failed; --retry-failed runs them again")
        settings = self.settings(best["params"])
        if not has_flags(settings["model"]):
            del settings["flags"]  # or they would stay off under another --model
        if is_reference(settings["model"]):
            del settings["stalks"], settings["layers"]
            if "hidden" not in self._grid.settings:
                del settings["hidden"]
            settings["model"] = self._config.codes[settings["model"]].named_from(self._store.place)
        score = -best["validation"] if settings["metric"] in ERRORS else best["validation"]
        graph = " ".join(self._grid.graph.name.split())  # it must stay in the comment
        trials = f"{len(self.trials)} trial{'s' * (len(self.trials) > 1)}"
        comment = f"The best of {trials} on {graph}: validation {settings['metric']}"
        text = f"# {comment} {score:.4f}.\n"
        text += yaml.safe_dump({"format": 1, **settings}, sort_keys=False)
        stored_files.write_text(self._store.place / BEST, text)
        return text

    def _jobs(self, params: JsonObject) -> list[Job]:
        """A trial's runs. There are none for settings that do not go together."""
        try:
            settings = self.settings(params)
        except FileError as error:
            warnings.warn(f"a trial failed: {error}", stacklevel=1)
            return []
        return self._graphs.jobs(self._config, self._grid, settings, tested=False)

    def _distribution(
        self, name: str, values: list[object] | JsonObject
    ) -> "optuna.distributions.BaseDistribution":
        """Optuna's form of an axis, which is a list of choices or a range."""
        kinds = self._optuna.distributions
        if isinstance(values, list):
            return kinds.CategoricalDistribution(values)
        try:
            ends = [values["low"], values["high"]]
            if not all(map(math.isfinite, ends)):
                raise ValueError("its ends must be finite")
            are_whole = all(type(number) is int for number in [*ends, values.get("step", 1)])
            is_a_rate = name in ("lr", "weight_decay") or "dropout" in name
            kind = kinds.IntDistribution if are_whole and not is_a_rate else kinds.FloatDistribution
            return kind(**values)
        except (KeyError, TypeError, ValueError) as error:
            problem = f"{name} must be a range with low, high and perhaps log or step ({error})"
            raise FileError(self._config.path, problem) from error

    def _stored_trials(self) -> list[SearchTrial]:
        path = self._store.place / TRIALS
        if not path.exists():
            return []
        content = stored_files.read_json(path)
        if content.get("search") != self._identity:
            problem = "is of another config or graph"
            if str(content.get("search")).startswith(self._config.fingerprint):
                problem += ": its data now reads differently, or its model's file has changed"
            raise FileError(path, f"{problem}; choose another --out")
        with reading(path, "a search's trials"):
            self._study(content["trials"])
            return list(content["trials"])

    def _study(self, trials: list[SearchTrial]) -> "optuna.Study":
        """A study that knows those trials. It is seeded by their number, so that a resumed search
        asks for the same runs."""
        optuna = self._optuna
        seed = (self._seed * 100_003 + len(trials)) % 2**32
        sampler = optuna.samplers.TPESampler(n_startup_trials=RANDOM_TRIALS, seed=seed)
        study = optuna.create_study(direction="maximize", sampler=sampler)
        scores = [trial["validation"] for trial in trials if trial["validation"] is not None]
        for trial in trials:  # one that failed counts as the worst, so that it is not tried again
            value = min(scores, default=0) if trial["validation"] is None else trial["validation"]
            known = optuna.trial.create_trial(
                value=value, params=trial["params"], distributions=self._space
            )
            study.add_trial(known)
        return study

    def _suggest(self, count: int) -> list[JsonObject]:
        """The params of the next trials."""
        study = self._study(self.trials)
        return [study.ask(self._space).params for _ in range(count)]
