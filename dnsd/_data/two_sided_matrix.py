"""Tables whose rows are one set of nodes and whose columns are another, as a pivot table's are."""

import numpy as np
import pyarrow.compute as pc
from scipy import sparse

from . import cells
from .cells import Cells, as_cells
from .files import FileError
from .matrix import Matrix, values_of
from .node_table import warn_of_a_total
from .options import ReadOptions
from .table import Table

_ROWS_LOOKED_AT = 1000  # to tell a matrix from a list of edges


def as_two_sided_matrix(table: Table, options: ReadOptions, has_names: bool) -> Matrix | None:
    """The table as a matrix if --layout says so. It raises where an edge list looks like one.

    `has_names` is false for an array, whose rows and columns have only their numbers.
    """
    if options.layout != "matrix":
        if not (options.layout or options.ends) and _looks_like_a_matrix(table):
            guess = "a matrix with one side in its rows and the other in its columns"
            advice = "--layout matrix reads that, and --layout list takes each row as an edge"
            raise FileError(table.place, f"could be {guess}; {advice}")
        return None

    body = _under_its_header(table)
    key = _position_of_names(body) if has_names else None
    positions = _positions_of_values(body, key)
    if not (len(body) and positions):
        raise FileError(table.place, "has no values, so it is no matrix")
    row_names = None
    if key is not None:
        row_names = body.text(key)
        warn_of_a_total(body, key, "a node")
    column_names = as_cells(body.names_of(positions)) if has_names and body.header else None
    entries = sparse.coo_matrix(values_of(body, positions, options).T)
    return Matrix(table.place, "matrix", entries, names=row_names, column_names=column_names)


def _looks_like_a_matrix(table: Table) -> bool:
    """Whether what would be the edges' two ends is only 0 and 1, or else mostly 0 or empty."""
    body = _under_its_header(table.only(slice(_ROWS_LOOKED_AT)))
    positions = _positions_of_values(body, _position_of_names(body))
    if len(positions) < 3 or len(body) < 3:
        return False
    text = body.stacked(positions[:2])
    values = np.where(pc.equal(text, ""), 0, cells.numbers(text)).reshape(2, -1)
    return bool(np.isin(values, (0, 1)).all() or ((values == 0).mean(1) > 0.5).all())


def _under_its_header(table: Table) -> Table:
    """A file's first row names the columns if it has a word, or if its numbers could be ids."""
    if table.header or not len(table):
        return table
    (top,) = table.rows(slice(1))
    has_a_word = any(cell and not cells.is_number(cell) for cell in top)
    return table.headed(1, top) if has_a_word or _could_be_ids(as_cells(top[1:])) else table


def _position_of_names(body: Table) -> int | None:
    """The first column if it could be ids, or else the index; None if the rows have no names."""
    first = next((k for k in range(body.width) if not body.is_index(k)), None)
    if first is not None and _could_be_ids(body.text(first)):
        return first
    return 0 if body.is_index(0) else None


def _positions_of_values(body: Table, key: int | None) -> list[int]:
    return [k for k in range(body.width) if k != key and not body.is_index(k)]


def _could_be_ids(text: Cells) -> bool:
    """Whether the cells all differ, none is empty, and none has a fraction."""
    if len(text) < 3 or len(text.unique()) < len(text) or cells.contains(text, ""):
        return False
    return not (cells.numbers(text) % 1 > 0).any()
