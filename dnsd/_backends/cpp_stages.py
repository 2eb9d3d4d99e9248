"""The C++ back end's `StageKernels`, and the ops of stages that it alone has. Their arrays are
all in float32, or all in float64."""

from typing import TypeVar

import torch
from torch import Tensor

from .cpp import Cpp, Extras, stage_fields
from .interface import Features
from .layers import StagedNsdLayer, TypedDnsdLayer
from .native import Arrays, Fields, edge_dim_of, feature_arrays, graph_fields, map_fields
from .stages import (
    OTHER_ARRAYS,
    SHARED_WEIGHTS,
    BareRoot,
    Distance,
    Grads,
    Message,
    NodeMaps,
    Polynomial,
    Softmax,
    Stages,
)

Value = TypeVar("Value")


class _StageGrads:
    """Room for the gradients of the stages' arrays. The kernels add to it."""

    def __init__(self, stages: Stages, like: Tensor) -> None:
        arrays = {name: value for name, value in stages._asdict().items() if value is not None}
        self._shared = {name: arrays[name] for name in SHARED_WEIGHTS if name in arrays}
        self._sizes = [weight.numel() for weight in self._shared.values()]
        self.parameters = like.new_zeros(sum(self._sizes))
        self.others = {n: like.new_zeros(arrays[n].shape) for n in OTHER_ARRAYS if n in arrays}

    def by_name(self) -> Grads:
        grads: Grads = dict(self.others)
        parts = self.parameters.split(self._sizes)
        for (name, weight), part in zip(self._shared.items(), parts, strict=True):
            grads[name] = part.view(weight.shape).clone()  # an op's results share no memory
        return grads


def _stages_of_problem(
    stages: Stages, table: int, grads: _StageGrads | None
) -> tuple[Fields, Arrays]:
    names = ("edge_type", "draw_seed", "reverse", *SHARED_WEIGHTS, *OTHER_ARRAYS)
    arrays: Arrays = {name: getattr(stages, name) for name in names}
    if grads is not None:
        arrays |= {f"grad_{name}": array for name, array in grads.others.items()}
        arrays["grad_parameters"] = grads.parameters
    parameters = 0 if grads is None else len(grads.parameters)
    return stage_fields(stages, table, parameters), _inside("stages", arrays)


def _extras(call: StagedNsdLayer, grads: _StageGrads | None, of_given: Tensor | None) -> Extras:
    fields, arrays = _stages_of_problem(call.stages, call.weight.shape[0], grads)
    fields |= {
        **map_fields(call.maps, call.plain().learned_stalks(), call.width()),
        "adjacency": call.form.adjacency,
        "detaches_roots": call.form.detaches_roots,
        "alphas": call.alpha.numel(),
    }
    return Extras(fields, arrays | {"given": call.given, "grad_given": of_given})


def _types_of(call: TypedDnsdLayer, grad: Tensor | None) -> Extras:
    fields: Fields = {"types": len(call.type_rows), "parameters": call.type_rows.numel()}
    arrays = {"edge_type": call.edge_type, "type_rows": call.type_rows, "grad_parameters": grad}
    return Extras(_inside("stages", fields), _inside("stages", arrays))


