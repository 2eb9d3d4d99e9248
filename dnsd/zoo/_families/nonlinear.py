"""*Sheaf Diffusion Goes Nonlinear* (Zaghen et al., 2024)."""

import enum

import torch
from torch import Tensor, nn

from ... import ops
from ..._checks import check_choice, check_count, check_flags
from ..._tensors import cast, sum_type
from .frame import FamilyModel
from .layer import DiffusionConv, checked_number, parameter
from .sheaves import (
    CLAMP_VAL,
    Choices,
    Generator,
    MapKind,
    Sheaf,
    chosen,
    gate_generator,
    on_whole_pair,
    pair_width,
    warn_ignored,
)

FIRST_ALPHA_GATE = -2.0


class NLSDVariant(Choices):
    """The maps of an `NLSDModel`, as in `NSDVariant`."""

    DIAGONAL = enum.auto()
    GENERAL = enum.auto()
    ORTHOGONAL = enum.auto()
    LOW_RANK = enum.auto()


class NLSDNonlinearity(Choices):
    """Φ, the function on the edges of an `NLSDModel`."""

    IDENTITY = enum.auto()
    MLP = enum.auto()
    SCALAR_THRESHOLD = enum.auto()
    EDGE_THRESHOLD = enum.auto()


class Nonlinearity(nn.Module):
    """Holds Φ's weights, and gives it as an operator's `edge_function`. This one is Φ(y) = y."""

    def function(self, u: Tensor, graph: ops.Graph) -> ops.Threshold | nn.Module | None:
        return None


class EdgeMLP(Nonlinearity):
    """Linear layers without bias on the flat message, each followed by ReLU."""

    def __init__(self, channels: int, layers: int) -> None:
        super().__init__()
        self.mlp = nn.Sequential()
        for _ in range(layers):
            self.mlp.extend([nn.Linear(channels, channels, bias=False), nn.ReLU()])

    def function(self, u: Tensor, graph: ops.Graph) -> nn.Module:
        return self.mlp


class ScalarThreshold(Nonlinearity):
    """τ = |t|, for all edges."""

    def __init__(self, start: float, wave: bool) -> None:
        super().__init__()
        self._start = start
        self._wave = wave
        self.threshold = parameter()

    def reset_parameters(self) -> None:
        nn.init.constant_(self.threshold, self._start)

    def function(self, u: Tensor, graph: ops.Graph) -> ops.Threshold:
        return ops.Threshold(self.threshold.abs(), self._wave)


class EdgeThreshold(Nonlinearity):
    """τ_e = |t · |u_i - u_j||"""

    def __init__(self, channels: int, wave: bool) -> None:
        super().__init__()
        self._wave = wave
        self.threshold = nn.Linear(channels, 1, bias=False)

    def function(self, u: Tensor, graph: ops.Graph) -> ops.Threshold:
        u = cast(u, sum_type(u.dtype))
        signed = ops.edge_distance(u, graph, cast(self.threshold.weight[0], u.dtype))
        return ops.Threshold(signed.abs(), self._wave)


