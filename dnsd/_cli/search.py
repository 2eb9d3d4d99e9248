"""Search for the settings that score best on validation, and write them as a preset."""

import argparse
import contextlib
from pathlib import Path

from .._checks import check_count
from .._sweep.search import Search
from .engines import add_engine_flags, config_of, start_engine


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("config", help="a YAML file in which lists are choices, and {low, high, log} are ranges")
    add("--out", type=Path, required=True, metavar="DIR", help="results go here, and resume here")
    add("--trials", type=int, default=30, help="in all, with those in --out (default: 30)")
    add("--seed", type=int, default=0, help="of the sampler (default: 0)")
    add_engine_flags(parser)


def run(arguments: argparse.Namespace) -> None:
    check_count("--trials", arguments.trials)
    config = config_of(arguments)
    search = Search(config, arguments.out, arguments.seed)
    with contextlib.closing(start_engine(arguments)) as engine:
        search.run(arguments.trials, engine, not arguments.quiet, arguments.retry_failed)
    print(search.write_best(), end="")
