"""An NSD layer on a GPU back end: its walks over the edges, between passes over the nodes.

    Y = S W1 dropout(X) W2                      "mix"
    out = (1 + tanh eps) X - alpha ELU(S (D Y - the cross walk's sum of Y))      "finish"

The backward pass makes Y again. It then runs "finish_backward", the cross walks back,
"mix_backward", and the degrees' walks back. The learned stalks have walks of their own, and so have
the fixed ones, whose maps are I or -I.
"""

from typing import NamedTuple, Protocol

import torch
import torch.nn.functional as F
from torch import Tensor

from .interface import ADJACENCY, OWN, Aggregate, AggregateGrads, Backend, Terms
from .layers import NsdGrads, NsdLayer
from .maps import FAMILIES, Maps

STAGES = ("mix", "finish", "finish_backward", "mix_backward")  # as in csrc/problem.h


class Nodes(NamedTuple):
    """The arrays of a pass over the nodes, dense and of one type. States are [N, stalks, f]."""

    x: Tensor
    degree: Tensor  # [N, stalks] or [N, stalks, stalks]
    root: Tensor | None  # S, where that is a matrix
    w1: Tensor
    w2: Tensor
    alpha: Tensor
    eps: Tensor | None
    seed: Tensor | None
    y: Tensor | None = None  # in "mix_backward", its gradient
    cross: Tensor | None = None
    grad_out: Tensor | None = None
    out: Tensor | None = None  # by stage: Y, the output, the gradient of cross, or that of X
    grad_y: Tensor | None = None  # "finish_backward" writes the term of D Y
    # "finish_backward" writes these two, and "mix_backward" adds to them.
    grad_degree: Tensor | None = None
    grad_root: Tensor | None = None
    sums: Tensor | None = None  # [shares, the gradients of w1, w2, alpha and eps]


class NodeKernels(Backend, Protocol):
    """A back end that has the passes over the nodes."""

    def nsd_fits(self, stalks: int, f: int) -> bool:
        """Whether its passes take states of that size."""

    def nsd_shares(self, nodes: int, weights: int) -> int:
        """In how many parts they sum the gradients of that many weights."""

    def nsd_nodes(self, stage: str, arrays: Nodes, dropout: float) -> None:
        """Runs one of the `STAGES`."""


def forward(backend: NodeKernels, call: NsdLayer) -> tuple[Tensor, Tensor, Tensor]:
    """The output, the cross walks' sums, and the degrees."""
    layer = _Layer(backend, call)
    degree = layer.degrees()
    nodes = layer.nodes(degree)
    y = layer.run("mix", nodes)
    cross = _joined([backend.aggregate(walk) for walk in layer.cross_walks(y)])
    return layer.run("finish", nodes._replace(y=y, cross=cross)), cross, degree


def backward(
    backend: NodeKernels, call: NsdLayer, grad: Tensor, cross: Tensor, degree: Tensor
) -> NsdGrads:
    """The gradients, from that of the output and from the two sums that `forward` gave."""
    layer = _Layer(backend, call)
    nodes = layer.nodes(degree)
    y = layer.run("mix", nodes)
    size = sum(w.numel() for w in (call.w1, call.w2, call.alpha, call.eps) if w is not None)
    sums = call.x.new_empty(backend.nsd_shares(len(call.x), size), size)
    grad_y, grad_degree = torch.empty_like(nodes.x), torch.empty_like(nodes.degree)
    grad_root = None if nodes.root is None else torch.empty_like(nodes.root)
    nodes = nodes._replace(
        y=y,
        cross=cross.contiguous(),
        grad_out=grad.contiguous(),
        grad_y=grad_y,
        grad_degree=grad_degree,
        grad_root=grad_root,
        sums=sums,
    )
    grad_cross = layer.run("finish_backward", nodes)

    walks = zip(
        layer.cross_walks(y), layer.split(grad_cross), layer.split(grad_y, signed=True), strict=True
    )
    of_learned, *of_fixed = (backend.aggregate_backward(*walk) for walk in walks)
    grad_y = _joined([of_learned.x, *(layer.signed(grads.x) for grads in of_fixed)])
    grad_x = layer.run("mix_backward", nodes._replace(y=grad_y))

    if grad_root is not None:
        grad_degree += backend.inverse_root(nodes.degree, grad_root)
    of_degrees = layer.degrees_backward(grad_degree)
    total = _summed(of_learned, [*of_fixed, *of_degrees])
    grad_u, grad_generator = layer.generator_backward(total.raw)
    grad_weights = torch.cat([*grad_generator, sums.sum(0)])
    return NsdGrads(
        grad_x, grad_u, grad_weights, total.edge_weight, total.edge_attr, total.edge_linear
    )


