"""Makes edges go both ways."""

import numpy as np
import torch

from .dataset import Edges
from .files import Place, warn

# An edge value has cancelled out if less than this share of its variance is left.
CANCELLED = 0.01


def note_on_direction(is_directed: bool) -> str:
    """Says for the summary which way the messages go."""
    return "edges go one way" if is_directed else "edges go both ways"


def symmetrised(ends: np.ndarray, num_nodes: int) -> np.ndarray:
    """Each of the edges [2, E] in both directions, once, sorted."""
    keys, bits = _keys_both_ways(ends, num_nodes)
    keys.sort()
    is_new = np.ones(len(keys), dtype=bool)
    is_new[1:] = keys[1:] != keys[:-1]
    return _ends_of(keys[is_new], bits)


def undirected(edges: Edges, num_nodes: int, place: Place) -> Edges:
    """`symmetrised`, with the mean weight and features of the edges that become one.

    Only that mean needs PyG's `to_undirected`, which takes four times as long as a sort.
    """
    if edges.weight is None and edges.attr is None:
        return Edges(symmetrised(edges.ends, num_nodes))
    keys, bits = _keys_both_ways(edges.ends, num_nodes)
    order = keys.argsort()
    keys = keys[order]
    if (keys[1:] != keys[:-1]).all():
        order %= max(edges.num_edges, 1)
        values = (None if part is None else part[order] for part in (edges.weight, edges.attr))
        return Edges(_ends_of(keys, bits), *values)
    merged = _merged(edges, num_nodes)
    for what, before, after in [
        ("weights", edges.weight, merged.weight),
        ("features", edges.attr, merged.attr),
    ]:
        if before is not None and after is not None and _cancels(before, after):
            problem = f"some edge {what} cancel out in the mean of an edge and its reverse"
            warn(place, f"{problem}; --directed keeps each direction's own")
    return merged


def _keys_both_ways(ends: np.ndarray, num_nodes: int) -> tuple[np.ndarray, int]:
    """A number for each edge and then for each reverse, with the target in its lowest `bits`."""
    bits = int(num_nodes).bit_length()
    keys = np.left_shift(ends, bits, dtype=np.int64, order="C")
    keys |= ends[::-1].astype(np.int64, copy=False)
    return keys.ravel(), bits


def _ends_of(keys: np.ndarray, bits: int) -> np.ndarray:
    ends = np.empty((2, len(keys)), dtype=np.int64)
    np.right_shift(keys, bits, out=ends[0])
    np.bitwise_and(keys, 2**bits - 1, out=ends[1])
    return ends


def _merged(edges: Edges, num_nodes: int) -> Edges:
    from torch_geometric.utils import to_undirected

    given = [torch.from_numpy(part) for part in (edges.weight, edges.attr) if part is not None]
    ends, means = to_undirected(torch.from_numpy(edges.ends), given, num_nodes, reduce="mean")
    weight = None if edges.weight is None else means[0].numpy()
    attr = None if edges.attr is None else means[-1].numpy()
    return Edges(ends.numpy(), weight, attr)


def _cancels(before: np.ndarray, after: np.ndarray) -> bool:
    variance_before = before.var(0, dtype=np.float64)
    return bool((after.var(0, dtype=np.float64) < CANCELLED * variance_before).any())
