"""A text file as a `Table`. Arrow parses it; this finds its separator and its odd rows."""

import collections
import csv
import gzip
import itertools
import re
from pathlib import Path

import charset_normalizer
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as arrow_csv

from .cells import TEXT, Cells, as_cells
from .column import Column, normalised
from .files import MOST_BYTES, FileError
from .table import Row, Table

MOST_CELLS = 2**17  # in a row
# Each encoding with its rank: a file that fits several is read in the one of the lowest.
ENCODINGS = {"utf_8": 0, "utf_16": 0, "cp1252": 1, "utf_16_le": 2, "utf_16_be": 2}
# On a tie the earlier wins: with semicolons, commas are probably decimal.
SEPARATORS = {"\t": "tab", ";": "semicolon", ",": "comma", "|": "bar", " ": "space"}
EDGE_IN_EACH_COLUMN = "an edge in each column"

# Formats of graphs that are text but no table, by how they start.
_OTHER_FORMATS = {
    "a Pajek file": r"(%.*\s+)*\*(vertices|network)\b",
    "a Graphviz file": r"(strict\s+)?(di)?graph\s*(\w+|\"[^\"]*\")?\s*\{",
    "a GDF file": r"nodedef>",
    "a UCINET DL file": r"dl[\s,]+n\s*=",
    "XML": r"<(\?xml|graphml|gexf)\b",
    "JSON": r"(\[\s*)?\{\s*\"[^\"]*\"\s*:",
}

_QUOTED = r'((?<![^\s,;|])"[^"]*(?:""[^"]*)*")'
_LINE_START = r"(?<![^\r\n])"
_QUOTED_OR_COMMENT = re.compile(rf"{_QUOTED}|{_LINE_START}[ \t]*#[^\r\n]*")


def read_text(path: Path) -> str:
    """The text of a file, which may be packed with gzip, in any of the `ENCODINGS`."""
    with path.open("rb") as raw, gzip.open(raw) as unpacked:
        stream = unpacked if raw.peek(2)[:2] == b"\x1f\x8b" else raw
        stream.seek(MOST_BYTES)
        if stream.read(1):
            raise FileError(path, f"is larger than the limit of {MOST_BYTES >> 30} GiB")
        stream.seek(0)
        # Its "preemptive behaviour" would believe any cell that says "charset=".
        matches = charset_normalizer.from_bytes(
            stream.read(), cp_isolation=[*ENCODINGS], threshold=99, preemptive_behaviour=False
        )
    # Its own ranking takes UTF-8 with many symbols for Windows-1252.
    for match in sorted(matches, key=lambda match: ENCODINGS[match.encoding]):
        if "\0" not in str(match):
            return normalised(str(match))
    problem = "is not a text file, and its ending names no other format"
    raise FileError(path, f"{problem}; perhaps it is a pickle, which is never loaded")


def read_delimited(path: Path, transposed: bool = False, separator: str | None = None) -> Table:
    """A table without a header yet. If `transposed`, its two lines become two columns."""
    text = read_text(path)
    _refuse_other_formats(path, text)
    separator, width = _separator_and_width(path, text, separator)
    text = _tidied(text, separator, width)
    if transposed:
        return _edges_from_two_rows(path, text, separator)
    if width > MOST_CELLS:
        problem = f"has rows of {width:,} cells; the limit is {MOST_CELLS:,}"
        raise FileError(path, f"{problem}, unless each column is an edge (--layout columns)")

    columns, odd_rows = _parsed(path, text, separator, width)
    widths = np.full(len(columns[0]) + len(odd_rows), width)
    if odd_rows:
        widths[list(odd_rows)] = [len(row) for row in odd_rows.values()]
        columns = _with_odd_rows(columns, odd_rows)
    lines = np.arange(len(widths)) + 1
    if '"' in text and text.count("\n") > len(lines):  # some cells span several lines
        breaks = np.sum([pc.count_substring(column, "\n") for column in columns], axis=0)
        lines[1:] += breaks.cumsum()[:-1]
    may_be_padded = not text.isascii() or any(c in text for c in ' \t"' if c != separator)
    if may_be_padded:
        columns = list(map(pc.utf8_trim_whitespace, columns))
    table = Table(
        path, f"{SEPARATORS[separator]}-separated", [*map(Column, columns)], lines, widths
    )
    return table.without([""] * width)


def _refuse_other_formats(path: Path, text: str) -> None:
    for name, start in _OTHER_FORMATS.items():
        if re.match(rf"\s*{start}", text[:2000], re.IGNORECASE):
            formats = "a table, or as .graphml, .gexf or .gml"
            raise FileError(path, f"is {name}, which is not read; save the graph as {formats}")


def _edges_from_two_rows(path: Path, text: str, separator: str) -> Table:
    rows = [row for row in csv.reader(text.splitlines(), delimiter=separator) if any(row)]
    if len(rows) != 2 or len(rows[0]) != len(rows[1]):
        raise FileError(path, "--layout columns needs two rows of one length, and no header")
    columns = [Column(pc.utf8_trim_whitespace(as_cells(row))) for row in rows]
    return Table.of(path, EDGE_IN_EACH_COLUMN, columns, ["source", "target"])


