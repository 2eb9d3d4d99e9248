"""`Encoding`: how a data set's features were made. A run stores it, and encodes the data that it
later predicts in the same way."""

import dataclasses
import types
import typing
from typing import TypeVar

from .._json import JsonObject

Record = TypeVar("Record")


@dataclasses.dataclass(frozen=True)
class NumberColumn:
    """Standardised numbers."""

    name: str
    mean: float | int
    scale: float | int
    decimal: str | None  # the mark, if the training data showed it


@dataclasses.dataclass(frozen=True)
class DateColumn:
    """Standardised days since 1970."""

    name: str
    mean: float | int
    scale: float | int
    dates: str | None  # "dmy" or "mdy", if the training data showed it


@dataclasses.dataclass(frozen=True)
class CategoryColumn:
    """One feature for each category."""

    name: str
    categories: list


@dataclasses.dataclass(frozen=True)
class ListLayout:
    """How a list of numbers for each node becomes `width` features."""

    kind: str  # "values", or the "indices" of the features that the node has
    width: int


@dataclasses.dataclass(frozen=True)
class ListColumn(ListLayout):
    """A list of numbers in each cell."""

    name: str


ColumnEncoding = NumberColumn | DateColumn | CategoryColumn | ListColumn
# In JSON, a column's kind is told by the field that only it has.
_COLUMN_KINDS: dict[str, type[ColumnEncoding]] = {
    "decimal": NumberColumn,
    "dates": DateColumn,
    "categories": CategoryColumn,
    "kind": ListColumn,
}


@dataclasses.dataclass(frozen=True)
class NodeType:
    """One type of a typed graph."""

    name: str
    width: int  # its features, without the constant that follows them
    encoding: "Encoding"


@dataclasses.dataclass(frozen=True)
class Relation:
    """One relation of a typed graph, between the names of two types."""

    source: str
    name: str
    target: str
    width: int  # its edge features
    encoding: "Encoding"


@dataclasses.dataclass(frozen=True)
class Encoding:
    """Two encodings are equal if they make the same features for the same task."""

    source: str  # "tables", "arrays" or "mat"
    directed: bool
    task: str = "classification"
    whole_graphs: bool = False

    # Of tables. The text fields are the names of columns.
    columns: tuple[ColumnEncoding, ...] = ()
    extra: ListLayout | None = None  # of the file of more features
    edge_columns: tuple[ColumnEncoding, ...] = ()
    weight: str | None = None
    graph: str | None = None
    smiles: str | None = None
    id: str | None = dataclasses.field(default=None, compare=False)

    categories: list | None = None  # of each column of a Facebook100 file

    merge: str | None = None  # as --merge gave it

    # Of a typed graph, in the order of its numbering. A hypergraph has two types.
    node_types: tuple[NodeType, ...] = ()
    relations: tuple[Relation, ...] = ()
    hyperedges: bool = False
    one_hot_ids: list | None = None  # of one type, if it has no features but these

    # Formats 1 and 2 did not record these.
    label_type: str | None = dataclasses.field(default=None, compare=False)  # of typed classes
    has_weights: bool | None = dataclasses.field(default=None, compare=False)
    labels: list | None = dataclasses.field(default=None, compare=False)  # their columns' names
    unlabelled: list | None = dataclasses.field(default=None, compare=False)  # as the flag gave it

    def to_json(self) -> JsonObject:
        """The fields that are not at their defaults, and those that its source always has."""
        always = _REQUIRED.get(self.source, ())
        defaults = {field.name: field.default for field in dataclasses.fields(self)}
        stored = {
            name: value
            for name, value in dataclasses.asdict(self).items()
            if name in always or value != defaults[name]
        }
        for name in stored.keys() & _PARTS:
            for part, of_part in zip(getattr(self, name), stored[name], strict=True):
                of_part["encoding"] = part.encoding.to_json()
        return stored

    @classmethod
    def from_json(cls, stored: JsonObject) -> "Encoding":
        """Checks what it reads, since a run of format 1 has no digest to show an edit."""
        for name in ("source", "directed", *_REQUIRED.get(stored["source"], ())):
            if name not in stored:
                raise ValueError(f"its encoding has no proper {name!r}")
        fields = dict(stored)
        for name in ("columns", "edge_columns"):
            fields[name] = tuple(map(_column_from_json, stored.get(name, ())))
        if stored.get("extra") is not None:
            fields["extra"] = _checked_record(ListLayout, stored["extra"])
        for name, kind in _PARTS.items():
            fields[name] = tuple(
                kind(**part | {"encoding": cls.from_json(part["encoding"])})
                for part in stored.get(name, ())
            )
        return _checked_record(cls, fields)


_PARTS = {"node_types": NodeType, "relations": Relation}
_REQUIRED = {"tables": ("columns", "extra"), "mat": ("categories",)}


def _column_from_json(stored: JsonObject) -> ColumnEncoding:
    kinds = (kind for field, kind in _COLUMN_KINDS.items() if field in stored)
    return _checked_record(next(kinds, NumberColumn), stored)


def _checked_record(record: type[Record], values: JsonObject) -> Record:
    """The dataclass with those values, each of which must be of its field's type."""
    fields = dataclasses.fields(record)  # type: ignore[arg-type]
    for field in fields:
        value = values.get(field.name, field.default)
        is_union = isinstance(field.type, types.UnionType)
        allowed = field.type if is_union else typing.get_origin(field.type) or field.type
        if not isinstance(value, allowed):  # type: ignore[arg-type]
            raise ValueError(f"its encoding has no proper {field.name!r}")
    return record(**{field.name: values[field.name] for field in fields if field.name in values})