class CppStages:
    def __init__(self, cpp: Cpp) -> None:
        self._cpp = cpp

    def _like(self, array: Tensor) -> Tensor:
        return self._cpp.empty(array, array.shape)

    def _like_each(self, arrays: Arrays) -> dict[str, Tensor]:
        return {name: self._like(array) for name, array in arrays.items() if array is not None}

    def _room_for_features(self, features: Features | None) -> tuple[Grads, Arrays]:
        """For their gradients: by the names of their fields, and by those in a problem."""
        attr, linear = self._cpp.room_for_feature_grads(features)
        in_problem = {"features.grad_attr": attr, "features.grad_linear": linear}
        return {"edge_attr": attr, "edge_linear": linear}, in_problem

    def message(self, call: Message) -> Tensor:
        out = self._cpp.empty(call.x, (call.incidence.by_receiver.size, *call.x.shape[1:]))
        self._run_message(call, {"out": out}, None)
        return out

    def message_backward(self, call: Message, grad: Tensor) -> Grads:
        grads = self._like_each({"x": call.x, "raw": call.raw, "edge_weight": call.edge_weight})
        of_features, outputs = self._room_for_features(call.features)
        outputs |= {
            "grad_out": grad,
            "out": grads["x"],
            "grad_raw": grads["raw"],
            "grad_edge_weight": grads.get("edge_weight"),
        }
        of_stages = _StageGrads(call.stages, grad)
        self._run_message(call, outputs, of_stages)
        return {**grads, **of_features, **of_stages.by_name()}

    def _run_message(self, call: Message, outputs: Arrays, of_stages: _StageGrads | None) -> None:
        _, d, f = call.x.shape
        features = call.features if call.raw.shape[2] else None  # without raw values, no effect
        of_sum: Fields = {
            **graph_fields(call.incidence),
            **map_fields(call.maps, d, call.width()),
            "backward": of_stages is not None,
            "f": f,
            "own": call.terms.own,
            "cross": call.terms.cross,
            "accumulate": False,
            "features.size": edge_dim_of(features),
        }
        inputs = {name: getattr(call, name) for name in ("x", "raw", "scale", "edge_weight")}
        fields, arrays = _stages_of_problem(call.stages, call.raw.shape[2], of_stages)
        fields |= _inside("sum", of_sum)
        arrays |= _inside("sum", inputs | feature_arrays(features) | outputs)
        self._cpp.run("message", call.x, fields, arrays)

    def dnsd_layer(self, call: TypedDnsdLayer) -> tuple[Tensor, Tensor]:
        return self._cpp.dnsd_layer(call.plain(), _types_of(call, None))

    def dnsd_layer_backward(self, call: TypedDnsdLayer, grad: Tensor, message: Tensor) -> Grads:
        of_types = grad.new_zeros(call.type_rows.shape)
        extras = _types_of(call, of_types)
        grads = self._cpp.dnsd_layer_backward(call.plain(), grad, message, extras)
        return {**grads._asdict(), "type_rows": of_types}

    def nsd_layer(self, call: StagedNsdLayer) -> tuple[Tensor, Tensor, Tensor]:
        return self._cpp.nsd_layer(call.plain(), _extras(call, None, None))

    def nsd_layer_backward(
        self, call: StagedNsdLayer, grad: Tensor, cross: Tensor, degree: Tensor
    ) -> Grads:
        of_stages = _StageGrads(call.stages, grad)
        of_given = self._like(call.given) if call.given is not None and call.learns_given else None
        extras = _extras(call, of_stages, of_given)
        grads = self._cpp.nsd_layer_backward(call.plain(), grad, cross, degree, extras)
        return {**grads._asdict(), **of_stages.by_name(), "given": of_given}

    def node_maps(self, call: NodeMaps) -> Tensor:
        out = self._like(call.x)
        self._run_node_maps(call, {"out": out})
        return out

    def node_maps_backward(self, call: NodeMaps, grad: Tensor) -> Grads:
        grads = self._like_each({"x": call.x, "raw": call.raw, "scale": call.scale})
        outputs = {"out": grads["x"], "grad_raw": grads["raw"], "grad_scale": grads.get("scale")}
        self._run_node_maps(call, {"grad_out": grad, **outputs})
        return dict(grads)

    def _run_node_maps(self, call: NodeMaps, outputs: Arrays) -> None:
        nodes, d, f = call.x.shape
        fields = {
            **map_fields(call.maps, d, call.raw.shape[1]),
            "backward": "grad_out" in outputs,
            "nodes": nodes,
            "f": f,
            "skips_tanh": not call.tanh,
            "transposes": call.transposes,
        }
        inputs = {"x": call.x, "raw": call.raw, "scale": call.scale}
        self._cpp.run("node_maps", call.x, fields, inputs | outputs)

    def softmax(self, call: Softmax) -> Tensor:
        sizes = call.sizes()
        out = self._cpp.empty(call.receiver_score, (sizes["edges"], sizes["heads"]))
        self._run_softmax(call, {"out": out})
        return out

    def softmax_backward(self, call: Softmax, grad: Tensor) -> Grads:
        receiver, sender = self._like(call.receiver_score), self._like(call.sender_score)
        edge = self._like(grad)
        outputs: Arrays = {"out": edge, "grad_receiver": receiver, "grad_sender": sender}
        self._run_softmax(call, {"grad_out": grad, **outputs})
        of_edges = None if call.edge_score is None else edge
        return {"receiver_score": receiver, "sender_score": sender, "edge_score": of_edges}

    def _run_softmax(self, call: Softmax, outputs: Arrays) -> None:
        fields = {
            **graph_fields(call.incidence),
            "backward": "grad_out" in outputs,
            "heads": call.receiver_score.shape[1],
            "slope": call.slope,
        }
        inputs = {n: getattr(call, n) for n in ("receiver_score", "sender_score", "edge_score")}
        self._cpp.run("softmax", call.receiver_score, fields, inputs | outputs)

    def distance(self, call: Distance) -> Tensor:
        out = self._cpp.empty(call.x, (call.sizes()["edges"],))
        self._run_distance(call, {"out": out})
        return out

    def distance_backward(self, call: Distance, grad: Tensor) -> Grads:
        x, weight = self._like(call.x), self._like(call.weight)
        self._run_distance(call, {"grad_out": grad, "out": x, "grad_weight": weight})
        return {"x": x, "weight": weight}

    def _run_distance(self, call: Distance, outputs: Arrays) -> None:
        fields = graph_fields(call.incidence)
        fields |= {"backward": "grad_out" in outputs, "width": call.x.shape[1]}
        self._cpp.run("distance", call.x, fields, {"x": call.x, "weight": call.weight, **outputs})

    def bare_root(self, call: BareRoot, grad: Tensor | None = None) -> Tensor:
        if call.degree.dtype != torch.float64:
            raise TypeError(f"the root without I is computed in float64, not {call.degree.dtype}")
        out = self._like(call.degree)
        fields = {
            **call.sizes(),
            "backward": grad is not None,
            "cut": call.cut,
            "floor": call.floor,
        }
        arrays = {"degree": call.degree, "grad_out": grad, "out": out}
        self._cpp.run("bare_root", out, fields, arrays)
        return out

    def polynomial(self, call: Polynomial) -> tuple[Tensor, Tensor]:
        out, crosses = self._like(call.x), self._cpp.empty(call.x, call.sizes()["crosses"])
        self._run_polynomial(call, {"out": out, "crosses": crosses})
        return out, crosses

    def polynomial_backward(self, call: Polynomial, grad: Tensor, crosses: Tensor) -> Grads:
        learned = ("raw", "degree", "root", "coefficients", "edge_weight") if call.learns else ()
        grads, grad_x = self._like_each({n: getattr(call, n) for n in learned}), self._like(call.x)
        of_features, outputs = self._room_for_features(call.features)
        outputs |= {f"grad_{name}": array for name, array in grads.items()}
        self._run_polynomial(call, outputs | {"crosses": crosses, "grad_out": grad, "out": grad_x})
        return {"x": grad_x, **grads, **of_features}

    def _run_polynomial(self, call: Polynomial, outputs: Arrays) -> None:
        _, d, f = call.x.shape
        features = call.features if call.raw.shape[2] else None
        fields = {
            **graph_fields(call.incidence),
            **map_fields(call.maps, d, call.raw.shape[2]),
            "backward": "grad_out" in outputs,
            "f": f,
            "steps": len(call.recurrence),
            "sign": call.sign,
            "degree_size": call.degree.shape[1:].numel(),
            "root_size": call.root.shape[1:].numel(),
            "learns": call.learns,
            "features.size": edge_dim_of(features),
        }
        names = ("x", "raw", "degree", "root", "coefficients", "recurrence", "edge_weight")
        inputs = {name: getattr(call, name) for name in names}
        self._cpp.run("polynomial", call.x, fields, inputs | feature_arrays(features) | outputs)


def _inside(structure: str, values: dict[str, Value]) -> dict[str, Value]:
    """The values, named as fields of that inner structure."""
    return {f"{structure}.{name}": value for name, value in values.items()}
