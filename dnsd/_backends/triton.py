"""The Triton kernels for GPUs. Triton itself is imported on first use."""

import functools
import importlib
import os
from typing import NamedTuple

import torch
from torch import Tensor

from .._tensors import sum_type
from . import probe, reference, triton_launch as settings
from .interface import Aggregate, AggregateGrads, Features, Update, UpdateGrads, dense
from .nsd import Nodes
from .triton_launch import padded

OLDEST = (3, 6)
group = reference.group


def _interpreting() -> bool:
    return os.environ.get("TRITON_INTERPRET") == "1"


def _version() -> str:
    return str(importlib.import_module("triton").__version__)


@functools.cache
def _missing() -> str | None:
    """Why Triton cannot be used; None if it can."""
    try:
        version = _version()
    except Exception as error:  # a broken install can raise anything
        return f"Triton cannot be imported ({error})"
    if tuple(int(part) for part in version.split(".")[:2]) < OLDEST:
        return f"Triton {version} is older than {OLDEST[0]}.{OLDEST[1]}"
    return None


@functools.cache
def _broken(device: torch.device) -> str | None:
    """Why the smallest kernel does not run, or None. Some clusters have a Triton that imports, but
    cannot compile."""
    if error := probe.launch_smallest(inverse_root, device):
        return f"Triton cannot compile or launch a kernel ({type(error).__name__}: {error})"
    return None


def why_not(device: str) -> str | None:
    if device == "cpu" and _interpreting():
        return _missing()
    if not device.startswith("cuda"):
        return f"it runs on GPUs, not on {device} (TRITON_INTERPRET=1 emulates one on the CPU)"
    return _missing() or probe.on_card(_broken, device)


def describe() -> str:
    return f"Triton {_version()}" + (", in its interpreter" if _interpreting() else "")


def _check_limit(what: str, size: int, most: int) -> None:
    if size > most:
        raise ValueError(
            f"the triton back end takes {what} up to {most}, not {size}; "
            "the cpp and reference back ends have no such limit"
        )


