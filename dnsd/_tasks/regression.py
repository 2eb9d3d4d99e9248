"""One or more numbers for each node or graph."""

import contextlib
import warnings
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from .._data.dataset import Dataset, Name
from .._data.label_rules import farthest_gap
from .._nn.network import Network
from .kind import Defaults
from .labelled import LabelledKind
from .metrics import ratio
from .nodes import Nodes
from .objective import ColumnObjective
from .predictions import Naming, ValuePredictions
from .units import in_standard_units

ROUNDING = 1e-12  # a deviation below this share of the mean is that of a constant
# How many times as far out as any other a label lies, for a warning and for a refusal.
SUSPECT_GAP, HOPELESS_GAP = 1e3, 1e12


class Values(ColumnObjective):
    """The model's outputs are standardised, and the scores are in the labels' own units."""

    METRICS = ("rmse", "mae", "r2", "loss")
    SCORES = ("test_rmse", "test_mae", "test_r2", "baseline_rmse", "baseline_mae", "baseline_r2")
    unit: Tensor

    @classmethod
    def checked_labels(cls, y: Tensor, rows: int, owner: str) -> Tensor:
        y = super().checked_labels(y, rows, owner)
        if y.isinf().any():
            raise ValueError(f"for regression, {owner}.y must be finite, or NaN for no label")
        return y

    def _learn(self, y: Tensor, class_weights: bool) -> None:
        mean = self._training_means(y)
        deviation = self._variance(y, mean).sqrt()
        self.unit = torch.stack([mean, deviation.masked_fill(deviation == 0, 1)])

    def _variance(self, y: Tensor, mean: Tensor) -> Tensor:
        """Each label's. That of a constant is 0, although its mean has been rounded."""
        variance = ratio((y - mean).square().nan_to_num(), ~y.isnan(), self.ranks)
        return variance.masked_fill(variance.sqrt() <= ROUNDING * mean.abs(), 0)

    def loss(self, out: Tensor, y: Tensor, weighted: bool = True) -> Tensor:
        mean, deviation = self.unit
        target = ((y - mean) / deviation).nan_to_num().to(out.dtype)
        return self._mean_loss((out - target).square(), y)

    def _metric_of_each(self, name: str, out: Tensor, y: Tensor) -> Tensor:
        is_empty = y.isnan()
        errors = in_units(out, self.unit).sub_(y).masked_fill_(is_empty, 0)
        if name == "mae":
            return ratio(errors.abs_(), ~is_empty, self.ranks)
        mean_square = ratio(errors.square_(), ~is_empty, self.ranks)
        if name == "rmse":
            return mean_square.sqrt()
        variance = self._variance(y, ratio(y.nan_to_num(), ~is_empty, self.ranks))
        return (1 - mean_square / variance).masked_fill(variance == 0, torch.nan)

    def check_metric(self, metric: str, y: Tensor) -> None:
        if self._is_undefined(metric, y):
            raise ValueError(f"the metric {metric} needs labels that vary in the validation part")

    @property
    def trivial_output(self) -> Tensor:
        """The training mean."""
        return torch.zeros_like(self.unit[0])


class Regression(LabelledKind):
    name = "regression"
    label_form = "regression"
    objective = Values
    csv_digits = 12

    def check(self, dataset: Dataset) -> None:
        super().check(dataset)
        _check_for_fill_values(dataset.y, dataset.classes)

    def _check_labels_of_nodes(self, y: Tensor) -> None:
        _check_for_fill_values(y.cpu().numpy(), [f"y[:, {k}]" for k in range(y.shape[1])])

    def defaults(self, dataset: Dataset) -> Defaults:
        defaults = super().defaults(dataset)
        if len(dataset.classes) == 1:
            return defaults
        # The labels' units may differ, and the loss is free of them.
        return defaults._replace(of_any_model=defaults.of_any_model | {"metric": "loss"})

    def columns(self, names: Sequence[Name]) -> list[str]:
        return ["id", *(f"predicted_{name}" for name in names)]

    def in_own_units(self, network: nn.Module, out: Tensor) -> Tensor:
        assert isinstance(network, Network)
        return in_units(out, network.unit)

    def _predictions(self, out: Tensor, dataset: Dataset) -> ValuePredictions:
        predictions = ValuePredictions(list(dataset.ids), out)
        return predictions._named(Naming.of(dataset, self.columns(dataset.classes)))

    def _while_a_module_trains(
        self, module: nn.Module, task: Nodes
    ) -> contextlib.AbstractContextManager[None]:
        return in_standard_units(module, task)


def in_units(out: Tensor, unit: Tensor) -> Tensor:
    """Standardised outputs as values in the labels' own units, in float64."""
    mean, deviation = unit
    return (out * deviation).add_(mean)


def _check_for_fill_values(y: np.ndarray, names: Sequence[Name]) -> None:
    """One huge value that stands for "missing" would decide the scale, or the best epoch, alone."""
    for name, values in zip(names, y.T, strict=True):
        value, gap = farthest_gap(values)
        if gap < SUSPECT_GAP:
            continue
        message = (
            f"the label {name} has the value {value:g}, which is huge beside all others; if it "
            f"stands for a missing one, make it empty or NaN, or pass --unlabelled={value!r}"
        )
        if gap >= HOPELESS_GAP:
            raise ValueError(message)
        warnings.warn(message, stacklevel=2)
