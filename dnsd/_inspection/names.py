"""The user's own names for a data set's nodes and features."""

import bisect
import itertools
from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

import numpy as np
import pandas as pd

from .._data.cells import as_cells
from .._data.dataset import Dataset, Name
from .._data.encoding import CategoryColumn, Encoding, ListColumn
from .._data.facebook import LABEL_COLUMN
from .._data.frames import own_ids
from .._data.ids import rows_of

OwnIds: TypeAlias = "pd.Series | Sequence[object] | None"


class _Span(NamedTuple):
    """Some features that lie side by side."""

    name: str
    width: int
    are_numbered: bool = False  # otherwise they are one column's, such as its categories


def node_ids(dataset: Dataset) -> pd.Series:
    """Each node's id. Where the nodes of whole graphs have none, it is its place in its graph."""
    if dataset.types is not None:
        of_types = map(own_ids, dataset.types.ids, dataset.types.own_ids)
        return pd.concat(of_types, ignore_index=True)
    if dataset.graph_of_node is None:
        return own_ids(dataset.ids, dataset.own_ids)
    if dataset.node_ids is not None:
        return own_ids(dataset.node_ids, None)
    graphs = pd.Series(dataset.graph_of_node)
    return graphs.groupby(graphs).cumcount()


def position_of(wanted: object, ids: Sequence[Name], own: OwnIds, what: str) -> int:
    """Where a user's id is among those of some nodes or graphs."""
    if hasattr(wanted, "shape"):  # it is NumPy's or torch's
        if wanted.shape != ():
            raise ValueError(f"one {what} is explained at a time, so its id cannot be {wanted!r}")
        wanted = wanted.item()  # type: ignore[attr-defined]
    if own is not None and wanted in list(own):
        return list(own).index(wanted)
    texts = list(map(str, ids))
    (position,) = rows_of(as_cells([str(wanted)]), as_cells(texts))
    if position < 0:
        examples = ", ".join(map(repr, texts[:3]))
        raise ValueError(f"no {what} has the id {wanted!r}; the first ids are {examples}")
    return int(position)


def feature_names(dataset: Dataset, columns: np.ndarray) -> list[str]:
    """The name of each of those columns of x. All of a category's have the name of its column."""
    spans = _spans(dataset)
    starts = [0, *itertools.accumulate(span.width for span in spans)]

    def name_of(column: int) -> str:
        number = bisect.bisect_right(starts, column) - 1
        span = spans[number]
        return f"{span.name}[{column - starts[number]}]" if span.are_numbered else span.name

    names = {column: name_of(column) for column in np.unique(columns).tolist()}
    return [names[column] for column in columns.tolist()]


def type_markers(dataset: Dataset) -> np.ndarray:
    """The columns of a typed graph's x that only say which type a node has."""
    widths = [each.width + 1 for each in dataset.encoding.node_types]
    return np.cumsum(widths, dtype=np.int64) - 1


def _spans(dataset: Dataset) -> list[_Span]:
    if not dataset.encoding.node_types:
        return _spans_of(dataset.encoding, dataset.num_features)
    return [
        span._replace(name=f"{each.name}.{span.name}")
        for each in dataset.encoding.node_types
        for span in (*_spans_of(each.encoding, each.width), _Span("type", 1))
    ]


def _spans_of(encoding: Encoding, width: int) -> list[_Span]:
    """Those of one type's features, of which there are that many."""
    if encoding.one_hot_ids is not None:
        return [_Span("id", width)]
    if encoding.categories is not None:  # it is of a Facebook100 file
        columns = (k for k in itertools.count() if k != LABEL_COLUMN)
        named = zip(columns, encoding.categories, strict=False)
        return [_Span(f"local_info[{k}]", len(categories)) for k, categories in named]
    if encoding.source != "tables":
        return [_Span("x", width, are_numbered=True)]

    spans = []
    for column in encoding.columns:
        if isinstance(column, ListColumn):
            spans.append(_Span(column.name, column.width, are_numbered=True))
        elif isinstance(column, CategoryColumn):
            spans.append(_Span(column.name, len(column.categories)))
        else:
            spans.append(_Span(column.name, 1))
    if encoding.extra is not None:
        spans.append(_Span("features", encoding.extra.width, are_numbered=True))
    if not any(span.width for span in spans):  # the reader made some up, from a constant or the id
        return [_Span("id", width)]
    return spans
