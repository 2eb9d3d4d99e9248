"""`Task`: all that the trainer knows of what is learned in one trial."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple, Protocol

import torch
from torch import Tensor, nn

from .._data.dataset import Name
from .._data.drawn_splits import PARTS
from .._nn.calling import Inputs
from .._nn.draws import in_each_draw
from .._nn.network import Shape, run_in_evaluation
from .._ranks.group import ONE_PROCESS, Processes
from .objective import Objective, Scores, as_number
from .significance import lead

# When the test part is scored: after each epoch, once in the end, or not at all.
Testing = Literal["always", "last", "never"]


class Evaluation(NamedTuple):
    """An epoch's scores, as numbers on the device."""

    score: Tensor  # picks the best epoch: higher is better, and NaN means that training diverged
    curves: list[Tensor]
    # The output with its gradient, where that spares the next epoch its forward pass.
    output: Tensor | None = None


class Outputs(NamedTuple):
    """A model's outputs for the part that picks the best epoch, and for the test part if any."""

    validation: Tensor
    test: Tensor | None
    # Rows whose products score more pairs than could be listed; see `Recommendations.factors`.
    factors: Tensor | None = None

    def to(self, device: torch.device) -> "Outputs":
        others = (None if part is None else part.to(device) for part in self[1:])
        return Outputs(self.validation.to(device), *others)


def mean_of_products(factors: Sequence[Tensor], shares: Sequence[float]) -> Tensor:
    """Factors whose products are the weighted mean of those of several."""
    return torch.cat([share**0.5 * each for each, share in zip(factors, shares, strict=True)], 1)


class Task(Protocol):
    """Across ranks, every rank makes each call, and all get the same scores."""

    curves: tuple[str, ...]  # the names of an `Evaluation`'s curves
    device: torch.device
    has_validation: bool  # or else the training part stands in for it
    objective: Objective
    ranks: Processes
    reported_metric: str  # the test score that goes with the metric for the best epoch
    shape: Shape
    unit: Tensor | None  # for a network whose outputs are standardised; see `Network`
    varies: str | None  # what differs from epoch to epoch, so that one cannot be replayed

    def losses(self, model: nn.Module, output: Tensor | None) -> Iterator[Tensor]:
        """This rank's term of the loss for each step of an epoch. `output` is `evaluate`'s."""

    def evaluate(self, model: nn.Module, one_pass: bool) -> Evaluation:
        """Scores an epoch. With `one_pass` the model computes the same in training as in
        evaluation, so the result may hold the output for the next call of `losses`."""

    def predicted(self, model: nn.Module, inputs: Inputs) -> Tensor:
        """The model's output in evaluation; for a Bayesian model, the average of its draws."""

    def outputs(self, model: nn.Module) -> Outputs:
        """What the methods below judge, be it one model's or an average."""

    def validation_score(self, out: Tensor) -> Tensor:
        """As in an `Evaluation`."""

    def validation_loss(self, out: Tensor) -> Tensor: ...

    def test_scores(self, outputs: Outputs) -> Scores:
        """The scores on the test part, beside those of a trivial guess."""

    def beats_guess(self, out: Tensor | None) -> bool | None:
        """Whether the test score is clearly better than that guess's; None if there is none."""

    def lead(self, ours: Outputs, theirs: Outputs) -> int:
        """1 if ours are clearly better, -1 if clearly worse, or else 0: on the test part, which has
        had no say in choosing either, or without one on validation."""

    def example(self) -> Inputs:
        """Inputs like those that the model will get."""

    def size(self) -> dict[str, int]:
        """The numbers of nodes and edges, and of graphs if there are many."""

    def digest(self) -> str:
        """A digest of the data, by which a run folder knows it again."""


@dataclasses.dataclass(frozen=True)
class Goal:
    """What is learned, and how it is judged."""

    objective: type[Objective]
    metric: str | None = None  # picks the best epoch; by default the objective's first
    class_weights: bool = False
    names: Sequence[Name] | None = None  # of the classes or labels; by default their numbers
    testing: Testing = "always"


class Part(NamedTuple):
    """The outputs for the training, validation or test part, and their labels."""

    out: Tensor
    y: Tensor


