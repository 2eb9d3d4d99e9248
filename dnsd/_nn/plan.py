"""`ModelPlan`: how to make the model of each trial, from a name, a class or an instance."""

import abc
import copy
import dataclasses
import inspect
from typing import Any

import torch
from torch import Tensor, nn

from .._checks import check_options
from .._declaration import BuiltInModel, Declaration, takes
from .._json import JsonObject
from .calling import Inputs, call, ends_in_log_softmax, has_lazy_parts
from .controls import make_control
from .diffusion import ALIASES
from .factory import FLAGS, build_model, class_of
from .model_code import described_error
from .network import BodyOutput, Network, Shape, body_of

# For a model that does not declare `num_layers`.
ASSUMED_LAYERS = 2

TypeCounts = tuple[int, int]  # of the nodes and of the edges; both 0 unless the graph is typed


class ModelPlan(abc.ABC):
    """Before `network` is called, a plan is completed in two steps: `for_data`, so that its
    declaration is known and the task can be set up, and then `tried_on` that task."""

    @property
    @abc.abstractmethod
    def title(self) -> str:
        """The model's name in messages and results."""

    @property
    @abc.abstractmethod
    def declaration(self) -> Declaration: ...

    @property
    @abc.abstractmethod
    def num_layers(self) -> int: ...

    @property
    def spans_ranks(self) -> bool:
        """Whether it trains on one graph that is shared among ranks."""
        return False

    @property
    def sheaf_parts(self) -> tuple[str, ...]:
        """The names of its parts, at any depth, that have the sheaf's own weight decay."""
        return ()

    def for_data(
        self, inputs: int, outputs: int, edge_dim: int | None, types: TypeCounts
    ) -> "ModelPlan":
        """The plan for data with that many features, classes or labels, edge features and types."""
        return self

    def tried_on(self, shape: Shape, example: Inputs, first_seed: int) -> "ModelPlan":
        """The plan once the model has been called, so that the shape of its output is known."""
        return self

    @abc.abstractmethod
    def network(self, shape: Shape, seed: int = 0) -> nn.Module:
        """A new network for the trial with that seed, with which torch has just been seeded."""

    def network_with(self, shape: Shape, weights: dict[str, Tensor]) -> nn.Module:
        """A network with copies of those weights, on the CPU."""
        network = self.network(shape).cpu()
        network.load_state_dict(weights)
        return network

    def differs_in_training(self, network: nn.Module) -> bool:
        """Whether one of its networks may compute something else in training than in evaluation."""
        return True

    @abc.abstractmethod
    def described(self) -> JsonObject:
        """What a run folder stores of it."""

    def as_in_format_2(self) -> "ModelPlan":
        """The plan as the releases that wrote formats 1 and 2 carried it out."""
        return self


@dataclasses.dataclass(frozen=True)
class NamedPlan(ModelPlan):
    """A built-in model."""

    name: str
    hidden: int  # the number of stalks times their width
    stalks: int
    layers: int
    options: JsonObject
    # Format 2 gave whole graphs no head if `hidden` was the number of outputs.
    always_gives_states: bool = True
    control: str | None = None  # see controls.py; such a model is scored, and never kept

    @property
    def model_class(self) -> type[BuiltInModel]:
        return class_of(self.name)

    @property
    def title(self) -> str:
        return self.name

    @property
    def declaration(self) -> Declaration:
        return Declaration.of(self.model_class)

    @property
    def num_layers(self) -> int:
        return self.layers

    @property
    def spans_ranks(self) -> bool:
        return self.model_class._spans_ranks

    @property
    def sheaf_parts(self) -> tuple[str, ...]:
        return self.model_class._sheaf_parts

    @property
    def has_own_weights_per_layer(self) -> bool:
        shares = self.options.get("share_layers")
        return not shares and "layers" not in self.model_class._ignored_options

    def build(
        self, inputs: int, outputs: int, edge_dim: int | None = None, types: TypeCounts = (0, 0)
    ) -> BuiltInModel:
        """The model alone, with the flags on that the options do not turn off."""
        options: dict[str, Any] = dict.fromkeys(FLAGS if self.model_class._has_flags else (), True)
        if any(types):
            options |= self.model_class._options_for_types(*types)
        options |= {ALIASES.get(name, name): value for name, value in self.options.items()}
        if edge_dim:
            options["edge_dim"] = edge_dim
        sizes = {"num_layers": self.layers, "num_stalks": self.stalks}
        try:
            self._check_options_of_a_baseline()
            return build_model(self.name, inputs, self.hidden, outputs, **sizes, **options)
        except TypeError as error:  # here it is a mistake in the user's options
            raise ValueError(str(error)) from error

    def _check_options_of_a_baseline(self) -> None:
        """For an unknown option, it suggests one that acts, and not one that would be ignored."""
        ignored = self.model_class._ignored_options
        if "num_stalks" in ignored:
            parameters = inspect.signature(self.model_class).parameters.values()
            own = [each.name for each in parameters if each.default is not each.empty]
            given = [name for name in self.options if name not in ignored]
            check_options(self.model_class.__name__, given, own)

    def network(self, shape: Shape, seed: int = 0) -> nn.Module:
        """For the classes of nodes that is the model itself, with its published checkpoint keys."""
        _check_edge_dim(self.options, shape.edge_dim)
        _check_type_counts(self.options, shape.type_counts)
        width = self.hidden if shape.wants_states else shape.outputs
        body = self.build(shape.inputs, width, shape.edge_dim, shape.type_counts)
        if self.control is not None:
            make_control(body, self.control)
        if shape.is_node_classes:
            return body
        is_state = shape.wants_states and self.always_gives_states
        return Network.around(body, shape, BodyOutput(width, is_state=is_state))

    def network_with(self, shape: Shape, weights: dict[str, Tensor]) -> nn.Module:
        with torch.device("meta"):  # so that sizes are checked before any memory is taken
            network = self.network(shape)
        copies = {name: value.cpu().clone() for name, value in weights.items()}
        network.load_state_dict(copies, assign=True)
        return network

    def differs_in_training(self, network: nn.Module) -> bool:
        body = body_of(network)
        return not isinstance(body, BuiltInModel) or body._differs_in_training()

    def described(self) -> JsonObject:
        sizes = {"hidden": self.hidden, "stalks": self.stalks, "layers": self.layers}
        return {"name": self.name, **sizes, "options": self.options}

    def as_in_format_2(self) -> "NamedPlan":
        return dataclasses.replace(self, always_gives_states=False)


