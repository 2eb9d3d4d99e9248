"""Sums of flat features [N, c] over the nodes that send to each. `edge_index[1]` receives."""

import torch
from torch import Tensor

from .. import ops


def neighbour_sum(h: Tensor, graph: ops.Graph) -> Tensor:
    """The sum of the senders' rows, for each node."""
    return ops.aggregate(h.unsqueeze(1), graph, maps="identity").squeeze(1)


def neighbour_mean(h: Tensor, graph: ops.Graph) -> Tensor:
    """The mean of the senders' rows, and zero for a node that has none."""
    wide = h.to(torch.promote_types(h.dtype, torch.float32))  # a hub's sum overflows a half type
    counts = ops.weighted_degree(graph, h.shape[0]).to(wide.dtype).clamp(min=1)
    sums = neighbour_sum(wide, graph).unsqueeze(1)
    return ops.apply_node_maps(sums, 1 / counts.unsqueeze(1), tanh=False).squeeze(1).to(h.dtype)
