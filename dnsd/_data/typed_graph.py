"""Joins the types and relations of a typed graph into one `Dataset`, whatever they were read from.

The nodes are numbered type by type, and those that are predicted come first. Each type has its own
columns of the features, the last of which is constant. So any model's first layer is an encoder for
each type. Relation r has the edge type 2r, and its reverse 2r + 1; without reverses it has r.

A hypergraph is its nodes, its hyperedges as a second type, and one relation between them. Each node
also has a loop, of edge type 2. That is a hyperedge of its own, by which it keeps its features.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import torch
from scipy import sparse

from .arrays import Request
from .cells import as_cells
from .dataset import Dataset, Edges, NodeTypes, Sides
from .encoding import Encoding, NodeType, Relation
from .feature_matrix import as_features, as_scipy, one_hot
from .files import FileError, Place, check_claim, warn
from .ids import rows_of
from .preparation import are_like_word_counts
from .relations import Triple
from .repeats import Merging, merged
from .table import plain


class ReadRelation(NamedTuple):
    """A relation's edges, with each end numbered within its type."""

    triple: Triple
    edges: Edges
    encoding: Encoding
    place: Place
    notes: Sequence[str] = ()
    origins: np.ndarray | None = None  # see `Merging`


def stored_types(
    names: Sequence[str], request: Request, place: Place
) -> dict[str, NodeType | None]:
    """The types to read, each with the run's if there is one. No two may be named alike."""
    by_key = {plain(name): name for name in names}
    for name in names:
        if by_key[plain(name)] != name:
            raise FileError(
                place, f"has the types {name!r} and {by_key[plain(name)]!r}; rename one"
            )
    if request.stored_encoding is None:
        return dict.fromkeys(names)
    found: dict[str, NodeType | None] = {}
    for stored in request.stored_encoding.node_types:
        if plain(stored.name) not in by_key:
            problem = f"lacks the run's type {stored.name!r}; its types are {', '.join(names)}"
            raise FileError(place, problem)
        found[by_key[plain(stored.name)]] = stored
    for name in names:
        if name not in found:
            warn(place, f"the run had no type {name!r}, so that is not used")
    return found


def joined(
    node_sets: Mapping[str, Dataset],
    relations: Sequence[ReadRelation],
    labelled: str | None,
    request: Request,
    notes: Sequence[str],
) -> Dataset:
    """One data set from each type's, which has no edges, and from the relations in their order.

    Args:
        labelled: the type whose nodes are predicted, if any is known to be.
    """
    options = request.options
    names = _in_order(list(node_sets), relations[0].triple, labelled, request)
    sets = _with_some_features(names, [node_sets[name] for name in names], request)
    starts = np.cumsum([0, *(each.num_nodes for each in sets)])
    parts, of_relations = _edges_of(relations, dict(zip(names, starts, strict=False)), request)
    edges = _as_one(parts, relations[0].place, options.directed)
    first = sets[0]
    direction = "edges go one way" if options.directed else "each relation also goes backwards"
    if options.directed and not options.learns_edges:
        _warn_if_nothing_reaches(names[0], relations)
    if options.hyperedges:
        alone = first.num_nodes - len(np.unique(parts[0].ends[0]))
        direction = f"each node also gets a hyperedge of its own, and {alone:,} have no other"
        edges = _with_loops(edges, first.num_nodes)

    encoding = Encoding(
        source=first.encoding.source,
        directed=options.directed,
        task=first.task,
        label_type=first.encoding.label_type,
        has_weights=edges.weight is not None,
        merge=options.merge,
        hyperedges=options.hyperedges,
        node_types=tuple(
            NodeType(name, each.num_features, each.encoding)
            for name, each in zip(names, sets, strict=True)
        ),
        relations=tuple(
            Relation(*each.triple, _width(each.edges), each.encoding) for each in relations
        ),
    )
    with_own_features = [s for s in sets if s.num_features and s.encoding.one_hot_ids is None]
    richest = max(with_own_features, key=lambda each: each.x.numel(), default=first)
    types = NodeTypes(
        starts,
        [each.ids for each in sets],
        [each.own_ids for each in sets],
        are_like_word_counts(richest.x),
    )
    of_types = [
        _note(name, f"{each.num_nodes:,} nodes", each.notes)
        for name, each in zip(names, sets, strict=True)
    ]
    dataset = dataclasses.replace(
        first,
        x=_block_diagonal(sets),
        edges=edges,
        encoding=encoding,
        notes=[*of_types, *of_relations, *notes, direction],
        types=types,
    )
    learned = relations[0].triple
    if not options.learns_edges or learned.source == learned.target:
        return dataset
    sides = Sides(sets[0].num_nodes, sets[1].num_nodes)
    ids = [*sets[0].ids, *sets[1].ids]
    return dataclasses.replace(dataset, ids=ids, own_ids=None, y=np.full(len(ids), -1), sides=sides)


