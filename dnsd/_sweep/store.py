"""A sweep's folder: which runs are asked for, and a file for each that has ended. docs/sweeps.md
describes it."""

import contextlib
import math
import warnings
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock

from .. import __version__
from .._data.files import FileError, reading
from .._tasks.metrics import is_score
from .._training import stored_files
from .._training.settings import OPTIONAL, SETTINGS
from .job import UNREADABLE, Job, Outcome
from .kept_model import KeptModel

REQUESTS, RUNS = "sweep.json", "runs"
_NUMBERS = ("validation", "epochs", "seconds", "cpu_seconds")  # of an outcome, besides its scores


class Requests(NamedTuple):
    """The runs that have been asked of the latest config, which the report covers."""

    fingerprint: str  # of that config
    jobs: list[Job]


class Store:
    def __init__(self, place: Path) -> None:
        self.place = place

    def requests(self) -> Requests:
        content = stored_files.read_json(self.place / REQUESTS)
        with reading(self.place / REQUESTS, "a sweep's plan"):
            jobs = [Job.from_json(job) for job in content["runs"]]
            for job in jobs:
                _check_job(job)
            return Requests(content["config"], jobs)

    def request(self, fingerprint: str, jobs: list[Job]) -> None:
        """Adds these runs to those that are asked for, and warns of stored ones that they displace.

        Parts of one config add up. A new config starts afresh, and so does a graph whose data, or a
        model whose code, has changed. The files of the displaced runs stay where they are.
        """
        (self.place / RUNS).mkdir(parents=True, exist_ok=True)
        with FileLock(self.place / f".{REQUESTS}.lock"):  # against other sweeps in this folder
            self.warn_of_changes(fingerprint, jobs)
            joined = _joined(self._earlier_requests(fingerprint), fingerprint, jobs)
            content = {"config": fingerprint, "runs": [job.to_json() for job in joined]}
            stored_files.write_json(self.place / REQUESTS, content)

    def warn_of_changes(self, fingerprint: str, jobs: list[Job]) -> None:
        """Says which stored runs would leave the report if these were asked for, and why."""
        earlier = self._earlier_requests(fingerprint)
        staying = {(job.graph, job.key) for job in _joined(earlier, fingerprint, jobs)}
        data, code = _data_by_graph(jobs), _code_by_model(jobs)
        by_cause: dict[str, list[Job]] = {}
        for job in earlier.jobs:
            if (job.graph, job.key) in staying or not self._path(job).exists():
                continue
            cause = "the config has changed"
            if data.get(job.graph, job.data) != job.data:
                cause = f"the data of {job.graph} has changed, or now reads differently"
            elif code.get(job.settings["model"], job.code_digest) != job.code_digest:
                cause = f"the file of {job.settings['model']} has changed"
            by_cause.setdefault(cause, []).append(job)

        for cause, displaced in by_cause.items():
            version = (self.outcome(displaced[0]) or {}).get("dnsd", __version__)
            if version != __version__:
                cause += f" (dnsd {version} made its runs, and this is {__version__})"
            warnings.warn(
                f"{cause}, so the report leaves out {len(displaced):,} stored runs and any that "
                "are needed are trained again; they are kept, and a sweep that asks for them "
                "finds them",
                stacklevel=1,
            )

    def is_due(self, job: Job, retry_failed: bool) -> bool:
        """Whether the job still has to be run."""
        outcome = self.outcome(job)
        return outcome is None or (retry_failed and outcome["status"] == "failed")

    def has_failed(self, job: Job) -> bool:
        outcome = self.outcome(job)
        return outcome is not None and outcome["status"] == "failed"

    def outcome(self, job: Job) -> Outcome | None:
        """The job's stored outcome; None if it has not ended, or if its file is damaged."""
        path = self._path(job)
        if not path.exists():
            return None
        try:
            content = stored_files.read_json(path)
            with reading(path, "a run's result"):
                if Job.from_json(content["run"]).key != job.key:
                    raise ValueError("it holds another run")
                return _checked(content["outcome"])
        except stored_files.NewerFormat:
            raise
        except FileError as error:
            warnings.warn(f"{error}; it counts as not run", stacklevel=1)
            return None

    def keep(self, job: Job, outcome: Outcome) -> None:
        (self.place / RUNS).mkdir(parents=True, exist_ok=True)
        stored_files.write_json(self._path(job), {"run": job.to_json(), "outcome": outcome})

    # A time budget's runs, which are not planned beforehand, and keep their models

    def stored_jobs(self) -> list[Job]:
        """Those with an outcome that can be read."""
        jobs = []
        for path in (self.place / RUNS).glob("*.json"):
            with contextlib.suppress(FileError), reading(path, "a run's result"):
                jobs.append(Job.from_json(stored_files.read_json(path)["run"]))
        return jobs

    def keep_with_model(self, job: Job, outcome: Outcome) -> Outcome:
        """Stores the outcome and its model, and returns it without that."""
        outcome = dict(outcome)
        (self.place / RUNS).mkdir(parents=True, exist_ok=True)
        if "model" in outcome:
            stored_files.write_bytes(self._model_path(job), outcome.pop("model"))
        self.keep(job, outcome)
        return outcome

    def outcome_with_model(self, job: Job) -> Outcome | None:
        """The job's outcome, if it ended well and its model is whole."""
        outcome = self.outcome(job)
        if outcome is None or outcome["status"] != "done":
            return None
        try:
            self.model(job)
        except FileError as error:
            warnings.warn(f"{error}; it counts as not run", stacklevel=1)
            return None
        return outcome

    def model(self, job: Job) -> KeptModel:
        return KeptModel.read(self._model_path(job))

    def _model_path(self, job: Job) -> Path:
        return self._path(job).with_suffix(".safetensors")

    def _earlier_requests(self, fingerprint: str) -> Requests:
        """Those in the folder. A new folder has none, of this config."""
        return self.requests() if (self.place / REQUESTS).exists() else Requests(fingerprint, [])

    def _path(self, job: Job) -> Path:
        return self.place / RUNS / f"{job.key}.json"


