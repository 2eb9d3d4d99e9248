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


def in_whole_groups(
    groups: np.ndarray, is_labelled: np.ndarray, seed: int, turns: Sequence[int]
) -> np.ndarray:
    """Masks [3, rows] in which each group lies in one part, and each part has a group.

    The groups are shuffled, and cut where the parts come nearest to their shares of the turns.
    """
    sizes = np.bincount(groups[is_labelled], minlength=groups.max() + 1)
    order = np.random.default_rng(seed).permutation(np.flatnonzero(sizes))
    if len(order) < len(PARTS):
        problem = f"needs labels in {len(PARTS)} groups or more, one for each part of a split"
        raise ValueError(f"--group {problem}, but there are {len(order)}")
    first_held_out, first_tested = nearest_cuts(sizes[order], np.bincount(turns) / len(turns))
    part_of_group = np.full(len(sizes), TRAIN)
    part_of_group[order[first_held_out:first_tested]] = VALIDATION
    part_of_group[order[first_tested:]] = TEST
    return (part_of_group[groups] == np.arange(len(PARTS))[:, None]) & is_labelled


def nearest_cuts(
    sizes: np.ndarray, shares: Sequence[float] | np.ndarray, fewest_to_train: int = 1
) -> tuple[int, int]:
    """Where the validation and the test part start in a row of blocks with those sizes, so that
    each part has a block and comes near its share."""
    before = np.append(0, sizes.cumsum()) / sizes.sum()  # the share before each block

    def nearest(share: float, first: int, last: int) -> int:
        return first + int(np.abs(before[first : last + 1] - share).argmin())

    test = nearest(1 - shares[TEST], fewest_to_train + 1, len(sizes) - 1)
    return nearest(before[test] - shares[VALIDATION], fewest_to_train, test - 1), test


def joined_groups(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Groups in which two rows are together if they are in either of those groupings."""
    from scipy import sparse

    size = first.max() + second.max() + 2
    pairs = sparse.coo_matrix((np.ones(len(first)), (first, second + first.max() + 1)), (size,) * 2)
    return np.asarray(sparse.csgraph.connected_components(pairs, directed=False)[1][first])


def repeat_groups(keys: Sequence[object]) -> np.ndarray | None:
    """A number for each row, which rows with equal keys share; None if all keys differ."""
    numbers: dict[object, int] = {}
    groups = np.array([numbers.setdefault(key, len(numbers)) for key in keys])
    return groups if len(numbers) < len(groups) else None
