"""A DataFrame as a `Table`, in which each column keeps its type."""

import functools
from collections.abc import Callable, Iterable, Sequence
from numbers import Real

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pandas.api.types import infer_dtype

from . import cells
from .cells import TEXT, Cells
from .column import Column, Kind, Rows, normalised
from .files import Place
from .table import Table

# By NumPy's letter for a dtype, and by pandas' word for what a column of objects holds.
_KIND_OF_DTYPE = {
    **dict.fromkeys("iufm", Kind.NUMBER),
    "b": Kind.CATEGORY,
    "M": Kind.DATE,
    "c": Kind.COMPLEX,
}
_KIND_OF_OBJECTS = {
    **dict.fromkeys(["integer", "floating", "mixed-integer-float", "decimal"], Kind.NUMBER),
    **dict.fromkeys(["timedelta", "timedelta64", "empty"], Kind.NUMBER),
    **dict.fromkeys(["datetime", "datetime64", "date", "period"], Kind.DATE),
    **dict.fromkeys(["boolean", "bytes", "time", "interval"], Kind.CATEGORY),
    "string": Kind.TEXT,
    "complex": Kind.COMPLEX,
}


class FrameColumn(Column):
    """A column of a DataFrame. Its text is made only if someone asks for it."""

    def __init__(self, values: pd.Series, kind: Kind) -> None:
        self._values = values
        self.kind = kind

    def __len__(self) -> int:
        return len(self._values)

    @classmethod
    def of(cls, values: pd.Series | pd.Index) -> "FrameColumn":
        """With the kind that its dtype says, or else that all its objects have."""
        series = pd.Series(values.array, dtype=values.dtype if values.dtype == object else None)
        if isinstance(series.dtype, pd.SparseDtype):
            series = series.sparse.to_dense()
        if series.dtype == object and infer_dtype(series).startswith("mixed"):
            series = _with_scalars_unwrapped(series)
        return cls(series, _kind_of(series))

    @functools.cached_property
    def text(self) -> Cells:
        return _as_text(self._values)

    @property
    def own_values(self) -> pd.Series:
        return self._values

    def take(self, rows: Rows) -> "FrameColumn":
        return FrameColumn(self._values.iloc[rows], self.kind)

    def as_kind(self, kind: Kind) -> Column:
        """Text that is inferred keeps its own values, in which ids and classes are given back."""
        if self.kind is Kind.TEXT:
            return FrameColumn(self._values, kind)
        return super().as_kind(kind)

    def emptied(self, rows: np.ndarray) -> "FrameColumn":
        """With nothing in the cells of a mask. Whole numbers stay whole."""
        values = self._values.convert_dtypes() if self._values.dtype.kind in "biu" else self._values
        return FrameColumn(values.mask(rows), self.kind)

    def is_blank(self) -> bool:
        if self.kind is Kind.NUMBER:
            return bool(self._values.isna().all())
        return super().is_blank()

    def numbers(self, mark: str = ".") -> np.ndarray:
        if self.kind is Kind.NUMBER:
            return _as_numbers(self._values)
        values = super().numbers(mark)
        values[self._is_number] = self._values[self._is_number].to_numpy(float)
        return values

    def proven_mark(self) -> str | None:
        """A cell that is a number says nothing about how the text beside it is written."""
        if self.kind not in (Kind.WRITTEN, Kind.TEXT, Kind.CATEGORY):
            return None
        return cells.proven_mark(self.text.filter(~self._is_number))

    @functools.cached_property
    def _is_number(self) -> np.ndarray:
        if self.kind is Kind.TEXT:
            return np.zeros(len(self._values), dtype=bool)
        is_number = (isinstance(v, Real) and not isinstance(v, bool) for v in self._values)
        return np.fromiter(is_number, bool, len(self._values))


class NodeIds(Column):
    """The ids of NetworkX's nodes. Any object may be one, and its text is its `str`."""

    def __init__(self, nodes: Iterable[object]) -> None:
        self._nodes = pd.Series(list(nodes), dtype=object)
        super().__init__(cells.as_cells([normalised(str(node)).strip() for node in self._nodes]))

    @property
    def own_values(self) -> pd.Series:
        return self._nodes.infer_objects()

    def take(self, rows: Rows) -> "NodeIds":
        return NodeIds(self._nodes.iloc[rows])


def from_frame(place: Place, kind: str, frame: pd.DataFrame) -> Table:
    """The index comes first, since it may hold the ids. Without a name it has no number."""
    levels = [frame.index.get_level_values(k) for k in range(frame.index.nlevels)]
    columns = [*levels, *(values for _, values in frame.items())]
    names = ["" if name is None else str(name) for name in (*frame.index.names, *frame.columns)]
    header = [normalised(name).strip() for name in names]
    is_unnamed = all(name is None for name in frame.index.names)
    unnumbered = len(levels) if is_unnamed else 0
    return Table.of(place, kind, list(map(FrameColumn.of, columns)), header, unnumbered)


def from_sheet(place: Place, kind: str, frame: pd.DataFrame) -> Table:
    """A spreadsheet, whose header is among its rows. Its cells have types, but its columns none."""
    columns = [FrameColumn(values, Kind.WRITTEN) for _, values in frame.items()]
    return Table.of(place, kind, columns, None).without([""] * len(columns))


def days_of(column: Column) -> np.ndarray:
    """A column of the kind `DATE` as days since 1970. A time without a zone is taken as UTC."""
    times = column.own_values
    assert times is not None
    if infer_dtype(times) == "period":
        times = times.map(lambda period: period.start_time, na_action="ignore")
    return cells.days_since_1970(pd.to_datetime(times.astype(object), utc=True))


