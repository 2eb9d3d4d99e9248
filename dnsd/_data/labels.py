"""A table's labels, and its own split."""

import re
from collections.abc import Collection, Sequence

import numpy as np
import pyarrow.compute as pc

from . import cells
from .column import Column, Kind
from .dataset import Labels
from .drawn_splits import PARTS, TEST, TRAIN, VALIDATION
from .features import NumberReader, category, codes_in, in_order
from .files import FileError, listed
from .frames import FrameColumn, class_type_of
from .label_rules import check_class_count, infer_form
from .negatives import warn_of_unread_negatives
from .node_table import LABEL_NAMES
from .options import LabelForm, ReadOptions, Target
from .table import Table

TRUTHS = {
    **dict.fromkeys(("0", "0.0", "0,0", "false", "no", "n", "f"), 0),
    **dict.fromkeys(("1", "1.0", "1,0", "true", "yes", "y", "t"), 1),
}
_IN_NO_PART, _NO_SPLIT_WORD = -1, -2
_SPLIT_WORDS = {
    **dict.fromkeys(("train", "training"), TRAIN),
    **dict.fromkeys(("val", "valid", "validation"), VALIDATION),
    "test": TEST,
    "": _IN_NO_PART,
}


def column_of_names(table: Table) -> int | None:
    """The position of the column `label` if it has each node's name, as in Gephi's files."""
    position = table.find("label")
    if position is None:
        return None
    distinct = table.text(position).unique()
    are_words = np.isnan(cells.numbers(distinct)).sum() > max(4, len(distinct) / 2)
    may_be_names = are_words or table.format in ("GML", "GEXF")
    return position if may_be_names and len(distinct) > 0.9 * len(table) else None


def usual_label(table: Table, taken: Collection[int]) -> int | None:
    """The position of the label where the user names none: by its usual names, or without a header
    a last column of words after columns of numbers."""
    if table.header:
        named = map(table.find, LABEL_NAMES)
        return next((k for k in named if k is not None and k not in taken), None)
    free = [position for position in table.used if position not in taken]
    row = table.rows(slice(1))[0]
    worded = [k for k in free if not (cells.is_number(row[k]) or cells.is_missing(row[k]))]
    return free[-1] if free and worded == free[-1:] else None


def read_labels(
    table: Table, positions: list[int], options: ReadOptions, are_categories: bool = False
) -> tuple[Labels, str]:
    """The labels in those columns, and a note for the summary.

    `are_categories` says that the user has named them with --categorical.
    """
    if options.unlabelled:
        for position in positions:
            table = table.with_column(position, _emptied(table, position, options))
    names = table.names_of(positions)
    (note,) = listed("label", names)
    target = options.target
    if target is None:
        form, reason = _inferred_form(table, positions, options, are_categories)
        target, note = Target.of_labels(form), note + reason

    if target.labels == "regression":
        reader = NumberReader(table, positions, options)
        return Labels(np.stack([reader.numbers(k) for k in positions], 1), names, target), note
    if target.labels == "multilabel":
        if len(positions) == 1 and not _are_truths(table.columns[positions[0]]):
            return _lists_of_labels(table, positions[0], target), note
        return Labels(np.stack([_truths(table, k) for k in positions], 1), names, target), note
    if len(positions) > 1:
        raise FileError(table.place, "classification takes one label; try --task multilabel")
    labels = _classes(table, positions[0], target)
    if options.target is None and not are_categories:
        warn_of_unread_negatives(table, positions[0], "classes")
    if options.target is None and _look_like_lists(labels.names):
        advice = "--task multilabel reads it as several labels, --task classification as it is now"
        table.warn(f"the label {names[0]} has lists, and each is taken for one class; {advice}")
    return labels, note


def _look_like_lists(classes: Sequence[object]) -> bool:
    return bool(classes) and all(re.fullmatch(r"\[.*\]", str(name)) for name in classes)


def _inferred_form(
    table: Table, positions: list[int], options: ReadOptions, are_categories: bool
) -> tuple[LabelForm, str]:
    columns = [table.columns[position] for position in positions]
    first, name = columns[0], table.names[positions[0]]
    if len(columns) == 1 and (are_categories or first.kind is Kind.CATEGORY):
        return "classification", ""
    if first.kind is Kind.LIST:
        problem = f"has a list in each cell of its label {name}"
        raise FileError(table.place, f"{problem}; say --task multilabel or --task classification")

    if len(columns) > 1 and all(map(_are_truths, columns)):
        distinct = np.zeros(1)
    else:
        distinct = np.concatenate([_distinct_numbers(column, options) for column in columns])
    labelled_rows = int((~cells.missing(first.text)).sum())
    form, reason = infer_form(table.place, distinct, labelled_rows, len(columns))
    if form == "regression" and first.kind is Kind.TEXT:
        problem = f"its label {name} holds text that looks like numbers"
        raise FileError(table.place, f"{problem}; say --task regression or --task classification")
    return form, reason


def _distinct_numbers(column: Column, options: ReadOptions) -> np.ndarray:
    """The column's different labels as numbers, with NaN for each that is a word."""
    if column.kind is Kind.NUMBER:
        values = column.numbers()
        return np.unique(values[~np.isnan(values)])
    words, word_of_row = column.distinct()
    _, first_rows = np.unique(word_of_row, return_index=True)
    distinct = column.take(first_rows[[not cells.is_missing(word) for word in words]])
    return distinct.numbers(options.decimal or distinct.proven_mark() or ".")


