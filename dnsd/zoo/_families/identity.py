"""The identity sheaf, which Hernandez Caralt et al. hold against learned ones."""

from collections.abc import Iterator

from torch import Tensor

from ... import ops
from .frame import FamilyModel
from .layer import DiffusionConv


class IdentitySheafConv(DiffusionConv):
    """NSD's step with A = B = I, so that S_i = (1 + the edges into i)^(-1/2)."""

    def __init__(
        self,
        stalk_dim: int,
        in_channels: int,
        *,
        alpha: float = 1.0,
        add_self_loops: bool = False,
        add_eps: bool = True,
        dropout: float = 0.0,
        add_lp: bool = False,
        add_hp: bool = False,
    ) -> None:
        super().__init__(
            stalk_dim,
            in_channels,
            alpha=alpha,
            add_self_loops=add_self_loops,
            add_eps=add_eps,
            dropout=dropout,
            add_lp=add_lp,
            add_hp=add_hp,
        )
        self.reset_parameters()

    def forward(
        self, x_feat: Tensor | None, x_stalk: Tensor, edge_index: Tensor | ops.Graph
    ) -> Tensor:
        """x_stalk [N, d', f] to [N, d', f]. It builds no maps, so x_feat is unused."""
        return self._identity_step(x_stalk, self._graph(x_stalk, edge_index))


class IdentitySheafModel(FamilyModel):
    """`IdentitySheafConv` layers in the ELU frame of `FamilyModel`."""

    supports_edge_type = False
    _has_elu = True
    _sheaf_parts = ()
    _map_parts = ()
    _fixed_maps = "identity"

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        stalk_dim: int = 4,
        hidden_dim: int = 16,
        num_layers: int = 2,
        alpha: float = 1.0,
        add_self_loops: bool = False,
        add_eps: bool = True,
        input_dropout: float = 0.0,
        dropout: float = 0.0,
        normalize_output: bool = False,
        jknet: bool = False,
        add_lp: bool = False,
        add_hp: bool = False,
        second_linear: bool = False,
        learn_alpha: bool = True,
    ) -> None:
        def layer(_: int) -> IdentitySheafConv:
            return IdentitySheafConv(
                stalk_dim,
                hidden_dim,
                alpha=alpha,
                add_self_loops=add_self_loops,
                add_eps=add_eps,
                dropout=dropout,
                add_lp=add_lp,
                add_hp=add_hp,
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

    def _diffuse(self, state: Tensor, graph: ops.Graph) -> Iterator[Tensor]:
        for layer in self.layers:
            state = layer(None, state, graph)
            yield state
