"""Runs `dnsd report`: prints the report that it writes."""

import argparse

from .._sweep import report
from .._sweep.store import Store


def run(arguments: argparse.Namespace) -> None:
    print(report.write(Store(arguments.sweep), arguments.out), end="")
