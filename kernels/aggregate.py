"""The aggregate: one program sums one row's edges, a batch at a time, with the maps in registers.

Where it sums the gradient of edge_linear, a program takes several rows or pieces in turn.
"""

import triton
import triton.language as tl

from .features import attr_backward, linear_backward, read_rows, store_rows, term
from .maps import build, build_backward, layout
from .tasks import find_task
from .tiles import (
    across,
    batch_index,
    column_index,
    down,
    over_batch,
    product,
    product_nt,
    product_tn,
    read,
    row_index,
    sigmoid,
    transpose,
)


@triton.jit
def _term(
    weight: tl.tensor, right: tl.tensor, left: tl.tensor, x: tl.tensor, live: tl.tensor
) -> tl.tensor:
    """weight · leftᵀ right X. The d x d block comes first, and is applied to X once."""
    if left.shape[2] == 1:
        found = (weight * left * right) * x
    else:
        found = product_tn(weight * product_tn(right, left), x)
    return tl.where(live, found, 0.0)


@triton.jit
def _blocks_backward(
    a: tl.tensor,
    b: tl.tensor,
    grad: tl.tensor,
    x_i: tl.tensor,
    x_j: tl.tensor,
    OWN: tl.constexpr,
    CROSS: tl.constexpr,
) -> tuple:
    """The gradients of A, B and the weight. With C = G X_jᵀ, the features are summed once, and
    then dA = B Cᵀ and dB = A C."""
    grad_a = tl.zeros_like(a)
    grad_b = tl.zeros_like(a)
    along = tl.zeros_like(a)
    if CROSS != 0:
        if a.shape[2] == 1:
            outer = CROSS * across(grad * x_j)
            grad_a = b * outer
            grad_b = a * outer
        else:
            outer = CROSS * product_nt(grad, x_j)
            grad_a = product_nt(b, outer)
            grad_b = product(a, outer)
        along = grad_a
    if OWN != 0:
        if a.shape[2] == 1:
            own = a * (2.0 * across(grad * x_i))
        else:
            own_outer = product_nt(grad, x_i)
            own = product(a, own_outer + transpose(own_outer))
        grad_a += own
        along += 0.5 * own
    return grad_a, grad_b, down(across(a * along))


@triton.jit
def _store_raw(
    to: tl.tensor,
    a: tl.tensor,
    b: tl.tensor,
    gate_a: tl.tensor,
    gate_b: tl.tensor,
    offset: tl.tensor,
    used: tl.tensor,
    WIDTH: tl.constexpr,
    GATED: tl.constexpr,
) -> None:
    tl.store(to + offset, over_batch(a), used)
    tl.store(to + WIDTH + offset, over_batch(b), used)
    if GATED:
        tl.store(to + (WIDTH - 1) + batch_index(1), over_batch(gate_a))
        tl.store(to + (2 * WIDTH - 1) + batch_index(1), over_batch(gate_b))


