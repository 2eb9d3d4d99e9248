"""Small made-up data that the tests of `fit` share."""

import numpy as np
import pandas as pd
import torch

TINY = {"hidden": 8, "stalks": 2, "layers": 1, "epochs": 2, "verbose": False}


def random_graph(size=90, seed=0):
    """Tables of random edges, and of nodes with the features u and v."""
    rng = np.random.default_rng(seed)
    edges = pd.DataFrame(rng.integers(size, size=(3 * size, 2)), columns=["source", "target"])
    u, v = rng.normal(size=(2, size))
    return edges, pd.DataFrame({"id": range(size), "u": u, "v": v})


def chain(size):
    """The edges of a path."""
    return pd.DataFrame({"source": range(size - 1), "target": range(1, size)})


def cycle(size):
    """The `edge_index` of a ring, in one direction."""
    return torch.stack([torch.arange(size), torch.arange(size).roll(1)])


def split_at(validation, test, end):
    parts = {"train": range(validation), "val": range(validation, test), "test": range(test, end)}
    return {name: list(rows) for name, rows in parts.items()}


def smiles(count):
    """That many different molecules."""
    return [f"{'NOS'[k % 3]}{'C' * (1 + k // 3)}F" for k in range(count)]


def write_lines(path, *lines):
    path.write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")
    return path
