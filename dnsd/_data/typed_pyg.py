"""PyG's `HeteroData` and hypergraphs: read, and made again for `load_graph`."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import torch

from .arrays import Arrays, Request, nodes_from_arrays
from .dataset import Dataset, Edges
from .drawn_splits import PARTS
from .encoding import Encoding
from .feature_matrix import as_features, as_scipy
from .files import FileError, warn
from .pyg import PLACE, edge_table, edge_values, finite, joined_attribute, stacked_masks
from .relations import GivenRelation, Triple, relations_to_read
from .table import plain
from .typed_graph import ReadRelation, hypergraph, joined, stored_types

if TYPE_CHECKING:
    from torch_geometric.data import Data, HeteroData
    from torch_geometric.data.storage import EdgeStorage, NodeStorage


def read_hetero(data: HeteroData, request: Request) -> Dataset:
    """The type that has `y` is predicted."""
    options, notes = request.options, ["PyG data"]
    named = [name for triple in data.edge_types for name in triple[::2]]
    of_the_run = stored_types(list(dict.fromkeys([*data.node_types, *named])), request, PLACE)
    stores = {
        Triple(*triple): store
        for triple, store in data.edge_items()
        if {*triple[::2]} <= of_the_run.keys()
    }
    if not stores:
        raise FileError(PLACE, "has no relation")
    ends = {triple: _ends(triple, store) for triple, store in stores.items()}
    labelled = _labelled_type(data, request)

    node_sets = {}
    for name in of_the_run:
        store = data[name] if name in data.node_types else {}
        own = dataclasses.replace(request, with_labels=name == labelled)
        node_sets[name] = _node_set(f"{PLACE}, type {name}", store, _size(name, store, ends), own)

    relations: list[ReadRelation] = []
    given = {
        triple: GivenRelation(ends[triple], functools.partial(_values, store, options.time))
        for triple, store in stores.items()
    }
    for triple, stored_relation in relations_to_read(given, request, PLACE, notes).items():
        place, store = f"{PLACE}, relation {triple.full_name}", stores[triple]
        sizes = [node_sets[name].num_nodes for name in triple[::2]]
        _check_range(place, ends[triple], sizes)
        time = options.time if not relations or options.time in store else None
        edges = edge_values(place, [store], Edges(ends[triple]), [ends[triple].shape[1]], time)
        width = 0 if edges.attr is None else edges.attr.shape[1]
        if stored_relation is not None and width != stored_relation.width:
            raise FileError(place, f"does not have the run's {stored_relation.width} edge features")
        relations.append(ReadRelation(triple, edges, Encoding("arrays", options.directed), place))
    return joined(node_sets, relations, labelled, request, notes)


def read_hypergraph(data: Data, request: Request) -> Dataset:
    """Its members are in `hyperedge_index`, or else in `edge_index`: nodes, then hyperedges."""
    name = "hyperedge_index" if "hyperedge_index" in data else "edge_index"
    ends = edge_table("it", name, data.get(name)).numpy().T
    size = len(data.x) if data.get("x") is not None else data.get("num_nodes")
    if size is None:
        size = len(data.y) if data.get("y") is not None else int(ends[0].max(initial=-1)) + 1
    _check_range(PLACE, ends, [size, np.inf])
    members = edge_values(PLACE, [_of_members(data, name)], Edges(ends), [ends.shape[1]], None)
    return hypergraph(_node_set(PLACE, data, size, request), members, PLACE, request)


def _of_members(data: Data, index_name: str) -> Data:
    """Its `edge_weight` and `edge_attr`, if they belong to the members. Other values of its edges
    or hyperedges get a warning."""
    from torch_geometric.data import Data

    has_edges_too = index_name != "edge_index" and data.get("edge_index") is not None
    found = Data()
    for name in ("edge_weight", "edge_attr", "hyperedge_weight", "hyperedge_attr"):
        if (values := data.get(name)) is None:
            continue
        fits = not has_edges_too and len(values) == data[index_name].shape[1]
        if fits and name.startswith("edge"):
            found[name] = values
        else:
            advice = "a hypergraph takes edge_weight and edge_attr with a row for each member"
            warn(PLACE, f"its {name} is not used; {advice}")
    return found


def _values(store: EdgeStorage, time: str | None) -> dict[str, np.ndarray]:
    """Those of a relation's values that are read."""
    names = [name for name in ("edge_weight", "edge_attr", time) if name and name in store]
    counts = [store["edge_index"].shape[1]]
    found = {name: joined_attribute([store], name, counts) for name in names}
    return {name: part.double().numpy() for name, part in found.items() if part is not None}


def _ends(triple: Triple, store: EdgeStorage) -> np.ndarray:
    return edge_table(triple.full_name, "edge_index", store.get("edge_index")).numpy().T


