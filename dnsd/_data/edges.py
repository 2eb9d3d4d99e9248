"""Tidying of edge lists, [2, E] in NumPy."""

import numpy as np


def symmetrised(edges: np.ndarray, num_nodes: int) -> np.ndarray:
    """Each edge in both directions, once, sorted."""
    first, second = edges.astype(np.int64, copy=False)
    keys = np.concatenate([first * num_nodes + second, second * num_nodes + first])
    keys.sort()
    is_new = np.ones(len(keys), dtype=bool)
    is_new[1:] = keys[1:] != keys[:-1]
    return np.stack(np.divmod(keys[is_new], max(num_nodes, 1)))
