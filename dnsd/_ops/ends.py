"""A call's receivers and senders, which are one set of nodes or two, as the kernels number them."""

from typing import NamedTuple

import torch
from torch import Tensor

from .._backends.interface import Incidence, with_rows
from .._bipartite import Bipartite, bipartite_graph
from .._graph import Graph, receiver_row, weighted_graph

Pair = tuple[Tensor, Tensor]
AnyGraph = Tensor | Graph | Bipartite


class Ends(NamedTuple):
    """A checked graph with a direction. The kernels see two sets as one, receivers first."""

    graph: Graph | Bipartite
    edge_weight: Tensor | None
    incidence: Incidence

    def of_receivers(self, rows: Tensor) -> Tensor:
        """From a row for each receiver to one for each of the kernels' nodes."""
        if isinstance(self.graph, Graph):
            return self.graph.extend(rows)
        return with_rows(rows, self.incidence.by_sender.size)

    def of_senders(self, rows: Tensor) -> Tensor:
        """The same, from a row for each sender."""
        if isinstance(self.graph, Graph):
            return self.graph.extend(rows)
        return torch.cat([rows.new_zeros(self.incidence.by_receiver.size, *rows.shape[1:]), rows])

    def raw_of_one_map(self, p: Tensor, q: Tensor) -> Tensor:
        """An `Aggregate`'s raw values, where A and B are both map(P_i + Q_j)."""
        if isinstance(self.graph, Graph):
            return self.graph.extend(torch.stack([p, p, q, q], dim=1))
        all_p, all_q = self.of_receivers(p), self.of_senders(q)
        return torch.stack([all_p, all_p, all_q, all_q], dim=1)


def checked_ends(
    edge_index: AnyGraph, receivers: Tensor, senders: Tensor, edge_weight: Tensor | None, flow: str
) -> Ends:
    """The graph between those two tensors' rows, which are two sets only for a `Bipartite`."""
    graph: Graph | Bipartite
    if isinstance(edge_index, Bipartite):
        by_row = (senders, receivers) if receiver_row(flow) else (receivers, senders)
        graph, edge_weight = bipartite_graph(edge_index, by_row, edge_weight)
    else:
        if senders.shape[0] != receivers.shape[0]:
            raise ValueError(
                f"the receivers have {receivers.shape[0]} rows and the senders {senders.shape[0]}; "
                "two sets of nodes need a bipartite_graph"
            )
        graph, edge_weight = weighted_graph(edge_index, receivers, edge_weight)
    return Ends(graph, edge_weight, graph._incidence(flow))
