"""Tables whose rows are one set of nodes and whose columns are another, as a pivot table's are."""

from collections import Counter

import numpy as np

from . import cells
from .cells import Cells, as_cells
from .files import FileError
from .matrix import Matrix, entries_of
from .node_table import means_a_total, warn_of_a_total
from .options import ReadOptions
from .table import Row, Table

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

    body = _under_its_header(table) if options.header is None else _as_told(table, options.header)
    key = _position_of_names(body) if has_names else None
    positions = _positions_of_values(body, key)
    if not (len(body) and positions):
        raise FileError(table.place, "has no values, so it is no matrix")
    row_names = None
    if key is not None:
        row_names = body.text(key)
        warn_of_a_total(body, key, "a node")
    column_names = _names_of_columns(body, positions) if has_names and body.header else None
    entries = entries_of(body, positions, options)
    return Matrix(table.place, "matrix", entries, names=row_names, column_names=column_names)


def _looks_like_a_matrix(table: Table) -> bool:
    """Whether what would be the edges' two ends is only 0 and 1, or else mostly 0 or empty."""
    body = _under_its_header(table.only(slice(_ROWS_LOOKED_AT)))
    positions = _positions_of_values(body, _position_of_names(body))
    if len(positions) < 3 or len(body) < 3:
        return False
    text = body.stacked(positions[:2])
    values = np.where(cells.missing(text), 0, cells.numbers(text)).reshape(2, -1)
    are_binary = np.isin(values, (0, 1)).all()
    are_mostly_zero = ((values == 0).mean(1) > 0.5).all()
    return bool(are_binary or are_mostly_zero)


def _under_its_header(table: Table) -> Table:
    """A file's rows below any titles and its header; all of them if it has no header."""
    if table.header:
        return table
    width = max(table.used, default=0) + 1  # a separator may end each line
    for index, row in enumerate(table.rows()):
        if len(row) >= width and _is_a_header(row[:width]):
            return table.headed(index + 1, row)
        could_be_a_title = not cells.is_number(row[0]) and sum(map(bool, row)) <= 2
        if not could_be_a_title:
            break
    return table


def _as_told(table: Table, has_a_header: bool) -> Table:
    """The table as --header or --no-header has it."""
    if table.header:
        raise FileError(table.place, "its columns have names, so --header does not apply")
    return table.headed(1, table.rows(slice(1))[0]) if has_a_header else table


def _is_a_header(row: Row) -> bool:
    """Whether the cells after the first are mostly words, or else numbers that could be ids."""
    corner, *names = row
    filled = [name for name in names if not cells.is_missing(name)]
    words = sum(not cells.is_number(name) for name in filled)
    if 2 * words > len(names):
        return True
    if len(names) < 3:  # so few numbers may differ by chance
        return not cells.is_number(corner) and len(set(filled)) == len(names)
    return len(filled) >= len(names) - 1 and _could_be_ids(as_cells(filled))


def _names_of_columns(body: Table, positions: list[int]) -> Cells:
    """The ids in the header. Each column needs its own."""
    assert body.header is not None
    names = [body.header[position] for position in positions]
    for name, count in Counter(names).items():
        if not name:
            raise FileError(body.place, "has a column of values without an id in the header")
        if count > 1:
            raise FileError(body.place, f"has {count} columns named {name!r}")
    if means_a_total(names[-1]):
        body.warn(f"its last column, {names[-1]!r}, is read as a node")
    return as_cells(names)


def _position_of_names(body: Table) -> int | None:
    """Where the rows' ids are: in the index, unless that only counts the rows and the first column
    could be ids. None if the rows have no names."""
    if body.is_index(0) and not np.array_equal(cells.numbers(body.text(0)), np.arange(len(body))):
        return 0
    first = next((k for k in range(body.width) if not body.is_index(k)), None)
    if first is not None and _could_be_ids(body.text(first)):
        return first
    return 0 if body.is_index(0) else None


def _positions_of_values(body: Table, key: int | None) -> list[int]:
    columns = body.used if body.header else range(body.width)
    return [k for k in columns if k != key and not body.is_index(k)]


def _could_be_ids(text: Cells) -> bool:
    """Whether there are enough cells to tell, and none is a repeat, empty or a fraction."""
    if len(text) < 3 or len(text.unique()) < len(text) or cells.contains(text, ""):
        return False
    fractions, _ = np.modf(cells.numbers(text))
    return not (np.abs(fractions) > 0).any()
