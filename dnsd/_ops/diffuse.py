"""A whole DNSD layer: builders, aggregate and update.

For fused families it is one op. That spares a pass over the state in the backward pass, and most
of the Python, which on a GPU takes longer than the kernels.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from .._backends import choice
from .._backends.interface import Flow, Maps, Terms, UpdateForm, UpdateWeights, sum_type
from .._backends.maps import FAMILIES, STREAMED
from .aggregate import aggregate
from .library import FLOW_SCHEMA, cast, check_arrays, define, differentiate, without_autocast
from .update import WEIGHTS_SCHEMA, check_update, split_gradients, update


class Builders(NamedTuple):
    """A = map(source [h_i ; h_j]) and B = map(target [h_i ; h_j]), for the flat state h."""

    source_weight: Tensor  # [width, 2c]
    source_bias: Tensor  # [width]
    target_weight: Tensor
    target_bias: Tensor

    def weight(self) -> Tensor:
        """[4 * width, c]: both maps' halves for h_i, then both for h_j."""
        both = torch.cat([self.source_weight, self.target_weight])
        return torch.cat(both.chunk(2, dim=1))

    def raw(self, x: Tensor, weight: Tensor) -> Tensor:
        """[N, 4, width]: Pa, Pb, Qa, Qb."""
        width = self.source_bias.shape[0]
        bias = torch.cat([self.source_bias, self.target_bias, weight.new_zeros(2 * width)])
        return F.linear(x.flatten(1), weight, bias).view(x.shape[0], 4, width)


_ARGUMENTS = (
    "Tensor x, Tensor source_weight, Tensor source_bias, Tensor target_weight, Tensor target_bias, "
    f"{WEIGHTS_SCHEMA}, Tensor? edge_weight, Tensor? keep, Tensor? scale, {FLOW_SCHEMA}, "
    "str family, int own, int cross, bool odd, bool as_printed, str norm, str backend"
)
_TENSORS = 21


class _Call(NamedTuple):
    x: Tensor
    builders: Builders
    weights: UpdateWeights
    keep: Tensor | None
    form: UpdateForm
    sweep: tuple[Flow, Maps, Terms, Tensor | None, Tensor | None]  # the aggregate's last arguments

    @staticmethod
    def of(given: Sequence[Any]) -> "_Call":
        sweep = (
            Flow.of(*given[15:21]),
            Maps(given[21]),
            Terms(*given[22:24]),
            given[14],
            given[12],
        )
        builders, weights = Builders(*given[1:5]), UpdateWeights(*given[5:12])
        return _Call(given[0], builders, weights, given[13], UpdateForm(*given[24:27]), sweep)

    def receivers(self) -> Tensor:
        size = self.sweep[0].by_receiver.size
        return self.x if size == self.x.shape[0] else self.x[:size]

    def keeps_raw(self) -> bool:
        """With full maps the raw values are several times the state, so they are computed again."""
        width, pair = self.builders.source_weight.shape
        return 8 * width <= pair

    def check(self) -> None:
        flow, maps, _, scale, edge_weight = self.sweep
        nodes, (_, d, f) = flow.by_sender.size, self.x.shape
        width = FAMILIES[maps.family].width(d)
        shapes = [(width, 2 * d * f), (width,)] * 2
        check_arrays(
            flow.by_sender.start,
            x=(self.x, (nodes, d, f)),
            scale=(scale, (nodes,)),
            edge_weight=(edge_weight, flow.by_sender.other.shape),
            **dict(zip(Builders._fields, zip(self.builders, shapes, strict=True), strict=True)),
        )
        check_update(self.receivers(), None, self.keep, self.weights, self.form)


