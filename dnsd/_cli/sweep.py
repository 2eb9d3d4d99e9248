"""Train a grid of models, seeds and graphs, keep every result, and write the report."""

import argparse
import contextlib
import dataclasses
import sys
from pathlib import Path

from .._data.yaml_file import shipped
from .._sweep import report
from .._sweep.config import BUILT_IN
from .._sweep.driver import Graphs, Narrowing, plan_jobs, run_jobs
from .._sweep.store import Store
from .engines import add_engine_flags, config_of, start_engine


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("config", help=f"a YAML file, or one of {', '.join(shipped(BUILT_IN))}")
    add("--out", type=Path, required=True, metavar="DIR", help="results go here, and resume here")
    add("--dry-run", action="store_true", help="list the runs that are left, and stop")
    add_engine_flags(parser)

    add = parser.add_argument_group("keep only some of the config's runs").add_argument
    for name in ("graphs", "models", "flags"):
        add(f"--{name}", nargs="+", action="extend", metavar="NAME")
    for name in ("layers", "seeds", "splits"):
        add(f"--{name}", nargs="+", action="extend", metavar="N", type=int)
    add("--published-depth", action="store_true", help="each row at the paper's best depth")


def run(arguments: argparse.Namespace) -> None:
    config = config_of(arguments)
    only = {field.name: getattr(arguments, field.name) for field in dataclasses.fields(Narrowing)}
    graphs = Graphs()
    store = Store(arguments.out)
    jobs = plan_jobs(config, Narrowing(**only), graphs)
    if arguments.dry_run:
        store.warn_of_changes(config.fingerprint, jobs)
        left = [job for job in jobs if store.is_due(job, arguments.retry_failed)]
        print(*left, f"{len(left):,} of {len(jobs):,} runs are left", sep="\n")
        return
    with contextlib.closing(start_engine(arguments)) as engine:
        store.request(config.fingerprint, jobs)
        made = run_jobs(jobs, graphs, store, engine, arguments.retry_failed, not arguments.quiet)
    print(report.write(store), end="")
    print(f"made {made:,} of {len(jobs):,} runs; the report is in {store.place}", file=sys.stderr)
    failed = sum(map(store.has_failed, jobs))
    if failed:
        raise RuntimeError(f"{failed:,} of the runs failed; --retry-failed runs them again")
