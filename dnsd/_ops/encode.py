"""A model's first layer, on dense or sparse features."""

from collections.abc import Callable

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .._backends import choice
from .._checks import check_tensor
from .._parts import is_plain, warn_called, weight_and_bias
from .._tensors import AutogradContext
from . import dropout as dropping
from .group import group_rows
from .operator import needs_dispatcher

MOST_GROUPED = 2**31 - 1  # entries, rows or columns: `group_rows` counts in int32
OFTEN_DROPPED = 0.5  # from this dropout on, leaving its zeros out saves more than it costs


def encode(linear: Callable[[Tensor], Tensor], x: Tensor, dropout: float = 0.0) -> Tensor:
    """linear(dropout(x)), for features [N, inputs]. Sparse ones stay so."""
    check_tensor("x", x, "N", getattr(linear, "in_features", 0) or "inputs", sparse=True)
    if x.layout == torch.strided:
        return linear(dropping.dropout(x, dropout))
    if not is_plain(linear, nn.Linear):
        warn_called("the input layer", "on a dense copy of the sparse features")
        return linear(dropping.dropout(x.to_dense(), dropout))
    weight, bias = weight_and_bias(linear)
    product = _sparse_product(dropping.dropout(x, dropout), weight, dropout >= OFTEN_DROPPED)
    return product if bias is None else product + bias


def sparse_linear(x: Tensor, weight: Tensor) -> Tensor:
    """x Wᵀ, for sparse features [N, inputs] and a weight [outputs, inputs]."""
    return _sparse_product(x, weight, skips_zeros=False)


def _sparse_product(x: Tensor, weight: Tensor, skips_zeros: bool) -> Tensor:
    check_tensor("weight", weight, "outputs", "inputs")
    check_tensor("x", x, "N", weight.shape[1], sparse=True)
    rows = x.to_sparse_csr()
    starts, columns, values = (
        rows.crow_indices(),
        rows.col_indices(),
        rows.values().to(weight.dtype),
    )
    is_eager = not needs_dispatcher([weight]) and not choice.is_transformed()
    is_groupable = weight.is_cpu and max(len(values), *x.shape) <= MOST_GROUPED
    if is_eager and is_groupable and not values.requires_grad:
        if skips_zeros:
            starts, columns, values = _without_zeros(starts, columns, values)
        return _SparseProduct.apply(weight, starts, columns, values)
    return _weighted_sums(weight.T, starts, columns, values)


def _without_zeros(
    starts: Tensor, columns: Tensor, values: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """The same CSR matrix, without the zeros that it stores."""
    kept = torch.from_numpy(np.flatnonzero(values.bool().numpy()))  # torch's is far slower
    new_starts = torch.searchsorted(kept, starts).to(starts.dtype)
    return new_starts, columns.index_select(0, kept), values.index_select(0, kept)


def _weighted_sums(table: Tensor, starts: Tensor, chosen: Tensor, factors: Tensor) -> Tensor:
    """Row k is the sum of factors[e] · table[chosen[e]], for e from starts[k] to starts[k + 1]."""
    return F.embedding_bag(
        chosen,
        table.contiguous(),
        starts,
        mode="sum",
        per_sample_weights=factors,
        include_last_offset=True,
    )


class _SparseProduct(torch.autograd.Function):
    """The weight's gradient is the same sum, over the entries grouped by column. On a CPU, a
    counting sort and that sum take a fraction of the time of `embedding_bag`'s own gradient."""

    @staticmethod
    def forward(
        ctx: AutogradContext, weight: Tensor, starts: Tensor, columns: Tensor, values: Tensor
    ) -> Tensor:
        ctx.save_for_backward(starts, columns, values)
        ctx.inputs = weight.shape[1]
        # Given a table that takes a gradient, `embedding_bag` would prepare its own.
        return _weighted_sums(weight.detach().T, starts, columns, values)

    @staticmethod
    def backward(ctx: AutogradContext, grad: Tensor) -> tuple[Tensor, None, None, None]:
        starts, columns, values = ctx.saved_tensors
        row_of_each = torch.repeat_interleave(starts.diff(), output_size=len(columns))
        by_column = group_rows(columns, row_of_each, ctx.inputs)
        factors = values.index_select(0, by_column.edge)
        return _weighted_sums(grad, by_column.start, by_column.other, factors).T, None, None, None
