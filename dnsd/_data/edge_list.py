"""A text file of edges, read in one pass."""

import array
import itertools
import re
import warnings
from pathlib import Path
from typing import NamedTuple

import numpy as np

from . import numbers
from .files import FileError
from .node_table import MOST_TITLE_ROWS, plain
from .text import Row, Table

END_NAMES = (
    ("source", "target"),
    ("src", "dst"),
    ("from", "to"),
    ("sender", "receiver"),
    ("u", "v"),
)


class EdgeList(NamedTuple):
    edges: np.ndarray  # [2, E]
    skipped: int
    header: list[str] | None


def read_edge_list(path: Path, index: dict[str, int], grow: bool, skip_unknown: bool) -> EdgeList:
    """`index` gives each id's node. With `grow`, new ids are added to it."""
    table = Table(path)
    if table.width < 2:
        raise FileError(path, "needs two columns, an edge's source and target")
    rows = table.rows(lambda cells: cells[0] in index)
    top = list(itertools.islice(rows, MOST_TITLE_ROWS))
    start = _first_edge(top, table.width, index)
    header = top[start - 1][1] if start and len(top[start - 1][1]) == table.width else None
    first, second = _end_columns(header, top[start:])

    if header and not _named_ends(header) and sum(map(bool, header)) > 2:
        ends = [header[first], header[second]]
        warnings.warn(f"{path}: taking {ends} as each edge's source and target", stacklevel=2)

    found, skipped = array.array("i"), 0
    for line, cells in itertools.chain(top[start:], rows):
        try:
            found.extend((index[cells[first]], index[cells[second]]))
            continue
        except (KeyError, IndexError):
            ends = cells[first : first + 1] + cells[second : second + 1]
        if len(ends) < 2 or not all(ends):
            raise FileError(path, f"line {line} does not have both ends of an edge")
        if cells == header:  # files joined end to end
            continue
        if grow:
            found.extend([index.setdefault(end, len(index)) for end in ends])
        elif skip_unknown:
            skipped += 1
        else:
            unknown = next(end for end in ends if end not in index)
            raise FileError(
                path,
                f"line {line} has the id {unknown!r}, which is not in the table of nodes; "
                "--skip-unknown (skip_unknown=True) drops such edges",
            )
    return EdgeList(np.frombuffer(found, dtype=np.intc).reshape(-1, 2).T, skipped, header)


def _named_ends(cells: list[str]) -> tuple[int, int] | None:
    names = [re.sub(r" ?(id|node)$", "", plain(cell)) for cell in cells]
    pairs = (pair for pair in END_NAMES if set(pair) <= set(names))
    return next(((names.index(a), names.index(b)) for a, b in pairs), None)


def _first_edge(top: list[Row], width: int, index: dict[str, int]) -> int:
    """Rows above it are a title or the header."""
    numeric = bool(top) and any(map(numbers.is_number, top[-1][1][:2]))
    for position, (_, cells) in enumerate(top):
        if _named_ends(cells) and not any(cell in index for cell in cells):
            return position + 1
    for position, (_, cells) in enumerate(top):
        filled = [cell for cell in cells if cell]
        if len(filled) < 2 or len(cells) != width:
            if filled[0] in index:
                return position
        elif not cells[0] and position + 1 < len(top) and top[position + 1][1][0]:
            return position + 1  # a header above a column of row numbers
        elif any(cell in index or numbers.is_number(cell) for cell in filled[:2]):
            return position
        elif not numeric and not index:
            return position  # with worded ids and no table, only a usual header can be told apart
        elif not numeric and position + 1 < len(top):
            below = top[position + 1][1]
            if position or any(cell in index for cell in below):
                return position + 1
    return len(top) if len(top) == 1 else 0


def _end_columns(header: list[str] | None, sample: list[Row]) -> tuple[int, int]:
    named = header and _named_ends(header)
    if named:
        return named
    # An unnamed first column is a row number or a margin.
    margin = header[0] == "" if header else bool(sample) and not any(c[0] for _, c in sample)
    return (1, 2) if margin else (0, 1)
