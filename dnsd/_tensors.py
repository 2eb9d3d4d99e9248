"""Small helpers in plain torch: precision, tracing, and sums in a fixed order."""

import contextlib
from collections.abc import Sequence
from typing import Any, overload

import torch
import torch.nn.functional as F
from torch import Tensor

from ._gpus import is_being_captured

# What an autograd Function is handed. It takes any attribute, so torch gives it no usable type.
AutogradContext = Any
SATURATED = 20.0  # its tanh is 1, even in float64


def sum_type(dtype: torch.dtype) -> torch.dtype:
    """The type in which values of `dtype` are summed."""
    return torch.float64 if dtype == torch.float64 else torch.float32


@overload
def cast(tensor: Tensor, dtype: torch.dtype) -> Tensor: ...
@overload
def cast(tensor: None, dtype: torch.dtype) -> None: ...
def cast(tensor: Tensor | None, dtype: torch.dtype) -> Tensor | None:
    """`tensor` in the real type `dtype`; None stays None."""
    if tensor is None or tensor.dtype == dtype:
        return tensor
    if tensor.is_complex():
        raise TypeError(
            f"dnsd works on real numbers, but was given a complex tensor ({tensor.dtype})"
        )
    return tensor.to(dtype)


def autocasting(tensor: Tensor) -> bool:
    """Whether autocast is on for the tensor's device."""
    kind = "cpu" if tensor.is_cpu else tensor.device.type  # asking for the device is slow
    return kind != "meta" and torch.is_autocast_enabled(kind)


def without_autocast(tensor: Tensor) -> contextlib.AbstractContextManager[object]:
    """Turns autocast off for the tensor's device. Operators choose their own precision, and the
    backward pass must rebuild the same maps."""
    if autocasting(tensor):
        return torch.autocast(tensor.device.type, enabled=False)
    return contextlib.nullcontext()


def can_look_at(tensor: Tensor) -> bool:
    """Whether Python may branch on its values."""
    return not (is_tracing() or tensor.is_meta or is_being_captured(tensor))


def is_tracing() -> bool:
    """Whether this call is being recorded for other inputs, so that no value may steer it."""
    return torch.compiler.is_compiling() or torch.jit.is_tracing()


def take(rows: Tensor, index: Tensor) -> Tensor:
    """rows[index], in the form whose gradient is summed in a fixed order on that device."""
    return rows.index_select(0, index.long()) if rows.is_cpu else rows[index.long()]


def pairs(x: Tensor, i: Tensor, j: Tensor) -> Tensor:
    """[x_i ; x_j] for each edge."""
    return torch.cat([take(x, i), take(x, j)], dim=1)


def node_raw(u: Tensor, weight: Tensor, bias: Tensor | None) -> tuple[Tensor, Tensor]:
    """P and Q in the type of u, such that weight [u_i ; u_j] + bias = P_i + Q_j."""
    with without_autocast(u):
        both = F.linear(u, cast(weight, u.dtype).reshape(-1, u.shape[1]))
    p, q = both.view(u.shape[0], weight.shape[0], 2).unbind(2)
    if bias is not None:
        p = p + cast(bias, u.dtype)
    return p, q


def add_up(values: Tensor, index: Tensor, size: int) -> Tensor:
    """Sums `values` into `size` rows, in a fixed order."""
    out = values.new_zeros(size, *values.shape[1:])
    if values.is_cpu:
        return out.index_add(0, index.long(), values)
    return out.index_put((index.long(),), values, accumulate=True)


def add_into(out: Tensor, values: Tensor, index: Tensor) -> Tensor:
    """`add_up` into `out`, in place."""
    if values.is_cpu:
        return out.index_add_(0, index.long(), values)
    return out.index_put_((index.long(),), values, accumulate=True)


def times(maps: Tensor, states: Tensor) -> Tensor:
    """Each map times its state [n, d, f]. Maps are [n, d, d], or diagonals [n, d]."""
    return maps.unsqueeze(2) * states if maps.dim() == 2 else maps @ states


def square(maps: Tensor) -> Tensor:
    """The maps as [n, d, d], even if they are diagonals."""
    return torch.diag_embed(maps) if maps.dim() == 2 else maps


def constants(values: Sequence[float], like: Tensor) -> Tensor:
    """A few numbers as a vector of that type and device. A GPU fills them in one by one, since a
    captured step cannot copy from the host."""
    if like.is_cpu or not values:
        return like.new_tensor(values)
    return torch.stack([like.new_full((), value) for value in values])


def shrinking_spans(count: int, chunk_size: int) -> list[slice]:
    """Chunks that each have one row less than the one before, down to half and then again. glibc
    cannot fit an aligned array into the hole that one of its own size has left, so with equal
    chunks the process would grow as if nothing were freed."""
    spans: list[slice] = []
    first = 0
    while first < count:
        size = chunk_size - len(spans) % (chunk_size // 2 + 1)
        spans.append(slice(first, min(first + size, count)))
        first += size
    return spans
