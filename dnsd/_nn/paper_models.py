"""The two sheaf models of the DNSD paper."""

import dataclasses
import warnings
from collections.abc import Iterator
from typing import Any

from torch import Tensor, nn

from .._checks import check_count, check_matches, check_tensor
from .._graph import Graph, as_graph
from .diffusion import Builder, Diffusion, Options, make_norm, projection, stalk_width


class _SheafModel(nn.Module):
    """`lin_in`, the layers, `lin_out`. edge_index[0] receives."""

    def __init__(
        self,
        input_dim: int,
        hidden_dim: int,
        output_dim: int,
        num_layers: int,
        num_stalks: int,
        options: Options,
    ) -> None:
        super().__init__()
        check_count("input_dim", input_dim)
        check_count("output_dim", output_dim)
        check_count("num_layers", num_layers, least=0)
        self._stalks = int(num_stalks), int(stalk_width("hidden_dim", hidden_dim, num_stalks))
        self.hidden_dim, self.num_layers, self.num_stalks = hidden_dim, num_layers, num_stalks
        self.lin_in = nn.Linear(input_dim, hidden_dim)
        self.lin_out = nn.Linear(hidden_dim, output_dim)
        self.convs = nn.ModuleList(Diffusion(*self._stalks, options) for _ in range(num_layers))

    def _parts(self, layer: int) -> tuple[Any, Any, Any]:
        """That layer's source builder, target builder and norm."""
        raise NotImplementedError

    def reset_parameters(self) -> None:
        for child in self.children():
            parts: Any = child if isinstance(child, nn.ModuleList) else [child]
            for part in parts:
                part.reset_parameters()

    def _states(self, x: Tensor, edge_index: Tensor | Graph) -> Iterator[Tensor]:
        check_tensor("x", x, "N", self.lin_in.in_features)
        check_matches("x", x, "the model", self.lin_in.weight)
        graph = as_graph(edge_index, x)
        state = self.lin_in(x).unflatten(1, self._stalks)
        flow, scale = graph._flow(0), graph._scale(1, state.dtype)
        yield state
        for layer, conv in enumerate(self.convs):
            source, target, norm = self._parts(layer)
            state = conv(state, flow, scale, projection(source, target), norm)
            yield state

    def forward(self, x: Tensor, edge_index: Tensor | Graph) -> Tensor:
        """[N, input_dim] to logits [N, output_dim]."""
        for state in self._states(x, edge_index):
            last = state
        logits: Tensor = self.lin_out(last.flatten(1))
        return logits

    def forward_with_intermediates(
        self, x: Tensor, edge_index: Tensor | Graph
    ) -> tuple[Tensor, dict[str, Tensor]]:
        """The logits, and the states [N, d, f] from `"layer_0"` (before any layer) to the last."""
        states = list(self._states(x, edge_index))
        named = {f"layer_{layer}": state for layer, state in enumerate(states)}
        return self.lin_out(states[-1].flatten(1)), named


class DeepNeuralSheafDiffusion(_SheafModel):
    """The model of *Deep Neural Sheaf Diffusion* (Bourgerie, Girdzijauskas, Fodor, 2026).

    `options` are those of `DNSDConv`, but `adj`, `odd` and `gate` are **off** by default, and
    **`edge_index[0]` receives**, the opposite of PyG. Published checkpoints load with
    `strict=True`. They do not record `adj` and `odd`: pass the values that they were trained with.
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
        parsed = Options.parse(type(self).__name__, map_type=map_type, **options)
        super().__init__(input_dim, hidden_dim, output_dim, num_layers, num_stalks, parsed)
        layers = range(num_layers)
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
        asked = Options.parse(type(self).__name__, map_type=map_type, **options)
        parsed = dataclasses.replace(
            asked, adj=False, odd=False, gate=False, layer_norm_mode=None, ortho_method="qr"
        )
        # Scripts pass one set of options to every model, so these are not errors.
        ignored = [name for name in ("adj", "odd", "gate") if getattr(asked, name)]
        ignored += ["layer_norm_mode"] if options.get("layer_norm_mode") else []
        ignored += ["ortho_method"] if asked.ortho_method != "qr" else []
        if ignored:
            warnings.warn(f"the NSD baseline ignores {', '.join(ignored)}", stacklevel=2)
        super().__init__(input_dim, hidden_dim, output_dim, num_layers, num_stalks, parsed)
        self.builders = nn.ModuleList(
            Builder(*self._stalks, parsed, gain=1.0) for _ in range(num_layers)
        )

    def _parts(self, layer: int) -> tuple[Any, Any, Any]:
        return self.builders[layer], self.builders[layer], None
