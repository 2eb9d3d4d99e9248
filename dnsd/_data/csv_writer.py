"""Writes CSV in which a user's text stays text, and stays in its cell."""

import csv
import io
import re
from collections.abc import Iterable
from typing import TextIO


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
