"""What every reader returns."""

import dataclasses
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from .edges import symmetrised
from .files import FileError

SPLITS = ("train", "val", "test")
DRAWN_SPLITS = 10
MOST_CLASSES = 10_000


@dataclasses.dataclass
class Dataset:
    x: torch.Tensor  # dense or CSR
    edges: np.ndarray  # [2, E]
    y: np.ndarray  # -1 where there is no label
    classes: list[Any]
    ids: Sequence[Any]
    masks: np.ndarray | None  # [splits, 3, N] if the file has its own
    encoding: dict[str, Any]  # how the features were made; JSON
    inferred: str

    @property
    def split_count(self) -> int:
        return DRAWN_SPLITS if self.masks is None else len(self.masks)

    def data(self, split: int) -> Any:
        from torch_geometric.data import Data

        if split not in range(self.split_count):
            raise ValueError(f"split must be from 0 to {self.split_count - 1}, not {split!r}")
        masks = stratified(self.y, split) if self.masks is None else self.masks[split]
        data = Data(x=self.x, edge_index=torch.from_numpy(self.edges), y=torch.from_numpy(self.y))
        for name, mask in zip(SPLITS, masks, strict=True):
            data[f"{name}_mask"] = torch.from_numpy(mask & (self.y >= 0))
        data.node_ids, data.classes = list(self.ids), self.classes
        return data

    def summary(self) -> str:
        """Two lines."""
        splits = "stratified 60/20/20 splits" if self.masks is None else "the file's splits"
        return (
            f"read {len(self.y):,} nodes ({(self.y < 0).sum():,} unlabelled), "
            f"{self.edges.shape[1]:,} stored edges, {self.x.shape[1]:,} features, "
            f"{len(self.classes)} classes\n{self.inferred}; {splits}"
        )


def numbered(path: Any, arrays: Any, directed: bool, said: str, **encoding: Any) -> Dataset:
    """From x, edges [2, E], labels and masks or None, where nodes and classes are numbers."""
    x, edges, y, masks = arrays
    if (top := y.max(initial=-1)) >= MOST_CLASSES:
        raise FileError(path, f"has the label {top:,}; the limit is {MOST_CLASSES:,} classes")
    edges = edges.astype(np.int64, order="C") if directed else symmetrised(edges, len(y))
    encoding = {"source": "arrays", **encoding, "directed": directed}
    said += f"; edges {'as given' if directed else 'symmetrised'}"
    classes, ids = list(range(top + 1)), range(len(y))
    return Dataset(x, edges, np.maximum(y, -1), classes, ids, masks, encoding, said)


def stratified(y: np.ndarray, seed: int) -> np.ndarray:
    """Masks [3, N] with 60, 20 and 20% of each class. A class's first node always trains."""
    rng, masks = np.random.default_rng(seed), np.zeros((3, len(y)), dtype=bool)
    order = rng.permutation(np.flatnonzero(y >= 0))
    order = order[np.argsort(y[order], kind="stable")]
    # Dealt in turn, so that what is left over from one class carries on into the next.
    parts = np.array([0, 1, 0, 2, 0])[np.arange(len(order)) % 5]
    firsts = np.flatnonzero(np.diff(y[order], prepend=-1))
    for first, end in zip(firsts, [*firsts[1:], len(order)], strict=False):
        if not (parts[first:end] == 0).any():
            parts[first] = 0
    masks[parts, order] = True
    return masks


def feature_arrays(x: torch.Tensor) -> list[torch.Tensor]:
    """The dense tensors that hold x, which may be CSR. Stored digests depend on their order."""
    return [x] if x.layout == torch.strided else [x.crow_indices(), x.col_indices(), x.values()]


def as_features(blocks: list[Any], keep_sparse: bool = False) -> torch.Tensor:
    """Dense and sparse blocks side by side; sparse if that saves much memory."""
    from scipy import sparse

    nodes, width = blocks[0].shape[0], sum(block.shape[1] for block in blocks)
    stored = sum(block.size for block in blocks)  # of a sparse block, its entries
    if not keep_sparse and (nodes * width <= 2**24 or stored > nodes * width // 8):
        dense = [block.toarray() if sparse.issparse(block) else block for block in blocks]
        return torch.from_numpy(np.concatenate(dense, axis=1, dtype=np.float32))
    joined = sparse.hstack([sparse.csr_matrix(block) for block in blocks], "csr", np.float32)
    joined.sum_duplicates()
    parts = (joined.indptr.astype(np.int64), joined.indices.astype(np.int64), joined.data)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sparse")
        starts, columns, values = map(torch.from_numpy, parts)
        return torch.sparse_csr_tensor(starts, columns, values, joined.shape, check_invariants=True)
