"""A message of several stages, on the walks of `aggregate`.

An edge's table is P_i + Q_j, plus its features' term or its type's row. It is the map's raw values,
in the family's layout, or else the hidden layer's input, as one column.

A program takes tasks in turn. By sender it adds the gradients of the weights that all edges share
to its own row of `sums_ptr`, whose rows the host then sums.
"""

import triton
import triton.language as tl

from .edge_functions import network, network_backward, threshold, threshold_backward
from .features import attr_backward, linear_backward, places, read_rows, store_rows, term
from .maps import build, build_backward, layout
from .tasks import find_task
from .tiles import (
    across,
    add_to,
    batch_index,
    column_index,
    down,
    outer_like,
    over_batch,
    read,
    row_index,
    times,
    transposed_times,
)


@triton.jit
def _table(
    near: tl.tensor,
    far_ptr: tl.tensor,
    of_type_ptr: tl.tensor,  # each edge's row of type_rows, or None
    attr: tl.tensor,  # or None
    linear_ptr: tl.tensor,
    at: tl.tensor,
    used: tl.tensor,
    live: tl.tensor,
    K: tl.constexpr,
) -> tl.tensor:
    """One map's table, whose entries are `at` in a pair of tables."""
    table = near + read(far_ptr + at, live & used)
    if of_type_ptr is not None:
        table += read(of_type_ptr + at, live & used)
    if K:
        table += term(attr, read_rows(linear_ptr, at, used, K, attr.shape[1]))
    return table


@triton.jit
def _units(table: tl.tensor) -> tl.tensor:
    """The hidden layer's units, as the features of an edge."""
    return tl.where(table < 0, 0.0, table)[:, :, :, None]


@triton.jit
def _raw(
    table: tl.tensor,
    weight_ptr: tl.tensor,  # the hidden layer's, or None
    bias_ptr: tl.tensor,
    offset: tl.tensor,
    used: tl.tensor,
    TABLE: tl.constexpr,
) -> tl.tensor:
    if weight_ptr is None:
        raw = table
    else:
        weight = read_rows(weight_ptr, offset, used, TABLE, table.shape[1])
        raw = term(_units(table), weight) + read(bias_ptr + offset, used)
    return raw


@triton.jit
def _raw_backward(
    table: tl.tensor,
    by_raw: tl.tensor,
    weight_ptr: tl.tensor,
    sums_ptr: tl.tensor,  # gains the gradients of the hidden layer's weight and bias; or None
    offset: tl.tensor,
    used: tl.tensor,
    TABLE: tl.constexpr,
    WIDTH: tl.constexpr,
) -> tl.tensor:
    """The table's gradient."""
    if weight_ptr is None:
        by_table = by_raw
    else:
        at, there = places(offset, used, TABLE, table.shape[1])
        if sums_ptr is not None:
            add_to(sums_ptr + at, linear_backward(by_raw, _units(table)), there)
            add_to(sums_ptr + WIDTH * TABLE + offset, over_batch(by_raw), used)
        by_units = attr_backward(by_raw, read(weight_ptr + at, there))
        by_table = tl.where(table > 0, tl.reshape(by_units, table.shape), 0.0)
    return by_table


@triton.jit
def _add_by_type(
    sums_ptr: tl.tensor, by_table: tl.tensor, row: tl.tensor, at: tl.tensor, used: tl.tensor
) -> None:
    """One edge at a time, since several may have the same row."""
    for k in range(by_table.shape[0]):
        chosen = batch_index(by_table.shape[0]) == k
        its_row = over_batch(tl.where(chosen, row, 0))
        add_to(sums_ptr + its_row + at, over_batch(tl.where(chosen, by_table, 0.0)), used)


@triton.jit
def _features_backward(
    by_table: tl.tensor,
    attr: tl.tensor,
    linear_ptr: tl.tensor,
    sums_ptr: tl.tensor,  # gains the gradient of edge_linear
    at: tl.tensor,
    used: tl.tensor,
    K: tl.constexpr,
) -> tl.tensor:
    """The features' gradient."""
    of_linear, there = places(at, used, K, attr.shape[1])
    add_to(sums_ptr + of_linear, linear_backward(by_table, attr), there)
    return attr_backward(by_table, read(linear_ptr + of_linear, there))


