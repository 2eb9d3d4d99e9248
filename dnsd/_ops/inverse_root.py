"""S = (I + D)^(-1/2) for each node."""

from typing import Annotated, NamedTuple

from torch import Tensor

from .._backends.records import Array, Sizes
from .._checks import check_count, check_tensor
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


def inverse_root(degree: Tensor) -> Tensor:
    """(I + D)^(-1/2) for symmetric, positive semi-definite D [N, d, d], or diagonals [N, d].

    The gradient is finite and right where eigenvalues tie, as they do at isolated nodes.
    """
    is_square = isinstance(degree, Tensor) and degree.dim() == 3
    if is_square:
        check_tensor("degree", degree, "N", degree.shape[1], degree.shape[1])
    else:
        check_tensor("degree", degree, "N", "d")
    check_count("degree's d", degree.shape[1])
    return INVERSE_ROOT(InverseRoot(degree)) if is_square else (1 + degree).rsqrt()
