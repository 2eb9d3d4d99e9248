"""The table of readers, and `read_dataset`, which picks one."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from .._checks import suggestion
from . import pyg
from .arrays import Arrays, Request, dataset_from_arrays, nodes_from_arrays
from .dataset import Dataset
from .encoding import Encoding
from .facebook import read_mat
from .files import FileError, Place, place_of
from .named import NAMES, dataset_name, read_named
from .npz import read_npz
from .options import GraphSource, TableSource, as_path
from .split_file import with_splits


class Reader(NamedTuple):
    """One kind of source. A file or a name comes to both functions as a `Path`."""

    accepts: Callable[[object], bool]
    read: Callable[[Any, Request], Dataset]
    makes: str  # the `source` of its encodings; a run predicts only data of the same


def read_dataset(source: GraphSource, request: Request) -> Dataset:
    """Reads a file, a folder, a data set's name or an object in memory."""
    opened = as_path(source)
    reader = next((reader for reader in READERS if reader.accepts(opened)), None)
    if reader is None:
        raise FileError(str(source), f"No such file or data set.{suggestion(source, NAMES)}")
    place, stored = place_of(opened, "the data"), request.stored_encoding
    if stored is not None and stored.source != reader.makes:
        problem = f"is not the kind of file that the run was trained on ({stored.source})"
        raise FileError(place, problem)
    if request.options.time is not None and not request.options.learns_edges:
        raise ValueError("--time holds out the latest links, so it needs --task link")

    dataset = reader.read(opened, request)
    if stored is not None and _form_of(stored) != _form_of(dataset.encoding):
        raise FileError(place, f"is no {_form_of(stored)}, which the run was trained on")
    if request.options.relation is not None and dataset.types is None:
        raise FileError(place, "is no typed graph, so --relation does not apply")
    if stored is not None and dataset.has_whole_graphs != stored.whole_graphs:
        trained_on = "whole graphs" if stored.whole_graphs else "one graph"
        raise ValueError(f"the run was trained on {trained_on}, and must predict so too")
    if request.options.split_file is None:
        return dataset
    if request.options.learns_edges:
        place = place_of(request.options.split_file, "splits")
        raise FileError(place, "splits nodes or graphs, but links are split by their edges")
    return with_splits(dataset, request.options.split_file)


def _form_of(encoding: Encoding) -> str:
    if encoding.hyperedges:
        return "hypergraph"
    return "typed graph" if encoding.node_types else "graph with one type of node"


def is_own_folder(path: Path) -> bool:
    """Whether it is a folder that holds a data set."""
    if not path.is_dir():
        return False
    from .typed_folder import holds_a_typed_graph

    return _is_tu(path) or holds_a_typed_graph(path)


def _is_tu(path: Path) -> bool:
    """Whether it is a folder in TUDataset's format."""
    return any(path.glob("*_A.txt")) or any(path.glob("raw/*_A.txt"))


def _is_name(source: object) -> bool:
    """A user's own file or data set of that name comes first."""
    if not isinstance(source, Path) or dataset_name(str(source)) is None:
        return False
    return not (source.is_file() or is_own_folder(source))


def _is_folder(source: object) -> bool:
    return isinstance(source, Path) and source.is_dir()


def _is_file_with(ending: str) -> Callable[[object], bool]:
    def accepts(source: object) -> bool:
        return isinstance(source, Path) and source.exists() and source.suffix.lower() == ending

    return accepts


def _is_pyg(source: object) -> bool:
    return not isinstance(source, Path) and pyg.is_pyg(source)


def _may_be_a_table(source: object) -> bool:
    return not isinstance(source, Path) or source.exists()


def _is_dict(source: object) -> bool:
    return isinstance(source, Mapping)


def _refuse_options_of_tables(place: Place, request: Request, *allowed: str) -> None:
    of_arrays = ["directed", "unlabelled", "merge", *allowed]
    request.options.refuse_all_but(of_arrays, place, "arrays, not tables")


def _of_arrays(
    read: Callable[[Path, Request], Arrays], *allowed: str
) -> Callable[[Path, Request], Dataset]:
    def read_dataset(path: Path, request: Request) -> Dataset:
        _refuse_options_of_tables(path, request, *allowed)
        arrays = read(path, request)
        if not arrays.has_hyperedges:
            return dataset_from_arrays(path, arrays, request)
        from .typed_graph import hypergraph

        return hypergraph(nodes_from_arrays(path, arrays, request), arrays.edges, path, request)

    return read_dataset


def _wants_hyperedges(request: Request) -> bool:
    stored = request.stored_encoding
    return request.options.hyperedges or (stored is not None and stored.hyperedges)


def _read_npz(path: Path, request: Request) -> Arrays:
    return read_npz(path, _wants_hyperedges(request))


