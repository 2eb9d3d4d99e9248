"""How the types of edges reach a layer's maps. It is the same in every layer that takes them.

A layer that was built with `num_edge_types` has a `type_weight`, with a column for each type. An
edge's raw values gain the column of its type. The types themselves travel in the `Graph`.
"""

from typing import TypedDict

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ._checks import check_count
from ._tensors import take
from .ops import Graph


class EdgeTerms(TypedDict, total=False):
    """The arguments of an operator that add an edge's own term to its raw values."""

    edge_type: Tensor
    edge_linear: Tensor


def new_type_weight(*shape: int, like: Tensor) -> nn.Parameter:
    """A weight whose last size is the number of types. It is zero, so they all start alike."""
    check_count("num_edge_types", shape[-1])
    return nn.Parameter(like.new_zeros(shape))


def reset_type_weight(weight: Tensor | None) -> None:
    if weight is not None:
        nn.init.zeros_(weight)


def typed_graph(graph: Graph, edge_type: Tensor | None, num_edge_types: int | None) -> Graph:
    """The graph with a call's `edge_type`. It must have types just if its layer was built so."""
    if edge_type is not None:
        graph = graph.with_types(edge_type)
    check_typed(graph.edge_type, num_edge_types)
    return graph


def check_typed(edge_type: Tensor | None, num_edge_types: int | None) -> None:
    """There must be both, or neither."""
    if edge_type is not None and num_edge_types is None:
        raise TypeError("edge_type needs a layer or model that was built with num_edge_types")
    if edge_type is None and num_edge_types is not None:
        raise TypeError(f"with num_edge_types={num_edge_types}, edge_type [E] must be given")


def type_terms(graph: Graph, type_weight: Tensor | None, width: int) -> EdgeTerms:
    """The arguments for maps with that many raw values. Any beyond the weight's gain nothing."""
    if type_weight is None or graph.edge_type is None:
        return {}
    more = width - type_weight.shape[0]
    fitted = F.pad(type_weight, (0, 0, 0, more)) if more > 0 else type_weight[:width]
    return {"edge_type": graph.edge_type, "edge_linear": fitted}


def with_type_columns(edge_linear: Tensor | None, type_weight: Tensor) -> Tensor:
    """An operator's `edge_linear`: the columns for any edge features, then those of the types."""
    if edge_linear is None:
        return type_weight
    return torch.cat([edge_linear, type_weight.to(edge_linear.dtype)], dim=1)


def terms_of_edges(graph: Graph, type_weight: Tensor, edges: Tensor | None) -> Tensor:
    """What the raw values of those edges gain, [n, width]. None stands for all."""
    assert graph.edge_type is not None
    types = of_edges(graph.edge_type, edges)
    if types.is_cpu:
        return F.embedding(types, type_weight.T)
    # On a GPU that one's gradient is summed with atomics. A negative type must stay out of range.
    return take(type_weight.T, types.where(types >= 0, type_weight.shape[1]))


def of_edges(values: Tensor, edges: Tensor | None) -> Tensor:
    """The rows of those edges, which `ops.edge_ends` has checked. None stands for all."""
    if edges is None:
        return values
    chosen = torch.as_tensor(edges, device=values.device)
    return values[chosen if chosen.dtype == torch.bool else chosen.long()]
