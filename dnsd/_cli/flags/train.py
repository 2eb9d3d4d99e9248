"""Train a model on a graph, or on one of the paper's synthetic tasks."""

import argparse
from pathlib import Path
from typing import Any

from .names import (
    FLAGS,
    MERGES,
    METRICS,
    MODELS,
    NORMALIZE_VALUES,
    POOLS,
    PRESETS,
    SCHEDULES,
    TASKS,
)
from .shared import add_device_flags, add_gpu_flags, add_table_flags


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "path",
        nargs="?",
        help="a graph's file or folder, a data set's name, or G0 to G10; default: G5",
    )
    add("--task", choices=TASKS, help="default: classification, or what the labels show")
    presets = ", ".join(PRESETS)
    add("--preset", metavar="NAME", help=f"defaults for the other flags: {presets}, or a file")
    add("--directed", action="store_true", help="send from source to target only")
    add_device_flags(parser)
    add_gpu_flags(parser)
    wait = "under torchrun, the longest that one rank waits for another (default: 120)"
    add("--timeout", type=int, default=120, metavar="SECONDS", help=wait)

    add = add_table_flags(parser).add_argument
    several: dict[str, Any] = {"action": "extend", "nargs": "+", "metavar": "COLUMN"}
    add(
        "--label", **several, help="its labels, or TYPE.COLUMN (default: label, class, target or y)"
    )
    add("--unlabelled", action="append", metavar="LABEL", help="a label that means none")
    add("--ignore", **several, help="not features")
    add("--categorical", **several, help="categories, although they hold numbers or dates")
    add("--graph-labels", metavar="FILE", help="with --graph, a table with a row for each graph")
    add("--weight", metavar="COLUMN", help="the edges' weights")
    add("--edge-features", **several, help="and their features")
    add("--merge", choices=MERGES, help="what repeated edges become (default: their mean)")
    add("--relation", metavar="NAME", help="for links: which of a typed graph's to learn")

    add = parser.add_argument_group("model").add_argument
    own = "your own, as FILE.py:CLASS or MODULE:CLASS"
    add("--model", type=_model_name, metavar="NAME", help=f"{', '.join(MODELS)}; or {own}")
    add(
        "--layers",
        type=int,
        help="default: 4 for dnsd_* and nsd_* (12 on G5), 5 for BUNNModel, else 2",
    )
    add("--hidden", type=int, help="channels, stalks times their width (default: 64; 18 on G5)")
    add("--stalks", type=int, help="default: 8; 3 on G5")
    for flag in FLAGS:
        add(f"--{flag}", action=argparse.BooleanOptionalAction, help="dnsd_* only (default: on)")
    add("--pool", choices=POOLS, help="of a whole graph's nodes (default: sum)")
    add("--option", action="append", default=[], metavar="NAME=VALUE", help="any other option")

    add = parser.add_argument_group(
        "training",
        "Without a flag for the model or its training, a few presets are tried on a real graph. "
        "Otherwise these are the defaults for the classes of nodes.",
    ).add_argument
    add(
        "--batch-size", type=int, help="graphs in a step; on one graph, nodes of a sampled subgraph"
    )
    add("--neighbours", type=int, help="sample this many for each node and hop, round each batch")
    add("--epochs", type=int, help="at most this many (default: 500)")
    add("--lr", type=float, help="default: 0.01")
    add("--weight-decay", type=float, help="default: 5e-4")
    add("--sheaf-decay", type=float, help="that of the sheaf's own weights (default: the same)")
    add("--clip", type=float, help="the gradient's largest norm; 0: no limit (default: 1)")
    add("--normalize", choices=NORMALIZE_VALUES, help="rows: each node's features sum to 1")
    add("--sparse", action=argparse.BooleanOptionalAction, help="keep mostly-zero features so")
    add("--schedule", choices=SCHEDULES, help="of the rate (default: plateau)")
    add("--patience", type=int, help="stop after this many epochs of no gain; 0: never (100)")
    add("--metric", choices=METRICS, help="what picks the best epoch (default: accuracy)")
    add("--class-weights", action="store_true", default=None, help="weight a class by its rarity")
    add("--seed", type=int, default=42, help="default: 42")
    add("--seeds", type=int, default=1, help="train with this many, from --seed on")
    add("--ensemble", action="store_true", help="average those seeds' models")
    add("--splits", metavar="FILE", help="a JSON or .npz of the rows in each part")
    add("--group", metavar="COLUMN", help="nodes or graphs that share its value stay in one part")
    add("--time", metavar="COLUMN", help="for links: hold out the latest edges, not random ones")
    add("--split", default="0", help="which of the file's splits, or all (default: 0)")

    add = parser.add_argument_group("a time budget").add_argument
    add(
        "--minutes",
        type=float,
        help="try recipes of every family for this long, and average the best",
    )
    add("--workers", type=int, help="runs at a time (default: one for each core, or a few per GPU)")
    add("--ray", metavar="ADDRESS", help="run them on this Ray cluster; `local` starts one")
    add("--gpus-per-run", type=float, help="with --ray; may be a fraction (default: 0)")

    group = parser.add_argument_group("output")
    group.add_argument("--json", action="store_true", help="print one JSON object and nothing else")
    group.add_argument("--out", type=Path, metavar="FOLDER", help="keep the model and metrics here")
    logs = "log each epoch's scores here, for TensorBoard"
    group.add_argument("--tensorboard", metavar="DIR", help=logs)
    add = group.add_mutually_exclusive_group().add_argument
    add("--resume", action="store_true", help="go on with the run in --out")
    add("--overwrite", action="store_true", help="replace the run in --out")


def _model_name(text: str) -> str:
    """Checks the value of --model, as argparse's `choices` would if all names could be listed."""
    if text.endswith(".py"):
        raise argparse.ArgumentTypeError(f"name the class too, as in {text}:CLASS")
    if text not in MODELS and ":" not in text:
        names = ", ".join(map(repr, MODELS))
        raise argparse.ArgumentTypeError(
            f"invalid choice: {text!r} (choose from {names}, or give FILE.py:CLASS)"
        )
    return text
