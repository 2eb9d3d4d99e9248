"""Training under torchrun: joining the ranks, and each one's part of what a run trains on."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from .._backends.choice import resolve_for
from .._checks import check_count
from .._data.dataset import Dataset
from .._data.drawn_splits import PARTS
from .._data.feature_matrix import feature_rows
from .._data.synthetic import Communities
from .._graph import MOST, receiver_row
from .._nn.calling import Inputs
from .._ranks.group import LostRank, Ranks
from .._ranks.launch import joining, own_device
from .._ranks.share import GraphShare
from .._tasks.feeder import Feeder
from .._tasks.labelled_graph import LabelledGraph
from .._tasks.nodes import Nodes
from .._tasks.table import kind_of_task
from .._tasks.task import Goal, Task
from .devices import Device
from .experiment import TaskMaker
from .recipe import Recipe
from .source import Source, drawn_graphs, goal_of

if TYPE_CHECKING:
    from torch_geometric.data import Data

CPU = torch.device("cpu")


@contextlib.contextmanager
def joined_ranks(
    recipe: Recipe, device: torch.device, asked_device: Device | None, timeout: int, is_kept: bool
) -> Iterator[tuple[Ranks, torch.device]]:
    """Yields the job's ranks, and this one's device. `is_kept` says that the run has a folder."""
    _check_spans_ranks(recipe)
    if asked_device is not None and str(asked_device) != device.type:
        raise ValueError("under torchrun each rank takes its own GPU, so --device is cpu or cuda")
    check_count("--timeout", timeout)
    device = own_device(device)
    try:
        with joining(device, timeout) as ranks:
            backends = ranks.each(resolve_for(str(device)))
            if len(set(backends)) > 1:  # they would not all exchange the same rows
                raise ValueError(f"the ranks' back ends differ ({backends}); choose one --backend")
            yield ranks, device
    except LostRank as error:
        advice = "--resume goes on from the last checkpoint" if is_kept else "nothing is kept"
        raise LostRank(f"{error}; {advice}") from error


def _check_spans_ranks(recipe: Recipe) -> None:
    if not recipe.plan.spans_ranks:
        others = "only dnsd_*, nsd_* and sheaf_* span ranks, by name"
        raise ValueError(f"{recipe.plan.title} trains in one process; {others}")
    if not kind_of_task(recipe.task).spans_ranks:
        raise ValueError(
            f"the models of --task {recipe.task} train in one process, not under torchrun"
        )
    if recipe.batch_size:
        raise ValueError("whole graphs and --batch-size train in one process, not under torchrun")


def shared_tasks(
    source: Source,
    recipe: Recipe,
    trials: Sequence[tuple[int, int]],
    device: torch.device,
    ranks: Ranks,
    with_digest: bool,
) -> TaskMaker:
    """The maker of this rank's tasks. It keeps no reference to a whole graph that was read."""
    _check_spans_ranks(recipe)
    if isinstance(source, Dataset) and source.types is not None:
        raise ValueError("typed graphs and hypergraphs train in one process, not under torchrun")
    goal = goal_of(source, recipe, "always")
    first_seed, first_split = trials[0]
    if isinstance(source, Communities):
        first_graph = drawn_graphs(source, recipe, first_seed)[0]
    else:
        source = source.prepared(recipe.preparation, device)
        feeder = Feeder.for_model(source, recipe.plan.declaration, CPU)
        first_graph = feeder.to_pyg(first_split)
    digest = _digest_of_the_whole(source, first_graph, goal) if with_digest else ""
    sharer = _Sharer(ranks, device, recipe.plan.declaration.flow, digest)
    if not isinstance(source, Dataset):
        return functools.partial(_task_of_drawn_graphs, source, recipe, sharer, goal)

    first = sharer.share_of(first_graph)
    share = first.inputs.graph
    assert isinstance(share, GraphShare)
    # The splits share all but their nodes.
    by_split = {
        split: dataclasses.replace(first, nodes=_nodes_of_parts(feeder.to_pyg(split), share))
        for split in dict.fromkeys(split for _, split in trials)
    }
    return lambda seed, split: Nodes(by_split[split], goal)


@dataclasses.dataclass(frozen=True)
class _Sharer:
    ranks: Ranks
    device: torch.device
    flow: str
    digest: str

    def share_of(self, data: Data) -> LabelledGraph:
        """This rank's share of a whole graph, on its device."""
        share = GraphShare(data.edge_index, len(data.y), flow=self.flow, group=self.ranks.group)
        x = feature_rows(data.x, share.nodes).to(self.device)
        y = data.y[share.nodes].to(self.device)

        def of_own_edges(values: Tensor | None) -> Tensor | None:
            if values is None:
                return None
            receivers = data.edge_index[receiver_row(self.flow)]
            return values[torch.isin(receivers, share.nodes)].to(self.device)

        weight, attr = of_own_edges(data.get("edge_weight")), of_own_edges(data.get("edge_attr"))
        moved = share.to(self.device)
        inputs = Inputs(x, moved, moved, weight, attr)
        nodes = _nodes_of_parts(data, moved)
        return LabelledGraph(inputs, y, nodes, len(data.y), data.num_edges, self.ranks, self.digest)


def _task_of_drawn_graphs(
    generator: Communities, recipe: Recipe, sharer: _Sharer, goal: Goal, seed: int, split: int
) -> Task:
    train, test = drawn_graphs(generator, recipe, seed)
    return Nodes(sharer.share_of(train), goal, sharer.share_of(test))


def _digest_of_the_whole(source: Source, data: Data, goal: Goal) -> str:
    """The digest that one process has, so that a run resumes on any number of ranks. Every rank
    works it out, or the others would time out waiting for it."""
    if data.num_edges > MOST:  # no one process can train on it
        return source.digest()
    return LabelledGraph.of(data, CPU, goal.objective).digest()


def _nodes_of_parts(data: Data, share: GraphShare) -> dict[str, Tensor]:
    """This rank's nodes of each part that the whole graph has, even where it has none of them."""
    masks = {part: data.get(f"{part}_mask") for part in PARTS}
    return {
        part: mask[share.nodes.cpu()].nonzero().flatten().to(share.device)
        for part, mask in masks.items()
        if mask is not None and mask.any()
    }
