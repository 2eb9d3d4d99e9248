"""What the zoo's models share: how they take their options and their inputs, and small parts."""

import dataclasses
import math
import warnings
from collections.abc import Sequence
from numbers import Real
from typing import Any, ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .. import ops
from .._checks import (
    check_choice,
    check_count,
    check_counts,
    check_fits,
    check_flags,
    check_options,
    check_probability,
    check_tensor,
    stalk_width,
)
from .._parts import reset_parts
from .._sheaves.model import SheafModel
from ._lean import lean
from ._orthogonal import ORTHOGONAL


@dataclasses.dataclass(frozen=True)
class Options:
    """A model's settings. Each is checked by its type, and a whole number must not be negative."""

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            name, value = field.name, getattr(self, field.name)
            if field.type is bool:
                check_flags(**{name: value})
            elif field.type is int:
                check_count(name, value, least=0)
            elif name.endswith("dropout"):
                check_probability(name, value)
            elif field.type is float and not (isinstance(value, Real) and math.isfinite(value)):
                raise ValueError(f"{name} must be a finite number, not {value!r}")

    def check_above(self, bound: float, *names: str) -> None:
        for name in names:
            if getattr(self, name) <= bound:
                raise ValueError(f"{name} must be above {bound}, not {getattr(self, name)}")


@dataclasses.dataclass(frozen=True)
class StalkOptions(Options):
    """The settings of the models whose state is d stalks of `hidden_channels` features."""

    d: int = 2
    layers: int = 2
    hidden_channels: int = 20  # f
    input_dropout: float = 0.0
    dropout: float = 0.0
    use_act: bool = True
    left_weights: bool = True
    right_weights: bool = True
    orth: str = "householder"

    def __post_init__(self) -> None:
        super().__post_init__()
        check_counts(d=self.d, hidden_channels=self.hidden_channels)
        check_choice("orth", self.orth, ORTHOGONAL)


class Model(SheafModel):
    """A published model. `options` holds its settings, as an instance of the class's `_Options`."""

    options: Any
    _Options: ClassVar[type[Options]]
    _depth_option: ClassVar[str] = "layers"
    _has_identity_maps = False  # in place of its own, as a control

    def __init__(self, input_dim: int, output_dim: int, options: dict[str, Any]) -> None:
        super().__init__()
        check_counts(input_dim=input_dim, output_dim=output_dim)
        known = [field.name for field in dataclasses.fields(self._Options)]
        check_options(type(self).__name__, options, [*known, "graph_size"])
        self.input_dim = input_dim
        self.output_dim = output_dim
        self.options = self._Options(**{name: options[name] for name in known if name in options})
        self.num_layers = getattr(self.options, self._depth_option)

    @classmethod
    def _from_sizes(
        cls, input_dim: int, hidden_dim: int, output_dim: int, num_stalks: int, **options: Any
    ) -> "Model":
        sizes = cls._size_options(hidden_dim, num_stalks)
        if "num_layers" in options:
            sizes[cls._depth_option] = options.pop("num_layers")
        if clashes := sorted(options.keys() & sizes.keys()):
            problem = f"{clashes[0]} follows from hidden, stalks and layers; set those"
            raise ValueError(f"{cls.__name__}'s {problem}")
        options |= sizes
        return cls(input_dim=input_dim, output_dim=output_dim, **options)

    @classmethod
    def _size_options(cls, hidden_dim: int, num_stalks: int) -> dict[str, int]:
        """The sizes of `create_model`, under the names that this model's authors give them."""
        width = stalk_width("hidden_dim", hidden_dim, num_stalks)
        return {"d": num_stalks, "hidden_channels": width}

    def reset_parameters(self) -> None:
        """Gives all weights new start values."""
        reset_parts(self)

    def _use_identity_maps(self) -> None:
        self._has_identity_maps = True

    def _warn_if_set(self, unused: Sequence[str]) -> None:
        """Warns of those options that have no effect here, but are not at their defaults.
        Published configs pass every option to every model, so that is no error."""
        defaults = self._Options
        changed = [n for n in unused if getattr(self.options, n) != getattr(defaults, n)]
        if changed:
            warnings.warn(f"{type(self).__name__} ignores {', '.join(changed)}", stacklevel=2)

    def _graph(self, x: Tensor, edge_index: Tensor | ops.Graph) -> ops.Graph:
        """Checks a call's arguments, and builds the `Graph` once for all layers."""
        check_tensor("x", x, "N", self.input_dim, sparse=True)
        check_fits("x", x, "the model", self)
        return unweighted_graph(self, x, edge_index)


def unweighted_graph(owner: object, x: Tensor, edge_index: Tensor | ops.Graph) -> ops.Graph:
    """The `Graph` over the rows of x, for an owner that takes no weights."""
    graph, weights = ops.weighted_graph(edge_index, x)
    if weights is not None:
        raise ValueError(f"{type(owner).__name__} takes no weights, but the adjacency has them")
    return graph


class Dropout(nn.Dropout):
    """`nn.Dropout` on the quicker `ops.dropout`."""

    def forward(self, input: Tensor) -> Tensor:
        return ops.dropout(input, self.rate())

    def rate(self) -> float:
        """The chance of dropping an entry now: 0 in evaluation."""
        return self.p if self.training else 0.0


class LeftWeights(nn.Linear):
    """W1, which starts as I."""

    def __init__(self, d: int) -> None:
        super().__init__(d, d, bias=False)

    def reset_parameters(self) -> None:
        nn.init.eye_(self.weight)


class RightWeights(nn.Linear):
    """W2, which starts as a random orthogonal matrix."""

    def __init__(self, f: int) -> None:
        super().__init__(f, f, bias=False)

    @torch.no_grad()
    def reset_parameters(self) -> None:
        self.weight.copy_(nn.init.orthogonal_(self.weight.float()))


def mix(x: Tensor, left: nn.Linear | None, right: nn.Linear | None) -> Tensor:
    """W1 X W2ᵀ for a state [N, d, f], with the weights of `left` and `right`. None stands for I."""
    return lean(_mix, x, *[None if part is None else part.weight for part in (left, right)])


def mixed(x: Tensor, w1: Tensor, w2: Tensor) -> Tensor:
    """W1 X W2 for a state [N, d, f], in its type."""
    return lean(_mix, x, w1.to(x.dtype), w2.to(x.dtype).T)


def _mix(x: Tensor, w1: Tensor | None, w2: Tensor | None) -> Tensor:
    if w2 is not None:
        x = F.linear(x, w2)
    if w1 is not None:
        entries = w1.flatten().expand(x.shape[0], -1)
        x = ops.apply_node_maps(x, entries, maps="full", tanh=False)
    return x


def times(matrices: Tensor, x: Tensor) -> Tensor:
    """matrices @ x, for matrices [n, d, d] or diagonals [n, d]. At these sizes torch's is slow."""
    family = "full" if matrices.dim() == 3 else "diagonal"
    return ops.apply_node_maps(x, matrices.flatten(1), maps=family, tanh=False)


def leak(x: Tensor, eps: Tensor, step: Tensor) -> Tensor:
    """(1 + tanh eps) X - step, for a state [N, d, f] and eps [d, 1]."""
    factors = (1 + eps.tanh()).T.expand(x.shape[:2])
    wide = x.to(torch.promote_types(x.dtype, eps.dtype))  # they differ under autocast
    return ops.apply_node_maps(wide, factors, tanh=False).sub_(step)
