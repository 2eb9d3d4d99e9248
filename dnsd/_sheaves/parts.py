"""One part of a described sheaf on its graph: the maps of chosen edges, and sums over all."""

from __future__ import annotations

import dataclasses
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from .. import ops
from .._backends import noise
from .._ops.stages import hidden_weights
from .._recording import HeldMaps, Pair, RawMaps
from .._tensors import cast, shrinking_spans, sum_type, take, without_autocast

CHUNK_NUMBERS = 2**20  # in the maps or the states of one chunk of edges
OPPOSITE = {"source_to_target": "target_to_source", "target_to_source": "source_to_target"}


class EdgeMaps(NamedTuple):
    """Those of n edges."""

    a: Tensor  # [n, d, d], or diagonals [n, d]
    b: Tensor
    weight: Tensor  # [n, 1], or one for each row of the maps, [n, d]


def chunks_of(edges: Tensor, numbers_per_edge: int) -> list[Tensor]:
    """The edges in pieces that take little memory. There is at least one, even if it is empty."""
    spans = shrinking_spans(len(edges), CHUNK_NUMBERS // max(numbers_per_edge, 1) + 1)
    return [edges[span] for span in spans] or [edges]


class Part:
    """The maps on some of a state's stalks.

    Args:
        ends: the receivers and the senders of the graph's edges, [2, E].
    """

    def __init__(self, maps: RawMaps | HeldMaps, graph: ops.Graph, ends: Tensor, flow: str) -> None:
        self._maps = maps
        self._graph = graph
        self._ends = ends
        self._flow = flow
        first = maps.first_stalk if isinstance(maps, RawMaps) else 0
        self.num_stalks = maps.num_stalks if isinstance(maps, RawMaps) else maps.a.shape[1]
        self.stalks = slice(first, first + self.num_stalks)

    def of_edges(self, edges: Tensor) -> EdgeMaps:
        """The maps of the edges with those numbers, in float32 or better."""
        maps = self._maps
        if isinstance(maps, HeldMaps):
            a, b = (cast(take(held, edges), sum_type(held.dtype)) for held in (maps.a, maps.b))
            weight = a.new_ones(len(edges), 1)
        else:
            with without_autocast(edges):
                a, b, weight = self._built(maps, edges)
        if maps.edge_weight is not None:
            weight = weight * cast(take(maps.edge_weight, edges), a.dtype).unsqueeze(1)
        return EdgeMaps(a, b, weight)

    def _built(self, maps: RawMaps, edges: Tensor) -> EdgeMaps:
        raw = self._raw_values(maps, edges)
        weight = raw.new_ones(len(edges), 1)
        if callable(maps.maps):
            built = maps.maps(raw.flatten(0, 1))
        else:
            has_tanh = maps.tanh and maps.draw is None
            built = maps.maps.build(raw.flatten(0, 1), maps.num_stalks, tanh=has_tanh)
            if maps.maps.gated:
                weight = maps.maps.gate(*raw.unbind(1)).unsqueeze(1)
        if maps.stalk_weight is not None:
            weight = weight * cast(take(maps.stalk_weight, edges), raw.dtype)
        a, b = built.unflatten(0, (len(edges), 2)).unbind(1)
        return EdgeMaps(a, b, weight)

    def _raw_values(self, maps: RawMaps, edges: Tensor) -> Tensor:
        """What the family takes for A and for B, [n, 2, width]."""
        receivers, senders = self._ends[:, edges]
        wide = sum_type(maps.a[0].dtype)
        sides = []
        for side, (p, q) in enumerate((maps.a, maps.b)):
            raw = cast(take(p, receivers), wide) + cast(take(q, senders), wide)
            if maps.edge_linear is not None:
                raw = raw + _edge_terms(maps, cast(maps.edge_linear[side], wide), edges)
            sides.append(raw)
        raw = torch.stack(sides, dim=1)
        if maps.draw is not None:
            reverses = take(self._graph.reverse_edges(), edges).long()
            return noise.drawn(raw, maps.draw.seed, edges, reverses)
        hidden = _hidden_layer(maps, wide)
        return raw if hidden is None else F.linear(raw.relu(), *hidden)

    def for_sums(self) -> Part:
        """The same part in the form that `cross` takes, which is in float64 if it can be."""
        maps = self._maps
        # A user's function for the maps may hold float32 weights, so its values keep their type.
        if isinstance(maps, RawMaps) and not callable(maps.maps):
            maps = _in_float64(maps)
        # `ops.aggregate` takes no draw, so random maps are drawn once and held.
        if isinstance(maps, RawMaps) and maps.draw is not None:
            drawn = Part(maps, self._graph, self._ends, self._flow)
            every_edge = torch.arange(self._graph.num_edges, device=self._graph.device)
            pieces = map(drawn.of_edges, chunks_of(every_edge, 2 * self.num_stalks**2))
            a, b, weight = map(torch.cat, zip(*pieces, strict=True))
            maps = HeldMaps(a, b, weight[:, 0])
        if isinstance(maps, HeldMaps):
            maps = HeldMaps(maps.a.double(), maps.b.double(), cast(maps.edge_weight, torch.float64))
        return Part(maps, self._graph, self._ends, self._flow)

    def cross(self, x: Tensor) -> Tensor:
        """Σ_e w_e Aᵀ B X_j into each receiver, plus Σ_e w_e Bᵀ A X_i into each sender."""
        maps, graph = self._maps, self._graph
        if isinstance(maps, HeldMaps):
            weight, flow = maps.edge_weight, self._flow
            along = ops.aggregate_maps(x, graph, maps.a, maps.b, edge_weight=weight, flow=flow)
            flow = OPPOSITE[flow]
            against = ops.aggregate_maps(x, graph, maps.b, maps.a, edge_weight=weight, flow=flow)
            return along.add_(against)
        along = _aggregate(x, graph, maps, self._flow)
        return along.add_(_aggregate(x, graph, _seen_from_the_sender(maps), OPPOSITE[self._flow]))


def _edge_terms(maps: RawMaps, linear: Tensor, edges: Tensor) -> Tensor:
    """What those edges' features and types add to a map's raw values, [n, width]."""
    terms = linear.new_zeros(len(edges), len(linear))
    edge_dim = 0 if maps.edge_attr is None else maps.edge_attr.shape[1]
    if maps.edge_attr is not None:
        terms = terms + cast(take(maps.edge_attr, edges), linear.dtype) @ linear[:, :edge_dim].T
    if maps.edge_type is not None:
        terms = terms + take(linear[:, edge_dim:].T, take(maps.edge_type, edges))
    return terms


def _hidden_layer(maps: RawMaps, dtype: torch.dtype) -> tuple[Tensor, Tensor | None] | None:
    """Its weight and bias in that type, if the maps have one."""
    if maps.hidden is None:
        return None
    weight, bias = hidden_weights(maps.hidden)
    return cast(weight, dtype), cast(bias, dtype)


def _in_float64(maps: RawMaps) -> RawMaps:
    def widened(pair: Pair) -> Pair:
        return pair[0].double(), pair[1].double()

    return dataclasses.replace(
        maps,
        a=widened(maps.a),
        b=widened(maps.b),
        edge_weight=cast(maps.edge_weight, torch.float64),
        edge_attr=cast(maps.edge_attr, torch.float64),
        edge_linear=maps.edge_linear and widened(maps.edge_linear),
        hidden=_hidden_layer(maps, torch.float64),
        stalk_weight=cast(maps.stalk_weight, torch.float64),
    )


def _seen_from_the_sender(maps: RawMaps) -> RawMaps:
    """The same maps against the flow, where the ends change places and so do A and B."""
    edge_linear = maps.edge_linear and maps.edge_linear[::-1]
    return dataclasses.replace(maps, a=maps.b[::-1], b=maps.a[::-1], edge_linear=edge_linear)


def _aggregate(x: Tensor, graph: ops.Graph, maps: RawMaps, flow: str) -> Tensor:
    dtype = maps.a[0].dtype
    summed = ops.aggregate(
        cast(x, dtype),
        graph,
        maps.a,
        maps.b,
        maps=maps.maps,
        edge_weight=cast(maps.edge_weight, dtype),
        edge_attr=maps.edge_attr,
        edge_linear=maps.edge_linear,
        edge_type=maps.edge_type,
        hidden=maps.hidden,
        tanh=maps.tanh,
        stalk_weight=maps.stalk_weight,
        flow=flow,
    )
    return cast(summed, x.dtype)
