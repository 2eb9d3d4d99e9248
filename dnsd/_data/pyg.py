"""PyG's `Data`, and lists and data sets of them."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from .arrays import Arrays, Request, dataset_from_arrays
from .dataset import Dataset, Edges
from .drawn_splits import PARTS, repeat_groups
from .files import FileError, warn

if TYPE_CHECKING:
    from torch_geometric.data import Data

PLACE = "the PyG data"


def is_pyg(source: object) -> bool:
    from torch_geometric.data import Data, HeteroData

    first = source[0] if isinstance(source, (list, tuple)) and source else source
    return isinstance(first, (Data, HeteroData, torch.utils.data.Dataset))


def single_graph(source: object) -> object:
    """The one item of a list or data set that has just one; anything else as it is."""
    is_many = isinstance(source, (list, tuple, torch.utils.data.Dataset))
    return source[0] if is_many and len(source) == 1 else source  # type: ignore[arg-type, index]


def is_hypergraph(data: object, is_asked: bool) -> bool:
    """Whether it is one `Data` that has hyperedges and no edges, or is asked to be read so."""
    from torch_geometric.data import Data
    from torch_geometric.data.hypergraph_data import HyperGraphData

    if not isinstance(data, Data):
        return False
    has_no_edges = "hyperedge_index" in data and data.edge_index is None
    return is_asked or has_no_edges or isinstance(data, HyperGraphData)


def read_pyg(source: Data | Iterable[Data], request: Request) -> Dataset:
    """Joins the graphs into one. Whole graphs are predicted if each has one row of `y`."""
    graphs = _as_list(source)
    node_counts = [graph.num_nodes for graph in graphs]
    is_whole = _has_labels_of_graphs(graphs, node_counts, request)
    label_counts = None if is_whole else node_counts

    y = joined_attribute(graphs, "y", label_counts) if request.wants_labels else None
    masks = [
        joined_attribute(graphs, f"{part}_mask", label_counts)
        for part in PARTS
        if request.with_labels
    ]
    only_graph = graphs[0] if len(graphs) == 1 and not is_whole else {}
    of_edges = [name for name in ("edge_weight", "edge_attr") if name in graphs[0]]
    arrays = Arrays(
        x=finite("x", joined_attribute(graphs, "x", node_counts)),
        edges=_edges(graphs, np.array(node_counts), request.options.time),
        y=None if y is None else y.double().numpy(),
        num_nodes=sum(node_counts),
        note=", ".join(["PyG data", *of_edges]),
        masks=stacked_masks(masks),
        graph_of_node=np.repeat(np.arange(len(graphs)), node_counts) if is_whole else None,
        ids=list(only_graph["node_ids"]) if "node_ids" in only_graph else None,
    )
    dataset = dataset_from_arrays(PLACE, arrays, request)
    if unused := [name for name in ("edge_type", "hyperedge_index") if name in graphs[0]]:
        advice = "a typed graph is a HeteroData, and a hypergraph needs hyperedges=True"
        warn(PLACE, f"its {unused[0]} is not used; {advice}")

    if "classes" in only_graph and len(only_graph["classes"]) >= len(dataset.classes) > 0:
        dataset.classes = list(only_graph["classes"])  # as `load_graph` leaves them
    if is_whole and y is not None:
        _check_negative_classes(y, dataset)
    if is_whole and all(isinstance(graph.get("smiles"), str) for graph in graphs):
        dataset.groups = repeat_groups([graph.smiles for graph in graphs])
    return dataset


def _as_list(source: Data | Iterable[Data]) -> list[Data]:
    from torch_geometric.data import Batch, Data, HeteroData

    if isinstance(source, Batch):
        graphs = source.to_data_list()
    else:
        graphs = [source] if hasattr(source, "stores") else list(source)
    for position, graph in enumerate(graphs):
        if isinstance(graph, HeteroData):
            raise FileError(
                PLACE, "has several HeteroData, but a typed graph is read one at a time"
            )
        if not isinstance(graph, Data) or graph.edge_index is None:
            raise FileError(PLACE, f"its item {position} is no Data with an edge_index")
    if not graphs:
        raise FileError(PLACE, "is empty")
    return list(graphs)


def _has_labels_of_graphs(graphs: list[Data], node_counts: list[int], request: Request) -> bool:
    if request.stored_encoding is not None:
        return request.stored_encoding.whole_graphs
    if len(graphs) == 1 or request.options.learns_edges:
        return False
    labels = [torch.as_tensor(graph.y) for graph in graphs if graph.y is not None]
    label_counts = [len(torch.atleast_1d(y)) for y in labels]
    return bool(labels) and label_counts != node_counts


def _check_negative_classes(y: Tensor, dataset: Dataset) -> None:
    """Nodes without a label are usual. Among whole graphs, -1 is more often a class."""
    count = int((y < 0).any(1).sum())
    if count and dataset.y.ndim == 1 and len(np.unique(dataset.y[dataset.is_labelled])) > 1:
        problem = f"{count:,} graphs have a negative label, which counts as no label"
        warn(PLACE, f"{problem}; if it is a class, number the classes from 0")


def _edges(graphs: list[Data], node_counts: np.ndarray, time: str | None) -> Edges:
    """All graphs' edges, with their nodes numbered one graph after the other."""
    tables = [
        edge_table(f"graph {k}", "edge_index", graph.edge_index) for k, graph in enumerate(graphs)
    ]
    edge_counts = [len(table) for table in tables]
    ends = torch.cat(tables).numpy()
    graph_of_edge = np.repeat(np.arange(len(graphs)), edge_counts)
    is_outside = ((ends < 0) | (ends >= node_counts[graph_of_edge, None])).any(1)
    if is_outside.any():
        edge = is_outside.argmax()
        graph = graph_of_edge[edge]
        problem = f"has the edge {ends[edge].tolist()}, but {node_counts[graph]} nodes"
        raise FileError(PLACE, f"graph {graph} {problem}")
    first_nodes = node_counts.cumsum() - node_counts
    ends = ends + first_nodes[graph_of_edge, None]

    return edge_values(PLACE, graphs, Edges(ends.T), edge_counts, time)


