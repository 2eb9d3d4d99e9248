"""A sheaf network for directed graphs, after Dir-GNN (Rossi et al., 2023)."""

import enum
import functools

import torch
from torch import Tensor, nn

from ... import ops
from ..._checks import check_choice
from ..._recording import GraphSheaf, is_recording, note_sheaf
from ..._tensors import cast, sum_type, without_autocast
from .._model import mixed, times
from .frame import FamilyModel
from .layer import SheafConv, checked_number, parameter
from .sheaves import Choices, MapKind, MapMLP, Sheaf, chosen

ALONG, AGAINST = "source_to_target", "target_to_source"
LEAST_EIGENVALUE = 1e-8


class DirectedNSDVariant(Choices):
    """The maps of a `DirectedNSDModel`, as in `NSDVariant`."""

    DIAGONAL = enum.auto()
    GENERAL = enum.auto()
    ORTHOGONAL = enum.auto()
    GENERAL_ATTENTION = enum.auto()
    ORTHOGONAL_ATTENTION = enum.auto()
    LOW_RANK = enum.auto()


class DirectedNSDConv(SheafConv):
    """Each node hears its senders and its receivers apart. With A = map(MLP [u_i ; u_j])::

        R_i = (Σ_(e into i) Aᵀ A)^(-1/2)      T_j = (Σ_(e out of j) Bᵀ B)^(-1/2)
        C_e = R_i Aᵀ B T_j
        X_v' = tanh(alpha Σ_(e into v) C_e W1_fwd X_j W2_fwd
                    + (1 - alpha) Σ_(e out of v) C_eᵀ W1_bwd X_i W2_bwd)

    `orth_strategy` is `"cayley"` or `"fasth"`.
    """

    def __init__(
        self,
        stalk_dim: int,
        in_channels: int,
        *,
        variant: DirectedNSDVariant | str = DirectedNSDVariant.ORTHOGONAL,
        alpha: float = 0.5,
        add_self_loops: bool = True,
        orth_strategy: str = "cayley",
        rank: int = 1,
    ) -> None:
        super().__init__(stalk_dim, in_channels, add_self_loops)
        check_choice("orth_strategy", orth_strategy, ("cayley", "fasth"))
        self.variant = chosen("variant", variant, DirectedNSDVariant)
        self._kind = MapKind.of(self.variant, stalk_dim, orth_strategy, rank)
        self._first_alpha = checked_number("alpha", alpha)
        self.map_generator = MapMLP(2 * self.context_dim, in_channels, self._kind.width, gain=0.01)
        self.W1_fwd = parameter(stalk_dim, stalk_dim)
        self.W2_fwd = parameter(in_channels, in_channels)
        self.W1_bwd = parameter(stalk_dim, stalk_dim)
        self.W2_bwd = parameter(in_channels, in_channels)
        self.alpha = parameter()
        self.reset_parameters()

    def _start(self) -> None:
        for weight in (self.W1_fwd, self.W2_fwd, self.W1_bwd, self.W2_bwd):
            nn.init.xavier_uniform_(weight)
        self.alpha.fill_(self._first_alpha)

    def forward(self, x_feat: Tensor, x_stalk: Tensor, edge_index: Tensor | ops.Graph) -> Tensor:
        """x_feat [N, d · f] and x_stalk [N, d, f] to [N, d, f]."""
        graph = self._graph(x_stalk, edge_index)
        self._check_features(x_feat, graph)
        sheaf = self._sheaf(self.map_generator.sheaf(self._kind, self.context_dim))
        if is_recording():
            note_sheaf(x_stalk, functools.partial(self._described, sheaf, graph, x_feat))
        with without_autocast(x_stalk):
            x = cast(x_stalk, sum_type(x_stalk.dtype))
            ends = sheaf.ends(x_feat)
            r, t = (self._root(sheaf, graph, ends, flow) for flow in (ALONG, AGAINST))
            # Against the flow j receives, so that its map is B, and the block is C_eᵀ.
            sent = times(t, mixed(x, self.alpha * self.W1_fwd, self.W2_fwd))
            from_senders = times(r, sheaf.aggregate(sent, graph, ends, flow=ALONG))
            sent = times(r, mixed(x, (1 - self.alpha) * self.W1_bwd, self.W2_bwd))
            from_receivers = times(t, sheaf.aggregate(sent, graph, ends, flow=AGAINST))
            return cast(torch.tanh(from_senders + from_receivers), x_stalk.dtype)

    def _described(self, sheaf: Sheaf, graph: ops.Graph, u: Tensor) -> GraphSheaf:
        """The one sheaf that it applies along the edges and against them, for a recording."""
        return GraphSheaf(graph, [sheaf.described(graph, u, self.stalk_dim)])

    def _root(
        self, sheaf: Sheaf, graph: ops.Graph, ends: tuple[Tensor, Tensor], flow: str
    ) -> Tensor:
        """R along the flow, and T against it: [N, d, d], or diagonals [N, d]."""
        d, family = self.stalk_dim, sheaf.maps.family
        if sheaf.is_orthogonal:
            counts = cast(ops.weighted_degree(graph, graph.num_nodes, flow=flow), ends[0].dtype)
            return counts.clamp(min=1).rsqrt().unsqueeze(1).expand(-1, d)
        terms = sheaf.terms(graph)
        degree = ops.degree(
            graph, ends, d, maps=sheaf.maps, hidden=sheaf.hidden, tanh=False, flow=flow, **terms
        )
        if family == "attention":
            # These maps turn (1, ..., 1) into 0, so any eigenvalue there gives the same C. One of 0
            # would have a root so large that it swamps the rest with its rounding.
            degree = degree + 1 / d
        floor = None if family == "low_rank" else LEAST_EIGENVALUE
        return ops.inverse_root(degree, add_identity=False, floor=floor)


class DirectedNSDModel(FamilyModel):
    """`DirectedNSDConv` layers in the plain frame of `FamilyModel`."""

    _has_elu = False

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        stalk_dim: int = 4,
        hidden_dim: int = 16,
        num_layers: int = 2,
        variant: DirectedNSDVariant | str = DirectedNSDVariant.ORTHOGONAL,
        alpha: float = 0.5,
        add_self_loops: bool = True,
        orth_strategy: str = "cayley",
        rank: int = 1,
        input_dropout: float = 0.0,
        dropout: float = 0.0,
        normalize_output: bool = True,
        jknet: bool = False,
        learn_alpha: bool = False,
    ) -> None:
        def layer(_: int) -> DirectedNSDConv:
            return DirectedNSDConv(
                stalk_dim,
                hidden_dim,
                variant=variant,
                alpha=alpha,
                add_self_loops=add_self_loops,
                orth_strategy=orth_strategy,
                rank=rank,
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
            learn_alpha=learn_alpha,
        )
        self.variant = self.layers[0].variant
