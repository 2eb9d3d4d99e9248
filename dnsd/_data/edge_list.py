"""`EdgeList`: a table of edges, once its ends are found and joined to the nodes."""

from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from .cells import Cells, numbers
from .edge_header import named_ends, starts_with_row_numbers, with_edge_header
from .files import FileError
from .ids import ids_in_order_of_appearance, rows_of
from .matrix import Matrix
from .options import ReadOptions
from .table import Table


class EdgeList(NamedTuple):
    table: Table  # a row for each edge
    end_columns: tuple[int, int]  # the positions of the sources and of the targets
    ends: np.ndarray  # [2, E]: their indices among the ids, with -1 for an unknown one
    ids: Cells

    def own_ids(self) -> pd.Series | None:
        """The ids in the types that the edges give them, if those are typed and name each node."""
        sources, targets = (self.table.columns[k].own_values for k in self.end_columns)
        if sources is None or targets is None or self.table.format.startswith("sheet"):
            return None
        some_mention = np.empty(len(self.ids), dtype=np.int64)
        some_mention[self.ends.ravel()] = np.arange(self.ends.size)
        return pd.concat([sources, targets]).iloc[some_mention]


def join(edges: Table | Matrix, ids: Cells | None, options: ReadOptions) -> EdgeList:
    """Finds each end among the ids. Without any, the nodes are numbered as they first appear."""
    table, ids = edges.as_table(ids) if isinstance(edges, Matrix) else (edges, ids)
    if table.width < 2:
        raise FileError(table.place, "needs two columns, an edge's source and target")
    if table.header is None:
        table = with_edge_header(table, ids, options)
    end_columns = end_columns_of(table, ids, options)
    both = table.stacked(end_columns)
    if pc.min(pc.binary_length(both)).as_py() == 0:
        lacks_an_end = np.reshape(pc.equal(both, ""), (2, -1)).any(0)
        table.refuse(lacks_an_end, "does not have both ends of an edge")
    if ids is None:
        ids = ids_in_order_of_appearance(both)
    return EdgeList(table, end_columns, rows_of(both, ids).reshape(2, -1), ids)


def end_columns_of(table: Table, ids: Cells | None, options: ReadOptions) -> tuple[int, int]:
    """The positions of the sources and of the targets, in a table under its header."""
    if options.ends:
        source, target = map(table.position, options.ends)
        if source == target:
            raise FileError(table.place, f"--ends names its column {table.names[source]} twice")
        return source, target
    if table.header and (named := named_ends(table.header, options)):
        return named
    if not table.header and starts_with_row_numbers(table, ids):
        problem = "its first column could be row numbers or each edge's source"
        raise FileError(table.place, f"{problem}; say which with --ends 2 3 or --ends 1 2")

    other_roles = [options.graph, options.weight, options.time, *options.edge_features]
    taken = {table.find(name) for name in other_roles if name and table.header}
    free = [k for k in table.used if k not in taken and not table.is_index(k)]
    if len(free) < 2:
        return 0, 1
    source, target, *others = free
    if others and not (options.bipartite or options.hyperedges):
        _check_for_triples(table, source, target, others[0])
    if others and table.header:
        names = table.names_of([source, target])
        table.warn(f"taking {names} as each edge's source and target; --ends names others")
    return source, target


def _check_for_triples(table: Table, first: int, second: int, third: int) -> None:
    """In a knowledge graph's rows of head, relation and tail, the second column is no end.

    It has few values, and the third has those of the first.
    """
    top = table.only(slice(2000))
    if len(top.text(second).unique()) >= len(top.text(third).unique()):
        return
    heads, relations, tails = (table.text(k).unique() for k in (first, second, third))
    if 2 * pc.sum(pc.is_in(tails, heads)).as_py() < len(tails) or len(relations) >= len(tails):
        return
    a, b, c = (position + 1 - table.unnumbered for position in (first, second, third))
    problem = "its rows could be triples of a head, a relation and a tail"
    advice = f"say which columns are the ends with --ends {a} {c} or --ends {a} {b}"
    if not pc.any(pc.is_in(relations, heads)).as_py() and np.isnan(numbers(relations)).all():
        raise FileError(table.place, f"{problem}; {advice}")
    if 5 * len(relations) <= len(tails):
        table.warn(f"{problem}, but are read as edges between the first two; {advice}")
