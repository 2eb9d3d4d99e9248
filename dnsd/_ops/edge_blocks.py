"""The sheaf Laplacian in plain torch, from a block for each edge."""

from collections.abc import Callable
from typing import NamedTuple

from torch import Tensor

from .._checks import check_state, check_tensor
from .._graph import Graph, weighted_graph
from .._tensors import add_up, cast, square, sum_type, take, times, without_autocast
from .inverse_root import inverse_root


class Blocks(NamedTuple):
    """Each edge's normalised blocks."""

    own: Tensor  # w S_i Aᵀ A S_i
    cross: Tensor  # w S_i Aᵀ B S_j
    receivers: Tensor
    senders: Tensor

    def apply(self, z: Tensor, rows: int) -> Tensor:
        """L Z, for the first `rows` nodes, which are the receivers."""
        i, j = self.receivers, self.senders
        return add_up(times(self.own, take(z, i)) - times(self.cross, take(z, j)), i, rows)

    def adjacency(self, z: Tensor, rows: int) -> Tensor:
        """The cross blocks' sum alone."""
        return add_up(times(self.cross, take(z, self.senders)), self.receivers, rows)


def laplacian_from_products(
    x: Tensor,
    edge_index: Tensor | Graph,
    own: Tensor,
    cross: Tensor,
    *,
    clamp: bool = False,
    edge_weight: Tensor | None = None,
    flow: str = "source_to_target",
) -> Tensor:
    """L X as in `SheafLaplacian`, from each edge's own = Aᵀ A and cross = Aᵀ B, which are
    [E, d, d] or diagonals [E, d]. It works edge by edge in plain torch, with memory per edge."""
    check_state(x)
    graph, weight = weighted_graph(edge_index, x, edge_weight)
    for name, product in (("own", own), ("cross", cross)):
        sides = (x.shape[1],) * (1 if getattr(product, "ndim", 0) == 2 else 2)
        check_tensor(f"the product {name}", product, graph.num_edges, *sides)
    i, j = graph._incidence(flow).by_receiver.ends()
    wide = sum_type(x.dtype)
    z, own, cross = (cast(part, wide) for part in (x, own, cross))
    weight = cast(weight, wide)
    with without_autocast(x):
        blocks = normalised(Blocks(own, cross, i, j), weight, clamp, x.shape[0], graph.extend)
        return cast(blocks.apply(graph.extend(z), x.shape[0]), x.dtype)


def normalised(
    products: Blocks,
    weight: Tensor | None,
    clamp: bool,
    rows: int,
    extend: Callable[[Tensor], Tensor],
) -> Blocks:
    """The blocks, from the edges' bare Aᵀ A and Aᵀ B. There are `rows` receivers, and `extend` is
    the graph's."""
    own, cross, i, j = products
    if weight is not None:
        own, cross = (weight.view(-1, *[1] * (part.dim() - 1)) * part for part in (own, cross))
    root = extend(inverse_root(add_up(own, i, rows)))

    def between_roots(blocks: Tensor, right_end: Tensor) -> Tensor:
        left, right = take(root, i), take(root, right_end)
        if root.dim() == blocks.dim() == 2:
            result = left * blocks * right
        else:
            result = square(left) @ square(blocks) @ square(right)
        return result.clamp(-1, 1) if clamp else result

    return Blocks(between_roots(own, i), between_roots(cross, j), i, j)
