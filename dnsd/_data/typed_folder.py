"""A folder with a table for each type of node and each relation. docs/typed.md has the rule."""

from __future__ import annotations

import contextlib
import dataclasses
import itertools
import re
import warnings
from pathlib import Path
from typing import NamedTuple

from .._checks import suggestion
from .arrays import Request
from .dataset import Dataset
from .files import FileError, listed, reading, warn
from .formats import TABLE_ENDINGS, ending_of, open_table
from .node_table import ID_NAMES
from .options import ReadOptions
from .relations import Triple
from .table import Row, Table, plain
from .text_file import read_delimited
from .typed_tables import RelationTable, TypeSource, read_typed_tables

_FEATURES = re.compile(r"(.+)_features\.np[yz]", re.IGNORECASE)
_RULE = "TYPE.csv for each type of node, and a table whose first two columns are named after types"


class _Contents(NamedTuple):
    """A folder's files by their role. Tables and features are by the `plain` name of their type."""

    tables: dict[str, Path]
    features: dict[str, Path]
    others: list[str]

    @classmethod
    def of(cls, folder: Path) -> _Contents:
        contents = cls({}, {}, [])
        with reading(folder, "a folder"):
            paths = sorted(folder.iterdir())
        for path in paths:
            if not path.is_file() or path.name.startswith((".", "~$")):  # an editor's own files
                continue
            if of_type := _FEATURES.fullmatch(path.name):
                by_name, name = contents.features, of_type[1]
            elif ending_of(path) in TABLE_ENDINGS:
                by_name, name = contents.tables, _name_of(path)
            else:
                contents.others.append(path.name)
                continue
            if (rival := by_name.setdefault(plain(name), path)) != path:
                raise FileError(folder, f"has both {rival.name} and {path.name}; keep one")
        return contents


def _name_of(path: Path) -> str:
    """The file's name without its endings."""
    return Path(re.sub(r"(?i)\.gz$", "", path.name)).stem


class _Head(NamedTuple):
    """The row of a table whose first two cells come nearest to naming two types."""

    row: int  # -1 for the header that a typed table has apart from its rows
    cells: Row
    positions: tuple[int, int]
    types: tuple[str | None, str | None]  # their `plain` names; None for a cell that is no type

    @property
    def known(self) -> int:
        return sum(name is not None for name in self.types)


def holds_a_typed_graph(folder: Path) -> bool:
    """Whether it is a folder in which some table is a relation."""
    if not folder.is_dir():
        return False
    with contextlib.suppress(FileError), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        paths = _Contents.of(folder).tables
        for name, path in paths.items():
            head = _head_of(_open(path, ReadOptions()), set(paths) - {name})
            if head is not None and head.known == 2:
                return True
    return False


def read_typed_folder(folder: Path, request: Request) -> Dataset:
    """A table that no relation names as a type is not read, and gets a warning."""
    contents = _Contents.of(folder)
    paths = contents.tables
    tables = {name: _open(path, request.options) for name, path in paths.items()}
    heads = {name: _head_of(table, set(paths) - {name}) for name, table in tables.items()}
    whole = {name: head for name, head in heads.items() if head and head.known == 2}
    named = {name for head in whole.values() for name in head.types if name is not None}

    relations = {}
    for name, head in heads.items():
        if name in named:
            continue
        if head is not None and head.known == 2:
            source, target = (_name_of(paths[str(each)]) for each in head.types)
            triple = Triple(source, _name_of(paths[name]), target)
            relations[triple] = RelationTable(_below(tables[name], head), head.positions)
        elif head is not None and not any(name in other.types for other in heads.values() if other):
            others = [_name_of(path) for other, path in paths.items() if other != name]
            _refuse_unknown_type(tables[name], head, others)
    if not relations:
        problem = "is a folder, but not a TU data set with one file NAME_A.txt"
        raise FileError(folder, f"{problem}, nor a typed graph with {_RULE}")

    used = {plain(name) for triple in relations for name in triple}
    for name in sorted(paths.keys() - used):
        warn(paths[name], "is no relation, and none names it as a type, so it is not read")
    for name in sorted(contents.features.keys() - used):
        raise FileError(contents.features[name], f"is of {name!r}, but no relation has that type")
    types = {
        name: TypeSource(tables[plain(name)], contents.features.get(plain(name)))
        for triple in relations
        for name in triple[::2]
    }
    notes = listed("files not read", contents.others)
    return read_typed_tables(folder, types, relations, request, notes)


def _open(path: Path, options: ReadOptions) -> Table:
    """Opens a table. One with only ids is read as one column, from its header on, since a space in
    an id or a comma in its title would be taken for the separator."""
    name = plain(_name_of(path))
    table = open_table(path, name, options)
    if not table.format.endswith("separated") or (row := _lone_header(table, name)) is None:
        return table
    if not table.format.startswith("space") and (table.widths[row:] > 1).any():
        return table
    with reading(path, "a text table"):
        ids = read_delimited(path, separator="\t")
    return ids.only(ids.lines >= table.lines[row])


def _lone_header(table: Table, name: str) -> int | None:
    """The first of the top rows that has nothing but a name for that type's ids. Where the next row
    starts with such a name too, the upper one is a title."""
    names, rows = {name, *map(plain, ID_NAMES)}, table.rows()
    for number, (row, below) in enumerate(itertools.pairwise(rows)):
        if len(row) == 1 and plain(row[0]) in names and plain(below[0]) not in names:
            return number
    return None


def _head_of(table: Table, types: set[str]) -> _Head | None:
    """None if no row at its top names a type in its first two cells."""

    def type_of(cell: str) -> str | None:
        without_number = re.sub(r"\.1$", "", plain(cell))  # pandas marks a repeated name so
        return next((name for name in (plain(cell), without_number) if name in types), None)

    rows = dict(enumerate(table.rows())) if table.header is None else {-1: table.header}
    heads = []
    for number, cells in rows.items():
        headed = dataclasses.replace(table, header=cells + [""] * (table.width - len(cells)))
        positions = [k for k in range(min(len(cells), 4)) if not headed.is_index(k)][:2]
        if len(positions) == 2:
            first, second = positions
            found = type_of(cells[first]), type_of(cells[second])
            heads.append(_Head(number, cells, (first, second), found))
        is_whole = len(cells) == table.width and all(cells[1:]) and not cells[0].startswith("#")
        may_be_a_title = number == 0 and not (heads and heads[-1].known)
        if is_whole and not may_be_a_title:
            break  # further down, a type's name would be a value
    return max((head for head in heads if head.known), key=lambda head: head.known, default=None)


def _below(table: Table, head: _Head) -> Table:
    """A relation's rows of edges, under its header."""
    if head.row >= 0:
        table = table.headed(head.row + 1, head.cells)
    return table.uncommented("#", lambda row: False) if len(table) else table


def _refuse_unknown_type(table: Table, head: _Head, names: list[str]) -> None:
    stranger = head.cells[head.positions[head.types.index(None)]]
    where = "its header" if head.row < 0 else table.where(head.row)
    problem = f"{where} names the type {stranger!r}, but the folder has no other table of that name"
    advice = "if this file is no relation, move it elsewhere"
    raise FileError(table.place, f"{problem}; {advice}.{suggestion(stranger, names)}")
