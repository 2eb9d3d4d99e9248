"""The stages of a message and the ops around it, in plain torch. This is the definition that their
kernels are held to."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from .._tensors import AutogradContext, add_up, take, times
from . import noise, reference
from .stages import (
    LEAST_DIVISOR,
    SHARPNESS,
    BareRoot,
    Message,
    NodeMaps,
    Polynomial,
    Softmax,
    Stages,
)

Function = Callable[[Tensor], Tensor]


def transposed(maps: Tensor) -> Tensor:
    """Of maps [n, d, d], or of diagonals [n, d]."""
    return maps if maps.dim() == 2 else maps.mT


def raw_values(call: Message, i: Tensor, j: Tensor, edge: Tensor) -> Tensor:
    """What the family takes for those edges' A and B, [n, 2, width]."""
    stages = call.stages
    raw = reference.edge_raw(call.raw, i, j, call.features, edge)
    if stages.edge_type is not None and stages.type_rows is not None:
        raw = raw + take(stages.type_rows, take(stages.edge_type, edge))
    if stages.draw_seed is not None and stages.reverse is not None:
        return noise.drawn(raw, stages.draw_seed, edge, take(stages.reverse, edge))
    if stages.hidden_weight is None:
        return raw
    return F.linear(raw.relu(), stages.hidden_weight, stages.hidden_bias)


def run_network(stages: Stages, flat: Tensor) -> Tensor:
    """The network on messages [n, d · f]."""

    def activate(values: Tensor) -> Tensor:
        if stages.activation == "leaky_relu":
            return F.leaky_relu(values, stages.slope)
        return F.elu(values) if stages.activation == "elu" else values.tanh()

    first = 0
    for layer, (outputs, inputs) in enumerate(stages.layer_shapes(flat.shape[1])):
        assert stages.network is not None
        end_of_weight = first + outputs * inputs
        weight = stages.network[first:end_of_weight].view(outputs, inputs)
        first = end_of_weight + outputs
        flat = F.linear(
            activate(flat) if layer else flat, weight, stages.network[end_of_weight:first]
        )
    return activate(flat) if stages.activates_last else flat


def threshold(y: Tensor, tau: Tensor, is_wave: bool) -> Tensor:
    """Each column of y [n, d, f], whose squared norm is q, times g = (q < tau); or as a wave times
    sin(π q g / tau). g has a sigmoid's gradient."""
    q, tau = y.square().sum(1, keepdim=True), tau[:, None, None]
    side = torch.where(q < tau, -1, 1)  # the slope is even, and keeps its digits in the lower tail
    smooth = side * torch.sigmoid(side * SHARPNESS * (tau - q))
    gate = (q < tau) + (smooth - smooth.detach())
    if not is_wave:
        return gate * y
    return torch.sin(math.pi * (gate * q / tau.clamp(min=LEAST_DIVISOR))) * y


def edge_messages(
    call: Message,
    i: Tensor,
    j: Tensor,
    edge: Tensor,
    build: Function | None = None,
    function: Function | None = None,
) -> Tensor:
    """What each of those edges adds to its receiver's sum, [n, d, f].

    A user's `build` stands in for the family, and a user's `function` of flat messages for Φ.
    """
    x, stages = call.x, call.stages
    raw = raw_values(call, i, j, edge)
    values = raw.flatten(0, 1)
    maps = build(values) if build else call.maps.build(values, x.shape[1], tanh=stages.tanh)
    a, b = maps.unflatten(0, (-1, 2)).unbind(1)
    if stages.ends != "both":
        identity = a.new_ones(a.shape[:2])
        a, b = (a, identity) if stages.ends == "receiver" else (identity, a)
    if not build and call.maps.gated:
        gates = raw[:, :, -1].sigmoid()
        # On a GPU, the gradient of `prod` waits for the host.
        gate = gates.prod(1) if gates.is_cpu else gates[:, 0] * gates[:, 1]
        gate = gate.view(-1, *[1] * (a.dim() - 1))
        a, b = gate * a, gate * b

    weight = x.new_ones(raw.shape[0], 1, 1)
    if call.scale is not None:
        weight = weight * (take(call.scale, i) * take(call.scale, j))[:, None, None]
    if call.edge_weight is not None:
        weight = weight * take(call.edge_weight, edge)[:, None, None]
    if stages.root is not None:
        blocks = weight * (a @ take(stages.root, i)).mT @ (b @ take(stages.root, j))
        return blocks.clamp(-1, 1) @ take(x, j)
    if stages.stalk_weight is not None:
        weight = weight * take(stages.stalk_weight, edge).unsqueeze(2)

    y = reference.edge_delta(x, a, b, i, j, call.terms)
    if function:
        y = function(y.flatten(1)).reshape(y.shape)
    elif stages.function == "network":
        y = run_network(stages, y.flatten(1)).view_as(y)
    elif stages.threshold is not None:
        y = threshold(y, take(stages.threshold, edge), stages.function == "wave")
    return times(transposed(a), weight * y)


