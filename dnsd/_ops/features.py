"""From a public operator's `edge_attr` and `edge_linear` to the back ends' `Features`."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .._backends.interface import Features
from .._checks import check_count, check_matches, check_tensor
from .._tensors import cast, sum_type

EdgeLinear = Tensor | Sequence[Tensor]


def features_of(
    edge_attr: Tensor | None,
    edge_linear: EdgeLinear | None,
    edges: int,
    x: Tensor,
    paired: bool = False,
    edge_type: Tensor | None = None,
) -> Features | None:
    """Checks the two arguments for a state x. `edge_linear` is [width, edge_dim] and serves both
    maps; or if `paired`, there is one for each. With an `edge_type`, more columns follow."""
    if edge_attr is None and (edge_linear is None or edge_type is not None):
        return None
    if edge_attr is None or edge_linear is None:
        raise TypeError("edge_attr and edge_linear go together")
    linears = stacked_linears(edge_linear, paired)
    if edge_type is not None:
        check_tensor("edge_attr", edge_attr, edges, "edge_dim")
        if not 0 < edge_attr.shape[1] < linears.shape[2]:
            raise ValueError(
                f"edge_linear must have a column for each of edge_attr's {edge_attr.shape[1]}, and "
                f"then one for each edge_type, but it has {linears.shape[2]}"
            )
        linears = linears[:, :, : edge_attr.shape[1]]
    check_tensor("edge_attr", edge_attr, edges, linears.shape[2])
    check_matches("edge_attr", edge_attr, "x", x)
    # An exported or traced program may later get features that want a gradient.
    learns = edge_attr.requires_grad or torch.compiler.is_exporting() or torch.jit.is_tracing()
    wide = sum_type(x.dtype)
    return Features(cast(edge_attr, wide), cast(linears, wide), learns)


def stacked_linears(edge_linear: EdgeLinear, paired: bool, width: int | str = "width") -> Tensor:
    """The checked `edge_linear` of A and of B, [2, width, edge_dim]."""
    if paired and (not isinstance(edge_linear, (tuple, list)) or len(edge_linear) != 2):
        raise TypeError(f"edge_linear must be a pair of tensors, not {type(edge_linear).__name__}")
    linears: Any = edge_linear if paired else (edge_linear, edge_linear)
    first, second = linears
    check_tensor("edge_linear", first, width, "edge_dim")
    check_tensor("edge_linear", second, *first.shape)
    check_count("edge_dim", first.shape[1])
    return torch.stack([first, second])


def check_features(features: Features | None, width: int) -> None:
    """Checks the width of `edge_linear` for plain torch, where a wrong one could broadcast."""
    if features is not None:
        check_tensor("edge_linear", features.edge_linear[0], width, "edge_dim")
