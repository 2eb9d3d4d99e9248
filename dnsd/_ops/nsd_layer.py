"""`nsd_layer`: a whole NSD layer, in one op where the back end has one."""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from .._backends import choice, nsd
from .._backends.cpp import Cpp
from .._backends.layers import NsdLayer
from .._backends.maps import Maps, as_maps
from .._checks import check_count, check_flags, check_probability, check_state, check_tensor
from .._graph import Graph, weighted_graph
from .._tensors import cast, node_raw, sum_type, without_autocast
from . import dropout as dropping
from .features import features_of
from .laplacian import SheafLaplacian, can_bind, check_clamp, working_type
from .operator import Operator


def _forward(backend: Cpp | nsd.NodeKernels, call: NsdLayer) -> tuple[Tensor, Tensor, Tensor]:
    return backend.nsd_layer(call) if isinstance(backend, Cpp) else nsd.forward(backend, call)


def _backward(
    backend: Cpp | nsd.NodeKernels, call: NsdLayer, grad: Tensor, cross: Tensor, degree: Tensor
) -> dict[str, Tensor | None]:
    if isinstance(backend, Cpp):
        return backend.nsd_layer_backward(call, grad, cross, degree)._asdict()
    return nsd.backward(backend, call, grad, cross, degree)._asdict()


_RESULTS = {"out": "nodes stalks f", "cross": "nodes stalks f", "degree": "nodes degree"}
NSD_LAYER = Operator("nsd_layer", NsdLayer, _forward, _backward, _RESULTS)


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
    flow: str = "source_to_target",
) -> Tensor:
    """`nsd_step` with the `SheafLaplacian` of A = map(weight [u_i ; u_j] + bias).

    The kernels run all of it in one op, except on a `GraphShare`; and on a GPU where the clamp can
    bind, or where W1 and W2 are too wide for Triton's registers.

    Args:
        x: the state, [N, d + `add_lp` + `add_hp`, f].
        u: what the maps are made from, [N, context].
        weight: [width, 2 · context], and `bias` [width].
        add_lp: the state has a fixed stalk with the sign -1, and with `add_hp` then one with +1.
    """
    check_state(x)
    check_tensor("u", u, x.shape[0], "context")
    check_flags(add_lp=add_lp, add_hp=add_hp, clamp=clamp)
    check_probability("dropout", dropout)
    signs = (-1.0,) * bool(add_lp) + (1.0,) * bool(add_hp)
    d = x.shape[1] - len(signs)
    check_count("the number of learned stalks", d)
    check_count("u's width", u.shape[1])
    graph, edge_weight = weighted_graph(edge_index, x, edge_weight)
    family = as_maps(maps)
    features = features_of(edge_attr, edge_linear, graph.num_edges, x)
    if clamp:
        check_clamp(family)
    backend = choice.resolve(x)
    clamps = clamp and can_bind(graph, edge_weight, features)
    if graph._is_share or not _runs_whole(backend, x, clamps):
        check_tensor("weight", weight, "width", 2 * u.shape[1])
        if bias is not None:
            check_tensor("bias", bias, weight.shape[0])
        wide = sum_type(x.dtype)
        laplacian = SheafLaplacian(
            graph,
            node_raw(cast(u, wide), weight, bias),
            d,
            maps=family,
            fixed_stalks=signs,
            clamp=clamp,
            edge_weight=cast(edge_weight, wide),
            edge_attr=None if features is None else features.edge_attr,
            edge_linear=edge_linear,
            flow=flow,
        )
        return nsd_step(x, laplacian, w1, w2, alpha, eps=eps, dropout=dropout)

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
    return cast(NSD_LAYER(call, backend), x.dtype)


def _runs_whole(backend: str, x: Tensor, clamps: bool) -> bool:
    """Whether that back end has the whole layer as one op, for such a state."""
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

    w1 is [d, d], w2 [f, f], eps [d] and alpha []. Pass `dropout=0` in evaluation. Degrees outgrow
    the half types, so the whole step runs in float32 or better.
    """
    check_state(x)
    _, d, f = x.shape
    check_tensor("w1", w1, d, d)
    check_tensor("w2", w2, f, f)
    check_tensor("alpha", alpha)
    if eps is not None:
        check_tensor("eps", eps, d)
    with without_autocast(x):
        z, w1, w2, alpha = (cast(part, sum_type(x.dtype)) for part in (x, w1, w2, alpha))
        mixed = torch.bmm(w1.expand(z.shape[0], -1, -1), dropping.dropout(z, dropout) @ w2)
        kept = z if eps is None else (1 + cast(eps, z.dtype).tanh().unsqueeze(1)) * z
        return cast(kept - alpha * F.elu(laplacian(mixed)), x.dtype)
