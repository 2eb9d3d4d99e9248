"""Many graphs in one edge list and table of nodes, with a column that names each row's graph."""

from __future__ import annotations

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from .arrays import Request
from .builder import Builder, RowIds
from .cells import TEXT, Cells, as_cells, as_whole
from .column import Column
from .dataset import Dataset
from .drawn_splits import PARTS
from .edge_list import EdgeList, join
from .files import FileError, listed
from .formats import open_table
from .frames import FrameColumn
from .ids import rows_of
from .node_table import one_row_per_id, warn_of_a_total, with_header
from .one_graph import id_column, open_tables, with_known_ends
from .options import GraphSource, TableSource
from .table import Table, is_position


def read_many_graphs(source: GraphSource, graph_column: str, request: Request) -> Dataset:
    """If the edges have that column too, ids may repeat from graph to graph."""
    builder, options = Builder(request), request.options
    edge_table, nodes = open_tables(source, request)
    graph_of_edges: int | None
    if nodes is None:
        key, edges = 0, join(edge_table, None, options)
        graph_of_edges = edges.table.position(graph_column)
        nodes = _nodes_named_by(edges, graph_of_edges)
    else:
        key = id_column(nodes, edge_table, builder)
        edges = join(edge_table, nodes.text(key).unique(), options)
        graph_of_edges = edges.table.find(graph_column) if edges.table.header else None
    graph = nodes.position(graph_column)
    nodes.refuse(pc.equal(nodes.text(graph), ""), "has no graph")
    warn_of_a_total(nodes, graph, "a graph")
    warn_of_a_total(nodes, key, "a node")

    ends = [edges.table.text(position) for position in edges.end_columns]
    given_ids = nodes.text(key)
    if graph_of_edges is not None:
        nodes = nodes.with_column(key, Column(_within(nodes.text(graph), nodes.text(key))))
        ends = [_within(edges.table.text(graph_of_edges), ids) for ids in ends]
    nodes, conflicts, row_of_input = one_row_per_id(nodes, key, options.keep_first)
    builder.counts["conflicting rows dropped"] = conflicts
    ids = nodes.text(key)
    edges = edges._replace(ends=np.stack([rows_of(cells, ids) for cells in ends]), ids=ids)
    edges = with_known_ends(edges, nodes, key, builder)
    graph_ids, graph_of_node = nodes.columns[graph].distinct()
    source_graphs, target_graphs = graph_of_node[edges.ends]
    edges.table.refuse(source_graphs != target_graphs, "joins two graphs")

    is_whole = request.stored_encoding.whole_graphs if request.stored_encoding else True
    if options.graph_labels is not None:
        label_names = _add_graph_labels(builder, options.graph_labels, graph_column, graph_ids)
        no_features = {key, graph, *nodes.positions(options.ignore)}
        if builder.groups is None:
            no_features |= builder.add_groups(nodes)
            _move_groups_to_graphs(builder, nodes, graph_of_node)
        others = [name for name in label_names if nodes.find(name) not in no_features]
        no_features |= _copies_of_labels(nodes, others, graph_of_node)
        builder.add_features(nodes, no_features | builder.name_columns(nodes, no_features))
    else:
        taken = {key, graph, *builder.add_groups(nodes)}
        builder.add_features(nodes, builder.add_labels(nodes, taken, options.ignore))
        if request.with_labels:
            is_whole = _move_labels_to_graphs(builder, nodes, graph_of_node)
        if is_whole:
            _move_groups_to_graphs(builder, nodes, graph_of_node)
    builder.record(graph=nodes.names[graph])

    found = builder.edges_of(edges, [] if graph_of_edges is None else [graph_of_edges])
    place, node_ids = edges.table.place, ids.to_pylist()
    if not is_whole:
        return builder.dataset(place, found, node_ids, RowIds.of(nodes, key, row_of_input))
    is_first_of_its_graph = ~pd.Series(graph_of_node).duplicated().to_numpy()
    graphs = RowIds.of(nodes.only(is_first_of_its_graph), graph)
    dataset = builder.dataset(place, found, node_ids, graphs, graph_of_node.astype(np.int64))
    if row_of_input is not None:
        given_ids = given_ids.take(np.unique(row_of_input, return_index=True)[1])
    dataset.node_ids = given_ids.to_pylist()
    return dataset


def _within(graphs: Cells, ids: Cells) -> Cells:
    """Ids that are unique over all graphs, as graph/id."""
    return pc.binary_join_element_wise(as_whole(graphs), as_whole(ids), pa.scalar("/", TEXT))


