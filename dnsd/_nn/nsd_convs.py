"""The four NSD layers, with the arguments and checkpoint keys of `sheaf_mpnn`."""

from .._checks import check_choice, check_count, check_flags
from ..ops import Maps
from .nsd_base import BaseNSDConv

STRATEGIES = {
    "cayley": "cayley",
    "fasth": "row_householder",
    "fasthpp": "householder",
    "householder": "householder",
}


class DiagonalNSDConv(BaseNSDConv):
    """NSD with the maps diag(tanh raw).

    **`edge_index[1]` receives**, as in PyG. `BaseNSDConv` has the formula and the other arguments.
    """

    def __init__(
        self,
        stalk_dim: int,
        in_channels: int,
        hidden_dim: int,
        alpha: float = 1.0,
        context_dim: int | None = None,
        add_self_loops: bool = False,
        add_eps: bool = True,
        dropout: float = 0.0,
        add_lp: bool = False,
        add_hp: bool = False,
        sparse_learner: bool = False,
        edge_dim: int | None = None,
        num_edge_types: int | None = None,
    ) -> None:
        super().__init__(
            stalk_dim,
            in_channels,
            hidden_dim,
            alpha,
            context_dim,
            add_self_loops,
            add_eps,
            dropout,
            add_lp,
            add_hp,
            sparse_learner,
            edge_dim,
            num_edge_types,
        )
        self._learn_maps(Maps("diagonal"))


class GeneralNSDConv(BaseNSDConv):
    """NSD with the d x d maps tanh(raw), or with `use_attention` I - softmax over each row.

    The entries of each edge's normalised blocks are clamped to [-1, 1]. That can bind only where an
    edge lacks its reverse, or with `edge_weight` or `edge_attr`.

    **`edge_index[1]` receives**, as in PyG. `BaseNSDConv` has the formula and the other arguments.
    """

    _clamps = True

    def __init__(
        self,
        stalk_dim: int,
        in_channels: int,
        hidden_dim: int,
        alpha: float = 1.0,
        context_dim: int | None = None,
        add_self_loops: bool = False,
        use_attention: bool = False,
        add_eps: bool = True,
        dropout: float = 0.0,
        add_lp: bool = False,
        add_hp: bool = False,
        sparse_learner: bool = False,
        edge_dim: int | None = None,
        num_edge_types: int | None = None,
    ) -> None:
        super().__init__(
            stalk_dim,
            in_channels,
            hidden_dim,
            alpha,
            context_dim,
            add_self_loops,
            add_eps,
            dropout,
            add_lp,
            add_hp,
            sparse_learner,
            edge_dim,
            num_edge_types,
        )
        check_flags(use_attention=use_attention)
        self.use_attention = use_attention
        self._learn_maps(Maps("attention" if use_attention else "full"))


class LowRankNSDConv(BaseNSDConv):
    """NSD with the maps U Vᵀ, where U and V are the two d x `rank` halves of tanh(raw).

    **`edge_index[1]` receives**, as in PyG. `BaseNSDConv` has the formula and the other arguments.
    """

    def __init__(
        self,
        stalk_dim: int,
        in_channels: int,
        hidden_dim: int,
        alpha: float = 1.0,
        context_dim: int | None = None,
        add_self_loops: bool = False,
        rank: int = 1,
        add_eps: bool = True,
        dropout: float = 0.0,
        add_lp: bool = False,
        add_hp: bool = False,
        sparse_learner: bool = False,
        edge_dim: int | None = None,
        num_edge_types: int | None = None,
    ) -> None:
        super().__init__(
            stalk_dim,
            in_channels,
            hidden_dim,
            alpha,
            context_dim,
            add_self_loops,
            add_eps,
            dropout,
            add_lp,
            add_hp,
            sparse_learner,
            edge_dim,
            num_edge_types,
        )
        check_count("rank", rank)
        self.rank = rank
        self._learn_maps(Maps("low_rank"))


class OrthogonalNSDConv(BaseNSDConv):
    """NSD with orthogonal maps.

    `orth_strategy` is `"cayley"` (parameters clamped to ±`clamp_val`), `"fasth"`, `"fasthpp"` or
    `"householder"`. `use_attention` replaces it with the Cayley map of I - softmax. With
    `use_edge_weights`, each edge also learns a weight, the same in both directions.

    **`edge_index[1]` receives**, as in PyG. `BaseNSDConv` has the formula and the other arguments.
    """

    def __init__(
        self,
        stalk_dim: int,
        in_channels: int,
        hidden_dim: int,
        alpha: float = 1.0,
        context_dim: int | None = None,
        add_self_loops: bool = False,
        clamp_val: float = 10.0,
        use_attention: bool = False,
        orth_strategy: str = "cayley",
        add_eps: bool = True,
        dropout: float = 0.0,
        add_lp: bool = False,
        add_hp: bool = False,
        sparse_learner: bool = False,
        use_edge_weights: bool = False,
        edge_dim: int | None = None,
        num_edge_types: int | None = None,
    ) -> None:
        super().__init__(
            stalk_dim,
            in_channels,
            hidden_dim,
            alpha,
            context_dim,
            add_self_loops,
            add_eps,
            dropout,
            add_lp,
            add_hp,
            sparse_learner,
            edge_dim,
            num_edge_types,
        )
        check_choice("orth_strategy", orth_strategy, STRATEGIES)
        check_flags(use_attention=use_attention, use_edge_weights=use_edge_weights)
        if not clamp_val >= 0:
            raise ValueError(f"clamp_val must be at least 0, not {clamp_val!r}")
        self.clamp_val = clamp_val
        self.use_attention = use_attention
        self.orth_strategy = orth_strategy
        self.use_edge_weights = use_edge_weights
        family = "attention_cayley" if use_attention else STRATEGIES[orth_strategy]
        limit = min(float(clamp_val), 1.0)  # the parameters come from a tanh
        self._learn_maps(Maps(family, limit, gated=bool(use_edge_weights)))


LAYERS = {
    "diagonal": DiagonalNSDConv,
    "general": GeneralNSDConv,
    "orthogonal": OrthogonalNSDConv,
    "low_rank": LowRankNSDConv,
}