class ScoredTask:
    """What the tasks share. The best epoch is chosen on the validation part, or on the training
    part if there is none.

    Args:
        labels: those of each part that has any, by its name in `PARTS`.
    """

    varies: str | None = None

    def __init__(
        self, goal: Goal, labels: dict[str, Tensor], ranks: Processes = ONE_PROCESS
    ) -> None:
        if "train" not in labels:
            raise ValueError("there is nothing to train on: the training part has no label")
        y = labels["train"]
        self.goal = goal
        self.device = y.device
        self.ranks = ranks
        names = goal.names or list(range(y.shape[1]))
        self.objective = goal.objective(y, names, goal.class_weights, ranks)
        self.unit = self.objective.unit
        self._test_labels = labels.get("test")
        self.has_validation = "val" in labels
        self._deciding_part = "val" if self.has_validation else "train"
        self._curve_metric = self.objective.METRICS[0]
        self._metric = goal.metric or self._curve_metric
        self.reported_metric = self.objective.reported_metric(self._metric)
        self._validation_labels = labels[self._deciding_part]
        self.objective.check_metric(self._metric, self._validation_labels)
        short_name = self._curve_metric.replace("accuracy", "acc")
        self.curves: tuple[str, ...] = (*(f"{part}_{short_name}" for part in PARTS), "val_loss")

    def predicted(self, model: nn.Module, inputs: Inputs) -> Tensor:
        return self._mean_of_draws(in_each_draw(model, lambda: run_in_evaluation(model, inputs)))

    def _mean_of_draws(self, outputs: list[Tensor]) -> Tensor:
        count = len(outputs)
        return outputs[0] if count == 1 else self.objective.average(outputs, [1 / count] * count)

    def validation_score(self, out: Tensor) -> Tensor:
        return self.objective.merit(self._metric, out, self._validation_labels)

    def validation_loss(self, out: Tensor) -> Tensor:
        return self.objective.score("loss", out, self._validation_labels)

    def test_scores(self, outputs: Outputs) -> Scores:
        if (out := outputs.test) is None or self._test_labels is None:
            return dict.fromkeys(self.objective.SCORES)
        scores = self.objective.test(out, self._test_labels)
        if (
            scores.get(key := f"test_{self.reported_metric}") is None
        ):  # one that only --metric asks for
            scores[key] = as_number(
                self.objective.score(self.reported_metric, out, self._test_labels)
            )
        return scores

    def beats_guess(self, out: Tensor | None) -> bool | None:
        if out is None or self._test_labels is None:
            return None
        if self.objective.score(self.reported_metric, out, self._test_labels).isnan():
            return None
        return all(
            lead(self.objective, self.reported_metric, out, guess, self._test_labels) > 0
            for guess in self._trivial_guesses(out)
        )

    def lead(self, ours: Outputs, theirs: Outputs) -> int:
        pair, y = (ours.validation, theirs.validation), self._validation_labels
        if ours.test is not None and theirs.test is not None and self._test_labels is not None:
            pair, y = (ours.test, theirs.test), self._test_labels
        return lead(self.objective, self._metric, *pair, y)

    def _trivial_guesses(self, out: Tensor) -> list[Tensor]:
        """Those for the test part, in the shape of a model's outputs for it."""
        return [self.objective.trivial_output.expand_as(out)]

    @property
    def _is_tested(self) -> bool:
        return self.goal.testing != "never" and self._test_labels is not None

    def _shape(
        self,
        inputs: int,
        edge_dim: int | None,
        of: str,
        types: tuple[int, int] = (0, 0),
        pool: str | None = None,
    ) -> Shape:
        return Shape(
            inputs,
            len(self.objective.names),
            of,
            edge_dim,
            pool,
            are_classes=self.objective.ARE_CLASSES,
            is_scaled=self.unit is not None,
            node_types=types[0],
            edge_types=types[1],
        )

    def _evaluation(self, parts: dict[str, Part], output: Tensor | None = None) -> Evaluation:
        """The scores of those parts, among which the test part may be missing."""
        objective, deciding = self.objective, parts[self._deciding_part]
        curves = {name: objective.score(self._curve_metric, *part) for name, part in parts.items()}
        score = curves[self._deciding_part]
        loss = objective.score("loss", *deciding)
        if self._metric == "loss":
            score = loss
        elif self._metric != self._curve_metric:
            score = objective.score(self._metric, *deciding)
        score = objective.higher_is_better(self._metric, score, deciding.out)
        on_test = curves["test"] if "test" in curves else torch.full_like(score, torch.nan)
        points = [curves["train"], curves[self._deciding_part], on_test, loss]
        return Evaluation(score, points, output)
