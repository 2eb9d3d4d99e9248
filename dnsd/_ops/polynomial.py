"""The op for a whole polynomial of a Laplacian, which `SheafLaplacian.polynomial` calls."""

from collections.abc import Sequence

import torch
from torch import Tensor

from .._backends import choice
from .._backends.stages import Polynomial
from .._checks import check_count, check_tensor
from .._tensors import cast, constants
from .operator import Operator

POLYNOMIAL = Operator(
    "polynomial",
    Polynomial,
    lambda backend, call: choice.stage_kernels(backend).polynomial(call),
    lambda backend, call, *given: choice.stage_kernels(backend).polynomial_backward(call, *given),
    {"out": "nodes d f", "crosses": "crosses"},
    listed=True,
)


def checked_recurrence(
    coefficients: Tensor, recurrence: Tensor | Sequence[Sequence[float]] | None, like: Tensor
) -> tuple[Tensor, Tensor]:
    """A user's coefficients [K + 1] and recurrence [K, 3], in the type of `like`."""
    check_tensor("coefficients", coefficients, "K + 1")
    check_count("the number of coefficients", coefficients.shape[0])
    steps = coefficients.shape[0] - 1
    if recurrence is None:
        recurrence = [(1, 0, 0)] * steps
    if not isinstance(recurrence, Tensor):
        if any(len(row) != 3 for row in recurrence):
            raise ValueError(f"each step of the recurrence must be (a, b, c), not {recurrence!r}")
        recurrence = constants([value for row in recurrence for value in row], like).view(-1, 3)
    check_tensor("recurrence", recurrence, steps, 3)
    return cast(coefficients, like.dtype), cast(recurrence, like.dtype)


def run_polynomial(call: Polynomial) -> Tensor:
    """Runs the op, which keeps the steps' sums only if more than the state takes a gradient."""
    others = call.raw, call.degree, call.root, call.coefficients, call.edge_weight
    is_wanted = torch.is_grad_enabled() and any(t is not None and t.requires_grad for t in others)
    # An exported or traced program may later get inputs that want a gradient.
    is_recorded = torch.compiler.is_exporting() or torch.jit.is_tracing()
    return POLYNOMIAL(call._replace(learns=is_wanted or is_recorded or call.features is not None))
