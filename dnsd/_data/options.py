"""The options for reading a graph. `load_graph` documents each."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from numbers import Integral
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, TypeAlias

from .._checks import check_choice, check_flags, check_options
from .files import FileError, Place

if TYPE_CHECKING:
    import networkx as nx
    import numpy as np
    import pandas as pd
    from scipy import sparse
    from torch import Tensor
    from torch_geometric import data as pyg

Location: TypeAlias = "str | PathLike[str]"
ArraySource: TypeAlias = "Location | np.ndarray | Tensor | sparse.spmatrix | pd.DataFrame"
TableSource: TypeAlias = "ArraySource | nx.Graph | Sequence[Sequence[object]]"
Relations: TypeAlias = "Mapping[tuple[str, str, str], TableSource] | pyg.HeteroData"
GraphSource: TypeAlias = "TableSource | Relations | pyg.Data | pyg.Dataset | Sequence[pyg.Data]"
Fold: TypeAlias = "dict[str, Any]"
SplitSource: TypeAlias = "Location | Fold | Sequence[Fold]"
ColumnName: TypeAlias = "str | int"  # a name, or a number from 1 or back from -1
ColumnNames: TypeAlias = "ColumnName | Sequence[ColumnName]"

# The forms in which labels are read: a class, numbers, or yes or no for each of several labels.
LabelForm = Literal["classification", "regression", "multilabel"]

LAYOUTS = ("list", "columns", "matrix")
MERGES = ("mean", "sum", "count")
PATHS = ("nodes", "features", "graph_labels", "split_file")
FLAGS = (
    "header",
    "directed",
    "skip_unknown",
    "skip_invalid",
    "keep_first",
    "bipartite",
    "hyperedges",
)
_LISTS = ("label", "unlabelled", "ignore", "categorical", "edge_features", "ends")
_CHOICES = {"decimal": (".", ","), "dates": ("dmy", "mdy"), "layout": LAYOUTS, "merge": MERGES}


class Target(NamedTuple):
    """All that a reader knows of a task."""

    task: str
    labels: LabelForm | None  # None: the task learns the edges themselves

    @classmethod
    def of_labels(cls, form: LabelForm) -> Target:
        """The task that such labels imply, which has the form's name."""
        return cls(form, form)


@dataclasses.dataclass(frozen=True)
class ReadOptions:
    """Columns are named by text here, even where the user gave their numbers."""

    nodes: TableSource | None = None
    id: str | None = None
    label: Sequence[str] = ()
    unlabelled: Sequence[str] = ()
    ignore: Sequence[str] = ()
    categorical: Sequence[str] = ()
    features: ArraySource | None = None
    weight: str | None = None
    edge_features: Sequence[str] = ()
    ends: Sequence[str] = ()
    header: bool | None = None
    layout: str | None = None
    directed: bool = False
    skip_unknown: bool = False
    keep_first: bool = False
    decimal: str | None = None
    dates: str | None = None
    split_file: SplitSource | None = None
    graph: str | None = None
    graph_labels: TableSource | None = None
    smiles: str | None = None
    skip_invalid: bool = False
    bipartite: bool = False
    hyperedges: bool = False
    relation: str | None = None
    merge: str | None = None
    time: str | None = None
    group: str | None = None

    # These two are not the user's keywords.
    target: Target | None = None  # None: it follows from the labels
    all_as_text: bool = False  # infer typed columns too, as the runs of formats 1 and 2 did

    @classmethod
    def parse(cls, target: Target | None = None, **given: Any) -> ReadOptions:
        """Checks a user's keywords, and gives each its one form. None stands for the default."""
        check_options("load_graph", given, OPTIONS)
        parsed = {name: _parsed(name, value) for name, value in given.items() if value is not None}
        if len(parsed.get("ends", ())) not in (0, 2):
            raise ValueError(f"ends must be two columns, source and target, not {parsed['ends']}")
        options = cls(**parsed, target=target)
        options._check_they_go_together()
        return options

    def _check_they_go_together(self) -> None:
        if self.bipartite and self.hyperedges:
            raise ValueError("--bipartite and --hyperedges exclude each other")
        if self.group is not None and self.learns_edges:
            raise ValueError(
                "--group splits nodes or graphs; links are split at random or by --time"
            )
        if self.group is not None and self.split_file is not None:
            raise ValueError("--group draws the splits, so it takes no --splits")

    @property
    def how_to_merge(self) -> str | None:
        """What repeated edges become. By default directed ones stay as they are."""
        return self.merge or (None if self.directed else "mean")

    @property
    def label_form(self) -> LabelForm | None:
        """The form that the task asks for; None if there is no task yet, or it has no labels."""
        return self.target.labels if self.target else None

    @property
    def learns_edges(self) -> bool:
        return self.target is not None and self.target.labels is None

    def given(self) -> list[str]:
        """The names of the options that the user has set."""

        def is_default(name: str) -> bool:
            value, default = getattr(self, name), getattr(ReadOptions, name)
            return type(value) is type(default) and value == default

        return [name for name in OPTIONS if not is_default(name)]

    def refuse_all_but(self, allowed: Iterable[str], place: Place, content: str) -> None:
        """Raises for any other option, which would have no effect on what the place holds."""
        for name in self.given():
            if name not in (*allowed, "split_file"):
                raise FileError(place, f"holds {content}, so {flag(name)} does not apply")


OPTIONS = tuple(
    field.name
    for field in dataclasses.fields(ReadOptions)
    if field.name not in ("target", "all_as_text")
)


def flag(option: str) -> str:
    """An option's name on the command line."""
    return f"--{option.replace('_', '-')}"


def as_path(source: object) -> object:
    """A `Path` in place of a file's name, and anything else as it is."""
    return Path(source) if isinstance(source, (str, PathLike)) else source


def _parsed(name: str, value: object) -> Any:  # noqa: ANN401 (each option has its own type)
    if name in _CHOICES:
        check_choice(name, value, _CHOICES[name])
        return value
    if name in PATHS:
        return as_path(value)
    if name in FLAGS:
        check_flags(**{name: value})
        return bool(value)
    if name in _LISTS:
        is_one = isinstance(value, (str, Integral)) or not isinstance(value, Iterable)
        return (str(value),) if is_one else tuple(map(str, value))  # type: ignore[call-overload]
    if name == "relation" and isinstance(value, (tuple, list)):
        return ".".join(map(str, value))
    return str(value)
