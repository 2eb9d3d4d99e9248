"""`Dataset`: what every reader returns."""

from __future__ import annotations

import dataclasses
import hashlib
import itertools
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import torch

from .drawn_splits import (
    DRAWN_SPLITS,
    GRAPH_TURNS,
    NODE_TURNS,
    PARTS,
    in_whole_groups,
    stratified,
    stratified_groups,
)
from .encoding import Encoding
from .feature_matrix import feature_arrays
from .options import Target
from .preparation import Preparation, are_like_word_counts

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
    type: np.ndarray | None = None  # [E], in int64
    # [E, 2]: from when it is known, and when a repeat with newer values takes its place
    time: np.ndarray | None = None

    @classmethod
    def none(cls) -> Edges:
        return cls(np.zeros((2, 0), dtype=np.int64))

    @classmethod
    def joined(cls, parts: Sequence[Edges]) -> Edges:
        """Those edges end to end. All must have the same kinds of value."""
        ends, *values = zip(*parts, strict=True)
        joined = (None if each[0] is None else np.concatenate(each) for each in values)
        return cls(np.ascontiguousarray(np.concatenate(ends, axis=1)), *joined)

    def only(self, chosen: np.ndarray | slice) -> Edges:
        """The edges that a mask or some indices choose."""
        values = (None if part is None else part[chosen] for part in self[1:])
        return Edges(self.ends[:, chosen], *values)

    def at_times(self, since: np.ndarray) -> Edges:
        """These edges, each known from its time on."""
        return self._replace(time=np.column_stack([since, np.full(len(since), np.inf)]))

    @property
    def since(self) -> np.ndarray:
        assert self.time is not None, "the edges have no times"
        return self.time[:, 0]

    @property
    def num_edges(self) -> int:
        return int(self.ends.shape[1])

    @property
    def is_loop(self) -> np.ndarray:
        return np.asarray(self.ends[0] == self.ends[1])


class NodeTypes(NamedTuple):
    """The nodes of a typed graph, in the order of its encoding's `node_types`."""

    starts: np.ndarray  # [types + 1]: the number of each type's first node
    ids: Sequence[Sequence[Name]]
    own_ids: Sequence[pd.Series | Sequence[object] | None]  # see `Dataset`
    has_word_counts: bool  # of the type with the most features of its own, if any has some


class Sides(NamedTuple):
    """Two-sided links go from the first `sources` nodes to the `targets` that follow them."""

    sources: int
    targets: int


@dataclasses.dataclass
class Dataset:
    """One graph, or many as one. Its *rows* are what is predicted: nodes, or whole graphs. In a
    typed graph they are the first nodes: those of one type, or of the two that links join."""

    x: torch.Tensor  # [N, features], dense or CSR
    edges: Edges
    y: np.ndarray  # for each row, as in `Labels`
    classes: Sequence[Name]
    ids: Sequence[Name]  # of the rows
    encoding: Encoding
    notes: list[str] = dataclasses.field(default_factory=list)  # what the reader inferred
    masks: np.ndarray | None = None  # [splits, 3, rows], if the data has its own splits
    graph_of_node: np.ndarray | None = None  # [N], if the rows are whole graphs
    node_ids: Sequence[str] | None = None  # and the nodes' own ids, if a table gives them
    # The ids in the types that the user gave them. None if they come from a text file.
    own_ids: pd.Series | Sequence[object] | None = None
    # A number for each row, which those of a group or the repeats of a molecule share; or None.
    groups: np.ndarray | None = None
    # If rows of the user's table were dropped or merged: the row that each became, or -1.
    row_of_input: np.ndarray | None = None
    group_column: str | None = None  # the user's, if the groups come from one
    types: NodeTypes | None = None
    sides: Sides | None = None  # where the task is to learn links between two types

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
    def type_counts(self) -> tuple[int, int]:
        """The numbers of the types of nodes and of edges. Without types, both are 0."""
        directions = 1 if self.encoding.directed else 2
        of_relations = directions * len(self.encoding.relations)
        return len(self.encoding.node_types), of_relations + self.encoding.hyperedges  # its loops

    @property
    def node_type(self) -> np.ndarray | None:
        """[N], the number of each node's type."""
        if self.types is None:
            return None
        return np.repeat(np.arange(len(self.types.ids)), np.diff(self.types.starts))

    def is_of_relation(self, number: int, or_reverse: bool = False) -> np.ndarray:
        """A mask of that relation's edges. Without types, all edges are of relation 0."""
        if self.edges.type is None:
            return np.full(self.edges.num_edges, number == 0)
        directions = 1 if self.encoding.directed else 2
        if or_reverse:
            return np.asarray(self.edges.type // directions == number)
        return np.asarray(self.edges.type == directions * number)

    @property
    def has_word_counts(self) -> bool:
        """Whether the nodes' own features are many, mostly zeros, and never negative."""
        return are_like_word_counts(self.x) if self.types is None else self.types.has_word_counts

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
        if self.group_column is not None:
            return in_whole_groups(self.groups, self.is_labelled, split, turns)
        return stratified_groups(strata, self.groups, split, turns)

    def to_pyg(self, split: int) -> Data:
        """With that split's masks. A typed graph has one numbering, `node_type` and `edge_type`."""
        from torch_geometric.data import Data

        y, masks = self.y, self.masks_of(split)
        if self.types is not None:
            others = self.num_nodes - len(y)
            y = np.concatenate([y, np.full((others, *y.shape[1:]), -1 if y.ndim == 1 else np.nan)])
            masks = np.pad(masks, [(0, 0), (0, others)])
        arrays = {
            "edge_index": self.edges.ends,
            "y": y,
            **{f"{part}_mask": mask for part, mask in zip(PARTS, masks, strict=True)},
            "edge_weight": self.edges.weight,
            "edge_attr": self.edges.attr,
            "batch": self.graph_of_node,
            "node_type": self.node_type,
            "edge_type": self.edges.type,
        }
        data = Data(x=self.x)
        for name, array in arrays.items():
            if array is not None:
                data[name] = torch.from_numpy(array)
        ids = self.ids if self.types is None else itertools.chain(*self.types.ids)
        data["graph_ids" if self.has_whole_graphs else "node_ids"] = list(ids)
        data.classes = list(self.classes)
        return data

    def digest(self) -> str:
        """Changes with anything that a run's result depends on. Runs and sweeps store it."""
        sizes = np.array([*self.x.shape, len(self.classes), self.encoding.directed], np.int64)
        features = [part.numpy() for part in feature_arrays(self.x)]
        optional = self.masks, self.edges.weight, self.edges.attr, self.graph_of_node
        drawn_by = self.groups if self.masks is None else None
        digest = hashlib.sha256()
        later = self.edges.type, self.edges.time, self.node_type
        for array in (sizes, *features, self.edges.ends, self.y, *optional, drawn_by, *later):
            if array is not None:
                digest.update(repr(array.shape).encode())
                digest.update(np.ascontiguousarray(array).data)
        if self.task != "classification":
            digest.update(self.task.encode())
        if self.group_column is not None:
            digest.update(b"in whole groups")
        return digest.hexdigest()


def are_shuffled_row_numbers(ids: Sequence[Name]) -> bool:
    """Whether the ids count from 0 in another order than the rows: a number is ambiguous."""
    names = list(map(str, ids))
    row_numbers = list(map(str, range(len(ids))))
    return names != row_numbers and set(names) == set(row_numbers)
