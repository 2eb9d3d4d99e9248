"""DNSD's node update: weights, activation, gate, residual and norm in one pass."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .._backends import choice, reference
from .._backends.interface import UpdateForm, UpdateWeights, sum_type
from .library import cast, check_arrays, define, differentiate, without_autocast

WEIGHTS_SCHEMA = (
    "Tensor w1, Tensor w2, Tensor eps, "
    "Tensor? gate_weight, Tensor? gate_bias, Tensor? norm_weight, Tensor? norm_bias"
)
_ARGUMENTS = (
    f"Tensor x, Tensor message, Tensor? keep, {WEIGHTS_SCHEMA}, "
    "bool odd, bool as_printed, str norm, str backend"
)
_TENSORS = 10


def _unpack(*arguments: Any) -> tuple[Any, ...]:
    return *arguments[:3], UpdateWeights(*arguments[3:10]), UpdateForm(*arguments[10:13])


def check_update(
    x: Tensor, message: Any, keep: Any, weights: UpdateWeights, form: UpdateForm
) -> None:
    """Users can replace a parameter, or move one module of many."""
    nodes, d, f = x.shape
    span = f if form.norm == "stalk" else d * f
    for pair, needed in (
        (weights[3:5], weights[3] is not None),
        (weights[5:], form.norm != "none"),
    ):
        if any((part is not None) != needed for part in pair):
            raise ValueError("a layer's gate and norm must each have both a weight and a bias")
    check_arrays(
        x,
        message=(message, x.shape),
        keep=(keep, (nodes, d)),
        w1=(weights.w1, (d, d)),
        w2=(weights.w2, (f, f)),
        eps=(weights.eps, (d,)),
        gate_weight=(weights.gate_weight, (1, 2 * f)),
        gate_bias=(weights.gate_bias, (1,)),
        norm_weight=(weights.norm_weight, (span,)),
        norm_bias=(weights.norm_bias, (span,)),
    )


def _run(*arguments: Any) -> Tensor:
    choice.record(arguments[-1])
    unpacked = _unpack(*arguments)
    check_update(*unpacked)
    out: Tensor = choice.KERNELS[arguments[-1]].update(*unpacked)
    return out


def _fake(x: Tensor, *rest: Any) -> Tensor:
    check_update(*_unpack(x, *rest))  # one argument on the meta device is enough to lead here
    return x.new_empty(x.shape)


def _run_backward(grad: Tensor, *arguments: Any) -> Any:
    with without_autocast(grad):
        return choice.KERNELS[arguments[-1]].update_backward(grad, *_unpack(*arguments))


def _fake_backward(grad: Tensor, *arguments: Any) -> tuple[Tensor, Tensor, Tensor]:
    x, _, _, weights, _ = _unpack(*arguments)
    packed = x.new_empty(weights.total_size(), dtype=sum_type(x.dtype))
    return x.new_empty(x.shape), x.new_empty(x.shape), packed


_OP = define("update", f"({_ARGUMENTS}) -> Tensor", _run, _fake)
_BACKWARD_OP = define(
    "update_backward",
    f"(Tensor grad, {_ARGUMENTS}) -> (Tensor, Tensor, Tensor)",
    _run_backward,
    _fake_backward,
)


def split_gradients(packed: Tensor, weights: Sequence[Tensor | None]) -> list[Tensor | None]:
    sizes = [0 if weight is None else weight.numel() for weight in weights]
    return [
        None if weight is None else part if weight.dim() == 1 else part.view(weight.shape)
        for weight, part in zip(weights, packed.split_with_sizes(sizes), strict=True)
    ]


class Update(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, *inputs: Any) -> Any:
        Update.save(ctx, inputs, None)
        return _OP(*inputs)

    @staticmethod
    def save(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        ctx.save_for_backward(*inputs[:_TENSORS])
        ctx.settings = inputs[_TENSORS:]

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        tensors = ctx.saved_tensors
        grad_x, grad_message, packed = _BACKWARD_OP(grads[0], *tensors, *ctx.settings)
        grad_weights = split_gradients(packed, tensors[3:])
        return grad_x, grad_message, None, *grad_weights, None, None, None, None


differentiate(_OP, Update, _BACKWARD_OP)


def update(
    x: Tensor, message: Tensor, keep: Tensor | None, weights: UpdateWeights, form: UpdateForm
) -> Tensor:
    """x and message are [N, d, f]; `keep` [N, d] is a constant. The caller has checked them."""
    backend = choice.resolve(x)
    wide = sum_type(x.dtype)
    keep, weights = cast(keep, wide), UpdateWeights(*[cast(weight, wide) for weight in weights])
    with without_autocast(x):
        if backend != "reference":
            return Update.apply(x, message, keep, *weights, *form, backend)
        return reference.update(cast(x, wide), cast(message, wide), keep, weights, form).to(x.dtype)
