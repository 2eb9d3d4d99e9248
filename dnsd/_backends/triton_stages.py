"""The Triton back end's `StageKernels`. A call that they have no launch for is streamed."""

from typing import NamedTuple

from torch import Tensor

from . import triton_launch as settings, triton_stage_launch as launches
from .interface import dense
from .stages import BareRoot, Grads, Message, NodeMaps, Polynomial, Softmax
from .streamed_stages import StreamedStages
from .triton_launch import Launch

SUMMING_PROGRAMS = 4096  # each sums its own share of the shared weights' gradients
MOST_SUMS = 2**24  # numbers in all those shares


class _Backward(NamedTuple):
    """What a walk of the backward pass reads and writes, in the kernel's order."""

    grad_out: Tensor | None = None
    base: Tensor | None = None  # is added to `out`
    raw: Tensor | None = None
    edge_weight: Tensor | None = None
    edge_attr: Tensor | None = None
    threshold: Tensor | None = None
    stalk_weight: Tensor | None = None


def _contiguous(*arrays: Tensor | None) -> tuple[Tensor | None, ...]:
    return tuple(None if array is None else array.contiguous() for array in arrays)


def _like(array: Tensor | None) -> Tensor | None:
    return None if array is None else array.new_empty(array.shape)


def _over_nodes(launch: Launch, like: Tensor, *arrays: Tensor | None) -> None:
    nodes = like.shape[0]
    settings.run(launch, launch.programs_for(nodes), like.device, _contiguous(*arrays), (nodes,))


