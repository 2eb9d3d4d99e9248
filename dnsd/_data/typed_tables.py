"""A typed graph from a table for each type and each relation, wherever those came from."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from .arrays import Request
from .builder import Builder, RowIds
from .cells import TEXT, Cells
from .dataset import Dataset
from .edge_doubts import warn_of_swapped_members
from .edge_list import EdgeList
from .encoding import NodeType, Relation
from .files import FileError, Place
from .ids import distinct_ids, rows_of
from .labels import column_of_names, usual_label
from .node_table import ID_NAMES, likeliest_id_column, one_row_per_id, warn_of_a_total, with_header
from .options import ArraySource, ReadOptions
from .relations import GivenRelation, Triple, relations_to_read
from .table import Table, is_position, plain
from .typed_graph import ReadRelation, joined, stored_types
from .typed_options import column_of, divided_columns, own_options_of, shared_options


class TypeSource(NamedTuple):
    """What is given of one type. Without a table, its nodes are those that the relations name."""

    table: Table | None = None
    features: ArraySource | None = None


class RelationTable(NamedTuple):
    table: Table  # under its header
    end_columns: tuple[int, int]

    def turned(self) -> RelationTable:
        return self._replace(end_columns=self.end_columns[::-1])


class _Nodes(NamedTuple):
    """One type's nodes, once their ids are known."""

    ids: Cells
    rows: RowIds
    table: Table | None = None
    key: int = 0  # the position of its ids
    conflicts: int = 0


def read_typed_tables(
    place: Place,
    types: Mapping[str, TypeSource],
    relations: Mapping[Triple, RelationTable],
    request: Request,
    notes: Sequence[str] = (),
) -> Dataset:
    """Each relation's two types must be among the `types`. Ids are separate for each type."""
    options, notes = request.options, list(notes)
    of_the_run = stored_types(list(types), request, place)
    relations = {t: found for t, found in relations.items() if {*t[::2]} <= of_the_run.keys()}
    if request.stored_encoding is not None:
        relations = _turned_as(request.stored_encoding.relations, relations)
    nodes = _all_nodes({name: types[name] for name in of_the_run}, relations, of_the_run, options)
    edge_lists = {t: _with_known_ends(t, found, nodes, options) for t, found in relations.items()}
    given = {triple: _as_given(edges) for triple, edges in edge_lists.items()}
    chosen = relations_to_read(given, request, place, notes)
    if options.hyperedges and not options.ends and request.stored_encoding is None:
        ((triple, members),) = edge_lists.items()
        warn_of_swapped_members(members, nodes[triple.target].ids)

    node_tables = {name: found.table for name, found in nodes.items() if found.table is not None}
    edge_tables = {triple: edge_lists[triple].table for triple in chosen}
    of_types, of_relations = own_options_of(options, node_tables, edge_tables)
    labelled = _labelled_type(nodes, of_types, request, place)
    if labelled is not None:
        _warn_of_other_labels(labelled, node_tables, of_types)
    node_sets = {
        name: _node_set(
            nodes[name],
            dataclasses.replace(
                of_types.get(name, shared_options(options)), features=types[name].features
            ),
            request.with_labels and (name == labelled or options.learns_edges),
            stored,
            request,
        )
        for name, stored in of_the_run.items()
    }
    skipped = {t: len(relations[t].table) - len(edge_lists[t].table) for t in chosen}
    read = _read_relations(chosen, edge_lists, of_relations, skipped, request)
    return joined(node_sets, read, labelled, request, notes)


def _builder(options: ReadOptions, stored: NodeType | Relation | None, request: Request) -> Builder:
    """One for a single table, with its own options and any encoding that the run has for it."""
    return Builder(Request(options, stored.encoding if stored else None, request.with_labels))


# The nodes


def _all_nodes(
    types: Mapping[str, TypeSource],
    relations: Mapping[Triple, RelationTable],
    of_the_run: Mapping[str, NodeType | None],
    options: ReadOptions,
) -> dict[str, _Nodes]:
    mentions: dict[str, list[tuple[Table, int]]] = {name: [] for name in types}
    for triple, (table, end_columns) in relations.items():
        for name, position in zip(triple[::2], end_columns, strict=True):
            table.refuse(pc.equal(table.text(position), ""), "does not have both ends of an edge")
            mentions[name].append((table, position))
    texts = {name: [table.text(k) for table, k in found] for name, found in mentions.items()}

    headed = {
        name: with_header(table, _expected(name, table, of_the_run[name], options), texts[name])
        for name, (table, _) in types.items()
        if table is not None
    }
    id_columns = divided_columns([options.id] if options.id else [], headed, "id")
    nodes = {}
    for name, stored in of_the_run.items():
        if name in headed:
            given = id_columns[name][0] if name in id_columns else None
            if given is None and stored is not None:
                given = stored.encoding.id
            key = _id_column(name, headed[name], given, texts[name])
            nodes[name] = _listed_nodes(headed[name], key, options)
        elif stored is not None and stored.encoding.columns:
            raise ValueError(f"the run was trained with a table of {name}, so it needs one")
        else:
            nodes[name] = _mentioned_nodes(name, mentions[name], types[name].features)
    return nodes


