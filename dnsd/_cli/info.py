"""Show which back ends can run here, and why the others cannot."""

import argparse
import platform
from pathlib import Path

import torch

from .. import __version__
from .._backends import choice
from .._checks import check_choice


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Adds nothing: this command has no flags."""


def run(arguments: argparse.Namespace) -> None:
    print(f"dnsd {__version__} in {Path(__file__).parents[1]}")
    print(f"torch {torch.__version__}, Python {platform.python_version()}, {platform.machine()}")
    gpus = [torch.cuda.get_device_name(index) for index in range(torch.cuda.device_count())]
    print(f"GPUs: {', '.join(gpus) or 'none'}\n")

    devices = ["cpu", "cuda"] if gpus else ["cpu"]
    for name, backend in choice.BACKENDS.items():
        if any(backend.why_not(device) is None for device in devices):
            print(f"{name:<10} available: {backend.describe()}")
        else:
            its_device = "cpu" if name in choice.PREFERENCE["cpu"] else "cuda"
            print(f"{name:<10} not available: {backend.why_not(its_device)}")

    check_choice("DNSD_BACKEND", choice.current(), choice.NAMES)
    picks = ", ".join(f"{choice.fastest(device)[0]} on {device}" for device in devices)
    print(f"\nchosen: {choice.current()} (auto is {picks})")
