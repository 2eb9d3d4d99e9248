"""`Contest`: the runs of a time budget on one split, and what they come to."""

from __future__ import annotations

import itertools
import statistics
import time
from collections import Counter
from collections.abc import Iterator, Sequence

from .._json import JsonObject
from .._nn.network import Shape
from .._tasks.task import Outputs, Task
from .._training.averaging import averaged, candidates
from .._training.cutoff import HOPELESS, OUT_OF_TIME, Cutoff, Rival
from .._training.description import RunDescription, member_notes
from .._training.lists import AGAIN, lists_for
from .._training.monitor import Monitor, TrialName
from .._training.recipe import Recipe
from .._training.results import best_of, validation_score
from .._training.run_folder import Outcome as RunOutcome, joined_weights
from .._training.seeds import MOST_SEED
from .._training.source import Source
from .._training.trial import failure_record
from .driver import Engine
from .job import Job, Outcome
from .store import Store

FINALISTS = 4  # presets, which get more seeds once the whole list has had one
MOST_RUNS = 1000
FINGERPRINT = "budget"  # in place of a sweep's config's
GRACE_SECONDS = 1.0  # past the deadline, for the runs that it stops to come in
_BASELINES = {"graph": "mlp", "sheaf": "gcn"}  # the model that each kind is compared with
_VERDICTS = {1: "better", 0: "level", -1: "worse"}
# The entries of a worker's outcome that a leaderboard leaves out.
_NOT_SHOWN = ("status", "cpu_seconds", "device", "threads", "dnsd", "torch", "lowest_loss", "spent")


