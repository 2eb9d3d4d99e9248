"""Registers ops under `torch.ops.dnsd`."""

import contextlib
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from .._checks import autocasting

_LIBRARY = torch.library.Library("dnsd", "DEF")

FLOW_SCHEMA = (
    "Tensor receiver_start, Tensor receiver_other, Tensor receiver_edge, "
    "Tensor sender_start, Tensor sender_other, Tensor sender_edge"
)


def define(name: str, schema: str, run: Callable[..., Any], fake: Callable[..., Any]) -> Any:
    _LIBRARY.define(name + schema, tags=(torch.Tag.pt2_compliant_tag,))
    _LIBRARY.impl(name, run, "CompositeExplicitAutograd")
    torch.library.register_fake(f"dnsd::{name}", fake, lib=_LIBRARY)
    return getattr(torch.ops.dnsd, name).default


def differentiate(op: Any, function: Any, backward_op: Any) -> None:
    """Gives `op` the backward pass of `function`, which exported programs need."""
    torch.library.register_autograd(
        op, function.backward, setup_context=function.save, lib=_LIBRARY
    )
    torch.library.register_autograd(backward_op, _refuse_second_derivative, lib=_LIBRARY)


def _refuse_second_derivative(ctx: Any, *grads: Any) -> None:
    raise RuntimeError(
        "dnsd's kernels have no second derivative; run the forward pass inside "
        '`with dnsd.use_backend("reference"):` to get one'
    )


def check_arrays(like: Tensor, **arrays: tuple[Tensor | None, tuple[int, ...]]) -> None:
    """The last check before a kernel: each array that is given has its shape, on like's device."""
    device = like.device
    for name, (array, shape) in arrays.items():
        if array is None:
            continue
        if array.shape != shape:
            raise ValueError(f"{name} must have shape {list(shape)}, not {list(array.shape)}")
        if array.device != device:
            raise ValueError(f"{name} is on {array.device}, but the layer's input is on {device}")


def without_autocast(tensor: Tensor) -> contextlib.AbstractContextManager[Any]:
    """Operators choose their own precision, and the backward pass must rebuild the same maps."""
    if autocasting(tensor):
        return torch.autocast(tensor.device.type, enabled=False)
    return contextlib.nullcontext()


def cast(tensor: Any, dtype: torch.dtype) -> Any:
    """`tensor` in `dtype`; None stays None."""
    return tensor if tensor is None or tensor.dtype == dtype else tensor.to(dtype)
