"""One class for each node of a graph, trained full batch on the cross entropy."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, ClassVar, NamedTuple

from torch import Tensor, nn

from . import metrics
from .labelled_graph import LabelledGraph


class Predictions(NamedTuple):
    ids: list[Any]
    labels: list[Any]
    probabilities: Tensor  # [N, classes] on the CPU, in the order of the model's `classes`


class NodeClassification:
    """The best epoch is chosen on the validation nodes, or on the training nodes if there are none.

    `held_out` is another graph to test on. It is scored after every epoch only if `watched`.
    """

    CURVES: ClassVar = {"train_acc": "training", "val_acc": "validation", "test_acc": "test"}
    SCORES: ClassVar = {
        "test_accuracy": "test accuracy",
        "test_roc_auc": "ROC AUC",
        "majority_accuracy": "majority class",
    }

    def __init__(
        self,
        data: LabelledGraph,
        held_out: LabelledGraph | None = None,
        classes: int | None = None,
        metric: str = "accuracy",
        class_weights: bool = False,
        watched: bool = True,
    ) -> None:
        if "train" not in data.nodes:
            raise ValueError("there is nothing to train on: train_mask selects no labelled node")
        self.data, self.tested = data, data if held_out is None else held_out.for_testing()
        self._watched = self.tested if watched else data
        self._metric, self._class_weights = metrics.METRICS[metric], class_weights
        self._top_class = int(data.y.max()) if len(data.y) else 0
        self.device, self.ranks = data.x.device, data.ranks
        self.inputs, self.outputs = data.x.shape[-1], classes or self._top_class + 1

    def losses(self, model: nn.Module, ahead: Tensor | None) -> Iterator[Tensor]:
        logits, nodes = self.data.run(model) if ahead is None else ahead, self.data.nodes["train"]
        if self._top_class >= logits.shape[1]:
            raise ValueError(
                f"y has the class {self._top_class}, "
                f"but the model has only {logits.shape[1]} outputs"
            )
        chosen, y = logits.index_select(0, nodes), self.data.y[nodes]
        yield metrics.loss_share(chosen, y, self.ranks, self._class_weights)

    def evaluate(self, model: nn.Module, one_pass: bool) -> tuple[float, dict[str, float], Any]:
        data, watched = self.data, self._watched
        ahead = data.run(model) if one_pass else None
        logits = data.logits(model) if ahead is None else ahead.detach()
        chooser = "val" if "val" in data.nodes else "train"
        nodes = data.nodes[chooser]
        if self.ranks.total((~logits[nodes].isfinite()).sum()):
            return math.nan, {}, None
        score = self._metric(logits[nodes], data.y[nodes], self.ranks)
        if score is None:
            raise ValueError("the metric roc_auc needs two classes, both in the validation nodes")
        test_logits = logits if watched is data else watched.logits(model)
        curves = _accuracy(data, logits, "train"), _accuracy(data, logits, chooser)
        tested = _accuracy(watched, test_logits, "test")
        return score, dict(zip(self.CURVES, (*curves, tested), strict=True)), ahead

    def test(self, model: nn.Module) -> dict[str, float | None]:
        logits, nodes = self.tested.logits(model), self.tested.nodes.get("test")
        if nodes is None:
            return dict.fromkeys(self.SCORES)
        y, train_y = self.tested.y[nodes], self.data.y[self.data.nodes["train"]]
        return {
            "test_accuracy": metrics.accuracy(logits[nodes], y, self.ranks),
            "test_roc_auc": metrics.roc_auc(logits[nodes], y, self.ranks),
            "majority_accuracy": metrics.majority(train_y, y, logits.shape[1], self.ranks),
        }

    def size(self) -> dict[str, int]:
        return dict(zip(("nodes", "edges"), self.data.size, strict=True))

    def digest(self) -> str:
        return self.data.digest()

    def predict(self, model: nn.Module) -> Tensor:
        return self.tested.logits(model).argmax(1).cpu()


def predictions(logits: Tensor, ids: Sequence[Any], classes: list[Any]) -> Predictions:
    labels = [classes[best] for best in logits.argmax(1).tolist()]
    return Predictions(list(ids), labels, logits.float().softmax(1).cpu())


def _accuracy(data: LabelledGraph, logits: Tensor, split: str) -> float:
    nodes = data.nodes.get(split)
    return math.nan if nodes is None else metrics.accuracy(logits[nodes], data.y[nodes], data.ranks)
