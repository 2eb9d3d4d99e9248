"""The config and the engine that the flags of `sweep`, `search` and `compare` ask for."""

import argparse

from .._backends import choice
from .._checks import check_count, check_options
from .._sweep import engines
from .._sweep.config import Config, nested, read_config
from .._sweep.driver import Engine
from .._sweep.job import Resources
from .._training.ignored import warn_of_ignored
from .._training.settings import SETTINGS, Settings, parse_assignment


def config_of(arguments: argparse.Namespace) -> Config:
    """The config that the command names, with the changes of --set."""
    if arguments.data is not None and not arguments.data.is_dir():
        raise ValueError(f"--data {arguments.data} is not a folder")
    changes: Settings = nested(dict(parse_assignment("--set", text) for text in arguments.set))
    try:
        check_options("--set", changes, (*SETTINGS, "seeds", "splits"))
    except TypeError as error:
        raise ValueError(str(error)) from error
    config = read_config(arguments.config, arguments.data, changes)
    warn_of_ignored((model, grid.settings) for grid in config.grids for model in grid.models())
    return config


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
