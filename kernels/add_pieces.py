"""Adds up the parts into which `aggregate` cut its long rows, in a fixed order."""

import triton
import triton.language as tl


@triton.jit(do_not_specialize=["start_ptr"])
def add_pieces(
    start_ptr: tl.tensor,
    parts_ptr: tl.tensor,  # [pieces, PART]: CHANNELS of state, then any raw values
    heads_ptr: tl.tensor,
    out_ptr: tl.tensor,  # None where the walk sums no state
    grad_raw_ptr: tl.tensor,  # None where it sums no raw values
    CHANNELS: tl.constexpr,
    PART: tl.constexpr,
    NEAR: tl.constexpr,  # where this walk's half starts in a node's raw values
    SEGMENT: tl.constexpr,
    BATCH: tl.constexpr,
    SPAN: tl.constexpr,
) -> None:
    head = tl.program_id(0)
    row = tl.load(heads_ptr + head).to(tl.int64)
    if row < 0:
        return
    end = (tl.load(start_ptr + row + 1) + SEGMENT - 1) // SEGMENT
    for first_column in range(0, PART, SPAN):
        column = first_column + tl.arange(0, SPAN)
        wanted = column < PART
        if out_ptr is None:
            wanted &= column >= CHANNELS
        if grad_raw_ptr is None:
            wanted &= column < CHANNELS
        sums = tl.zeros((BATCH, SPAN), parts_ptr.dtype.element_ty)
        first = head - 1
        while first < end:
            part = first + tl.arange(0, BATCH)[:, None]
            at = part.to(tl.int64) * PART + column[None, :]
            sums += tl.load(parts_ptr + at, (part < end) & wanted[None, :], other=0.0)
            first += BATCH
        total = tl.sum(sums, 0)
        if out_ptr is not None:
            tl.store(out_ptr + row * CHANNELS + column, total, column < CHANNELS)
        if grad_raw_ptr is not None:
            raw_at = row * (2 * (PART - CHANNELS)) + NEAR + column - CHANNELS
            tl.store(grad_raw_ptr + raw_at, total, wanted & (column >= CHANNELS))
