"""Flags that several commands take."""

import argparse
from pathlib import Path

from .names import BACKENDS, LAYOUTS


def add_run_arguments(parser: argparse.ArgumentParser) -> None:
    """Adds those that name a trained run, and the data to run it on."""
    add = parser.add_argument
    add("run", type=Path, help="a folder written by `dnsd train --out`")
    add("path", help="data of the kind that the run was trained on")
    add("--model", metavar="NAME", help="for a run of your own model, its FILE.py:CLASS again")


def add_table_flags(parser: argparse.ArgumentParser) -> argparse._ArgumentGroup:
    """Adds the reading flags of the commands that take one data set, and returns their group."""
    group = parser.add_argument_group("tables")
    add = group.add_argument
    add("--nodes", metavar="FILE", help="the table of nodes")
    add("--id", metavar="COLUMN", help="its ids: a name, or a number from 1 (default: id, or 1)")
    add("--features", metavar="FILE", help="more features: JSON, .npy or sparse .npz")
    add("--graph", metavar="COLUMN", help="each row's graph, where the tables hold many")
    add("--smiles", metavar="COLUMN", help="the path is a table of molecules, in this column")
    add("--bipartite", action="store_true", help="sources and targets are two types of node")
    add("--hyperedges", action="store_true", help="each row puts a node in a hyperedge")
    add("--ends", nargs=2, metavar="COLUMN", help="the edges' columns of sources and of targets")
    add("--header", action=argparse.BooleanOptionalAction, help="whether the edge list has one")
    add("--layout", choices=LAYOUTS, help="an edge in each row or column, or an adjacency matrix")
    add("--skip-unknown", action="store_true", help="drop edges to ids that are not in the table")
    add("--skip-invalid", action="store_true", help="drop molecules that do not parse")
    add("--keep-first", action="store_true", help="where an id's rows differ, keep the first")
    add("--decimal", choices=[".", ","], metavar="MARK", help=". or , where the table is ambiguous")
    add("--dates", choices=["dmy", "mdy"], help="their order, where the table is ambiguous")
    return group


def add_device_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--backend", choices=BACKENDS, help="default: DNSD_BACKEND, or auto")
    parser.add_argument("--device", help="cpu, cuda or cuda:N (default: a GPU if there is one)")


def add_gpu_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--capture",
        action=argparse.BooleanOptionalAction,
        default=True,
        help="on a GPU, replay the epochs from a recorded graph (default: on)",
    )
    parser.add_argument(
        "--self-check",
        action=argparse.BooleanOptionalAction,
        default=True,
        help="on a GPU, check the kernels and the first replay before trusting them (default: on)",
    )


def add_engine_flags(parser: argparse.ArgumentParser) -> None:
    """Adds the flags that `sweep`, `search` and `compare` share."""
    add = parser.add_argument
    add("--data", type=Path, metavar="DIR", help="look for the graphs' files here first")
    add(
        "--set",
        action="append",
        default=[],
        metavar="NAME=VALUE",
        help="change a setting of the config, such as epochs=50 or options.dropout=0.2",
    )
    add("--retry-failed", action="store_true", help="run the failed runs again")
    add("--quiet", action="store_true", help="no progress bar")
    add_device_flags(parser)
    add_gpu_flags(parser)
    add("--workers", type=int, help="runs at a time (default: fill the cores, or a few per GPU)")
    add("--threads", "--cpus-per-run", type=int, default=1, help="CPUs for each run (default: 1)")
    add("--ray", metavar="ADDRESS", help="run on this Ray cluster; `local` starts one")
    add("--gpus-per-run", type=float, default=0, help="with --ray; may be a fraction (default: 0)")
