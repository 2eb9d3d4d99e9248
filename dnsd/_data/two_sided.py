"""Tables of edges between two sets of nodes, each with its own ids: the relations of a dict, and
the one table of --bipartite or --hyperedges."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Mapping, Sequence

import numpy as np

from .._checks import suggestion
from .arrays import Request
from .cells import as_cells
from .dataset import Dataset, Name
from .edge_header import with_edge_header
from .edge_list import end_columns_of
from .files import FileError
from .formats import open_edges, open_table
from .ids import rows_of
from .matrix import Matrix
from .options import GraphSource, ReadOptions, TableSource, as_path
from .relations import Triple
from .table import Table, plain
from .typed_graph import check_hypergraph
from .typed_tables import RelationTable, TypeSource, read_typed_tables

PLACE = "the typed graph"


def open_relation(
    source: GraphSource, names: Sequence[str], options: ReadOptions, place: str | None = None
) -> RelationTable:
    """A table of edges with its two ends found: by the `names` of their types, or as usual.

    `place` is what messages call a source in memory.
    """
    edges, nodes = open_edges(source, options, is_two_sided=True)
    if nodes is not None:
        raise FileError(edges.place, "has one set of ids, so it is no table of edges between two")
    table = edges.as_two_sided_table() if isinstance(edges, Matrix) else edges
    if place is not None and isinstance(table.place, str):
        table = dataclasses.replace(table, place=place)
    return _with_ends(table, names, options)


def _with_ends(table: Table, names: Sequence[str], options: ReadOptions) -> RelationTable:
    if table.width < 2:
        raise FileError(table.place, "needs two columns, an edge's source and target")
    wanted = set(map(plain, names))
    rows = [table.header] if table.header else table.rows()
    if len(wanted) == 2 and not options.ends and any(wanted <= {*map(plain, row)} for row in rows):
        options = dataclasses.replace(options, ends=tuple(names))
    if table.header is None:
        table = with_edge_header(table, None, options)
    relation = RelationTable(table, end_columns_of(table, None, options))
    is_swapped = not options.ends and _are_named_the_other_way(relation, names)
    return relation.turned() if is_swapped else relation


def _are_named_the_other_way(relation: RelationTable, names: Sequence[str]) -> bool:
    """Whether a column such as `userId` is at the other type's end, and none at its own."""
    if not (names and relation.table.header):
        return False
    columns = relation.table.names_of(relation.end_columns)
    kinds = [re.sub(r" ?id$", "", plain(column)) for column in columns]

    def any_fits(order: Sequence[str]) -> bool:
        return any(kind == plain(name) for kind, name in zip(kinds, order, strict=True))

    return any_fits(names[::-1]) and not any_fits(names)


def read_relations(source: Mapping[object, TableSource], request: Request) -> Dataset:
    """A dict from (source type, name, target type) to edges. `nodes` and `features` are by type."""
    options = request.options
    if not source:
        raise FileError(PLACE, "has no relation")
    relations = {}
    for key, edges in source.items():
        if not (isinstance(key, tuple) and len(key) == 3 and all(isinstance(n, str) for n in key)):
            form = '(source type, name, target type), as ("paper", "by", "author")'
            raise FileError(PLACE, f"has the key {key!r}, but a relation is {form}")
        triple = Triple(*key)
        place = f"the edges of {triple.full_name}"
        relations[triple] = open_relation(as_path(edges), triple[::2], options, place)

    names = list(dict.fromkeys(name for triple in relations for name in triple[::2]))
    tables, features = (_by_type(option, names, options) for option in ("nodes", "features"))
    types = {
        name: TypeSource(_table_of(name, tables.get(name), options), features.get(name))
        for name in names
    }
    return read_typed_tables(PLACE, types, relations, request)


