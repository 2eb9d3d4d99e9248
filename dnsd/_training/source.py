"""What a run trains on: a graph that was read, or the paper's generator."""

import dataclasses
import hashlib
from pathlib import Path
from typing import Any

import numpy as np
import torch

from .._data.dataset import Dataset, feature_arrays
from .._data.load import read_dataset
from .._data.synthetic import Communities
from .._data.tables import Reading
from .._nn.plan import ModelPlan
from .task import Task

Source = Dataset | Communities


def communities(location: str) -> Communities | None:
    """A file of that name comes first."""
    return None if Path(location).is_file() else Communities.named(location)


def open_source(location: str, how: Reading) -> Source:
    if (generated := communities(location)) is not None:
        if how != Reading():
            raise ValueError("the flags for reading a graph need its path, which must come first")
        return generated
    dataset = read_dataset(location, how)
    if len(dataset.classes) < 2:
        raise ValueError(
            f"training needs two classes or more, but {how.nodes or location} has "
            f"{len(dataset.classes)}; an edge list needs --nodes FILE --label COLUMN"
        )
    return dataset


def graphs_of(source: Source, plan: ModelPlan, seed: int, split: int) -> tuple[Any, Any]:
    """As PyG `Data`: the graph to train on, and one to test on or None."""
    if isinstance(source, Communities):
        if split:
            raise ValueError(f"the synthetic graphs have one split for each seed, not {split + 1}")
        return source.draw(seed)
    if source.encoding["directed"] and plan.reads_edges_backwards:
        source = dataclasses.replace(source, edges=source.edges[::-1].copy())
    return source.data(split), None


def tasks_of(
    source: Source, plan: ModelPlan, seed: int, split: int, device: torch.device
) -> tuple[Task, Task | None]:
    train, test = graphs_of(source, plan, seed, split)
    return Task.of(train, device), None if test is None else Task.of(test, device)


def digest(source: Source) -> str:
    """Changes with anything that a run's result depends on."""
    if isinstance(source, Communities):
        return f"communities/{source.level}/{source.policy}/{source.base}"
    x, found = source.x, hashlib.sha256()
    features = feature_arrays(x)
    masks = [] if source.masks is None else [source.masks]
    sizes = np.array([*x.shape, len(source.classes), source.encoding["directed"]], dtype=np.int64)
    for array in (sizes, *(part.numpy() for part in features), source.edges, source.y, *masks):
        found.update(repr(array.shape).encode())
        found.update(np.ascontiguousarray(array).data)
    return found.hexdigest()
