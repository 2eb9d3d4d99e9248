"""Say which features of which nodes one prediction rests on."""

import argparse
from pathlib import Path

from .shared import add_device_flags, add_run_arguments, add_table_flags


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_run_arguments(parser)
    add = parser.add_argument
    add("ids", nargs="+", metavar="ID", help="a node or a graph; for a link, its source and target")
    add("--target", metavar="NAME", help="the class or label to explain (default: the predicted)")
    top = "keep the K strongest, for and against (default: 20 on stdout, and all in a file)"
    add("--top", type=int, metavar="K", help=top)
    add("--steps", type=int, metavar="N", help="of the integral (default: 32, and more if needed)")
    add("--out", type=Path, help="the CSV to write (default: stdout)")
    add("--overwrite", action="store_true", help="even if that is some other file")
    add_table_flags(parser)
    add_device_flags(parser)