def _features_per_launch(call: Aggregate) -> int:
    """How many of a stalk's features one launch takes. It refuses maps that are too large."""
    d = call.x.shape[1]
    if call.features is not None:
        entries = padded(d) * settings.columns_of(call.maps, d, call.raw.shape[2])
        most = max(settings.WIDEST_TILE // entries, 1)
        _check_limit("with these maps an edge_dim", call.features.edge_attr.shape[1], most)
    if settings.is_diagonal(call.maps, d, call.raw.shape[2]):
        _check_limit("d", d, settings.WIDEST_TILE)
        return settings.WIDEST_TILE // padded(d)
    _check_limit("d x d maps with d", d, settings.MOST_STALKS)
    return settings.WIDEST_TILE // padded(d) ** 2


def _as_read(call: Aggregate) -> Aggregate:
    """The call with its tensors as the kernels read them."""
    wide = sum_type(call.x.dtype)
    features = (
        call.features if call.raw.shape[2] else None
    )  # without raw values they have no effect
    if features is not None:
        attr, linear, learns_attr = features
        features = Features(dense(attr, wide), dense(linear, wide), learns_attr)
    return call._replace(
        x=call.x.contiguous(),
        raw=dense(call.raw, call.x.dtype),
        edge_weight=dense(call.edge_weight, wide),
        scale=dense(call.scale, wide),
        features=features,
    )


class _BackwardArrays(NamedTuple):
    """What a walk of the backward pass reads and writes, besides the call's arrays and `out`."""

    grad_out: Tensor | None = None
    base: Tensor | None = None  # is added to `out`
    grad_raw: Tensor | None = None
    grad_edge_weight: Tensor | None = None
    grad_edge_attr: Tensor | None = None


_FORWARD = _BackwardArrays()


def _walk(
    walk: str, call: Aggregate, out: Tensor, backward: _BackwardArrays = _FORWARD
) -> Tensor | None:
    """Runs the walk "forward", "receivers" or "senders", and adds up the pieces of its long rows.
    The last of these returns the gradient of edge_linear, if there is one."""
    x, wide = call.x, sum_type(call.x.dtype)
    by_receiver, by_sender = call.incidence
    rows = by_sender if walk == "senders" else by_receiver
    attr, linear, _ = call.features or (None, None, None)
    _, d, f = x.shape
    edge_dim = 0 if attr is None else attr.shape[1]
    summing, adding = settings.aggregate(
        walk, call.maps, call.terms, d, f, call.raw.shape[2], edge_dim
    )

    pieces = settings.ceiling(rows.other.shape[0], settings.SEGMENT)
    sums_of_pieces = x.new_empty((pieces, summing.constants["PART"]), dtype=wide)
    heads = rows.start.new_empty(pieces)
    arrays = (  # in the order of the kernel's parameters
        *(rows.start, rows.other, rows.edge),
        *(x, call.raw, call.scale, call.edge_weight, backward.grad_out, backward.base),
        *(out, backward.grad_raw, backward.grad_edge_weight),
        *(attr, linear, backward.grad_edge_attr),
    )
    turns = summing.constants["TURNS"]  # the rows that one program takes
    rows_per_launch = summing.most_programs // turns * turns
    grad_linear = None
    # The pieces have the numbers below 0, and the rows those from 0 on.
    for first in range(-pieces, rows.size, rows_per_launch):
        programs = settings.ceiling(min(rows.size - first, rows_per_launch), turns)
        shares = None
        if linear is not None and walk == "senders":
            shares = x.new_empty((programs, *linear.shape), dtype=wide)
        sizes = rows.size, by_receiver.size, pieces, first
        settings.run(summing, programs, x.device, (*arrays, shares, sums_of_pieces, heads), sizes)
        if shares is not None:
            grad_linear = shares.sum(0) if grad_linear is None else grad_linear + shares.sum(0)

    states = None if walk == "receivers" and not call.terms.own else out
    grad_raw = None if call.maps.family == "given" else backward.grad_raw
    settings.run(adding, pieces, x.device, (rows.start, sums_of_pieces, heads, states, grad_raw))
    return grad_linear


def aggregate(call: Aggregate) -> Tensor:
    x, step = call.x, _features_per_launch(call)
    if x.shape[2] > step:
        return torch.cat([aggregate(call._replace(x=part)) for part in x.split(step, 2)], dim=2)
    out = x.new_empty((call.incidence.by_receiver.size, *x.shape[1:]))
    _walk("forward", _as_read(call), out)
    return out


def _backward_in_slices(call: Aggregate, grad: Tensor, step: int) -> AggregateGrads:
    """`aggregate_backward`, for `step` features at a time."""
    wide = sum_type(call.x.dtype)
    widened = call._replace(raw=call.raw.to(wide))
    total, slices_of_grad_x = None, []
    for grad_part, x in zip(grad.split(step, 2), call.x.split(step, 2), strict=True):
        grads = aggregate_backward(widened._replace(x=x.to(wide)), grad_part)
        slices_of_grad_x.append(grads.x.to(x.dtype))
        if total is None:
            total = grads
            continue
        for name in ("raw", "edge_weight", "edge_attr", "edge_linear"):
            if getattr(total, name) is not None:
                getattr(total, name).add_(getattr(grads, name))
    assert total is not None
    return total._replace(x=torch.cat(slices_of_grad_x, dim=2), raw=total.raw.to(call.raw.dtype))


def aggregate_backward(call: Aggregate, grad: Tensor, base: Tensor | None = None) -> AggregateGrads:
    x, features, step = call.x, call.features, _features_per_launch(call)
    if x.shape[2] > step:
        grads = _backward_in_slices(call, grad, step)
        if base is not None:
            grads.x[: len(base)] += base
        return grads

    wide, receivers = sum_type(x.dtype), grad.shape[0]
    has_given_maps = call.maps.family == "given"
    grad_x, grad_raw = x.new_empty(x.shape), x.new_empty(call.raw.shape)
    if receivers < x.shape[0] and not has_given_maps:
        grad_raw[receivers:].zero_()
    grad_weight = grad_attr = None
    if call.edge_weight is not None:
        grad_weight = x.new_empty(call.edge_weight.shape, dtype=wide)
    if features is not None and features.learns_attr:
        grad_attr = x.new_zeros(features.edge_attr.shape, dtype=wide)

    call, grad = _as_read(call), dense(grad, x.dtype)
    if call.terms.own:
        of_own_term = x.new_empty(grad.shape, dtype=wide)
        _walk("receivers", call, of_own_term, _BackwardArrays(grad, base, grad_raw))
        base = of_own_term
    elif not has_given_maps and grad_raw.shape[2]:
        _walk("receivers", call, grad_x, _BackwardArrays(grad, None, grad_raw))
    outputs = _BackwardArrays(grad, base, grad_raw, grad_weight, grad_attr)
    grad_linear = _walk("senders", call, grad_x, outputs)
    if features is not None and grad_linear is None:  # there are no raw values, or no nodes
        grad_linear = features.edge_linear.new_zeros(features.edge_linear.shape)
    return AggregateGrads(grad_x, grad_raw, grad_weight, grad_attr, grad_linear)


def inverse_root(degree: Tensor, grad: Tensor | None = None) -> Tensor:
    nodes, d = degree.shape[:2]
    _check_limit("d x d maps with d", d, settings.MOST_STALKS)
    out = degree.new_empty(degree.shape)
    launch = settings.inverse_root(d)
    arrays = (degree.contiguous(), dense(grad, out.dtype), out)
    settings.run(launch, launch.programs_for(nodes), out.device, arrays, (nodes,))
    return out


def nsd_fits(stalks: int, f: int) -> bool:
    return settings.update_fits(stalks, f)


def nsd_shares(nodes: int, weights: int) -> int:
    return min(settings.ceiling(nodes, 8), settings.UPDATE_PROGRAMS)


def nsd_nodes(stage: str, arrays: Nodes, dropout: float) -> None:
    nodes, d, f = arrays.x.shape
    launch = settings.nsd_nodes(stage, dropout, d, f)
    programs = launch.programs_for(nodes) if arrays.sums is None else len(arrays.sums)
    settings.run(launch, programs, arrays.x.device, arrays, (nodes,))


def _run_update(
    call: Update,
    out: Tensor,
    step: Tensor | None = None,
    grad: Tensor | None = None,
    grad_message: Tensor | None = None,
    grad_step: Tensor | None = None,
) -> Tensor:
    """Runs the update's kernel. A `step` stands in for W1 and W2.

    With `grad` it is the backward pass: `out` is then the gradient of x, and it returns those of
    the weights that the kernel used, end to end. Otherwise it returns `out`.
    """
    x, wide = call.x, sum_type(call.x.dtype)
    nodes, d, f = x.shape
    padded_channels = padded(d) * padded(f)
    _check_limit(
        "d · f, each rounded up to a power of two,", padded_channels, settings.MOST_CHANNELS
    )
    weights = call.weights._asdict()
    if step is not None:
        weights |= {"w1": None, "w2": None}
    size = sum(weight.numel() for weight in weights.values() if weight is not None)
    launch = settings.update(call.form, d, f, size)
    programs, sums = launch.programs_for(nodes), None
    if grad is not None:
        programs = min(programs, settings.UPDATE_PROGRAMS)
        sums = x.new_empty((programs, size), dtype=wide)
    arrays = (  # in the order of the kernel's parameters
        *(x.contiguous(), dense(call.message, x.dtype), dense(call.keep, wide)),
        *(dense(weight, wide) for weight in weights.values()),
        *(step, dense(grad, x.dtype), out, grad_message, grad_step, sums),
    )
    settings.run(launch, programs, x.device, arrays, (nodes,))
    return out if sums is None else sums.sum(0)


def _step_in_torch(call: Update) -> tuple[Tensor, Tensor]:
    """For sizes at which W1 and W2 do not fit the kernel: what W2 multiplies, and the step."""
    weights, form = call.weights, call.form
    activation = torch.tanh if form.odd else torch.relu
    mixed = weights.w1 @ call.message.to(weights.w1.dtype)
    if form.as_printed:
        mixed = activation(mixed)
        return mixed, (mixed @ weights.w2).contiguous()
    return mixed, activation(mixed @ weights.w2).contiguous()


def update(call: Update) -> Tensor:
    out = call.x.new_empty(call.x.shape)
    if settings.update_fits(*out.shape[1:]):
        return _run_update(call, out)
    _, step = _step_in_torch(call)
    return _run_update(call, out, step)


def update_backward(call: Update, grad: Tensor) -> UpdateGrads:
    x, weights, form = call.x, call.weights, call.form
    grad_x = x.new_empty(x.shape)
    if settings.update_fits(*x.shape[1:]):
        grad_message = x.new_empty(x.shape)
        grad_weights = _run_update(call, grad_x, grad=grad, grad_message=grad_message)
        return UpdateGrads(grad_x, grad_message, grad_weights)

    def activation_backward(grad_result: Tensor, result: Tensor) -> Tensor:
        if form.odd:
            return grad_result * (1 - result * result)
        return torch.where(result <= 0, 0, grad_result)

    mixed, step = _step_in_torch(call)
    grad_message, grad_step = torch.empty_like(step), torch.empty_like(step)
    grad_other_weights = _run_update(call, grad_x, step, grad, grad_message, grad_step)
    if not form.as_printed:
        grad_step = activation_backward(grad_step, step)
    grad_mixed = grad_step @ weights.w2.T
    if form.as_printed:
        grad_mixed = activation_backward(grad_mixed, mixed)
    grad_w1 = torch.einsum("nsk,ntk->st", grad_mixed, call.message.to(step.dtype))
    grad_w2 = mixed.flatten(0, 1).T @ grad_step.flatten(0, 1)
    grad_message += weights.w1.T @ grad_mixed
    grad_weights = torch.cat([grad_w1.flatten(), grad_w2.flatten(), grad_other_weights])
    return UpdateGrads(grad_x, grad_message.to(x.dtype), grad_weights)