def _check_range(place: str, ends: np.ndarray, sizes: Sequence[float]) -> None:
    is_outside = ((ends.T < 0) | (sizes <= ends.T)).any(1)
    if is_outside.any():
        edge = int(is_outside.argmax())
        counts = " and ".join(f"{size:,}" for size in sizes if size < np.inf)
        raise FileError(
            place, f"its column {edge} is {ends[:, edge].tolist()}, but there are {counts} nodes"
        )


def _size(name: str, store: NodeStorage, ends: dict[Triple, np.ndarray]) -> int:
    """A type's number of nodes: as it says, or else as many as the relations name."""
    for attribute in ("x", "y", "node_ids"):
        if store.get(attribute) is not None:
            return len(store[attribute])
    if "num_nodes" in store:
        return int(store["num_nodes"])
    rows = (ends[t][end] for t in ends for end in (0, 1) if t[::2][end] == name)
    return max((int(row.max(initial=-1)) + 1 for row in rows), default=0)


def _labelled_type(data: HeteroData, request: Request) -> str | None:
    if not request.wants_labels:
        return None
    names = [name for name, store in data.node_items() if store.get("y") is not None]
    if given := request.options.label:
        wanted = [plain(name.removesuffix(".y")) for name in given]
        if not (chosen := [name for name in names if [plain(name)] == wanted]):
            problem = f"label must be one of its types that have y ({', '.join(names) or 'none'})"
            raise FileError(PLACE, f"{problem}, not {', '.join(given)}")
        return chosen[0]
    if len(names) > 1:
        choices = " or ".join(f'label="{name}.y"' for name in names)
        raise FileError(PLACE, f"more than one type has y; say {choices}")
    return next(iter(names), None)


def _node_set(place: str, store: NodeStorage | Data, size: int, request: Request) -> Dataset:
    def attribute(name: str) -> torch.Tensor | None:
        return joined_attribute([store], name, [size], place)

    y = attribute("y") if request.wants_labels else None
    masks = [attribute(f"{part}_mask") for part in PARTS if request.wants_labels]
    arrays = Arrays(
        x=finite("x", attribute("x"), place),
        edges=Edges.none(),
        y=None if y is None else y.double().numpy(),
        num_nodes=size,
        note="",
        masks=stacked_masks(masks),
        ids=list(store["node_ids"]) if "node_ids" in store else None,
    )
    dataset = nodes_from_arrays(place, arrays, request)
    if "classes" in store and len(store["classes"]) >= len(dataset.classes) > 0:
        dataset.classes = list(store["classes"])  # as `load_graph` leaves them
    return dataset


def as_pyg(dataset: Dataset, split: int) -> Data | HeteroData:
    """A typed data set as `load_graph` returns it: a `HeteroData`, or a `Data` of a hypergraph."""
    from torch_geometric.data import Data, HeteroData

    types, encoding = dataset.types, dataset.encoding
    assert types is not None
    data, features = HeteroData(), as_scipy(dataset.x)
    first_nodes, first_column = {}, 0
    for number, node_type in enumerate(encoding.node_types):
        name, width = node_type.name, node_type.width
        first_nodes[name], end = types.starts[number : number + 2]
        data[name].num_nodes = int(end - first_nodes[name])
        data[name].node_ids = list(types.ids[number])
        if width and node_type.encoding.one_hot_ids is None:
            block = features[first_nodes[name] : end, first_column : first_column + width]
            data[name].x = as_features([block])
        first_column += width + 1
    if dataset.classes:
        store = data[encoding.node_types[0].name]
        store.y, store.classes = torch.from_numpy(dataset.y), list(dataset.classes)
        for part, mask in zip(PARTS, dataset.masks_of(split), strict=True):
            store[f"{part}_mask"] = torch.from_numpy(mask)

    first_column = 0
    for number, relation in enumerate(encoding.relations):
        edges = dataset.edges.only(dataset.is_of_relation(number))
        shifts = [[first_nodes[relation.source]], [first_nodes[relation.target]]]
        values = {"edge_index": edges.ends - shifts, "edge_weight": edges.weight}
        if edges.attr is not None and relation.width:
            values["edge_attr"] = edges.attr[:, first_column : first_column + relation.width]
        first_column += relation.width
        tensors = {n: torch.from_numpy(a.copy()) for n, a in values.items() if a is not None}
        if encoding.hyperedges:
            tensors["hyperedge_index"] = tensors.pop("edge_index")
            return Data(**data[relation.source], **tensors)
        data[relation.source, relation.name, relation.target].update(tensors)
        if not encoding.directed:
            reverse = tensors | {"edge_index": tensors["edge_index"].flip(0)}
            data[relation.target, f"rev_{relation.name}", relation.source].update(reverse)
    return data
