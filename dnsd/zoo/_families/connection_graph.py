"""`ConnectionGraph`: the fixed maps that align each node's tangent space with its neighbours'."""

import copy
from collections.abc import Iterator

import torch
from torch import Tensor

from ... import ops
from ..._checks import check_count, check_flags, check_tensor
from ..._tensors import cast, sum_type, without_autocast
from .._model import unweighted_graph

GROUP_NODES, GROUP_BYTES = 512, 2**27  # as published, since the groups decide the frames' signs
CHUNK_NUMBERS = 2**22


class ConnectionGraph:
    """A graph and its maps, made once from its features. The connection models take it in place of
    `edge_index`. It does not follow x, so build another when the features change.

    1. The graph is made symmetric and its repeats merged. A node with fewer than d edges is joined
       to the d nodes that are nearest in x.
    2. A node's frame O [p, d] has the main directions of x_j - x_i over its neighbours j.
    3. An edge's Aᵀ B is the orthogonal matrix that is nearest to O_iᵀ O_j.

    It holds d² numbers for each edge, and while it is built d dense copies of x.

    Args:
        x: the features [N, p], with p at least d.
        stalk_dim: d.
        add_self_loops: append one loop per node.
        batch: each node's graph [N], where there are several. Each then gets the edges and the
            frames that it would get alone.

    Attributes:
        graph: the `Graph` on which the layers run.
        maps: Aᵀ B for each of its edges, [E, d, d].
    """

    def __init__(
        self,
        x: Tensor,
        edge_index: Tensor | ops.Graph,
        stalk_dim: int,
        add_self_loops: bool = False,
        batch: Tensor | None = None,
    ) -> None:
        check_tensor("x", x, "N", "p", sparse=True)
        check_count("stalk_dim", stalk_dim)
        check_flags(add_self_loops=add_self_loops)
        if x.shape[1] < stalk_dim:
            raise ValueError(
                f"a connection Laplacian with {stalk_dim} stalks needs at least as many features, "
                f"but there are {x.shape[1]}"
            )
        self.stalk_dim = stalk_dim
        self.add_self_loops = bool(add_self_loops)
        ends = ops.edge_ends(unweighted_graph(self, x, edge_index), x)
        # Tensors that are made in inference mode could not serve a later training pass.
        with torch.inference_mode(False), torch.no_grad(), without_autocast(x):
            x = cast(x.to_dense(), sum_type(x.dtype))
            if not x.isfinite().all():
                raise ValueError(
                    "a connection Laplacian needs finite features, but x has NaN or inf"
                )
            parts = _nodes_of_each_graph(batch, ends, x.shape[0])
            ends = _completed(x, ends, parts, stalk_dim, self.add_self_loops)
            self.graph = ops.Graph(ends.flip(0), x.shape[0])
            self.maps = _alignments(_frames(x, ends, parts, stalk_dim), ends)

    def to(self, device: torch.device | str | int) -> "ConnectionGraph":
        """The same on `device`."""
        moved = copy.copy(self)
        moved.graph, moved.maps = self.graph.to(device), self.maps.to(device)
        return moved

    def _with_identity_maps(self) -> "ConnectionGraph":
        control = copy.copy(self)
        eye = torch.eye(self.stalk_dim, dtype=self.maps.dtype, device=self.maps.device)
        control.maps = eye.expand_as(self.maps)
        return control

    def _check_is_for(self, stalk_dim: int, add_self_loops: bool) -> None:
        if (self.stalk_dim, self.add_self_loops) != (stalk_dim, add_self_loops):
            raise ValueError(
                f"the model has stalk_dim={stalk_dim} and add_self_loops={add_self_loops}, but "
                f"the ConnectionGraph has {self.stalk_dim} and {self.add_self_loops}"
            )

    def __repr__(self) -> str:
        sizes = f"num_nodes={self.graph.num_nodes}, num_edges={self.graph.num_edges}"
        return f"ConnectionGraph({sizes}, stalk_dim={self.stalk_dim})"


def _nodes_of_each_graph(batch: Tensor | None, ends: Tensor, num_nodes: int) -> list[Tensor]:
    if batch is None:
        return [torch.arange(num_nodes, device=ends.device)]
    if not isinstance(batch, Tensor) or batch.is_floating_point() or batch.shape != (num_nodes,):
        raise ValueError(f"batch must hold a whole number for each of the {num_nodes} nodes")
    batch = batch.to(ends.device)
    if (batch[ends[0]] != batch[ends[1]]).any():
        raise ValueError("an edge joins two nodes that batch puts in different graphs")
    in_order, nodes = batch.sort(stable=True)
    return list(nodes.split(in_order.unique_consecutive(return_counts=True)[1].tolist()))


