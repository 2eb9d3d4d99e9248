"""The map families on tiles. dnsd/_backends/maps.py defines each in plain torch.

A family's raw values are loaded into a tile [edges, DP, CP], where `layout` says. `build` turns it
into the map [edges, DP, DP], or a diagonal [edges, DP, 1], and a tile that `build_backward` needs
to turn the map's gradient into raw's. Outside d x d a map is zero or the identity.
"""

import triton
import triton.language as tl

from .costly_maps import matrix_exp, matrix_exp_backward, qr, qr_backward
from .tiles import (
    across,
    clamp,
    column_index,
    column_of,
    down,
    eye_like,
    product,
    product_nt,
    product_tn,
    row_index,
    row_of,
    sqrt,
    tanh,
    transpose,
)

TINY_NORM = tl.constexpr(1e-8)


@triton.jit
def layout(
    FAMILY: tl.constexpr, D: tl.constexpr, WIDTH: tl.constexpr, DP: tl.constexpr, CP: tl.constexpr
) -> tuple:
    """Each place's offset among a map's raw values, and whether it has one."""
    s = row_index(DP)
    c = column_index(CP)
    if FAMILY == "cayley":
        offset = s * D - s * (s + 1) // 2 + c - s - 1
        used = (s < c) & (c < D)
    elif FAMILY == "householder":  # the lower triangle, transposed so that rows are vectors
        offset = c * (c - 1) // 2 + s
        used = (s < c) & (c < D)
    elif FAMILY == "low_rank":  # the two factors' columns alternate
        offset = s * (WIDTH // D) + c % 2 * (WIDTH // (2 * D)) + c // 2
        used = (s < D) & (c < WIDTH // D)
    elif CP == 1:
        offset = s + c
        used = offset < (0 if FAMILY == "identity" else D)
    else:
        offset = s * D + c
        used = (s < D) & (c < D)
    return offset, used


@triton.jit
def _squashed(raw: tl.tensor, TANH: tl.constexpr) -> tl.tensor:
    return tanh(raw) if TANH else raw


@triton.jit
def _slope(squashed: tl.tensor, TANH: tl.constexpr) -> tl.tensor:
    return 1.0 - squashed * squashed if TANH else tl.full((1, 1, 1), 1.0, squashed.dtype)


@triton.jit
def _softmax(raw: tl.tensor, D: tl.constexpr) -> tl.tensor:
    raw = tl.where(column_index(raw.shape[2]) < D, raw, -float("inf"))
    powers = tl.exp(raw - tl.max(raw, 2)[:, :, None])
    return tl.where(row_index(raw.shape[1]) < D, powers / across(powers), 0.0)


@triton.jit
def _factors(p: tl.tensor) -> tuple:
    return tl.split(tl.reshape(p, (p.shape[0], p.shape[1], p.shape[2] // 2, 2)))


@triton.jit
def _inverse(m: tl.tensor, D: tl.constexpr) -> tl.tensor:
    """Gauss-Jordan in place. The pivots of I - K are at least 1."""
    s = row_index(m.shape[1])
    c = column_index(m.shape[1])
    for k in range(D):
        row = row_of(m, k)
        row = tl.where(c == k, 1.0, row) / column_of(row, k)
        m = tl.where(s == k, row, tl.where(c == k, 0.0, m) - column_of(m, k) * row)
    return m


@triton.jit
def _pivoted_inverse(left: tl.tensor, D: tl.constexpr) -> tl.tensor:
    """Where K is unbounded the entries could grow, so rows are exchanged."""
    s = row_index(left.shape[1])
    right = eye_like(left) + tl.zeros_like(left)
    for k in range(D):
        best = tl.argmax(tl.where(s >= k, tl.abs(column_of(left, k)), -1.0), 1)[:, None, :]
        pivot_left = row_of(left, best)
        pivot_right = row_of(right, best)
        left = tl.where(s == best, row_of(left, k), left)
        right = tl.where(s == best, row_of(right, k), right)
        pivot = column_of(pivot_left, k)
        pivot_left = pivot_left / pivot
        pivot_right = pivot_right / pivot
        column = column_of(left, k)
        left = tl.where(s == k, pivot_left, left - column * pivot_left)
        right = tl.where(s == k, pivot_right, right - column * pivot_right)
    return right


@triton.jit
def _vectors(raw: tl.tensor, FAMILY: tl.constexpr, TANH: tl.constexpr) -> tuple:
    """The reflections' vectors as rows, their divisors, and the divisors' slope over the norm."""
    rows = raw if FAMILY == "raw_householder" else _squashed(raw, TANH)
    if FAMILY == "householder":
        rows += eye_like(raw)
    norm = sqrt(across(rows * rows))
    tiny = tl.full((), TINY_NORM, raw.dtype)
    if FAMILY == "raw_householder":
        divisor = norm + tiny
        flat = norm == 0
    else:
        flat = norm < tiny
        divisor = tl.where(flat, tiny, norm)
    return rows / divisor, divisor, tl.where(flat, 0.0, 1.0 / tl.where(flat, 1.0, norm))


@triton.jit
def _reflections(vectors: tl.tensor, D: tl.constexpr) -> tuple:
    """The product, and in column k the image 2 Q v_k under the product before it."""
    images = tl.zeros_like(vectors)
    q = images + eye_like(vectors)
    for k in range(D):
        v = row_of(vectors, k)
        image = 2.0 * across(q * v)
        q -= image * v
        images = tl.where(column_index(q.shape[2]) == k, image, images)
    return q, images


@triton.jit
def _reflections_backward(
    vectors: tl.tensor, q: tl.tensor, images: tl.tensor, grad: tl.tensor, D: tl.constexpr
) -> tl.tensor:
    grad_vectors = tl.zeros_like(q)
    for undone in range(D):
        k = D - 1 - undone
        v = row_of(vectors, k)
        image = column_of(images, k)
        q += image * v
        along = 2.0 * across(grad * v)
        grad_v = -down(grad * image + q * along)
        grad_vectors = tl.where(row_index(q.shape[1]) == k, grad_v, grad_vectors)
        grad -= along * v
    return grad_vectors


@triton.jit
def build(
    raw: tl.tensor,
    FAMILY: tl.constexpr,
    D: tl.constexpr,
    LIMIT: tl.constexpr,
    TANH: tl.constexpr = True,
) -> tuple:
    if FAMILY == "given":
        kept = raw
        built = raw
    elif FAMILY == "identity":
        kept = raw
        built = tl.full(raw.shape, 1.0, raw.dtype)
    elif FAMILY == "diagonal" or FAMILY == "full":
        kept = _squashed(raw, TANH)
        built = kept
    elif FAMILY == "attention":
        kept = _softmax(raw, D)
        built = eye_like(raw) - kept
    elif FAMILY == "low_rank":
        kept = _squashed(raw, TANH)
        left, right = _factors(kept)
        built = product_nt(left, right)
    elif FAMILY == "cayley":
        kept = _squashed(raw, TANH)
        u = clamp(kept, LIMIT) * 0.5
        built = 2.0 * _inverse(eye_like(raw) - u + transpose(u), D) - eye_like(raw)
    elif FAMILY == "attention_cayley":
        kept = _softmax(raw, D)
        built = 2.0 * _inverse(eye_like(raw) + 0.5 * (kept - transpose(kept)), D) - eye_like(raw)
    elif FAMILY == "raw_cayley":
        kept = raw
        built = 2.0 * _pivoted_inverse(eye_like(raw) + (raw - transpose(raw)), D) - eye_like(raw)
    elif FAMILY == "qr":
        built, kept = qr(raw, D)
    elif FAMILY == "matrix_exp":
        kept = raw
        built = matrix_exp(raw)
    else:
        vectors, _, _ = _vectors(raw, FAMILY, TANH)
        built, kept = _reflections(vectors, D)
    return built, kept


@triton.jit
def _cayley_backward(built: tl.tensor, grad: tl.tensor) -> tl.tensor:
    """The gradient of U, where K = U - Uᵀ."""
    twice_inverse = built + eye_like(built)
    grad_k = 0.5 * product_nt(product_tn(twice_inverse, grad), twice_inverse)
    return grad_k - transpose(grad_k)


@triton.jit
def build_backward(
    raw: tl.tensor,
    built: tl.tensor,
    kept: tl.tensor,
    grad: tl.tensor,
    FAMILY: tl.constexpr,
    D: tl.constexpr,
    LIMIT: tl.constexpr,
    TANH: tl.constexpr = True,
) -> tl.tensor:
    if FAMILY == "given":
        out = grad
    elif FAMILY == "identity":
        out = tl.zeros_like(grad)
    elif FAMILY == "diagonal" or FAMILY == "full":
        out = grad * _slope(kept, TANH)
    elif FAMILY == "attention":
        out = kept * (across(grad * kept) - grad)
    elif FAMILY == "low_rank":
        left, right = _factors(kept)
        both = tl.join(product(grad, right), product_tn(grad, left))
        out = tl.reshape(both, kept.shape) * _slope(kept, TANH)
    elif FAMILY == "cayley":
        passed = tl.where(clamp(kept, LIMIT) == kept, _cayley_backward(built, grad), 0.0)
        out = 0.5 * passed * _slope(kept, TANH)
    elif FAMILY == "attention_cayley":
        grad_attention = 0.5 * _cayley_backward(built, grad)
        out = kept * (across(grad_attention * kept) - grad_attention)
    elif FAMILY == "raw_cayley":
        out = -_cayley_backward(built, grad)
    elif FAMILY == "qr":
        out = qr_backward(built, kept, grad, D)
    elif FAMILY == "matrix_exp":
        out = matrix_exp_backward(raw, grad)
    else:
        vectors, divisor, slope = _vectors(raw, FAMILY, TANH)
        grad_vectors = _reflections_backward(vectors, built, kept, grad, D)
        out = grad_vectors / divisor - across(grad_vectors * vectors) * slope * vectors
        if FAMILY != "raw_householder":
            out *= _slope(_squashed(raw, TANH), TANH)
    return out
