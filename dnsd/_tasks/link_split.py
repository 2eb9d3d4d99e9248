"""Splits a graph's edges for learning links, and draws pairs that are not joined.

The unit of the split is a pair of nodes, so an edge, its reverse and its repeats stay together.
"""

import torch
from torch import Tensor

from .._data.drawn_splits import PARTS, TEST, TRAIN, VALIDATION

VALIDATION_SHARE, TEST_SHARE = 0.05, 0.1
FEWEST_PAIRS = 10
LOOP = -1  # in place of a part: a loop passes messages, but is never asked about


def pair_keys(ends: Tensor, num_nodes: int) -> Tensor:
    """A number for each of the pairs [2, n], which is the same for its reverse."""
    return torch.minimum(*ends) * num_nodes + torch.maximum(*ends)


class LinkSplit:
    """One split, which follows from its number alone.

    Attributes:
        pair_of_edge: [E], a number that the edges of one pair share.
        training_edges: the edges that pass messages: those of the training pairs, and loops.
        scored: for each part, its joined pairs [2, n] and as many pairs that no edge joins.
            The training part's are a sample, for its curve.
    """

    def __init__(self, ends: Tensor, num_nodes: int, is_directed: bool, number: int) -> None:
        self._num_nodes = num_nodes
        self._is_directed = is_directed
        self._all_keys, self.pair_of_edge = pair_keys(ends, num_nodes).unique(return_inverse=True)
        generator = torch.Generator().manual_seed(number)
        part_of_pair = self._parts_of_pairs(generator)
        self._training_keys = self._all_keys[part_of_pair == TRAIN]
        part_of_edge = part_of_pair[self.pair_of_edge]
        self.training_edges = ((part_of_edge == TRAIN) | (part_of_edge == LOOP)).nonzero().flatten()

        joined = [self.distinct_links(ends[:, part_of_edge == part]) for part in range(len(PARTS))]
        sample = torch.randperm(joined[TRAIN].shape[1], generator=generator)
        joined[TRAIN] = joined[TRAIN][:, sample[: joined[TEST].shape[1]]]
        counts = [pairs.shape[1] for pairs in joined]
        apart = self._distinct_non_edges(sum(counts), generator).split(counts, dim=1)
        self.scored = dict(zip(PARTS, zip(joined, apart, strict=True), strict=True))

    def distinct_links(self, ends: Tensor) -> Tensor:
        """Each of the edges once, without loops. On an undirected graph, each pair once."""
        sources, targets = ends if self._is_directed else ends.sort(0).values
        keys = (sources * self._num_nodes + targets)[sources != targets]
        return self._pairs_of(keys.unique())

    def non_edges_for_training(self, count: int, nodes: Tensor | None) -> Tensor:
        """Up to `count` random pairs of the `nodes` (or of all) that no training edge joins.

        A held-out edge is as likely among them as any other pair. If they avoided those too, a
        model could learn which pairs it is never told are apart, and so find the test edges.
        """
        pairs = torch.randint(self._num_nodes if nodes is None else len(nodes), (2, count))
        in_whole_graph = pairs if nodes is None else nodes[pairs]
        return pairs[:, self._is_apart(in_whole_graph, self._training_keys)]

    def _parts_of_pairs(self, generator: torch.Generator) -> Tensor:
        first, second = self._pairs_of(self._all_keys)
        joined = (first != second).nonzero().flatten()
        apart = self._num_nodes * (self._num_nodes - 1) // 2 - len(joined)
        if len(joined) < FEWEST_PAIRS or apart < len(joined):
            raise ValueError(
                f"learning links needs {FEWEST_PAIRS} joined pairs of nodes, and as many pairs "
                f"apart as joined; there are {len(joined):,} joined and {apart:,} apart"
            )
        shuffled = joined[torch.randperm(len(joined), generator=generator)]
        validation_end = max(1, round(VALIDATION_SHARE * len(joined)))
        test_end = validation_end + max(1, round(TEST_SHARE * len(joined)))
        parts = torch.full_like(self._all_keys, LOOP)
        parts[shuffled[:validation_end]] = VALIDATION
        parts[shuffled[validation_end:test_end]] = TEST
        parts[shuffled[test_end:]] = TRAIN
        return parts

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
