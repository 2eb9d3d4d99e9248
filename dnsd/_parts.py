"""When a fused layer may read a part's weights in place of calling it.

Only if nobody could tell: the part has its class's own `forward`, and no hook but torch's that
renew a weight. Any other part is called, on a slower route.
"""

import warnings
from collections.abc import Callable, Collection
from typing import Any, TypeGuard, TypeVar

from torch import Tensor, nn
from torch.nn.modules import module as every
from torch.nn.utils.prune import BasePruningMethod
from torch.nn.utils.spectral_norm import SpectralNorm
from torch.nn.utils.weight_norm import WeightNorm
from torch.utils._python_dispatch import is_traceable_wrapper_subclass

from ._tensors import is_tracing

RENEWING = (BasePruningMethod, SpectralNorm, WeightNorm)
Kind = TypeVar("Kind", bound=nn.Module)
Result = TypeVar("Result")


def is_plain(part: object, kind: type[Kind]) -> TypeGuard[Kind]:
    """Whether it is a module of that kind whose weights may be read in place of calling it."""
    if not isinstance(part, kind) or type(part).forward is not kind.forward:
        return False
    has_own_hooks = part._forward_hooks or part._backward_hooks or part._backward_pre_hooks
    has_global_hooks = (
        every._global_forward_hooks
        or every._global_forward_pre_hooks
        or every._global_backward_hooks
        or every._global_backward_pre_hooks
    )
    if has_own_hooks or has_global_hooks or "forward" in part.__dict__:
        return False
    for hook in part._forward_pre_hooks.values():
        if not isinstance(hook, RENEWING):
            return False
    # A quantised or sharded weight is a tensor with its own idea of a product.
    weight = part._parameters.get("weight")
    return type(weight) is nn.Parameter or not is_traceable_wrapper_subclass(weight)


def hook_tables(part: nn.Module) -> list[dict[int, Callable[..., object]]]:
    """The part's own hooks of each kind, PyG's too. Those for loading weights are left out."""
    return [
        table
        for name, table in vars(part).items()
        if name.endswith("_hooks") and "load_state_dict" not in name and isinstance(table, dict)
    ]


def plain_layers(part: object, *kinds: type[nn.Module]) -> bool:
    """Whether it is a plain Sequential of plain layers of those kinds."""
    if not is_plain(part, nn.Sequential) or len(part) != len(kinds):
        return False
    return all(is_plain(layer, kind) for layer, kind in zip(part, kinds, strict=True))


def weight_and_bias(part: nn.Module) -> tuple[Tensor, Tensor | None]:
    """The weight and the bias that a call of this plain part would use."""
    for hook in part._forward_pre_hooks.values():
        hook(part, ())
    held: dict[str, Any] = part._parameters  # a module takes a microsecond to find an attribute
    if type(part) in (nn.Linear, nn.LayerNorm) and "weight" in held and "bias" in held:
        return held["weight"], held["bias"]
    return part.weight, part.bias  # type: ignore[return-value]


def warn_called(name: str, cost: str = "on every edge, which takes memory per edge") -> None:
    """Warns that a part is not fused, and of what that costs."""
    if not is_tracing():
        warnings.warn(f"{name} is hooked, wrapped or replaced, so it runs {cost}", stacklevel=2)


def as_it_is_now(owner: nn.Module, function: Callable[..., Result]) -> Callable[..., Result]:
    """`function`, bound to the weights and the mode that the owner has now. It is for one that the
    backward pass calls again: by then `functional_call` has put other weights back."""
    if is_tracing():
        return function
    parts = list(owner.modules())

    def present() -> list[tuple[dict[str, Any], bool]]:
        return [(dict(part._parameters), part.training) for part in parts]

    def put(settings: list[tuple[dict[str, Any], bool]]) -> None:
        for part, (weights, training) in zip(parts, settings, strict=True):
            part._parameters.update(weights)
            vars(part)["training"] = training

    bound_to = present()

    def bound(*arguments: Any) -> Result:
        later = present()
        put(bound_to)
        try:
            return function(*arguments)
        finally:
            put(later)

    return bound


def belongs_to(name: str, parts: Collection[str]) -> bool:
    """Whether the parameter of that dotted name lies in one of those parts, at any depth."""
    return any(part in parts for part in name.split("."))


def reset_parts(owner: nn.Module) -> None:
    """Resets each part of the owner. One that cannot reset itself, such as a list or an adapter,
    has its own parts reset."""
    for part in owner.children():
        if callable(reset := getattr(part, "reset_parameters", None)):
            reset()
        else:
            reset_parts(part)
