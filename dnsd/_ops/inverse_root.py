"""S = (I + D)^(-1/2) for each node, with a gradient that is right where eigenvalues tie."""

from typing import Any

import torch
from torch import Tensor

from .._backends import choice, reference
from .._backends.interface import sum_type
from .library import cast, define, differentiate, without_autocast


def _run(degree: Tensor, backend: str) -> Tensor:
    choice.record(backend)
    out: Tensor = choice.KERNELS[backend].inverse_root(degree, None)
    return out


def _run_backward(grad: Tensor, degree: Tensor, backend: str) -> Tensor:
    out: Tensor = choice.KERNELS[backend].inverse_root(degree, grad)
    return out


def _fake(first: Tensor, *rest: Any) -> Tensor:
    return first.new_empty(first.shape)


_OP = define("inverse_root", "(Tensor degree, str backend) -> Tensor", _run, _fake)
_BACKWARD_OP = define(
    "inverse_root_backward",
    "(Tensor grad, Tensor degree, str backend) -> Tensor",
    _run_backward,
    _fake,
)


class InverseRoot(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, *inputs: Any) -> Any:
        InverseRoot.save(ctx, inputs, None)
        return _OP(*inputs)

    @staticmethod
    def save(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        ctx.save_for_backward(inputs[0])
        ctx.backend = inputs[1]

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor, None]:
        return _BACKWARD_OP(grads[0], *ctx.saved_tensors, ctx.backend), None


differentiate(_OP, InverseRoot, _BACKWARD_OP)


def inverse_root(degree: Tensor) -> Tensor:
    """`degree` is [N, d, d], of which the symmetric part counts, or diagonals [N, d]."""
    if degree.dim() == 2:
        return (1 + degree).rsqrt()
    backend = choice.resolve(degree)
    wide = cast(degree, sum_type(degree.dtype))
    with without_autocast(degree):
        if backend == "reference":
            return reference.inverse_root(wide).to(degree.dtype)
        root: Tensor = InverseRoot.apply(wide, backend)
    return root.to(degree.dtype)