def _expected(name: str, table: Table, stored: NodeType | None, options: ReadOptions) -> list[str]:
    """The names that the user or the run gives its columns, by which its header is found."""
    given = [*options.label, *options.ignore, options.id, options.group]
    if stored is not None:
        given += [stored.encoding.id, *(column.name for column in stored.encoding.columns)]
    at_the_top = {plain(cell) for row in table.rows() for cell in row}
    columns = [column_of(name, column) or column for column in given if column]
    return [column for column in columns if plain(column) in at_the_top]


def _id_column(name: str, table: Table, given: str | None, mentions: Sequence[Cells]) -> int:
    """The column that is named, or has a usual name or its type's, or else fits the edges best."""
    key = table.position(given) if given else table.first_of([*ID_NAMES, name])
    if key is not None:
        return key

    def strangers(position: int) -> float:
        ids = table.text(position).unique()
        return sum(int((rows_of(cells, ids) < 0).sum()) for cells in mentions)

    return likeliest_id_column(table, strangers)


def _listed_nodes(table: Table, key: int, options: ReadOptions) -> _Nodes:
    table, conflicts, row_of_input = one_row_per_id(table, key, options.keep_first)
    warn_of_a_total(table, key, "a node")
    return _Nodes(table.text(key), RowIds.of(table, key, row_of_input), table, key, conflicts)


def _mentioned_nodes(
    name: str, mentions: Sequence[tuple[Table, int]], features: ArraySource | None
) -> _Nodes:
    """The nodes of a type without a table, in the order in which the relations name them."""
    if features is not None:
        raise ValueError(f"the features of {name} need its table, which gives their rows' order")
    chunks = [chunk for table, k in mentions for chunk in table.stacked([k]).chunks]
    cells = pa.chunked_array(chunks, TEXT)
    ids, own_ids = distinct_ids(cells), None
    values = [table.columns[k].own_values for table, k in mentions]
    are_typed = all(part is not None for part in values)
    if are_typed and not any(table.format.startswith("sheet") for table, _ in mentions):
        _, first_mentions = np.unique(rows_of(cells, ids), return_index=True)
        own_ids = pd.concat(values).iloc[first_mentions].infer_objects()
    return _Nodes(ids, RowIds(ids.to_pylist(), own_ids))


def _labelled_type(
    nodes: Mapping[str, _Nodes], own: Mapping[str, ReadOptions], request: Request, place: Place
) -> str | None:
    """The type whose table has the labels. None if none has, or if none are wanted."""
    if not request.wants_labels:
        return None
    columns = {name: options.label[0] for name, options in own.items() if options.label}
    for name, found in nodes.items() if not columns else ():
        table = found.table
        if table is not None and table.header:
            position = usual_label(table, {found.key, column_of_names(table)} - {None})  # type: ignore[arg-type]
            columns |= {} if position is None else {name: table.names[position]}
    if len(columns) > 1:
        choices = " or ".join(f"--label {name}.{column}" for name, column in columns.items())
        raise FileError(place, f"more than one table could have the labels; say {choices}")
    labelled = next(iter(columns), None)
    for name, options in own.items():
        if options.group and labelled not in (name, None) and not own[labelled].group:
            raise ValueError(f"--group names a column of {name}, but {labelled} is predicted")
    return labelled


def _warn_of_other_labels(
    labelled: str, tables: Mapping[str, Table], own: Mapping[str, ReadOptions]
) -> None:
    """Another type's column with the name of the labels is a feature, and may give them away."""
    label_names = [column for column in own[labelled].label if not is_position(column)]
    for name, table in tables.items():
        if name == labelled:
            continue
        ignored = table.positions(own[name].ignore)
        for column in label_names:
            position = table.find(column)
            if position is not None and position not in ignored:
                advice = f"if it tells the labels, pass --ignore {name}.{column}"
                table.warn(f"its column {column} is a feature of {name}; {advice}")


