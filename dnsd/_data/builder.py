"""Puts a `Dataset` together from tables of nodes, edges and labels, and notes what it infers."""

from __future__ import annotations

import dataclasses
from collections import Counter
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from . import labels
from .arrays import Request, stand_in_features
from .dataset import Dataset, Edges, Labels, Name
from .edge_doubts import check_for_non_edges
from .edge_list import EdgeList
from .edges import note_on_direction
from .encoding import Encoding
from .feature_file import read_features
from .feature_matrix import Block, as_features, side_by_side
from .features import FeatureEncoder, NumberReader, notes_on, origins_of
from .files import FileError, Place, check_claim, listed
from .repeats import Merging, merged
from .table import Table, is_position


class RowIds(NamedTuple):
    """The ids of what is predicted."""

    text: Sequence[Name]
    own_values: pd.Series | Sequence[object] | None = None
    row_of_input: np.ndarray | None = None  # see `Dataset`

    @classmethod
    def of(cls, table: Table, position: int, row_of_input: np.ndarray | None = None) -> RowIds:
        """The ids in that column of a table."""
        column = table.columns[position]
        own_values = None if column.own_values is None else column.own_values.infer_objects()
        return cls(column.text.to_pylist(), own_values, row_of_input)


class Builder:
    """A reader adds the parts that its format has, and then calls `dataset`.

    Attributes:
        notes: what was inferred, for the summary.
        counts: how often each oddity was met, for the summary too.
        groups: with --group, a number for each row.
        origins: those of the edge features, as in `Merging`.
    """

    def __init__(self, request: Request) -> None:
        self.request = request
        self.options = request.options
        self.notes: list[str] = []
        self.counts: Counter[str] = Counter()
        self.labels: Labels | None = None
        self.masks: np.ndarray | None = None
        self.groups: np.ndarray | None = None
        self.origins: np.ndarray | None = None
        self.times_are_dates = False
        self._stored = request.stored_encoding
        self._encoding = Encoding("tables", self.options.directed)
        self._blocks: list[Block] = []
        self._unmatched_categorical = list(self.options.categorical)
        if self._stored and (self._stored.extra is None) != (self.options.features is None):
            had = "without" if self._stored.extra is None else "with"
            raise ValueError(f"the run was trained {had} --features, and must predict so too")

    def record(self, **fields: Any) -> None:
        """Sets those fields of the encoding."""
        self._encoding = dataclasses.replace(self._encoding, **fields)

    @property
    def encoding(self) -> Encoding:
        return self._encoding

    @property
    def all_notes(self) -> list[str]:
        """The notes, and then the counts."""
        return self.notes + [f"{count:,} {what}" for what, count in self.counts.items() if count]

    def note_ids(self, table: Table, key: int) -> None:
        """Notes and records that the nodes' ids are at that position."""
        format = f"{table.format}; " if table.width > 1 else ""  # one column shows no separator
        self.notes.append(f"{format}node ids: {table.names[key]}")
        self.record(id=table.names[key])

    def add_groups(self, table: Table) -> set[int]:
        """Reads the column of --group, if any, and returns its position. Each row with an empty
        cell is a group of its own."""
        if self.options.group is None:
            return set()
        position = table.position(self.options.group)
        if not self.options.label and position == labels.usual_label(table, set()):
            name = table.names[position]
            raise FileError(table.place, f"--group names its labels, {name}; or else pass --label")
        column = table.columns[position]
        words, groups = column.distinct()
        is_empty = np.array([column.means_empty(word) for word in words])[groups]
        self.counts["rows in no group"] = int(is_empty.sum())
        self.groups = np.where(is_empty, len(words) + np.arange(len(groups)), groups)
        return {position}

    def name_columns(self, table: Table, taken: Collection[int]) -> set[int]:
        """Those of the columns that are not `taken` which only name or count the rows."""
        found = {position for position in table.used[:3] if table.is_index(position)}
        if (names := labels.column_of_names(table)) is not None:
            found.add(names)
        found -= set(taken)
        visible = sorted(position for position in found if position >= table.unnumbered)
        self.notes += listed("names left out", table.names_of(visible))
        return found

    def add_labels(self, table: Table, taken: set[int], ignored: Sequence[str] = ()) -> set[int]:
        """Reads the labels and the table's own split. Returns the columns that are no features:
        those, the `taken` and `ignored` ones, and any that only name the rows."""
        if not self.request.with_labels:
            return taken
        positions = table.positions(self.options.label)
        if clashes := taken.intersection(positions):
            raise FileError(
                table.place, f"column {table.names[min(clashes)]} cannot also be the label"
            )
        no_features = taken | self.name_columns(table, {*taken, *positions})
        if not positions and (usual := labels.usual_label(table, no_features)) is not None:
            positions = [usual]
        if self.options.learns_edges:
            self.notes += listed("links need no label", table.names_of(positions))
        elif positions:
            are_categories = bool(self._categorical_among(table, positions))
            self.labels, note = labels.read_labels(table, positions, self.options, are_categories)
            self.notes.append(note)
            unlabelled = list(self.options.unlabelled) or None
            self.record(labels=list(table.names_of(positions)), unlabelled=unlabelled)
        no_features |= {*positions, *table.positions(ignored)}

        split = table.find("split")
        if split is not None and split not in no_features:
            masks = labels.own_split(table, split)
            if masks is not None:
                no_features.add(split)
                self.masks = None if self.options.learns_edges else masks
        return no_features

    def add_features(self, table: Table, no_features: Collection[int]) -> None:
        """Encodes the other columns of the table of nodes, or those that the run had."""
        if not self.request.with_features:
            return
        positions = [position for position in table.used if position not in no_features]
        if self._stored:
            of_the_run = [table.position(column.name) for column in self._stored.columns]
            # Format 1 also took names and row numbers for features.
            allowed = set(table.used) - set(table.positions(self.options.ignore))
            if self.request.with_labels and not set(positions) <= set(of_the_run) <= allowed:
                raise FileError(table.place, "its columns of features are not the run's")
            positions = of_the_run
        encoder = self._encoder(table, positions)
        self._blocks, columns = encoder.encode(self._stored.columns if self._stored else None)
        self.record(columns=columns)
        self.notes += notes_on(columns, "features")

    def edges_of(self, edges: EdgeList, other_roles: Collection[int] = ()) -> Edges:
        """The edges, with the weights and features that the user or the run names."""
        table, stored = edges.table, self._stored_for_edges
        weight_name = stored.weight if stored else self.options.weight
        names = [c.name for c in stored.edge_columns] if stored else self.options.edge_features
        features = table.positions(names)
        if self.options.learns_edges:
            check_for_non_edges(edges, features, self.request.with_labels)

        used, weight = {*edges.end_columns, *other_roles, *features}, None
        if weight_name:
            used.add(position := table.position(weight_name))
            weight = self._weights(table, position)
        found = Edges(edges.ends, weight, self.edge_features(table, features))
        if self.options.time:
            used.add(position := table.position(self.options.time))
            times, self.times_are_dates = self._encoder(table, [position]).times(position)
            found = found.at_times(times)
            self.notes.append(f"edge times: {table.names[position]}")
        unused = [k for k in table.used if k not in used and not table.is_index(k)]
        self.notes += listed("edge columns not used", table.names_of(unused))
        return found

    def edge_features(self, table: Table, positions: Sequence[int]) -> np.ndarray | None:
        """Those columns of a table of edges, encoded as the nodes' are; None if there are none."""
        stored = self._stored_for_edges.edge_columns if self._stored_for_edges else None
        if stored is not None:
            positions = [table.position(column.name) for column in stored]
        if not positions or not (len(table) or stored):
            return None
        blocks, columns = self._encoder(table, positions).encode(stored)
        width = sum(block.shape[1] for block in blocks)
        check_claim(table.place, f"its {width:,} edge features", 8 * len(table) * width)
        self.record(edge_columns=columns)
        self.origins = origins_of(columns, blocks)
        self.notes += notes_on(columns, "edge features")
        return side_by_side(blocks)

    def dataset(
        self,
        place: Place,
        edges: Edges,
        node_ids: Sequence[str],
        rows: RowIds,
        graph_of_node: np.ndarray | None = None,
    ) -> Dataset:
        """`rows` are the nodes, or with `graph_of_node` the graphs. `place` is the edges'."""
        options = self.options
        merging = Merging(options.how_to_merge, not options.directed, self.origins)
        edges, of_merging = merged(edges, len(node_ids), merging, place)
        self.notes += [note_on_direction(options.directed), *of_merging]
        self.record(merge=options.merge)
        if not (blocks := self._given_blocks(node_ids)):
            block, note = stand_in_features(node_ids, options.learns_edges)
            blocks = [block]
            self.notes.append(note)
        return self._with_features(blocks, edges, rows, graph_of_node)

    def nodes_alone(self, node_ids: Sequence[str], rows: RowIds) -> Dataset:
        """One type of a typed graph. It may have no features."""
        blocks = self._given_blocks(node_ids) or [np.zeros((len(node_ids), 0), dtype=np.float32)]
        return self._with_features(blocks, Edges.none(), rows, None)

    def _with_features(
        self, blocks: list[Block], edges: Edges, rows: RowIds, graph_of_node: np.ndarray | None
    ) -> Dataset:
        if self._unmatched_categorical:
            name = self._unmatched_categorical[0]
            raise ValueError(f"--categorical names {name!r}, which is no feature or label column")
        if self.groups is not None and self.masks is not None:
            raise ValueError("--group draws the splits, but the table has its own; --ignore split")
        x = as_features(blocks)
        found = self.labels or Labels.none(len(rows.text), self.options.target)
        self.record(
            task=found.target.task,
            whole_graphs=graph_of_node is not None,
            label_type=found.own_type,
        )
        return Dataset(
            x,
            edges,
            found.y,
            found.names,
            rows.text,
            self._encoding,
            self.all_notes,
            masks=self.masks,
            graph_of_node=graph_of_node,
            own_ids=rows.own_values,
            groups=self.groups,
            row_of_input=rows.row_of_input,
            group_column=None if self.groups is None else self.options.group,
        )

    @property
    def _stored_for_edges(self) -> Encoding | None:
        """A run resumed with its stored encoding is of format 1, which had no edge values."""
        return None if self.request.with_labels else self._stored

    def _encoder(self, table: Table, positions: Sequence[int]) -> FeatureEncoder:
        categorical = self._categorical_among(table, positions)
        return FeatureEncoder(table, positions, self.options, self.counts, categorical)

    def _categorical_among(self, table: Table, positions: Sequence[int]) -> set[int]:
        """Those of the positions that --categorical names. A number counts in one table only."""
        left = table.split_names(self._unmatched_categorical)
        by_name = [
            name for name in table.split_names(self.options.categorical) if not is_position(name)
        ]
        self._unmatched_categorical = [name for name in left if table.find(name) not in positions]
        return {k for k in map(table.find, [*left, *by_name]) if k is not None and k in positions}

    def _weights(self, table: Table, position: int) -> np.ndarray:
        weights = NumberReader(table, [position], self.options).numbers(position)
        table.refuse(~(np.abs(weights) < 1e30), "is no weight", position)
        self.record(weight=table.names[position])
        self.notes.append(f"edge weights: {table.names[position]}")
        return weights.astype(np.float32)

    def _given_blocks(self, node_ids: Sequence[str]) -> list[Block]:
        """The table's features and those of the file of more; no block if there are none."""
        blocks = list(self._blocks)
        if self.options.features is not None:
            stored = self._stored.extra if self._stored else None
            block, layout = read_features(self.options.features, node_ids, stored, self.counts)
            blocks.append(block)
            self.record(extra=layout)
            self.notes.append(f"{layout.width:,} extra features, read as {layout.kind}")
        return blocks if any(block.shape[1] for block in blocks) else []
