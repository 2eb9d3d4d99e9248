"""What rules out replaying a model's epochs, as far as is known without trying."""

import functools
import gc
from collections.abc import Iterator

import torch
from torch import Tensor, nn
from torch.autograd.graph import get_gradient_edge
from torch.nn.modules import module as every_module
from torch.optim.optimizer import _global_optimizer_post_hooks, _global_optimizer_pre_hooks

from .._declaration import has_our_forward
from .._nn.network import body_of
from .._parts import hook_tables
from .._tasks.task import Task

# The packages whose layers and functions do nothing in Python that a replay would miss.
KNOWN_PARTS = ("dnsd.", "torch.nn.", "torch_geometric.")
KNOWN_FUNCTIONS = ("dnsd", "torch", "torch_geometric")


def obstacle_to_replays(model: nn.Module, task: Task) -> str | None:
    """Why that model's epochs on that task must not be captured; None if they may be."""
    if task.varies:
        return task.varies
    if task.ranks.count > 1:
        return "it spans ranks"
    if obstacle := obstacle_of_the_runtime():
        return obstacle
    if skipped := next(users_python(model), None):
        return f"a replay would skip {skipped}"
    if _has_a_held_output(model):
        return "an earlier output of the model is still held; delete or detach it before training"
    return None


def obstacle_of_the_runtime() -> str | None:
    """Why no epoch at all may be captured with this build of torch; None if one may."""
    if (torch.version.hip or "").startswith("7.0."):  # pytorch pull request 197377
        return "ROCm 7.0 corrupts the memsets in a graph, which 7.1 has corrected"
    return None


def users_python(model: nn.Module) -> Iterator[str]:
    """Names each piece of a user's own code that an epoch would run."""
    body = body_of(model)
    if not has_our_forward(body):
        yield "this model's own Python"
    for name, part in body.named_modules():
        yield from _in_part(name or "the model", part)
    for name, parameter in model.named_parameters():
        if parameter._backward_hooks or parameter._post_accumulate_grad_hooks:
            yield f"a hook on {name}"
    of_optimizers = _global_optimizer_pre_hooks or _global_optimizer_post_hooks
    if of_optimizers or every_module._has_any_global_hook():
        yield "a global hook"
    if torch._C._autograd._top_saved_tensors_default_hooks(True):
        yield "the hooks on saved tensors"
    if torch._C._len_torch_dispatch_stack():
        yield "a dispatch mode"


def _in_part(name: str, part: nn.Module) -> Iterator[str]:
    kind = type(part)
    is_compiled = part._compiled_call_impl is not None
    has_another_forward = "forward" in vars(part) or not _is_known(kind.forward)
    if not kind.__module__.startswith(KNOWN_PARTS) or has_another_forward or is_compiled:
        yield f"the Python of {name} ({kind.__name__})"
    if any(hook_tables(part)):
        yield f"a hook on {name}"
    for attribute, value in vars(part).items():
        if callable(value) and not _is_known(value):
            yield f"the function {attribute} of {name}"


def _is_known(function: object) -> bool:
    if isinstance(function, functools.partial):
        return _is_known(function.func)
    package, _, _ = (getattr(function, "__module__", None) or "").partition(".")
    return package in KNOWN_FUNCTIONS


def _has_a_held_output(model: nn.Module) -> bool:
    """Such an output keeps the nodes alive that collect the weights' gradients. They belong to the
    stream on which it was made, and a capture may not touch that."""
    learned = [parameter for parameter in model.parameters() if parameter.requires_grad]
    if not any(map(_is_held, learned)):
        return False
    gc.collect()  # it may be held by garbage alone
    return any(map(_is_held, learned))


def _is_held(parameter: Tensor) -> bool:
    """A node that nothing holds is made anew each time, and so loses a mark."""
    mark = object()
    get_gradient_edge(parameter).node.metadata[mark] = True  # type: ignore[index]
    return get_gradient_edge(parameter).node.metadata.pop(mark, False)  # type: ignore[attr-defined]
