"""A `Dataset` from arrays, in which nodes and classes are numbers."""

import dataclasses
import hashlib
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch

from .dataset import Dataset, Edges, Labels, Name
from .edges import note_on_direction
from .encoding import Encoding
from .files import FileError, Place, warn
from .label_rules import MOST_CLASSES, infer_form
from .options import ReadOptions, Target
from .repeats import Merging, merged

FEATURES_FROM_AN_ID = 128


class Arrays(NamedTuple):
    """A graph as a reader of arrays has found it."""

    x: torch.Tensor | None
    edges: Edges
    y: np.ndarray | None
    num_nodes: int
    note: str  # on the format, for the summary
    masks: np.ndarray | None = None  # [splits, 3, rows]
    graph_of_node: np.ndarray | None = None  # if whole graphs are predicted
    ids: Sequence[Name] | None = None  # by default the rows' numbers
    categories: list[list[int]] | None = None  # of a Facebook100 file's columns
    has_hyperedges: bool = False  # then its edges go from each node to a hyperedge that it is in


@dataclasses.dataclass(frozen=True)
class Request:
    """What a reader is asked for."""

    options: ReadOptions
    stored_encoding: Encoding | None = None  # a run's, by which the features must be made
    with_labels: bool = True  # False where the data is only predicted
    with_features: bool = True  # False where only a table's labels are wanted

    @property
    def wants_labels(self) -> bool:
        return self.with_labels and not self.options.learns_edges


def dataset_from_arrays(place: Place, arrays: Arrays, request: Request) -> Dataset:
    """Works out the task, symmetrises the edges, and makes up features if there are none."""
    options = request.options
    edges = arrays.edges._replace(ends=arrays.edges.ends.astype(np.int64, order="C"))
    merging = Merging(options.how_to_merge, both_ways=not options.directed)
    edges, of_merging = merged(edges, arrays.num_nodes, merging, place)
    notes = [note_on_direction(options.directed), *of_merging]
    return _with_labels(place, arrays._replace(edges=edges), request, notes)


def nodes_from_arrays(place: Place, arrays: Arrays, request: Request) -> Dataset:
    """One type of a typed graph. It may have no features."""
    x = torch.zeros(arrays.num_nodes, 0) if arrays.x is None else arrays.x
    return _with_labels(place, arrays._replace(x=x, edges=Edges.none()), request, [])


def _with_labels(place: Place, arrays: Arrays, request: Request, notes: list[str]) -> Dataset:
    """The data set of arrays whose edges are ready."""
    options, graph_of_node = request.options, arrays.graph_of_node
    rows = arrays.num_nodes if graph_of_node is None else int(graph_of_node.max()) + 1
    ids = arrays.ids or range(rows)
    labels, reason = Labels.none(rows, options.target), ""
    if request.wants_labels and arrays.y is not None:
        labels, reason = _labels(place, arrays.y, options)
    notes = [note for note in (arrays.note, reason, *notes) if note]

    x = arrays.x
    if x is None:
        node_ids = ids if graph_of_node is None else range(arrays.num_nodes)
        block, note = stand_in_features(node_ids, options.learns_edges)
        x = torch.from_numpy(block)
        notes.append(note)

    encoding = Encoding(
        source="arrays" if arrays.categories is None else "mat",
        directed=options.directed,
        task=labels.target.task,
        whole_graphs=graph_of_node is not None,
        categories=arrays.categories,
        has_weights=arrays.edges.weight is not None,
        merge=options.merge,
    )
    return Dataset(
        x,
        arrays.edges,
        labels.y,
        labels.names,
        ids,
        encoding,
        notes,
        masks=None if options.learns_edges else arrays.masks,
        graph_of_node=graph_of_node,
        own_ids=ids,
    )


def stand_in_features(ids: Sequence[Name], must_differ: bool) -> tuple[np.ndarray, str]:
    """Features for nodes that have none, and a note on them.

    With one constant, alike places in a graph look the same. So where edges are learned, the
    nodes' features `must_differ`, and each node gets random signs that follow from its id.
    """
    if not must_differ:
        return np.ones((len(ids), 1), dtype=np.float32), "no features, so one constant"
    size = FEATURES_FROM_AN_ID // 8
    digests = b"".join(hashlib.sha256(str(node).encode()).digest()[:size] for node in ids)
    bits = np.unpackbits(np.frombuffer(digests, np.uint8)).reshape(-1, FEATURES_FROM_AN_ID)
    signs = 2 * bits.astype(np.float32) - 1
    return signs, f"no features, so {FEATURES_FROM_AN_ID} made from each id"


def _labels(place: Place, given: np.ndarray, options: ReadOptions) -> tuple[Labels, str]:
    """The labels, and a note on their task if that was inferred."""
    y = given.reshape(len(given), -1).astype(np.float64)
    for name in options.unlabelled:
        try:
            y[y == float(name)] = np.nan
        except ValueError as error:
            raise FileError(place, f"has numbers for labels, not --unlabelled {name}") from error
    present = y[~np.isnan(y)]
    if np.isinf(present).any():
        raise FileError(place, "has an infinite label")

    target, reason = options.target, ""
    if target is None:
        form, reason = infer_form(place, np.unique(present), len(present), y.shape[1])
        target = Target.of_labels(form)
    if target.labels == "classification":
        return _classes(place, y, target), ""
    if target.labels == "multilabel" and not np.isin(present, (0, 1)).all():
        raise FileError(place, "has labels other than 0 and 1, so it is no multilabel task")
    names = ["y"] if y.shape[1] == 1 else [f"y{k}" for k in range(y.shape[1])]
    return Labels(y, names, target), f"label y{reason}" if reason else ""


def _classes(place: Place, y: np.ndarray, target: Target) -> Labels:
    """Classes count from 0. A negative number means that a row has no label."""
    present = y[~np.isnan(y)]
    if y.shape[1] > 1 or (present % 1 != 0).any():
        raise FileError(place, "does not have one whole number for each label, as classes are")
    highest = int(present.max(initial=-1))
    if highest >= MOST_CLASSES:
        raise FileError(place, f"has the label {highest:,}; the limit is {MOST_CLASSES:,} classes")
    negative = np.unique(present[present < 0])
    if len(negative) > 1:
        problem = f"has {len(negative)} different negative labels, which all count as no label"
        warn(place, f"{problem}; number the classes from 0, or pass --task regression")
    classes = np.fmax(y[:, 0], -1).astype(np.int64)
    return Labels(classes, list(range(highest + 1)), target)
