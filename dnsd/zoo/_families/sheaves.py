"""From a family's variant and its generators' weights to the arguments of `dnsd.ops`."""

import dataclasses
import enum
import numbers
import warnings
from typing import Any, NamedTuple, TypeVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ... import ops
from ..._checks import check_choice, check_count, check_flags
from ..._edge_types import EdgeTerms, new_type_weight, reset_type_weight, type_terms
from ..._recording import RawMaps, symmetric_maps
from ..._tensors import cast, node_raw, sum_type

Choice = TypeVar("Choice", bound=enum.Enum)

# The family in `dnsd.ops` for each `orth_strategy`, and for each other variant.
STRATEGIES = {
    "cayley": "cayley",
    "fasth": "row_householder",
    "fasthpp": "householder",
    "householder": "householder",
}
FAMILIES = {
    "diagonal": "diagonal",
    "general": "full",
    "low_rank": "low_rank",
    "general_attention": "attention",
    "orthogonal_attention": "attention_cayley",
}
CLAMP_VAL = 10.0


class Choices(enum.Enum):
    """An enum whose values are its names in lower case."""

    @staticmethod
    def _generate_next_value_(name: str, start: int, count: int, last_values: list[str]) -> str:
        return name.lower()


def chosen(name: str, value: Choice | str, choices: type[Choice]) -> Choice:
    """The member of that enum, which may be given by its name."""
    word = (value.name if isinstance(value, enum.Enum) else str(value)).lower()
    check_choice(name, word, [member.value for member in choices])
    return choices(word)


def warn_ignored(owner: object, **is_ignored: bool) -> None:
    """Warns of the options that have been set, but have no effect. Published configs pass every
    option to every variant, so that is no error."""
    if names := [name for name, ignored in is_ignored.items() if ignored]:
        warnings.warn(f"{owner} ignores {', '.join(names)}", stacklevel=3)


@dataclasses.dataclass(frozen=True)
class MapKind:
    """What a variant's options make of its maps."""

    family: str
    width: int  # the raw values of one map
    gated: bool
    limit: str  # as text: torch.compile(dynamic=True) would make a float symbolic

    @classmethod
    def of(
        cls,
        variant: enum.Enum,
        d: int,
        orth_strategy: str,
        rank: int = 1,
        clamp_val: float = CLAMP_VAL,
        use_edge_weights: bool = False,
    ) -> "MapKind":
        """A variant that is none of the `FAMILIES` has orthogonal maps, by its `orth_strategy`."""
        check_choice("orth_strategy", orth_strategy, STRATEGIES)
        check_count("rank", rank)
        check_flags(use_edge_weights=use_edge_weights)
        if not (isinstance(clamp_val, numbers.Real) and clamp_val >= 0):
            raise ValueError(f"clamp_val must be at least 0, not {clamp_val!r}")
        family = FAMILIES.get(variant.value, STRATEGIES[orth_strategy])
        gated = bool(use_edge_weights) and _is_orthogonal(family)
        warn_ignored(
            variant,
            orth_strategy=variant.value in FAMILIES and orth_strategy != "cayley",
            rank=family != "low_rank" and rank != 1,
            clamp_val=family != "cayley" and clamp_val != CLAMP_VAL,
            use_edge_weights=use_edge_weights and not gated,
        )
        width = ops.Maps(family).width(d) * (rank if family == "low_rank" else 1)
        return cls(family, width, gated, repr(float(clamp_val)))

    @property
    def maps(self) -> ops.Maps:
        return ops.Maps(self.family, float(self.limit), self.gated)

    @property
    def clamps(self) -> bool:
        """Whether it is one of the two General variants, which clamp their normalised blocks."""
        return self.family in ("full", "attention")


def _is_orthogonal(family: str) -> bool:
    return family in (*STRATEGIES.values(), "attention_cayley", "identity")


