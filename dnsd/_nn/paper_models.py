"""The two sheaf models of the DNSD paper."""

import dataclasses
import warnings
from collections.abc import Iterator
from typing import Any, ClassVar

from torch import Tensor, nn

from .._checks import check_choice, check_count, check_counts, check_options, stalk_width
from ..ops import dropout, encode
from .between import BETWEEN_NAMES, Between, NodeMLP
from .diffusion import OPTION_NAMES, Builder, Diffusion, LayerParts, Options, make_norm
from .stack import Edges, SheafStack

FLOW = "target_to_source"  # edge_index[0] receives


class _SheafModel(SheafStack):
    """`lin_in`, the layers, `lin_out`."""

    flow = FLOW
    _output_layer = "lin_out"
    _default_layers = None
    _input_layer = "lin_in"
    _builder_count = 2
    _sheaf_parts = ("convs", "builders", "source_builders", "target_builders")
    _map_parts = ("builders", "source_builders", "target_builders", "edge_lins", "type_weight")
    _between = Between()  # for pickles from before these options

    def __init__(
        self,
        input_dim: int,
        hidden_dim: int,
        output_dim: int,
        num_layers: int,
        num_stalks: int,
        options: Options,
        between: Between,
    ) -> None:
        super().__init__()
        check_counts(input_dim=input_dim, output_dim=output_dim)
        check_count("num_layers", num_layers, least=0)
        f = stalk_width("hidden_dim", hidden_dim, num_stalks)
        self._stalks = int(num_stalks), int(f)
        self.hidden_dim = hidden_dim
        self.num_layers = num_layers
        self.num_stalks = num_stalks
        self.edge_dim = options.edge_dim
        self.num_edge_types = options.num_edge_types
        self._between = between

        self.lin_in = nn.Linear(input_dim, hidden_dim)
        self.lin_out = nn.Linear(hidden_dim, output_dim)
        distinct_layers = range(min(num_layers, 1) if between.share_layers else num_layers)
        self.convs: Any = nn.ModuleList(
            Diffusion(*self._stalks, options, self._builder_count) for _ in distinct_layers
        )
        if between.node_mlp:
            self.node_mlps = nn.ModuleList(
                NodeMLP(hidden_dim, between.node_mlp) for _ in distinct_layers
            )

    def _parts(self, layer: int) -> LayerParts:
        """That layer's builders and norm."""
        raise NotImplementedError

    def _states(self, x: Tensor, edges: Edges) -> Iterator[Tensor]:
        between = self._between
        input_dropout = between.input_dropout if self.training else 0.0
        first = state = encode(self.lin_in, x, input_dropout).unflatten(1, self._stalks)
        types = () if edges.graph.edge_type is None else (edges.graph.edge_type,)
        yield state
        for position in range(self.num_layers if between.share_layers else len(self.convs)):
            layer = 0 if between.share_layers else position
            if between.input_skip:
                state = state + first
            conv, parts = self.convs[layer], self._parts(layer)
            state = conv(state, edges.graph, edges.weight, FLOW, parts, edges.attr, *types)
            if between.dropout and self.training:
                state = dropout(state, between.dropout)
            if between.node_mlp:
                state = self.node_mlps[layer](state)
            yield state

    def _read_out(self, states: Iterator[Tensor]) -> Tensor:
        for state in states:  # each is let go as the next comes
            last = state
        return self.lin_out(last.flatten(1))

    def _maps_of(
        self, layer: int, first: Tensor, state: Tensor, edges: Edges, chosen: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        if self._between.share_layers:
            layer = 0
        if self._between.input_skip:
            state = state + first
        parts = self._parts(layer)
        return self.convs[layer].maps_of(state, edges.graph, chosen, edges.attr, FLOW, parts)

    def _use_identity_maps(self) -> None:
        for layer, conv in enumerate(self.convs):
            conv.use_identity_maps(self._parts(layer))

    def _differs_in_training(self) -> bool:
        drops_stalks = any(conv.options.stalk_dropout for conv in self.convs)
        return drops_stalks or self._between.dropout > 0 or self._between.input_dropout > 0


def _parse(owner: str, options: dict[str, Any]) -> tuple[Options, Between]:
    """Divides a model's keywords into those of its layers, and those of what lies between."""
    check_options(owner, options, (*OPTION_NAMES, *BETWEEN_NAMES))
    between = Between(**{name: options.pop(name) for name in BETWEEN_NAMES if name in options})
    return Options.parse(owner, **options), between


class DeepNeuralSheafDiffusion(_SheafModel):
    """The model of *Deep Neural Sheaf Diffusion* (Bourgerie, Girdzijauskas, Fodor, 2026).

    `options` are those of `DNSDConv`, with every flag off by default. **`edge_index[0]` receives**,
    the opposite of PyG. Published checkpoints load with `strict=True`; see docs/api.md.

    Args:
        **options: also these, which are not the paper's and are off by default.
            input_dropout: on the features; of sparse ones, on their values.
            dropout: on each layer's output.
            node_mlp: the width of a residual MLP that follows each layer, on each node.
            input_skip: add the output of `lin_in` to each layer's input.
            share_layers: all layers have the same weights.
    """

    _has_flags = True

    def __init__(
        self,
        input_dim: int,
        hidden_dim: int,
        output_dim: int,
        num_layers: int = 4,
        num_stalks: int = 3,
        map_type: str = "full",
        **options: Any,
    ) -> None:
        parsed, between = _parse(type(self).__name__, {"map_type": map_type, **options})
        super().__init__(input_dim, hidden_dim, output_dim, num_layers, num_stalks, parsed, between)
        layers = self.convs
        self.source_builders = nn.ModuleList(Builder(*self._stalks, parsed) for _ in layers)
        self.target_builders = nn.ModuleList(
            Builder(*self._stalks, parsed, sign=-1) for _ in layers
        )
        norms = [make_norm(*self._stalks, parsed) for _ in layers]
        self.norms = nn.ModuleList(norm for norm in norms if norm is not None)

    def _parts(self, layer: int) -> LayerParts:
        norm = self.norms[layer] if len(self.norms) else None
        return LayerParts(self.source_builders[layer], self.target_builders[layer], norm)


class NeuralSheafDiffusion(_SheafModel):
    """The DNSD paper's NSD baseline: one map per edge, and no adj, odd, gate or norm.

    Its orthogonal maps are always QR. **`edge_index[0]` receives**, the opposite of PyG.
    """

    _builder_count = 1

    def __init__(
        self,
        input_dim: int,
        hidden_dim: int,
        output_dim: int,
        num_layers: int = 4,
        num_stalks: int = 3,
        map_type: str = "full",
        **options: Any,
    ) -> None:
        asked, between = _parse(type(self).__name__, {"map_type": map_type, **options})
        parsed = dataclasses.replace(
            asked,
            adj=False,
            odd=False,
            gate=False,
            warm_start=False,
            layer_norm_mode=None,
            ortho_method="qr",
        )
        # Scripts pass one set of options to every model, so these are not errors.
        ignored = [name for name in ("adj", "odd", "gate", "warm_start") if getattr(asked, name)]
        if options.get("layer_norm_mode"):
            ignored.append("layer_norm_mode")
        if asked.ortho_method != "qr":
            ignored.append("ortho_method")
        if ignored:
            warnings.warn(f"the NSD baseline ignores {', '.join(ignored)}", stacklevel=2)
        super().__init__(input_dim, hidden_dim, output_dim, num_layers, num_stalks, parsed, between)
        self.builders = nn.ModuleList(Builder(*self._stalks, parsed, gain=1.0) for _ in self.convs)

    def _parts(self, layer: int) -> LayerParts:
        return LayerParts(self.builders[layer], self.builders[layer], None)


class _WithMaps:
    """Fixes the `map_type` of the model that follows it among a class's bases."""

    _map_type: ClassVar[str]

    def __init_subclass__(cls, maps: str | None = None, **rest: Any) -> None:
        super().__init_subclass__(**rest)
        cls._map_type = maps or cls._map_type

    def __init__(self, *sizes: Any, **options: Any) -> None:
        options.setdefault("map_type", self._map_type)
        check_choice("map_type", options["map_type"], [self._map_type])
        super().__init__(*sizes, **options)


class DNSD_Diagonal(_WithMaps, DeepNeuralSheafDiffusion, maps="diagonal"):
    """`DeepNeuralSheafDiffusion` with diagonal maps."""


class DNSD_Full(_WithMaps, DeepNeuralSheafDiffusion, maps="full"):
    """`DeepNeuralSheafDiffusion` with full maps."""


class DNSD_Orthogonal(_WithMaps, DeepNeuralSheafDiffusion, maps="orthogonal"):
    """`DeepNeuralSheafDiffusion` with orthogonal maps."""


class NSD_Diagonal(_WithMaps, NeuralSheafDiffusion, maps="diagonal"):
    """`NeuralSheafDiffusion` with diagonal maps."""


class NSD_Full(_WithMaps, NeuralSheafDiffusion, maps="full"):
    """`NeuralSheafDiffusion` with full maps."""


class NSD_Orthogonal(_WithMaps, NeuralSheafDiffusion, maps="orthogonal"):
    """`NeuralSheafDiffusion` with orthogonal maps."""
