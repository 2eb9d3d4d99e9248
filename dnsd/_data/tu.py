"""A folder in the format of TUDataset (Morris et al. 2020)."""

from pathlib import Path

import numpy as np
import pyarrow.compute as pc

from .arrays import Request
from .builder import Builder, RowIds
from .column import Column, Kind
from .dataset import Dataset, Edges
from .files import FileError, listed, reading
from .labels import read_labels
from .table import Table
from .text_file import read_delimited

_EDGES = "_A.txt"


def read_tu(folder: Path, request: Request) -> Dataset:
    """Its files count nodes and graphs from 1, and those numbers are the ids."""
    builder, files = Builder(request), _Files(folder)
    indicator = files.table("graph_indicator")
    num_nodes = len(indicator)
    graph_of_node = _indices(indicator, 0, num_nodes)
    num_graphs = int(graph_of_node.max()) + 1

    edge_table = files.table("A")
    if edge_table.width != 2:
        raise FileError(edge_table.place, "must have two nodes in each line")
    ends = np.stack([_indices(edge_table, position, num_nodes) for position in (0, 1)])
    source_graphs, target_graphs = graph_of_node[ends]
    edge_table.refuse(source_graphs != target_graphs, "joins two graphs")

    builder.notes.append("TU format")
    _add_labels(builder, files, num_graphs)
    builder.add_features(files.features("node", num_nodes), ())
    of_edges = files.features("edge", len(edge_table))
    edges = Edges(ends, attr=builder.edge_features(of_edges, range(of_edges.width)))

    node_ids = list(map(str, range(1, num_nodes + 1)))
    if request.options.learns_edges:
        return builder.dataset(folder, edges, node_ids, RowIds(node_ids))
    graphs = RowIds(list(range(1, num_graphs + 1)))
    return builder.dataset(folder, edges, node_ids, graphs, graph_of_node)


def _add_labels(builder: Builder, files: "_Files", num_graphs: int) -> None:
    """The graphs' labels; or their attributes, for a regression or if there are no labels."""
    labels = files.optional_table("graph_labels", num_graphs)
    unused = files.optional_table("graph_attributes", num_graphs)
    if labels is None or (unused is not None and builder.options.label_form == "regression"):
        labels, unused = unused, None
    if unused is not None:
        builder.notes += listed("not used", [Path(unused.place).name])
    if labels is not None and builder.request.wants_labels:
        builder.labels, note = read_labels(labels, list(range(labels.width)), builder.options)
        builder.notes.append(note.replace("label:", f"label: {Path(labels.place).name}, column", 1))


class _Files:
    """The files NAME_PART.txt of a data set."""

    def __init__(self, folder: Path) -> None:
        found = [*folder.glob(f"*{_EDGES}"), *folder.glob(f"raw/*{_EDGES}")]
        if len(found) != 1:
            problem = f"is a folder, but not a TU data set with one file NAME{_EDGES}"
            raise FileError(folder, problem)
        self._stem = str(found[0]).removesuffix(_EDGES)

    def table(self, part: str) -> Table:
        path = self._path(part)
        with reading(path, "a text table"):
            table = read_delimited(path, separator=",")
        table.refuse(table.widths != table.width, "has more or fewer cells than others")
        return table

    def optional_table(self, part: str, rows: int) -> Table | None:
        """That file if it is there. It must have that many rows."""
        if not self._path(part).exists():
            return None
        table = self.table(part)
        if len(table) != rows:
            raise FileError(table.place, f"has {len(table):,} rows, but should have {rows:,}")
        return table

    def features(self, owner: str, rows: int) -> Table:
        """The labels and then the attributes of each "node" or "edge". Labels are categories."""
        columns = {}
        labels = self.optional_table(f"{owner}_labels", rows)
        for number, column in enumerate(labels.columns if labels else [], 1):
            named = pc.binary_replace_slice(column.text, 0, 0, "type ")  # as stored runs name them
            columns[f"{owner} label {number}"] = Column(named, Kind.CATEGORY)
        attributes = self.optional_table(f"{owner}_attributes", rows)
        for number, column in enumerate(attributes.columns if attributes else [], 1):
            columns[f"{owner} attribute {number}"] = column
        lines, widths = np.arange(rows) + 1, np.full(rows, len(columns))
        place = self._path(f"{owner}_*")
        return Table(place, "TU", list(columns.values()), lines, widths, list(columns))

    def _path(self, part: str) -> Path:
        return Path(f"{self._stem}_{part}.txt")


def _indices(table: Table, position: int, count: int) -> np.ndarray:
    """A column of numbers from 1 to `count`, as indices from 0."""
    values = table.columns[position].numbers()
    fits = (values >= 1) & (values <= count) & (np.rint(values) == values)
    table.refuse(~fits, f"is not a whole number from 1 to {count:,}", position)
    return values.astype(np.int64) - 1
