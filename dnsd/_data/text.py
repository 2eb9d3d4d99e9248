"""Rows of cells from a text table, however it was saved."""

import codecs
import collections
import csv
import gzip
import io
import itertools
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import IO, Any

from .files import MOST_BYTES, FileError, reading

MOST_LINE = 2**24  # characters
SAMPLE_LINES = 200
# On a tie the earlier wins: with semicolons, commas are probably decimal.
SEPARATORS = {"\t": "tab", ";": "semicolon", ",": "comma", "|": "bar", " ": "space"}
FOREIGN = {
    b"PK\x03\x04": "a zip archive or a spreadsheet; save it as CSV",
    b"\xd0\xcf\x11\xe0": "a spreadsheet; save it as CSV",
    b"\x80\x02": "a pickle, which is never loaded",
    b"\x80\x03": "a pickle, which is never loaded",
    b"\x80\x04": "a pickle, which is never loaded",
    b"\x80\x05": "a pickle, which is never loaded",
}

Row = tuple[int, list[str]]  # the line's number, and its cells without surrounding spaces


def _open_bytes(path: Path) -> Any:
    with path.open("rb") as stream:
        packed = stream.read(2) == b"\x1f\x8b"
    return gzip.open(path) if packed else path.open("rb")


def _encoding(path: Path) -> str:
    with _open_bytes(path) as stream:
        block = stream.read(2**16)
        for magic, what in FOREIGN.items():
            if block.startswith(magic):
                raise FileError(path, f"is {what}")
        if block[:2] in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE):
            return "utf-16"
        for name, high, low in (("utf-16-le", 1, 0), ("utf-16-be", 0, 1)):
            if block[high::2].count(0) > len(block) // 4 and 0 not in block[low::2]:
                return name
        decoder, encoding, size = codecs.getincrementaldecoder("utf-8")(), "utf-8-sig", 0
        while block:
            if 0 in block:
                raise FileError(path, "is not a text file")
            if (size := size + len(block)) > MOST_BYTES:
                raise FileError(path, f"is larger than the limit of {MOST_BYTES >> 30} GiB")
            if len(block) == MOST_LINE and b"\n" not in block and b"\r" not in block:
                break  # a table's reader will refuse this line
            try:
                decoder.decode(block)
            except UnicodeDecodeError:
                encoding = "cp1252"  # what Windows saves as plain CSV in the West
            block = stream.read(MOST_LINE)
        return encoding


def open_text(path: Path) -> IO[str]:
    encoding = _encoding(path)
    return io.TextIOWrapper(_open_bytes(path), encoding, newline="")


def normalised(text: str) -> str:
    """So that ids that look alike match: accents composed, and no-break spaces as spaces."""
    return text if text.isascii() else unicodedata.normalize("NFC", text).replace("\u00a0", " ")


def _split(lines: Iterable[str], separator: str, strict: bool) -> Any:
    if separator == " ":
        lines = (line.replace("\t", " ").strip() for line in lines)
    return csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)


class Table:
    """A text table. `width` is the usual number of cells in a row."""

    def __init__(self, path: Path) -> None:
        self.path = path
        with reading(path, "a text table"):
            self._encoding = _encoding(path)
            filled = (line for line in self._lines() if line.strip(" \t\r\n,;"))
            sample = list(itertools.islice(filled, 50 * SAMPLE_LINES))
            sample = ([line for line in sample if not _commented(line)] or sample)[:SAMPLE_LINES]
            if not sample:
                raise FileError(path, "is empty")
            fits = {separator: _fit(sample, separator) for separator in SEPARATORS}
        self.separator = max(fits, key=lambda separator: fits[separator][0])
        # Titles and free text hold spaces too, so spaces lose to a mark that fits nearly as well.
        mark = max("\t;,|", key=lambda separator: fits[separator][0])
        body = "".join(sample[len(sample) // 2 :])
        decimal = mark == "," and not re.search(r"(?<!\d),|,(?!\d)", body)
        if decimal and fits[" "][0] >= fits[mark][0]:
            self.separator = " "
        elif fits[mark][0] >= 0.9 * fits[" "][0] or f"{mark} " in body:
            self.separator = mark
        self.width = fits[self.separator][1]

    def _lines(self) -> Iterator[str]:
        with io.TextIOWrapper(_open_bytes(self.path), self._encoding, newline="") as stream:
            while line := stream.readline(MOST_LINE):
                if len(line) == MOST_LINE:
                    raise FileError(self.path, f"has a line of over {MOST_LINE:,} characters")
                yield normalised(line)

    def rows(self, is_data: Callable[[list[str]], bool]) -> Iterator[Row]:
        """Skips empty rows, and those that start with # unless `is_data` says otherwise."""
        with reading(self.path, "a text table"):
            number = 0

            def uncommented() -> Iterator[str]:
                # Before the parser sees them: a comment may hold an unmatched quote.
                nonlocal number
                for number, line in enumerate(self._lines(), 1):  # noqa: B007
                    if "#" in line and _commented(line):
                        cells = next(_split([line], self.separator, strict=False))
                        if not is_data([cell.strip() for cell in cells]):
                            continue
                    yield line
                yield "\0"  # ends up inside a cell if a quote was left open

            for cells in _split(uncommented(), self.separator, strict=False):
                if cells and cells[-1].endswith("\0"):
                    if cells != ["\0"]:
                        raise FileError(self.path, "is truncated, or has a quote that never closes")
                    return
                cells = [cell.strip() for cell in cells]
                if any(cells):
                    yield number, cells


def _commented(line: str) -> bool:
    return line.lstrip(' \t"').startswith("#")


def _fit(sample: list[str], separator: str) -> tuple[float, int]:
    """The share of rows that have the commonest number of cells, and that number."""
    widths = [len(cells) for cells in _split(sample, separator, strict=False)]
    counts = collections.Counter(width for width in reversed(widths) if width > 1)
    if not counts:
        return 0, 1
    width, count = counts.most_common(1)[0]
    return count / len(widths), width
