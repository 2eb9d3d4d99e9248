"""Numbers as people write them: with a decimal point or comma, and with grouped thousands."""

import re
from collections.abc import Iterable

MISSING = frozenset(["", "na", "n/a", "#n/a", "nan", "null", "?", "-"])


def _pattern(mark: str, group: str) -> re.Pattern[str]:
    whole = rf"(?:\d+|[1-9]\d{{0,2}}(?:[{group} \u00a0\u202f']\d{{3}})+)"
    body = rf"(?:{whole}(?:[{mark}]\d*)?|[{mark}]\d+)(?:e[+-]?\d+)?"
    return re.compile(rf"[+\-\u2212]?(?:{body}|inf|infinity)%?", re.ASCII | re.IGNORECASE)


_PATTERNS = {".": _pattern(".", ","), ",": _pattern(",", ".")}
_UNGROUP = {
    mark: str.maketrans({**dict.fromkeys(f"{group} \u00a0\u202f'%"), mark: ".", "\u2212": "-"})
    for mark, group in (".,", ",.")
}


def is_missing(cell: str) -> bool:
    return cell.lower() in MISSING


def parse(cell: str, mark: str) -> float | None:
    """With `mark` as the decimal mark; None if it is no number."""
    if not _PATTERNS[mark].fullmatch(cell):
        return None
    return float(cell.translate(_UNGROUP[mark])) / (100 if cell.endswith("%") else 1)


def is_number(cell: str) -> bool:
    return any(pattern.fullmatch(cell) for pattern in _PATTERNS.values())


def proven_marks(cells: Iterable[str]) -> set[str]:
    """The decimal marks without which some cell would be no number."""
    proven = set()
    for cell in cells:
        if "." in cell or "," in cell:
            fitting = [mark for mark, pattern in _PATTERNS.items() if pattern.fullmatch(cell)]
            if len(fitting) == 1:
                proven.add(fitting[0])
    return proven
