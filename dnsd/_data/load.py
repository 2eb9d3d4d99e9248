"""`load_graph`: picks the reader."""

import dataclasses
from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from typing import Any

from .._checks import check_choice, check_options, suggestion
from .dataset import Dataset
from .facebook import read_mat
from .files import FileError
from .named import NAMES, dataset_name, read_named
from .npz import read_npz
from .tables import Reading, read_tables

Location = str | PathLike[str]


def load_graph(
    path: Location,
    *,
    nodes: Location | None = None,
    id: str | int | None = None,
    label: str | int | None = None,
    ignore: str | int | Sequence[str | int] = (),
    features: Location | None = None,
    directed: bool = False,
    split: int = 0,
    skip_unknown: bool = False,
    keep_first: bool = False,
    decimal: str | None = None,
) -> Any:
    """Reads a graph as a `torch_geometric.data.Data`. docs/files.md describes the formats.

    The result has `x` (a sparse CSR tensor where that saves much memory), `edge_index`, `y` (-1
    for no label), `train_mask`, `val_mask` and `test_mask`; and `node_ids` and `classes`, which
    give the file's names for each node and class.

    Args:
        path: an `.npz`, a Facebook100 `.mat`, the name of a PyG data set, or an edge list.
        nodes: the table of nodes that goes with an edge list.
        id: its column of ids, by name or by number from 1. By default `id`, or else the first.
        label: its column of labels. By default `label`, `class`, `target` or `y`.
        ignore: columns that are not features.
        features: more features: a JSON of id to feature numbers, an `.npy` or a sparse `.npz`.
        directed: keep the edges as given, in place of symmetrising them and dropping repeats.
        split: which of the file's splits, or of ten stratified 60/20/20 ones if it has none.
        skip_unknown: drop edges to ids that are not in the table, in place of an error.
        keep_first: where an id has rows that differ, keep the first, in place of an error.
        decimal: `"."` or `","`, where the table leaves it open.
    """
    how = parse_reading(
        nodes=nodes,
        id=id,
        label=label,
        ignore=ignore,
        features=features,
        directed=directed,
        skip_unknown=skip_unknown,
        keep_first=keep_first,
        decimal=decimal,
    )
    return read_dataset(path, how).data(split)


def parse_reading(**given: Any) -> Reading:
    check_options("load_graph", given, [field.name for field in dataclasses.fields(Reading)])
    check_choice("decimal", given.get("decimal"), (None, ".", ","))
    for name, convert in (("nodes", Path), ("features", Path), ("id", str), ("label", str)):
        if given.get(name) is not None:
            given[name] = convert(given[name])
    ignore = given.get("ignore") or ()
    given["ignore"] = tuple(map(str, [ignore] if isinstance(ignore, (str, int)) else ignore))
    return Reading(**given)


def read_dataset(location: Location, how: Reading, known: dict[str, Any] | None = None) -> Dataset:
    """`known` is the encoding of the graph that a model was trained on."""
    path = Path(location)
    name = None if path.is_file() else dataset_name(str(location))
    if name is None and not path.exists():
        raise FileError(path, f"No such file or data set.{suggestion(location, NAMES)}")
    source = (
        "arrays" if name else {".npz": "arrays", ".mat": "mat"}.get(path.suffix.lower(), "tables")
    )
    if known and known["source"] != source:
        raise FileError(
            path, f"is not the kind of file that the run was trained on ({known['source']})"
        )
    if source == "tables":
        if how.nodes is None and (how.id or how.label or how.ignore):
            raise ValueError("--id, --label and --ignore name columns of --nodes, which is missing")
        return read_tables(path, how, known)

    if how != Reading(directed=how.directed):
        raise FileError(path, "holds a whole graph, so the options for tables do not apply")
    directed = known["directed"] if known else how.directed
    if name:
        return read_named(name, directed)
    return read_mat(path, directed, known) if source == "mat" else read_npz(path, directed)
