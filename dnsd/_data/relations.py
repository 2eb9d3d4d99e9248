"""Chooses the relations of a typed graph that are read, and the one whose links are learned."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from .._checks import suggestion
from .arrays import Request
from .encoding import Relation
from .files import FileError, Place, warn
from .table import plain

# Another relation gives a link away if their pairs overlap by this share of both.
SAME_PAIRS = 0.9


class Triple(NamedTuple):
    """A relation's name, between those of its two types."""

    source: str
    name: str
    target: str

    @property
    def key(self) -> tuple[str, ...]:
        """What it is known by, whatever its letter case."""
        return tuple(map(plain, self))

    @property
    def full_name(self) -> str:
        return ".".join(self)

    @property
    def is_marked_as_reverse(self) -> bool:
        """Whether it is named as PyG names those that it adds."""
        return self.name.startswith("rev_")

    def turned(self) -> Triple:
        """The same name, from its target to its source."""
        return Triple(self.target, self.name, self.source)


class GivenRelation(NamedTuple):
    """A relation's edges, as far as they are needed to compare it with another.

    Attributes:
        ends: [2, E], each numbered within its type.
        values: gives what else its edges have, by name, with a row for each edge.
    """

    ends: np.ndarray
    values: Callable[[], Mapping[str, np.ndarray]]


def relations_to_read(
    given: Mapping[Triple, GivenRelation], request: Request, place: Place, notes: list[str]
) -> dict[Triple, Relation | None]:
    """Those of the relations that count, each with the run's if there is one.

    One that is only another's reverse is left out, as each gets its own. For links, the one that is
    predicted comes first.
    """
    options = request.options
    if options.relation is not None and not options.learns_edges:
        raise ValueError("--relation names the links to learn, so it needs --task link")
    if request.stored_encoding is not None:
        return _of_the_run(request.stored_encoding.relations, given, place)

    chosen = sorted(given, key=lambda each: each.key)
    if options.learns_edges:
        learned = _learned(options.relation, given, place)
        others = _without_reverses_of(learned, chosen, given, place, notes)
        chosen = [learned, *_without_reverses(others, given, notes)]
        _warn_of_copies(learned, chosen[1:], given, place)
    elif not options.directed:
        chosen = _without_reverses(chosen, given, notes)
    return dict.fromkeys(chosen)


def _of_the_run(
    stored: Sequence[Relation], given: Mapping[Triple, GivenRelation], place: Place
) -> dict[Triple, Relation | None]:
    chosen: dict[Triple, Relation | None] = {
        _match(each, stored, list(given), place): each for each in stored
    }
    for triple in given:
        if triple not in chosen and not any(_is_reverse(triple, other, given) for other in chosen):
            warn(place, f"the run had no relation {triple.full_name}, so that is not used")
    return chosen


def _learned(name: str | None, given: Mapping[Triple, GivenRelation], place: Place) -> Triple:
    """The relation with that name, or else the only one. PyG's added reverses do not count."""
    if name is not None:
        return _named(name, list(given), place)
    candidates = [
        triple
        for triple in sorted(given, key=lambda each: each.key)
        if not (triple.is_marked_as_reverse and any(_is_reverse(triple, t, given) for t in given))
    ]
    if len(candidates) != 1:
        names = ", ".join(_shortest_name(triple, list(given)) for triple in candidates or given)
        raise FileError(place, f"has the relations {names}; say which to learn with --relation")
    return candidates[0]


def _without_reverses_of(
    learned: Triple,
    every: Sequence[Triple],
    given: Mapping[Triple, GivenRelation],
    place: Place,
    notes: list[str],
) -> list[Triple]:
    """The other relations, but for any reverse of that one, which would give its links away."""
    others = []
    for triple in every:
        if _is_reverse(triple, learned, given):
            notes.append(f"{triple.name} is the reverse of {learned.name}, and is left out")
            if not _has_only_values_of(given[triple], given[learned]):
                problem = f"{triple.name} joins just the pairs of {learned.name}, which are learned"
                warn(place, f"{problem}, so it and its edges' values are not used")
        elif triple != learned:
            others.append(triple)
    return others


