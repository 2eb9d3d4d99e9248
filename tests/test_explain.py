"""`explain`: what one prediction rests on."""

import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn
from torch_geometric.data import Data

import dnsd
from dnsd._cli.main import main
from dnsd._nn.factory import MODELS
from dnsd._training.ensemble import Ensemble

from .kinds_of_data import KINDS
from .support import with_others_in_full
from .tables import TINY, cycle

pytestmark = pytest.mark.filterwarnings("error:the importances add up")


@pytest.fixture(scope="module")
def planted(tmp_path_factory):
    """A ring of people. One is ill if the one before has `=exposed`; all else is noise."""
    rng, size = np.random.default_rng(0), 150
    ids = np.array([f"+p{k}" for k in rng.permutation(size)])
    is_exposed = rng.random(size) < 0.4
    nodes = pd.DataFrame({"name": ids, "age": rng.normal(40, 9, size).round(1)})
    nodes["=exposed"] = is_exposed.astype(int)
    nodes["town"] = rng.choice(["Ayr", "Ely"], size)
    nodes["state"] = np.where(np.roll(is_exposed, 1), "ill", "well")
    edges = pd.DataFrame({"source": np.roll(ids, 1), "target": ids})
    folder = tmp_path_factory.mktemp("planted")
    edges.to_csv(folder / "edges.csv", index=False)
    nodes.to_csv(folder / "nodes.csv", index=False)
    settings = TINY | {"epochs": 60, "lr": 0.05, "metric": "loss", "out": folder / "run"}
    model = dnsd.fit(edges, nodes=nodes, id="name", label="state", directed=True, **settings)
    assert model.metrics["test_accuracy"] > 0.95
    return model, edges, nodes, folder


def test_a_cause_on_a_neighbour_is_found(planted):
    model, edges, nodes, _ = planted
    for ill in np.flatnonzero(nodes.state == "ill")[:3]:
        person, neighbour = edges.target[ill], edges.source[ill]
        table = model.explain(person, edges, nodes=nodes, id="name")
        assert list(table.columns) == ["id", "feature", "importance"]
        assert table.importance.is_monotonic_decreasing
        assert (table.id[0], table.feature[0]) == (neighbour, "=exposed")
        assert table.importance[0] > 2 * table.importance[1:].abs().max()
        assert set(table.id) == {person, neighbour} and len(table) == 6

    chance = float(model.predict(edges, nodes=nodes).probabilities[ill, 0].double().logit())
    assert table.attrs["value"] == pytest.approx(chance, rel=0.01)
    with pytest.raises(TypeError, match="the id comes before the data"):
        model.explain(edges, person, nodes=nodes)
    against = model.explain(person, edges, nodes=nodes, target="well")
    np.testing.assert_allclose(against.importance, -table.importance[::-1], rtol=1e-4, atol=1e-6)


def test_the_command(planted, capsys):
    model, edges, nodes, folder = planted
    ill = int(np.flatnonzero(nodes.state == "ill")[0])
    files = [str(folder / "run"), str(folder / "edges.csv"), "--nodes", str(folder / "nodes.csv")]
    command = ["explain", *files[:2], edges.target[ill], *files[2:]]
    assert main([*command, "--top", "2"]) == 0
    printed = capsys.readouterr()
    header, first, _ = printed.out.splitlines()
    assert header == "id,feature,importance"
    assert first.startswith(f"'{edges.source[ill]},'=exposed,")
    assert "the log-odds of the class ill is" in printed.err and "2 of the 6" in printed.err

    for _ in range(2):  # it replaces its own file
        assert main([*command, "--out", str(folder / "why.csv")]) == 0
    expected = model.explain(edges.target[ill], edges, nodes=nodes).importance
    np.testing.assert_allclose(pd.read_csv(folder / "why.csv").importance, expected, rtol=1e-4)
    capsys.readouterr()
    (folder / "notes.csv").write_text("\nmine\n")
    mistakes = {
        "notes.csv holds something else": [*command, "--out", str(folder / "notes.csv")],
        "holds something else": [*command, "--out", files[3]],
        "no node has the id 'p3'; the first ids are": ["explain", *files[:2], "p3", *files[2:]],
        "the target must be one of ill, well, not 'sick'": [*command, "--target", "sick"],
        "one prediction is explained at a time": ["explain", *files[:2], "+p1", "+p2", *files[2:]],
        "steps must be at most": [*command, "--steps", "5000"],
        "the data comes before the id": ["explain", files[0], "+p1", *files[1:]],
        "is a file, but a run is a folder": ["explain", files[1], files[0], "+p1"],
        "--top must be": [*command, "--top", "0"],
    }
    for words, arguments in mistakes.items():
        assert main(arguments) == 1
        assert words in capsys.readouterr().err