def _node_set(
    nodes: _Nodes, options: ReadOptions, has_labels: bool, stored: NodeType | None, request: Request
) -> Dataset:
    """One type's features, and perhaps its labels and splits."""
    builder = _builder(options, stored, request)
    builder.counts["conflicting rows dropped"] = nodes.conflicts
    if (table := nodes.table) is not None:
        builder.note_ids(table, nodes.key)
        if has_labels:
            taken = {nodes.key, *builder.add_groups(table)}
            no_features = builder.add_labels(table, taken, options.ignore)
        else:
            no_features = {nodes.key, *table.positions(options.ignore)}
            no_features |= builder.name_columns(table, no_features)
        builder.add_features(table, no_features)
    return builder.nodes_alone(list(map(str, nodes.rows.text)), nodes.rows)


# The relations


def _turned_as(
    stored: Sequence[Relation], relations: Mapping[Triple, RelationTable]
) -> dict[Triple, RelationTable]:
    """The relations, each the way round that the run had it."""
    wanted = {Triple(each.source, each.name, each.target).key for each in stored}
    lacking = wanted - {triple.key for triple in relations}
    turned = {}
    for triple, table in relations.items():
        if triple.key not in wanted and triple.turned().key in lacking:
            triple, table = triple.turned(), table.turned()
        turned[triple] = table
    return turned


def _as_given(edges: EdgeList) -> GivenRelation:
    table = edges.table

    def values() -> dict[str, np.ndarray]:
        others = [k for k in table.used if k not in edges.end_columns and not table.is_index(k)]
        return {plain(table.names[k]): np.array(table.text(k)) for k in others}

    return GivenRelation(edges.ends, values)


def _with_known_ends(
    triple: Triple, relation: RelationTable, nodes: Mapping[str, _Nodes], options: ReadOptions
) -> EdgeList:
    """Refuses an id that its type's table lacks, or with --skip-unknown drops a few such edges."""
    table, end_columns = relation
    sides = [nodes[name] for name in triple[::2]]
    ends = np.stack(
        [rows_of(table.text(k), side.ids) for k, side in zip(end_columns, sides, strict=True)]
    )
    is_lost = ends.min(0) < 0
    is_many = 2 * is_lost.sum() > len(table)
    if is_lost.any() and (is_many or not options.skip_unknown):
        end = int(ends[:, is_lost.argmax()].argmin())
        known = sides[end].table
        assert known is not None
        advice = "--skip-unknown (skip_unknown=True) drops such edges"
        if is_many:
            how_many = f"{is_lost.sum():,} of {len(table):,} edges have such an id"
            advice = f"{how_many}, so look at --id, and at the order of the two ends"
        if is_lost[0] and table.header is None and options.header is None:
            advice = f"pass --header (header=True) if this row names the columns; if not, {advice}"
        where = f"column {known.names[sides[end].key]} of {known.place}"
        problem = f"is no {triple[::2][end]}, as it is not in {where}; {advice}"
        table.refuse(is_lost, problem, end_columns[end])
    return EdgeList(table.only(~is_lost), end_columns, ends[:, ~is_lost], sides[0].ids)


def _read_relations(
    chosen: Mapping[Triple, Relation | None],
    edge_lists: Mapping[Triple, EdgeList],
    own_options: Mapping[Triple, ReadOptions],
    skipped: Mapping[Triple, int],
    request: Request,
) -> list[ReadRelation]:
    """Their edges with the values that the user or the run names."""
    read: list[ReadRelation] = []
    time_kinds = {}
    for triple, stored in chosen.items():
        edge_list, options = edge_lists[triple], own_options[triple]
        if read:  # only the first is learned
            options = dataclasses.replace(options, target=None)
        elif request.options.time and not options.time:
            problem = f"has the links to learn, but no column {request.options.time!r} for --time"
            raise FileError(edge_list.table.place, problem)
        builder = _builder(options, stored, request)
        builder.counts["edges to unknown nodes skipped"] = skipped[triple]
        edges = builder.edges_of(edge_list)
        if options.time:
            time_kinds[builder.times_are_dates] = edge_list.table.place
        encoding, place = builder.encoding, edge_list.table.place
        read.append(
            ReadRelation(triple, edges, encoding, place, builder.all_notes, builder.origins)
        )
    if len(time_kinds) > 1:
        raise FileError(time_kinds[True], f"has dates for --time, but {time_kinds[False]} numbers")
    return read
