"""`dnsd_layer`: a whole DNSD layer, by the fastest route that its parts allow."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from .._backends import choice, reference
from .._backends.interface import (
    ADJACENCY,
    LAPLACIAN,
    NORM_EPSILON,
    UpdateForm,
    UpdateWeights,
)
from .._backends.layers import DnsdLayer, TypedDnsdLayer
from .._backends.maps import PUBLIC
from .._backends.stages import Stages
from .._bipartite import Bipartite, bipartite_graph
from .._checks import check_choice, check_flags, check_state, check_tensor
from .._graph import Graph, receiver_row, weighted_graph
from .._parts import is_plain, warn_called, weight_and_bias
from .._recording import is_recording, note_sheaf
from .._tensors import cast, is_tracing, pairs, sum_type, take, without_autocast
from .aggregate import run_aggregate
from .described import dnsd_sheaf
from .diffuse import DIFFUSE, DNSD_LAYER, TYPED_DNSD_LAYER, UPDATE, Affine, Diffuse
from .dropout import dropout
from .features import check_features, features_of
from .message import check_types
from .stages import with_network, with_types

Part = Callable[[Tensor], Tensor]


class _Weights(NamedTuple):
    """The weight and the bias of a part that is fused. Both are None for any other."""

    weight: Any = None
    bias: Any = None


_NOT_FUSED = _Weights()


def dnsd_layer(
    x: Tensor | tuple[Tensor, Tensor],
    edge_index: Tensor | Graph | Bipartite,
    source: Part,
    target: Part,
    w1: Tensor,
    w2: Tensor,
    eps: Tensor,
    *,
    maps: str = "diagonal",
    laplacian: bool = False,
    odd: bool = True,
    as_printed: bool = False,
    gate: Part | None = None,
    mlp: Part | None = None,
    norm: Part | None = None,
    norm_stalks: bool = False,
    stalk_dropout: float = 0.0,
    edge_weight: Tensor | None = None,
    edge_attr: Tensor | None = None,
    edge_linear: tuple[Tensor, Tensor] | None = None,
    edge_type: Tensor | None = None,
    flow: str = "source_to_target",
) -> Tensor:
    """`DNSDConv`'s formula on a state [N, d, f], with w1 [d, d], w2 [f, f] and eps [d].

    A part may be any function. It is fused if it is the module named below, with no hooks.

    Args:
        x: or a pair of states, for a `bipartite_graph`. The result is the receivers'.
        source: a `Linear` from [h_i ; h_j] to A's raw values, and `target` one to B's.
        maps: a family's name.
        gate: a `Linear` from each stalk's [X ; M] to its gate's logit.
        mlp: an `edge_function` of each edge's flat message that `aggregate` fuses.
        norm: a `LayerNorm` of the flat result, or with `norm_stalks` of each of its stalks.
        stalk_dropout: the chance that a stalk's step is dropped; pass 0 in evaluation.
        edge_attr: with `edge_linear` and `edge_type`, as in `aggregate`.
    """
    check_flags(laplacian=laplacian, odd=odd, as_printed=as_printed, norm_stalks=norm_stalks)
    graph: Graph | Bipartite
    if isinstance(x, (tuple, list)):
        graph, edge_weight = bipartite_graph(edge_index, x, edge_weight)
        x, senders = x[receiver_row(flow)], x[1 - receiver_row(flow)]
        check_state(x)
        check_tensor("the senders' x", senders, "N", *x.shape[1:])
        all_nodes = torch.cat([x, cast(senders, x.dtype)])
    else:
        check_state(x)
        graph, edge_weight = weighted_graph(edge_index, x, edge_weight)  # type: ignore[arg-type]
        all_nodes = graph.extend(x)
    check_choice("maps", maps, PUBLIC)
    features = features_of(edge_attr, edge_linear, graph.num_edges, x, True, edge_type)
    types = None
    if edge_type is not None:
        types = with_types(Stages(), edge_type, edge_linear, True, graph.num_edges, x, features)
    keep = dropout(w1.new_ones(x.shape[:2]), stalk_dropout) if stalk_dropout else None

    # Which parts are fused. The builders are so only together, and with any MLP.
    fused_gate = _linear(gate, sum_type(x.dtype)) if is_plain(gate, nn.Linear) else _NOT_FUSED
    fused_norm = _layer_norm(norm)
    stages = types if mlp is None else with_network(types or Stages(), mlp, x)
    calls_mlp = mlp is not None and stages is None
    a = b = _NOT_FUSED
    if is_plain(source, nn.Linear) and is_plain(target, nn.Linear) and not calls_mlp:
        a = _linear(source, x.dtype)
        b = a if target is source else _linear(target, x.dtype)
    called_gate = gate if fused_gate.weight is None else None
    is_one_op = a.weight is not None and mlp is None and called_gate is None
    if is_recording() and isinstance(graph, Graph):
        describe = functools.partial(
            dnsd_sheaf,
            x,
            graph,
            flow,
            maps,
            affine=None if a.weight is None else (a, b),
            builders=(source, target),
            edge_weight=edge_weight,
            edge_attr=edge_attr,
            edge_linear=edge_linear,
            edge_type=edge_type,
        )
        note_sheaf(x, describe)

    norm_mode = "stalk" if norm_stalks else "embedding"
    form = UpdateForm(odd, as_printed, "none" if fused_norm.weight is None else norm_mode)
    weights = UpdateWeights(w1, w2, eps, *fused_gate, *fused_norm)
    terms = LAPLACIAN if laplacian else ADJACENCY
    incidence, scale = graph._incidence(flow), graph._scale(flow, x.dtype)
    # The fields with which both `DnsdLayer` and `Diffuse` end.
    common = weights, edge_weight, keep, scale, incidence, maps, terms, form, features
    if is_one_op and choice.resolve(x) == "cpp":
        layer = DnsdLayer(all_nodes, a.weight, b.weight, a.bias, b.bias, *common)
        if types is None:
            out = DNSD_LAYER(layer, "cpp")
        else:
            out = TYPED_DNSD_LAYER(TypedDnsdLayer.of(layer, types), "cpp")
    else:
        call = Diffuse(all_nodes, Affine(*a), Affine(*b), *common)
        if is_one_op and types is None:
            out = DIFFUSE(call)
        elif a.weight is not None:
            with without_autocast(x):
                aggregate = call.aggregate(call.raw(call.joined_weight()))
            out = _update(call, run_aggregate(aggregate, stages), called_gate)
        else:
            out = _update(call, _message_by_edge(call, source, target, mlp, types), called_gate)
    if norm is None or fused_norm.weight is not None:
        return out
    return _called("norm", norm, out if norm_stalks else out.flatten(1)).reshape(out.shape)


def _linear(part: nn.Linear, dtype: torch.dtype) -> _Weights:
    """A plain `Linear`'s weights in that type, with zeros if it has no bias."""
    weight, bias = weight_and_bias(part)
    if bias is None:
        bias = weight.new_zeros(weight.shape[0])
    return _Weights(cast(weight, dtype), cast(bias, dtype))


