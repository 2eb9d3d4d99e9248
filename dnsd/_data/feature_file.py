"""Features that are kept apart from the table of nodes."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from scipy import sparse

from .column import normalised
from .dataset import are_shuffled_row_numbers
from .encoding import ListLayout
from .feature_matrix import Block
from .files import FileError, Place, check_claim, place_of, read_archive, read_array, reading, warn
from .lists import NO_LIST, Lists, check_width, encode_lists
from .options import ArraySource
from .text_file import read_text

_SPARSE_ARRAYS = ("format", "shape", "data", "indices", "indptr", "row", "col", "coords")


def read_features(
    source: ArraySource, ids: Sequence[str], stored: ListLayout | None, counts: Counter[str]
) -> tuple[Block, ListLayout]:
    """[N, width], dense or sparse, for the nodes with those ids. `stored` is a run's layout."""
    place = place_of(source, "features")
    with reading(place, "a JSON or array of features"):
        matrix = _matrix(source)
        if matrix is None:
            block, layout = encode_lists(place, _lists_by_id(Path(place), ids), stored, counts)
        else:
            block = _with_a_row_for_each_node(place, matrix, ids)
            layout = ListLayout("values", block.shape[1])
        block = block.astype(np.float32)
        if not np.isfinite(block if isinstance(block, np.ndarray) else block.data).all():
            raise FileError(place, "has NaN or infinity")
    if stored and stored.width != layout.width:
        raise FileError(place, f"has {layout.width} features, but the run had {stored.width}")
    return block, layout


def _matrix(source: ArraySource) -> Block | None:
    """The array that the source is or holds; None for a file that holds none."""
    if not isinstance(source, Path):
        return sparse.csr_matrix(source) if sparse.issparse(source) else np.asarray(source)
    with source.open("rb") as stream:
        magic = stream.peek(6)[:6]
        if magic == b"\x93NUMPY":
            return read_array(source, "the array", stream, source.stat().st_size)
    return _read_sparse(source) if magic.startswith(b"PK") else None


def _with_a_row_for_each_node(place: Place, block: Block, ids: Sequence[str]) -> Block:
    if block.ndim == 1:
        block = block[:, None]
    if block.ndim != 2 or block.shape[0] != len(ids) or block.dtype.kind not in "biuf":
        wanted = f"a row of numbers for each of the {len(ids)} nodes"
        raise FileError(
            place, f"must hold {wanted}, not {block.dtype} of shape {list(block.shape)}"
        )
    if are_shuffled_row_numbers(ids):
        warn(place, "its rows are taken in the order of the table of nodes, not by id")
    return block


def _read_sparse(path: Path) -> sparse.csr_matrix:
    """Reads what `scipy.sparse.save_npz` writes, with its sizes checked first."""
    arrays, names = read_archive(path, _SPARSE_ARRAYS)
    layout = arrays["format"].astype(str).item() if "format" in arrays else None
    if layout not in ("csr", "csc", "coo"):
        raise FileError(path, f"is no CSR, CSC or COO matrix; it has {', '.join(names)}")
    shape = tuple(int(size) for size in arrays["shape"])
    check_claim(path, "its index", 8 * shape[0])
    check_width(path, shape[1])
    if layout == "coo":
        positions = arrays["coords"] if "coords" in arrays else (arrays["row"], arrays["col"])
        return sparse.coo_matrix((arrays["data"], tuple(positions)), shape).tocsr()
    build = sparse.csr_matrix if layout == "csr" else sparse.csc_matrix
    matrix = build((arrays["data"], arrays["indices"], arrays["indptr"]), shape)
    matrix.check_format(full_check=True)
    return matrix.tocsr()


def _lists_by_id(path: Path, ids: Sequence[str]) -> Lists:
    """The lists of a JSON from id to list, in the order of the ids."""
    wrong_form = FileError(path, "must map each id to a list of numbers")
    content = json.loads(read_text(path))
    if not isinstance(content, dict) or not all(isinstance(row, list) for row in content.values()):
        raise wrong_form
    by_id = {normalised(node).strip(): row for node, row in content.items()}
    rows = [by_id.get(node) for node in ids]
    if all(row is None for row in rows):
        raise FileError(path, f"has none of the nodes' ids, such as {ids[0]!r}")
    flat = [value for row in rows for value in row or ()]
    if not all(isinstance(value, (int, float)) for value in flat):
        raise wrong_form
    lengths = np.array([NO_LIST if row is None else len(row) for row in rows])
    has_floats = any(isinstance(value, float) for value in flat)
    return Lists(np.array(flat, dtype=np.float64), lengths, has_floats)
