"""Turns a table's columns into features. What is learned from the table is kept as plain data, so
that a later graph can be encoded the same way."""

import dataclasses
import warnings
from collections import Counter
from typing import Any

import numpy as np

from . import numbers
from .files import FileError
from .node_table import NodeTable, plain

Column = dict[str, Any]  # "name", and either "mean", "scale" and "decimal" or "categories"


def category(cell: str) -> str:
    """Spreadsheets respell True and False."""
    return cell.capitalize() if cell.lower() in ("true", "false") else cell


def in_order(values: set[str]) -> list[str]:
    """Numbers by size, then words."""

    def place(value: str) -> tuple[bool, float, str]:
        number = numbers.parse(value, ".")
        return number is None, number or 0, value

    return sorted(values, key=place)


def one_hot(values: list[Any], categories: list[Any]) -> tuple[Any, int]:
    """A sparse [N, categories], and how many values are in none of them."""
    from scipy import sparse

    places = {value: place for place, value in enumerate(categories)}
    codes = np.array([places.get(value, -1) for value in values], dtype=np.int64)
    rows = np.flatnonzero(codes >= 0)
    entries = (np.ones(len(rows), dtype=np.float32), (rows, codes[rows]))
    return sparse.csr_matrix(entries, (len(values), len(categories))), len(values) - len(rows)


@dataclasses.dataclass
class Encoder:
    table: NodeTable
    positions: list[int]
    decimal: str | None
    counts: Counter[str] = dataclasses.field(default_factory=Counter)

    def __post_init__(self) -> None:
        cells = (cells[k] for _, cells in self.table.rows for k in self.positions)
        self._proven = numbers.proven_marks(cells)

    def learn(self, position: int) -> Column:
        name, cells = self.table.names[position], self.table.cells(position)
        filled = [cell for cell in cells if not numbers.is_missing(cell)]
        distinct = set(filled)
        worded = {cell for cell in distinct if not numbers.is_number(cell)}
        whole = bool(worded) or all(cell.isdecimal() for cell in distinct)
        if plain(name).split()[-1:] == ["id"] or (whole and len(distinct) == len(cells) >= 20):
            warnings.warn(
                f"{self.table.path}: the feature column {name!r} looks like an id; "
                f"--ignore {name} leaves it out",
                stacklevel=2,
            )
        # A stray word among many different numbers is a mistake, not a category.
        if worded and len(distinct) < 10 * len(worded):
            return {"name": name, "categories": in_order({category(cell) for cell in distinct})}
        mark = self._mark(position, None)
        values = self._numbers(position, mark)
        known = values[~np.isnan(values)]
        mean = float(known.mean()) if len(known) else 0.0
        # Rounding gives a constant column a tiny deviation, which would blow up any other value.
        scale = float(known.std()) if len(known) and known.min() < known.max() else 1.0
        return {"name": name, "mean": mean, "scale": scale or 1.0, "decimal": mark}

    def encode(self, position: int, column: Column) -> Any:
        """An empty cell is the mean, or in no category."""
        cells = self.table.cells(position)
        empty = sum(map(numbers.is_missing, cells))
        self.counts["empty cells"] += empty
        if "categories" not in column:
            values = (
                self._numbers(position, self._mark(position, column["decimal"])) - column["mean"]
            ) / column["scale"]
            return np.nan_to_num(values).astype(np.float32)[:, None]
        block, outside = one_hot([category(cell) for cell in cells], column["categories"])
        self.counts["cells with an unseen category"] += outside - empty
        return block

    def _mark(self, position: int, earlier: str | None) -> str | None:
        """The decimal mark, if the user, this column, this table or training's shows it."""
        proven = numbers.proven_marks(self.table.cells(position)) or self._proven
        return self.decimal or (next(iter(proven)) if len(proven) == 1 else earlier)

    def _numbers(self, position: int, known_mark: str | None) -> np.ndarray:
        cells, name = self.table.cells(position), self.table.names[position]
        mark = known_mark or "."
        values = np.full(len(cells), np.nan)
        for row, cell in enumerate(cells):
            if numbers.is_missing(cell):
                continue
            value, problem = numbers.parse(cell, mark), None
            if value is None:
                problem = f"is not a number with {mark!r} as its decimal mark, unlike the others"
            elif not abs(value) < 1e150:
                problem = "is infinite or too large"
            elif "," in cell and known_mark is None:
                problem = (
                    "could have a decimal comma or grouped thousands; say which with --decimal"
                )
            if problem:
                line = self.table.rows[row][0]
                raise FileError(self.table.path, f"line {line}, column {name}: {cell!r} {problem}")
            values[row] = value
        return values
