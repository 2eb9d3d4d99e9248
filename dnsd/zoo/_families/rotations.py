"""The random rotations of an orthogonal `BSNNModel`, and the sums over edges that draw them.

They follow a Cayley distribution: P = C(s C(Q)), where C(M) = (I + M)⁻¹ (I - M) and Q is uniform
on SO(d). With κ = (1 - s) / (1 + s) that is P = (I + κ Q)⁻¹ (κ I + Q).
"""

import functools
from collections.abc import Sequence

import torch
from torch import Tensor

from ... import ops
from ..._elimination import log_determinant, solve
from ..._recording import GraphSheaf, HeldMaps
from ..._tensors import cast, constants
from .._model import times


def concentration(q: Tensor) -> Tensor:
    """κ, from the learner's value q."""
    s = 0.025 + 0.95 * q.sigmoid()
    return (1 - s) / (1 + s)


def uniform_rotations(draw: ops.Draw, edges: Tensor, d: int, dtype: torch.dtype) -> Tensor:
    """Q for those edges, [n, d, d], by Stewart's method: reflection k turns axis k, up to a sign,
    into a uniform direction among the axes from k on."""
    rows, columns = torch.triu_indices(d, d, device=edges.device)
    normal = draw.normal(edges, rows.shape[0], dtype)
    vectors = normal.new_zeros(edges.shape[0], d * d).index_copy(1, rows * d + columns, normal)
    vectors = vectors.unflatten(1, (d, d))
    signs = torch.where(vectors.diagonal(dim1=1, dim2=2) < 0, -1, 1).to(dtype)
    mirrors = vectors + torch.diag_embed(signs * torch.linalg.vector_norm(vectors, dim=2))
    # With these signs each reflection has the determinant `signs`, and the last makes up for all.
    turned = torch.cat([-signs[:, :-1], -signs[:, :-1].prod(1, keepdim=True)], dim=1)
    return ops.apply_node_maps(
        torch.diag_embed(turned), mirrors.flatten(1), maps="row_householder", tanh=False
    )


def _eye(like: Tensor) -> Tensor:
    return torch.eye(like.shape[-1], dtype=like.dtype, device=like.device)


def rotations(kappa: Tensor, uniform: Tensor) -> Tensor:
    """P, from κ [n] and Q [n, d, d]."""
    kappa = kappa[:, None, None]
    eye = _eye(uniform)
    return solve(eye + kappa * uniform, kappa * eye + uniform)


def _edge_maps(
    maps: ops.Maps,
    draw: ops.Draw,
    d: int,
    p_i: Tensor,
    q_i: Tensor,
    p_j: Tensor,
    q_j: Tensor,
    edge: Tensor,
    reverse: Tensor,
) -> tuple[Tensor, Tensor]:
    """A and B, [n, d, d], of the edges with those ends' values, numbers and reverses."""

    def sender_maps(values: Tensor, edges: Tensor) -> Tensor:
        uniform = uniform_rotations(draw, edges, d, values.dtype)
        means = ops.apply_node_maps(_eye(uniform).expand_as(uniform), values[:, :-1], maps=maps)
        return times(rotations(concentration(values[:, -1]), uniform), means)

    is_lone = reverse < 0
    of_b = p_j + q_i
    of_a = torch.where(is_lone.unsqueeze(1), of_b, p_i + q_j)
    return sender_maps(of_a, torch.where(is_lone, edge, reverse)), sender_maps(of_b, edge)


def described(
    graph: ops.Graph,
    ends: tuple[Tensor, Tensor],
    maps: ops.Maps,
    signs: Sequence[float],
    draw: ops.Draw,
    d: int,
) -> GraphSheaf:
    """The sheaf of `laplacian` for a recording. It holds each edge's maps."""
    build = functools.partial(_edge_maps, maps, draw, d)
    of_edges = _numbers(graph), graph.reverse_edges()
    held = ops.edge_values(lambda *rows: torch.stack(build(*rows), 1), graph, ends, ends, of_edges)
    return GraphSheaf(graph, [HeldMaps(*held.unbind(1))], fixed_stalks=signs)


def laplacian(
    graph: ops.Graph,
    ends: tuple[Tensor, Tensor],
    maps: ops.Maps,
    signs: Sequence[float],
    draw: ops.Draw,
    z: Tensor,
) -> Tensor:
    """L Z for B = P map(tanh m), where (m, q) = ends[0]_j + ends[1]_i. After the learned stalks, z
    has a fixed one for each of the signs."""
    d = z.shape[1] - len(signs)
    of_fixed = constants(signs, z).unsqueeze(1)

    def message(
        p_i: Tensor,
        q_i: Tensor,
        p_j: Tensor,
        q_j: Tensor,
        y_j: Tensor,
        edge: Tensor,
        reverse: Tensor,
    ) -> Tensor:
        a, b = _edge_maps(maps, draw, d, p_i, q_i, p_j, q_j, edge, reverse)
        learned = times(times(a.mT, b), y_j[:, :d])
        return torch.cat([learned, of_fixed * y_j[:, d:]], dim=1) if signs else learned

    degree = cast(ops.weighted_degree(graph, z.shape[0]), z.dtype)[:, None, None]
    root = (1 + degree).rsqrt()
    y = root * z
    of_edges = _numbers(graph), graph.reverse_edges()
    return root * (degree * y - ops.aggregate_function(message, graph, ends, (*ends, y), of_edges))


def kl(graph: ops.Graph, ends: tuple[Tensor, Tensor], d: int, draw: ops.Draw) -> Tensor:
    """Each edge's divergence from the uniform rotations, for q = ends[0]_j + ends[1]_i. Beyond
    d = 3 it is estimated from one draw."""

    def of_edges(of_receiver: Tensor, of_sender: Tensor, edges: Tensor) -> Tensor:
        kappa = concentration(of_sender + of_receiver)
        at_two = -torch.log1p(-kappa.square())
        if d == 2:
            return at_two
        if d == 3:
            return at_two - 2 * torch.log1p(-kappa) - 2 * kappa
        # det(P - κ I) = (1 - κ²)^d / det(I + κ Q)
        uniform = uniform_rotations(draw, edges, d, kappa.dtype)
        log_det = log_determinant(_eye(uniform) + kappa[:, None, None] * uniform)
        return (d - 1) * (d / 2 * at_two + log_det)

    return ops.edge_values(of_edges, graph, ends[1], ends[0], _numbers(graph))


def _numbers(graph: ops.Graph) -> Tensor:
    return torch.arange(graph.num_edges, dtype=torch.int32, device=graph.device)
