"""The exchange of boundary rows: the senders that one rank owns and another's receivers need."""

import dataclasses

import torch
from torch import Tensor

from .._tensors import AutogradContext
from .group import Ranks


@dataclasses.dataclass
class Boundary:
    """Which rows this rank sends to each other one, and how many it gets from each."""

    ranks: Ranks
    rows: Tensor  # this rank's rows that others need, rank after rank
    sent: list[int]  # how many go to each rank
    received: list[int]
    bytes_sent: int = 0

    def extend(self, x: Tensor) -> Tensor:
        """This rank's rows of x, followed by those that it needs of the others'."""
        return x if self.ranks.count == 1 else _Extend.apply(x, self)

    def swap(self, rows: Tensor, sent: list[int], received: list[int]) -> Tensor:
        """`Ranks.swap`, which also counts the bytes."""
        self.bytes_sent += rows.nbytes
        return self.ranks.swap(rows, sent, received)


class _Extend(torch.autograd.Function):
    @staticmethod
    def forward(ctx: AutogradContext, x: Tensor, boundary: Boundary) -> Tensor:
        ctx.boundary = boundary
        ctx.own_rows = len(x)
        theirs = boundary.swap(x.index_select(0, boundary.rows), boundary.sent, boundary.received)
        return torch.cat([x, theirs])

    @staticmethod
    def backward(ctx: AutogradContext, *grads: Tensor) -> tuple[Tensor, None]:
        if torch.is_grad_enabled():
            raise RuntimeError("there is no second derivative across ranks")
        (grad,) = grads
        boundary = ctx.boundary
        returned = boundary.swap(grad[ctx.own_rows :], boundary.received, boundary.sent)
        total = grad[: ctx.own_rows].clone()
        # One rank's rows are distinct, so adding rank after rank repeats bit for bit on a GPU too.
        for rows, part in zip(
            boundary.rows.split(boundary.sent), returned.split(boundary.sent), strict=True
        ):
            total.index_add_(0, rows, part)
        return total, None
