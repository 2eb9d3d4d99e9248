"""*Heterogeneous Sheaf Neural Networks* (Braithwaite, Borgi, Onorato, Tarantelli, Duta, Restuccia,
Silvestri and Liò, 2024)."""

import enum
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ... import ops
from ..._checks import check_choice, check_count, check_flags, checked_types
from ..._tensors import can_look_at
from .frame import FamilyModel
from .layer import DiffusionConv
from .sheaves import STRATEGIES, Choices, MapKind, MapMLP, Sheaf, chosen, warn_ignored

GENERATOR_GAIN = 0.01


class HetNSDVariant(Choices):
    """The maps of a `HetNSDModel`, as in `NSDVariant`."""

    DIAGONAL = enum.auto()
    GENERAL = enum.auto()
    ORTHOGONAL = enum.auto()
    GENERAL_ATTENTION = enum.auto()
    ORTHOGONAL_ATTENTION = enum.auto()
    LOW_RANK = enum.auto()


class _Widths(NamedTuple):
    """Those of u, t and r in a generator's input [u_i ; u_j ; t_i ; t_j ; r_e]. Any may be 0."""

    state: int
    node_type: int
    edge_type: int

    @property
    def columns(self) -> list[int]:
        return [self.state, self.state, self.node_type, self.node_type, self.edge_type]


class HetNSDConv(DiffusionConv):
    """NSD's step, with one-hot types t of the nodes and r of the edges::

        A = map(MLP [u_i ; u_j ; t_i ; t_j ; r_e])      B = map(MLP [u_j ; u_i ; t_j ; t_i ; r_e])

    Args:
        orth_strategy: any but `"fasth"` means Cayley.
        use_features: with `use_node_types` and `use_edge_types`, keeps u, t and r in that input.
        ensemble: each type of edge has its own MLP, and r is no input. Each edge then costs as
            much as all those MLPs.
        add_self_loops: append one loop per node, of the type 0.
    """

    def __init__(
        self,
        stalk_dim: int,
        in_channels: int,
        *,
        variant: HetNSDVariant | str = HetNSDVariant.GENERAL,
        alpha: float = 1.0,
        num_node_types: int = 0,
        num_edge_types: int = 0,
        use_features: bool = True,
        use_node_types: bool = False,
        use_edge_types: bool = False,
        ensemble: bool = False,
        add_self_loops: bool = False,
        orth_strategy: str = "cayley",
        rank: int = 1,
        add_eps: bool = False,
    ) -> None:
        super().__init__(
            stalk_dim, in_channels, alpha=alpha, add_eps=add_eps, add_self_loops=add_self_loops
        )
        check_flags(use_features=use_features, ensemble=ensemble)
        check_flags(use_node_types=use_node_types, use_edge_types=use_edge_types)
        _check_counted("num_node_types", num_node_types, use_node_types=use_node_types)
        _check_counted(
            "num_edge_types", num_edge_types, use_edge_types=use_edge_types, ensemble=ensemble
        )
        self.variant = chosen("variant", variant, HetNSDVariant)
        self._kind = MapKind.of(self.variant, stalk_dim, _strategy(orth_strategy), rank)
        self.ensemble = ensemble
        self._widths = _Widths(
            self.context_dim if use_features else 0,
            num_node_types if use_node_types else 0,
            num_edge_types if use_edge_types and not ensemble else 0,
        )
        inputs = sum(self._widths.columns)
        if not inputs:
            raise ValueError(
                "the maps have nothing to be made from; turn on use_features or use_node_types, or "
                "use_edge_types without ensemble"
            )

        def generator() -> MapMLP:
            return MapMLP(inputs, in_channels, self._kind.width, GENERATOR_GAIN)

        if ensemble:
            self.map_generators: Any = nn.ModuleList(generator() for _ in range(num_edge_types))
        else:
            self.map_generator = generator()
        self.reset_parameters()

    def _start(self) -> None:
        super()._start()
        nn.init.xavier_uniform_(self.W1)
        nn.init.xavier_uniform_(self.W2)

    def forward(
        self,
        x_feat: Tensor,
        x_stalk: Tensor,
        edge_index: Tensor | ops.Graph,
        node_types: Tensor | None = None,
        edge_types: Tensor | None = None,
    ) -> Tensor:
        """x_feat [N, d · f] and x_stalk [N, d, f] to [N, d, f]. Types that are left out count as
        zeros, and in an ensemble the first MLP then serves all edges."""
        graph = self._graph(x_stalk, edge_index, edge_types)
        self._check_features(x_feat, graph)
        if not self.ensemble:
            sheaf = self._sheaf_of(self.map_generator)
        elif graph.edge_type is None:
            sheaf = self._sheaf_of(self.map_generators[0])
        else:
            sheaf = _one_for_each_type([self._sheaf_of(each) for each in self.map_generators])
        return self._step(x_stalk, graph, self._of_nodes(x_feat, node_types), sheaf)

    def _check_types(self, graph: ops.Graph) -> None:
        """It takes a graph with types or without."""

    def _of_nodes(self, u: Tensor, node_types: Tensor | None) -> Tensor:
        """[u ; t] for each node. Where the maps use neither, it is one column of zeros."""
        parts = [u] if self._widths.state else []
        if count := self._widths.node_type:
            parts.append(_one_hot(node_types, count, like=u))
        if not parts:
            return u.new_zeros(u.shape[0], 1)
        return torch.cat(parts, dim=1) if len(parts) > 1 else parts[0]

    def _sheaf_of(self, generator: MapMLP) -> Sheaf:
        """That MLP's sheaf, with its columns in the order of two rows of `_of_nodes`."""
        weight, bias, last_weight, last_bias = generator.weights()
        u_i, u_j, t_i, t_j, of_types = weight.split(self._widths.columns, dim=1)
        weight = torch.cat([u_i, t_i, u_j, t_j], dim=1)
        return Sheaf(
            weight if weight.shape[1] else F.pad(weight, (0, 2)),
            bias,
            self._kind.maps,
            hidden=(last_weight, last_bias),
            tanh=False,
            clamp=self._kind.clamps,
            type_weight=of_types if self._widths.edge_type else None,
        )