@dataclasses.dataclass(frozen=True)
class ClassPlan(ModelPlan):
    """A user's class, built anew for each seed as `Cls(input_dim=, output_dim=, **options)`."""

    model_class: type[nn.Module]
    name: str  # as the user gave it
    hidden: int  # the width that is asked of it where the task wants states
    options: JsonObject
    code_digest: str | None = None
    sample: nn.Module | None = None  # from `for_data`: an instance, to read its declaration
    output: BodyOutput | None = None  # from `tried_on`

    @property
    def title(self) -> str:
        return self.name

    @property
    def declaration(self) -> Declaration:
        return Declaration.of(self.model_class if self.sample is None else self.sample)

    @property
    def num_layers(self) -> int:
        return _declared_layers(self.sample)

    def build(
        self, inputs: int, outputs: int, edge_dim: int | None, types: TypeCounts
    ) -> nn.Module:
        """A new instance. It gets `edge_dim` and the types' counts if its class names them."""
        options = dict(self.options)
        for name, count in zip(_TYPE_COUNTS, types, strict=True):
            if count and _has_parameter(self.model_class, name):
                _check_type_counts(options, types)
                options[name] = count
        if edge_dim and _has_parameter(self.model_class, "edge_dim"):
            _check_edge_dim(options, edge_dim)
            options["edge_dim"] = edge_dim
        try:
            return self.model_class(input_dim=inputs, output_dim=outputs, **copy.deepcopy(options))
        except Exception as error:
            arguments = {"input_dim": inputs, "output_dim": outputs, **options}
            spelled = ", ".join(f"{name}={value!r}" for name, value in arguments.items())
            attempt = f"{self.model_class.__name__}({spelled})"
            raise ValueError(f"{attempt} cannot be built: {described_error(error)}") from error

    def for_data(
        self, inputs: int, outputs: int, edge_dim: int | None, types: TypeCounts
    ) -> "ClassPlan":
        return dataclasses.replace(self, sample=self.build(inputs, outputs, edge_dim, types))

    def tried_on(self, shape: Shape, example: Inputs, first_seed: int) -> "ClassPlan":
        """A model that pools by itself is asked for the predictions, and any other for states."""
        width = shape.outputs
        body = self.build(shape.inputs, width, shape.edge_dim, shape.type_counts)
        output = _output_of(body, shape, example)
        if shape.wants_states and not output.is_pooled:
            width = self.hidden
            body = self.build(shape.inputs, width, shape.edge_dim, shape.type_counts)
            output = dataclasses.replace(_output_of(body, shape, example), is_state=True)
        _check_weights_are_all(
            body, self.build(shape.inputs, width, shape.edge_dim, shape.type_counts), example
        )
        return dataclasses.replace(self, output=output)

    def network(self, shape: Shape, seed: int = 0) -> nn.Module:
        assert self.output is not None, "the plan has not been tried on a task"
        width = self.hidden if self.output.is_state else shape.outputs
        return Network.around(
            self.build(shape.inputs, width, shape.edge_dim, shape.type_counts), shape, self.output
        )

    def described(self) -> JsonObject:
        assert self.output is not None, "the plan has not been tried on a task"
        return {
            "name": self.name,
            "class": self.model_class.__name__,
            "code": self.code_digest,
            "hidden": self.hidden,
            "options": self.options,
            "output": dataclasses.asdict(self.output),
        }


