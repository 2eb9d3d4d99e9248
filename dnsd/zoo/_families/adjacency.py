"""The sheaf adjacency, after *Deep Neural Sheaf Diffusion* (Bourgerie, Girdzijauskas and Fodor)."""

import enum

from torch import Tensor

from ... import ops
from .frame import FamilyModel
from .layer import DiffusionConv
from .sheaves import Choices, MapKind, MapMLP, chosen, gate_generator, pair_width


class SheafAdjVariant(Choices):
    """The maps of a `SheafAdjModel`, as in `NSDVariant`."""

    DIAGONAL = enum.auto()
    GENERAL = enum.auto()
    ORTHOGONAL = enum.auto()
    GENERAL_ATTENTION = enum.auto()
    ORTHOGONAL_ATTENTION = enum.auto()
    LOW_RANK = enum.auto()


class SheafAdjConv(DiffusionConv):
    """With A = map(MLP [u_i ; u_j]), B = map(MLP [u_j ; u_i]) and NSD's S and Z::

    X_i' = (1 + tanh eps) X_i + alpha · ELU(Σ_e S_i Aᵀ B S_j Z_j)
    """

    def __init__(
        self,
        stalk_dim: int,
        in_channels: int,
        *,
        variant: SheafAdjVariant | str = SheafAdjVariant.GENERAL,
        alpha: float = 1.0,
        add_self_loops: bool = False,
        orth_strategy: str = "cayley",
        rank: int = 1,
        add_eps: bool = False,
        add_lp: bool = False,
        add_hp: bool = False,
        sparse_learner: bool = False,
        use_edge_weights: bool = False,
    ) -> None:
        super().__init__(
            stalk_dim,
            in_channels,
            alpha=alpha,
            add_eps=add_eps,
            add_self_loops=add_self_loops,
            add_lp=add_lp,
            add_hp=add_hp,
        )
        self.variant = chosen("variant", variant, SheafAdjVariant)
        self._kind = MapKind.of(
            self.variant, stalk_dim, orth_strategy, rank, use_edge_weights=use_edge_weights
        )
        inputs = pair_width(self.context_dim, in_channels, sparse_learner)
        self.map_generator = MapMLP(inputs, in_channels, self._kind.width)
        self.weight_generator = gate_generator(self._kind, self.context_dim)
        self.reset_parameters()

    def forward(self, x_feat: Tensor, x_stalk: Tensor, edge_index: Tensor | ops.Graph) -> Tensor:
        """x_feat [N, d' · f] and x_stalk [N, d', f] to [N, d', f]."""
        graph = self._graph(x_stalk, edge_index)
        self._check_features(x_feat, graph)
        sheaf = self.map_generator.sheaf(self._kind, self.context_dim, self.weight_generator)
        return self._step(x_stalk, graph, x_feat, sheaf, laplacian=False)

    def _step_size(self) -> Tensor:
        """NSD's step subtracts."""
        return -self.alpha


class SheafAdjModel(FamilyModel):
    """`SheafAdjConv` layers in the plain frame of `FamilyModel`."""

    _has_elu = False

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        stalk_dim: int = 4,
        hidden_dim: int = 16,
        num_layers: int = 2,
        variant: SheafAdjVariant | str = SheafAdjVariant.GENERAL,
        alpha: float = 1.0,
        add_self_loops: bool = False,
        orth_strategy: str = "cayley",
        rank: int = 1,
        add_eps: bool = False,
        input_dropout: float = 0.0,
        dropout: float = 0.0,
        normalize_output: bool = True,
        jknet: bool = False,
        add_lp: bool = False,
        add_hp: bool = False,
        sparse_learner: bool = False,
        second_linear: bool = False,
        use_edge_weights: bool = False,
        learn_alpha: bool = True,
    ) -> None:
        def layer(_: int) -> SheafAdjConv:
            return SheafAdjConv(
                stalk_dim,
                hidden_dim,
                variant=variant,
                alpha=alpha,
                add_self_loops=add_self_loops,
                orth_strategy=orth_strategy,
                rank=rank,
                add_eps=add_eps,
                add_lp=add_lp,
                add_hp=add_hp,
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
