"""`Feeder`: a model's inputs for a data set, or for a part of it."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader

from .._data.dataset import Dataset
from .._data.feature_matrix import feature_rows, gather_ranges
from .._declaration import Declaration
from .._graph import Graph
from .._nn.calling import Inputs

if TYPE_CHECKING:
    from torch_geometric.data import Data

SCORED_NODES = 2**13  # about this many are in a batch of graphs that takes no gradient


class _ByGraph(NamedTuple):
    """Nodes or edges, sorted by their graph."""

    order: Tensor
    starts: Tensor  # [graphs + 1]: where each graph's are in `order`

    @classmethod
    def of(cls, graph_of_each: np.ndarray, num_graphs: int) -> _ByGraph:
        counts = np.bincount(graph_of_each, minlength=num_graphs)
        order = graph_of_each.argsort(kind="stable")
        return cls(torch.from_numpy(order), torch.from_numpy(np.append(0, counts.cumsum())))

    def of_graphs(self, graphs: Tensor) -> tuple[Tensor, Tensor]:
        """Those graphs' nodes or edges end to end, and where each graph's start among them."""
        positions, starts = gather_ranges(self.starts, graphs)
        return self.order[positions], starts


@dataclasses.dataclass(frozen=True)
class Feeder:
    dataset: Dataset  # with only what the model takes
    flips: bool  # the model's receivers are edge_index[0], and a data set's are its second row
    device: torch.device
    dtype: torch.dtype = torch.float32

    @classmethod
    def for_model(
        cls,
        dataset: Dataset,
        declaration: Declaration,
        device: torch.device,
        dtype: torch.dtype = torch.float32,
    ) -> Feeder:
        """Leaves out the loops, weights and edge features that such a model does not take."""
        edges = dataset.edges
        if not declaration.supports_loops:
            edges = edges.only(~edges.is_loop)
        if not declaration.supports_edge_weight:
            edges = edges._replace(weight=None)
        if not declaration.supports_edge_attr:
            edges = edges._replace(attr=None)
        flips = dataset.encoding.directed and declaration.flow == "target_to_source"
        return cls(dataclasses.replace(dataset, edges=edges), flips, device, dtype)

    @property
    def ends(self) -> Tensor:
        """The data set's sources and targets, [2, E], on the CPU."""
        return torch.from_numpy(self.dataset.edges.ends)

    def to_pyg(self, split: int) -> Data:
        """The whole data set, with its edges in the model's direction."""
        data = self.dataset.to_pyg(split)
        if self.flips:
            data.edge_index = data.edge_index.flip(0)
        return data

    def inputs(
        self, ends: Tensor, edges: Tensor | None = None, nodes: Tensor | None = None
    ) -> Inputs:
        """The inputs for some of the data set's `edges` and `nodes`, or for all. `ends` has those
        edges' sources and targets, as indices among those nodes."""
        x = (
            self._all_features
            if nodes is None
            else self._moved(feature_rows(self.dataset.x, nodes))
        )
        edge_index = (ends.flip(0) if self.flips else ends).to(self.device)

        def of_edges(values: np.ndarray | None) -> Tensor | None:
            if values is None:
                return None
            every = torch.from_numpy(values)
            return self._moved(every if edges is None else every[edges])

        weight, attr = of_edges(self.dataset.edges.weight), of_edges(self.dataset.edges.attr)
        inputs = Inputs(x, Graph(edge_index, x.shape[0]), edge_index, weight, attr)
        if self.dataset.edges.type is None:
            return inputs
        edge_type, node_type = torch.from_numpy(self.dataset.edges.type), self._node_type
        return inputs._replace(
            edge_type=(edge_type if edges is None else edge_type[edges]).to(self.device),
            node_type=(node_type if nodes is None else node_type[nodes]).to(self.device),
            is_hypergraph=self.dataset.encoding.hyperedges,
        )

    def all_inputs(self) -> Iterator[Inputs]:
        """The one graph; or all of many, in batches and in order."""
        if self.dataset.has_whole_graphs:
            yield from self.in_batches(torch.arange(len(self.dataset.ids)))
        else:
            yield self.inputs(self.ends)

    def in_batches(self, graphs: Tensor) -> Iterator[Inputs]:
        """Those graphs in order, for a pass without gradients."""
        size = max(1, SCORED_NODES * len(self.dataset.ids) // self.dataset.num_nodes)
        return map(self.batch, graphs.split(size))

    def batch(self, graphs: Tensor) -> Inputs:
        """Those graphs as one, in which each one's nodes follow those of the one before."""
        nodes, first_nodes = self._nodes_by_graph.of_graphs(graphs)
        edges, first_edges = self._edges_by_graph.of_graphs(graphs)
        shifts = first_nodes[:-1].repeat_interleave(first_edges.diff())
        ends = self._index_in_its_graph[self.ends[:, edges]] + shifts
        batch = torch.arange(len(graphs)).repeat_interleave(first_nodes.diff())
        inputs = self.inputs(ends, edges, nodes)
        return inputs._replace(batch=batch.to(self.device), num_graphs=len(graphs))

    def node_count(self, graphs: Tensor) -> int:
        starts = self._nodes_by_graph.starts
        return int((starts[graphs + 1] - starts[graphs]).sum())

    def _moved(self, values: Tensor) -> Tensor:
        return values.to(self.device, self.dtype)

    @functools.cached_property
    def _all_features(self) -> Tensor:
        return self._moved(self.dataset.x)

    @functools.cached_property
    def _node_type(self) -> Tensor:
        return torch.as_tensor(self.dataset.node_type)

    @property
    def _graph_of_node(self) -> np.ndarray:
        assert self.dataset.graph_of_node is not None, "the data set has one graph"
        return self.dataset.graph_of_node

    @functools.cached_property
    def _nodes_by_graph(self) -> _ByGraph:
        return _ByGraph.of(self._graph_of_node, len(self.dataset.ids))

    @functools.cached_property
    def _edges_by_graph(self) -> _ByGraph:
        return _ByGraph.of(self._graph_of_node[self.dataset.edges.ends[0]], len(self.dataset.ids))

    @functools.cached_property
    def _index_in_its_graph(self) -> Tensor:
        order, starts = self._nodes_by_graph
        return order.argsort() - starts[self._graph_of_node]


def shuffled_batches(
    items: Tensor, size: int, is_one_node: Callable[[Tensor], bool]
) -> list[Tensor]:
    """The nodes or graphs in a new random order, `size` at a time.

    Batch norm cannot train on a single node, so a batch that `is_one_node` joins its neighbour.
    """
    batches: list[Tensor] = []
    for drawn in DataLoader(range(len(items)), size, shuffle=True, collate_fn=torch.tensor):  # type: ignore[arg-type]
        batch = items[drawn]
        if batches and (is_one_node(batch) or is_one_node(batches[-1])):
            batch = torch.cat([batches.pop(), batch])
        batches.append(batch)
    return batches
