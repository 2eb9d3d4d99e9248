"""Scores links between two types as recommendations: how high each source's held-out targets rank
among all that it is not yet joined to."""

from collections.abc import Callable

import torch
from torch import Tensor

from .._data.dataset import Sides
from .link_network import NUMBERS_AT_A_TIME, PairScorer
from .metrics import RECOMMENDING
from .objective import Scores

RANKS = 10  # that count
MOST_SOURCES = 4096  # are scored, since each takes a pass over all targets
SCORES = tuple(f"{whose}_{name}" for whose in ("test", "baseline") for name in RECOMMENDING)


class Recommendations:
    """Recall and NDCG are means over the sources that have a test link, or over a sample of them.

    Args:
        tested: the test part's joined pairs [2, n], each from its source.
        known: the other joined pairs, which are not recommended again.
        degrees: each node's links in training, by which the most popular are recommended.
    """

    def __init__(self, sides: Sides, tested: Tensor, known: Tensor, degrees: Tensor) -> None:
        self._sides = sides
        sources = tested[0].unique()
        order = torch.randperm(len(sources), generator=torch.Generator().manual_seed(0))
        self._sources = sources[order[:MOST_SOURCES]].sort().values
        self._tested, self._known = self._of_the_sample(tested), self._of_the_sample(known)
        self._popularity = degrees[sides.sources :].double()

    def factors(self, scorer: PairScorer, states: Tensor) -> Tensor:
        """A row for each scored source and then each target. Their products rank the pairs."""
        first_target = self._sides.sources
        sources = scorer.as_sources(states[self._sources.to(states.device)])
        return torch.cat([sources, states[first_target : first_target + self._sides.targets]])

    def scores(self, factors: Tensor) -> Scores:
        """The `SCORES` of a model's factors, and of recommending the most popular."""
        sources, targets = factors.split([len(self._sources), self._sides.targets])
        of_model = self._ranked(lambda rows: (sources[rows] @ targets.T).cpu())
        of_popularity = self._ranked(lambda rows: self._popularity.repeat(len(sources[rows]), 1))
        return dict(zip(SCORES, [*of_model, *of_popularity], strict=True))

    def _of_the_sample(self, pairs: Tensor) -> Tensor:
        """The pairs of the scored sources, as each one's row and its target's column, by row."""
        sources, targets = pairs[:, torch.isin(pairs[0], self._sources)]
        rows, order = torch.searchsorted(self._sources, sources.contiguous()).sort()
        return torch.stack([rows, targets[order] - self._sides.sources])

    def _ranked(self, scores_of: Callable[[slice], Tensor]) -> tuple[float, float]:
        """The mean recall and NDCG, from the scores [sources, targets] of some rows at a time."""
        ranks = min(RANKS, self._sides.targets)
        discounts = 1 / torch.arange(2, ranks + 2, dtype=torch.float64).log2()
        step = NUMBERS_AT_A_TIME // self._sides.targets + 1
        recall = ndcg = 0.0
        for start in range(0, len(self._sources), step):
            scores = scores_of(slice(start, start + step))
            scores[_in_rows(self._known, start, step)] = -torch.inf
            is_tested = torch.zeros_like(scores, dtype=torch.bool)
            is_tested[_in_rows(self._tested, start, step)] = True
            hits = is_tested.gather(1, scores.topk(ranks).indices).double()
            wanted = is_tested.sum(1)
            recall += float((hits.sum(1) / wanted).sum())
            best_possible = discounts.cumsum(0)[wanted.clamp(max=ranks) - 1]
            ndcg += float((hits @ discounts / best_possible).sum())
        return recall / len(self._sources), ndcg / len(self._sources)


def _in_rows(pairs: Tensor, start: int, count: int) -> tuple[Tensor, Tensor]:
    """Those of the pairs, which are sorted by row, that lie in `count` rows from `start` on."""
    first, end = torch.searchsorted(pairs[0], torch.tensor([start, start + count])).tolist()
    return pairs[0, first:end] - start, pairs[1, first:end]
