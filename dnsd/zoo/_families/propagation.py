"""Neural sheaf propagation, from *Surfing on the Neural Sheaf* (Suk et al., 2022)."""

import enum
from collections.abc import Iterator

import torch
from torch import Tensor

from ... import ops
from ..._checks import check_flags
from .frame import FamilyModel
from .layer import MixingConv, parameter
from .sheaves import Choices, MapKind, MapMLP, chosen, gate_generator, pair_width, warn_ignored


class NSPVariant(Choices):
    """The maps of an `NSPModel`, as in `NSDVariant`."""

    DIAGONAL = enum.auto()
    GENERAL = enum.auto()
    ORTHOGONAL = enum.auto()
    GENERAL_ATTENTION = enum.auto()
    ORTHOGONAL_ATTENTION = enum.auto()
    LOW_RANK = enum.auto()


def with_momentum(diffused: Tensor, x: Tensor, earlier: Tensor | None) -> Tensor:
    """A step of diffusion from X, as one of the wave equation: it gains X - X_earlier."""
    return diffused + (x if earlier is None else x - earlier)


class NSPConv(MixingConv):
    """A step of the wave equation, with the Laplacian of A = map(MLP [u_i ; u_j])::

        X_(k+1) = (2 + tanh eps_curr) X_k - (1 + tanh eps_hist) X_(k-1) - ELU(L W1 X_k W2)

    Without `add_eps`, both are 0.
    """

    def __init__(
        self,
        stalk_dim: int,
        in_channels: int,
        *,
        variant: NSPVariant | str = NSPVariant.GENERAL,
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
            stalk_dim, in_channels, add_self_loops=add_self_loops, add_lp=add_lp, add_hp=add_hp
        )
        check_flags(add_eps=add_eps, use_edge_weights=use_edge_weights)
        self.variant = chosen("variant", variant, NSPVariant)
        if self.variant is NSPVariant.ORTHOGONAL_ATTENTION:
            warn_ignored(self.variant, use_edge_weights=use_edge_weights)
            use_edge_weights = False
        self._kind = MapKind.of(
            self.variant, stalk_dim, orth_strategy, rank, use_edge_weights=use_edge_weights
        )
        inputs = pair_width(self.context_dim, in_channels, sparse_learner)
        self.map_generator = MapMLP(inputs, in_channels, self._kind.width)
        self.weight_generator = gate_generator(self._kind, self.context_dim)
        self.eps_curr = parameter(self.num_stalks) if add_eps else None
        self.eps_hist = parameter(self.num_stalks) if add_eps else None
        self.reset_parameters()

    def _start(self) -> None:
        super()._start()
        for eps in (self.eps_curr, self.eps_hist):
            if eps is not None:
                eps.zero_()

    def forward(
        self,
        x_feat: Tensor,
        x_stalk: Tensor,
        edge_index: Tensor | ops.Graph,
        x_prev: Tensor | None = None,
    ) -> Tensor:
        """X_(k+1), from u [N, d' · f], X_k [N, d', f] and X_(k-1), for which None stands for 0."""
        graph = self._graph(x_stalk, edge_index)
        self._check_features(x_feat, graph)
        sheaf = self.map_generator.sheaf(self._kind, self.context_dim, self.weight_generator)
        diffused = ops.nsd_layer(
            x_stalk,
            graph,
            x_feat,
            w1=self.W1,
            w2=self.W2,
            alpha=x_stalk.new_ones(()),
            eps=self.eps_curr,
            add_lp=self.add_lp,
            add_hp=self.add_hp,
            **self._sheaf(sheaf).arguments(graph),
        )
        if x_prev is not None:
            self._check_state("x_prev", x_prev, x_stalk.shape[0])
            if self.eps_hist is not None:
                x_prev = (1 + self.eps_hist.tanh()).unsqueeze(1) * x_prev
        return with_momentum(diffused, x_stalk, x_prev)


class NSPModel(FamilyModel):
    """`NSPConv` layers in the plain frame of `FamilyModel`.

    As published, the first layer doubles X, and with `jknet` each layer's output is normalised but
    not the whole.
    """

    _has_elu = False

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        stalk_dim: int = 4,
        hidden_dim: int = 16,
        num_layers: int = 2,
        variant: NSPVariant | str = NSPVariant.GENERAL,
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
    ) -> None:
        def layer(_: int) -> NSPConv:
            return NSPConv(
                stalk_dim,
                hidden_dim,
                variant=variant,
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
        )
        self.variant = self.layers[0].variant

    def _diffuse(self, state: Tensor, graph: ops.Graph) -> Iterator[Tensor]:
        earlier = None
        for position, layer in enumerate(self.layers):
            earlier, state = state, layer(self._context(state, position), state, graph, earlier)
            yield state

    def _joined(self, outputs: list[Tensor]) -> Tensor:
        return torch.cat(outputs, dim=1)
