"""Notices negative numbers as accountants write them: (0.16) and 0.16-.

They are not read as numbers, since (1,2) may be a list and 2- a grade.
"""

import re
from collections.abc import Iterable

from .cells import is_missing, is_number
from .table import Table

_NEGATIVE = re.compile(r"\( ?(.+?) ?\)|(.+?) ?-")


def warn_of_unread_negatives(table: Table, position: int, read_as: str) -> None:
    """Warns where only such cells keep a column from being numbers."""
    example = _first_negative(word.as_py() for word in table.text(position).unique())
    if example is not None:
        table.warn(
            f"the column {table.names[position]!r} is read as {read_as}, since {example!r} is no "
            "number; if such cells are negative numbers, write them with a minus sign in front"
        )


def _first_negative(words: Iterable[str]) -> str | None:
    """None unless the other words are numbers, of which there is at least one."""
    negative, has_a_number = None, False
    for word in words:
        if is_number(word):
            has_a_number = True
        elif (found := _NEGATIVE.fullmatch(word)) and is_number(found[1] or found[2]):
            negative = negative or word
        elif not is_missing(word):
            return None
    return negative if has_a_number else None
