"""The DNSD paper's synthetic communities, levels G0 to G10."""

from __future__ import annotations

import dataclasses
import re
from typing import TYPE_CHECKING

import numpy as np
import torch

from .._checks import check_choice
from .edges import symmetrised
from .encoding import Encoding

if TYPE_CHECKING:
    from torch_geometric.data import Data

# As the authors' generator has them; the paper's text says (0, 0), (1, 0), (0, 1).
CENTRES = np.array([[0.0, 0.0], [0.0, 1.0], [1.0, 1.0]])
COMMUNITY_SIZE = 500
SPREAD = 3.0
NEIGHBOURS = 8
BLOCK_DENSITY = 0.005
TRAINING_GRAPHS, TEST_GRAPHS = 6, 3
LEVELS = range(11)
POLICIES = ("between", "within", "anywhere")
BASES = ("knn", "sbm")


@dataclasses.dataclass(frozen=True)
class Communities:
    """A synthetic task, drawn anew for each seed. It has what a run asks of a `Dataset`."""

    level: int
    policy: str = POLICIES[0]
    base: str = BASES[0]
    fixed_seed: int | None = None  # if given, every seed has this one's graphs

    split_count = 1
    num_features = CENTRES.shape[1]
    edge_dim = None
    type_counts = 0, 0

    @classmethod
    def named(cls, name: str) -> Communities | None:
        """The task with a name such as G5, G5-within or G5-anywhere-sbm; None for another name."""
        pattern = rf"g(10|[0-9])(?:-({'|'.join(POLICIES)}))?(?:-({'|'.join(BASES)}))?"
        found = re.fullmatch(pattern, name.lower())
        if found is None:
            return None
        level, policy, base = found.groups()
        return cls(int(level), policy or POLICIES[0], base or BASES[0])

    @property
    def name(self) -> str:
        unusual = [part for part in (self.policy, self.base) if part not in (POLICIES[0], BASES[0])]
        return "-".join([f"G{self.level}", *unusual])

    @property
    def classes(self) -> list[int]:
        return list(range(len(CENTRES)))

    @property
    def encoding(self) -> Encoding:
        return Encoding(source="arrays", directed=False)

    @property
    def task(self) -> str:
        return self.encoding.task

    def digest(self) -> str:
        """What a sweep stores in place of a digest of the data."""
        of_any_seed = f"communities/{self.level}/{self.policy}/{self.base}"
        return of_any_seed if self.fixed_seed is None else f"{of_any_seed}/{self.fixed_seed}"

    def draw(self, seed: int) -> tuple[Data, Data]:
        """That seed's graphs to train on, and to test on."""
        seed = seed if self.fixed_seed is None else self.fixed_seed
        return community_task(self.level, seed, self.policy, self.base)


def community_graph(
    level: int, rng: np.random.Generator, policy: str = "between", base: str = "knn"
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Features, edges (both ways) and labels of one graph with level/10 of its edges rewired."""
    check_choice("level", level, LEVELS)
    check_choice("policy", policy, POLICIES)
    check_choice("base", base, BASES)
    y = np.repeat(np.arange(len(CENTRES)), COMMUNITY_SIZE)
    x = CENTRES[y] + SPREAD * rng.standard_normal((len(y), 2))

    blocks = []
    for first in range(0, len(y), COMMUNITY_SIZE):
        members = x[first : first + COMMUNITY_SIZE]
        blocks.append(first + (_nearest(members) if base == "knn" else _random_block(rng)))
    pairs = symmetrised(np.concatenate(blocks, axis=1), len(y))
    pairs = pairs[:, pairs[0] < pairs[1]]

    rewired = pairs.shape[1] * level // 10
    kept = rng.permutation(pairs, axis=1)[:, rewired:]
    edges = np.concatenate([kept, _new_pairs(rewired, kept, y, policy, rng)], axis=1)
    return x.astype(np.float32), symmetrised(edges, len(y)), y


def _nearest(points: np.ndarray) -> np.ndarray:
    """The edges from each point to its nearest neighbours."""
    from scipy.spatial import KDTree

    _, nearest = KDTree(points).query(points, k=NEIGHBOURS + 1)
    return np.stack([np.repeat(np.arange(len(points)), NEIGHBOURS), nearest[:, 1:].ravel()])


def _random_block(rng: np.random.Generator) -> np.ndarray:
    """The edges of one community in which each pair is joined by chance."""
    pairs = np.stack(np.triu_indices(COMMUNITY_SIZE, 1))
    return pairs[:, rng.random(pairs.shape[1]) < BLOCK_DENSITY]


def _new_pairs(
    count: int, kept: np.ndarray, y: np.ndarray, policy: str, rng: np.random.Generator
) -> np.ndarray:
    """Distinct pairs that the policy allows and that are not yet joined."""
    same = y[:, None] == y[None, :]
    allowed = np.triu({"between": ~same, "within": same, "anywhere": same | ~same}[policy], 1)
    allowed[kept[0], kept[1]] = False
    return np.stack(np.divmod(rng.choice(np.flatnonzero(allowed), count, replace=False), len(y)))


def community_task(
    level: int, seed: int, policy: str = "between", base: str = "knn"
) -> tuple[Data, Data]:
    """Six graphs as one `Data` with a random 80/20 split, and three others to test on."""
    from torch_geometric.data import Data

    rng = np.random.default_rng(seed)

    def batch(count: int) -> Data:
        graphs = [community_graph(level, rng, policy, base) for _ in range(count)]
        x, edges, y = zip(*graphs, strict=True)
        shifted = [part + position * len(y[0]) for position, part in enumerate(edges)]
        return Data(
            x=torch.from_numpy(np.concatenate(x)),
            edge_index=torch.from_numpy(np.concatenate(shifted, axis=1)),
            y=torch.from_numpy(np.concatenate(y)),
        )

    train = batch(TRAINING_GRAPHS)
    test = batch(TEST_GRAPHS)
    train.val_mask = torch.from_numpy(rng.permutation(train.num_nodes) < train.num_nodes // 5)
    train.train_mask = ~train.val_mask
    return train, test
