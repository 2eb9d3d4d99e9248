"""Write the tables and plots of a sweep's stored runs, finished or not."""

import argparse
from pathlib import Path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("sweep", type=Path, help="a folder written by `dnsd sweep --out`")
    parser.add_argument("--out", type=Path, metavar="DIR", help="default: the sweep's folder")
