"""`nsd_layer`: a whole NSD layer, in one op where the back end has one."""

import functools
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from .._backends import choice, nsd
from .._backends.cpp import Cpp
from .._backends.cpp_stages import CppStages
from .._backends.layers import NsdLayer, StagedNsdLayer
from .._backends.maps import Maps, as_maps
from .._backends.stages import Stages
from .._checks import check_count, check_flags, check_probability, check_state, check_tensor
from .._graph import Graph, weighted_graph
from .._recording import is_recording, note_sheaf
from .._tensors import cast, node_raw, sum_type, without_autocast
from . import dropout as dropping
from .described import nsd_sheaf
from .draws import Draw, with_draw
from .features import features_of
from .laplacian import SheafLaplacian, can_bind, check_clamp, working_type
from .message import check_types
from .operator import Operator
from .stages import EdgeFunction, Hidden, stages_of, with_function, with_network


def _forward(backend: Cpp | nsd.NodeKernels, call: NsdLayer) -> tuple[Tensor, Tensor, Tensor]:
    return backend.nsd_layer(call) if isinstance(backend, Cpp) else nsd.forward(backend, call)


def _backward(
    backend: Cpp | nsd.NodeKernels, call: NsdLayer, grad: Tensor, cross: Tensor, degree: Tensor
) -> dict[str, Tensor | None]:
    if isinstance(backend, Cpp):
        return backend.nsd_layer_backward(call, grad, cross, degree)._asdict()
    return nsd.backward(backend, call, grad, cross, degree)._asdict()


def _staged_forward(backend: Cpp, call: StagedNsdLayer) -> tuple[Tensor, Tensor, Tensor]:
    check_types(call.stages)
    return CppStages(backend).nsd_layer(call)


def _by_parts(call: NsdLayer) -> Tensor:
    """The same layer through `nsd_layer`, which the reference runs as a `SheafLaplacian`."""
    attr, linear, _ = call.features or (None, None, None)
    return nsd_layer(
        call.x,
        Graph(call.incidence.by_receiver.ends(), len(call.x)),
        *(call.u, call.weight, call.w1, call.w2, call.alpha),
        eps=call.eps,
        bias=call.bias,
        maps=call.maps,
        add_lp=call.add_lp,
        add_hp=call.add_hp,
        clamp=call.clamps,
        dropout=call.dropout,
        edge_weight=call.edge_weight,
        edge_attr=attr,
        edge_linear=None if linear is None else linear[0],
        flow="target_to_source",
    )


_RESULTS = {"out": "nodes stalks f", "cross": "nodes stalks f", "degree": "nodes degree"}
NSD_LAYER = Operator("nsd_layer", NsdLayer, _forward, _backward, _RESULTS, by_parts=_by_parts)
STAGED_NSD_LAYER = Operator(
    "staged_nsd_layer",
    StagedNsdLayer,
    _staged_forward,
    lambda backend, *saved: CppStages(backend).nsd_layer_backward(*saved),
    _RESULTS,
    listed=True,
)