class Sheaf(NamedTuple):
    """A = map(weight [u_i ; u_j] + bias), and B likewise from [u_j ; u_i]. With a `type_weight`,
    both also gain its column for the edge's type."""

    weight: Tensor
    bias: Tensor | None
    maps: ops.Maps
    hidden: tuple[Tensor, Tensor] | None = None
    tanh: bool = True
    clamp: bool = False
    type_weight: Tensor | None = None

    def arguments(self, graph: ops.Graph) -> dict[str, Any]:
        """Those that `ops.nsd_layer` takes of it."""
        fields = self._asdict()
        del fields["type_weight"]
        return {**fields, **self.terms(graph)}

    def terms(self, graph: ops.Graph) -> EdgeTerms:
        return type_terms(graph, self.type_weight, self.weight.shape[0])

    @property
    def is_orthogonal(self) -> bool:
        return _is_orthogonal(self.maps.family)

    def ends(self, u: Tensor) -> tuple[Tensor, Tensor]:
        """P and Q, in float32 or better."""
        return node_raw(cast(u, sum_type(u.dtype)), self.weight, self.bias)

    def described(
        self, graph: ops.Graph, u: Tensor, d: int, edge_weight: Tensor | None = None
    ) -> RawMaps:
        """Its maps on d stalks, for a recording."""
        return symmetric_maps(
            self.ends(u),
            maps=self.maps,
            num_stalks=d,
            edge_weight=edge_weight,
            hidden=self.hidden,
            tanh=self.tanh,
            **self.terms(graph),
        )

    def aggregate(
        self,
        z: Tensor,
        graph: ops.Graph,
        ends: tuple[Tensor, Tensor],
        edge_weight: Tensor | None = None,
        flow: str = "source_to_target",
    ) -> Tensor:
        """Σ_e w_e Aᵀ B Z_j"""
        p, q = ends
        terms = self.terms(graph)
        of_types = terms.get("edge_linear")
        return ops.aggregate(
            z,
            graph,
            (p, q),
            (q, p),
            maps=self.maps,
            hidden=self.hidden,
            tanh=self.tanh,
            edge_weight=edge_weight,
            edge_type=terms.get("edge_type"),
            edge_linear=None if of_types is None else (of_types, of_types),
            flow=flow,
        )


def identity_sheaf(weight: Tensor) -> Sheaf:
    """A = B = I, for the u that such a weight takes."""
    return Sheaf(weight[:0].detach(), None, ops.Maps("identity"))


class Generator(nn.Linear):
    """A `Linear` that may have no outputs, as for orthogonal maps with d = 1. With a `gain` it
    starts Xavier uniform, with zero biases."""

    @property
    def of_types(self) -> Tensor | None:
        """Its weight for the types of edges, if `add_edge_types` has given it one."""
        return self._parameters.get("type_weight")

    def add_edge_types(self, count: int) -> None:
        self.type_weight = new_type_weight(self.out_features, count, like=self.weight)

    def __init__(
        self, inputs: int, outputs: int, bias: bool = True, gain: float | None = None
    ) -> None:
        self.gain = gain
        super().__init__(inputs, outputs, bias)

    def reset_parameters(self) -> None:
        reset_type_weight(self.of_types)
        if self.out_features == 0:
            return
        if self.gain is None:
            return super().reset_parameters()
        nn.init.xavier_uniform_(self.weight, self.gain)
        if self.bias is not None:
            nn.init.zeros_(self.bias)


def pair_width(context_dim: int, f: int, sparse_learner: bool) -> int:
    """The inputs of a generator. A sparse learner sums the rows of [u_i ; u_j], each 2f wide."""
    check_flags(sparse_learner=sparse_learner)
    return 2 * (f if sparse_learner else context_dim)


def on_whole_pair(weight: Tensor, context_dim: int) -> Tensor:
    """A generator's weight for [u_i ; u_j]. To sum a pair's rows first is to repeat its columns."""
    repeats = 2 * context_dim // weight.shape[1]
    return weight.repeat(1, repeats) if repeats > 1 else weight


def gate_generator(kind: MapKind, context_dim: int) -> nn.Linear | None:
    """g, which gives each edge its learned weight; or None if the maps have no gates."""
    return nn.Linear(2 * context_dim, 1, bias=False) if kind.gated else None


class MapMLP(nn.Sequential):
    """Linear, ReLU, Linear. The operators read its weights, and do not call it."""

    def __init__(self, inputs: int, hidden: int, outputs: int, gain: float | None = None) -> None:
        first, last = Generator(inputs, hidden, gain=gain), Generator(hidden, outputs, gain=gain)
        super().__init__(first, nn.ReLU(), last)

    def weights(self) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """The first layer's weight and bias, and the last one's."""
        first, _, last = self
        return first.weight, first.bias, last.weight, last.bias  # type: ignore[return-value]

    def sheaf(self, kind: MapKind, context_dim: int, gate: nn.Linear | None = None) -> Sheaf:
        """A = map(MLP [u_i ; u_j]), with no tanh."""
        weight, bias, last_weight, last_bias = self.weights()
        weight = on_whole_pair(weight, context_dim)
        if gate is not None:
            # The gate is linear, so two more units carry it: g = ReLU(g + 1) - ReLU(-g - 1) - 1.
            # Their kink is not at 0, where a gate whose weights are zero would never learn.
            one = bias.new_ones(1)
            both_signs = torch.cat([one, -one])
            weight = torch.cat([weight, gate.weight, -gate.weight])
            bias = torch.cat([bias, both_signs])
            of_gate = F.pad(both_signs, (last_weight.shape[1], 0)).unsqueeze(0)
            last_weight = torch.cat([F.pad(last_weight, (0, 2)), of_gate])
            last_bias = torch.cat([last_bias, -one])
        hidden, of_types = (last_weight, last_bias), getattr(self[0], "of_types", None)
        return Sheaf(weight, bias, kind.maps, hidden, False, kind.clamps, of_types)
