"""Describes the sheaf of an operator's call, for a recording of the pass."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from .._backends.maps import Maps
from .._graph import Graph, edge_ends
from .._recording import GraphSheaf, HeldMaps, Pair, RawMaps, symmetric_maps
from .._tensors import cast, node_raw, pairs, sum_type

Builder = Callable[[Tensor], Tensor]


def symmetric_sheaf(
    graph: Graph, ends: Pair, flow: str, fixed_stalks: Sequence[float], **fields: Any
) -> GraphSheaf:
    """The sheaf of `symmetric_maps(ends, **fields)`, whose weights also hold for fixed stalks."""
    part = symmetric_maps(ends, **fields)
    return GraphSheaf(graph, [part], flow, fixed_stalks, part.edge_weight)


def nsd_sheaf(
    graph: Graph, u: Tensor, weight: Tensor, bias: Tensor | None, **arguments: Any
) -> GraphSheaf:
    """`symmetric_sheaf` for A = map(weight [u_i ; u_j] + bias)."""
    ends = node_raw(cast(u, sum_type(u.dtype)), weight, bias)
    return symmetric_sheaf(graph, ends, **arguments)


def held_sheaf(graph: Graph, maps: Tensor, fixed_stalks: Sequence[float]) -> GraphSheaf:
    """That of `held_nsd_layer`. Where only Aᵀ B is held, A is I."""
    if maps.dim() == 3:
        eye = torch.eye(maps.shape[1], dtype=maps.dtype, device=maps.device)
        part = HeldMaps(eye.expand_as(maps), maps)
    else:
        part = HeldMaps(*maps.unbind(1))
    return GraphSheaf(graph, [part], fixed_stalks=fixed_stalks)


def dnsd_sheaf(
    x: Tensor,
    graph: Graph,
    flow: str,
    maps: str,
    affine: Sequence[tuple[Tensor, Tensor]] | None,
    builders: tuple[Builder, Builder],
    **of_edges: Any,
) -> GraphSheaf:
    """That of `dnsd_layer`.

    Args:
        affine: the weight and the bias of each builder; None if the builders must be called.
        of_edges: `edge_weight`, `edge_attr`, `edge_linear` and `edge_type`.
    """
    flat = x.flatten(1)
    if affine is None:
        a, b, of_edges = _by_calling(builders, flat, edge_ends(graph, x, flow=flow), **of_edges)
    else:
        a, b = (node_raw(cast(flat, sum_type(x.dtype)), *weights) for weights in affine)
    return GraphSheaf(graph, [RawMaps(a, b, Maps(maps), x.shape[1], **of_edges)], flow)


def _by_calling(
    builders: tuple[Builder, Builder],
    flat: Tensor,
    ends: Tensor,
    edge_attr: Tensor | None,
    edge_linear: Pair | None,
    **others: Tensor | None,
) -> tuple[Pair, Pair, dict[str, Any]]:
    """P and Q of zeros, with the builders' results as the edges' first features."""
    both_ends = pairs(flat, *ends)
    raw = torch.cat([builder(both_ends) for builder in builders], dim=1)
    linears = torch.eye(raw.shape[1], dtype=raw.dtype, device=raw.device).chunk(2)
    if edge_attr is not None:
        raw = torch.cat([raw, edge_attr], dim=1)
    if edge_linear is not None:
        linears = tuple(torch.cat(each, dim=1) for each in zip(linears, edge_linear, strict=True))
    zeros = (raw.new_zeros(len(flat), len(linears[0])),) * 2
    return zeros, zeros, {"edge_attr": raw, "edge_linear": linears, **others}
