"""Writes CSV in which a user's text stays text, and stays in its cell."""

from __future__ import annotations

import csv
import io
import re
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, TextIO

if TYPE_CHECKING:
    import pandas as pd


def as_text(value: object) -> str:
    """The value for a cell, with an apostrophe in front if a spreadsheet would run it."""
    text = str(value)
    is_formula = text.startswith(("=", "+", "-", "@", "\t", "\r"))
    is_number = re.fullmatch(r"[+-]\d*\.?\d*", text)
    return f"'{text}" if is_formula and not is_number else text


def write_rows(stream: TextIO, rows: Iterable[Iterable[str]]) -> None:
    """Writes each row as a line that ends in a line feed."""
    # Before Python 3.13, the writer quotes a carriage return only if its line ending has one.
    line = io.StringIO(newline="")
    writer = csv.writer(line, lineterminator="\r\n")
    for row in rows:
        writer.writerow(row)
        stream.write(line.getvalue().removesuffix("\r\n") + "\n")
        line.seek(0)
        line.truncate()


def write_frame(stream: TextIO, table: pd.DataFrame) -> None:
    """Writes it under its header. Floats but ids get six digits, and a missing cell is empty."""
    cells = []
    for name, column in table.items():
        are_figures = column.dtype.kind == "f" and name != "id"
        written = column.astype(object).map("{:.6g}".format if are_figures else as_text)
        cells.append(written.where(column.notna(), ""))
    write_rows(stream, [list(table.columns), *zip(*cells, strict=True)])


def first_row(path: Path) -> list[str]:
    """That of a CSV, in which a cell may span several lines. It is empty for an empty file."""
    with path.open(encoding="utf-8", errors="replace", newline="") as stream:
        try:
            return next(csv.reader(iter(lambda: stream.readline(2**24), "")), [])
        except csv.Error:
            return ["no CSV"]
