"""Keeps the calls that reach the kernels, so that they can be made again."""

import contextlib
import threading
from collections.abc import Hashable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from torch import Tensor

if TYPE_CHECKING:
    from .operator import Operator


class KernelCall(NamedTuple):
    operator: "Operator[Any]"
    values: Sequence[Any]  # its record's fields, end to end

    @property
    def state(self) -> Tensor:
        state: Tensor = self.values[0]
        return state

    def in_float64_on_the_cpu(self) -> "KernelCall":
        def moved(tensor: Tensor) -> Tensor:
            return tensor.cpu().double() if tensor.is_floating_point() else tensor.cpu()

        values = [moved(value) if isinstance(value, Tensor) else value for value in self.values]
        return self._replace(values=values)

    def run_again(self) -> tuple[Tensor, dict[str, Tensor]]:
        """The output on the chosen back end, and by name the arrays that take a gradient."""
        values, leaves = list(self.values), {}
        for position in self.operator.learned_positions(values):
            name, array = self.operator.field_names[position], values[position].detach()
            if name == "network":  # without a bias, a loop's message of 0 would lie on its kink
                array = array.masked_fill(array == 0, 0.01)
            # An NSD layer has one edge_linear for both maps, and so only one gradient.
            is_shared = name == "edge_linear" and array[0].equal(array[1])
            leaves[name] = (array[0] if is_shared else array).requires_grad_()
            values[position] = leaves[name].expand_as(array)
        return self.operator.with_values(values), leaves

    def __str__(self) -> str:
        """With what decides which kernel runs."""
        fields = zip(self.operator.field_names, self.values, strict=True)
        settings = [f"{name}={value}" for name, value in fields if _is_setting(value)]
        state = f"a state {list(self.state.shape)} of {self.state.dtype}"
        return f"{self.operator.name}({', '.join([state, *settings])})"


def _is_setting(value: object) -> bool:
    """Whether it is a word, a number or a flag, and is neither 0 nor off."""
    return isinstance(value, (str, int, float)) and bool(value)


class _Watch(threading.local):
    calls: dict[Hashable, KernelCall] | None = None


_watch = _Watch()


@contextlib.contextmanager
def watching_the_kernels() -> Iterator[dict[Hashable, KernelCall]]:
    """Yields a table, which gains a copy of this thread's first call of each kind and size."""
    calls: dict[Hashable, KernelCall] = {}
    _watch.calls = calls
    try:
        yield calls
    finally:
        _watch.calls = None


def note_call(operator: "Operator[Any]", values: Sequence[Any]) -> None:
    """`values` end with the back end's name."""
    if _watch.calls is None:
        return
    kind = operator.name, *(v.shape if isinstance(v, Tensor) else v for v in values)
    if kind not in _watch.calls:
        copies = [v.detach().clone() if isinstance(v, Tensor) else v for v in values[:-1]]
        _watch.calls[kind] = KernelCall(operator, copies)
