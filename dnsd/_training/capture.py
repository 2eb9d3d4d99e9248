"""Records work on a GPU once, as a CUDA or HIP graph, and replays it without Python."""

import contextlib
import gc
import warnings
from collections.abc import Callable, Iterator, Sequence

import torch

from .. import _gpus

Work = Callable[[], None]

# Before this version, a capture that breaks leaves the GPU's generator unable to draw (pytorch
# issue 171263).
RECOVERS_SINCE = "2.13"
# How torch's warnings start, and what each says of the work.
OBSTACLES = {
    "called a synchronizing": "the model waits for the host",
    "The AccumulateGrad node's stream": "an earlier output still holds a part of the gradient",
}


class NotReplayed(Exception):
    """The work cannot be replayed, for the reason that it gives. It can still be done plainly."""


class Recorder:
    """Rehearses and records work on a stream of its own. torch wants the work to have run on the
    stream that then records it."""

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self._runtime = _gpus.runtime()
        self._stream = self._runtime.Stream(device)

    @contextlib.contextmanager
    def _on_its_stream(self) -> Iterator[None]:
        runtime = self._runtime
        with runtime.device(self.device):
            self._stream.wait_stream(runtime.current_stream())
            try:
                with runtime.stream(self._stream):
                    yield
            finally:
                runtime.current_stream().wait_stream(self._stream)

    @contextlib.contextmanager
    def _warning_of_waits(self) -> Iterator[None]:
        before = self._runtime.get_sync_debug_mode()
        warnings.filterwarnings("ignore", "Synchronization debug mode is a prototype")
        self._runtime.set_sync_debug_mode("warn")
        try:
            yield
        finally:
            self._runtime.set_sync_debug_mode(before)

    def rehearse(self, work: Work) -> None:
        """Does the work, which must have been done before, and raises `NotReplayed` if it cannot be
        recorded. A recording that fails can leave the device unusable, so this comes first."""
        with self._on_its_stream(), warnings.catch_warnings(record=True) as caught:
            for start in OBSTACLES:
                warnings.filterwarnings("always", start)
            with self._warning_of_waits(), _gpus.rehearsing():
                work()
        obstacles = []
        for each in caught:
            found = [why for start, why in OBSTACLES.items() if str(each.message).startswith(start)]
            obstacles += found
            if not found:
                warnings.warn_explicit(each.message, each.category, each.filename, each.lineno)
        if obstacles:
            raise NotReplayed(obstacles[0])

    def record(self, works: Sequence[Work]) -> list[Work]:
        """Records the works without doing them, and returns what replays each. They share their
        memory, so none may keep a tensor that it makes."""
        with self._on_its_stream(), _without_garbage_collection():
            pool = self._runtime.graph_pool_handle()
            return [self._record(work, pool) for work in works]

    def _record(self, work: Work, pool: object) -> Work:
        graph, cause = self._runtime.CUDAGraph(), None
        try:
            with self._runtime.graph(graph, pool, self._stream):
                try:
                    work()
                except RuntimeError as error:  # such as lack of memory, which breaks no capture
                    cause = _first_line(error)
        except RuntimeError as error:
            cause = cause or _first_line(error)
            if torch.__version__ < RECOVERS_SINCE:
                raise RuntimeError(
                    f"recording a GPU graph failed ({cause}), and torch {torch.__version__} cannot "
                    "go on after that; start a new process, with --no-capture or capture=False"
                ) from error
        if cause is not None:
            raise NotReplayed(cause)
        replay: Work = graph.replay
        return replay


def recorder_for(device: torch.device) -> Recorder | None:
    """A recorder, if work on that device can be recorded."""
    return Recorder(device) if _gpus.is_gpu(device) else None


def _first_line(error: Exception) -> str:
    return str(error).partition("\n")[0]


@contextlib.contextmanager
def _without_garbage_collection() -> Iterator[None]:
    """Freeing an earlier run's graph during a capture would break it."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
