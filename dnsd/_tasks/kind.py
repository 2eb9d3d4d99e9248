"""`TaskKind`: a row of the table of tasks, which is all that the rest of dnsd knows of one."""

from __future__ import annotations

import abc
import contextlib
import dataclasses
from collections.abc import Sequence
from typing import TYPE_CHECKING, ClassVar, NamedTuple

import torch
from torch import Tensor, nn

from .._data.dataset import Dataset, Name
from .._data.options import LabelForm, TableSource, Target
from .._json import JsonObject
from .feeder import Feeder
from .objective import Objective
from .predictions import AnyPredictions
from .subgraphs import Sampling
from .task import Goal, Task

if TYPE_CHECKING:
    from torch_geometric.data import Data

    from .._nn.calling import Inputs


class Defaults(NamedTuple):
    """The settings that differ from the command's own, which are the DNSD paper's."""

    of_any_model: JsonObject
    of_dnsd_models: JsonObject


@dataclasses.dataclass(frozen=True)
class Setup:
    """What the task of one trial is made of."""

    feeder: Feeder
    split: int
    goal: Goal
    sampling: Sampling
    pool: str | None = None


class ModuleTraining(NamedTuple):
    """How `train_model` trains a user's module in place."""

    task: Task
    network: nn.Module  # the module itself, or the module under a head without weights to learn
    predicted: Inputs  # the graph whose nodes `train_model` then predicts


@dataclasses.dataclass(frozen=True)
class Query:
    """What a user asks of a trained model, besides the data."""

    pairs: TableSource | None = None
    top: int | None = None


class TaskKind(abc.ABC):
    name: ClassVar[str]
    label_form: ClassVar[LabelForm | None]  # how its labels are read; None if it learns the edges
    objective: ClassVar[type[Objective]]
    takes_class_weights: ClassVar[bool] = False
    spans_ranks: ClassVar[bool] = False  # full batch on one graph, under torchrun
    csv_digits: ClassVar[int] = 6  # of a prediction's numbers
    # Raised when a correction changes its results, so that a sweep does not reuse the earlier ones.
    revision: ClassVar[int] = 0
    # What was wrong with its runs of formats 1 and 2, if anything.
    fault_of_format_2: ClassVar[str | None] = None

    @property
    def target(self) -> Target:
        """What a reader needs to know of it."""
        return Target(self.name, self.label_form)

    @abc.abstractmethod
    def check(self, dataset: Dataset) -> None:
        """Refuses data from which this task can learn nothing."""

    @abc.abstractmethod
    def summary(self, dataset: Dataset) -> str:
        """Two lines: what was read, and what was inferred."""

    @abc.abstractmethod
    def defaults(self, dataset: Dataset) -> Defaults: ...

    def better_metric(self, dataset: Dataset) -> str | None:
        """A metric that tells epochs apart on this data, if the default one would not."""
        return None

    @abc.abstractmethod
    def task(self, setup: Setup) -> Task:
        """The task of one trial. Its `shape` picks the `Network`, which is this task's head."""

    @abc.abstractmethod
    def columns(self, names: Sequence[Name]) -> list[str]:
        """The columns of its predictions, for a run with those classes or labels."""

    @abc.abstractmethod
    def predict(
        self, network: nn.Module, out: Tensor, dataset: Dataset, query: Query
    ) -> AnyPredictions:
        """The predictions from the network's output. The data set has the run's classes."""

    def numbers_of_draw(
        self, network: nn.Module, out: Tensor, dataset: Dataset, predicted: AnyPredictions
    ) -> Tensor:
        """The numbers of those predictions, as one of the draws that they average gives them."""
        numbers = self.predict(network, out, dataset, Query())[-1]
        assert isinstance(numbers, Tensor)
        return numbers

    def joint_output(self, outputs: Sequence[Tensor], shares: Sequence[float]) -> Tensor:
        """What an ensemble gives, from what its members give and their shares."""
        return self.objective.average(outputs, shares)

    def joint_head(self, networks: Sequence[nn.Module], shares: Sequence[float]) -> nn.Module:
        """What `predict` takes as an ensemble's network."""
        return nn.Identity()

    def in_own_units(self, network: nn.Module, out: Tensor) -> Tensor:
        """A network's output as a user gets it from calling the trained model."""
        return out

    @abc.abstractmethod
    def training_of_module(
        self, module: nn.Module, data: Data, test_data: Data | None, device: torch.device
    ) -> contextlib.AbstractContextManager[ModuleTraining]:
        """For `train_model`, which trains within this context."""

    @abc.abstractmethod
    def module_predictions(self, out: Tensor, data: Data) -> Tensor:
        """What `train_model` returns for the module's output."""


def describe_size(dataset: Dataset, rows: str, aim: str, splits: str) -> str:
    """A task's summary, from its own words for the rows, for what is learned and for the splits."""
    sizes = f"{dataset.edges.num_edges:,} stored edges, {dataset.num_features:,} features"
    return f"read {rows}, {sizes}, {aim}\n{dataset.inferred}; {splits}"
