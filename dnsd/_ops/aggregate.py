"""The aggregate: out_i = Σ_e w_e Aᵀ (own · A X_i + cross · B X_j), maps built on the way."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .._backends import choice, reference
from .._backends.interface import Flow, Maps, Terms, sum_type
from .._backends.maps import STREAMED, check_width
from .library import FLOW_SCHEMA, cast, check_arrays, define, differentiate, without_autocast
from .stream import stream

_ARGUMENTS = (
    f"Tensor x, Tensor raw, Tensor? edge_weight, Tensor? scale, {FLOW_SCHEMA}, "
    "str family, float limit, bool gated, int own, int cross, str backend"
)
_TENSORS = 10


def _unpack(x: Tensor, raw: Tensor, edge_weight: Any, scale: Any, *rest: Any) -> tuple[Any, ...]:
    flow, maps, terms = Flow.of(*rest[:6]), Maps(*rest[6:9]), Terms(*rest[9:11])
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
    flow = _unpack(x, *rest)[2]  # checked: one argument on the meta device is enough to lead here
    return x.new_empty((flow.by_receiver.size, *x.shape[1:]))


def _run_backward(grad: Tensor, *arguments: Any) -> list[Tensor]:
    """The gradients of x, raw and, if it is given, edge_weight."""
    grads = choice.KERNELS[arguments[-1]].aggregate_backward(grad, *_unpack(*arguments))
    return [part for part in grads if part is not None]


def _fake_backward(grad: Tensor, *arguments: Any) -> list[Tensor]:
    return [given.new_empty(given.shape) for given in arguments[:3] if given is not None]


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
        found = _BACKWARD_OP(grads[0], *inputs)
        return *found, *[None] * (len(inputs) - len(found))


differentiate(_OP, Aggregate, _BACKWARD_OP)


def aggregate(
    x: Tensor,
    raw: Tensor,
    flow: Flow,
    maps: Maps,
    terms: Terms,
    scale: Tensor | None = None,
    edge_weight: Tensor | None = None,
    mlp: Sequence[Tensor] = (),
) -> Tensor:
    """[N, d, f] to [receivers, d, f].

    Args:
        raw: [N, 4, width]: Pa, Pb, Qa, Qb, for A = map(Pa_i + Qa_j) and B = map(Pb_i + Qb_j). For
            given maps, [E, 2, width].
        scale: [N], a constant; w_e = scale_i scale_j edge_weight_e.
        edge_weight: [E], in the user's order.
        mlp: the weights of an MLP for each edge's flat bracket, before Aᵀ.
    """
    backend, wide = choice.resolve(x), sum_type(x.dtype)
    check_width(maps, x.shape[1], raw.shape[2])
    scale, edge_weight = cast(scale, wide), cast(edge_weight, wide)
    if backend != "reference" and not mlp and maps.family not in STREAMED:
        return Aggregate.apply(
            x, cast(raw, x.dtype), edge_weight, scale, *flow.tensors(), *maps, *terms, backend
        )
    net = [cast(weight, wide) for weight in mlp]
    arguments = (cast(x, wide), cast(raw, wide), flow, maps, terms, scale, edge_weight, net)
    with without_autocast(x):
        if backend == "reference":
            return reference.aggregate(*arguments).to(x.dtype)
        return stream("mlp" if mlp else "plain", backend, *arguments).to(x.dtype)
