"""What a model says about itself. Built-in models and users' own are read in the same way."""

import dataclasses
import functools
import inspect
from collections.abc import Callable, Hashable
from typing import TYPE_CHECKING, Any, ClassVar

from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from ._checks import check_choice

if TYPE_CHECKING:
    from .ops import Graph

FLOWS = ("source_to_target", "target_to_source")


@dataclasses.dataclass(frozen=True)
class Declaration:
    """The attributes of a model that decide how it is called. docs/models.md describes them.

    Attributes:
        flow: `"source_to_target"` if `edge_index[1]` receives, as in PyG.
        supports_loops: otherwise the loops of a data set are left out for it.
        supports_edge_weight: its `forward` uses `edge_weight`.
        supports_negative_weights: those weights may be below 0.
        supports_edge_attr: its `forward` uses `edge_attr`.
        supports_edge_type: and the types of the edges.
    """

    flow: str = "source_to_target"
    supports_loops: bool = True
    supports_edge_weight: bool = False
    supports_negative_weights: bool = True
    supports_edge_attr: bool = False
    supports_edge_type: bool = False

    @classmethod
    def of(cls, model: nn.Module | type[nn.Module]) -> "Declaration":
        """Reads a model, or a class of models. What it does not declare has the default."""
        flow = getattr(model, "flow", cls.flow)
        if not isinstance(flow, str):  # something else that happens to have this name
            flow = cls.flow
        check_choice("the model's flow", flow, FLOWS)
        return cls(
            flow=flow,
            supports_loops=bool(getattr(model, "supports_loops", True)),
            supports_edge_weight=takes(model, "edge_weight"),
            supports_negative_weights=bool(getattr(model, "supports_negative_weights", True)),
            supports_edge_attr=takes(model, "edge_attr"),
            supports_edge_type=takes(model, "edge_type") or takes(model, "edge_types"),
        )


def takes(model: nn.Module | type[nn.Module], argument: str) -> bool:
    """Whether the model uses an argument such as `edge_weight`, `edge_attr` or `batch`.

    Its `forward` must name the argument. PyG's models name several, and declare the ones that
    they use as `supports_edge_weight` and so on.
    """
    model = getattr(model, "_orig_mod", model)  # what torch.compile has wrapped
    model_class = model if isinstance(model, type) else type(model)
    if argument not in _parameter_names(model_class.forward):
        return False
    if not getattr(model, f"supports_{argument}", True):
        return False
    if argument == "edge_attr" and isinstance(model, nn.Module):
        return not _lacks_edge_dim(model)
    if argument == "edge_type" and isinstance(model, nn.Module):
        return getattr(model, "num_edge_types", 0) is not None
    return True


def _lacks_edge_dim(model: nn.Module) -> bool:
    """Whether it was built with `edge_dim=None`. PyG's models keep that on their layers only."""
    if hasattr(model, "edge_dim"):
        return model.edge_dim is None
    first_layer = next(iter(getattr(model, "convs", ())), None)
    return getattr(first_layer, "edge_dim", 0) is None


@functools.cache
def _parameter_names(forward: Callable[..., object]) -> frozenset[str]:
    return frozenset(inspect.signature(forward).parameters)


def has_our_forward(model: nn.Module) -> bool:
    """Whether the model's `forward` is one of dnsd's, and not a user's override."""
    return type(model).forward.__module__.startswith("dnsd.")


def takes_graph(model: nn.Module) -> bool:
    """Whether it accepts a `Graph`, which is sorted once, in place of `edge_index`."""
    return has_our_forward(model) or bool(getattr(model, "supports_graph", False))


def declared_output_layers(model: nn.Module) -> list[nn.Module] | None:
    """The part that the model names in `output_layer`, whose input is a node's embedding, as a list
    of one. It is empty if the model declares None, and the result is None if it declares nothing.

    Our own classes declare `_output_layer`. So a subclass may call a part of its own
    `output_layer`, and does not inherit a declaration that its own `forward` could make false.
    """
    attribute = "output_layer"
    if not isinstance(getattr(model, attribute, False), (str, type(None))):
        attribute = "_output_layer"
        if not (has_our_forward(model) and hasattr(model, attribute)):
            return None
    name = getattr(model, attribute)
    try:
        return [] if name is None else [model.get_submodule(name)]
    except AttributeError as error:
        problem = f"declares the output_layer {name!r}, but has no such part"
        raise ValueError(f"{type(model).__name__} {problem}") from error


