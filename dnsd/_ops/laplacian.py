"""The normalised sheaf Laplacian of the NSD layers, applied to a state:

L_i = Σ_e (S_i own_e S_i) Z_i - (S_i cross_e S_j) Z_j          S_i = (I + Σ_e own_e)^(-1/2)

States have a row for each receiver. `extend` appends those of the flow's other nodes.
"""

from collections.abc import Callable

import torch
from torch import Tensor

from .._backends import choice, reference
from .._backends import maps as families
from .._backends.interface import ADJACENCY, Flow, Maps
from .._backends.reference import add_up, take, times
from .aggregate import aggregate
from .degree import degree, neighbour_sum, weight_sum
from .inverse_root import inverse_root
from .stream import stream

Extend = Callable[[Tensor], Tensor]


def _normalised(
    z: Tensor, total: Tensor, root: Tensor, cross: Callable[[Tensor], Tensor]
) -> Tensor:
    """S (D Y - Σ_e cross_e Y_j) with Y = S Z."""
    y = times(root, z)
    return times(root, times(total, y) - cross(y))


def learned_stalks(
    z: Tensor,
    raw: Tensor,
    flow: Flow,
    maps: Maps,
    edge_weight: Tensor | None,
    clamp: bool,
    extend: Extend,
) -> Tensor:
    """own = Aᵀ A and cross = Aᵀ B. `clamp` holds each normalised cross block to [-1, 1]."""
    d = z.shape[1]
    backend = choice.resolve(z)
    if clamp and backend == "reference":
        rows = flow.by_receiver
        i, j = rows.owners(), rows.other
        own, cross = map_products(*reference.edge_raw(raw, i, j), d, maps)
        weights = None if edge_weight is None else take(edge_weight, rows.edge)
        return from_products(z, own, cross, i, j, weights, clamp, extend)

    if maps.family in families.ORTHOGONAL:
        total = weight_sum(z, flow, edge_weight, raw[:, :, -1:] if maps.gated else None)
    else:
        total = degree(raw, d, flow, maps, edge_weight)
    root = inverse_root(total)
    out = _normalised(
        z,
        total,
        root,
        lambda y: aggregate(extend(y), raw, flow, maps, ADJACENCY, None, edge_weight),
    )
    if clamp:
        out = out - stream(
            "clamp",
            backend,
            extend(z),
            raw,
            flow,
            maps,
            ADJACENCY,
            None,
            edge_weight,
            [extend(root)],
        )
    return out


def fixed_stalks(
    z: Tensor,
    signs: tuple[float, ...],
    flow: Flow,
    edge_weight: Tensor | None,
    clamp: bool,
    extend: Extend,
) -> Tensor:
    """own = 1, and cross is each stalk's sign."""
    total = weight_sum(z, flow, edge_weight)
    root = inverse_root(total)
    if clamp and edge_weight is not None:
        # Only a weight above 1 can make the clamp bind: it lowers the weight to 1 / (S_i S_j).
        rows, roots = flow.by_receiver, extend(root)[:, 0]
        ceiling = 1 / (take(roots, rows.owners()) * take(roots, rows.other))
        ceiling = add_up(ceiling, rows.edge, ceiling.shape[0])
        edge_weight = torch.where(edge_weight > ceiling, ceiling, edge_weight)

    def cross(y: Tensor) -> Tensor:
        sums = neighbour_sum(extend(y), flow, edge_weight).unbind(1)
        return torch.stack([sign * part for sign, part in zip(signs, sums, strict=True)], dim=1)

    return _normalised(z, total, root, cross)


def map_products(raw_a: Tensor, raw_b: Tensor, d: int, maps: Maps) -> tuple[Tensor, Tensor]:
    """own and cross for each edge. Orthogonal maps have own = I exactly, as a diagonal if gated."""
    a, b = families.build(raw_a, d, maps), families.build(raw_b, d, maps)
    if a.dim() == 2:
        return a * a, a * b
    cross = a.mT @ b
    if maps.gated:
        gate = families.gate(raw_a, raw_b)[:, None]
        return gate.expand(-1, d), gate.unsqueeze(2) * cross
    if maps.family in families.ORTHOGONAL:
        return torch.eye(d, dtype=a.dtype, device=a.device).expand_as(a), cross
    return a.mT @ a, cross


def from_products(
    z: Tensor,
    own: Tensor,
    cross: Tensor,
    i: Tensor,
    j: Tensor,
    weights: Tensor | None,
    clamp: bool,
    extend: Extend = lambda x: x,
) -> Tensor:
    """Edge by edge, as the definition reads. Blocks are [E, d, d] or diagonals [E, d]."""
    if weights is not None:
        own, cross = (weights.view(-1, *[1] * (m.dim() - 1)) * m for m in (own, cross))
    receivers = z.shape[0]
    root, z = extend(inverse_root(add_up(own, i, receivers))), extend(z)

    def term(block: Tensor, sender: Tensor) -> Tensor:
        parts = [take(root, i), block, take(root, sender)]
        if root.dim() == block.dim() == 2:
            normal = parts[0] * parts[1] * parts[2]
        else:
            left, middle, right = (torch.diag_embed(m) if m.dim() == 2 else m for m in parts)
            normal = left @ middle @ right
        return times(normal.clamp(-1, 1) if clamp else normal, take(z, sender))

    return add_up(term(own, i) - term(cross, j), i, receivers)
