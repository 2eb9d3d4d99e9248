"""DNSD's node update, forward and backward, on tiles [nodes, d, f].

Where W1 and W2 are too wide for registers, `w1_ptr` is None: the caller multiplies by them, and
`step_ptr` holds the finished step.
"""

import triton
import triton.language as tl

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
    sqrt,
    square_places,
    tanh,
)


@triton.jit
def _activate(x: tl.tensor, ODD: tl.constexpr) -> tl.tensor:
    return tanh(x) if ODD else tl.where(x < 0, 0.0, x)


@triton.jit
def _activation_backward(grad: tl.tensor, value: tl.tensor, ODD: tl.constexpr) -> tl.tensor:
    return grad * (1.0 - value * value) if ODD else tl.where(value <= 0, 0.0, grad)


@triton.jit
def _mean(x: tl.tensor, NORM: tl.constexpr, D: tl.constexpr, F: tl.constexpr) -> tl.tensor:
    return across(x) / F if NORM == "stalk" else down(across(x)) / (D * F)


@triton.jit(do_not_specialize=["nodes"])
def update(
    x_ptr: tl.tensor,
    message_ptr: tl.tensor,
    keep_ptr: tl.tensor,
    w1_ptr: tl.tensor,
    w2_ptr: tl.tensor,
    eps_ptr: tl.tensor,
    gate_weight_ptr: tl.tensor,
    gate_bias_ptr: tl.tensor,
    norm_weight_ptr: tl.tensor,
    norm_bias_ptr: tl.tensor,
    step_ptr: tl.tensor,
    grad_ptr: tl.tensor,  # None in the forward pass
    out_ptr: tl.tensor,  # the new state, or the gradient of x
    grad_message_ptr: tl.tensor,
    grad_step_ptr: tl.tensor,
    sums_ptr: tl.tensor,  # [programs, SUMS]: each program's share of the weights' gradients
    nodes: tl.tensor,
    ODD: tl.constexpr,
    AS_PRINTED: tl.constexpr,
    NORM: tl.constexpr,
    EPSILON: tl.constexpr,
    D: tl.constexpr,
    F: tl.constexpr,
    DP: tl.constexpr,
    FP: tl.constexpr,
    SUMS: tl.constexpr,
    BATCH: tl.constexpr,
) -> None:
    s = row_index(DP)
    k = column_index(FP)
    place = s * F + k
    inside = (s < D) & (k < F)
    affine = k if NORM == "stalk" else place
    affine_used = k < F if NORM == "stalk" else inside
    residual = 1.0 + read(eps_ptr + s, s < D)

    sum_eps = tl.zeros((BATCH, DP, 1), residual.dtype)
    sum_gate_bias = tl.zeros((BATCH, DP, 1), residual.dtype)
    sum_gate_x = tl.zeros((BATCH, DP, FP), residual.dtype)
    sum_gate_message = tl.zeros((BATCH, DP, FP), residual.dtype)
    sum_norm_weight = tl.zeros((BATCH, DP, FP), residual.dtype)
    sum_norm_bias = tl.zeros((BATCH, DP, FP), residual.dtype)
    if w1_ptr is not None:
        w1_place, w1_used = square_places(D, DP)
        w2_place, w2_used = square_places(F, FP)
        w1 = read(w1_ptr + w1_place, w1_used)
        w2 = read(w2_ptr + w2_place, w2_used)
        sum_w1 = tl.zeros((BATCH, DP, DP), residual.dtype)
        sum_w2 = tl.zeros((BATCH, FP, FP), residual.dtype)
    if gate_weight_ptr is not None:
        gate_x = read(gate_weight_ptr + k, k < F)
        gate_message = read(gate_weight_ptr + F + k, k < F)
    if NORM != "none":
        norm_weight = read(norm_weight_ptr + affine, affine_used)

    first = tl.program_id(0).to(tl.int64) * BATCH
    while first < nodes:
        node = first + batch_index(BATCH)
        first += tl.num_programs(0) * BATCH
        at = node * (D * F) + place
        live = (node < nodes) & inside
        x = read(x_ptr + at, live)
        message = read(message_ptr + at, live)

        if w1_ptr is None:
            step = read(step_ptr + at, live)
        elif AS_PRINTED:
            mixed = _activate(product(w1, message), ODD)
            step = product(mixed, w2)
        else:
            mixed = product(w1, message)
            step = _activate(product(mixed, w2), ODD)
        factor = tl.full((BATCH, DP, 1), 1.0, x.dtype)
        if gate_weight_ptr is not None:
            gate = sigmoid(across(x * gate_x + message * gate_message) + tl.load(gate_bias_ptr))
            factor = gate
        if keep_ptr is not None:
            factor *= read(keep_ptr + node * D + s, (node < nodes) & (s < D))
        state = tl.where(inside, residual * x - factor * step, 0.0)
        if NORM != "none":
            state = tl.where(inside, state - _mean(state, NORM, D, F), 0.0)
            inverse_deviation = 1.0 / sqrt(_mean(state * state, NORM, D, F) + EPSILON)
            state *= inverse_deviation

        if grad_ptr is None:
            if NORM != "none":
                state = state * norm_weight + read(norm_bias_ptr + affine, affine_used)
            tl.store(out_ptr + at, state, live)
        else:
            grad = read(grad_ptr + at, live)
            if NORM != "none":
                sum_norm_weight += grad * state
                sum_norm_bias += grad
                grad *= norm_weight
                grad -= _mean(grad, NORM, D, F) + state * _mean(grad * state, NORM, D, F)
                grad = tl.where(inside, grad * inverse_deviation, 0.0)
            sum_eps += across(grad * x)
            grad_x = residual * grad
            grad_message = tl.zeros_like(x)
            if gate_weight_ptr is not None:
                grad_logit = -across(grad * step) * factor * (1.0 - gate)
                sum_gate_bias += grad_logit
                sum_gate_x += grad_logit * x
                sum_gate_message += grad_logit * message
                grad_x += grad_logit * gate_x
                grad_message = grad_logit * gate_message

            grad_step = -factor * grad
            if w1_ptr is None:
                tl.store(grad_step_ptr + at, grad_step, live)
            else:
                if not AS_PRINTED:
                    grad_step = _activation_backward(grad_step, step, ODD)
                sum_w2 += product_tn(mixed, grad_step)
                grad_mixed = product_nt(grad_step, w2)
                if AS_PRINTED:
                    grad_mixed = _activation_backward(grad_mixed, mixed, ODD)
                sum_w1 += product_nt(grad_mixed, message)
                grad_message += product_tn(w1, grad_mixed)
            tl.store(out_ptr + at, grad_x, live)
            tl.store(grad_message_ptr + at, grad_message, live)

    if grad_ptr is not None:
        to = sums_ptr + tl.program_id(0).to(tl.int64) * SUMS
        if w1_ptr is not None:
            tl.store(to + w1_place, over_batch(sum_w1), w1_used)
            tl.store(to + D * D + w2_place, over_batch(sum_w2), w2_used)
            to += D * D + F * F
        tl.store(to + s, over_batch(sum_eps), s < D)
        to += D
        if gate_weight_ptr is not None:
            tl.store(to + k, down(over_batch(sum_gate_x)), k < F)
            tl.store(to + F + k, down(over_batch(sum_gate_message)), k < F)
            tl.store(to + 2 * F + batch_index(1), down(over_batch(sum_gate_bias)))
            to += 2 * F + 1
        if NORM == "stalk":
            tl.store(to + k, down(over_batch(sum_norm_weight)), k < F)
            tl.store(to + F + k, down(over_batch(sum_norm_bias)), k < F)
        elif NORM == "embedding":
            tl.store(to + place, over_batch(sum_norm_weight), inside)
            tl.store(to + D * F + place, over_batch(sum_norm_bias), inside)
