"""The table of readers, and `read_dataset`, which picks one."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from .._checks import suggestion
from . import pyg
from .arrays import Arrays, Request, dataset_from_arrays
from .dataset import Dataset
from .facebook import read_mat
from .files import FileError, Place, place_of
from .named import NAMES, dataset_name, read_named
from .npz import read_npz
from .options import GraphSource, as_path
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

    dataset = reader.read(opened, request)
    if stored is not None and dataset.has_whole_graphs != stored.whole_graphs:
        trained_on = "whole graphs" if stored.whole_graphs else "one graph"
        raise ValueError(f"the run was trained on {trained_on}, and must predict so too")
    if request.options.split_file is None:
        return dataset
    if request.options.learns_edges:
        place = place_of(request.options.split_file, "splits")
        raise FileError(place, "splits nodes or graphs, but links are split by their edges")
    return with_splits(dataset, request.options.split_file)


def is_tu(path: Path) -> bool:
    """Whether it is a folder in TUDataset's format."""
    return any(path.glob("*_A.txt")) or any(path.glob("raw/*_A.txt"))


def _is_name(source: object) -> bool:
    """A user's own file or TU folder of that name comes first."""
    if not isinstance(source, Path) or source.is_file() or is_tu(source):
        return False
    return dataset_name(str(source)) is not None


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


def _refuse_options_of_tables(place: Place, request: Request) -> None:
    request.options.refuse_all_but(["directed", "unlabelled"], place, "whole graphs, not tables")


def _of_arrays(read: Callable[[Path, Request], Arrays]) -> Callable[[Path, Request], Dataset]:
    def read_dataset(path: Path, request: Request) -> Dataset:
        _refuse_options_of_tables(path, request)
        return dataset_from_arrays(path, read(path, request), request)

    return read_dataset


def _read_mat(path: Path, request: Request) -> Arrays:
    stored = request.stored_encoding
    return read_mat(path, stored.categories if stored else None)


def _read_pyg(source: GraphSource, request: Request) -> Dataset:
    _refuse_options_of_tables(pyg.PLACE, request)
    return pyg.read_pyg(source, request)


# The table libraries take long to import, so the two functions below import what needs them.


def _read_folder(folder: Path, request: Request) -> Dataset:
    from .tu import read_tu

    request.options.refuse_all_but(["directed", "unlabelled", "features"], folder, "a TU data set")
    return read_tu(folder, request)


def _read_tables(source: GraphSource, request: Request) -> Dataset:
    from . import many_graphs, molecules, one_graph

    options, stored = request.options, request.stored_encoding
    if stored is not None and not request.with_labels:
        graph, smiles = options.graph or stored.graph, options.smiles or stored.smiles
        options = dataclasses.replace(options, graph=graph, smiles=smiles)
        request = dataclasses.replace(request, options=options)
    if options.smiles:
        allowed = ["smiles", "skip_invalid", "id", "label", "unlabelled", "decimal"]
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
    Reader(_is_name, _of_arrays(lambda path, _: read_named(str(path))), "arrays"),
    Reader(_is_folder, _read_folder, "tables"),
    Reader(_is_file_with(".npz"), _of_arrays(lambda path, _: read_npz(path)), "arrays"),
    Reader(_is_file_with(".mat"), _of_arrays(_read_mat), "mat"),
    Reader(_may_be_a_table, _read_tables, "tables"),
)