def _layer_norm(part: Part | None) -> _Weights:
    """The weights of a `LayerNorm` that the kernels can stand in for."""
    if not is_plain(part, nn.LayerNorm) or part.eps != NORM_EPSILON:
        return _NOT_FUSED
    weight, bias = weight_and_bias(part)
    return _NOT_FUSED if weight is None or bias is None else _Weights(weight, bias)


def _called(name: str, part: Part, given: Tensor, width: int | str | None = None) -> Tensor:
    """Calls a part, whose result must be as wide as `width`, or as its input."""
    result = part(given)
    wanted = given.shape[-1] if width is None else width
    check_tensor(f"the result of the {name}", result, *given.shape[:-1], wanted)
    return result


def _message_by_edge(
    call: Diffuse, source: Part, target: Part, mlp: Part | None, types: Stages | None
) -> Tensor:
    """The messages' sums in plain torch. The parts see all edges at once, in the user's order."""
    name = "diff_mlp" if is_plain(source, nn.Linear) and is_plain(target, nn.Linear) else "builder"
    warn_called(f"a layer's {name}")
    x, wide, features = call.x, sum_type(call.x.dtype), call.features
    i, j = call.incidence.by_receiver.ends()
    both = pairs(x.flatten(1), i, j)
    raw_a = _called("source builder", source, both, "width")
    raw_b = raw_a if target is source else _called("target builder", target, both, raw_a.shape[1])
    check_features(features, raw_a.shape[1])
    with without_autocast(x):
        raw = reference.with_features(cast(torch.stack([raw_a, raw_b], 1), wide), features, None)
    if types is not None and types.type_rows is not None and types.edge_type is not None:
        check_tensor("edge_linear", types.type_rows[:, 0].T, raw_a.shape[1], "types")
        if not is_tracing():
            check_types(types)
        raw = raw + take(types.type_rows, types.edge_type)

    def net(delta: Tensor) -> Tensor:
        return delta if mlp is None else _called("diff_mlp", mlp, delta.to(x.dtype)).to(wide)

    aggregate = call.aggregate(raw)._replace(x=cast(x, wide), features=None)
    edges = torch.arange(i.shape[0], device=i.device)
    return cast(reference.aggregate_edges(aggregate, raw, i, j, edges, net), x.dtype)


def _update(call: Diffuse, message: Tensor, gate: Part | None) -> Tensor:
    """The node update, in plain torch if there is a `gate` that must be called."""
    update = call.update(message)
    if gate is None:
        return UPDATE(update)
    factor = _called("gate", gate, torch.cat([update.x, message], dim=2), 1).squeeze(2).sigmoid()
    keep = factor if call.keep is None else factor * call.keep
    return UPDATE.in_torch(update._replace(keep=keep))
