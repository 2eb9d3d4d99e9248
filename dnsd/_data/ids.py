"""Joins ids. They are compared as text, so 007 is not 7; but 7.0 and 7 find each other."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from .cells import Cells, as_whole


def rows_of(cells: Cells, ids: Cells) -> np.ndarray:
    """The index of each cell among the ids, or -1 if it is none of them."""
    if (rows := _rows_of_small_numbers(cells, ids)) is not None:
        return rows
    found = pc.index_in(cells, ids)
    if found.null_count:
        strangers = cells.filter(found.is_null()).unique()
        as_numbers = pc.index_in(as_whole(strangers), as_whole(ids))
        found = pc.coalesce(found, as_numbers.take(pc.index_in(cells, strangers)))
    return np.array(found.fill_null(-1), dtype=np.int64)


def _rows_of_small_numbers(cells: Cells, ids: Cells) -> np.ndarray | None:
    """Small whole numbers index an array, at a fifth of the cost of hashing their text.
    None unless that finds every cell."""
    try:
        for part in (ids, cells):
            part[:20].cast(pa.uint32())  # a long cast is slow to fail, so a few cells go first
        known, asked = np.asarray(ids.cast(pa.uint32())), np.asarray(cells.cast(pa.uint32()))
    except pa.ArrowInvalid:
        return None
    size = int(known.max(initial=0)) + 1
    if size > 4 * len(cells) or asked.max(initial=0) >= size:
        return None
    row_of_number = np.full(size, -1)
    row_of_number[known] = np.arange(len(known))
    rows = row_of_number[asked]
    if (rows < 0).any():
        return None
    # Of equal numbers, only those of one length are the same text.
    id_lengths, cell_lengths = (np.asarray(pc.binary_length(part)) for part in (ids, cells))
    return rows if (id_lengths[rows] == cell_lengths).all() else None


def ids_in_order_of_appearance(sources_then_targets: Cells) -> Cells:
    """The different ids of an edge list, as they appear edge by edge."""
    edge_by_edge = np.arange(len(sources_then_targets)).reshape(2, -1).T.ravel()
    return distinct_ids(sources_then_targets.take(edge_by_edge))


def distinct_ids(cells: Cells) -> Cells:
    """The different ids, as they first appear. If all are whole numbers, 7.0 is 7."""
    words = cells.unique()
    whole = as_whole(words)
    are_all_whole = pc.all(pc.match_substring_regex(whole, r"^-?\d+$")).as_py()
    return whole.unique() if are_all_whole else words
