"""Turns a table's columns into features. What is learned from the table is kept as a
`ColumnEncoding`, so that a later graph can be encoded in the same way."""

from __future__ import annotations

import dataclasses
import functools
import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from decimal import Decimal

import numpy as np
import pyarrow.compute as pc

from . import cells
from .column import Kind
from .encoding import CategoryColumn, ColumnEncoding, DateColumn, ListColumn, NumberColumn
from .feature_matrix import Block, one_hot
from .files import FileError, listed
from .frames import days_of
from .label_rules import farthest_gap
from .lists import LIST_PATTERN, encode_lists, lists_in, typed_lists
from .negatives import warn_of_unread_negatives
from .options import ReadOptions
from .table import Table, plain

# What the summary says of each kind of column.
_WORDS = {
    NumberColumn: "standardised",
    DateColumn: "date",
    CategoryColumn: "one-hot",
    ListColumn: "list",
}
# A value that lies this many times as far out as any other leaves the rest equal in float32.
SWAMPING_GAP = 1e8
MANY_ROWS = 20  # from which a column without repeats is suspect


def category(cell: str) -> str:
    """A category's name. Spreadsheets respell True and False."""
    return cell.capitalize() if cell.lower() in ("true", "false") else cell


def in_order(words: Iterable[str]) -> list[str]:
    """The different words: numbers by their size, and then the others."""
    ordered = sorted(set(words))
    return [ordered[k] for k in cells.numbers(cells.as_cells(ordered)).argsort(kind="stable")]


def codes_by_value(names: Sequence[str], words: Sequence[str]) -> np.ndarray:
    """`codes_in` for another spelling of one number, truth or date, as 1.50 is of 1.5. A value that
    two of the names spell finds neither."""
    values = _values_of(names)
    counts = Counter(values)
    index_of = {value: k for k, value in enumerate(values) if counts[value] == 1}
    index_of.pop(None, None)
    return np.array([index_of.get(value, -1) for value in _values_of(words)], dtype=np.int64)


def _values_of(words: Sequence[str]) -> list[tuple[str, Decimal | float] | None]:
    """The number or the date that each word spells, or None."""
    values: dict[str, tuple[str, Decimal | float]] = {}
    for word, digits in zip(words, cells.as_whole(cells.as_cells(words)).to_pylist(), strict=True):
        digits = {"True": "1", "False": "0"}.get(category(word), digits)
        if re.fullmatch(r"-?\d+(\.\d*)?", digits):
            values[word] = "number", Decimal(digits)  # long ids would be equal as floats
    dates = [word for word in words if re.match(r"\d{4}-\d\d-\d\d", word)]
    for word, day in zip(dates, cells.days(dates, None).tolist(), strict=True):
        values[word] = "date", day
    return [values.get(word) for word in words]


def codes_in(names: Sequence[str], words: Sequence[str]) -> np.ndarray:
    """The index of each word among the names of the categories, or -1."""
    index_of = {name: index for index, name in enumerate(names)}
    return np.array([index_of.get(category(word), -1) for word in words], dtype=np.int64)


class NumberReader:
    """Reads some of a table's columns as numbers, with one decimal mark where they agree on it."""

    def __init__(self, table: Table, positions: Sequence[int], options: ReadOptions) -> None:
        self._table = table
        self._positions = positions
        self._given_mark = options.decimal
        self._parsed: dict[tuple[int, str], np.ndarray] = {}

    def mark(self, position: int) -> str | None:
        """The decimal mark that the user gave, or that this column or the others show."""
        if self._given_mark or self._table.columns[position].kind is Kind.NUMBER:
            return self._given_mark
        proven = self._proven_marks
        marks_of_all = set(proven.values()) - {None}
        return proven[position] or (marks_of_all.pop() if len(marks_of_all) == 1 else None)

    def parsed(self, position: int, mark: str = ".") -> np.ndarray:
        """The column with NaN for each cell that is no number."""
        if (position, mark) not in self._parsed:
            self._parsed[position, mark] = self._table.columns[position].numbers(mark)
        return self._parsed[position, mark]

    def numbers(self, position: int, mark_in_training: str | None = None) -> np.ndarray:
        """The column with NaN for each empty cell. It refuses any other that is no number."""
        table = self._table
        mark = self.mark(position) or mark_in_training
        values = self.parsed(position, mark or ".")
        if table.columns[position].kind is not Kind.NUMBER:
            self._check_text(position, values, mark)
        table.refuse(np.abs(values) >= 1e150, "is infinite or too large", position)
        return values

    def _check_text(self, position: int, values: np.ndarray, mark: str | None) -> None:
        table, text = self._table, self._table.text(position)
        if np.isnan(values).any():
            problem = f"is not a number with {mark or '.'!r} as its decimal mark, unlike the others"
            table.refuse(np.isnan(values) & ~cells.missing(text), problem, position)
        if mark is None:
            problem = "could have a decimal comma or grouped thousands; say which with --decimal"
            table.refuse(pc.match_substring(text, ","), problem, position)
        for sign in cells.currencies(text)[1:]:
            table.refuse(pc.match_substring(text, sign), "is in a second currency", position)

    @functools.cached_property
    def _proven_marks(self) -> dict[int, str | None]:
        return {k: self._table.columns[k].proven_mark() for k in self._positions}


