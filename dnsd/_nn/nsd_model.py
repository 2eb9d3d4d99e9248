"""`NSDModel`: a node classifier made of NSD layers."""

import enum
import inspect
import warnings
from collections.abc import Iterator
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .._checks import (
    check_choice,
    check_counts,
    check_flags,
    check_options,
    check_probability,
    stalk_width,
)
from ..ops import Maps
from . import nsd_convs
from .inputs import dropped, encode
from .stack import Edges, SheafStack


class NSDVariant(enum.Enum):
    """The kind of layer in an `NSDModel`."""

    DIAGONAL = "diagonal"
    GENERAL = "general"
    ORTHOGONAL = "orthogonal"
    GENERAL_ATTENTION = "general_attention"
    ORTHOGONAL_ATTENTION = "orthogonal_attention"
    LOW_RANK = "low_rank"

    @property
    def layer_class(self) -> type[nn.Module]:
        """The class of this variant's layers."""
        return nsd_convs.LAYERS[self.value.removesuffix("_attention")]

    @property
    def layer_kwargs(self) -> dict[str, Any]:
        """`use_attention`, where the layer has it."""
        if not self._takes("use_attention"):
            return {}
        return {"use_attention": self.value.endswith("_attention")}

    def build_kwargs(
        self, orth_strategy: str = "cayley", rank: int = 1, use_edge_weights: bool = False
    ) -> dict[str, Any]:
        """`layer_kwargs`, and whichever arguments the layer takes; `use_edge_weights` if true."""
        given: dict[str, Any] = {"orth_strategy": orth_strategy, "rank": rank}
        if use_edge_weights:
            given["use_edge_weights"] = use_edge_weights
        return self.layer_kwargs | {name: given[name] for name in given if self._takes(name)}

    def _takes(self, option: str) -> bool:
        return option in inspect.signature(self.layer_class).parameters


def _features(edges: Edges) -> dict[str, Tensor]:
    """The keyword `edge_attr`, only if there are any: a user's layer need not know it."""
    return {} if edges.attr is None else {"edge_attr": edges.attr}


def _rate_of(layer: str) -> property:
    """A property that reads and sets the rate of the model's `Dropout` of that name."""
    return property(
        lambda model: getattr(model, layer).p,
        lambda model, rate: setattr(getattr(model, layer), "p", rate),
    )


