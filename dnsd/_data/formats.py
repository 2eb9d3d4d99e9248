"""Opens a table of any format, or an object that stands for one."""

from __future__ import annotations

import functools
import importlib.util
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch

from .column import Kind
from .files import FileError, check_claim, reading, warn
from .frames import from_frame, from_sheet, is_list
from .matrix import Matrix, as_matrix
from .options import GraphSource, ReadOptions
from .table import Table, plain
from .text_file import EDGE_IN_EACH_COLUMN, read_delimited
from .two_sided_matrix import as_two_sided_matrix


class Opened(NamedTuple):
    main: Table | Matrix  # the edges, in a file that holds a whole graph
    nodes: Table | None = None  # if the file holds them too


class Format(NamedTuple):
    words: str  # for messages
    # It is also given the role of the table that is wanted: "edges", "nodes", "pairs" and so on.
    read: Callable[[Path, str], Opened]


_PARQUET = (".parquet", ".pq")
_SPREADSHEETS = (".xlsx", ".xlsm", ".xls", ".ods")
_SHEET_NAMES = {"edges": ("edges", "links"), "nodes": ("nodes", "vertices")}


def _read_parquet(path: Path, role: str) -> Opened:
    frame = pd.read_parquet(path, dtype_backend="numpy_nullable")
    return Opened(from_frame(path, "Parquet", frame))


def _read_spreadsheet(path: Path, role: str) -> Opened:
    if not importlib.util.find_spec("python_calamine"):
        advice = 'pip install ".[excel]" in the source of dnsd'
        raise FileError(path, f"is a spreadsheet, which needs python-calamine: {advice}")
    with pd.ExcelFile(path, engine="calamine") as book:
        names = list(map(str, book.sheet_names))
        fitting = [name for name in names if plain(name) in _SHEET_NAMES.get(role, [role])]
        sheet = (fitting or names)[0]
        frame = pd.read_excel(book, sheet, header=None, dtype=object, na_filter=False)
    if frame.empty:
        raise FileError(path, f"has nothing in its sheet {sheet!r}")
    if len(names) > 1 and not fitting:
        warn(path, f"only its first sheet is read, as none is called {role}")
    return Opened(from_sheet(path, f"sheet {sheet}", frame))


def _read_matrix_market(path: Path, role: str) -> Opened:
    from scipy import io, sparse

    rows, _, entries, *_ = io.mminfo(path)
    check_claim(path, "the matrix", 16 * (rows + entries))
    return Opened(Matrix(path, "Matrix Market", sparse.coo_matrix(io.mmread(path)), first_id=1))


def _read_graph_file(format: str, path: Path, role: str) -> Opened:
    from .networkx_graphs import read_graph_file

    return Opened(*read_graph_file(format, path))


# By a file's ending. A file with any other is delimited text.
FORMATS = {
    **dict.fromkeys(_PARQUET, Format("a Parquet file", _read_parquet)),
    **dict.fromkeys(_SPREADSHEETS, Format("a spreadsheet", _read_spreadsheet)),
    ".mtx": Format("a Matrix Market file", _read_matrix_market),
    ".graphml": Format("GraphML", functools.partial(_read_graph_file, "GraphML")),
    ".gml": Format("GML", functools.partial(_read_graph_file, "GML")),
    ".gexf": Format("GEXF", functools.partial(_read_graph_file, "GEXF")),
}


# The endings by which a table is known among a folder's other files.
TABLE_ENDINGS = (".csv", ".tsv", ".tab", ".txt", *_PARQUET, *_SPREADSHEETS)


def ending_of(path: Path) -> str:
    """A file's ending in lower case, before any `.gz`."""
    return Path(path.name.lower().removesuffix(".gz")).suffix


def open_edges(source: GraphSource, options: ReadOptions, is_two_sided: bool = False) -> Opened:
    """The edges, as a table or a matrix, and the nodes if the source holds them too."""
    edges, nodes = _open(source, "edges", options)
    if isinstance(edges, Table) and nodes is None:
        matrix = None
        if is_two_sided:
            has_names = isinstance(source, (Path, pd.DataFrame))
            matrix = as_two_sided_matrix(edges, options, has_names)
        return Opened(matrix or as_matrix(edges, options) or edges)
    for name in ("ends", "header", "layout"):
        if name in options.given():
            raise FileError(edges.place, f"is no table of edges, so --{name} does not apply")
    return Opened(edges, nodes)


