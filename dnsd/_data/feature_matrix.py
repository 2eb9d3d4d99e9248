"""The matrix of features, which is dense or CSR: putting it together, and taking rows of it."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from typing import TYPE_CHECKING, TypeAlias

import numpy as np
import torch
from torch import Tensor

if TYPE_CHECKING:
    from scipy import sparse

Block: TypeAlias = "np.ndarray | sparse.csr_matrix"  # some of the columns, [N, width]

MOST_ALWAYS_DENSE = 2**24  # entries of a matrix


def one_hot(codes: np.ndarray, width: int) -> sparse.csr_matrix:
    """[N, width], with a 1 in the column that each code names. A negative code gives zeros."""
    from scipy import sparse

    is_known = codes >= 0
    row_starts = np.concatenate([[0], is_known.cumsum()])
    ones = np.ones(row_starts[-1], dtype=bool)
    return sparse.csr_matrix((ones, codes[is_known], row_starts), (len(codes), width))


def side_by_side(blocks: Sequence[Block]) -> np.ndarray:
    """The blocks as one dense array in float32."""
    joined = np.empty((blocks[0].shape[0], sum(block.shape[1] for block in blocks)), np.float32)
    start = 0
    for block in blocks:
        end = start + block.shape[1]
        joined[:, start:end] = block if isinstance(block, np.ndarray) else block.toarray()
        start = end
    return joined


def as_features(blocks: Sequence[Block], keep_sparse: bool = False) -> Tensor:
    """The blocks side by side, in float32. The result is sparse if that saves much memory."""
    from scipy import sparse

    entries = blocks[0].shape[0] * sum(block.shape[1] for block in blocks)
    stored = sum(block.size for block in blocks)  # a sparse block counts its own entries
    if not keep_sparse and (entries <= MOST_ALWAYS_DENSE or stored > entries // 8):
        return torch.from_numpy(side_by_side(blocks))
    joined = sparse.hstack([sparse.csr_matrix(block) for block in blocks], "csr", np.float32)
    joined.sum_duplicates()
    row_starts = torch.from_numpy(joined.indptr.astype(np.int64))
    columns = torch.from_numpy(joined.indices.astype(np.int64))
    return _csr_tensor(row_starts, columns, torch.from_numpy(joined.data), joined.shape[1])


def as_scipy(x: Tensor) -> sparse.csr_matrix:
    """Dense or CSR features as SciPy's matrix."""
    from scipy import sparse

    if x.layout == torch.strided:
        return sparse.csr_matrix(x.numpy())
    row_starts, columns, values = (part.numpy() for part in feature_arrays(x))
    return sparse.csr_matrix((values, columns, row_starts), tuple(x.shape))


def feature_arrays(x: Tensor) -> list[Tensor]:
    """The dense tensors that hold x. Stored digests depend on their order."""
    return [x] if x.layout == torch.strided else [x.crow_indices(), x.col_indices(), x.values()]


def feature_rows(x: Tensor, rows: Tensor) -> Tensor:
    """x[rows], in a time that does not grow with the rest of x."""
    if x.layout == torch.strided:
        return x.index_select(0, rows)
    entries, row_starts = gather_ranges(x.crow_indices(), rows)
    return _csr_tensor(row_starts, x.col_indices()[entries], x.values()[entries], x.shape[1])


def gather_ranges(starts: Tensor, chosen: Tensor) -> tuple[Tensor, Tensor]:
    """The positions in the chosen ranges, end to end; and where each range starts among those,
    followed by their number. Range k is from `starts[k]` up to `starts[k + 1]`."""
    lengths = starts[chosen + 1] - starts[chosen]
    new_starts = torch.cat([lengths.new_zeros(1), lengths.cumsum(0)])
    shifts = (starts[chosen] - new_starts[:-1]).repeat_interleave(lengths)
    return torch.arange(len(shifts)) + shifts, new_starts


def _csr_tensor(row_starts: Tensor, columns: Tensor, values: Tensor, width: int) -> Tensor:
    shape = len(row_starts) - 1, width
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sparse")  # that its support is in beta
        return torch.sparse_csr_tensor(row_starts, columns, values, shape, check_invariants=True)
