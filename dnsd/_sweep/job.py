"""One run of a sweep, and what a worker does with it."""

import dataclasses
import functools
import hashlib
import json
import time
import warnings
from typing import Any, NamedTuple

import torch

from .. import __version__
from .._backends.choice import use_backend
from .._training.api import default_device
from .._training.recipe import Recipe
from .._training.source import Source, tasks_of
from .._training.trial import new_trainer, scores

UNREADABLE = "unreadable/"  # starts the digest of a graph that could not be read


@dataclasses.dataclass(frozen=True)
class Job:
    graph: str  # its name
    data: str  # its digest
    settings: dict[str, Any]  # as `Recipe.settings` spells them
    seed: int
    split: int
    tested: bool = True  # a search never sees the test nodes

    @functools.cached_property
    def key(self) -> str:
        """Stored results are found by this, so it is part of their format."""
        text = json.dumps(
            [self.data, self.settings, self.seed, self.split, self.tested], sort_keys=True
        )
        return hashlib.sha256(text.encode()).hexdigest()[:24]

    def __str__(self) -> str:
        model = "{model} ({flags}), {layers} layers".format(**self.settings).replace(" (none)", "")
        return f"{model} on {self.graph}, seed {self.seed}, split {self.split} [{self.key[:8]}]"


class Machine(NamedTuple):
    """What each run gets."""

    threads: int = 1
    device: str | None = None  # None: a GPU if the worker sees one
    backend: str | None = None


def failure(cause: str) -> dict[str, Any]:
    return {"status": "failed", "error": " ".join(cause.split())}


def execute(job: Job, source: Source, machine: Machine) -> dict[str, Any]:
    """The run's outcome. Whatever goes wrong in it is an outcome too."""
    try:
        return _train(job, source, machine)
    except Exception as error:
        return failure(f"{type(error).__name__}: {error}")


def _train(job: Job, source: Source, machine: Machine) -> dict[str, Any]:
    torch.set_num_threads(machine.threads)
    device = default_device() if machine.device is None else torch.device(machine.device)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)  # the driver has shown those about settings
        recipe = Recipe.of(job.settings, synthetic=False)
        task, test = tasks_of(source, recipe.plan, job.seed, job.split, device)
        if not job.tested:
            task, test = task.without_test(), None
        # The trainer does not get the test graph, which it would score after every epoch.
        trainer = new_trainer(recipe.plan, recipe.protocol, task, len(source.classes), job.seed)
    started = time.process_time()
    with use_backend(machine.backend) as ran:
        trainer.run()
        found = scores(trainer, task if test is None else test.for_testing())
    return {
        "status": "done",
        **found,
        "cpu_seconds": time.process_time() - started,
        "backend": "+".join(sorted(ran)) or "torch",
        "device": str(device),
        "threads": machine.threads,
        "dnsd": __version__,
        "torch": str(torch.__version__),
    }
