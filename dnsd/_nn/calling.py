"""Calls any model, ours or a user's, with those parts of a graph that it takes."""

import contextlib
import itertools
from collections.abc import Callable, Hashable, Iterator
from typing import Any, NamedTuple, TypeVar

import torch
from torch import Tensor, nn

from .._declaration import (
    BuiltInModel,
    declared_output_layers,
    has_our_forward,
    logits_method,
    takes,
    takes_graph,
)
from ..ops import Graph

Made = TypeVar("Made")

FROM_A_HYPEREDGE = 1  # the type of a hypergraph's edges that go back to its nodes


class Inputs(NamedTuple):
    """All that a model may be given of one graph, or of one batch of graphs."""

    x: Tensor
    graph: Graph
    edge_index: Tensor | Graph  # as it was given, for a model that takes no `Graph`
    edge_weight: Tensor | None = None
    edge_attr: Tensor | None = None
    batch: Tensor | None = None  # each node's graph, where whole graphs are predicted
    num_graphs: int = 0
    made: dict[Hashable, Any] | None = None  # see `lasting`
    edge_type: Tensor | None = None
    node_type: Tensor | None = None
    is_hypergraph: bool = False  # its hyperedges are nodes too, of a second type

    def with_types_of(self, data: object) -> "Inputs":
        """With the `edge_type` and `node_type` that the data has, if they are tensors."""
        types = {name: getattr(data, name, None) for name in ("edge_type", "node_type")}
        device = self.x.device
        moved = {name: t.to(device) for name, t in types.items() if isinstance(t, Tensor)}
        return self._replace(**moved)  # type: ignore[arg-type]

    def lasting(self) -> "Inputs":
        """The same, for an owner that uses it in many calls and never changes it. What a model
        makes of it is then kept."""
        return self._replace(made={})

    def made_once(self, key: Hashable, make: Callable[[], Made]) -> Made:
        """make(), which for `lasting` inputs is called only the first time with that key."""
        if self.made is None:
            return make()
        if key not in self.made:
            self.made[key] = make()
        return self.made[key]

    def without_edges(self) -> "Inputs":
        edge_index = torch.zeros(2, 0, dtype=torch.int64, device=self.x.device)
        return self._replace(
            graph=Graph(edge_index, self.x.shape[0]),
            edge_index=edge_index,
            edge_weight=None,
            edge_attr=None if self.edge_attr is None else self.edge_attr[:0],
            edge_type=None if self.edge_type is None else self.edge_type[:0],
        ).lasting()

    def as_members(self) -> "Inputs":
        """A hypergraph's edges as a `hyperedge_index`, in which a hyperedge has its row's number.
        A node's loop so becomes a hyperedge of its own."""
        assert self.edge_type is not None
        index = self.graph.edge_index[:, self.edge_type != FROM_A_HYPEREDGE]
        return Inputs(self.x, Graph(index, self.x.shape[0]), index).lasting()


def call(model: nn.Module, inputs: Inputs, as_logits: bool = False) -> Tensor:
    """The model's output, with two dimensions. `as_logits` uses its `logits` method, if any."""
    if isinstance(model, BuiltInModel) and not model._sees_edges:
        inputs = inputs.made_once("no edges", inputs.without_edges)._replace(x=inputs.x)
    if inputs.is_hypergraph and takes(model, "hyperedge_index"):
        inputs = inputs.made_once("members", inputs.as_members)._replace(x=inputs.x)
    optional = {
        "edge_weight": inputs.edge_weight,
        "edge_attr": inputs.edge_attr,
        "batch": inputs.batch,
        # PyG names these in the singular, and `sheaf_mpnn` in the plural.
        **dict.fromkeys(("edge_type", "edge_types"), inputs.edge_type),
        **dict.fromkeys(("node_type", "node_types"), inputs.node_type),
    }
    keywords = {
        name: value for name, value in optional.items() if value is not None and takes(model, name)
    }
    function: Callable[..., object] = model
    if as_logits:
        function = logits_method(model) or model
    out = function(inputs.x, _edges_for(model, inputs), **keywords)
    if not isinstance(out, Tensor):
        raise ValueError(f"{type(model).__name__} must return a tensor, not a {type(out).__name__}")
    return out.unsqueeze(1) if out.dim() == 1 else out


def _edges_for(model: nn.Module, inputs: Inputs) -> object:
    """The edges in the form that costs the model least."""
    if isinstance(model, BuiltInModel) and has_our_forward(model) and (key := model._graph_key()):
        return inputs.made_once(key, lambda: model._own_graph(inputs.x, inputs.graph, inputs.batch))
    return inputs.graph if takes_graph(model) else inputs.edge_index


def ends_in_log_softmax(
    model: nn.Module, inputs: Inputs, out: Tensor, as_logits: bool = False
) -> bool:
    """Whether each row of `out`, which `call` gave for those inputs, is that of a log-softmax."""
    if not len(out) or not out.is_floating_point() or (out > 0).any():
        return False
    tolerance = max(1e-5, 4 * torch.finfo(out.dtype).eps)
    if not (out.float().logsumexp(1).abs() < tolerance).all():
        return False
    # One column of zeros may also come from a last layer that starts at zero.
    return out.shape[1] > 1 or not _has_a_gradient(model, inputs, as_logits)


@torch.enable_grad()
def _has_a_gradient(model: nn.Module, inputs: Inputs, as_logits: bool) -> bool:
    out = call(model, inputs, as_logits)
    if not out.requires_grad:
        return False
    learned = [parameter for parameter in model.parameters() if parameter.requires_grad]
    grads = torch.autograd.grad(out.sum(), learned, materialize_grads=True)
    return any(grad.any() for grad in grads)


def has_lazy_parts(model: nn.Module) -> bool:
    """Whether some of its weights get their shape only in its first call."""
    return any(map(nn.parameter.is_lazy, itertools.chain(model.parameters(), model.buffers())))


class LayerCall(NamedTuple):
    layer: nn.Module
    input: Tensor
    output: object


@contextlib.contextmanager
def watching_the_output_layer(model: nn.Module) -> Iterator[list[LayerCall]]:
    """Yields a list, which after a forward pass holds the last call of the model's output layer.

    That is the layer that the model names in `output_layer`. If it declares none, it is whichever
    of its layers is called last. The list stays empty for a model that is itself one layer.
    """
    last_call: list[LayerCall] = []

    def remember(layer: nn.Module, arguments: tuple[object, ...], output: object) -> None:
        if arguments and torch.is_tensor(arguments[0]):
            last_call[:] = [LayerCall(layer, arguments[0], output)]

    with contextlib.ExitStack() as hooks:
        for layer in _possible_output_layers(model):
            hooks.enter_context(layer.register_forward_hook(remember))
        yield last_call


def _possible_output_layers(model: nn.Module) -> list[nn.Module]:
    from torch_geometric.nn import MessagePassing

    if (declared := declared_output_layers(model)) is not None:
        return declared
    return [] if isinstance(model, MessagePassing) else list(_layers(model))


def _layers(model: nn.Module) -> Iterator[nn.Module]:
    """The model's parts that have weights, with containers opened."""
    for child in model.children():
        if isinstance(child, (nn.ModuleList, nn.ModuleDict, nn.Sequential)):
            yield from _layers(child)
        elif next(child.parameters(), None) is not None:
            yield child
