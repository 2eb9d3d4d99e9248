"""Argument checks whose messages name the argument and its value."""

import difflib
import numbers
from collections.abc import Iterable

import torch
from torch import Tensor

from ._tensors import autocasting

FLOAT_TYPES = (torch.float32, torch.float64, torch.float16, torch.bfloat16)


def suggestion(word: object, known: Iterable[object]) -> str:
    """A sentence that suggests the known word nearest to a mistyped one; or nothing."""
    close = difflib.get_close_matches(str(word), [str(name) for name in known], n=1)
    return f" Did you mean {close[0]!r}?" if close else ""


def check_choice(name: str, value: object, choices: Iterable[object]) -> None:
    """`value` must be one of the choices."""
    allowed = list(choices)
    if value not in allowed:
        listed = ", ".join(repr(choice) for choice in allowed)
        raise ValueError(
            f"{name} must be one of {listed}, not {value!r}.{suggestion(value, allowed)}"
        )


def check_options(owner: str, given: Iterable[str], known: Iterable[str]) -> None:
    """Each of the given names must be known. Raises a TypeError, as Python does for a keyword."""
    allowed = list(known)
    for name in given:
        if name not in allowed:
            raise TypeError(f"{owner} has no option {name!r}.{suggestion(name, allowed)}")


def check_count(name: str, value: object, least: int = 1) -> None:
    """`value` must be a whole number, of at least `least`."""
    if type(value) is int and value >= least:
        return
    if isinstance(value, Tensor) and torch.jit.is_tracing():  # there a size is a tensor
        value = int(value)
    if isinstance(value, bool) or not isinstance(value, (int, numbers.Integral, torch.SymInt)):
        raise TypeError(f"{name} must be a whole number, not {value!r}")
    if value < least:
        raise ValueError(f"{name} must be at least {least}, not {value}")


def check_counts(**counts: object) -> None:
    """Each must be a whole number of at least 1."""
    for name, value in counts.items():
        check_count(name, value)


def check_flags(**flags: object) -> None:
    """Each must be true or false."""
    for name, value in flags.items():
        if value not in (True, False):
            raise TypeError(f"{name} must be True or False, not {value!r}")


def check_probability(name: str, value: object) -> None:
    if not isinstance(value, numbers.Real) or not 0 <= float(value) <= 1:
        raise ValueError(f"{name} must be a number from 0 to 1, not {value!r}")


def check_tensor(name: str, value: object, *shape: int | str, sparse: bool = False) -> None:
    """`value` must be a floating-point tensor of that shape; a word stands for any size."""
    if isinstance(value, (tuple, list)):
        raise TypeError(
            f"{name} must be one tensor, not a {type(value).__name__}: "
            "only the forward pass of DNSDConv takes bipartite input (x_src, x_dst)"
        )
    if not isinstance(value, Tensor):
        raise TypeError(f"{name} must be a tensor, not {type(value).__name__}")
    if value.dtype not in FLOAT_TYPES:
        raise TypeError(f"{name} must be float32, float64, float16 or bfloat16, not {value.dtype}")
    if value.layout != torch.strided and not sparse:
        raise TypeError(f"{name} must be a dense tensor, not {value.layout}")
    fits = value.dim() == len(shape)
    for size, wanted in zip(value.shape, shape, strict=False):
        fits = fits and (isinstance(wanted, str) or size == wanted)
    if not fits:
        expected = ", ".join(str(size) for size in shape)
        raise ValueError(f"{name} must have shape [{expected}], not {list(value.shape)}")


def checked_types(name: str, types: object, count: int, device: torch.device) -> Tensor:
    """`types` must be that many whole numbers, on that device. They are returned in int64."""
    if not isinstance(types, Tensor) or types.dtype not in (torch.int64, torch.int32):
        found = types.dtype if isinstance(types, Tensor) else type(types).__name__
        raise TypeError(f"{name} must be a tensor of int64 or int32, not {found}")
    if types.shape != (count,):
        raise ValueError(f"{name} must have shape [{count}], not {list(types.shape)}")
    if types.device != device:
        raise ValueError(f"{name} is on {types.device} but the graph is on {device}")
    return types.long()


def check_state(x: Tensor, nodes: int | str = "N", stalks: int | str = "d") -> None:
    """x must be a state [N, d, f], with at least one stalk and one feature."""
    check_tensor("x", x, nodes, stalks, "f")
    check_count("x's d", x.shape[1])
    check_count("x's f", x.shape[2])


def check_fits(name: str, value: Tensor, owner: str, module: torch.nn.Module) -> None:
    """`check_matches` against one of the module's parameters. Its `weight` would not do: a pruned
    one keeps its type until the next call."""
    own = [parameter for parameter in module._parameters.values() if parameter is not None]
    for parameter in own or module.parameters():
        return check_matches(name, value, owner, parameter)


def check_matches(name: str, value: Tensor, other_name: str, other: Tensor) -> None:
    """Both must share a device, and a dtype unless autocast is on."""
    if value.device != other.device:
        raise ValueError(f"{name} is on {value.device} but {other_name} is on {other.device}")
    if value.dtype != other.dtype and not autocasting(value):
        raise TypeError(f"{name} is {value.dtype} but {other_name} is {other.dtype}")


def stalk_width(name: str, channels: int, num_stalks: int) -> int:
    """f, for a state of `channels` numbers. `name` is the argument that gave the channels."""
    check_count(name, channels)
    check_count("num_stalks", num_stalks)
    if channels % num_stalks:
        divisors = [count for count in range(2, min(channels, 1024) + 1) if channels % count == 0]
        nearest = min(reversed(divisors), key=lambda count: abs(count - num_stalks), default=1)
        raise ValueError(
            f"{name} ({channels}) must be divisible by num_stalks ({num_stalks}); "
            f"{nearest} would divide it"
        )
    return channels // num_stalks
