"""What the commands that use a trained run share: its model, its data's flags, and their CSV."""

import argparse
import contextlib
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TextIO

from .._data.csv_writer import first_row
from .._training.devices import choose_device
from .._training.load_model import load_model
from .._training.stored_files import replacing
from .._training.trained import FREE_OPTIONS, TrainedModel


def model_of(arguments: argparse.Namespace) -> TrainedModel:
    """The run's model, on the device that the flags ask for."""
    return load_model(arguments.run, arguments.model).to(choose_device(arguments.device))


def reading_options(arguments: argparse.Namespace) -> dict[str, Any]:
    """The flags that say how the data is written, as keywords."""
    return {name: getattr(arguments, name) for name in (*FREE_OPTIONS, "bipartite", "hyperedges")}


def backend_words(backends_that_ran: set[str]) -> str:
    return f"on the {'+'.join(sorted(backends_that_ran)) or 'torch'} back end"


def check_can_write(
    path: Path, header: list[str], arguments: argparse.Namespace, is_its_start: bool = False
) -> None:
    """Without --overwrite, only a file with that header may be replaced, and no input.

    Args:
        is_its_start: more columns may follow those of `header`.
    """
    if not path.parent.is_dir():
        raise FileNotFoundError(f"{path}: there is no folder {path.parent}")
    if arguments.overwrite or not path.exists():
        return
    inputs = (getattr(arguments, name, None) for name in ("path", "nodes", "features", "pairs"))
    is_an_input = any(name and Path(name).resolve() == path.resolve() for name in inputs)
    found = first_row(path) if path.stat().st_size else header
    if is_an_input or (found[: len(header)] if is_its_start else found) != header:
        raise FileExistsError(f"{path} holds something else; --overwrite replaces it")


@contextlib.contextmanager
def opened(path: Path | None) -> Iterator[TextIO]:
    """The stream for a CSV, which replaces that file when it is whole. None stands for stdout."""
    if path is None:
        yield sys.stdout
        return
    with replacing(path) as partial, partial.open("w", encoding="utf-8", newline="") as stream:
        yield stream
