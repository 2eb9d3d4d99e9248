"""Random maps in plain torch. This is the definition that csrc/cpu/edge_draws.h is held to."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

WORD = 2**32 - 1
# The hash's three factors, as signed words, so that no product overflows int64.
FIRST, SECOND, THIRD = (factor - 2**32 for factor in (0x9E3779B1, 0x85EBCA6B, 0xC2B2AE35))


def _uniform(seed: Tensor, positions: Tensor, dtype: torch.dtype) -> Tensor:
    """A hash of each position, strictly between 0 and 1. Positions count modulo 2^32."""
    low, high = seed & WORD, (seed >> 32) & WORD
    word = (((positions & WORD) ^ low) * FIRST) & WORD
    word = ((((word ^ (word >> 16)) + high) & WORD) * SECOND) & WORD
    word = ((word ^ (word >> 13)) * THIRD) & WORD
    return ((word >> 9).to(dtype) + 0.5) / 2**23


def normal(seed: Tensor, edges: Tensor, count: int, dtype: torch.dtype) -> Tensor:
    """[n, count] standard normal numbers for the edges with those numbers, by Box and Muller."""
    even_count = count + count % 2
    positions = edges.long().unsqueeze(1) * even_count + torch.arange(
        even_count, device=seed.device
    )
    uniform = _uniform(seed, positions, dtype)
    radius = (-2 * uniform[:, 0::2].log()).sqrt()
    angle = 2 * math.pi * (uniform[:, 1::2] - 0.5)
    return torch.stack([radius * angle.cos(), radius * angle.sin()], dim=2).flatten(1)[:, :count]


def drawn(tables: Tensor, seed: Tensor, edges: Tensor, reverses: Tensor) -> Tensor:
    """The raw values [n, 2, width] of those edges' A and B, from their m and q [n, 2, 2 · width].

    They are tanh(m) + exp(v / 2) ξ, where v = -ELU(-q). B has the edge's own ξ, and A that of its
    reverse. An edge without one, whose entry in `reverses` is -1, has A = B.
    """
    is_lone = reverses < 0
    of_a, of_b = tables.unbind(1)
    tables = torch.stack([torch.where(is_lone.unsqueeze(1), of_b, of_a), of_b], dim=1)
    means, scales = tables.tensor_split(2, dim=2)
    numbers = torch.stack([torch.where(is_lone, edges, reverses), edges], dim=1)
    noise = normal(seed, numbers.flatten(), means.shape[2], tables.dtype)
    return means.tanh() + (F.elu(-scales) / -2).exp() * noise.unflatten(0, (-1, 2))