class NLSDConv(DiffusionConv):
    """NSD's layer with a function Φ on each edge's difference. No block is clamped::

        y_e = A S_i Z_i - B S_j Z_j
        X_i' = (1 + tanh eps) X_i - (1 + tanh alpha_gate) alpha · ELU(S_i Σ_e Aᵀ Φ(y_e))

    Args:
        psi: a threshold multiplies by its gate (`"linear"`), or by a wave (`"cos"`); see
            `ops.Threshold`.
        init_threshold: the start value of a scalar threshold.
        per_stalk_alpha: learn `alpha_gate`; by default, only with a threshold.
    """

    def __init__(
        self,
        stalk_dim: int,
        in_channels: int,
        *,
        variant: NLSDVariant | str = NLSDVariant.ORTHOGONAL,
        nonlinearity: NLSDNonlinearity | str = NLSDNonlinearity.MLP,
        psi: str = "linear",
        num_mlp_layers: int = 2,
        init_threshold: float = 1.0,
        alpha: float = 1.0,
        add_self_loops: bool = False,
        orth_strategy: str = "cayley",
        clamp_val: float = CLAMP_VAL,
        rank: int = 1,
        add_eps: bool = True,
        per_stalk_alpha: bool | None = None,
        dropout: float = 0.0,
        sparse_learner: bool = False,
        use_edge_weights: bool = False,
    ) -> None:
        super().__init__(
            stalk_dim,
            in_channels,
            alpha=alpha,
            add_eps=add_eps,
            dropout=dropout,
            add_self_loops=add_self_loops,
        )
        self.variant = chosen("variant", variant, NLSDVariant)
        self._kind = MapKind.of(
            self.variant, stalk_dim, orth_strategy, rank, clamp_val, use_edge_weights
        )
        inputs = pair_width(self.context_dim, in_channels, sparse_learner)
        self.map_generator = nn.Sequential(Generator(inputs, self._kind.width, bias=False))
        self.weight_generator = gate_generator(self._kind, self.context_dim)
        form = chosen("nonlinearity", nonlinearity, NLSDNonlinearity)
        self.nonlinearity = _nonlinearity(
            form, self.context_dim, psi, num_mlp_layers, init_threshold
        )
        if per_stalk_alpha is None:
            per_stalk_alpha = isinstance(self.nonlinearity, (ScalarThreshold, EdgeThreshold))
        check_flags(per_stalk_alpha=per_stalk_alpha)
        self.alpha_gate = parameter(stalk_dim) if per_stalk_alpha else None
        self.reset_parameters()

    def _start(self) -> None:
        super()._start()
        if self.alpha_gate is not None:
            self.alpha_gate.fill_(FIRST_ALPHA_GATE)

    def forward(self, x_feat: Tensor, x_stalk: Tensor, edge_index: Tensor | ops.Graph) -> Tensor:
        """x_feat [N, d · f] and x_stalk [N, d, f] to [N, d, f]."""
        graph = self._graph(x_stalk, edge_index)
        self._check_features(x_feat, graph)
        weight = on_whole_pair(self.map_generator[0].weight, self.context_dim)  # type: ignore[arg-type]
        if self.weight_generator is not None:
            weight = torch.cat([weight, self.weight_generator.weight])
        of_types = getattr(self.map_generator[0], "of_types", None)
        sheaf = Sheaf(weight, None, self._kind.maps, type_weight=of_types)
        function = self.nonlinearity.function(x_feat, graph)
        return self._step(x_stalk, graph, x_feat, sheaf, edge_function=function)

    def _step_size(self) -> Tensor:
        return self.alpha if self.alpha_gate is None else (1 + self.alpha_gate.tanh()) * self.alpha


def _nonlinearity(
    form: NLSDNonlinearity, channels: int, psi: str, layers: int, threshold: float
) -> Nonlinearity:
    check_choice("psi", psi, ("linear", "cos"))
    check_count("num_mlp_layers", layers)
    threshold = checked_number("init_threshold", threshold)
    warn_ignored(
        form,
        psi=psi != "linear" and form in (NLSDNonlinearity.IDENTITY, NLSDNonlinearity.MLP),
        num_mlp_layers=layers != 2 and form is not NLSDNonlinearity.MLP,
        init_threshold=threshold != 1 and form is not NLSDNonlinearity.SCALAR_THRESHOLD,
    )
    if form is NLSDNonlinearity.MLP:
        return EdgeMLP(channels, layers)
    if form is NLSDNonlinearity.SCALAR_THRESHOLD:
        return ScalarThreshold(threshold, wave=psi == "cos")
    if form is NLSDNonlinearity.EDGE_THRESHOLD:
        return EdgeThreshold(channels, wave=psi == "cos")
    return Nonlinearity()


class NLSDModel(FamilyModel):
    """`NLSDConv` layers in the ELU frame of `FamilyModel`."""

    _has_elu = True

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        stalk_dim: int = 4,
        hidden_dim: int = 16,
        num_layers: int = 2,
        variant: NLSDVariant | str = NLSDVariant.ORTHOGONAL,
        nonlinearity: NLSDNonlinearity | str = NLSDNonlinearity.MLP,
        psi: str = "linear",
        num_mlp_layers: int = 2,
        init_threshold: float = 1.0,
        alpha: float = 1.0,
        add_self_loops: bool = False,
        orth_strategy: str = "cayley",
        clamp_val: float = CLAMP_VAL,
        rank: int = 1,
        add_eps: bool = True,
        per_stalk_alpha: bool | None = None,
        input_dropout: float = 0.0,
        dropout: float = 0.0,
        normalize_output: bool = False,
        jknet: bool = False,
        sparse_learner: bool = False,
        second_linear: bool = False,
        use_edge_weights: bool = False,
        learn_alpha: bool = True,
    ) -> None:
        def layer(_: int) -> NLSDConv:
            return NLSDConv(
                stalk_dim,
                hidden_dim,
                variant=variant,
                nonlinearity=nonlinearity,
                psi=psi,
                num_mlp_layers=num_mlp_layers,
                init_threshold=init_threshold,
                alpha=alpha,
                add_self_loops=add_self_loops,
                orth_strategy=orth_strategy,
                clamp_val=clamp_val,
                rank=rank,
                add_eps=add_eps,
                per_stalk_alpha=per_stalk_alpha,
                dropout=dropout,
                sparse_learner=sparse_learner,
                use_edge_weights=use_edge_weights,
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
            second_linear=second_linear,
            learn_alpha=learn_alpha,
        )
        self.variant = self.layers[0].variant
