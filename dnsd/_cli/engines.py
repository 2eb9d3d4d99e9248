"""The flags that `sweep`, `search` and `compare` share, and the engine that they ask for."""

import argparse
from pathlib import Path

from .._backends import choice
from .._checks import check_count, check_options
from .._sweep import engines
from .._sweep.config import Config, nested, read_config
from .._sweep.driver import Engine
from .._sweep.job import Resources
from .._training.settings import SETTINGS, Settings, parse_assignment
from .shared import add_device_flags, add_gpu_flags


def add_engine_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--data", type=Path, metavar="DIR", help="look for the graphs' files here first")
    add(
        "--set",
        action="append",
        default=[],
        metavar="NAME=VALUE",
        help="change a setting of the config, such as epochs=50 or options.dropout=0.2",
    )
    add("--retry-failed", action="store_true", help="run the failed runs again")
    add("--quiet", action="store_true", help="no progress bar")
    add_device_flags(parser)
    add_gpu_flags(parser)
    add("--workers", type=int, help="runs at a time (default: fill the cores, or a few per GPU)")
    add("--threads", "--cpus-per-run", type=int, default=1, help="CPUs for each run (default: 1)")
    add("--ray", metavar="ADDRESS", help="run on this Ray cluster; `local` starts one")
    add("--gpus-per-run", type=float, default=0, help="with --ray; may be a fraction (default: 0)")


def config_of(arguments: argparse.Namespace) -> Config:
    """The config that the command names, with the changes of --set."""
    if arguments.data is not None and not arguments.data.is_dir():
        raise ValueError(f"--data {arguments.data} is not a folder")
    changes: Settings = nested(dict(parse_assignment("--set", text) for text in arguments.set))
    try:
        check_options("--set", changes, (*SETTINGS, "seeds", "splits"))
    except TypeError as error:
        raise ValueError(str(error)) from error
    return read_config(arguments.config, arguments.data, changes)


def start_engine(arguments: argparse.Namespace) -> Engine:
    """The engine that the flags ask for: worker processes on this machine, or Ray."""
    check_count("--threads", arguments.threads)
    if arguments.workers is not None:
        check_count("--workers", arguments.workers)
    backend = arguments.backend or choice.current()
    resources = Resources(
        arguments.threads, arguments.device, backend, arguments.capture, arguments.self_check
    )
    return engines.start_engine(resources, arguments.workers, arguments.ray, arguments.gpus_per_run)
