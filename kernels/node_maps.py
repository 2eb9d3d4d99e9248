"""Builds each node's own map, and applies it to the node's state."""

import triton
import triton.language as tl

from .maps import build, build_backward, layout
from .tiles import (
    across,
    batch_index,
    column_index,
    down,
    outer_like,
    read,
    row_index,
    times,
    transposed_times,
)


@triton.jit(do_not_specialize=["nodes"])
def node_maps(
    x_ptr: tl.tensor,
    raw_ptr: tl.tensor,
    scale_ptr: tl.tensor,
    out_ptr: tl.tensor,  # the output, or the gradient of x
    grad_ptr: tl.tensor,  # None in the forward pass
    grad_raw_ptr: tl.tensor,
    grad_scale_ptr: tl.tensor,
    nodes: tl.tensor,
    FAMILY: tl.constexpr,
    LIMIT: tl.constexpr,
    TANH: tl.constexpr,
    TRANSPOSES: tl.constexpr,
    D: tl.constexpr,
    F: tl.constexpr,
    WIDTH: tl.constexpr,
    DP: tl.constexpr,
    FP: tl.constexpr,
    CP: tl.constexpr,
    BATCH: tl.constexpr,
) -> None:
    offset, used = layout(FAMILY, D, WIDTH, DP, CP)
    first = tl.program_id(0).to(tl.int64) * BATCH
    while first < nodes:
        node = first + batch_index(BATCH)
        first += tl.num_programs(0) * BATCH
        live = node < nodes
        at = node * (D * F) + row_index(DP) * F + column_index(FP)
        inside = live & (row_index(DP) < D) & (column_index(FP) < F)
        x = read(x_ptr + at, inside)
        raw = read(raw_ptr + node * WIDTH + offset, live & used)
        built, kept = build(raw, FAMILY, D, LIMIT, TANH)
        scale = tl.full((BATCH, 1, 1), 1.0, x.dtype)
        if scale_ptr is not None:
            scale = read(scale_ptr + node, live)
        if grad_ptr is None:
            out = transposed_times(built, x) if TRANSPOSES else times(built, x)
        else:
            grad = read(grad_ptr + at, inside)
            out = times(built, grad) if TRANSPOSES else transposed_times(built, grad)
            by_map = outer_like(built, x, grad) if TRANSPOSES else outer_like(built, grad, x)
            by_raw = build_backward(raw, built, kept, scale * by_map, FAMILY, D, LIMIT, TANH)
            tl.store(grad_raw_ptr + node * WIDTH + offset, by_raw, live & used)
            if scale_ptr is not None:
                by_scale = down(across(tl.where(inside, out * x, 0.0)))
                tl.store(grad_scale_ptr + node, by_scale, live)
        tl.store(out_ptr + at, scale * out, inside)
