"""Maps that belong to nodes, and the products of states from which such maps can be made."""

from typing import Annotated, NamedTuple

from torch import Tensor

from .._backends import choice, reference
from .._backends.interface import Backend
from .._backends.maps import Maps, as_maps
from .._backends.records import Array, Sizes
from .._backends.stages import Grads, NodeMaps
from .._checks import check_flags, check_matches, check_state, check_tensor
from .operator import Operator

NODE_MAPS = Operator(
    "node_maps",
    NodeMaps,
    lambda backend, call: choice.stage_kernels(backend).node_maps(call),
    lambda backend, call, grad: choice.stage_kernels(backend).node_maps_backward(call, grad),
    {"out": "nodes d f"},
    listed=True,
)


class StalkProducts(NamedTuple):
    x: Annotated[Tensor, Array("nodes d f")]
    y: Annotated[Tensor, Array("nodes d f")]

    def sizes(self) -> Sizes:
        return dict(zip(("nodes", "d", "f"), self.x.shape, strict=True))


def _of_blocks(blocks: Tensor, x: Tensor, transposes: bool = False) -> NodeMaps:
    """The call that applies matrices [N, d, d]."""
    return NodeMaps(x, blocks.flatten(1), None, Maps("full"), False, transposes)


def _products(backend: Backend, call: StalkProducts) -> Tensor:
    """X Yᵀ is the gradient of M in M Y, when X is that of the result. So it needs no new kernel."""
    x, y = call
    if backend is reference:
        return x @ y.mT
    blocks = x.new_zeros(x.shape[0], x.shape[1], x.shape[1])
    grad = choice.stage_kernels(backend).node_maps_backward(_of_blocks(blocks, y), x)["raw"]
    assert grad is not None
    return grad.resize_(blocks.shape)  # a view could not be changed in place under autograd


def _products_backward(backend: Backend, call: StalkProducts, grad: Tensor) -> Grads:
    apply = choice.stage_kernels(backend).node_maps
    return {"x": apply(_of_blocks(grad, call.y)), "y": apply(_of_blocks(grad, call.x, True))}


STALK_PRODUCTS = Operator(
    "stalk_products", StalkProducts, _products, _products_backward, {"out": "nodes d d"}
)


def stalk_products(x: Tensor, y: Tensor) -> Tensor:
    """X_i Y_iᵀ, [N, d, d], for two states [N, d, f]. At such sizes `torch.bmm` is slow on a CPU."""
    check_state(x)
    check_tensor("y", y, *x.shape)
    check_matches("y", y, "x", x)
    return STALK_PRODUCTS(StalkProducts(x, y))


def blocks_times(blocks: Tensor, x: Tensor) -> Tensor:
    """Each node's block times its state. The blocks are [N, d, d], diagonals [N, d] or [N, 1]."""
    if blocks.dim() == 3:
        return NODE_MAPS(_of_blocks(blocks, x))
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
