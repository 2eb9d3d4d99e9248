"""`Dataset`: what every reader returns."""

from __future__ import annotations

import dataclasses
import hashlib
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import torch

from .drawn_splits import (
    DRAWN_SPLITS,
    GRAPH_TURNS,
    NODE_TURNS,
    PARTS,
    stratified,
    stratified_groups,
)
from .encoding import Encoding
from .feature_matrix import feature_arrays
from .options import Target
from .preparation import Preparation

if TYPE_CHECKING:
    import pandas as pd
    from torch_geometric.data import Data

Name = str | int  # of a node, a graph, a class or a label: text from a table, a number from arrays


class Labels(NamedTuple):
    y: np.ndarray  # classes [n] with -1 for none, or values [n, labels] with NaN
    names: Sequence[Name]  # of the classes, or of the labels
    target: Target
    own_type: str | None = None  # of the classes, if their column was typed

    @classmethod
    def none(cls, rows: int, target: Target | None) -> Labels:
        """For data without labels."""
        return cls(np.full(rows, -1), [], target or Target.of_labels("classification"))


class Edges(NamedTuple):
    """Edges with the values that belong to them."""

    ends: np.ndarray  # [2, E]: sources, then targets
    weight: np.ndarray | None = None  # [E]
    attr: np.ndarray | None = None  # [E, edge features]

    def only(self, chosen: np.ndarray) -> Edges:
        """The edges that a mask or some indices choose."""
        weight = None if self.weight is None else self.weight[chosen]
        attr = None if self.attr is None else self.attr[chosen]
        return Edges(self.ends[:, chosen], weight, attr)

    @property
    def num_edges(self) -> int:
        return int(self.ends.shape[1])

    @property
    def is_loop(self) -> np.ndarray:
        return np.asarray(self.ends[0] == self.ends[1])


@dataclasses.dataclass
class Dataset:
    """One graph, or many as one. Its *rows* are what is predicted: nodes, or whole graphs."""

    x: torch.Tensor  # [N, features], dense or CSR
    edges: Edges
    y: np.ndarray  # for each row, as in `Labels`
    classes: Sequence[Name]
    ids: Sequence[Name]  # of the rows
    encoding: Encoding
    notes: list[str] = dataclasses.field(default_factory=list)  # what the reader inferred
    masks: np.ndarray | None = None  # [splits, 3, rows], if the data has its own splits
    graph_of_node: np.ndarray | None = None  # [N], if the rows are whole graphs
    # The ids in the types that the user gave them. None if they come from a text file.
    own_ids: pd.Series | Sequence[object] | None = None
    # A number for each row, which the repeats of one molecule share. None without repeats.
    groups: np.ndarray | None = None
    # If rows of the user's table were dropped or merged: the row that each became, or -1.
    row_of_input: np.ndarray | None = None

    @property
    def task(self) -> str:
        return self.encoding.task

    @property
    def has_whole_graphs(self) -> bool:
        return self.graph_of_node is not None

    @property
    def num_nodes(self) -> int:
        return self.x.shape[0]

    @property
    def num_features(self) -> int:
        return self.x.shape[1]

    @property
    def edge_dim(self) -> int | None:
        return None if self.edges.attr is None else self.edges.attr.shape[1]

    @property
    def split_count(self) -> int:
        return DRAWN_SPLITS if self.masks is None else len(self.masks)

    @property
    def is_labelled(self) -> np.ndarray:
        """A mask of the rows that have a label."""
        return self.y >= 0 if self.y.ndim == 1 else ~np.isnan(self.y).all(1)

    @property
    def inferred(self) -> str:
        """The notes, as one line."""
        return "; ".join(self.notes)

    def prepared(self, preparation: Preparation, device: torch.device) -> Dataset:
        """The data set with the features that a model on that device gets."""
        return dataclasses.replace(self, x=preparation.applied_to(self.x, device))

    def masks_of(self, split: int) -> np.ndarray:
        """[3, rows]: the labelled rows of that split's training, validation and test part."""
        if split not in range(self.split_count):
            raise ValueError(f"split must be from 0 to {self.split_count - 1}, not {split!r}")
        if self.masks is not None:
            return self.masks[split] & self.is_labelled
        strata = self.y if self.y.ndim == 1 else np.where(self.is_labelled, 0, -1)
        turns = GRAPH_TURNS if self.has_whole_graphs else NODE_TURNS
        if self.groups is None:
            return stratified(strata, split, turns)
        return stratified_groups(strata, self.groups, split, turns)

    def to_pyg(self, split: int) -> Data:
        """As `load_graph` returns it, with that split's masks."""
        from torch_geometric.data import Data

        arrays = {
            "edge_index": self.edges.ends,
            "y": self.y,
            **{f"{part}_mask": m for part, m in zip(PARTS, self.masks_of(split), strict=True)},
            "edge_weight": self.edges.weight,
            "edge_attr": self.edges.attr,
            "batch": self.graph_of_node,
        }
        data = Data(x=self.x)
        for name, array in arrays.items():
            if array is not None:
                data[name] = torch.from_numpy(array)
        data["graph_ids" if self.has_whole_graphs else "node_ids"] = list(self.ids)
        data.classes = list(self.classes)
        return data

    def digest(self) -> str:
        """Changes with anything that a run's result depends on. Runs and sweeps store it."""
        sizes = np.array([*self.x.shape, len(self.classes), self.encoding.directed], np.int64)
        features = [part.numpy() for part in feature_arrays(self.x)]
        optional = self.masks, self.edges.weight, self.edges.attr, self.graph_of_node
        drawn_by = self.groups if self.masks is None else None
        digest = hashlib.sha256()
        for array in (sizes, *features, self.edges.ends, self.y, *optional, drawn_by):
            if array is not None:
                digest.update(repr(array.shape).encode())
                digest.update(np.ascontiguousarray(array).data)
        if self.task != "classification":
            digest.update(self.task.encode())
        return digest.hexdigest()


def are_shuffled_row_numbers(ids: Sequence[Name]) -> bool:
    """Whether the ids count from 0 in another order than the rows: a number is ambiguous."""
    names = list(map(str, ids))
    row_numbers = list(map(str, range(len(ids))))
    return names != row_numbers and set(names) == set(row_numbers)
