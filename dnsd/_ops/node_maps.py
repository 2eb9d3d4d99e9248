"""Maps that belong to nodes."""

from torch import Tensor

from .._backends import choice
from .._backends.maps import Maps, as_maps
from .._backends.stages import NodeMaps
from .._checks import check_flags, check_state, check_tensor
from .operator import Operator

NODE_MAPS = Operator(
    "node_maps",
    NodeMaps,
    lambda backend, call: choice.stage_kernels(backend).node_maps(call),
    lambda backend, call, grad: choice.stage_kernels(backend).node_maps_backward(call, grad),
    {"out": "nodes d f"},
    listed=True,
)


def blocks_times(blocks: Tensor, x: Tensor) -> Tensor:
    """Each node's block times its state. The blocks are [N, d, d], diagonals [N, d] or [N, 1]."""
    if blocks.dim() == 3:
        return NODE_MAPS(NodeMaps(x, blocks.flatten(1), None, Maps("full"), False, False))
    return NODE_MAPS(NodeMaps(x, blocks.expand(x.shape[:2]), None, Maps("diagonal"), False, False))


def apply_node_maps(
    x: Tensor,
    raw: Tensor,
    *,
    maps: Maps | str = "diagonal",
    tanh: bool = True,
    transpose: bool = False,
    scale: Tensor | None = None,
) -> Tensor:
    """out_i = scale_i · M_i X_i for a state [N, d, f], where M_i = map(raw_i) is built on the way.

    Args:
        raw: [N, width].
        maps: a family, as in `aggregate`, but not a gated one.
        tanh: otherwise a family that starts with a tanh takes the raw values as they are. So
            `"full"` without it applies matrices that you hold, row by row in `raw`.
        transpose: apply M_iᵀ.
        scale: [N].
    """
    check_state(x)
    check_tensor("raw", raw, x.shape[0], "width")
    check_flags(tanh=tanh, transpose=transpose)
    family = as_maps(maps)
    if family.gated:
        raise ValueError("a gate belongs to an edge, so a node's maps have none; pass scale")
    return NODE_MAPS(NodeMaps(x, raw, scale, family, bool(tanh), bool(transpose)))
