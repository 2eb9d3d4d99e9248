"""Search for the settings that score best on validation, and write them as a preset."""

import argparse
from pathlib import Path

from .shared import add_engine_flags


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("config", help="a YAML file in which lists are choices, and {low, high, log} are ranges")
    add("--out", type=Path, required=True, metavar="DIR", help="results go here, and resume here")
    add("--trials", type=int, default=30, help="in all, with those in --out (default: 30)")
    add("--seed", type=int, default=0, help="of the sampler (default: 0)")
    add_engine_flags(parser)
