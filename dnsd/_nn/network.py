"""`Network`: a model of nodes, which is its body, under the head that a task gives it."""

import dataclasses
from collections.abc import Callable
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from .calling import Inputs, call, watching_the_output_layer


@dataclasses.dataclass(frozen=True)
class Shape:
    """What a task asks of a network. A run folder stores it."""

    inputs: int
    outputs: int
    of: str = "nodes"  # what is predicted, which picks the subclass of `Network`
    edge_dim: int | None = None
    pool: str | None = None
    are_classes: bool = True
    is_scaled: bool = False  # the outputs are standardised values
    node_types: int = 0  # of a typed graph
    edge_types: int = 0

    @property
    def type_counts(self) -> tuple[int, int]:
        return self.node_types, self.edge_types

    @property
    def wants_states(self) -> bool:
        """Whether the body should give hidden states, and leave the predictions to the head."""
        return self.of != "nodes"

    @property
    def is_node_classes(self) -> bool:
        """Whether the task is the one that published models are written for."""
        return self.of == "nodes" and self.are_classes


@dataclasses.dataclass(frozen=True)
class BodyOutput:
    """What a body gives its head."""

    width: int
    is_pooled: bool = False  # it has a row for each graph, and not for each node
    is_state: bool = False  # it is hidden states, even if they are as wide as the predictions
    as_logits: bool = True  # it comes from the body's `logits` method, if there is one


class Network(nn.Module):
    """The base of the tasks' networks. A subclass names the values of `Shape.of` that it serves,
    as in `class GraphNetwork(Network, of=["graphs"])`.

    Attributes:
        body: the model of nodes.
        head: the layers after it, or None.
        unit: for a regression, each label's mean and deviation in training, [2, outputs].
    """

    _subclasses: ClassVar[dict[str, type["Network"]]] = {}
    head: nn.Module | None
    unit: Tensor

    def __init_subclass__(cls, of: list[str], **options: Any) -> None:
        super().__init_subclass__(**options)
        Network._subclasses |= dict.fromkeys(of, cls)

    def __init__(self, body: nn.Module, shape: Shape, output: BodyOutput) -> None:
        super().__init__()
        self.body = body
        self.shape = shape
        self.head = None
        self._is_pooled = output.is_pooled
        self._as_logits = output.as_logits
        if shape.is_scaled:
            self.register_buffer("unit", torch.ones(2, shape.outputs, dtype=torch.float64))

    @staticmethod
    def around(body: nn.Module, shape: Shape, output: BodyOutput) -> "Network":
        """The body under the head for that shape."""
        return Network._subclasses[shape.of](body, shape, output)

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Release 2 had one class for all tasks, and marked a body that was to give logits."""
        super().__setstate__(state)
        if type(self) is Network:
            self.__class__ = Network._subclasses[self.shape.of]
            self._as_logits = vars(self.body).pop("_wants_logits", False)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> "Network":
        """Keeps `unit` in float64 under `float()` or `half()`, which would round the labels."""
        unit = self._buffers.get("unit")
        super()._apply(fn, recurse)
        if unit is not None and self.unit.dtype != unit.dtype:
            self.unit = unit.to(self.unit.device)
        return self

    def body_output(self, inputs: Inputs) -> Tensor:
        return call(self.body, inputs, self._as_logits)

    def embed(self, inputs: Inputs) -> Tensor:
        """What the last layer sees."""
        last = self.body if self.head is None else self.head
        return _input_of_the_output_layer(last, lambda: self(inputs))


def run(model: nn.Module, inputs: Inputs) -> Tensor:
    """The output of a `Network`, or of a bare model of nodes."""
    return model(inputs) if isinstance(model, Network) else call(model, inputs)


@torch.no_grad()
def run_in_evaluation(model: nn.Module, inputs: Inputs) -> Tensor:
    """`run`, without gradients or dropout. The model stays in evaluation mode."""
    return run(model.eval(), inputs)


def embed(model: nn.Module, inputs: Inputs) -> Tensor:
    """The last hidden state of a `Network` or of a bare model, with a row for each prediction."""
    if isinstance(model, Network):
        return model.embed(inputs)
    return _input_of_the_output_layer(model, lambda: call(model, inputs))


def body_of(model: nn.Module) -> nn.Module:
    """The model of nodes in a `Network`. A bare model is its own body."""
    return model.body if isinstance(model, Network) else model


def _input_of_the_output_layer(model: nn.Module, forward: Callable[[], Tensor]) -> Tensor:
    """A model that has no output layer is a layer itself, so its output is the state."""
    with watching_the_output_layer(model) as last_call:
        out = forward()
    return last_call[0].input.to_dense().flatten(1) if last_call else out
