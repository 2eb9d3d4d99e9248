"""The public sums over a node's edges."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from .._backends import streamed
from .._backends.interface import ADJACENCY, LAPLACIAN, OWN, Aggregate, Features, Incidence, Terms
from .._backends.maps import GIVEN, Maps, as_maps
from .._backends.stages import Stages
from .._bipartite import Bipartite, bipartite_graph
from .._checks import check_count, check_flags, check_matches, check_state, check_tensor
from .._graph import Graph, weighted_graph, whole_graph
from .._recording import GraphSheaf, HeldMaps, RawMaps, is_recording, note_sheaf
from .._tensors import sum_type
from .aggregate import AGGREGATE, run_aggregate
from .ends import AnyGraph, Pair, checked_ends
from .features import features_of
from .stages import EdgeFunction, Hidden, stages_of, with_function, with_stalk_weight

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
    edge_type: Tensor | None = None,
    hidden: Hidden | None = None,
    tanh: bool = True,
    edge_function: EdgeFunction | None = None,
    stalk_weight: Tensor | None = None,
    flow: str = "source_to_target",
) -> Tensor:
    """Sums the sheaf messages that each node i receives from its senders j, [N, d, f]::

        out_i = Σ_e w_e Aᵀ Φ(B X_j)      or with laplacian      Σ_e w_e Aᵀ Φ(A X_i - B X_j)

    Args:
        a: (P, Q), both [N, width], for A = map(P_i + Q_j).
        b: the same for B. `maps="identity"`, the plain sum over neighbours, needs neither.
        maps: a family (see docs/maps.md), or a function from raw values [n, width] to maps
            [n, d, d] or diagonals [n, d]. It must treat each row on its own, and is called on
            chunks of edges, again in the backward pass.
        edge_weight: w, [E].
        edge_attr: a_e, [E, edge_dim].
        edge_linear: U for A and U for B, both [width, edge_dim]: A = map(P_i + Q_j + U a_e).
        edge_type: whole numbers [E]. Each picks a column of U, from those after any of `edge_attr`.
        hidden: a `Linear`, or its (G, b), for A = map(G ReLU(P_i + Q_j + U a_e) + b), and B
            likewise. P, Q and U are then as wide as its input.
        tanh: otherwise a family that starts with a tanh takes the raw values as they are.
        edge_function: Φ, a `Threshold` or a function of flat messages [n, d · f]. The kernels have
            `ReLU`, `LeakyReLU`, `ELU` and `Tanh`, and a `Sequential` in which `Linear`s of one
            inner width alternate with one of them. Any other is called like a function for `maps`.
            The gates of gated maps multiply A and B, and so also enter Φ.
        stalk_weight: [E, d], which multiplies the rows of Φ's result.
    """
    check_state(x)
    graph, edge_weight = weighted_graph(edge_index, x, edge_weight)
    incidence, family = graph._incidence(flow), family_of(maps)
    if a is None and b is None and family == IDENTITY:
        a = b = (x.new_empty(x.shape[0], 0),) * 2
    pa, qa, pb, qb = checked_pairs(x, "x", a=a, b=b)
    if is_recording() and family != IDENTITY:  # a plain sum over neighbours is no sheaf layer
        part = RawMaps(
            (pa, qa),
            (pb, qb),
            family,
            x.shape[1],
            edge_weight=edge_weight,
            edge_attr=edge_attr,
            edge_linear=edge_linear,
            edge_type=edge_type,
            hidden=hidden,
            tanh=tanh,
            stalk_weight=stalk_weight,
        )
        note_sheaf(x, functools.partial(GraphSheaf, graph, [part], flow))
    x = graph.extend(x)
    raw = graph.extend(torch.stack([pa, pb, qa, qb], dim=1))
    terms = LAPLACIAN if laplacian else ADJACENCY
    edges = graph.num_edges
    features = features_of(edge_attr, edge_linear, edges, x, paired=True, edge_type=edge_type)
    stages = stages_of(pa, edges, hidden, tanh, edge_type, edge_linear, True, features)
    stages = with_function(stages, edge_function, x, edges)
    stages = with_stalk_weight(stages, stalk_weight, pa, edges, x.shape[1])
    call = aggregate_call(x, raw, edge_weight, incidence, family, terms, features)
    return run_aggregate(call, stages)


def aggregate_one_end(
    x: Tensor,
    edge_index: Tensor | Bipartite,
    a: Pair,
    *,
    maps: AnyMaps = "diagonal",
    transpose: bool = False,
    edge_weight: Tensor | None = None,
    edge_attr: Tensor | None = None,
    edge_linear: Tensor | None = None,
    edge_type: Tensor | None = None,
    hidden: Hidden | None = None,
    tanh: bool = True,
) -> Tensor:
    """out_h = Σ_e w_e F X_v, from one set of nodes to another, with one map F = map(P_v + Q_h) for
    each edge (v, h). In a hypergraph v is a node and h a hyperedge.

    The other arguments are as in `aggregate`, with one `edge_linear`.

    Args:
        x: [N, d, f]; the result is [M, d, f].
        edge_index: its first row has each v, and its second each h; or their `bipartite_graph`.
        a: (P, Q), [N, width] and [M, width].
        transpose: go the other way, out_v = Σ_e w_e Fᵀ X_h.
    """
    check_flags(transpose=transpose)
    p, q = checked_pairs(None, "a[0]", two_sets=True, a=a)
    receivers, senders = (p, q) if transpose else (q, p)
    check_state(x, senders.shape[0])
    check_matches("x", x, "a[0]", p)
    family = family_of(maps)
    if isinstance(family, Maps) and family.gated:
        raise ValueError("a gate needs a map on each end; pass edge_weight")
    graph, edge_weight = bipartite_graph(edge_index, (p, q), edge_weight)
    flow = "target_to_source" if transpose else "source_to_target"
    ends, edges = checked_ends(graph, receivers, senders, edge_weight, flow), graph.num_edges
    features = features_of(edge_attr, edge_linear, edges, x, edge_type=edge_type)
    stages = stages_of(p, edges, hidden, tanh, edge_type, edge_linear, features=features)
    stages = stages or Stages()
    x, raw = ends.of_senders(x), ends.raw_of_one_map(receivers, senders)
    call = aggregate_call(x, raw, edge_weight, ends.incidence, family, ADJACENCY, features)
    return run_aggregate(call, stages._replace(ends="receiver" if transpose else "sender"))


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
    if is_recording():
        note_sheaf(x, functools.partial(GraphSheaf, graph, [HeldMaps(a, b, edge_weight)], flow))
    pairs = torch.stack([a, b], dim=1).flatten(2)
    incidence = graph._incidence(flow)
    terms = LAPLACIAN if laplacian else ADJACENCY
    return AGGREGATE(Aggregate(graph.extend(x), pairs, edge_weight, None, incidence, GIVEN, terms))


def degree(
    edge_index: AnyGraph,
    a: Pair,
    num_stalks: int,
    *,
    maps: AnyMaps = "diagonal",
    edge_weight: Tensor | None = None,
    edge_attr: Tensor | None = None,
    edge_linear: Tensor | None = None,
    edge_type: Tensor | None = None,
    hidden: Hidden | None = None,
    tanh: bool = True,
    stalk_weight: Tensor | None = None,
    flow: str = "source_to_target",
) -> Tensor:
    """D_i = Σ_e w_e Aᵀ A, with A as in `aggregate`: [N, d] for `"diagonal"`, else [N, d, d].

    A `stalk_weight` stands between Aᵀ and A. On a `bipartite_graph`, P has the receivers' rows and
    Q the senders'.
    """
    check_count("num_stalks", num_stalks)
    p, q = checked_pairs(None, "a[0]", two_sets=isinstance(edge_index, Bipartite), a=a)
    ends = checked_ends(edge_index, p, q, edge_weight, flow)
    raw, edges = ends.raw_of_one_map(p, q), ends.graph.num_edges
    features = features_of(edge_attr, edge_linear, edges, p, edge_type=edge_type)
    stages = stages_of(p, edges, hidden, tanh, edge_type, edge_linear, features=features)
    stages = with_stalk_weight(stages, stalk_weight, p, edges, num_stalks)
    family = family_of(maps)
    return sheaf_degree(raw, num_stalks, ends.incidence, family, ends.edge_weight, features, stages)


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
    stages: Stages | None = None,
) -> Tensor:
    """Σ_e w_e Aᵀ A, which is the aggregate's own term applied to I."""
    is_diagonal = not callable(maps) and maps.family == "diagonal"
    eye = raw.new_ones(d, 1) if is_diagonal else torch.eye(d, dtype=raw.dtype, device=raw.device)
    state = eye.expand(raw.shape[0], -1, -1)
    total = run_aggregate(
        aggregate_call(state, raw, weight, incidence, maps, OWN, features), stages
    )
    return total.squeeze(2) if is_diagonal else total


