"""The frame around each family's layers: an encoder before them, and a decoder after."""

import inspect
from collections.abc import Callable, Iterator
from typing import Any, ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ... import ops
from ..._checks import (
    check_counts,
    check_fits,
    check_flags,
    check_options,
    check_probability,
    check_tensor,
    stalk_width,
)
from ..._edge_types import typed_graph
from ..._parts import reset_parts
from ..._recording import note_state, noted
from ..._sheaves.model import SheafModel
from ..._tensors import cast, sum_type
from .._model import Dropout, times, unweighted_graph
from .layer import SheafConv

SIZES = ("in_channels", "out_channels", "stalk_dim", "hidden_dim")
LEAST_NORM = 1e-12


class FamilyModel(SheafModel):
    """An encoder, a family's layers and a decoder. **`edge_index[1]` receives**, as in PyG.

    In the *plain* frame `dropout` falls only on what each layer builds its maps from. The *ELU*
    frame is `NSDModel`'s: the encoder ends in ELU and dropout, the first layer's maps see the state
    as it is, and the layers drop out X before their weights.

    Args:
        layer: makes the layer at that position.
        input_dropout: on the input features.
        normalize_output: scale what the decoder sees to unit length.
        jknet: the decoder sees every layer's output.
        second_linear: a second linear layer in the encoder.
        learn_alpha: train each layer's alpha.
    """

    _has_elu: ClassVar[bool]
    _output_layer = "decoder"
    _gains_edge_types = True
    _sheaf_parts: ClassVar[tuple[str, ...]] = ("map_generator",)
    _map_parts: ClassVar[tuple[str, ...]] = ("map_generator", "weight_generator")

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        num_layers: int,
        layer: Callable[[int], SheafConv],
        *,
        input_dropout: float,
        dropout: float,
        normalize_output: bool,
        jknet: bool = False,
        second_linear: bool = False,
        learn_alpha: bool = True,
    ) -> None:
        super().__init__()
        check_counts(in_channels=in_channels, out_channels=out_channels, num_layers=num_layers)
        check_probability("input_dropout", input_dropout)
        check_probability("dropout", dropout)
        check_flags(normalize_output=normalize_output, jknet=jknet)
        check_flags(second_linear=second_linear, learn_alpha=learn_alpha)
        layers = [layer(position) for position in range(num_layers)]
        self.in_channels = in_channels
        self.out_channels = out_channels
        self.num_layers = num_layers
        self.stalk_dim = layers[0].stalk_dim
        self.hidden_dim = layers[0].in_channels
        self.normalize_output = normalize_output
        self.jknet = jknet

        channels = layers[0].context_dim
        self.encoder = nn.Linear(in_channels, channels)
        self.encoder2 = nn.Linear(channels, channels) if second_linear else None
        self.layers: Any = nn.ModuleList(layers)
        self.decoder = nn.Linear(channels * (num_layers if jknet else 1), out_channels)
        self.input_dropout_layer: nn.Module = Dropout(input_dropout)
        self.dropout_layer = Dropout(dropout)
        if not learn_alpha:
            for conv in self.layers:
                conv.alpha.requires_grad_(False)

    @classmethod
    def _from_sizes(
        cls, input_dim: int, hidden_dim: int, output_dim: int, num_stalks: int, **options: Any
    ) -> "FamilyModel":
        """`hidden_dim` is d · f there, and f in these classes."""
        if clashes := sorted(options.keys() & SIZES):
            problem = f"{clashes[0]} follows from the data, hidden and stalks; set those"
            raise ValueError(f"{cls.__name__}'s {problem}")
        check_options(cls.__name__, options, inspect.signature(cls).parameters)
        f = stalk_width("hidden_dim", hidden_dim, num_stalks)
        build: Callable[..., FamilyModel] = cls
        return build(input_dim, output_dim, num_stalks, f, **options)

    def reset_parameters(self) -> None:
        """Gives all weights new start values."""
        reset_parts(self)

    def forward(
        self, x: Tensor, edge_index: Tensor | ops.Graph, *, edge_type: Tensor | None = None
    ) -> Tensor:
        """Features [N, in_channels], dense or sparse, to logits [N, out_channels].

        `edge_type` is for a model that `create_model` has built with `num_edge_types`.
        """
        graph = typed_graph(self._graph(x, edge_index), edge_type, self.num_edge_types)
        return self._decode(self._diffuse(self._encode(x), graph))

    def _graph(self, x: Tensor, edge_index: Tensor | ops.Graph) -> ops.Graph:
        """Checks a call's arguments, and builds the `Graph` once for all layers."""
        self._check_features(x)
        return unweighted_graph(self, x, edge_index)

    def _check_features(self, x: Tensor) -> None:
        check_tensor("x", x, "N", self.in_channels, sparse=True)
        check_fits("x", x, "the model", self.encoder)

    def _encode(self, x: Tensor) -> Tensor:
        """The first state, [N, stalks, f]."""
        dropout = self.input_dropout_layer
        if isinstance(dropout, nn.Dropout):
            flat = ops.encode(self.encoder, x, dropout.p if dropout.training else 0.0)
        else:
            flat = self.encoder(dropout(x.to_dense()))
        if self._has_elu:
            flat = self.dropout_layer(F.elu(flat))
        if self.encoder2 is not None:
            flat = self.encoder2(flat)
        state = flat.unflatten(1, (flat.shape[1] // self.hidden_dim, self.hidden_dim))
        note_state(state)
        return state

    def _diffuse(self, state: Tensor, graph: ops.Graph) -> Iterator[Tensor]:
        """Yields each layer's output."""
        for position, layer in enumerate(self.layers):
            state = layer(self._context(state, position), state, graph)
            yield state

    def _context(self, state: Tensor, position: int) -> Tensor:
        """u, the flat state from which the layer at that position builds its maps."""
        flat = state.flatten(1)
        return flat if self._has_elu and position == 0 else self.dropout_layer(flat)

    def _decode(self, states: Iterator[Tensor]) -> Tensor:
        states = noted(states)
        if self.jknet:
            outputs = [self._normalized(state.flatten(1)) for state in states]
            return self.decoder(self._joined(outputs))
        for state in states:  # each is let go as the next comes
            flat = state.flatten(1)
        return self.decoder(self._normalized(flat))

    def _joined(self, outputs: list[Tensor]) -> Tensor:
        """What the decoder sees with `jknet`."""
        return self._normalized(torch.cat(outputs, dim=1))

    def _normalized(self, flat: Tensor) -> Tensor:
        """With `normalize_output` it is `F.normalize`, whose own backward pass takes far longer."""
        if not self.normalize_output:
            return flat
        wide = cast(flat, sum_type(flat.dtype))
        factors = 1 / torch.linalg.vector_norm(wide, dim=1, keepdim=True).clamp(min=LEAST_NORM)
        return cast(times(factors, wide.unsqueeze(1)).squeeze(1), flat.dtype)

    def _use_edge_types(self, count: int) -> None:
        self.num_edge_types = count
        for layer in self.layers:
            layer._use_edge_types(count)

    def _use_identity_maps(self) -> None:
        for layer in self.layers:
            layer._has_identity_maps = True
