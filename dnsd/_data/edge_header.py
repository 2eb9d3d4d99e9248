"""Finds where the edges of an edge list start, and its header if it has one."""

import dataclasses
import re

import numpy as np
import pyarrow.compute as pc

from .cells import Cells, contains, is_missing, is_number, numbers
from .files import FileError
from .ids import rows_of
from .options import ReadOptions
from .table import Row, Table, is_position, plain

# The usual names of an edge's ends. The last pair is Neo4j's.
END_NAMES = (
    ("source", "target"),
    ("src", "dst"),
    ("from", "to"),
    ("sender", "receiver"),
    ("u", "v"),
    (":start", ":end"),
)
# Other words that are more likely to head a column of ids than to be an id.
_HEADER_WORD = re.compile(
    r"(node|vertex|id|name|user|item|gene|protein|author|head|tail|parent|child|start|end|origin"
    r"|source|dest(ination)?|cit(ing|ed)|follow(e[red]|ing)|friend)"
    r"( ?(id|name))? ?[0-2abijxy]?|[a-z]"
)
_FLAGS = "--header or --no-header"


def named_ends(row: Row, options: ReadOptions) -> tuple[int, int] | None:
    """The positions in a row of the names that the user gave for the ends, or of the usual ones."""

    def without_suffix(cell: str) -> str:
        return re.sub(r"( ?(id|node))+(\(.*\))?$", "", plain(cell))

    spelled = plain if options.ends else without_suffix
    names = list(map(spelled, row))
    for pair in [options.ends] if options.ends else END_NAMES:
        source, target = map(spelled, pair)
        if source in names and target in names and not is_position(source):
            return names.index(source), names.index(target)
    return None


def with_edge_header(raw: Table, ids: Cells | None, options: ReadOptions) -> Table:
    """The edges' rows alone, under the header if there is one. `ids` are the nodes', if known."""
    table = _without_comments(raw, ids)
    top = table.rows()
    if not top:
        return table
    if options.header is None:
        start = _StartFinder(table, ids).first_edge(options)
    else:
        first_whole_row = next((k for k, row in enumerate(top) if len(row) == table.width), 0)
        start = first_whole_row + options.header

    header = top[start - 1] if start and options.header is not False else None
    if header and len(header) != table.width and not named_ends(header, options):
        header = None  # it is a title
    body = table.headed(start, header)
    if header and len(header) == table.width - 1 and starts_with_row_numbers(body, ids):
        return dataclasses.replace(body, header=["", *header])
    if header is None and len(body):
        body = dataclasses.replace(body, header=_header_in_a_comment(raw, body))
    if table.format.startswith("space") and table.width > 1 and not options.ends:
        _check_spaces(table, body)
    return body


def starts_with_row_numbers(table: Table, ids: Cells | None) -> bool:
    """Whether the first column counts the rows, and the next two could be the ends."""
    if table.width < 3 or len(table) < 3:
        return False
    first, second, third = (table.columns[k].take(slice(1000)).text for k in range(3))
    counted = numbers(first)
    is_a_path = (numbers(second) == counted + 1).all()
    if is_a_path or counted[0] not in (0, 1) or (np.diff(counted) != 1).any():
        return False
    if ids is not None:
        third_is_like_ids = bool((rows_of(third, ids) >= 0).all())
    else:
        are_digits = [pc.all(pc.utf8_is_decimal(cells)).as_py() for cells in (second, third)]
        third_is_like_ids = are_digits[0] == are_digits[1]
    return bool(third_is_like_ids and 3 * len(third.unique()) >= len(second.unique()))


def _without_comments(raw: Table, ids: Cells | None) -> Table:
    marked_ids = set() if ids is None else set(ids.filter(pc.less(ids, "&")).to_pylist())  # # or %

    def is_an_edge(row: Row) -> bool:
        return row[0] in marked_ids or (is_missing(row[0]) and raw.width > 2)

    return raw.uncommented("#%", is_an_edge)


def _header_in_a_comment(raw: Table, body: Table) -> Row | None:
    """A comment just above the edges may name the columns."""
    for row in raw.rows(raw.lines == body.lines[0] - 1):
        if len(row) == raw.width and not any(map(is_number, row)):
            return row
    return None