class Contest:
    """Every preset runs once, in order; then the best of them run again with other seeds.

    Args:
        stored: the jobs that the store holds, of which it takes up its own.

    Attributes:
        seconds: the time that it has had.
    """

    def __init__(
        self,
        recipes: dict[str, Recipe],
        data: str,
        seed: int,
        split: int,
        store: Store,
        stored: list[Job],
    ) -> None:
        self.split = split
        self._recipes = recipes
        self._settings = {name: recipe.settings() for name, recipe in recipes.items()}
        self._data = data
        self._seed = seed
        self._store = store
        self._ended: dict[str, tuple[Job, Outcome]] = {}  # by the job's key
        self.seconds = 0.0
        ours = [job for job in stored if (job.data, job.split) == (data, split)]
        found = [(job, store.outcome_with_model(job)) for job in ours if self._preset_of(job)]
        ended = [(job, outcome) for job, outcome in found if outcome is not None]
        for job, outcome in sorted(ended, key=lambda pair: pair[1]["spent"]):
            self._ended[job.key] = job, outcome
            self.seconds = outcome["spent"]

    @property
    def count(self) -> int:
        """The number of runs that have ended."""
        return len(self._ended)

    @property
    def has_a_model(self) -> bool:
        return bool(self._trained())

    @property
    def has_a_whole_run(self) -> bool:
        return any(outcome.get("stopped") != OUT_OF_TIME for outcome in self._trained())

    @property
    def machine(self) -> JsonObject:
        """Where the best run trained."""
        best = best_of(self._trained())
        return {"device": best["device"], "threads": best["threads"]}

    def run(
        self, engine: Engine, source: Source, start: float, deadline: float, monitor: Monitor
    ) -> Iterator[None]:
        """Trains until the deadline, or until it has one model, and yields as each run ends.

        Args:
            start: the `time.time()` from which this turn counts.
            monitor: gets a run's epochs when that has ended, since it trains in another process.
        """
        before = self.seconds
        for job, outcome in self._ended.values():
            monitor.skip(self._name(job), outcome.get("epochs", 0))
            self._report(job, outcome, monitor)  # if a callback has raised in the midst of them

        def patience() -> float | None:
            return max(deadline + GRACE_SECONDS - time.time(), 0) if self.has_a_model else None

        jobs = self._jobs(lists_for(source).budget, deadline)
        for job, outcome in engine.run(jobs, {self._data: source}, patience):
            self.seconds = before + time.time() - start
            _, earlier = self._ended.get(job.key, (job, {}))  # if it had run out of time
            if outcome.get("epochs", 0) >= earlier.get("epochs", 0):
                outcome = self._store.keep_with_model(job, outcome | {"spent": self.seconds})
                self._ended[job.key] = job, outcome
                self._report(job, outcome, monitor)
            yield
        self._store.request(FINGERPRINT, [job for job, _ in self._ended.values()])  # for its report
        if not self.has_a_model:
            _, first = next(iter(self._ended.values()))
            raise RuntimeError(f"every recipe failed, and the first with {first['error']}")

    def result(self, task: Task, run: RunDescription) -> tuple[JsonObject, RunOutcome]:
        """The record of the average of its best runs, and that ensemble, still without metrics."""
        jobs = [job for job, _ in self._ended.values()]
        records = [self._record(*ended) for ended in self._ended.values()]

        def outputs_of(position: int) -> Outputs:
            return self._store.model(jobs[position]).outputs.to(task.device)

        record, shares = averaged(task, records, {k: outputs_of(k) for k in candidates(records)})
        champions = self._champions(records)
        findings: JsonObject = {}
        for kind, baseline in _BASELINES.items():
            findings[kind] = None
            if kind in champions and baseline in champions:
                pair = champions[kind], champions[baseline]
                if _can_be_compared(records, pair):
                    findings[kind] = _VERDICTS[task.lead(*map(outputs_of, pair))]

        models = [self._store.model(jobs[position]) for position in shares]
        members = []
        for (position, share), model in zip(shares.items(), models, strict=True):
            preset, seed = records[position]["preset"], jobs[position].seed
            notes = member_notes(self._recipes[preset], Shape(**model.shape), preset, seed)
            members.append(notes | {"share": share})
        weights = joined_weights([model.weights for model in models])
        record |= {"seed": self._seed, "seconds": self.seconds, "findings": findings}
        return record, RunOutcome(run, weights, None, models[0].curves, members)

    def _jobs(self, listed: Sequence[str], deadline: float) -> Iterator[Job]:
        """Each is made when a worker is free for it, from all that has ended by then."""
        turns: Counter[str] = Counter()
        for preset in itertools.islice(self._order(listed), MOST_RUNS):
            seed = (self._seed + turns[preset]) % (MOST_SEED + 1)
            turns[preset] += 1
            is_a_first_try = seed == self._seed
            if time.time() >= deadline and (self.has_a_model or not is_a_first_try):
                return
            # A finalist is wanted for the average, so it need not beat the leader.
            cutoff = Cutoff(self._rival() if is_a_first_try else None, deadline)
            job = Job("graph", self._data, self._settings[preset], seed, self.split, cutoff=cutoff)
            if job.key not in self._ended or self._ended[job.key][1].get("stopped") == OUT_OF_TIME:
                yield job

    def _order(self, listed: Sequence[str]) -> Iterator[str]:
        """The preset of each run."""
        for name in listed:
            if name == AGAIN:
                yield from self._finalists()[:1]
            elif name in self._recipes:
                yield name
        while finalists := self._finalists():
            yield from finalists

    def _finalists(self) -> list[str]:
        """The presets with the best mean on validation, less any that were dropped. Until one
        has a model, the first few that have not failed."""
        scores: dict[str, list[float]] = {}
        dropped = set()
        for record in itertools.starmap(self._record, self._ended.values()):
            if record["validation"] is not None:
                scores.setdefault(record["preset"], []).append(record["validation"])
            if record["validation"] is None or record.get("stopped") == HOPELESS:
                dropped.add(record["preset"])
        if not scores:
            return [preset for preset in self._recipes if preset not in dropped][:FINALISTS]
        ranked = sorted(scores, key=lambda preset: -statistics.mean(scores[preset]))
        return [preset for preset in ranked[:FINALISTS] if preset not in dropped] or ranked[:1]

    def _trained(self) -> list[Outcome]:
        return [outcome for _, outcome in self._ended.values() if outcome["status"] == "done"]

    def _rival(self) -> Rival | None:
        if not self.has_a_model:
            return None
        best = best_of(self._trained())
        return Rival(validation_score(best), best["lowest_loss"])

    def _preset_of(self, job: Job) -> str | None:
        return next((name for name, own in self._settings.items() if own == job.settings), None)

    def _name(self, job: Job) -> TrialName:
        return TrialName(job.settings["model"], self._preset_of(job), job.seed, job.split)

    def _report(self, job: Job, outcome: Outcome, monitor: Monitor) -> None:
        name = self._name(job)
        if monitor.has_unreported(name, outcome.get("epochs", 0)):
            model = self._store.model(job)
            monitor.report(name, model.curves, model.scores)

    def _record(self, job: Job, outcome: Outcome) -> JsonObject:
        record = {"preset": self._preset_of(job), "model": job.settings["model"]}
        record |= {"seed": job.seed, "split": job.split}
        if outcome["status"] == "failed":
            return record | failure_record(outcome["error"])
        return record | {name: value for name, value in outcome.items() if name not in _NOT_SHOWN}

    def _champions(self, records: list[JsonObject]) -> dict[str, int]:
        """The position of each kind of model's best run on validation, of those not out of time."""
        champions: dict[str, int] = {}
        for position in sorted(range(len(records)), key=lambda k: -validation_score(records[k])):
            record = records[position]
            if record["validation"] is None or record.get("stopped") == OUT_OF_TIME:
                continue
            kinds = ["mlp"] if record["model"] == "mlp" else ["graph", record["model"]]
            if self._recipes[record["preset"]].plan.sheaf_parts:
                kinds.append("sheaf")
            champions = dict.fromkeys(kinds, position) | champions
        return champions


def _can_be_compared(records: list[JsonObject], pair: tuple[int, int]) -> bool:
    """A run that was dropped has only been shown to fall short of the leader, not of any other."""
    compared = [records[position] for position in pair]
    if all(record.get("stopped") != HOPELESS for record in compared):
        return True
    best = best_of([record for record in records if record.get("stopped") != OUT_OF_TIME])
    return validation_score(best_of(compared)) == validation_score(best)
