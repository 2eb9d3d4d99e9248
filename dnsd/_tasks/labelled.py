"""What the tasks with labels share. Their labels are of nodes, or of whole graphs."""

from __future__ import annotations

import abc
import contextlib
from collections.abc import Iterator
from typing import TYPE_CHECKING

import torch
from torch import Tensor, nn

from .._data.dataset import Dataset
from .._nn.calling import ends_in_log_softmax, has_lazy_parts
from .._nn.network import run_in_evaluation
from .graphs import Graphs
from .kind import Defaults, ModuleTraining, Query, Setup, TaskKind, describe_size
from .labelled_graph import LabelledGraph
from .nodes import Nodes, SampledNodes
from .predictions import AnyPredictions
from .subgraphs import Subgraphs
from .task import Goal, Task

if TYPE_CHECKING:
    from torch_geometric.data import Data

WHOLE_GRAPHS = Defaults(
    of_any_model={
        "batch_size": 64,
        "pool": "sum",
        "lr": 0.003,
        "weight_decay": 0.0,
        "epochs": 80,
        "schedule": "cosine",
        "patience": 0,
    },
    of_dnsd_models={"stalks": 4},
)
COLUMNS_OF_NODES = Defaults(
    of_any_model={"weight_decay": 0.0},
    of_dnsd_models={"options": {"node_mlp": 64, "dropout": 0.1}},
)


class LabelledKind(TaskKind):
    spans_ranks = True
    defaults_of_nodes = COLUMNS_OF_NODES

    def check(self, dataset: Dataset) -> None:
        if len(dataset.classes) < (2 if self.objective.ARE_CLASSES else 1):
            raise ValueError(
                f"training needs labels, with two classes or more, but found "
                f"{len(dataset.classes)}; name their column with --label COLUMN. An edge list "
                "also needs --nodes FILE, a typed graph --label TYPE.COLUMN, and molecules "
                f"--smiles COLUMN; --task link needs none. It was read as: {dataset.inferred}"
            )

    def summary(self, dataset: Dataset) -> str:
        unlabelled = f"({(~dataset.is_labelled).sum():,} unlabelled)"
        rows = f"{len(dataset.y):,} nodes {unlabelled}"
        if dataset.has_whole_graphs:
            rows = f"{len(dataset.y):,} graphs {unlabelled} with {dataset.num_nodes:,} nodes"
        if dataset.types is not None:
            name = dataset.encoding.node_types[0].name
            rows = f"{dataset.num_nodes:,} nodes, of which {len(dataset.y):,} of the type {name} "
            rows += f"are predicted {unlabelled}"
        count = len(dataset.classes)
        aim = f"{self.name} of {count} label{'s' * (count > 1)}"
        if self.objective.ARE_CLASSES:
            aim = f"{count} classes"
        return describe_size(dataset, rows, aim, self._words_for_the_splits(dataset))

    def _words_for_the_splits(self, dataset: Dataset) -> str:
        if dataset.masks is not None:
            return "the file's splits"
        drawn = "stratified" if self.objective.ARE_CLASSES else "random"
        shares = "80/10/10" if dataset.has_whole_graphs else "60/20/20"
        if dataset.group_column is not None:
            return f"splits near {shares}, which keep each {dataset.group_column} in one part"
        words = f"{drawn} {shares} splits"
        if dataset.groups is None:
            return words
        repeats = len(dataset.groups) - dataset.groups.max() - 1
        return f"{words}, in which {repeats:,} repeats of a molecule stay with its first row"

    def defaults(self, dataset: Dataset) -> Defaults:
        return WHOLE_GRAPHS if dataset.has_whole_graphs else self.defaults_of_nodes

    def task(self, setup: Setup) -> Task:
        feeder, sampling = setup.feeder, setup.sampling
        if feeder.dataset.has_whole_graphs:
            batch_size = sampling.batch_size or len(feeder.dataset.ids)
            return Graphs(feeder, setup.split, setup.goal, batch_size, setup.pool or "sum")
        graph = LabelledGraph.of(feeder.to_pyg(setup.split), feeder.device, self.objective)
        graph = graph.with_types_of(feeder.dataset)
        if sampling.batch_size is None:
            return Nodes(graph, setup.goal)
        return SampledNodes(graph, setup.goal, Subgraphs(feeder, sampling))

    def predict(
        self, network: nn.Module, out: Tensor, dataset: Dataset, query: Query
    ) -> AnyPredictions:
        if query.pairs is not None or query.top is not None:
            raise ValueError("--pairs and --top are for a model of links")
        return self._predictions(out.cpu(), dataset)

    @abc.abstractmethod
    def _predictions(self, out: Tensor, dataset: Dataset) -> AnyPredictions: ...

    @contextlib.contextmanager
    def training_of_module(
        self, module: nn.Module, data: Data, test_data: Data | None, device: torch.device
    ) -> Iterator[ModuleTraining]:
        graph = LabelledGraph.of(data, device, self.objective)
        held_out = None
        if test_data is not None:
            held_out = LabelledGraph.of(test_data, device, self.objective, "test_data")
        self._check_labels_of_nodes(graph.y)
        task = Nodes(graph, Goal(self.objective), held_out)
        if has_lazy_parts(module) or not self.objective.ARE_CLASSES:
            out = run_in_evaluation(module, graph.inputs)
            if not self.objective.ARE_CLASSES and ends_in_log_softmax(module, graph.inputs, out):
                raise ValueError(f"{type(module).__name__} gives the logs of classes; use dnsd.fit")
        with self._while_a_module_trains(module, task):
            yield ModuleTraining(task, module, task.tested.inputs)

    def _check_labels_of_nodes(self, y: Tensor) -> None:
        """`check`, for the labels that `train_model` is given."""

    def _while_a_module_trains(
        self, module: nn.Module, task: Nodes
    ) -> contextlib.AbstractContextManager[None]:
        return contextlib.nullcontext()

    def module_predictions(self, out: Tensor, data: Data) -> Tensor:
        """In the shape of the user's labels."""
        return out[:, 0] if data.y.dim() == 1 else out
