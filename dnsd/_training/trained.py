"""`TrainedModel`: what `fit` and `load_model` return."""

from __future__ import annotations

import contextlib
import dataclasses
import warnings
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor, nn

from .._checks import check_count
from .._data.arrays import Request
from .._data.dataset import Dataset, Name
from .._data.encoding import Encoding
from .._data.files import FileError, Place, place_of, warn
from .._data.load import read_dataset
from .._data.options import GraphSource, Location, TableSource, as_path
from .._data.preparation import Preparation
from .._declaration import Declaration, takes, takes_graph
from .._json import JsonObject
from .._nn.calling import Inputs
from .._nn.draws import draw_count, in_each_draw
from .._nn.network import Network, body_of, embed, run
from .._nn.plan import ModelPlan
from .._tasks.feeder import Feeder
from .._tasks.kind import Query, TaskKind
from .._tasks.predictions import AnyPredictions, Predictions, with_spread
from .._tasks.table import kind_of_task
from ..ops import Graph, edge_ends, weighted_graph
from .curves import Curves
from .description import RunDescription
from .display import model_html, scores_line
from .run_folder import Outcome, RunFolder, locked
from .source import communities, read_options
from .stored_files import Tensors

if TYPE_CHECKING:
    import pandas as pd
    from torch_geometric.data import Data

    from .._inspection.result import Inspection

__all__ = ["Predictions", "TrainedModel"]  # pickles name the first at this path

# The options for reading that the run does not decide.
FREE_OPTIONS = (
    *("nodes", "id", "features", "ends", "header", "layout", "graph", "smiles"),
    *("skip_unknown", "skip_invalid", "keep_first", "decimal", "dates"),
)