def _joined(earlier: Requests, fingerprint: str, jobs: list[Job]) -> list[Job]:
    """The earlier requests that still hold, and then the new ones."""
    kept = earlier.jobs if earlier.fingerprint == fingerprint else []
    # A graph that cannot be read this time says nothing against its earlier runs.
    was_read = {job.graph for job in kept if not job.data.startswith(UNREADABLE)}
    jobs = [job for job in jobs if job.graph not in was_read or not job.data.startswith(UNREADABLE)]
    data, code = _data_by_graph(jobs), _code_by_model(jobs)
    kept = [job for job in kept if data.get(job.graph, job.data) == job.data]
    kept = [
        job for job in kept if code.get(job.settings["model"], job.code_digest) == job.code_digest
    ]
    return list({(job.graph, job.key): job for job in (*kept, *jobs)}.values())


def _data_by_graph(jobs: list[Job]) -> dict[str, str]:
    return {job.graph: job.data for job in jobs}


def _code_by_model(jobs: list[Job]) -> dict[str, str | None]:
    return {job.settings["model"]: job.code_digest for job in jobs}


def _check_job(job: Job) -> None:
    """Raises unless a stored job has all that a report reads of it."""
    settings = job.settings
    texts = (job.graph, job.data, settings["model"], settings["flags"], settings["metric"])
    whole_numbers = (job.seed, job.split, settings["layers"])
    if not (
        {*settings, *OPTIONAL} == set(SETTINGS)
        and isinstance(settings["options"], dict)
        and all(isinstance(text, str) for text in texts)
        and all(type(number) is int for number in whole_numbers)
    ):
        raise ValueError("a run's settings are not whole")


def _checked(outcome: Outcome) -> Outcome:
    if outcome["status"] == "failed":
        return {"status": "failed", "error": str(outcome["error"])}
    for name in (*_NUMBERS, *filter(is_score, outcome)):
        if outcome[name] is not None and not math.isfinite(outcome[name]):
            raise ValueError(f"{name} is {outcome[name]}")
    if outcome["status"] != "done":
        raise ValueError(f"its status is {outcome['status']}")
    return outcome
