"""What a polynomial does on the nodes between two of its sums over the edges."""

import triton
import triton.language as tl

from .tiles import batch_index, column_index, read, row_index, square_places, times


@triton.jit
def _blocks(
    array_ptr: tl.tensor,
    node: tl.tensor,
    live: tl.tensor,
    SIZE: tl.constexpr,  # a node has one number, a diagonal or a matrix
    D: tl.constexpr,
    DP: tl.constexpr,
) -> tl.tensor:
    if SIZE > D:
        place, inside = square_places(D, DP)
    else:
        place = row_index(DP) % SIZE
        inside = row_index(DP) < D
    return read(array_ptr + node * SIZE + place, live & inside)


@triton.jit(do_not_specialize=["step_ptr", "nodes"])
def next_term(
    step_ptr: tl.tensor,  # a, b and c
    degree_ptr: tl.tensor,
    root_ptr: tl.tensor,
    term_ptr: tl.tensor,
    earlier_ptr: tl.tensor,
    cross_ptr: tl.tensor,
    following_ptr: tl.tensor,  # (a L + b) term - c earlier
    scaled_ptr: tl.tensor,  # S times that
    nodes: tl.tensor,
    SIGN: tl.constexpr,
    DEGREE: tl.constexpr,
    ROOT: tl.constexpr,
    D: tl.constexpr,
    F: tl.constexpr,
    DP: tl.constexpr,
    FP: tl.constexpr,
    BATCH: tl.constexpr,
) -> None:
    a = tl.load(step_ptr)
    b = tl.load(step_ptr + 1)
    c = tl.load(step_ptr + 2)
    first = tl.program_id(0).to(tl.int64) * BATCH
    while first < nodes:
        node = first + batch_index(BATCH)
        first += tl.num_programs(0) * BATCH
        live = node < nodes
        at = node * (D * F) + row_index(DP) * F + column_index(FP)
        inside = live & (row_index(DP) < D) & (column_index(FP) < F)
        root = _blocks(root_ptr, node, live, ROOT, D, DP)
        term = read(term_ptr + at, inside)
        inner = times(_blocks(degree_ptr, node, live, DEGREE, D, DP), times(root, term))
        inner -= SIGN * read(cross_ptr + at, inside)
        following = a * times(root, inner) + b * term - c * read(earlier_ptr + at, inside)
        tl.store(following_ptr + at, following, inside)
        tl.store(scaled_ptr + at, times(root, following), inside)
