"""The public sums over a node's edges."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from .._backends import streamed
from .._backends.interface import ADJACENCY, LAPLACIAN, OWN, Aggregate, Features, Incidence, Terms
from .._backends.maps import GIVEN, Maps, as_maps
from .._checks import check_count, check_matches, check_state, check_tensor
from .._graph import Graph, weighted_graph, whole_graph
from .._tensors import sum_type
from .aggregate import AGGREGATE, run_aggregate
from .features import features_of

Pair = tuple[Tensor, Tensor]
MapFunction = Callable[[Tensor], Tensor]
AnyMaps = Maps | str | MapFunction
IDENTITY = Maps("identity")


def aggregate(
    x: Tensor,
    edge_index: Tensor | Graph,
    a: Pair | None = None,
    b: Pair | None = None,
    *,
    maps: AnyMaps = "diagonal",
    laplacian: bool = False,
    edge_weight: Tensor | None = None,
    edge_attr: Tensor | None = None,
    edge_linear: Pair | None = None,
    flow: str = "source_to_target",
) -> Tensor:
    """out_i = Σ_e w_e Aᵀ B X_j, or with `laplacian` Σ_e w_e Aᵀ (A X_i - B X_j).

    Args:
        a: (P, Q), both [N, width], for A = map(P_i + Q_j).
        b: the same for B. `maps="identity"`, the plain sum over neighbours, needs neither.
        maps: a family (see docs/maps.md), or a function from raw values [n, width] to maps
            [n, d, d] or diagonals [n, d]. It must treat each row on its own, and is called on
            chunks of edges, again in the backward pass.
        edge_weight: w, [E].
        edge_attr: a_e, [E, edge_dim].
        edge_linear: U for A and U for B, both [width, edge_dim]: A = map(P_i + Q_j + U a_e).
    """
    check_state(x)
    graph, edge_weight = weighted_graph(edge_index, x, edge_weight)
    incidence, family = graph._incidence(flow), family_of(maps)
    if a is None and b is None and family == IDENTITY:
        a = b = (x.new_empty(x.shape[0], 0),) * 2
    pa, qa, pb, qb = checked_pairs(x, "x", a=a, b=b)
    x = graph.extend(x)
    raw = graph.extend(torch.stack([pa, pb, qa, qb], dim=1))
    terms = LAPLACIAN if laplacian else ADJACENCY
    features = features_of(edge_attr, edge_linear, graph.num_edges, x, paired=True)
    return run_aggregate(aggregate_call(x, raw, edge_weight, incidence, family, terms, features))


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
    check_state(x)
    graph, edge_weight = weighted_graph(edge_index, x, edge_weight)
    sides = (x.shape[1],) * (1 if isinstance(a, Tensor) and a.dim() == 2 else 2)
    for name, value in (("a", a), ("b", b)):
        check_tensor(name, value, graph.num_edges, *sides)
        check_matches(name, value, "x", x)
    pairs = torch.stack([a, b], dim=1).flatten(2)
    incidence = graph._incidence(flow)
    terms = LAPLACIAN if laplacian else ADJACENCY
    return AGGREGATE(Aggregate(graph.extend(x), pairs, edge_weight, None, incidence, GIVEN, terms))


def degree(
    edge_index: Tensor | Graph,
    a: Pair,
    num_stalks: int,
    *,
    maps: AnyMaps = "diagonal",
    edge_weight: Tensor | None = None,
    edge_attr: Tensor | None = None,
    edge_linear: Tensor | None = None,
    flow: str = "source_to_target",
) -> Tensor:
    """D_i = Σ_e w_e Aᵀ A, with A as in `aggregate`: [N, d] for `"diagonal"`, else [N, d, d]."""
    check_count("num_stalks", num_stalks)
    p, q = checked_pairs(None, "a[0]", a=a)
    graph, edge_weight = weighted_graph(edge_index, p, edge_weight)
    incidence = graph._incidence(flow)
    raw = graph.extend(torch.stack([p, p, q, q], dim=1))
    features = features_of(edge_attr, edge_linear, graph.num_edges, p)
    return sheaf_degree(raw, num_stalks, incidence, family_of(maps), edge_weight, features)


def weighted_degree(
    edge_index: Tensor | Graph,
    num_nodes: int,
    *,
    edge_weight: Tensor | None = None,
    flow: str = "source_to_target",
) -> Tensor:
    """Σ_e w_e over the edges that each node receives, [N], in float32 or better."""
    check_count("num_nodes", num_nodes, least=0)
    # The weights are given apart, or are the values of a sparse adjacency.
    weights = [t for t in (edge_weight, edge_index) if torch.is_tensor(t) and t.is_floating_point()]
    dtype = weights[0].dtype if weights else None
    like = torch.empty(num_nodes, 0, dtype=dtype, device=getattr(edge_index, "device", None))
    graph, edge_weight = weighted_graph(edge_index, like, edge_weight)
    return weight_sum(like.to(sum_type(like.dtype)), graph._incidence(flow), edge_weight)[:, 0]


@torch.no_grad()
def dirichlet_energy(x: Tensor, edge_index: Tensor | Graph) -> Tensor:
    """(1 / N) Σ_e ‖x_i - x_j‖² for x [N, ...], in float64 and without a gradient.

    It falls towards zero as a network over-smooths.
    """
    check_tensor("x", x, "N", *["..."] * max(getattr(x, "ndim", 2) - 1, 1))
    rows = whole_graph(edge_index, x)._incidence("target_to_source").by_receiver
    flat = x.flatten(1)
    total = torch.zeros((), dtype=torch.float64, device=x.device)
    for span in streamed.spans(rows, flat.unsqueeze(1)):
        chunk = streamed.chunk_of(rows, *span)
        total += (flat[chunk.i].double() - flat[chunk.j].double()).square().sum()
    return total / max(x.shape[0], 1)


def aggregate_call(
    x: Tensor,
    raw: Tensor,
    weight: Tensor | None,
    incidence: Incidence,
    maps: Maps | MapFunction,
    terms: Terms,
    features: Features | None,
) -> Aggregate:
    """A call for `run_aggregate`, which alone takes one whose maps are a user's function."""
    return Aggregate(x, raw, weight, None, incidence, maps, terms, features)  # type: ignore[arg-type]


