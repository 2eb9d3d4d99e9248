"""For functions that the backward pass calls again. By then `use_backend` may have ended, and on a
GPU that pass has a thread of its own."""

from collections.abc import Callable
from typing import Any, TypeVar

from torch.utils.checkpoint import checkpoint

from .._backends import choice
from .._tensors import is_tracing

Result = TypeVar("Result")


def on_this_backend(function: Callable[..., Result]) -> Callable[..., Result]:
    """`function`, bound to the back end that is chosen now."""
    if is_tracing():
        return function
    name = choice.current()

    def bound(*arguments: Any) -> Result:
        with choice.use_backend(name):
            return function(*arguments)

    return bound


def recomputed(function: Callable[..., Result], *arguments: Any) -> Result:
    """function(*arguments), which saves nothing for the backward pass but is called again in it,
    with the same back end and dropout masks. Under the compiler, which chooses for itself what to
    save, and under `torch.func`, it is a plain call."""
    if is_tracing() or choice.is_transformed():
        return function(*arguments)
    return checkpoint(on_this_backend(function), *arguments, use_reentrant=False)