def _run(*arguments: Any) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The new state, then what the backward pass needs: message, weight and raw (or nothing)."""
    call, kernels = _Call.of(arguments), choice.KERNELS[arguments[-1]]
    call.check()
    choice.record(arguments[-1])
    weight = call.builders.weight()
    raw = call.builders.raw(call.x, weight)
    message = kernels.aggregate(call.x, raw, *call.sweep)
    if not call.keeps_raw():
        raw = raw.new_empty(0)
    out = kernels.update(call.receivers(), message, call.keep, call.weights, call.form)
    return out, message, weight, raw


def _fake(*arguments: Any) -> tuple[Tensor, ...]:
    call = _Call.of(arguments)
    call.check()  # one argument on the meta device is enough to lead here
    x, width = call.x, call.builders.source_bias.shape[0]
    state = (call.sweep[0].by_receiver.size, *x.shape[1:])
    raw = (x.shape[0], 4, width) if call.keeps_raw() else (0,)
    return tuple(map(x.new_empty, (state, state, (4 * width, x.shape[1] * x.shape[2]), raw)))


def _run_backward(
    grad: Tensor, message: Tensor, weight: Tensor, raw: Tensor, *arguments: Any
) -> tuple[Tensor, ...]:
    """The gradients of x, both builders' weights, their biases, the update's and edge_weight."""
    call, kernels = _Call.of(arguments), choice.KERNELS[arguments[-1]]
    with without_autocast(grad):
        by_update, grad_message, packed = kernels.update_backward(
            grad, call.receivers(), message, call.keep, call.weights, call.form
        )
        if not call.keeps_raw():
            raw = call.builders.raw(call.x, weight)
        grad_x, grad_raw, grad_edge_weight = kernels.aggregate_backward(
            grad_message, call.x, raw, *call.sweep, by_update
        )
        flat, half = grad_raw.flatten(1), weight.shape[0] // 2
        grad_x.flatten(1).addmm_(flat, weight)
        grad_weight = torch.cat(torch.mm(flat.T, call.x.flatten(1)).chunk(2), dim=1)
        grad_edge_weight = packed.new_empty(0) if grad_edge_weight is None else grad_edge_weight
        return grad_x, grad_weight, flat[:, :half].sum(0), packed, grad_edge_weight


def _fake_backward(
    grad: Tensor, message: Tensor, weight: Tensor, raw: Tensor, *arguments: Any
) -> tuple[Tensor, ...]:
    call = _Call.of(arguments)
    (width, pair), edge_weight = call.builders.source_weight.shape, call.sweep[4]
    wide = (call.weights.total_size(), 0 if edge_weight is None else edge_weight.shape[0])
    return (
        *map(call.x.new_empty, (call.x.shape, (2 * width, pair), (2 * width,))),
        *(call.x.new_empty(size, dtype=sum_type(call.x.dtype)) for size in wide),
    )


_OP = define("diffuse", f"({_ARGUMENTS}) -> (Tensor, Tensor, Tensor, Tensor)", _run, _fake)
_BACKWARD_OP = define(
    "diffuse_backward",
    f"(Tensor grad, Tensor message, Tensor weight, Tensor raw, {_ARGUMENTS}) "
    "-> (Tensor, Tensor, Tensor, Tensor, Tensor)",
    _run_backward,
    _fake_backward,
)


class Diffuse(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, *inputs: Any) -> Any:
        output = _OP(*inputs)
        ctx.save_for_backward(*output[1:], *inputs[:_TENSORS])
        ctx.settings = inputs[_TENSORS:]
        return output[0]

    @staticmethod
    def save(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        ctx.mark_non_differentiable(*output[1:])
        ctx.save_for_backward(*output[1:], *inputs[:_TENSORS])
        ctx.settings = inputs[_TENSORS:]

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        saved = ctx.saved_tensors
        grad_x, weights, biases, packed, by_edge = _BACKWARD_OP(grads[0], *saved, *ctx.settings)
        inputs, (source, target), (source_bias, target_bias) = (
            saved[3:],
            weights.chunk(2),
            biases.chunk(2),
        )
        by_update = split_gradients(packed, inputs[5:12])
        by_edge = None if inputs[12] is None else by_edge
        return grad_x, source, source_bias, target, target_bias, *by_update, by_edge, *[None] * 15


differentiate(_OP, Diffuse, _BACKWARD_OP)


def diffuse(
    x: Tensor,
    builders: Builders,
    weights: UpdateWeights,
    flow: Flow,
    family: str,
    terms: Terms,
    form: UpdateForm,
    scale: Tensor,
    edge_weight: Tensor | None,
    keep: Tensor | None,
    mlp: Sequence[Tensor],
) -> Tensor:
    """x [N, d, f] to the receivers' new state. `aggregate` and `update` describe the arguments."""
    backend, wide = choice.resolve(x), sum_type(x.dtype)
    builders = Builders(*[cast(part, x.dtype) for part in builders])
    with without_autocast(x):
        if backend == "reference" or mlp or family in STREAMED:
            raw = builders.raw(x, builders.weight())
            message = aggregate(x, raw, flow, Maps(family), terms, scale, edge_weight, mlp)
            return update(x[: message.shape[0]], message, keep, weights, form)
        rest = [cast(part, wide) for part in (*weights, edge_weight, keep, scale)]
        return Diffuse.apply(x, *builders, *rest, *flow.tensors(), family, *terms, *form, backend)
