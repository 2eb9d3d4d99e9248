"""The second device's counterpart of `torch.cuda`, with a generator and recorded graphs."""

import contextlib
import types
import warnings

import torch

from .memory import tensors_in

generator = torch.Generator()
waits = []  # the name of each op in which the host has waited
unordered_sums = []  # and of each that a GPU would sum with atomics
recording = None  # the graph that is being captured
_sync_debug_mode = 0


def note_wait(name):
    if recording is not None:
        recording.is_broken = True
        raise RuntimeError(f"operation not permitted when stream is capturing ({name})")
    waits.append(name)
    if _sync_debug_mode:
        warnings.warn("called a synchronizing CUDA operation", stacklevel=1)


@contextlib.contextmanager
def drawing_on_the_card():
    """The CPU's kernels draw from the card's generator in here."""
    of_the_host = torch.get_rng_state()
    torch.set_rng_state(generator.get_state())
    try:
        yield
    finally:
        generator.set_state(torch.get_rng_state())
        torch.set_rng_state(of_the_host)


def _tensors_of(results):
    return tensors_in(list(results.values()) if isinstance(results, dict) else results)


class CUDAGraph:
    """Repeats the same work on the same memory, without the Python around it."""

    def __init__(self):
        self.is_broken = False
        self.steps = []
        self.overwritten = []

    def run_and_record(self, work, written):
        self.overwritten += [(tensor.detach(), tensor.clone()) for tensor in written]
        results = work()
        self.steps.append((work, [tensor.detach() for tensor in _tensors_of(results)]))
        return results

    def undo(self):
        """A capture does no work, so nothing that it wrote may be seen."""
        for tensor, before in reversed(self.overwritten):
            if before.numel():
                tensor.copy_(before)

    @torch.no_grad()
    def replay(self):
        for work, results in self.steps:
            for old, new in zip(results, _tensors_of(work()), strict=True):
                if old.data_ptr() != new.data_ptr():
                    old.copy_(new)


@contextlib.contextmanager
def graph(cuda_graph, pool=None, stream=None):
    global recording
    recording, before = cuda_graph, generator.get_state()
    try:
        yield
    finally:
        recording = None
        generator.set_state(before)
        cuda_graph.undo()
        if cuda_graph.is_broken:
            raise RuntimeError("operation failed due to a previous error during capture")


def is_current_stream_capturing():
    return recording is not None


def get_sync_debug_mode():
    return _sync_debug_mode


def set_sync_debug_mode(mode):
    global _sync_debug_mode
    _sync_debug_mode = mode


def manual_seed_all(seed):
    generator.manual_seed(seed ^ 1)  # so that it does not draw as the CPU's does


def get_rng_state(device=None):
    return generator.get_state()


def set_rng_state(state, device=None):
    generator.set_state(state)


class Stream:
    """Everything runs at once and in order, so streams change nothing."""

    def __init__(self, device=None):
        pass

    def wait_stream(self, other):
        pass


def _constant(value):
    return lambda *given: value


current_stream = Stream
device = stream = contextlib.nullcontext
is_available = is_initialized = _constant(True)
_is_in_bad_fork = _constant(False)
current_device = _constant(0)
device_count = _constant(1)
graph_pool_handle = set_device = synchronize = empty_cache = _constant(None)
set_per_process_memory_fraction = _constant(None)
get_device_name = _constant("a stand-in")
get_device_properties = _constant(types.SimpleNamespace(total_memory=2**33))
get_amp_supported_dtype = _constant([torch.float16, torch.bfloat16])
