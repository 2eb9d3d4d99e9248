"""PyG's `GATConv` on dnsd's operators, for training and predicting on a GPU. There its own sums
are atomic, so that a seed would not repeat, and it waits for the host to drop the loops."""

from typing import TYPE_CHECKING, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .. import ops
from .._parts import hook_tables, is_plain
from .._tensors import cast, sum_type

if TYPE_CHECKING:
    from torch_geometric.nn import GATConv

MASKED_SCORE = -1e30  # the softmax gives its edge no weight


class Edges(NamedTuple):
    """A graph as `attend` takes it. Only dnsd's training and predicting pass one. A user who
    calls the model gets PyG's layer, with its second derivatives."""

    graph: ops.Graph
    is_loop: Tensor  # [E + N, 1], for the edges of `graph.with_loops()`; False for the new ones

    @classmethod
    def of(cls, graph: ops.Graph) -> "Edges":
        senders, receivers = graph.edge_index
        return cls(graph, F.pad(senders == receivers, (0, graph.num_nodes)).unsqueeze(1))


def is_fusable(conv: nn.Module) -> bool:
    """Whether it is PyG's own layer, in the form that `GAT` builds, and has no hook."""
    from torch_geometric.nn import GATConv

    if type(conv) is not GATConv or not is_plain(conv, GATConv) or any(hook_tables(conv)):
        return False
    is_bare = conv.lin_edge is None and conv.res is None and not (conv.dropout or conv.explain)
    is_whole = conv.lin is not None and conv.bias is not None
    is_usual = (conv.flow, conv.aggr) == ("source_to_target", "add")
    return bool(is_bare and is_whole and is_usual and conv.concat and conv.add_self_loops)


def attend(conv: "GATConv", x: Tensor, edges: Edges) -> Tensor:
    """conv(x, edge_index). As there, one loop stands in for however many a node has."""
    projected = conv.lin(x)
    h = cast(projected, sum_type(projected.dtype)).unflatten(1, (conv.heads, conv.out_channels))
    scores = (h * conv.att_dst).sum(2), (h * conv.att_src).sum(2)
    looped = edges.graph.with_loops()
    of_edges = h.new_zeros(looped.num_edges, conv.heads).masked_fill_(edges.is_loop, MASKED_SCORE)
    weights = ops.edge_softmax(looped, scores, of_edges, negative_slope=conv.negative_slope)
    heads = [
        ops.aggregate(state, looped, maps="identity", edge_weight=weight)
        for state, weight in zip(h.split(1, dim=1), weights.unbind(1), strict=True)
    ]
    return cast(torch.cat(heads, dim=1).flatten(1) + conv.bias, projected.dtype)
