"""D^(-1/2) without I, in float64, by the rotations of csrc/jacobi.h."""

import triton
import triton.language as tl

from .tiles import (
    across,
    batch_index,
    column_index,
    column_of,
    down,
    eye_like,
    product,
    product_nt,
    product_tn,
    read,
    row_index,
    row_of,
    square_places,
    transpose,
)

SETTLED = tl.constexpr(1e-18)  # beside the diagonal, a smaller entry counts as zero


@triton.jit
def _turn(
    m: tl.tensor, p: tl.tensor, q: tl.tensor, cosine: tl.tensor, sine: tl.tensor
) -> tl.tensor:
    """Rotates two rows."""
    s = row_index(m.shape[1])
    first = row_of(m, p)
    second = row_of(m, q)
    m = tl.where(s == p, cosine * first - sine * second, m)
    return tl.where(s == q, sine * first + cosine * second, m)


@triton.jit
def _diagonalise(m: tl.tensor, D: tl.constexpr, ROUNDS: tl.constexpr) -> tuple:
    """The eigenvalues as a column, and the eigenvectors in rows."""
    s = row_index(m.shape[1])
    c = column_index(m.shape[1])
    trace = down(across(tl.where(s == c, tl.abs(m), 0.0)))
    slack = tl.where(trace > 0, trace, 1.0)
    vectors = tl.zeros_like(m) + eye_like(m)
    for _ in range(ROUNDS):
        for p in range(D - 1):
            for q in range(p + 1, D):
                pp = column_of(row_of(m, p), p)
                qq = column_of(row_of(m, q), q)
                size = pp + qq + slack
                off = column_of(row_of(m, p), q) / size
                gap = (qq - pp) / (2.0 * size)
                reach = tl.sqrt(gap * gap + off * off)
                is_settled = tl.abs(off) < SETTLED
                divisor = tl.where(is_settled, 1.0, tl.where(gap < 0, gap - reach, gap + reach))
                tangent = tl.where(is_settled, 0.0, off / divisor)
                cosine = 1.0 / tl.sqrt(1.0 + tangent * tangent)
                sine = tangent * cosine
                vectors = _turn(vectors, p, q, cosine, sine)
                m = _turn(transpose(_turn(m, p, q, cosine, sine)), p, q, cosine, sine)
                m = tl.where(((s == p) & (c == q)) | ((s == q) & (c == p)), 0.0, m)
    return across(tl.where(s == c, m, 0.0)), vectors


@triton.jit
def _symmetric(array_ptr: tl.tensor, at: tl.tensor, live: tl.tensor) -> tl.tensor:
    m = read(array_ptr + at, live)
    return 0.5 * (m + transpose(m))


@triton.jit(do_not_specialize=["nodes"])
def bare_root(
    degree_ptr: tl.tensor,
    grad_ptr: tl.tensor,  # None in the forward pass
    out_ptr: tl.tensor,
    nodes: tl.tensor,
    CUT: tl.constexpr,
    FLOOR: tl.constexpr,
    ROUNDS: tl.constexpr,
    D: tl.constexpr,
    DP: tl.constexpr,
    BATCH: tl.constexpr,
) -> None:
    place, inside = square_places(D, DP)
    floor = tl.full((), FLOOR, tl.float64)
    first = tl.program_id(0).to(tl.int64) * BATCH
    while first < nodes:
        node = first + batch_index(BATCH)
        first += tl.num_programs(0) * BATCH
        at = node * (D * D) + place
        live = (node < nodes) & inside
        values, vectors = _diagonalise(_symmetric(degree_ptr, at, live), D, ROUNDS)
        if FLOOR > 0:
            is_low = values < floor
            inverses = 1.0 / tl.sqrt(tl.where(is_low, floor, values))
        else:
            is_low = values <= CUT * tl.maximum(tl.max(values, 1)[:, None, :], 0.0)
            inverses = tl.where(is_low, 0.0, 1.0 / tl.sqrt(tl.where(is_low, 1.0, values)))

        if grad_ptr is None:
            out = product_tn(vectors, inverses * vectors)
        else:  # the divided differences of dnsd/_backends/reference_stages.py
            lows = is_low.to(tl.int32) + transpose(is_low.to(tl.int32))
            high = tl.maximum(values, transpose(values))
            gap = tl.where(lows == 1, tl.abs(values - transpose(values)), 1.0)
            both = inverses * transpose(inverses)
            either = tl.where(lows == 2, 1.0, inverses + transpose(inverses))
            of_kept = -both * (both / either)
            of_mixed = (of_kept * (high - floor) if FLOOR > 0 else either) / gap
            slopes = tl.where(lows == 0, of_kept, tl.where(lows == 1, of_mixed, 0.0))
            turned = product_nt(product(vectors, _symmetric(grad_ptr, at, live)), vectors)
            out = product(product_tn(vectors, slopes * turned), vectors)
        tl.store(out_ptr + at, out, live)
