"""Runs `dnsd search`: prints the best settings that it finds."""

import argparse
import contextlib

from .._checks import check_count
from .._sweep.search import Search
from .engines import config_of, start_engine


def run(arguments: argparse.Namespace) -> None:
    check_count("--trials", arguments.trials)
    config = config_of(arguments)
    search = Search(config, arguments.out, arguments.seed)
    with contextlib.closing(start_engine(arguments)) as engine:
        search.run(arguments.trials, engine, not arguments.quiet, arguments.retry_failed)
    print(search.write_best(), end="")
