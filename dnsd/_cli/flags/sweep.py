"""Train a grid of models, seeds and graphs, keep every result, and write the report."""

import argparse
from pathlib import Path

from .names import SWEEPS
from .shared import add_engine_flags


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("config", help=f"a YAML file, or one of {', '.join(SWEEPS)}")
    add("--out", type=Path, required=True, metavar="DIR", help="results go here, and resume here")
    add("--dry-run", action="store_true", help="list the runs that are left, and stop")
    add_engine_flags(parser)

    add = parser.add_argument_group("keep only some of the config's runs").add_argument
    for name in ("graphs", "models", "flags"):
        add(f"--{name}", nargs="+", action="extend", metavar="NAME")
    for name in ("layers", "seeds", "splits"):
        add(f"--{name}", nargs="+", action="extend", metavar="N", type=int)
    add("--published-depth", action="store_true", help="each row at the paper's best depth")
