"""The sheaf Laplacian, from node-level values."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from .._backends import choice, reference
from .._backends.interface import ADJACENCY, LAPLACIAN, Aggregate, Features
from .._backends.maps import FAMILIES, Maps
from .._backends.reference_stages import polynomial_of
from .._backends.stages import Polynomial, Stages
from .._checks import check_count, check_flags, check_matches, check_state, check_tensor
from .._graph import Graph, weighted_graph
from .._recording import Describe, is_recording, note_sheaf
from .._tensors import cast, sum_type, take, without_autocast
from .aggregate import run_aggregate, stream
from .described import symmetric_sheaf
from .draws import Draw, with_draw
from .edge_blocks import Blocks, normalised
from .ends import Pair
from .features import check_features, features_of
from .inverse_root import inverse_root
from .node_maps import blocks_times
from .polynomial import checked_recurrence, run_polynomial
from .stages import EdgeFunction, Hidden, stages_of, with_function
from .sums import (
    IDENTITY,
    AnyMaps,
    MapFunction,
    aggregate_call,
    checked_pairs,
    family_of,
    gate_sum,
    sheaf_degree,
    weight_sum,
)


class _Stalks(NamedTuple):
    """What a Laplacian holds for its learned stalks, or for its fixed ones."""

    raw: Tensor
    weight: Tensor | None
    maps: Maps | MapFunction
    degree: Tensor
    root: Tensor | None  # S; None stands for I
    features: Features | None
    stages: Stages | None = None


class SheafLaplacian:
    """A sheaf Laplacian, built and normalised once. Apply it to any state as `laplacian(x)`::

        A = map(P_i + Q_j)      B = map(P_j + Q_i)      S_i = (I + Σ_e w_e Aᵀ A)^(-1/2)
        (L X)_i = Σ_e w_e S_i Aᵀ (A S_i X_i - B S_j X_j)

    It holds values for nodes, not for edges, in float32 or better. P, Q, the weights and each state
    get gradients, so like any tensor that autograd made it serves one backward pass.

    Args:
        a: (P, Q), both [N, width].
        num_stalks: d, the learned stalks.
        maps: as in `aggregate`.
        fixed_stalks: a sign for each further stalk, in which Aᵀ A = 1 and Aᵀ B is that sign.
        normalize: otherwise S = I.
        detach_roots: pass no gradient through S.
        clamp: hold the entries of each edge's w_e S_i Aᵀ B S_j to [-1, 1]. For normalised d x d
            families that are not orthogonal.
        edge_weight: w, [E], not negative.
        edge_attr: a_e, [E, edge_dim]. The raw values of both maps gain `edge_linear` a_e, where
            that is [width, edge_dim]. L is symmetric only if an edge's reverse has the same a_e.
        edge_type: as in `aggregate`, and so are `hidden` and `tanh`.
        draw: a `Draw`, for random maps.
        edge_function: Φ, as in `aggregate`, for Σ_e w_e S_i Aᵀ Φ(A S_i X_i - B S_j X_j).
        degree: [N] or [N, d + fixed stalks], a diagonal that stands in for Σ_e w_e Aᵀ A.
        root: the same for S. With these two, the normalisation is your own.
    """

    _describe: Describe | None = None  # its sheaf, if it is made during a recording

    def __init__(
        self,
        edge_index: Tensor | Graph,
        a: Pair,
        num_stalks: int,
        *,
        maps: AnyMaps = "diagonal",
        fixed_stalks: Sequence[float] = (),
        normalize: bool = True,
        detach_roots: bool = False,
        clamp: bool = False,
        edge_weight: Tensor | None = None,
        edge_attr: Tensor | None = None,
        edge_linear: Tensor | None = None,
        edge_type: Tensor | None = None,
        hidden: Hidden | None = None,
        tanh: bool = True,
        draw: Draw | None = None,
        edge_function: EdgeFunction | None = None,
        degree: Tensor | None = None,
        root: Tensor | None = None,
        flow: str = "source_to_target",
    ) -> None:
        check_count("num_stalks", num_stalks)
        check_flags(normalize=normalize, detach_roots=detach_roots, clamp=clamp)
        if detach_roots and (clamp or not normalize):
            raise ValueError("detach_roots needs normalize, and no clamp")
        if any(sign != 1 and sign != -1 for sign in fixed_stalks):
            raise ValueError(f"each of the fixed_stalks must be 1 or -1, not {fixed_stalks!r}")
        if root is not None and (detach_roots or clamp or not normalize):
            raise ValueError(
                "root is S itself, so it needs normalize, and no detach_roots or clamp"
            )
        if clamp and (degree is not None or edge_function is not None):
            raise ValueError("clamp takes no degree and no edge_function")
        if edge_function is not None and (degree is not None or fixed_stalks):
            raise ValueError("edge_function takes no degree and no fixed_stalks")
        p, q = checked_pairs(None, "a[0]", a=a)
        family = family_of(maps)
        graph, weight = weighted_graph(edge_index, p, edge_weight)
        features = features_of(edge_attr, edge_linear, graph.num_edges, p, edge_type=edge_type)
        check_features(features, p.shape[1])
        stages = stages_of(
            p, graph.num_edges, hidden, tanh, edge_type, edge_linear, features=features
        )
        stages = with_draw(stages, draw, graph, family, features is not None)
        self._incidence = graph._incidence(flow)
        if clamp:
            check_clamp(family, normalize)
        self._graph = graph
        self._d = num_stalks
        self._signs = tuple(fixed_stalks)
        self._like = p.new_empty(0)  # the type and device that a state must have
        self._normalize = normalize
        self._detaches = detach_roots
        self._function = edge_function
        self._clamps = clamp and can_bind(graph, weight, features, stages)
        self._wide = wide = working_type(p, family, weight)
        self._own_degree = self._checked_diagonal("degree", degree)
        self._own_root = self._checked_diagonal("root", root)
        if is_recording():
            self._describe = functools.partial(
                symmetric_sheaf,
                graph,
                (p, q),
                flow,
                self._signs,
                edge_linear=edge_linear,
                maps=family,
                num_stalks=num_stalks,
                edge_weight=weight,
                edge_attr=edge_attr,
                edge_type=edge_type,
                hidden=hidden,
                tanh=tanh,
                draw=draw,
            )

        if features is not None and wide != sum_type(p.dtype):
            attr, linear, learns_attr = features
            features = Features(cast(attr, wide), cast(linear, wide), learns_attr)
        with without_autocast(p):
            all_p, all_q = (graph.extend(cast(half, wide)) for half in (p, q))
            raw = torch.stack([all_p, all_q, all_q, all_p], dim=1)
            weight = cast(weight, wide)
            self._blocks: Blocks | None = None
            is_by_edge = self._clamps and stages is None and choice.resolve(p) == "reference"
            if isinstance(family, Maps) and is_by_edge:
                self._blocks = self._clamped_blocks(raw, weight, family, features)
            else:
                self._learned = self._learned_stalks(raw, weight, family, features, stages)
            if self._signs:
                self._fixed = self._fixed_stalks(raw.new_empty(raw.shape[0], 4, 0), weight)

    def _checked_diagonal(self, name: str, diagonal: Tensor | None) -> Tensor | None:
        """A user's D or S as [N, d + fixed stalks], or as [N, 1] if all stalks share it."""
        if diagonal is None:
            return None
        stalks = [self._d + len(self._signs)] * (getattr(diagonal, "ndim", 1) > 1)
        check_tensor(name, diagonal, self._graph.num_nodes, *stalks)
        if diagonal.device != self._like.device:
            raise ValueError(f"{name} is on {diagonal.device} but a[0] is on {self._like.device}")
        return cast(diagonal if stalks else diagonal.unsqueeze(1), self._wide)

    def _clamped_blocks(
        self, raw: Tensor, weight: Tensor | None, maps: Maps, features: Features | None
    ) -> Blocks:
        i, j = self._incidence.by_receiver.ends()
        raw_a, raw_b = reference.edge_raw(raw, i, j, features, None).unbind(1)
        own, cross = maps.products(raw_a, raw_b, self._d)
        blocks = Blocks(own, cross, i, j)
        return normalised(blocks, weight, True, self._graph.num_nodes, self._graph.extend)

    def _learned_stalks(
        self,
        raw: Tensor,
        weight: Tensor | None,
        maps: Maps | MapFunction,
        features: Features | None,
        stages: Stages | None,
    ) -> _Stalks:
        columns = slice(self._d)
        if self._own_degree is not None:
            degree = _columns(self._own_degree, columns)
        elif callable(maps) or not FAMILIES[maps.family].orthogonal:
            degree = sheaf_degree(raw, self._d, self._incidence, maps, weight, features, stages)
        elif maps.gated:
            degree = gate_sum(raw, self._incidence, weight, features, stages)
        else:
            degree = weight_sum(raw, self._incidence, weight)
        return _Stalks(raw, weight, maps, degree, self._root(degree, columns), features, stages)

    def _fixed_stalks(self, raw: Tensor, weight: Tensor | None) -> _Stalks:
        columns = slice(self._d, None)
        if self._own_degree is not None:
            degree = _columns(self._own_degree, columns)
        else:
            degree = weight_sum(raw, self._incidence, weight)
        root = self._root(degree, columns)
        if self._clamps and weight is not None and root is not None:
            # Only a weight above 1 can make the clamp bind: it lowers the weight to 1 / (S_i S_j).
            i, j = self._incidence.by_receiver.ends()
            roots = self._graph.extend(root)[:, 0]
            ceiling = 1 / (take(roots, i) * take(roots, j))
            weight = torch.where(weight > ceiling, ceiling, weight)
        return _Stalks(raw, weight, IDENTITY, degree, root, None)

    def _root(self, degree: Tensor, columns: slice) -> Tensor | None:
        """S for those stalks, which have that degree."""
        if self._own_root is not None:
            return _columns(self._own_root, columns)
        if not self._normalize:
            return None
        return inverse_root(degree.detach() if self._detaches else degree)

    def __call__(self, x: Tensor) -> Tensor:
        """L X, for a state [N, d + fixed stalks, f] of any f."""
        self._accept(x)
        with without_autocast(x):
            return cast(self._apply_to_all(cast(x, self._wide)), x.dtype)

    def adjacency(self, x: Tensor) -> Tensor:
        """Σ_e w_e S_i Aᵀ B S_j X_j, which is the term that L X subtracts."""
        self._accept(x)
        if self._function is not None:
            raise ValueError("with an edge_function L is not linear, and so has no adjacency")
        with without_autocast(x):
            z = cast(x, self._wide)
            out = self._adjacency_of_learned(z[:, : self._d].contiguous())
            if self._signs:
                of_fixed = self._adjacency(z[:, self._d :], self._fixed, self._signs)
                out = torch.cat([out, of_fixed], dim=1)
            return cast(out, x.dtype)

    def polynomial(
        self,
        x: Tensor,
        coefficients: Tensor,
        recurrence: Tensor | Sequence[Sequence[float]] | None = None,
    ) -> Tensor:
        """Σ_k coefficients_k T_k as one op, where::

            T_0 = X      T_(k+1) = (a_k L + b_k) T_k - c_k T_(k-1)

        It keeps one state for each step, and none if only x takes a gradient. Across ranks, with a
        clamp that can bind, with a function for `maps`, with `hidden`, `edge_type`, `draw` or
        `tanh=False`, and for a `recurrence` that is learned, it applies L step by step.

        Args:
            coefficients: [K + 1].
            recurrence: (a_k, b_k, c_k) for each of K steps; T_(-1) is 0. By default T_k = L^k X.
        """
        self._accept(x)
        if self._function is not None:
            raise ValueError("with an edge_function L is not linear, and so has no polynomial")
        with without_autocast(x):
            z = cast(x, self._wide)
            theta, steps = checked_recurrence(coefficients, recurrence, z)
            if len(steps) == 0 or steps.requires_grad or not self._is_one_op():
                return cast(polynomial_of(self._apply_to_all, z, theta, steps), x.dtype)
            if not self._signs:
                return cast(self._polynomial(z, self._learned, 1, theta, steps), x.dtype)
            parts = [self._polynomial(z[:, : self._d], self._learned, 1, theta, steps)]
            for k, sign in enumerate(self._signs):
                fixed, column = self._fixed, slice(k, k + 1)
                root = None if fixed.root is None else _columns(fixed.root, column)
                stalk = fixed._replace(degree=_columns(fixed.degree, column), root=root)
                parts.append(self._polynomial(z[:, self._d + k, None], stalk, sign, theta, steps))
            return cast(torch.cat(parts, dim=1), x.dtype)

    def _accept(self, x: Tensor) -> None:
        """Checks a state that L is applied to, and during a recording notes the sheaf for it."""
        check_state(x, self._graph.num_nodes, self._d + len(self._signs))
        check_matches("x", x, "a[0]", self._like)
        if self._describe is not None and is_recording():
            note_sheaf(x, self._describe)

    def _is_one_op(self) -> bool:
        """Whether the polynomial's op can take this Laplacian."""
        if self._graph._is_share or self._clamps:
            return False
        return self._learned.stages is None and not callable(self._learned.maps)

    def _polynomial(
        self, z: Tensor, stalks: _Stalks, sign: float, coefficients: Tensor, recurrence: Tensor
    ) -> Tensor:
        assert isinstance(stalks.maps, Maps)
        call = Polynomial(
            x=z,
            raw=stalks.raw,
            degree=stalks.degree,
            root=z.new_ones(z.shape[0], 1) if stalks.root is None else stalks.root,
            coefficients=coefficients,
            recurrence=recurrence,
            edge_weight=stalks.weight,
            incidence=self._incidence,
            maps=stalks.maps,
            sign=int(sign),
            learns=True,
            features=stalks.features,
        )
        return run_polynomial(call)

    def _apply_to_all(self, z: Tensor) -> Tensor:
        """L Z, in the working type."""
        if not self._signs:
            return self._apply_learned(z)
        of_learned = self._apply_learned(z[:, : self._d].contiguous())
        of_fixed = self._apply(z[:, self._d :], self._fixed, self._signs)
        return torch.cat([of_learned, of_fixed], dim=1)

    def _apply_learned(self, z: Tensor) -> Tensor:
        if self._blocks is not None:
            return self._blocks.apply(self._graph.extend(z), z.shape[0])
        stalks = self._learned
        if self._function is not None:
            return self._apply_with_function(z, stalks)
        if not self._clamps or stalks.root is None:
            return self._apply(z, stalks)
        if stalks.stages is None:
            return self._apply(z, stalks) - self._change_by_clamp(z, stalks.root)
        own = stalks.root @ stalks.degree @ stalks.root
        return blocks_times(own, z) - self._adjacency_of_learned(z)

    def _adjacency_of_learned(self, z: Tensor) -> Tensor:
        if self._blocks is not None:
            return self._blocks.adjacency(self._graph.extend(z), z.shape[0])
        stalks = self._learned
        if not self._clamps or stalks.root is None:
            return self._adjacency(z, stalks)
        if stalks.stages is None:
            return self._adjacency(z, stalks) + self._change_by_clamp(z, stalks.root)
        stages = stalks.stages._replace(root=self._graph.extend(stalks.root))
        return run_aggregate(self._cross(z, stalks), stages)

    def _change_by_clamp(self, z: Tensor, root: Tensor) -> Tensor:
        """What the clamp adds to the learned stalks' adjacency."""
        return stream(self._cross(z, self._learned), "clamp", [self._graph.extend(root)])

    def _apply_with_function(self, z: Tensor, stalks: _Stalks) -> Tensor:
        y = z if stalks.root is None else blocks_times(stalks.root, z)
        stages = with_function(stalks.stages, self._function, y, self._graph.num_edges)
        out = run_aggregate(self._cross(y, stalks)._replace(terms=LAPLACIAN), stages)
        return out if stalks.root is None else blocks_times(stalks.root, out)

    def _cross(self, y: Tensor, stalks: _Stalks) -> Aggregate:
        """The call for Σ_e w_e Aᵀ B Y_j."""
        raw, weight, maps, _, _, features, _ = stalks
        y = self._graph.extend(y)
        return aggregate_call(y, raw, weight, self._incidence, maps, ADJACENCY, features)

    def _signed_cross(self, y: Tensor, stalks: _Stalks, signs: Sequence[float]) -> Tensor:
        cross = run_aggregate(self._cross(y, stalks), stalks.stages)
        if not signs:
            return cross
        return torch.stack([sign * cross[:, k] for k, sign in enumerate(signs)], dim=1)

    def _adjacency(self, z: Tensor, stalks: _Stalks, signs: Sequence[float] = ()) -> Tensor:
        """S times the cross term of S Z."""
        if stalks.root is None:
            return self._signed_cross(z, stalks, signs)
        y = blocks_times(stalks.root, z)
        return blocks_times(stalks.root, self._signed_cross(y, stalks, signs))

    def _apply(self, z: Tensor, stalks: _Stalks, signs: Sequence[float] = ()) -> Tensor:
        """S (D Y - the cross term of Y), with Y = S Z."""
        y = z if stalks.root is None else blocks_times(stalks.root, z)
        cross = self._signed_cross(y, stalks, signs)
        opposite = cross.add_(blocks_times(-stalks.degree, y))  # blocks are cheaper to negate
        return opposite.neg_() if stalks.root is None else blocks_times(-stalks.root, opposite)


