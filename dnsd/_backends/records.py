"""How an operator's arguments are declared: as a NamedTuple whose tensors are annotated.

A shape is a list of names, whose values the record's `sizes()` gives. A field may be a record
itself. The first field is the state, which decides the device and the precision. The last may be
`features`, a record or None.
"""

import typing
from collections.abc import Sequence
from typing import Annotated, Any, NamedTuple

from torch import Tensor

# What each name in a record's shapes stands for: a size, or several. The compiler's are symbols.
Sizes = dict[str, Any]
Record = tuple[Any, ...]  # a NamedTuple of an operator's arguments


class Array(NamedTuple):
    """The annotation of a floating-point tensor."""

    shape: str | None
    learned: bool | str = True  # it takes a gradient; or the name of the flag that says so
    wide: bool = True  # it has the type of the sums, and otherwise the state's own
    pack: str | None = None  # the gradients of one pack come end to end, as one tensor


class Field(NamedTuple):
    """One argument of an op."""

    name: str
    schema: str  # its type in torch's words
    array: Array | None


_SCHEMAS: dict[Any, str] = {Tensor: "Tensor", Tensor | None: "Tensor?"}


class _Span(NamedTuple):
    """Where a record's own fields lie, once the records that hold it have been opened."""

    record: Any  # its class
    start: int
    end: int


class Layout:
    """A record's `fields` end to end, as an op takes them. The annotation of an inner record, if it
    has one, is a prefix for the names of its fields."""

    def __init__(self, record: type[Record], with_features: bool = False) -> None:
        self._with_features = with_features
        self.fields: list[Field] = []
        self._spans: list[_Span] = []  # outermost first, and from left to right
        self._add(record, "")
        self._count = len(self.fields)

    def _add(self, record: type[Record], prefix: str) -> None:
        hints = typing.get_type_hints(record, include_extras=True)
        self._spans.append(_Span(record, len(self.fields), len(self.fields) + len(hints)))
        for name, hint in hints.items():
            is_annotated = typing.get_origin(hint) is Annotated
            kind, note = typing.get_args(hint) if is_annotated else (hint, None)
            if name == "features":
                if self._with_features:
                    features, _none = typing.get_args(hint)
                    self._add(features, "")
            elif hasattr(kind, "_fields"):
                self._add(kind, note or "")
            else:
                self.fields.append(Field(prefix + name, _SCHEMAS.get(kind) or kind.__name__, note))

    def flatten(self, record: Record) -> list[Any]:
        """The value of each of the `fields`."""
        values: list[Any] = [record]
        for _, start, _ in self._spans:
            values[start : start + 1] = values[start]
        return values[: self._count]

    def rebuild(self, flat: Sequence[Any]) -> Any:  # noqa: ANN401 (the class is the layout's)
        """The inverse of `flatten`. It ignores values after the last field."""
        values = [*flat[: self._count], None]  # None stands for features that are left out
        for record, start, end in reversed(self._spans):
            values[start:end] = [record(*values[start:end])]
        return values[0]

    def rebuild_quickly(self, flat: Sequence[Any]) -> Any:  # noqa: ANN401
        """`rebuild` without the records' own constructors. The compiler cannot trace it."""
        values = [*flat[: self._count], None]
        for record, start, end in reversed(self._spans):
            values[start:end] = [tuple.__new__(record, values[start:end])]
        return values[0]
