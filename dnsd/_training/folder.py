"""The run folder. docs/files.md describes it."""

import contextlib
import json
import os
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from torch import Tensor

from .._data.files import FileError, reading

FORMAT = 1
RUN, WEIGHTS, METRICS = "run.json", "weights.safetensors", "metrics.json"
CURVES, CHECKPOINT = "curves.png", "checkpoint.safetensors"
FILES = (CHECKPOINT, WEIGHTS, METRICS, CURVES, RUN)


class NewerFormat(FileError):
    """A later dnsd wrote the file."""


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Write to the path that this gives; `path` then changes all at once, or not at all."""
    partial = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.partial")
    try:
        yield partial
        with partial.open("rb+") as stream:
            os.fsync(stream.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def _check_format(path: Path, content: Any) -> dict[str, Any]:
    found = content.get("format") if isinstance(content, dict) else None
    if isinstance(found, int) and found > FORMAT:
        raise NewerFormat(path, f"has format {found}; upgrade dnsd")
    if found != FORMAT:
        raise FileError(path, "is not dnsd's")
    return dict(content)


def write_text(path: Path, text: str) -> None:
    with replacing(path) as partial:
        partial.write_text(text, encoding="utf-8")


def write_json(path: Path, content: dict[str, Any]) -> None:
    write_text(path, json.dumps({"format": FORMAT, **content}, indent=1, allow_nan=False))


def read_json(path: Path) -> dict[str, Any]:
    with reading(path, "a run's JSON"):
        return _check_format(path, json.loads(path.read_bytes()))


def write_tensors(path: Path, tensors: dict[str, Tensor], notes: dict[str, Any]) -> None:
    from safetensors.torch import save

    copies = {name: value.detach().cpu().contiguous().clone() for name, value in tensors.items()}
    with replacing(path) as partial:
        partial.write_bytes(save(copies, {"dnsd": json.dumps({"format": FORMAT, **notes})}))


def read_tensors(path: Path) -> tuple[dict[str, Tensor], dict[str, Any]]:
    from safetensors import safe_open

    opener: Any = safe_open
    with reading(path, "a run's safetensors file"), opener(path, "pt") as stored:
        notes = _check_format(path, json.loads((stored.metadata() or {}).get("dnsd", "null")))
        names = stored.keys()
        return {name: stored.get_tensor(name).clone() for name in names}, notes


def plot_curves(run: Path, curves: dict[str, Any], labels: dict[str, str], best_epoch: int) -> None:
    from matplotlib.figure import Figure

    drawing = Figure(figsize=(9, 3.4), layout="constrained")
    left, right = drawing.subplots(1, 2)
    epochs = range(1, len(curves["train_loss"]) + 1)
    left.plot(epochs, curves["train_loss"])
    for name, label in labels.items():
        right.plot(epochs, curves[name], label=label)
    right.axvline(best_epoch, color="grey", linestyle=":", label="best epoch")
    left.set(xlabel="epoch", title="training loss")
    right.set(xlabel="epoch", title="accuracy")
    right.legend()
    with replacing(run / CURVES) as partial:
        drawing.savefig(partial, format="png")
