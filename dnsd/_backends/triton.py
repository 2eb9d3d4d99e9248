"""The Triton kernels for GPUs. Triton itself is imported on first use."""

import functools
import importlib
import os
from typing import Any

import torch
from torch import Tensor

from . import probe, reference
from . import triton_launch as settings
from .interface import (
    NORM_EPSILON,
    Flow,
    Maps,
    Rows,
    Terms,
    UpdateForm,
    UpdateWeights,
    dense,
    sum_type,
)
from .triton_launch import padded

OLDEST = (3, 6)
group = reference.group


def _interpreting() -> bool:
    return os.environ.get("TRITON_INTERPRET") == "1"


def _import() -> Any:
    return importlib.import_module("triton")


@functools.cache
def _missing() -> str | None:
    try:
        version = _import().__version__
    except Exception as error:  # a broken install can raise anything
        return f"Triton cannot be imported ({error})"
    if tuple(int(part) for part in version.split(".")[:2]) < OLDEST:
        return f"Triton {version} is older than {OLDEST[0]}.{OLDEST[1]}"
    return None


@functools.cache
def _broken() -> str | None:
    """Some clusters have a Triton that imports but cannot compile, so try the smallest kernel."""
    try:
        probe.launch_smallest(inverse_root)
    except (torch.OutOfMemoryError, probe.TooEarly):
        raise
    except Exception as error:
        return f"Triton cannot compile or launch a kernel ({type(error).__name__}: {error})"
    return None


def why_not(device_type: str) -> str | None:
    if device_type == "cpu" and _interpreting():
        return _missing()
    if device_type != "cuda":
        return f"it runs on GPUs, not on {device_type} (TRITON_INTERPRET=1 emulates one on the CPU)"
    if not torch.cuda.is_available():
        return _missing() or "torch sees no GPU"
    return _missing() or _broken()


def describe() -> str:
    version = _import().__version__
    return f"Triton {version}" + (", in its interpreter" if _interpreting() else "")


def _check_limit(what: str, size: int, most: int) -> None:
    if size > most:
        raise ValueError(
            f"the triton back end takes {what} up to {most}, not {size}; "
            "the cpp and reference back ends have no such limit"
        )


def _feature_slices(x: Tensor, raw: Tensor, maps: Maps) -> int:
    """How many features one launch takes."""
    d = x.shape[1]
    if settings.is_diagonal(maps, d, raw.shape[2]):
        _check_limit("d", d, settings.WIDEST_TILE)
        return settings.WIDEST_TILE // padded(d)
    _check_limit("d x d maps with d", d, settings.MOST_STALKS)
    return settings.WIDEST_TILE // padded(d) ** 2


