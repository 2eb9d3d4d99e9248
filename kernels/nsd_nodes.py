"""The passes over the nodes of an NSD layer, which dnsd/_backends/nsd.py describes, on tiles
[nodes, stalks, f]. D and S are diagonals [nodes, stalks, 1] where `root_ptr` is None."""

import triton
import triton.language as tl

from .tiles import (
    across,
    batch_index,
    column_index,
    down,
    elu,
    over_batch,
    product,
    product_nt,
    product_tn,
    read,
    row_index,
    sqrt,
    square_places,
    tanh,
    times,
    transposed_times,
)


@triton.jit
def _is_kept(position: tl.tensor, seed: tl.tensor, LEAST: tl.constexpr) -> tl.tensor:
    """The hash of csrc/cpu/dropout.h."""
    mixed = (position.to(tl.uint32) ^ seed.to(tl.uint32)) * tl.full((), 0x9E3779B1, tl.uint32)
    mixed = ((mixed ^ (mixed >> 16)) + (seed >> 32).to(tl.uint32)) * tl.full(
        (), 0x85EBCA6B, tl.uint32
    )
    mixed = (mixed ^ (mixed >> 13)) * tl.full((), 0xC2B2AE35, tl.uint32)
    return mixed >= tl.full((), LEAST, tl.uint32)


@triton.jit
def _times_backward(m: tl.tensor, grad: tl.tensor, x: tl.tensor) -> tl.tensor:
    """m's gradient in times(m, x)."""
    return across(grad * x) if m.shape[2] == 1 else product_nt(grad, x)


@triton.jit(do_not_specialize=["nodes"])
def nsd_nodes(
    x_ptr: tl.tensor,
    degree_ptr: tl.tensor,
    root_ptr: tl.tensor,
    w1_ptr: tl.tensor,
    w2_ptr: tl.tensor,
    alpha_ptr: tl.tensor,
    eps_ptr: tl.tensor,
    seed_ptr: tl.tensor,
    y_ptr: tl.tensor,
    cross_ptr: tl.tensor,
    grad_ptr: tl.tensor,
    out_ptr: tl.tensor,
    grad_y_ptr: tl.tensor,
    grad_degree_ptr: tl.tensor,
    grad_root_ptr: tl.tensor,
    sums_ptr: tl.tensor,
    nodes: tl.tensor,
    STAGE: tl.constexpr,
    LEAST: tl.constexpr,  # an entry is kept where its hash is at least this
    SCALE: tl.constexpr,
    D: tl.constexpr,
    F: tl.constexpr,
    DP: tl.constexpr,
    FP: tl.constexpr,
    BATCH: tl.constexpr,
) -> None:
    MIXES: tl.constexpr = STAGE == "mix" or STAGE == "mix_backward"
    s = row_index(DP)
    place = s * F + column_index(FP)
    inside = (s < D) & (column_index(FP) < F)
    w1_place, w1_used = square_places(D, DP)
    w2_place, w2_used = square_places(F, FP)
    w1 = read(w1_ptr + w1_place, w1_used)
    w2 = read(w2_ptr + w2_place, w2_used)
    alpha = tl.load(alpha_ptr)
    leak = tl.zeros((1, DP, 1), w1.dtype)
    if eps_ptr is not None:
        leak = tanh(read(eps_ptr + s, s < D))
    sum_w1 = tl.zeros((BATCH, DP, DP), w1.dtype)
    sum_w2 = tl.zeros((BATCH, FP, FP), w1.dtype)
    sum_rows = tl.zeros((BATCH, DP, 1), w1.dtype)  # for alpha, or for eps

    first = tl.program_id(0).to(tl.int64) * BATCH
    while first < nodes:
        node = first + batch_index(BATCH)
        first += tl.num_programs(0) * BATCH
        at = node * (D * F) + place
        live = (node < nodes) & inside
        if root_ptr is None:
            block = node * D + s
            has_block = (node < nodes) & (s < D)
            degree = read(degree_ptr + block, has_block)
            root = 1.0 / sqrt(1.0 + degree)
        else:
            block = node * (D * D) + w1_place
            has_block = (node < nodes) & w1_used
            degree = read(degree_ptr + block, has_block)
            root = read(root_ptr + block, has_block)
        x = read(x_ptr + at, live)

        if MIXES:
            factor = tl.full((BATCH, DP, FP), SCALE, x.dtype)
            if seed_ptr is not None:
                factor = tl.where(_is_kept(at, tl.load(seed_ptr + 0 * s), LEAST), factor, 0.0)
            mixed = product(w1, factor * x)
            z = tl.where(inside, product(mixed, w2), 0.0)
            if STAGE == "mix":
                tl.store(out_ptr + at, times(root, z), live)
            else:
                grad_y = read(y_ptr + at, live)
                grad_root = _times_backward(root, grad_y, z)
                if root_ptr is None:
                    grad_root = read(grad_degree_ptr + block, has_block) - 0.5 * grad_root * (
                        root * root * root
                    )
                    to = grad_degree_ptr + block
                else:
                    grad_root += read(grad_root_ptr + block, has_block)
                    to = grad_root_ptr + block
                tl.debug_barrier()  # threads that hold the same entry must all have read it
                tl.store(to, grad_root, has_block)
                grad_z = transposed_times(root, grad_y)
                sum_w2 += product_tn(mixed, grad_z)
                grad_mixed = product_nt(grad_z, w2)
                sum_w1 += product_nt(grad_mixed, factor * x)
                grad = read(grad_ptr + at, live)
                sum_rows += across(grad * x)
                tl.store(
                    out_ptr + at, (1.0 + leak) * grad + factor * product_tn(w1, grad_mixed), live
                )
        else:
            y = read(y_ptr + at, live)
            inner = tl.where(inside, times(degree, y) - read(cross_ptr + at, live), 0.0)
            step = elu(times(root, inner))
            if STAGE == "finish":
                tl.store(out_ptr + at, (1.0 + leak) * x - alpha * step, live)
            else:
                grad = read(grad_ptr + at, live)
                sum_rows -= across(grad * step)
                grad *= -alpha * tl.where(step > 0, 1.0, step + 1.0)
                grad_root = _times_backward(root, grad, inner)
                grad_inner = transposed_times(root, grad)
                grad_degree = _times_backward(degree, grad_inner, y)
                if root_ptr is None:
                    grad_degree -= 0.5 * grad_root * (root * root * root)
                else:
                    tl.store(grad_root_ptr + block, grad_root, has_block)
                tl.store(grad_degree_ptr + block, grad_degree, has_block)
                tl.store(grad_y_ptr + at, transposed_times(degree, grad_inner), live)
                tl.store(out_ptr + at, -grad_inner, live)

    if sums_ptr is not None:
        SUMS: tl.constexpr = D * D + F * F + 1 + (0 if eps_ptr is None else D)
        sums = sums_ptr + tl.program_id(0).to(tl.int64) * SUMS
        if MIXES:
            tl.store(sums + w1_place, over_batch(sum_w1), w1_used)
            tl.store(sums + D * D + w2_place, over_batch(sum_w2), w2_used)
            if eps_ptr is not None:
                by_eps = over_batch(sum_rows) * (1.0 - leak * leak)
                tl.store(sums + (D * D + F * F + 1) + s, by_eps, s < D)
        else:
            tl.store(sums + (D * D + F * F) + batch_index(1), down(over_batch(sum_rows)))