def _classes(table: Table, position: int, target: Target) -> Labels:
    column = table.columns[position]
    words, word_of_row = column.distinct()
    # A dash is a usual name for the negative class.
    classes = in_order(category(w) for w in words if w == "-" or not column.means_empty(w))
    check_class_count(table.place, len(classes))
    first_spellings: dict[str | float, str] = {}
    for name, number in zip(classes, cells.numbers(cells.as_cells(classes)), strict=True):
        first = first_spellings.setdefault(name.casefold() if np.isnan(number) else number, name)
        if first != name:
            table.warn(f"the labels {first!r} and {name!r} are two classes")
    return Labels(codes_in(classes, words)[word_of_row], classes, target, class_type_of(column))


def _are_truths(column: Column) -> bool:
    words = column.text.unique().to_pylist()
    return all(word.lower() in TRUTHS or cells.is_missing(word) for word in words)


def _truths(table: Table, position: int) -> np.ndarray:
    """A column of yes or no as 1 or 0, with NaN for an empty cell."""
    words, word_of_row = table.columns[position].distinct()
    of_words = [np.nan if cells.is_missing(w) else TRUTHS.get(w.lower(), -1) for w in words]
    values = np.array(of_words, dtype=np.float64)[word_of_row]
    table.refuse(values < 0, "is not 0 or 1, true or false, or yes or no", position)
    return values


def _lists_of_labels(table: Table, position: int, target: Target) -> Labels:
    """One column with a list in each cell: of the row's labels, or of 0 or 1 for every label."""
    from sklearn.preprocessing import MultiLabelBinarizer

    column, name = table.columns[position], table.names[position]
    words, word_of_row = column.distinct()
    is_empty = np.array([column.means_empty(word) for word in words], dtype=bool)
    given = [
        items for items, empty in zip(_items(table, position), is_empty, strict=True) if not empty
    ]
    if _are_vectors(given):
        names = [f"{name}{index}" for index in range(len(given[0]))]
        values = np.array([[TRUTHS[item.lower()] for item in items] for items in given])
    else:
        names = in_order(item for items in given for item in items)
        check_class_count(table.place, len(names))
        values = MultiLabelBinarizer(classes=names).fit_transform(given)
    y = np.full((len(words), len(names)), np.nan)
    y[~is_empty] = values
    own_type = None
    if column.own_values is not None and not _are_vectors(given):
        own_type = class_type_of(FrameColumn.of(column.own_values.explode()))
    return Labels(y[word_of_row], names, target, own_type)


def _items(table: Table, position: int) -> list[list[str]]:
    """For each of the column's different cells, the items of its list."""
    column = table.columns[position]
    words, word_of_row = column.distinct()
    own_values = column.own_values
    if column.kind is Kind.LIST and own_values is not None:
        lists = own_values.iloc[np.unique(word_of_row, return_index=True)[1]]
        lists = [found.tolist() if hasattr(found, "tolist") else found for found in lists]
        return [
            list(map(str, found)) if word else [] for found, word in zip(lists, words, strict=True)
        ]

    separator = "[,;|]"
    if not any(re.search(separator, word) for word in words):
        if all(re.fullmatch(r"[\[\]\d.\s]*", word) or cells.is_missing(word) for word in words):
            separator = r"\s+"
        elif spaced := [word for word in words if " " in word]:
            advice = "put | between labels, since a space does not separate them"
            table.warn(f"{spaced[0]!r} is read as one label; {advice}")
    stripped = ([item.strip(" []{}'\"") for item in re.split(separator, word)] for word in words)
    return [[item for item in items if item] for items in stripped]


def _are_vectors(lists: list[list[str]]) -> bool:
    """Whether each list has a 0 or 1 for every label. A list of labels has no repeats."""
    are_truths = all(item.lower() in TRUTHS for items in lists for item in items)
    has_a_repeat = any(len(set(items)) < len(items) for items in lists)
    return are_truths and has_a_repeat and len(set(map(len, lists))) == 1


def _emptied(table: Table, position: int, options: ReadOptions) -> Column:
    """The column without the labels that --unlabelled names, in any letter case; -1 names -1.0."""
    column = table.columns[position]
    lower_case, values = pc.utf8_lower(column.text), cells.numbers(column.text)
    named_values = cells.numbers(cells.as_cells(options.unlabelled))
    is_unlabelled = np.zeros(len(table), dtype=bool)
    for name, value in zip(options.unlabelled, named_values, strict=True):
        is_named = np.array(pc.equal(lower_case, name.lower())) | (values == value)
        if not is_named.any():
            table.warn(f"no {table.names[position]} is {name!r}, which --unlabelled names")
        is_unlabelled |= is_named
    if isinstance(column, FrameColumn):
        return column.emptied(is_unlabelled)
    return Column(pc.if_else(is_unlabelled, "", column.text), column.kind)


def own_split(table: Table, position: int) -> np.ndarray | None:
    """The masks [1, 3, rows] of a column of train, val and test; None if no row has train."""
    words, word_of_row = table.columns[position].distinct()
    part_of_word = [_SPLIT_WORDS.get(word.lower(), _NO_SPLIT_WORD) for word in words]
    parts = np.array(part_of_word)[word_of_row]
    if not (parts == TRAIN).any():
        return None
    table.refuse(parts == _NO_SPLIT_WORD, "is not train, val or test", position)
    return np.array([[parts == part for part in range(len(PARTS))]])
