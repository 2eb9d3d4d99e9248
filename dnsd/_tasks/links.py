"""Which pairs of nodes are joined.

Each step hides some training pairs from the messages, and learns to tell them from non-edges.
"""

from __future__ import annotations

import contextlib
import dataclasses
import functools
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from .._checks import check_count
from .._data.arrays import Request
from .._data.dataset import Dataset, Name
from .._data.load import read_dataset
from .._data.options import ReadOptions, TableSource
from .._declaration import logits_method
from .._nn.calling import Inputs, ends_in_log_softmax
from .._nn.draws import in_each_draw
from .._nn.network import BodyOutput, run_in_evaluation
from .feeder import Feeder
from .kind import Defaults, ModuleTraining, Query, Setup, TaskKind, describe_size
from .link_network import DIRECTED, UNDIRECTED, AveragedPairs, LinkNetwork, PairScorer
from .link_split import split_links
from .multilabel import YesOrNo
from .objective import Objective, Scores, as_number
from .predictions import AnyPredictions, LinkPredictions, Naming
from .recommendations import Recommendations
from .subgraphs import Subgraph, Subgraphs
from .task import Evaluation, Goal, Outputs, Part, ScoredTask, mean_of_products

if TYPE_CHECKING:
    from torch_geometric.data import Data

TOP = 10  # new links for each node, where a user asks for no number


class IsJoined(YesOrNo):
    """One label: whether a pair is an edge."""

    SCORES = ("test_roc_auc", "test_average_precision", "baseline_roc_auc")

    @classmethod
    def average(cls, outputs: Sequence[Tensor], shares: Sequence[float]) -> Tensor:
        """That of the logits, which like each of them is a product of two states."""
        return Objective.average(outputs, shares)


class Questions(NamedTuple):
    pairs: Tensor  # [2, n]
    y: Tensor  # [n, 1]: 1 for a joined pair


