"""Reading a large edge list beside pandas, an epoch on molecules beside a GIN's, and the price of a
first layer on sparse features.

python -m bench.tasks [--quick]

It reads NCI1 and Cora from `DNSD_DATA`, and without them generates graphs of their size.
"""

import argparse
import multiprocessing
import os
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
import torch.nn.functional as F
from torch_geometric.data import Data
from torch_geometric.loader import DataLoader
from torch_geometric.nn import GIN, MLP, global_add_pool

import dnsd
from dnsd._data.options import ReadOptions
from dnsd._training.defaults import with_defaults
from dnsd._training.recipe import Recipe
from dnsd._training.source import open_source, task_of
from dnsd._training.trainer import Trainer

from .memory import settled_mib, status_mib


def in_turns(rounds: int, **calls: Callable[[], Any]) -> dict[str, float]:
    """Median seconds, after one call of each."""
    times: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(rounds + 1):
        for name, call in calls.items():
            started = time.perf_counter()
            call()
            times[name].append(time.perf_counter() - started)
    return {name: statistics.median(taken[1:]) for name, taken in times.items()}


def write_tables(place: Path, lines: int, worded: bool) -> None:
    """A node for each ten edges, with three numbers, a category and a label."""
    rng, size = np.random.default_rng(0), lines // 10
    ids = np.char.add("user", np.arange(size).astype(str)) if worded else np.arange(size)
    ends = ids[rng.integers(size, size=(lines, 2))]
    pd.DataFrame(ends, columns=["source", "target"]).to_csv(place / "edges.csv", index=False)
    columns = {name: rng.normal(size=size).round(4) for name in "abc"}
    columns |= {"kind": rng.choice(list("pqrst"), size), "label": rng.choice(["no", "yes"], size)}
    pd.DataFrame({"id": ids, **columns}).to_csv(place / "nodes.csv", index=False)


def with_pandas(place: Path) -> int:
    edges, nodes = (pd.read_csv(place / name) for name in ("edges.csv", "nodes.csv"))
    return len(pd.factorize(pd.concat([nodes["id"], edges["source"], edges["target"]]))[1])


def with_dnsd(place: Path) -> int:
    return int(dnsd.load_graph(place / "edges.csv", nodes=place / "nodes.csv").num_nodes)


def peak_mib(place: Path, small: Path) -> float:
    """In a fresh process, above what it holds once the libraries are loaded."""
    with_dnsd(small)
    before = settled_mib()
    with_dnsd(place)
    return status_mib("VmHWM") - before


def reading(lines: int) -> None:
    print("| ids | lines | dnsd, s | pandas, s | ratio | peak MiB |\n" + "|---" * 6 + "|")
    for worded, size in ((False, lines), (False, 10 * lines), (True, lines)):
        with tempfile.TemporaryDirectory() as large, tempfile.TemporaryDirectory() as small:
            write_tables(place := Path(large), size, worded)
            write_tables(Path(small), 1000, worded)
            assert with_dnsd(place) == with_pandas(place) == size // 10
            calls = {"ours": lambda p=place: with_dnsd(p), "theirs": lambda p=place: with_pandas(p)}
            ours, theirs = in_turns(7 if size == lines else 2, **calls).values()
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                peak = pool.apply(peak_mib, (place, Path(small)))
        figures = f"{ours:.2f} | {theirs:.2f} | {ours / theirs:.2f} | {peak:,.0f}"
        print(f"| {'words' if worded else 'numbers'} | {size:,} | {figures} |", flush=True)


def molecules(count: int) -> tuple[str, Any]:
    place = Path(os.environ.get("DNSD_DATA", ""), "tu", "NCI1")
    if place.is_dir() and count > 1000:
        return "NCI1", open_source(place, ReadOptions())
    ring = torch.stack([torch.arange(30), torch.arange(30).roll(1)])
    labels = torch.arange(count).unsqueeze(1) % 2
    kinds = torch.randint(19, (count, 30)) + 18 * labels  # they tell the label, so the loss falls
    atoms = F.one_hot(kinds, 37).float()
    graphs = [Data(x, ring, y=y) for x, y in zip(atoms, labels, strict=True)]
    return "NCI1-sized", open_source(graphs, ReadOptions())