def _without_reverses(
    every: Sequence[Triple], given: Mapping[Triple, GivenRelation], notes: list[str]
) -> list[Triple]:
    """Leaves out each that is another's reverse, and has no values of its own. Of two that are
    alike, the one that goes is named `rev_…`, or else is the later by name."""
    kept = list(every)
    for triple in sorted(every, key=lambda t: (t.is_marked_as_reverse, t.key), reverse=True):
        for other in kept:
            is_reverse = _is_reverse(triple, other, given)
            if is_reverse and _has_only_values_of(given[triple], given[other]):
                notes.append(f"{triple.name} is the reverse of {other.name}, and is left out")
                kept.remove(triple)
                break
    return kept


def _shortest_name(triple: Triple, every: Sequence[Triple]) -> str:
    is_unique = sum(plain(other.name) == plain(triple.name) for other in every) == 1
    return triple.name if is_unique else triple.full_name


def _named(name: str, every: Sequence[Triple], place: Place) -> Triple:
    found = [each for each in every if plain(name) in (plain(each.name), plain(each.full_name))]
    if len(found) == 1:
        return found[0]
    names = [_shortest_name(triple, every) for triple in found or every]
    problem = f"has {len(found) or 'no'} relation{'s' * bool(found)} called {name!r}"
    advice = "" if found else suggestion(name, names)
    raise FileError(place, f"{problem}; --relation takes {', '.join(names)}.{advice}")


def _match(
    stored: Relation, all_stored: Sequence[Relation], given: Sequence[Triple], place: Place
) -> Triple:
    """The given relation that is the run's: by its name, or as the only one between its types."""
    wanted = Triple(stored.source, stored.name, stored.target)
    alike = [each for each in given if each.key[::2] == wanted.key[::2]]
    rivals = [r for r in all_stored if (r.source, r.target) == (stored.source, stored.target)]
    for triple in alike:
        if triple.key == wanted.key or len(alike) == len(rivals) == 1:
            return triple
    names = ", ".join(triple.full_name for triple in given)
    raise FileError(place, f"lacks the run's relation {wanted.full_name}; it has {names}")


def _pair_keys(ends: np.ndarray) -> np.ndarray:
    return np.unique(ends[0].astype(np.int64) << 32 | ends[1])


def _is_reverse(triple: Triple, other: Triple, given: Mapping[Triple, GivenRelation]) -> bool:
    if (triple.source, triple.target) != (other.target, other.source):
        return False
    ends, others = given[triple].ends, given[other].ends
    if not 0 < ends.size == others.size:
        return False
    reversed_pairs = _pair_keys(others[::-1])
    is_its_own = other.source == other.target and np.array_equal(reversed_pairs, _pair_keys(others))
    return not is_its_own and np.array_equal(_pair_keys(ends), reversed_pairs)


def _has_only_values_of(reverse: GivenRelation, original: GivenRelation) -> bool:
    """Whether each edge of the reverse has nothing that its original lacks, in any order."""
    import pandas as pd

    ours, theirs = reverse.values(), original.values()
    if not ours.keys() <= theirs.keys():
        return False

    def hashed_rows(ends: np.ndarray, values: Mapping[str, np.ndarray]) -> np.ndarray:
        parts = [pd.DataFrame(part) for part in (ends.T, *(values[name] for name in ours))]
        return np.sort(pd.util.hash_pandas_object(pd.concat(parts, axis=1), index=False))

    return not ours or np.array_equal(
        hashed_rows(reverse.ends[::-1], ours), hashed_rows(original.ends, theirs)
    )


def _warn_of_copies(
    learned: Triple, others: Sequence[Triple], given: Mapping[Triple, GivenRelation], place: Place
) -> None:
    """Only the learned relation's edges are held out, so a copy of it would give them away."""
    pairs = _pair_keys(given[learned].ends)
    for other in others:
        for step in (1, -1):
            if (other.source, other.target)[::step] != (learned.source, learned.target):
                continue
            theirs = _pair_keys(given[other].ends[::step])
            if len(np.intersect1d(pairs, theirs)) > SAME_PAIRS * max(len(pairs), len(theirs)):
                problem = f"{other.name} joins nearly the same pairs as {learned.name}"
                warn(place, f"{problem}, and none is held out of it; if it is a copy, leave it out")
                break
