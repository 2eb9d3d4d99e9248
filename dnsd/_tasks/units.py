"""Lets a user's model learn standardised values, and yet answer in the labels' own units."""

import contextlib
import warnings
from collections.abc import Iterator

import torch
from torch import Tensor, nn

from .._nn.calling import LayerCall, watching_the_output_layer
from .._nn.network import run_in_evaluation
from .nodes import Nodes


@contextlib.contextmanager
def in_standard_units(model: nn.Module, task: Nodes) -> Iterator[None]:
    """Afterwards the labels' mean and deviation are folded into the model's last layer. A model
    that does not end in a linear layer learns the labels as they are."""
    assert task.unit is not None
    with watching_the_output_layer(model) as last_call:
        out = run_in_evaluation(model, task.example())
    task.objective.check_width(out)
    mean, deviation = task.unit.clone()
    layer = _final_linear_layer(last_call, out)
    if layer is None:
        task.unit[0] = 0
        task.unit[1] = 1
        orders_of_magnitude = (mean.abs() + deviation).log10().abs()
        if (orders_of_magnitude > 1).any():
            advice = "so y is not standardised for it, and it may learn slowly; dnsd.fit does that"
            warnings.warn(f"{type(model).__name__} ends in no linear layer, {advice}", stacklevel=2)
        yield
        return

    out, y = task.data.part("train", out)
    is_in_own_units = task.objective.loss((out - mean) / deviation, y) < task.objective.loss(out, y)
    if is_in_own_units:  # as after an earlier call
        _rescale(layer, -mean / deviation, 1 / deviation)
    try:
        yield
    finally:
        _rescale(layer, mean, deviation)


def _final_linear_layer(last_call: list[LayerCall], out: Tensor) -> nn.Linear | None:
    """The `Linear`, torch's or PyG's, that gives the model's output, if its weight is plain."""
    if not last_call:
        return None
    layer, _, output = last_call[0]
    if type(layer).__name__ != "Linear" or not torch.equal(output, out):  # type: ignore[arg-type]
        return None
    has_plain_weights = all(isinstance(w, nn.Parameter) for w in (layer.weight, layer.bias))
    return layer if has_plain_weights else None  # type: ignore[return-value]


@torch.no_grad()
def _rescale(layer: nn.Linear, shift: Tensor, factor: Tensor) -> None:
    """Makes the layer give its former output times `factor`, plus `shift`."""
    layer.weight.copy_(layer.weight * factor[:, None])
    layer.bias.copy_(layer.bias * factor + shift)
