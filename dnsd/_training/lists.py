"""The ordered lists of presets that a run tries when it is given no settings, or a time budget.

Which list applies follows from the task and from the kind of features, never from which data it is.
The likelier recipes come first, since a later one is dropped once it cannot catch up with them.
"""

from typing import NamedTuple

from .._data.dataset import Dataset
from .._data.preparation import are_like_word_counts
from .._tasks.table import kind_of_task
from .source import Source


class Lists(NamedTuple):
    default: tuple[str, ...]  # DNSD models alone
    budget: tuple[str, ...]  # of every family


WORD_COUNTS = Lists(default=("shallow", "warm"), budget=("shallow", "warm", "mlp", "gcn"))
MEASUREMENTS = WORD_COUNTS
WHOLE_GRAPHS = WORD_COUNTS
LINKS = WORD_COUNTS


def lists_for(source: Source) -> Lists:
    if not isinstance(source, Dataset):
        return MEASUREMENTS
    if source.has_whole_graphs:
        return WHOLE_GRAPHS
    if kind_of_task(source.task).label_form is None:
        return LINKS
    return WORD_COUNTS if are_like_word_counts(source.x) else MEASUREMENTS
