"""Notices edge lists that are read without trouble, but probably mean something else."""

import re

import numpy as np

from .cells import Cells, is_number
from .edge_list import EdgeList
from .files import FileError
from .ids import rows_of
from .labels import TRUTHS
from .table import plain

# In a column's name, these say nothing of what kind of node it holds.
_FILLER_WORDS = re.compile(r"u?ids?|idx|index|key|no|number|name|node|vertex|[a-z]|\d+")
# These give an end's role, so the two ends may well be of one kind.
_ROLE_WORDS = re.compile(
    r"source|src|target|tgt|dst|dest\w*|from|to|sender|receiver|recipient|start|end|head|tail|origin"
    r"|parent|child|cit\w+|follow\w+|friend|neighbou?r|first|second|left|right|in|out|manager|other"
)
_WHETHER_JOINED = ("label", "class", "y", "link", "is link", "edge", "is edge", "exists")


def warn_of_two_kinds_of_node(edges: EdgeList) -> None:
    """Warns where columns such as userId and bookId share numbers, which become the same nodes."""
    if not edges.table.header:
        return
    names = edges.table.names_of(edges.end_columns)
    source_words, target_words = map(_words_for_the_kind, names)
    has_roles = any(map(_ROLE_WORDS.fullmatch, source_words | target_words))
    if has_roles or not source_words or not target_words or source_words & target_words:
        return
    sources, targets = (np.bincount(row, minlength=len(edges.ids)) > 0 for row in edges.ends)
    shared = np.flatnonzero(sources & targets)
    # Words that two kinds of node share are seldom a coincidence.
    if len(shared) and is_number(example := edges.ids[shared[0]].as_py()):
        edges.table.warn(
            f"{len(shared):,} ids, such as {example}, are in both columns {names[0]} and "
            f"{names[1]}, and each is taken as one node; if these are two kinds of node, pass "
            "--bipartite"
        )


def warn_of_swapped_members(members: EdgeList, hyperedge_ids: Cells) -> None:
    """Warns where the hyperedges could all be nodes, and far outnumber the nodes that they hold."""
    held = len(np.unique(members.ends[0]))
    if len(hyperedge_ids) > 2 * held and (rows_of(hyperedge_ids, members.ids) >= 0).all():
        first, second = members.table.names_of(members.end_columns)
        members.table.warn(
            f"its column {first} is read as {held:,} nodes, and {second} as their "
            f"{len(hyperedge_ids):,} hyperedges; if {second} has the nodes, say so with --ends"
        )


def _words_for_the_kind(name: str) -> set[str]:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()
    words = (re.sub(r"(?<=\w{3})u?id$", "", word) for word in re.findall(r"[^\W\d_]+", spaced))
    return {word for word in words if not _FILLER_WORDS.fullmatch(word)}


def check_for_non_edges(edges: EdgeList, features: list[int], is_training: bool) -> None:
    """A table for learning links may list pairs that are not joined, with a 0 in some column.

    Every row is read as a link. So unless that column is among the edges' `features`, it is refused
    in training if it has a telling name, and else it gets a warning.
    """
    table = edges.table
    for position in table.used:
        if position in (*edges.end_columns, *features) or table.is_index(position):
            continue
        words = table.text(position).unique()
        if len(words) != 2 or {TRUTHS.get(word.lower()) for word in words.to_pylist()} != {0, 1}:
            continue
        name = table.names[position]
        is_telling = plain(name) in _WHETHER_JOINED
        problem = f"its column {name} is 0 or 1, but every row is read as a link"
        advice = "if 0 marks a pair that is not joined, drop those rows"
        if is_telling and is_training:
            otherwise = f"if all are links, pass --edge-features {name}"
            raise FileError(table.place, f"{problem}; {advice}, and {otherwise}")
        table.warn(f"{problem}; {advice}")
