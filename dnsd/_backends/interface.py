"""The arguments that every back end takes."""

from typing import NamedTuple

import torch
from torch import Tensor


class Rows(NamedTuple):
    """The edges grouped by one of their ends (CSR), in int32."""

    start: Tensor  # [rows + 1]
    other: Tensor  # [edges] the node at the other end
    edge: Tensor  # [edges] the position in the user's edge_index

    @property
    def size(self) -> int:
        return self.start.shape[0] - 1

    def degrees(self) -> Tensor:
        return self.start[1:] - self.start[:-1]

    def owners(self) -> Tensor:
        """The row of each edge, [edges]."""
        if self.other.is_cpu:
            return torch.repeat_interleave(self.degrees(), output_size=self.other.shape[0])
        # On a GPU that would give a hub's edges to one thread.
        positions = torch.arange(self.other.shape[0], dtype=torch.int32, device=self.other.device)
        return torch.searchsorted(self.start[1:], positions, right=True, out_int32=True)


class Flow(NamedTuple):
    """A graph with a direction. The receivers are the first `by_receiver.size` nodes."""

    by_receiver: Rows
    by_sender: Rows

    def tensors(self) -> tuple[Tensor, ...]:
        return (*self.by_receiver, *self.by_sender)

    @staticmethod
    def of(*tensors: Tensor) -> "Flow":
        return Flow(Rows(*tensors[:3]), Rows(*tensors[3:]))


class Maps(NamedTuple):
    """How raw values become a map."""

    family: str
    limit: float = 1.0  # the "cayley" family clamps its parameters to this
    # Each map has one more raw value, g, and the edge is scaled by (sigmoid g_a sigmoid g_b)².
    gated: bool = False


class Terms(NamedTuple):
    """The coefficients in Aᵀ (own · A X_i + cross · B X_j)."""

    own: int
    cross: int


ADJACENCY = Terms(own=0, cross=1)
LAPLACIAN = Terms(own=1, cross=-1)
OWN = Terms(own=1, cross=0)


class UpdateForm(NamedTuple):
    odd: bool
    as_printed: bool
    norm: str  # "none", "embedding" or "stalk"


class UpdateWeights(NamedTuple):
    w1: Tensor  # [d, d]
    w2: Tensor  # [f, f]
    eps: Tensor  # [d]
    gate_weight: Tensor | None  # [1, 2f]
    gate_bias: Tensor | None  # [1]
    norm_weight: Tensor | None  # [d * f] or [f]
    norm_bias: Tensor | None

    def total_size(self) -> int:
        return sum(weight.numel() for weight in self if weight is not None)


NORM_EPSILON = 1e-5


def sum_type(dtype: torch.dtype) -> torch.dtype:
    """The type in which values of `dtype` are summed."""
    return torch.float64 if dtype == torch.float64 else torch.float32


def dense(tensor: Tensor | None, dtype: torch.dtype) -> Tensor | None:
    """`tensor` as kernels read it."""
    if tensor is None:
        return None
    return (tensor if tensor.dtype == dtype else tensor.to(dtype)).contiguous()


def addresses(*tensors: Tensor | None) -> list[int]:
    return [0 if tensor is None else tensor.data_ptr() for tensor in tensors]


def with_rows(tensor: Tensor, rows: int) -> Tensor:
    """`tensor`, followed by rows of zeros if it has fewer."""
    more = rows - len(tensor)
    return torch.cat([tensor, tensor.new_zeros(more, *tensor.shape[1:])]) if more else tensor
