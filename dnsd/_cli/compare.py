"""Give each model the same search on each graph, and tabulate the winners' test scores."""

import argparse
import contextlib
from pathlib import Path

from .._checks import check_count
from .._sweep import report
from .._sweep.comparison import Comparison
from .engines import add_engine_flags, config_of, start_engine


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
