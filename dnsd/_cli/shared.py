"""Flags that several commands take."""

import argparse

from .._backends.choice import NAMES
from .._data.options import LAYOUTS


def add_table_flags(parser: argparse.ArgumentParser) -> argparse._ArgumentGroup:
    """Adds the reading flags that `train` and `predict` share, and returns their group."""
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
    parser.add_argument("--backend", choices=NAMES, help="default: DNSD_BACKEND, or auto")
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