def gin_epoch(source: Any, recipe: Recipe) -> Callable[[], Any]:
    """PyG's GIN, as its users train it. Like ours it then scores the other two parts, from batches
    that were put together beforehand."""
    whole, width = source.to_pyg(0), recipe.plan.hidden
    graphs = []
    for k in range(len(source.ids)):
        nodes = whole.batch == k
        ends = whole.edge_index[:, nodes[whole.edge_index[0]]] - nodes.nonzero().min()
        graphs.append(Data(whole.x[nodes], ends, y=whole.y[k : k + 1]))
    train, *rest = ([graphs[k] for k in np.flatnonzero(mask)] for mask in source.masks_of(0))
    loader = DataLoader(train, recipe.batch_size, shuffle=True)
    scored = [batch for part in rest for batch in DataLoader(part, 256)]
    body, head = GIN(whole.x.shape[1], width, recipe.plan.layers), MLP([width, width, 2], norm=None)
    optimizer = torch.optim.Adam([*body.parameters(), *head.parameters()], fused=True)

    def logits(batch: Any) -> torch.Tensor:
        return head(global_add_pool(body(batch.x, batch.edge_index), batch.batch, batch.num_graphs))

    def epoch() -> Any:
        for batch in loader:
            optimizer.zero_grad()
            F.cross_entropy(logits(batch), batch.y).backward()
            optimizer.step()
        with torch.no_grad():
            return [(logits(batch).argmax(1) == batch.y).sum() for batch in scored]

    return epoch


def epochs(count: int) -> None:
    name, source = molecules(count)
    recipe = Recipe.of(with_defaults({}, source), synthetic=False)
    task = task_of(source, recipe, torch.device("cpu"), 0, 0, "always")
    trainer = Trainer(recipe.plan.network(task.shape), task, recipe.training, False, fused=True)
    times = in_turns(7, ours=lambda: trainer.run_epochs(1), theirs=gin_epoch(source, recipe))
    trainer._read()
    assert trainer.curves["train_loss"][-1] < trainer.curves["train_loss"][0]
    size = f"{recipe.plan.layers} layers of {recipe.plan.hidden} channels"
    figures = "dnsd {ours:.2f} s, GIN {theirs:.2f} s".format(**times)
    print(f"\nAn epoch on {name}, {size}: {figures}, ratio {times['ours'] / times['theirs']:.2f}")


def citations() -> tuple[str, Data]:
    path = Path(os.environ.get("DNSD_DATA", ""), "cora.npz")
    if path.is_file():
        return "Cora", dnsd.load_graph(path)
    words = (torch.rand(2708, 1433) < 0.0127).float()
    return "Cora-sized", Data(words, torch.randint(2708, (2, 10556)), y=torch.randint(7, (2708,)))


class GivenStates(torch.nn.Module):
    """Stands in for a first layer. Its output takes a gradient, as that layer's would."""

    def __init__(self, nodes: int, channels: int) -> None:
        super().__init__()
        self.states = torch.nn.Parameter(torch.randn(nodes, channels))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.states


def first_layer(rounds: int) -> None:
    """Forward and backward through two layers of 4 x 16, with dropout on the features."""
    name, data = citations()
    graph = dnsd.Graph(data.edge_index, data.num_nodes)

    def a_pass(x: torch.Tensor, first: torch.nn.Module | None = None) -> Callable[[], None]:
        options = {"adj": True, "odd": True, "gate": True, "dropout": 0.5, "input_dropout": 0.5}
        model = dnsd.create_model("dnsd_diag", x.shape[1], 64, 7, 2, 4, **options)
        model.lin_in = first or model.lin_in

        def run() -> None:
            model.zero_grad()
            F.cross_entropy(model(x, graph), data.y).backward()

        return run

    times = in_turns(
        rounds,
        dense=a_pass(data.x),
        sparse=a_pass(data.x.to_sparse_csr()),
        without=a_pass(data.x[:, :1], GivenStates(data.num_nodes, 64)),
    )
    figures = ", ".join(f"{kind} {1000 * seconds:.1f} ms" for kind, seconds in times.items())
    ratio = times["sparse"] / times["without"]
    print(f"\nA pass on {name}, by its first layer: {figures}; sparse / without {ratio:.2f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="a smoke test")
    quick = parser.parse_args().quick
    torch.set_num_threads(1)
    torch.manual_seed(0)
    reading(2000 if quick else 10**6)
    epochs(100 if quick else 4110)
    first_layer(1 if quick else 200)


if __name__ == "__main__":
    main()
