"""Where each worker of this machine runs its jobs, and which jobs may share a GPU.

A small graph leaves most of a GPU idle, so several runs take one at a time. Each may use an equal
share of its memory. A run that needs more, or whose graph is large, has a GPU to itself.
"""

import json
import os
import re
from collections.abc import Collection, Mapping
from typing import NamedTuple

import torch

from .. import _gpus
from .._data.dataset import Dataset
from .._training.source import Source
from .job import Job, Outcome, Resources

MOST_RUNS_ON_A_GPU = 4
LEAST_BYTES = 2**32  # of a GPU for each run that shares it
CONTEXT_BYTES = 2**30  # what a process takes of a GPU beside its tensors
MOST_SHARING_EDGES = 10**6  # a larger graph keeps a GPU busy by itself
WHOLE = 1.0
# As torch, the runtime and its libraries say it.
_OUT_OF_MEMORY = re.compile("OutOfMemory|out of memory|ALLOC_FAILED")
_TAKEN = "busy or unavailable"  # a GPU that a cluster has set to admit only one process


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class Seat(NamedTuple):
    """A job that is running, or about to."""

    job: Job
    slot: int  # its worker's number
    memory_share: float = WHOLE  # of its GPU, if it has one


class Seats:
    """Gives each job a worker. Worker k is on GPU k, counting round the GPUs.

    Attributes:
        resources: each worker's.
    """

    def __init__(self, resources: Resources, workers: int | None) -> None:
        self._too_large: set[str] = set()  # the kinds of job that a share did not hold
        self._memory = {name: _total_memory(name) for name in _gpus_for(resources.device)}
        devices: list[str | None] = [*self._memory] or [resources.device]
        count = workers or self._usual_workers(resources)
        self.resources = [
            resources._replace(device=devices[slot % len(devices)]) for slot in range(count)
        ]
        self._slots = list(range(count))  # those that are in use

    def _usual_workers(self, resources: Resources) -> int:
        gpus, fitting_the_cores = len(self._memory), max(usable_cores() // resources.threads, 1)
        if not gpus:
            return fitting_the_cores if resources.device in (None, "cpu") else 1
        on_each = min(MOST_RUNS_ON_A_GPU, min(self._memory.values()) // LEAST_BYTES)
        return max(min(on_each * gpus, fitting_the_cores), gpus)

    @property
    def are_on_gpus(self) -> bool:
        return bool(self._memory)

    def is_on_the_cpu(self, slot: int) -> bool:
        """Whether that worker uses neither a GPU nor any other device, such as mps."""
        return torch.device(self.resources[slot].device or "cpu").type == "cpu"

    def has_room(self, busy: Mapping[int, Seat]) -> bool:
        """Whether some job could start now."""
        return bool(self._free_slots(busy))

    def find(self, job: Job, source: Source, busy: Mapping[int, Seat]) -> Seat | None:
        """A seat on the GPU that has the fewest runs; None if the job must wait for a whole one.
        Call it only while `has_room`."""
        free = self._free_slots(busy)
        if not self.are_on_gpus:
            return Seat(job, free[0])
        slot = min(free, key=lambda slot: len(self._on_its_gpu(slot, busy)))
        runs = self._workers_beside(slot)
        if runs == 1 or _is_large(source) or _kind(job) in self._too_large:
            return None if self._on_its_gpu(slot, busy) else Seat(job, slot)
        total = self._memory[str(self.resources[slot].device)]
        return Seat(job, slot, max(1 / runs - CONTEXT_BYTES / total, 1 / (2 * runs)))

    def must_start_again(self, seat: Seat, outcome: Outcome) -> bool:
        """Whether that job has failed because its GPU was shared. That will not happen again."""
        error = outcome.get("error", "")
        if _OUT_OF_MEMORY.search(error) and seat.memory_share < WHOLE:
            self._too_large.add(_kind(seat.job))
            return True
        if _TAKEN in error and self.are_on_gpus and self._workers_beside(seat.slot) > 1:
            self._slots.remove(seat.slot)
            return True
        return False

    def _workers_beside(self, slot: int) -> int:
        """How many have its GPU, itself included."""
        return len(self._on_its_gpu(slot, self._slots))

    def _free_slots(self, busy: Mapping[int, Seat]) -> list[int]:
        idle = [slot for slot in self._slots if slot not in busy]
        if not self.are_on_gpus:
            return idle
        alone = [slot for slot, seat in busy.items() if seat.memory_share == WHOLE]
        return [slot for slot in idle if not self._on_its_gpu(slot, alone)]

    def _on_its_gpu(self, slot: int, slots: Collection[int]) -> list[int]:
        device = self.resources[slot].device
        return [other for other in slots if self.resources[other].device == device]


def _gpus_for(device: str | None) -> list[str]:
    """The GPUs that --device allows. torch counts each die of an MI250X as one."""
    if device in (None, _gpus.KIND):
        return [f"{_gpus.KIND}:{index}" for index in range(_gpus.runtime().device_count())]
    return [str(device)] if _gpus.is_gpu(torch.device(str(device))) else []


def _total_memory(device: str) -> int:
    return int(_gpus.runtime().get_device_properties(device).total_memory)


def _is_large(source: Source) -> bool:
    return isinstance(source, Dataset) and source.edges.num_edges > MOST_SHARING_EDGES


def _kind(job: Job) -> str:
    """Jobs of one kind differ only in their seed and split."""
    return json.dumps([job.data, job.settings], sort_keys=True)