def _warn_if_nothing_reaches(predicted: str, relations: Sequence[ReadRelation]) -> None:
    if all(each.triple.target != predicted for each in relations):
        problem = f"no relation goes to {predicted}, so with --directed it gets no messages"
        warn(relations[0].place, problem)


def _in_order(names: list[str], first: Triple, labelled: str | None, request: Request) -> list[str]:
    """The predicted types, and then the others by name."""
    if request.stored_encoding is not None:
        return names
    predicted = [first.source, first.target]
    if not request.options.learns_edges:
        predicted = [labelled or first.source]
    return list(dict.fromkeys([*predicted, *sorted(names, key=plain)]))


def _with_some_features(names: list[str], sets: list[Dataset], request: Request) -> list[Dataset]:
    """A type without features gets one for each id. A hyperedge is known by its members alone."""
    stored, completed = request.stored_encoding, []
    for number, (name, nodes) in enumerate(zip(names, sets, strict=True)):
        is_of_hyperedges = request.options.hyperedges and number == 1
        if stored is None:
            needs_ids = not nodes.num_features and not is_of_hyperedges
            known = list(map(str, nodes.ids)) if needs_ids else None
        else:
            known = stored.node_types[number].encoding.one_hot_ids
            width = stored.node_types[number].width if known is None else 0
            if nodes.num_features != width:
                raise ValueError(
                    f"{name} has {nodes.num_features} features, but the run had {width}"
                )
        completed.append(nodes if known is None else _with_one_hot_ids(nodes, known))
    return completed


def _with_one_hot_ids(nodes: Dataset, known: list[str]) -> Dataset:
    codes = rows_of(as_cells(map(str, nodes.ids)), as_cells(known))
    notes = ["no features, so one for each id"]
    if unseen := int((codes < 0).sum()):
        notes.append(f"{unseen:,} ids that training never saw")
    return dataclasses.replace(
        nodes,
        x=as_features([one_hot(codes, len(known))], keep_sparse=True),
        encoding=dataclasses.replace(nodes.encoding, one_hot_ids=known),
        notes=nodes.notes + notes,
    )


def _note(name: str, size: str, details: Sequence[str]) -> str:
    return f"{name}: {size}" + (f" ({'; '.join(details)})" if details else "")


def _width(edges: Edges) -> int:
    return 0 if edges.attr is None else edges.attr.shape[1]


def _edges_of(
    relations: Sequence[ReadRelation], starts: Mapping[str, int], request: Request
) -> tuple[list[Edges], list[str]]:
    """Each relation's edges in the common numbering, with their repeats merged; and its note."""
    parts, notes = [], []
    for triple, edges, _, place, of_reading, origins in relations:
        merging = Merging(request.options.how_to_merge, False, origins)
        span = int(edges.ends[1].max(initial=0)) + 1
        edges, of_merging = merged(edges, span, merging, place)
        shifts = np.array([[starts[triple.source]], [starts[triple.target]]])
        parts.append(edges._replace(ends=edges.ends + shifts))
        size = f"{edges.num_edges:,} edges from {triple.source} to {triple.target}"
        details = [*of_reading, *of_merging]
        if request.options.time and edges.time is None:
            details.append("no times, so it counts as always known")
        notes.append(_note(triple.name, size, details))
    return parts, notes


