"""The streamed route, for maps that are not worth building in a kernel.

Torch builds the maps of a bounded chunk of edges, a kernel multiplies and scatters them in one
pass, and the backward pass builds the chunk again.
"""

import functools
from collections.abc import Callable, Iterable
from typing import Annotated, NamedTuple

import torch
from torch import Tensor

from .._tensors import take
from . import reference
from .interface import ADJACENCY, Aggregate, Backend, Features, Incidence, Rows, Terms
from .maps import GIVEN, Maps
from .records import Array, Layout, Sizes

# Numbers per chunk in one [edges, d, d] array. Building and differentiating takes dozens of them.
CHUNK_NUMBERS = {"cpu": 2**18, "cuda": 2**21}


class Stream(NamedTuple):
    """An `Aggregate` by one of the `RECIPES`, which says what the extras are."""

    x: Annotated[Tensor, Array("nodes d f")]
    raw: Annotated[Tensor, Array("raw")]
    edge_weight: Annotated[Tensor | None, Array("edges")]
    extra0: Annotated[Tensor | None, Array(None)]
    extra1: Annotated[Tensor | None, Array(None)]
    extra2: Annotated[Tensor | None, Array(None)]
    extra3: Annotated[Tensor | None, Array(None)]
    scale: Annotated[Tensor | None, Array("nodes", learned=False)]
    incidence: Incidence
    maps: Maps
    terms: Terms
    recipe: str
    features: Features | None = None

    def sizes(self) -> Sizes:
        return Aggregate(*(getattr(self, name) for name in Aggregate._fields)).sizes()


class Chunk(NamedTuple):
    """Some edges that follow each other by receiver: their receivers i, senders j and numbers."""

    start: Tensor  # [receivers + 1], counted from the chunk's first edge
    i: Tensor
    j: Tensor
    edge: Tensor

    def incidence(self, group: Callable[..., Rows], nodes: int, senders: Tensor) -> Incidence:
        """The chunk as a graph of its own, with those senders among that many nodes."""
        order = torch.arange(self.i.shape[0], dtype=torch.int32, device=self.i.device)
        return Incidence(Rows(self.start, senders, order), group(senders, self.i, nodes))


