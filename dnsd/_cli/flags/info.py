"""Show which back ends can run here, and why the others cannot."""

import argparse

from .shared import add_device_flags


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--check",
        action="store_true",
        help="hold the device's back ends, or the one that is named, to the reference",
    )
    add_device_flags(parser)
