"""Solves many small systems, each with a matrix whose symmetric part is positive definite.

On a GPU torch hands such a batch to a library that a captured graph cannot always record. These
matrices need no pivoting, so there they are eliminated in plain torch.
"""

import torch
from torch import Tensor

from ._gpus import is_gpu


def solve(a: Tensor, b: Tensor) -> Tensor:
    """A⁻¹ B, for A and B [n, d, d]."""
    if not is_gpu(a.device):
        return torch.linalg.solve_ex(a, b).result
    solution, _ = gauss_jordan(a, b)
    return solution.to(a.dtype)


def log_determinant(a: Tensor) -> Tensor:
    """log det A, [n]."""
    if not is_gpu(a.device):
        return torch.linalg.slogdet(a).logabsdet
    _, pivots = gauss_jordan(a, a[:, :, :0])
    return pivots.log().sum(1).to(a.dtype)


def gauss_jordan(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    """A⁻¹ B and the pivots [n, d]. They are in float64, as the entries may grow on the way."""
    d = a.shape[1]
    rows = torch.cat([a, b], dim=2).double()
    row_numbers = torch.arange(d, device=a.device).unsqueeze(1)
    pivots = []
    for k in range(d):
        # As copies, so that autograd does not keep all the rows of each step.
        column, row = rows[:, :, k : k + 1].clone(), rows[:, k : k + 1].clone()
        pivot = column[:, k : k + 1]
        row = row / pivot
        rows = torch.where(row_numbers == k, row, rows - column * row)
        pivots.append(pivot[:, 0, 0])
    return rows[:, :, d:], torch.stack(pivots, dim=1)
