"""Maps that are drawn at random, and are drawn again in place of being stored."""

from typing import NamedTuple

import torch
from torch import Tensor

from .._backends import noise
from .._backends.maps import Maps
from .._backends.stages import Stages
from .._checks import check_choice, check_count
from .._graph import Graph
from .dropout import draw_seed


class Draw(NamedTuple):
    """One draw of a random sheaf, after *Bayesian Sheaf Neural Networks* (Gillespie et al., 2024).
    The same seed always gives the same numbers, on every back end.

    As an operator's `draw`, it makes P and Q twice as wide: a map's values are m and then q, and
    the family takes tanh(m) + exp(v / 2) ξ with no further tanh, where v = -ELU(-q) and ξ is
    `normal`. An edge's A is the B of its reverse, or its own B if it has none.

    Attributes:
        seed: [1], in int64 and on the state's device.
    """

    seed: Tensor

    @classmethod
    def new(cls, device: torch.device | str = "cpu", seed: int | None = None) -> "Draw":
        """Makes a draw with that seed, or else with one from torch's generator."""
        if seed is None:
            return cls(draw_seed(device))
        check_count("seed", seed, least=0)
        if seed >= 2**63:
            raise ValueError(f"seed must be below 2^63, not {seed}")
        return cls(torch.full((1,), _spread_out(seed), dtype=torch.int64, device=device))

    def normal(self, edges: Tensor, count: int, dtype: torch.dtype = torch.float32) -> Tensor:
        """[n, count] standard normal numbers, for the edges with the numbers `edges` [n]."""
        check_count("count", count, least=0)
        check_choice("dtype", dtype, (torch.float32, torch.float64))
        if not isinstance(edges, Tensor) or edges.is_floating_point() or edges.dim() != 1:
            raise TypeError("edges must be a tensor [n] of whole numbers")
        return noise.normal(_checked_seed(self, edges.device), edges, count, dtype)


def _spread_out(seed: int) -> int:
    """Another seed below 2^63. Those that differ only in low bits would give the same numbers, in
    another order."""
    for _ in range(3):
        seed = (seed + 1) * 0x9E3779B97F4A7C15 % 2**63
        seed ^= seed >> 31
    return seed


def _checked_seed(draw: object, device: torch.device) -> Tensor:
    seed = draw.seed if isinstance(draw, Draw) else None
    if not isinstance(seed, Tensor) or seed.dtype != torch.int64 or seed.shape != (1,):
        raise TypeError(f"draw must be a Draw, as `Draw.new` makes it, not {draw!r}")
    if seed.device != device:
        raise ValueError(f"the draw is on {seed.device} but the graph is on {device}")
    return seed


def with_draw(
    stages: Stages | None, draw: Draw | None, graph: Graph, maps: object, has_features: bool
) -> Stages | None:
    """Those stages, with the draw if there is one."""
    if draw is None:
        return stages
    stages = stages or Stages()
    is_gated = isinstance(maps, Maps) and maps.gated
    if is_gated or has_features or stages.hidden_weight is not None or stages.edge_type is not None:
        raise ValueError("a draw takes no hidden layer, no gate, and no edge_attr or edge_type")
    seed = _checked_seed(draw, graph.device)
    return stages._replace(draw_seed=seed, reverse=graph.reverse_edges(), tanh=False)