class Links(ScoredTask):
    """Without `subgraphs`, an epoch is one step on the whole graph."""

    varies: str | None = "it hides other edges in each step"

    def __init__(self, feeder: Feeder, split: int, goal: Goal, subgraphs: Subgraphs | None) -> None:
        dataset = feeder.dataset
        self._feeder = feeder
        self._split = split_links(dataset, split)
        self._questions = {part: self._asked(*pairs) for part, pairs in self._split.scored.items()}
        super().__init__(goal, {part: asked.y for part, asked in self._questions.items()})
        of = DIRECTED if dataset.encoding.directed else UNDIRECTED
        self.shape = self._shape(dataset.num_features, dataset.edge_dim, of, dataset.type_counts)
        self._is_timed = dataset.edges.time is not None
        self._trained_on: Part | None = None  # in the last step

        edges = self._split.training_edges
        whole = Subgraph(None, feeder.ends[:, edges], edges)
        passing = self._split.passing_edges()
        self._inputs = feeder.inputs(feeder.ends[:, passing], passing).lasting()
        self._sample = lambda: iter([whole])
        if subgraphs is not None:
            self.varies = "it trains on sampled subgraphs"
            # In a sampled tree, a hidden edge would give itself away by the leaf that it cuts off.
            self._sample = subgraphs.sampler(edges, induced=True)

    def losses(self, model: nn.Module, output: Tensor | None) -> Iterator[Tensor]:
        assert isinstance(model, LinkNetwork)
        for nodes, ends, edges, _ in self._sample():
            passes, is_asked = self._split.step(edges)
            if not is_asked.any():
                continue
            joined = self._split.distinct_links(ends[:, is_asked], nodes)
            asked = self._asked(joined, self._split.non_edges_for_training(joined, nodes))
            states = model(self._feeder.inputs(ends[:, passes], edges[passes], nodes))
            logits = model.pair_logits(states, asked.pairs)
            self._trained_on = Part(logits.detach(), asked.y)
            yield self.objective.loss(logits, asked.y)

    def evaluate(self, model: nn.Module, one_pass: bool) -> Evaluation:
        tests = self.goal.testing == "always"
        parts = [part for part in self._questions if part != "test" or tests]
        answers = self._answers(model, self._states_of_draws(model), parts)
        if self._is_timed and self._trained_on is not None:
            answers["train"] = self._trained_on  # which, unlike that part's sample, saw no future
        return self._evaluation(answers)

    def outputs(self, model: nn.Module) -> Outputs:
        draws = self._states_of_draws(model)
        answers = self._answers(model, draws, ["val", "test"] if self._is_tested else ["val"])
        if not self._is_tested:
            return Outputs(answers["val"].out, None)
        factors = None
        if self._recommendations is not None:
            assert isinstance(model, LinkNetwork)
            with torch.no_grad():
                of_draws = [self._recommendations.factors(model, states) for states in draws]
            factors = mean_of_products(of_draws, [1 / len(draws)] * len(draws))
        return Outputs(answers["val"].out, answers["test"].out, factors)

    @functools.cached_property
    def _recommendations(self) -> Recommendations | None:
        sides, split = self._feeder.dataset.sides, self._split
        if sides is None:
            return None
        return Recommendations(sides, split.scored["test"][0], split.known_pairs(), split.degrees())

    def predicted(self, model: nn.Module, inputs: Inputs) -> Tensor:
        """The nodes' states. Those of several draws have no mean, so these are the first one's."""
        return in_each_draw(model, lambda: run_in_evaluation(model, inputs), count=1)[0]

    def test_scores(self, outputs: Outputs) -> Scores:
        if (out := outputs.test) is None:
            return super().test_scores(outputs)
        y = self._questions["test"].y
        scores = {
            "test_roc_auc": self.objective.score("roc_auc", out, y),
            "test_average_precision": self.objective.score("average_precision", out, y),
            "baseline_roc_auc": self.objective.score("roc_auc", self._degree_products(), y),
        }
        if self.reported_metric == "accuracy":
            scores["test_accuracy"] = self.objective.score("accuracy", out, y)
        numbers = {name: as_number(score) for name, score in scores.items()}
        if self._recommendations is None or outputs.factors is None:
            return numbers
        return numbers | self._recommendations.scores(outputs.factors)

    def _trivial_guesses(self, out: Tensor) -> list[Tensor]:
        return [*super()._trivial_guesses(out), self._degree_products()]

    def _degree_products(self) -> Tensor:
        """The product of the two ends' degrees, for each pair of the test part. Between two types,
        where pairs are compared for one source, it is the target's alone."""
        degrees = self._split.degrees().to(self.device)
        if (sides := self._feeder.dataset.sides) is not None:
            degrees[: sides.sources] = 1
        return degrees[self._questions["test"].pairs].prod(0)[:, None].double()

    def example(self) -> Inputs:
        return self._inputs

    def size(self) -> dict[str, int]:
        dataset = self._feeder.dataset
        return {"nodes": dataset.num_nodes, "edges": dataset.edges.num_edges}

    def digest(self) -> str:
        return self._feeder.dataset.digest()

    def _asked(self, joined: Tensor, apart: Tensor) -> Questions:
        pairs = torch.cat([joined, apart], dim=1).to(self._feeder.device)
        is_joined = torch.arange(pairs.shape[1], device=pairs.device) < joined.shape[1]
        return Questions(pairs, is_joined.double().unsqueeze(1))

    @torch.no_grad()
    def _states_of_draws(self, model: nn.Module) -> list[Tensor]:
        return in_each_draw(model, lambda: run_in_evaluation(model, self._inputs))

    @torch.no_grad()
    def _answers(self, model: nn.Module, draws: list[Tensor], parts: list[str]) -> dict[str, Part]:
        assert isinstance(model, LinkNetwork)
        answers = {}
        for part in parts:
            pairs, y = self._questions[part]
            logits = [model.pair_logits(states, pairs) for states in draws]
            answers[part] = Part(self._mean_of_draws(logits), y)
        return answers