def _merged(ends: Tensor, num_nodes: int) -> Tensor:
    """Those edges [2, n] and their reverses, each once and sorted."""
    keys = torch.cat([ends[0] * num_nodes + ends[1], ends[1] * num_nodes + ends[0]]).unique()
    return torch.stack([keys // num_nodes, keys % num_nodes])


def _completed(x: Tensor, ends: Tensor, parts: list[Tensor], d: int, loops: bool) -> Tensor:
    """The receivers and senders [2, E] of step 1, in the order of the receivers."""
    num_nodes = x.shape[0]
    ends = _merged(ends, num_nodes)
    is_short = ends[0].bincount(minlength=num_nodes) < d
    added = [pairs for nodes in parts for pairs in _nearest(x, nodes, is_short[nodes], d)]
    ends = _merged(torch.cat([ends, *added], dim=1), num_nodes)
    if not loops:
        return ends
    ends = torch.cat([ends, torch.arange(num_nodes, device=x.device).expand(2, -1)], dim=1)
    return ends[:, ends[0].argsort(stable=True)]


def _nearest(x: Tensor, nodes: Tensor, is_short: Tensor, d: int) -> Iterator[Tensor]:
    """Yields pairs [2, n] of a short node, and one of the d others that are nearest to it."""
    if not is_short.any():
        return
    own = x[nodes]
    for chunk in is_short.nonzero().flatten().split(CHUNK_NUMBERS // len(nodes) + 1):
        distances = torch.cdist(own[chunk], own)
        distances[torch.arange(len(chunk), device=x.device), chunk] = torch.inf
        nearest = distances.topk(min(d, len(nodes) - 1), largest=False).indices
        yield nodes[torch.stack([chunk.unsqueeze(1).expand_as(nearest), nearest]).flatten(1)]


def _groups(nodes: Tensor, degrees: Tensor, row_bytes: int) -> Iterator[Tensor]:
    """Yields the nodes by rising degree, in groups whose padded neighbours fit `GROUP_BYTES`."""
    in_order, order = degrees[nodes].sort(stable=True)
    rising = in_order.tolist()
    first = 0
    while first < len(rising):
        size = min(GROUP_NODES, len(rising) - first)
        while size > 1 and size * rising[first + size - 1] * row_bytes > GROUP_BYTES:
            size -= 1
        yield nodes[order[first : first + size]]
        first += size


def _frames(x: Tensor, ends: Tensor, parts: list[Tensor], d: int) -> Tensor:
    """Each node's O, [N, p, d]."""
    num_nodes, p = x.shape
    degrees = ends[0].bincount(minlength=num_nodes)
    starts = degrees.cumsum(0) - degrees
    senders = torch.cat([ends[1], ends.new_zeros(1)])  # so that even a graph without edges has one
    frames = x.new_empty(num_nodes, p, d)
    for group in (g for nodes in parts for g in _groups(nodes, degrees, p * x.itemsize)):
        top_degree = int(degrees[group[-1]])
        places = torch.arange(max(top_degree, d), device=x.device)
        edges = (starts[group].unsqueeze(1) + places).clamp(max=ends.shape[1])
        # A node stands in for the neighbours that it lacks, which adds columns of zeros.
        is_edge = places < degrees[group].unsqueeze(1)
        neighbours = torch.where(is_edge, senders[edges], group.unsqueeze(1))
        y = (x[neighbours] - x[group].unsqueeze(1)).mT
        if top_degree <= p:
            leading = torch.linalg.svd(y, full_matrices=False).U[:, :, :d]
            frames[group] = torch.linalg.qr(leading).Q
        else:
            rising = torch.linalg.eigh(y.double() @ y.double().mT).eigenvectors
            frames[group] = rising[:, :, -d:].flip(2).to(x.dtype)
    return frames


def _alignments(frames: Tensor, ends: Tensor) -> Tensor:
    """U Vᵀ for each edge, where U Σ Vᵀ = O_iᵀ O_j."""
    _, p, d = frames.shape
    maps = frames.new_empty(ends.shape[1], d, d)
    step = CHUNK_NUMBERS // (p * d) + 1
    for first in range(0, ends.shape[1], step):
        i, j = ends[:, first : first + step]
        u, _, v_transposed = torch.linalg.svd(frames[i].mT @ frames[j])
        maps[first : first + step] = u @ v_transposed
    return maps
