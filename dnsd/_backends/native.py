"""What the C++ and the HIP back end share: from an operator's arguments to a kernel's problem."""

import abc
from collections.abc import Sequence

from torch import Tensor

from .._tensors import cast, sum_type
from .interface import (
    Aggregate,
    AggregateGrads,
    Features,
    Incidence,
    Update,
    UpdateGrads,
    dense,
    with_rows,
)
from .maps import NUMBERS, Maps
from .problems import NORMS, PACKERS, STATES

Fields = dict[str, float]  # a problem's numbers and addresses, by their names in the C++
Arrays = dict[str, Tensor | None]  # the tensors behind its pointers, by those names


class Native(abc.ABC):
    @abc.abstractmethod
    def _update_shares(self, nodes: int, weights: int) -> int:
        """In how many parts the kernel sums the gradients of that many weights."""

    @abc.abstractmethod
    def _launch(self, kernel: str, problem: bytes, like: Tensor, count: int) -> None:
        """Runs a kernel for tensors of the type and device of `like`. `count` is the aggregate's
        number of edges, or the number of shares in which the weights' gradients are summed."""

    def empty(self, like: Tensor, shape: Sequence[int]) -> Tensor:
        """An output, in the type in which the kernels read and write such states."""
        return like.new_empty(shape)

    def _run(self, kernel: str, fields: Fields, arrays: Arrays, count: int = 0) -> None:
        """Casts the arrays to the types that the kernel reads, and runs it on them."""
        out = arrays["out"]
        assert out is not None
        state_type, wide = out.dtype, sum_type(out.dtype)
        # This keeps each copy alive until the kernel has been launched.
        as_read = {
            name: dense(array, state_type if name in STATES else wide)
            for name, array in arrays.items()
            if array is not None
        }
        addresses = {name: array.data_ptr() for name, array in as_read.items()}
        problem = PACKERS[kernel].pack(fields, addresses, {"backward": "grad_out" in as_read})
        self._launch(kernel, problem, out, count)

    def aggregate(self, call: Aggregate) -> Tensor:
        out = self.empty(call.x, (call.incidence.by_receiver.size, *call.x.shape[1:]))
        if out.numel():
            self._aggregate(call, {"out": out})
        return cast(out, call.x.dtype)

    def aggregate_backward(
        self, call: Aggregate, grad: Tensor, base: Tensor | None = None
    ) -> AggregateGrads:
        x = call.x
        nodes, receivers = x.shape[0], grad.shape[0]
        grad_raw = self.empty(x, call.raw.shape)
        if receivers < nodes and call.maps.family != "given":
            grad_raw[receivers:].zero_()
        grad_x = (
            self.empty(x, x.shape) if base is None else with_rows(base, nodes).to(grad_raw.dtype)
        )
        grad_edge_weight = None
        if call.edge_weight is not None:
            grad_edge_weight = x.new_empty(call.edge_weight.shape, dtype=sum_type(x.dtype))
        grad_attr, grad_linear = self.room_for_feature_grads(call.features)
        outputs = {
            "grad_out": grad,
            "out": grad_x,
            "grad_raw": grad_raw,
            "grad_edge_weight": grad_edge_weight,
            "features.grad_attr": grad_attr,
            "features.grad_linear": grad_linear,
        }
        if grad_x.numel():
            self._aggregate(call, outputs, accumulate=base is not None)
        grad_x, grad_raw = cast(grad_x, x.dtype), cast(grad_raw, call.raw.dtype)
        return AggregateGrads(grad_x, grad_raw, grad_edge_weight, grad_attr, grad_linear)

    def _aggregate(self, call: Aggregate, outputs: Arrays, accumulate: bool = False) -> None:
        _, d, f = call.x.shape
        width = call.raw.shape[2]
        features = call.features if width else None  # without raw values they have no effect
        fields = {
            **graph_fields(call.incidence),
            **map_fields(call.maps, d, width),
            "f": f,
            "own": call.terms.own,
            "cross": call.terms.cross,
            "accumulate": accumulate,
            "features.size": edge_dim_of(features),
        }
        inputs = {
            "x": call.x,
            "raw": call.raw,
            "scale": call.scale,
            "edge_weight": call.edge_weight,
        }
        edges = call.incidence.by_sender.other.shape[0]
        self._run("aggregate", fields, inputs | feature_arrays(features) | outputs, edges)

    def room_for_feature_grads(
        self, features: Features | None
    ) -> tuple[Tensor | None, Tensor | None]:
        """For the gradients of edge_attr and edge_linear. Maps without raw values skip it."""
        if features is None:
            return None, None
        attr, linear, learns_attr = features
        grad_attr = self.empty(attr, attr.shape) if learns_attr else None
        if grad_attr is not None and not linear.numel():
            grad_attr.zero_()
        return grad_attr, linear.new_zeros(linear.shape)

    def update(self, call: Update) -> Tensor:
        out = self.empty(call.x, call.x.shape)
        self._update(call, {"out": out})
        return cast(out, call.x.dtype)

    def update_backward(self, call: Update, grad: Tensor) -> UpdateGrads:
        x = call.x
        grad_x, grad_message = self.empty(x, x.shape), self.empty(x, x.shape)
        weights = sum(weight.numel() for weight in call.weights if weight is not None)
        shares = self._update_shares(x.shape[0], weights)
        sums = x.new_empty((shares, weights), dtype=sum_type(x.dtype))
        outputs: Arrays = {
            "grad_out": grad,
            "out": grad_x,
            "grad_message": grad_message,
            "grad_parameters": sums,
        }
        self._update(call, outputs, shares)
        grad_weights = sums[0] if shares == 1 else sums.sum(0)
        return UpdateGrads(cast(grad_x, x.dtype), cast(grad_message, x.dtype), grad_weights)

    def _update(self, call: Update, outputs: Arrays, shares: int = 0) -> None:
        nodes, d, f = call.x.shape
        fields: Fields = {
            "nodes": nodes,
            "d": d,
            "f": f,
            "odd": call.form.odd,
            "as_printed": call.form.as_printed,
            "norm": NORMS.index(call.form.norm),
        }
        inputs = {"x": call.x, "message": call.message, "keep": call.keep, **call.weights._asdict()}
        self._run("update", fields, inputs | outputs, shares)

    def inverse_root(self, degree: Tensor, grad: Tensor | None = None) -> Tensor:
        out = degree.new_empty(degree.shape, dtype=sum_type(degree.dtype))
        fields: Fields = {"nodes": out.shape[0], "d": out.shape[1]}
        self._run("inverse_root", fields, {"degree": degree, "grad_out": grad, "out": out})
        return out


def graph_fields(incidence: Incidence) -> Fields:
    receivers, senders = incidence
    return {
        "by_receiver.count": receivers.size,
        "by_receiver.start": receivers.start.data_ptr(),
        "by_receiver.other": receivers.other.data_ptr(),
        "by_receiver.edge": receivers.edge.data_ptr(),
        "by_sender.count": senders.size,
        "by_sender.start": senders.start.data_ptr(),
        "by_sender.other": senders.other.data_ptr(),
        "by_sender.edge": senders.edge.data_ptr(),
    }


def map_fields(maps: Maps, d: int, width: int) -> Fields:
    return {
        "map.family": NUMBERS[maps.family],
        "map.d": d,
        "map.width": width,
        "map.limit": maps.limit,
        "map.gated": maps.gated,
    }


def feature_arrays(features: Features | None) -> Arrays:
    if features is None:
        return {}
    return {"features.attr": features.edge_attr, "features.linear": features.edge_linear}


def edge_dim_of(features: Features | None) -> int:
    return 0 if features is None else features.edge_attr.shape[1]
