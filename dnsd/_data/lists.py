"""A list of numbers for each node: the values of its features, or which features it has."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch
from scipy import sparse

from .cells import missing
from .column import Column, Kind
from .encoding import ListLayout
from .feature_matrix import Block
from .files import FileError, Place, warn
from .table import Table

MOST_COLUMNS = 2**24
NO_LIST = -1
_ITEM = r"-?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?"
LIST_PATTERN = rf"^[\[({{]?\s*({_ITEM}([,;\s]+{_ITEM})*)?[,\s]*[\])}}]?$"


class Lists(NamedTuple):
    flat: np.ndarray  # all their numbers, end to end
    lengths: np.ndarray  # for each node; `NO_LIST` if it has none
    look_like_values: bool  # they were floats or tensors, or written with a point


def check_width(place: Place, width: int) -> None:
    if width > MOST_COLUMNS:
        raise FileError(place, f"has {width:,} feature columns; the limit is {MOST_COLUMNS:,}")


def lists_in(table: Table, position: int) -> Lists:
    """The lists in a column, which may be typed or written."""
    column = table.columns[position]
    lists = typed_lists(column) if column.kind is Kind.LIST else None
    return _written_lists(table, position) if lists is None else lists


def typed_lists(column: Column) -> Lists | None:
    """The cells of a column of the kind `LIST`; None if they hold anything but numbers."""
    values = column.own_values
    assert values is not None
    is_given = np.array(values.notna())
    given = list(values[is_given])
    arrays = [_as_array(value) for value in given]
    if any(array.size and array.dtype.kind not in "biuf" for array in arrays):
        return None
    lengths = np.full(len(values), NO_LIST)
    lengths[is_given] = [array.size for array in arrays]
    has_floats = any(array.size and array.dtype.kind == "f" for array in arrays)
    has_tensors = any(map(torch.is_tensor, given))
    return Lists(np.concatenate([np.empty(0), *arrays]), lengths, has_floats or has_tensors)


def _as_array(value: Iterable[object]) -> np.ndarray:
    if isinstance(value, torch.Tensor):
        return value.detach().cpu().to_dense().flatten().double().numpy()
    try:
        return np.array(list(value)).ravel()
    except (TypeError, ValueError):  # its items are of several kinds or lengths
        return np.array([None])


def _written_lists(table: Table, position: int) -> Lists:
    cells = table.text(position)
    is_empty = missing(cells)
    fits = np.array(pc.match_substring_regex(cells, LIST_PATTERN))
    table.refuse(~fits & ~is_empty, "is not a list of numbers", position)
    bare = pc.ascii_trim(cells.filter(~is_empty), "[](){}, \t\r\n")
    for separator in ",;":
        bare = pc.replace_substring(bare, separator, " ")
    has_items = np.array(pc.not_equal(bare, ""))
    items = pc.ascii_split_whitespace(bare.filter(has_items))

    given_lengths = np.zeros(len(bare), dtype=np.int64)
    given_lengths[has_items] = np.array(pc.list_value_length(items))
    lengths = np.full(len(cells), NO_LIST)
    lengths[~is_empty] = given_lengths
    has_a_point = bool(pc.any(pc.match_substring(bare, ".")).as_py())
    return Lists(np.array(pc.list_flatten(items).cast(pa.float64())), lengths, has_a_point)


def encode_lists(
    place: Place, lists: Lists, stored: ListLayout | None, counts: Counter[str]
) -> tuple[Block, ListLayout]:
    """The features, in the `stored` layout if there is one. A node without a list gets zeros."""
    counts["nodes without extra features"] += int((lists.lengths == NO_LIST).sum())
    if not (np.abs(lists.flat) < np.finfo(np.float32).max).all():
        raise FileError(place, "has NaN or infinity")
    layout = stored or _inferred_layout(place, lists)
    if layout.kind == "values":
        return _as_values(place, lists, layout.width), layout
    return _as_indices(place, lists, layout.width, counts), layout


def _can_be_indices(lists: Lists) -> bool:
    return bool(((lists.flat % 1 == 0) & (lists.flat >= 0)).all())


def _inferred_layout(place: Place, lists: Lists) -> ListLayout:
    lengths = lists.lengths[lists.lengths != NO_LIST]
    have_one_length = len(set(lengths.tolist())) == 1
    are_values = not _can_be_indices(lists)
    if have_one_length and len(lists.flat):
        has_a_repeat = (np.diff(np.sort(lists.flat.reshape(len(lengths), -1))) == 0).any()
        are_values = are_values or lists.look_like_values or bool(has_a_repeat)
    if are_values:
        return ListLayout("values", int(lengths.max()))
    if have_one_length:
        advice = "if they are the values themselves, write one with a point, as 20.0"
        warn(place, f"its lists are read as the numbers of each node's features; {advice}")
    return ListLayout("indices", int(lists.flat.max(initial=-1)) + 1)


def _as_values(place: Place, lists: Lists, width: int) -> np.ndarray:
    is_given = lists.lengths != NO_LIST
    if (lists.lengths[is_given] != width).any():
        raise FileError(place, f"has lists of values, but not all of the length {width}")
    block = np.zeros((len(is_given), width), dtype=np.float32)
    block[is_given] = lists.flat.reshape(-1, width)
    return block


def _as_indices(place: Place, lists: Lists, width: int, counts: Counter[str]) -> sparse.csr_matrix:
    if not _can_be_indices(lists):
        raise FileError(place, "must list the numbers of each node's features, as in the run")
    check_width(place, width)
    size = len(lists.lengths)
    nodes = np.repeat(np.arange(size), np.maximum(lists.lengths, 0))
    is_known = lists.flat < width
    counts["unseen extra features"] += int((~is_known).sum())
    positions = nodes[is_known], lists.flat[is_known].astype(np.int64)
    # As truth values, an index that is listed twice still gives 1.
    return sparse.csr_matrix((np.ones(is_known.sum(), dtype=bool), positions), (size, width))
