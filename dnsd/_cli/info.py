"""Runs `dnsd info`: lists the back ends, and checks them if asked to."""

import argparse
import platform
from pathlib import Path

import torch

from .. import __version__, _gpus
from .._backends import choice
from .._checks import check_choice
from .._training import checkup
from .._training.devices import choose_device


def run(arguments: argparse.Namespace) -> None:
    if not arguments.check and (arguments.device or arguments.backend):
        raise ValueError("--device and --backend need --check")
    _show_backends()
    if arguments.check:
        device = str(torch.empty(0, device=choose_device(arguments.device)).device)
        _check(_backends_to_check(arguments.backend or choice.current(), device), device)


def _show_backends() -> None:
    print(f"dnsd {__version__} in {Path(__file__).parents[1]}")
    print(f"torch {torch.__version__}, Python {platform.python_version()}, {platform.machine()}")
    runtime = _gpus.runtime()
    gpus = [runtime.get_device_name(index) for index in range(runtime.device_count())]
    print(f"GPUs: {', '.join(gpus) or 'none'}\n")

    devices = ["cpu", _gpus.KIND] if gpus else ["cpu"]
    for name, backend in choice.BACKENDS.items():
        if any(backend.why_not(device) is None for device in devices):
            print(f"{name:<10} available: {backend.describe()}")
        else:
            its_device = "cpu" if name in choice.PREFERENCE["cpu"] else _gpus.KIND
            print(f"{name:<10} not available: {backend.why_not(its_device)}")

    check_choice("DNSD_BACKEND", choice.current(), choice.NAMES)
    picks = ", ".join(f"{choice.fastest(device)[0]} on {device}" for device in devices)
    print(f"\nchosen: {choice.current()} (auto is {picks})")


def _backends_to_check(name: str, device: str) -> list[str]:
    """That one; or for "auto" all that have kernels for the device and can run."""
    if name == "reference":
        raise ValueError("the reference back end has no kernels to check")
    if name != "auto":
        with choice.use_backend(name):
            return [choice.resolve_for(device)]
    with_kernels = choice.PREFERENCE.get(torch.device(device).type, ())
    names = [each for each in with_kernels if choice.BACKENDS[each].why_not(device) is None]
    if not names:
        raise RuntimeError(f"no back end has kernels that run on {device}, so none can be checked")
    return names


def _check(backends: list[str], device: str) -> None:
    """Prints each result as it comes, and raises in the end if one was bad."""
    print(f"\nchecking {' and '.join(backends)} on {device}", flush=True)
    site, verdicts = checkup.Site(device), []
    for backend in backends:
        for group, checks in checkup.CHECKS.items():
            if group != checkup.REPLAYS or _gpus.is_gpu(torch.device(device)):
                verdicts += [_passes(check, site, backend, group) for check in checks]
    if not all(verdicts):
        raise RuntimeError(
            f"{verdicts.count(False)} of {len(verdicts)} checks failed; please report this output"
        )
    print(f"\nall {len(verdicts)} checks passed")


def _passes(check: checkup.Check, site: checkup.Site, backend: str, group: str) -> bool:
    title = f"{backend}: {group}"
    try:
        row = check.run(site, backend)
    except Exception as error:  # a compiler can raise anything, and the other checks still count
        print(f"{'FAILED':9}{title}: {check}: {type(error).__name__}: {error}", flush=True)
        return False
    print(checkup.line(title, row), flush=True)
    return bool(row["passed"])