def _columns(diagonals: Tensor, columns: slice) -> Tensor:
    """Those stalks' part of diagonals [N, stalks]. A single column serves all stalks."""
    return diagonals if diagonals.shape[1] == 1 else diagonals[:, columns]


def working_type(like: Tensor, maps: Maps | MapFunction, edge_weight: Tensor | None) -> torch.dtype:
    """The type in which such a Laplacian is computed: that of the sums, or else float64.

    Singular maps leave D a null space, in which only the I of I + D counts. Under large weights
    float32 would round that away.
    """
    is_singular = not callable(maps) and FAMILIES[maps.family].singular
    is_delicate = is_singular and edge_weight is not None and like.device.type != "mps"
    return torch.float64 if is_delicate else sum_type(like.dtype)


def check_clamp(maps: Maps | MapFunction, normalize: bool = True) -> None:
    """Raises unless the clamp applies to such a Laplacian."""
    if (
        not normalize
        or callable(maps)
        or maps.family == "diagonal"
        or FAMILIES[maps.family].orthogonal
    ):
        raise ValueError("clamp needs normalize, and a d x d family that is not orthogonal")


def can_bind(
    graph: Graph, edge_weight: Tensor | None, features: Features | None, stages: Stages | None
) -> bool:
    """Whether the clamp may change anything. It cannot where every edge is known to have its
    reverse, with the same weight and the same maps."""
    if stages is not None and (stages.edge_type is not None or stages.draw_seed is not None):
        return True
    return edge_weight is not None or features is not None or not graph._known_symmetric()