class TrainedModel(nn.Module):
    """A model with the preprocessing that it was trained with. `fit` and `load_model` make it.

    Attributes:
        model: the network itself; of an ensemble, a list of its members, each a `TrainedModel`.
        classes: the name of each output: the classes, or the labels' columns.
        metrics: what `dnsd train --json` prints; None if the run has not ended.
    """

    classes: list[Name]
    # The pickles of the first release lack these.
    metrics: JsonObject | None = None
    _curves: Curves | None = None
    _run: RunDescription | None = None
    _takes_loops = True
    _preparation = Preparation()
    _member_notes: Sequence[JsonObject] = ()  # of an ensemble

    def __init__(self, model: nn.Module, run: RunDescription, declaration: Declaration) -> None:
        super().__init__()
        self.model = model
        self.classes = run.classes
        self._run = run
        self._inputs = run.shape.inputs
        self._encoding = run.encoding
        self._flips = run.encoding.directed and declaration.flow == "target_to_source"
        self._takes_loops = declaration.supports_loops
        self._preparation = run.preparation

    @classmethod
    def _of(cls, plan: ModelPlan, run: RunDescription, weights: Tensors) -> TrainedModel:
        """That plan's network with those weights, on the CPU and in evaluation mode."""
        return cls(plan.network_with(run.shape, weights), run, plan.declaration).eval()

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Earlier releases pickled the description and the encoding as JSON."""
        super().__setstate__(state)
        if isinstance(state["_encoding"], dict):
            self._encoding = Encoding.from_json(state["_encoding"])
        if isinstance(state.get("_run"), dict):
            self._run = RunDescription(state["_run"])

    def extra_repr(self) -> str:
        """The task and the test scores, which its `repr` shows above the network."""
        return scores_line(self.task, self.metrics)

    def _repr_html_(self) -> str:
        """Its scores and curves, which a notebook shows in place of its `repr`."""
        return model_html(self.task, self.metrics, self._curves)

    @property
    def task(self) -> str:
        """What it predicts: `"classification"`, `"regression"`, `"multilabel"` or `"link"`."""
        return self._encoding.task

    def forward(
        self,
        x: Tensor,
        edge_index: Tensor | Graph,
        edge_weight: Tensor | None = None,
        *,
        edge_attr: Tensor | None = None,
        batch: Tensor | None = None,
        edge_type: Tensor | None = None,
        node_type: Tensor | None = None,
    ) -> Tensor:
        """Logits; for a regression, values in the labels' units; for links, the nodes' states.

        It takes what `encode` gives. Messages go from `edge_index[0]` to `edge_index[1]`, whichever
        the model. For whole graphs, `batch` has each node's graph; by default they are one. A model
        of a typed graph or a hypergraph needs both kinds of types, and gives a row for every node.
        """
        name = type(body_of(self.model)).__name__
        given = {"edge_weight": edge_weight, "edge_attr": edge_attr}
        given = {argument: value for argument, value in given.items() if value is not None}
        for argument in given:
            if not takes(body_of(self.model), argument):
                raise ValueError(f"this {name} takes no {argument}")
        x = self._preparation.normalized(x)
        is_typed = bool(self._encoding.node_types)
        if is_typed and (edge_type is None or node_type is None):
            raise ValueError("a model of a typed graph needs edge_type and node_type; see `encode`")
        if not is_typed and (edge_type is not None or node_type is not None):
            raise ValueError("this model was trained without types, so it takes none")
        is_bare = not isinstance(self.model, Network) and not is_typed
        if is_bare and self._takes_loops and not self._flips:
            return self.model(x, edge_index, **given)

        graph, edge_weight = weighted_graph(edge_index, x, edge_weight)
        if edge_weight is not None and not takes(body_of(self.model), "edge_weight"):
            raise ValueError(f"{name} takes no weights, but the adjacency has them")
        inputs = self._as_the_model_takes(x, graph, edge_weight, edge_attr, edge_type)
        inputs = inputs._replace(node_type=node_type, is_hypergraph=self._encoding.hyperedges)
        if self._encoding.whole_graphs:
            if batch is None:
                batch = torch.zeros(len(x), dtype=torch.int64, device=x.device)
            inputs = inputs._replace(batch=batch, num_graphs=int(batch.max()) + 1)
        return self._outputs(self.model, inputs)

    def predict(
        self,
        path: GraphSource,
        *,
        pairs: TableSource | None = None,
        top: int | None = None,
        **options: object,
    ) -> AnyPredictions:
        """Predicts each node or graph of the data, whose features are encoded as in training.

        A table needs no labels, and a category that training never saw counts as empty.

        Args:
            path: as for `fit`.
            pairs: for links, a table of the pairs of ids to score.
            top: or else how many new links to list for each node; by default 10.
            **options: those of `fit` that say where the data is and how it is written: `nodes`,
                `id`, `features`, `ends`, `header`, `layout`, `graph`, `smiles`, `skip_unknown`,
                `skip_invalid`, `keep_first`, `decimal` and `dates`. The run decides the others.

        Returns:
            A named tuple: `ids`, `labels` and `probabilities`; for a regression `ids` and `values`;
            for links `sources`, `targets` and `scores`. Its `to_frame()` gives a DataFrame. For a
            `BSNNModel` the numbers average several draws, and its `spread` is their deviation.
        """
        return self._predict(self._read(path, **options), Query(pairs, top))

    def embed(self, path: GraphSource, **options: object) -> Tensor:
        """The last hidden state, with a row for each node or graph in the order of `predict`. For
        links between two types, the rows of all sources are followed by those of all targets."""
        return self._embed(self._read(path, **options))

    def inspect(
        self,
        path: GraphSource,
        *,
        layers: int | Sequence[int] | None = None,
        eigenvalues: int = 16,
        member: int | None = None,
        label: str | None = None,
        graph_labels: TableSource | None = None,
        **options: object,
    ) -> Inspection:
        """Draws what the model has learned on that data: energy and class separation by depth, how
        the maps act within and between classes, the low end of the spectrum, and the embeddings.

        Args:
            path: as for `fit`. A synthetic task's name stands for the run's test graphs.
            layers: those whose maps and spectra are drawn, counted from 0. By default they are the
                first, a middle one and the last.
            eigenvalues: how many of the lowest to find, up to 256. 0 leaves the spectrum out.
            member: which of an ensemble's models to look at, counted from 0. By default it is the
                sheaf model with the largest share.
            label: any column by which to group the nodes, by default the run's own label. Where
                the data has no labels, the model's predictions stand in for them.
            graph_labels: as for `fit`, the table that has the labels of whole graphs.
            **options: as for `predict`.

        Returns:
            An object with `figures`, `tables` and `notes`. A notebook shows it, and its
            `save(folder)` writes each figure with a CSV.
        """
        from .._inspection.classes import classes_of
        from .._inspection.inspection import MOST_EIGENVALUES, inspect

        if misplaced := sorted(options.keys() & {"out", "format", "overwrite"}):
            raise TypeError(f"inspect has no {misplaced[0]}=; call save(folder, ...) on its result")
        check_count("eigenvalues", eigenvalues, least=0)
        if eigenvalues > MOST_EIGENVALUES:
            raise ValueError(f"eigenvalues must be at most {MOST_EIGENVALUES}, not {eigenvalues}")
        source = self._test_graphs_for(path)
        dataset = self._read(source, **options)
        of_labels = {name: options.get(name) for name in FREE_OPTIONS}
        of_labels |= {"label": label, "graph_labels": graph_labels}
        with self._evaluating():
            classes = classes_of(self, dataset, source, of_labels)
            return inspect(self, dataset, classes, layers, eigenvalues, member)

    def explain(
        self,
        id: object,
        /,
        path: GraphSource,
        *,
        target: object = None,
        steps: int | None = None,
        **options: object,
    ) -> pd.DataFrame:
        """Says which features of which nodes one prediction rests on, by integrated gradients.

        Args:
            id: that of a node or of a whole graph; for a link, the pair `(source, target)`.
            path: as for `inspect`.
            target: the class or label whose score is explained. By default it is the likeliest,
                and for a regression the first.
            steps: how many passes the integral takes, up to 4,096. By default it takes 32, and
                more if the importances do not add up.
            **options: as for `predict`.

        Returns:
            A DataFrame with the columns `id`, `feature` and `importance`, largest first. A positive
            importance speaks for the prediction, and a negative one against it. Together they are
            how far the score is from what it would be with all features empty. Its `attrs` has
            words for that `score`, its `value`, that `baseline`, and a `sign`. The sign is -1 for a
            regression whose value lies below the baseline: a positive importance then lowers it.
        """
        from .._inspection.explanation import MOST_STEPS, explain

        if hasattr(id, "columns") or hasattr(id, "edge_index"):  # a DataFrame, or PyG's data
            raise TypeError("the id comes before the data: explain(id, edges, nodes=...)")
        if steps is not None:
            check_count("steps", steps, least=2)
            if steps > MOST_STEPS:
                raise ValueError(f"steps must be at most {MOST_STEPS:,}, not {steps:,}")
        with torch.inference_mode(False):
            dataset = self._read(self._test_graphs_for(path), **options)
            return explain(self, id, dataset, target, steps)

    def encode(self, path: GraphSource, **options: object) -> Data:
        """A PyG `Data` with the features scaled as in training, to call this model on."""
        data = self._feeder(self._read(path, **options)).dataset.to_pyg(0)
        for name in ("y", "classes", "train_mask", "val_mask", "test_mask"):
            del data[name]
        return data

    def save(self, folder_path: Location, /, overwrite: bool = False) -> None:
        """Writes it as a run folder, for `load_model` and `dnsd predict`."""
        if self._run is None or self.metrics is None or self._curves is None:
            raise ValueError("only a run that has ended can be saved; copy its folder instead")
        target = RunFolder(Path(folder_path))
        with locked(target.place):
            if target.holds_a_run and not overwrite:
                raise FileExistsError(f"{target.place} holds a run; overwrite=True replaces it")
            weights = self._weights()
            outcome = Outcome(self._run, weights, self.metrics, self._curves, self._member_notes)
            target.for_a_new_run().finish(outcome, target)

    def _weights(self) -> Tensors:
        """As a run folder stores them."""
        return {
            name: value.float() if value.is_floating_point() and name != "unit" else value
            for name, value in self.model.state_dict().items()
        }

    @property
    def _kind(self) -> TaskKind:
        return kind_of_task(self.task)

    @property
    def _weighted_members(self) -> list[tuple[TrainedModel, float]]:
        """The models whose predictions it averages, with their shares."""
        return [(self, 1.0)]

    @property
    def _declaration(self) -> Declaration:
        """The model's, with the direction and the loops that it was trained with."""
        return dataclasses.replace(
            Declaration.of(body_of(self.model)),
            flow="target_to_source" if self._flips else "source_to_target",
            supports_loops=self._takes_loops,
        )

    def _as_the_model_takes(
        self,
        x: Tensor,
        graph: Graph,
        weight: Tensor | None,
        attr: Tensor | None,
        types: Tensor | None,
    ) -> Inputs:
        """The inputs with edges in the model's direction, and without loops if it takes none."""
        if self._takes_loops and not self._flips:
            edges = graph if takes_graph(body_of(self.model)) else graph.edge_index
            return Inputs(x, graph, edges, weight, attr, edge_type=types)
        receivers_first = edge_ends(graph, x)
        edge_index = receivers_first if self._flips else receivers_first.flip(0)
        if not self._takes_loops:
            is_kept = edge_index[0] != edge_index[1]
            edge_index = edge_index[:, is_kept]
            weight, attr, types = (None if v is None else v[is_kept] for v in (weight, attr, types))
        return Inputs(x, Graph(edge_index, x.shape[0]), edge_index, weight, attr, edge_type=types)

    def _test_graphs_for(self, path: GraphSource) -> GraphSource:
        """For a synthetic task's name, the test graphs of the run's first seed; else the path."""
        generator = communities(path)
        if generator is None or self._run is None:
            return path
        seed, _ = self._run.stored["trials"][0]
        return generator.draw(seed)[1]

    def _read(self, path: GraphSource, **given: Any) -> Dataset:
        """Reads data to predict, with the run's encoding and under the run's classes."""
        decided = [name for name in read_options(**given).given() if name not in FREE_OPTIONS]
        # Scripts pass one set of keywords to `fit` and to `predict`.
        if self._encoding.node_types:
            form = "hyperedges" if self._encoding.hyperedges else "bipartite"
            decided = [name for name in decided if name != form]
        if given.get("task") is not None:
            decided.append("task")
        if decided:
            warnings.warn(
                f"the run decides {', '.join(decided)}, so that is not used", stacklevel=3
            )
        free = {name: value for name, value in given.items() if name in FREE_OPTIONS}
        options = read_options(
            self.task, directed=self._encoding.directed, merge=self._encoding.merge, **free
        )
        if self._run is None or self._run.is_of_an_earlier_release:
            options = dataclasses.replace(options, all_as_text=True)
        dataset = read_dataset(path, Request(options, self._encoding, with_labels=False))

        place = place_of(as_path(path), "the data")
        if dataset.num_features != self._inputs:
            raise FileError(
                place, f"has {dataset.num_features} features, but the run had {self._inputs}"
            )
        edges = dataset.edges._replace(
            weight=self._weights_of(dataset, place), attr=self._edge_features_of(dataset, place)
        )
        return dataclasses.replace(
            dataset, edges=edges, classes=self.classes, encoding=self._encoding
        )

    def _weights_of(self, dataset: Dataset, place: Place) -> np.ndarray | None:
        """A table's weights are named by the run, but PyG's data has them or not."""
        had, weights = self._encoding.has_weights, dataset.edges.weight
        if had is None or not self._declaration.supports_edge_weight:
            return weights
        if had and weights is None and dataset.edges.num_edges:
            raise FileError(place, "has no edge weights, but the run had them")
        if not had and weights is not None:
            warn(place, "the run had no edge weights, so these are not used")
            return None
        return weights

    def _edge_features_of(self, dataset: Dataset, place: Place) -> np.ndarray | None:
        edge_dim = self._run.shape.edge_dim if self._run else None
        if not edge_dim:
            return None
        if not dataset.edges.num_edges:  # nothing can show how wide they would be
            return np.zeros((0, edge_dim), dtype=np.float32)
        if dataset.edge_dim != edge_dim:
            raise FileError(place, f"does not have the run's {edge_dim} edge features")
        return dataset.edges.attr

    def _feeder(self, dataset: Dataset) -> Feeder:
        like = next(self.parameters())
        return Feeder.for_model(dataset, self._declaration, like.device, like.dtype)

    def _prepared_feeder(self, dataset: Dataset) -> Feeder:
        """The `_feeder` of the features as the recipe prepares them."""
        return self._feeder(dataset.prepared(self._preparation, next(self.parameters()).device))

    @contextlib.contextmanager
    def _evaluating(self) -> Iterator[None]:
        """Puts the model in evaluation mode for a while."""
        modes = [(module, module.training) for module in self.modules()]
        self.eval()
        try:
            yield
        finally:
            for module, was_training in modes:
                module.training = was_training

    def _outputs(self, model: nn.Module, inputs: Inputs) -> Tensor:
        return self._kind.in_own_units(model, run(model, inputs))

    @torch.no_grad()
    def _for_all_rows(
        self, dataset: Dataset, compute: Callable[[nn.Module, Inputs], Tensor]
    ) -> Tensor:
        """What `compute` gives for each node or graph, with the model in evaluation mode."""
        with self._evaluating():
            parts = self._prepared_feeder(dataset).all_inputs()
            out = torch.cat([compute(self.model, part) for part in parts])
        out = out[: len(dataset.ids)]  # the other types of a typed graph follow
        if not out.isfinite().all():
            raise FloatingPointError("the model gave NaN; look for features far outside training's")
        return out

    def _embed(self, dataset: Dataset) -> Tensor:
        return in_each_draw(self.model, lambda: self._for_all_rows(dataset, embed), 1)[0].cpu()

    def _outputs_of_draws(self, dataset: Dataset) -> list[Tensor]:
        """The output for all rows, in each draw that a prediction averages."""
        return in_each_draw(self.model, lambda: self._for_all_rows(dataset, self._outputs))

    def _columns(self) -> list[str]:
        """Those of its predictions."""
        columns = self._kind.columns(self.classes)
        if self._run is None or draw_count(self.model) == 1:
            return columns
        return with_spread(columns, self._run.shape.outputs)

    @torch.no_grad()
    def _predict(self, dataset: Dataset, query: Query) -> AnyPredictions:
        kind, draws = self._kind, self._outputs_of_draws(dataset)
        if len(draws) == 1:
            return kind.predict(self.model, draws[0], dataset, query)
        shares = [1 / len(draws)] * len(draws)
        head = kind.joint_head([self.model] * len(draws), shares)
        predicted = kind.predict(head, kind.joint_output(draws, shares), dataset, query)
        numbers = [kind.numbers_of_draw(self.model, out, dataset, predicted) for out in draws]
        predicted.spread = torch.stack(numbers).std(0)
        return predicted