def _read_mat(path: Path, request: Request) -> Arrays:
    stored = request.stored_encoding
    return read_mat(path, stored.categories if stored else None)


def _read_pyg(source: GraphSource, request: Request) -> Dataset:
    from torch_geometric.data import HeteroData

    graph = pyg.single_graph(source)
    if isinstance(graph, HeteroData):
        from .typed_pyg import read_hetero

        _refuse_options_of_tables(pyg.PLACE, request, "label", "relation", "time")
        _check_run_is_typed(pyg.PLACE, request)
        return read_hetero(graph, request)
    if pyg.is_hypergraph(graph, _wants_hyperedges(request)):
        from .typed_pyg import read_hypergraph

        _refuse_options_of_tables(pyg.PLACE, request, "hyperedges")
        return read_hypergraph(graph, request)
    _refuse_options_of_tables(pyg.PLACE, request, "time")
    return pyg.read_pyg(source, request)


def _check_run_is_typed(place: Place, request: Request) -> None:
    stored = request.stored_encoding
    if stored is not None and not stored.node_types:
        raise FileError(place, f"is no {_form_of(stored)}, which the run was trained on")


# The options that apply to the tables of any typed graph.
_OF_TYPED_TABLES = (
    *("id", "label", "unlabelled", "ignore", "categorical", "group", "keep_first"),
    *("weight", "edge_features", "directed", "merge", "time", "relation", "skip_unknown"),
    *("decimal", "dates"),
)
_OF_GIVEN_TABLES = ("nodes", "features", "ends", "header", "layout")


# The table libraries take long to import, so these functions import what needs them.


def _read_folder(folder: Path, request: Request) -> Dataset:
    from .tu import read_tu
    from .typed_folder import read_typed_folder

    options = request.options
    if _is_tu(folder):
        options.refuse_all_but(["directed", "unlabelled", "features"], folder, "a TU data set")
        return read_tu(folder, request)
    options.refuse_all_but(_OF_TYPED_TABLES, folder, "a table for each type and relation")
    _check_run_is_typed(folder, request)
    return read_typed_folder(folder, request)


def _read_dict(source: Mapping[object, TableSource], request: Request) -> Dataset:
    from .two_sided import PLACE, read_relations

    request.options.refuse_all_but([*_OF_TYPED_TABLES, *_OF_GIVEN_TABLES], PLACE, "relations")
    _check_run_is_typed(PLACE, request)
    return read_relations(source, request)


def _read_tables(source: GraphSource, request: Request) -> Dataset:
    from . import many_graphs, molecules, one_graph, two_sided

    options, stored = request.options, request.stored_encoding
    if stored is not None and not request.with_labels:
        graph, smiles = options.graph or stored.graph, options.smiles or stored.smiles
        options = dataclasses.replace(options, graph=graph, smiles=smiles)
        if stored.node_types:
            is_one_table = len(stored.node_types) == 2 and len(stored.relations) == 1
            if not is_one_table or stored.relations[0].source == stored.relations[0].target:
                problem = "is one table, but the run was trained on a typed graph with several"
                raise FileError(place_of(source, "the data"), problem)
            flags = {"hyperedges": stored.hyperedges, "bipartite": not stored.hyperedges}
            options = dataclasses.replace(options, **flags)  # type: ignore[arg-type]
        request = dataclasses.replace(request, options=options)
    if options.bipartite or options.hyperedges:
        allowed = [*_OF_TYPED_TABLES, *_OF_GIVEN_TABLES, "bipartite", "hyperedges"]
        options.refuse_all_but(allowed, place_of(source, "the table"), "one two-sided graph")
        return two_sided.read_two_sided(source, request)
    if options.smiles:
        allowed = ["smiles", "skip_invalid", "id", "label", "unlabelled", "decimal", "group"]
        options.refuse_all_but(allowed, place_of(source, "the table"), "molecules")
        return molecules.read_molecules(source, options.smiles, request)
    if options.skip_invalid:
        raise ValueError("--skip-invalid needs --smiles")
    if options.graph:
        return many_graphs.read_many_graphs(source, options.graph, request)
    if options.graph_labels is not None:
        raise ValueError("--graph-labels needs --graph")
    return one_graph.read_one_graph(source, request)


# The first that accepts a source reads it. `formats.py` has the formats of tables.
READERS = (
    Reader(_is_pyg, _read_pyg, "arrays"),
    Reader(_is_dict, _read_dict, "tables"),
    Reader(_is_name, _of_arrays(lambda path, _: read_named(str(path))), "arrays"),
    Reader(_is_folder, _read_folder, "tables"),
    Reader(_is_file_with(".npz"), _of_arrays(_read_npz, "hyperedges"), "arrays"),
    Reader(_is_file_with(".mat"), _of_arrays(_read_mat), "mat"),
    Reader(_may_be_a_table, _read_tables, "tables"),
)
