"""Shares the options that name columns among a typed graph's tables. OWNER.COLUMN is for the table
of that type or relation, and COLUMN for each table that has it."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from typing import TypeVar

from .._checks import suggestion
from .options import ReadOptions, flag
from .relations import Triple
from .table import Table, is_position, plain

Owner = TypeVar("Owner", str, Triple)  # of a table: a type or a relation


def shared_options(options: ReadOptions) -> ReadOptions:
    """The options that hold for every table."""
    names = ("directed", "unlabelled", "decimal", "dates", "target", "all_as_text")
    return ReadOptions(**{name: getattr(options, name) for name in names})


def own_options_of(
    options: ReadOptions,
    node_tables: Mapping[str, Table],
    edge_tables: Mapping[Triple, Table],
) -> tuple[dict[str, ReadOptions], dict[Triple, ReadOptions]]:
    """The options of each table of nodes, and of each table of edges."""
    of_types = _with_columns(options, node_tables, ["label", "ignore"], ["group"])
    of_relations = _with_columns(options, edge_tables, ["edge_features"], ["weight", "time"])
    _time_all_alike(of_relations, edge_tables)

    unmatched = set(options.categorical)
    for name, table in node_tables.items():
        found = _columns_in(table, name, options.categorical)
        of_types[name] = dataclasses.replace(of_types[name], categorical=[*found.values()])
        unmatched -= found.keys()
    for triple, table in edge_tables.items():
        features = table.positions(of_relations[triple].edge_features)
        found = _columns_in(table, triple, options.categorical)
        found = {given: column for given, column in found.items() if table.find(column) in features}
        own = dataclasses.replace(of_relations[triple], categorical=[*found.values()])
        of_relations[triple] = own
        unmatched -= found.keys()
    if unmatched:
        raise ValueError(f"--categorical names {min(unmatched)!r}, which is no feature or label")
    return of_types, of_relations


def _time_all_alike(own: dict[Triple, ReadOptions], tables: Mapping[Triple, Table]) -> None:
    """Gives each relation the column of times that --time names in one, if it has that too."""
    time = next((each.time for each in own.values() if each.time), None)
    if time is None or is_position(time):
        return
    for triple, table in tables.items():
        if table.find(time) is not None:
            own[triple] = dataclasses.replace(own[triple], time=time)


def _with_columns(
    options: ReadOptions, tables: Mapping[Owner, Table], lists: list[str], singles: list[str]
) -> dict[Owner, ReadOptions]:
    """Each table's options, with its share of those that name several columns, or a single one."""
    own: dict[Owner, dict[str, object]] = {owner: {} for owner in tables}
    for option in (*lists, *singles):
        value = getattr(options, option)
        given = value if option in lists else [value] * (value is not None)
        for owner, columns in divided_columns(given, tables, option).items():
            own[owner][option] = columns if option in lists else columns[0]
    return {owner: dataclasses.replace(shared_options(options), **own[owner]) for owner in tables}  # type: ignore[arg-type]


def divided_columns(
    given: Sequence[str], tables: Mapping[Owner, Table], option: str
) -> dict[Owner, list[str]]:
    """The columns that an option names in each table. Every name must find one."""
    divided: dict[Owner, list[str]] = {}
    waiting = list(given)
    while waiting:
        name = waiting.pop(0)
        found = {owner: _columns_in(table, owner, [name]) for owner, table in tables.items()}
        for owner, columns in found.items():
            if columns:
                divided.setdefault(owner, []).append(columns[name])
        if any(found.values()):
            continue
        if "," in name:
            waiting[:0] = name.split(",")
            continue
        known = [
            f"{_names_of(owner)[0]}.{column}"
            for owner, table in tables.items()
            for column in table.names[table.unnumbered :]
        ]
        listing = f"there are {', '.join(known[:30])}" if known else "there is no table for it"
        problem = f"{flag(option)} names {name!r}, which is no column"
        raise ValueError(f"{problem}; {listing}.{suggestion(name, known)}")
    return divided


def _names_of(owner: str | Triple) -> list[str]:
    """What may stand before the dot in OWNER.COLUMN, the shortest first."""
    return [owner] if isinstance(owner, str) else [owner.name, owner.full_name]


def _columns_in(table: Table, owner: str | Triple, given: Sequence[str]) -> dict[str, str]:
    """For each of the given names that is of this table, the column's own."""
    found = {}
    for name in given:
        without_owner = [column_of(each, name) for each in _names_of(owner)]
        for column in (*without_owner, name):
            if column is not None and table.find(column) is not None:
                found[name] = column
                break
    return found


def column_of(owner: str, name: str) -> str | None:
    """COLUMN, if the name is OWNER.COLUMN."""
    start, rest = name[: len(owner)], name[len(owner) :]
    return rest[1:] if rest.startswith(".") and plain(start) == plain(owner) else None
