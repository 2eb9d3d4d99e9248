"""`LayerSheaf`: one layer's sheaf, on a graph or on a hypergraph."""

from __future__ import annotations

import abc
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from .. import ops
from .._recording import GraphSheaf, HypergraphSheaf, RawMaps, Step
from .._tensors import add_into, cast, constants, square, sum_type, take, times
from .parts import EdgeMaps, Part, chunks_of


class Block(NamedTuple):
    """A Laplacian on some stalks, which it does not mix with others: L X = D X - adjacency(X)."""

    stalks: slice
    degree: Tensor  # D: [N, d, d], or diagonals [N, d]
    adjacency: Callable[[Tensor], Tensor]


class LayerSheaf(abc.ABC):
    """An edge has a receiver i with the map A, a sender j with the map B, and a weight w.

    Attributes:
        ends: the receivers and the senders of the edges on which the layer runs, [2, E].
    """

    ends: Tensor
    num_nodes: int
    num_stalks: int  # with any fixed ones

    @staticmethod
    def of(step: Step) -> LayerSheaf | None:
        """That of a recorded step, if it has one."""
        if step.describe is None:
            return None
        sheaf = step.describe()
        return (
            OnAGraph(sheaf, step.state) if isinstance(sheaf, GraphSheaf) else OnAHypergraph(sheaf)
        )

    @property
    def every_edge(self) -> Tensor:
        return torch.arange(self.ends.shape[1], device=self.ends.device)

    @property
    def joined_ends(self) -> Tensor:
        """`ends` in one numbering, in which any hyperedges follow the nodes."""
        return self.ends

    def numbers_of(self, edge_index: object, x: Tensor) -> Tensor:
        """The layer's own number for each edge that its model was given with x."""
        return self.every_edge

    @abc.abstractmethod
    def learned_maps(self, edges: Tensor) -> list[tuple[slice, EdgeMaps]]:
        """For each part of the sheaf, its stalks and its maps on those edges."""

    @abc.abstractmethod
    def blocks(self) -> list[Block]:
        """The Laplacian, in float64."""

    @abc.abstractmethod
    def dirichlet_energy(self, x: Tensor) -> Tensor:
        """`energy` with A = B = I and w = 1."""

    @abc.abstractmethod
    def _differences(self, x: Tensor, edges: Tensor) -> Iterator[list[tuple[Tensor, Tensor]]]:
        """For each chunk of those edges and each part, A X_i - B X_j and its weights."""

    def maps(self, edges: Tensor) -> tuple[Tensor, Tensor]:
        """The learned A and B of those edges, [n, rows, d]. Each part has its own rows."""
        parts = self.learned_maps(edges)
        d = max(stalks.stop for stalks, _ in parts)

        def placed(maps: Tensor, stalks: slice) -> Tensor:
            return torch.nn.functional.pad(square(maps), (stalks.start, d - stalks.stop))

        a = torch.cat([placed(maps.a, stalks) for stalks, maps in parts], dim=1)
        b = torch.cat([placed(maps.b, stalks) for stalks, maps in parts], dim=1)
        return a, b

    def disagreements(self, x: Tensor, edges: Tensor) -> Tensor:
        """‖A X_i - B X_j‖ for those edges, [n]."""
        squares = [
            torch.stack([difference.square().sum((1, 2)) for difference, _ in parts]).sum(0)
            for parts in self._differences(cast(x, sum_type(x.dtype)), edges)
        ]
        return torch.cat(squares).sqrt()

    def energy(self, x: Tensor) -> Tensor:
        """(1 / N) Σ_e w_e ‖A X_i - B X_j‖², in float64."""
        total = x.new_zeros((), dtype=torch.float64)
        for parts in self._differences(cast(x, sum_type(x.dtype)), self.every_edge):
            for difference, weight in parts:
                total += (weight * difference.double().square().sum(2)).sum()
        return total / max(self.num_nodes, 1)

    def chunks(self, edges: Tensor, width: int = 1) -> list[Tensor]:
        """Those edges in pieces whose maps, and states of that width, take little memory."""
        return chunks_of(edges, self.num_stalks * max(2 * self.num_stalks, width))


