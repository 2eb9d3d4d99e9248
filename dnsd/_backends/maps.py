"""The map families in plain torch: raw values [E, width] to maps [E, d, d], or diagonals [E, d]."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from .interface import Maps

TINY_NORM = 1e-8


def _eye(like: Tensor, d: int) -> Tensor:
    return torch.eye(d, dtype=like.dtype, device=like.device)


def _square(raw: Tensor, d: int) -> Tensor:
    return raw.unflatten(1, (d, d))


def _triangle(values: Tensor, d: int, upper: bool) -> Tensor:
    """Fills a strict triangle by rows."""
    indices = torch.triu_indices if upper else torch.tril_indices
    rows, columns = indices(d, d, 1 if upper else -1, device=values.device)
    flat = values.new_zeros(values.shape[0], d * d).index_copy(1, rows * d + columns, values)
    return _square(flat, d)


def _cayley_transform(skew: Tensor) -> Tensor:
    """(I - K)⁻¹ (I + K). I - K is never singular, so the solver's check is not needed."""
    eye = _eye(skew, skew.shape[-1])
    return torch.linalg.solve_ex(eye - skew, eye + skew).result


def _reflections(vectors: Tensor) -> Tensor:
    """H(v_0) … H(v_{d-1}) for the rows v_k, with H(v) = I - 2 v vᵀ."""
    product = _eye(vectors, vectors.shape[-1]).expand_as(vectors)
    for row in vectors.unbind(1):
        v = row.unsqueeze(1)
        product = product - 2 * (product * v).sum(2, keepdim=True) * v
    return product


def _row_norms(rows: Tensor) -> Tensor:
    return torch.linalg.vector_norm(rows, dim=2, keepdim=True)


def given(raw: Tensor, d: int, maps: Maps) -> Tensor:
    """The values are the map itself, or its diagonal."""
    return raw if raw.shape[1] == d else _square(raw, d)


def diagonal(raw: Tensor, d: int, maps: Maps) -> Tensor:
    return raw.tanh()


def full(raw: Tensor, d: int, maps: Maps) -> Tensor:
    return _square(raw.tanh(), d)


def attention(raw: Tensor, d: int, maps: Maps) -> Tensor:
    return _eye(raw, d) - _square(raw, d).softmax(2)


def low_rank(raw: Tensor, d: int, maps: Maps) -> Tensor:
    left, right = raw.tanh().unflatten(1, (d, 2, raw.shape[1] // (2 * d))).unbind(2)
    return left @ right.mT


def cayley(raw: Tensor, d: int, maps: Maps) -> Tensor:
    upper = _triangle(raw.tanh().clamp(-maps.limit, maps.limit), d, upper=True)
    return _cayley_transform((upper - upper.mT) / 2)


def attention_cayley(raw: Tensor, d: int, maps: Maps) -> Tensor:
    square = attention(raw, d, maps)
    return _cayley_transform((square - square.mT) / 2)


def raw_cayley(raw: Tensor, d: int, maps: Maps) -> Tensor:
    square = _square(raw, d)
    return _cayley_transform(square.mT - square)


def householder(raw: Tensor, d: int, maps: Maps) -> Tensor:
    columns = (_triangle(raw.tanh(), d, upper=False) + _eye(raw, d)).mT
    return _reflections(columns / _row_norms(columns))


def row_householder(raw: Tensor, d: int, maps: Maps) -> Tensor:
    rows = _square(raw.tanh(), d)
    return _reflections(rows / _row_norms(rows).clamp(min=TINY_NORM))


def raw_householder(raw: Tensor, d: int, maps: Maps) -> Tensor:
    rows = _square(raw, d)
    return _reflections(rows / (_row_norms(rows) + TINY_NORM))


def qr(raw: Tensor, d: int, maps: Maps) -> Tensor:
    return torch.linalg.qr(_square(raw, d) + 1e-6 * _eye(raw, d)).Q


def matrix_exp(raw: Tensor, d: int, maps: Maps) -> Tensor:
    square = _square(raw, d)
    return torch.linalg.matrix_exp((square - square.mT).contiguous())


class Family(NamedTuple):
    build: Callable[[Tensor, int, Maps], Tensor]
    width: Callable[[int], int]  # of d; for "low_rank", at rank 1


def _linear(d: int) -> int:
    return d


def _quadratic(d: int) -> int:
    return d * d


def _triangular(d: int) -> int:
    return d * (d - 1) // 2


FAMILIES = {
    "given": Family(given, _quadratic),
    "diagonal": Family(diagonal, _linear),
    "full": Family(full, _quadratic),
    "attention": Family(attention, _quadratic),
    "low_rank": Family(low_rank, lambda d: 2 * d),
    "cayley": Family(cayley, _triangular),
    "attention_cayley": Family(attention_cayley, _quadratic),
    "raw_cayley": Family(raw_cayley, _quadratic),
    "householder": Family(householder, _triangular),
    "row_householder": Family(row_householder, _quadratic),
    "raw_householder": Family(raw_householder, _quadratic),
    "qr": Family(qr, _quadratic),
    "matrix_exp": Family(matrix_exp, _quadratic),
}
ORTHOGONAL = tuple(name for name in FAMILIES if name.endswith(("cayley", "householder")))
STREAMED = ("qr", "matrix_exp")
# Those that the kernels build. Their positions here are their numbers in csrc/problem.h.
FUSED = tuple(name for name in FAMILIES if name not in STREAMED)


def check_width(maps: Maps, d: int, width: int) -> None:
    wanted, width = FAMILIES[maps.family].width(d), width - maps.gated
    ranked = maps.family == "low_rank"
    fits = width > 0 and width % wanted == 0 if ranked else width == wanted
    if not fits and not (maps.family == "given" and width == d):
        needed = f"a multiple of {wanted}" if ranked else wanted
        raise ValueError(
            f"{maps.family} maps with d={d} need raw values of width {needed}, not {width}"
        )


def build(raw: Tensor, d: int, maps: Maps) -> Tensor:
    return FAMILIES[maps.family].build(raw[:, :-1] if maps.gated else raw, d, maps)


def build_square(raw: Tensor, d: int, maps: Maps) -> Tensor:
    built = build(raw, d, maps)
    return torch.diag_embed(built) if built.dim() == 2 else built


def gate(raw_a: Tensor, raw_b: Tensor) -> Tensor:
    """The factor on each edge of gated maps, [E]."""
    return (raw_a[:, -1].sigmoid() * raw_b[:, -1].sigmoid()).square()
