"""`held_nsd_layer`: an NSD layer whose maps the caller holds, with a matrix for each edge."""

import functools
from collections.abc import Sequence

import torch
from torch import Tensor

from .._backends import choice
from .._backends.layers import NsdLayer, StagedNsdLayer
from .._backends.maps import GIVEN
from .._backends.stages import Stages
from .._checks import check_flags, check_matches, check_tensor
from .._graph import Graph, whole_graph
from .._recording import is_recording, note_sheaf
from .._tensors import cast, constants, sum_type
from . import dropout as dropping
from .described import held_sheaf
from .inverse_root import inverse_root
from .node_maps import blocks_times
from .nsd_layer import STAGED_NSD_LAYER, checked_stalks, nsd_step
from .own_function import aggregate_function
from .sums import aggregate, weighted_degree


def held_nsd_layer(
    x: Tensor,
    edge_index: Tensor | Graph,
    maps: Tensor,
    w1: Tensor,
    w2: Tensor,
    alpha: Tensor,
    *,
    eps: Tensor | None = None,
    add_lp: bool = False,
    add_hp: bool = False,
    clamp: bool = False,
    detach_roots: bool = False,
    dropout: float = 0.0,
) -> Tensor:
    """`nsd_layer` with ready maps in the order of the edges. `edge_index[1]` receives.

    It is one op on `cpp`, and is streamed elsewhere. Neither holds more for an edge than `maps`.

    Args:
        maps: A and B, [E, 2, d, d]; or for orthogonal maps only their product Aᵀ B, [E, d, d].
        clamp: as in `SheafLaplacian`, for maps that are not orthogonal.
        detach_roots: pass no gradient through S.
    """
    d, signs = checked_stalks(x, add_lp, add_hp, dropout)
    check_flags(clamp=clamp, detach_roots=detach_roots)
    graph = whole_graph(edge_index, x)
    is_product = isinstance(maps, Tensor) and maps.dim() == 3
    check_tensor("maps", maps, graph.num_edges, *([] if is_product else [2]), d, d)
    check_matches("maps", maps, "x", x)
    if clamp and is_product:
        raise ValueError("clamp is for maps that are not orthogonal, which are [E, 2, d, d]")
    if is_recording():
        note_sheaf(x, functools.partial(held_sheaf, graph, maps, signs))

    backend = choice.resolve(x)
    if backend != "cpp":
        wide_maps = cast(maps, sum_type(x.dtype))

        def laplacian(z: Tensor) -> Tensor:
            learned = _streamed(z[:, :d], graph, wide_maps, clamp, detach_roots)
            return torch.cat([learned, _of_fixed_stalks(z[:, d:], graph, signs)], dim=1)

        return nsd_step(x, laplacian, w1, w2, alpha, eps=eps, dropout=dropout)

    layer = NsdLayer(
        x=cast(x, sum_type(x.dtype)),
        u=x.new_empty(x.shape[0], 0),
        weight=x.new_empty(0, 0),
        bias=None,
        w1=w1,
        w2=w2,
        alpha=alpha,
        eps=eps,
        edge_weight=None,
        seed=dropping.draw_seed(x.device) if dropout else None,
        incidence=graph._incidence("source_to_target"),
        maps=GIVEN,
        clamps=bool(clamp),
        add_lp=bool(add_lp),
        add_hp=bool(add_hp),
        dropout=float(dropout),
    )
    stages = Stages(ends="sender" if is_product else "both")
    call = StagedNsdLayer.of(layer, stages, given=maps, detaches_roots=bool(detach_roots))
    return cast(STAGED_NSD_LAYER(call, backend), x.dtype)


def _streamed(z: Tensor, graph: Graph, maps: Tensor, clamp: bool, detach_roots: bool) -> Tensor:
    """L Z for the learned stalks."""
    if maps.dim() == 3:
        degree = cast(weighted_degree(graph, z.shape[0]), z.dtype).unsqueeze(1)
        root = inverse_root(degree)
        y = blocks_times(root, z)
        cross = aggregate_function(lambda _, y_j, product: product @ y_j, graph, root, y, maps)
        return blocks_times(root, blocks_times(degree, y) - cross)

    def own(_i: Tensor, _j: Tensor, pair: Tensor) -> Tensor:
        return pair[:, 0].mT @ pair[:, 0]

    def message(root_i: Tensor, root_j: Tensor, z_j: Tensor, pair: Tensor) -> Tensor:
        block = (pair[:, 0] @ root_i).mT @ (pair[:, 1] @ root_j)
        return (block.clamp(-1, 1) if clamp else block) @ z_j

    no_values = z.new_empty(z.shape[0], 0)
    degree = aggregate_function(own, graph, no_values, no_values, maps)
    root = inverse_root(degree.detach() if detach_roots else degree)
    cross = aggregate_function(message, graph, root, (root, z), maps)
    return blocks_times(root @ degree @ root, z) - cross


def _of_fixed_stalks(z: Tensor, graph: Graph, signs: Sequence[float]) -> Tensor:
    """L Z for the stalks in which Aᵀ A is 1, and Aᵀ B has those signs."""
    if not signs:
        return z
    degree = cast(weighted_degree(graph, z.shape[0]), z.dtype)[:, None, None]
    root = (1 + degree).rsqrt()
    y = root * z
    heard = aggregate(y, graph, maps="identity")
    return root * (degree * y - constants(signs, z).unsqueeze(1) * heard)
