"""The table of nodes: its header, and one row for each id."""

import dataclasses
import itertools
import warnings
from pathlib import Path

from .._checks import suggestion
from . import numbers
from .files import FileError
from .text import Row, Table

ID_NAMES = ("id", "node", "node_id")
LABEL_NAMES = ("label", "class", "target", "y")
MOST_TITLE_ROWS = 20


def plain(name: str) -> str:
    """Column names match whatever their letter case and spacing."""
    return " ".join(name.lstrip("#").replace("_", " ").split()).casefold()


@dataclasses.dataclass
class NodeTable:
    path: Path
    separator: str
    has_header: bool
    names: list[str]  # without a header: "1", "2", ...
    rows: list[Row]
    used: list[int]  # the columns that have a name or a value

    def find(self, name: str) -> int | None:
        """The column of that name, or else of that number, counted from 1."""
        found = [k for k, other in enumerate(self.names) if other == name]
        found = found or [k for k, other in enumerate(self.names) if plain(other) == plain(name)]
        if len(found) > 1:
            raise FileError(self.path, f"has {len(found)} columns named {name!r}")
        if not found and name.isdecimal() and 1 <= int(name) <= len(self.names):
            return int(name) - 1
        return found[0] if found else None

    def column(self, name: str) -> int:
        position = self.find(name)
        if position is None:
            raise FileError(
                self.path,
                f"has no column {name!r}; {self.listing()}.{suggestion(name, self.names)}",
            )
        return position

    def first_of(self, names: tuple[str, ...]) -> int | None:
        return next((k for name in names if (k := self.find(name)) is not None), None)

    def listing(self) -> str:
        if not self.has_header:
            return f"it has no header, so name a column by its number, 1 to {len(self.names)}"
        return f"its columns are {', '.join(self.names[:30])}"

    def cells(self, position: int) -> list[str]:
        return [cells[position] for _, cells in self.rows]

    def keep_one_row_per_id(self, position: int, keep_first: bool) -> int:
        """Returns how many rows that differ from an earlier one were dropped."""
        first: dict[str, Row] = {}
        conflicts = 0
        for line, cells in self.rows:
            node = cells[position]
            if not node:
                raise FileError(self.path, f"line {line} has no id")
            earlier_line, earlier = first.setdefault(node, (line, cells))
            if earlier != cells and not keep_first:
                raise FileError(
                    self.path,
                    f"line {line} has the id {node!r}, as does line {earlier_line}, and the rows "
                    "differ; --keep-first (keep_first=True) keeps the first",
                )
            conflicts += earlier != cells
        self.rows = list(first.values())
        return conflicts


def read_node_table(path: Path, named: list[str]) -> NodeTable:
    """`named` are columns that the caller expects, which help to find the header."""
    table = Table(path)
    wanted = {plain(name) for name in named if not name.isdecimal()}

    def is_header(cells: list[str]) -> bool:
        names = {plain(cell) for cell in cells}
        usual = names & {plain(name) for name in ID_NAMES} and names & set(LABEL_NAMES)
        return wanted <= names if wanted else bool(usual)

    # A header may start with #, and so may ids, as hashtags do; but then most of them do.
    rows = [
        (
            line,
            [f"# {cells[1]}", *cells[2:]]
            if len(cells) > table.width and cells[0] == "#"
            else cells,
        )
        for line, cells in table.rows(lambda cells: len(cells) - (cells[0] == "#") == table.width)
    ]
    tagged = [
        line
        for line, cells in rows
        if cells[0][:1] == "#" and cells[0][1:2].isalnum() and not is_header(cells)
    ]
    if 2 * len(tagged) <= len(rows):
        rows = [row for row in rows if not row[1][0].startswith("#") or is_header(row[1])]
        if tagged:
            message = f"rows that start with # are skipped: {len(tagged)}, from line {tagged[0]} on"
            warnings.warn(f"{path}: {message}", stacklevel=2)
    if not rows:
        raise FileError(path, "has no rows of nodes")
    start, has_header = _find_start(rows, table.width, wanted)
    width = len(rows[start][1]) if has_header else table.width
    header = rows[start][1] if has_header else [""] * width
    body = rows[start + has_header :]
    body = [row for row in body if not has_header or row[1] != header]  # files joined end to end
    if not body:
        raise FileError(path, "has no rows of nodes")

    filled = [
        k for k in range(width) if header[k] or any(c[k : k + 1] not in ([], [""]) for _, c in body)
    ]
    for line, cells in body:
        if any(cells[width:]) or len(cells) <= filled[-1]:
            raise FileError(path, f"line {line} has {len(cells)} cells, but the table has {width}")
    unnamed = "column {}" if has_header else "{}"
    names = [name.lstrip("# ") or unnamed.format(k + 1) for k, name in enumerate(header)]
    for _, cells in body:
        cells[:] = (cells + [""] * width)[:width]
    return NodeTable(path, table.separator, has_header, names, body, filled)


def _find_start(rows: list[Row], width: int, wanted: set[str]) -> tuple[int, bool]:
    """The first row after any title, and whether it is a header."""
    top = [cells for _, cells in rows[:MOST_TITLE_ROWS]]
    expected = wanted or {plain(name) for name in (*ID_NAMES, *LABEL_NAMES) if name != "y"}
    matches = [len(expected & {plain(cell) for cell in cells}) for cells in top]

    def is_title(cells: list[str]) -> bool:
        return len(cells) != width or (
            width > 2 and sum(map(bool, cells)) == 1 and not numbers.is_number(cells[0])
        )

    start = min(len(list(itertools.takewhile(is_title, top))), len(rows) - 1)
    # One usual name further down may be a mere value, such as the state ID.
    best = matches.index(max(matches))
    if matches[best] and (best <= start or matches[best] > 1 or (wanted and best <= start + 2)):
        return best, True
    below = [cells for _, cells in rows[start + 1 : start + 200] if len(cells) == width]
    for position, cell in enumerate(rows[start][1][:width]):
        column = [cells[position] for cells in below if not numbers.is_missing(cells[position])]
        worded = not numbers.is_number(cell) and not numbers.is_missing(cell)
        if worded and column and all(map(numbers.is_number, column)):
            return start, True
    return start, False
