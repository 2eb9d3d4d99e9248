"""A model's first layer, on dense or sparse features."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .._checks import check_tensor
from .._parts import is_plain, warn_called, weight_and_bias
from . import dropout as dropping


def encode(linear: Callable[[Tensor], Tensor], x: Tensor, dropout: float = 0.0) -> Tensor:
    """linear(dropout(x)), for features [N, inputs]. Sparse ones stay so, and get no gradient."""
    check_tensor("x", x, "N", getattr(linear, "in_features", 0) or "inputs", sparse=True)
    if x.layout == torch.strided:
        return linear(dropping.dropout(x, dropout))
    if x.requires_grad:
        raise ValueError("sparse features cannot get a gradient; pass x.to_dense()")
    if not is_plain(linear, nn.Linear):
        warn_called("the input layer", "on a dense copy of the sparse features")
        return linear(dropping.dropout(x.to_dense(), dropout))
    weight, bias = weight_and_bias(linear)
    rows = x.to_sparse_csr()
    summed = F.embedding_bag(
        rows.col_indices(),
        weight.T.contiguous(),
        rows.crow_indices(),
        mode="sum",
        per_sample_weights=dropping.dropout(rows.values(), dropout).to(weight.dtype),
        include_last_offset=True,
    )
    return summed if bias is None else summed + bias