class FeatureEncoder:
    """Encodes the columns at some positions. An empty cell becomes the mean, or all zeros.

    Args:
        counts: gains the numbers of empty and unseen cells, for the summary.
        categorical: the positions of the columns that are categories, whatever they look like.
    """

    def __init__(
        self,
        table: Table,
        positions: Sequence[int],
        options: ReadOptions,
        counts: Counter[str],
        categorical: Collection[int] = (),
    ) -> None:
        self._table = table
        self._positions = positions
        self._options = options
        self._counts = counts
        self._categorical = categorical
        self._numbers = NumberReader(table, positions, options)

    def encode(
        self, stored: Sequence[ColumnEncoding] | None
    ) -> tuple[list[Block], tuple[ColumnEncoding, ...]]:
        """A block of features for each column, and how it was made: as `stored`, if given."""
        blocks, encodings = [], []
        for index, position in enumerate(self._positions):
            block, encoding = self._unscaled(position, stored[index] if stored else None)
            blocks.append(block)
            encodings.append(encoding)
        if not stored:
            encodings = _with_scales(blocks, encodings)
        for index, encoding in enumerate(encodings):
            if isinstance(encoding, (NumberColumn, DateColumn)):
                self._counts["empty cells"] += int(np.isnan(blocks[index]).sum())
                standardised = (blocks[index] - encoding.mean) / encoding.scale
                blocks[index] = np.nan_to_num(standardised).astype(np.float32)[:, None]
        return blocks, tuple(encodings)

    def times(self, position: int) -> tuple[np.ndarray, bool]:
        """A column of numbers, or of dates as days, without an empty cell; and whether of dates."""
        kind = self._table.columns[position].kind
        are_dates = kind is Kind.DATE
        if kind not in (Kind.DATE, Kind.NUMBER):
            words = self._table.text(position)[:1000].to_pylist()
            are_dates = any(cells.looks_like_a_date(w) and not cells.is_number(w) for w in words)
        values = self._days(position, None)[0] if are_dates else self._numbers.numbers(position)
        self._table.refuse(np.isnan(values), "is empty, but --time needs each edge's", position)
        return values, are_dates

    def _unscaled(
        self, position: int, stored: ColumnEncoding | None
    ) -> tuple[Block, ColumnEncoding]:
        """Numbers and dates come as [N] with NaN, and still have to be standardised."""
        name = self._table.names[position]
        kind = type(stored) if stored else self._kind_of(position)
        if kind is NumberColumn:
            mark = stored.decimal if isinstance(stored, NumberColumn) else None
            values = self._numbers.numbers(position, mark)
            self._warn_of_a_fill_value(position, values)
            return values, stored or NumberColumn(name, 0.0, 1.0, self._numbers.mark(position))
        if kind is DateColumn:
            values, order = self._days(
                position, stored.dates if isinstance(stored, DateColumn) else None
            )
            return values, stored or DateColumn(name, 0.0, 1.0, order)
        if kind is CategoryColumn:
            known = stored.categories if isinstance(stored, CategoryColumn) else None
            block, categories = self._one_hot(position, known)
            return block, stored or CategoryColumn(name, categories)
        layout = stored if isinstance(stored, ListColumn) else None
        place = f"{self._table.place}, column {name}"
        block, found = encode_lists(place, lists_in(self._table, position), layout, self._counts)
        return block, ListColumn(found.kind, found.width, name)

    # Which kind a column is

    def _kind_of(self, position: int) -> type[ColumnEncoding]:
        column, name = self._table.columns[position], self._table.names[position]
        self._table.position(name)  # it raises unless the name finds this one column again
        if position in self._categorical or column.kind is Kind.CATEGORY:
            return CategoryColumn
        if column.kind is Kind.COMPLEX:
            raise FileError(self._table.place, f"its column {name} is complex, but must be real")
        if column.kind is Kind.DATE:
            return DateColumn
        if column.kind is Kind.LIST and typed_lists(column) is not None:
            return ListColumn

        kind: type[ColumnEncoding] = NumberColumn if column.kind is Kind.NUMBER else CategoryColumn
        if column.kind is Kind.WRITTEN:
            kind = self._inferred_kind(position)
            if kind in (CategoryColumn, ListColumn):
                read_as = "lists" if kind is ListColumn else "one-hot"
                warn_of_unread_negatives(self._table, position, read_as)
        elif column.kind is Kind.TEXT and self._warn_if_text_is_more(position):
            return kind
        if kind is CategoryColumn and self._is_free_text(position):
            self._table.warn(
                f"the feature column {name!r} holds free text, so each whole cell is a category of "
                f"its own and teaches nothing; pass --ignore {name}, and with --features give its "
                "word counts (scikit-learn's TfidfVectorizer) or sentence embeddings"
            )
        elif kind in (NumberColumn, CategoryColumn) and self._looks_like_an_id(position, kind):
            advice = f"--ignore {name} leaves it out"
            self._table.warn(f"the feature column {name!r} looks like an id; {advice}")
        return kind

    def _inferred_kind(self, position: int) -> type[ColumnEncoding]:
        """What a column's text looks like. A stray word among many different numbers or dates is a
        mistake, which is refused later, and does not make them categories."""
        text = self._table.text(position)
        unread = text.filter(np.isnan(self._numbers.parsed(position))).unique().to_pylist()
        words = [word for word in unread if not (cells.is_missing(word) or cells.is_number(word))]
        if not words:
            return NumberColumn
        distinct = text.unique()
        distinct = distinct.filter(~cells.missing(distinct))
        if _are_dates(words, len(distinct)):
            return DateColumn
        are_all_lists = pc.all(pc.match_substring_regex(distinct, LIST_PATTERN)).as_py()
        if are_all_lists and 2 * len(words) >= len(distinct):
            return ListColumn
        return CategoryColumn if 10 * len(words) > len(distinct) else NumberColumn

    def _warn_if_text_is_more(self, position: int) -> bool:
        """Warns of typed text that looks like numbers, dates or lists, and says whether it did."""
        kind = self._inferred_kind(position)
        if kind is CategoryColumn or self._table.columns[position].is_blank():
            return False
        name = self._table.names[position]
        looks = {NumberColumn: "numbers", DateColumn: "dates", ListColumn: "lists"}[kind]
        option = "dates='dmy' or 'mdy'" if kind is DateColumn else "decimal='.' or ','"
        self._table.warn(
            f"the column {name!r} holds text, so it is one-hot, though it looks like {looks}; "
            f"convert it or pass {option} to read it as such, or name it in categorical="
        )
        return True

    def _is_free_text(self, position: int) -> bool:
        """Whether its many cells mostly differ, and most of those have three words or more."""
        text = self._table.columns[position].text
        filled = text.filter(~cells.missing(text))
        distinct = filled.unique()
        if len(filled) < MANY_ROWS or 2 * len(distinct) <= len(filled):
            return False
        phrases = pc.sum(pc.match_substring_regex(distinct, r"\S\s+\S+\s+\S")).as_py()
        return bool(2 * phrases > len(distinct))

    def _looks_like_an_id(self, position: int, kind: type[ColumnEncoding]) -> bool:
        """By its name, or since it has another word or whole number in each of many rows."""
        if plain(self._table.names[position]).split()[-1:] == ["id"]:
            return True
        if len(self._table) < MANY_ROWS:
            return False
        if kind is CategoryColumn:
            column = self._table.columns[position]
            words = column.text.unique().to_pylist()
            return len(words) == len(self._table) and not any(map(column.means_empty, words))
        values = self._numbers.parsed(position)
        are_counts = values.min() >= 0 and (np.rint(values) == values).all()
        return bool(are_counts and len(np.unique(values)) == len(values))

    def _warn_of_a_fill_value(self, position: int, values: np.ndarray) -> None:
        if not (np.abs(values) >= SWAMPING_GAP).any():
            return
        value, gap = farthest_gap(values)
        if gap >= SWAMPING_GAP:
            where = self._table.where(int((values == value).argmax()), position)
            advice = "if it stands for a missing value, leave the cell empty"
            self._table.warn(f"{where} is so huge that the others become equal beside it; {advice}")

    # The features of each kind

    def _one_hot(self, position: int, known: list[str] | None) -> tuple[Block, list[str]]:
        """The block, and its categories: the `known` ones, or else the column's own."""
        column = self._table.columns[position]
        words, word_of_row = column.distinct()
        is_empty = np.array([column.means_empty(word) for word in words], dtype=bool)
        if known is None:
            spelled = words
            if position in self._categorical:  # 7.0 is the category 7
                spelled = cells.as_whole(cells.as_cells(words)).to_pylist()
            known = in_order(
                category(w) for w, empty in zip(spelled, is_empty, strict=True) if not empty
            )
        codes = codes_in(known, words)
        if len(unknown := np.flatnonzero(~is_empty & (codes < 0))):
            codes[unknown] = codes_by_value(known, [words[k] for k in unknown])

        rows_with_word = np.bincount(word_of_row, minlength=len(words))
        self._counts["empty cells"] += int(rows_with_word[is_empty].sum())
        is_unseen = ~is_empty & (codes < 0)
        unseen = int(rows_with_word[is_unseen].sum())
        self._counts["cells with an unseen category"] += unseen
        if 2 * unseen > len(word_of_row):
            self._table.warn(
                f"most of the column {self._table.names[position]} has categories that training "
                f"never saw, such as {words[is_unseen.argmax()]!r}; those cells count as empty"
            )
        return one_hot(codes.astype(np.int32)[word_of_row], len(known)), known

    def _days(self, position: int, order_in_training: str | None) -> tuple[np.ndarray, str | None]:
        """The dates as days, and whether the day or the month came first."""
        table, column = self._table, self._table.columns[position]
        if column.kind is Kind.DATE:
            return days_of(column), None
        words, word_of_row = column.distinct()
        order = self._options.dates or cells.proven_order(words) or order_in_training
        if order is None:
            is_ambiguous = np.array([cells.depends_on_order(word) for word in words])
            problem = "could have the day or the month first; say which with --dates dmy or mdy"
            table.refuse(is_ambiguous[word_of_row], problem, position)
        values = cells.days(words, order)[word_of_row]
        is_wrong = np.isnan(values) & ~cells.missing(column.text)
        table.refuse(is_wrong, "is not a date like the others", position)
        return values, order