def assert_adds_up(table):
    change = table.attrs["value"] - table.attrs["baseline"]
    total = table.importance.abs().sum()
    assert total > 0 and abs(table.attrs["sign"] * table.importance.sum() - change) <= 0.021 * total


@pytest.mark.parametrize("name", with_others_in_full(KINDS, "values", "graphs", "two-sided"))
def test_each_kind_of_data_in_its_own_names(name):
    kind = KINDS[name]()
    model = kind.trained().train()
    table = model.explain(kind.id, kind.source, **kind.reading)
    assert set(table.feature) == kind.features and not table.duplicated(["id", "feature"]).any()
    assert table.importance.is_monotonic_decreasing and model.training
    has_fallen = model.task == "regression" and table.attrs["value"] < table.attrs["baseline"]
    assert table.attrs["sign"] == (-1 if has_fallen else 1)
    assert_adds_up(table)
    assert set(table.id) == set("abc") if name == "graphs" else table.id.dtype == np.int64

    if model.task == "link":
        pairs = pd.DataFrame([kind.id], columns=kind.source.columns[:2])
        predicted = model.predict(kind.source, pairs=pairs, **kind.reading).scores[0].logit()
        with pytest.raises(ValueError, match="a link is named by two ids"):
            model.explain(3, kind.source, **kind.reading)
    else:
        found = model.predict(kind.source, **kind.reading)
        numbers = found[-1][list(map(str, found.ids)).index(f"{kind.id}")]
        predicted = numbers[0] if model.task == "regression" else numbers.max().logit()
    assert table.attrs["value"] == pytest.approx(float(predicted), rel=1e-4, abs=1e-4)


def words(size=24):
    """A graph with many features that are mostly 0."""
    generator = torch.Generator().manual_seed(0)
    x = (torch.rand(size, 70, generator=generator) < 0.08).float()
    return Data(x=x, edge_index=cycle(size), y=torch.arange(size) % 2)


# Their gradients pass over a part of what they compute, as published.
ROUGH = ("JointDiffusionModel", "DiscreteGeneralSheafDiffusionPolynomial")


@pytest.mark.parametrize("name", with_others_in_full(MODELS, "gcn", "ConnectionLaplacianNSDModel"))
def test_each_model_on_sparse_and_normalised_features(name, recwarn):
    data = words()
    settings = (
        {"layers": None, "option": ["int_method=euler"]}
        if "layers" in MODELS[name].model_class._ignored_options
        else {}
    )
    model = dnsd.fit(data, **TINY | {"model": name, "sparse": True, "normalize": "rows"} | settings)
    table = model.explain(5, data, steps=4 if name in ROUGH else None)
    if name not in ROUGH:
        assert_adds_up(table)
    for row in table.itertuples():
        assert data.x[row.id, int(row.feature[2:-1])] == 1
    chance = float(model.predict(data).probabilities[5].max().logit())
    assert table.attrs["value"] == pytest.approx(chance, abs=1e-4)


def test_an_ensemble_in_inference_mode():
    kind = KINDS["classes"]()
    members = [kind.trained(model=name) for name in ("gcn", "BSNNModel")]
    model = Ensemble(members, members[0]._run, [{"share": 0.7}, {"share": 0.3}])
    with torch.inference_mode():
        table = model.explain(kind.id, kind.source, **kind.reading)
    assert_adds_up(table)
    chance = model.predict(kind.source, **kind.reading).probabilities[kind.id].max()
    assert table.attrs["value"] == pytest.approx(float(chance.logit()), abs=1e-4)


class Jumping(nn.Module):
    def __init__(self):
        super().__init__()
        self.out = nn.Linear(2, 2)

    def forward(self, x, edge_index):
        return self.out(x + 5 * (x > 0.01) - 5 * (x < -0.01))


def test_importances_that_do_not_add_up_are_warned_of():
    data = KINDS["arrays"]().source
    model = dnsd.fit(data, model=Jumping(), epochs=1, verbose=False)
    with pytest.warns(
        UserWarning, match="the importances add up to .* rough; try more than 4 --steps"
    ):
        assert set(model.explain(3, data, steps=4).id) == {3}


@pytest.mark.parametrize("name", ["dnsd_diag", "sage"])
def test_sparse_features_get_the_gradient_of_their_entries(name):
    data, model = words(), dnsd.create_model(name, 70, 6, 2)
    dense, sparse = data.x.clone().requires_grad_(), data.x.to_sparse().requires_grad_()
    for x in (dense, sparse):
        model(x, data.edge_index).square().sum().backward()
    torch.testing.assert_close(sparse.grad.to_dense(), dense.grad * data.x)
