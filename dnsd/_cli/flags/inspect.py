"""Draw what the model in a run folder has learned: energies, maps, spectra and embeddings."""

import argparse
from pathlib import Path

from .shared import add_device_flags, add_run_arguments, add_table_flags


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_run_arguments(parser)
    add = parser.add_argument
    add("--out", type=Path, required=True, metavar="DIR", help="each figure and its CSV go here")
    add("--format", choices=["png", "pdf", "svg"], default="png", help="default: png")
    add("--overwrite", action="store_true", help="also replace other files with those names")
    layers = "whose maps and spectra to draw, from 0 (default: the first, a middle and the last)"
    add("--layers", nargs="+", action="extend", type=int, metavar="N", help=layers)
    count = "how many of the lowest to find; 0 leaves the spectrum out (default: 16)"
    add("--eigenvalues", type=int, default=16, metavar="N", help=count)
    member = "of an ensemble, from 0 (default: the sheaf model with the largest share)"
    add("--member", type=int, metavar="N", help=member)
    add = add_table_flags(parser).add_argument
    add("--label", metavar="COLUMN", help="what groups the nodes (default: the run's label)")
    add("--graph-labels", metavar="FILE", help="with --graph, a table with a row for each graph")
    add_device_flags(parser)
