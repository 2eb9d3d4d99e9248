"""Where states are large, the models trade a little time for memory."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from .. import ops
from .._tensors import is_tracing, shrinking_spans

LARGE_STATE = 2**23  # bytes
CHUNK = 2**19  # bytes of a state


def _is_large(state: Tensor) -> bool:
    return torch.is_grad_enabled() and not is_tracing() and state.nbytes >= LARGE_STATE


def lean(function: Callable[..., Tensor], state: Tensor, *others: Any) -> Tensor:
    """function(state, *others), which for a large state is computed again in the backward pass."""
    if _is_large(state):
        return ops.recomputed(function, state, *others)
    return function(state, *others)


def takes_chunks(state: Tensor) -> bool:
    """Whether `in_chunks` pays. Large tensors that come and go leave holes in a CPU's heap."""
    return _is_large(state) and state.is_cpu


def in_chunks(function: Callable[..., Tensor], *states: Tensor) -> Tensor:
    """`ops.recomputed` on a few nodes at a time, for a function that treats each on its own."""
    first = states[0]
    spans = shrinking_spans(len(first), max(CHUNK // first[0].nbytes, 256))
    sizes = [span.stop - span.start for span in spans]
    chunks = zip(*[state.split(sizes) for state in states], strict=True)
    return torch.cat([ops.recomputed(function, *chunk) for chunk in chunks])
