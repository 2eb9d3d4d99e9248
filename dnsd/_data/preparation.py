"""`Preparation`: what a recipe does to the features between the reader and the model."""

import dataclasses
import warnings

import torch
from torch import Tensor

from .._checks import check_choice, check_flags

NORMALIZATIONS = ("rows",)
# Features count as sparse if they have this many columns, and at most this share is other than 0.
FEWEST_COLUMNS, DENSEST = 64, 1 / 8


@dataclasses.dataclass(frozen=True)
class Preparation:
    """
    Attributes:
        normalize: `"rows"` divides each node's features by the sum of their absolute values.
        sparse: many features that are mostly zeros reach a model on the CPU as a CSR tensor.
    """

    normalize: str | None = None
    sparse: bool = False

    def __post_init__(self) -> None:
        check_choice("normalize", self.normalize, (None, *NORMALIZATIONS))
        check_flags(sparse=self.sparse)

    def applied_to(self, x: Tensor, device: torch.device) -> Tensor:
        """The features [N, inputs] for a model on that device. They are not moved there."""
        if self.sparse and device.type == "cpu" and are_many_and_mostly_zeros(x):
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "Sparse")  # that its support is in beta
                x = x.to_sparse_csr()
        return self.normalized(x)

    def normalized(self, x: Tensor) -> Tensor:
        """The features, dense or sparse, as `normalize` asks. A row of zeros stays so."""
        if self.normalize is None:
            return x
        if x.layout == torch.strided:
            sums = x.abs().sum(1, keepdim=True, dtype=torch.float64)
            return x * _reciprocals(sums).to(x.dtype)
        rows = x.to_sparse_csr()
        starts, values = rows.crow_indices(), rows.values()
        sums = torch.segment_reduce(values.abs().double(), "sum", offsets=starts)
        factors = _reciprocals(sums).to(x.dtype).repeat_interleave(starts.diff())
        return torch.sparse_csr_tensor(
            starts, rows.col_indices(), values * factors, x.shape, check_invariants=False
        )


def _reciprocals(sums: Tensor) -> Tensor:
    """1 / sums, and 1 for a sum so small that float32 could not hold that."""
    return 1 / sums.masked_fill(sums < torch.finfo(torch.float32).tiny, 1)


def _stored_values(x: Tensor) -> Tensor:
    return x if x.layout == torch.strided else x.values()


def are_many_and_mostly_zeros(x: Tensor) -> bool:
    """Whether dense or CSR features are."""
    return (
        x.shape[1] >= FEWEST_COLUMNS
        and int(_stored_values(x).count_nonzero()) <= DENSEST * x.numel()
    )


def are_like_word_counts(x: Tensor) -> bool:
    """Whether dense or CSR features are many, mostly zeros, and never negative."""
    return are_many_and_mostly_zeros(x) and not (_stored_values(x) < 0).any()
