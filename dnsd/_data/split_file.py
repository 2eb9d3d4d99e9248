"""A user's own splits: one fold or a list of them, as JSON, as an `.npz`, or in memory."""

from __future__ import annotations

import dataclasses
import json
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from .dataset import Dataset, are_shuffled_row_numbers
from .drawn_splits import PARTS
from .files import FileError, Place, place_of, read_archive, reading, warn
from .options import Fold, SplitSource

_PART_OF_NAME = {
    name + ending: part
    for part, names in enumerate([("train", "training"), ("val", "valid", "validation"), ("test",)])
    for name in names
    for ending in ("", "_mask", "_masks")
}


def with_splits(dataset: Dataset, source: SplitSource) -> Dataset:
    """The data set with those splits in place of its own.

    Each part of a fold is a list of ids, which are strings; of the rows of the user's table, which
    count from 0; or of true and false, or 1 and 0, for each of those rows.
    """
    place = place_of(source, "splits")
    finder = _RowFinder(dataset, place)
    with reading(place, "a JSON of splits"):
        folds = _folds(source)
        masks = np.zeros((len(folds), len(PARTS), len(dataset.ids)), dtype=bool)
        for number, fold in enumerate(folds):
            for name, entries in _flattened(fold).items():
                if name not in _PART_OF_NAME:
                    raise FileError(place, f"fold {number} has {name!r}, not {', '.join(PARTS)}")
                rows = finder.rows_of(entries, number, is_mask="_mask" in name)
                masks[number, _PART_OF_NAME[name], rows] = True
            in_two_parts = masks[number].sum(0) > 1
            if in_two_parts.any():
                name = repr(dataset.ids[in_two_parts.argmax()])
                raise FileError(place, f"fold {number} has {name} in two parts")
    if not folds:
        raise FileError(place, "has no fold")
    if finder.has_seen_numbers and are_shuffled_row_numbers(dataset.ids):
        warn(place, "its numbers count rows; write ids as strings")
    return dataclasses.replace(dataset, masks=masks)


def _folds(source: SplitSource) -> list[Fold]:
    from .text_file import read_text

    if isinstance(source, Path) and source.suffix.lower() == ".npz":
        return _folds_of_an_archive(source)
    content = json.loads(read_text(source)) if isinstance(source, Path) else source
    return [content] if isinstance(content, dict) else list(content)  # type: ignore[arg-type]


def _folds_of_an_archive(path: Path) -> list[Fold]:
    """An array with two dimensions has a row for each fold."""
    arrays, names = read_archive(path, _PART_OF_NAME)
    if not arrays:
        raise FileError(path, f"has no train_mask, val_mask or test_mask, but {', '.join(names)}")
    by_fold = {name: np.atleast_2d(array) for name, array in arrays.items()}
    return [dict(zip(by_fold, parts, strict=True)) for parts in zip(*by_fold.values(), strict=True)]


def _flattened(fold: Fold) -> Fold:
    """The fold's parts by name. Errica et al. nest the training and validation parts."""
    parts = {name: entries for name, entries in fold.items() if name != "model_selection"}
    parts |= fold.get("model_selection", [{}])[0]
    return {name.lower(): entries for name, entries in parts.items()}


class _RowFinder:
    """From the entries of a part to the data set's rows."""

    def __init__(self, dataset: Dataset, place: Place) -> None:
        self._place = place
        self._row_of_input = dataset.row_of_input
        if self._row_of_input is None:
            self._row_of_input = np.arange(len(dataset.ids))
        self._rows_of_id: dict[str, list[int]] = {}
        for row, name in enumerate(dataset.ids):  # a repeated molecule has several
            self._rows_of_id.setdefault(str(name), []).append(row)
        self.has_seen_numbers = False

    def rows_of(self, part: Sequence[object], fold: int, is_mask: bool) -> list[int]:
        """An entry for a row that was skipped gives no row."""
        assert self._row_of_input is not None
        size = len(self._row_of_input)
        entries = np.asarray(part, dtype=object if isinstance(part, list) else None).tolist()
        entries = [entry.item() if hasattr(entry, "item") else entry for entry in entries]
        are_truths = all(entry in (0, 1) for entry in entries)
        are_flags = bool(entries) and all(isinstance(entry, bool) for entry in entries)
        if is_mask or are_flags or (are_truths and len(entries) == size > 2):
            if not are_truths or len(entries) != size:
                problem = f"is not true or false, or 1 or 0, for each of the {size:,} rows"
                raise FileError(self._place, f"fold {fold} has a mask that {problem}")
            chosen = self._row_of_input[np.array(entries, dtype=bool)]
            return [row for row in chosen.tolist() if row >= 0]

        rows: list[int] = []
        for entry in entries:
            if isinstance(entry, str) and entry in self._rows_of_id:
                rows += self._rows_of_id[entry]
            elif type(entry) is int and 0 <= entry < size:
                rows.append(self._row_of_input[entry])
                self.has_seen_numbers = True
            else:
                problem = f"neither an id nor a number from 0 to {size - 1}"
                raise FileError(self._place, f"fold {fold} has {entry!r}, which is {problem}")
        return [row for row in rows if row >= 0]
