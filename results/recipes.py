"""The default, the time budget and the papers' presets on the public graphs.

python results/recipes.py GRAPHS WORK [RUN ...] > results/recipes.csv

It makes the runs that are named, such as budget/texas, or else all; and prints a row for each trial
that WORK then holds. Run it again to resume. Under `taskset -c 0` a budget has one core.
"""

import csv
import json
import sys
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch_geometric.data import Data

import dnsd

SMALL = ("texas", "wisconsin", "cornell", "chameleon_filtered", "squirrel_filtered", "actor")
LARGE = ("minesweeper", "tolokers")
HYPERGRAPHS = ("coauthorship_cora", "cocitation_cora")
PRESETS = {
    "texas": "nsd-texas",
    "wisconsin": "nsd-wisconsin",
    "cornell_2020": "nsd-cornell",
    "cornell": "nsd-cornell",
    "chameleon_filtered": "gcn-chameleon",
    "squirrel_filtered": "gcn-squirrel",
    "minesweeper": "csnn-minesweeper",
    "tolokers": "csnn-tolokers",
}
SCORES = ("test_accuracy", "test_roc_auc", "test_average_precision")


def runs(graphs: Path) -> dict[str, dict[str, Any]]:
    """The keywords of `fit` for each run. Its name starts with its kind and its graph."""
    found: dict[str, dict[str, Any]] = {}

    def add(kind: str, graph: str, *variant: object, **keywords: Any) -> None:
        name = "/".join([kind, "-".join(map(str, [graph, *variant]))])
        found[name] = {"path": graphs / f"{graph}.npz", **keywords}

    add("default", "cora", seeds=5)
    for seed in (42, 142, 242):
        add("budget", "cora", seed, seed=seed, minutes=1)
    for graph in SMALL:
        add("default", graph, split="all")
        add("budget", graph, split="all", minutes=10)
    for graph in LARGE:
        for split in range(3):
            add("default", graph, split, split=split)
            add("budget", graph, split, split=split, minutes=5)
    add("budget", "G5", path=authors_g5(graphs / "community_g5.npz"), minutes=5)
    for graph, preset in PRESETS.items():
        add("preset", graph, preset=preset, split=0 if graph in LARGE else "all")
    found["preset/minesweeper"]["epochs"] = 500  # of its 2,000, which take an hour

    add("default", "acm", path=graphs / "acm", seeds=5)
    for graph in HYPERGRAPHS:
        add("default", graph, path=graphs / "hypergraphs" / f"{graph}.npz", split="all")

    peptides = {
        "path": graphs / "peptides_func" / "peptide_multi_class_dataset.csv.gz",
        "splits": graphs / "peptides_func" / "splits.json",
        **{"smiles": "smiles", "label": "labels", "task": "multilabel"},
        **{"metric": "average_precision", "layers": 6, "epochs": 30},
    }
    add("peptides", "dnsd_diag", **peptides)
    add("peptides", "gcn", **peptides, model="gcn", options={"residual": True, "norm": "batch"})
    return found


def authors_g5(path: Path) -> Data:
    """Their graphs for training and those for testing, as one."""
    arrays = {name: torch.from_numpy(array) for name, array in np.load(path).items()}
    trained, tested = len(arrays["train_y"]), len(arrays["test_y"])
    is_test = torch.arange(trained + tested) >= trained
    is_validation = torch.cat([arrays["val_mask"], is_test.new_zeros(tested)])
    return Data(
        x=torch.cat([arrays["train_x"], arrays["test_x"]]),
        edge_index=torch.cat([arrays["train_edge_index"], arrays["test_edge_index"] + trained], 1),
        y=torch.cat([arrays["train_y"], arrays["test_y"]]),
        train_mask=~is_validation & ~is_test,
        val_mask=is_validation,
        test_mask=is_test,
    )


def rows_of(name: str, metrics: dict[str, Any]) -> list[dict[str, Any]]:
    """One for each trial; for a budget, with the scores of its best single model too."""
    rows = []
    for trial in metrics["runs"]:
        row = {"run": name}
        row |= {key: trial.get(key) for key in ("seed", "split", "preset", "validation", *SCORES)}
        tried = trial.get("leaderboard", [])
        best = tried[0] if "findings" in trial else {}
        row |= {f"single_{key}": best.get(key) for key in SCORES[:2]}
        row |= {"tried": len(tried), "best_epoch": trial["best_epoch"], "seconds": trial["seconds"]}
        rows.append({key: round(v, 4) if isinstance(v, float) else v for key, v in row.items()})
    return rows


def main() -> None:
    graphs, work, *asked = sys.argv[1:]
    torch.set_num_threads(1)
    every = runs(Path(graphs))
    for name in asked or every:
        dnsd.fit(**every[name], out=Path(work, name), resume=True, verbose=False)
    rows = []
    for name in every:
        if (ended := Path(work, name, "metrics.json")).exists():
            rows += rows_of(name, json.loads(ended.read_text()))
    writer = csv.DictWriter(sys.stdout, list(rows[0]), lineterminator="\n")
    writer.writeheader()
    writer.writerows(rows)


if __name__ == "__main__":
    main()