def edge_values(
    place: str, graphs: Sequence[Data], edges: Edges, counts: Sequence[int], time: str | None
) -> Edges:
    """Those graphs' edges with their weights and features, and with the attribute `time`."""

    def one_for_each(name: str, values: Tensor) -> np.ndarray:
        if values.shape[1] != 1:
            raise FileError(place, f"{name} must have one number for each edge")
        return values[:, 0].numpy()

    weight, attr = (
        finite(name, joined_attribute(graphs, name, counts, place), place)
        for name in ("edge_weight", "edge_attr")
    )
    edges = edges._replace(
        weight=None if weight is None else one_for_each("edge_weight", weight),
        attr=None if attr is None else attr.numpy(),
    )
    if time is None:
        return edges
    times = joined_attribute(graphs, time, counts, place)
    if times is None or not times.isfinite().all():
        raise FileError(place, f"has no {time!r} with a finite number for each edge, for time=")
    return edges.at_times(one_for_each(time, times.double()))


def edge_table(owner: str, name: str, edge_index: Tensor | None) -> Tensor:
    """One graph's edges as [E, 2]. A tensor made of an empty list has any shape and type."""
    if edge_index is None:
        raise FileError(PLACE, f"{owner} has no {name}")
    edge_index = torch.as_tensor(edge_index).cpu()
    if not edge_index.numel():
        return torch.empty(0, 2, dtype=torch.int64)
    is_whole = edge_index.dtype in (torch.int8, torch.int16, torch.int32, torch.int64)
    if not is_whole or edge_index.dim() != 2 or len(edge_index) != 2:
        found = f"{owner} has {edge_index.dtype} of shape {list(edge_index.shape)}"
        raise FileError(PLACE, f"{name} must be whole numbers of shape [2, E], but {found}")
    return torch.stack(edge_index.unbind(), dim=1).long()


def joined_attribute(
    graphs: Sequence[Data], name: str, row_counts: Sequence[int] | None, place: str = PLACE
) -> Tensor | None:
    """That attribute of all graphs as [rows, width], or None if no graph has a row of it.

    `row_counts` says how many rows each graph must have. Without it, each has one.
    """
    values = [graph.get(name) for graph in graphs]
    if all(value is None for value in values):
        return None
    parts: list[Tensor] = []
    for position, value in enumerate(values):
        rows = 1 if row_counts is None else row_counts[position]
        if value is None and rows:
            raise FileError(place, f"graph {position} has no {name}, unlike others")
        part = torch.as_tensor([] if value is None else value).detach().cpu()
        if not rows and not part.numel():
            continue
        if part.is_complex():
            raise FileError(place, f"{name} of graph {position} is complex, but must be real")
        if row_counts is None:
            part = part.reshape(1, -1)
        elif part.dim() < 2:
            part = part.reshape(-1, 1)
        expected = [rows, (parts[0] if parts else part).shape[-1]]
        if list(part.shape) != expected:
            problem = f"{name} of graph {position} is {list(part.shape)}, not {expected}"
            raise FileError(place, problem)
        parts.append(part)
    if len(parts) <= 1:
        return parts[0] if parts else None
    return torch.cat([part.to_dense() for part in parts])


def finite(name: str, values: Tensor | None, place: str = PLACE) -> Tensor | None:
    """The values in float32, dense or CSR, if all are finite."""
    if values is None:
        return None
    is_dense = values.layout == torch.strided
    values = values.float() if is_dense else values.float().to_sparse_csr()
    if not (values if is_dense else values.values()).isfinite().all():
        raise FileError(place, f"{name} has NaN or infinity")
    return values


def stacked_masks(masks: list[Tensor | None]) -> np.ndarray | None:
    """The three parts' masks as [splits, 3, rows]. A mask of one column serves every split."""
    if not masks or masks[0] is None:
        return None
    parts = [torch.zeros_like(masks[0]) if mask is None else mask for mask in masks]
    if len({part.shape[1] for part in parts} - {1}) > 1:
        raise FileError(PLACE, "its masks have different numbers of splits")
    return torch.stack(torch.broadcast_tensors(*parts)).bool().permute(2, 0, 1).numpy()
