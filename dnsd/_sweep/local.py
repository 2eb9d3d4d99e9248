"""Runs jobs in processes on this machine. A process that dies costs its one run."""

import contextlib
import gc
import importlib
import multiprocessing
import os
import pickle
import signal
import sys
import threading
import types
from collections import deque
from collections.abc import Iterator
from multiprocessing.connection import Connection, wait

import torch
from tqdm import tqdm

from .. import _gpus
from .._training.source import Source
from .job import Job, Outcome, Patience, Resources, execute, failure
from .seats import Seat, Seats


class LocalEngine:
    """An `Engine` of worker processes: by default a few for each GPU, or enough for the cores."""

    def __init__(self, resources: Resources, workers: int | None) -> None:
        self._seats = Seats(resources, workers)
        self.slots = len(self._seats.resources)
        self._workers: dict[int, _Worker] = {}

    def run(
        self, jobs: Iterator[Job], sources: dict[str, Source], patience: Patience | None = None
    ) -> Iterator[tuple[Job, Outcome]]:
        busy: dict[int, Seat] = {}
        waiting: deque[Job] = deque()  # for a GPU of their own, or for another worker
        while True:
            while self._seats.has_room(busy):
                if (job := waiting.popleft() if waiting else next(jobs, None)) is None:
                    break
                if (seat := self._seats.find(job, sources[job.data], busy)) is None:
                    waiting.appendleft(job)
                    break
                busy[seat.slot] = seat
                self._living_worker(seat.slot).give(job, sources[job.data], seat.memory_share)
            if not busy:
                return
            ready = wait([self._workers[slot].pipe for slot in busy], patience and patience())
            if not ready:
                for slot in busy:
                    self._workers.pop(slot).end()
                return
            for slot in [slot for slot in busy if self._workers[slot].pipe in ready]:
                seat, outcome = busy.pop(slot), self._workers[slot].outcome()
                # After a fault on an accelerator, a process may be able to launch nothing more.
                if outcome["status"] == "failed" and not self._seats.is_on_the_cpu(slot):
                    self._workers.pop(slot).end()
                if self._seats.must_start_again(seat, outcome):
                    waiting.append(seat.job)
                else:
                    yield seat.job, outcome

    def _living_worker(self, slot: int) -> "_Worker":
        if slot not in self._workers or not self._workers[slot].process.is_alive():
            self._workers[slot] = _Worker(self._seats.resources[slot])
        return self._workers[slot]

    def warm_up(self) -> None:
        for slot in range(self.slots):
            self._living_worker(slot)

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

    def give(self, job: Job, source: Source, memory_share: float) -> None:
        """Starts a job, and sends its graph unless the worker has it."""
        message = job, None if job.data == self._held_graph else source, memory_share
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
        if code >= 0:
            return failure(f"its process ended with status {code}")
        # A scheduler or a terminal that stops the sweep signals the workers too.
        hang_up = getattr(signal, "SIGHUP", None)  # Windows has none
        if -code in (signal.SIGINT, signal.SIGTERM, hang_up):
            raise KeyboardInterrupt
        hint = "; it may have run out of memory" if code == -signal.SIGKILL else ""
        return failure(f"its process was killed by signal {-code}{hint}")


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
            job, sent, memory_share = pickle.loads(pipe.recv_bytes())
            source = source if sent is None else sent
            assert source is not None
            outcome = execute(job, source, resources._replace(memory_share=memory_share))
            _release_gpu_memory()
            pipe.send(outcome)


def _release_gpu_memory() -> None:
    """Hands back the GPU memory that torch keeps cached, which another worker may need."""
    if _gpus.runtime().is_initialized():
        gc.collect()
        with contextlib.suppress(RuntimeError):  # after a fault, which the outcome reports
            # Before torch 2.13, each run's stream leaves a cuBLAS workspace behind. A CPU build
            # of torch lacks this function.
            getattr(torch._C, "_cuda_clearCublasWorkspaces", lambda: None)()
            _gpus.runtime().empty_cache()


def _end_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os._exit(1)
