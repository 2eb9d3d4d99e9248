"""A NetworkX graph, or a file that NetworkX reads, as tables of edges and of nodes."""

import dataclasses
import gzip
import io
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import networkx as nx
import numpy as np
import pandas as pd

from .column import Kind
from .files import FileError, Place
from .frames import NodeIds, from_frame
from .table import Table
from .text_file import read_text

_DRAWING = ["viz", "graphics"]  # attributes that say how a program drew the graph


def read_graph_file(format: str, path: Path) -> tuple[Table, Table]:
    """GraphML, GML or GEXF. Numbers are often stored there as strings, so those are inferred."""
    read = {"GraphML": nx.read_graphml, "GML": _read_gml, "GEXF": _read_gexf}[format]
    edges, nodes = from_networkx(path, format, read(path))
    return edges.as_written([Kind.TEXT]), nodes.as_written([Kind.TEXT])


def from_networkx(place: Place, format: str, graph: nx.Graph) -> tuple[Table, Table]:
    """The edges and the nodes. An undirected edge goes both ways, also under --directed."""
    node_ids = NodeIds(graph.nodes)
    if len(node_ids.text.unique()) < len(node_ids):
        raise FileError(place, "has different nodes that are written alike, as 1 and '1' are")
    edges = list(graph.to_directed(as_view=True).edges(data=True))
    ends = {
        "source": NodeIds(source for source, _, _ in edges),
        "target": NodeIds(target for _, target, _ in edges),
    }

    def table(ids: dict[str, NodeIds], attributes: Iterable[dict[str, Any]], role: str) -> Table:
        defaults = graph.graph.get(f"{role}_default", {})
        rows = [defaults | own for own in attributes]
        names = dict.fromkeys(name for row in rows for name in row if name not in _DRAWING)
        frame = pd.DataFrame({name: _objects(row.get(name) for row in rows) for name in names})
        frame = frame.reindex(range(len(rows))).rename(columns={"id": "own id"})
        found = from_frame(place, format, frame)
        index, *columns = found.columns
        return dataclasses.replace(
            found,
            columns=[index, *ids.values(), *columns],
            header=["", *ids, *(found.header or [])[1:]],
            widths=found.widths + len(ids),
        )

    edge_table = table(ends, (attributes for _, _, attributes in edges), "edge")
    return edge_table, table({"id": node_ids}, graph.nodes.values(), "node")


def _objects(values: Iterable[object]) -> pd.Series:
    """A column of just these objects. pandas itself would look into arrays and tensors."""
    return pd.Series(np.fromiter(values, dtype=object), dtype=object)


def _read_gml(path: Path) -> nx.Graph:
    # NetworkX refuses a repeated edge unless the file announces a multigraph.
    text = re.sub(r"(?m)^\s*multigraph\s+\d", "", read_text(path))
    text = re.sub(r"\bgraph\s*\[", r"\g<0> multigraph 1 ", text, count=1)
    return nx.parse_gml(text, label="id")


def _read_gexf(path: Path) -> nx.Graph:
    # Version 1.3 has two names, and each release of NetworkX knows one at most. Its nodes, edges
    # and attributes are those of 1.2.
    content = path.read_bytes()
    if path.suffix.lower() == ".gz":
        content = gzip.decompress(content)
    content = re.sub(rb"http://(www\.)?gexf\.net/1\.3", b"http://www.gexf.net/1.2draft", content)
    return nx.read_gexf(io.BytesIO(content))
