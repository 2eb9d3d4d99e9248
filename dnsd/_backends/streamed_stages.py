"""`StageKernels` for a back end that has no kernels for them, or not for some call.

A message is made by torch in chunks of edges, and again in the backward pass. A polynomial's sums
over the edges are the back end's own. The rest is plain torch on nodes, or on scalars of edges.
"""

import functools
from collections.abc import Callable, Iterable
from typing import TypeVar

import torch
from torch import Tensor

from .._tensors import add_up, take, times
from . import reference, reference_stages, streamed
from .interface import Backend
from .stages import (
    OTHER_ARRAYS,
    SHARED_WEIGHTS,
    BareRoot,
    Grads,
    Message,
    NodeMaps,
    Polynomial,
    Softmax,
)

Call = TypeVar("Call", NodeMaps, Softmax)


class StreamedStages:
    def __init__(self, backend: Backend) -> None:
        self._backend = backend

    def message(self, call: Message) -> Tensor:
        rows = call.incidence.by_receiver
        out = call.x.new_zeros(rows.size, *call.x.shape[1:])
        for span in streamed.spans(rows, call.x):
            _, i, j, edge = streamed.chunk_of(rows, *span)
            out += add_up(reference_stages.edge_messages(call, i, j, edge), i, rows.size)
        return out

    def message_backward(self, call: Message, grad: Tensor) -> Grads:
        of_stages = {name: getattr(call.stages, name) for name in SHARED_WEIGHTS + OTHER_ARRAYS}
        inputs = reference.learned_tensors(call, ("x", "raw", "edge_weight")) | of_stages

        def outputs_and_grads(
            chunk: streamed.Chunk, leaves: dict[str, Tensor]
        ) -> Iterable[tuple[Tensor, Tensor]]:
            own = {name: leaf for name, leaf in leaves.items() if name not in of_stages}
            stages = call.stages._replace(**{n: leaves[n] for n in leaves if n not in own})  # type: ignore[arg-type]
            with_leaves = reference.with_tensors(call, own)._replace(stages=stages)
            messages = reference_stages.edge_messages(with_leaves, chunk.i, chunk.j, chunk.edge)
            return [(messages, take(grad, chunk.i))]

        rows = call.incidence.by_receiver
        totals = {name: x.new_zeros(x.shape) for name, x in inputs.items() if x is not None}
        for span in streamed.spans(rows, call.x):
            of_chunk = functools.partial(outputs_and_grads, streamed.chunk_of(rows, *span))
            for name, part in reference.gradients(of_chunk, inputs).items():
                totals[name] += part
        return dict(totals)

    def node_maps(self, call: NodeMaps) -> Tensor:
        return reference_stages.node_maps(call).contiguous()

    def node_maps_backward(self, call: NodeMaps, grad: Tensor) -> Grads:
        return _by_autograd(reference_stages.node_maps, call, grad)

    def softmax(self, call: Softmax) -> Tensor:
        return reference_stages.softmax(call).contiguous()

    def softmax_backward(self, call: Softmax, grad: Tensor) -> Grads:
        return _by_autograd(reference_stages.softmax, call, grad)

    def bare_root(self, call: BareRoot, grad: Tensor | None = None) -> Tensor:
        return reference_stages.bare_root(call, grad)

    def next_term(
        self, call: Polynomial, step: Tensor, term: Tensor, earlier: Tensor, cross: Tensor
    ) -> tuple[Tensor, Tensor]:
        """(a L + b) term - c earlier, for step = (a, b, c); and S times that. `cross` is the sum
        over the edges for S term."""
        a, b, c = step
        inner = times(call.degree, times(call.root, term)) - call.sign * cross
        following = a * times(call.root, inner) + b * term - c * earlier
        return following, times(call.root, following)

    def polynomial(self, call: Polynomial) -> tuple[Tensor, Tensor]:
        term = call.x.contiguous()
        crosses = term.new_empty(call.sizes()["crosses"])
        total = call.coefficients[0] * term
        earlier, y = torch.zeros_like(term), times(call.root, term)
        for k, step in enumerate(call.recurrence):
            cross = self._backend.aggregate(call.cross(y))
            if call.learns:
                crosses[k] = cross
            earlier, (term, y) = term, self.next_term(call, step, term, earlier, cross)
            total.addcmul_(call.coefficients[k + 1], term)
        return total, crosses

    def polynomial_backward(self, call: Polynomial, grad: Tensor, crosses: Tensor) -> Grads:
        """By the adjoint recurrence of csrc/cpu/polynomial.cpp."""
        grad, zero = grad.contiguous(), grad.new_zeros(grad.shape)
        terms = [zero, call.x.contiguous()]
        for step, cross in zip(call.recurrence, crosses, strict=False):
            terms.append(self.next_term(call, step, terms[-1], terms[-2], cross)[0])
        del terms[0]
        totals: dict[str, Tensor] = {}
        if call.learns:
            totals["coefficients"] = torch.stack([(grad * term).sum() for term in terms])

        # G_k takes the c of the step after its own.
        steps = torch.cat([call.recurrence[:, :2], call.recurrence[:, 2:].roll(-1, 0)], dim=1)
        later, adjoint = zero, call.coefficients[-1] * grad
        for k in reversed(range(len(steps))):
            y = times(call.root, terms[k]) if call.learns else zero
            factor, sent = steps[k, 0], times(call.root, adjoint)
            grads = self._backend.aggregate_backward(call.cross(y), sent)._asdict()
            walked = grads.pop("x")
            if call.learns:
                parts = {n: -call.sign * part for n, part in grads.items() if part is not None}
                parts["degree"] = _outer(call.degree, sent, y)
                grad_y = times(call.degree, sent) - call.sign * walked
                inner = times(call.degree, y) - call.sign * crosses[k]
                parts["root"] = _outer(call.root, adjoint, inner)
                parts["root"] += _outer(call.root, grad_y, terms[k])
                for name, part in parts.items():
                    totals[name] = factor * part + totals.get(name, 0)
            following, _ = self.next_term(call, steps[k], adjoint, later, walked)
            later, adjoint = adjoint, following.addcmul_(call.coefficients[k], grad)
        return {"x": adjoint, **totals}


def _outer(blocks: Tensor, grad: Tensor, x: Tensor) -> Tensor:
    """The gradient of `blocks` in times(blocks, x)."""
    return grad @ x.mT if blocks.dim() == 3 else (grad * x).sum(2).sum_to_size(blocks.shape)


def _by_autograd(forward: Callable[[Call], Tensor], call: Call, grad: Tensor) -> Grads:
    inputs: Grads = {n: value for n, value in call._asdict().items() if isinstance(value, Tensor)}
    grads = reference.gradients(lambda leaves: [(forward(call._replace(**leaves)), grad)], inputs)  # type: ignore[arg-type]
    return {name: part.contiguous() for name, part in grads.items()}
