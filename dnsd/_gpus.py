"""torch's GPUs. Training reaches them through here, so that tests can put a stand-in there."""

import contextlib
import types
from collections.abc import Iterator

import torch
from torch import Tensor

KIND = "cuda"  # torch's name for AMD's too

_is_rehearsing = False  # for all threads, since a backward pass has its own


def is_gpu(device: torch.device) -> bool:
    return device.type == KIND


def runtime() -> types.ModuleType:
    """`torch.cuda`: the GPUs' streams, graphs, generators and memory."""
    return torch.get_device_module(KIND)


@contextlib.contextmanager
def rehearsing() -> Iterator[None]:
    """What runs in here has run before on the same inputs, and is about to be captured."""
    global _is_rehearsing
    _is_rehearsing = True
    try:
        yield
    finally:
        _is_rehearsing = False


def is_being_captured(tensor: Tensor) -> bool:
    """Whether work on it is being captured in a graph, or rehearsed for that. It may then not wait
    for the host, and its checks of values have passed in an earlier call."""
    if tensor.is_cpu or not is_gpu(tensor.device):
        return False
    return _is_rehearsing or bool(runtime().is_current_stream_capturing())
