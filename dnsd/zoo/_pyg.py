"""PyG's own layers, on a `Graph` and with the fused sum over neighbours. Importing PyG takes
seconds, so this file is imported when a model needs it."""

from typing import Any

import torch
from torch import Tensor
from torch_geometric import nn as pyg

from .. import ops
from ._neighbours import neighbour_mean, neighbour_sum


class SAGEConv(pyg.SAGEConv):
    """PyG's `SAGEConv`, which takes a `Graph`, and with its default options sparse features."""

    def forward(self, x: Tensor, graph: ops.Graph) -> Tensor:
        if x.layout == torch.strided:
            return super().forward(x, graph)
        # The mean of sparse rows would be dense and as wide, so the weights come first.
        heard = neighbour_mean(ops.sparse_linear(x, self.lin_l.weight), graph)
        return heard + self.lin_l.bias + ops.sparse_linear(x, self.lin_r.weight)

    def propagate(self, graph: ops.Graph, x: tuple[Tensor, Tensor], size: None) -> Tensor:
        return neighbour_mean(x[0], graph)


class GraphSAGE(pyg.GraphSAGE):
    """PyG's `GraphSAGE`, which takes a `Graph`."""

    def init_conv(self, in_channels: int, out_channels: int, **options: Any) -> SAGEConv:
        return SAGEConv(in_channels, out_channels, **options)


class GCNConv(pyg.GCNConv):
    """PyG's `GCNConv`, which takes a `Graph` and each node's number of loops, [N, 1], in place of
    `edge_index`. As in PyG, one loop stands in for however many a node has. The features may be
    a sparse tensor."""

    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__(in_channels, out_channels, normalize=False)

    def forward(self, x: Tensor, edges: tuple[ops.Graph, Tensor]) -> Tensor:
        if x.layout == torch.strided:
            return super().forward(x, edges)
        return self.propagate(edges, ops.sparse_linear(x, self.lin.weight), None) + self.bias

    def propagate(self, edges: tuple[ops.Graph, Tensor], x: Tensor, edge_weight: None) -> Tensor:
        graph, loops = edges
        degree = ops.weighted_degree(graph, x.shape[0])[:, None] + 1 - loops
        r = degree.to(loops.dtype).rsqrt()
        total = neighbour_sum(r * x, graph) + (1 - loops) * r * x
        return (r * total).to(x.dtype)
