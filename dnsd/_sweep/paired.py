"""How a model's test scores differ from a control's, run by run."""

import math
import statistics
from collections import defaultdict
from typing import NamedTuple

from .._tasks.metrics import FRACTIONS
from .summary import Cell

CONFIDENCE = 0.95


class Difference(NamedTuple):
    """The model's score less the control's. Fractions are in percent."""

    mean: float
    interval: tuple[float, float] | None  # None for a single pair
    pairs: int
    unit: str  # what a pair is: "split" or "seed"


def paired_difference(model: Cell, control: Cell) -> Difference | None:
    """Over the runs that both have; None if there are none.

    A split's seeds share its test nodes, so they are averaged into one pair. With a single split
    the pairs are its seeds. The interval is Student's.
    """
    from scipy.stats import t

    ours, theirs = _test_scores(model), _test_scores(control)
    by_split: defaultdict[int, list[float]] = defaultdict(list)
    for split, seed in sorted(ours.keys() & theirs.keys()):
        by_split[split].append(ours[split, seed] - theirs[split, seed])
    if not by_split:
        return None
    if len(by_split) > 1:
        unit, differences = "split", [statistics.mean(seeds) for seeds in by_split.values()]
    else:
        unit, (differences,) = "seed", by_split.values()

    mean, count = statistics.mean(differences), len(differences)
    if count == 1:
        return Difference(mean, None, count, unit)
    error = statistics.stdev(differences) / math.sqrt(count)
    margin = float(t.ppf((1 + CONFIDENCE) / 2, count - 1)) * error
    return Difference(mean, (mean - margin, mean + margin), count, unit)


def _test_scores(cell: Cell) -> dict[tuple[int, int], float]:
    """By split and seed."""
    scale = 100 if cell.score in FRACTIONS else 1
    scores = {
        (job.split, job.seed): (outcome or {}).get(f"test_{cell.score}")
        for job, outcome in cell.runs
    }
    return {run: scale * score for run, score in scores.items() if score is not None}
