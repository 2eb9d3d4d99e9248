"""Flags that several commands take."""

import argparse
import json
from typing import Any

import torch

from .._backends.choice import NAMES
from .._training.api import default_device

TABLE_FLAGS = ("nodes", "id", "features", "skip_unknown", "keep_first", "decimal")


def add_table_flags(parser: argparse.ArgumentParser) -> Any:
    group = parser.add_argument_group("an edge list's nodes")
    add = group.add_argument
    add("--nodes", metavar="FILE", help="the table of nodes")
    add("--id", metavar="COLUMN", help="its ids: a name, or a number from 1 (default: id, or 1)")
    add("--features", metavar="FILE", help="more features: JSON, .npy or sparse .npz")
    add("--skip-unknown", action="store_true", help="drop edges to ids that are not in the table")
    add("--keep-first", action="store_true", help="where an id's rows differ, keep the first")
    add("--decimal", choices=[".", ","], metavar="MARK", help=". or , where the table is ambiguous")
    return group


def add_device_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--backend", choices=NAMES, help="default: DNSD_BACKEND, or auto")
    parser.add_argument("--device", help="cpu, cuda or cuda:N (default: a GPU if there is one)")


def parse_assignment(flag: str, text: str) -> tuple[str, Any]:
    """NAME=VALUE, where the value is a number, true, false, none or a word."""
    name, equals, value = text.partition("=")
    if not equals:
        raise ValueError(f"{flag} takes NAME=VALUE, not {text!r}")
    try:
        return name, json.loads(value.lower().replace("none", "null"))
    except json.JSONDecodeError:
        return name, value


def choose_device(name: str | None) -> torch.device:
    if name is None:
        return default_device()
    try:
        return torch.empty(0, device=name).device
    except (RuntimeError, AssertionError, ImportError) as error:
        raise ValueError(f"--device {name} cannot be used: {str(error).splitlines()[0]}") from error
