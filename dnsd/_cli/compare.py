"""Runs `dnsd compare`: prints the table of the winners."""

import argparse
import contextlib

from .._checks import check_count
from .._sweep import report
from .._sweep.comparison import Comparison
from .engines import config_of, start_engine


def run(arguments: argparse.Namespace) -> None:
    check_count("--trials", arguments.trials)
    check_count("--search-splits", arguments.search_splits)
    config = config_of(arguments)
    comparison = Comparison(
        config,
        arguments.out,
        arguments.trials,
        arguments.search_splits,
        arguments.seed,
        arguments.controls,
    )
    with contextlib.closing(start_engine(arguments)) as engine:
        comparison.run(engine, not arguments.quiet, arguments.retry_failed)
    print(comparison.table(), end="")
    if comparison.has_runs:
        report.write(comparison.store)
    if comparison.failures:
        raise RuntimeError(f"runs failed in {comparison.failures:,} of the table's cells")
