"""How a sweep's runs share the GPUs of one machine. The workers and the GPUs are mocks."""

import collections
import random
import types

import pytest
import torch

from dnsd._sweep import local, seats
from dnsd._sweep.job import Job, Resources, failure
from dnsd._training.source import open_source, read_options

from .quick_recipes import data_for

GIB = 2**30


@pytest.fixture
def machine(monkeypatch):
    def with_these(gpus, gib=64, cores=64):
        properties = types.SimpleNamespace(total_memory=gib * GIB)
        monkeypatch.setattr(torch.cuda, "device_count", lambda: gpus)
        monkeypatch.setattr(torch.cuda, "get_device_properties", lambda device: properties)
        monkeypatch.setattr(seats, "usable_cores", lambda: cores)

    return with_these


@pytest.mark.parametrize(
    ("sizes", "resources", "workers", "expected"),
    [
        ((8,), {}, None, {f"cuda:{die}": 4 for die in range(8)}),
        ((2, 64, 5), {}, None, {"cuda:0": 3, "cuda:1": 2}),
        ((2, 64, 8), {"threads": 8}, None, {"cuda:0": 1, "cuda:1": 1}),
        ((1, 8), {"device": "cuda"}, None, {"cuda:0": 2}),
        ((1, 2), {}, None, {"cuda:0": 1}),
        ((4,), {"device": "cuda:2"}, None, {"cuda:2": 4}),
        ((2,), {}, 12, {"cuda:0": 6, "cuda:1": 6}),
        ((2, 64, 6), {"device": "cpu", "threads": 2}, None, {"cpu": 3}),
        ((0, 64, 6), {}, None, {None: 6}),
    ],
)
def test_the_workers_of_each_gpu(sizes, resources, workers, expected, machine):
    machine(*sizes)
    found = seats.Seats(Resources(**resources), workers).resources
    assert collections.Counter(each.device for each in found) == expected


class Workers:
    """Jobs end in a random order. A job's `hidden` is the GiB that it needs."""

    def __init__(self, monkeypatch, seed):
        self.running, self.started, self.most_at_once = [], [], 0
        self.owners = None  # or of each GPU, if it admits only one process
        draw = random.Random(seed)
        monkeypatch.setattr(local, "_Worker", self.new)
        monkeypatch.setattr(local, "wait", lambda pipes, seconds: [draw.choice(pipes)])

    def new(self, resources):
        worker = types.SimpleNamespace(pipe=object(), device=resources.device, end=lambda: None)
        worker.process = types.SimpleNamespace(is_alive=lambda: True)
        worker.give = lambda job, source, share: self.start(worker, job, share)
        worker.outcome = lambda: self.end(worker)
        return worker

    def start(self, worker, job, share):
        worker.job, worker.share = job, share
        self.running.append(worker)
        self.started.append((job, worker.device, share))
        self.most_at_once = max(self.most_at_once, len(self.running))
        shares = [other.share for other in self.running if other.device == worker.device]
        assert shares == [1] or 64 * sum(shares) + len(shares) <= 64  # with a context for each

    def end(self, worker):
        self.running.remove(worker)
        if self.owners is not None and self.owners.setdefault(worker.device, worker) is not worker:
            return failure("CUDA error: CUDA-capable device(s) is/are busy or unavailable")
        fits = worker.job.settings["hidden"] <= 64 * worker.share
        return {"status": "done"} if fits else failure("OutOfMemoryError: HIP out of memory.")


def run(jobs):
    source = open_source(data_for("words")[0], read_options())
    return list(local.LocalEngine(Resources(), None).run(iter(jobs), {"data": source}))


def jobs_that_need(*gib):
    return [Job("graph", "data", {"hidden": size}, seed, 0) for seed, size in enumerate(gib)]


def test_small_runs_fill_every_gpu_evenly(machine, monkeypatch):
    machine(2)
    workers = Workers(monkeypatch, 0)
    assert len(run(jobs_that_need(*[1] * 20))) == len(workers.started) == 20
    assert workers.most_at_once == 8
    assert [device for _, device, _ in workers.started[:4]] == ["cuda:0", "cuda:1"] * 2


@pytest.mark.parametrize("seed", range(10))
def test_each_run_ends_once_and_fails_only_if_a_whole_gpu_is_too_small(seed, machine, monkeypatch):
    machine(1 + seed % 3)
    workers = Workers(monkeypatch, seed)
    jobs = jobs_that_need(*random.Random(seed).choices([1, 2, 40, 100], [4, 4, 2, 1], k=60))
    ended = run(jobs)
    assert sorted(job.seed for job, _ in ended) == list(range(60))
    for job, outcome in ended:
        assert (outcome["status"] == "failed") == (job.settings["hidden"] > 64)
    # Once a run has lacked memory, its other seeds do not try to share.
    assert len(workers.started) <= 60 + 2 * workers.most_at_once


@pytest.mark.parametrize("seed", range(3))
def test_gpus_that_admit_one_process(seed, machine, monkeypatch):
    machine(2)
    workers = Workers(monkeypatch, seed)
    workers.owners = {}
    assert [outcome["status"] for _, outcome in run(jobs_that_need(*[1] * 30))] == ["done"] * 30
    assert len(workers.started) == 30 + 6


def test_a_large_graph_has_a_gpu_to_itself(machine, monkeypatch):
    machine(2)
    monkeypatch.setattr(seats, "MOST_SHARING_EDGES", 100)
    workers = Workers(monkeypatch, 0)
    assert len(run(jobs_that_need(*[1] * 6))) == 6
    assert workers.most_at_once == 2 and {share for *_, share in workers.started} == {1}


@pytest.mark.parametrize(("device", "processes"), [(None, 1), ("cpu", 1), ("mps", 3)])
def test_a_worker_that_failed_off_the_cpu_is_replaced(device, processes, machine, monkeypatch):
    machine(0)
    workers, made = Workers(monkeypatch, 0), []
    monkeypatch.setattr(local, "_Worker", lambda given: made.append(given) or workers.new(given))
    engine = local.LocalEngine(Resources(device=device), 1)
    ended = list(engine.run(iter(jobs_that_need(100, 100, 1)), {"data": None}))
    assert [outcome["status"] for _, outcome in ended] == ["failed", "failed", "done"]
    assert len(made) == processes
