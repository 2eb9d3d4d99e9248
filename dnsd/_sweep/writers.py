"""Tables as Markdown, LaTeX and CSV. Users' text in them stays text."""

import io
import re
from collections.abc import Sequence
from typing import TYPE_CHECKING

from .._data.csv_writer import as_text, write_rows
from .._json import JsonObject

if TYPE_CHECKING:
    import pandas as pd


def _frame(header: Sequence[str], rows: list[list[str]]) -> "pd.DataFrame":
    import pandas as pd

    return pd.DataFrame(rows, columns=header, dtype=object)


def escaped(text: str) -> str:
    """The text for Markdown, on one line. An underscore inside a word needs no escape."""
    return re.sub(r"[\\`*|<>\[\]$&~]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", " ".join(text.split()))


def markdown(header: Sequence[str], rows: list[list[str]]) -> str:
    """A table whose cells are padded, so that it also reads well in a terminal."""
    frame = _frame(list(map(escaped, header)), [list(map(escaped, row)) for row in rows])
    return f"{frame.to_markdown(index=False, disable_numparse=True)}\n"


def latex(header: Sequence[str], rows: list[list[str]], alignment: str) -> str:
    """A `tabular`, whose columns have that alignment."""

    def protected(text: str) -> str:
        """Puts into maths mode what pandas' own escaping leaves."""
        text = re.sub(r"[<>|±]", lambda mark: f"${mark[0]}$", " ".join(text.split()))
        if text.startswith(("[", "*")):  # it would be an argument of the line break before it
            text = "{}" + text
        return text.replace("±", r"\pm")

    style = _frame(header, rows).style.hide(axis="index").format(protected, escape="latex")
    return str(style.to_latex(column_format=alignment))


def csv(records: list[JsonObject]) -> str:
    """A CSV with a column for each name that any of the records has."""

    def cell(value: object) -> str:
        if isinstance(value, float):
            return f"{value:.6g}"
        return "" if value is None else as_text(value)

    header = list(dict.fromkeys(name for record in records for name in record))
    rows = [[cell(record.get(name)) for name in header] for record in records]
    text = io.StringIO(newline="")
    write_rows(text, [header, *rows])
    return text.getvalue()
