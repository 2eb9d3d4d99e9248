"""The aggregate with a user's own map function, streamed.

This is plain autograd with checkpoints, not an op, so the function may hold parameters and draw
random numbers.
"""

from collections.abc import Callable

from torch import Tensor
from torch.utils.checkpoint import checkpoint

from .._backends import choice, reference, streamed
from .._backends.interface import Flow, Terms
from .aggregate import aggregate
from .group import group_rows


def aggregate_custom(
    x: Tensor,
    raw: Tensor,
    flow: Flow,
    build: Callable[[Tensor], Tensor],
    terms: Terms,
    edge_weight: Tensor | None,
) -> Tensor:
    backend, rows, d = choice.resolve(x), flow.by_receiver, x.shape[1]

    def run_chunk(first: int, end: int, x: Tensor, raw: Tensor, weights: Tensor | None) -> Tensor:
        chunk = streamed.chunk_of(rows, first, end)
        values = reference.edge_raw_pairs(raw, chunk.i, chunk.j).flatten(0, 1)
        maps = build(values)
        if not isinstance(maps, Tensor) or maps.shape not in (
            (len(values), d),
            (len(values), d, d),
        ):
            got = list(maps.shape) if isinstance(maps, Tensor) else type(maps).__name__
            raise ValueError(
                f"the map function must turn {list(values.shape)} into "
                f"[{len(values)}, {d}, {d}] or [{len(values)}, {d}], not {got}"
            )
        if maps.device != x.device:
            raise ValueError(f"the map function's result is on {maps.device}, but x on {x.device}")
        weights = None if weights is None else reference.take(weights, chunk.edge)
        pairs = maps.flatten(1).unflatten(0, (end - first, 2))
        local = chunk.flow(group_rows, len(x), chunk.j)
        with choice.use_backend(backend):
            return aggregate(x, pairs, local, streamed.GIVEN, terms, None, weights)

    spans = list(streamed.spans(rows, x))
    if backend == "reference" or len(spans) <= 1:
        return run_chunk(0, rows.other.shape[0], x, raw, edge_weight)
    out = x.new_zeros(rows.size, *x.shape[1:])
    for span in spans:
        out = out + checkpoint(run_chunk, *span, x, raw, edge_weight, use_reentrant=False)
    return out
