"""`Column`: one column of a table, with the type that its source gives it.

Only the cells of a text file or a spreadsheet have no type, which is then inferred. Every column
can also be had as text, in which form ids are joined, classes are named, and messages show a cell.
"""

import enum
import functools
import unicodedata

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from . import cells
from .cells import Cells

Rows = slice | np.ndarray  # a mask, or positions


class Kind(enum.Enum):
    WRITTEN = enum.auto()  # as someone wrote it: it may be numbers, dates, lists or words
    TEXT = enum.auto()
    CATEGORY = enum.auto()
    NUMBER = enum.auto()
    DATE = enum.auto()
    LIST = enum.auto()  # a list, an array or a tensor in each cell
    COMPLEX = enum.auto()


def normalised(text: str) -> str:
    """The text with accents composed and no-break spaces as spaces, so that alike ids match."""
    return text if text.isascii() else unicodedata.normalize("NFC", text).replace("\u00a0", " ")


class Column:
    """A column that is held as text. An empty cell is the empty string."""

    def __init__(self, text: Cells, kind: Kind = Kind.WRITTEN) -> None:
        self._text = text
        self.kind = kind

    def __len__(self) -> int:
        return len(self._text)

    @property
    def text(self) -> Cells:
        return self._text

    @property
    def own_values(self) -> pd.Series | None:
        """The cells as the user gave them, if they came with types."""
        return None

    def take(self, rows: Rows) -> "Column":
        """Some of its rows."""
        return Column(take_cells(self.text, rows), self.kind)

    def as_kind(self, kind: Kind) -> "Column":
        """Its text, to be read as another kind."""
        return Column(self.text, kind)

    def distinct(self) -> tuple[list[str], np.ndarray]:
        """The different texts in the order in which they appear, and which one each row has."""
        words = self.text.unique()
        return words.to_pylist(), np.array(pc.index_in(self.text, words))

    def is_blank(self) -> bool:
        """Whether no cell has anything in it."""
        return not pc.any(pc.not_equal(self.text, "")).as_py()

    def means_empty(self, word: str) -> bool:
        """Whether a cell with that text is empty. Only someone who writes uses NA for that."""
        return cells.is_missing(word) if self.kind is Kind.WRITTEN else not word

    def numbers(self, mark: str = ".") -> np.ndarray:
        """Each cell as a number, or NaN. `mark` is the decimal mark of those that are text."""
        return cells.numbers(self.text, mark)

    def proven_mark(self) -> str | None:
        """The decimal mark that its text shows, if any."""
        return cells.proven_mark(self.text)


class CodedColumn(Column):
    """Categories, held as a small number for each row."""

    def __init__(self, words: list[str], codes: np.ndarray) -> None:
        self.kind = Kind.CATEGORY
        self._words = words
        self._codes = codes

    def __len__(self) -> int:
        return len(self._codes)

    @functools.cached_property
    def text(self) -> Cells:
        return cells.as_cells(self._words).take(self._codes)

    def distinct(self) -> tuple[list[str], np.ndarray]:
        return self._words, self._codes


def take_cells(text: Cells, rows: Rows) -> Cells:
    if isinstance(rows, slice):
        return text[rows]
    return text.filter(rows) if rows.dtype == bool else text.take(rows)