def class_type_of(column: Column) -> str | None:
    """The type of a typed column's classes, as a key of `_FROM_TEXT`; None for a text file's."""
    values = column.own_values
    if values is None or infer_dtype(values) in ("mixed", "mixed-integer"):
        return None
    if isinstance(values.dtype, pd.CategoricalDtype):
        values = values.cat.categories
    values = values.dropna().unique()
    found = _SAME_TYPES.get(infer_dtype(values), infer_dtype(values))
    if found == "interval" and not isinstance(values[0].left, Real):
        return "string"
    if found == "string" and not {"true", "false", "TRUE", "FALSE"}.isdisjoint(values):
        for case in ("lower case", "upper case"):  # as classes, they are True and False
            if all(_FROM_TEXT[case](word) == word for word in values):
                return case
    return found if found in _FROM_TEXT else "string"


def _interval(text: str) -> pd.Interval:
    """From text such as (0.5, 1]."""
    sides = {"[]": "both", "[)": "left", "(]": "right", "()": "neither"}
    return pd.Interval(*map(float, text[1:-1].split(",")), closed=sides[text[0] + text[-1]])


_SAME_TYPES = {
    "mixed-integer-float": "floating",
    "datetime64": "datetime",
    "timedelta64": "timedelta",
}
_FROM_TEXT: dict[str, Callable[[str], object]] = {
    "integer": int,
    "floating": float,
    "boolean": lambda text: text == "True",
    "datetime": pd.Timestamp,
    "date": lambda text: pd.Timestamp(text).date(),
    "timedelta": pd.Timedelta,
    "interval": _interval,
    "string": str,
    "lower case": str.lower,
    "upper case": str.upper,
}


def in_own_type(names: Iterable[object], own_type: str | None) -> list[object]:
    """Ids or classes in the type that `class_type_of` gave. Without one, as those of a text file
    are, they become whole numbers or truth values if that loses nothing of their text."""
    listed = list(names)
    if not all(isinstance(name, str) for name in listed):
        return listed
    if own_type is None:
        whole = pc.match_substring_regex(cells.as_cells(map(str, listed)), r"^(0|-?[1-9]\d{0,17})$")
        if pc.all(whole).as_py():
            own_type = "integer"
        else:
            own_type = "boolean" if set(listed) <= {"True", "False"} else "string"
    return [_FROM_TEXT[own_type](str(name)) for name in listed]


def own_ids(ids: Iterable[object], own: pd.Series | Sequence[object] | None) -> pd.Series:
    """The ids in the types that the user's data has for them. `own` is None for a text file's."""
    return pd.Series(in_own_type(ids, None) if own is None else own).reset_index(drop=True)


def is_list(value: object) -> bool:
    return isinstance(value, Iterable) and not isinstance(value, (str, bytes, dict))


def _with_scalars_unwrapped(values: pd.Series) -> pd.Series:
    """The numbers themselves, where each array or tensor in the column holds only one."""
    arrays = [value for value in values if hasattr(value, "shape")]
    if not arrays or any(np.prod(array.shape) != 1 for array in arrays):
        return values
    # Parquet gives lists as arrays, and a list of one whole number may name a feature.
    if any(isinstance(array, np.ndarray) and array.ndim for array in arrays):
        return values
    return pd.Series([v.item() if hasattr(v, "shape") else v for v in values], dtype=object)


def _kind_of(values: pd.Series) -> Kind:
    if isinstance(values.dtype, pd.CategoricalDtype):
        return Kind.CATEGORY
    if values.dtype.kind in _KIND_OF_DTYPE:
        return _KIND_OF_DTYPE[values.dtype.kind]
    if isinstance(values.dtype, pd.StringDtype):
        return Kind.TEXT
    objects = values.dropna().astype(object)
    if (found := infer_dtype(objects)) in _KIND_OF_OBJECTS:
        return _KIND_OF_OBJECTS[found]
    return Kind.LIST if all(map(is_list, objects)) else Kind.WRITTEN


def _as_numbers(values: pd.Series) -> np.ndarray:
    """In float64, with NaN for an empty cell. A length of time is its number of days."""
    if infer_dtype(values).startswith("timedelta"):
        values = pd.to_timedelta(values) / pd.Timedelta(days=1)
    return np.array(values.to_numpy(float, na_value=np.nan))


def _as_text(values: pd.Series) -> Cells:
    if values.dtype.kind in "iuf":
        array = pa.array(values.astype("float32") if values.dtype == "float16" else values)
        present = values.dropna().to_numpy(float)
        if values.dtype.kind == "f" and ((present % 1 == 0) & (abs(present) < 2**53)).all():
            array = array.cast(pa.int64())  # pandas makes floats of ids that have a gap
        return pc.fill_null(array.cast(TEXT), "")
    if infer_dtype(values) == "string":
        text = pc.fill_null(pa.array(values, from_pandas=True).cast(TEXT), "")
        if pc.all(pc.string_is_ascii(text)).as_py():
            return pc.ascii_trim_whitespace(text)
    is_empty = values.isna()
    return cells.as_cells(
        ["" if empty else _cell_text(value) for value, empty in zip(values, is_empty, strict=True)]
    )


def _cell_text(value: object) -> str:
    if hasattr(value, "detach"):  # a tensor, whose own text shows only some of its digits
        value = value.detach().flatten().tolist()
    if isinstance(value, Iterable) and is_list(value):
        return f"[{', '.join(map(str, value))}]"
    return normalised(str(value)).strip()
