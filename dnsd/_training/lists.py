"""The ordered lists of presets that a run tries when it is given no settings, or a time budget.

Which list applies follows from the task, the kinds of graph and of features, and the mean degree.
The likelier recipes come first, since a later one is dropped once it cannot catch up with them.
"""

from typing import NamedTuple

from .._data.dataset import Dataset
from .._tasks.table import kind_of_task
from .source import Source

AGAIN = "again"  # in a list: another seed of the preset that leads by then


class Lists(NamedTuple):
    default: tuple[str, ...]  # DNSD models alone
    budget: tuple[str, ...]  # of every family, and perhaps `AGAIN`

    @property
    def budget_presets(self) -> list[str]:
        return [name for name in self.budget if name != AGAIN]


# From this many edges for each node, a few layers reach most of the graph, and each is costly.
DENSE_DEGREE = 32

_OTHER_FAMILIES = ("csnn", "polynomial", "bunn", "sheaf", "continuous")
WORD_COUNTS = Lists(
    default=("shallow", "warm", "wide"),
    budget=(
        *("shallow", "words-mlp", "words-gcn", "warm", "words-nsd", "words-sage", "shallow-rows"),
        *("warm-deep", "words-gcn-residual", "directed", "attention", "invariant"),
        *(*_OTHER_FAMILIES, "wide"),
    ),
)
TYPED_WORD_COUNTS = Lists(
    default=("typed", "warm", "shallow"), budget=("typed", *WORD_COUNTS.budget)
)
HYPERGRAPH_WORD_COUNTS = Lists(
    default=("hyper", "hyper-deep", "shallow"),
    budget=("hyper", "hyper-deep", *WORD_COUNTS.budget),
)
SPARSE_GRAPH = Lists(
    default=("deep", "wide", "smooth", "shallow"),
    budget=(
        # Deep models vary most from seed to seed, so averaging them need not wait for the rest.
        *("deep", "long", "mlp", "gcn", "minesweeper", "wide", AGAIN, AGAIN, AGAIN, AGAIN),
        *("sage", "smooth", "shallow", "skip", "adjacency", "waves", "nsd", *_OTHER_FAMILIES),
    ),
)
DENSE_GRAPH = Lists(
    default=("wide", "smooth", "shallow"),
    budget=(
        *("wide", "mlp", "gcn", "tolokers", "sage", "smooth", "shallow", "nsd"),
        *(*_OTHER_FAMILIES, "deep"),
    ),
)
# Their epochs have many steps, or hide edges, so these recipes leave the training to the task.
GRAPHS_OR_LINKS = Lists(
    default=("plain", "mixed"),
    budget=("plain", "mlp", "gcn", "mixed", "sage", "nsd", *_OTHER_FAMILIES),
)


def lists_for(source: Source) -> Lists:
    """The lists for that data. The synthetic graphs are sparse."""
    if not isinstance(source, Dataset):
        return SPARSE_GRAPH
    lists = _lists_without_types(source)
    if source.types is None:
        return lists
    has_hyperedges = source.encoding.hyperedges
    if lists is WORD_COUNTS:
        lists = HYPERGRAPH_WORD_COUNTS if has_hyperedges else TYPED_WORD_COUNTS
    published = "hyper-sheaf" if has_hyperedges else "typed-nsd"
    first, *others = lists.budget
    return lists._replace(budget=(first, published, *others))


def _lists_without_types(source: Dataset) -> Lists:
    if source.has_whole_graphs or kind_of_task(source.task).label_form is None:
        return GRAPHS_OR_LINKS
    if source.has_word_counts:
        return WORD_COUNTS
    is_dense = source.edges.num_edges >= DENSE_DEGREE * source.num_nodes
    return DENSE_GRAPH if is_dense else SPARSE_GRAPH
