"""dnsd's GPU back ends on the second device.

Triton's interpreter is too slow to train with. So each operator goes through the Triton back end's
own Python, with launches that only check their arrays, and the C++ kernels then give its numbers.
The HIP back end takes its own routes, with Triton's launches.
"""

import contextlib
import gc

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

from dnsd._backends import choice, hip, triton, triton_launch
from dnsd._ops.operator import Operator

from . import memory, runtime
from .dispatch import launch

KERNELS = "aggregate aggregate_backward update update_backward inverse_root nsd_shares nsd_nodes"
# To plant a fault: for a back end and "forward" or "backward", what it does to each result.
faults = {}
launched = set()  # the names of Triton's kernels


def plug_in():
    choice.PREFERENCE[memory.KIND] = choice.PREFERENCE["cuda"]
    triton.why_not = _only_on_the_card
    for name in ("why_not", *KERNELS.split()):
        setattr(hip.Hip, name, staticmethod(getattr(triton, name)))
    hip.Hip.describe = staticmethod(lambda: "a stand-in")
    triton_launch.run = _check_launch
    for operator in [each for each in gc.get_objects() if type(each) is Operator]:
        operator._forward = _on_the_card(operator._forward, "forward")
        operator._backward = _on_the_card(operator._backward, "backward")


def _only_on_the_card(device):
    return None if device.startswith(memory.KIND) else f"it does not run on {device}"


def _check_launch(settings, programs, device, arrays, sizes=()):
    launched.add(settings.kernel)
    for position, array in enumerate(arrays):
        if array is not None and array.device.type != memory.KIND:
            raise RuntimeError(f"array {position} of {settings.kernel} is on {array.device}")


@contextlib.contextmanager
def _left_out_of_a_recording():
    """What runs in here may not wait during a capture, but is not replayed."""
    graph = runtime.recording
    steps = len(graph.steps) if graph else 0
    try:
        yield
    finally:
        if graph:
            del graph.steps[steps:]


def _on_the_card(run, direction):
    def stand_in(backend, call, *more):
        name = next(name for name, each in choice.BACKENDS.items() if each is backend)
        if name not in ("triton", "hip"):
            return run(backend, call, *more)
        with _left_out_of_a_recording():
            run(backend, call, *more)
        on_host = tree_map_only(Tensor, memory.as_on_host, (call, *more))
        fault = faults.get((name, direction), torch.clone)
        results = launch(lambda: tree_map_only(Tensor, fault, run(choice.CPP, *on_host)))
        return tree_map_only(Tensor, memory.as_on_card, results)

    return stand_in