def _by_type(option: str, names: list[str], options: ReadOptions) -> dict[str, GraphSource]:
    given = getattr(options, option)
    if given is None:
        return {}
    if not isinstance(given, Mapping):
        problem = f"must be a dict by type, not a {type(given).__name__}"
        raise ValueError(f"with a dict of relations, {option} {problem}")
    for name in given:
        if name not in names:
            problem = f"{option} has the type {name!r}, but the relations have {', '.join(names)}"
            raise ValueError(f"{problem}.{suggestion(name, names)}")
    return {name: as_path(value) for name, value in given.items() if value is not None}


def _table_of(name: str, source: GraphSource | None, options: ReadOptions) -> Table | None:
    if source is None:
        return None
    table = open_table(source, "nodes", options)
    is_in_memory = isinstance(table.place, str)
    return dataclasses.replace(table, place=f"the table of {name}") if is_in_memory else table


def read_two_sided(source: GraphSource, request: Request) -> Dataset:
    """One table whose two ends are two types. Any table of nodes is of one of them."""
    options, stored = request.options, request.stored_encoding
    if options.hyperedges:
        check_hypergraph(request)
    names: Sequence[str] = ("node", "hyperedge") if options.hyperedges else ()
    if stored is not None:
        names = stored.relations[0].source, stored.relations[0].target
    relation = open_relation(source, names, options)
    table = _table_of("nodes", options.nodes, options)
    if stored is None and options.hyperedges and table is not None and not options.ends:
        relation = _with_its_nodes_first(relation, table, options)
    if stored is None:
        names = _names_of_ends(relation, names or ("source", "target"))

    triple = Triple(names[0], "members" if options.hyperedges else "edges", names[1])
    types = dict.fromkeys(names, TypeSource())
    if table is not None or options.features is not None:
        types[_side_of(table, names, request)] = TypeSource(table, options.features)
    elif options.hyperedges and request.with_labels:
        raise ValueError("--hyperedges needs --nodes FILE, with the labels")
    return read_typed_tables(relation.table.place, types, {triple: relation}, request)


def _names_of_ends(relation: RelationTable, otherwise: Sequence[str]) -> Sequence[str]:
    names = relation.table.names_of(relation.end_columns)
    are_words = relation.table.header and not any(name.isdecimal() for name in names)
    return names if are_words and plain(names[0]) != plain(names[1]) else otherwise


def _named_in(table: Table, names: Sequence[str], options: ReadOptions) -> list[str]:
    """Those of the names that the table of nodes could have for its ids."""
    rows = [table.header] if table.header else table.rows()
    candidates = [options.id] if options.id else [cell for row in rows for cell in row]
    return [name for name in names if plain(name) in map(plain, candidates)]


def _with_its_nodes_first(
    members: RelationTable, nodes: Table, options: ReadOptions
) -> RelationTable:
    """The nodes are the first end, unless the second is named as their table's ids are."""
    first, second = members.table.names_of(members.end_columns)
    if members.table.header and _named_in(nodes, [first, second], options) == [second]:
        return members.turned()
    return members


def _side_of(table: Table | None, names: Sequence[str], request: Request) -> str:
    """The type that --nodes and --features are of."""
    options, stored = request.options, request.stored_encoding
    if options.hyperedges or table is None:
        return names[0]
    if stored is None:
        sides = _named_in(table, names, options)
    else:
        sides = [each.name for each in stored.node_types if each.encoding.id is not None]
    if len(sides) != 1:
        advice = f"name its column of ids {names[0]} or {names[1]}, and pass that as --id"
        problem = f"could be of either side of --bipartite; {advice}"
        raise FileError(table.place, f"{problem}, or put a table for each side in a folder")
    return sides[0]


def read_two_sided_pairs(
    source: TableSource, names: Sequence[str], ids: Sequence[Sequence[Name]]
) -> np.ndarray:
    """The pairs in a table like an edge list, as indices [2, n] among the ids of the two types."""
    options = ReadOptions()
    table, end_columns = _with_ends(open_table(as_path(source), "pairs", options), names, options)
    pairs = []
    for name, position, known in zip(names, end_columns, ids, strict=True):
        pairs.append(rows_of(table.text(position), as_cells(map(str, known))))
        table.refuse(pairs[-1] < 0, f"is no {name} of the graph", position)
    return np.stack(pairs)
