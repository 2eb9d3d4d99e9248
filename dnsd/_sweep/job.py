"""One run of a sweep, and what a worker does with it."""

import dataclasses
import functools
import hashlib
import json
import warnings
from collections.abc import Callable
from typing import NamedTuple

import torch

from .. import __version__, _gpus
from .._backends.choice import use_backend
from .._json import JsonObject
from .._nn.model_code import ModelCode, is_reference
from .._nn.plan import NamedPlan
from .._tasks.task import Testing
from .._training.cutoff import NO_CUTOFF, Cutoff
from .._training.devices import choose_device
from .._training.recipe import Recipe
from .._training.settings import Settings
from .._training.simple_graphs import explaining_refused_edges
from .._training.source import Source, completed_for, task_of
from .._training.trial import run_trial
from .kept_model import KeptModel

UNREADABLE = "unreadable/"  # starts the digest of a graph that could not be read

# Its "status" is "done", with a trial's record, or "failed", with an "error".
Outcome = JsonObject
# How many seconds more an engine may wait for its running jobs; None for as long as they take.
Patience = Callable[[], float | None]


@dataclasses.dataclass(frozen=True)
class Job:
    """One trial of one recipe on one graph."""

    graph: str  # its name
    data: str  # its digest
    settings: Settings  # as `Recipe.settings` spells them
    seed: int
    split: int
    tested: bool = True  # a search never sees the test part
    code_digest: str | None = None  # of the file of a user's own model
    # That model, for the worker. It is not stored, so no folder can make anyone import anything.
    code: ModelCode | None = dataclasses.field(default=None, compare=False)
    # Of a time budget's job, whose outcome also has its packed `KeptModel` as "model".
    cutoff: Cutoff | None = dataclasses.field(default=None, compare=False)
    control: str | None = None  # one of `controls_of` its model

    @functools.cached_property
    def key(self) -> str:
        """The name under which its outcome is stored, and so a part of the folder's format."""
        identity = [self.data, self.settings, self.seed, self.split, self.tested]
        if self.code_digest is not None:
            identity.append(self.code_digest)
        if self.control is not None:
            identity.append({"control": self.control})
        return hashlib.sha256(json.dumps(identity, sort_keys=True).encode()).hexdigest()[:24]

    def to_json(self) -> JsonObject:
        names = ["graph", "data", "settings", "seed", "split", "tested"]
        names += [name for name in ("code_digest", "control") if getattr(self, name) is not None]
        return {name: getattr(self, name) for name in names}

    @classmethod
    def from_json(cls, stored: JsonObject) -> "Job":
        return cls(**stored, code=None, cutoff=None)

    def __str__(self) -> str:
        model = self.settings["model"]
        if self.settings["flags"] != "none":
            model += f" ({self.settings['flags']})"
        if not is_reference(model):
            model += f", {self.settings['layers']} layers"
        if self.control is not None:
            model += f", with {self.control}"
        return f"{model} on {self.graph}, seed {self.seed}, split {self.split} [{self.key[:8]}]"


class Resources(NamedTuple):
    """What each run gets."""

    threads: int = 1
    device: str | None = None  # None: a GPU if the worker sees one
    backend: str | None = None
    capture: bool = True
    self_check: bool = True
    memory_share: float | None = None  # the most that it may take of its GPU


def failure(cause: str) -> Outcome:
    return {"status": "failed", "error": " ".join(cause.split())}


def execute(job: Job, source: Source, resources: Resources) -> Outcome:
    """Runs the job. Whatever goes wrong in it is an outcome too."""
    try:
        torch.set_num_threads(resources.threads)
        device = choose_device(resources.device)
        if _gpus.is_gpu(device) and resources.memory_share is not None:
            _gpus.runtime().set_per_process_memory_fraction(resources.memory_share)
        with (
            warnings.catch_warnings(),
            use_backend(resources.backend),
            explaining_refused_edges(source),
        ):
            warnings.simplefilter("ignore", UserWarning)  # the driver has shown the settings' own
            recipe = completed_for(source, Recipe.of(job.settings, synthetic=False, code=job.code))
            if job.control is not None:
                assert isinstance(recipe.plan, NamedPlan)
                recipe = recipe.with_plan(dataclasses.replace(recipe.plan, control=job.control))
            testing: Testing = "last" if job.tested else "never"
            task = task_of(source, recipe, device, job.seed, job.split, testing)
            recipe = recipe.tried_on(task, job.seed)
            cutoff = job.cutoff or NO_CUTOFF
            trial = run_trial(
                recipe,
                task,
                job.seed,
                capture=resources.capture,
                cutoff=cutoff,
                self_check=resources.self_check,
            )
    except Exception as error:
        return failure(f"{type(error).__name__}: {error}")
    outcome = {
        "status": "done",
        **trial.record,
        "cpu_seconds": trial.cpu_seconds,
        "device": str(device),
        "threads": resources.threads,
        "dnsd": __version__,
        "torch": str(torch.__version__),
    }
    if job.cutoff is not None:
        outcome["lowest_loss"] = min(trial.trainer.curves["val_loss"])
        outcome["model"] = KeptModel.of(trial, task.shape).packed()
    return outcome