def _walk(walk: str, call: Message, out: Tensor, backward: _Backward, share: int = 0) -> Tensor:
    """Runs that walk, and returns each program's `share` numbers of the shared gradients."""
    found = launches.message(walk, call)
    assert found is not None
    summing, adding = found
    x, stages = call.x, call.stages
    by_receiver, by_sender = call.incidence
    rows = by_sender if walk == "senders" else by_receiver
    attr, linear, _ = call.features or (None, None, None)

    pieces = settings.ceiling(rows.other.shape[0], settings.SEGMENT)
    most = min(SUMMING_PROGRAMS, max(MOST_SUMS // share, 1)) if share else 2**20
    programs = min(pieces + rows.size, most)
    sums = x.new_zeros(programs, share)
    parts, heads = x.new_empty(pieces, summing.constants["PART"]), rows.start.new_empty(pieces)
    inputs = _contiguous(  # in the order of the kernel's parameters
        *(*rows, x, call.raw, call.scale, call.edge_weight, attr, linear),
        *(stages.edge_type, stages.type_rows, stages.hidden_weight, stages.hidden_bias),
        *(stages.network, stages.threshold, stages.stalk_weight),
    )
    sizes = rows.size, by_receiver.size, pieces, share
    settings.run(summing, programs, x.device, (*inputs, out, *backward, sums, parts, heads), sizes)
    states = None if walk == "receivers" and not call.terms.own else out
    settings.run(adding, pieces, x.device, (rows.start, parts, heads, states, backward.raw))
    return sums


class TritonStages(StreamedStages):
    def message(self, call: Message) -> Tensor:
        if launches.message("forward", call) is None:
            return super().message(call)
        out = call.x.new_empty(call.incidence.by_receiver.size, *call.x.shape[1:])
        _walk("forward", call, out, _Backward())
        return out

    def message_backward(self, call: Message, grad: Tensor) -> Grads:
        if launches.message("senders", call) is None:
            return super().message_backward(call, grad)
        stages, grad = call.stages, dense(grad, call.x.dtype)
        attr, linear, learns_attr = call.features or (None, None, False)
        grad_x, grad_raw = call.x.new_empty(call.x.shape), call.raw.new_zeros(call.raw.shape)
        of_own_term = grad.new_empty(grad.shape) if call.terms.own else None
        out = grad_x if of_own_term is None else of_own_term
        _walk("receivers", call, out, _Backward(grad, None, grad_raw))

        of_edges = {
            "edge_weight": _like(call.edge_weight),
            "edge_attr": _like(attr) if learns_attr else None,
            "threshold": _like(stages.threshold),
            "stalk_weight": _like(stages.stalk_weight),
        }
        shared = {  # in the order in which the kernel sums their gradients
            "edge_linear": linear,
            "hidden_weight": stages.hidden_weight,
            "hidden_bias": stages.hidden_bias,
            "network": stages.network,
            "type_rows": stages.type_rows,
        }
        shapes = {name: weight.shape for name, weight in shared.items() if weight is not None}
        sizes = [shape.numel() for shape in shapes.values()]
        backward = _Backward(grad, of_own_term, grad_raw, **of_edges)
        sums = _walk("senders", call, grad_x, backward, sum(sizes))
        of_shared = {
            name: part.sum(0).view(shape)
            for (name, shape), part in zip(shapes.items(), sums.split(sizes, 1), strict=True)
        }
        return {"x": grad_x, "raw": grad_raw, **of_edges, **of_shared}

    def _node_maps_launch(self, call: NodeMaps) -> Launch | None:
        sizes = *call.x.shape[1:], call.raw.shape[1]
        return launches.node_maps(call.maps, call.tanh, call.transposes, *sizes)

    def node_maps(self, call: NodeMaps) -> Tensor:
        if (launch := self._node_maps_launch(call)) is None:
            return super().node_maps(call)
        out = call.x.new_empty(call.x.shape)
        _over_nodes(launch, out, call.x, call.raw, call.scale, out, None, None, None)
        return out

    def node_maps_backward(self, call: NodeMaps, grad: Tensor) -> Grads:
        if (launch := self._node_maps_launch(call)) is None:
            return super().node_maps_backward(call, grad)
        x, raw, scale = _like(call.x), _like(call.raw), _like(call.scale)
        _over_nodes(launch, grad, call.x, call.raw, call.scale, x, grad, raw, scale)
        return {"x": x, "raw": raw, "scale": scale}

    def _walk_softmax(self, walk: str, call: Softmax, *arrays: Tensor | None) -> None:
        launch = launches.softmax(walk, call.slope, call.receiver_score.shape[1])
        assert launch is not None
        rows = call.incidence.by_sender if walk == "senders" else call.incidence.by_receiver
        scores = call.receiver_score, call.sender_score, call.edge_score
        programs, device = min(rows.size, launch.most_programs), rows.start.device
        settings.run(launch, programs, device, _contiguous(*rows, *scores, *arrays), (rows.size,))

    def softmax(self, call: Softmax) -> Tensor:
        sizes = call.sizes()
        if launches.softmax("forward", call.slope, sizes["heads"]) is None:
            return super().softmax(call)
        out = call.receiver_score.new_empty(sizes["edges"], sizes["heads"])
        self._walk_softmax("forward", call, None, out, None)
        return out

    def softmax_backward(self, call: Softmax, grad: Tensor) -> Grads:
        if launches.softmax("receivers", call.slope, grad.shape[1]) is None:
            return super().softmax_backward(call, grad)
        receiver, sender, edge = _like(call.receiver_score), _like(call.sender_score), _like(grad)
        self._walk_softmax("receivers", call, grad, edge, receiver)
        self._walk_softmax("senders", call, None, edge, sender)
        of_edges = None if call.edge_score is None else edge
        return {"receiver_score": receiver, "sender_score": sender, "edge_score": of_edges}

    def bare_root(self, call: BareRoot, grad: Tensor | None = None) -> Tensor:
        if (launch := launches.bare_root(call.cut, call.floor, call.degree.shape[1])) is None:
            return super().bare_root(call, grad)
        out = call.degree.new_empty(call.degree.shape)
        _over_nodes(launch, out, call.degree, grad, out)
        return out

    def next_term(
        self, call: Polynomial, step: Tensor, term: Tensor, earlier: Tensor, cross: Tensor
    ) -> tuple[Tensor, Tensor]:
        blocks = call.degree, call.root
        sizes = [array.shape[1:].numel() for array in blocks]
        if (launch := launches.next_term(call.sign, *sizes, *term.shape[1:])) is None:
            return super().next_term(call, step, term, earlier, cross)
        following, scaled = term.new_empty(term.shape), term.new_empty(term.shape)
        _over_nodes(launch, term, step, *blocks, term, earlier, cross, following, scaled)
        return following, scaled
