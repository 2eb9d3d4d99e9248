"""Public data sets, through PyG's own download and cache."""

import contextlib
import os
import sys
from pathlib import Path

import numpy as np

from .arrays import Arrays
from .dataset import Edges
from .drawn_splits import PARTS
from .files import FileError
from .npz import read_npz

NOTE = "PyG's copy"
HETEROPHILOUS = ("roman-empire", "amazon-ratings", "minesweeper", "tolokers", "questions")
# A name's PyG class, and what that takes after the folder.
NAMES: dict[str, tuple[str, ...]] = {
    **{name: ("HeterophilousGraphDataset", name) for name in HETEROPHILOUS},
    **{name: ("WikipediaNetwork", name) for name in ("chameleon", "squirrel")},
    **{name: ("WebKB", name) for name in ("texas", "wisconsin", "cornell")},
    **{name: ("Planetoid", name) for name in ("cora", "citeseer", "pubmed")},
    # PyG has no class for these two, but they lie beside the files of its heterophilous graphs.
    **{f"{name}-filtered": ("HeterophilousGraphDataset",) for name in ("chameleon", "squirrel")},
    "actor": ("Actor",),
    "penn94": ("LINKXDataset", "penn94"),
}


def dataset_name(text: str) -> str | None:
    """The key in `NAMES` that the text spells, or None."""
    name = text.lower().replace("_", "-")
    return name if name in NAMES else None


def read_named(text: str) -> Arrays:
    """Reads that data set from PyG's cache, into which it is downloaded the first time."""
    from torch_geometric import datasets, get_home_dir
    from torch_geometric.data import download_url

    name = dataset_name(text) or text
    kind, *arguments = NAMES[name]
    folder = Path(os.path.expanduser(get_home_dir()), "datasets", kind)
    try:
        with contextlib.redirect_stdout(sys.stderr):
            if name.endswith("-filtered"):
                address = f"{getattr(datasets, kind).url}/{name.replace('-', '_')}.npz"
                return read_npz(Path(download_url(address, str(folder))))._replace(note=NOTE)
            data = getattr(datasets, kind)(str(folder), *arguments)[0]
    except FileError:
        raise
    except Exception as error:  # PyG downloads through several libraries, each with its own errors
        raise OSError(
            f"{name} is not in PyG's cache at {folder}, and could not be downloaded ({error}); "
            "if you are offline, copy that folder from another machine or pass a file"
        ) from error
    size = data.num_nodes
    masks = np.stack([data[f"{part}_mask"].reshape(size, -1).T.bool() for part in PARTS], axis=1)
    edges = Edges(data.edge_index.numpy())
    return Arrays(data.x.float(), edges, data.y.numpy(), size, NOTE, masks)