class LinkPrediction(TaskKind):
    name = "link"
    label_form = None
    objective = IsJoined
    csv_digits = 12
    revision = 1
    fault_of_format_2 = "its non-edges avoided the held-out edges, so its scores may be too high"

    def check(self, dataset: Dataset) -> None:
        """`LinkSplit` counts the pairs, once it is known which edges the model takes."""

    def summary(self, dataset: Dataset) -> str:
        rows = f"{dataset.num_nodes:,} nodes"
        aim, splits = "links to learn", "85/5/10 splits of the edges"
        if dataset.types is not None:
            learned = dataset.encoding.relations[0]
            aim = f"links from {learned.source} to {learned.target} to learn"
        if dataset.edges.time is not None:
            splits = "an 85/5/10 split of the edges by time"
        return describe_size(dataset, rows, aim, splits)

    def defaults(self, dataset: Dataset) -> Defaults:
        return Defaults(
            of_any_model={"weight_decay": 0.0, "epochs": 400},
            of_dnsd_models={"layers": 2, "options": {"dropout": 0.3}},
        )

    def task(self, setup: Setup) -> Links:
        is_sampled = setup.sampling.batch_size is not None
        subgraphs = Subgraphs(setup.feeder, setup.sampling) if is_sampled else None
        return Links(setup.feeder, setup.split, setup.goal, subgraphs)

    def columns(self, names: Sequence[Name]) -> list[str]:
        return ["source", "target", "p_link"]

    def predict(
        self, network: nn.Module, out: Tensor, dataset: Dataset, query: Query
    ) -> LinkPredictions:
        """Scores the query's pairs, or else lists each node's likeliest new links."""
        assert isinstance(network, PairScorer)
        if query.pairs is None:
            count = TOP if query.top is None else query.top
            check_count("--top", count)
            edges = dataset.edges.ends[:, dataset.is_of_relation(0, or_reverse=True)]
            pairs = network.likeliest_pairs(out, torch.from_numpy(edges), count, dataset.sides)
        elif query.top is None:
            pairs = torch.from_numpy(_read_pairs(query.pairs, dataset))
        else:
            raise ValueError("--pairs and --top exclude each other")
        sources, targets = ([dataset.ids[node] for node in ends] for ends in pairs.tolist())
        predictions = LinkPredictions(sources, targets, network.probabilities(out, pairs))
        return predictions._named(Naming.of(dataset, self.columns(dataset.classes)))

    def numbers_of_draw(
        self, network: nn.Module, out: Tensor, dataset: Dataset, predicted: AnyPredictions
    ) -> Tensor:
        assert isinstance(network, PairScorer) and isinstance(predicted, LinkPredictions)
        pairs = torch.tensor(predicted._rows(), dtype=torch.int64)
        if dataset.sides is not None:
            pairs[1] += dataset.sides.sources
        return network.probabilities(out, pairs)

    def joint_output(self, outputs: Sequence[Tensor], shares: Sequence[float]) -> Tensor:
        """The members' states, side by side."""
        return torch.cat(list(outputs), dim=1)

    def joint_head(self, networks: Sequence[nn.Module], shares: Sequence[float]) -> nn.Module:
        return AveragedPairs([each for each in networks if isinstance(each, LinkNetwork)], shares)

    @contextlib.contextmanager
    def training_of_module(
        self, module: nn.Module, data: Data, test_data: Data | None, device: torch.device
    ) -> Iterator[ModuleTraining]:
        """A pair's logit is the plain product of the module's two outputs."""
        if test_data is not None or data.x is None:
            raise ValueError(
                "links need data.x, and are tested on held-out edges, not on test_data"
            )
        # The edges pass messages as they are given, but a pair's two orders are one question.
        dataset = read_dataset(data, Request(ReadOptions(directed=True, target=self.target)))
        dataset.encoding = dataclasses.replace(dataset.encoding, directed=False)
        task = Links(Feeder(dataset, False, device, data.x.dtype), 0, Goal(self.objective), None)
        out = run_in_evaluation(module, task.example())
        if logits_method(module) and ends_in_log_softmax(module, task.example(), out):
            raise ValueError(f"{type(module).__name__} gives the logs of classes; use dnsd.fit")
        network = LinkNetwork(module, task.shape, BodyOutput(out.shape[1], as_logits=False))
        network.weights.requires_grad_(False).fill_(1)
        network.bias.requires_grad_(False)
        yield ModuleTraining(task, network.to(device), task.example())

    def module_predictions(self, out: Tensor, data: Data) -> Tensor:
        return out


def _read_pairs(source: TableSource, dataset: Dataset) -> np.ndarray:
    """The pairs in a table like an edge list, as numbers of the data set's nodes, [2, n]."""
    from .._data.one_graph import read_pairs
    from .._data.two_sided import read_two_sided_pairs

    if dataset.sides is None or dataset.types is None:
        return read_pairs(source, dataset.ids)
    names = [each.name for each in dataset.encoding.node_types[:2]]
    pairs = read_two_sided_pairs(source, names, dataset.types.ids[:2])
    pairs[1] += dataset.sides.sources
    return pairs