@triton.jit(
    do_not_specialize=["start_ptr", "other_ptr", "edge_ptr", "rows", "receivers", "pieces", "share"]
)
def message(
    start_ptr: tl.tensor,
    other_ptr: tl.tensor,
    edge_ptr: tl.tensor,
    x_ptr: tl.tensor,
    raw_ptr: tl.tensor,  # [nodes, 4, TABLE]
    scale_ptr: tl.tensor,
    weight_ptr: tl.tensor,
    attr_ptr: tl.tensor,
    linear_ptr: tl.tensor,
    type_ptr: tl.tensor,
    type_rows_ptr: tl.tensor,
    hidden_weight_ptr: tl.tensor,
    hidden_bias_ptr: tl.tensor,
    network_ptr: tl.tensor,
    tau_ptr: tl.tensor,
    stalk_ptr: tl.tensor,
    out_ptr: tl.tensor,  # the output, or the gradient of x
    grad_ptr: tl.tensor,
    base_ptr: tl.tensor,  # [receivers, D, F] or None: added to what goes to out_ptr
    grad_raw_ptr: tl.tensor,
    grad_weight_ptr: tl.tensor,
    grad_attr_ptr: tl.tensor,
    grad_tau_ptr: tl.tensor,
    grad_stalk_ptr: tl.tensor,
    sums_ptr: tl.tensor,  # [programs, share]: edge_linear, the hidden layer, network, type_rows
    parts_ptr: tl.tensor,
    heads_ptr: tl.tensor,
    rows: tl.tensor,
    receivers: tl.tensor,
    pieces: tl.tensor,
    share: tl.tensor,
    WALK: tl.constexpr,
    FAMILY: tl.constexpr,
    LIMIT: tl.constexpr,
    TANH: tl.constexpr,
    ENDS: tl.constexpr,
    OWN: tl.constexpr,
    CROSS: tl.constexpr,
    FUNCTION: tl.constexpr,
    LAYERS: tl.constexpr,
    INNER: tl.constexpr,
    ACTIVATION: tl.constexpr,
    SLOPE: tl.constexpr,
    LAST: tl.constexpr,  # the network ends with its activation
    NETWORK: tl.constexpr,  # how many weights it has
    D: tl.constexpr,
    F: tl.constexpr,
    WIDTH: tl.constexpr,
    TABLE: tl.constexpr,
    K: tl.constexpr,
    DP: tl.constexpr,
    FP: tl.constexpr,
    CP: tl.constexpr,
    HP: tl.constexpr,  # 0 without a hidden layer
    KP: tl.constexpr,
    PART: tl.constexpr,
    BATCH: tl.constexpr,
    SEGMENT: tl.constexpr,
) -> None:
    BY_SENDER: tl.constexpr = WALK == "senders"
    HAS_B: tl.constexpr = ENDS == "both" and CROSS != 0  # there is a second table
    SUMS_STATE: tl.constexpr = WALK != "receivers" or OWN != 0
    NEAR: tl.constexpr = 2 * TABLE if BY_SENDER else 0
    WAVE: tl.constexpr = FUNCTION == "wave"
    dtype: tl.constexpr = x_ptr.dtype.element_ty

    stalk = row_index(DP)
    place = stalk * F + column_index(FP)
    inside = (stalk < D) & (column_index(FP) < F)
    offset, used = layout(FAMILY, D, WIDTH, DP, CP)
    if HP:
        at_a = row_index(HP)
        filled = at_a < TABLE
    else:
        at_a = offset
        filled = used
    at_b = TABLE + at_a
    identity = tl.full((BATCH, DP, 1), 1.0, dtype)
    if BY_SENDER:
        linear_sums = sums_ptr + tl.program_id(0).to(tl.int64) * share
        hidden_sums = linear_sums + 2 * TABLE * K
        network_sums = hidden_sums + (WIDTH * (TABLE + 1) if HP else 0)
        type_sums = network_sums + NETWORK
    else:
        hidden_sums: tl.constexpr = None  # type: ignore[no-redef]
        network_sums: tl.constexpr = None  # type: ignore[no-redef]

    task = tl.program_id(0) - pieces
    while task < rows:
        works, row, begin, end, part = find_task(task, start_ptr, heads_ptr, rows, pieces, SEGMENT)
        if works:
            near = row.to(tl.int64)
            near_a = read(raw_ptr + near * (4 * TABLE) + NEAR + at_a, filled)
            near_b = read(raw_ptr + near * (4 * TABLE) + NEAR + at_b, filled)
            x_near = read(x_ptr + near * (D * F) + place, inside)
            state = tl.zeros((1, DP, FP), dtype)
            sum_a = tl.zeros_like(near_a)
            sum_b = tl.zeros_like(near_a)

            while begin < end:
                position = begin + batch_index(BATCH)
                live = position < end
                begin += BATCH
                far = tl.load(other_ptr + position, live, other=0).to(tl.int64)
                edge = tl.load(edge_ptr + position, live, other=0).to(tl.int64)

                far_ptr = raw_ptr + far * (4 * TABLE) + (2 * TABLE - NEAR)
                if type_ptr is not None:
                    type_row = tl.load(type_ptr + edge, live, other=0) * (2 * TABLE)
                of_type = None if type_ptr is None else type_rows_ptr + type_row
                attr = read_rows(attr_ptr, edge, live, K, KP) if K else None
                table_a = _table(near_a, far_ptr, of_type, attr, linear_ptr, at_a, filled, live, K)
                raw_a = _raw(table_a, hidden_weight_ptr, hidden_bias_ptr, offset, used, TABLE)
                first, kept_a = build(raw_a, FAMILY, D, LIMIT, TANH)
                a = identity if ENDS == "sender" else first
                if HAS_B:
                    table_b = _table(
                        near_b, far_ptr, of_type, attr, linear_ptr, at_b, filled, live, K
                    )
                    raw_b = _raw(table_b, hidden_weight_ptr, hidden_bias_ptr, offset, used, TABLE)
                    b, kept_b = build(raw_b, FAMILY, D, LIMIT, TANH)
                else:
                    b = first if ENDS == "sender" else identity

                x_far = read(x_ptr + far * (D * F) + place, live & inside)
                x_i = x_far if BY_SENDER else x_near
                x_j = x_near if BY_SENDER else x_far
                u = tl.zeros((BATCH, DP, FP), dtype)
                if OWN != 0:
                    u += OWN * times(a, x_i)
                if CROSS != 0:
                    u += CROSS * times(b, x_j)
                u = tl.where(live & inside, u, 0.0)

                z = u
                if FUNCTION == "network":
                    z = network(
                        u, network_ptr, LAYERS, LAYERS, INNER, ACTIVATION, SLOPE, LAST, D, F
                    )
                elif FUNCTION != "none":
                    tau = read(tau_ptr + edge, live)
                    z = threshold(u, tau, WAVE)

                scale = tl.full((BATCH, 1, 1), 1.0, dtype)
                if scale_ptr is not None:
                    scale = tl.load(scale_ptr + near) * read(scale_ptr + far, live)
                of_edge = scale
                if weight_ptr is not None:
                    of_edge *= read(weight_ptr + edge, live)
                of_stalks = identity
                if stalk_ptr is not None:
                    of_stalks = read(stalk_ptr + edge * D + stalk, live & (stalk < D))
                weight = of_edge * of_stalks

                if WALK == "forward":
                    state += over_batch(tl.where(live, transposed_times(a, weight * z), 0.0))
                else:
                    receiver = far if BY_SENDER else near + tl.zeros_like(far)
                    grad = read(grad_ptr + receiver * (D * F) + place, live & inside)
                    moved = tl.where(live & inside, times(a, grad), 0.0)
                    by_u = weight * moved
                    by_weight = across(z * moved)
                    if FUNCTION == "network":
                        by_u = network_backward(
                            u,
                            z,
                            by_u,
                            network_ptr,
                            network_sums,
                            LAYERS,
                            INNER,
                            ACTIVATION,
                            SLOPE,
                            LAST,
                            D,
                            F,
                        )
                    elif FUNCTION != "none":
                        by_u, by_tau = threshold_backward(u, tau, by_u, WAVE)

                    if ENDS == "sender":
                        by_first = CROSS * outer_like(first, by_u, x_j)
                    else:
                        by_first = outer_like(first, weight * z, grad)
                        if OWN != 0:
                            by_first += OWN * outer_like(first, by_u, x_i)
                    by_a = build_backward(raw_a, first, kept_a, by_first, FAMILY, D, LIMIT, TANH)
                    by_a = tl.where(live & used, by_a, 0.0)
                    by_a = _raw_backward(
                        table_a, by_a, hidden_weight_ptr, hidden_sums, offset, used, TABLE, WIDTH
                    )
                    sum_a += over_batch(by_a)
                    if HAS_B:
                        by_b = CROSS * outer_like(b, by_u, x_j)
                        by_b = build_backward(raw_b, b, kept_b, by_b, FAMILY, D, LIMIT, TANH)
                        by_b = tl.where(live & used, by_b, 0.0)
                        by_b = _raw_backward(
                            table_b,
                            by_b,
                            hidden_weight_ptr,
                            hidden_sums,
                            offset,
                            used,
                            TABLE,
                            WIDTH,
                        )
                        sum_b += over_batch(by_b)

                    if BY_SENDER:
                        if CROSS != 0:
                            state += CROSS * over_batch(
                                tl.where(live, transposed_times(b, by_u), 0.0)
                            )
                        if weight_ptr is not None:
                            tl.store(
                                grad_weight_ptr + edge, scale * down(of_stalks * by_weight), live
                            )
                        if stalk_ptr is not None:
                            to = grad_stalk_ptr + edge * D + stalk
                            tl.store(to, of_edge * by_weight, live & (stalk < D))
                        if tau_ptr is not None:
                            tl.store(grad_tau_ptr + edge, by_tau, live)
                        if type_ptr is not None:
                            _add_by_type(type_sums, by_a, type_row, at_a, filled)
                            if HAS_B:
                                _add_by_type(type_sums, by_b, type_row, at_b, filled)
                        if K:
                            by_attr = _features_backward(
                                by_a, attr, linear_ptr, linear_sums, at_a, filled, K
                            )
                            if HAS_B:
                                by_attr += _features_backward(
                                    by_b, attr, linear_ptr, linear_sums, at_b, filled, K
                                )
                            if grad_attr_ptr is not None:
                                store_rows(grad_attr_ptr, by_attr, edge, live, K)
                    elif OWN != 0:
                        state += OWN * over_batch(tl.where(live, transposed_times(a, by_u), 0.0))

            if base_ptr is not None:
                receives = near + batch_index(1) < tl.where(task < 0, 0, receivers)
                state += read(base_ptr + near * (D * F) + place, inside & receives)
            aside = parts_ptr + part.to(tl.int64) * PART
            is_aside = part + batch_index(1) >= 0
            if SUMS_STATE:
                tl.store(aside + place, state, inside & is_aside)
                tl.store(out_ptr + near * (D * F) + place, state, inside & ~is_aside)
            if WALK != "forward":
                tl.store(aside + D * F + at_a, sum_a, filled & is_aside)
                tl.store(aside + D * F + at_b, sum_b, filled & is_aside)
                own_ptr = grad_raw_ptr + near * (4 * TABLE) + NEAR
                tl.store(own_ptr + at_a, sum_a, filled & ~is_aside)
                tl.store(own_ptr + at_b, sum_b, filled & ~is_aside)
        task += tl.num_programs(0)
