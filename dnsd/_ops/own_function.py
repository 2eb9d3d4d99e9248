"""A user's own function of each edge, summed or not, with memory for a chunk of edges alone."""

import functools
from collections.abc import Callable, Sequence

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from .._backends import choice
from .._checks import check_count, check_tensor
from .._tensors import (
    AutogradContext,
    add_into,
    add_up,
    cast,
    is_tracing,
    shrinking_spans,
    sum_type,
    take,
)
from .ends import AnyGraph, checked_ends
from .later import on_this_backend

Tensors = Tensor | Sequence[Tensor]
# In the widest rows of one chunk. On a CPU, the function's tensors should stay in the last cache.
CHUNK_NUMBERS = {"cpu": 2**18, "cuda": 2**24}


def aggregate_function(
    function: Callable[..., Tensor],
    edge_index: AnyGraph,
    receivers: Tensors,
    senders: Tensors,
    edges: Tensors = (),
    *,
    edge_weight: Tensor | None = None,
    chunk_size: int | None = None,
    flow: str = "source_to_target",
) -> Tensor:
    """Sums your own function of each edge over the edges that a node receives::

        out_i = Σ_e w_e function(*receivers' rows i, *senders' rows j, *edges' rows e)

    The function is called on chunks of edges, and again in the backward pass with the same random
    numbers, so nothing is kept for each edge. It must treat each row on its own, and return one
    tensor [n, ...]. Whatever it holds, such as a module's parameters, gets its gradient. On the
    `reference` back end it is called once, on all edges.

    Args:
        edge_index: or a `bipartite_graph`, for receivers and senders that are two sets.
        receivers: a tensor or several, each with a row for every node. They may be of any type.
        senders: the same. Each of the two needs at least one.
        edges: tensors with a row for every edge.
        chunk_size: in edges. By default it follows from the widest of those tensors, so lower it
            for a function that makes much wider ones.
    """
    arguments = function, edge_index, receivers, senders, edges, edge_weight, chunk_size, flow
    return _run(*arguments, sums=True)


def edge_values(
    function: Callable[..., Tensor],
    edge_index: AnyGraph,
    receivers: Tensors,
    senders: Tensors,
    edges: Tensors = (),
    *,
    chunk_size: int | None = None,
    flow: str = "source_to_target",
) -> Tensor:
    """Computes your own function of each edge, in the edges' order::

        out_e = function(*receivers' rows i, *senders' rows j, *edges' rows e)

    It is `aggregate_function` without the sum, so only its result takes memory for each edge.
    """
    return _run(function, edge_index, receivers, senders, edges, None, chunk_size, flow, sums=False)


