"""Several labels for each node or graph, each of which is yes or no."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor

from .._data.dataset import Dataset, Name
from .labelled import LabelledKind
from .metrics import RANKINGS, ratio
from .objective import ColumnObjective, log_of_average
from .predictions import Naming, Predictions

if TYPE_CHECKING:
    from torch_geometric.data import Data


class YesOrNo(ColumnObjective):
    """Each label is 0 or 1, and the model gives its logit."""

    METRICS = ("roc_auc", "accuracy", "average_precision", "loss")
    SCORES: ClassVar[tuple[str, ...]] = (
        "test_roc_auc",
        "test_accuracy",
        "test_average_precision",
        "baseline_roc_auc",
        "baseline_accuracy",
        "baseline_average_precision",
    )

    @classmethod
    def checked_labels(cls, y: Tensor, rows: int, owner: str) -> Tensor:
        y = super().checked_labels(y, rows, owner)
        if not ((y == 0) | (y == 1) | y.isnan()).all():
            raise ValueError(f"for multilabel, {owner}.y must be 0 or 1, or NaN for no label")
        return y

    def _learn(self, y: Tensor, class_weights: bool) -> None:
        share = self._training_means(y)
        self._logit_of_the_commoner = share - 0.5
        self._weights_of_yes = None
        if class_weights:  # a label that never changes has nothing to balance
            varies = (share > 0) & (share < 1)
            self._weights_of_yes = torch.where(varies, (1 - share) / share, 1)

    @property
    def trivial_output(self) -> Tensor:
        return self._logit_of_the_commoner

    @classmethod
    def average(cls, outputs: Sequence[Tensor], shares: Sequence[float]) -> Tensor:
        yes = log_of_average([F.logsigmoid(out) for out in outputs], shares)
        no = log_of_average([F.logsigmoid(-out) for out in outputs], shares)
        return yes - no

    def loss(self, out: Tensor, y: Tensor, weighted: bool = True) -> Tensor:
        weights = None
        if weighted and self._weights_of_yes is not None:
            weights = self._weights_of_yes.to(out.dtype)
        target = y.nan_to_num().to(out.dtype)
        losses = F.binary_cross_entropy_with_logits(
            out, target, reduction="none", pos_weight=weights
        )
        return self._mean_loss(losses, y)

    def _metric_of_each(self, name: str, out: Tensor, y: Tensor) -> Tensor:
        if name == "accuracy":
            return ratio((out > 0) == y, ~y.isnan(), self.ranks)
        return RANKINGS[name](self.ranks.joined(out), self.ranks.joined(y)).to(out.device)

    def check_metric(self, metric: str, y: Tensor) -> None:
        if self._is_undefined(metric, y):
            problem = "needs a label that is both 0 and 1 in the validation part"
            raise ValueError(f"the metric {metric} {problem}; --metric loss does not")


class Multilabel(LabelledKind):
    name = "multilabel"
    label_form = "multilabel"
    objective = YesOrNo
    takes_class_weights = True

    def columns(self, names: Sequence[Name]) -> list[str]:
        return ["id", "label", *(f"p_{name}" for name in names)]

    def _predictions(self, out: Tensor, dataset: Dataset) -> Predictions:
        names = dataset.classes
        labels = [[names[index] for index in row.nonzero()[0]] for row in (out > 0).numpy()]
        predictions = Predictions(list(dataset.ids), labels, out.float().sigmoid())
        return predictions._named(Naming.of(dataset, self.columns(names)))

    def module_predictions(self, out: Tensor, data: Data) -> Tensor:
        return super().module_predictions(out.sigmoid(), data)
