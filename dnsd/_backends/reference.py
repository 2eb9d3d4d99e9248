"""The back end in plain torch, edge by edge. This is the definition that kernels are held to.

Autograd follows its forward passes, so it has every derivative.
"""

import contextlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

import torch
import torch.nn.functional as F
from torch import Tensor

from .._tensors import add_up, take, times
from .interface import (
    NORM_EPSILON,
    Aggregate,
    AggregateGrads,
    Features,
    Rows,
    Terms,
    Update,
    UpdateGrads,
    UpdateWeights,
    with_rows,
)

if TYPE_CHECKING:
    from .stages import Message
    from .streamed import Stream

Function = Callable[[Tensor], Tensor]
Call = TypeVar("Call", Aggregate, "Stream", "Message")
Named = dict[str, Tensor | None]  # tensors or their gradients, by the names of their fields


def why_not(device: str) -> str | None:
    return None


def describe() -> str:
    return "plain torch on any device; slow, with memory per edge"


def group(keys: Tensor, others: Tensor, size: int) -> Rows:
    ordered, edge = keys.int().sort(stable=True)
    rows = torch.arange(size + 1, dtype=torch.int32, device=keys.device)
    return Rows(torch.searchsorted(ordered, rows, out_int32=True), others.int()[edge], edge.int())


def edge_raw(
    raw: Tensor, i: Tensor, j: Tensor, features: Features | None, edge: Tensor | None
) -> Tensor:
    """Each edge's raw values for A and B, [E, 2, width], from the nodes' Pa, Pb, Qa, Qb."""
    return with_features(take(raw[:, :2], i) + take(raw[:, 2:], j), features, edge)


def with_features(raw: Tensor, features: Features | None, edge: Tensor | None) -> Tensor:
    """Adds the features' terms to the raw values of `edge`, or of all in the user's order."""
    if features is None:
        return raw
    attr = features.edge_attr if edge is None else take(features.edge_attr, edge)
    return raw + torch.einsum("ek,mwk->emw", attr, features.edge_linear).to(raw.dtype)


def edge_weights(
    call: "Aggregate | Stream", raw: Tensor, i: Tensor, j: Tensor, edge: Tensor
) -> Tensor:
    """w_e, [E], of an `Aggregate`'s edges `edge`, whose raw values are `raw`."""
    weights = call.maps.gate(*raw.unbind(1)) if call.maps.gated else raw.new_ones(raw.shape[0])
    if call.scale is not None:
        weights = weights * (take(call.scale, i) * take(call.scale, j))
    return weights if call.edge_weight is None else weights * take(call.edge_weight, edge)


def edge_delta(x: Tensor, a: Tensor, b: Tensor, i: Tensor, j: Tensor, terms: Terms) -> Tensor:
    """own · A X_i + cross · B X_j"""
    if not terms.cross:
        return times(a, take(x, i))
    sent = terms.cross * times(b, take(x, j))
    return times(a, take(x, i)) + sent if terms.own else sent


def edge_mlp(weights: Sequence[Any], delta: Tensor) -> Tensor:
    """Linear, LeakyReLU, Linear, from the weight and the bias (or None) of each linear layer."""
    first_weight, first_bias, second_weight, second_bias = weights
    hidden = F.leaky_relu(F.linear(delta, first_weight, first_bias), 0.01)
    return F.linear(hidden, second_weight, second_bias)


def aggregate_edges(
    call: Aggregate, raw: Tensor, i: Tensor, j: Tensor, edge: Tensor, mlp: Function | None
) -> Tensor:
    """The aggregate, from the raw values of edges in any order. `mlp` takes each edge's flat
    `edge_delta`, before Aᵀ."""
    a, b = (call.maps.build(part, call.x.shape[1]) for part in raw.unbind(1))
    delta = edge_delta(call.x, a, b, i, j, call.terms)
    if mlp is not None:
        delta = mlp(delta.flatten(1)).view_as(delta)
    message = times(a if a.dim() == 2 else a.mT, delta)
    if call.maps.gated or call.scale is not None or call.edge_weight is not None:
        message = message * edge_weights(call, raw, i, j, edge)[:, None, None]
    return add_up(message, i, call.incidence.by_receiver.size)


def aggregate(call: Aggregate) -> Tensor:
    rows = call.incidence.by_receiver
    i, j = rows.owners(), rows.other
    if call.maps.family == "given":
        raw = take(call.raw, rows.edge)
    else:
        raw = edge_raw(call.raw, i, j, call.features, rows.edge)
    return aggregate_edges(call, raw, i, j, rows.edge, None)


