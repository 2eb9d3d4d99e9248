"""PyG's `GATConv` on dnsd's operators. On a GPU its own sums are atomic, so that a seed would not
repeat, and it waits for the host to drop the loops."""

from typing import TYPE_CHECKING

import torch
from torch import Tensor, nn

from .. import ops
from .._parts import hook_tables, is_plain
from .._tensors import cast, sum_type

if TYPE_CHECKING:
    from torch_geometric.nn import GATConv

UNHEARD = -1e30  # a score whose edge gets no weight


def is_fusable(conv: nn.Module) -> bool:
    """Whether it is PyG's own layer, in the form that `GAT` builds, and has no hook."""
    from torch_geometric.nn import GATConv

    if type(conv) is not GATConv or not is_plain(conv, GATConv) or any(hook_tables(conv)):
        return False
    is_bare = conv.lin_edge is None and conv.res is None and not conv.dropout
    is_whole = conv.lin is not None and conv.bias is not None
    is_usual = (conv.flow, conv.aggr) == ("source_to_target", "add")
    return bool(is_bare and is_whole and is_usual and conv.concat and conv.add_self_loops)


def attend(conv: "GATConv", x: Tensor, graph: ops.Graph) -> Tensor:
    """conv(x, edge_index). As there, one loop stands in for however many a node has."""
    projected = conv.lin(x)
    h = cast(projected, sum_type(projected.dtype)).unflatten(1, (conv.heads, conv.out_channels))
    scores = (h * conv.att_dst).sum(2), (h * conv.att_src).sum(2)
    senders, receivers = graph.edge_index
    of_edges = h.new_zeros(graph.num_edges + graph.num_nodes, conv.heads)
    of_edges[: graph.num_edges].masked_fill_((senders == receivers).unsqueeze(1), UNHEARD)

    looped = graph.with_loops()
    weights = ops.edge_softmax(looped, scores, of_edges, negative_slope=conv.negative_slope)
    heads = [
        ops.aggregate(state, looped, maps="identity", edge_weight=weight)
        for state, weight in zip(h.split(1, dim=1), weights.unbind(1), strict=True)
    ]
    return cast(torch.cat(heads, dim=1).flatten(1) + conv.bias, projected.dtype)