def sheaf_degree(
    raw: Tensor,
    d: int,
    incidence: Incidence,
    maps: Maps | MapFunction,
    weight: Tensor | None,
    features: Features | None,
) -> Tensor:
    """Σ_e w_e Aᵀ A, which is the aggregate's own term applied to I."""
    is_diagonal = not callable(maps) and maps.family == "diagonal"
    eye = raw.new_ones(d, 1) if is_diagonal else torch.eye(d, dtype=raw.dtype, device=raw.device)
    state = eye.expand(raw.shape[0], -1, -1)
    total = run_aggregate(aggregate_call(state, raw, weight, incidence, maps, OWN, features))
    return total.squeeze(2) if is_diagonal else total


def weight_sum(like: Tensor, incidence: Incidence, weight: Tensor | None) -> Tensor:
    """Σ_e w_e, [receivers, 1]."""
    if weight is None:
        return incidence.by_receiver.degrees().to(like.dtype).unsqueeze(1)
    raw = like.new_empty(incidence.by_sender.size, 4, 0)
    return sheaf_degree(raw, 1, incidence, IDENTITY, weight, None)[:, 0]


def gate_sum(
    raw: Tensor, incidence: Incidence, weight: Tensor | None, features: Features | None
) -> Tensor:
    """`weight_sum` of gated maps, whose last raw value is their gate's."""
    if features is not None:
        features = Features(features.edge_attr, features.edge_linear[:, -1:], features.learns_attr)
    gated = Maps("identity", gated=True)
    return sheaf_degree(raw[:, :, -1:], 1, incidence, gated, weight, features)[:, 0]


def family_of(maps: AnyMaps) -> Maps | MapFunction:
    """A user's function as it is, and anything else as checked `Maps`."""
    return maps if callable(maps) else as_maps(maps)


def checked_pairs(like: Tensor | None, like_name: str, **pairs: Any) -> list[Tensor]:
    """The tensors of those pairs. All must be [N, width], with the type, device and rows of `like`,
    or without that of the first."""
    parts: list[Tensor] = []
    for name, pair in pairs.items():
        if not isinstance(pair, (tuple, list)) or len(pair) != 2:
            raise TypeError(f"{name} must be a pair (P, Q) of tensors, not {type(pair).__name__}")
        for side, part in enumerate(pair):
            rows = "N" if like is None else like.shape[0]
            check_tensor(f"{name}[{side}]", part, rows, parts[0].shape[1] if parts else "width")
            like = part if like is None else like
            check_matches(f"{name}[{side}]", part, like_name, like)
            parts.append(part)
    return parts
