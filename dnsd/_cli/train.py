"""Runs `dnsd train`: calls `fit` with the flags, and prints the scores."""

import argparse
import json
import os
from pathlib import Path
from typing import Any

from .._data.named import dataset_name
from .._fit import fit
from .._ranks.launch import under_torchrun
from .train_summary import summary


def run(arguments: argparse.Namespace) -> None:
    keywords = {name: value for name, value in vars(arguments).items() if value is not None}
    del keywords["command"]
    if "path" not in keywords:
        keywords["path"] = _path_among_the_columns(keywords)
    metrics = fit(**keywords).metrics
    assert metrics is not None
    if not under_torchrun() or os.environ["RANK"] == "0":
        print(json.dumps(metrics) if arguments.json else summary(metrics))


def _path_among_the_columns(keywords: dict[str, Any]) -> str | None:
    """Takes back a path that a flag for several columns swallowed: --label kind edges.csv."""
    for name in ("label", "ignore", "categorical", "edge_features"):
        columns = keywords.get(name, [])
        if len(columns) > 1 and (Path(columns[-1]).exists() or dataset_name(columns[-1])):
            return str(columns.pop())
    return None
