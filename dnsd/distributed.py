"""Full-batch training of one graph across the ranks of `torch.distributed`.

Every rank runs:

    share = GraphShare(edge_index, num_nodes, flow=model.flow)
    x, y = x[share.nodes], y[share.nodes]
    loss = F.cross_entropy(model(x, share), y, reduction="sum") / num_nodes
    loss.backward()
    sum_gradients(model)
"""

from ._ranks.group import sum_gradients
from ._ranks.share import GraphShare

__all__ = ["GraphShare", "sum_gradients"]
