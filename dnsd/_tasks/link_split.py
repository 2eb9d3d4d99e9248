"""Splits a graph's edges for learning links, and draws pairs that are not joined.

The unit of the split is a pair of nodes, so an edge, its reverse and its repeats stay together.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from .._data.dataset import Dataset
from .._data.drawn_splits import PARTS, TEST, TRAIN, VALIDATION, nearest_cuts

VALIDATION_SHARE, TEST_SHARE = 0.05, 0.1
HIDDEN_SHARE = 0.3  # of the training pairs, in each step
FEWEST_PAIRS = 10
MOST_DRAWS = 64  # of a target that its source is not joined to
# In place of a part or of a pair. A loop, and an edge of another relation, is never asked about.
NOT_ASKED = -1


def pair_keys(ends: Tensor, num_nodes: int) -> Tensor:
    """A number for each of the pairs [2, n], which is the same for its reverse."""
    return torch.minimum(*ends) * num_nodes + torch.maximum(*ends)


class Step(NamedTuple):
    """What one step of training does with some edges, as two masks of them."""

    passes: Tensor  # they pass messages
    is_asked: Tensor


class LinkSplit:
    """One split at random, which follows from its number alone.

    Attributes:
        training_edges: those of the training pairs, and those that are never asked about.
        scored: for each part, its joined pairs [2, n] and as many pairs that no edge joins.
            The training part's are a sample, for its curve. Between two types, and with times, each
            of the latter has the source of one of the former.
    """

    def __init__(self, dataset: Dataset, number: int) -> None:
        self._ends = ends = torch.from_numpy(dataset.edges.ends)
        self._num_nodes = len(dataset.ids)
        self._sides = dataset.sides
        # Between two types an edge's reverse is no link of its own.
        self._is_directed = dataset.encoding.directed and self._sides is None
        # Otherwise a model would gain by telling which sources are active, or have yet to appear.
        self._keeps_sources = self._sides is not None or dataset.edges.time is not None
        self._is_learned = torch.from_numpy(dataset.is_of_relation(0, or_reverse=True))
        is_asked = self._is_learned & (ends[0] != ends[1])
        keys = pair_keys(ends[:, is_asked], self._num_nodes)
        self._all_keys, pair_of_asked = keys.unique(return_inverse=True)
        self._pair_of_edge = torch.full_like(ends[0], NOT_ASKED).masked_scatter(
            is_asked, pair_of_asked
        )
        self._check_counts()

        generator = torch.Generator().manual_seed(number)
        self._part_of_pair = self._parts_of_pairs(generator)
        self._training_keys = self._all_keys[self._part_of_pair == TRAIN]
        part_of_edge = self._part_of_pair[self._pair_of_edge].masked_fill(~is_asked, NOT_ASKED)
        self.training_edges = self._can_train(part_of_edge).nonzero().flatten()

        joined = [self.distinct_links(ends[:, part_of_edge == part]) for part in range(len(PARTS))]
        sample = torch.randperm(joined[TRAIN].shape[1], generator=generator)
        joined[TRAIN] = joined[TRAIN][:, sample[: joined[TEST].shape[1]]]
        apart: Sequence[Tensor]
        if self._keeps_sources:
            apart = [self._non_edges_from_sources(pairs, generator) for pairs in joined]
        else:
            counts = [pairs.shape[1] for pairs in joined]
            apart = self._distinct_non_edges(sum(counts), generator).split(counts, dim=1)
        self.scored = dict(zip(PARTS, zip(joined, apart, strict=True), strict=True))

    def passing_edges(self) -> Tensor:
        """The edges that pass messages when held-out pairs are scored."""
        return self.training_edges

    def degrees(self) -> Tensor:
        """How often each node is an end of those edges, if they are of the relation to learn."""
        edges = self.passing_edges()
        ends = self._ends[:, edges[self._is_learned[edges]]]
        return ends.flatten().bincount(minlength=self._num_nodes)

    def known_pairs(self) -> Tensor:
        """The joined pairs [2, n] that are not in the test part, each with its lower node first."""
        return self._pairs_of(self._all_keys[self._part_of_pair != TEST])

    def step(self, edges: Tensor) -> Step:
        """Hides a random share of the pairs of those training edges, and asks about them."""
        pair_of_edge = self._pair_of_edge[edges]
        can_be_asked = pair_of_edge != NOT_ASKED
        pairs, positions = pair_of_edge[can_be_asked].unique(return_inverse=True)
        is_pair_hidden = torch.randperm(len(pairs)) < HIDDEN_SHARE * len(pairs)
        is_hidden = torch.zeros_like(can_be_asked)
        is_hidden[can_be_asked] = is_pair_hidden[positions]
        return Step(~is_hidden, is_hidden)

    def distinct_links(self, ends: Tensor, nodes: Tensor | None = None) -> Tensor:
        """Each of the edges once. On an undirected graph that is each pair once, and between two
        types it starts at its source. `ends` are indices among the `nodes`, or among all."""
        if not self._is_directed:
            order = ends if nodes is None or self._sides is None else nodes[ends]
            ends = torch.where(order[0] < order[1], ends, ends.flip(0))
        size = self._num_nodes if nodes is None else len(nodes)
        keys = (ends[0] * size + ends[1]).unique()
        return torch.stack([keys // size, keys % size])

    def non_edges_for_training(self, joined: Tensor, nodes: Tensor | None) -> Tensor:
        """For most of the `joined` pairs of the `nodes` (or of all), a random one that no training
        edge joins.

        A held-out edge is as likely among them as any other pair. If they avoided those too, a
        model could learn which pairs it is never told are apart, and so find the test edges.
        """
        if self._keeps_sources:
            pairs = self._with_random_targets(joined, nodes)
        elif nodes is None:
            pairs = torch.randint(self._num_nodes, joined.shape)
        else:
            candidates = (nodes < self._num_nodes).nonzero().flatten()
            pairs = candidates[torch.randint(len(candidates), joined.shape)]
        in_whole_graph = pairs if nodes is None else nodes[pairs]
        return pairs[:, self._is_apart(in_whole_graph, self._training_keys)]

    def _check_counts(self) -> None:
        size, joined = self._num_nodes, len(self._all_keys)
        pairs = self._sides.sources * self._sides.targets if self._sides else size * (size - 1) // 2
        if joined < FEWEST_PAIRS or pairs - joined < joined:
            raise ValueError(
                f"learning links needs {FEWEST_PAIRS} joined pairs of nodes, and as many pairs "
                f"apart as joined; there are {joined:,} joined and {pairs - joined:,} apart"
            )

    def _parts_of_pairs(self, generator: torch.Generator) -> Tensor:
        count = len(self._all_keys)
        shuffled = torch.randperm(count, generator=generator)
        validation_end = max(1, round(VALIDATION_SHARE * count))
        test_end = validation_end + max(1, round(TEST_SHARE * count))
        parts = torch.full_like(self._all_keys, TRAIN)
        parts[shuffled[:validation_end]] = VALIDATION
        parts[shuffled[validation_end:test_end]] = TEST
        return parts

    def _can_train(self, part_of_edge: Tensor) -> Tensor:
        """A mask of the `training_edges`."""
        return (part_of_edge == TRAIN) | (part_of_edge == NOT_ASKED)

    def _with_random_targets(
        self, joined: Tensor, nodes: Tensor | None, generator: torch.Generator | None = None
    ) -> Tensor:
        """Each pair's source with any node that could be its target. Without a direction or sides,
        either end is the source. Pairs are indices among the `nodes`, or among all."""
        count, first_target = joined.shape[1], self._sides.sources if self._sides else 0
        sources = joined[0]
        if self._sides is None and not self._is_directed:
            keeps_its_order = torch.rand(count, generator=generator) < 0.5
            sources = torch.where(keeps_its_order, joined[0], joined[1])
        if nodes is None:
            targets = torch.randint(first_target, self._num_nodes, (count,), generator=generator)
        else:
            candidates = ((nodes >= first_target) & (nodes < self._num_nodes)).nonzero().flatten()
            targets = candidates[torch.randint(len(candidates), (count,), generator=generator)]
        return torch.stack([sources, targets])

    def _non_edges_from_sources(self, joined: Tensor, generator: torch.Generator) -> Tensor:
        """For each joined pair, one from its source that no edge of the whole graph joins. A source
        that is joined to nearly all targets may get none."""
        found = []
        for _ in range(MOST_DRAWS):
            drawn = self._with_random_targets(joined, None, generator)
            is_apart = self._is_apart(drawn, self._all_keys)
            found.append(drawn[:, is_apart])
            joined = joined[:, ~is_apart]
        return torch.cat(found, dim=1)

    def _distinct_non_edges(self, count: int, generator: torch.Generator) -> Tensor:
        """That many different pairs that no edge of the whole graph joins, each in either order."""
        keys = self._all_keys[:0]
        while len(keys) < count:  # at least half of all pairs are apart, and under half are needed
            drawn = torch.randint(self._num_nodes, (2, 2 * count), generator=generator)
            drawn = drawn[:, self._is_apart(drawn, self._all_keys)]
            keys = torch.cat([keys, pair_keys(drawn, self._num_nodes)]).unique()
        pairs = self._pairs_of(keys[torch.randperm(len(keys), generator=generator)[:count]])
        keeps_its_order = torch.rand(count, generator=generator) < 0.5
        return torch.where(keeps_its_order, pairs, pairs.flip(0))

    def _is_apart(self, pairs: Tensor, joined_keys: Tensor) -> Tensor:
        """Whether each pair is of two nodes, and not among the sorted `joined_keys`."""
        keys = pair_keys(pairs, self._num_nodes)
        nearest = torch.searchsorted(joined_keys, keys).clamp_(max=len(joined_keys) - 1)
        return (joined_keys[nearest] != keys) & (pairs[0] != pairs[1])

    def _pairs_of(self, keys: Tensor) -> Tensor:
        return torch.stack([keys // self._num_nodes, keys % self._num_nodes])


class TimedSplit(LinkSplit):
    """The latest pairs are held out, and only the non-edges follow from the split's number.

    A pair's time is that of its first edge. Whenever it is asked about, in training too, all edges
    that pass messages are earlier.
    """

    def __init__(self, dataset: Dataset, number: int) -> None:
        assert dataset.edges.time is not None
        self._since, self._until = torch.from_numpy(dataset.edges.time).T.contiguous()
        super().__init__(dataset, number)

    def passing_edges(self) -> Tensor:
        edges = self.training_edges
        return edges[self._is_known(edges, self._held_out_from)]

    def step(self, edges: Tensor) -> Step:
        """Goes back to a random time, and asks about the pairs that came next."""
        times = self._training_times
        first = int(torch.randint(self._earliest_question, len(times), ()))
        last = min(first + int(HIDDEN_SHARE * len(times)), len(times) - 1)
        now, horizon = float(times[first]), float(times[last])
        pair_of_edge = self._pair_of_edge[edges]
        time_of_pair = self._time_of_pair[pair_of_edge]
        is_next = (time_of_pair >= now) & (time_of_pair <= horizon)
        return Step(self._is_known(edges, now), is_next & (pair_of_edge != NOT_ASKED))

    def _is_known(self, edges: Tensor, time: float) -> Tensor:
        """A mask of those that are earlier, and whose values no earlier repeat has replaced."""
        return (self._since[edges] < time) & (self._until[edges] >= time)

    def _parts_of_pairs(self, generator: torch.Generator) -> Tensor:
        """Pairs with equal times are in one part."""
        is_asked = self._pair_of_edge != NOT_ASKED
        self._time_of_pair = self._since.new_full(self._all_keys.shape, torch.inf).scatter_reduce(
            0, self._pair_of_edge[is_asked], self._since[is_asked], "amin"
        )
        times, counts = self._time_of_pair.unique(return_counts=True)
        if len(times) <= len(PARTS):
            raise ValueError(
                f"--time needs new links at {len(PARTS) + 1} times or more: two to train on, one "
                f"to validate and one to test; there are {len(times)}"
            )
        shares = 1 - VALIDATION_SHARE - TEST_SHARE, VALIDATION_SHARE, TEST_SHARE
        held_out, tested = nearest_cuts(counts.numpy(), shares, fewest_to_train=2)
        self._held_out_from = float(times[held_out])
        self._training_times = times[:held_out].repeat_interleave(counts[:held_out])
        # A step needs some past to learn from.
        self._earliest_question = max(int(counts[0]), int(HIDDEN_SHARE * len(self._training_times)))
        starts_of_parts = times[[held_out, tested]]
        return torch.bucketize(self._time_of_pair, starts_of_parts, right=True)

    def _can_train(self, part_of_edge: Tensor) -> Tensor:
        return self._since < self._held_out_from


def split_links(dataset: Dataset, number: int) -> LinkSplit:
    """The split with that number: by time if the edges have times, and else at random."""
    return (LinkSplit if dataset.edges.time is None else TimedSplit)(dataset, number)
