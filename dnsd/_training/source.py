"""What a run trains on, a data set that was read or the paper's generator, and its tasks."""

from __future__ import annotations

import hashlib
import warnings
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from .._data.arrays import Request
from .._data.dataset import Dataset
from .._data.encoding import Encoding
from .._data.load import read_dataset
from .._data.options import GraphSource, ReadOptions
from .._data.synthetic import Communities
from .._tasks.feeder import Feeder
from .._tasks.kind import Setup
from .._tasks.labelled_graph import LabelledGraph
from .._tasks.nodes import Nodes
from .._tasks.subgraphs import Sampling
from .._tasks.table import kind_of_task
from .._tasks.task import Goal, Task, Testing
from .recipe import Recipe

if TYPE_CHECKING:
    from torch_geometric.data import Data

Source = Dataset | Communities
MOST_SAMPLED_HOPS = 2


def read_options(task: str | None = None, **given: Any) -> ReadOptions:
    """A user's keywords for reading a graph, checked, and what readers must know of the task."""
    return ReadOptions.parse(None if task is None else kind_of_task(task).target, **given)


def communities(location: object) -> Communities | None:
    """The synthetic graphs that a name stands for, if any. A file of that name comes first."""
    is_name = isinstance(location, (str, Path)) and not Path(location).is_file()
    return Communities.named(str(location)) if is_name else None


def open_source(
    location: GraphSource, options: ReadOptions, stored_encoding: Encoding | None = None
) -> Source:
    """Reads the data to train on, and refuses it if its task can learn nothing from it."""
    if (generated := communities(location)) is not None:
        if options.target is not None and options.target.task != generated.task:
            raise ValueError(
                f"the synthetic graphs have classes, and no --task {options.target.task}"
            )
        if options.given():
            raise ValueError("the flags for reading a graph need its path, which must come first")
        return generated
    dataset = read_dataset(location, Request(options, stored_encoding))
    kind_of_task(dataset.task).check(dataset)
    _warn_of_repeats_across_parts(dataset)
    return dataset


def _warn_of_repeats_across_parts(dataset: Dataset) -> None:
    """Drawn splits keep a molecule's repeats together. A user's own are left as they are."""
    if dataset.groups is None or dataset.masks is None:
        return
    for train, *held_out in dataset.masks:
        repeats = np.isin(dataset.groups[np.any(held_out, axis=0)], dataset.groups[train]).sum()
        if repeats:
            problem = f"{repeats:,} validation or test molecules repeat one that is trained on"
            warnings.warn(
                f"in the given split, {problem}, so the scores are too good", stacklevel=1
            )
            return


def completed_for(source: Source, recipe: Recipe) -> Recipe:
    """The recipe once a user's class has been built for this data, so that it can be read."""
    outputs = max(len(source.classes), 1)
    sizes = source.num_features, outputs, source.edge_dim, source.type_counts
    return recipe.with_plan(recipe.plan.for_data(*sizes))


def check_recipe_fits(source: Source, recipe: Recipe) -> None:
    """Refuses settings that do not apply to the data, and warns of data that goes unused."""
    has_whole_graphs = isinstance(source, Dataset) and source.has_whole_graphs
    if recipe.pool and not has_whole_graphs:
        raise ValueError("--pool is for whole graphs, but this data has labels of nodes or none")
    if recipe.neighbours and (has_whole_graphs or not recipe.batch_size):
        raise ValueError("--neighbours needs --batch-size, on one graph")
    if isinstance(source, Communities):
        if recipe.batch_size:
            raise ValueError("the synthetic graphs train full batch, without --batch-size")
        return

    model, declared, edges = recipe.plan.title, recipe.plan.declaration, source.edges
    if edges.weight is not None and not declared.supports_edge_weight:
        warnings.warn(f"{model} takes no edge weights, so they are not used", stacklevel=1)
    elif (
        edges.weight is not None
        and not declared.supports_negative_weights
        and edges.weight.min(initial=0) < 0
    ):
        raise ValueError(f"{model} takes no negative edge weights; the dnsd_* models do")
    if edges.attr is not None and not declared.supports_edge_attr:
        warnings.warn(f"{model} takes no edge features, so they are not used", stacklevel=1)
    if _relations_share_their_types(source) and not declared.supports_edge_type:
        problem = "so it cannot tell apart the edges of several kinds that join the same types"
        warnings.warn(f"{model} takes no edge types, {problem}", stacklevel=1)
    if not (declared.supports_loops or source.encoding.hyperedges) and (
        loops := edges.is_loop.sum()
    ):
        warnings.warn(f"{model} takes no loops, so {loops:,} are left out", stacklevel=1)


def _relations_share_their_types(dataset: Dataset) -> bool:
    """Whether an edge's type says more than those of its two nodes do."""
    ends = [(each.source, each.target) for each in dataset.encoding.relations]
    if not dataset.encoding.directed:
        ends += [pair[::-1] for pair in ends]
    return len(set(ends)) < len(ends)


def goal_of(source: Source, recipe: Recipe, testing: Testing) -> Goal:
    objective = kind_of_task(source.task).objective
    return Goal(objective, recipe.metric, recipe.class_weights, source.classes, testing)


def drawn_graphs(generator: Communities, recipe: Recipe, seed: int) -> tuple[Data, Data]:
    """That seed's graphs to train and to test on, with their features as the recipe asks."""
    graphs = generator.draw(seed)
    for data in graphs:
        data.x = recipe.preparation.normalized(data.x)
    return graphs


def task_of(
    source: Source,
    recipe: Recipe,
    device: torch.device,
    seed: int,
    split: int,
    testing: Testing = "always",
) -> Task:
    """The task of the trial with that seed and split."""
    goal = goal_of(source, recipe, testing)
    if isinstance(source, Communities):
        if split:
            raise ValueError(f"the synthetic graphs have one split for each seed, not {split + 1}")
        graphs = drawn_graphs(source, recipe, seed)
        train, test = (LabelledGraph.of(data, device, goal.objective) for data in graphs)
        return Nodes(train, goal, test)
    feeder = Feeder.for_model(
        source.prepared(recipe.preparation, device), recipe.plan.declaration, device
    )
    hops = min(max(recipe.plan.num_layers, 1), MOST_SAMPLED_HOPS)
    sampling = Sampling(recipe.batch_size, recipe.neighbours, hops)
    return kind_of_task(source.task).task(Setup(feeder, split, goal, sampling, recipe.pool))


def splits_digest(source: Source, splits: Iterable[int]) -> str | None:
    """A digest of the rows in each part of those splits. None where the data alone decides them."""
    if not isinstance(source, Dataset) or not source.classes:
        return None
    digest = hashlib.sha256()
    for split in splits:
        digest.update(np.packbits(source.masks_of(split)).tobytes())
    return digest.hexdigest()


def sweep_digest(source: Source) -> str:
    """What a sweep stores its runs under: the data's digest, and the revision of its task."""
    revision = kind_of_task(source.task).revision
    return f"{source.digest()}/{revision}" if revision else source.digest()
