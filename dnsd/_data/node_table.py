"""A table of nodes, graphs or molecules: finding its header, and keeping one row for each id."""

import itertools
import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow.compute as pc

from .cells import Cells, contains, is_missing, is_number
from .files import FileError
from .table import Row, Table, is_position, plain

ID_NAMES = ("id", "node", "node_id")
LABEL_NAMES = ("label", "class", "target", "y")
_TOTALS = ("total", "totals", "grand total", "sum", "all")


def with_header(table: Table, expected: Sequence[str], edge_ids: Sequence[Cells] = ()) -> Table:
    """The table without comments and titles, under its header if it has one.

    Two things help to find that: the names of the columns that the caller expects, and the first
    columns of the edge list, in which the nodes' ids occur but the header's words do not.
    """
    wanted = {plain(name) for name in expected if not is_position(name)}

    def is_no_comment(row: Row) -> bool:
        """A header may start with #, and so does a spreadsheet's #N/A."""
        names = set(map(plain, row))
        has_usual_names = names & set(map(plain, ID_NAMES)) and names & set(LABEL_NAMES)
        return is_missing(row[0]) or (wanted <= names if wanted else bool(has_usual_names))

    if table.header is None:
        table = table.uncommented("#", is_no_comment)
    if table.header is None and len(table):
        start, header = _find_start(table, wanted, edge_ids)
        lacks_one_name = header is not None and len(header) == table.used[-1]
        if header and lacks_one_name and is_distinct(table.text(0)):
            header = ["", *header]  # above a column of row names
        table = table.headed(start, header)
    if not len(table):
        raise FileError(table.place, "has no rows of nodes")
    _check_widths(table)
    return table


def _check_widths(table: Table) -> None:
    is_wrong = (table.widths <= table.used[-1]) | (table.widths > len(table.names))
    problem = f"has {table.widths[is_wrong.argmax()]} cells, but the table has {len(table.names)}"
    if table.header is None:
        problem += "; if a row has several labels, put them in one cell, as a|b"
    table.refuse(is_wrong, problem)


def _find_start(
    table: Table, wanted: set[str], edge_ids: Sequence[Cells]
) -> tuple[int, Row | None]:
    """The index of the first node's row, and the header or None."""
    top = table.rows()

    def is_title(row: Row) -> bool:
        is_one_word = table.width > 2 and sum(map(bool, row)) == 1 and not is_number(row[0])
        return is_one_word or len(row) != table.width

    titles = len(list(itertools.takewhile(is_title, top)))
    first = min(titles, len(top) - 1)
    named = _row_with_expected_names(top, first, wanted)
    if named is not None:
        return named + 1, top[named]
    row, below = top[first], table.only(slice(first + 1, None))
    ids_below = [found[0] for found in top[first + 1 : first + 11]]
    if (
        _has_a_word_above_numbers(row, below)
        or _numbers_the_columns(row, below)
        or _is_unlike_the_nodes(row, below, ids_below, edge_ids)
    ):
        return first + 1, row
    return first, None


def _row_with_expected_names(top: list[Row], first: int, wanted: set[str]) -> int | None:
    """The index of the row with most of the expected or usual names, if that is a header."""
    expected = wanted or {plain(name) for name in (*ID_NAMES, *LABEL_NAMES) if name != "y"}
    matches = [len(expected & set(map(plain, row))) for row in top]
    best = matches.index(max(matches))
    # One usual name further down may be a mere value, such as the state ID.
    is_near_the_top = best <= (first + 2 if wanted else first)
    return best if matches[best] > 1 or (matches[best] and is_near_the_top) else None


def _has_a_word_above_numbers(row: Row, below: Table) -> bool:
    for cell, column in zip(row, below.columns, strict=False):
        if not is_number(cell) and not is_missing(cell):
            texts = column.take(slice(200)).text.to_pylist()
            filled = [text for text in texts if not is_missing(text)]
            if filled and all(map(is_number, filled)):
                return True
    return False


def _numbers_the_columns(row: Row, below: Table) -> bool:
    """Whether it is the header that pandas writes for columns without names."""
    numbers = [str(position) for position in range(below.width)]
    has_index = row == ["", *numbers[:-1]]
    return below.width > 1 and (has_index or (row == numbers and contains(below.text(0), "0")))


def _is_unlike_the_nodes(
    row: Row, below: Table, ids_below: list[str], edge_ids: Sequence[Cells]
) -> bool:
    """Whether the row has words that no other row or edge has, while edges use the ids below."""

    def has_edges(node: str) -> bool:
        return any(contains(cells, node) for cells in edge_ids)

    def form(node: str) -> str:
        return re.sub(r"\d+", "0", node)

    for cell, column in zip(row, below.columns, strict=False):
        if is_number(cell) or contains(column.text, cell):
            return False
    if not ids_below or form(row[0]) in map(form, ids_below) or has_edges(row[0]):
        return False
    return 2 * sum(map(has_edges, ids_below)) > len(ids_below)


def likeliest_id_column(
    nodes: Table, lost_edges: Callable[[int], float] | None, graph: int | None = None
) -> int:
    """The first column. If that has row names, the next wins where it fits the edges as well.

    Args:
        lost_edges: how many would have an unknown end, with the ids at some position.
        graph: the position of the column that names each node's graph.
    """
    first, *others = [position for position in nodes.used if position != graph] or [0]
    following = next((position for position in others if not nodes.is_index(position)), None)
    if following is None or not nodes.is_index(first) or lost_edges is None:
        return first
    if graph is None and 2 * len(nodes.text(following).unique()) <= len(nodes):
        return first
    return min([following, first], key=lost_edges)


def is_distinct(cells: Cells) -> bool:
    return bool(len(cells.unique()) == len(cells))


def means_a_total(word: str) -> bool:
    """Whether it is what spreadsheets and pandas call a row or column of sums."""
    return word.lower().rstrip(":") in _TOTALS


def warn_of_a_total(table: Table, position: int, read_as: str) -> None:
    """Warns if the last id in that column stands for a row of sums."""
    last = table.cell(len(table) - 1, position) if len(table) else ""
    if means_a_total(last):
        table.warn(f"its last row, {last!r}, is read as {read_as}")


class UniqueRows(NamedTuple):
    table: Table
    conflicts: int  # how many of the dropped rows differed from the first with their id
    row_of_input: np.ndarray | None  # the row that each of the given ones became; None if itself


def one_row_per_id(table: Table, key: int, keep_first: bool) -> UniqueRows:
    """Drops each row whose id, at the position `key`, an earlier row has."""
    ids = table.text(key)
    table.refuse(pc.equal(ids, ""), "has no id")
    distinct_ids = ids.unique()
    if len(distinct_ids) == len(ids):
        return UniqueRows(table, 0, None)
    row_of_input = np.array(pc.index_in(ids, distinct_ids))
    _, first_rows = np.unique(row_of_input, return_index=True)
    first_with_its_id = first_rows[row_of_input]

    differs = np.zeros(len(table), dtype=bool)
    for position in table.used:
        if not table.is_index(position):
            text = table.text(position)
            differs |= np.array(pc.not_equal(text, text.take(first_with_its_id)))
    if not keep_first:
        row = differs.argmax()
        problem = (
            f"has the id {ids[row].as_py()!r}, as does line {table.lines[first_with_its_id[row]]}"
        )
        advice = "--keep-first (keep_first=True) keeps the first"
        table.refuse(differs, f"{problem}, and the rows differ; {advice}")
    is_first = first_with_its_id == np.arange(len(table))
    return UniqueRows(table.only(is_first), int(differs.sum()), row_of_input)
