"""One rank's part of what a run trains on."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .._data.dataset import SPLITS, Dataset, as_features
from .._graph import MOST
from .._nn.plan import ModelPlan
from .._ranks.group import Ranks
from .._ranks.share import GraphShare
from .source import Source, digest, graphs_of
from .task import Task

Tasks = Callable[[int, int], tuple[Task, Task | None]]


@dataclasses.dataclass(frozen=True)
class SharedTask(Task):
    """Its `nodes` name every split that the whole graph has, even where this rank has none."""

    whole_size: tuple[int, int] = (0, 0)
    whole_digest: str = ""

    def size(self) -> tuple[int, int]:
        return self.whole_size

    def digest(self) -> str:
        return self.whole_digest


def shared_tasks(
    source: Source,
    plan: ModelPlan,
    trials: Sequence[tuple[int, int]],
    device: torch.device,
    ranks: Ranks,
    with_digest: bool,
) -> Tasks:
    """For a seed and a split, this rank's tasks. It keeps no reference to a graph that was read."""
    sharing = _Sharing(plan, device, ranks)

    def first_digest() -> str:
        """One process's, so that a run resumes on any number of ranks. Every rank works it out, or
        the others would time out waiting for it."""
        data, _ = graphs_of(source, plan, *trials[0])
        too_large = data.num_edges > MOST
        return digest(source) if too_large else Task.of(data, torch.device("cpu")).digest()

    whole = first_digest() if with_digest else ""
    if not isinstance(source, Dataset):
        return functools.lru_cache(maxsize=1)(functools.partial(sharing.drawn, source, whole))
    task, masks = None, {}
    for seed, split in trials:
        if split not in masks:
            data, _ = graphs_of(source, plan, seed, split)
            task = task or sharing.task(data, whole)
            masks[split] = sharing.nodes(data, task.graph)
    return functools.partial(_of_split, task, masks)


def _of_split(task: Any, masks: dict[int, Any], seed: int, split: int) -> tuple[Task, None]:
    return dataclasses.replace(task, nodes=masks[split]), None


@dataclasses.dataclass(frozen=True)
class _Sharing:
    plan: ModelPlan
    device: torch.device
    ranks: Ranks

    def drawn(self, source: Source, whole: str, seed: int, split: int) -> tuple[Task, Task]:
        train, test = graphs_of(source, self.plan, seed, split)
        return self.task(train, whole), self.task(test, whole)

    def task(self, data: Any, whole: str) -> SharedTask:
        flow = "target_to_source" if self.plan.reads_edges_backwards else "source_to_target"
        share = GraphShare(data.edge_index, len(data.y), flow=flow, group=self.ranks.group)
        x, y = _rows(data.x, share.nodes).to(self.device), data.y[share.nodes].to(self.device)
        share, size = share.to(self.device), (len(data.y), data.num_edges)
        return SharedTask(x, share, share, y, self.nodes(data, share), self.ranks, size, whole)

    def nodes(self, data: Any, share: Any) -> dict[str, Tensor]:
        masks = {split: data.get(f"{split}_mask") for split in SPLITS}
        return {
            split: mask[share.nodes.cpu()].nonzero().flatten().to(self.device)
            for split, mask in masks.items()
            if mask is not None and mask.any()
        }


def _rows(x: Tensor, chosen: Tensor) -> Tensor:
    if x.layout == torch.strided:
        return x[chosen]
    from scipy import sparse

    parts = (x.values().numpy(), x.col_indices().numpy(), x.crow_indices().numpy())
    matrix = sparse.csr_matrix(parts, tuple(x.shape), dtype=np.float32)
    return as_features([matrix[chosen.numpy()]], keep_sparse=True)
