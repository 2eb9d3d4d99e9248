"""The streamed route, for maps that are not worth building in a kernel.

Torch builds the maps of a bounded chunk of edges, a kernel multiplies and scatters them in one
pass, and the backward pass builds the chunk again.
"""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor

from . import maps as families
from . import reference
from .interface import ADJACENCY, Flow, Maps, Rows, Terms

GIVEN = Maps("given")
# Numbers per chunk in one [edges, d, d] array. Building and differentiating takes dozens of them.
CHUNK_NUMBERS = {"cpu": 2**18, "cuda": 2**21}


class Chunk(NamedTuple):
    start: Tensor  # [receivers + 1], counted from the chunk's first edge
    i: Tensor
    j: Tensor
    edge: Tensor

    def flow(self, group: Callable[..., Rows], nodes: int, senders: Tensor) -> Flow:
        order = torch.arange(len(self.i), dtype=torch.int32, device=self.i.device)
        return Flow(Rows(self.start, senders, order), group(senders, self.i, nodes))


def spans(rows: Rows, x: Tensor) -> Iterator[tuple[int, int]]:
    """A chunk also costs a pass over the nodes, so it has at least half as many edges."""
    nodes, d, f = x.shape
    numbers = CHUNK_NUMBERS.get(x.device.type, CHUNK_NUMBERS["cpu"])
    size = max(numbers // max(d * d, d * f // 4), nodes // 2, 1)
    edges = rows.other.shape[0]
    return ((first, min(first + size, edges)) for first in range(0, edges, size))


def chunk_of(rows: Rows, first: int, end: int) -> Chunk:
    start = (rows.start - first).clamp(0, end - first)
    part = Rows(start, rows.other[first:end], rows.edge[first:end])
    return Chunk(start, part.owners(), part.other, part.edge)


class Job(NamedTuple):
    recipe: str
    rows: Rows
    maps: Maps
    terms: Terms
    scale: Tensor | None


# A recipe gives one chunk's arguments for the kernel: states, maps [n, 2, width], weights [n].
Product = tuple[Tensor, Tensor, Tensor]


def _maps_and_weights(
    job: Job, chunk: Chunk, d: int, raw: Tensor, edge_weight: Tensor | None
) -> tuple[Tensor, Tensor]:
    both = reference.edge_raw_pairs(raw, chunk.i, chunk.j)
    pairs = families.build(both.flatten(0, 1), d, job.maps).unflatten(0, (-1, 2))
    weights = raw.new_ones(len(chunk.i))
    if job.scale is not None:
        weights = reference.take(job.scale, chunk.i) * reference.take(job.scale, chunk.j)
    if edge_weight is not None:
        weights = weights * reference.take(edge_weight, chunk.edge)
    return pairs, weights


def _before_identity(maps: Tensor) -> Tensor:
    """The pairs (maps, I)."""
    eye = torch.eye(maps.shape[1], dtype=maps.dtype, device=maps.device)
    identity = eye.diagonal() if maps.dim() == 2 else eye
    return torch.stack([maps, identity.expand_as(maps)], dim=1).flatten(2)


def _plain(job: Job, chunk: Chunk, x: Tensor, raw: Tensor, edge_weight: Any) -> Product:
    pairs, weights = _maps_and_weights(job, chunk, x.shape[1], raw, edge_weight)
    return x, pairs.flatten(2), weights


def _mlp(job: Job, chunk: Chunk, x: Tensor, raw: Tensor, edge_weight: Any, *net: Tensor) -> Product:
    """Each edge becomes a sender of its own, numbered after the receivers."""
    pairs, weights = _maps_and_weights(job, chunk, x.shape[1], raw, edge_weight)
    a, b = pairs.unbind(1)
    delta = reference.edge_delta(x, a, b, chunk.i, chunk.j, job.terms)
    sent = reference.edge_mlp(delta, *net)
    states = torch.cat([x.new_zeros(job.rows.size, *x.shape[1:]), sent])
    return states, _before_identity(a), weights


def _clamp(job: Job, chunk: Chunk, x: Tensor, raw: Tensor, edge_weight: Any, s: Tensor) -> Product:
    """What clamping C = w S_i Aᵀ B S_j to [-1, 1] adds to Σ C X_j."""
    pairs, weights = _maps_and_weights(job, chunk, x.shape[1], raw, edge_weight)
    left = pairs[:, 0] @ reference.take(s, chunk.i)
    right = pairs[:, 1] @ reference.take(s, chunk.j)
    transposed = weights[:, None, None] * (right.mT @ left)
    return x, _before_identity(transposed.clamp(-1, 1) - transposed), torch.ones_like(weights)


RECIPES: dict[str, Callable[..., Product]] = {"plain": _plain, "mlp": _mlp, "clamp": _clamp}


def _kernel_arguments(kernels: Any, job: Job, chunk: Chunk, product: Product) -> tuple[Any, ...]:
    states, pairs, weights = product
    senders = chunk.j
    if job.recipe == "mlp":
        senders = torch.arange(job.rows.size, len(states), dtype=torch.int32, device=states.device)
    terms = job.terms if job.recipe == "plain" else ADJACENCY
    flow = chunk.flow(kernels.group, len(states), senders)
    return states, pairs, flow, GIVEN, terms, None, weights


def forward(kernels: Any, job: Job, inputs: list[Any]) -> Tensor:
    """`inputs` are x, raw, edge_weight (or None) and the recipe's own."""
    x = inputs[0]
    out: Tensor = x.new_zeros(job.rows.size, *x.shape[1:])
    for span in spans(job.rows, x):
        chunk = chunk_of(job.rows, *span)
        product = RECIPES[job.recipe](job, chunk, *inputs)
        out += kernels.aggregate(*_kernel_arguments(kernels, job, chunk, product))
    return out


def backward(kernels: Any, job: Job, inputs: list[Any], grad: Tensor) -> list[Tensor]:
    """The gradient of each input that is not None. Autograd must be usable."""
    leaves = [None if value is None else value.detach().requires_grad_() for value in inputs]
    given = [leaf for leaf in leaves if leaf is not None]
    totals = [leaf.new_zeros(leaf.shape) for leaf in given]
    for span in spans(job.rows, inputs[0]):
        chunk = chunk_of(job.rows, *span)
        with torch.enable_grad():
            product = RECIPES[job.recipe](job, chunk, *leaves)
        with torch.no_grad():
            pulled = kernels.aggregate_backward(
                grad, *_kernel_arguments(kernels, job, chunk, product)
            )
        live = [pair for pair in zip(product, pulled, strict=True) if pair[0].requires_grad]
        outputs, cotangents = zip(*live, strict=True)
        parts = torch.autograd.grad(outputs, given, cotangents, materialize_grads=True)
        for total, part in zip(totals, parts, strict=True):
            total += part
    return totals
