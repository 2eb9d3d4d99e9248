"""Features kept apart from the table of nodes."""

import json
import warnings
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np

from .files import FileError, check_claim, read_archive, read_array, reading
from .text import normalised, open_text

MOST_COLUMNS = 2**24
SPARSE_ARRAYS = ("format", "shape", "data", "indices", "indptr", "row", "col", "coords")


def read_features(
    path: Path, ids: list[str], known: dict[str, Any] | None, counts: Counter[str]
) -> tuple[Any, dict[str, Any]]:
    """[N, width], dense or sparse, and its kind and width. `known` are those of an earlier file."""
    with reading(path, "a JSON, .npy or sparse .npz of features"):
        with path.open("rb") as stream:
            magic = stream.read(6)
            stream.seek(0)
            size = path.stat().st_size
            block = read_array(path, "the array", stream, size) if magic == b"\x93NUMPY" else None
        if block is None and not magic.startswith(b"PK"):
            block, kind = _from_json(path, ids, known, counts)
        else:
            block, kind = _by_row(path, _sparse(path) if block is None else block, ids), "values"
        block = block.astype(np.float32)
        if not np.isfinite(block if isinstance(block, np.ndarray) else block.data).all():
            raise FileError(path, "has NaN or infinity")
    if known and known["width"] != block.shape[1]:
        raise FileError(path, f"has {block.shape[1]} features, but the run had {known['width']}")
    return block, {"kind": kind, "width": block.shape[1]}


def _by_row(path: Path, block: Any, ids: list[str]) -> Any:
    block = block[:, None] if block.ndim == 1 else block
    if block.ndim != 2 or block.shape[0] != len(ids) or block.dtype.kind not in "biuf":
        raise FileError(
            path,
            f"must hold a row of numbers for each of the {len(ids)} nodes, "
            f"not {block.dtype} of shape {list(block.shape)}",
        )
    counted = [str(row) for row in range(len(ids))]
    if ids != counted and set(ids) == set(counted):
        warnings.warn(
            f"{path}: its rows are taken in the order of the table of nodes, not by id",
            stacklevel=2,
        )
    return block


def _sparse(path: Path) -> Any:
    """As `scipy.sparse.save_npz` writes it."""
    from scipy import sparse

    arrays, names = read_archive(path, SPARSE_ARRAYS)
    layout = arrays["format"].astype(str).item() if "format" in arrays else None
    if layout not in ("csr", "csc", "coo"):
        raise FileError(path, f"is no CSR, CSC or COO matrix; it has {', '.join(names)}")
    shape = tuple(int(size) for size in arrays["shape"])
    check_claim(path, "its index", 8 * shape[0])
    _check_width(path, shape[1])
    if layout == "coo":
        places = arrays["coords"] if "coords" in arrays else (arrays["row"], arrays["col"])
        return sparse.coo_matrix((arrays["data"], tuple(places)), shape).tocsr()
    build = sparse.csr_matrix if layout == "csr" else sparse.csc_matrix
    matrix = build((arrays["data"], arrays["indices"], arrays["indptr"]), shape)
    matrix.check_format(full_check=True)
    return matrix.tocsr()


def _check_width(path: Path, width: int) -> None:
    if width > MOST_COLUMNS:
        raise FileError(path, f"has {width:,} feature columns; the limit is {MOST_COLUMNS:,}")


def _from_json(
    path: Path, ids: list[str], known: dict[str, Any] | None, counts: Counter[str]
) -> tuple[Any, str]:
    from scipy import sparse

    with open_text(path) as stream:
        lists = json.load(stream)
    if not isinstance(lists, dict) or not all(isinstance(row, list) for row in lists.values()):
        raise FileError(path, "must map each id to a list of numbers")
    lists = {normalised(node).strip(): row for node, row in lists.items()}
    rows = [lists.get(node) for node in ids]
    given = [row for row in rows if row is not None]
    if not given:
        raise FileError(path, f"has none of the nodes' ids, such as {ids[0]!r}")
    counts["nodes without extra features"] += len(ids) - len(given)

    flat = [value for row in given for value in row]
    if not all(isinstance(value, (int, float)) for value in flat):
        raise FileError(path, "must map each id to a list of numbers")
    can_index = all(value % 1 == 0 and value >= 0 for value in flat)
    same_length = len({len(row) for row in given}) == 1
    repeats = any(len(set(row)) < len(row) for row in given)
    pointed = any(isinstance(value, float) for value in flat)
    guess = "indices" if can_index and not (same_length and (repeats or pointed)) else "values"
    if (known["kind"] if known else guess) == "values":
        if not same_length:
            raise FileError(path, "has lists of values, but of different lengths")
        return np.array([row or [0] * len(given[0]) for row in rows], dtype=np.float64), "values"
    if not can_index:
        raise FileError(path, "must list the numbers of each node's features, as in the run")

    if same_length and not known:
        warnings.warn(
            f"{path}: its lists are read as the numbers of each node's features; "
            "if they are the values themselves, write one with a point, as 20.0",
            stacklevel=2,
        )

    width = known["width"] if known else int(max(flat, default=-1)) + 1
    _check_width(path, width)
    counts["unseen extra features"] += sum(value >= width for value in flat)
    kept = [sorted({value for value in row or () if value < width}) for row in rows]
    columns = np.array([value for row in kept for value in row], dtype=np.int64)
    starts = np.cumsum([0, *map(len, kept)])
    return sparse.csr_matrix((np.ones(len(columns)), columns, starts), (len(ids), width)), "indices"
