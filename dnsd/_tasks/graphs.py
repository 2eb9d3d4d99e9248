"""Labels of whole graphs, trained in mini-batches."""

from collections.abc import Iterator

import torch
from torch import Tensor, nn

from .._data.drawn_splits import PARTS
from .._nn.calling import Inputs
from .._nn.network import BodyOutput, Network, Shape, run
from .._tensors import add_up
from .feeder import Feeder, shuffled_batches
from .task import Evaluation, Goal, Outputs, Part, ScoredTask

POOLS = ("sum", "mean", "max")


class GraphNetwork(Network, of=["graphs"]):
    """The nodes' states go through a ReLU, the pooling and an MLP.

    A user's module may do more itself. If it gives the predictions for each node, they are only
    pooled. If it pools, it gets a linear layer where its width is not the task's.
    """

    def __init__(self, body: nn.Module, shape: Shape, output: BodyOutput) -> None:
        super().__init__(body, shape, output)
        width = output.width
        if width == shape.outputs and not output.is_state:
            return
        hidden = [] if output.is_pooled else [nn.Linear(width, width), nn.ReLU()]
        self.head = nn.Sequential(*hidden, nn.Linear(width, shape.outputs))

    def forward(self, inputs: Inputs) -> Tensor:
        out = self.body_output(inputs)
        if not self._is_pooled:
            out = self._pooled(out if self.head is None else out.relu(), inputs)
        return out if self.head is None else self.head(out)

    def embed(self, inputs: Inputs) -> Tensor:
        state = super().embed(inputs)
        is_of_nodes = self.head is None and len(state) != inputs.num_graphs
        return self._pooled(state, inputs) if is_of_nodes else state

    def _pooled(self, of_nodes: Tensor, inputs: Inputs) -> Tensor:
        """A row for each graph. Sums are made in a fixed order, so that they repeat on a GPU."""
        batch, count = inputs.batch, inputs.num_graphs
        assert batch is not None
        if self.shape.pool == "max":
            from torch_geometric.utils import scatter

            return scatter(of_nodes, batch, dim_size=count, reduce="max")
        sums = add_up(of_nodes, batch, count)
        if self.shape.pool == "sum":
            return sums
        sizes = add_up(torch.ones_like(batch), batch, count)
        return sums / sizes.clamp(min=1).unsqueeze(1)


class Graphs(ScoredTask):
    """The training curve is of the outputs as each batch was trained on."""

    varies: str | None = "it trains on mini-batches of graphs"

    def __init__(self, feeder: Feeder, split: int, goal: Goal, batch_size: int, pool: str) -> None:
        dataset = feeder.dataset
        masks = dict(zip(PARTS, torch.from_numpy(dataset.masks_of(split)), strict=True))
        self._graphs = {
            part: mask.nonzero().flatten() for part, mask in masks.items() if mask.any()
        }
        self._y = torch.from_numpy(dataset.y).to(feeder.device)
        super().__init__(
            goal, {part: self._labels(graphs) for part, graphs in self._graphs.items()}
        )
        self.shape = self._shape(dataset.num_features, dataset.edge_dim, "graphs", pool=pool)
        self._feeder = feeder
        self._batch_size = batch_size
        self._trained_on: list[Part] = []  # in the last epoch
        self._scored_batches: dict[str, list[Inputs]] = {}

    def losses(self, model: nn.Module, output: Tensor | None) -> Iterator[Tensor]:
        self._trained_on = []
        for graphs in shuffled_batches(self._graphs["train"], self._batch_size, self._is_one_node):
            out, y = run(model, self._feeder.batch(graphs)), self._labels(graphs)
            self.objective.check_width(out)
            self._trained_on.append(Part(out.detach(), y))
            yield self.objective.loss(out, y)

    def evaluate(self, model: nn.Module, one_pass: bool) -> Evaluation:
        outputs, labels = zip(*self._trained_on, strict=True)
        parts = {"train": Part(torch.cat(outputs), torch.cat(labels))}
        parts[self._deciding_part] = self._scored(model, self._deciding_part)
        if self.goal.testing == "always" and "test" in self._graphs:
            parts["test"] = self._scored(model, "test")
        return self._evaluation(parts)

    def outputs(self, model: nn.Module) -> Outputs:
        validation = self._scored(model, self._deciding_part).out
        return Outputs(validation, self._scored(model, "test").out if self._is_tested else None)

    def example(self) -> Inputs:
        return self._batches_of(self._deciding_part)[0]

    def size(self) -> dict[str, int]:
        dataset = self._feeder.dataset
        return {
            "graphs": len(dataset.ids),
            "nodes": dataset.num_nodes,
            "edges": dataset.edges.num_edges,
        }

    def digest(self) -> str:
        return self._feeder.dataset.digest()

    def _labels(self, graphs: Tensor) -> Tensor:
        return self._y[graphs.to(self._y.device)]

    def _is_one_node(self, graphs: Tensor) -> bool:
        return len(graphs) == 1 and self._feeder.node_count(graphs) == 1

    def _batches_of(self, part: str) -> list[Inputs]:
        """That part's graphs, which are put together once for all epochs."""
        if part not in self._scored_batches:
            batches = self._feeder.in_batches(self._graphs[part])
            self._scored_batches[part] = [inputs.lasting() for inputs in batches]
        return self._scored_batches[part]

    def _scored(self, model: nn.Module, part: str) -> Part:
        out = torch.cat([self.predicted(model, inputs) for inputs in self._batches_of(part)])
        return Part(out, self._labels(self._graphs[part]))