def _nodes_named_by(edges: EdgeList, graph: int) -> Table:
    """A table of nodes with a row for each end of each edge."""
    table, own_values = edges.table, edges.table.columns[graph].own_values
    graphs = Column(table.stacked([graph, graph]))
    if own_values is not None:
        graphs = FrameColumn.of(pd.concat([own_values, own_values]))
    columns = [Column(table.stacked(edges.end_columns)), graphs]
    return Table.of(table.place, table.format, columns, ["id", table.names[graph]])


def _add_graph_labels(
    builder: Builder, source: TableSource, graph_column: str, graph_ids: list[str]
) -> list[str]:
    """Reads the table of graphs, and returns the names of the columns that it has used."""
    options = builder.options
    table = with_header(open_table(source, "graphs", options), [graph_column, *options.label])
    key = table.position(graph_column)
    table = one_row_per_id(table, key, options.keep_first).table
    graph_of_row = rows_of(table.text(key), as_cells(graph_ids))
    table.refuse(graph_of_row < 0, "is a graph without nodes", key)
    taken = {key}
    if options.group is not None and table.find(options.group) is not None:
        taken |= builder.add_groups(table)
    used = builder.add_labels(table, taken)
    unused = [position for position in table.used if position not in used]
    builder.notes += listed("graph columns not used", table.names_of(unused))

    if builder.labels is not None:
        given = builder.labels.y
        y = np.full((len(graph_ids), *given.shape[1:]), -1 if given.ndim == 1 else np.nan)
        y[graph_of_row] = given
        builder.labels = builder.labels._replace(y=y)
    if builder.masks is not None:
        masks = np.zeros((1, len(PARTS), len(graph_ids)), dtype=bool)
        masks[:, :, graph_of_row] = builder.masks
        builder.masks = masks
    if builder.groups is not None:
        groups = builder.groups.max() + 1 + np.arange(len(graph_ids))  # for those without a row
        groups[graph_of_row] = builder.groups
        builder.groups = groups
    named = [k for k in used if k != key and not table.is_index(k)] if table.header else []
    return table.names_of(named)


def _copies_of_labels(nodes: Table, label_names: list[str], graph_of_node: np.ndarray) -> set[int]:
    """The nodes' columns that are named like a label of the graphs, and are the same for all nodes
    of each graph. As features they would give the answer away."""
    copies = set()
    for name in label_names:
        if is_position(name) or (position := nodes.find(name)) is None:
            continue
        _, values = nodes.columns[position].distinct()
        if pd.Series(values).groupby(graph_of_node).nunique().max() == 1:
            nodes.warn(
                f"its column {name} is named like one of the graphs' own, so it is no feature"
            )
            copies.add(position)
    return copies


def _move_groups_to_graphs(builder: Builder, nodes: Table, graph_of_node: np.ndarray) -> None:
    """Makes the nodes' groups those of their graphs. A node in no group follows its graph."""
    if builder.groups is None or builder.options.group is None:
        return
    position = nodes.position(builder.options.group)
    words, _ = nodes.columns[position].distinct()
    of_graphs = np.full(graph_of_node.max() + 1, builder.groups.max())
    np.minimum.at(of_graphs, graph_of_node, builder.groups)  # the named groups have the low numbers
    differs = (builder.groups < len(words)) & (builder.groups != of_graphs[graph_of_node])
    nodes.refuse(differs, "is not the --group of its graph's other nodes", position)
    builder.groups = of_graphs


def _move_labels_to_graphs(builder: Builder, nodes: Table, graph_of_node: np.ndarray) -> bool:
    """Makes the nodes' labels and split those of their graphs, if each graph's nodes agree on
    their labels. Returns whether they do."""
    if builder.labels is None:
        return False
    y = builder.labels.y
    are_classes = y.ndim == 1
    of_nodes = np.where(y < 0, np.nan, y)[:, None] if are_classes else y
    highest = np.full((graph_of_node.max() + 1, of_nodes.shape[1]), np.nan)
    np.fmax.at(highest, graph_of_node, of_nodes)
    disagrees = (of_nodes < highest[graph_of_node]).any(1)
    if disagrees.any():
        line = nodes.lines[disagrees.argmax()]
        builder.notes.append(f"labels differ within a graph (line {line}), so nodes are predicted")
        return False
    of_graphs = np.fmax(highest[:, 0], -1).astype(np.int64) if are_classes else highest
    builder.labels = builder.labels._replace(y=of_graphs)

    if builder.masks is not None:
        is_in_part = np.zeros((len(of_graphs), len(PARTS)), dtype=bool)
        np.logical_or.at(is_in_part, graph_of_node, builder.masks[0].T)
        if (is_in_part.sum(1) > 1).any():
            raise FileError(nodes.place, "has a graph whose nodes are in different splits")
        builder.masks = is_in_part.T[None]
    return True