def logits_method(model: nn.Module) -> Callable[..., object] | None:
    """The model's `logits`, which is its `forward` without the last log-softmax; or None.

    A subclass that overrides `forward` alone has none, since the inherited one would skip its code.
    """
    for owner in type(model).__mro__:
        if inspect.isfunction(vars(owner).get("logits")):
            return model.logits  # type: ignore[return-value]
        if "forward" in vars(owner):
            break
    return None


class BuiltInModel(nn.Module):
    """A model that has a name for `create_model` and `--model`.

    Its public attributes are those that any model may declare. The private ones say how the
    command's flags apply to it.
    """

    flow: ClassVar[str] = "source_to_target"
    supports_loops: ClassVar[bool] = True
    supports_negative_weights: ClassVar[bool] = True

    num_edge_types: int | None = None

    _default_layers: ClassVar[int | None] = 2  # None: the DNSD paper's depth for that graph
    _has_flags: ClassVar[bool] = False  # adj, odd and gate, which the command turns on
    _ignored_options: ClassVar[tuple[str, ...]] = ()  # accepted, but without effect
    _spans_ranks: ClassVar[bool] = False  # it runs on a GraphShare
    _sheaf_parts: ClassVar[tuple[str, ...]] = ()  # the names of those that --sheaf-decay is for
    _map_parts: ClassVar[tuple[str, ...]] = ()  # and of those from which its maps are learned
    _fixed_maps: ClassVar[str | None] = None  # of a sheaf model that learns none: their family
    _gains_edge_types: ClassVar[bool] = False  # if it takes them, by `_use_edge_types`
    _sees_edges = True  # as a control, it is called without them

    @property
    def _output_layer(self) -> str:
        """The name of the last layer, whose input is a node's embedding."""
        raise NotImplementedError

    @classmethod
    def _from_sizes(
        cls, input_dim: int, hidden_dim: int, output_dim: int, num_stalks: int, **options: Any
    ) -> "BuiltInModel":
        """Builds the model from the arguments of `create_model`."""
        return cls(input_dim, hidden_dim, output_dim, num_stalks=num_stalks, **options)

    @classmethod
    def _options_for_types(cls, node_types: int, edge_types: int) -> dict[str, int]:
        """The options with which it takes that many types. A user's own options override them."""
        return {"num_edge_types": edge_types} if takes(cls, "edge_type") else {}

    def _use_identity_maps(self) -> None:
        """Makes a sheaf model its own control, with A = B = I on every edge."""
        raise NotImplementedError

    def _use_edge_types(self, count: int) -> None:
        """Gives a new model's maps a term for each type, if its class has no argument for that."""
        raise NotImplementedError

    def _graph_key(self) -> Hashable | None:
        """What its `_own_graph` depends on besides the data; None if it takes a plain `Graph`."""
        return None

    def _own_graph(self, x: Tensor, graph: "Graph", batch: Tensor | None) -> object:
        """What it takes for `edge_index`, and would otherwise build in every call."""
        raise NotImplementedError

    def _differs_in_training(self) -> bool:
        """Whether, as it was built, it computes something else in training than in evaluation."""
        return any(
            isinstance(part, _BatchNorm) or (isinstance(part, nn.Dropout) and part.p > 0)
            for part in self.modules()
        )


class BayesianModel(BuiltInModel):
    """A model that draws at random in every pass. Training adds up to `kl_weight` times its
    `kl_loss`, and a prediction averages `ensemble_size` draws."""

    ensemble_size: int
    kl_weight: float
    _fixed_draw: int | None = None  # which of those draws to make; None for a new one

    def kl_loss(self) -> Tensor:
        """The last pass's divergence from the prior."""
        raise NotImplementedError

    def _differs_in_training(self) -> bool:
        return True