def origins_of(encodings: Sequence[ColumnEncoding], blocks: Sequence[Block]) -> np.ndarray:
    """For each feature, what standardising has subtracted, in its new unit; NaN for a date."""

    def origin(encoding: ColumnEncoding) -> float:
        if isinstance(encoding, NumberColumn):
            return encoding.mean / encoding.scale
        return np.nan if isinstance(encoding, DateColumn) else 0.0

    return np.repeat(list(map(origin, encodings)), [block.shape[1] for block in blocks])


def notes_on(encodings: Sequence[ColumnEncoding], role: str) -> list[str]:
    """Says for the summary which columns were encoded in which way, and in what `role`."""
    notes = []
    for kind, words in _WORDS.items():
        names = [each.name for each in encodings if isinstance(each, kind)]
        notes += listed(f"{words} {role}", names)
    return notes


def _are_dates(words: list[str], distinct_cells: int) -> bool:
    """Whether nine in ten of a column's different cells have a date's form, and some are dates.
    "May Campaign 2019" has only the form."""
    dates = [word for word in words if cells.looks_like_a_date(word)]
    if 10 * len(dates) <= 9 * distinct_cells:
        return False
    sample = dates[:100]
    return bool(np.isfinite(cells.days(sample, cells.proven_order(sample))).any())


def _with_scales(blocks: list[Block], encodings: list[ColumnEncoding]) -> list[ColumnEncoding]:
    """The encodings, with the mean and the deviation of each column of numbers or dates."""
    from sklearn.preprocessing import StandardScaler

    scaled = {
        index: encoding
        for index, encoding in enumerate(encodings)
        if isinstance(encoding, (NumberColumn, DateColumn)) and not np.isnan(blocks[index]).all()
    }
    if not scaled:
        return encodings
    scaler = StandardScaler().fit(np.array([blocks[index] for index in scaled]).T)
    encodings = list(encodings)
    for index, mean, scale in zip(scaled, scaler.mean_, scaler.scale_, strict=True):
        encodings[index] = dataclasses.replace(scaled[index], mean=float(mean), scale=float(scale))
    return encodings