class _StartFinder:
    """Looks through the first rows for the first edge. Rows above it are a title or the header."""

    def __init__(self, table: Table, ids: Cells | None) -> None:
        self._table = table
        self._ids = ids
        self._top = table.rows()
        self._ids_are_numbers = any(map(is_number, self._top[-1][:2]))

    def first_edge(self, options: ReadOptions) -> int:
        for index, row in enumerate(self._top):
            if named_ends(row, options) and not any(map(self._is_id, row)):
                return index + 1
        for index in range(len(self._top)):
            if (start := self._start_shown_by(index)) is not None:
                return start
        return 1 if len(self._top) == 1 else 0

    def _is_id(self, cell: str) -> bool:
        return self._ids is not None and contains(self._ids, cell)

    def _start_shown_by(self, index: int) -> int | None:
        """`index` if that row is an edge, one more if it is the header, and None for a title."""
        row = self._top[index]
        below = self._top[index + 1] if index + 1 < len(self._top) else []
        filled = [cell for cell in row if cell]
        if len(filled) < 2 or len(row) != self._table.width:
            is_an_edge = filled and (self._is_id(filled[0]) or self._lacks_one_end(index))
            return index if is_an_edge else None
        if not row[0] and below and below[0]:
            return index + 1  # it is above a column of row names
        if below and row == list(map(str, range(self._table.width))):
            return index + self._are_column_numbers(index, below)
        if any(self._is_id(cell) or is_number(cell) for cell in filled[:2]):
            return index
        if self._ids_are_numbers:
            return None
        if self._ids is None:
            return index + self._is_worded_header(index, row, below)
        return index + 1 if below and (index or any(map(self._is_id, below))) else None

    def _lacks_one_end(self, index: int) -> bool:
        """Whether that row has a number and an empty cell, just below a row with none empty."""
        if index == 0:
            return False
        row, above = self._top[index], self._top[index - 1]
        has_every_cell = len(row) == len(above) == self._table.width
        return has_every_cell and all(above) and any(map(is_number, row[:2]))

    def _are_column_numbers(self, index: int, below: Row) -> bool:
        """Whether the row 0,1 is the header that pandas writes, and not an edge."""
        if self._ids is not None and not (self._is_id("0") and self._is_id("1")):
            return True
        continues_a_sorted_list = {"0", "1", "2"} & set(below[:2])
        if not continues_a_sorted_list:
            raise FileError(self._table.place, f"{self._doubt(index)}; say which with {_FLAGS}")
        self._warn_of_doubt(index)
        return False

    def _is_worded_header(self, index: int, row: Row, below: Row) -> bool:
        """For a row above ids that are words too, with no table of nodes to tell them by."""
        ends_below = [self._table.text(position)[index + 1 :] for position in (0, 1)]
        if not below or any(contains(ends, cell) for ends in ends_below for cell in row[:2]):
            return False
        for upper, lower in zip(row[2:], below[2:], strict=False):
            if is_number(lower) and not (is_number(upper) or is_missing(upper)):
                return True
        like_its_first_cell = rf"^{re.escape(row[0][:-1])}(.|\d+)$"
        has_the_form_of_ids = any(
            pc.any(pc.match_substring_regex(ends, like_its_first_cell)).as_py()
            for ends in ends_below
        )
        if not has_the_form_of_ids and all(_HEADER_WORD.fullmatch(plain(c)) for c in row[:2]):
            return True
        self._warn_of_doubt(index, f", since {row[0]!r} and {row[1]!r} occur nowhere else")
        return False

    def _doubt(self, index: int) -> str:
        return f"line {self._table.lines[index]} could be a header or an edge"

    def _warn_of_doubt(self, index: int, reason: str = "") -> None:
        self._table.warn(
            f"{self._doubt(index)}{reason}, and is read as an edge; {_FLAGS} settles it"
        )


def _check_spaces(table: Table, body: Table) -> None:
    """Where spaces separate the cells, refuses rows that an id with a space may have lengthened."""
    problem = (
        "has more or fewer cells than the others, as an id with spaces or a list of neighbours "
        "gives; quote such ids, or take the first two cells with --ends 1 2"
    )
    starts_a_dict = [np.array(pc.starts_with(column.text, "{")) for column in table.columns[2:]]
    is_odd = body.widths != table.width
    if np.any(starts_a_dict):  # NetworkX ends each line with one
        body.refuse(~starts_a_dict[0][np.isin(table.lines, body.lines)], problem)
    elif not body.header and len(np.unique(body.widths[is_odd])) > 1:
        body.refuse(is_odd, problem)
    elif len(body) and not is_number(body.cell(0, 0)):
        body.refuse(body.widths > table.width, problem)
