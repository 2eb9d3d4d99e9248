"""`fit` as a Python function, and the table of tasks behind it."""

import inspect
import random
import re

import numpy as np
import pandas as pd
import pytest
import torch
from torch_geometric.data import Data

import dnsd
from dnsd._cli.main import main
from dnsd._data.options import OPTIONS
from dnsd._tasks import table
from dnsd._tasks.regression import Regression, Values
from dnsd._training.settings import SETTINGS

from .tables import TINY, cycle, random_graph, split_at

EDGES, NODES = random_graph()
CLASSES = NODES.assign(label=NODES.u > 0)


def test_every_keyword_is_in_the_signature_and_the_docstring(capsys):
    parameters = inspect.signature(dnsd.fit).parameters
    assert all(p.kind is not p.VAR_KEYWORD for p in parameters.values())
    described = inspect.getdoc(dnsd.fit).partition("Returns:")[0]
    assert re.findall(r"^    (\w+): ", described, re.MULTILINE) == list(parameters)
    assert {*SETTINGS, *OPTIONS} - {"split_file"} <= set(parameters)
    with pytest.raises(SystemExit):
        main(["train", "--help"])
    flags = re.findall(r"^  --(?:no-)?([\w-]+)", capsys.readouterr().out, re.MULTILINE)
    assert len(flags) > 40 and {flag.replace("-", "_") for flag in flags} <= set(parameters)


def test_verbose_and_the_results_class(capsys):
    assert isinstance(dnsd.fit(EDGES, nodes=CLASSES, **TINY), dnsd.TrainedModel)
    assert capsys.readouterr() == ("", "")
    dnsd.fit(EDGES, nodes=CLASSES, **TINY | {"verbose": True})
    assert capsys.readouterr().err.startswith("read 90 nodes")


@pytest.mark.parametrize("function", ["fit", "train_model"])
def test_the_users_generators_are_left_alone(function):
    data, model = dnsd.load_graph(EDGES, nodes=CLASSES), dnsd.MLP(2, 4, 2)
    dnsd.set_seed(5)
    expected = random.random(), np.random.rand(), torch.rand(1)
    dnsd.set_seed(5)
    if function == "fit":
        dnsd.fit(data, **TINY)
    else:
        dnsd.train_model(model, data, epochs=2)
    assert (random.random(), np.random.rand(), torch.rand(1)) == expected


def test_a_cast_does_not_round_the_labels_unit():
    nodes = NODES.assign(y=2e9 + 30 * NODES.u)
    trained = dnsd.fit(EDGES, nodes=nodes, **TINY)
    before = trained.predict(EDGES, nodes=nodes).values
    assert torch.equal(trained.double().float().predict(EDGES, nodes=nodes).values, before)


@pytest.mark.parametrize("classes", [7, 8])
def test_whole_graphs_have_a_head_whatever_the_width(classes):
    graphs = [Data(torch.randn(3, 2), cycle(3), y=torch.tensor([k % classes])) for k in range(60)]
    assert dnsd.fit(graphs, **TINY).model.head[-1].weight.shape == (classes, 8)


def test_batch_norm_never_gets_a_batch_of_one_node():
    atoms = pd.DataFrame({"smiles": ["C", "N", "O"] * 5, "y": np.arange(15) / 4})
    options = {"model": "gcn", "options": {"norm": "batch"}, "batch_size": 4, "epochs": 3}
    with pytest.warns(UserWarning, match="repeat"):
        trained = dnsd.fit(atoms, smiles="smiles", splits=split_at(9, 12, 15), **options)
    assert trained.metrics["epochs"] == 3


def test_a_new_task_is_one_row_of_the_table_and_its_name_in_the_flags(monkeypatch, tmp_path):
    class Medians(Values):
        def loss(self, out, y, weighted=True):
            return (out - (y - self.unit[0]) / self.unit[1]).abs().mean()

    class Median(Regression):
        name = "median"
        objective = Medians

        def columns(self, names):
            return ["id", *(f"median_{name}" for name in names)]

    monkeypatch.setitem(table.TASKS, "median", Median())
    monkeypatch.setattr("dnsd._cli.flags.train.TASKS", tuple(table.TASKS))
    nodes = NODES.assign(u=0.0, v=0.0, y=np.where(NODES.id % 4, 1.5, 40.5))
    EDGES.to_csv(edges := tmp_path / "edges.csv", index=False)
    nodes.to_csv(path := tmp_path / "nodes.csv", index=False)
    data, run = [str(edges), f"--nodes={path}"], tmp_path / "run"
    flags = ["--task=median", "--model=mlp", "--metric=mae", "--epochs=60", f"--out={run}"]
    assert main(["train", *data, *flags]) == 0
    assert main(["predict", str(run), *data, f"--out={tmp_path / 'out.csv'}"]) == 0
    assert pd.read_csv(tmp_path / "out.csv")["median_y"].mean() == pytest.approx(1.5, abs=1)

    graph = dnsd.load_graph(edges, nodes=path, task="median")
    found = dnsd.train_model(dnsd.MLP(graph.x.shape[1], 8, 1), graph, task_type="median")[1]
    assert found.shape == graph.y.shape
