"""`GraphShare`: one rank's part of a graph."""

import copy
import dataclasses
import zlib
from collections.abc import Sequence

import torch
from torch import Tensor

from .._backends.interface import Incidence
from .._checks import check_count
from .._graph import MOST, Graph, checked_edge_index, receiver_row, usable_in_training
from .._ops.group import check_range, group_rows
from .._tensors import sum_type
from .boundary import Boundary
from .group import Ranks
from .partition import partition


class GraphShare(Graph):
    """This rank's nodes of a graph, and the edges into them. It keeps nothing of the whole.

    Every rank builds one from the same arguments. `DNSDConv`, the NSD layers and their models take
    it in place of `edge_index`, with the rows `nodes` of the features, and return those rows of
    their output. Most of the zoo needs the whole graph. All ranks must run the same layers,
    forwards and backwards.

    Args:
        edge_index: [2, E], the whole graph's. The share is on its device.
        num_nodes: N, of the whole graph.
        flow: the layers' direction: `"source_to_target"` for `DNSDConv` and the NSD layers,
            `"target_to_source"` for the DNSD paper's models.
        owners: [N], each node's rank, as from METIS. By default the ranks get about equal numbers
            of edges, and nodes that lie near each other.
        group: the process group, if not the default one.

    Attributes:
        nodes: the numbers of this rank's nodes in the whole graph, ascending.
    """

    _is_share = True

    def __init__(
        self,
        edge_index: Tensor,
        num_nodes: int,
        *,
        flow: str = "source_to_target",
        owners: Tensor | None = None,
        group: "torch.distributed.ProcessGroup | None" = None,
    ) -> None:
        check_count("num_nodes", num_nodes, least=0)
        ranks = Ranks(group)
        self._row = receiver_row(flow)
        edges = checked_edge_index(edge_index).cpu()
        check_range(edges, num_nodes)
        receivers, senders = edges[self._row], edges[1 - self._row]
        if owners is None:
            owners = partition(receivers, senders, num_nodes, ranks.count)
        owners = _checked_owners(owners, num_nodes, ranks.count)
        arrays = (receivers, senders, owners)
        checksums = tuple(zlib.crc32(array.contiguous().numpy().data) for array in arrays)
        if len(set(ranks.each(checksums))) > 1:
            raise ValueError("the ranks were not all given the same graph, flow and owners")
        with usable_in_training():
            self._take(ranks, receivers, senders, owners)
            self._move(edge_index.device)

    def _take(self, ranks: Ranks, receivers: Tensor, senders: Tensor, owners: Tensor) -> None:
        """Keeps this rank's part. Its own nodes are numbered first, and then the boundary's in the
        order of their arrival."""
        size = len(owners)
        is_mine = owners == ranks.rank
        self.nodes = is_mine.nonzero().flatten()
        inward, outward = is_mine[receivers], is_mine[senders]

        def by_rank(crossing: Tensor, far_ends: Tensor) -> tuple[Tensor, list[int]]:
            """The crossing edges' senders, by the rank of their far ends; and how many for each."""
            keys = (owners[far_ends[crossing]].long() * size + senders[crossing]).unique()
            counts = torch.bincount(keys // max(size, 1), minlength=ranks.count)
            return keys % max(size, 1), counts.tolist()

        needed, received = by_rank(inward & ~outward, senders)
        offered, sent = by_rank(outward & ~inward, receivers)
        known = torch.cat([self.nodes, needed])
        if max(ranks.each(max(len(known), int(inward.sum())))) > MOST:
            raise ValueError(
                f"a share holds at most {MOST} nodes and as many edges; use more ranks"
            )
        local = torch.empty(size, dtype=torch.int32)
        local[known] = torch.arange(len(known), dtype=torch.int32)
        self._group(local[receivers[inward]], local[senders[inward]], len(known))
        self._sent_edges = torch.bincount(senders, minlength=size)[known].clamp(min=1)
        self._boundary = Boundary(ranks, local[offered], sent, received)
        # Every edge has its reverse as often as itself if that is so at each rank's nodes.
        inward_keys = (receivers[inward].long() * size + senders[inward]).sort().values
        outward_keys = (senders[outward].long() * size + receivers[outward]).sort().values
        self._symmetric = all(ranks.each(torch.equal(inward_keys, outward_keys)))

    def _group(self, receivers: Tensor, senders: Tensor, known: int) -> None:
        by_receiver = group_rows(receivers, senders, len(self.nodes))
        self._local = Incidence(by_receiver, group_rows(senders, receivers, known))

    def _move(self, device: torch.device) -> None:
        self._local = self._local.to(device)
        by_receiver, by_sender = self._local
        self._rows = (by_sender, by_receiver) if self._row else (by_receiver, by_sender)
        self.nodes = self.nodes.to(device)
        self._sent_edges = self._sent_edges.to(device)
        self._boundary = dataclasses.replace(self._boundary, rows=self._boundary.rows.to(device))
        self._looped = None

    @property
    def num_nodes(self) -> int:
        """The number of this rank's own nodes."""
        return len(self.nodes)

    def to(self, device: torch.device | str | int) -> "GraphShare":
        moved = copy.copy(self)
        with usable_in_training():
            moved._move(torch.device(device))
        return moved

    def extend(self, x: Tensor) -> Tensor:
        return self._boundary.extend(x)

    def _with_edges(self, edge_index: Tensor) -> Graph:
        looped = copy.copy(self)
        looped._group(edge_index[self._row], edge_index[1 - self._row], self._local.by_sender.size)
        looped._move(self.device)
        looped._boundary = self._boundary
        return looped

    def _incidence(self, flow: str) -> Incidence:
        if receiver_row(flow) != self._row:
            raise ValueError(f"this layer needs a GraphShare that was built with flow={flow!r}")
        return self._local

    def _scale(self, flow: str, dtype: torch.dtype) -> Tensor:
        """As for a `Graph`, but from the whole graph's degrees."""
        return self._sent_edges.to(sum_type(dtype)).rsqrt()

    def __repr__(self) -> str:
        return (
            f"GraphShare(num_nodes={self.num_nodes}, boundary={sum(self._boundary.received)}, "
            f"num_edges={self.num_edges}, device={self.device})"
        )


def _checked_owners(owners: Tensor | Sequence[int], nodes: int, ranks: int) -> Tensor:
    owners = torch.as_tensor(owners).cpu()
    fits = owners.shape == (nodes,) and not owners.is_floating_point()
    if not fits or bool(((owners < 0) | (owners >= ranks)).any()):
        raise ValueError(f"owners must hold a rank from 0 to {ranks - 1} for each of {nodes} nodes")
    return owners.int()
