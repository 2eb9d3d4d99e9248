"""The `qr` and `matrix_exp` families on tiles, by the methods of csrc/costly_maps.h."""

import triton
import triton.language as tl

from .tiles import (
    across,
    column_index,
    column_of,
    down,
    eye_like,
    product,
    product_tn,
    row_index,
    row_of,
    sqrt,
    transpose,
)


@triton.jit
def _scale_for_squares(size: tl.tensor) -> tl.tensor:
    """A power of two that keeps the squares of numbers of that size from overflowing. It is 1 for
    all but huge ones."""
    HUGE: tl.constexpr = 2.0**400 if size.dtype == tl.float64 else 2.0**40
    SCALE: tl.constexpr = 2.0**-700 if size.dtype == tl.float64 else 2.0**-80
    is_huge = size > tl.full((), HUGE, size.dtype)
    return tl.where(is_huge, tl.full((), SCALE, size.dtype), tl.full((), 1.0, size.dtype))


@triton.jit
def qr(raw: tl.tensor, D: tl.constexpr) -> tuple:
    """Q and R of raw + 1e-6 I, with the signs of LAPACK's geqrf. That leaves a column alone where
    it is zero below the diagonal, and so always the last."""
    s = row_index(raw.shape[1])
    r = raw + tl.full((), 1e-6, raw.dtype) * eye_like(raw)
    turned = tl.zeros_like(raw) + eye_like(raw)  # Qᵀ
    for k in range(D - 1):
        column = tl.where(s >= k, column_of(r, k), 0.0)
        top = row_of(column, k)
        below = down(tl.where(s > k, tl.abs(column), 0.0))
        is_done = below == 0
        scale = _scale_for_squares(below + tl.abs(top))
        norm = sqrt(down((scale * column) * (scale * column))) / scale
        pivot = tl.where(is_done, 1.0, tl.where(top < 0, norm, -norm))
        v = tl.where(s == k, 1.0, column / tl.where(is_done, 1.0, top - pivot))
        strength = tl.where(is_done, 0.0, (pivot - top) / pivot)
        r -= strength * v * down(v * r)
        turned -= strength * v * down(v * turned)
    return transpose(turned), r


@triton.jit
def qr_backward(q: tl.tensor, r: tl.tensor, grad: tl.tensor, D: tl.constexpr) -> tl.tensor:
    """Q L R⁻ᵀ, where L is the strict lower triangle of Qᵀ G - Gᵀ Q."""
    c = column_index(q.shape[2])
    inner = product_tn(q, grad)
    lower = tl.where(row_index(q.shape[1]) > c, inner - transpose(inner), 0.0)
    for done in range(D - 1):
        k = D - 2 - done
        row = row_of(r, k)
        rest = column_of(lower, k) - across(tl.where(c > k, lower * row, 0.0))
        lower = tl.where(c == k, rest / column_of(row, k), lower)
    return product(q, lower)


@triton.jit
def _halved(raw: tl.tensor) -> tuple:
    """K / 2^n with a norm of at most 1/2, and 2^-n. Each edge has its own n."""
    skew = raw - transpose(raw)
    squared = 0.5 * down(across(skew * skew))  # eigenvalues come in pairs
    squared = tl.where(squared < float("inf"), squared, 0.0)
    scale = tl.zeros_like(squared) + 1.0
    while tl.max(squared) > 0.25:
        scale = tl.where(squared > 0.25, 0.5 * scale, scale)
        squared = tl.where(squared > 0.25, 0.25 * squared, squared)
    return skew * scale, scale


@triton.jit
def matrix_exp(raw: tl.tensor) -> tl.tensor:
    """Taylor's series, squared n times. Its next term is below rounding."""
    TERMS: tl.constexpr = 14 if raw.dtype == tl.float64 else 8
    skew, scale = _halved(raw)
    power = eye_like(raw) + skew / TERMS
    for done in range(1, TERMS):
        power = eye_like(raw) - product_tn(skew, power) / (TERMS - done)
    while tl.min(scale) < 1:
        power = tl.where(scale < 1, product(power, power), power)
        scale *= 2.0
    return power


@triton.jit
def matrix_exp_backward(raw: tl.tensor, grad: tl.tensor) -> tl.tensor:
    """K's gradient is the derivative of the exponential at Kᵀ along G. The same steps carry it."""
    TERMS: tl.constexpr = 14 if raw.dtype == tl.float64 else 8
    skew, scale = _halved(raw)
    grad *= scale
    power = eye_like(raw) - skew / TERMS
    slope = grad / TERMS
    for done in range(1, TERMS):
        slope = (product(grad, power) + product_tn(skew, slope)) / (TERMS - done)
        power = eye_like(raw) + product_tn(skew, power) / (TERMS - done)
    while tl.min(scale) < 1:
        slope = tl.where(scale < 1, product(slope, power) + product(power, slope), slope)
        power = tl.where(scale < 1, product(power, power), power)
        scale *= 2.0
    return slope - transpose(slope)
