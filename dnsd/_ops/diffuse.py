"""The ops of a DNSD layer: its node update, and the whole layer in one.

One op spares a pass over the state in the backward pass, and most of the Python, which on a GPU
takes longer than the kernels. `DIFFUSE` calls any back end's aggregate and update, and
`DNSD_LAYER` and `TYPED_DNSD_LAYER` are one call of the C++ back end.
"""

from typing import Annotated, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from .._backends import interface
from .._backends.choice import CPP
from .._backends.cpp_stages import CppStages
from .._backends.interface import Aggregate, Backend, Update
from .._backends.layers import DnsdLayer, TypedDnsdLayer
from .._backends.maps import Maps, check_width
from .._backends.records import Array, Sizes
from .message import check_types
from .operator import Operator


class Affine(NamedTuple):
    """The weights of one map's builder."""

    weight: Annotated[Tensor, Array("width 2c", wide=False, pack="builders")]
    bias: Annotated[Tensor, Array("width", wide=False, pack="biases")]


class Diffuse(NamedTuple):
    """A = map(source [h_i ; h_j]) and B = map(target [h_i ; h_j]), for the flat state h; then an
    `Aggregate` and an `Update`."""

    x: Annotated[Tensor, Array("nodes d f", wide=False)]
    source: Annotated[Affine, "source_"]
    target: Annotated[Affine, "target_"]
    weights: interface.UpdateWeights
    edge_weight: Annotated[Tensor | None, Array("edges")]
    keep: Annotated[Tensor | None, Array("receivers d", learned=False)]
    scale: Annotated[Tensor | None, Array("nodes", learned=False)]
    incidence: interface.Incidence
    family: str
    terms: interface.Terms
    form: interface.UpdateForm
    features: interface.Features | None = None

    def sizes(self) -> Sizes:
        nodes, d, f = self.x.shape
        width, channels = self.source.weight.shape[0], d * f
        check_width(Maps(self.family), d, width)
        sizes = self.incidence.sizes() | self.weights.sizes(d, f, self.form.norm)
        if self.features is not None:
            sizes |= self.features.sizes(width)
        return sizes | {
            "width": width,
            "4width": 4 * width,
            "c": channels,
            "2c": 2 * channels,
            "raw": (nodes, 4, width) if self.keeps_raw() else 0,
        }

    def keeps_raw(self) -> bool:
        """Whether the raw values are saved. With full maps they are several times the state, so
        the backward pass computes them again."""
        return 8 * self.source.weight.shape[0] <= self.source.weight.shape[-1]

    def joined_weight(self) -> Tensor:
        """[4 * width, c]: both maps' halves for h_i, then both for h_j."""
        return torch.cat(torch.cat([self.source.weight, self.target.weight]).chunk(2, dim=1))

    def raw(self, joined: Tensor) -> Tensor:
        """Pa, Pb, Qa and Qb, [nodes, 4, width], from the `joined_weight`."""
        width = self.source.bias.shape[0]
        bias = torch.cat([self.source.bias, self.target.bias, joined.new_zeros(2 * width)])
        return F.linear(self.x.flatten(1), joined, bias).view(self.x.shape[0], 4, width)

    def aggregate(self, raw: Tensor) -> Aggregate:
        """The call that sums the messages."""
        maps = Maps(self.family)
        return Aggregate(
            self.x,
            raw,
            self.edge_weight,
            self.scale,
            self.incidence,
            maps,
            self.terms,
            self.features,
        )

    def update(self, message: Tensor) -> Update:
        """The call that updates the receivers, which are the first nodes."""
        x = self.x if self.x.shape[0] == message.shape[0] else self.x[: message.shape[0]]
        return Update(x, message, self.keep, self.weights, self.form)


def _diffuse(backend: Backend, call: Diffuse) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    weight = call.joined_weight()
    raw = call.raw(weight)
    message = backend.aggregate(call.aggregate(raw))
    if not call.keeps_raw():
        raw = raw.new_empty(0)
    return backend.update(call.update(message)), message, weight, raw


def _diffuse_backward(
    backend: Backend, call: Diffuse, grad: Tensor, message: Tensor, weight: Tensor, raw: Tensor
) -> dict[str, Tensor | None]:
    of_update = backend.update_backward(call.update(message), grad)
    aggregate = call.aggregate(raw if call.keeps_raw() else call.raw(weight))
    grads = backend.aggregate_backward(aggregate, of_update.message, base=of_update.x)
    grad_raw = grads.raw.flatten(1)
    grads.x.flatten(1).addmm_(grad_raw, weight)
    grad_joined_weight = torch.mm(grad_raw.T, call.x.flatten(1))
    return {
        "x": grads.x,
        "builders": torch.cat(grad_joined_weight.chunk(2), dim=1),
        "biases": grad_raw[:, : weight.shape[0] // 2].sum(0),
        "weights": of_update.weights,
        "edge_weight": grads.edge_weight,
        "edge_attr": grads.edge_attr,
        "edge_linear": grads.edge_linear,
    }


def _typed_layer(backend: object, call: TypedDnsdLayer) -> tuple[Tensor, Tensor]:
    check_types(call)
    return CppStages(CPP).dnsd_layer(call)


_STATE = "receivers d f"
_RESULTS = {"out": _STATE, "message": _STATE, "weight": "4width c", "raw": "raw"}
DIFFUSE = Operator("diffuse", Diffuse, _diffuse, _diffuse_backward, _RESULTS)
DNSD_LAYER = Operator(
    "dnsd_layer",
    DnsdLayer,
    lambda _, call: CPP.dnsd_layer(call),
    lambda _, call, grad, message: CPP.dnsd_layer_backward(call, grad, message)._asdict(),
    {"out": _STATE, "message": _STATE},
)
TYPED_DNSD_LAYER = Operator(
    "typed_dnsd_layer",
    TypedDnsdLayer,
    _typed_layer,
    lambda _, *saved: CppStages(CPP).dnsd_layer_backward(*saved),
    {"out": _STATE, "message": _STATE},
    listed=True,
)
UPDATE = Operator(
    "update",
    Update,
    lambda backend, call: backend.update(call),
    lambda backend, call, grad: backend.update_backward(call, grad)._asdict(),
    {"out": "nodes d f"},
)