def _parsed(
    path: Path, text: str, separator: str, width: int
) -> tuple[list[Cells], dict[int, Row]]:
    """The columns of the rows that have `width` cells; and the other rows, by their index."""
    odd_rows: dict[int, Row] = {}

    def set_aside(row: arrow_csv.InvalidRow) -> str:
        cells = [cell.strip() for cell in next(csv.reader([row.text], delimiter=separator))]
        if cells[:1] == ["#"]:  # a space after the mark does not end a cell
            cells[:2] = [" ".join(cells[:2])]
        odd_rows[row.number - 1] = cells if any(cells[width:]) else cells[:width]
        return "skip"

    # This row goes at the end. It ends up inside a cell if a quote was left open.
    last_row = "\0" + separator * (width - 1)
    line_break = "" if text.endswith("\n") else "\n"
    names = list(map(str, range(width)))
    table = arrow_csv.read_csv(
        pa.py_buffer(f"{text}{line_break}{last_row}".encode()),
        arrow_csv.ReadOptions(column_names=names, block_size=2**24, use_threads=False),
        arrow_csv.ParseOptions(
            delimiter=separator,
            newlines_in_values=True,
            ignore_empty_lines=False,
            invalid_row_handler=set_aside,  # it is told a row's number only without threads
        ),
        arrow_csv.ConvertOptions(column_types=dict.fromkeys(names, TEXT), check_utf8=False),
    )
    if table[0][-1:].to_pylist() != ["\0"]:
        raise FileError(path, "is truncated, or has a quote that never closes")
    return table[:-1].columns, odd_rows


def _with_odd_rows(columns: list[Cells], odd_rows: dict[int, Row]) -> list[Cells]:
    """The columns with the odd rows in their places, padded or cut to fit."""
    odd_indices = list(odd_rows)
    even_indices = np.delete(np.arange(len(columns[0]) + len(odd_rows)), odd_indices)
    order = np.argsort(np.append(even_indices, odd_indices), kind="stable")
    merged = []
    for position, column in enumerate(columns):
        added = [row[position] if position < len(row) else "" for row in odd_rows.values()]
        merged.append(pa.chunked_array([*column.chunks, as_cells(added)], TEXT).take(order))
    return merged


def _separator_and_width(path: Path, text: str, separator: str | None) -> tuple[str, int]:
    """The separator that gives most of the first rows one number of cells, and that number."""
    sample = _first_rows(text)
    if not sample:
        raise FileError(path, "is empty")
    widths, fitting_rows = {}, {}
    for mark in SEPARATORS:
        row_widths = (len(line.split(None if mark == " " else mark)) for line in reversed(sample))
        commonest = collections.Counter(width for width in row_widths if width > 1).most_common(1)
        widths[mark], fitting_rows[mark] = commonest[0] if commonest else (1, 0)
    separator = separator or _likeliest_separator(fitting_rows, sample)
    return separator, widths[separator]


def _first_rows(text: str) -> list[str]:
    """Up to 200 lines, without comments, and with a letter in place of each quoted cell."""
    lines = (line[0] for line in re.finditer(r"[^\r\n]+", text) if line[0].strip(" \t,;"))
    top = "\n".join(itertools.islice(lines, 2000))
    bare = _QUOTED_OR_COMMENT.sub(lambda found: "q" if found[1] else "", top)
    return [line for line in (bare.strip("\n") or top).split("\n") if line][:200]


def _likeliest_separator(fitting_rows: dict[str, int], sample: list[str]) -> str:
    """Titles and free text hold spaces too, so spaces lose to a mark that fits nearly as well."""
    mark = max("\t;,|", key=fitting_rows.__getitem__)
    body = "\n".join(sample[len(sample) // 2 :])
    commas_may_be_decimal = not re.search(r"(?<!\d),|,(?!\d)", body)
    if mark == "," and commas_may_be_decimal:
        return " " if fitting_rows[" "] >= fitting_rows[mark] else mark
    if fitting_rows[mark] >= 0.9 * fitting_rows[" "]:
        return mark
    if mark == "\t" and body.count("\t") > body.count(" "):
        return mark
    has_networkx_dicts = "{'" in body
    return mark if f"{mark} " in body and not has_networkx_dicts else " "


def _tidied(text: str, separator: str, width: int) -> str:
    """The text without what Arrow has no option for: a comment's lone quote, and padding."""

    def with_paired_quotes(found: re.Match[str]) -> str:
        return found[0].replace('"', "") if found[0].count('"') % 2 else found[0]

    if '"' in text and "#" in text:
        text = _QUOTED_OR_COMMENT.sub(with_paired_quotes, text)
    if separator == " " and re.search(r"\t|  | [\r\n]", f" {text} ".replace("\n ", "  ")):
        padding = rf"{_LINE_START}[ \t]+|[ \t]+(?!\S)"
        text = re.sub(f"{_QUOTED}|{padding}", r"\1", text).replace("\t", " ")
    elif '"' in text and f'{separator} "' in text:  # one character is found far sooner
        text = re.sub(rf'{_QUOTED}|(?<=[{separator}]) +(?=")', r"\1", text)
    # R's write.table leaves the row names out of its header.
    short_header = rf'("[^"]*"([{separator}]|\r?\n)){{{width - 1}}}(?<=\n)"'
    if width > 1 and re.match(short_header, text):
        return f'""{separator}{text}'
    return text
