"""Numbers and dates as people write them. `cells` is always an Arrow array of text."""

import contextlib
import re
from collections.abc import Iterable
from typing import TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

TEXT = pa.large_string()
Cells: TypeAlias = pa.ChunkedArray | pa.Array

MISSING = {"", "na", "n/a", "nan", "null", "?", "-", "#n/a", "#div/0!", "#value!", "#num!", "#ref!"}
_CURRENCIES = "$€£¥₹"
_GROUP_SPACES = " \u202f'"  # may stand between thousands, whichever the decimal mark
_MINUS = "\u2212"


def _number_pattern(mark: str, group: str) -> str:
    """Matches a number with that decimal mark, and that mark between thousands."""
    whole = rf"(?:\d+|[1-9]\d{{0,2}}(?:[{group}{_GROUP_SPACES}]\d{{3}})+)"
    digits = rf"(?:(?:{whole}(?:[{mark}]\d*)?|[{mark}]\d+)(?:e[+-]?\d+)?|inf|infinity)"
    sign = f"[+\\-{_MINUS}]?"
    currency = f"[{_CURRENCIES}] ?"
    forms = [
        f"{sign}(?:{currency})?{digits}",
        f"{currency}{sign}{digits}",
        rf"\({currency}{digits}\)",  # an accountant's negative number
    ]
    return rf"(?i)^(?:{'|'.join(forms)})(?: ?[%{_CURRENCIES}])?$"


_NUMBER_PATTERNS = {".": _number_pattern(".", ","), ",": _number_pattern(",", ".")}
_NUMBERS = {mark: re.compile(pattern, re.ASCII) for mark, pattern in _NUMBER_PATTERNS.items()}

_MONTH_NAME = (
    r"\b(jan(uary)?|feb(ruary)?|mar(ch)?|apr(il)?|may|june?|july?|aug(ust)?|sep(t|tember)?"
    r"|oct(ober)?|nov(ember)?|dec(ember)?)\b"
)
_DATE_FORMS = (
    r"\d{4}[-/.]\d\d?[-/.]\d\d?(T|\b)",  # 2024-01-31
    r"\d{4}-(0[1-9]|1[0-2])$",  # 2024-01
    r"\d\d?[-/]\d\d?[-/]\d\d(\d\d)?\b",  # 31/1/24
    r"\d\d?\. ?\d\d?\. ?\d{4}\b",  # 31. 1. 2024
    r"\d\d\.\d\d\.\d\d\b",  # 31.01.24
    rf"(?=.*{_MONTH_NAME}).*(\d{{4}}|-\d\d$)",  # January 31, 2024 and 31-Jan-24
)
_DATE = re.compile("|".join(_DATE_FORMS), re.IGNORECASE)
_DAY_AND_MONTH = re.compile(r"^(\d\d?)[-/.] ?(\d\d?)[-/.] ?(\d{4}|\d\d)\b")  # in either order


def as_cells(words: Iterable[str]) -> pa.Array:
    return pa.array(words, TEXT)


def contains(cells: Cells, word: str) -> bool:
    return bool(pc.index(cells, word).as_py() >= 0)


def is_missing(cell: str) -> bool:
    """Whether the cell is empty, or has one of the usual words for that."""
    return cell.lower() in MISSING


def missing(cells: Cells) -> np.ndarray:
    """`is_missing` for each cell."""
    return np.array(pc.is_in(pc.ascii_lower(cells), pa.array(sorted(MISSING))))


def is_number(cell: str) -> bool:
    """Whether the cell is a number, with either decimal mark."""
    return any(number.match(cell) for number in _NUMBERS.values())


def proven_mark(cells: Cells) -> str | None:
    """The decimal mark without which some cell would be no number; None if there is none."""
    for start in range(0, len(cells), 4096):  # the first few cells usually settle it
        part = cells[start : start + 4096]
        has_a_mark = pc.or_(pc.match_substring(part, "."), pc.match_substring(part, ","))
        for cell in part.filter(has_a_mark):
            fitting = [mark for mark, number in _NUMBERS.items() if number.match(cell.as_py())]
            if len(fitting) == 1:
                return fitting[0]
    return None


