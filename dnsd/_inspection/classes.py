"""The groups by which figures tell nodes apart: the labels' classes, or what stands in for them."""

from __future__ import annotations

import itertools
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from .._data.arrays import Request
from .._data.dataset import Dataset
from .._data.encoding import Encoding
from .._data.load import read_dataset
from .._data.options import GraphSource, as_path
from .._tasks.kind import Query
from .._training.source import read_options

if TYPE_CHECKING:
    from .._training.trained import TrainedModel

LABEL_OPTIONS = ("label", "graph_labels")


class Classes(NamedTuple):
    of_rows: np.ndarray  # the number of each row's class, or -1
    names: list[str]
    title: str  # what they are, for a legend
    note: str | None = None  # where they come from, if that is not plain


def classes_of(
    model: TrainedModel, dataset: Dataset, source: GraphSource, options: Mapping[str, object]
) -> Classes:
    """Those of the data's labels, or of the model's predictions if the data has none.

    Args:
        options: the user's, with which the data set was read, and any `LABEL_OPTIONS`.
    """
    named = [name for name in LABEL_OPTIONS if options.get(name) is not None]
    if model._kind.label_form is None:
        if named:
            raise ValueError(f"a model of links has no classes, so {named[0]} does not apply")
        return Classes(np.full(len(dataset.ids), -1), [], "class")
    try:
        return _of_the_labels(model, _read_labels(model, dataset, source, options))
    except ValueError as error:
        if named:
            raise
        cause = str(error).rstrip(".")
    predicted = model._predict(dataset, Query())[-1].numpy()
    if model._kind.label_form == "classification":
        classes = Classes(predicted.argmax(1), list(map(str, model.classes)), "class")
    else:
        classes = _of_one_label(model, predicted[:, 0], str(model.classes[0]))
    note = f"the figures show what the model predicts, since no labels were found ({cause})"
    return classes._replace(title=f"predicted {classes.title}", note=note)


def _read_labels(
    model: TrainedModel, dataset: Dataset, source: GraphSource, given: Mapping[str, object]
) -> Dataset:
    """The data again, this time with its labels and without a table's features."""
    options = _options_of_the_run(model._encoding, source) | {
        name: value for name, value in given.items() if value is not None and value is not False
    }
    options.pop("features", None)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # the first reading has warned of the same
        request = Request(read_options(model.task, **options), with_features=False)
        labelled = read_dataset(source, request)
    if list(labelled.ids) != list(dataset.ids) or not labelled.is_labelled.any():
        raise ValueError("--label names their column")
    return labelled


def _options_of_the_run(encoding: Encoding, source: GraphSource) -> dict[str, object]:
    """Those with which its labels were read, as far as it has recorded them."""
    options: dict[str, object] = {"directed": encoding.directed}
    if not encoding.node_types:
        names = ("id", "graph", "smiles", "unlabelled")
        return (
            options | {name: getattr(encoding, name) for name in names} | {"label": encoding.labels}
        )
    predicted = encoding.node_types[0]
    if encoding.source != "tables":
        return options | ({"hyperedges": True} if encoding.hyperedges else {})
    place = as_path(source)
    is_one_table = not (isinstance(place, Mapping) or (isinstance(place, Path) and place.is_dir()))
    if is_one_table:
        options["hyperedges" if encoding.hyperedges else "bipartite"] = True
    labels = [f"{predicted.name}.{name}" for name in predicted.encoding.labels or ()]
    return options | {"label": labels, "unlabelled": predicted.encoding.unlabelled}


def _of_the_labels(model: TrainedModel, labelled: Dataset) -> Classes:
    if labelled.y.ndim == 1:
        return Classes(labelled.y, list(map(str, labelled.classes)), "class")
    return _of_one_label(model, labelled.y[:, 0], str(labelled.classes[0]))


def _of_one_label(model: TrainedModel, values: np.ndarray, name: str) -> Classes:
    """Yes and no, or for a regression the quarters of its values. NaN is no label."""
    is_known = ~np.isnan(values)
    if model._kind.label_form == "multilabel" or not is_known.any():
        return Classes(np.where(is_known, values > 0.5, -1), ["no", "yes"], name)
    lowest, *inner, highest = np.quantile(values[is_known], np.linspace(0, 1, 5))
    bounds = [lowest, *np.unique(inner), highest]
    quarters = np.searchsorted(bounds[1:-1], values)
    names = [f"{low:.4g} to {high:.4g}" for low, high in itertools.pairwise(bounds)]
    return Classes(np.where(is_known, quarters, -1), names, name)
