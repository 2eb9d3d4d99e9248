"""Refuses a model that cannot be trained, before any memory is taken."""

import dataclasses
import warnings

import torch

from .. import _gpus
from .._nn.network import Shape
from .._nn.plan import ModelPlan, NamedPlan

MOST = {"hidden": 2**16, "stalks": 2**16, "layers": 10_000}
COPIES = 5  # of the weights: themselves, their gradient, Adam's two moments, and the best


class TooLarge(ValueError):
    """The device lacks the memory to train a model."""


def check_size(name: str, size: object) -> None:
    """Refuses a `hidden`, `stalks` or `layers` that is past its limit."""
    if isinstance(size, int) and size > MOST[name]:
        raise ValueError(f"{name} (--{name}) may be {MOST[name]:,} at most, not {size:,}")


def check_memory(plan: ModelPlan, device: torch.device, shape: Shape, nodes: int = 0) -> None:
    """Refuses a built-in model if the device lacks room for the least that training holds: the
    copies of the weights, and for each layer a state of the `nodes` that are trained on at once."""
    import psutil

    if not isinstance(plan, NamedPlan):
        return
    weights = _count_weights(plan, shape)
    states = 1 if "layers" in plan.model_class._ignored_options else plan.layers
    needed = 4 * (COPIES * weights + nodes * plan.hidden * states)
    if _gpus.is_gpu(device):
        room = _gpus.runtime().get_device_properties(device).total_memory
    else:
        room = psutil.virtual_memory().total
    if needed > room:
        raise TooLarge(
            f"with --hidden {plan.hidden:,}, --layers {plan.layers:,} and its options, {plan.name} "
            f"has {weights:,} weights and needs over {needed / 2**30:,.0f} GiB to train, but the "
            f"{device} has {room / 2**30:,.0f} GiB"
        )


def _count_weights(plan: NamedPlan, shape: Shape) -> int:
    """Without building a deep model: each layer after the third adds what the third did."""

    def with_layers(layers: int) -> int:
        with torch.device("meta"), warnings.catch_warnings(), torch.random.fork_rng([]):
            warnings.simplefilter("ignore")
            network = dataclasses.replace(plan, layers=layers).network(shape)
        return sum(parameter.numel() for parameter in network.parameters())

    if plan.layers <= 3:
        return with_layers(plan.layers)
    with_three = with_layers(3)
    return with_three + (plan.layers - 3) * (with_three - with_layers(2))
