"""Sums over a node's edges that are special cases of the aggregate."""

import torch
from torch import Tensor

from .._backends.interface import ADJACENCY, OWN, Flow, Maps
from .aggregate import aggregate

SATURATED = 20.0  # for P and Q: tanh(P + Q) is then exactly 1 in every precision


def degree(raw: Tensor, d: int, flow: Flow, maps: Maps, edge_weight: Tensor | None) -> Tensor:
    """D_i = Σ_e w_e Aᵀ A: [receivers, d, d], or [receivers, d] for diagonal maps."""
    nodes = flow.by_sender.size
    if maps.family == "diagonal":
        ones = raw.new_ones(nodes, d, 1)
        return aggregate(ones, raw, flow, maps, OWN, None, edge_weight).squeeze(2)
    eye = torch.eye(d, dtype=raw.dtype, device=raw.device).repeat(nodes, 1, 1)
    return aggregate(eye, raw, flow, maps, OWN, None, edge_weight)


def neighbour_sum(x: Tensor, flow: Flow, edge_weight: Tensor | None) -> Tensor:
    """Σ_e w_e X_j"""
    raw = x.new_full((x.shape[0], 4, x.shape[1]), SATURATED)
    return aggregate(x, raw, flow, Maps("diagonal"), ADJACENCY, None, edge_weight)


def weight_sum(
    like: Tensor, flow: Flow, edge_weight: Tensor | None, gates: Tensor | None = None
) -> Tensor:
    """Σ_e w_e, [receivers, 1]. `gates` [N, 4, 1] are the last raw values of gated maps."""
    if edge_weight is None and gates is None:
        return flow.by_receiver.degrees().to(like.dtype).unsqueeze(1)
    ones = like.new_ones(flow.by_sender.size, 1, 1)
    if gates is None:
        return neighbour_sum(ones, flow, edge_weight).squeeze(2)
    # At d = 1 a Cayley map has no parameters, and is 1.
    maps = Maps("cayley", gated=True)
    return aggregate(ones, gates, flow, maps, ADJACENCY, None, edge_weight).squeeze(2)
