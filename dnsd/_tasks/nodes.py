"""Labels of the nodes of one graph, trained full batch or on sampled subgraphs."""

import dataclasses
from collections.abc import Iterator

import torch
from torch import Tensor, nn

from .._nn.calling import Inputs
from .._nn.network import BodyOutput, Network, Shape, run
from .labelled_graph import LabelledGraph
from .subgraphs import Subgraphs
from .task import Evaluation, Goal, Outputs, ScoredTask


class NodeNetwork(Network, of=["nodes"]):
    """The body, and a linear layer if its output is not as wide as the task's."""

    def __init__(self, body: nn.Module, shape: Shape, output: BodyOutput) -> None:
        super().__init__(body, shape, output)
        if output.width != shape.outputs:
            self.head = nn.Sequential(nn.Linear(output.width, shape.outputs))

    def forward(self, inputs: Inputs) -> Tensor:
        out = self.body_output(inputs)
        return out if self.head is None else self.head(out)


class Nodes(ScoredTask):
    """Trains full batch. `held_out` is another graph to test on."""

    def __init__(
        self, data: LabelledGraph, goal: Goal, held_out: LabelledGraph | None = None
    ) -> None:
        if goal.names is None and data.y.dim() == 1 and len(data.y):
            goal = dataclasses.replace(goal, names=range(int(data.y.max()) + 1))
        super().__init__(goal, data.labels, data.ranks)
        self.data = data
        self.tested = data if held_out is None else held_out.for_testing()
        self._test_labels = self.tested.labels.get("test")
        attr = data.inputs.edge_attr
        edge_dim = None if attr is None else attr.shape[1]
        self.shape = self._shape(data.inputs.x.shape[-1], edge_dim, "nodes", data.type_counts)

    def losses(self, model: nn.Module, output: Tensor | None) -> Iterator[Tensor]:
        out = run(model, self.data.inputs) if output is None else output
        self.objective.check_width(out)
        yield self.objective.loss(*self.data.part("train", out))

    def evaluate(self, model: nn.Module, one_pass: bool) -> Evaluation:
        data, tested = self.data, self.tested
        with_gradient = run(model, data.inputs) if one_pass else None
        out = (
            self.predicted(model, data.inputs) if with_gradient is None else with_gradient.detach()
        )
        parts = {name: data.part(name, out) for name in data.nodes if name != "test"}
        if self.goal.testing == "always" and "test" in tested.nodes:
            if tested is not data:
                out = self.predicted(model, tested.inputs)
            parts["test"] = tested.part("test", out)
        return self._evaluation(parts, with_gradient)

    def outputs(self, model: nn.Module) -> Outputs:
        out = self.predicted(model, self.data.inputs)
        validation = self.data.part(self._deciding_part, out).out
        if not self._is_tested:
            return Outputs(validation, None)
        if self.tested is not self.data:
            out = self.predicted(model, self.tested.inputs)
        return Outputs(validation, self.tested.part("test", out).out)

    def example(self) -> Inputs:
        return self.data.inputs

    def size(self) -> dict[str, int]:
        return {"nodes": self.data.total_nodes, "edges": self.data.total_edges}

    def digest(self) -> str:
        return self.data.digest()


class SampledNodes(Nodes):
    """Trains on subgraphs. Scoring is still one pass over the whole graph, which without gradients
    holds one layer's states at a time."""

    varies: str | None = "it trains on sampled subgraphs"

    def __init__(self, data: LabelledGraph, goal: Goal, subgraphs: Subgraphs) -> None:
        super().__init__(data, goal)
        seeds = data.nodes["train"].cpu()
        self._is_training_node = torch.zeros(len(data.y), dtype=torch.bool)
        self._is_training_node[seeds] = True
        self._feeder = subgraphs.feeder
        self._sample = subgraphs.sampler(seeds=seeds)

    def losses(self, model: nn.Module, output: Tensor | None) -> Iterator[Tensor]:
        for nodes, ends, edges, central in self._sample():
            assert nodes is not None
            trained = self._is_training_node[nodes[:central]].nonzero().flatten()
            if len(trained):
                out = run(model, self._feeder.inputs(ends, edges, nodes))
                y = self.data.y[nodes[trained].to(self.device)]
                yield self.objective.loss(out[trained.to(self.device)], y)

    def evaluate(self, model: nn.Module, one_pass: bool) -> Evaluation:
        return super().evaluate(model, one_pass=False)
