"""Predict every node of a graph with the model in a run folder."""

import argparse
import csv
import re
import sys
from pathlib import Path
from typing import IO, Any

from .._backends.choice import use_backend
from .._training.folder import replacing
from .._training.trained import Predictions, load_model
from .shared import TABLE_FLAGS, add_device_flags, add_table_flags, choose_device


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("run", type=Path, help="a folder written by `dnsd train --out`")
    add("path", help="a graph of the kind that the run was trained on")
    add("--out", type=Path, help="the CSV to write (default: stdout)")
    add("--overwrite", action="store_true", help="even if --out is some other file")
    add_table_flags(parser)
    add_device_flags(parser)


def run(arguments: argparse.Namespace) -> None:
    out = arguments.out
    if out is not None and not out.parent.is_dir():
        raise FileNotFoundError(f"--out {out}: there is no folder {out.parent}")
    model = load_model(arguments.run).to(choose_device(arguments.device))
    if out is not None and out.exists() and not arguments.overwrite:
        with out.open(encoding="utf-8", errors="replace", newline="") as old:
            first = old.readline(2**20)
        inputs = (arguments.path, arguments.nodes, arguments.features)
        is_input = any(name and Path(name).resolve() == out.resolve() for name in inputs)
        if is_input or (first and next(csv.reader([first])) != _header(model.classes)):
            raise FileExistsError(f"{out} holds something else; --overwrite replaces it")
    dataset = model._read(
        arguments.path, **{flag: getattr(arguments, flag) for flag in TABLE_FLAGS}
    )
    with use_backend(arguments.backend) as ran:
        predictions = model._predict(dataset)

    if out is None:
        _write(sys.stdout, predictions, model.classes)
    else:
        with replacing(out) as partial, partial.open("w", encoding="utf-8", newline="") as stream:
            _write(stream, predictions, model.classes)
    backend = "+".join(sorted(ran)) or "torch"
    print(dataset.inferred, file=sys.stderr)
    print(f"predicted {len(predictions.ids):,} nodes on the {backend} back end", file=sys.stderr)


def as_text(value: Any) -> str:
    """A spreadsheet would run some cells as formulas; an apostrophe keeps them text."""
    text = str(value)
    is_formula = text.startswith(("=", "+", "-", "@", "\t", "\r"))
    return f"'{text}" if is_formula and not re.fullmatch(r"[+-]\d*\.?\d*", text) else text


def _header(classes: list[Any]) -> list[str]:
    return ["id", "label", *(f"p_{name}" for name in classes)]


def _write(stream: IO[str], predictions: Predictions, classes: list[Any]) -> None:
    writer = csv.writer(stream, lineterminator="\n")
    writer.writerow(_header(classes))
    rows = zip(predictions.ids, predictions.labels, predictions.probabilities.numpy(), strict=True)
    for node, label, chances in rows:
        writer.writerow([as_text(node), as_text(label), *(f"{chance:.6g}" for chance in chances)])
