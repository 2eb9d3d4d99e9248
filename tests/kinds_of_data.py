"""One small case of each kind of data and task, for what must work on all of them."""

from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from torch_geometric.data import Data

import dnsd

from . import typed
from .tables import TINY, cycle, random_graph, smiles


class Kind(NamedTuple):
    source: object
    reading: dict  # what `fit` and the trained model both take
    training: dict  # and what only `fit` does
    id: object  # of something that is predicted
    features: set  # the names of all

    def trained(self, **settings):
        return dnsd.fit(self.source, **self.reading, **TINY | self.training | settings)


def _of_nodes(training, **labels):
    edges, nodes = random_graph(40)
    nodes["colour"] = np.resize(["red", "green", "blue"], 40)
    for name, label in labels.items():
        nodes[name] = label(nodes)
    return Kind(edges, {"nodes": nodes}, training, 7, {"u", "v", "colour"})


def _graphs():
    graphs = np.repeat(np.arange(20), 3)
    nodes = pd.DataFrame({"id": [*"abc"] * 20, "g": graphs, "u": np.sin(np.arange(60) + 0.5)})
    nodes["kind"] = np.where(graphs % 2, "odd", "even")
    edges = pd.DataFrame({"source": "a", "target": [*"bc"] * 20, "g": np.repeat(range(20), 2)})
    shuffled = nodes.sample(frac=1, random_state=0)
    return Kind(edges, {"nodes": shuffled}, {"graph": "g", "label": "kind"}, 3, {"u"})


def _molecules():
    table = pd.DataFrame({"smiles": smiles(20), "weight": np.linspace(0.5, 9.1, 20)})
    names = {"element", "neighbours", "hydrogens", "charge", "hybridisation"}
    training = {"smiles": "smiles", "label": "weight"}
    return Kind(table, {}, training, "OCCF", names | {"aromatic", "in a ring"})


def _typed():
    relations, reading = typed.as_dict(typed.library())
    return Kind(relations, reading, {}, 5, {"paper.pages", "author.field", "venue.id"})


def _hypergraph():
    members, people = typed.clubs()
    training = {"hyperedges": True, "label": "kind", "model": "HSNNModel"}
    return Kind(members, {"nodes": people}, training, 4, {"person.u"})


def _two_sided():
    training = {"bipartite": True, "task": "link"}
    return Kind(typed.ratings(), {}, training, (3, 8), {"user.id", "film.id"})


def _arrays():
    x = torch.randn(30, 2, generator=torch.Generator().manual_seed(0))
    data = Data(x=x, edge_index=cycle(30), y=torch.arange(30) % 2)
    return Kind(data, {}, {"directed": True}, torch.tensor(3), {"x[0]", "x[1]"})


KINDS = {
    "classes": lambda: _of_nodes({"label": "kind"}, kind=lambda n: np.where(n.u > 0, "up", "down")),
    "values": lambda: _of_nodes({"label": "price"}, price=lambda nodes: 100 + 30 * nodes.u),
    "labels": lambda: _of_nodes({"label": ["p", "q"]}, p=lambda n: n.u > 0, q=lambda n: n.v > 0),
    "links": lambda: _of_nodes({"task": "link"})._replace(id=(7, 11)),
    "graphs": _graphs,
    "molecules": _molecules,
    "typed": _typed,
    "hypergraph": _hypergraph,
    "two-sided": _two_sided,
    "arrays": _arrays,
}
