"""Give each model the same search on each graph, and tabulate the winners' test scores."""

import argparse
from pathlib import Path

from .shared import add_engine_flags


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("config", help="a search's YAML file, with any number of graphs and models")
    add("--out", type=Path, required=True, metavar="DIR", help="results go here, and resume here")
    add("--trials", type=int, default=10, help="for each model on each graph (default: 10)")
    add("--search-splits", type=int, default=1, metavar="N", help="a trial's splits (default: 1)")
    add("--seed", type=int, default=0, help="of the sampler (default: 0)")
    controls = "also run each winning sheaf model with identity maps, frozen maps, and no edges"
    add("--controls", action="store_true", help=controls)
    add_engine_flags(parser)
