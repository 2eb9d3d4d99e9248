"""What layers and models take besides dense features and edges: sparse features, edge features
and edge masks."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import torch
from torch import Tensor, nn

from .. import ops
from .._checks import check_tensor
from .._edge_types import of_edges
from .._parts import is_plain, warn_called, weight_and_bias

if TYPE_CHECKING:
    from .edge_mask import EdgeMask


def dropped(layer: nn.Module, x: Tensor) -> Tensor:
    """layer(x), by the quicker `ops.dropout` where the layer is a plain `Dropout`."""
    if is_plain(layer, nn.Dropout) and not layer.inplace:
        return ops.dropout(x, layer.p) if layer.training else x
    return layer(x)


def encode(linear: nn.Module, x: Tensor, dropout: nn.Module | None = None) -> Tensor:
    """linear(dropout(x)), where x may be a sparse tensor."""
    if dropout is None:
        return ops.encode(linear, x)
    if is_plain(dropout, nn.Dropout):
        return ops.encode(linear, x, dropout.p if dropout.training else 0.0)
    if x.layout != torch.strided:
        warn_called("the input layer's dropout", "on a dense copy of the sparse features")
    return linear(dropout(x.to_dense()))


def edge_mask_holder() -> "EdgeMask":
    """A new `EdgeMask`. PyG takes seconds to import, so that waits until a layer is built."""
    from .edge_mask import EdgeMask

    return EdgeMask()


def weight_and_attr(
    edge_dim: int | None, edge_weight: Tensor | None, edge_attr: Tensor | None
) -> tuple[Tensor | None, Tensor | None]:
    """Sorts out the `edge_weight` and `edge_attr` that a layer or model was given, and checks the
    latter. PyG's layers take `edge_attr` third, so it may have come in the weights' place."""
    if edge_dim is None:
        if edge_attr is not None:
            raise TypeError("edge_attr needs a layer that was built with edge_dim")
        return edge_weight, None
    if edge_attr is None and isinstance(edge_weight, Tensor) and edge_weight.dim() == 2:
        edge_weight, edge_attr = None, edge_weight
    if edge_attr is None:
        raise TypeError(f"with edge_dim={edge_dim}, edge_attr [E, {edge_dim}] must be given")
    if edge_dim == 1 and isinstance(edge_attr, Tensor) and edge_attr.dim() == 1:
        edge_attr = edge_attr.unsqueeze(1)
    check_tensor("edge_attr", edge_attr, "E", edge_dim)
    return edge_weight, edge_attr


def edge_terms(parts: Sequence[nn.Module], edge_attr: Tensor) -> tuple[Tensor, Sequence[Tensor]]:
    """An operator's `edge_attr`, and an `edge_linear` for each part, that give part(edge_attr).

    Parts that cannot be fused are called here, and identity matrices pick out their results.
    """
    if all(is_plain(part, nn.Linear) and part.bias is None for part in parts):
        return edge_attr, [weight_and_bias(part)[0] for part in parts]
    warn_called("a layer's linear map of edge_attr")
    terms = torch.cat([part(edge_attr) for part in parts], dim=1)
    eye = torch.eye(terms.shape[1], dtype=terms.dtype, device=terms.device)
    return terms, eye.chunk(len(parts))


def chosen_attr(edge_attr: Tensor, graph: ops.Graph, edges: Tensor | None) -> Tensor:
    """The rows of those edges, which `ops.edge_ends` has checked; None stands for all."""
    check_tensor("edge_attr", edge_attr, graph.num_edges, "edge_dim")
    return of_edges(edge_attr, edges)