@dataclasses.dataclass(frozen=True)
class InstancePlan(ModelPlan):
    """A module that the user has built, and that is left as it is. The first seed's trial starts
    from a copy of its weights, and the others from new ones."""

    module: nn.Module
    first_seed: int = 0
    output: BodyOutput | None = None  # from `tried_on`
    # Format 2 took every instance for one of PyG's, whatever it declared.
    heeds_declaration: bool = True

    @property
    def title(self) -> str:
        return type(self.module).__name__

    @property
    def declaration(self) -> Declaration:
        declared = Declaration.of(self.module)
        if self.heeds_declaration:
            return declared
        return dataclasses.replace(declared, flow="source_to_target", supports_loops=True)

    @property
    def num_layers(self) -> int:
        return _declared_layers(self.module if self.heeds_declaration else None)

    def tried_on(self, shape: Shape, example: Inputs, first_seed: int) -> "InstancePlan":
        """The plan holds a copy from then on, whose lazy layers have their weights."""
        module = copy.deepcopy(self.module)
        output = _output_of(module, shape, example, self.heeds_declaration)
        return dataclasses.replace(self, module=module, first_seed=first_seed, output=output)

    def network(self, shape: Shape, seed: int = 0) -> nn.Module:
        assert self.output is not None, "the plan has not been tried on a task"
        body = copy.deepcopy(self.module)
        if seed != self.first_seed:
            # Inner parts first, so that an owner's own start values have the last word.
            for part in reversed(list(body.modules())):
                if callable(reset := getattr(part, "reset_parameters", None)):
                    reset()
        return Network.around(body, shape, self.output)

    def described(self) -> JsonObject:
        assert self.output is not None, "the plan has not been tried on a task"
        return {
            "name": self.title,
            "width": self.output.width,
            "is_pooled": self.output.is_pooled,
            "own": {name: list(value.shape) for name, value in self.module.state_dict().items()},
        }

    def as_in_format_2(self) -> "InstancePlan":
        output = self.output and dataclasses.replace(self.output, as_logits=False)
        return dataclasses.replace(self, output=output, heeds_declaration=False)


_TYPE_COUNTS = ("num_node_types", "num_edge_types")


def _check_type_counts(options: JsonObject, types: TypeCounts) -> None:
    for name, count in zip(_TYPE_COUNTS, types, strict=True):
        if (options.get(name, count) or 0) != count:
            raise ValueError(f"{name} follows from the data, so it is no option")


def _check_edge_dim(options: JsonObject, edge_dim: int | None) -> None:
    if options.get("edge_dim", edge_dim) != edge_dim:
        raise ValueError("edge_dim follows from the edges' features; see --edge-features")


@torch.no_grad()
def _check_weights_are_all(model: nn.Module, twin: nn.Module, example: Inputs) -> None:
    """A trained model is built again and given the best weights, so nothing else may differ between
    two of its class."""
    twin.to(example.x.device).eval()
    if has_lazy_parts(twin):
        call(twin, example)
    twin.load_state_dict(model.state_dict())
    out = call(model, example)

    def differs(other: Tensor) -> bool:
        return bool((other - out).abs().max() > 1e-2 * out.abs().max())

    draws_in_each_call = differs(call(model, example))
    if not draws_in_each_call and differs(call(twin, example)):
        raise ValueError(
            f"two {type(model).__name__}s with the same weights give different outputs, so a "
            "trained one could not be kept; hold its random values with register_buffer"
        )


def _has_parameter(model_class: type[nn.Module], name: str) -> bool:
    return name in inspect.signature(model_class).parameters


def _declared_layers(model: nn.Module | None) -> int:
    declared = getattr(model, "num_layers", None)
    return declared if isinstance(declared, int) else ASSUMED_LAYERS


@torch.no_grad()
def _output_of(
    model: nn.Module, shape: Shape, example: Inputs, heeds_declaration: bool = True
) -> BodyOutput:
    """Calls a user's model once, and refuses an output from which the task could learn nothing."""
    name, num_nodes = type(model).__name__, len(example.x)
    as_logits = heeds_declaration and not shape.is_node_classes
    try:
        out = call(model.to(example.x.device).eval(), example, as_logits)
    except torch.OutOfMemoryError:
        raise
    except Exception as error:
        given = f"x with {example.x.shape[1]} features and edge_index"
        raise ValueError(f"{name} cannot be called on {given}: {described_error(error)}") from error

    is_pooled = takes(model, "batch") and len(out) == example.num_graphs != num_nodes
    if out.dim() != 2 or not (is_pooled or len(out) == num_nodes):
        rows = f"each of the {num_nodes:,} nodes"
        raise ValueError(f"{name} must give a row for {rows}, not {list(out.shape)}")

    # Such outputs are never above 0. They cannot be values, and a ReLU makes them all 0.
    is_prediction = out.shape[1] == shape.outputs and not shape.are_classes
    meets_relu = shape.pool is not None and not is_pooled and out.shape[1] != shape.outputs
    needs_logits = heeds_declaration and (is_prediction or meets_relu)
    if needs_logits and ends_in_log_softmax(model, example, out, as_logits):
        raise ValueError(
            f"{name} ends in a log-softmax, from which this task can learn nothing; leave that "
            "out, or give the class a method `logits` that does"
        )
    return BodyOutput(out.shape[1], is_pooled, as_logits=as_logits)
