"""The benchmarks' graphs: the real ones from DNSD_DATA, or else generated stand-ins."""

import functools
import os
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch_geometric.data import HeteroData
from torch_geometric.transforms import ToUndirected

import dnsd
from dnsd._data.edges import symmetrised
from dnsd._data.synthetic import community_task


class BenchGraph(NamedTuple):
    name: str  # ends in "-sized" for a stand-in
    edge_index: torch.Tensor
    num_nodes: int
    typed: HeteroData | None = None  # the same graph, if it has types


def grid(side: int) -> np.ndarray:
    """Each cell joined to its eight neighbours, as in minesweeper."""
    cells = np.arange(side * side).reshape(side, side)
    shifts = [
        (cells[:, :-1], cells[:, 1:]),
        (cells[:-1], cells[1:]),
        (cells[:-1, :-1], cells[1:, 1:]),
        (cells[:-1, 1:], cells[1:, :-1]),
    ]
    return np.concatenate([np.stack([a.ravel(), b.ravel()]) for a, b in shifts], axis=1)


def skewed(nodes: int, pairs: int, spread: float) -> np.ndarray:
    """Distinct random pairs with log-normal degrees and no locality, the worst case for caches."""
    rng = np.random.default_rng(0)
    share = rng.lognormal(sigma=spread, size=nodes)
    ends = np.sort(rng.choice(nodes, size=(2, pairs + pairs // 4), p=share / share.sum()), axis=0)
    keys = np.unique((ends[0] * nodes + ends[1])[ends[0] != ends[1]])
    return np.stack(np.divmod(rng.choice(keys, pairs, replace=False), nodes))


def star(leaves: int) -> np.ndarray:
    return np.stack([np.zeros(leaves, dtype=np.int64), np.arange(1, leaves + 1)])


def generated_library(papers: int) -> HeteroData:
    """Papers with words, their authors and their subjects, in the proportions of ACM."""
    rng, data = torch.Generator().manual_seed(0), HeteroData()
    data["paper"].x = (torch.rand(papers, 1902, generator=rng) < 0.045).float()
    data["paper"].y = torch.randint(3, (papers,), generator=rng)
    for number, part in enumerate(("train", "val", "test")):
        data["paper"][f"{part}_mask"] = torch.arange(papers) % 4 == number
    for name, nodes, edges in ("author", 1.783, 3.336), ("subject", 0.015, 1):
        data[name].num_nodes = round(nodes * papers)
        sources = torch.arange(round(edges * papers)) % papers
        targets = torch.randint(data[name].num_nodes, sources.shape, generator=rng)
        data["paper", f"paper_{name}", name].edge_index = torch.stack([sources, targets])
    return ToUndirected()(data)


def given_path(name: str) -> Path | None:
    """That file or folder in DNSD_DATA, if it is there."""
    path = Path(os.environ.get("DNSD_DATA", ""), name)
    return path if "DNSD_DATA" in os.environ and path.exists() else None


def library() -> BenchGraph:
    path = given_path("acm")
    typed = dnsd.load_graph(path) if path else generated_library(4019)
    edges = typed.to_homogeneous(node_attrs=[], edge_attrs=[]).edge_index
    return BenchGraph("acm" if path else "acm-sized", edges, typed.num_nodes, typed)


# Nodes, and undirected edges.
STAND_INS = {
    "minesweeper": (10_000, lambda: grid(100)),
    "tolokers": (11_758, lambda: skewed(11_758, 519_000, 1.15)),
    "cornell5": (18_660, lambda: skewed(18_660, 790_777, 1.0)),
    "penn94": (41_554, lambda: skewed(41_554, 1_362_229, 1.0)),
    "10x-penn94": (415_540, lambda: skewed(415_540, 13_622_290, 1.0)),
    "tiny": (400, lambda: grid(20)),
}


@functools.cache
def load(name: str) -> BenchGraph:
    if name == "synthetic":
        data, _ = community_task(level=5, seed=0)
        return BenchGraph(name, data.edge_index, data.num_nodes)
    if name == "acm":
        return library()
    if name == "star":
        return BenchGraph(name, torch.from_numpy(symmetrised(star(200_000), 200_001)), 200_001)
    if name == "ring":
        pairs = np.stack([np.arange(8), (np.arange(8) + 1) % 8])
        return BenchGraph(name, torch.from_numpy(symmetrised(pairs, 8)), 8)
    file = "Cornell5.mat" if name == "cornell5" else f"{name}.npz"
    if path := given_path(file):
        data = dnsd.load_graph(path)
        return BenchGraph(name, data.edge_index, data.num_nodes)
    return generate(name)


def generate(name: str) -> BenchGraph:
    nodes, pairs = STAND_INS[name]
    return BenchGraph(f"{name}-sized", torch.from_numpy(symmetrised(pairs(), nodes)), nodes)
