"""The streamed route as one op, so that the compiler does not unroll its loop over chunks."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from .._backends import choice, streamed
from .._backends.interface import Flow, Maps, Terms
from .group import is_symmetric
from .library import FLOW_SCHEMA, define, differentiate, without_autocast

_ARGUMENTS = (
    "Tensor x, Tensor raw, Tensor? edge_weight, Tensor? extra0, Tensor? extra1, Tensor? extra2, "
    f"Tensor? extra3, Tensor? scale, {FLOW_SCHEMA}, str family, float limit, bool gated, "
    "int own, int cross, str recipe, str backend"
)
_DIFFERENTIABLE, _TENSORS = 7, 14


def _unpack(*arguments: Any) -> tuple[Any, streamed.Job, list[Any]]:
    extras = [extra for extra in arguments[3:7] if extra is not None]
    flow, (recipe, backend) = Flow.of(*arguments[8:14]), arguments[19:]
    rows = flow.by_receiver
    if recipe == "clamp" and arguments[2] is None and is_symmetric(flow):
        rows = rows._replace(other=rows.other[:0])  # the clamp cannot bind, so visit no edge
    job = streamed.Job(
        recipe, rows, Maps(*arguments[14:17]), Terms(*arguments[17:19]), arguments[7]
    )
    return choice.KERNELS[backend], job, [*arguments[:3], *extras]


@contextlib.contextmanager
def _autograd_inside_op() -> Iterator[None]:
    """The dispatcher switches autograd off while an op runs."""
    keys = torch._C.DispatchKey
    with contextlib.ExitStack() as stack:
        for key in (keys.AutogradFunctionality, keys.AutogradOther, keys.ADInplaceOrView):
            stack.enter_context(torch._C._SetExcludeDispatchKeyGuard(key, False))
        yield


def _run(*arguments: Any) -> Tensor:
    choice.record(arguments[-1])
    with without_autocast(arguments[0]):
        return streamed.forward(*_unpack(*arguments))


def _fake(*arguments: Any) -> Tensor:
    x: Tensor = arguments[0]
    return x.new_empty((arguments[8].shape[0] - 1, *x.shape[1:]))


def _run_backward(grad: Tensor, *arguments: Any) -> list[Tensor]:
    with without_autocast(grad), _autograd_inside_op():
        return streamed.backward(*_unpack(*arguments), grad.detach().contiguous())


def _fake_backward(grad: Tensor, *arguments: Any) -> list[Tensor]:
    given = [argument for argument in arguments[:_DIFFERENTIABLE] if argument is not None]
    return [argument.new_empty(argument.shape) for argument in given]


_OP = define("stream", f"({_ARGUMENTS}) -> Tensor", _run, _fake)
_BACKWARD_OP = define(
    "stream_backward", f"(Tensor grad, {_ARGUMENTS}) -> Tensor[]", _run_backward, _fake_backward
)


class Stream(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, *inputs: Any) -> Any:
        Stream.save(ctx, inputs, None)
        return _OP(*inputs)

    @staticmethod
    def save(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        ctx.save_for_backward(*inputs[:_TENSORS])
        ctx.settings = inputs[_TENSORS:]

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        inputs = (*ctx.saved_tensors, *ctx.settings)
        found = list(_BACKWARD_OP(grads[0], *inputs))
        return tuple(
            found.pop(0) if position < _DIFFERENTIABLE and given is not None else None
            for position, given in enumerate(inputs)
        )


differentiate(_OP, Stream, _BACKWARD_OP)


def stream(
    recipe: str,
    backend: str,
    x: Tensor,
    raw: Tensor,
    flow: Flow,
    maps: Maps,
    terms: Terms,
    scale: Tensor | None,
    edge_weight: Tensor | None,
    extras: Sequence[Tensor] = (),
) -> Tensor:
    """Runs one of `streamed.RECIPES`. All tensors are float32, or all float64."""
    padded = (*extras, None, None, None, None)[:4]
    return Stream.apply(
        x, raw, edge_weight, *padded, scale, *flow.tensors(), *maps, *terms, recipe, backend
    )
