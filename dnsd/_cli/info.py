"""Show which back ends can run here, and why the others cannot."""

import argparse
import platform
from pathlib import Path

import torch

from .. import __version__
from .._backends import choice
from .._checks import check_choice


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """It has none."""


def run(arguments: argparse.Namespace) -> None:
    print(f"dnsd {__version__} in {Path(__file__).parents[1]}")
    print(f"torch {torch.__version__}, Python {platform.python_version()}, {platform.machine()}")
    gpus = [torch.cuda.get_device_name(index) for index in range(torch.cuda.device_count())]
    print(f"GPUs: {', '.join(gpus) or 'none'}\n")

    devices = ["cpu", "cuda"] if gpus else ["cpu"]
    for name, backend in choice.BACKENDS.items():
        reasons = [backend.why_not(device) for device in devices]
        home = "cpu" if name in choice.PREFERENCE["cpu"] else "cuda"
        if None in reasons:
            print(f"{name:<10} available: {backend.describe()}")
        else:
            print(f"{name:<10} not available: {backend.why_not(home)}")

    check_choice("DNSD_BACKEND", choice.current(), choice.NAMES)
    picks = ", ".join(f"{choice.fastest(device)[0]} on {device}" for device in devices)
    print(f"\nchosen: {choice.current()} (auto is {picks})")
