"""The draws of a Bayesian model that its scores and predictions average."""

from collections.abc import Callable
from typing import TypeVar

from torch import nn

from .._declaration import BayesianModel

Result = TypeVar("Result")


def bayesian_parts(model: nn.Module) -> list[BayesianModel]:
    """The model, or those of its parts, that draw at random in every pass."""
    return [part for part in model.modules() if isinstance(part, BayesianModel)]


def draw_count(model: nn.Module) -> int:
    """How many draws its prediction averages; 1 for a model that makes none."""
    return max((part.ensemble_size for part in bayesian_parts(model)), default=1)


def in_each_draw(
    model: nn.Module, compute: Callable[[], Result], count: int | None = None
) -> list[Result]:
    """compute(), once in each of the model's draws, or of the first `count`. They are the same
    draws every time, so that a prediction repeats and epochs are scored alike."""
    parts = bayesian_parts(model)
    if not parts:
        return [compute()]
    results = []
    try:
        for number in range(count or draw_count(model)):
            for position, part in enumerate(parts):
                part._fixed_draw = number * len(parts) + position
            results.append(compute())
    finally:
        for part in parts:
            part._fixed_draw = None
    return results
