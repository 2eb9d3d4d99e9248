"""Edges between two sets of nodes, as PyG's `HeteroConv` and sampled blocks have them."""

import torch
from torch import Tensor

from ._backends.interface import Incidence, Rows
from ._checks import check_matches
from ._graph import (
    Graph,
    check_edges,
    check_size,
    checked_edge_index,
    inverse_root_degree,
    is_sparse,
    receiver_row,
    sparse_weights,
    usable_in_training,
)
from ._ops.group import group_bipartite
from ._tensors import sum_type


class Bipartite:
    """Row k of `edge_index` numbers `sizes[k]` nodes. Kernels see the receivers, then the senders,
    as one set."""

    def __init__(self, edge_index: Tensor, sizes: tuple[int, int]) -> None:
        edge_index = checked_edge_index(edge_index)
        self.sizes = sizes
        self.num_edges = edge_index.shape[1]
        self.device = edge_index.device
        check_size(sizes[0] + sizes[1], self.num_edges)
        with usable_in_training():
            self._rows = group_bipartite(edge_index, sizes)

    def _ends(self, flow: str) -> tuple[Rows, Rows]:
        """The edges by their receivers and by their senders, each numbered within its own set."""
        return self._rows[receiver_row(flow)], self._rows[1 - receiver_row(flow)]

    def _incidence(self, flow: str) -> Incidence:
        receivers, senders = self._ends(flow)
        starts = torch.cat([torch.zeros_like(receivers.start[1:]), senders.start])
        by_receiver = Rows(receivers.start, receivers.other + receivers.size, receivers.edge)
        return Incidence(by_receiver, Rows(starts, senders.other, senders.edge))

    def _scale(self, flow: str, dtype: torch.dtype) -> Tensor:
        """As for a `Graph`, from the edges that receivers receive and that senders send."""
        return torch.cat([inverse_root_degree(rows, sum_type(dtype)) for rows in self._ends(flow)])


def bipartite_graph(
    edge_index: Tensor | Graph | Bipartite,
    x: tuple[Tensor, Tensor],
    edge_weight: Tensor | None = None,
) -> tuple[Bipartite, Tensor | None]:
    """`weighted_graph` for a pair of states, where `edge_index[k]` numbers the rows of `x[k]`.

    `DNSDConv` and `dnsd_layer` take the result in place of `edge_index`.
    """
    if len(x) != 2 or not (isinstance(x[0], Tensor) and isinstance(x[1], Tensor)):
        kinds = ", ".join(type(part).__name__ for part in x)
        raise TypeError(f"bipartite input must be two tensors (x_src, x_dst), not ({kinds})")
    check_matches("x[1]", x[1], "x[0]", x[0])
    sizes = x[0].shape[0], x[1].shape[0]
    if isinstance(edge_index, Graph):
        if edge_index._is_share:
            raise TypeError("bipartite input needs the whole graph, not a GraphShare")
        edge_index = edge_index.edge_index
    elif is_sparse(edge_index):
        edge_index, edge_weight = sparse_weights(edge_index, sizes[::-1], x[0], edge_weight)
    graph = edge_index if isinstance(edge_index, Bipartite) else Bipartite(edge_index, sizes)
    if graph.sizes != sizes:
        raise ValueError(f"the graph has {graph.sizes} nodes but x has {sizes} rows")
    check_edges(graph, x[0], edge_weight)
    return graph, edge_weight
