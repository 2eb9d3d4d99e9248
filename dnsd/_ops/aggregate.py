"""The aggregate's routes: fused, streamed, or with a user's own map function."""

from collections.abc import Callable, Sequence
from typing import Any

from torch import Tensor
from torch.utils.checkpoint import checkpoint

from .._backends import choice, reference, streamed
from .._backends.interface import Aggregate, Backend, Features, Rows
from .._backends.maps import GIVEN
from .._backends.stages import Message, Stages
from .._backends.streamed import Stream
from .._gpus import is_being_captured
from .._tensors import take
from .features import check_features
from .group import group_rows, is_symmetric
from .later import on_this_backend
from .message import checked_maps, run_message
from .operator import Operator


def _forward(backend: Backend, call: Aggregate) -> Tensor:
    return backend.aggregate(call)


def _backward(backend: Backend, call: Aggregate, grad: Tensor) -> dict[str, Tensor | None]:
    return backend.aggregate_backward(call, grad)._asdict()


def _neighbours_backward(
    backend: Backend, call: Aggregate, grad: Tensor
) -> dict[str, Tensor | None]:
    """The state was not saved, and is not read. Any dense array of its shape can stand in."""
    if grad.shape == call.x.shape:
        call = call._replace(x=grad)
    return _backward(backend, call, grad)


def _visited(call: Stream) -> Rows:
    """The edges that a streamed call must visit: all, or none where its clamp cannot bind."""
    rows = call.incidence.by_receiver
    has_no_edge_values = call.edge_weight is None and call.features is None
    may_be_skipped = call.recipe == "clamp" and has_no_edge_values
    if may_be_skipped and not is_being_captured(call.x) and is_symmetric(call.incidence):
        return rows._replace(other=rows.other[:0])
    return rows


_RESULTS = {"out": "receivers d f"}
AGGREGATE = Operator("aggregate", Aggregate, _forward, _backward, _RESULTS, listed=True)
# Identity maps and nothing that is learned.
NEIGHBOURS = Operator(
    "neighbours", Aggregate, _forward, _neighbours_backward, _RESULTS, listed=True, linear=True
)
# An op of its own, so that the compiler does not unroll the loop over chunks.
STREAM = Operator(
    "stream",
    Stream,
    lambda backend, call: streamed.forward(backend, call, _visited(call)),
    lambda backend, call, grad: streamed.backward(backend, call, _visited(call), grad),
    _RESULTS,
    listed=True,
)


def stream(call: Aggregate, recipe: str, extras: Sequence[Tensor | None] = ()) -> Tensor:
    """The aggregate on the streamed route, by one of its recipes with up to four extras."""
    first, second, third, fourth = [*extras, None, None, None, None][:4]
    return STREAM(
        Stream(
            **call._asdict(),
            extra0=first,
            extra1=second,
            extra2=third,
            extra3=fourth,
            recipe=recipe,
        )
    )


def run_aggregate(call: Aggregate, stages: Stages | None = None) -> Tensor:
    """The aggregate, with any further stages, by the fastest route."""
    if stages is not None:
        check_features(call.features, call.raw.shape[2])
        return run_message(Message.of(call, stages))
    if callable(call.maps):
        return _with_map_function(call, call.maps)  # type: ignore[arg-type]
    learns_nothing = call.edge_weight is None and call.features is None and not call.maps.gated
    return (NEIGHBOURS if learns_nothing and call.maps.family == "identity" else AGGREGATE)(call)


def _with_map_function(call: Aggregate, build: Callable[[Tensor], Tensor]) -> Tensor:
    """The aggregate with a user's function for the maps. It is streamed by plain autograd with
    checkpoints, not by an op, so that the function may hold parameters and draw random numbers."""
    backend = choice.resolve(call.x)
    rows = call.incidence.by_receiver
    check_features(call.features, call.raw.shape[2])

    def run_chunk(
        first: int, end: int, x: Tensor, raw: Tensor, weights: Tensor | None, *of_features: Any
    ) -> Tensor:
        chunk = streamed.chunk_of(rows, first, end)
        features = Features(*of_features) if of_features else None
        values = reference.edge_raw(raw, chunk.i, chunk.j, features, chunk.edge).flatten(0, 1)
        maps = checked_maps(build(values), values, x)
        pairs = maps.flatten(1).unflatten(0, (end - first, 2))
        weights = None if weights is None else take(weights, chunk.edge)
        graph = chunk.incidence(group_rows, x.shape[0], chunk.j)
        return AGGREGATE(Aggregate(x, pairs, weights, None, graph, GIVEN, call.terms), backend)

    inputs: tuple[Any, ...] = (call.x, call.raw, call.edge_weight, *(call.features or ()))
    spans = streamed.spans(rows, call.x)
    if backend == "reference" or len(spans) <= 1:
        return run_chunk(0, rows.other.shape[0], *inputs)
    out = call.x.new_zeros(rows.size, *call.x.shape[1:])
    for span in spans:
        out = out + checkpoint(on_this_backend(run_chunk), *span, *inputs, use_reentrant=False)
    return out
