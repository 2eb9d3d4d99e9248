"""The rules that tell a task from its labels, and that catch labels which are not what they seem.
They hold for tables and for arrays alike."""

import numpy as np

from .files import FileError, Place
from .options import LabelForm

MOST_CLASSES = 10_000
ALWAYS_CLASSES = 20  # up to this many different whole numbers are taken as classes


def infer_form(
    place: Place, distinct: np.ndarray, labelled_rows: int, columns: int
) -> tuple[LabelForm, str]:
    """The form of the labels, and the reason as the end of a note.

    `distinct` has the different labels of all their columns, with NaN for each that is a word.
    """
    numbers = distinct[np.isfinite(distinct)]
    are_mostly_numbers = 2 * len(numbers) > len(distinct)
    if are_mostly_numbers and (numbers % 1 != 0).any():
        return "regression", ", which has fractions, so a regression"
    if columns > 1 and np.isin(distinct, (0, 1)).all():
        return "multilabel", ", each yes or no, so multilabel"
    if columns > 1:
        raise FileError(place, f"has {columns} labels; say --task regression or multilabel")
    if len(numbers) > max(ALWAYS_CLASSES, labelled_rows / 2):
        problem = f"has {len(numbers):,} different whole numbers among {labelled_rows:,} labels"
        raise FileError(place, f"{problem}; say --task regression or --task classification")
    return "classification", ""


def check_class_count(place: Place, count: int) -> None:
    if count > MOST_CLASSES:
        raise FileError(place, f"has {count:,} different labels; the limit is {MOST_CLASSES:,}")


def farthest_gap(values: np.ndarray) -> tuple[float, float]:
    """Finds a value that lies far from the rest, as one does that stands for "missing".

    Returns the value after the widest gap in the outer half of the distances from the median, and
    how many times as far out it is as the one before. The latter is 1 if there are too few values.
    """
    distinct = np.unique(values[~np.isnan(values)])
    if len(distinct) < 5:
        return 0.0, 1.0
    distances = np.abs(distinct - np.median(distinct))
    outer = np.argsort(distances)[len(distinct) // 2 :]
    with np.errstate(over="ignore"):
        ratios = distances[outer[1:]] / distances[outer[:-1]]
    return float(distinct[outer[1:][ratios.argmax()]]), float(ratios.max())
