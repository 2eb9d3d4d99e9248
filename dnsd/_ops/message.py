"""The routes of a message of several stages: fused, or streamed with a user's own functions."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from .._backends import choice, reference, reference_stages, streamed
from .._backends.interface import Backend
from .._backends.layers import TypedDnsdLayer
from .._backends.stages import Message, Stages
from .._checks import check_tensor
from .._gpus import is_being_captured
from .._tensors import add_up, cast, is_tracing, sum_type
from .later import on_this_backend
from .operator import Operator

Function = Callable[[Tensor], Tensor]


def check_types(stages: Stages | TypedDnsdLayer) -> None:
    """Raises unless each edge's type has its row."""
    types, rows = stages.edge_type, stages.type_rows
    if types is None or rows is None or types.numel() == 0 or types.is_meta:
        return
    if is_being_captured(types):
        return
    low, high = torch.stack(types.aminmax()).tolist()
    if low < 0 or high >= len(rows):
        raise ValueError(
            f"edge_type has the value {low if low < 0 else high}, but there are weights for "
            f"the types from 0 to {len(rows) - 1}"
        )


def _forward(backend: Backend, call: Message) -> Tensor:
    if backend is not reference or not is_tracing():
        check_types(call.stages)
    return choice.stage_kernels(backend).message(call)


MESSAGE = Operator(
    "message",
    Message,
    _forward,
    lambda backend, call, grad: choice.stage_kernels(backend).message_backward(call, grad),
    {"out": "receivers d f"},
    listed=True,
)


def run_message(call: Message) -> Tensor:
    """The message by the fastest route. Its maps, or its stages' function, may be a user's."""
    if callable(call.maps) or callable(call.stages.function):
        return _with_own_functions(call)
    return MESSAGE(call)


def _with_own_functions(call: Message) -> Tensor:
    """It is streamed by plain autograd with checkpoints, not by an op, so that the functions may
    hold parameters and draw random numbers."""
    x, rows, wide = call.x, call.incidence.by_receiver, sum_type(call.x.dtype)
    own_maps, own_function = call.maps, call.stages.function
    backend = choice.resolve(x)
    choice.record(backend)
    if not is_tracing():
        check_types(call.stages)
    call = call._replace(
        x=cast(x, wide), raw=cast(call.raw, wide), edge_weight=cast(call.edge_weight, wide)
    )

    def build(values: Tensor) -> Tensor:
        assert callable(own_maps)
        return cast(checked_maps(own_maps(cast(values, x.dtype)), values, x), wide)

    def function(flat: Tensor) -> Tensor:
        assert callable(own_function)
        result = own_function(cast(flat, x.dtype))
        check_tensor("the result of the edge_function", result, *flat.shape)
        return cast(result, wide)

    own = build if callable(own_maps) else None, function if callable(own_function) else None

    def run_chunk(first: int, end: int, _: Tensor) -> Tensor:
        _, i, j, edge = streamed.chunk_of(rows, first, end)
        messages = reference_stages.edge_messages(call, i, j, edge, *own)
        return add_up(cast(messages, wide), i, rows.size)

    spans = streamed.spans(rows, x)
    if backend == "reference" or len(spans) <= 1:
        return cast(run_chunk(0, rows.other.shape[0], x), x.dtype)
    out = call.x.new_zeros(rows.size, *x.shape[1:])
    for span in spans:  # x shows the checkpoint whose generator to restore
        out = out + checkpoint(on_this_backend(run_chunk), *span, x, use_reentrant=False)
    return cast(out, x.dtype)


def checked_maps(maps: Tensor, values: Tensor, x: Tensor) -> Tensor:
    """What a user's function has made of those raw values, if it can be maps for the state x."""
    count, d = values.shape[0], x.shape[1]
    if not isinstance(maps, Tensor) or maps.shape not in ((count, d), (count, d, d)):
        got = list(maps.shape) if isinstance(maps, Tensor) else type(maps).__name__
        raise ValueError(
            f"the map function must turn {list(values.shape)} into "
            f"[{count}, {d}, {d}] or [{count}, {d}], not {got}"
        )
    if maps.is_complex():
        raise TypeError(f"the map function's result is complex ({maps.dtype}), but maps are real")
    if maps.device != x.device:
        raise ValueError(f"the map function's result is on {maps.device}, but x on {x.device}")
    return maps
