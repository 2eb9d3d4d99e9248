"""The operators under the layers, as functions, for building other sheaf models.

A state `x` is [N, d, f]: d stalks of width f. An edge goes from sender j to receiver i. With
`flow="source_to_target"`, as in PyG, `edge_index[1]` receives. Everything is differentiable, and
only `aggregate_maps` takes memory for each edge's maps.
"""

from collections.abc import Callable

import torch
from torch import Tensor

from ._backends import streamed as _streamed
from ._backends.interface import ADJACENCY as _ADJACENCY
from ._backends.interface import LAPLACIAN as _LAPLACIAN
from ._backends.interface import OWN as _OWN
from ._backends.interface import Maps as _Maps
from ._backends.maps import FAMILIES as _FAMILIES
from ._checks import check_choice, check_count, check_matches, check_tensor
from ._graph import Graph, as_graph, receiver_row, weighted_graph
from ._ops import aggregate as _aggregate
from ._ops import custom_maps as _custom
from ._ops import degree as _degree
from ._ops import inverse_root as _root

__all__ = ["aggregate", "aggregate_maps", "degree", "dirichlet_energy", "inverse_root"]


def aggregate(
    x: Tensor,
    edge_index: Tensor | Graph,
    a: tuple[Tensor, Tensor],
    b: tuple[Tensor, Tensor],
    *,
    maps: str | Callable[[Tensor], Tensor] = "diagonal",
    laplacian: bool = False,
    edge_weight: Tensor | None = None,
    flow: str = "source_to_target",
) -> Tensor:
    """out_i = Σ_e w_e Aᵀ B X_j, or with `laplacian` Σ_e w_e Aᵀ (A X_i - B X_j).

    Args:
        a: (P, Q), both [N, width], for A = map(P_i + Q_j).
        b: the same for B.
        maps: a family's name (see docs/maps.md), or a function from raw values [n, width] to maps
            [n, d, d] or diagonals [n, d]. It must treat each row on its own, and is called on
            chunks of edges, again in the backward pass.
        edge_weight: w, [E].
    """
    _check_state(x)
    graph, edge_weight = weighted_graph(edge_index, x, edge_weight)
    directed, raw = graph._flow(receiver_row(flow)), _raw(x, "x", a=a, b=b)
    terms = _LAPLACIAN if laplacian else _ADJACENCY
    if callable(maps):
        return _custom.aggregate_custom(x, raw, directed, maps, terms, edge_weight)
    family = _family(maps)
    return _aggregate.aggregate(x, raw, directed, family, terms, None, edge_weight)


def aggregate_maps(
    x: Tensor,
    edge_index: Tensor | Graph,
    a: Tensor,
    b: Tensor,
    *,
    laplacian: bool = False,
    edge_weight: Tensor | None = None,
    flow: str = "source_to_target",
) -> Tensor:
    """`aggregate` with ready maps in the order of the edges: both [E, d, d], or both [E, d]."""
    _check_state(x)
    graph, edge_weight = weighted_graph(edge_index, x, edge_weight)
    d = x.shape[1]
    sides = (d,) if isinstance(a, Tensor) and a.dim() == 2 else (d, d)
    for name, value in (("a", a), ("b", b)):
        check_tensor(name, value, graph.num_edges, *sides)
        check_matches(name, value, "x", x)
    pairs, directed = torch.stack([a, b], dim=1).flatten(2), graph._flow(receiver_row(flow))
    terms = _LAPLACIAN if laplacian else _ADJACENCY
    return _aggregate.aggregate(x, pairs, directed, _streamed.GIVEN, terms, None, edge_weight)


def degree(
    edge_index: Tensor | Graph,
    a: tuple[Tensor, Tensor],
    num_stalks: int,
    *,
    maps: str | Callable[[Tensor], Tensor] = "diagonal",
    edge_weight: Tensor | None = None,
    flow: str = "source_to_target",
) -> Tensor:
    """D_i = Σ_e w_e Aᵀ A, with A as in `aggregate`: [N, d] for `"diagonal"`, else [N, d, d]."""
    check_count("num_stalks", num_stalks)
    first = _pair("a", a)[0]
    check_tensor("a[0]", first, "N", "width")
    graph, edge_weight = weighted_graph(edge_index, first, edge_weight)
    directed, raw = graph._flow(receiver_row(flow)), _raw(first, "a[0]", a=a, b=a)
    if callable(maps):
        eye = torch.eye(num_stalks, dtype=raw.dtype, device=raw.device).repeat(len(raw), 1, 1)
        return _custom.aggregate_custom(eye, raw, directed, maps, _OWN, edge_weight)
    family = _family(maps)
    return _degree.degree(raw, num_stalks, directed, family, edge_weight)


def inverse_root(degree: Tensor) -> Tensor:
    """(I + D)^(-1/2) for symmetric, positive semi-definite D [N, d, d], or diagonals [N, d].

    The gradient is finite and right where eigenvalues tie, as they do at isolated nodes.
    """
    square = isinstance(degree, Tensor) and degree.dim() == 3
    check_tensor("degree", degree, "N", *((degree.shape[1],) * 2 if square else ("d",)))
    check_count("degree's d", degree.shape[1])
    return _root.inverse_root(degree)


@torch.no_grad()
def dirichlet_energy(x: Tensor, edge_index: Tensor | Graph) -> Tensor:
    """(1 / N) Σ_e ‖x_i - x_j‖² for x [N, ...], in float64 and without a gradient.

    It falls towards zero as a network over-smooths.
    """
    check_tensor("x", x, "N", *["..."] * max(getattr(x, "ndim", 2) - 1, 1))
    rows, flat = as_graph(edge_index, x)._flow(0).by_receiver, x.flatten(1)
    total = torch.zeros((), dtype=torch.float64, device=x.device)
    for span in _streamed.spans(rows, flat.unsqueeze(1)):
        chunk = _streamed.chunk_of(rows, *span)
        total += (flat[chunk.i].double() - flat[chunk.j].double()).square().sum()
    return total / max(len(x), 1)


def _check_state(x: Tensor) -> None:
    check_tensor("x", x, "N", "d", "f")
    check_count("x's d", x.shape[1])
    check_count("x's f", x.shape[2])


def _pair(name: str, pair: tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor]:
    if not isinstance(pair, (tuple, list)) or len(pair) != 2:
        raise TypeError(f"{name} must be a pair (P, Q) of tensors, not {type(pair).__name__}")
    return pair


def _raw(like: Tensor, like_name: str, **pairs: tuple[Tensor, Tensor]) -> Tensor:
    width: int | str = "width"
    for name, pair in pairs.items():
        for side, part in enumerate(_pair(name, pair)):
            check_tensor(f"{name}[{side}]", part, like.shape[0], width)
            check_matches(f"{name}[{side}]", part, like_name, like)
            width = part.shape[1]
    return torch.stack([pair[side] for side in (0, 1) for pair in pairs.values()], dim=1)


def _family(name: str) -> _Maps:
    check_choice("maps", name, [family for family in _FAMILIES if family != "given"])
    return _Maps(name)
