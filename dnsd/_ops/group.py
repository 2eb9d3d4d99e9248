"""Checks an edge_index and groups it by each end, as one op whose shapes follow from N and E."""

import torch
from torch import Tensor

from .._backends.choice import BACKENDS
from .._backends.interface import Incidence, Rows
from .._tensors import is_tracing
from .operator import define


def group_rows(keys: Tensor, others: Tensor, size: int) -> Rows:
    """Groups edges by `keys`, which it does not check. The C++ and the reference give the same
    arrays, so the chosen back end plays no part."""
    native = not is_tracing() and BACKENDS["cpp"].why_not(keys.device.type) is None
    return BACKENDS["cpp" if native else "reference"].group(keys, others, size)


def is_symmetric(incidence: Incidence) -> bool:
    """Whether every edge has its reverse as often as itself."""
    if not torch.equal(incidence.by_receiver.start, incidence.by_sender.start):
        return False
    # Grouping by the other end lists each node's neighbours in order.
    ours, theirs = (group_rows(rows.other, rows.owners(), rows.size).other for rows in incidence)
    return torch.equal(ours, theirs)


def check_range(edge_index: Tensor, num_nodes: int, first_row: int = 0) -> None:
    """Raises unless every index is a node's. These are the user's rows from `first_row` on."""
    if edge_index.numel():
        low, high = torch.stack(edge_index.aminmax()).tolist()
        if low < 0 or high >= num_nodes:
            bad = low if low < 0 else high
            row, column = (edge_index == bad).nonzero()[0].tolist()
            raise IndexOutOfRange(
                f"edge_index[{first_row + row}, {column}] is {bad}, but with {num_nodes} nodes "
                f"an index must be at least 0 and below {num_nodes}"
            )


def _run(edge_index: Tensor, num_nodes: int) -> tuple[Tensor, ...]:
    check_range(edge_index, num_nodes)
    return _group_both(edge_index, num_nodes, num_nodes)


def _run_bipartite(edge_index: Tensor, *sides: Tensor) -> tuple[Tensor, ...]:
    for row, side in enumerate(sides):
        check_range(edge_index[row : row + 1], side.shape[0], row)
    return _group_both(edge_index, sides[0].shape[0], sides[1].shape[0])


def _group_both(edge_index: Tensor, firsts: int, seconds: int) -> tuple[Tensor, ...]:
    first, second = edge_index.unbind()
    return (*group_rows(first, second, firsts), *group_rows(second, first, seconds))


class IndexOutOfRange(IndexError, ValueError):
    """An IndexError as in PyG, and a ValueError like every other bad argument."""


def _fake(edge_index: Tensor, firsts: int, seconds: int | None = None) -> tuple[Tensor, ...]:
    edges = edge_index.shape[1]
    seconds = firsts if seconds is None else seconds
    sizes = (firsts + 1, edges, edges, seconds + 1, edges, edges)
    return tuple(edge_index.new_empty(size, dtype=torch.int32) for size in sizes)


_ROWS = "(Tensor, Tensor, Tensor, Tensor, Tensor, Tensor)"
_OP = define("group", f"(Tensor edge_index, SymInt num_nodes) -> {_ROWS}", _run, _fake)
# torch.jit.trace would fix an op's number of nodes, so there a tensor's length stands for it.
_TRACED_OP = define(
    "group_like",
    f"(Tensor edge_index, Tensor nodes) -> {_ROWS}",
    lambda edge_index, nodes: _run(edge_index, nodes.shape[0]),
    lambda edge_index, nodes: _fake(edge_index, nodes.shape[0]),
)
_BIPARTITE_OP = define(
    "group_bipartite",
    f"(Tensor edge_index, Tensor firsts, Tensor seconds) -> {_ROWS}",
    _run_bipartite,
    lambda edge_index, firsts, seconds: _fake(edge_index, firsts.shape[0], seconds.shape[0]),
)


def group_bipartite(edge_index: Tensor, sizes: tuple[int, int]) -> tuple[Rows, Rows]:
    """The edges grouped by each row of edge_index, which numbers that many nodes."""
    arrays = _BIPARTITE_OP(edge_index, *(edge_index.new_zeros(size, 0) for size in sizes))
    return Rows(*arrays[:3]), Rows(*arrays[3:])


def group(edge_index: Tensor, num_nodes: int) -> Incidence:
    """The checked edges, grouped by each end, with edge_index[0] as the receivers."""
    if torch.jit.is_tracing():
        arrays = _TRACED_OP(edge_index, edge_index.new_zeros(num_nodes))
    else:
        arrays = _OP(edge_index, num_nodes)
    return Incidence(Rows(*arrays[:3]), Rows(*arrays[3:]))
