"""The parts of one DNSD layer, named as in published checkpoints."""

import dataclasses
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .._backends import reference
from .._backends.interface import (
    ADJACENCY,
    LAPLACIAN,
    Flow,
    Maps,
    UpdateForm,
    UpdateWeights,
    sum_type,
)
from .._backends.maps import FAMILIES, build_square
from .._checks import check_choice, check_count, check_flag, check_options, check_probability
from .._ops.diffuse import Builders, diffuse
from .inputs import edge_mask_holder

ORTHOGONAL_FAMILIES = {
    "qr": "qr",
    "cayley": "raw_cayley",
    "matrix_exp": "matrix_exp",
    "householder": "raw_householder",
    "householder_native": "raw_householder",
}
ALIASES = {"directional": "adj", "use_stalk_gate": "gate"}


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

    def __post_init__(self) -> None:
        check_choice("map_type", self.map_type, ("diagonal", "full", "orthogonal"))
        check_choice("ortho_method", self.ortho_method, ORTHOGONAL_FAMILIES)
        check_choice("layer_norm_mode", self.layer_norm_mode, ("embedding", "stalk", None))
        check_probability("stalk_dropout", self.stalk_dropout)
        for field in dataclasses.fields(self):
            if field.type is bool:
                check_flag(field.name, getattr(self, field.name))

    @classmethod
    def parse(cls, owner: str, **given: Any) -> "Options":
        """From a user's keywords. A flag is on if it is on under either of its names."""
        check_options(owner, given, OPTION_NAMES)
        for alias, name in ALIASES.items():
            value = given.pop(alias, None)
            if value is not None:
                check_flag(alias, value)
                given[name] = given.get(name) or value
        if given.get("as_printed"):
            given.setdefault("layer_norm_mode", "stalk")
        if given.get("layer_norm_mode") is False:
            given["layer_norm_mode"] = None
        return cls(**given)

    @property
    def family(self) -> str:
        orthogonal = self.map_type == "orthogonal"
        return ORTHOGONAL_FAMILIES[self.ortho_method] if orthogonal else self.map_type


OPTION_NAMES = (*(field.name for field in dataclasses.fields(Options)), *ALIASES)


def stalk_width(name: str, channels: int, num_stalks: int) -> int:
    check_count(name, channels)
    check_count("num_stalks", num_stalks)
    if channels % num_stalks:
        raise ValueError(f"{name} ({channels}) must be divisible by num_stalks ({num_stalks})")
    return channels // num_stalks


class Builder(nn.Module):
    """The linear part of a restriction map: [h_i ; h_j] to raw values."""

    def __init__(self, d: int, f: int, options: Options, gain: float = 2**-0.5) -> None:
        super().__init__()
        self.gain = gain
        self.lin = nn.Linear(2 * d * f, FAMILIES[options.family].width(d))
        self._apply_gain()
        self.requires_grad_(not options.freeze_restriction_maps)

    def reset_parameters(self) -> None:
        self.lin.reset_parameters()
        self._apply_gain()

    @torch.no_grad()
    def _apply_gain(self) -> None:
        for parameter in self.lin.parameters():
            parameter.mul_(self.gain)


def both(source: Builder, target: Builder) -> Builders:
    a, b = source.lin, target.lin
    # The compiler cannot trace a Function that is given one tensor twice.
    second = (b.weight.clone(), b.bias.clone()) if a is b else (b.weight, b.bias)
    return Builders(a.weight, a.bias, *second)


def make_norm(d: int, f: int, options: Options) -> nn.LayerNorm | None:
    if options.layer_norm_mode is None:
        return None
    return nn.LayerNorm(f if options.layer_norm_mode == "stalk" else d * f)


class Diffusion(nn.Module):
    """One step of diffusion. Its builders and norm are held by its owner, as in checkpoints."""

    def __init__(self, d: int, f: int, options: Options) -> None:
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
        self._mask: Any = edge_mask_holder()
        self.reset_parameters()

    @torch.no_grad()
    def reset_parameters(self) -> None:
        for weight in (self.W1, self.W2):
            weight.normal_(std=0.01).diagonal().add_(1)
        self.eps.zero_()
        if self.gate_lin is not None:
            self.gate_lin.weight.zero_()
            self.gate_lin.bias.zero_()
        for layer in self.diff_mlp or ():
            if isinstance(layer, nn.Linear):
                layer.reset_parameters()

    def forward(
        self,
        x: Tensor,
        flow: Flow,
        scale: Tensor,
        builders: Builders,
        norm: nn.LayerNorm | None,
        edge_weight: Tensor | None = None,
    ) -> Tensor:
        """x is [N, d, f]; the result has a row for each receiver."""
        options, gate = self.options, self.gate_lin
        terms = ADJACENCY if options.adj else LAPLACIAN
        edge_weight = self._mask.weights(edge_weight, flow.by_receiver.other.shape[0])
        keep = None
        if self.training and options.stalk_dropout > 0:
            keep = F.dropout(
                self.W1.new_ones(flow.by_receiver.size, x.shape[1]), options.stalk_dropout
            )
        weights = UpdateWeights(
            self.W1,
            self.W2,
            self.eps.expand(x.shape[1]) if options.as_printed else self.eps,
            None if gate is None else gate.weight,
            None if gate is None else gate.bias,
            None if norm is None else norm.weight,
            None if norm is None else norm.bias,
        )
        mode = options.layer_norm_mode or "none"
        form = UpdateForm(bool(options.odd), bool(options.as_printed), mode)
        rest = (scale, edge_weight, keep, self._mlp_weights())
        return diffuse(x, builders, weights, flow, options.family, terms, form, *rest)

    def _mlp_weights(self) -> list[Tensor]:
        if self.diff_mlp is None:
            return []
        net: Any = self.diff_mlp
        return [net[0].weight, net[0].bias, net[2].weight, net[2].bias]

    def maps(self, x: Tensor, builders: Builders, i: Tensor, j: Tensor) -> tuple[Tensor, Tensor]:
        """A and B, [n, d, d], for edges from j to i."""
        parts = reference.edge_raw(builders.raw(x, builders.weight()).to(sum_type(x.dtype)), i, j)
        a, b = (build_square(part, x.shape[1], Maps(self.options.family)) for part in parts)
        return a.to(x.dtype), b.to(x.dtype)
