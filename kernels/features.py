"""Edge features' term in a map's raw values, on tiles [batch, features, rows, columns]."""

import triton
import triton.language as tl

from .tiles import read


@triton.jit
def _features(KP: tl.constexpr) -> tl.tensor:
    return tl.arange(0, KP)[None, :, None, None]


@triton.jit
def places(row: tl.tensor, wanted: tl.tensor, K: tl.constexpr, KP: tl.constexpr) -> tuple:
    """Where the K numbers of each of those rows lie in an array [rows, K], and which are there."""
    return row[:, None, :, :] * K + _features(KP), wanted[:, None, :, :] & (_features(KP) < K)


@triton.jit
def read_rows(
    array_ptr: tl.tensor, row: tl.tensor, wanted: tl.tensor, K: tl.constexpr, KP: tl.constexpr
) -> tl.tensor:
    at, there = places(row, wanted, K, KP)
    return read(array_ptr + at, there)


@triton.jit
def store_rows(
    array_ptr: tl.tensor, values: tl.tensor, row: tl.tensor, wanted: tl.tensor, K: tl.constexpr
) -> None:
    at, there = places(row, wanted, K, values.shape[1])
    tl.store(array_ptr + at, values, there)


@triton.jit
def term(attr: tl.tensor, linear: tl.tensor) -> tl.tensor:
    return tl.sum(attr * linear, 1)


@triton.jit
def attr_backward(by_raw: tl.tensor, linear: tl.tensor) -> tl.tensor:
    return tl.sum(tl.sum(by_raw[:, None, :, :] * linear, 3), 2)[:, :, None, None]


@triton.jit
def linear_backward(by_raw: tl.tensor, attr: tl.tensor) -> tl.tensor:
    return tl.sum(by_raw[:, None, :, :] * attr, 0)[None, :, :, :]
