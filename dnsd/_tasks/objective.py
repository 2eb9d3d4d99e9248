"""`Objective`: the loss and the scores for one kind of label, be it of nodes, graphs or pairs."""

import abc
from collections.abc import Sequence
from typing import ClassVar

import torch
from torch import Tensor

from .._data.dataset import Name
from .._ranks.group import ONE_PROCESS, Processes
from .._tensors import constants
from .metrics import ERRORS, ratio

Scores = dict[str, float | None]  # None stands for a score that these labels do not define


class Objective(abc.ABC):
    """It learns what it needs to know of the labels from `y`, those of the training part. Across
    ranks, every rank makes each call."""

    METRICS: ClassVar[tuple[str, ...]]  # that can pick the best epoch; the first has the curves
    SCORES: ClassVar[tuple[str, ...]]  # that `test` gives
    ARE_CLASSES: ClassVar[bool] = False
    unit: Tensor | None = None  # the labels' mean and deviation, if the outputs are standardised

    def __init__(
        self,
        y: Tensor,
        names: Sequence[Name],
        class_weights: bool = False,
        ranks: Processes = ONE_PROCESS,
    ) -> None:
        self.names = names
        self.ranks = ranks
        self._learn(y, class_weights)

    @classmethod
    @abc.abstractmethod
    def checked_labels(cls, y: Tensor, rows: int, owner: str) -> Tensor:
        """The `y` of a user's `Data`, in the form that the other methods take."""

    @abc.abstractmethod
    def _learn(self, y: Tensor, class_weights: bool) -> None: ...

    @abc.abstractmethod
    def loss(self, out: Tensor, y: Tensor, weighted: bool = True) -> Tensor:
        """This rank's term of the mean loss. Unless `weighted`, any class weights are left out."""

    @abc.abstractmethod
    def _metric(self, name: str, out: Tensor, y: Tensor) -> Tensor:
        """One of the `METRICS` other than the loss, over all ranks."""

    @abc.abstractmethod
    def test(self, out: Tensor, y: Tensor) -> Scores:
        """The `SCORES` of the test part."""

    @abc.abstractmethod
    def check_metric(self, metric: str, y: Tensor) -> None:
        """Raises unless the metric can be worked out on these labels."""

    @property
    @abc.abstractmethod
    def trivial_output(self) -> Tensor:
        """[outputs]: the best guess that ignores the features and the graph."""

    @classmethod
    def average(cls, outputs: Sequence[Tensor], shares: Sequence[float]) -> Tensor:
        """The output of an ensemble whose members have those shares, which sum to 1."""
        stacked = torch.stack(list(outputs), dim=-1)
        return stacked @ constants(shares, stacked)

    @classmethod
    def reported_metric(cls, metric: str) -> str:
        """The score on the test part that goes with a metric for the validation part."""
        return cls.METRICS[0] if metric == "loss" else metric

    def check_width(self, out: Tensor) -> None:
        """Raises unless the model has the outputs that the labels need."""
        if out.shape[1] != len(self.names):
            problem = f"y has {len(self.names)} labels, but the model has {out.shape[1]} outputs"
            raise ValueError(problem)

    def score(self, name: str, out: Tensor, y: Tensor) -> Tensor:
        """One of the `METRICS`, over all ranks and in float64."""
        if name == "loss":
            return self.ranks.total(self.loss(out, y, weighted=False)).double()
        return self._metric(name, out, y)

    def merit(self, name: str, out: Tensor, y: Tensor) -> Tensor:
        """`score`, with a minus if it is an error."""
        score = self.score(name, out, y)
        return -score if name in ERRORS else score

    def higher_is_better(self, name: str, score: Tensor, out: Tensor) -> Tensor:
        """A score of those outputs with a minus if it is an error, or NaN if training diverged."""
        has_diverged = self.ranks.total((~out.isfinite()).sum()) > 0
        return (-score if name in ERRORS else score).masked_fill(has_diverged, torch.nan)


class ColumnObjective(Objective):
    """y is [n, labels] in float64, with NaN for an empty cell. A score is the labels' mean."""

    @classmethod
    def checked_labels(cls, y: Tensor, rows: int, owner: str) -> Tensor:
        if y.dim() not in (1, 2) or len(y) != rows or y.is_complex():
            found = f"{y.dtype} of shape {list(y.shape)}"
            raise ValueError(f"{owner}.y must have a row for each of the {rows} nodes, not {found}")
        return y.double().reshape(rows, -1)

    @abc.abstractmethod
    def _metric_of_each(self, name: str, out: Tensor, y: Tensor) -> Tensor:
        """[labels], with NaN for a label on which the metric is not defined."""

    def _metric(self, name: str, out: Tensor, y: Tensor) -> Tensor:
        return self._metric_of_each(name, out, y).nanmean()

    def _is_undefined(self, metric: str, y: Tensor) -> bool:
        return bool(self.score(metric, torch.zeros_like(y), y).isnan())

    def _mean_loss(self, losses: Tensor, y: Tensor) -> Tensor:
        """This rank's term of the mean over the cells that are not empty."""
        is_empty = y.isnan()
        return losses.masked_fill(is_empty, 0).sum() / self.ranks.total((~is_empty).sum())

    def _training_means(self, y: Tensor) -> Tensor:
        """The mean of each label, which must have a value."""
        means = ratio(y.nan_to_num(), ~y.isnan(), self.ranks)
        if means.isnan().any():
            name = self.names[int(means.isnan().nonzero()[0])]
            raise ValueError(f"the label {name} has no value in the training part")
        return means

    def test(self, out: Tensor, y: Tensor) -> Scores:
        """The `SCORES` of the outputs and of a trivial guess, then each of several labels'."""
        means: Scores = {}
        of_labels: Scores = {}
        for key in self.SCORES:
            whose, metric = key.split("_", 1)
            guess = out if whose == "test" else self.trivial_output.expand_as(out)
            scores = self._metric_of_each(metric, guess, y)
            means[key] = as_number(scores.nanmean())
            if whose == "test" and len(self.names) > 1:
                for name, score in zip(self.names, scores, strict=True):
                    of_labels[f"{key}/{name}"] = as_number(score)
        return means | of_labels


def log_of_average(logs: Sequence[Tensor], shares: Sequence[float]) -> Tensor:
    """The logarithm of the weighted mean of probabilities that are given as logarithms."""
    stacked = torch.stack(list(logs), dim=-1)
    return (stacked + constants(shares, stacked).log()).logsumexp(-1)


def as_number(score: Tensor) -> float | None:
    """A score for JSON, in which None stands for NaN."""
    return None if score.isnan() else float(score)