class OnAGraph(LayerSheaf):
    """Its Laplacian is the matrix of the form ½ Σ_e w_e ‖A X_i - B X_j‖². The half is there because
    an undirected edge is stored twice."""

    def __init__(self, sheaf: GraphSheaf, state: Tensor) -> None:
        self._graph = sheaf.graph
        self.ends = ops.edge_ends(sheaf.graph, state, flow=sheaf.flow)
        self.num_nodes, self.num_stalks = state.shape[:2]
        self._learned = [Part(maps, sheaf.graph, self.ends, sheaf.flow) for maps in sheaf.parts]
        self._parts = list(self._learned)
        if sheaf.fixed_stalks:
            fixed = _fixed_stalks(sheaf, state)
            self._parts.append(Part(fixed, sheaf.graph, self.ends, sheaf.flow))

    def numbers_of(self, edge_index: object, x: Tensor) -> Tensor:
        graph = getattr(edge_index, "graph", edge_index)  # of a `ConnectionGraph`
        assert isinstance(graph, (Tensor, ops.Graph))
        given, own = ops.weighted_graph(graph, x)[0].edge_index, self._graph.edge_index
        if own[:, : given.shape[1]].equal(given):  # any loops were appended
            return self.every_edge[: given.shape[1]]
        keys, order = (own[0] * self.num_nodes + own[1]).sort(stable=True)
        wanted = given[0] * self.num_nodes + given[1]
        if not torch.isin(wanted, keys).all():
            raise ValueError(
                "the model's forward leaves out some of the edges, so they have no maps"
            )
        return order[torch.searchsorted(keys, wanted)]

    def learned_maps(self, edges: Tensor) -> list[tuple[slice, EdgeMaps]]:
        return [(part.stalks, part.of_edges(edges)) for part in self._learned]

    def dirichlet_energy(self, x: Tensor) -> Tensor:
        return ops.dirichlet_energy(x, self._graph)

    def _differences(self, x: Tensor, edges: Tensor) -> Iterator[list[tuple[Tensor, Tensor]]]:
        for chunk in self.chunks(edges, x.shape[2]):
            x_i, x_j = (take(x, ends) for ends in self.ends[:, chunk])
            differences = []
            for part in self._parts:
                a, b, weight = (cast(each, x.dtype) for each in part.of_edges(chunk))
                difference = times(a, x_i[:, part.stalks]) - times(b, x_j[:, part.stalks])
                differences.append((difference, weight))
            yield differences

    def blocks(self) -> list[Block]:
        on_the_same_stalks: dict[int, list[Part]] = {}
        for part in self._parts:
            on_the_same_stalks.setdefault(part.stalks.start, []).append(part.for_sums())
        return [self._block(parts) for parts in on_the_same_stalks.values()]

    def _block(self, parts: Sequence[Part]) -> Block:
        def adjacency(x: Tensor) -> Tensor:
            return functools.reduce(Tensor.add_, (part.cross(x) for part in parts)).div_(2)

        degree = None
        for part in parts:
            for chunk in chunks_of(self.every_edge, 2 * part.num_stalks**2):
                a, b, weight = (each.double() for each in part.of_edges(chunk))
                if degree is None:
                    degree = a.new_zeros(self.num_nodes, *a.shape[1:])
                for maps, nodes in zip((a, b), self.ends[:, chunk], strict=True):
                    add_into(degree, _gram(maps, weight / 2), nodes)
        assert degree is not None
        return Block(parts[0].stalks, degree, adjacency)