def spans(rows: Rows, x: Tensor) -> list[tuple[int, int]]:
    """Where each chunk starts and ends. One also costs a pass over the nodes, so it has at least
    half as many edges as there are nodes."""
    nodes, d, f = x.shape
    edges = rows.other.shape[0]
    if torch.jit.is_tracing():  # it would fix their number
        return [(0, edges)]
    numbers = CHUNK_NUMBERS.get(x.device.type, CHUNK_NUMBERS["cpu"])
    size = max(numbers // max(d * d, d * f // 4), nodes // 2, 1)
    return [(first, min(first + size, edges)) for first in range(0, edges, size)]


def chunk_of(rows: Rows, first: int, end: int) -> Chunk:
    start = (rows.start - first).clamp(0, end - first)
    part = Rows(start, rows.other[first:end], rows.edge[first:end])
    return Chunk(start, part.owners(), part.other, part.edge)


class Product(NamedTuple):
    """What the kernel multiplies for a chunk. A recipe makes it of the chunk's pairs of maps
    [n, 2, ...] and weights [n]."""

    states: Tensor
    pairs: Tensor
    weights: Tensor


def _before_identity(maps: Tensor) -> Tensor:
    """The pairs (maps, I)."""
    eye = torch.eye(maps.shape[1], dtype=maps.dtype, device=maps.device)
    identity = eye.diagonal() if maps.dim() == 2 else eye
    return torch.stack([maps, identity.expand_as(maps)], dim=1).flatten(2)


def _plain(call: Stream, chunk: Chunk, pairs: Tensor, weights: Tensor) -> Product:
    """The maps as they are."""
    return Product(call.x, pairs.flatten(2), weights)


def _mlp(call: Stream, chunk: Chunk, pairs: Tensor, weights: Tensor) -> Product:
    """An MLP on each edge, whose weights are the extras. Each edge becomes a sender of its own,
    numbered after the receivers."""
    a, b = pairs.unbind(1)
    net = call.extra0, call.extra1, call.extra2, call.extra3
    delta = reference.edge_delta(call.x, a, b, chunk.i, chunk.j, call.terms)
    sent = reference.edge_mlp(net, delta.flatten(1)).view_as(delta)
    states = torch.cat([sent.new_zeros(len(chunk.start) - 1, *sent.shape[1:]), sent])
    return Product(states, _before_identity(a), weights)


def _clamp(call: Stream, chunk: Chunk, pairs: Tensor, weights: Tensor) -> Product:
    """What clamping C = w S_i Aᵀ B S_j to [-1, 1] adds to Σ C X_j. The first extra is S."""
    assert call.extra0 is not None
    left = pairs[:, 0] @ take(call.extra0, chunk.i)
    right = pairs[:, 1] @ take(call.extra0, chunk.j)
    transposed = weights[:, None, None] * (right.mT @ left)
    change = transposed.clamp(-1, 1) - transposed
    return Product(call.x, _before_identity(change), torch.ones_like(weights))


# "plain" and "mlp" serve the programs that earlier releases exported.
RECIPES: dict[str, Callable[..., Product]] = {"plain": _plain, "mlp": _mlp, "clamp": _clamp}
_LEARNED = [field.name for field in Layout(Stream).fields if field.array and field.array.learned]


def _product(call: Stream, chunk: Chunk) -> Product:
    raw = reference.edge_raw(call.raw, chunk.i, chunk.j, call.features, chunk.edge)
    pairs = call.maps.build(raw.flatten(0, 1), call.x.shape[1]).unflatten(0, (-1, 2))
    weights = reference.edge_weights(call, raw, chunk.i, chunk.j, chunk.edge)
    return RECIPES[call.recipe](call, chunk, pairs, weights)


def _given(backend: Backend, call: Stream, chunk: Chunk, product: Product) -> Aggregate:
    """The kernel's call for a chunk, with given maps."""
    states, pairs, weights = product
    senders = chunk.j
    if call.recipe == "mlp":
        senders = torch.arange(len(chunk.start) - 1, len(states), device=states.device).int()
    incidence = chunk.incidence(backend.group, len(states), senders)
    terms = call.terms if call.recipe == "plain" else ADJACENCY
    return Aggregate(states, pairs, weights, None, incidence, GIVEN, terms)


def forward(backend: Backend, call: Stream, rows: Rows) -> Tensor:
    """The sum over the edges in `rows`, which are by receiver."""
    out = call.x.new_zeros(rows.size, *call.x.shape[1:])
    for span in spans(rows, call.x):
        chunk = chunk_of(rows, *span)
        out += backend.aggregate(_given(backend, call, chunk, _product(call, chunk)))
    return out


def backward(backend: Backend, call: Stream, rows: Rows, grad: Tensor) -> dict[str, Tensor]:
    """The gradients by name, each summed over the chunks."""

    def outputs_and_grads(
        chunk: Chunk, leaves: dict[str, Tensor]
    ) -> Iterable[tuple[Tensor, Tensor | None]]:
        """Autograd follows the building of the product, and the kernel gives its gradients."""
        product = _product(reference.with_tensors(call, leaves), chunk)
        with torch.no_grad():
            grads = backend.aggregate_backward(_given(backend, call, chunk, product), grad)
        return zip(product, (grads.x, grads.raw, grads.edge_weight), strict=True)

    grad = grad.contiguous()
    inputs = reference.learned_tensors(call, _LEARNED)
    totals = {name: x.new_zeros(x.shape) for name, x in inputs.items() if x is not None}
    for span in spans(rows, call.x):
        of_chunk = functools.partial(outputs_and_grads, chunk_of(rows, *span))
        for name, part in reference.gradients(of_chunk, inputs).items():
            totals[name] += part
    return totals
