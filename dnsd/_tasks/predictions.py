"""What a trained model predicts: named tuples, which can also become a DataFrame. Their tensors
are on the CPU."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor

from .._data.dataset import Dataset, Name

if TYPE_CHECKING:
    import pandas as pd

Self = TypeVar("Self", bound="_WithNaming")


@dataclasses.dataclass(frozen=True)
class Naming:
    """What `to_frame` needs besides the tuple: the columns' names, and the user's own types."""

    columns: list[str]
    ids: Sequence[Name]  # of all the data set's rows
    own_ids: pd.Series | Sequence[object] | None = None
    classes: Sequence[Name] = ()
    class_type: str | None = None
    of_targets: Naming | None = None  # of links between two types; the ids above are the sources'

    @classmethod
    def of(cls, dataset: Dataset, columns: list[str]) -> Naming:
        if dataset.sides is not None and (types := dataset.types) is not None:
            of_targets = cls(columns, types.ids[1], types.own_ids[1])
            return cls(columns, types.ids[0], types.own_ids[0], of_targets=of_targets)
        return cls(
            columns, dataset.ids, dataset.own_ids, dataset.classes, dataset.encoding.label_type
        )

    def all_own_ids(self) -> pd.Series:
        from .._data.frames import own_ids

        return own_ids(self.ids, self.own_ids)

    def own_classes(self) -> dict[Name, object]:
        from .._data.frames import in_own_type

        return dict(zip(self.classes, in_own_type(self.classes, self.class_type), strict=True))


def with_spread(columns: list[str], numbers: int) -> list[str]:
    """Those columns, and one for the spread of each of the last that many."""
    return [*columns, *(f"sd_{name}" for name in columns[-numbers:])]


class _WithNaming:
    """Keeps a `Naming` beside a tuple's fields, so that the tuple unpacks as it always has.

    Attributes:
        spread: of a `BSNNModel`, the standard deviation over its draws of each of the numbers,
            which are their mean. Otherwise None.
    """

    spread: Tensor | None = None
    _naming: Naming | None = None

    def _repr_html_(self) -> str | None:
        """A notebook shows its table, in place of every id."""
        if self._naming is None:
            return None
        return str(self.to_frame().to_html(notebook=True, max_rows=10, show_dimensions=True))

    def to_frame(self) -> pd.DataFrame:
        raise NotImplementedError

    def _named(self: Self, naming: Naming) -> Self:
        self._naming = naming
        return self

    def _frame(self, leading: list[object], numbers: Tensor) -> pd.DataFrame:
        """The `leading` columns and then those of the numbers, under the naming's columns."""
        import pandas as pd

        table, names = self._with_spread(numbers), self._known_naming().columns
        frame = pd.DataFrame(dict(enumerate([*leading, *table.numpy().T])))
        frame.columns = (
            names if self.spread is None else with_spread(names, len(names) - len(leading))
        )
        return frame

    def _with_spread(self, numbers: Tensor) -> Tensor:
        """A row for each prediction: its numbers, and then any spread."""
        parts = [numbers] if self.spread is None else [numbers, self.spread]
        return torch.column_stack(parts)

    def _known_naming(self) -> Naming:
        if self._naming is None:
            raise ValueError(
                "only what `predict` has just returned knows its columns; predict again"
            )
        return self._naming


class _ClassFields(NamedTuple):
    ids: list[Name]
    labels: list[Name] | list[list[Name]]
    probabilities: Tensor


class Predictions(_ClassFields, _WithNaming):
    """The classes of nodes or graphs.

    Attributes:
        ids: as text, if they come from a table.
        labels: each one's class; for multilabel, the list of its labels above one half.
        probabilities: [n, classes], in the order of the model's `classes`.
    """

    def to_frame(self) -> pd.DataFrame:
        """The columns of `dnsd predict`, with ids and labels in the data's own types."""
        naming = self._known_naming()
        own = naming.own_classes()
        labels = [
            [own[name] for name in label] if isinstance(label, list) else own[label]
            for label in self.labels
        ]
        return self._frame([naming.all_own_ids(), labels], self.probabilities)


class _ValueFields(NamedTuple):
    ids: list[Name]
    values: Tensor


class ValuePredictions(_ValueFields, _WithNaming):
    """The values of a regression.

    Attributes:
        ids: as text, if they come from a table.
        values: [n, labels], in their own units and in the order of the model's `classes`.
    """

    def to_frame(self) -> pd.DataFrame:
        """The columns of `dnsd predict`, with ids in the types that the data gave them."""
        return self._frame([self._known_naming().all_own_ids()], self.values)


class _LinkFields(NamedTuple):
    sources: list[Name]
    targets: list[Name]
    scores: Tensor


class LinkPredictions(_LinkFields, _WithNaming):
    """Pairs of nodes, and how likely each is to be joined.

    Attributes:
        sources: with `targets`, their ids; as text, if they come from a table.
        scores: [n], from 0 to 1, as if half of all pairs were joined.
    """

    def to_frame(self) -> pd.DataFrame:
        """The columns of `dnsd predict`, with ids in the types that the data gave them."""
        ends: list[object] = [
            naming.all_own_ids().iloc[rows].reset_index(drop=True)
            for naming, rows in zip(self._namings(), self._rows(), strict=True)
        ]
        return self._frame(ends, self.scores)

    def _namings(self) -> tuple[Naming, Naming]:
        """That of the sources, and that of the targets."""
        naming = self._known_naming()
        return naming, naming.of_targets or naming

    def _rows(self) -> list[list[int]]:
        """Where the sources are among their naming's ids, and the targets among theirs."""
        rows = []
        for naming, names in zip(self._namings(), (self.sources, self.targets), strict=True):
            row_of = {name: row for row, name in enumerate(naming.ids)}
            rows.append([row_of[name] for name in names])
        return rows


AnyPredictions = Predictions | ValuePredictions | LinkPredictions


def rows_of(predictions: AnyPredictions) -> Iterator[tuple[list[str], np.ndarray]]:
    """Each prediction's ids and labels as text, and its numbers. Several labels are joined by |."""
    *names, numbers = predictions
    assert isinstance(numbers, Tensor)
    for *cells, values in zip(*names, predictions._with_spread(numbers).numpy(), strict=True):
        texts = ["|".join(map(str, c)) if isinstance(c, list) else str(c) for c in cells]
        yield texts, values
