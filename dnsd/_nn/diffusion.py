"""The parts of one DNSD layer, named as in published checkpoints."""

import dataclasses
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from .. import ops
from .._bipartite import Bipartite
from .._checks import check_choice, check_count, check_flags, check_options, check_probability
from .._edge_types import new_type_weight, reset_type_weight, terms_of_edges, with_type_columns
from .._parts import is_plain, reset_parts
from .._tensors import SATURATED, pairs, square, sum_type
from .inputs import chosen_attr, edge_mask_holder, edge_terms

ORTHOGONAL_FAMILIES = {
    "qr": "qr",
    "cayley": "raw_cayley",
    "matrix_exp": "matrix_exp",
    "householder": "raw_householder",
    "householder_native": "raw_householder",
}
ALIASES = {"directional": "adj", "use_stalk_gate": "gate"}
# With these start values AᵀB is near -0.8 I and the gate near 0.9, so a layer begins as
# X / 2 plus 0.7 times the neighbours' normalised sum, much like a GCN's.
WARM_MAP_BIAS, WARM_GATE_BIAS, WARM_EPS = 1.5, 2.0, -0.5


@dataclasses.dataclass(frozen=True)
class Options:
    """What a DNSD layer computes. `DNSDConv` documents each field."""

    map_type: str = "full"
    adj: bool = False
    odd: bool = False
    gate: bool = False
    ortho_method: str = "qr"
    layer_norm_mode: str | None = "embedding"
    stalk_dropout: float = 0.0
    use_diff_mlp: bool = False
    freeze_restriction_maps: bool = False
    as_printed: bool = False
    edge_dim: int | None = None
    warm_start: bool = False
    num_edge_types: int | None = None

    def __post_init__(self) -> None:
        check_choice("map_type", self.map_type, ("diagonal", "full", "orthogonal"))
        check_choice("ortho_method", self.ortho_method, ORTHOGONAL_FAMILIES)
        check_choice("layer_norm_mode", self.layer_norm_mode, ("embedding", "stalk", None))
        check_probability("stalk_dropout", self.stalk_dropout)
        if self.edge_dim is not None:
            check_count("edge_dim", self.edge_dim)
        if self.num_edge_types is not None:
            check_count("num_edge_types", self.num_edge_types)
        flags = [field.name for field in dataclasses.fields(self) if field.type is bool]
        check_flags(**{name: getattr(self, name) for name in flags})
        if self.warm_start and (self.map_type == "orthogonal" or not self.adj):
            raise ValueError("warm_start needs adj, and diagonal or full maps")

    @classmethod
    def parse(cls, owner: str, **given: Any) -> "Options":
        """Reads a user's keywords. A flag is on if it is on under either of its names."""
        check_options(owner, given, OPTION_NAMES)
        for alias, name in ALIASES.items():
            value = given.pop(alias, None)
            if value is not None:
                check_flags(**{alias: value})
                given[name] = given.get(name) or value
        if given.get("as_printed"):
            given.setdefault("layer_norm_mode", "stalk")
        if given.get("layer_norm_mode") is False:
            given["layer_norm_mode"] = None
        return cls(**given)

    @property
    def family(self) -> str:
        """The name of the maps' family in `dnsd.ops`."""
        orthogonal = self.map_type == "orthogonal"
        return ORTHOGONAL_FAMILIES[self.ortho_method] if orthogonal else self.map_type


OPTION_NAMES = (*(field.name for field in dataclasses.fields(Options)), *ALIASES)


class Builder(nn.Module):
    """The linear part of a restriction map: [h_i ; h_j] to raw values.

    Args:
        sign: with `warm_start`, the map starts near this multiple of the identity.
    """

    _start_bias: list[float] | None = None

    def __init__(
        self, d: int, f: int, options: Options, gain: float = 2**-0.5, sign: int = 1
    ) -> None:
        super().__init__()
        self.gain = gain
        self.lin = nn.Linear(2 * d * f, ops.Maps(options.family).width(d))
        if options.warm_start:
            diagonal_step = 1 if options.map_type == "diagonal" else d + 1
            self._start_bias = [0.0] * self.lin.out_features
            self._start_bias[::diagonal_step] = [sign * WARM_MAP_BIAS] * d
        self._adjust_start_values()
        self.requires_grad_(not options.freeze_restriction_maps)

    def reset_parameters(self) -> None:
        reset_parts(self)
        self._adjust_start_values()

    def forward(self, pair: Tensor) -> Tensor:
        return self.lin(pair)

    @torch.no_grad()
    def _adjust_start_values(self) -> None:
        for parameter in self.lin.parameters():
            parameter.mul_(self.gain)
        if self._start_bias is not None:
            self.lin.bias.copy_(self.lin.bias.new_tensor(self._start_bias))


def make_norm(d: int, f: int, options: Options) -> nn.LayerNorm | None:
    """The norm that `layer_norm_mode` asks for."""
    if options.layer_norm_mode is None:
        return None
    return nn.LayerNorm(f if options.layer_norm_mode == "stalk" else d * f)


class LayerParts(NamedTuple):
    """The parts of a layer that its owner holds, as in published checkpoints."""

    source_builder: nn.Module
    target_builder: nn.Module
    norm: nn.Module | None


