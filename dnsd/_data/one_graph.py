"""A graph from its edges and a table of nodes: which column has the ids, and how they join."""

from __future__ import annotations

import functools
from collections.abc import Sequence

import numpy as np

from .arrays import Request
from .builder import Builder, RowIds
from .cells import as_cells
from .dataset import Dataset, Name
from .edge_doubts import warn_of_two_kinds_of_node
from .edge_list import EdgeList, join
from .files import FileError, listed
from .formats import open_edges, open_table
from .matrix import Matrix
from .node_table import (
    ID_NAMES,
    is_distinct,
    likeliest_id_column,
    one_row_per_id,
    warn_of_a_total,
    with_header,
)
from .options import GraphSource, ReadOptions, TableSource, as_path, flag
from .table import Table


def read_one_graph(source: GraphSource, request: Request) -> Dataset:
    """Without a table of nodes, the nodes are those that the edges name."""
    builder, options = Builder(request), request.options
    edge_table, nodes = open_tables(source, request)
    if nodes is None:
        _refuse_options_of_nodes(options)
        edges = join(edge_table, None, options)
        own_ids = None if isinstance(edge_table, Matrix) else edges.own_ids()
        rows = RowIds(edges.ids.to_pylist(), own_ids)
    else:
        key = id_column(nodes, edge_table, builder)
        nodes, conflicts, row_of_input = one_row_per_id(nodes, key, options.keep_first)
        builder.counts["conflicting rows dropped"] = conflicts
        edges = join(edge_table, nodes.text(key), options)
        rows = RowIds.of(nodes, key, row_of_input)
        warn_of_a_total(nodes, key, "a node")
        taken = {key, *builder.add_groups(nodes)}
        builder.add_features(nodes, builder.add_labels(nodes, taken, options.ignore))
        edges = with_known_ends(edges, nodes, key, builder)
    if edges.table.header:
        builder.notes += listed("edge ends", edges.table.names_of(edges.end_columns))
    warn_of_two_kinds_of_node(edges)
    node_ids = list(map(str, rows.text))
    return builder.dataset(edges.table.place, builder.edges_of(edges), node_ids, rows)


def _refuse_options_of_nodes(options: ReadOptions) -> None:
    for name in ("id", "label", "unlabelled", "ignore", "group"):
        if name in options.given():
            problem = f"{flag(name)} is about the table of --nodes, which is missing"
            raise ValueError(f"{problem}; a table of molecules needs --smiles COLUMN")


def open_tables(source: GraphSource, request: Request) -> tuple[Table | Matrix, Table | None]:
    """The edges; and the table of nodes under its header, if there is one."""
    options, stored = request.options, request.stored_encoding
    edges, nodes = open_edges(source, options)
    if options.nodes is not None:
        nodes = open_table(options.nodes, "nodes", options)
    if nodes is None:
        if stored and stored.columns:
            raise ValueError("the run was trained with a table of nodes, so it needs --nodes")
        return edges, None

    if stored:
        expected = [*(column.name for column in stored.columns), options.id or stored.id]
    elif options.graph_labels is None:
        expected = [*options.label, *options.ignore, options.id, options.group]
    else:
        expected = [options.id]
    expected.append(options.graph)
    edge_ids = []
    if nodes.header is None and isinstance(edges, Table):
        edge_ids = [column.text for column in edges.columns[:3]]
    return edges, with_header(nodes, [name for name in expected if name], edge_ids)


def id_column(nodes: Table, edges: Table | Matrix, builder: Builder) -> int:
    """The position of the nodes' ids, which it also notes and records."""
    options, stored = builder.options, builder.request.stored_encoding
    name = options.id or (stored.id if stored else None)
    key = nodes.position(name) if name else nodes.first_of(ID_NAMES)
    if key is None:
        lost_edges = None
        if isinstance(edges, Table):
            lost_edges = functools.partial(_lost_edges, edges, nodes, options=options)
        graph = nodes.position(options.graph) if options.graph else None
        key = likeliest_id_column(nodes, lost_edges, graph)
    builder.note_ids(nodes, key)
    return key


def _lost_edges(edges: Table, nodes: Table, key: int, options: ReadOptions) -> float:
    """How many edges would have an unknown end, with the ids of that column."""
    try:
        return int((join(edges, nodes.text(key).unique(), options).ends < 0).any(0).sum())
    except FileError:
        return np.inf


def with_known_ends(edges: EdgeList, nodes: Table, key: int, builder: Builder) -> EdgeList:
    """Refuses edges to ids that are not in the table, or with --skip-unknown drops a few."""
    is_lost = edges.ends.min(0) < 0
    lost = int(is_lost.sum())
    if not lost:
        return edges
    if not builder.options.skip_unknown or 2 * lost > len(is_lost):
        row = int(is_lost.argmax())
        stranger = edges.table.cell(row, edges.end_columns[edges.ends[:, row].argmin()])
        ids = f"whose column {nodes.names[key]} starts with {nodes.cell(0, key)!r}"
        problem = f"has the id {stranger!r}, which is not in the table of nodes, {ids}"
        advice = _advice_on_lost_edges(edges.table, nodes, key, lost, builder.options)
        edges.table.refuse(is_lost, f"{problem}; {advice}")
    builder.counts["edges to unknown nodes skipped"] = lost
    return edges._replace(table=edges.table.only(~is_lost), ends=edges.ends[:, ~is_lost])


def _advice_on_lost_edges(
    edges: Table, nodes: Table, key: int, lost: int, options: ReadOptions
) -> str:
    others = [k for k in nodes.used[:50] if k != key and is_distinct(nodes.text(k))]
    for position in others[:5]:
        if 2 * _lost_edges(edges, nodes, position, options) < lost:
            name = nodes.names[position]
            return f"its column {name} matches the edges: --id {name}"
    if 2 * lost <= len(edges):
        return "--skip-unknown (skip_unknown=True) drops such edges"
    how_many = "every edge has" if lost == len(edges) else f"{lost:,} of {len(edges):,} edges have"
    return f"{how_many} such an id, which is too many for --skip-unknown"


def read_pairs(source: TableSource, ids: Sequence[Name]) -> np.ndarray:
    """The pairs of nodes in a table like an edge list, as indices [2, n] among the ids."""
    options = ReadOptions()
    table = open_table(as_path(source), "pairs", options)
    pairs = join(table, as_cells(map(str, ids)), options)
    for position, rows in zip(pairs.end_columns, pairs.ends, strict=True):
        pairs.table.refuse(rows < 0, "is no node of the graph", position)
    return pairs.ends