class OnAHypergraph(LayerSheaf):
    """An edge is a node i in a hyperedge j. The hyperedge's state X_j is the mean of A X over its
    nodes, and B = I. The Laplacian is the matrix of the form Σ_e ‖A X_i - X_j‖²."""

    def __init__(self, sheaf: HypergraphSheaf) -> None:
        self._sheaf = sheaf
        self.ends = sheaf.index.long()
        self.num_nodes, self.num_stalks = len(sheaf.raw[0]), sheaf.num_stalks
        sizes = self.ends[1].bincount(minlength=len(sheaf.raw[1]))
        self._sizes = sizes.clamp(min=1)[:, None, None]

    @property
    def joined_ends(self) -> Tensor:
        return torch.stack([self.ends[0], self.ends[1] + self.num_nodes])

    def learned_maps(self, edges: Tensor) -> list[tuple[slice, EdgeMaps]]:
        (p, q), (nodes, hyperedges) = self._sheaf.raw, self.ends[:, edges]
        a = self._sheaf.maps.build(take(p, nodes) + take(q, hyperedges), self.num_stalks)
        identity = a.new_ones(a.shape[:2])
        maps = EdgeMaps(a, identity if a.dim() == 2 else square(identity), identity[:, :1])
        return [(slice(0, self.num_stalks), maps)]

    def dirichlet_energy(self, x: Tensor) -> Tensor:
        sums = x.new_zeros(len(self._sizes), *x.shape[1:], dtype=torch.float64)
        chunks = [self.ends[:, chunk] for chunk in self.chunks(self.every_edge, x.shape[2])]
        for nodes, hyperedges in chunks:
            add_into(sums, take(x, nodes).double(), hyperedges)
        means = sums / self._sizes
        squares = [(take(x, nodes) - take(means, of)).square().sum() for nodes, of in chunks]
        return torch.stack(squares).sum() / max(self.num_nodes, 1)

    def _differences(self, x: Tensor, edges: Tensor) -> Iterator[list[tuple[Tensor, Tensor]]]:
        means = self._one_way(x) / self._sizes
        for chunk in self.chunks(edges, x.shape[2]):
            nodes, hyperedges = self.ends[:, chunk]
            ((_, maps),) = self.learned_maps(chunk)
            difference = times(cast(maps.a, x.dtype), take(x, nodes)) - take(means, hyperedges)
            yield [(difference, maps.weight)]

    def blocks(self) -> list[Block]:
        def adjacency(x: Tensor) -> Tensor:
            return self._one_way(self._one_way(x) / self._sizes, transpose=True)

        sheaf = self._sheaf
        raw = sheaf.raw[0].double(), sheaf.raw[1].double()
        flow = "target_to_source"
        degree = ops.degree(sheaf.members, raw, self.num_stalks, maps=sheaf.maps, flow=flow)
        return [Block(slice(0, self.num_stalks), degree, adjacency)]

    def _one_way(self, x: Tensor, transpose: bool = False) -> Tensor:
        """Σ A X_i for each hyperedge, or with `transpose` Σ Aᵀ X_j for each node."""
        sheaf = self._sheaf
        raw = cast(sheaf.raw[0], x.dtype), cast(sheaf.raw[1], x.dtype)
        return ops.aggregate_one_end(x, sheaf.members, raw, maps=sheaf.maps, transpose=transpose)


def _fixed_stalks(sheaf: GraphSheaf, state: Tensor) -> RawMaps:
    """The part in which A is 1, and B is each fixed stalk's sign."""
    like = cast(state.new_empty(0), sum_type(state.dtype))
    signs = constants(sheaf.fixed_stalks, like).expand(len(state), -1)
    zeros, count = torch.zeros_like(signs), signs.shape[1]
    return RawMaps(
        a=(torch.ones_like(signs), zeros),
        b=(signs, zeros),
        maps=ops.Maps("diagonal"),
        num_stalks=count,
        first_stalk=state.shape[1] - count,
        edge_weight=sheaf.fixed_weight,
        tanh=False,
    )


def _gram(maps: Tensor, weight: Tensor) -> Tensor:
    """Mᵀ W M, where W has the weights on its diagonal. Diagonal maps give diagonals."""
    if maps.dim() == 2:
        return weight * maps.square()
    return maps.mT @ (weight.unsqueeze(2) * maps)
