"""The splits of data that brings none of its own."""

from collections.abc import Sequence

import numpy as np

PARTS = ("train", "val", "test")
TRAIN, VALIDATION, TEST = range(len(PARTS))
DRAWN_SPLITS = 10
# Labelled rows are dealt to the parts in these turns: 60/20/20, and 80/10/10.
NODE_TURNS = (TRAIN, VALIDATION, TRAIN, TEST, TRAIN)
GRAPH_TURNS = (TRAIN, TRAIN, VALIDATION, TRAIN, TRAIN, TRAIN, TRAIN, TEST, TRAIN, TRAIN)


def stratified(strata: np.ndarray, seed: int, turns: Sequence[int] = NODE_TURNS) -> np.ndarray:
    """Masks [3, rows] with the same shares of each stratum, each of which has a row that trains.
    A row whose stratum is negative is in no part."""
    order = np.random.default_rng(seed).permutation(np.flatnonzero(strata >= 0))
    order = order[np.argsort(strata[order], kind="stable")]
    # Dealt in turn, so that what is left over from one stratum carries on into the next.
    parts = np.array(turns)[np.arange(len(order)) % len(turns)]
    starts = np.flatnonzero(np.diff(strata[order], prepend=-1))
    for start, end in zip(starts, [*starts[1:], len(order)], strict=False):
        if not (parts[start:end] == TRAIN).any():
            parts[start] = TRAIN
    masks = np.zeros((len(PARTS), len(strata)), dtype=bool)
    masks[parts, order] = True
    return masks


def stratified_groups(
    strata: np.ndarray, groups: np.ndarray, seed: int, turns: Sequence[int]
) -> np.ndarray:
    """`stratified`, with all rows of a group in one part. `groups` numbers them from 0."""
    stratum_of_group = np.full(groups.max() + 1, -1)
    np.maximum.at(stratum_of_group, groups, strata)
    return stratified(stratum_of_group, seed, turns)[:, groups] & (strata >= 0)


def repeat_groups(keys: Sequence[object]) -> np.ndarray | None:
    """A number for each row, which rows with equal keys share; None if all keys differ."""
    numbers: dict[object, int] = {}
    groups = np.array([numbers.setdefault(key, len(numbers)) for key in keys])
    return groups if len(numbers) < len(groups) else None
