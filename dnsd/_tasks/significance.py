"""Whether one set of predictions beats another by more than the choice of rows would explain."""

import torch
from torch import Tensor

from .objective import Objective

RESAMPLES = 24
STANDARD_ERRORS = 1.65  # chance gives a larger lead one time in twenty
MOST_RESAMPLED_ROWS = 5000


def lead(objective: Objective, metric: str, out: Tensor, other: Tensor, y: Tensor) -> int:
    """1 if `out` is clearly better on those labels than `other`, -1 if clearly worse, or else 0.

    The standard error of their difference is from a paired bootstrap. Many rows are resampled in
    part, and the error is scaled to their whole number.
    """

    def difference(rows: Tensor | slice) -> Tensor:
        ours, theirs = (objective.merit(metric, each[rows], y[rows]) for each in (out, other))
        return (ours - theirs).cpu()

    drawn = min(len(y), MOST_RESAMPLED_ROWS)
    generator = torch.Generator().manual_seed(0)
    resamples = torch.randint(max(len(y), 1), (RESAMPLES, drawn), generator=generator)
    differences = torch.stack([difference(rows) for rows in resamples.to(y.device)])
    variance = (differences - differences.nanmean()).square().nanmean().nan_to_num()
    drawn_in_all, rows_in_all = objective.ranks.total(y.new_tensor([drawn, len(y)])).tolist()
    margin = STANDARD_ERRORS * (variance * drawn_in_all / rows_in_all).sqrt()
    whole = difference(slice(None))
    return int(whole > margin) - int(whole < -margin)
