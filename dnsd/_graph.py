"""`Graph`: an edge_index, checked and sorted once."""

import contextlib
from typing import Any

import torch
from torch import Tensor

from ._backends.interface import Flow, Rows
from ._checks import check_count
from ._ops.group import group

MOST = 2**31 - 2**16  # nodes or edges: indices are int32, and kernels round them up to a block


class Graph:
    """The edges of a graph, checked and grouped by each end. Accepted wherever `edge_index` is.

    A layer that is given a plain `edge_index` builds one on every call, so build it yourself when
    the graph does not change. It is an immutable copy, and takes 16 bytes per edge. Edges are kept
    as given: loops and repeats count, and nothing is symmetrised.

    Args:
        edge_index: [2, E], int64 or int32.
        num_nodes: N; every index must be below it.
    """

    def __init__(self, edge_index: Tensor, num_nodes: int) -> None:
        check_count("num_nodes", num_nodes, least=0)
        edge_index = _checked(edge_index)
        if num_nodes > MOST or edge_index.shape[1] > MOST:
            raise ValueError(
                f"a Graph holds at most {MOST} nodes and as many edges, "
                f"not {num_nodes} nodes and {edge_index.shape[1]} edges"
            )
        with _usable_in_training():
            self._adopt(group(edge_index, num_nodes))

    def _adopt(self, flow: Flow) -> None:
        self._rows = (flow.by_receiver, flow.by_sender)
        self._scales = tuple(_inverse_root_degree(rows, torch.float32) for rows in self._rows)

    @property
    def num_nodes(self) -> int:
        return self._rows[0].size

    @property
    def num_edges(self) -> int:
        return self._rows[0].other.shape[0]

    @property
    def device(self) -> torch.device:
        return self._rows[0].start.device

    @property
    def edge_index(self) -> Tensor:
        """A new [2, E] int64 tensor with the edges in their original order."""
        rows = self._rows[0]
        grouped = torch.stack([rows.owners(), rows.other]).long()
        return torch.empty_like(grouped).index_copy(1, rows.edge.long(), grouped)

    def to(self, device: torch.device | str | int) -> "Graph":
        """The same graph on `device`."""
        moved = Graph.__new__(Graph)
        with _usable_in_training():
            tensors = self._flow(0).tensors()
            moved._adopt(Flow.of(*(tensor.to(torch.device(device)) for tensor in tensors)))
        return moved

    def _flow(self, receiver_row: int) -> Flow:
        """The flow in which edge_index[receiver_row] receives."""
        return Flow(self._rows[receiver_row], self._rows[1 - receiver_row])

    def _scale(self, row: int, dtype: torch.dtype) -> Tensor:
        """max(1, times a node occurs in edge_index[row])^(-1/2), in float32 or better."""
        if dtype == torch.float64:
            return _inverse_root_degree(self._rows[row], dtype)
        return self._scales[row]

    def __repr__(self) -> str:
        return f"Graph(num_nodes={self.num_nodes}, num_edges={self.num_edges}, device={self.device})"


def as_graph(edge_index: Tensor | Graph, x: Tensor) -> Graph:
    """The graph over the rows of `x`."""
    graph = edge_index if isinstance(edge_index, Graph) else Graph(edge_index, x.shape[0])
    if graph.num_nodes != x.shape[0]:
        raise ValueError(f"the Graph has {graph.num_nodes} nodes but x has {x.shape[0]} rows")
    if graph.device != x.device:
        raise ValueError(f"edge_index is on {graph.device} but x is on {x.device}")
    return graph


def _inverse_root_degree(rows: Rows, dtype: torch.dtype) -> Tensor:
    return rows.degrees().clamp(min=1).to(dtype).rsqrt()


def _usable_in_training() -> contextlib.AbstractContextManager[Any]:
    """Tensors made in inference mode could not be saved for a later backward pass."""
    if not torch.compiler.is_compiling() and torch.is_inference_mode_enabled():
        return torch.inference_mode(False)
    return contextlib.nullcontext()


def _checked(edge_index: Any) -> Tensor:
    if not isinstance(edge_index, Tensor):
        raise TypeError(f"edge_index must be a tensor, not {type(edge_index).__name__}")
    if edge_index.dtype not in (torch.int64, torch.int32):
        raise TypeError(f"edge_index must be int64 or int32, not {edge_index.dtype}")
    if edge_index.dim() != 2 or edge_index.shape[0] != 2:
        transposed = edge_index.dim() == 2 and edge_index.shape[1] == 2
        raise ValueError(
            f"edge_index must have shape [2, E], not {list(edge_index.shape)}"
            + ("; pass edge_index.t()" if transposed else "")
        )
    return edge_index
