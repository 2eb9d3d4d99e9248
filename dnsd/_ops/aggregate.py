"""The aggregate: out_i = Σ_e w_e Aᵀ (own · A X_i + cross · B X_j), maps built on the way."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from .._backends import choice, reference
from .._backends.interface import Flow, Maps, Terms, sum_type
from .._backends.maps import STREAMED, check_width
from .library import FLOW_SCHEMA, cast, check_arrays, define, differentiate, without_autocast
from .stream import stream


class Projection(NamedTuple):
    """Raw values that are linear in the state. Where they are larger than the state, as with full
    maps, they are not kept but computed again for the backward pass."""

    weight: Tensor  # [4 * width, d * f]
    bias: Tensor  # [4 * width]

    def of(self, x: Tensor) -> Tensor:
        return F.linear(x.flatten(1), self.weight, self.bias).unflatten(
            1, (4, self.bias.shape[0] // 4)
        )


# With `weight` and `bias`, `raw` is optional: a copy of their projection, which gets no gradient.
_ARGUMENTS = (
    "Tensor x, Tensor? raw, Tensor? weight, Tensor? bias, Tensor? edge_weight, Tensor? scale, "
    f"{FLOW_SCHEMA}, str family, float limit, bool gated, int own, int cross, str backend"
)
_DIFFERENTIABLE, _TENSORS = 5, 12


def _unpack(x: Tensor, *rest: Any) -> tuple[Any, ...]:
    raw, weight, bias, edge_weight, scale = rest[:5]
    raw = Projection(weight, bias).of(x) if raw is None else raw
    flow, maps, terms = Flow.of(*rest[5:11]), Maps(*rest[11:14]), Terms(*rest[14:16])
    nodes, edges = flow.by_sender.size, flow.by_sender.other.shape[0]
    rows = (edges, 2) if maps.family == "given" else (nodes, 4)
    check_arrays(
        flow.by_sender.start,
        x=(x, (nodes, *x.shape[1:])),
        raw=(raw, (*rows, raw.shape[-1])),
        scale=(scale, (nodes,)),
        edge_weight=(edge_weight, (edges,)),
    )
    return x, raw, flow, maps, terms, scale, edge_weight


def _run(*arguments: Any) -> Tensor:
    choice.record(arguments[-1])
    out: Tensor = choice.KERNELS[arguments[-1]].aggregate(*_unpack(*arguments))
    return out


def _fake(x: Tensor, *rest: Any) -> Tensor:
    _unpack(x, *rest)  # for its checks: one argument on the meta device is enough to lead here
    return x.new_empty((rest[5].shape[0] - 1, *x.shape[1:]))


def _has_gradient(arguments: tuple[Any, ...]) -> list[bool]:
    given = [argument is not None for argument in arguments[:_DIFFERENTIABLE]]
    given[1] = not given[2]
    return given + [False] * (len(arguments) - _DIFFERENTIABLE)


def _run_backward(grad: Tensor, *arguments: Any) -> list[Tensor]:
    """The gradients of the arguments that have one, in order."""
    x, _, weight, _, edge_weight = arguments[:_DIFFERENTIABLE]
    kernels = choice.KERNELS[arguments[-1]]
    with without_autocast(x):
        grad_x, grad_raw, grad_edge_weight = kernels.aggregate_backward(grad, *_unpack(*arguments))
        grads = [grad_x, grad_raw]
        if weight is not None:
            flat = grad_raw.flatten(1)
            grad_x.flatten(1).addmm_(flat, weight)
            grads = [grad_x, flat.T @ x.flatten(1), flat.sum(0)]
    return grads if edge_weight is None else [*grads, grad_edge_weight]


def _fake_backward(grad: Tensor, *arguments: Any) -> list[Tensor]:
    pairs = zip(arguments, _has_gradient(arguments), strict=True)
    return [argument.new_empty(argument.shape) for argument, wanted in pairs if wanted]


_OP = define("aggregate", f"({_ARGUMENTS}) -> Tensor", _run, _fake)
_BACKWARD_OP = define(
    "aggregate_backward", f"(Tensor grad, {_ARGUMENTS}) -> Tensor[]", _run_backward, _fake_backward
)


class Aggregate(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, *inputs: Any) -> Any:
        Aggregate.save(ctx, inputs, None)
        return _OP(*inputs)

    @staticmethod
    def save(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        ctx.save_for_backward(*inputs[:_TENSORS])
        ctx.settings = inputs[_TENSORS:]

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        inputs = (*ctx.saved_tensors, *ctx.settings)
        found = list(_BACKWARD_OP(grads[0], *inputs))
        return tuple(found.pop(0) if wanted else None for wanted in _has_gradient(inputs))


differentiate(_OP, Aggregate, _BACKWARD_OP)


def aggregate(
    x: Tensor,
    raw: Tensor | Projection,
    flow: Flow,
    maps: Maps,
    terms: Terms,
    scale: Tensor | None = None,
    edge_weight: Tensor | None = None,
    mlp: Sequence[Tensor] = (),
) -> Tensor:
    """The caller has checked the arguments.

    Args:
        x: [N, d, f]
        raw: [N, 4, width], or how to get it from x: Pa, Pb, Qa, Qb, for A = map(Pa_i + Qa_j) and
            B = map(Pb_i + Qb_j). For given maps, [E, 2, width].
        scale: [N], a constant; w_e = scale_i scale_j edge_weight_e.
        edge_weight: [E], in the user's order.
        mlp: the weights of an MLP for each edge's flat bracket, before Aᵀ.

    Returns:
        [receivers, d, f]
    """
    backend = choice.resolve(x)
    width = raw.weight.shape[0] // 4 if isinstance(raw, Projection) else raw.shape[2]
    check_width(maps, x.shape[1], width)
    wide = sum_type(x.dtype)
    scale, edge_weight = cast(scale, wide), cast(edge_weight, wide)
    with without_autocast(x):
        if isinstance(raw, Projection):
            raw = Projection(cast(raw.weight, x.dtype), cast(raw.bias, x.dtype))
        if backend == "reference" or mlp or maps.family in STREAMED:
            values = raw.of(x) if isinstance(raw, Projection) else raw
            net = [cast(weight, wide) for weight in mlp]
            arguments = (cast(x, wide), cast(values, wide), flow, maps, terms, scale, edge_weight)
            if backend == "reference":
                return reference.aggregate(*arguments, net).to(x.dtype)
            return stream("mlp" if mlp else "plain", backend, *arguments, net).to(x.dtype)
        source: tuple[Tensor | None, ...]
        if isinstance(raw, Projection):
            with torch.no_grad():
                source = (raw.of(x) if raw.weight.shape[0] <= raw.weight.shape[1] else None, *raw)
        else:
            source = (cast(raw, x.dtype), None, None)
        return Aggregate.apply(
            x, *source, edge_weight, scale, *flow.tensors(), *maps, *terms, backend
        )
