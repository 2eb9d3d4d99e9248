"""One class for each node or graph."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from .._data.dataset import Dataset, Name
from .kind import Defaults
from .labelled import LabelledKind
from .metrics import RANKINGS, ratio
from .objective import Objective, Scores, as_number, log_of_average
from .predictions import Naming, Predictions

if TYPE_CHECKING:
    from torch_geometric.data import Data

DOMINANT_SHARE = 0.75  # with this much in one class, the others count as rare
CLASSES_AT_A_TIME = 16  # are ranked, since each takes several copies of its column


class Classes(Objective):
    """y is [n], the number of each row's class.

    Of two classes, the `RANKINGS` judge how well the one that is rarer in training is found. Of
    more, they are the mean over the classes, each against the rest.
    """

    METRICS = ("accuracy", "roc_auc", "average_precision", "loss")
    SCORES = ("test_accuracy", "test_roc_auc", "test_average_precision", "majority_accuracy")
    ARE_CLASSES = True

    @classmethod
    def checked_labels(cls, y: Tensor, rows: int, owner: str) -> Tensor:
        if y.is_floating_point() or y.is_complex() or y.shape not in ((rows,), (rows, 1)):
            raise ValueError(
                f"{owner}.y must hold one integer class for each of the {rows} nodes, not "
                f"{y.dtype} of shape {list(y.shape)}; "
                'or pass task_type="regression" or "multilabel"'
            )
        return y.flatten().long()

    def _learn(self, y: Tensor, class_weights: bool) -> None:
        counts = self.ranks.total(torch.bincount(y, minlength=len(self.names)))
        self._counts = counts
        self._rarer_of_two = 0 if len(counts) == 2 and counts[0] < counts[1] else 1
        self._counts_for_weights = counts if class_weights else None

    @property
    def trivial_output(self) -> Tensor:
        return self._counts.double().log1p()

    @classmethod
    def average(cls, outputs: Sequence[Tensor], shares: Sequence[float]) -> Tensor:
        return log_of_average([out.log_softmax(1) for out in outputs], shares)

    def check_width(self, out: Tensor) -> None:
        highest, outputs = len(self.names) - 1, out.shape[1]
        if outputs <= highest:
            raise ValueError(f"y has the class {highest}, but the model has only {outputs} outputs")

    def check_metric(self, metric: str, y: Tensor) -> None:
        if metric in RANKINGS and len(self.ranks.joined(y).unique()) < 2:
            raise ValueError(f"the metric {metric} needs two classes in the validation part")

    def loss(self, out: Tensor, y: Tensor, weighted: bool = True) -> Tensor:
        if weighted and self._counts_for_weights is not None:
            weights = 1 / self._counts_for_weights.clamp(min=1).to(out.dtype)
            total_weight = self.ranks.total(weights.index_select(0, y).double().sum())
            return F.cross_entropy(out, y, weights, reduction="sum") / total_weight.to(out.dtype)
        if self.ranks.count == 1:
            return F.cross_entropy(out, y)
        total_rows = self.ranks.total(y.new_full((), len(y)))
        return F.cross_entropy(out, y, reduction="sum") / total_rows

    def _metric(self, name: str, out: Tensor, y: Tensor) -> Tensor:
        if name == "accuracy":
            return self._accuracy(out.argmax(1), y)
        wide, y = self.ranks.joined(out.double()), self.ranks.joined(y)
        if out.shape[1] == 2:
            sought = self._rarer_of_two
            margin = wide[:, sought] - wide[:, 1 - sought]
            return RANKINGS[name](margin[:, None], (y == sought)[:, None])[0].to(out.device)
        logs = wide.log_softmax(1)
        of_each = [
            RANKINGS[name](logs[:, classes], y[:, None] == classes)
            for classes in torch.arange(out.shape[1], device=y.device).split(CLASSES_AT_A_TIME)
        ]
        return torch.cat(of_each).nanmean().to(out.device)

    def _accuracy(self, guess: Tensor, y: Tensor) -> Tensor:
        return ratio(guess == y, torch.ones_like(y), self.ranks)

    def test(self, out: Tensor, y: Tensor) -> Scores:
        has_two_classes = out.shape[1] == 2
        return {
            "test_accuracy": as_number(self.score("accuracy", out, y)),
            "test_roc_auc": as_number(self.score("roc_auc", out, y)) if has_two_classes else None,
            "test_average_precision": as_number(self.score("average_precision", out, y)),
            "majority_accuracy": as_number(self._accuracy(self._counts.argmax(), y)),
        }


class Classification(LabelledKind):
    name = "classification"
    label_form = "classification"
    objective = Classes
    takes_class_weights = True
    defaults_of_nodes = Defaults({}, {})

    def check(self, dataset: Dataset) -> None:
        super().check(dataset)
        _check_two_classes(dataset.y, dataset.classes)

    def better_metric(self, dataset: Dataset) -> str | None:
        """With a rare class, the best accuracy may be that of never predicting it."""
        train, validation, _ = dataset.masks_of(0)
        counts = np.bincount(dataset.y[train | validation], minlength=1)
        if counts.max() < DOMINANT_SHARE * counts.sum():
            return None
        for split in range(dataset.split_count):
            train, validation, _ = dataset.masks_of(split)
            if len(np.unique(dataset.y[validation if validation.any() else train])) < 2:
                return None
        return "roc_auc"

    def _check_labels_of_nodes(self, y: Tensor) -> None:
        if (y < 0).any():
            _check_two_classes(y.cpu().numpy(), range(int(y.max()) + 1))

    def columns(self, names: Sequence[Name]) -> list[str]:
        return ["id", "label", *(f"p_{name}" for name in names)]

    def _predictions(self, out: Tensor, dataset: Dataset) -> Predictions:
        labels = [dataset.classes[best] for best in out.argmax(1).tolist()]
        predictions = Predictions(list(dataset.ids), labels, out.float().softmax(1))
        return predictions._named(Naming.of(dataset, self.columns(dataset.classes)))

    def module_predictions(self, out: Tensor, data: Data) -> Tensor:
        return out.argmax(1)


def _check_two_classes(y: np.ndarray, names: Sequence[Name]) -> None:
    """With one class, any model would score 100%."""
    present = np.unique(y[y >= 0])
    if len(present) != 1:
        return
    problem = f"training needs two classes or more, but every label is {names[present[0]]}"
    if (y < 0).any():
        problem += "; a negative number means no label, so classes of -1 and 1 must become 0 and 1"
    raise ValueError(problem)