def message(call: Message) -> Tensor:
    rows = call.incidence.by_receiver
    i = rows.owners()
    return add_up(edge_messages(call, i, rows.other, rows.edge), i, rows.size)


def node_maps(call: NodeMaps) -> Tensor:
    maps = call.maps.build(call.raw, call.x.shape[1], tanh=call.tanh)
    out = times(transposed(maps) if call.transposes else maps, call.x)
    return out if call.scale is None else call.scale[:, None, None] * out


def softmax(call: Softmax) -> Tensor:
    rows = call.incidence.by_receiver
    i, j = rows.ends()
    scores = take(call.receiver_score, i) + take(call.sender_score, j)
    if call.edge_score is not None:
        scores = scores + call.edge_score
    scores = F.leaky_relu(scores, call.slope)
    lowest = torch.full_like(call.receiver_score, -math.inf).detach()
    tops = lowest.scatter_reduce(0, i.unsqueeze(1).expand_as(scores), scores.detach(), "amax")
    powers = (scores - take(tops, i)).exp()
    return powers / take(add_up(powers, i, rows.size), i)


def bare_root(call: BareRoot, grad: Tensor | None = None) -> Tensor:
    """The root, or with `grad` the gradient of the degree. Autograd would divide by the difference
    of eigenvalues that tie, so here the divided differences are written out."""
    if grad is None:
        return _BareRoot.apply(*call)
    vectors, values, is_low, inverses = _spectrum(call)
    high = torch.maximum(values.unsqueeze(2), values.unsqueeze(1))
    low = torch.minimum(values.unsqueeze(2), values.unsqueeze(1))
    a, b = inverses.unsqueeze(2), inverses.unsqueeze(1)
    of_kept = -(a * b) * (a * b / (a + b))
    of_mixed = (of_kept * (high - call.floor) if call.floor else a + b) / (high - low)
    lows = is_low.unsqueeze(2).int() + is_low.unsqueeze(1)
    slopes = torch.where(lows == 0, of_kept, torch.where(lows == 1, of_mixed, 0))
    return vectors @ (slopes * (vectors.mT @ ((grad + grad.mT) / 2) @ vectors)) @ vectors.mT


def _spectrum(call: BareRoot) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The eigenvectors, the eigenvalues, which of them are low, and their inverse roots."""
    matrix = (call.degree + call.degree.mT) / 2
    is_finite = matrix.isfinite().flatten(1).all(1, keepdim=True)  # or eigh would raise
    values, vectors = torch.linalg.eigh(torch.where(is_finite.unsqueeze(2), matrix, 0))
    values = torch.where(is_finite, values, math.nan)
    if call.floor:
        return vectors, values, values < call.floor, values.clamp(min=call.floor).rsqrt()
    is_low = values <= call.cut * values[:, -1:].clamp(min=0)
    return vectors, values, is_low, torch.where(is_low, 0, values.rsqrt())


class _BareRoot(torch.autograd.Function):
    generate_vmap_rule = True

    @staticmethod
    def forward(degree: Tensor, cut: float, floor: float) -> Tensor:
        vectors, _, _, inverses = _spectrum(BareRoot(degree, cut, floor))
        return (vectors * inverses.unsqueeze(1)) @ vectors.mT

    @staticmethod
    def setup_context(ctx: AutogradContext, inputs: Sequence[Any], output: Tensor) -> None:
        degree, *ctx.limits = inputs
        ctx.save_for_backward(degree)

    @staticmethod
    def backward(ctx: AutogradContext, grad: Tensor) -> tuple[Tensor, None, None]:
        """A second derivative follows `eigh`, and so is NaN where eigenvalues tie."""
        return bare_root(BareRoot(*ctx.saved_tensors, *ctx.limits), grad), None, None


def polynomial_of(
    laplacian: Function, x: Tensor, coefficients: Tensor, recurrence: Tensor
) -> Tensor:
    """Σ_k coefficients_k T_k, with T_0 = X and T_(k+1) = (a_k L + b_k) T_k - c_k T_(k-1)."""
    earlier, term = None, x
    total = coefficients[0] * x
    for coefficient, (a, b, c) in zip(coefficients[1:], recurrence, strict=True):
        following = torch.addcmul(a * laplacian(term), b, term)
        if earlier is not None:
            following = torch.addcmul(following, -c, earlier)
        earlier, term = term, following
        total = torch.addcmul(total, coefficient, term)
    return total


def polynomial(call: Polynomial) -> Tensor:
    def laplacian(term: Tensor) -> Tensor:
        y = times(call.root, term)
        cross = reference.aggregate(call.cross(y))
        return times(call.root, times(call.degree, y) - call.sign * cross)

    return polynomial_of(laplacian, call.x, call.coefficients, call.recurrence)
