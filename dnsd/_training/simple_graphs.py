"""Says in the data's own terms why a model that needs a simple graph has refused it."""

import contextlib
from collections.abc import Iterator

import numpy as np
import torch

from .._data.dataset import Dataset
from .._graph import Graph
from .._ops.simple import NotSimple
from .source import Source


@contextlib.contextmanager
def explaining_refused_edges(source: Source) -> Iterator[None]:
    """Rewords a `NotSimple`, whose node numbers may be those of a batch or of a sample."""
    try:
        yield
    except ValueError as error:
        refusal = error.__cause__ or error  # the error of a user's model comes wrapped
        if not (isinstance(refusal, NotSimple) and isinstance(source, Dataset)):
            raise
        cause = _cause(source)
        if cause is None:
            raise
        raise ValueError(
            f"this model needs each edge once in each direction, but {cause}, or choose a model "
            "that takes any graph, such as dnsd_diag"
        ) from error


def _cause(dataset: Dataset) -> str | None:
    """What is wrong with the data's edges, and the cure. None if the fault is not the data's."""
    ends = torch.from_numpy(dataset.edges.ends[:, ~dataset.edges.is_loop])
    try:
        Graph(ends, dataset.num_nodes).checked_simple()
    except NotSimple as error:
        source, target = (_node_name(dataset, node) for node in error.edge)
        fault = f"the edge from {source} to {target} {error.fault}"
    else:
        return None
    if dataset.encoding.directed:
        return f"{fault}; leave out --directed (directed=True)"
    if dataset.types is None:
        return None
    return f"{fault}; every relation also goes backwards, so list each pair of nodes only once"


def _node_name(dataset: Dataset, node: int) -> str:
    if dataset.types is not None:
        starts = dataset.types.starts
        kind = int(np.searchsorted(starts, node, side="right")) - 1
        node_id = dataset.types.ids[kind][node - starts[kind]]
        return f"{dataset.encoding.node_types[kind].name} {str(node_id)!r}"
    if dataset.graph_of_node is None:
        return repr(str(dataset.ids[node]))
    graph = dataset.graph_of_node[node]
    position = np.count_nonzero(dataset.graph_of_node[:node] == graph)
    node_id = position if dataset.node_ids is None else dataset.node_ids[node]
    return f"{str(node_id)!r} of graph {str(dataset.ids[graph])!r}"
