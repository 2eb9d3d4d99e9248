"""What the NSD layers share."""

import functools

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .. import ops
from .._checks import check_counts, check_fits, check_flags, check_probability, check_tensor
from .._edge_types import (
    new_type_weight,
    reset_type_weight,
    terms_of_edges,
    typed_graph,
    with_type_columns,
)
from .._parts import is_plain, plain_layers, reset_parts, warn_called, weight_and_bias
from .._recording import GraphSheaf, HeldMaps, is_recording, note_sheaf
from .._tensors import SATURATED, cast, constants, node_raw, pairs, square, sum_type, take
from ..ops import Graph, Maps, edge_ends, weighted_graph
from .inputs import chosen_attr, edge_mask_holder, edge_terms, weight_and_attr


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
        edge_dim: the width of `edge_attr`. The raw values of A and of B then gain the same linear
            term in it. Added loops have zeros.
        num_edge_types: `edge_type` then numbers each edge's relation from 0, and the raw values of
            A and of B gain the same learned term for it. Added loops have the type 0.

    Attributes:
        residual: True. If it is set to False, X_i' lacks the term (1 + tanh eps) X_i.
    """

    _maps: tuple[str, str, bool] | None = None
    _clamps = False
    edge_dim: int | None = None
    num_edge_types: int | None = None
    rank: int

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
        super().__init__()
        check_counts(stalk_dim=stalk_dim, in_channels=in_channels)
        check_probability("dropout", dropout)
        check_flags(add_self_loops=add_self_loops, add_eps=add_eps, sparse_learner=sparse_learner)
        check_flags(add_lp=add_lp, add_hp=add_hp)
        if edge_dim is not None:
            check_counts(edge_dim=edge_dim)
        self.edge_dim = edge_dim
        self.num_edge_types = num_edge_types
        self._signs = (-1.0,) * bool(add_lp) + (1.0,) * bool(add_hp)  # of the fixed stalks
        stalks = stalk_dim + len(self._signs)
        context_dim = stalks * in_channels if context_dim is None else context_dim
        check_counts(context_dim=context_dim)
        if sparse_learner and context_dim != stalks * in_channels:
            raise ValueError(
                f"sparse_learner needs context_dim = {stalks} stalks x {in_channels} channels, "
                f"not {context_dim}"
            )
        self.stalk_dim = stalk_dim
        self.in_channels = in_channels
        self.hidden_dim = hidden_dim
        self.context_dim = context_dim
        self.add_self_loops = add_self_loops
        self.dropout = dropout
        self.add_eps = add_eps
        self.add_lp = add_lp
        self.add_hp = add_hp
        self.sparse_learner = sparse_learner
        # A default on the class would hide a subclass's module of that name.
        if not hasattr(self, "residual"):
            self.residual = True
        self._first_alpha = float(alpha)

        self.W1 = nn.Parameter(torch.empty(stalks, stalks))
        self.W2 = nn.Parameter(torch.empty(in_channels, in_channels))
        self.alpha = nn.Parameter(torch.empty(()))
        self.eps = nn.Parameter(torch.empty(stalks)) if add_eps else None
        self._mask = edge_mask_holder()
        BaseNSDConv.reset_parameters(self)

    def _learn_maps(self, maps: Maps) -> None:
        """Adds the generators, which are the linear layers that give the maps' raw values."""
        # The limit is kept as text: torch.compile(dynamic=True) would make a float symbolic.
        self._maps = (maps.family, repr(maps.limit), maps.gated)
        pair_width = 2 * (self.in_channels if self.sparse_learner else self.context_dim)
        self.map_generator = nn.Sequential(_Generator(pair_width, self._width(), bias=False))
        if maps.gated:
            self.weight_generator = nn.Linear(2 * self.context_dim, 1, bias=False)
        if self.edge_dim is not None:
            self.edge_generator = _Generator(self.edge_dim, self._width() + maps.gated, bias=False)
        if self.num_edge_types is not None:
            shape = self._width() + maps.gated, self.num_edge_types
            self.type_weight = new_type_weight(*shape, like=self.W1)

    @torch.no_grad()
    def reset_parameters(self) -> None:
        """Gives all weights new start values."""
        nn.init.eye_(self.W1)
        self.W2.copy_(nn.init.orthogonal_(self.W2.to(sum_type(self.W2.dtype))))
        self.alpha.fill_(self._first_alpha)
        if self.eps is not None:
            self.eps.zero_()
        reset_type_weight(getattr(self, "type_weight", None))
        reset_parts(self)

    def forward(
        self,
        x_feat: Tensor,
        x_stalk: Tensor,
        edge_index: Tensor | Graph,
        edge_weight: Tensor | None = None,
        *,
        edge_attr: Tensor | None = None,
        edge_type: Tensor | None = None,
    ) -> Tensor:
        """x_feat [N, context_dim] and x_stalk [N, d', f] to [N, d', f].

        `edge_weight` [E], not negative, scales both of an edge's products, so it enters the degree.
        """
        edge_weight, edge_attr = weight_and_attr(self.edge_dim, edge_weight, edge_attr)
        self._check_features(x_feat)
        check_tensor("x_stalk", x_stalk, x_feat.shape[0], self._stalks(), self.in_channels)
        check_fits("x_stalk", x_stalk, "the layer", self)
        graph, edge_weight = weighted_graph(edge_index, x_stalk, edge_weight)
        graph = typed_graph(graph, edge_type, self.num_edge_types)
        edge_weight = self._mask.weights(edge_weight, graph.num_edges)
        if edge_attr is not None:
            check_tensor("edge_attr", edge_attr, graph.num_edges, "edge_dim")
        if self.add_self_loops:
            graph = graph.with_loops()
            if edge_weight is not None:
                edge_weight = F.pad(edge_weight, (0, graph.num_nodes), value=1.0)
            if edge_attr is not None:
                edge_attr = F.pad(edge_attr, (0, 0, 0, graph.num_nodes))

        step = self._fused_step if self._can_fuse() else self._step_by_edge
        return step(x_feat, x_stalk, graph, edge_weight, edge_attr)

    def _step_eps(self) -> Tensor | None:
        """The step's eps. Without the residual it is one for which 1 + tanh eps is exactly 0."""
        if getattr(self, "residual", True) is False:  # earlier pickles lack it
            return self.W1.new_full((self._stalks(),), -SATURATED)
        return self.eps

    def _fused_step(
        self,
        x_feat: Tensor,
        x_stalk: Tensor,
        graph: Graph,
        edge_weight: Tensor | None,
        edge_attr: Tensor | None,
    ) -> Tensor:
        """The layer as one operator, which reads the generators' weights."""
        weight, bias = self._generator()
        edge_linear = None
        if edge_attr is not None:
            edge_attr, (edge_linear,) = edge_terms([self.edge_generator], edge_attr)
        if graph.edge_type is not None:
            edge_linear = with_type_columns(edge_linear, self.type_weight)
        return ops.nsd_layer(
            x_stalk,
            graph,
            x_feat,
            weight,
            self.W1,
            self.W2,
            self.alpha,
            eps=self._step_eps(),
            bias=bias,
            maps=self._family(),
            add_lp=-1.0 in self._signs,
            add_hp=1.0 in self._signs,
            clamp=self._clamps,
            dropout=self.dropout if self.training else 0.0,
            edge_weight=edge_weight,
            edge_attr=edge_attr,
            edge_linear=edge_linear,
            edge_type=graph.edge_type,
        )

    def _step_by_edge(
        self,
        x_feat: Tensor,
        x_stalk: Tensor,
        graph: Graph,
        edge_weight: Tensor | None,
        edge_attr: Tensor | None,
    ) -> Tensor:
        """The layer through `get_map_products`, with memory for each edge."""
        if is_recording() and self._inherits_map_products():
            arguments = x_feat, graph, edge_weight, edge_attr
            note_sheaf(x_stalk, functools.partial(self._held_sheaf, *arguments))
        given = {"edge_attr": edge_attr, "edge_type": graph.edge_type}  # an override may lack these
        features = {name: value for name, value in given.items() if value is not None}
        own, cross = self.get_map_products(graph.extend(x_feat), graph.edge_index, **features)
        edge_weight = cast(edge_weight, sum_type(x_stalk.dtype))

        def laplacian(z: Tensor) -> Tensor:
            return ops.laplacian_from_products(
                z, graph, own, cross, clamp=self._clamps, edge_weight=edge_weight
            )

        rate = self.dropout if self.training else 0.0
        return ops.nsd_step(
            x_stalk, laplacian, self.W1, self.W2, self.alpha, eps=self._step_eps(), dropout=rate
        )

    def _held_sheaf(
        self, x_feat: Tensor, graph: Graph, edge_weight: Tensor | None, edge_attr: Tensor | None
    ) -> GraphSheaf:
        """The sheaf of generators that must be called, for a recording."""
        family, raw = self._family(), self._edge_raw(x_feat, graph, None, edge_attr, None)
        a, b = (family.build(part, self.stalk_dim) for part in raw)
        weight = edge_weight
        if family.gated:
            weight = family.gate(*raw) * (1 if edge_weight is None else edge_weight)
        parts = [HeldMaps(a, b, weight)]
        return GraphSheaf(graph, parts, fixed_stalks=self._signs, fixed_weight=edge_weight)

    def get_map_products(
        self,
        x_feat: Tensor,
        edge_index: Tensor | Graph,
        *,
        edge_attr: Tensor | None = None,
        edge_type: Tensor | None = None,
    ) -> tuple[Tensor, Tensor]:
        """(Aᵀ A, Aᵀ B) for each edge, before normalisation and with the fixed stalks.

        They are [E, d'] for diagonal maps and [E, d', d'] otherwise, except that the first is
        [E, d'] with `use_edge_weights`.
        """
        raw_a, raw_b = self._edge_raw(x_feat, edge_index, None, edge_attr, edge_type)
        own, cross = self._family().products(raw_a, raw_b, self.stalk_dim)
        own = _append(own, (1.0,) * len(self._signs))
        cross = _append(cross, self._signs)
        return own.to(x_feat.dtype), cross.to(x_feat.dtype)

    def restriction_maps(
        self,
        x_feat: Tensor,
        edge_index: Tensor | Graph,
        edges: Tensor | None = None,
        *,
        edge_attr: Tensor | None = None,
        edge_type: Tensor | None = None,
    ) -> tuple[Tensor, Tensor]:
        """The learned A and B, [n, d, d], of the columns `edges` of `edge_index` (default: all)."""
        raw = self._edge_raw(x_feat, edge_index, edges, edge_attr, edge_type)
        a, b = (square(self._family().build(part, self.stalk_dim)) for part in raw)
        return a.to(x_feat.dtype), b.to(x_feat.dtype)

    def _check_features(self, x_feat: Tensor) -> None:
        check_tensor("x_feat", x_feat, "N", self.context_dim)
        check_fits("x_feat", x_feat, "the layer", self)

    def _stalks(self) -> int:
        """d', the number of learned and fixed stalks."""
        return self.stalk_dim + len(self._signs)

    def _family(self) -> Maps:
        if self._maps is None:
            raise NotImplementedError(f"{type(self).__name__} must define get_map_products")
        family, limit, gated = self._maps
        return Maps(family, float(limit), gated)

    def _generators_are_plain(self) -> bool:
        gate_is_plain = not self._family().gated or is_plain(self.weight_generator, nn.Linear)
        return gate_is_plain and plain_layers(self.map_generator, nn.Linear)

    def _inherits_map_products(self) -> bool:
        """Whether `get_map_products` is this class's, and no override."""
        is_inherited = type(self).get_map_products is BaseNSDConv.get_map_products
        return is_inherited and "get_map_products" not in self.__dict__

    def _can_fuse(self) -> bool:
        """Whether nobody could tell the fused operator from calls of the layer's own parts."""
        if not self._inherits_map_products():
            return False
        if not self._generators_are_plain():
            warn_called("a layer's map_generator or weight_generator")
            return False
        return True

    def _generator(self) -> tuple[Tensor, Tensor | None]:
        """The plain generators as one weight and bias, from [u_i ; u_j] to the raw values."""
        repeats = self._repeats()
        weight, bias = weight_and_bias(self.map_generator[0])
        check_tensor("map_generator's weight", weight, "width", 2 * self.context_dim // repeats)
        if repeats > 1:
            weight = weight.repeat(1, repeats)
        if not self._family().gated:
            return weight, bias
        gate, gate_bias = weight_and_bias(self.weight_generator)
        check_tensor("weight_generator's weight", gate, "width", 2 * self.context_dim)
        if bias is not None or gate_bias is not None:
            bias = torch.cat([_or_zeros(bias, weight), _or_zeros(gate_bias, gate)])
        return torch.cat([weight, gate]), bias

    def _width(self) -> int:
        """The number of raw values of one map."""
        maps = self._family()
        return maps.width(self.stalk_dim) * (self.rank if maps.family == "low_rank" else 1)

    def _repeats(self) -> int:
        """How many rows of [u_i ; u_j] are summed before G."""
        return self._stalks() if self.sparse_learner else 1

    def _edge_raw(
        self,
        x_feat: Tensor,
        edge_index: Tensor | Graph,
        edges: Tensor | None,
        edge_attr: Tensor | None,
        edge_type: Tensor | None,
    ) -> tuple[Tensor, Tensor]:
        """The raw values of A and of B, for those edges or all."""
        self._check_features(x_feat)
        _, edge_attr = weight_and_attr(self.edge_dim, None, edge_attr)
        graph = typed_graph(weighted_graph(edge_index, x_feat)[0], edge_type, self.num_edge_types)
        receivers, senders = edge_ends(graph, x_feat, edges)
        raw_a, raw_b = self._raw_of_ends(x_feat, receivers, senders)
        terms = []
        if edge_attr is not None:
            terms.append(self.edge_generator(chosen_attr(edge_attr, graph, edges)))
        if graph.edge_type is not None:
            terms.append(terms_of_edges(graph, self.type_weight, edges))
        return sum(terms, raw_a), sum(terms, raw_b)

    def _raw_of_ends(self, x_feat: Tensor, i: Tensor, j: Tensor) -> tuple[Tensor, Tensor]:
        """G [u_i ; u_j] and G [u_j ; u_i], for receivers i and senders j."""
        if self._generators_are_plain():
            p, q = node_raw(cast(x_feat, sum_type(x_feat.dtype)), *self._generator())
            return take(p, i) + take(q, j), take(p, j) + take(q, i)

        def generate(pair: Tensor) -> Tensor:
            raw = self.map_generator(pair.unflatten(1, (self._repeats(), -1)).sum(1))
            check_tensor("the result of map_generator", raw, pair.shape[0], self._width())
            if self._family().gated:
                gate = self.weight_generator(pair)
                check_tensor("the result of weight_generator", gate, pair.shape[0], 1)
                raw = torch.cat([raw, gate], dim=1)
            return cast(raw, sum_type(x_feat.dtype))

        return generate(pairs(x_feat, i, j)), generate(pairs(x_feat, j, i))

    def __repr__(self) -> str:
        return f"{type(self).__name__}(stalk_dim={self.stalk_dim}, in_channels={self.in_channels})"


class _Generator(nn.Linear):
    """Orthogonal maps with d = 1 have no parameters, and torch warns on filling an empty tensor."""

    def reset_parameters(self) -> None:
        if self.out_features:
            super().reset_parameters()


def _or_zeros(bias: Tensor | None, weight: Tensor) -> Tensor:
    return weight.new_zeros(weight.shape[0]) if bias is None else bias


def _append(blocks: Tensor, values: tuple[float, ...]) -> Tensor:
    """Adds stalks that hold `values` on the diagonal."""
    if not values:
        return blocks
    diagonal = constants((0.0,) * blocks.shape[1] + values, blocks)
    padded = F.pad(blocks, (0, len(values)) * (blocks.dim() - 1))
    return padded + (diagonal if blocks.dim() == 2 else diagonal.diag())