def open_table(source: GraphSource, role: str, options: ReadOptions) -> Table:
    """A table of nodes, graphs, molecules or pairs. Of a whole graph, that of its nodes."""
    table, nodes = _open(source, role, options)
    if isinstance(table, Matrix):
        raise FileError(table.place, f"is a matrix, not a table of {role}")
    return table if nodes is None else nodes


def _open(source: GraphSource, role: str, options: ReadOptions) -> Opened:
    layout = options.layout if role == "edges" else None
    if isinstance(source, Path):
        main, nodes = _open_file(source, role, layout)
    else:
        main, nodes = _open_object(source, role, layout)
    # By saying how numbers or dates are written, a user asks for text to be read as such.
    inferred = [Kind.TEXT] if options.decimal or options.dates else []
    if options.all_as_text:
        inferred = list(Kind)
    if isinstance(main, Table):
        main = main.as_written(inferred)
    return Opened(main, None if nodes is None else nodes.as_written(inferred))


def _open_file(path: Path, role: str, layout: str | None) -> Opened:
    format = FORMATS.get(ending_of(path))
    if format is None:
        with reading(path, "a text table"):
            return Opened(read_delimited(path, transposed=layout == "columns"))
    with reading(path, format.words):
        path.open("rb").close()  # for the usual message, if it cannot be opened
        return format.read(path, role)


def _open_object(source: GraphSource, role: str, layout: str | None) -> Opened:
    import networkx as nx
    from scipy import sparse

    from .networkx_graphs import from_networkx

    if isinstance(source, pd.DataFrame):
        return Opened(from_frame(f"the table of {role}", "DataFrame", source))
    if isinstance(source, nx.Graph):
        return Opened(*from_networkx("the NetworkX graph", "NetworkX", source))
    if sparse.issparse(source):
        return Opened(Matrix("the matrix", "SciPy matrix", sparse.csr_matrix(source).tocoo()))
    if isinstance(source, (list, tuple)):
        _check_items(source, role)
    elif not hasattr(source, "shape"):
        kinds = "a path, a DataFrame, a NetworkX graph, a SciPy matrix, or PyG's Data or data set"
        raise ValueError(f"the {role} must be {kinds}, not a {type(source).__name__}")
    return Opened(_from_rows(source, role, layout))  # type: ignore[arg-type]


def _check_items(rows: Sequence[object], role: str) -> None:
    """A list must be of rows. Graphs and tables can be iterated over too, but are no rows."""
    import networkx as nx

    first = rows[0] if rows else ()
    if isinstance(first, nx.Graph):
        advice = "make each a PyG Data with torch_geometric.utils.from_networkx"
        raise ValueError(f"a list of NetworkX graphs is not read; {advice}")
    if is_list(first) and len(getattr(first, "shape", ())) > 1:
        problem = f"a list of {type(first).__name__}s is no table of {role}"
        raise ValueError(f"{problem}; many graphs are a list of PyG's Data, or tables with --graph")


def _from_rows(
    source: Sequence[object] | np.ndarray | torch.Tensor, role: str, layout: str | None
) -> Table:
    """An array, a tensor or a list of rows, whose columns have only their numbers as names."""
    place = f"the table of {role}"
    frame = pd.DataFrame(source.cpu().numpy() if isinstance(source, torch.Tensor) else source)
    format = "DataFrame"
    if (
        role in ("edges", "pairs")
        and len(frame) == 2
        and _is_edge_index(source, frame, layout, place)
    ):
        frame, format = frame.T, EDGE_IN_EACH_COLUMN
    frame.columns = [str(position + 1) for position in range(frame.shape[1])]
    return from_frame(place, format, frame)


def _is_edge_index(source: object, frame: pd.DataFrame, layout: str | None, place: str) -> bool:
    """Whether two rows are the sources and the targets, and not two edges."""
    if layout == "list" and frame.shape[1] > 3 and hasattr(source, "shape"):
        warn(place, "its two long rows are read as an edge_index, so layout='list' is not used")
        return True
    if layout is not None:
        return layout == "columns"
    if frame.shape[1] != 2:
        return True
    is_tensor = isinstance(source, torch.Tensor)
    if hasattr(source, "shape") and frame.iat[0, 1] != frame.iat[1, 0]:
        taken = "columns, as in an edge_index" if is_tensor else "rows"
        advice = "a list of pairs is not ambiguous"
        warn(
            place, f"its two pairs could be its rows or columns, and are taken as {taken}; {advice}"
        )
    return is_tensor