def _run(
    function: Callable[..., Tensor],
    edge_index: AnyGraph,
    receivers: Tensors,
    senders: Tensors,
    edges: Tensors,
    edge_weight: Tensor | None,
    chunk_size: int | None,
    flow: str,
    sums: bool,
) -> Tensor:
    """Each result is added into the row of its receiver if it `sums`, and else of its edge."""
    if not callable(function):
        raise TypeError(f"function must be callable, not {type(function).__name__}")
    receivers, senders = _checked("receivers", receivers), _checked("senders", senders)
    like = receivers[0] if edge_weight is None else _rows_like(receivers[0], edge_weight)
    ends = checked_ends(edge_index, like, _rows_like(senders[0], like), edge_weight, flow)
    rows, count = ends.incidence.by_receiver, ends.graph.num_edges
    edges = _checked("edges", edges, count)
    of_nodes = [*receivers, *[ends.of_senders(tensor) for tensor in senders]]
    given = [*[tensor.contiguous() for tensor in of_nodes], *edges]  # strided rows are slow to take
    if any(tensor.device != like.device for tensor in given):
        raise ValueError(f"the receivers, senders and edges must all be on {like.device}")
    if chunk_size is None:
        widest = max([tensor.shape[1:].numel() for tensor in given])
        chunk_size = (
            CHUNK_NUMBERS.get(like.device.type, CHUNK_NUMBERS["cpu"]) // max(widest, 16) + 1
        )
    check_count("chunk_size", chunk_size)

    i = rows.owners()
    indices = [i] * len(receivers) + [rows.other] * len(senders) + [rows.edge] * len(edges)
    if ends.edge_weight is not None:
        given, indices = [*given, ends.edge_weight], [*indices, rows.edge]
    messages_of = functools.partial(_messages, function, ends.edge_weight is not None)
    targets, size = (i, rows.size) if sums else (rows.edge, count)
    backend = choice.resolve(like)
    choice.record(backend)
    if backend == "reference" or count <= chunk_size or torch.jit.is_tracing():
        messages = messages_of(*map(take, given, indices))
        return cast(add_up(cast(messages, sum_type(messages.dtype)), targets, size), messages.dtype)
    if is_tracing():  # the compiler unrolls the loop, so its chunks must be few
        chunk_size = max(chunk_size, rows.size // 2, count // 16 + 1)
    return _sum_in_chunks(messages_of, given, indices, targets, size, chunk_size)


def _checked(name: str, tensors: Tensors, rows: int | None = None) -> list[Tensor]:
    """As a list. All must have that many rows; or there must be some, with as many as the first."""
    listed = list(tensors) if isinstance(tensors, (tuple, list)) else [tensors]
    if rows is None and not listed:
        raise ValueError(f"{name} needs at least one tensor, whose rows count the nodes")
    checked: list[Tensor] = []
    for tensor in listed:
        if not isinstance(tensor, Tensor) or tensor.layout != torch.strided or tensor.dim() == 0:
            raise TypeError(f"{name} must be dense tensors with rows, not {tensor!r}")
        rows = tensor.shape[0] if rows is None else rows
        if tensor.shape[0] != rows:
            raise ValueError(f"each of {name} must have {rows} rows, not {tensor.shape[0]}")
        checked.append(tensor)
    return checked


def _rows_like(rows: Tensor, like: object) -> Tensor:
    """An empty stand-in for `rows`, in the type of `like` if that is a tensor."""
    return rows.new_empty(rows.shape[0], 0, dtype=like.dtype if isinstance(like, Tensor) else None)


def _messages(function: Callable[..., Tensor], is_weighted: bool, *rows: Tensor) -> Tensor:
    """The function's checked result. If `is_weighted`, the last of the rows are its weights."""
    messages = function(*(rows[:-1] if is_weighted else rows))
    if not isinstance(messages, Tensor):
        raise TypeError(f"the function must return one tensor, not a {type(messages).__name__}")
    others = ["..."] * (messages.dim() - 1)
    check_tensor("the function's result", messages, rows[0].shape[0], *others)
    return rows[-1].view(-1, *[1] * len(others)) * messages if is_weighted else messages


def _sum_in_chunks(
    messages_of: Callable[..., Tensor],
    given: Sequence[Tensor],
    indices: Sequence[Tensor],
    targets: Tensor,
    size: int,
    chunk_size: int,
) -> Tensor:
    """Each chunk hands the tensors on to the next. So their gradients come back through all chunks
    as one running sum, and a chunk costs no pass over the nodes."""

    def run_chunk(span: slice, *tensors: Tensor) -> tuple[Tensor, ...]:
        chunks = [index[span] for index in indices]
        if is_tracing():
            return (messages_of(*map(take, tensors, chunks)),)
        handed_on, rows = zip(*map(_TakeAndHandOn.apply, tensors, chunks), strict=True)
        return messages_of(*rows), *handed_on

    out = None
    for span in shrinking_spans(targets.shape[0], chunk_size):
        messages, *handed_on = checkpoint(
            on_this_backend(run_chunk), span, *given, use_reentrant=False
        )
        given = handed_on or given
        if out is None:
            out = messages.new_zeros(size, *messages.shape[1:], dtype=sum_type(messages.dtype))
        summands = cast(messages, out.dtype), targets[span]
        out = out + add_up(*summands, size) if is_tracing() else _AddInto.apply(out, *summands)
    assert out is not None
    return cast(out, messages.dtype)


class _TakeAndHandOn(torch.autograd.Function):
    """The tensor itself, and its rows `index`."""

    @staticmethod
    def forward(ctx: AutogradContext, tensor: Tensor, index: Tensor) -> tuple[Tensor, Tensor]:
        ctx.index, ctx.size = index, tensor.shape[0]
        ctx.set_materialize_grads(False)
        return tensor.detach(), take(tensor, index)

    @staticmethod
    def backward(
        ctx: AutogradContext, total: Tensor | None, grad: Tensor | None
    ) -> tuple[Tensor | None, None]:
        if grad is None:
            return total, None
        if total is None:
            total = grad.new_zeros(ctx.size, *grad.shape[1:])
        return add_into(total, grad, ctx.index), None


class _AddInto(torch.autograd.Function):
    """`add_into`, which unlike torch's own does not save the values."""

    @staticmethod
    def forward(ctx: AutogradContext, out: Tensor, values: Tensor, index: Tensor) -> Tensor:
        ctx.index = index
        ctx.mark_dirty(out)
        return add_into(out, values, index)

    @staticmethod
    def backward(ctx: AutogradContext, grad: Tensor) -> tuple[Tensor, Tensor, None]:
        return grad, take(grad, ctx.index), None