def update(call: Update) -> Tensor:
    x, message, weights, form = call.x, call.message, call.weights, call.form
    activation = torch.tanh if form.odd else torch.relu
    if form.as_printed:
        step = activation(weights.w1 @ message) @ weights.w2
    else:
        step = activation(weights.w1 @ message @ weights.w2)
    if weights.gate_weight is not None:
        both = torch.cat([x, message], dim=2)
        step = step * F.linear(both, weights.gate_weight, weights.gate_bias).sigmoid()
    if call.keep is not None:
        step = step * call.keep.unsqueeze(2)
    state = (1 + weights.eps.unsqueeze(1)) * x - step

    if form.norm == "none":
        return state
    rows = state.flatten(1) if form.norm == "embedding" else state
    affine = weights.norm_weight, weights.norm_bias
    return F.layer_norm(rows, rows.shape[-1:], *affine, NORM_EPSILON).view_as(state)


def inverse_root(degree: Tensor, grad: Tensor | None = None) -> Tensor:
    """(I + degree)^(-1/2) by the Newton-Schulz iteration. Being products alone, that has every
    derivative, which an eigendecomposition lacks where eigenvalues tie."""
    if grad is not None:
        grads = gradients(
            lambda leaves: [(inverse_root(leaves["degree"]), grad)], {"degree": degree}
        )
        return grads["degree"]
    eye = torch.eye(degree.shape[-1], dtype=degree.dtype, device=degree.device)
    # Where I is below D's rounding, it grows, so that no eigenvalue is negative.
    rounding = 16 * torch.finfo(degree.dtype).eps * (eye * degree.detach()).sum((1, 2), True)
    matrix = eye * rounding.clamp(min=1) + (degree + degree.mT) / 2
    size = matrix.detach().abs().sum((1, 2), keepdim=True)
    root, inverse = matrix / size, eye.expand_as(matrix)
    # A small eigenvalue grows 2.25 times a step, so this reaches condition numbers of 10^12.
    for _ in range(40):
        step = (3 * eye - inverse @ root) / 2
        root, inverse = root @ step, step @ inverse
    return inverse / size.sqrt()


def aggregate_backward(call: Aggregate, grad: Tensor, base: Tensor | None = None) -> AggregateGrads:
    inputs = learned_tensors(call, ("x", "raw", "edge_weight"))
    grads = gradients(lambda leaves: [(aggregate(with_tensors(call, leaves)), grad)], inputs)
    if base is not None:
        grads["x"] = grads["x"] + with_rows(base, len(call.x))
    return AggregateGrads(**grads)


def update_backward(call: Update, grad: Tensor) -> UpdateGrads:
    def forward(leaves: dict[str, Tensor]) -> list[tuple[Tensor, Tensor]]:
        weights = call.weights._replace(
            **{n: leaves[n] for n in UpdateWeights._fields if n in leaves}
        )
        return [
            (update(call._replace(x=leaves["x"], message=leaves["message"], weights=weights)), grad)
        ]

    grads = gradients(forward, {"x": call.x, "message": call.message, **call.weights._asdict()})
    of_weights = [grads[name].flatten() for name in UpdateWeights._fields if name in grads]
    return UpdateGrads(grads["x"], grads["message"], torch.cat(of_weights))


def learned_tensors(call: Call, names: Sequence[str]) -> Named:
    """Those fields of the call, and those of its features that take a gradient."""
    tensors = {name: getattr(call, name) for name in names}
    if call.features is not None:
        tensors["edge_linear"] = call.features.edge_linear
        if call.features.learns_attr:
            tensors["edge_attr"] = call.features.edge_attr
    return tensors


def with_tensors(call: Call, tensors: dict[str, Any]) -> Call:
    """The call with other tensors in the places that `learned_tensors` has named."""
    own = {name: tensor for name, tensor in tensors.items() if name not in Features._fields}
    if call.features is not None:
        of_features = {name: tensor for name, tensor in tensors.items() if name not in own}
        own["features"] = call.features._replace(**of_features)
    return call._replace(**own)


def gradients(
    forward: Callable[[dict[str, Tensor]], Iterable[tuple[Tensor, Tensor | None]]], inputs: Named
) -> dict[str, Tensor]:
    """The gradient of each input that is not None, by autograd.

    `forward` takes those inputs by name, and gives pairs of an output and its gradient.
    """
    with _recording():
        leaves = {
            n: value.detach().requires_grad_() for n, value in inputs.items() if value is not None
        }
        pairs = [(output, grad) for output, grad in forward(leaves) if output.requires_grad]
        outputs, grads = zip(*pairs, strict=True)
        found = torch.autograd.grad(outputs, list(leaves.values()), grads, materialize_grads=True)
    return dict(zip(leaves, found, strict=True))


@contextlib.contextmanager
def _recording() -> Iterator[None]:
    """Turns autograd on, also inside an op, where the dispatcher has switched it off."""
    keys = torch._C.DispatchKey
    with contextlib.ExitStack() as stack, torch.enable_grad():
        for key in (keys.AutogradFunctionality, keys.AutogradOther, keys.ADInplaceOrView):
            stack.enter_context(torch._C._SetExcludeDispatchKeyGuard(key, False))
        yield
