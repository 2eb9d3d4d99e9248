"""Records work on a GPU once, as a CUDA or HIP graph, and replays it without Python."""

import contextlib
import warnings
from collections.abc import Callable, Iterator, Sequence

import torch

Work = Callable[[], None]


class Recorder:
    """Rehearses and records work on a stream of its own. torch wants the work to have run on the
    stream that then records it."""

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._stream = torch.cuda.Stream(device)

    @contextlib.contextmanager
    def _on_its_stream(self) -> Iterator[None]:
        with torch.cuda.device(self._device):
            self._stream.wait_stream(torch.cuda.current_stream())
            try:
                with torch.cuda.stream(self._stream):
                    yield
            finally:
                torch.cuda.current_stream().wait_stream(self._stream)

    def rehearse(self, work: Work) -> str | None:
        """Does the work, and says why it cannot be recorded. A recording that fails can leave the
        device unusable, so the usual cause is looked for first."""
        before = torch.cuda.get_sync_debug_mode()
        with self._on_its_stream(), warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            torch.cuda.set_sync_debug_mode("warn")
            try:
                work()
            finally:
                torch.cuda.set_sync_debug_mode(before)
        waits = any("called a synchronizing" in str(warning.message) for warning in caught)
        return "the model waits for the host" if waits else None

    def record(self, works: Sequence[Work]) -> list[Work]:
        """Records the works without doing them, and returns what replays each. They share their
        memory, so none may keep a tensor that it makes."""
        graphs = [torch.cuda.CUDAGraph() for _ in works]
        with self._on_its_stream():
            pool = torch.cuda.graph_pool_handle()
            for graph, work in zip(graphs, works, strict=True):
                with torch.cuda.graph(graph, pool, self._stream):
                    work()
        return [graph.replay for graph in graphs]


def recorder_for(device: torch.device) -> Recorder | None:
    """A recorder, if work on that device can be recorded."""
    return Recorder(device) if device.type == "cuda" else None
