"""`Graph`: an edge_index, checked and sorted once."""

import contextlib
from typing import Any

import torch
from torch import Tensor

from ._backends.interface import Flow, Rows
from ._checks import check_choice, check_count, check_matches, check_tensor
from ._ops.group import group, is_symmetric

MOST = 2**31 - 2**16  # nodes or edges: indices are int32, and kernels round them up to a block


class Graph:
    """The edges of a graph, checked and grouped by each end. Accepted wherever `edge_index` is.

    A layer that is given a plain `edge_index` builds one on every call, so build it yourself when
    the graph does not change. It is an immutable copy, and takes 16 bytes per edge. Edges are kept
    as given: loops and repeats count, and nothing is symmetrised.

    Args:
        edge_index: [2, E], int64 or int32; or PyG's transposed adjacency `adj_t`, as a sparse
            tensor of ones.
        num_nodes: N; every index must be below it.
    """

    _is_share = False

    def __init__(self, edge_index: Tensor, num_nodes: int) -> None:
        check_count("num_nodes", num_nodes, least=0)
        if _is_sparse(edge_index):
            edge_index, values = _sparse_edges(edge_index, num_nodes)
            if not bool((values == 1).all()):
                raise ValueError(
                    "a Graph holds no weights, but the sparse adjacency has values other than 1"
                )
        edge_index = checked_edge_index(edge_index)
        if num_nodes > MOST or edge_index.shape[1] > MOST:
            raise ValueError(
                f"a Graph holds at most {MOST} nodes and as many edges, "
                f"not {num_nodes} nodes and {edge_index.shape[1]} edges"
            )
        with usable_in_training():
            self._adopt(group(edge_index, num_nodes))

    def _adopt(self, flow: Flow) -> None:
        self._rows = (flow.by_receiver, flow.by_sender)
        self._scales = tuple(_inverse_root_degree(rows, torch.float32) for rows in self._rows)
        # Worked out on first use. They follow from the edges alone, so they cannot go stale.
        self._symmetric: bool | None = None
        self._looped: Graph | None = None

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
        with usable_in_training():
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

    def _extend(self, x: Tensor) -> Tensor:
        """From a row for each receiver to one for each node of the flow."""
        return x

    def _known_symmetric(self) -> bool:
        """Whether every edge has its reverse as often as itself. The compiler cannot find out."""
        if self._symmetric is None and not torch.compiler.is_compiling():
            self._symmetric = self.device.type != "meta" and is_symmetric(self._flow(0))
        return bool(self._symmetric)

    def _with_loops(self) -> "Graph":
        """With one more loop at each node, after the other edges."""
        if self._looped is not None:
            return self._looped
        loops = torch.arange(self.num_nodes, device=self.device).expand(2, -1)
        looped = Graph(torch.cat([self.edge_index, loops], dim=1), self.num_nodes)
        if not torch.compiler.is_compiling():
            self._looped = looped
        return looped

    def __repr__(self) -> str:
        return (
            f"Graph(num_nodes={self.num_nodes}, num_edges={self.num_edges}, device={self.device})"
        )


def check_whole(graph: Graph) -> None:
    if graph._is_share:
        raise TypeError("this needs the whole graph; a GraphShare serves the sheaf layers' forward")


def as_graph(edge_index: Tensor | Graph, x: Tensor, shares: bool = False) -> Graph:
    """The graph over the rows of `x`. With `shares` it may be one rank's part of a graph."""
    graph = edge_index if isinstance(edge_index, Graph) else Graph(edge_index, x.shape[0])
    if not shares:
        check_whole(graph)
    if graph.num_nodes != x.shape[0]:
        raise ValueError(f"the Graph has {graph.num_nodes} nodes but x has {x.shape[0]} rows")
    if graph.device != x.device:
        raise ValueError(f"edge_index is on {graph.device} but x is on {x.device}")
    return graph


def weighted_graph(
    edge_index: Any, x: Tensor, edge_weight: Tensor | None, shares: bool = False
) -> tuple[Graph, Tensor | None]:
    """`as_graph`, and the checked weights. A sparse adjacency's values are its weights."""
    if _is_sparse(edge_index):
        if edge_weight is not None:
            raise ValueError("edge_weight cannot be given with a sparse adjacency: it has values")
        edge_index, values = _sparse_edges(edge_index, x.shape[0])
        plain = not values.requires_grad and bool((values == 1).all())
        edge_weight = None if plain else values.to(x.dtype)
    graph = as_graph(edge_index, x, shares)
    if edge_weight is not None:
        if isinstance(edge_weight, Tensor) and edge_weight.dim() == 2:
            raise ValueError(
                f"edge_weight must have shape [{graph.num_edges}], not {list(edge_weight.shape)}; "
                "edge_attr is not supported"
            )
        check_tensor("edge_weight", edge_weight, graph.num_edges)
        check_matches("edge_weight", edge_weight, "x", x)
    return graph, edge_weight


def receiver_row(flow: str) -> int:
    """The row of edge_index that receives."""
    check_choice("flow", flow, ("source_to_target", "target_to_source"))
    return 1 if flow == "source_to_target" else 0


def chosen_edges(graph: Graph, edges: Any) -> Tensor:
    """The columns `edges` (indices or a mask) of the graph's edge_index; None means all."""
    check_whole(graph)
    if edges is None:
        return graph.edge_index
    chosen = torch.as_tensor(edges, device=graph.device)
    count = graph.num_edges
    if chosen.dtype == torch.bool:
        fits = chosen.shape == (count,)
    else:
        whole = not chosen.is_floating_point() or chosen.numel() == 0
        chosen = chosen.long()
        fits = whole and chosen.dim() == 1 and bool(((chosen >= -count) & (chosen < count)).all())
    if not fits:
        raise IndexError(f"edges must be a mask of, or indices into, {count} edges, not {edges}")
    return graph.edge_index[:, chosen]


def _is_sparse(edge_index: Any) -> bool:
    return isinstance(edge_index, Tensor) and edge_index.layout != torch.strided


def _sparse_edges(adj_t: Tensor, num_nodes: int) -> tuple[Tensor, Tensor]:
    """As in PyG, adj_t[target, source] is the edge with edge_index (source, target)."""
    if adj_t.shape != (num_nodes, num_nodes):
        raise ValueError(
            f"a sparse adj_t must have shape [{num_nodes}, {num_nodes}], not {list(adj_t.shape)}"
        )
    entries = (adj_t if adj_t.is_sparse else adj_t.to_sparse_coo()).coalesce()
    return entries.indices().flip(0), entries.values()


def _inverse_root_degree(rows: Rows, dtype: torch.dtype) -> Tensor:
    return rows.degrees().clamp(min=1).to(dtype).rsqrt()


def usable_in_training() -> contextlib.AbstractContextManager[Any]:
    """Tensors made in inference mode could not be saved for a later backward pass."""
    if not torch.compiler.is_compiling() and torch.is_inference_mode_enabled():
        return torch.inference_mode(False)
    return contextlib.nullcontext()


def checked_edge_index(edge_index: Any) -> Tensor:
    if hasattr(edge_index, "as_tensor"):  # PyG's EdgeIndex
        edge_index = edge_index.as_tensor()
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
