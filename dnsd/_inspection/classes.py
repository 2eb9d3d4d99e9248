"""The groups by which figures tell nodes apart: the labels' classes, or what stands in for them."""

from __future__ import annotations

import contextlib
import functools
import itertools
import warnings
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pandas as pd

from .._data.arrays import Request
from .._data.dataset import Dataset
from .._data.encoding import Encoding
from .._data.files import listed
from .._data.load import read_dataset
from .._data.options import GraphSource, LabelForm, as_path
from .._tasks.kind import Query
from .._training.source import read_options

if TYPE_CHECKING:
    from .._training.trained import TrainedModel

MOST_GROUPS = 10  # a column with more different numbers is cut into quarters


class Classes(NamedTuple):
    of_rows: np.ndarray  # the number of each row's class, or -1
    names: list[str]
    title: str  # what they are, for a legend
    note: str | None = None  # where they come from, if that is not plain


def classes_of(
    model: TrainedModel, dataset: Dataset, source: GraphSource, options: Mapping[str, object]
) -> Classes:
    """Those of the column that the user names, or else of the run's labels, or else of the model's
    predictions.

    Args:
        options: the user's, with which the data set was read, and `label` and `graph_labels`.
    """
    read = functools.partial(_read_labels, model._encoding, dataset, source, options)
    if options["label"] is not None:
        return _of_a_column(read, str(options["label"]), max(MOST_GROUPS, len(model.classes)))
    form = model._kind.label_form
    if form is None and options["graph_labels"] is None:
        return Classes(np.full(len(dataset.ids), -1), [], "class")
    try:
        labelled = read(model.task)
    except ValueError as error:
        if options["graph_labels"] is not None:
            raise
        return _of_the_predictions(model, dataset, cause=str(error).rstrip("."))
    if form != "classification":
        return _of_one_label(form, labelled.y[:, 0], str(labelled.classes[0]))
    names, known = list(map(str, labelled.classes)), set(map(str, model.classes))
    unseen = listed("the run never saw the classes", [name for name in names if name not in known])
    return Classes(labelled.y, names, "class", *unseen)


def classes_of_nodes(classes: Classes, dataset: Dataset) -> np.ndarray:
    """The class of each of the graph's nodes, or -1. A hyperedge has its members' commonest."""
    of_nodes = np.full(dataset.num_nodes, -1)
    if not dataset.has_whole_graphs:
        of_nodes[: len(classes.of_rows)] = classes.of_rows
    if dataset.encoding.hyperedges and classes.names:
        members, hyperedges = dataset.edges.ends[:, dataset.is_of_relation(0)]
        votes = pd.DataFrame({"hyperedge": hyperedges, "class": of_nodes[members]})
        ranked = votes[votes["class"] >= 0].value_counts().reset_index()
        commonest = ranked.drop_duplicates("hyperedge")
        of_nodes[commonest["hyperedge"]] = commonest["class"]
    return of_nodes


def _of_a_column(read: Callable[[str], Dataset], name: str, most_groups: int) -> Classes:
    """Quarters if it has more different numbers than that, and otherwise its own values."""
    with contextlib.suppress(ValueError):  # it may hold words
        values = read("regression").y[:, 0]
        if len(np.unique(values[~np.isnan(values)])) > most_groups:
            return _of_one_label("regression", values, name)
    labelled = read("classification")
    return Classes(labelled.y, list(map(str, labelled.classes)), name)


def _of_the_predictions(model: TrainedModel, dataset: Dataset, cause: str) -> Classes:
    predicted, form = model._predict(dataset, Query())[-1].numpy(), model._kind.label_form
    if form == "classification":
        classes = Classes(predicted.argmax(1), list(map(str, model.classes)), "class")
    else:
        classes = _of_one_label(form, predicted[:, 0], str(model.classes[0]))
    note = f"the figures show what the model predicts, since no labels were found ({cause})"
    return classes._replace(title=f"predicted {classes.title}", note=note)


def _read_labels(
    encoding: Encoding,
    dataset: Dataset,
    source: GraphSource,
    given: Mapping[str, object],
    task: str,
) -> Dataset:
    """The data again, this time with the labels of such a task and without a table's features."""
    options = _options_of_the_run(encoding, source)
    if given["label"] is not None:
        options.pop("unlabelled", None)  # that was of the run's own column
    options |= {name: v for name, v in given.items() if v is not None and name != "features"}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # the first reading has warned of the same
        labelled = read_dataset(source, Request(read_options(task, **options), with_features=False))
    if list(labelled.ids) != list(dataset.ids):
        raise ValueError("the label must have one value for each node or graph that is predicted")
    if not labelled.is_labelled.any():
        raise ValueError("the label's column is empty or missing; --label names another")
    return labelled


def _options_of_the_run(encoding: Encoding, source: GraphSource) -> dict[str, object]:
    """Those with which its labels were read, as far as it has recorded them."""
    options: dict[str, object] = {"directed": encoding.directed}
    if not encoding.node_types:
        names = ("id", "graph", "smiles", "unlabelled")
        options |= {name: getattr(encoding, name) for name in names}
        return options | {"label": encoding.labels}
    predicted = encoding.node_types[0]
    if encoding.source != "tables":
        return options | ({"hyperedges": True} if encoding.hyperedges else {})
    place = as_path(source)
    is_one_table = not (isinstance(place, Mapping) or (isinstance(place, Path) and place.is_dir()))
    if is_one_table:
        options["hyperedges" if encoding.hyperedges else "bipartite"] = True
    labels = [f"{predicted.name}.{name}" for name in predicted.encoding.labels or ()]
    return options | {"label": labels, "unlabelled": predicted.encoding.unlabelled}


def _of_one_label(form: LabelForm | None, values: np.ndarray, name: str) -> Classes:
    """Yes and no, or for a regression the quarters of its values. NaN is no label."""
    is_known = ~np.isnan(values)
    if form == "multilabel" or not is_known.any():
        return Classes(np.where(is_known, values > 0.5, -1), ["no", "yes"], name)
    bounds = np.unique(np.quantile(values[is_known], np.linspace(0, 1, 5)))
    texts = _told_apart(bounds)
    names = [f"{low} to {high}" for low, high in itertools.pairwise(texts)] or texts
    return Classes(np.where(is_known, np.searchsorted(bounds[1:-1], values), -1), names, name)


def _told_apart(numbers: np.ndarray) -> list[str]:
    """Different numbers, with three digits or as many more as they need to look different."""
    for digits in range(3, 18):
        rounded = (float(f"{number:.{digits}g}") for number in numbers)
        texts = [f"{number:,.15g}" for number in rounded]  # as 22,100 and not 2.21e+04
        if len(set(texts)) == len(texts):
            break
    return texts