class Diffusion(nn.Module):
    """One step of diffusion. Its builders and norm are held by its owner, as in checkpoints."""

    def __init__(self, d: int, f: int, options: Options, builders: int = 2) -> None:
        super().__init__()
        self.options = options
        self.W1 = nn.Parameter(torch.empty(d, d))
        self.W2 = nn.Parameter(torch.empty(f, f))
        self.eps = nn.Parameter(torch.empty(1 if options.as_printed else d))
        self.gate_lin = nn.Linear(2 * f, 1) if options.gate else None
        self.diff_mlp = None
        if options.use_diff_mlp:
            c = d * f
            self.diff_mlp = nn.Sequential(nn.Linear(c, c), nn.LeakyReLU(0.01), nn.Linear(c, c))
        width = ops.Maps(options.family).width(d)
        if options.num_edge_types is not None:
            shape = builders, width, options.num_edge_types
            self.type_weight = new_type_weight(*shape, like=self.W1)
            self.type_weight.requires_grad_(not options.freeze_restriction_maps)
        if options.edge_dim is not None:
            self.edge_lins = nn.ModuleList(
                nn.Linear(options.edge_dim, width, bias=False) for _ in range(builders)
            )
            self.edge_lins.requires_grad_(not options.freeze_restriction_maps)
        self._mask = edge_mask_holder()
        self.reset_parameters()

    @torch.no_grad()
    def reset_parameters(self) -> None:
        for weight in (self.W1, self.W2):
            weight.normal_(std=0.01).diagonal().add_(1)
        self.eps.fill_(WARM_EPS if self.options.warm_start else 0)
        if self.gate_lin is not None:
            for parameter in self.gate_lin.parameters():
                parameter.zero_()
            if self.options.warm_start:
                self.gate_lin.bias.fill_(WARM_GATE_BIAS)
        if self.diff_mlp is not None:
            reset_parts(self.diff_mlp)
        if self.options.edge_dim is not None:
            reset_parts(self.edge_lins)
        if self.options.num_edge_types is not None:
            reset_type_weight(self.type_weight)

    def use_identity_maps(self, parts: LayerParts) -> None:
        """Makes the maps diagonal, and fixes all that builds them so that they are I."""
        self.options = dataclasses.replace(self.options, map_type="diagonal")
        if self.options.warm_start:  # whose AᵀB was negative, so that the layer starts as a GCN
            self.W1.detach().neg_()
        builders = parts.source_builder, parts.target_builder
        for linear in (
            *(b.get_submodule("lin") for b in builders),
            *getattr(self, "edge_lins", ()),
        ):
            assert isinstance(linear, nn.Linear)
            linear.out_features = self.W1.shape[0]
            weight = self.W1.new_zeros(linear.out_features, linear.in_features)
            linear.weight = nn.Parameter(weight, requires_grad=False)
            if linear.bias is not None:
                bias = weight.new_full((linear.out_features,), SATURATED)
                linear.bias = nn.Parameter(bias, requires_grad=False)
        if self.options.num_edge_types is not None:
            shape = len(self.type_weight), self.W1.shape[0], self.options.num_edge_types
            self.type_weight = new_type_weight(*shape, like=self.W1)
            self.type_weight.requires_grad_(False)

    def maps_of(
        self,
        x: Tensor,
        graph: ops.Graph,
        edges: Tensor | None,
        edge_attr: Tensor | None,
        flow: str,
        parts: LayerParts,
    ) -> tuple[Tensor, Tensor]:
        """A and B, [n, d, d], for those edges (or all) and the state x [N, d, f]."""
        receivers, senders = ops.edge_ends(graph, x, edges, flow=flow)
        both_ends = pairs(x.flatten(1), receivers, senders)

        def build(builder: nn.Module, side: int) -> Tensor:
            raw = builder(both_ends).to(sum_type(x.dtype))
            if edge_attr is not None:
                raw = raw + self.edge_lins[side](chosen_attr(edge_attr, graph, edges))
            if graph.edge_type is not None:
                raw = raw + terms_of_edges(graph, self.type_weight[side], edges)
            return square(ops.Maps(self.options.family).build(raw, x.shape[1])).to(x.dtype)

        # With one builder for both maps, the first of `edge_lins` is also the last.
        return build(parts.source_builder, 0), build(parts.target_builder, -1)

    def forward(
        self,
        x: Tensor | tuple[Tensor, Tensor],
        graph: ops.Graph | Bipartite,
        edge_weight: Tensor | None,
        flow: str,
        parts: LayerParts,
        edge_attr: Tensor | None = None,
        edge_type: Tensor | None = None,
    ) -> Tensor:
        """The next state, from the state [N, d, f] or from the two of a bipartite graph."""
        options = self.options
        source_builder, target_builder, norm = parts
        edge_linear = None
        if edge_attr is not None:
            edge_attr, linears = edge_terms(list(self.edge_lins), edge_attr)
            edge_linear = linears[0], linears[-1]
        if edge_type is not None:
            of_a, of_b = edge_linear or (None, None)
            of_types = self.type_weight.unbind()
            edge_linear = (
                with_type_columns(of_a, of_types[0]),
                with_type_columns(of_b, of_types[-1]),
            )
        return ops.dnsd_layer(
            x,
            graph,
            _fusable(source_builder),
            _fusable(target_builder),
            self.W1,
            self.W2,
            self.eps.expand(self.W1.shape[0]) if options.as_printed else self.eps,
            maps=options.family,
            laplacian=not options.adj,
            odd=bool(options.odd),
            as_printed=bool(options.as_printed),
            gate=self.gate_lin,
            mlp=self.diff_mlp,
            norm=norm,
            norm_stalks=options.layer_norm_mode == "stalk",
            stalk_dropout=options.stalk_dropout if self.training else 0.0,
            edge_weight=self._mask.weights(edge_weight, graph.num_edges),
            edge_attr=edge_attr,
            edge_linear=edge_linear,
            edge_type=edge_type,
            flow=flow,
        )


def _fusable(builder: nn.Module) -> nn.Module:
    """The builder's `Linear`, which the op can fuse, unless the builder itself must be called."""
    return builder.lin if is_plain(builder, Builder) else builder
