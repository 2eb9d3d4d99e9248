"""The map families in plain torch: raw values [E, width] to maps [E, d, d], or diagonals [E, d]."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from .._checks import check_choice, check_flags
from .._elimination import solve

TINY_NORM = 1e-8


class Maps(NamedTuple):
    """How raw values become maps. A family's name stands for `Maps(name)` wherever one is taken.

    Attributes:
        family: one of those in docs/maps.md.
        limit: the `"cayley"` family clamps its parameters to this.
        gated: for orthogonal families. Each map has one more raw value, g, which comes last, and
            the edge is scaled by (sigmoid g_a · sigmoid g_b)².
    """

    family: str
    limit: float = 1.0
    gated: bool = False

    def width(self, num_stalks: int) -> int:
        """The raw values of one map, without g. `"low_rank"` takes this times its rank."""
        check_choice("the family", self.family, FAMILIES)
        return FAMILIES[self.family].width(num_stalks)

    def build(self, raw: Tensor, num_stalks: int, *, tanh: bool = True) -> Tensor:
        """From [n, width] to maps [n, d, d], or to diagonals [n, d] where the maps are diagonal.
        Without `tanh`, a family that starts with one takes the raw values as they are."""
        check_width(self, num_stalks, raw.shape[-1])
        family = FAMILIES[self.family]
        values = raw[:, :-1] if self.gated else raw
        return family.build(values.tanh() if tanh and family.has_tanh else values, num_stalks, self)

    def gate(self, raw_a: Tensor, raw_b: Tensor) -> Tensor:
        """The factor on each edge of gated maps, [n]."""
        return (raw_a[:, -1].sigmoid() * raw_b[:, -1].sigmoid()).square()

    def products(self, raw_a: Tensor, raw_b: Tensor, num_stalks: int) -> tuple[Tensor, Tensor]:
        """Aᵀ A and Aᵀ B. For orthogonal maps the first is exactly I, or the gate as a diagonal."""
        a, b = self.build(raw_a, num_stalks), self.build(raw_b, num_stalks)
        cross = a * b if a.dim() == 2 else a.mT @ b
        if self.gated:
            gate = self.gate(raw_a, raw_b)[:, None]
            return gate.expand(-1, num_stalks), (gate if a.dim() == 2 else gate[:, None]) * cross
        if a.dim() == 2:
            return a * a, cross
        if FAMILIES[self.family].orthogonal:
            return _eye(a, num_stalks).expand_as(a), cross
        return a.mT @ a, cross


GIVEN = Maps("given")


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
    """(I - K)⁻¹ (I + K)"""
    eye = _eye(skew, skew.shape[-1])
    return solve(eye - skew, eye + skew)


def _reflections(vectors: Tensor) -> Tensor:
    """H(v_0) … H(v_{d-1}) for the rows v_k, with H(v) = I - 2 v vᵀ."""
    product = _eye(vectors, vectors.shape[-1]).expand_as(vectors)
    for row in vectors.unbind(1):
        v = row.unsqueeze(1)
        product = product - 2 * (product * v).sum(2, keepdim=True) * v
    return product


def _row_norms(rows: Tensor) -> Tensor:
    return torch.linalg.vector_norm(rows, dim=2, keepdim=True)


def attention(raw: Tensor, d: int, maps: Maps) -> Tensor:
    """I minus the softmax of each row."""
    return _eye(raw, d) - _square(raw, d).softmax(2)


def low_rank(p: Tensor, d: int, maps: Maps) -> Tensor:
    """U Vᵀ, where U and V are the two halves of p."""
    left, right = p.unflatten(1, (d, 2, p.shape[1] // (2 * d))).unbind(2)
    return left @ right.mT


def cayley(p: Tensor, d: int, maps: Maps) -> Tensor:
    """The Cayley transform of the skew matrix whose upper triangle is p, clamped."""
    upper = _triangle(p.clamp(-maps.limit, maps.limit), d, upper=True)
    return _cayley_transform((upper - upper.mT) / 2)


def attention_cayley(raw: Tensor, d: int, maps: Maps) -> Tensor:
    """The Cayley transform of the skew part of `attention`."""
    square = attention(raw, d, maps)
    return _cayley_transform((square - square.mT) / 2)


def raw_cayley(raw: Tensor, d: int, maps: Maps) -> Tensor:
    """The Cayley transform of rawᵀ - raw."""
    square = _square(raw, d)
    return _cayley_transform(square.mT - square)


def householder(p: Tensor, d: int, maps: Maps) -> Tensor:
    """The reflections along the columns of I plus a strict lower triangle of p."""
    columns = (_triangle(p, d, upper=False) + _eye(p, d)).mT
    return _reflections(columns / _row_norms(columns))


def row_householder(p: Tensor, d: int, maps: Maps) -> Tensor:
    """The reflections along the rows of p."""
    rows = _square(p, d)
    return _reflections(rows / _row_norms(rows).clamp(min=TINY_NORM))


def raw_householder(raw: Tensor, d: int, maps: Maps) -> Tensor:
    """The reflections along the rows of raw."""
    rows = _square(raw, d)
    return _reflections(rows / (_row_norms(rows) + TINY_NORM))


def qr(raw: Tensor, d: int, maps: Maps) -> Tensor:
    """Q of the QR decomposition of raw, which is first moved a little off singular."""
    return torch.linalg.qr(_square(raw, d) + 1e-6 * _eye(raw, d)).Q


def matrix_exp(raw: Tensor, d: int, maps: Maps) -> Tensor:
    """The exponential of raw - rawᵀ."""
    square = _square(raw, d)
    return torch.linalg.matrix_exp((square - square.mT).contiguous())


def _squared(d: int) -> int:
    return d * d


def _triangular(d: int) -> int:
    return d * (d - 1) // 2


class Family(NamedTuple):
    build: Callable[[Tensor, int, Maps], Tensor]
    width: Callable[[int], int]  # how many raw values a map has, for each d
    orthogonal: bool = False
    singular: bool = False  # its maps never have full rank
    has_tanh: bool = False  # `build` takes p = tanh(raw)


# Given values are the map itself, or its diagonal.
FAMILIES = {
    "given": Family(lambda raw, d, _: raw if raw.shape[1] == d else _square(raw, d), _squared),
    "diagonal": Family(lambda p, d, _: p, lambda d: d, has_tanh=True),
    "full": Family(lambda p, d, _: _square(p, d), _squared, has_tanh=True),
    "attention": Family(attention, _squared, singular=True),
    "low_rank": Family(low_rank, lambda d: 2 * d, singular=True, has_tanh=True),
    "cayley": Family(cayley, _triangular, orthogonal=True, has_tanh=True),
    "attention_cayley": Family(attention_cayley, _squared, orthogonal=True),
    "raw_cayley": Family(raw_cayley, _squared, orthogonal=True),
    "householder": Family(householder, _triangular, orthogonal=True, has_tanh=True),
    "row_householder": Family(row_householder, _squared, orthogonal=True, has_tanh=True),
    "raw_householder": Family(raw_householder, _squared, orthogonal=True),
    "identity": Family(
        lambda raw, d, _: raw.new_ones(raw.shape[0], d), lambda d: 0, orthogonal=True
    ),
    "qr": Family(qr, _squared, orthogonal=True),
    "matrix_exp": Family(matrix_exp, _squared, orthogonal=True),
}
NUMBERS = {name: number for number, name in enumerate(FAMILIES)}  # as in csrc/problem.h
PUBLIC = tuple(name for name in FAMILIES if name != "given")


def as_maps(maps: Maps | str) -> Maps:
    """Checks the `Maps`, or the name of a family, that a user has passed."""
    family, limit, gated = maps if isinstance(maps, Maps) else Maps(maps)
    check_choice("maps", family, PUBLIC)
    check_flags(gated=gated)
    if not limit >= 0:
        raise ValueError(f"the maps' limit must be at least 0, not {limit!r}")
    return Maps(family, float(limit), bool(gated))


def check_width(maps: Maps, d: int, width: int) -> None:
    """Raises unless such maps take that many raw values."""
    wanted = maps.width(d)
    if maps.gated and not FAMILIES[maps.family].orthogonal:
        raise ValueError(f"only orthogonal maps can be gated, not {maps.family} ones")
    width = width - int(maps.gated)
    if maps.family == "low_rank":
        fits = width > 0 and width % wanted == 0
    else:
        fits = width == wanted or (maps.family == "given" and width == d)
    if not fits:
        needed = f"a multiple of {wanted}" if maps.family == "low_rank" else wanted
        raise ValueError(
            f"{maps.family} maps with d={d} need raw values of width {needed}, not {width}"
        )