def numbers(cells: Cells, mark: str = ".") -> np.ndarray:
    """The cells as numbers with that decimal mark. NaN stands for what is no number."""
    if mark == ".":
        with contextlib.suppress(pa.ArrowInvalid):
            cells[:20].cast(pa.float64())  # a long cast is slow to fail, so a few cells go first
            return np.array(cells.cast(pa.float64()))
    fits = np.array(pc.match_substring_regex(cells, _NUMBER_PATTERNS[mark]), dtype=bool)
    written = cells.filter(fits)
    group_mark = "," if mark == "." else "."
    bare = pc.replace_substring_regex(written, f"[{group_mark}{_GROUP_SPACES}{_CURRENCIES}%)+]", "")
    bare = pc.replace_substring_regex(bare, f"[({_MINUS}]", "-")
    bare = pc.replace_substring(bare, mark, ".")
    divisors = np.where(pc.ends_with(written, "%"), 100, 1)
    values = np.full(len(cells), np.nan)
    values[fits] = np.array(bare.cast(pa.float64())) / divisors
    return values


def currencies(cells: Cells) -> list[str]:
    """The currency signs that occur, if there can be more than one."""
    if pc.all(pc.string_is_ascii(cells)).as_py():
        return []
    return [sign for sign in _CURRENCIES if pc.any(pc.match_substring(cells, sign)).as_py()]


def looks_like_a_date(word: str) -> bool:
    return _DATE.match(word) is not None


def proven_order(words: Iterable[str]) -> str | None:
    """`"dmy"` or `"mdy"`, if some date shows whether the day or the month comes first."""
    dates = [found for found in map(_DAY_AND_MONTH.match, words) if found]
    if any(int(date[2]) > 12 for date in dates):
        return "mdy"
    if any(int(date[1]) > 12 or "." in date[0] for date in dates):  # dots go with the day first
        return "dmy"
    return None


def depends_on_order(word: str) -> bool:
    """Whether it is another date with the day first than with the month first."""
    date = _DAY_AND_MONTH.match(word)
    return date is not None and int(date[1]) != int(date[2])


def days(words: Iterable[str], order: str | None) -> np.ndarray:
    """The dates as days since 1970, in UTC. NaN stands for what is no date."""

    def with_the_month_first(date: re.Match[str]) -> str:
        month, day = (date[2], date[1]) if order == "dmy" else (date[1], date[2])
        return f"{month}/{day}/{date[3]}" if int(month) <= 12 else "no date"

    def spelled_for_pandas(word: str) -> str | None:
        if not looks_like_a_date(word):
            return None
        word = _DAY_AND_MONTH.sub(with_the_month_first, word)
        return re.sub(r"^([A-Za-z]+)-(\d\d)$", r"1 \1 \2", word)  # Jan-24 is a month and a year

    texts = pd.Series([spelled_for_pandas(word) for word in words], dtype=object)
    return days_since_1970(pd.to_datetime(texts, format="mixed", utc=True, errors="coerce"))


def days_since_1970(times: pd.Series) -> np.ndarray:
    """For times in UTC. NaN stands for none."""
    since = times - pd.Timestamp(0, tz="UTC").as_unit("s")
    return np.asarray((since / pd.Timedelta(days=1)).to_numpy(float))


def as_whole(cells: Cells) -> Cells:
    """The cells, with digits in place of a whole number that a program wrote as 7.0 or 1e+05."""
    is_float = pc.match_substring_regex(cells, r"^-?\d+([.,]00?|\.0{4,}|(\.\d+)?e\+\d+)$")
    values = numbers(pc.if_else(is_float, pc.replace_substring(cells, ",", "."), "nan"))
    is_exact = (np.abs(values) < 2**53) & (np.rint(values) == values)
    digits = pa.array(np.where(is_exact, values, 0).astype(np.int64)).cast(cells.type)
    return pc.if_else(is_exact, digits, cells)