def nsd_layer(
    x: Tensor,
    edge_index: Tensor | Graph,
    u: Tensor,
    weight: Tensor,
    w1: Tensor,
    w2: Tensor,
    alpha: Tensor,
    *,
    eps: Tensor | None = None,
    bias: Tensor | None = None,
    maps: Maps | str = "diagonal",
    add_lp: bool = False,
    add_hp: bool = False,
    clamp: bool = False,
    dropout: float = 0.0,
    edge_weight: Tensor | None = None,
    edge_attr: Tensor | None = None,
    edge_linear: Tensor | None = None,
    edge_type: Tensor | None = None,
    hidden: Hidden | None = None,
    tanh: bool = True,
    draw: Draw | None = None,
    edge_function: EdgeFunction | None = None,
    laplacian: bool = True,
    flow: str = "source_to_target",
) -> Tensor:
    """`nsd_step` with the `SheafLaplacian` of A = map(weight [u_i ; u_j] + bias).

    On `cpp` all of it is one op, except on a `GraphShare` and with an `edge_function` that the
    kernels do not have. On a GPU it is one op if it has none of the arguments from `edge_type` to
    `laplacian`, alpha is one number, the clamp cannot bind, and W1 and W2 fit Triton's registers.

    Args:
        x: the state, [N, d + `add_lp` + `add_hp`, f].
        u: what the maps are made from, [N, context].
        weight: [width, 2 · context], and `bias` [width].
        add_lp: the state has a fixed stalk with the sign -1, and with `add_hp` then one with +1.
        hidden: as in `SheafLaplacian`, and so are `edge_type`, `tanh`, `draw` and `edge_function`.
        laplacian: otherwise the step takes that Laplacian's `adjacency`.
    """
    d, signs = checked_stalks(x, add_lp, add_hp, dropout)
    check_tensor("u", u, x.shape[0], "context")
    check_flags(clamp=clamp, laplacian=laplacian)
    check_count("u's width", u.shape[1])
    graph, edge_weight = weighted_graph(edge_index, x, edge_weight)
    family = as_maps(maps)
    features = features_of(edge_attr, edge_linear, graph.num_edges, x, edge_type=edge_type)
    if clamp:
        check_clamp(family)
    stages = None
    is_plain = hidden is None and draw is None and edge_function is None and tanh is True
    if not (is_plain and edge_type is None and laplacian and getattr(alpha, "ndim", 0) == 0):
        check_tensor("weight", weight, "width", 2 * u.shape[1])
        if edge_function is not None and (clamp or signs or not laplacian):
            raise ValueError("edge_function needs laplacian, and no clamp, add_lp or add_hp")
        like_p = x.new_empty(0, weight.shape[0])
        stages = stages_of(
            like_p, graph.num_edges, hidden, tanh, edge_type, edge_linear, features=features
        )
        stages = with_draw(stages, draw, graph, family, features is not None)
        stages = with_function(stages, edge_function, x, graph.num_edges) or Stages()
    if is_recording():
        describe = functools.partial(
            nsd_sheaf,
            graph,
            u,
            weight,
            bias,
            flow=flow,
            fixed_stalks=signs,
            maps=family,
            num_stalks=d,
            edge_weight=edge_weight,
            edge_attr=edge_attr,
            edge_linear=edge_linear,
            edge_type=edge_type,
            hidden=hidden,
            tanh=tanh,
            draw=draw,
        )
        note_sheaf(x, describe)

    backend = choice.resolve(x)
    clamps = clamp and can_bind(graph, edge_weight, features, stages)
    if graph._is_share or not _runs_whole(backend, x, clamps, stages):
        check_tensor("weight", weight, "width", 2 * u.shape[1])
        if bias is not None:
            check_tensor("bias", bias, weight.shape[0])
        wide = sum_type(x.dtype)
        sheaf = SheafLaplacian(
            graph,
            node_raw(cast(u, wide), weight, bias),
            d,
            maps=family,
            fixed_stalks=signs,
            clamp=clamp,
            edge_weight=cast(edge_weight, wide),
            edge_attr=None if features is None else features.edge_attr,
            edge_linear=edge_linear,
            edge_type=edge_type,
            hidden=hidden,
            tanh=tanh,
            draw=draw,
            edge_function=_in_type(edge_function, x, wide),
            flow=flow,
        )
        sheaf._describe = None  # it has been noted, with the layer's own state
        operator = sheaf if laplacian else sheaf.adjacency
        return nsd_step(x, operator, w1, w2, alpha, eps=eps, dropout=dropout)

    call = NsdLayer(
        x=cast(x, working_type(x, family, edge_weight)),
        u=u,
        weight=weight,
        bias=bias,
        w1=w1,
        w2=w2,
        alpha=alpha,
        eps=eps,
        edge_weight=edge_weight,
        seed=dropping.draw_seed(x.device) if dropout else None,
        incidence=graph._incidence(flow),
        maps=family,
        clamps=clamps,
        add_lp=bool(add_lp),
        add_hp=bool(add_hp),
        dropout=float(dropout),
        features=features,
    )
    if stages is None:
        return cast(NSD_LAYER(call, backend), x.dtype)
    staged = StagedNsdLayer.of(call, stages, adjacency=not laplacian)
    return cast(STAGED_NSD_LAYER(staged, backend), x.dtype)


def checked_stalks(
    x: Tensor, add_lp: bool, add_hp: bool, dropout: float
) -> tuple[int, tuple[float, ...]]:
    """Checks those arguments of a layer. It returns d, and the signs of the fixed stalks."""
    check_state(x)
    check_flags(add_lp=add_lp, add_hp=add_hp)
    check_probability("dropout", dropout)
    signs = (-1.0,) * bool(add_lp) + (1.0,) * bool(add_hp)
    d = x.shape[1] - len(signs)
    check_count("the number of learned stalks", d)
    return d, signs


def _in_type(function: EdgeFunction | None, x: Tensor, wide: torch.dtype) -> EdgeFunction | None:
    """The step runs in `wide`, but a function that is called expects the state's own type."""
    if not callable(function) or x.dtype == wide or with_network(Stages(), function, x):
        return function
    return lambda flat: function(cast(flat, x.dtype))


def _runs_whole(backend: str, x: Tensor, clamps: bool, stages: Stages | None) -> bool:
    """Whether that back end has the whole layer as one op, for such a state."""
    if stages is not None:
        return backend == "cpp" and not callable(stages.function)
    if backend in ("cpp", "reference"):
        return backend == "cpp"
    kernels: Any = choice.BACKENDS[backend]
    return not clamps and kernels.nsd_fits(*x.shape[1:])


def nsd_step(
    x: Tensor,
    laplacian: Callable[[Tensor], Tensor],
    w1: Tensor,
    w2: Tensor,
    alpha: Tensor,
    *,
    eps: Tensor | None = None,
    dropout: float = 0.0,
) -> Tensor:
    """(1 + tanh eps) X - alpha · ELU(laplacian(W1 dropout(X) W2)), for a state [N, d, f].

    w1 is [d, d], w2 [f, f], eps [d], and alpha [] or [d]. Pass `dropout=0` in evaluation. Degrees
    outgrow the half types, so the whole step runs in float32 or better.
    """
    check_state(x)
    _, d, f = x.shape
    check_tensor("w1", w1, d, d)
    check_tensor("w2", w2, f, f)
    check_tensor("alpha", alpha, *([d] if getattr(alpha, "ndim", 0) else []))
    if eps is not None:
        check_tensor("eps", eps, d)
    with without_autocast(x):
        z, w1, w2, alpha = (cast(part, sum_type(x.dtype)) for part in (x, w1, w2, alpha))
        mixed = torch.bmm(w1.expand(z.shape[0], -1, -1), dropping.dropout(z, dropout) @ w2)
        kept = z if eps is None else (1 + cast(eps, z.dtype).tanh().unsqueeze(1)) * z
        return cast(kept - alpha.unsqueeze(-1) * F.elu(laplacian(mixed)), x.dtype)
