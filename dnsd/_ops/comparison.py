"""Holds one call of an operator's kernels to the reference, forward and backward."""

from typing import NamedTuple

import torch
from torch import Tensor

from .._backends.choice import use_backend
from .watching import KernelCall

OUTPUT = "the output"
TOLERANCES = {torch.float64: 1e-6, torch.float32: 2e-3, torch.float16: 5e-2, torch.bfloat16: 0.2}
LEAST_SHARE = 1e-3  # a gradient is measured against at least this share of all gradients' norm
ROUNDING_MARGIN = 10  # kernels may have this many times the error of the reference on their device

Results = dict[str, Tensor]  # the output and each gradient, under words for a message


class _Error(NamedTuple):
    size: float  # relative
    of: str


def mismatch_of(call: KernelCall, backend: str) -> str | None:
    """How far, and where, that back end differs most from the float64 reference on the CPU; None
    if rounding explains it."""
    exact = _both_passes(call.in_float64_on_the_cpu(), "reference")
    if not all(tensor.isfinite().all() for tensor in exact.values()):
        return None  # the model has overflowed before this call, which training will report
    error = _largest_error(_both_passes(call, backend), exact)
    if error.size <= TOLERANCES[call.state.dtype]:
        return None
    # TF32, or maps that are nearly singular, put the reference off too.
    rounding = _largest_error(_both_passes(call, "reference"), exact)
    if not error.size > ROUNDING_MARGIN * rounding.size:
        return None
    return f"by {error.size:.2g} of {error.of} in {call}"


def _both_passes(call: KernelCall, backend: str) -> Results:
    """The call's output and gradients on that back end, copied to the CPU in float64. The backward
    pass starts from a random gradient, which is the same each time."""
    with use_backend(backend):
        out, leaves = call.run_again()
    direction = torch.randn(out.shape, generator=torch.Generator().manual_seed(0), device="cpu")
    grads = torch.autograd.grad(
        out, list(leaves.values()), direction.to(out), materialize_grads=True
    )
    named = {f"the gradient of {name}": grad for name, grad in zip(leaves, grads, strict=True)}
    results = {OUTPUT: out.detach(), **named}
    return {name: tensor.cpu().double() for name, tensor in results.items()}


def _largest_error(found: Results, exact: Results) -> _Error:
    """The largest relative error among the output and the gradients. NaN counts as infinite."""
    sizes = {name: tensor.norm() for name, tensor in exact.items()}
    of_gradients = torch.stack([size for name, size in sizes.items() if name != OUTPUT]).norm()
    errors = []
    for name, size in sizes.items():
        if name != OUTPUT:
            size = size.clamp(min=LEAST_SHARE * of_gradients)
        difference = (found[name] - exact[name]).norm()
        error = (difference / size).nan_to_num(torch.inf, torch.inf) if difference else 0
        errors.append(_Error(float(error), name))
    return max(errors)
