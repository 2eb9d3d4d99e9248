"""`load_graph`: the readers, for those who train by themselves."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from .._data.arrays import Request
from .._data.load import read_dataset
from .._data.options import (
    OPTIONS,
    ArraySource,
    ColumnName,
    ColumnNames,
    GraphSource,
    SplitSource,
    TableSource,
)
from .source import read_options

if TYPE_CHECKING:
    from torch_geometric.data import Data, HeteroData


def load_graph(
    path: GraphSource,
    *,
    nodes: TableSource | Mapping[str, TableSource] | None = None,
    id: ColumnName | None = None,
    label: ColumnNames | None = None,
    ignore: ColumnNames = (),
    categorical: ColumnNames = (),
    features: ArraySource | Mapping[str, ArraySource] | None = None,
    directed: bool = False,
    split: int = 0,
    skip_unknown: bool = False,
    keep_first: bool = False,
    decimal: str | None = None,
    dates: str | None = None,
    unlabelled: ColumnNames = (),
    weight: ColumnName | None = None,
    edge_features: ColumnNames = (),
    ends: Sequence[ColumnName] = (),
    header: bool | None = None,
    layout: str | None = None,
    task: str | None = None,
    splits: SplitSource | None = None,
    group: ColumnName | None = None,
    merge: str | None = None,
    bipartite: bool = False,
    hyperedges: bool = False,
    relation: str | tuple[str, str, str] | None = None,
) -> Data | HeteroData:
    """Reads a graph as a `torch_geometric.data.Data`. docs/files.md describes the formats.

    The result has `x` (a sparse CSR tensor where that saves much memory), `edge_index`, `y` (-1
    for no label), `train_mask`, `val_mask` and `test_mask`; and `node_ids` and `classes`, which
    give the file's names for each node and class.

    A typed graph (docs/typed.md) comes as a `HeteroData` with those for each type, and with each
    relation's reverse as `rev_NAME`. A hypergraph has `hyperedge_index` in place of `edge_index`.

    Args:
        path: an `.npz`, a Facebook100 `.mat`, the name of a PyG data set, an edge list, or a
            Matrix Market, GraphML, GML or GEXF file. Here and for `nodes`, a DataFrame, a
            NetworkX graph or a SciPy matrix may stand in for a file.
        nodes: the table of nodes that goes with an edge list.
        id: its column of ids, by name or by number from 1 or back from -1.
            By default `id`, or else the first.
        label: its column of labels. By default `label`, `class`, `target` or `y`.
        ignore: columns that are not features.
        categorical: columns that are categories, although they hold numbers or dates.
        features: more features: a JSON of id to feature numbers, an `.npy` or a sparse `.npz`.
        directed: keep the edges as given, in place of symmetrising them and dropping repeats.
        split: which of the file's splits, or of ten stratified 60/20/20 ones if it has none.
        skip_unknown: drop edges to ids that are not in the table, in place of an error.
        keep_first: where an id has rows that differ, keep the first, in place of an error.
        decimal: `"."` or `","`, where a file leaves it open. With this or `dates`, a DataFrame's
            columns of text are read as a file's are.
        dates: `"dmy"` or `"mdy"`, likewise.
        unlabelled: labels that mean "no label".
        weight: the edges' column of weights, for `edge_weight`.
        edge_features: their columns for `edge_attr`, which are encoded as the nodes' are.
        ends: their columns of sources and of targets.
        header: whether the edge list has one, where its first line could be an edge.
        layout: `"list"` for an edge in each row, `"columns"` for one in each column, or
            `"matrix"` for an adjacency matrix, where the file could be either.
        task: by default it follows from the labels. For `"regression"` and `"multilabel"`, `y` is
            [N, labels] with NaN for an empty cell, and `classes` names its columns.
        splits: the nodes in each part, as for `fit`.
        group: as for `fit`, and so are `merge`, `bipartite`, `hyperedges` and `relation`.
    """
    given = {name: value for name, value in locals().items() if name in OPTIONS}
    options = read_options(task, **given, split_file=splits)
    dataset = read_dataset(path, Request(options))
    if dataset.types is None:
        return dataset.to_pyg(split)
    from .._data.typed_pyg import as_pyg

    return as_pyg(dataset, split)
