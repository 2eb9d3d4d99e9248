"""A graph from an edge list and a table of nodes."""

import dataclasses
import warnings
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from . import numbers
from .columns import Encoder, category, in_order
from .dataset import MOST_CLASSES, Dataset, as_features
from .edge_list import read_edge_list
from .edges import symmetrised
from .feature_file import read_features
from .files import FileError
from .node_table import ID_NAMES, LABEL_NAMES, NodeTable, read_node_table
from .text import SEPARATORS

SPLIT_WORDS = {"train": 0, "training": 0, "val": 1, "valid": 1, "validation": 1, "test": 2, "": -1}


@dataclasses.dataclass(frozen=True)
class Reading:
    """`load_graph` documents each field."""

    nodes: Path | None = None
    id: str | None = None
    label: str | None = None
    ignore: Sequence[str] = ()
    features: Path | None = None
    directed: bool = False
    skip_unknown: bool = False
    keep_first: bool = False
    decimal: str | None = None


@dataclasses.dataclass
class _Nodes:
    ids: list[str] = dataclasses.field(default_factory=list)
    labels: list[str] | None = None
    blocks: list[Any] = dataclasses.field(default_factory=list)
    masks: np.ndarray | None = None
    encoding: dict[str, Any] = dataclasses.field(default_factory=lambda: {"columns": []})
    notes: list[str] = dataclasses.field(default_factory=list)


def read_tables(path: Path, how: Reading, known: dict[str, Any] | None) -> Dataset:
    """`known` is an earlier graph's encoding, to be used again; labels are then not read."""
    counts: Counter[str] = Counter()
    if known and known["columns"] and how.nodes is None:
        raise ValueError("the run was trained with a table of nodes, so it needs --nodes")
    if known and (known["extra"] is None) != (how.features is None):
        had = "without" if known["extra"] is None else "with"
        raise ValueError(f"the run was trained {had} --features, and must predict so too")
    nodes = _Nodes() if how.nodes is None else _read_nodes(how.nodes, how, known, counts)

    index = {node: position for position, node in enumerate(nodes.ids)}
    listed = read_edge_list(path, index, how.nodes is None, how.skip_unknown)
    ids, directed = list(index), known["directed"] if known else how.directed
    edges = (
        listed.edges.astype(np.int64, order="C")
        if directed
        else symmetrised(listed.edges, len(ids))
    )
    counts["edges to unknown nodes skipped"] += listed.skipped
    if listed.header:
        nodes.notes.append(f"edge header {' '.join(filter(None, listed.header))}")
    nodes.notes.append("edges as given" if directed else "edges symmetrised")

    extra = None
    if how.features is not None:
        block, extra = read_features(how.features, ids, known and known["extra"], counts)
        nodes.blocks.append(block)
        nodes.notes.append(f"{extra['width']:,} extra features, read as {extra['kind']}")
    if not sum(block.shape[1] for block in nodes.blocks):
        nodes.blocks = [np.ones((len(ids), 1), dtype=np.float32)]
        nodes.notes.append("no features, so one constant")

    y, classes = _classes(how.nodes, nodes.labels or [""] * len(ids))
    encoding = {"source": "tables", **nodes.encoding, "extra": extra, "directed": directed}
    notes = nodes.notes + [f"{count:,} {what}" for what, count in counts.items() if count]
    x = as_features(nodes.blocks)
    return Dataset(x, edges, y, classes, ids, nodes.masks, encoding, "; ".join(notes))


def _read_nodes(path: Path, how: Reading, known: Any, counts: Counter[str]) -> _Nodes:
    id_name = how.id or (known and known.get("id"))
    named = [column["name"] for column in known["columns"]] if known else [how.label, *how.ignore]
    table = read_node_table(path, [name for name in (id_name, *named) if name])
    key = table.column(id_name) if id_name else table.first_of(ID_NAMES)
    key = table.used[0] if key is None else key
    counts["conflicting rows dropped"] += table.keep_one_row_per_id(key, how.keep_first)
    nodes = _Nodes(table.cells(key))
    if nodes.ids[-1].lower().rstrip(":") in ("total", "totals", "grand total", "sum"):
        warnings.warn(f"{path}: its last row, {nodes.ids[-1]!r}, is read as a node", stacklevel=2)
    nodes.notes.append(f"{SEPARATORS[table.separator]}-separated; id {table.names[key]}")

    if known:
        positions = [table.column(column["name"]) for column in known["columns"]]
    else:
        label = table.column(how.label) if how.label else table.first_of(LABEL_NAMES)
        if label == key:
            raise FileError(path, f"column {table.names[key]} cannot be both the id and the label")
        if label is not None:
            nodes.labels = table.cells(label)
            nodes.notes.append(f"label {table.names[label]}")
        unused = {key, label, *(table.column(name) for name in how.ignore)}
        split = table.find("split")
        if split is not None and split not in unused:
            nodes.masks = _own_split(table, split)
            unused |= set() if nodes.masks is None else {split}
        positions = [k for k in table.used if k not in unused]
        for position in positions:
            table.column(table.names[position])  # a name must find one column again

    encoder = Encoder(table, positions, how.decimal, counts)
    columns = known["columns"] if known else [encoder.learn(position) for position in positions]
    nodes.blocks = [encoder.encode(*pair) for pair in zip(positions, columns, strict=True)]
    nodes.encoding = {"id": table.names[key], "columns": columns}
    for kind, field in (("standardised", "mean"), ("one-hot", "categories")):
        names = [column["name"] for column in columns if field in column]
        if names:
            more = f" and {len(names) - 6} more" if len(names) > 6 else ""
            nodes.notes.append(f"{kind} {', '.join(names[:6])}{more}")
    return nodes


def _own_split(table: NodeTable, position: int) -> np.ndarray | None:
    words = [cell.lower() for cell in table.cells(position)]
    if not {"train", "training"} & set(words):
        return None
    for (line, _), word in zip(table.rows, words, strict=True):
        if word not in SPLIT_WORDS:
            raise FileError(
                table.path, f"line {line}: the split {word!r} is not train, val or test"
            )
    return (np.array([SPLIT_WORDS[word] for word in words]) == np.arange(3)[:, None])[None]


def _classes(path: Path | None, labels: list[str]) -> tuple[np.ndarray, list[str]]:
    # A dash is a usual name for the negative class.
    names = [
        category(cell) if cell == "-" or not numbers.is_missing(cell) else "" for cell in labels
    ]
    classes = in_order(set(names) - {""})
    if len(classes) > MOST_CLASSES:
        raise FileError(
            path, f"has {len(classes):,} different labels; the limit is {MOST_CLASSES:,}"
        )
    spellings: dict[Any, str] = {}
    for name in classes:
        number = numbers.parse(name, ".")
        other = spellings.setdefault(name.casefold() if number is None else number, name)
        if other != name:
            warnings.warn(
                f"{path}: the labels {other!r} and {name!r} are two classes", stacklevel=2
            )
    places = {name: place for place, name in enumerate(classes)}
    return np.array([places.get(name, -1) for name in names], dtype=np.int64), classes
