"""The lists' own presets cut down to a few epochs, and data for each task to try them on."""

import numpy as np
import torch
from torch_geometric.data import Data

from dnsd._sweep import budget
from dnsd._training import presets, run

from .tables import cycle, random_graph


def shorten(monkeypatch, epochs):
    def short(name):
        settings = presets.built_in_preset(name) | {"epochs": epochs}
        return settings | ({"layers": 2} if settings.get("layers", 0) > 2 else {})

    for module in (run, budget):
        monkeypatch.setattr(module, "built_in_preset", short)


def data_for(task):
    """The data, as the positional and the keyword arguments that `fit` and `predict` share."""
    edges, nodes = random_graph(120)
    if task == "graphs":
        rings = [(torch.randn(5, 2), torch.rand(5, 1)) for _ in range(60)]
        return [Data(x, cycle(5), attr, (x.sum() > 0).long()[None]) for x, attr in rings], {}
    if task == "words":
        y = torch.arange(120) % 3
        x = (torch.rand(120, 90) < 0.02 + 0.2 * (torch.arange(90) % 3 == y[:, None])).float()
        return Data(x, cycle(120), y=y), {}
    labels = {
        "classification": np.where(nodes.u > 0, "yes", "no"),
        "regression": 50 + 3 * nodes.u,
        "multilabel": [
            f"{'a' if u > 0 else 'b'}|{'c' if v > 0 else 'd'}" for _, u, v in nodes.values
        ],
    }
    return edges, {"nodes": nodes.assign(label=labels[task]) if task in labels else nodes}


TASKS = ["words", "classification", "regression", "multilabel", "link", "graphs"]


def task_flag(task):
    return {} if task in ("words", "graphs") else {"task": task}