@triton.jit(
    do_not_specialize=["start_ptr", "other_ptr", "edge_ptr", "rows", "receivers", "pieces", "first"]
)
def aggregate(
    start_ptr: tl.tensor,
    other_ptr: tl.tensor,
    edge_ptr: tl.tensor,
    x_ptr: tl.tensor,
    raw_ptr: tl.tensor,
    scale_ptr: tl.tensor,
    weight_ptr: tl.tensor,
    grad_ptr: tl.tensor,
    base_ptr: tl.tensor,  # [receivers, D, F] or None: added to what goes to out_ptr
    out_ptr: tl.tensor,  # the output, or the gradient of x
    grad_raw_ptr: tl.tensor,
    grad_weight_ptr: tl.tensor,
    attr_ptr: tl.tensor,  # [edges, K] or None
    linear_ptr: tl.tensor,  # [2, WIDTH, K]
    grad_attr_ptr: tl.tensor,
    linear_sums_ptr: tl.tensor,  # [programs, 2, WIDTH, K] or None
    parts_ptr: tl.tensor,  # [pieces, PART]: a state, then in the backward pass 2 WIDTH raw values
    heads_ptr: tl.tensor,  # [pieces]: the row whose second part this piece is, or -1
    rows: tl.tensor,
    receivers: tl.tensor,
    pieces: tl.tensor,
    first: tl.tensor,  # this launch's first row; the pieces come before row 0
    WALK: tl.constexpr,  # "forward", "receivers" or "senders", as in csrc/cpu/walk.h
    FAMILY: tl.constexpr,
    LIMIT: tl.constexpr,
    GATED: tl.constexpr,
    OWN: tl.constexpr,
    CROSS: tl.constexpr,
    D: tl.constexpr,
    F: tl.constexpr,
    WIDTH: tl.constexpr,
    DP: tl.constexpr,
    FP: tl.constexpr,
    CP: tl.constexpr,
    PART: tl.constexpr,
    BATCH: tl.constexpr,
    SEGMENT: tl.constexpr,
    K: tl.constexpr,
    KP: tl.constexpr,
    TURNS: tl.constexpr,
) -> None:
    BY_SENDER: tl.constexpr = WALK == "senders"
    GIVEN: tl.constexpr = FAMILY == "given"
    SUMS_RAW: tl.constexpr = WALK != "forward" and not GIVEN
    SUMS_STATE: tl.constexpr = WALK != "receivers" or OWN != 0
    NEAR: tl.constexpr = 2 * WIDTH if BY_SENDER else 0
    SUMS_LINEAR: tl.constexpr = BY_SENDER and K > 0

    place = row_index(DP) * F + column_index(FP)
    inside = (row_index(DP) < D) & (column_index(FP) < F)
    offset, used = layout(FAMILY, D, WIDTH, DP, CP)
    last = tl.full((1, 1, 1), WIDTH - 1, tl.int32)
    if K:
        linear_a = read_rows(linear_ptr, offset, used, K, KP)
        linear_b = read_rows(linear_ptr, WIDTH + offset, used, K, KP)
        gate_linear_a = read_rows(linear_ptr, last, last >= 0, K, KP)
        gate_linear_b = read_rows(linear_ptr, WIDTH + last, last >= 0, K, KP)
        linear_sum_a = tl.zeros_like(linear_a)
        linear_sum_b = tl.zeros_like(linear_a)
        gate_linear_sum_a = tl.zeros_like(gate_linear_a)
        gate_linear_sum_b = tl.zeros_like(gate_linear_a)

    for turn in range(TURNS):
        task = first + (tl.program_id(0) + turn * tl.num_programs(0))
        works, row, begin, end, part = find_task(task, start_ptr, heads_ptr, rows, pieces, SEGMENT)
        if works:
            near = row.to(tl.int64)
            near_raw = raw_ptr + near * (4 * WIDTH) + NEAR
            # What the walk does not use of these, the compiler drops.
            x_near = read(x_ptr + near * (D * F) + place, inside)
            if WALK == "receivers":
                grad = read(grad_ptr + near * (D * F) + place, inside)
            if not GIVEN:
                near_a = read(near_raw + offset, used)
                near_b = read(near_raw + WIDTH + offset, used)

            state = tl.zeros((BATCH, DP, FP), x_near.dtype)
            sum_a = tl.zeros((BATCH, DP, CP), x_near.dtype)
            sum_b = tl.zeros((BATCH, DP, CP), x_near.dtype)
            gate_sum_a = tl.zeros((BATCH, 1, 1), x_near.dtype)
            gate_sum_b = tl.zeros((BATCH, 1, 1), x_near.dtype)

            # Indices are loaded a batch ahead, so that the loads that depend on them start at once.
            next_far = tl.load(
                other_ptr + begin + batch_index(BATCH), begin + batch_index(BATCH) < end, 0
            )
            while begin < end:
                position = begin + batch_index(BATCH)
                live = position < end
                begin += BATCH
                far = next_far.to(tl.int64)
                next_far = tl.load(other_ptr + position + BATCH, position + BATCH < end, other=0)
                edge = tl.load(edge_ptr + position, live, other=0).to(tl.int64)

                if GIVEN:
                    far_raw = raw_ptr + edge * (2 * WIDTH)
                else:
                    far_raw = raw_ptr + far * (4 * WIDTH) + (2 * WIDTH - NEAR)
                raw_a = read(far_raw + offset, live & used)
                raw_b = read(far_raw + WIDTH + offset, live & used)
                if not GIVEN:
                    raw_a += near_a
                    raw_b += near_b
                if K:
                    attr = read_rows(attr_ptr, edge, live, K, KP)
                    raw_a += term(attr, linear_a)
                    raw_b += term(attr, linear_b)
                a, kept_a = build(raw_a, FAMILY, D, LIMIT)
                b = a
                if CROSS != 0:
                    b, kept_b = build(raw_b, FAMILY, D, LIMIT)

                scale = tl.full((BATCH, 1, 1), 1.0, x_near.dtype)
                if scale_ptr is not None:
                    scale = tl.load(scale_ptr + near) * read(scale_ptr + far, live)
                if GATED:
                    gate_a = read(near_raw + last, last >= 0) + read(far_raw + last, live)
                    gate_b = read(near_raw + WIDTH + last, last >= 0) + read(
                        far_raw + WIDTH + last, live
                    )
                    if K:
                        gate_a += term(attr, gate_linear_a)
                        gate_b += term(attr, gate_linear_b)
                    gate_a = sigmoid(gate_a)
                    gate_b = sigmoid(gate_b)
                    scale *= (gate_a * gate_b) * (gate_a * gate_b)
                weight = scale
                if weight_ptr is not None:
                    weight *= read(weight_ptr + edge, live)

                x_far = read(x_ptr + far * (D * F) + place, live & inside)
                x_i = x_far if BY_SENDER else x_near
                x_j = x_near if BY_SENDER else x_far
                if WALK == "forward":
                    if CROSS != 0:
                        state += _term(CROSS * weight, b, a, x_j, live)
                    if OWN != 0:
                        state += _term(weight, a, a, x_i, live)
                else:
                    if BY_SENDER:
                        grad = read(grad_ptr + far * (D * F) + place, live & inside)
                    grad_a, grad_b, by_weight = _blocks_backward(a, b, grad, x_i, x_j, OWN, CROSS)
                    by_raw_a = tl.where(
                        live,
                        weight * build_backward(raw_a, a, kept_a, grad_a, FAMILY, D, LIMIT),
                        0.0,
                    )
                    by_raw_b = tl.zeros_like(by_raw_a)
                    if CROSS != 0:
                        by_raw_b = weight * build_backward(
                            raw_b, b, kept_b, grad_b, FAMILY, D, LIMIT
                        )
                        by_raw_b = tl.where(live, by_raw_b, 0.0)
                    sum_a += by_raw_a
                    sum_b += by_raw_b
                    if GATED:
                        by_gate_a = tl.where(live, 2.0 * (1.0 - gate_a) * weight * by_weight, 0.0)
                        by_gate_b = tl.where(live, 2.0 * (1.0 - gate_b) * weight * by_weight, 0.0)
                        gate_sum_a += by_gate_a
                        gate_sum_b += by_gate_b

                    if SUMS_LINEAR:
                        linear_sum_a += linear_backward(by_raw_a, attr)
                        linear_sum_b += linear_backward(by_raw_b, attr)
                        by_attr = attr_backward(by_raw_a, linear_a) + attr_backward(
                            by_raw_b, linear_b
                        )
                        if GATED:
                            gate_linear_sum_a += linear_backward(by_gate_a, attr)
                            gate_linear_sum_b += linear_backward(by_gate_b, attr)
                            by_attr += attr_backward(by_gate_a, gate_linear_a)
                            by_attr += attr_backward(by_gate_b, gate_linear_b)
                        if grad_attr_ptr is not None:
                            store_rows(grad_attr_ptr, by_attr, edge, live, K)

                    if BY_SENDER:
                        if CROSS != 0:
                            state += _term(CROSS * weight, a, b, grad, live)
                        if GIVEN:
                            tl.store(
                                grad_raw_ptr + edge * (2 * WIDTH) + offset, by_raw_a, live & used
                            )
                            tl.store(
                                grad_raw_ptr + edge * (2 * WIDTH) + WIDTH + offset,
                                by_raw_b,
                                live & used,
                            )
                        if weight_ptr is not None:
                            tl.store(grad_weight_ptr + edge, scale * by_weight, live)
                    elif OWN != 0:
                        state += _term(weight, a, a, grad, live)

            total = over_batch(state)
            if base_ptr is not None:
                receives = near + batch_index(1) < tl.where(task < 0, 0, receivers)
                total += read(base_ptr + near * (D * F) + place, inside & receives)
            if part >= 0:
                aside = parts_ptr + part.to(tl.int64) * PART
                if SUMS_STATE:
                    tl.store(aside + place, total, inside)
                if SUMS_RAW:
                    _store_raw(
                        aside + D * F,
                        sum_a,
                        sum_b,
                        gate_sum_a,
                        gate_sum_b,
                        offset,
                        used,
                        WIDTH,
                        GATED,
                    )
            else:
                if SUMS_STATE:
                    tl.store(out_ptr + near * (D * F) + place, total, inside)
                if SUMS_RAW:
                    _store_raw(
                        grad_raw_ptr + near * (4 * WIDTH) + NEAR,
                        sum_a,
                        sum_b,
                        gate_sum_a,
                        gate_sum_b,
                        offset,
                        used,
                        WIDTH,
                        GATED,
                    )

    if SUMS_LINEAR:
        sums_ptr = linear_sums_ptr + tl.program_id(0).to(tl.int64) * (2 * WIDTH * K)
        store_rows(sums_ptr, linear_sum_a, offset, used, K)
        store_rows(sums_ptr, linear_sum_b, WIDTH + offset, used, K)
        if GATED:
            store_rows(sums_ptr, gate_linear_sum_a, last, last >= 0, K)
            store_rows(sums_ptr, gate_linear_sum_b, WIDTH + last, last >= 0, K)
