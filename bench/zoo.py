"""The zoo's models beside the same models edge by edge, and what edge features cost."""

import copy
import functools
from collections.abc import Callable
from typing import Any, NamedTuple
from unittest import mock

import torch
from torch import Tensor, nn
from torch_geometric.utils import scatter

import dnsd
from dnsd import ops
from dnsd._backends.reference_stages import polynomial_of
from dnsd._tensors import pairs, times
from dnsd.zoo import _bundle, _cooperative
from dnsd.zoo._model import Model
from dnsd.zoo._orthogonal import ORTHOGONAL

from .checks import Contender, Contenders, agreeing, both_passes, on_the_reference
from .graphs import BenchGraph

# Those with their authors' own arguments. families.py has the others.
MODELS = [name for name in dnsd.zoo.__all__ if issubclass(getattr(dnsd.zoo, name), Model)]


def model_of(name: str, **options: Any) -> Any:
    """4 layers at d = 4 and f = 16, without dropout. A continuous model takes 4 Euler steps."""
    if name.endswith("SheafDiffusion") and not name.startswith("Discrete"):
        steps = {"int_method": "euler", "step_size": 0.25}
        return dnsd.create_model(name, 7, 64, 2, 2, 4, **(options or steps))
    return dnsd.create_model(name, 7, 64, 2, 4, 4, dropout=0.0)


class StoredLaplacian(NamedTuple):
    """The blocks of L on its diagonal, and those of -L for the edges."""

    diagonal: Tensor
    off: Tensor
    ends: Tensor

    def __call__(self, z: Tensor) -> Tensor:
        sent = times(self.off, z.index_select(0, self.ends[0]))
        return times(self.diagonal, z) - scatter(sent, self.ends[1], dim_size=len(z))

    def polynomial(self, z: Tensor, coefficients: Tensor, recurrence: Tensor) -> Tensor:
        return polynomial_of(self, z, coefficients, recurrence)


def stored_laplacian(
    model: Any, ends: Tensor, reverse: Tensor, h: Tensor, graph: ops.Graph, *learners: nn.Module
) -> StoredLaplacian:
    """As published: each edge's map is built once from both ends, and its reverse's is looked up.
    The normalised blocks then make a sparse matrix, which is applied entry by entry."""
    (j, i), maps, d, n = ends, model._maps(), model.options.d, len(h)
    raw = pairs(h, i, j) @ model._weight(*learners).T
    own = maps.build(raw, d)
    if maps.gated:
        gate = raw[:, -1].sigmoid()
        own = own * (gate * gate[reverse])[:, None, None]
    other = own.index_select(0, reverse)
    blocks = (own * own, own * other) if own.dim() == 2 else (own.mT @ own, own.mT @ other)
    degree = blocks[0].new_zeros(n, *own.shape[1:]).index_add(0, i, blocks[0])
    detaches = model._kind == "general" and getattr(model.options, "detach_norm", False)
    s = ops.inverse_root(degree.detach() if detaches else degree)
    left, right = s.index_select(0, i), s.index_select(0, j)
    by = torch.mul if own.dim() == 2 else torch.matmul
    diagonal, off = by(by(s, degree), s), by(by(left, blocks[1]), right)

    return StoredLaplacian(diagonal, off, ends)


def stored_turn(z: Tensor, p: Tensor, factor: Tensor, orth: str, back: bool) -> Tensor:
    """As CSNN is published: a matrix for each node, and one batched product."""
    maps = factor[:, None, None] * ORTHOGONAL[orth](p.tanh(), z.shape[1])
    return (maps.mT if back else maps) @ z


def plain_turn(h: Tensor, angles: Tensor) -> Tensor:
    """`BUNNModel`'s rotations, in plain torch."""
    cos, sin = angles.cos()[:, :, None], angles.sin()[:, :, None]
    first, second = h.unflatten(1, (angles.shape[1], 2, -1)).unbind(2)
    return torch.stack([cos * first - sin * second, sin * first + cos * second], dim=2).flatten(1)


class EdgeByEdge(nn.Module):
    """A zoo model with its Laplacian stored, and its sums over neighbours as gather and scatter."""

    def __init__(self, model: Any, edge_index: Tensor, nodes: int) -> None:
        super().__init__()
        j, i = self.ends = edge_index
        order, reversed_order = (i * nodes + j).argsort(), (j * nodes + i).argsort()
        reverse = torch.empty_like(i).index_copy_(0, order, reversed_order)
        self.model = copy.copy(model)  # with the same parameters
        self.model._is_nsd_layer = lambda: False
        self.model._laplacian = functools.partial(stored_laplacian, model, edge_index, reverse)
        self.model._heat = self._heat

    def forward(self, x: Tensor, graph: ops.Graph) -> Tensor:
        # The published models keep their states, and do not compute them again.
        plain = {"aggregate": self._sum, "recomputed": lambda function, *given: function(*given)}
        with (
            dnsd.use_backend("reference"),
            mock.patch.multiple(ops, **plain),
            mock.patch.object(_cooperative, "turn", stored_turn),
            mock.patch.object(_bundle, "turn", plain_turn),
        ):
            return self.model(x, graph)

    def _heat(self, u: Tensor, graph: ops.Graph) -> Tensor:
        """`BUNNModel`'s heat kernel, by Horner's rule on r times its terms."""
        options = self.model.options
        r = ops.weighted_degree(graph, len(u)).to(u.dtype).clamp(min=1).rsqrt().unsqueeze(1)
        total = first = r * u
        for k in range(options.max_degree, 0, -1):
            step = options.tau / k
            total = self._sum(total, graph).mul_(step * r * r).sub_(total, alpha=step).add_(first)
        return total / r

    def _sum(self, x: Tensor, graph: ops.Graph, **unused: str) -> Tensor:
        """The graph is symmetric, so the direction plays no part."""
        sent = x.flatten(1).index_select(0, self.ends[0])
        return scatter(sent, self.ends[1], dim_size=len(x)).view_as(x)


def both_ways(name: str, graph: BenchGraph) -> Contenders:
    model, x = model_of(name), torch.randn(graph.num_nodes, 7)
    built = dnsd.Graph(graph.edge_index, graph.num_nodes)
    slow = EdgeByEdge(model, graph.edge_index, graph.num_nodes)
    check = agreeing(lambda: on_the_reference(slow, x, built))
    return {
        "dnsd": Contender(both_passes(model, x, built), check),
        "edge by edge": Contender(both_passes(slow, x, built), check),
    }


def edge_features(graph: BenchGraph) -> Contenders:
    x, edges = torch.randn(graph.num_nodes, 64, requires_grad=True), graph.edge_index
    built = dnsd.Graph(edges, graph.num_nodes)

    def contender(edge_dim: int | None, learned: bool = False) -> Contender:
        conv = dnsd.DNSDConv(64, num_stalks=8, edge_dim=edge_dim)
        attr = [torch.randn(built.num_edges, edge_dim, requires_grad=learned)] if edge_dim else []
        check = agreeing(lambda: on_the_reference(conv, x, built, *attr))
        return Contender(both_passes(conv, x, built, *attr), check)

    return {
        "dnsd": contender(None),
        "dnsd, 8 edge features": contender(8),
        "dnsd, and their gradient": contender(8, learned=True),
    }


WORKLOADS: dict[str, Callable[[BenchGraph], Contenders]] = {
    **{name: functools.partial(both_ways, name) for name in MODELS},
    "edge features": edge_features,
}