def _one_for_each_type(sheaves: list[Sheaf]) -> Sheaf:
    """One sheaf in which the edges of type r have the maps of `sheaves[r]`.

    The MLPs' hidden units lie side by side, and a type's term of -∞ turns the others' off. Each MLP
    gains a unit that is always 1, to carry the bias of its last layer.
    """
    weights, biases, last_weights = [], [], []
    for sheaf in sheaves:
        assert sheaf.bias is not None and sheaf.hidden is not None
        last_weight, last_bias = sheaf.hidden
        weights.append(F.pad(sheaf.weight, (0, 0, 0, 1)))
        biases.append(F.pad(sheaf.bias, (0, 1), value=1.0))
        last_weights += [last_weight, last_bias.unsqueeze(1)]
    is_own = torch.eye(len(sheaves), dtype=torch.bool, device=last_bias.device)
    switches = last_bias.new_zeros(is_own.shape).masked_fill(~is_own, -math.inf)
    return sheaves[0]._replace(
        weight=torch.cat(weights),
        bias=torch.cat(biases),
        hidden=(torch.cat(last_weights, dim=1), torch.zeros_like(last_bias)),
        type_weight=switches.repeat_interleave(biases[0].shape[0], dim=0),
    )


def _one_hot(node_types: Tensor | None, count: int, like: Tensor) -> Tensor:
    """[N, count] in the type of `like`, which has a row for each node."""
    if node_types is None:
        return like.new_zeros(like.shape[0], count)
    types = checked_types("node_types", node_types, like.shape[0], like.device)
    is_of_type = types.unsqueeze(1) == torch.arange(count, device=like.device)
    if can_look_at(types) and not (is_known := is_of_type.any(1)).all():
        stranger = int(types[~is_known][0])
        raise ValueError(f"node_types has the value {stranger}, but num_node_types is {count}")
    return is_of_type.to(like.dtype)


def _check_counted(name: str, count: int, **flags: bool) -> None:
    """Each of those flags, if it is on, needs that count of types."""
    check_count(name, count, least=0)
    for flag, is_on in flags.items():
        if is_on and not count:
            raise ValueError(f"{flag} needs {name} of at least 1")


def _strategy(orth_strategy: str) -> str:
    check_choice("orth_strategy", orth_strategy, STRATEGIES)
    is_known = orth_strategy in ("cayley", "fasth")
    warn_ignored("HetNSDConv", orth_strategy=not is_known)
    return orth_strategy if is_known else "cayley"


class HetNSDModel(FamilyModel):
    """`HetNSDConv` layers in the plain frame of `FamilyModel`. All types share one numbering of the
    nodes, and one encoder."""

    _has_elu = False
    _sheaf_parts = _map_parts = ("map_generator", "map_generators")

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        stalk_dim: int = 4,
        hidden_dim: int = 16,
        num_layers: int = 2,
        variant: HetNSDVariant | str = HetNSDVariant.GENERAL,
        alpha: float = 1.0,
        num_node_types: int = 0,
        num_edge_types: int = 0,
        use_features: bool = True,
        use_node_types: bool = False,
        use_edge_types: bool = False,
        ensemble: bool = False,
        add_self_loops: bool = False,
        orth_strategy: str = "cayley",
        rank: int = 1,
        add_eps: bool = False,
        input_dropout: float = 0.0,
        dropout: float = 0.0,
        normalize_output: bool = True,
        jknet: bool = False,
    ) -> None:
        def layer(_: int) -> HetNSDConv:
            return HetNSDConv(
                stalk_dim,
                hidden_dim,
                variant=variant,
                alpha=alpha,
                num_node_types=num_node_types,
                num_edge_types=num_edge_types,
                use_features=use_features,
                use_node_types=use_node_types,
                use_edge_types=use_edge_types,
                ensemble=ensemble,
                add_self_loops=add_self_loops,
                orth_strategy=orth_strategy,
                rank=rank,
                add_eps=add_eps,
            )

        super().__init__(
            in_channels,
            out_channels,
            num_layers,
            layer,
            input_dropout=input_dropout,
            dropout=dropout,
            normalize_output=normalize_output,
            jknet=jknet,
        )
        self.variant = self.layers[0].variant
        self.num_node_types = num_node_types
        self.num_edge_types = num_edge_types

    @classmethod
    def _options_for_types(cls, node_types: int, edge_types: int) -> dict[str, int]:
        counts = {"num_node_types": node_types, "num_edge_types": edge_types}
        return counts | {"use_node_types": True, "use_edge_types": True}

    def forward(  # type: ignore[override]
        self,
        x: Tensor,
        edge_index: Tensor | ops.Graph,
        node_types: Tensor | None = None,
        edge_types: Tensor | None = None,
    ) -> Tensor:
        """Features [N, in_channels], dense or sparse, to logits [N, out_channels].

        Args:
            node_types: whole numbers from 0, [N].
            edge_types: likewise, [E].
        """
        graph = self._graph(x, edge_index)

        def diffuse(state: Tensor) -> Iterator[Tensor]:
            for position, layer in enumerate(self.layers):
                state = layer(self._context(state, position), state, graph, node_types, edge_types)
                yield state

        return self._decode(diffuse(self._encode(x)))