def _sweep(
    sweep: str, rows: Rows, receivers: int, maps: Maps, terms: Terms, tensors: tuple[Any, ...]
) -> None:
    """`tensors` are the kernel's arguments from x to grad_weight."""
    x, raw, out, grad_raw = *tensors[:2], *tensors[6:8]
    summing, adding = settings.aggregate(sweep, maps, terms, *x.shape[1:], raw.shape[2])
    size, pieces = rows.size, -(-rows.other.shape[0] // settings.SEGMENT)
    parts = x.new_empty((pieces, summing.constants["PART"]), dtype=sum_type(x.dtype))
    heads = rows.start.new_empty(pieces)
    arrays, device = (*rows, *tensors, parts, heads), x.device
    settings.run(summing, pieces + size, device, arrays, (size, receivers, pieces))
    out = None if sweep == "receivers" and not terms.own else out
    grad_raw = None if maps.family == "given" else grad_raw
    settings.run(adding, pieces, device, (rows.start, parts, heads, out, grad_raw))


def aggregate(
    x: Tensor,
    raw: Tensor,
    flow: Flow,
    maps: Maps,
    terms: Terms,
    scale: Tensor | None,
    edge_weight: Tensor | None,
) -> Tensor:
    step = _feature_slices(x, raw, maps)
    if x.shape[2] > step:
        rest = (raw, flow, maps, terms, scale, edge_weight)
        return torch.cat([aggregate(part, *rest) for part in x.split(step, 2)], dim=2)
    rows, wide = flow.by_receiver, sum_type(x.dtype)
    out = x.new_empty((rows.size, *x.shape[1:]))
    inputs = (x.contiguous(), dense(raw, x.dtype), dense(scale, wide), dense(edge_weight, wide))
    _sweep("forward", rows, rows.size, maps, terms, (*inputs, None, None, out, None, None))
    return out


def aggregate_backward(
    grad: Tensor,
    x: Tensor,
    raw: Tensor,
    flow: Flow,
    maps: Maps,
    terms: Terms,
    scale: Tensor | None,
    edge_weight: Tensor | None,
    base: Tensor | None = None,
) -> tuple[Tensor, Tensor, Any]:
    """The gradients of x, raw and edge_weight. `base`, dense and with a row for each receiver, is
    added to the first."""
    step, wide = _feature_slices(x, raw, maps), sum_type(x.dtype)
    if x.shape[2] > step:
        rest = (raw.to(wide), flow, maps, terms, scale, edge_weight)
        grads_x: list[Tensor] = []
        total_raw: Any = 0
        total_weight: Any = None if edge_weight is None else 0
        for grad_part, x_part in zip(grad.split(step, 2), x.split(step, 2), strict=True):
            by_x, by_raw, by_weight = aggregate_backward(grad_part, x_part.to(wide), *rest)
            grads_x.append(by_x.to(x.dtype))
            total_raw = total_raw + by_raw
            total_weight = None if by_weight is None else total_weight + by_weight
        grad_x = torch.cat(grads_x, dim=2)
        if base is not None:
            grad_x[: len(base)] += base
        return grad_x, total_raw.to(raw.dtype), total_weight

    receivers, given = flow.by_receiver.size, maps.family == "given"
    grad_x, grad_raw = x.new_empty(x.shape), x.new_empty(raw.shape)
    if receivers < x.shape[0] and not given:
        grad_raw[receivers:].zero_()
    grad_weight = None if edge_weight is None else x.new_empty(edge_weight.shape, dtype=wide)
    own = x.new_empty(grad.shape, dtype=wide) if terms.own else None
    inputs = (x.contiguous(), dense(raw, x.dtype), dense(scale, wide), dense(edge_weight, wide))
    inputs_and_grad = (*inputs, dense(grad, x.dtype))
    if terms.own or not given:
        outputs = (base if terms.own else None, grad_x if own is None else own, grad_raw, None)
        _sweep("receivers", flow.by_receiver, receivers, maps, terms, inputs_and_grad + outputs)
    last = (base if own is None else own, grad_x, grad_raw, grad_weight)
    _sweep("senders", flow.by_sender, receivers, maps, terms, inputs_and_grad + last)
    return grad_x, grad_raw, grad_weight


def inverse_root(degree: Tensor, grad: Tensor | None) -> Tensor:
    """(I + degree)^(-1/2), or with `grad` the gradient of degree."""
    nodes, d = degree.shape[:2]
    _check_limit("d x d maps with d", d, settings.MOST_STALKS)
    out, launch = degree.new_empty(degree.shape), settings.inverse_root(d)
    programs = -(-nodes // launch.constants["BATCH"])
    arrays = (degree.contiguous(), dense(grad, out.dtype), out)
    settings.run(launch, programs, out.device, arrays, (nodes,))
    return out


def _run_update(
    x: Tensor,
    message: Tensor,
    keep: Tensor | None,
    weights: tuple[Tensor | None, ...],
    form: UpdateForm,
    step: Tensor | None,
    grad: Tensor | None,
    outputs: tuple[Tensor, Tensor | None, Tensor | None],
) -> Any:
    """In the backward pass, returns the gradients of those weights that are given, end to end."""
    (nodes, d, f), wide = x.shape, sum_type(x.dtype)
    _check_limit(
        "d · f, each rounded up to a power of two,", padded(d) * padded(f), settings.MOST_CHANNELS
    )
    size = sum(weight.numel() for weight in weights if weight is not None)
    launch = settings.update((*form, NORM_EPSILON), d, f, size)
    programs, sums = -(-nodes // launch.constants["BATCH"]), None
    if grad is not None:
        programs = min(programs, settings.UPDATE_PROGRAMS)
        sums = x.new_empty((programs, size), dtype=wide)
    small = [dense(tensor, wide) for tensor in (keep, *weights)]
    states = (x.contiguous(), dense(message, x.dtype))
    arrays = (*states, *small, step, dense(grad, x.dtype), *outputs, sums)
    settings.run(launch, programs, x.device, arrays, (nodes,))
    return None if sums is None else sums.sum(0)


def _wide_step(message: Tensor, weights: UpdateWeights, form: UpdateForm) -> tuple[Tensor, Tensor]:
    """What W2 multiplies, and the step."""
    activation = torch.tanh if form.odd else torch.relu
    mixed = weights.w1 @ message.to(weights.w1.dtype)
    if form.as_printed:
        mixed = activation(mixed)
        return mixed, (mixed @ weights.w2).contiguous()
    return mixed, activation(mixed @ weights.w2).contiguous()


def update(
    x: Tensor, message: Tensor, keep: Tensor | None, weights: UpdateWeights, form: UpdateForm
) -> Tensor:
    out = x.new_empty(x.shape)
    if settings.update_fits(*x.shape[1:]):
        _run_update(x, message, keep, weights, form, None, None, (out, None, None))
    else:
        step, rest = _wide_step(message, weights, form)[1], (None, None, *weights[2:])
        _run_update(x, message, keep, rest, form, step, None, (out, None, None))
    return out


def update_backward(
    grad: Tensor,
    x: Tensor,
    message: Tensor,
    keep: Tensor | None,
    weights: UpdateWeights,
    form: UpdateForm,
) -> tuple[Tensor, Tensor, Tensor]:
    """The gradients of x, of message, and of all weights end to end."""
    grad_x = x.new_empty(x.shape)
    if settings.update_fits(*x.shape[1:]):
        grad_message = x.new_empty(x.shape)
        sums = _run_update(
            x, message, keep, weights, form, None, grad, (grad_x, grad_message, None)
        )
        return grad_x, grad_message, sums

    def pull(incoming: Tensor, value: Tensor) -> Tensor:
        return incoming * (1 - value * value) if form.odd else torch.where(value <= 0, 0, incoming)

    mixed, step = _wide_step(message, weights, form)
    grad_message, grad_step = torch.empty_like(step), torch.empty_like(step)
    rest, outputs = (None, None, *weights[2:]), (grad_x, grad_message, grad_step)
    sums = _run_update(x, message, keep, rest, form, step, grad, outputs)
    grad_step = grad_step if form.as_printed else pull(grad_step, step)
    grad_mixed = grad_step @ weights.w2.T
    grad_mixed = pull(grad_mixed, mixed) if form.as_printed else grad_mixed
    grad_w1 = torch.einsum("nsk,ntk->st", grad_mixed, message.to(step.dtype))
    grad_w2 = mixed.flatten(0, 1).T @ grad_step.flatten(0, 1)
    grad_message += weights.w1.T @ grad_mixed
    return grad_x, grad_message.to(x.dtype), torch.cat([grad_w1.flatten(), grad_w2.flatten(), sums])