def _summed(first: AggregateGrads, others: list[AggregateGrads]) -> AggregateGrads:
    """Adds up several walks' gradients of what the edges have, in place where it can. The first
    walk has all the raw values; each other has the last few of them, or none."""
    edge_weight, edge_attr = first.edge_weight, first.edge_attr
    for grads in others:
        if edge_weight is not None and grads.edge_weight is not None:
            edge_weight = edge_weight + grads.edge_weight
        width = grads.raw.shape[2]
        if not width:
            continue
        first.raw[:, :, -width:] += grads.raw
        if first.edge_linear is not None and grads.edge_linear is not None:
            first.edge_linear[:, -width:] += grads.edge_linear
        if edge_attr is not None and grads.edge_attr is not None:
            edge_attr = edge_attr + grads.edge_attr
    return first._replace(edge_weight=edge_weight, edge_attr=edge_attr)


class _Layer:
    """One call's raw values, and its walks and passes."""

    def __init__(self, backend: NodeKernels, call: NsdLayer) -> None:
        self._backend = backend
        self._call = call
        self._d = call.learned_stalks()
        self._signs = (-1.0,) * call.add_lp + (1.0,) * call.add_hp  # of the fixed stalks
        family = call.maps.family
        self._degree_is_a_matrix = family != "diagonal" and not FAMILIES[family].orthogonal

        # A = map(P_i + Q_j) and B = map(Q_i + P_j), and the bias goes with P.
        of_p, of_q = call.weight.chunk(2, dim=1)
        self._joined_weight = torch.cat([of_p, of_q, of_q, of_p])
        bias = call.bias
        if bias is not None:
            bias = torch.cat([bias, bias.new_zeros(2 * len(bias)), bias])
        self._raw = F.linear(call.u, self._joined_weight, bias).view(len(call.u), 4, len(of_p))

    def generator_backward(self, grad_raw: Tensor) -> tuple[Tensor, list[Tensor]]:
        """The gradient of u; and the flat ones of the weight, and of the bias if there is one."""
        call, flat = self._call, grad_raw.flatten(1)
        p_of_a, q_of_b, q_of_a, p_of_b = torch.mm(flat.T, call.u).unflatten(
            0, (4, len(call.weight))
        )
        grads = [torch.cat([p_of_a + p_of_b, q_of_b + q_of_a], dim=1).flatten()]
        if call.bias is not None:
            grads.append(grad_raw[:, ::3].sum((0, 1)))  # the first and the last, which are P
        return flat @ self._joined_weight, grads

    def run(self, stage: str, nodes: Nodes) -> Tensor:
        """Runs a pass over the nodes, and returns its `out`."""
        out = torch.empty_like(nodes.x)
        self._backend.nsd_nodes(stage, nodes._replace(out=out), self._call.dropout)
        return out

    def nodes(self, degrees: Tensor) -> Nodes:
        """The arrays that every pass reads, from the degrees in the form that `degrees` gives."""
        call, d, fixed = self._call, self._d, len(self._signs)
        degree, of_fixed = degrees.split([degrees.shape[1] - fixed, fixed], dim=1)
        root = None
        if self._degree_is_a_matrix:
            degree = degree.unflatten(1, (d, d))
            if fixed:
                degree = F.pad(degree, (0, fixed, 0, fixed)) + F.pad(of_fixed, (d, 0)).diag_embed()
            root = self._backend.inverse_root(degree).contiguous()
        else:
            degree = degree.expand(-1, d)
            if fixed:
                degree = torch.cat([degree, of_fixed], dim=1)
        return Nodes(
            x=call.x.contiguous(),
            degree=degree.contiguous(),
            root=root,
            w1=call.w1.contiguous(),
            w2=call.w2.contiguous(),
            alpha=call.alpha.contiguous(),
            eps=None if call.eps is None else call.eps.contiguous(),
            seed=call.seed,
        )

    # The stalks

    def split(self, state: Tensor, signed: bool = False) -> list[Tensor]:
        """A state's learned stalks; and its fixed ones if it has any, perhaps times their signs."""
        if not self._signs:
            return [state]
        learned, fixed = state[:, : self._d], state[:, self._d :]
        return [learned.contiguous(), self.signed(fixed) if signed else fixed.contiguous()]

    def signed(self, fixed: Tensor) -> Tensor:
        """The fixed stalks, each times its sign."""
        return torch.stack([sign * fixed[:, k] for k, sign in enumerate(self._signs)], dim=1)

    # The walks

    def cross_walks(self, y: Tensor) -> list[Aggregate]:
        """Σ_e w_e Aᵀ B Y_j, for the learned stalks and then for any fixed ones."""
        learned, *fixed = self.split(y, signed=True)
        return [
            self._walk(learned, ADJACENCY),
            *(self._plain_walk(part, ADJACENCY) for part in fixed),
        ]

    def degrees(self) -> Tensor:
        """[N, `degree_size`]: Σ_e w_e Aᵀ A of the learned stalks, then Σ_e w_e of the fixed."""

        def summed(walk: Aggregate | None) -> Tensor:
            if walk is None:
                counts = self._call.incidence.by_receiver.degrees()
                return counts.to(self._call.x.dtype).unsqueeze(1)
            return self._backend.aggregate(walk).flatten(1)

        parts = [summed(self._learned_degree_walk())]
        if self._signs:
            parts += [summed(self._weight_walk())] * len(self._signs)
        return _joined(parts)

    def degrees_backward(self, grad_degree: Tensor) -> list[AggregateGrads]:
        """The gradients of each walk of `degrees`, from that of the `degree` in `Nodes`."""
        d = self._d
        if self._degree_is_a_matrix:
            of_learned = grad_degree[:, :d, :d]
            of_fixed = grad_degree.diagonal(dim1=1, dim2=2)[:, d:, None]
        else:
            of_learned, of_fixed = grad_degree[:, :d, None], grad_degree[:, d:, None]
        walks = [(self._learned_degree_walk(), of_learned)]
        if self._signs:
            walks.append((self._weight_walk(), of_fixed))

        grads = []
        for walk, grad in walks:
            if walk is None:
                continue
            if walk.x.shape[1] == 1:  # its one sum stands for several stalks
                grad = grad.sum(1, keepdim=True)
            grads.append(self._backend.aggregate_backward(walk, grad.contiguous()))
        return grads

    def _learned_degree_walk(self) -> Aggregate | None:
        """The own term applied to I. None stands for a count of the edges."""
        call, nodes = self._call, len(self._call.x)
        if call.maps.gated:  # orthogonal maps, whose degree is the sum of their gates
            features = call.features
            if features is not None:
                features = features._replace(edge_linear=features.edge_linear[:, -1:])
            walk = self._walk(self._ones(1), OWN)
            gates = Maps("identity", gated=True)
            return walk._replace(raw=self._raw[:, :, -1:], maps=gates, features=features)
        if self._degree_is_a_matrix:
            eye = torch.eye(self._d, dtype=call.x.dtype, device=call.x.device)
            return self._walk(eye.expand(nodes, -1, -1), OWN)
        if call.maps.family == "diagonal":
            return self._walk(self._ones(self._d), OWN)
        return self._weight_walk()

    def _weight_walk(self) -> Aggregate | None:
        """Σ_e w_e. None stands for a count of the edges."""
        return None if self._call.edge_weight is None else self._plain_walk(self._ones(1), OWN)

    def _ones(self, stalks: int) -> Tensor:
        x = self._call.x
        return x.new_ones(1, 1).expand(len(x), stalks, 1)

    def _walk(self, state: Tensor, terms: Terms) -> Aggregate:
        """A walk with the learned maps."""
        call = self._call
        return Aggregate(
            state,
            self._raw,
            call.edge_weight,
            None,
            call.incidence,
            call.maps,
            terms,
            call.features,
        )

    def _plain_walk(self, state: Tensor, terms: Terms) -> Aggregate:
        """A walk with identity maps."""
        walk = self._walk(state, terms)
        return walk._replace(raw=self._raw[:, :, :0], maps=Maps("identity"), features=None)


def _joined(parts: list[Tensor]) -> Tensor:
    return parts[0] if len(parts) == 1 else torch.cat(parts, dim=1)
