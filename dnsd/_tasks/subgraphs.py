"""Samples the subgraphs on which one large graph is trained, step by step."""

import dataclasses
import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from .feeder import Feeder, shuffled_batches


@dataclasses.dataclass(frozen=True)
class Sampling:
    """What one step trains on. Without a `batch_size`, that is all the data."""

    batch_size: int | None = None  # graphs; or on one graph, nodes
    neighbours: int | None = None  # for each node and hop; None for the edges among random nodes
    hops: int = 1


class Subgraph(NamedTuple):
    nodes: Tensor | None  # their numbers in the whole graph; None stands for all
    ends: Tensor  # [2, edges], as indices among `nodes`
    edges: Tensor  # their numbers in the whole graph
    central: int = 0  # how many of the nodes, from the first on, have their neighbours in it


Sampler = Callable[[], Iterator[Subgraph]]  # each call gives one epoch's subgraphs


@dataclasses.dataclass(frozen=True)
class Subgraphs:
    feeder: Feeder
    sampling: Sampling

    def sampler(
        self, edges: Tensor | None = None, seeds: Tensor | None = None, induced: bool = False
    ) -> Sampler:
        """Samples among those of the data set's `edges`, or all.

        Args:
            seeds: the nodes whose neighbours are sampled; by default all.
            induced: take all edges among the sampled nodes, and not only those that led to them.
        """
        if edges is None:
            edges = torch.arange(self.feeder.dataset.edges.num_edges)
        if self.sampling.neighbours is None:
            return lambda: self._among_random_nodes(edges)
        return self._neighbour_sampler(edges, seeds, induced)

    def _among_random_nodes(self, edges: Tensor) -> Iterator[Subgraph]:
        """Deals the nodes into batches, and then the edges, in one pass over each."""
        assert self.sampling.batch_size is not None
        num_nodes = self.feeder.dataset.num_nodes
        even_size = math.ceil(num_nodes / math.ceil(num_nodes / self.sampling.batch_size))
        batches = shuffled_batches(torch.arange(num_nodes), even_size, lambda b: len(b) == 1)
        batch_of_node = torch.empty(num_nodes, dtype=torch.int32)
        index_in_batch = torch.empty(num_nodes, dtype=torch.int64)
        for number, nodes in enumerate(batches):
            batch_of_node[nodes] = number
            index_in_batch[nodes] = torch.arange(len(nodes))

        source_batch, target_batch = batch_of_node[self.feeder.ends[:, edges]]
        is_inside = source_batch == target_batch
        batch_of_edge, order = source_batch[is_inside].sort(stable=True)
        counts = batch_of_edge.bincount(minlength=len(batches)).tolist()
        for nodes, inside in zip(batches, edges[is_inside][order].split(counts), strict=True):
            yield Subgraph(nodes, index_in_batch[self.feeder.ends[:, inside]], inside, len(nodes))

    def _neighbour_sampler(self, edges: Tensor, seeds: Tensor | None, induced: bool) -> Sampler:
        from torch_geometric import typing as installed
        from torch_geometric.data import Data
        from torch_geometric.loader import NeighborLoader

        if not (installed.WITH_TORCH_SPARSE or (installed.WITH_PYG_LIB and not induced)):
            needed = "torch-sparse" if induced else "pyg-lib or torch-sparse"
            raise ValueError(f"--neighbours needs {needed} here, for PyG's NeighborLoader")
        dataset, sampling = self.feeder.dataset, self.sampling
        subgraph_type = "directional" if dataset.encoding.directed else "bidirectional"
        data = Data(
            edge_index=self.feeder.ends[:, edges].contiguous(),
            num_nodes=dataset.num_nodes,
            edge_row=edges,
            node_row=torch.arange(dataset.num_nodes),
        )
        loader = NeighborLoader(
            data,
            [sampling.neighbours] * sampling.hops,
            seeds,
            batch_size=sampling.batch_size,
            shuffle=True,
            subgraph_type="induced" if induced else subgraph_type,
        )
        return lambda: (
            Subgraph(b.node_row, b.edge_index, b.edge_row, b.batch_size) for b in loader
        )
