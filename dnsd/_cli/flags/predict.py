"""Predict the nodes, graphs or links of some data with the model in a run folder."""

import argparse
from pathlib import Path

from .shared import add_device_flags, add_run_arguments, add_table_flags


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_run_arguments(parser)
    add = parser.add_argument
    add("--out", type=Path, help="the CSV to write (default: stdout)")
    add("--overwrite", action="store_true", help="even if that is some other file")
    states = "write the last hidden state instead; or with a FILE, there as well"
    add("--embeddings", nargs="?", const=True, type=Path, metavar="FILE", help=states)
    add("--pairs", metavar="FILE", help="for links: score the pairs of ids in this table")
    add("--top", type=int, metavar="K", help="or list each node's K likeliest new links (10)")
    add_table_flags(parser)
    add_device_flags(parser)
