"""What layers and models take besides dense features and edges: sparse features, edge masks."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn


def encode(linear: Any, x: Tensor, dropout: float = 0.0) -> Tensor:
    """linear(dropout(x)), where x may be a sparse tensor. Sparse features get no gradient."""
    if x.layout == torch.strided:
        out: Tensor = linear(F.dropout(x, dropout) if dropout else x)
        return out
    if x.requires_grad:
        raise ValueError("sparse features cannot get a gradient; pass x.to_dense()")
    rows = x.to_sparse_csr()
    summed = F.embedding_bag(
        rows.col_indices(),
        linear.weight.T.contiguous(),
        rows.crow_indices(),
        mode="sum",
        per_sample_weights=F.dropout(rows.values(), dropout).to(linear.weight.dtype),
        include_last_offset=True,
    )
    return summed + linear.bias


def edge_mask_holder() -> nn.Module:
    """PyG takes seconds to import, so that waits until a layer is built."""
    from .edge_mask import EdgeMask

    return EdgeMask()


def refuse_edge_attr(edge_attr: Any) -> None:
    if edge_attr is not None:
        raise TypeError("edge_attr is not supported; for one number per edge, pass edge_weight")
