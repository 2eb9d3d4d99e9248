"""The `.npz` format of the heterophilous graphs of Platonov et al. (2023)."""

from pathlib import Path

import numpy as np
import torch

from .arrays import Arrays
from .dataset import Edges
from .files import FileError, read_archive, warn

REQUIRED = ("node_features", "node_labels")
MASKS = ("train_masks", "val_masks", "test_masks")


def read_npz(path: Path, hyperedges: bool = False) -> Arrays:
    """Reads and checks the arrays. Such a file has each undirected edge once; or in their place an
    `incidence`, with a row for each node in each hyperedge. `hyperedges` asks for the latter."""
    arrays, names = read_archive(path, (*REQUIRED, "edges", "incidence", *MASKS))
    has_masks = any(name in arrays for name in MASKS)
    hyperedges = hyperedges or ("incidence" in arrays and "edges" not in arrays)
    if "incidence" in arrays and not hyperedges:
        warn(path, "has edges, so its incidence is not used; --hyperedges takes that instead")
    pairs = "incidence" if hyperedges else "edges"
    needed = (*REQUIRED, pairs, *MASKS * has_masks)
    if lacking := [name for name in needed if name not in arrays]:
        raise FileError(path, f"lacks {', '.join(lacking)}; it has {', '.join(names) or 'nothing'}")

    def checked(name: str, dtype_kinds: str, *shape: int | str) -> np.ndarray:
        """That array, if it has the shape, in which a word stands for any size."""
        array = arrays[name]
        fits = array.ndim == len(shape) and all(
            isinstance(wanted, str) or size == wanted
            for size, wanted in zip(array.shape, shape, strict=True)
        )
        if not fits:
            expected = ", ".join(map(str, shape))
            raise FileError(path, f"{name} must have shape [{expected}], not {list(array.shape)}")
        if array.dtype.kind not in dtype_kinds:
            raise FileError(path, f"{name} cannot be of type {array.dtype}")
        return array

    x = checked("node_features", "biuf", "N", "features").astype(np.float32)
    size = len(x)
    label_columns = ["labels"] if arrays["node_labels"].ndim == 2 else []
    y = checked("node_labels", "biuf", size, *label_columns)
    edges = checked(pairs, "iu", "E", 2)
    if not np.isfinite(x).all():
        node = np.flatnonzero(~np.isfinite(x).all(1))[0]
        raise FileError(path, f"node_features has NaN or infinity at node {node}")
    is_outside = ((edges < 0) | (edges >= [size, np.inf if hyperedges else size])).any(1)
    if is_outside.any():
        row = is_outside.argmax()
        raise FileError(
            path, f"{pairs}[{row}] is {edges[row].tolist()}, but there are {size} nodes"
        )

    masks = None
    if has_masks:
        arrays.update({name: np.atleast_2d(arrays[name]) for name in MASKS})
        splits = len(arrays[MASKS[0]])
        masks = np.stack([checked(name, "biu", splits, size) for name in MASKS], 1).astype(bool)
    note = "heterophily .npz format"
    return Arrays(
        torch.from_numpy(x), Edges(edges.T), y, size, note, masks, has_hyperedges=hyperedges
    )