class NSDModel(SheafStack):
    """An encoder, NSD layers and a decoder, with the arguments and keys of `sheaf_mpnn`.

    **`edge_index[1]` receives**, as in PyG; the DNSD paper's models read it the other way round.
    Arguments not listed here are the layers' (see `BaseNSDConv`).

    Args:
        hidden_dim: f, the width of one stalk.
        variant: an `NSDVariant`, or its name.
        input_dropout: on the input features.
        dropout: after the encoder, inside each layer, and on what later layers build maps from.
        normalize_output: scale what the decoder sees to unit length.
        jknet: the decoder sees every layer's output.
        second_linear: a second linear layer in the encoder.
        learn_alpha: train each layer's step size.
    """

    supports_negative_weights = False
    _output_layer = "decoder"
    _input_layer = "encoder"
    _sheaf_parts = ("map_generator",)
    _map_parts = ("map_generator", "weight_generator", "edge_generator", "type_weight")
    input_dropout = _rate_of("input_dropout_layer")
    dropout = _rate_of("dropout_layer")

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        stalk_dim: int = 4,
        hidden_dim: int = 16,
        num_layers: int = 2,
        variant: NSDVariant | str = NSDVariant.GENERAL,
        alpha: float = 1.0,
        add_self_loops: bool = False,
        orth_strategy: str = "cayley",
        rank: int = 1,
        add_eps: bool = True,
        input_dropout: float = 0.0,
        dropout: float = 0.0,
        normalize_output: bool = False,
        jknet: bool = False,
        add_lp: bool = False,
        add_hp: bool = False,
        sparse_learner: bool = False,
        second_linear: bool = False,
        use_edge_weights: bool = False,
        learn_alpha: bool = True,
        edge_dim: int | None = None,
        num_edge_types: int | None = None,
    ) -> None:
        super().__init__()
        check_counts(in_channels=in_channels, out_channels=out_channels, stalk_dim=stalk_dim)
        check_counts(hidden_dim=hidden_dim, num_layers=num_layers, rank=rank)
        check_choice("orth_strategy", orth_strategy, nsd_convs.STRATEGIES)
        check_probability("input_dropout", input_dropout)
        check_probability("dropout", dropout)
        check_flags(normalize_output=normalize_output, jknet=jknet, second_linear=second_linear)
        check_flags(use_edge_weights=use_edge_weights, learn_alpha=learn_alpha)
        if not isinstance(variant, NSDVariant):
            check_choice("variant", str(variant).lower(), [known.value for known in NSDVariant])
            variant = NSDVariant(variant.lower())
        self.stalk_dim = stalk_dim
        self.hidden_dim = hidden_dim
        self.num_layers = num_layers
        self.variant = variant
        self.out_channels = out_channels
        self.rank = rank
        self.normalize_output = normalize_output
        self.jknet = jknet
        self.edge_dim = edge_dim
        self.num_edge_types = num_edge_types

        layer_options = variant.build_kwargs(orth_strategy, rank, use_edge_weights) | {
            "add_self_loops": add_self_loops,
            "add_eps": add_eps,
            "dropout": dropout,
            "add_lp": add_lp,
            "add_hp": add_hp,
            "sparse_learner": sparse_learner,
            "edge_dim": edge_dim,
            "num_edge_types": num_edge_types,
        }
        if use_edge_weights and "use_edge_weights" not in layer_options:
            warnings.warn(f"{variant} ignores use_edge_weights", stacklevel=2)

        width = (stalk_dim + bool(add_lp) + bool(add_hp)) * hidden_dim
        self.encoder = nn.Linear(in_channels, width)
        self.encoder2 = nn.Linear(width, width) if second_linear else None
        self.layers: Any = nn.ModuleList(
            variant.layer_class(stalk_dim, hidden_dim, hidden_dim, alpha, **layer_options)
            for _ in range(num_layers)
        )
        self.decoder = nn.Linear(width * (num_layers if jknet else 1), out_channels)
        for conv in self.layers:
            conv.alpha.requires_grad_(bool(learn_alpha))
        self.input_dropout_layer = nn.Dropout(input_dropout)
        self.dropout_layer = nn.Dropout(dropout)

    @classmethod
    def _from_sizes(
        cls, input_dim: int, hidden_dim: int, output_dim: int, num_stalks: int, **options: Any
    ) -> "NSDModel":
        """`hidden_dim` is d · f there, and f in this class."""
        sizes = ("in_channels", "out_channels", "stalk_dim", "hidden_dim")
        known = [name for name in inspect.signature(cls).parameters if name not in sizes]
        check_options(f"sheaf_{options['variant']}", options, known)
        f = stalk_width("hidden_dim", hidden_dim, num_stalks)
        return cls(input_dim, output_dim, num_stalks, f, **options)

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Release 1 pickled the rates as numbers, and neither `out_channels` nor `rank`."""
        super().__setstate__(state)
        if "dropout" in state:
            for name in ("input_dropout", "dropout"):
                layer = nn.Dropout(vars(self).pop(name))
                self.add_module(f"{name}_layer", layer.train(self.training))
            self.out_channels = getattr(self.decoder, "out_features", 0)
            self.rank = getattr(self.layers[0], "rank", 1)

    def _states(self, x: Tensor, edges: Edges) -> Iterator[Tensor]:
        flat = F.elu(encode(self.encoder, x, self.input_dropout_layer))
        flat = dropped(self.dropout_layer, flat)
        if self.encoder2 is not None:
            flat = self.encoder2(flat)
        state = flat.unflatten(1, (flat.shape[1] // self.hidden_dim, self.hidden_dim))
        weights = () if edges.weight is None else (edges.weight,)
        yield state
        for position, layer in enumerate(self.layers):
            context = state.flatten(1)
            if position:
                context = dropped(self.dropout_layer, context)
            state = layer(context, state, edges.graph, *weights, **_features(edges))
            yield state

    def _read_out(self, states: Iterator[Tensor]) -> Tensor:
        if self.jknet:
            layer_outputs = [state.flatten(1) for state in states][1:]
            if self.normalize_output:
                layer_outputs = [F.normalize(output) for output in layer_outputs]
            flat = torch.cat(layer_outputs, dim=1)
        else:
            for state in states:  # each is let go as the next comes
                flat = state.flatten(1)
        return self.decoder(F.normalize(flat) if self.normalize_output else flat)

    def _use_identity_maps(self) -> None:
        for conv in self.layers:
            conv._learn_maps(Maps("identity"))
            conv._clamps = False

    def _maps_of(
        self, layer: int, first: Tensor, state: Tensor, edges: Edges, chosen: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        conv = self.layers[layer]
        return conv.restriction_maps(state.flatten(1), edges.graph, chosen, **_features(edges))
