"""The exchange of boundary rows: the senders that one rank owns and another's receivers need."""

import dataclasses
from typing import Any

import torch
from torch import Tensor

from .group import Ranks


@dataclasses.dataclass
class Boundary:
    ranks: Ranks
    rows: Tensor  # this rank's rows that others need, rank after rank
    sent: list[int]  # how many go to each rank
    received: list[int]
    bytes_sent: int = 0

    def extend(self, x: Tensor) -> Tensor:
        """This rank's rows of x, followed by those that it needs of the others'."""
        return x if self.ranks.count == 1 else _Extend.apply(x, self)

    def swap(self, rows: Tensor, sent: list[int], received: list[int]) -> Tensor:
        self.bytes_sent += rows.nbytes
        return self.ranks.swap(rows, sent, received)


class _Extend(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, boundary: Boundary) -> Tensor:
        ctx.boundary, ctx.own = boundary, len(x)
        theirs = boundary.swap(x.index_select(0, boundary.rows), boundary.sent, boundary.received)
        return torch.cat([x, theirs])

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor, None]:
        if torch.is_grad_enabled():
            raise RuntimeError("there is no second derivative across ranks")
        (grad,), boundary = grads, ctx.boundary
        returned = boundary.swap(grad[ctx.own :], boundary.received, boundary.sent)
        total = grad[: ctx.own].clone()
        # One rank's rows are distinct, so adding rank after rank repeats bit for bit on a GPU too.
        for rows, part in zip(
            boundary.rows.split(boundary.sent), returned.split(boundary.sent), strict=True
        ):
            total.index_add_(0, rows, part)
        return total, None
