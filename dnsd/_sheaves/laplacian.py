"""A layer's Laplacian as SciPy's `LinearOperator`."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from .. import ops
from .._tensors import times
from .layer import Block, LayerSheaf

if TYPE_CHECKING:
    from scipy.sparse.linalg import LinearOperator


@torch.no_grad()
def laplacian_operator(sheaf: LayerSheaf, normalize: bool) -> LinearOperator:
    """L, or with `normalize` S L S for S = (I + D)^(-1/2). Entry d · i + k is stalk k of node i."""
    from scipy.sparse.linalg import LinearOperator

    blocks = sheaf.blocks()
    roots = [_root(block) if normalize else None for block in blocks]
    shape, device = (sheaf.num_nodes, sheaf.num_stalks), sheaf.ends.device

    @torch.no_grad()
    def multiply(vectors: np.ndarray) -> np.ndarray:
        if np.iscomplexobj(vectors):
            return multiply(vectors.real) + 1j * multiply(vectors.imag)
        columns = torch.tensor(np.ascontiguousarray(vectors), dtype=torch.float64, device=device)
        x = columns.view(*shape, vectors.shape[1] if vectors.ndim == 2 else 1)
        parts = [_applied(block, root, x) for block, root in zip(blocks, roots, strict=True)]
        return torch.cat(parts, dim=1).reshape(vectors.shape).cpu().numpy()

    size = sheaf.num_nodes * sheaf.num_stalks
    return LinearOperator(
        (size, size), multiply, rmatvec=multiply, matmat=multiply, rmatmat=multiply, dtype=float
    )


def _root(block: Block) -> Tensor:
    root = ops.inverse_root(block.degree)
    if not root.isfinite().all():
        raise ValueError(
            "the Laplacian cannot be normalised, since an edge's weight is negative or its maps "
            "hold NaN; for negative weights, pass normalize=False"
        )
    return root


def _applied(block: Block, root: Tensor | None, x: Tensor) -> Tensor:
    """That block's rows of the product with x [N, d, columns]."""
    y = x[:, block.stalks].contiguous()
    if root is not None:
        y = times(root, y)
    out = times(block.degree, y).sub_(block.adjacency(y))
    return out if root is None else times(root, out)
