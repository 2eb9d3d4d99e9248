"""The scores' names, and the sums behind them. These stay on the device, so that an epoch never
waits for them."""

import numpy as np
import torch
from torch import Tensor

from .._ops.operator import needs_dispatcher
from .._ranks.group import ONE_PROCESS, Processes

# The words for each score in a summary.
WORDS = {
    "accuracy": "accuracy",
    "roc_auc": "ROC AUC",
    "average_precision": "average precision",
    "rmse": "RMSE",
    "mae": "MAE",
    "r2": "R²",
    "recall_at_10": "recall@10",
    "ndcg_at_10": "NDCG@10",
}
ERRORS = ("loss", "rmse", "mae")  # of which less is better
RECOMMENDING = ("recall_at_10", "ndcg_at_10")  # whose trivial guess is the most popular
FRACTIONS = ("accuracy", "roc_auc", "average_precision", *RECOMMENDING)  # are shown in percent


def is_score(key: str) -> bool:
    """Whether that entry of a run's result is a score on the test part."""
    return key.startswith(("test_", "majority_", "baseline_")) and not key.endswith("_std")


def score_text(score: float, metric: str) -> str:
    """A score as a summary shows it."""
    return format(score, ".2%" if metric in FRACTIONS else ".4g")


def ratio(parts: Tensor, counts: Tensor, ranks: Processes = ONE_PROCESS) -> Tensor:
    """The sum of `parts` over all ranks' rows, divided by that of `counts`; in float64."""
    sums = [values.sum(0, dtype=torch.float64) for values in (parts, counts)]
    part, count = ranks.total(torch.stack(sums))
    return part / count


def roc_auc(scores: Tensor, truth: Tensor) -> Tensor:
    """The area for each column of scores [n, labels] against 0, 1 or NaN. It is NaN unless both 0
    and 1 occur. That is the chance that a positive scores above a negative; a tie is a half."""
    if scores.dtype.itemsize < 4:
        scores = scores.float()
    scores = scores.detach().T.contiguous()
    is_positive, is_negative = (truth == 1).T.contiguous(), (truth == 0).T.contiguous()
    if scores.is_cpu and not needs_dispatcher([scores]):
        rows = zip(scores.numpy(), is_positive.numpy(), is_negative.numpy(), strict=True)
        return torch.from_numpy(np.array([_area_in_numpy(*row) for row in rows]))
    scores = scores.double()
    negatives = scores.masked_fill(~is_negative, torch.inf).sort().values
    below = torch.searchsorted(negatives, scores)
    not_above = torch.searchsorted(negatives, scores, right=True)
    doubled_wins = ((below + not_above) * is_positive).sum(1).double()
    return doubled_wins / (2 * is_positive.sum(1) * is_negative.sum(1))


def average_precision(scores: Tensor, truth: Tensor) -> Tensor:
    """For each column of scores [n, labels] against 0, 1 or NaN: the mean, over the positives, of
    the precision among all that score at least as high. It is NaN without a positive."""
    scores = -scores.detach().double().T.contiguous()  # so that the highest come first
    is_positive, is_known = (truth == 1).T, ~truth.isnan().T

    def at_least_as_high(among: Tensor) -> Tensor:
        ordered = scores.masked_fill(~among, torch.inf).sort().values
        return torch.searchsorted(ordered, scores, right=True).double()

    precisions = at_least_as_high(is_positive) / at_least_as_high(is_known)
    return precisions.masked_fill(~is_positive, 0).sum(1) / is_positive.sum(1)


# The scores that judge the order of the rows.
RANKINGS = {"roc_auc": roc_auc, "average_precision": average_precision}


def _area_in_numpy(scores: np.ndarray, is_positive: np.ndarray, is_negative: np.ndarray) -> float:
    """One label's area. On a CPU, NumPy's sort makes this eight times as fast as torch's."""
    positives = np.sort(scores.compress(is_positive))  # sorted keys are found sooner
    negatives = np.sort(scores.compress(is_negative))
    if not len(positives) or not len(negatives):
        return np.nan
    below = negatives.searchsorted(positives)
    is_tied = negatives.take(below, mode="clip") == positives
    ties = negatives.searchsorted(positives[is_tied], "right") - below[is_tied]
    return float((2 * below.sum() + ties.sum()) / (2 * len(positives) * len(negatives)))
