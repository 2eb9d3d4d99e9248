"""The Facebook100 `.mat` format (Traud, Mucha, Porter 2012), as Lim et al. (2021) use it."""

from __future__ import annotations

from pathlib import Path
from typing import IO

import numpy as np

from .arrays import Arrays
from .dataset import Edges
from .feature_matrix import as_features, one_hot
from .files import FileError, check_claim, reading

LABEL_COLUMN = 1
NOTE = "Facebook100 format; label local_info[:, 1] - 1; the other columns one-hot, sparse"


def read_mat(path: Path, categories: list[list[int]] | None) -> Arrays:
    """`categories` are those of each feature column in a run, or None to take the file's own."""
    from scipy import io, sparse

    with reading(path, "a MATLAB 5 .mat file"), path.open("rb") as stream:
        _check_contents(path, stream)
        stream.seek(0)
        arrays = io.loadmat(stream, variable_names=["A", "local_info"])
        adjacency = sparse.csc_matrix(arrays["A"])
        adjacency.check_format(full_check=True)
        # It is unsigned, so subtracting one from a missing label would wrap around.
        info = np.asarray(arrays["local_info"]).astype(np.int64)
    size = len(info)
    if adjacency.shape != (size, size) or info.shape[1] <= LABEL_COLUMN:
        raise FileError(path, f"A is {adjacency.shape} but local_info is {info.shape}")

    columns = np.delete(info, LABEL_COLUMN, axis=1).T
    categories = categories or [np.unique(column).tolist() for column in columns]
    if len(categories) != len(columns):
        problem = f"has {len(columns)} feature columns, but the run had {len(categories)}"
        raise FileError(path, problem)
    blocks = []
    for column, known in zip(columns, categories, strict=True):
        codes = np.where(np.isin(column, known), np.searchsorted(known, column), -1)
        blocks.append(one_hot(codes, len(known)))
    x = as_features(blocks, keep_sparse=True)
    y = info[:, LABEL_COLUMN] - 1
    return Arrays(x, Edges(np.stack(adjacency.nonzero())), y, size, NOTE, categories=categories)


def _check_contents(path: Path, stream: IO[bytes]) -> None:
    """Looks at the names, types and sizes of the variables, without loading them."""
    from scipy import io

    variables = {name: (shape, kind) for name, shape, kind in io.whosmat(stream)}
    for name in ("A", "local_info"):
        if name not in variables:
            raise FileError(path, f"lacks {name}; it has {', '.join(variables) or 'nothing'}")
        shape, kind = variables[name]
        if len(shape) != 2 or kind in ("cell", "struct", "object", "char", "function"):
            raise FileError(path, f"{name} must be a matrix of numbers, not a {kind}")
        numbers_in_a_row = 1 if kind in ("sparse", "logical") else shape[1]
        check_claim(path, name, 8 * shape[0] * numbers_in_a_row)
