"""S = (I + D)^(-1/2) for each node, and D^(-1/2)."""

import math
import numbers
from typing import Annotated, NamedTuple

import torch
from torch import Tensor

from .._backends import choice
from .._backends.records import Array, Sizes
from .._backends.stages import BareRoot
from .._checks import check_count, check_flags, check_tensor
from .._tensors import cast, sum_type
from .operator import Operator


class InverseRoot(NamedTuple):
    degree: Annotated[Tensor, Array("nodes d d")]

    def sizes(self) -> Sizes:
        return {"nodes": self.degree.shape[0], "d": self.degree.shape[1]}


INVERSE_ROOT = Operator(
    "inverse_root",
    InverseRoot,
    lambda backend, call: backend.inverse_root(call.degree),
    lambda backend, call, grad: {"degree": backend.inverse_root(call.degree, grad)},
    {"out": "nodes d d"},
)
BARE_ROOT = Operator(
    "bare_root",
    BareRoot,
    lambda backend, call: choice.stage_kernels(backend).bare_root(call),
    lambda backend, call, grad: {"degree": choice.stage_kernels(backend).bare_root(call, grad)},
    {"out": "nodes d d"},
)


def inverse_root(
    degree: Tensor, *, add_identity: bool = True, floor: float | None = None
) -> Tensor:
    """(I + D)^(-1/2) for symmetric, positive semi-definite D [N, d, d], or diagonals [N, d].

    The gradient is finite and right where eigenvalues tie, as they do at isolated nodes.

    Args:
        add_identity: otherwise it is D^(-1/2) as a pseudo-inverse. Eigenvalues up to d times the
            largest times the epsilon of float32 (or of float64, in that type) then give 0.
        floor: without `add_identity`, eigenvalues below this count as it, and none gives 0.
    """
    check_flags(add_identity=add_identity)
    if floor is not None and add_identity:
        raise ValueError("floor needs add_identity=False")
    if floor is not None and not (isinstance(floor, numbers.Real) and 0 < floor < math.inf):
        raise ValueError(f"floor must be a finite number above 0, not {floor!r}")
    is_square = isinstance(degree, Tensor) and degree.dim() == 3
    if is_square:
        check_tensor("degree", degree, "N", degree.shape[1], degree.shape[1])
    else:
        check_tensor("degree", degree, "N", "d")
    check_count("degree's d", degree.shape[1])
    if add_identity:
        return INVERSE_ROOT(InverseRoot(degree)) if is_square else (1 + degree).rsqrt()

    wide = sum_type(degree.dtype)
    cut = 0.0 if floor else degree.shape[1] * torch.finfo(wide).eps
    if is_square:
        # Rotations in float32 could lift a null eigenvalue above the cut.
        exact = degree if degree.is_mps else degree.double()
        return cast(BARE_ROOT(BareRoot(exact, cut, float(floor or 0))), degree.dtype)
    values = cast(degree, wide)
    if floor:
        return cast(values.clamp(min=floor).rsqrt(), degree.dtype)
    is_low = values <= cut * values.amax(1, keepdim=True).clamp(min=0)
    return cast(values.masked_fill(is_low, 1).rsqrt().masked_fill(is_low, 0), degree.dtype)
