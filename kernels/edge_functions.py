"""The functions on an edge's message u [edges, DP, FP]. dnsd/_backends/reference_stages.py defines
each in plain torch.

A network works on [edges, DP · FP], and every layer is padded with zeros to that width.
"""

import triton
import triton.language as tl

from .tiles import across, add_to, down, elu, read, sigmoid, tanh

SHARPNESS = tl.constexpr(100.0)
LEAST_DIVISOR = tl.constexpr(1e-8)
PI = tl.constexpr(3.141592653589793)
# A thread holds all the factors that it needs of a product. So a weight is taken this many rows at
# a time, in a loop that the compiler may neither unroll nor hoist from.
SLICE = tl.constexpr(16)


@triton.jit
def _divisor(tau: tl.tensor) -> tl.tensor:
    least = tl.full((), LEAST_DIVISOR, tau.dtype)
    return tl.where(tau < least, least, tau)


@triton.jit
def _sin_pi(x: tl.tensor) -> tl.tensor:
    """sin(π x) for x from -1/2 to 1, by its Taylor series. The library's sine needs a stack."""
    angle = tl.where(x < 0.5, x, 1.0 - x) * PI
    series = tl.full(x.shape, 1.0, x.dtype)
    for n in tl.static_range(22 if x.dtype == tl.float64 else 12, 0, -2):
        series = 1.0 - angle * angle * series * (1.0 / (n * (n + 1)))
    return angle * series


@triton.jit
def threshold(u: tl.tensor, tau: tl.tensor, WAVE: tl.constexpr) -> tl.tensor:
    q = down(u * u)
    factor = (q < tau).to(u.dtype)
    if WAVE:
        factor = _sin_pi(factor * q / _divisor(tau))
    return factor * u


@triton.jit
def threshold_backward(u: tl.tensor, tau: tl.tensor, grad: tl.tensor, WAVE: tl.constexpr) -> tuple:
    """The gradients of u and tau."""
    q = down(u * u)
    gate = (q < tau).to(u.dtype)
    smooth = sigmoid(-tl.abs(tau - q) * SHARPNESS)  # the slope is even, and this side keeps digits
    slope = smooth * (1.0 - smooth) * SHARPNESS
    by_factor = down(grad * u)
    if WAVE:
        divisor = _divisor(tau)
        phase = gate * q / divisor
        factor = _sin_pi(phase)
        by_phase = _sin_pi(0.5 - phase) * by_factor * PI / divisor
        by_gap = by_phase * q * slope
        by_q = by_phase * gate - by_gap
        by_tau = by_gap - tl.where(divisor == tau, by_phase * phase, 0.0)
    else:
        factor = gate
        by_tau = by_factor * slope
        by_q = -by_tau
    return factor * grad + 2.0 * by_q * u, across(by_tau)


@triton.jit
def _activate(x: tl.tensor, ACTIVATION: tl.constexpr, SLOPE: tl.constexpr) -> tl.tensor:
    if ACTIVATION == "leaky_relu":
        out = tl.where(x < 0, SLOPE * x, x)
    elif ACTIVATION == "elu":
        out = elu(x)
    else:
        out = tanh(x)
    return out


@triton.jit
def _activate_backward(
    out: tl.tensor, grad: tl.tensor, ACTIVATION: tl.constexpr, SLOPE: tl.constexpr
) -> tl.tensor:
    if ACTIVATION == "leaky_relu":
        grad = tl.where(out > 0, grad, SLOPE * grad)
    elif ACTIVATION == "elu":
        grad = tl.where(out > 0, grad, grad * (out + 1.0))
    else:
        grad *= 1.0 - out * out
    return grad


