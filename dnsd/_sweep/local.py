"""Runs jobs in processes on this machine. A process that dies costs its one run."""

import contextlib
import multiprocessing
import os
import pickle
import signal
import threading
from collections.abc import Iterator
from multiprocessing.connection import wait
from typing import Any

import torch
from tqdm import tqdm

from .._training.source import Source
from .job import Job, Resources, execute, failure


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class LocalEngine:
    """By default one worker for each GPU, or as many as fill the cores."""

    def __init__(self, resources: Resources, workers: int | None) -> None:
        gpus = torch.cuda.device_count() if resources.device in (None, "cuda") else 0
        self._on_cpu = on_cpu = not gpus and resources.device in (None, "cpu")
        cores = max(1, usable_cores() // resources.threads)
        self.slots = workers or (cores if on_cpu else gpus or 1)
        self._resources = [
            resources._replace(device=f"cuda:{slot % gpus}") if gpus else resources
            for slot in range(self.slots)
        ]
        self._workers: dict[int, _Worker] = {}

    def run(
        self, jobs: Iterator[Job], sources: dict[str, Source]
    ) -> Iterator[tuple[Job, dict[str, Any]]]:
        """Each job with its outcome, as it ends. `sources` are by digest."""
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
            ready = wait([self._workers[slot].pipe for slot in busy])
            for slot in [slot for slot in busy if self._workers[slot].pipe in ready]:
                outcome = self._workers[slot].outcome()
                # After a fault on a GPU, a process can launch nothing more.
                if outcome["status"] == "failed" and not self._on_cpu:
                    self._workers.pop(slot).end()
                yield busy.pop(slot), outcome

    def close(self) -> None:
        for worker in self._workers.values():
            worker.end()


class _Worker:
    def __init__(self, resources: Resources) -> None:
        context = multiprocessing.get_context("spawn")  # torch's threads do not survive a fork
        self.pipe, theirs = context.Pipe()
        self.process = context.Process(target=_serve, args=(theirs, resources), daemon=True)
        self.process.start()
        theirs.close()
        self._holds: str | None = None

    def end(self) -> None:
        self.process.kill()
        self.process.join()

    def give(self, job: Job, source: Source) -> None:
        with contextlib.suppress(OSError):  # `outcome` reports a dead worker
            self.pipe.send_bytes(pickle.dumps((job, None if job.data == self._holds else source)))
        self._holds = job.data

    def outcome(self) -> dict[str, Any]:
        try:
            return dict(self.pipe.recv())
        except (EOFError, OSError):
            self.process.join()
        code = self.process.exitcode or 0
        # A scheduler or a terminal that stops the sweep signals the workers too.
        if code in (-signal.SIGINT, -signal.SIGTERM, -signal.SIGHUP):
            raise KeyboardInterrupt
        how = f"was killed by signal {-code}" if code < 0 else f"ended with status {code}"
        hint = "; it may have run out of memory" if code == -signal.SIGKILL else ""
        return failure(f"its process {how}{hint}")


def _serve(pipe: Any, resources: Resources) -> None:
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    threading.Thread(target=_end_with_parent, daemon=True).start()
    tqdm.set_lock(threading.RLock())  # its own is a semaphore, which a killed process would leak
    source: Any = None
    with contextlib.suppress(EOFError, BrokenPipeError, ConnectionResetError):
        while True:
            job, sent = pickle.loads(pipe.recv_bytes())
            source = source if sent is None else sent
            pipe.send(execute(job, source, resources))


def _end_with_parent() -> None:
    parent: Any = multiprocessing.parent_process()
    parent.join()
    os._exit(1)