def weight_sum(like: Tensor, incidence: Incidence, weight: Tensor | None) -> Tensor:
    """Σ_e w_e, [receivers, 1]."""
    if weight is None:
        return incidence.by_receiver.degrees().to(like.dtype).unsqueeze(1)
    raw = like.new_empty(incidence.by_sender.size, 4, 0)
    return sheaf_degree(raw, 1, incidence, IDENTITY, weight, None)[:, 0]


def gate_sum(
    raw: Tensor,
    incidence: Incidence,
    weight: Tensor | None,
    features: Features | None,
    stages: Stages | None,
) -> Tensor:
    """`weight_sum` of gated maps, whose last raw value is their gate's."""
    gated = Maps("identity", gated=True)
    if stages is not None and stages.hidden_weight is not None and stages.hidden_bias is not None:
        last = {"hidden_weight": stages.hidden_weight[-1:], "hidden_bias": stages.hidden_bias[-1:]}
        stages = stages._replace(**last)  # type: ignore[arg-type]
        return sheaf_degree(raw, 1, incidence, gated, weight, features, stages)[:, 0]
    if stages is not None and stages.type_rows is not None:
        stages = stages._replace(type_rows=stages.type_rows[:, :, -1:])
    if features is not None:
        features = Features(features.edge_attr, features.edge_linear[:, -1:], features.learns_attr)
    return sheaf_degree(raw[:, :, -1:], 1, incidence, gated, weight, features, stages)[:, 0]


def family_of(maps: AnyMaps) -> Maps | MapFunction:
    """A user's function as it is, and anything else as checked `Maps`."""
    return maps if callable(maps) else as_maps(maps)


def checked_pairs(
    like: Tensor | None, like_name: str, two_sets: bool = False, **pairs: Any
) -> list[Tensor]:
    """The tensors of those pairs. All must be [N, width], with the type, device and rows of `like`,
    or without that of the first. With `two_sets` their rows may differ."""
    parts: list[Tensor] = []
    for name, pair in pairs.items():
        if not isinstance(pair, (tuple, list)) or len(pair) != 2:
            raise TypeError(f"{name} must be a pair (P, Q) of tensors, not {type(pair).__name__}")
        for side, part in enumerate(pair):
            rows = "N" if like is None or two_sets else like.shape[0]
            check_tensor(f"{name}[{side}]", part, rows, parts[0].shape[1] if parts else "width")
            like = part if like is None else like
            check_matches(f"{name}[{side}]", part, like_name, like)
            parts.append(part)
    return parts
