"""Runs jobs in processes on this machine. A process that dies costs its one run."""

import contextlib
import importlib
import multiprocessing
import os
import pickle
import signal
import sys
import threading
import types
from collections.abc import Iterator
from multiprocessing.connection import Connection, wait

import torch
from tqdm import tqdm

from .._training.source import Source
from .job import Job, Outcome, Patience, Resources, execute, failure


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class LocalEngine:
    """An `Engine` of worker processes: by default one for each GPU, or enough for the cores."""

    def __init__(self, resources: Resources, workers: int | None) -> None:
        gpus = torch.cuda.device_count() if resources.device in (None, "cuda") else 0
        self._on_cpu = not gpus and resources.device in (None, "cpu")
        fitting = usable_cores() // resources.threads if self._on_cpu else gpus
        self.slots = workers or max(fitting, 1)
        self._resources = [
            resources._replace(device=f"cuda:{slot % gpus}") if gpus else resources
            for slot in range(self.slots)
        ]
        self._workers: dict[int, _Worker] = {}

    def run(
        self, jobs: Iterator[Job], sources: dict[str, Source], patience: Patience | None = None
    ) -> Iterator[tuple[Job, Outcome]]:
        busy: dict[int, Job] = {}
        while True:
            for slot in range(self.slots):
                if slot not in busy and (job := next(jobs, None)) is not None:
                    if slot not in self._workers or not self._workers[slot].process.is_alive():
                        self._workers[slot] = _Worker(self._resources[slot])
                    busy[slot] = job
                    self._workers[slot].give(job, sources[job.data])
            if not busy:
                return
            ready = wait([self._workers[slot].pipe for slot in busy], patience and patience())
            if not ready:
                for slot in busy:
                    self._workers.pop(slot).end()
                return
            for slot in [slot for slot in busy if self._workers[slot].pipe in ready]:
                outcome = self._workers[slot].outcome()
                # After a fault on a GPU, a process can launch nothing more.
                if outcome["status"] == "failed" and not self._on_cpu:
                    self._workers.pop(slot).end()
                yield busy.pop(slot), outcome

    def warm_up(self) -> None:
        for slot, resources in enumerate(self._resources):
            self._workers[slot] = _Worker(resources)

    def close(self) -> None:
        for worker in self._workers.values():
            worker.end()


class _Worker:
    """A process that runs one job after another, and keeps the last graph that it was sent."""

    def __init__(self, resources: Resources) -> None:
        context = multiprocessing.get_context("spawn")  # torch's threads do not survive a fork
        self.pipe, theirs = context.Pipe()
        self.process = context.Process(target=_serve, args=(theirs, resources), daemon=True)
        with _without_the_main_module():
            self.process.start()
        theirs.close()
        self._held_graph: str | None = None  # its digest

    def end(self) -> None:
        self.process.kill()
        self.process.join()

    def give(self, job: Job, source: Source) -> None:
        """Starts a job, and sends its graph unless the worker has it."""
        message = job, None if job.data == self._held_graph else source
        with contextlib.suppress(OSError):  # `outcome` reports a dead worker
            self.pipe.send_bytes(pickle.dumps(message))
        self._held_graph = job.data

    def outcome(self) -> Outcome:
        """Waits for the job's outcome. If the process has died, that is a failure."""
        try:
            return dict(self.pipe.recv())
        except (EOFError, OSError):
            self.process.join()
        code = self.process.exitcode or 0
        # A scheduler or a terminal that stops the sweep signals the workers too.
        if code in (-signal.SIGINT, -signal.SIGTERM, -signal.SIGHUP):
            raise KeyboardInterrupt
        end = f"was killed by signal {-code}" if code < 0 else f"ended with status {code}"
        hint = "; it may have run out of memory" if code == -signal.SIGKILL else ""
        return failure(f"its process {end}{hint}")


@contextlib.contextmanager
def _without_the_main_module() -> Iterator[None]:
    """A spawned process first runs its parent's main script, so one that calls `fit` without a
    guard on `__name__` would do so again in each worker. A worker needs nothing from it."""
    main = sys.modules["__main__"]
    sys.modules["__main__"] = types.ModuleType("__main__")
    try:
        yield
    finally:
        sys.modules["__main__"] = main


def _serve(pipe: Connection, resources: Resources) -> None:
    """A worker's life: it runs the jobs that come through the pipe, until that closes."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    threading.Thread(target=_end_with_parent, daemon=True).start()
    tqdm.set_lock(threading.RLock())  # its own is a semaphore, which a killed process would leak
    source = None
    importlib.import_module("torch_geometric.nn")  # it takes seconds, and every job needs it
    with contextlib.suppress(EOFError, BrokenPipeError, ConnectionResetError):
        while True:
            job, sent = pickle.loads(pipe.recv_bytes())
            source = source if sent is None else sent
            assert source is not None
            pipe.send(execute(job, source, resources))


def _end_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os._exit(1)
