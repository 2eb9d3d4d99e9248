"""The files of runs and sweeps. Each has a format's number, and is written whole or not at all."""

import contextlib
import hashlib
import json
import os
import uuid
from collections.abc import Iterator
from pathlib import Path

import torch
from torch import Tensor

from .._data.files import FileError, reading
from .._json import JsonObject

FORMAT = 1  # of every file but run.json
Tensors = dict[str, Tensor]


class NewerFormat(FileError):
    """A later dnsd wrote the file."""


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a path to write to. `path` then changes all at once, or not at all."""
    partial = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.partial")
    try:
        yield partial
        with partial.open("rb+") as stream:
            os.fsync(stream.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with replacing(path) as partial:
        partial.write_text(text, encoding="utf-8", newline="")


def write_json(path: Path, content: JsonObject) -> None:
    """Writes it with the usual `format`, unless it has its own."""
    write_text(path, json.dumps({"format": FORMAT, **content}, indent=1, allow_nan=False))


def read_json(path: Path, newest_format: int = FORMAT) -> JsonObject:
    with reading(path, "a run's JSON"):
        return _with_checked_format(path, json.loads(path.read_bytes()), newest_format)


def write_tensors(path: Path, tensors: Tensors, notes: JsonObject) -> None:
    write_bytes(path, packed_tensors(tensors, notes))


def write_bytes(path: Path, content: bytes) -> None:
    with replacing(path) as partial:
        partial.write_bytes(content)


def packed_tensors(tensors: Tensors, notes: JsonObject) -> bytes:
    """A safetensors file, whose metadata has the notes and a digest of the whole."""
    from safetensors.torch import save

    copies = {name: value.detach().cpu().contiguous().clone() for name, value in tensors.items()}
    notes = {"format": FORMAT, **notes}
    metadata = {"dnsd": json.dumps(notes | {"digest": _digest(copies, notes)})}
    return save(copies, metadata)


def read_tensors(path: Path) -> tuple[Tensors, JsonObject]:
    """The tensors and the notes. The files of the first release have no digest to check."""
    from safetensors import safe_open

    with reading(path, "a run's safetensors file"), safe_open(path, "pt") as stored:
        metadata = stored.metadata() or {}
        notes = _with_checked_format(path, json.loads(metadata.get("dnsd", "null")), FORMAT)
        names = stored.keys()
        tensors = {name: stored.get_tensor(name).clone() for name in names}
        if "digest" in notes and notes.pop("digest") != _digest(tensors, notes):
            raise FileError(path, "is damaged: its weights do not have their recorded digest")
    return tensors, notes


def prefixed(prefix: str, tensors: Tensors) -> Tensors:
    """The tensors under names that let several sets of them share a file."""
    return {f"{prefix}/{name}": value for name, value in tensors.items()}


def unprefixed(prefix: str, tensors: Tensors) -> Tensors:
    """The set that `prefixed` gave that prefix."""
    start = f"{prefix}/"
    return {name[len(start) :]: value for name, value in tensors.items() if name.startswith(start)}


def _with_checked_format(path: Path, content: object, newest: int) -> JsonObject:
    if not isinstance(content, dict):
        raise FileError(path, "is not dnsd's")
    found = content.get("format")
    if isinstance(found, int) and found > newest:
        raise NewerFormat(path, f"has format {found}; upgrade dnsd")
    if found not in range(1, newest + 1):
        raise FileError(path, "is not dnsd's")
    return content


def _digest(tensors: Tensors, notes: JsonObject) -> str:
    digest = hashlib.sha256(json.dumps(notes).encode())
    for name, value in sorted(tensors.items()):
        digest.update(f"{name} {value.dtype} {list(value.shape)}".encode())
        digest.update(value.reshape(-1).view(torch.uint8).numpy().data)
    return digest.hexdigest()
