"""How a walk's edges are shared among programs.

A row's own task stops at the second multiple of SEGMENT among its edges. The rest of a longer row
is cut at those multiples, and each piece is a task. All parts of such a row are summed aside, and
`add_pieces` then adds them in order. So there are no atomics, and the host never needs to know the
degrees.
"""

import triton
import triton.language as tl


@triton.jit
def _row_of_edge(start_ptr: tl.tensor, rows: tl.tensor, edge: tl.tensor) -> tl.tensor:
    low = rows * 0
    high = rows - 1
    while low < high:
        middle = low + (high - low + 1) // 2
        reached = tl.load(start_ptr + middle) <= edge
        low = tl.where(reached, middle, low)
        high = tl.where(reached, high, middle - 1)
    return low


@triton.jit
def find_task(
    task: tl.tensor,
    start_ptr: tl.tensor,
    heads_ptr: tl.tensor,
    rows: tl.tensor,
    pieces: tl.tensor,
    SEGMENT: tl.constexpr,
) -> tuple:
    """Whether there is work, its row, the span of its edges, and the part that takes its sums, or
    -1 if the row does. The pieces have the numbers below 0, and the rows those from 0 on."""
    is_piece = task < 0
    works = task < rows
    piece = tl.minimum(task, 0) + pieces
    row = tl.minimum(task, rows - 1)
    if is_piece:
        row = _row_of_edge(start_ptr, rows, piece * SEGMENT)
    begin = tl.load(start_ptr + row)
    row_end = tl.load(start_ptr + row + 1)
    second_part = begin // SEGMENT + 2
    part = second_part - 1
    if is_piece:
        tl.store(heads_ptr + piece, tl.where(piece == second_part, row, -1))
        works = piece >= second_part
        part = piece
        begin = piece * SEGMENT
    end = tl.minimum(row_end, (part + 1) * SEGMENT)
    return works, row, begin, end, tl.where(row_end > second_part * SEGMENT, part, -1)
