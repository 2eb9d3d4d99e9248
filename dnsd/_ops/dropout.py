"""Dropout that stores no mask. On a CPU, torch's own takes longer than a whole sheaf layer."""

import torch
import torch.nn.functional as F
from torch import Tensor

from .._backends import choice, cpp
from .._checks import FLOAT_TYPES, check_probability
from .._tensors import AutogradContext, cast, sum_type
from .operator import needs_dispatcher


def dropout(x: Tensor, chance: float) -> Tensor:
    """Zeroes each entry with that chance, and scales the others by 1 / (1 - chance).

    For a dense CPU tensor the mask is a hash of each entry's position and of one number from
    torch's generator, and the backward pass computes it again. On other devices, under a tracer or
    `torch.func`, and without the C++ extension, this is `torch.nn.functional.dropout`. A sparse
    matrix has its values dropped, and comes back as CSR.
    """
    if not isinstance(x, Tensor):
        raise TypeError(f"x must be a tensor, not {type(x).__name__}")
    check_probability("chance", chance)
    if not chance:
        return x
    if x.layout != torch.strided:
        rows = x.to_sparse_csr()
        indices, values = (rows.crow_indices(), rows.col_indices()), dropout(rows.values(), chance)
        return torch.sparse_csr_tensor(*indices, values, x.shape, check_invariants=False)
    is_plain = x.is_cpu and x.dtype in FLOAT_TYPES
    if not is_plain or needs_dispatcher([x]) or choice.is_transformed() or cpp.missing():
        return F.dropout(x, chance)
    return _Dropout.apply(x, chance, int(draw_seed()))


def draw_seed(device: torch.device | str = "cpu") -> Tensor:
    """One number from torch's generator, of which a kernel makes a whole mask."""
    return torch.randint(2**63 - 1, (1,), device=device)


class _Dropout(torch.autograd.Function):
    @staticmethod
    def forward(ctx: AutogradContext, x: Tensor, chance: float, seed: int) -> Tensor:
        ctx.mask = chance, seed
        return cast(choice.CPP.dropout(cast(x, sum_type(x.dtype)), chance, seed), x.dtype)

    @staticmethod
    def backward(ctx: AutogradContext, grad: Tensor) -> tuple[Tensor, None, None]:
        if needs_dispatcher([grad]):  # such as a batch of gradients: no kernel can read it
            ones = torch.ones(grad.shape, dtype=grad.dtype, device="cpu")
            return grad * _Dropout.apply(ones, *ctx.mask), None, None
        return _Dropout.apply(grad, *ctx.mask), None, None
