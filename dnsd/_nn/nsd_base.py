"""What the NSD layers share."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .._backends import maps as families
from .._backends import reference
from .._backends.interface import Maps, sum_type
from .._checks import check_count, check_flags, check_matches, check_probability, check_tensor
from .._graph import Graph, as_graph, chosen_edges, weighted_graph
from .._ops import laplacian
from .._ops.library import cast, without_autocast
from .inputs import edge_mask_holder, refuse_edge_attr


class BaseNSDConv(nn.Module):
    """The NSD layers of *Sheaf Neural Networks as Message Passing* (Borgi et al.), after Bodnar
    et al. (2022). For an edge from j to i, with u = `x_feat` and X = `x_stalk`::

        A = map(G [u_i ; u_j])    B = map(G [u_j ; u_i])    S_i = (I + Σ_e Aᵀ A)^(-1/2)
        Z = W1 dropout(X) W2      L_i = Σ_e S_i Aᵀ (A S_i Z_i - B S_j Z_j)
        X_i' = (1 + tanh eps) X_i - alpha · ELU(L_i)

    **`edge_index[1]` receives**, as in PyG; the DNSD paper's models read it the other way round.
    A subclass that overrides `get_map_products` has its override used, with memory per edge.

    Args:
        stalk_dim: d, the learned stalks. The state has d' = d + `add_lp` + `add_hp` of them.
        in_channels: f, the width of a stalk.
        hidden_dim: accepted and unused.
        alpha: the start value of the learned step size.
        context_dim: the width of `x_feat`; d' · f by default.
        add_self_loops: append one loop per node, whether or not it has one.
        add_eps: learn the residual's scale.
        dropout: on X before the weights.
        add_lp: append a fixed stalk whose cross product is -1.
        add_hp: append a fixed stalk whose cross product is +1.
        sparse_learner: view [u_i ; u_j] as d' rows of 2f, and sum the rows before G.
    """

    _maps: tuple[str, str, bool] | None = None
    _clamps = False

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
    ) -> None:
        super().__init__()
        check_count("stalk_dim", stalk_dim)
        check_count("in_channels", in_channels)
        check_probability("dropout", dropout)
        check_flags(add_self_loops=add_self_loops, add_eps=add_eps, sparse_learner=sparse_learner)
        check_flags(add_lp=add_lp, add_hp=add_hp)
        self._signs = (-1.0,) * bool(add_lp) + (1.0,) * bool(add_hp)
        stalks = stalk_dim + len(self._signs)
        context_dim = stalks * in_channels if context_dim is None else context_dim
        check_count("context_dim", context_dim)
        if sparse_learner and context_dim != stalks * in_channels:
            raise ValueError(
                f"sparse_learner needs context_dim = {stalks} stalks x {in_channels} channels, "
                f"not {context_dim}"
            )
        self.stalk_dim, self.in_channels, self.hidden_dim = stalk_dim, in_channels, hidden_dim
        self.context_dim, self.add_self_loops, self.dropout = context_dim, add_self_loops, dropout
        self.add_eps, self.add_lp, self.add_hp = add_eps, add_lp, add_hp
        self.sparse_learner, self._first_alpha = sparse_learner, float(alpha)

        self.W1 = nn.Parameter(torch.empty(stalks, stalks))
        self.W2 = nn.Parameter(torch.empty(in_channels, in_channels))
        self.alpha = nn.Parameter(torch.empty(()))
        self.eps = nn.Parameter(torch.empty(stalks)) if add_eps else None
        self._mask: Any = edge_mask_holder()
        BaseNSDConv.reset_parameters(self)

    def _learn_maps(self, maps: Maps, rank: int = 1) -> None:
        # The limit is kept as text: torch.compile(dynamic=True) would make a float symbolic.
        self._maps = (maps.family, repr(maps.limit), maps.gated)
        width = rank * families.FAMILIES[maps.family].width(self.stalk_dim)
        pair = 2 * (self.in_channels if self.sparse_learner else self.context_dim)
        self.map_generator: Any = nn.Sequential(_Generator(pair, width, bias=False))
        if maps.gated:
            self.weight_generator = nn.Linear(2 * self.context_dim, 1, bias=False)

    @torch.no_grad()
    def reset_parameters(self) -> None:
        nn.init.eye_(self.W1)
        self.W2.copy_(nn.init.orthogonal_(self.W2.to(sum_type(self.W2.dtype))))
        self.alpha.fill_(self._first_alpha)
        if self.eps is not None:
            self.eps.zero_()
        for module in self.modules():
            if isinstance(module, nn.Linear):
                module.reset_parameters()

    def forward(
        self,
        x_feat: Tensor,
        x_stalk: Tensor,
        edge_index: Tensor | Graph,
        edge_weight: Tensor | None = None,
        *,
        edge_attr: None = None,
    ) -> Tensor:
        """x_feat [N, context_dim] and x_stalk [N, d', f] to [N, d', f].

        `edge_weight` [E], not negative, scales both of an edge's products, so it enters the degree.
        """
        refuse_edge_attr(edge_attr)
        self._check_features(x_feat)
        check_tensor("x_stalk", x_stalk, x_feat.shape[0], self.W1.shape[0], self.in_channels)
        check_matches("x_stalk", x_stalk, "the layer", self.W1)
        graph, edge_weight = weighted_graph(edge_index, x_stalk, edge_weight, shares=True)
        edge_weight = self._mask.weights(edge_weight, graph.num_edges)
        if self.add_self_loops:
            graph = graph._with_loops()
            if edge_weight is not None:
                edge_weight = F.pad(edge_weight, (0, graph.num_nodes), value=1.0)

        # Degrees outgrow the half types, so the whole step runs in float32 or better.
        wide = sum_type(x_stalk.dtype)
        graph._flow(1)  # a share for the other direction raises before any exchange
        extend = graph._extend
        x_feat = extend(x_feat)
        products = self._overridden_products(x_feat, graph)
        with without_autocast(x_stalk):
            x, edge_weight = cast(x_stalk, wide), cast(edge_weight, wide)
            dropped = F.dropout(x, self.dropout, self.training)
            z = torch.bmm(
                cast(self.W1, wide).expand(x.shape[0], -1, -1), dropped @ cast(self.W2, wide)
            )
            if products is None:
                diffused = self._laplacian(cast(x_feat, wide), z, graph, edge_weight)
            else:
                j, i = graph.edge_index
                own, cross = (cast(blocks, wide) for blocks in products)
                diffused = laplacian.from_products(
                    z, own, cross, i, j, edge_weight, self._clamps, extend
                )
            if self.eps is not None:
                x = (1 + cast(self.eps, wide).tanh().unsqueeze(1)) * x
            out: Tensor = x - cast(self.alpha, wide) * F.elu(diffused)
        return out.to(x_stalk.dtype)

    def get_map_products(self, x_feat: Tensor, edge_index: Tensor | Graph) -> tuple[Tensor, Tensor]:
        """(Aᵀ A, Aᵀ B) for each edge, before normalisation and with the fixed stalks.

        They are [E, d'] for diagonal maps and [E, d', d'] otherwise, except that the first is
        [E, d'] with `use_edge_weights`.
        """
        raw_a, raw_b = self._edge_raw(x_feat, edge_index, None)
        own, cross = laplacian.map_products(raw_a, raw_b, self.stalk_dim, self._family())
        own, cross = _append(own, (1.0,) * len(self._signs)), _append(cross, self._signs)
        return own.to(x_feat.dtype), cross.to(x_feat.dtype)

    def restriction_maps(
        self, x_feat: Tensor, edge_index: Tensor | Graph, edges: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """The learned A and B, [n, d, d], of the columns `edges` of `edge_index` (default: all)."""
        raw = self._edge_raw(x_feat, edge_index, edges)
        a, b = (families.build_square(part, self.stalk_dim, self._family()) for part in raw)
        return a.to(x_feat.dtype), b.to(x_feat.dtype)

    def _check_features(self, x_feat: Tensor) -> None:
        check_tensor("x_feat", x_feat, "N", self.context_dim)
        check_matches("x_feat", x_feat, "the layer", self.W1)

    def _family(self) -> Maps:
        if self._maps is None:
            raise NotImplementedError(f"{type(self).__name__} must define get_map_products")
        family, limit, gated = self._maps
        return Maps(family, float(limit), gated)

    def _raw(self, u: Tensor) -> Tensor:
        """[N, 4, width]. B reads the pair the other way round, so Pb = Qa and Qb = Pa."""
        gated = self._family().gated
        weight = self.map_generator[0].weight
        if self.sparse_learner:
            weight = weight.repeat(1, self.W1.shape[0])
        if gated:
            weight = torch.cat([weight, self.weight_generator.weight])
        left, right = cast(weight, u.dtype).split(self.context_dim, dim=1)
        return F.linear(u, torch.cat([left, right, right, left])).unflatten(1, (4, len(left)))

    def _edge_raw(
        self, x_feat: Tensor, edge_index: Tensor | Graph, edges: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        self._check_features(x_feat)
        j, i = chosen_edges(as_graph(edge_index, x_feat), edges)
        with without_autocast(x_feat):
            return reference.edge_raw(self._raw(cast(x_feat, sum_type(x_feat.dtype))), i, j)

    def _laplacian(self, u: Tensor, z: Tensor, graph: Graph, edge_weight: Tensor | None) -> Tensor:
        flow, d = graph._flow(1), self.stalk_dim
        # The clamp cannot bind where every edge has its reverse, with the same weight.
        clamp = self._clamps and (edge_weight is not None or not graph._known_symmetric())
        learned = z[:, :d].contiguous() if self._signs else z
        out = laplacian.learned_stalks(
            learned, self._raw(u), flow, self._family(), edge_weight, clamp, graph._extend
        )
        if not self._signs:
            return out
        fixed = laplacian.fixed_stalks(
            z[:, d:], self._signs, flow, edge_weight, clamp, graph._extend
        )
        return torch.cat([out, fixed], dim=1)

    def _overridden_products(self, x_feat: Tensor, graph: Graph) -> tuple[Tensor, Tensor] | None:
        inherited = type(self).get_map_products is BaseNSDConv.get_map_products
        if inherited and "get_map_products" not in self.__dict__:
            return None
        own, cross = self.get_map_products(x_feat, graph.edge_index)
        for name, blocks in (("own", own), ("cross", cross)):
            sides = self.W1.shape[: 1 if getattr(blocks, "ndim", 0) == 2 else 2]
            check_tensor(f"get_map_products' {name}", blocks, graph.num_edges, *sides)
        return own, cross

    def __repr__(self) -> str:
        return f"{type(self).__name__}(stalk_dim={self.stalk_dim}, in_channels={self.in_channels})"


class _Generator(nn.Linear):
    """Orthogonal maps with d = 1 have no parameters, and torch warns on filling an empty tensor."""

    def reset_parameters(self) -> None:
        if self.out_features:
            super().reset_parameters()


def _append(blocks: Tensor, values: tuple[float, ...]) -> Tensor:
    """Adds stalks that hold `values` on the diagonal."""
    if not values:
        return blocks
    diagonal = blocks.new_tensor((0.0,) * blocks.shape[1] + values)
    padded = F.pad(blocks, (0, len(values)) * (blocks.dim() - 1))
    return padded + (diagonal if blocks.dim() == 2 else diagonal.diag())
