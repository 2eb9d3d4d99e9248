"""Graphs that come as an adjacency matrix, and tables that may be one."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

from .cells import TEXT, Cells, as_cells, as_whole, is_number, missing, proven_mark
from .column import Column
from .files import FileError, Place
from .frames import FrameColumn
from .options import ReadOptions
from .table import Table
from .text_file import EDGE_IN_EACH_COLUMN


class Matrix(NamedTuple):
    place: Place
    format: str
    entries: sparse.coo_matrix  # a row is a source
    first_id: int = 0  # the number of the first row
    names: Cells | None = None  # of the rows, if the file has them
    column_names: Cells | None = None

    def as_table(self, ids: Cells | None) -> tuple[Table, Cells]:
        """Its edges, and the nodes' ids. `ids` are those of the table of nodes, if there is one."""
        rows, columns = self.entries.shape
        if rows != columns:
            raise FileError(
                self.place, f"is {rows} by {columns}, but an adjacency matrix is square"
            )
        names, format = self.names, self.format
        if names is None:
            names = self._row_numbers(ids)
        if names is None:
            assert ids is not None
            names, format = ids, f"{format}, in the order of the table of nodes"
        return self._edges(names, names, format), names if ids is None else ids

    def as_two_sided_table(self) -> Table:
        """Its edges, where its rows are one set of nodes and its columns another."""
        numbers = pa.array(np.arange(max(self.entries.shape)) + self.first_id).cast(TEXT)
        rows = numbers if self.names is None else self.names
        columns = numbers if self.column_names is None else self.column_names
        return self._edges(rows, columns, self.format)

    def _edges(self, row_names: Cells, column_names: Cells, format: str) -> Table:
        is_edge = self.entries.data != 0
        sources = Column(row_names.take(self.entries.row[is_edge]))
        targets = Column(column_names.take(self.entries.col[is_edge]))
        weights = FrameColumn.of(pd.Series(self.entries.data[is_edge] + 0))  # True becomes 1
        return Table.of(
            self.place, format, [sources, targets, weights], ["source", "target", "weight"]
        )

    def _row_numbers(self, ids: Cells | None) -> Cells | None:
        """The rows' numbers as their names, from 0 or from 1; None if those are not the ids."""
        size = self.entries.shape[0]
        if ids is not None and len(ids) != size:
            raise FileError(self.place, f"has {size} rows, but there are {len(ids)} nodes")
        for first in (self.first_id, 1 - self.first_id):
            numbers = pa.array(np.arange(size) + first).cast(TEXT)
            if ids is None or pc.all(pc.is_in(numbers, as_whole(ids))).as_py():
                return numbers
        return None


class _Grid(NamedTuple):
    """A table seen as a matrix."""

    body: Table  # its rows of values
    first_column: int  # of the values
    names: Cells | None = None
    is_certain: bool = False  # its rows have the names of its columns


def as_matrix(table: Table, options: ReadOptions) -> Matrix | None:
    """The table as a matrix, or None for a list of edges. It raises where it could be either."""
    is_asked = options.layout == "matrix"
    if options.layout == "columns" and table.format != EDGE_IN_EACH_COLUMN:
        raise FileError(table.place, "--layout columns is for text files and arrays of two rows")
    could_be_square = 2 <= len(table) <= table.width + 1
    if not is_asked and (options.layout or options.ends or not could_be_square):
        return None

    grid = _grid_of(table, is_asked)
    positions = range(grid.first_column, table.width)
    if not (is_asked or grid.is_certain):
        _refuse_if_in_doubt(table, grid, _numbers_of(grid.body, positions, options))
        return None
    entries = entries_of(grid.body, positions, options)
    names = grid.names
    return Matrix(table.place, "adjacency matrix", entries, names=names, column_names=names)


def entries_of(body: Table, positions: Sequence[int], options: ReadOptions) -> sparse.coo_matrix:
    """Those columns as a sparse matrix, with 0 for an empty cell. It refuses a word."""
    by_column = _numbers_of(body, positions, options)
    by_column[missing(body.stacked(positions)).reshape(by_column.shape)] = 0
    for position, values in zip(positions, by_column, strict=True):
        body.refuse(~np.isfinite(values), "is not a number", position)
    return sparse.coo_matrix(by_column.T)


def _numbers_of(body: Table, positions: Sequence[int], options: ReadOptions) -> np.ndarray:
    mark = options.decimal or proven_mark(body.stacked(positions)) or "."
    return np.array([body.columns[position].numbers(mark) for position in positions])


def _grid_of(table: Table, is_asked: bool) -> _Grid:
    top = table.header or table.rows(slice(1))[0]
    below = table if table.header else table.only(slice(1, None))
    # In a symmetric matrix without names, the first row equals the first column too.
    has_names = not is_number(top[0]) and top[1:] == below.text(0).to_pylist()
    if has_names and table.width > (2 if is_asked else 3):
        return _Grid(below, 1, below.text(0), is_certain=True)
    if table.header:
        return _Grid(below, 0 if top[0] else 1)
    if len(table) == table.width + 1:
        return _Grid(below, 0, as_cells(top))
    return _Grid(table, 0)


def _refuse_if_in_doubt(table: Table, grid: _Grid, by_column: np.ndarray) -> None:
    """Raises if what would be read as a few edges looks like a matrix or an `edge_index`."""
    is_square = len(grid.body) == len(by_column) > 2 and np.isfinite(by_column).all()
    has_worded_names = grid.names is not None and not all(map(is_number, grid.names.to_pylist()))
    has_an_ordinary_header = has_worded_names and table.width < 10
    is_wide_or_binary = table.width > 4 or np.isin(by_column, (0, 1)).all()
    is_two_long_rows = len(table) == 2 and table.width > 3 and not table.header
    if is_square and is_wide_or_binary and not has_an_ordinary_header:
        guess = "an adjacency matrix, which --layout matrix reads"
    elif is_two_long_rows and _are_rows_of_ids(table, by_column):
        guess = "an edge_index with an edge in each column, which --layout columns reads"
    else:
        return
    raise FileError(table.place, f"could be {guess}; --layout list takes each row as an edge")


def _are_rows_of_ids(table: Table, values: np.ndarray) -> bool:
    """Whether its two rows are whole numbers, or words that both of them use."""
    first, second = map(set, table.rows())
    share_words = np.isnan(values).all() and len(first & second) > len(first) / 2 > 1
    return bool(share_words or (np.rint(values) == values).all())
