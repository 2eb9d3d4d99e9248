"""Runs `dnsd sweep`: makes the runs that are left, and prints the report."""

import argparse
import contextlib
import dataclasses
import sys

from .._sweep import report
from .._sweep.driver import Graphs, Narrowing, plan_jobs, run_jobs
from .._sweep.store import Store
from .engines import config_of, start_engine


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
