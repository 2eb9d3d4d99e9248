"""The two sheaf models of the DNSD paper."""

import dataclasses
import warnings
from collections.abc import Iterator
from typing import Any

from torch import Tensor, nn

from .._checks import check_choice, check_count, check_options
from .._graph import Graph, chosen_edges
from .between import BETWEEN_NAMES, Between, NodeMLP, dropout
from .diffusion import OPTION_NAMES, Builder, Diffusion, Options, both, make_norm, stalk_width
from .inputs import encode
from .stack import SheafStack


class _SheafModel(SheafStack):
    """`lin_in`, the layers, `lin_out`. edge_index[0] receives."""

    _between = Between()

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
        check_count("input_dim", input_dim)
        check_count("output_dim", output_dim)
        check_count("num_layers", num_layers, least=0)
        self._stalks = int(num_stalks), int(stalk_width("hidden_dim", hidden_dim, num_stalks))
        self.hidden_dim, self.num_layers, self.num_stalks = hidden_dim, num_layers, num_stalks
        self.lin_in = nn.Linear(input_dim, hidden_dim)
        self.lin_out = nn.Linear(hidden_dim, output_dim)
        self._between = between
        distinct = range(min(num_layers, 1) if between.share_layers else num_layers)
        self.convs: Any = nn.ModuleList(Diffusion(*self._stalks, options) for _ in distinct)
        if between.node_mlp:
            self.node_mlps = nn.ModuleList(NodeMLP(hidden_dim, between.node_mlp) for _ in distinct)

    def _parts(self, layer: int) -> tuple[Any, Any, Any]:
        """That layer's source builder, target builder and norm."""
        raise NotImplementedError

    def _input_layer(self) -> nn.Linear:
        return self.lin_in

    def _states(self, x: Tensor, graph: Graph, edge_weight: Tensor | None) -> Iterator[Tensor]:
        first = state = encode(self.lin_in, x).unflatten(1, self._stalks)
        flow, scale, between = graph._flow(0), graph._scale(1, state.dtype), self._between
        yield state
        for position in range(self.num_layers if between.share_layers else len(self.convs)):
            layer = 0 if between.share_layers else position
            source, target, norm = self._parts(layer)
            seen = graph._extend(state + first if between.input_skip else state)
            state = self.convs[layer](seen, flow, scale, both(source, target), norm, edge_weight)
            if between.dropout and self.training:
                state = dropout(state, between.dropout)
            if between.node_mlp:
                state = self.node_mlps[layer](state)
            yield state

    def _read_out(self, states: Iterator[Tensor]) -> Tensor:
        for state in states:
            last = state
        logits: Tensor = self.lin_out(last.flatten(1))
        return logits

    def _maps_of(
        self, layer: int, first: Tensor, state: Tensor, graph: Graph, edges: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        layer = 0 if self._between.share_layers else layer
        state = state + first if self._between.input_skip else state
        builders = both(*self._parts(layer)[:2])
        a, b = self.convs[layer].maps(state, builders, *chosen_edges(graph, edges))
        return a, b


def _parse(owner: str, options: dict[str, Any]) -> tuple[Options, Between]:
    check_options(owner, options, (*OPTION_NAMES, *BETWEEN_NAMES))
    between = Between.take(options)
    return Options.parse(owner, **options), between


class DeepNeuralSheafDiffusion(_SheafModel):
    """The model of *Deep Neural Sheaf Diffusion* (Bourgerie, Girdzijauskas, Fodor, 2026).

    `options` are those of `DNSDConv`, but `adj`, `odd` and `gate` are **off** by default, and
    **`edge_index[0]` receives**, the opposite of PyG. Published checkpoints load with
    `strict=True`. They do not record `adj` and `odd`: pass the values that they were trained with.

    Args:
        **options: also these, which are not the paper's and are off by default.
            dropout: on each layer's output.
            node_mlp: the width of a residual MLP that follows each layer, on each node.
            input_skip: add the output of `lin_in` to each layer's input.
            share_layers: all layers have the same weights.
    """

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
        self.target_builders = nn.ModuleList(Builder(*self._stalks, parsed) for _ in layers)
        norms = [make_norm(*self._stalks, parsed) for _ in layers]
        self.norms = nn.ModuleList(norm for norm in norms if norm is not None)

    def _parts(self, layer: int) -> tuple[Any, Any, Any]:
        norm = self.norms[layer] if len(self.norms) else None
        return self.source_builders[layer], self.target_builders[layer], norm


class NeuralSheafDiffusion(_SheafModel):
    """The DNSD paper's NSD baseline: one map per edge, and no adj, odd, gate or norm.

    Its orthogonal maps are always QR. **`edge_index[0]` receives**, the opposite of PyG.
    """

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
            asked, adj=False, odd=False, gate=False, layer_norm_mode=None, ortho_method="qr"
        )
        # Scripts pass one set of options to every model, so these are not errors.
        ignored = [name for name in ("adj", "odd", "gate") if getattr(asked, name)]
        ignored += ["layer_norm_mode"] if options.get("layer_norm_mode") else []
        ignored += ["ortho_method"] if asked.ortho_method != "qr" else []
        if ignored:
            warnings.warn(f"the NSD baseline ignores {', '.join(ignored)}", stacklevel=2)
        super().__init__(input_dim, hidden_dim, output_dim, num_layers, num_stalks, parsed, between)
        self.builders = nn.ModuleList(Builder(*self._stalks, parsed, gain=1.0) for _ in self.convs)

    def _parts(self, layer: int) -> tuple[Any, Any, Any]:
        return self.builders[layer], self.builders[layer], None


def _with_maps(fixed: str, /, **options: Any) -> dict[str, Any]:
    check_choice("map_type", options.setdefault("map_type", fixed), [fixed])
    return options


class DNSD_Diagonal(DeepNeuralSheafDiffusion):
    """`DeepNeuralSheafDiffusion` with diagonal maps."""

    def __init__(self, *sizes: Any, **options: Any) -> None:
        super().__init__(*sizes, **_with_maps("diagonal", **options))


class DNSD_Full(DeepNeuralSheafDiffusion):
    """`DeepNeuralSheafDiffusion` with full maps."""

    def __init__(self, *sizes: Any, **options: Any) -> None:
        super().__init__(*sizes, **_with_maps("full", **options))


class DNSD_Orthogonal(DeepNeuralSheafDiffusion):
    """`DeepNeuralSheafDiffusion` with orthogonal maps."""

    def __init__(self, *sizes: Any, **options: Any) -> None:
        super().__init__(*sizes, **_with_maps("orthogonal", **options))


class NSD_Diagonal(NeuralSheafDiffusion):
    """`NeuralSheafDiffusion` with diagonal maps."""

    def __init__(self, *sizes: Any, **options: Any) -> None:
        super().__init__(*sizes, **_with_maps("diagonal", **options))


class NSD_Full(NeuralSheafDiffusion):
    """`NeuralSheafDiffusion` with full maps."""

    def __init__(self, *sizes: Any, **options: Any) -> None:
        super().__init__(*sizes, **_with_maps("full", **options))


class NSD_Orthogonal(NeuralSheafDiffusion):
    """`NeuralSheafDiffusion` with orthogonal maps."""

    def __init__(self, *sizes: Any, **options: Any) -> None:
        super().__init__(*sizes, **_with_maps("orthogonal", **options))
