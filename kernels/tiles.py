"""Maths on tiles [batch, rows, columns]: one small matrix for each edge or node of a batch.

Sides are padded with zeros to powers of two. The matrices are too small for `tl.dot`.
"""

import triton
import triton.language as tl

# A product of larger tiles is made a term at a time. All its terms at once would pass through
# shared memory, of which an MI250X has 64 KiB.
MOST_TERMS = tl.constexpr(2**13)


@triton.jit
def _by_terms(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    total = column_of(a, 0) * row_of(b, 0)
    for k in range(1, a.shape[2]):
        total += column_of(a, k) * row_of(b, k)
    return total


@triton.jit
def product_tn(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    """aᵀ b, from which the other two products are made.

    Triton spreads a tile's last axes over the lanes. So the axis that is summed is put first, where
    it stays within a thread: moving the factors costs far less than a sum across lanes.
    """
    if a.shape[1] * a.shape[2] * b.shape[2] > MOST_TERMS:
        total = _by_terms(transpose(a), b)
    else:
        a_by_row = tl.permute(a, (1, 0, 2))
        b_by_row = tl.permute(b, (1, 0, 2))
        total = tl.sum(a_by_row[:, :, :, None] * b_by_row[:, :, None, :], 0)
    return total


@triton.jit
def product(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    """a b"""
    return product_tn(transpose(a), b)


@triton.jit
def product_nt(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    """a bᵀ"""
    return product_tn(transpose(a), transpose(b))


@triton.jit
def times(m: tl.tensor, x: tl.tensor) -> tl.tensor:
    return m * x if m.shape[2] == 1 else product(m, x)


@triton.jit
def transposed_times(m: tl.tensor, x: tl.tensor) -> tl.tensor:
    return m * x if m.shape[2] == 1 else product_tn(m, x)


@triton.jit
def outer_like(m: tl.tensor, grad: tl.tensor, x: tl.tensor) -> tl.tensor:
    """The gradient of m in times(m, x)."""
    return across(grad * x) if m.shape[2] == 1 else product_nt(grad, x)


@triton.jit
def transpose(a: tl.tensor) -> tl.tensor:
    return tl.permute(a, (0, 2, 1))


@triton.jit
def across(a: tl.tensor) -> tl.tensor:
    """The sum of each row, [batch, rows, 1]."""
    return tl.sum(a, 2)[:, :, None]


@triton.jit
def down(a: tl.tensor) -> tl.tensor:
    """The sum of each column, [batch, 1, columns]."""
    return tl.sum(a, 1)[:, None, :]


@triton.jit
def over_batch(a: tl.tensor) -> tl.tensor:
    return tl.sum(a, 0)[None, :, :]


@triton.jit
def batch_index(SIZE: tl.constexpr) -> tl.tensor:
    return tl.arange(0, SIZE)[:, None, None]


@triton.jit
def row_index(SIZE: tl.constexpr) -> tl.tensor:
    return tl.arange(0, SIZE)[None, :, None]


@triton.jit
def column_index(SIZE: tl.constexpr) -> tl.tensor:
    return tl.arange(0, SIZE)[None, None, :]


@triton.jit
def eye_like(like: tl.tensor) -> tl.tensor:
    return (row_index(like.shape[1]) == column_index(like.shape[1])).to(like.dtype)


@triton.jit
def row_of(a: tl.tensor, k: tl.tensor) -> tl.tensor:
    return down(tl.where(row_index(a.shape[1]) == k, a, 0.0))


@triton.jit
def column_of(a: tl.tensor, k: tl.tensor) -> tl.tensor:
    return across(tl.where(column_index(a.shape[2]) == k, a, 0.0))


@triton.jit
def square_places(SIZE: tl.constexpr, PADDED: tl.constexpr) -> tuple:
    rows = row_index(PADDED)
    columns = column_index(PADDED)
    return rows * SIZE + columns, (rows < SIZE) & (columns < SIZE)


@triton.jit
def read(pointers: tl.tensor, mask: tl.tensor) -> tl.tensor:
    """Loads in the type in which sums are made: float64 as it is, and the rest as float32."""
    values = tl.load(pointers, mask, other=0.0)
    if values.dtype != tl.float64:
        values = values.to(tl.float32)
    return values


@triton.jit
def add_to(pointers: tl.tensor, values: tl.tensor, mask: tl.tensor) -> None:
    """Adds to memory that no other program touches. Its own threads take turns."""
    total = tl.load(pointers, mask, other=0.0) + values
    tl.debug_barrier()
    tl.store(pointers, total, mask)
    tl.debug_barrier()


@triton.jit
def clamp(x: tl.tensor, LIMIT: tl.constexpr) -> tl.tensor:
    """Passes NaN on."""
    limit = tl.full((), LIMIT, x.dtype)
    return tl.where(x > limit, limit, tl.where(x < -limit, -limit, x))


@triton.jit
def tanh(x: tl.tensor) -> tl.tensor:
    """The method of csrc/cpu/elementary.h: e^(2x) = power e^(2r), and tanh r = p / q."""
    if x.dtype == tl.float64:
        x = clamp(x, 20.0)
        shifted = x * 2.8853900817779268 + 6755399441056767.0
        power = (shifted.to(tl.int64, bitcast=True) << 52).to(tl.float64, bitcast=True)
        r = x - (shifted - 6755399441056767.0) * 0.34657359027997264
        s = r * r
        p = r * (((s + 378.0) * s + 17325.0) * s + 135135.0)
        q = ((28.0 * s + 3150.0) * s + 62370.0) * s + 135135.0
    else:
        x = clamp(x, 10.0)
        shifted = x * 2.8853900817779268 + 12583039.0
        power = (shifted.to(tl.int32, bitcast=True) << 23).to(tl.float32, bitcast=True)
        r = x - (shifted - 12583039.0) * 0.34657359027997264
        s = r * r
        p = r * (s + 15.0)
        q = 6.0 * s + 15.0
    below = power - 1.0
    above = power + 1.0
    top = below * q + above * p
    bottom = above * q + below * p
    # A GPU's quick division need not give exactly 1 for equal numbers.
    return tl.where(tl.abs(top) >= bottom, tl.where(x < 0, -1.0, 1.0), top / bottom)


@triton.jit
def elu(x: tl.tensor) -> tl.tensor:
    """e^x - 1 by way of tanh, which keeps its digits near zero."""
    half = tanh(0.5 * tl.where(x > 0, 0.0, x))
    return tl.where(x > 0, x, 2.0 * half / (1.0 - half))


@triton.jit
def sigmoid(x: tl.tensor) -> tl.tensor:
    return 1.0 / (1.0 + tl.exp(-x))


@triton.jit
def sqrt(x: tl.tensor) -> tl.tensor:
    """Correctly rounded."""
    return tl.sqrt(x) if x.dtype == tl.float64 else tl.sqrt_rn(x)
