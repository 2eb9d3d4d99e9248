"""`Table`: columns under an optional header, from a file of any format or from memory."""

import dataclasses
import functools
import re
from collections.abc import Callable, Iterable, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from .._checks import suggestion
from . import files
from .cells import TEXT, Cells
from .column import Column, Kind, Rows
from .files import FileError, Place

Row = list[str]
INDEX = "(index)"  # what a DataFrame's index is called if it has no name
MOST_TITLE_ROWS = 20  # that are looked through for a header


def plain(name: str) -> str:
    """A column's name in the form in which it matches whatever its letter case and spacing."""
    return " ".join(name.lstrip("#%").replace("_", " ").split()).casefold()


def is_position(name: str) -> bool:
    """Whether a column is named by its number."""
    return bool(re.fullmatch(r"-?\d{1,9}", name))


@dataclasses.dataclass(frozen=True)
class Table:
    """A *position* is a column's index in `columns`. Users number the columns from 1."""

    place: Place
    format: str  # in words, for the summary
    columns: list[Column]  # a short row is padded with empty cells
    lines: np.ndarray  # each row's number in the file
    widths: np.ndarray  # how many cells each row has in the file
    header: Row | None = None
    unnumbered: int = 0  # the first columns, which users do not count: a frame's unnamed index

    @classmethod
    def of(
        cls,
        place: Place,
        format: str,
        columns: Sequence[Column],
        header: Row | None,
        unnumbered: int = 0,
    ) -> "Table":
        """A table whose rows all have every cell."""
        size = len(columns[0])
        lines, widths = np.arange(size) + 1, np.full(size, len(columns))
        return cls(place, format, list(columns), lines, widths, header, unnumbered)

    def __len__(self) -> int:
        return len(self.lines)

    @property
    def width(self) -> int:
        return len(self.columns)

    # Cells

    def text(self, position: int) -> Cells:
        return self.columns[position].text

    def cell(self, row: int, position: int) -> str:
        return str(self.columns[position].take(slice(row, row + 1)).text[0].as_py())

    def rows(self, chosen: Rows = slice(MOST_TITLE_ROWS)) -> list[Row]:
        """Those rows as text, each with as many cells as it has in the file."""
        part = self.only(chosen)
        rows = zip(*(column.text.to_pylist() for column in part.columns), strict=True)
        return [list(row[:width]) for row, width in zip(rows, part.widths, strict=True)]

    def stacked(self, positions: Iterable[int]) -> Cells:
        """The text of those columns, one below the other."""
        chunks: list[pa.Array] = []
        for position in positions:
            text = self.text(position)
            chunks += text.chunks if isinstance(text, pa.ChunkedArray) else [text]
        return pa.chunked_array(chunks, TEXT)

    # Other tables made of this one

    def only(self, chosen: Rows) -> "Table":
        """The rows of a slice or a mask."""
        if not isinstance(chosen, slice) and chosen.all():
            return self
        columns = [column.take(chosen) for column in self.columns]
        lines, widths = self.lines[chosen], self.widths[chosen]
        return dataclasses.replace(self, columns=columns, lines=lines, widths=widths)

    def without(self, row: Row) -> "Table":
        """Without the rows that equal this one."""
        is_equal = np.array(pc.equal(self.text(0), row[0]))
        is_equal[is_equal] = [found == row[: len(found)] for found in self.rows(is_equal)]
        return self.only(~is_equal)

    def headed(self, start: int, header: Row | None) -> "Table":
        """The rows from `start` on, under that header. Files joined end to end repeat it."""
        body = self.only(slice(start, None))
        if header is None:
            return body
        padded = header + [""] * (self.width - len(header))
        return dataclasses.replace(body.without(header), header=padded)

    def with_column(self, position: int, column: Column) -> "Table":
        """With that column in place of the one at `position`."""
        columns = [*self.columns[:position], column, *self.columns[position + 1 :]]
        return dataclasses.replace(self, columns=columns)

    def as_written(self, kinds: Iterable[Kind]) -> "Table":
        """With the columns of those kinds to be inferred from their text, as a text file's are."""
        kinds = set(kinds)
        columns = [c.as_kind(Kind.WRITTEN) if c.kind in kinds else c for c in self.columns]
        return dataclasses.replace(self, columns=columns)

    def uncommented(self, marks: str, is_data: Callable[[Row], bool]) -> "Table":
        """Without the rows that start with one of the `marks`, which are # or %, and are no data.

        Ids may start like comments, as hashtags do. But then most of them do, and they are kept.
        """
        is_comment = np.array(pc.less(self.text(0), "&"))  # one quick pass finds # and %
        if not is_comment.any():
            return self
        candidates = self.rows(is_comment)
        is_comment[is_comment] = [
            r[0].startswith(tuple(marks)) and not is_data(r) for r in candidates
        ]
        is_like_a_row = is_comment & (self.widths == self.width)
        is_like_a_row[is_like_a_row] = [row[0][1:2].isalnum() for row in self.rows(is_like_a_row)]
        if is_like_a_row.sum() > (~is_comment).sum():
            return self.only(~is_comment | is_like_a_row)
        is_below_data = np.logical_or.accumulate(~is_comment)
        skipped = self.lines[is_like_a_row & is_below_data]
        if len(skipped):
            count = f"{len(skipped)}, from line {skipped[0]} on"
            self.warn(f"rows that start with {' or '.join(marks)} are skipped: {count}")
        return self.only(~is_comment)

    # Finding columns

    @functools.cached_property
    def names(self) -> list[str]:
        """Each column's name in messages and encodings."""
        header = self.header or [str(position + 1) for position in range(self.width)]
        names = [name.lstrip("#% ") for name in header]
        names[: self.unnumbered] = [INDEX] * self.unnumbered
        return [name or f"column {k + 1 - self.unnumbered}" for k, name in enumerate(names)]

    @functools.cached_property
    def used(self) -> list[int]:
        """The positions of the columns that have a name or a value."""
        header = self.header or [""] * self.width
        return [k for k, name in enumerate(header) if name or not self.columns[k].is_blank()]

    def is_index(self, position: int) -> bool:
        """Whether the column has the names of the rows, as pandas and R write them."""
        if position < self.unnumbered:
            return True
        if self.header is None:
            return False
        name = self.header[position]
        return bool(re.fullmatch(r"Unnamed: 0(\.\d+)?", name)) or (position == 0 and not name)

    def find(self, name: str) -> int | None:
        """The position of the column with that name, or else with that number; or None."""
        found = self._by_exact_name.get(name) or self._by_plain_name.get(plain(name), [])
        if len(found) > 1:
            raise FileError(self.place, f"has {len(found)} columns named {name!r}")
        if found:
            return found[0]
        if name == "column 1" and self.unnumbered:  # the index, in the runs of formats 1 and 2
            return 0
        if name == INDEX and self.is_index(0):  # a frame's index, now in that frame's file
            return 0
        return self._numbered(int(name)) if is_position(name) else None

    def position(self, name: str) -> int:
        """`find`, for a column that must be there."""
        if (position := self.find(name)) is not None:
            return position
        listing = f"its columns are {', '.join(self.names[self.unnumbered :][:30])}"
        if not self.header:
            listing = f"it has no header, so name a column by its number, 1 to {self.width}"
        problem = f"has no column {name!r}; {listing}.{suggestion(name, self.names)}"
        raise FileError(self.place, problem)

    def split_names(self, names: Iterable[str]) -> list[str]:
        """A name that is no column's may be several, with commas between them."""
        parts = ([name] if self.find(name) is not None else name.split(",") for name in names)
        return [name for part in parts for name in part]

    def positions(self, names: Iterable[str]) -> list[int]:
        """The position of each of those columns, once."""
        return list(dict.fromkeys(map(self.position, self.split_names(names))))

    def first_of(self, names: Iterable[str]) -> int | None:
        """The position of the first of those columns that the table has."""
        return next((k for k in map(self.find, names) if k is not None), None)

    def names_of(self, positions: Iterable[int]) -> list[str]:
        return [self.names[position] for position in positions]

    def _numbered(self, number: int) -> int | None:
        """Counted from 1, or from -1 at the last column that is used."""
        if number > 0:
            in_order = list(range(self.unnumbered, self.width))
        else:
            in_order = [position for position in reversed(self.used) if position >= self.unnumbered]
        return in_order[abs(number) - 1] if 0 < abs(number) <= len(in_order) else None

    @functools.cached_property
    def _by_exact_name(self) -> dict[str, list[int]]:
        return _positions_by_name(self.names)

    @functools.cached_property
    def _by_plain_name(self) -> dict[str, list[int]]:
        return _positions_by_name(map(plain, self.names))

    # Messages

    def where(self, row: int, position: int | None = None) -> str:
        """The words for a row, or for a cell with its value."""
        place = f"{'line' if self.format.endswith('separated') else 'row'} {self.lines[row]}"
        if position is None:
            return place
        return f"{place}, column {self.names[position]}: {self.cell(row, position)!r}"

    def refuse(
        self, is_wrong: np.ndarray | Cells, problem: str, position: int | None = None
    ) -> None:
        """Raises for the first row that is wrong, if any, and shows its cell at `position`."""
        wrong_rows = np.flatnonzero(is_wrong)
        if len(wrong_rows):
            raise FileError(self.place, f"{self.where(int(wrong_rows[0]), position)} {problem}")

    def warn(self, message: str) -> None:
        files.warn(self.place, message)


def _positions_by_name(names: Iterable[str]) -> dict[str, list[int]]:
    positions: dict[str, list[int]] = {}
    for position, name in enumerate(names):
        positions.setdefault(name, []).append(position)
    return positions
