"""Records a forward pass layer by layer, so that a model's states and sheaves can be looked at.

A model notes its states. The operators note the sheaves that they apply, and a layer that is not
one operator notes its own. A sheaf is noted as a function that describes it, so a recording holds
nothing for an edge that the pass did not. `dnsd/_sheaves/` computes with these descriptions.
"""

from __future__ import annotations

import contextlib
import dataclasses
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn

if TYPE_CHECKING:
    from ._bipartite import Bipartite
    from .ops import Draw, Graph, Maps

Pair = tuple[Tensor, Tensor]


@dataclasses.dataclass(frozen=True)
class RawMaps:
    """The maps on some of a state's stalks, as the arguments of `ops.aggregate` give them."""

    a: Pair
    b: Pair
    maps: Maps | Callable[[Tensor], Tensor]
    num_stalks: int
    first_stalk: int = 0
    edge_weight: Tensor | None = None
    edge_attr: Tensor | None = None
    edge_linear: Pair | None = None
    edge_type: Tensor | None = None
    hidden: nn.Linear | tuple[Tensor, Tensor | None] | None = None
    tanh: bool = True
    stalk_weight: Tensor | None = None
    draw: Draw | None = None


@dataclasses.dataclass(frozen=True)
class HeldMaps:
    """The maps on a state's first stalks, for each edge: both [E, d, d], or both [E, d]."""

    a: Tensor
    b: Tensor
    edge_weight: Tensor | None = None


@dataclasses.dataclass(frozen=True)
class GraphSheaf:
    """A sheaf on the graph on which a layer runs.

    Attributes:
        parts: usually one. Heads are parts on the same stalks, and bundles on different ones.
        fixed_stalks: the signs of the state's last stalks, as in `ops.SheafLaplacian`.
        fixed_weight: the weights of the edges in those stalks.
    """

    graph: Graph
    parts: Sequence[RawMaps | HeldMaps]
    flow: str = "source_to_target"
    fixed_stalks: Sequence[float] = ()
    fixed_weight: Tensor | None = None


@dataclasses.dataclass(frozen=True)
class HypergraphSheaf:
    """A sheaf with one map F = map(P_v + Q_h) for each column (v, h) of `index`."""

    index: Tensor
    members: Bipartite  # the same columns, sorted
    raw: Pair
    maps: Maps
    num_stalks: int


Describe = Callable[[], GraphSheaf | HypergraphSheaf]


@dataclasses.dataclass
class Step:
    """A state, and the sheaf of the layer that takes it. A model's last state has none."""

    state: Tensor
    describe: Describe | None = None


class _Recorder(threading.local):
    def __init__(self) -> None:
        self.steps: list[Step] | None = None
        self.has_states = False  # a model that notes its states is at work


_recorder = _Recorder()
_one_at_a_time = threading.RLock()  # the compiler's stance is one for all threads


@contextlib.contextmanager
def recording() -> Iterator[list[Step]]:
    """Yields a list, which gains the steps of this thread's forward passes."""
    earlier = _recorder.steps, _recorder.has_states
    steps: list[Step] = []
    _recorder.steps, _recorder.has_states = steps, False
    try:
        # Compiled code would note nothing, so it runs uncompiled.
        with _one_at_a_time, torch.compiler.set_stance("force_eager"):
            yield steps
    finally:
        _recorder.steps, _recorder.has_states = earlier


def is_recording() -> bool:
    return not torch.compiler.is_compiling() and _recorder.steps is not None


def note_state(state: Tensor) -> None:
    """Notes a model's state [N, d, f] before its first layer, or after a layer."""
    if is_recording():
        assert _recorder.steps is not None
        _recorder.steps.append(Step(state))
        _recorder.has_states = True


def note_end() -> None:
    """Notes that the last state was a model's last. What follows are layers of another model."""
    if is_recording():
        _recorder.has_states = False


def noted(states: Iterator[Tensor]) -> Iterator[Tensor]:
    """The same states of a model, each of which is noted as it comes."""
    return _noting(states) if is_recording() else states


def _noting(states: Iterator[Tensor]) -> Iterator[Tensor]:
    for state in states:
        note_state(state)
        yield state
    note_end()


def note_sheaf(x: Tensor, describe: Describe) -> None:
    """Notes, while `is_recording`, that a sheaf is applied to x.

    A layer's sheaf is the first that is noted after its state. In a model that notes no states,
    such as a user's own, each sheaf counts as a layer whose state is x.
    """
    steps = _recorder.steps
    assert steps is not None
    if not _recorder.has_states:
        described = describe()  # such a model may go on to change x in place
        steps.append(Step(x.clone(), lambda: described))
    elif steps[-1].describe is None:
        steps[-1].describe = describe


def symmetric_maps(ends: Pair, edge_linear: Tensor | None = None, **fields: Any) -> RawMaps:
    """NSD's part, in which A = map(P_i + Q_j) and B = map(P_j + Q_i) for `ends` = (P, Q).

    The one `edge_linear` serves both maps. The other `fields` are those of `RawMaps`.
    """
    p, q = ends
    for_both = None if edge_linear is None else (edge_linear, edge_linear)
    return RawMaps((p, q), (q, p), edge_linear=for_both, **fields)


def maps_of_nodes(of_receivers: Tensor, of_senders: Tensor, first_stalk: int = 0) -> RawMaps:
    """The part in which A belongs to the receiver and B to the sender. Both are [N, d, d]."""
    from .ops import Maps

    a, b = of_receivers.flatten(1), of_senders.flatten(1)
    zeros = a.new_zeros(()).expand_as(a)
    d = of_receivers.shape[1]
    return RawMaps((a, zeros), (zeros, b), Maps("full"), d, first_stalk, tanh=False)