def _as_one(parts: Sequence[Edges], place: Place, is_directed: bool) -> Edges:
    """All relations' edges and their reverses. Each relation has its own columns of the features.
    One that lacks weights has 1, and one that lacks times was always there."""
    has_weights = any(part.weight is not None for part in parts)
    has_times = any(part.time is not None for part in parts)
    columns = np.cumsum([0, *map(_width, parts)])
    stored = sum(part.num_edges for part in parts) * (1 if is_directed else 2)
    check_claim(place, f"the {columns[-1]:,} edge features", 4 * stored * int(columns[-1]))

    typed: list[Edges] = []
    for number, part in enumerate(parts):
        count = part.num_edges
        if has_weights and part.weight is None:
            part = part._replace(weight=np.ones(count, dtype=np.float32))
        if has_times and part.time is None:
            part = part.at_times(np.full(count, -np.inf))
        if columns[-1]:
            attr = np.zeros((count, columns[-1]), dtype=np.float32)
            if part.attr is not None:
                attr[:, columns[number] : columns[number + 1]] = part.attr
            part = part._replace(attr=attr)
        for ends in [part.ends] if is_directed else [part.ends, part.ends[::-1]]:
            typed.append(part._replace(ends=ends, type=np.full(count, len(typed), dtype=np.int64)))
    return Edges.joined(typed)


def _with_loops(edges: Edges, count: int) -> Edges:
    """A hypergraph's edges, and then a loop at each of its first `count` nodes."""
    loops = Edges(
        np.tile(np.arange(count), (2, 1)),
        None if edges.weight is None else np.ones(count, dtype=np.float32),
        None if edges.attr is None else np.zeros((count, _width(edges)), dtype=np.float32),
        np.full(count, 2),
    )
    return Edges.joined([edges, loops])


def _block_diagonal(sets: Sequence[Dataset]) -> torch.Tensor:
    """Each type's features and a constant, in its own rows and columns."""
    blocks = [
        sparse.hstack([as_scipy(each.x), sparse.csr_matrix(np.ones((each.num_nodes, 1)))])
        for each in sets
    ]
    return as_features([sparse.block_diag(blocks, "csr", np.float32)])


def hypergraph(nodes: Dataset, members: Edges, place: Place, request: Request) -> Dataset:
    """Those nodes in hyperedges, which become nodes of a second type. `members` goes from each node
    to the number of a hyperedge that it is in."""
    options = request.options
    check_hypergraph(request)
    numbers, compact = np.unique(members.ends[1], return_inverse=True)
    encoding = Encoding(nodes.encoding.source, options.directed)
    hyperedges = Dataset(
        torch.zeros(len(numbers), 0),
        Edges.none(),
        np.full(len(numbers), -1),
        [],
        numbers.tolist(),
        encoding,
    )
    edges = members._replace(ends=np.stack([members.ends[0], compact]).astype(np.int64))
    relation = ReadRelation(Triple("node", "member", "hyperedge"), edges, encoding, place)
    as_hypergraph = dataclasses.replace(options, hyperedges=True)
    request = dataclasses.replace(request, options=as_hypergraph)
    return joined({"node": nodes, "hyperedge": hyperedges}, [relation], "node", request, [])


def check_hypergraph(request: Request) -> None:
    """Refuses the options that mean nothing for hyperedges."""
    if request.options.learns_edges:
        raise ValueError(
            "--task link does not learn hyperedges; --bipartite reads their members as links"
        )
    if request.options.directed:
        raise ValueError("a hyperedge has no direction, so --directed does not apply")
