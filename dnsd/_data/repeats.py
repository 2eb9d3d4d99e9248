"""What becomes of an edge that is listed several times, or also the other way round."""

from typing import NamedTuple

import numpy as np

from .dataset import Edges
from .edges import undirected
from .files import Place, warn


class Merging(NamedTuple):
    """
    Attributes:
        how: `"mean"`, `"sum"` or `"count"`. None leaves the repeats as they are.
        both_ways: an edge repeats its reverse too, and the result has both directions.
        origins: for each edge feature, what standardising it has subtracted, in its new unit; NaN
            for one that has no sum, as a date. None stands for zeros.
    """

    how: str | None
    both_ways: bool
    origins: np.ndarray | None = None


def merged(edges: Edges, num_nodes: int, merging: Merging, place: Place) -> tuple[Edges, list[str]]:
    """The edges with their repeats merged, and notes on that for the summary.

    Where edges have times, an edge stays once for each time at which its values changed, with the
    values up to then. So no later repeat shows in an earlier edge.
    """
    if merging.how is None:
        return edges, []
    if merging.how == "count" and edges.weight is not None:
        warn(place, "with --merge count an edge's weight is its count, so its own is not used")
    is_doubled = merging.both_ways and _is_listed_both_ways(edges, num_nodes)
    one_way = edges.ends[0] <= edges.ends[1] if is_doubled else slice(None)
    if merging.both_ways and merging.how == "mean" and edges.time is None:
        result = undirected(edges, num_nodes, place)
        repeats = len(edges.ends[0, one_way]) - (result.num_edges + int(result.is_loop.sum())) // 2
    else:
        result, repeats = _running_totals(edges.only(one_way), num_nodes, merging)
        if merging.both_ways:
            result = _with_reverses(result)
    notes = _note_on(repeats, edges, merging)
    if is_doubled and merging.how != "mean":
        notes.append("each edge is listed both ways, which is no repeat")
    return result, notes


def _note_on(repeats: int, given: Edges, merging: Merging) -> list[str]:
    if not repeats and merging.how == "mean":
        return []
    edges = f"{repeats:,} repeated edge{'s' * (repeats != 1)}"
    has_values = given.weight is not None or given.attr is not None
    if merging.how == "mean" and has_values:
        return [f"{edges} merged into the mean of their values (see --merge)"]
    if merging.how == "mean":
        return [f"{edges} dropped (see --merge)"]
    if merging.how == "sum" and has_values:
        return [f"{edges} merged into the sum of their values"]
    return [f"{edges} merged, and each edge's count is its weight"]


def _is_listed_both_ways(edges: Edges, num_nodes: int) -> bool:
    """Whether the list stores an undirected graph, in which each reverse is the same edge again."""
    sources, targets = edges.ends
    if not 0 < np.count_nonzero(sources < targets) == np.count_nonzero(sources > targets):
        return False
    keys = sources * num_nodes + targets, targets * num_nodes + sources
    if not np.array_equal(np.sort(keys[0]), np.sort(keys[1])):
        return False
    given = [part for part in (edges.weight, edges.attr, edges.time) if part is not None]
    if not given:
        return True
    values = np.column_stack(given)
    forward, backward = (values[np.lexsort([*values.T, each])] for each in keys)
    return np.array_equal(forward, backward)


def _running_totals(edges: Edges, num_nodes: int, merging: Merging) -> tuple[Edges, int]:
    """The merged edges, in one direction, and the number of repeats."""
    if merging.both_ways:
        edges = edges._replace(ends=np.sort(edges.ends, axis=0))
    keys = edges.ends[0] * num_nodes + edges.ends[1]
    order = keys.argsort(kind="stable") if edges.time is None else np.lexsort([edges.since, keys])
    edges, keys = edges.only(order), keys[order]
    is_first = np.diff(keys, prepend=-1) != 0
    is_last = np.roll(is_first, -1)
    positions = np.arange(len(keys))
    counts = positions - np.maximum.accumulate(positions * is_first) + 1

    weight, attr = edges.weight, edges.attr
    if merging.how == "count" or (merging.how == "sum" and weight is None and attr is None):
        weight = counts.astype(np.float32)
    elif weight is not None:
        sums = _running_sums(weight[:, None], keys)[:, 0]
        weight = (sums if merging.how == "sum" else sums / counts).astype(np.float32)
    if attr is not None:
        attr = _merged_features(_running_sums(attr, keys), counts[:, None], merging)
    totals, repeats = edges._replace(weight=weight, attr=attr), int((~is_first).sum())

    if edges.time is None:
        return totals.only(is_last), repeats
    if weight is None and attr is None:
        return totals.only(is_first), repeats
    until = np.where(is_last, np.inf, np.roll(edges.since, -1))
    totals = totals._replace(time=np.column_stack([edges.since, until]))
    return totals.only(edges.since < until), repeats


def _running_sums(values: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """Each row plus the earlier rows with its key, in float64."""
    import pandas as pd

    return np.asarray(pd.DataFrame(values.astype(np.float64)).groupby(keys, sort=False).cumsum())


def _merged_features(sums: np.ndarray, counts: np.ndarray, merging: Merging) -> np.ndarray:
    """A sum is that of the numbers as they were written, standardised as a single one is."""
    values = sums / counts
    if merging.how == "sum":
        origins = 0.0 if merging.origins is None else merging.origins
        values = np.where(np.isnan(origins), values, sums + (counts - 1) * origins)
    return np.asarray(values, dtype=np.float32)


def _with_reverses(edges: Edges) -> Edges:
    reverses = edges.only(~edges.is_loop)
    return Edges.joined([edges, reverses._replace(ends=reverses.ends[::-1])])