@triton.jit
def _dot(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    return tl.dot(a, b, input_precision="ieee", out_dtype=a.dtype)


@triton.jit
def _slice(flat: tl.tensor, rows: tl.tensor, has_row: tl.tensor, k: tl.tensor) -> tuple:
    """The k-th SLICE columns of flat, and as a column their entries of `rows`, or -1."""
    PARTS: tl.constexpr = flat.shape[1] // SLICE
    is_chosen = tl.arange(0, PARTS)[:, None] == k
    values = tl.reshape(flat, (flat.shape[0], PARTS, SLICE))
    offsets = tl.reshape(tl.where(has_row, rows, -1), (PARTS, SLICE))
    chosen = tl.sum(tl.where(is_chosen[None, :, :], values, 0.0), 1)
    return chosen, tl.sum(tl.where(is_chosen, offsets, 0), 0)[:, None]


@triton.jit
def _times_weight(
    flat: tl.tensor,
    weight_ptr: tl.tensor,
    rows: tl.tensor,
    has_row: tl.tensor,
    columns: tl.tensor,
    has_column: tl.tensor,
) -> tl.tensor:
    """flat times the matrix whose entries are at rows + columns."""
    total = tl.zeros_like(flat)
    for k in tl.range(
        flat.shape[1] // SLICE, num_stages=1, loop_unroll_factor=1, disable_licm=True
    ):
        values, at = _slice(flat, rows, has_row, k)
        weight = read(weight_ptr + at + columns[None, :], (at >= 0) & has_column[None, :])
        total += _dot(values, weight)
    return total


@triton.jit
def _add_outer(
    sums_ptr: tl.tensor,
    grad: tl.tensor,
    inputs: tl.tensor,
    rows: tl.tensor,
    has_row: tl.tensor,
    columns: tl.tensor,
    has_column: tl.tensor,
) -> None:
    """Adds gradᵀ inputs to such a matrix."""
    for k in tl.range(
        grad.shape[1] // SLICE, num_stages=1, loop_unroll_factor=1, disable_licm=True
    ):
        values, at = _slice(grad, rows, has_row, k)
        there = (at >= 0) & has_column[None, :]
        add_to(sums_ptr + at + columns[None, :], _dot(tl.trans(values), inputs), there)


@triton.jit
def _units(
    IS_STATE: tl.constexpr,
    INNER: tl.constexpr,
    D: tl.constexpr,
    F: tl.constexpr,
    DP: tl.constexpr,
    FP: tl.constexpr,
) -> tuple:
    """The unit in each padded place, and whether it has one."""
    place = tl.arange(0, DP * FP)
    if IS_STATE:
        unit = place // FP * F + place % FP
        used = (place // FP < D) & (place % FP < F)
    else:
        unit = place
        used = place < INNER
    return unit, used


@triton.jit
def _layer(
    LAYER: tl.constexpr,
    LAYERS: tl.constexpr,
    INNER: tl.constexpr,
    D: tl.constexpr,
    F: tl.constexpr,
    DP: tl.constexpr,
    FP: tl.constexpr,
) -> tuple:
    """The offsets of a layer's rows of weights, of its biases, and of its columns; and which rows
    and columns it has."""
    INPUTS: tl.constexpr = D * F if LAYER == 0 else INNER
    OUTPUTS: tl.constexpr = D * F if LAYER == LAYERS - 1 else INNER
    FIRST: tl.constexpr = 0 if LAYER == 0 else INNER * (D * F + 1 + (LAYER - 1) * (INNER + 1))
    column, has_column = _units(LAYER == 0, INNER, D, F, DP, FP)
    row, has_row = _units(LAYER == LAYERS - 1, INNER, D, F, DP, FP)
    return FIRST + row * INPUTS, FIRST + OUTPUTS * INPUTS + row, column, has_row, has_column


@triton.jit
def network(
    u: tl.tensor,
    network_ptr: tl.tensor,
    UNTIL: tl.constexpr,  # it returns what that layer takes, or with LAYERS the output
    LAYERS: tl.constexpr,
    INNER: tl.constexpr,
    ACTIVATION: tl.constexpr,
    SLOPE: tl.constexpr,
    ACTIVATES_LAST: tl.constexpr,
    D: tl.constexpr,
    F: tl.constexpr,
) -> tl.tensor:
    DP: tl.constexpr = u.shape[1]
    FP: tl.constexpr = u.shape[2]
    if LAYERS == 0:
        out = _activate(u, ACTIVATION, SLOPE)
    else:
        flat = tl.reshape(u, (u.shape[0], DP * FP))
        for k in tl.static_range(UNTIL):
            rows, biases, columns, has_row, has_column = _layer(k, LAYERS, INNER, D, F, DP, FP)
            flat = _times_weight(flat, network_ptr, columns, has_column, rows, has_row)
            flat += read(network_ptr + biases, has_row)[None, :]
            if k < LAYERS - 1 or ACTIVATES_LAST:
                flat = _activate(flat, ACTIVATION, SLOPE)
        out = tl.reshape(flat, u.shape)
    return out


@triton.jit
def network_backward(
    u: tl.tensor,
    out: tl.tensor,
    grad: tl.tensor,
    network_ptr: tl.tensor,
    sums_ptr: tl.tensor,  # gains the gradient of the network; or None
    LAYERS: tl.constexpr,
    INNER: tl.constexpr,
    ACTIVATION: tl.constexpr,
    SLOPE: tl.constexpr,
    ACTIVATES_LAST: tl.constexpr,
    D: tl.constexpr,
    F: tl.constexpr,
) -> tl.tensor:
    """The gradient of u. It computes each layer's input again."""
    DP: tl.constexpr = u.shape[1]
    FP: tl.constexpr = u.shape[2]
    if ACTIVATES_LAST:
        grad = _activate_backward(out, grad, ACTIVATION, SLOPE)
    if LAYERS > 0:
        flat = tl.reshape(grad, (u.shape[0], DP * FP))
        for k in tl.static_range(LAYERS - 1, -1, -1):
            rows, biases, columns, has_row, has_column = _layer(k, LAYERS, INNER, D, F, DP, FP)
            taken = network(u, network_ptr, k, LAYERS, INNER, ACTIVATION, SLOPE, False, D, F)
            inputs = tl.reshape(taken, flat.shape)
            if sums_ptr is not None:
                # As a row: with a vector, Triton 3.6 spills registers on sm_90.
                add_to(sums_ptr + biases[None, :], tl.sum(flat, 0)[None, :], has_row[None, :])
                _add_outer(sums_ptr, flat, inputs, rows, has_row, columns, has_column)
            flat = _times_weight(flat, network_ptr, rows, has_row, columns, has_column)
            if k > 0:
                flat = _activate_backward(inputs, flat, ACTIVATION, SLOPE)
        grad = tl.reshape(flat, u.shape)
    return grad
