"""The softmax over each receiver's edges, on tiles [edges, heads]. A program takes whole rows, and
reads the scores again for each of its sums."""

import triton
import triton.language as tl

from .tiles import read


@triton.jit
def _scores(
    own: tl.tensor,
    other_ptr: tl.tensor,
    edge_ptr: tl.tensor,
    sender_ptr: tl.tensor,
    edge_score_ptr: tl.tensor,
    begin: tl.tensor,
    end: tl.tensor,
    SLOPE: tl.constexpr,
    HEADS: tl.constexpr,
    BATCH: tl.constexpr,
) -> tuple:
    """A batch's activated scores, which sums were positive, their places, and which are there."""
    position = begin + tl.arange(0, BATCH)[:, None]
    head = tl.arange(0, own.shape[1])[None, :]
    live = (position < end) & (head < HEADS)
    far = tl.load(other_ptr + position, position < end, other=0).to(tl.int64)
    at = tl.load(edge_ptr + position, position < end, other=0).to(tl.int64) * HEADS + head
    sums = own + read(sender_ptr + far * HEADS + head, live)
    if edge_score_ptr is not None:
        sums += read(edge_score_ptr + at, live)
    scores = tl.where(sums > 0, sums, SLOPE * sums)
    return tl.where(live, scores, -float("inf")), sums > 0, at, live


@triton.jit
def _softmax_of_row(
    own: tl.tensor,
    other_ptr: tl.tensor,
    edge_ptr: tl.tensor,
    sender_ptr: tl.tensor,
    edge_score_ptr: tl.tensor,
    grad_ptr: tl.tensor,
    out_ptr: tl.tensor,
    begin: tl.tensor,
    end: tl.tensor,
    SLOPE: tl.constexpr,
    HEADS: tl.constexpr,
    BATCH: tl.constexpr,
) -> tl.tensor:
    """Writes the edges' weights or their scores' gradients, and returns the sum of those."""
    top = tl.full(own.shape, -float("inf"), own.dtype)
    first = begin
    while first < end:
        scores, _, _, _ = _scores(
            own, other_ptr, edge_ptr, sender_ptr, edge_score_ptr, first, end, SLOPE, HEADS, BATCH
        )
        top = tl.maximum(top, tl.max(scores, 0)[None, :])
        first += BATCH
    top = tl.where(tl.arange(0, own.shape[1])[None, :] < HEADS, top, 0.0)

    total = tl.zeros_like(own)
    along = tl.zeros_like(own)
    first = begin
    while first < end:
        scores, _, at, live = _scores(
            own, other_ptr, edge_ptr, sender_ptr, edge_score_ptr, first, end, SLOPE, HEADS, BATCH
        )
        powers = tl.exp(scores - top)
        total += tl.sum(powers, 0)[None, :]
        if grad_ptr is not None:
            along += tl.sum(powers * read(grad_ptr + at, live), 0)[None, :]
        first += BATCH
    total = tl.where(total == 0, 1.0, total)

    written = tl.zeros_like(own)
    first = begin
    while first < end:
        scores, is_positive, at, live = _scores(
            own, other_ptr, edge_ptr, sender_ptr, edge_score_ptr, first, end, SLOPE, HEADS, BATCH
        )
        out = tl.exp(scores - top) / total
        if grad_ptr is not None:
            out *= read(grad_ptr + at, live) - along / total
            out = tl.where(is_positive, out, SLOPE * out)
        tl.store(out_ptr + at, out, live)
        written += tl.sum(tl.where(live, out, 0.0), 0)[None, :]
        first += BATCH
    return written


@triton.jit(do_not_specialize=["start_ptr", "other_ptr", "edge_ptr", "rows"])
def softmax(
    start_ptr: tl.tensor,
    other_ptr: tl.tensor,
    edge_ptr: tl.tensor,
    receiver_ptr: tl.tensor,
    sender_ptr: tl.tensor,
    edge_score_ptr: tl.tensor,
    grad_ptr: tl.tensor,  # None in the forward pass
    out_ptr: tl.tensor,  # the weights, or the gradient of the edges' scores, which "senders" reads
    sums_ptr: tl.tensor,  # the gradient of the rows' scores
    rows: tl.tensor,
    WALK: tl.constexpr,
    SLOPE: tl.constexpr,
    HEADS: tl.constexpr,
    HP: tl.constexpr,
    BATCH: tl.constexpr,
) -> None:
    head = tl.arange(0, HP)[None, :]
    row = tl.program_id(0).to(tl.int64)
    while row < rows:
        begin = tl.load(start_ptr + row)
        end = tl.load(start_ptr + row + 1)
        if WALK == "senders":
            total = tl.zeros((1, HP), out_ptr.dtype.element_ty)
            while begin < end:
                position = begin + tl.arange(0, BATCH)[:, None]
                edge = tl.load(edge_ptr + position, position < end, other=0).to(tl.int64)
                of_edges = read(out_ptr + edge * HEADS + head, (position < end) & (head < HEADS))
                total += tl.sum(of_edges, 0)[None, :]
                begin += BATCH
        else:
            own = read(receiver_ptr + row * HEADS + head, head < HEADS)
            total = _softmax_of_row(
                own,
                other_ptr,
                edge_ptr,
                sender_ptr,
                edge_score_ptr,
                grad_ptr,
                out_ptr,
                begin,
                end,
                SLOPE,
                HEADS,
                BATCH,
            )
        if WALK != "forward":
            tl.store(sums_ptr + row * HEADS + head, total, head < HEADS)
        row += tl.num_programs(0)
