"""The operators in plain torch, edge by edge. This is the definition that kernels are held to.

i is an edge's receiver and j its sender. States are [N, d, f].
"""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from . import maps as families
from .interface import NORM_EPSILON, Flow, Maps, Rows, Terms, UpdateForm, UpdateWeights


def group(keys: Tensor, others: Tensor, size: int) -> Rows:
    """Groups edges by `keys`, keeping their order within a row."""
    ordered, edge = keys.int().sort(stable=True)
    rows = torch.arange(size + 1, dtype=torch.int32, device=keys.device)
    return Rows(torch.searchsorted(ordered, rows, out_int32=True), others.int()[edge], edge.int())


def take(rows: Tensor, index: Tensor) -> Tensor:
    """rows[index], in the form whose gradient is summed in a fixed order on that device."""
    return rows.index_select(0, index.long()) if rows.is_cpu else rows[index.long()]


def add_up(values: Tensor, index: Tensor, size: int) -> Tensor:
    """Sums `values` into `size` rows, in a fixed order."""
    out = values.new_zeros(size, *values.shape[1:])
    if values.is_cpu:
        return out.index_add(0, index.long(), values)
    return out.index_put((index.long(),), values, accumulate=True)


def times(maps: Tensor, states: Tensor) -> Tensor:
    return maps.unsqueeze(2) * states if maps.dim() == 2 else maps @ states


def transpose(maps: Tensor) -> Tensor:
    return maps if maps.dim() == 2 else maps.mT


def edge_raw_pairs(raw: Tensor, i: Tensor, j: Tensor) -> Tensor:
    """Each edge's raw values for A and B, [E, 2, width], from the nodes' Pa, Pb, Qa, Qb."""
    return take(raw[:, :2], i) + take(raw[:, 2:], j)


def edge_raw(raw: Tensor, i: Tensor, j: Tensor) -> tuple[Tensor, Tensor]:
    both = edge_raw_pairs(raw, i, j)
    return both[:, 0], both[:, 1]


def edge_delta(x: Tensor, a: Tensor, b: Tensor, i: Tensor, j: Tensor, terms: Terms) -> Tensor:
    """own · A X_i + cross · B X_j"""
    if not terms.cross:
        return times(a, take(x, i))
    sent = terms.cross * times(b, take(x, j))
    return times(a, take(x, i)) + sent if terms.own else sent


def edge_mlp(delta: Tensor, w1: Tensor, b1: Tensor, w2: Tensor, b2: Tensor) -> Tensor:
    hidden = F.leaky_relu(F.linear(delta.flatten(1), w1, b1), 0.01)
    return F.linear(hidden, w2, b2).view_as(delta)


def aggregate(
    x: Tensor,
    raw: Tensor,
    flow: Flow,
    maps: Maps,
    terms: Terms,
    scale: Tensor | None = None,
    edge_weight: Tensor | None = None,
    mlp: Sequence[Tensor] = (),
) -> Tensor:
    """out_i = Σ_e scale_i scale_j edge_weight_e Aᵀ mlp(own · A X_i + cross · B X_j)"""
    rows, d = flow.by_receiver, x.shape[1]
    i, j = rows.owners(), rows.other
    raw_a, raw_b = take(raw, rows.edge).unbind(1) if maps.family == "given" else edge_raw(raw, i, j)
    a, b = families.build(raw_a, d, maps), families.build(raw_b, d, maps)

    delta = edge_delta(x, a, b, i, j, terms)
    if mlp:
        delta = edge_mlp(delta, *mlp)
    message = times(transpose(a), delta)

    if maps.gated:
        message = message * families.gate(raw_a, raw_b)[:, None, None]
    if scale is not None:
        message = message * (take(scale, i) * take(scale, j))[:, None, None]
    if edge_weight is not None:
        message = message * take(edge_weight, rows.edge)[:, None, None]
    return add_up(message, i, rows.size)


def inverse_root(degree: Tensor) -> Tensor:
    """(I + D)^(-1/2) by the Newton-Schulz iteration. Being products alone, it has every derivative,
    which an eigendecomposition lacks where eigenvalues tie."""
    eye = torch.eye(degree.shape[-1], dtype=degree.dtype, device=degree.device)
    matrix = eye + (degree + degree.mT) / 2
    size = matrix.detach().abs().sum((1, 2), keepdim=True)
    root, inverse = matrix / size, eye.expand_as(matrix)
    # A small eigenvalue grows 2.25 times a step, so this reaches condition numbers of 10^12.
    for _ in range(40):
        step = (3 * eye - inverse @ root) / 2
        root, inverse = root @ step, step @ inverse
    return inverse / size.sqrt()


def update(
    x: Tensor, message: Tensor, keep: Tensor | None, weights: UpdateWeights, form: UpdateForm
) -> Tensor:
    """DNSD's node update. `keep` [N, d] holds the stalk dropout's factors."""
    activation = torch.tanh if form.odd else torch.relu
    if form.as_printed:
        step = activation(weights.w1 @ message) @ weights.w2
    else:
        step = activation(weights.w1 @ message @ weights.w2)
    if weights.gate_weight is not None:
        both = torch.cat([x, message], dim=2)
        step = step * F.linear(both, weights.gate_weight, weights.gate_bias).sigmoid()
    if keep is not None:
        step = step * keep.unsqueeze(2)
    state = (1 + weights.eps.unsqueeze(1)) * x - step

    if form.norm == "none":
        return state
    rows = state.flatten(1) if form.norm == "embedding" else state
    normal = F.layer_norm(
        rows, rows.shape[-1:], weights.norm_weight, weights.norm_bias, NORM_EPSILON
    )
    return normal.view_as(state)
