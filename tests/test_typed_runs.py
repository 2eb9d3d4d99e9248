"""Typed graphs, two-sided graphs and hypergraphs from training to predictions."""

import contextlib
import csv
import io

import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn
from torch_geometric.nn import HypergraphConv, RGCNConv

import dnsd
from dnsd._cli.main import main
from dnsd._training import experiment, sharing
from dnsd._training.source import open_source, read_options
from dnsd._training.trainer import Trainer

from .quick_recipes import shorten
from .support import assert_same, with_others_in_full
from .sweeps import InProcess, sweep, table
from .tables import TINY, random_graph
from .typed import as_dict, clubs, library, ratings, write_folder

KINDS = ["typed", "two-sided", "timed", "hypergraph"]
TABLES = library()


def files_for(kind, place):
    """The path, the keywords that `predict` needs too, and those for training alone."""
    if kind == "typed":
        return write_folder(place / "library", TABLES), {}, {}
    members, people = clubs()
    write_folder(place, {"ratings": ratings(liking=0.2), "members": members, "people": people})
    if kind == "hypergraph":
        nodes = {"nodes": place / "people.csv"}
        return place / "members.csv", nodes, {"hyperedges": True, "label": "kind"}
    timed = {"time": "when", "weight": "stars", "merge": "sum"} if kind == "timed" else {}
    ends = {"ends": ["user", "film"]}
    return place / "ratings.csv", ends, {"bipartite": True, "task": "link", **timed}


@contextlib.contextmanager
def interrupted(monkeypatch):
    """A run in here is stopped after its first few epochs, with a checkpoint."""

    def read_until_stopped(trainer, read=Trainer._read):
        read(trainer)
        if trainer.epoch > 1:
            raise KeyboardInterrupt

    with monkeypatch.context() as patched, pytest.raises(KeyboardInterrupt):
        patched.setattr(experiment, "CHECKPOINT_SECONDS", 0)
        patched.setattr(Trainer, "_read", read_until_stopped)
        yield


@pytest.mark.parametrize("kind", KINDS)
def test_the_run_folder_resumes_and_predicts(kind, tmp_path, monkeypatch, capsys):
    path, shared, own = files_for(kind, tmp_path)
    options = TINY | shared | own | {"epochs": 8, "options": {"dropout": 0.2}}
    whole = dnsd.fit(path, **options)

    with interrupted(monkeypatch):
        dnsd.fit(path, out=tmp_path / "run", **options)
    assert (tmp_path / "run" / "checkpoint.safetensors").exists()
    resumed = dnsd.fit(path, out=tmp_path / "run", resume=True, **options)
    assert_same(resumed.state_dict().values(), whole.state_dict().values(), 1e-30)
    with pytest.raises(ValueError, match="cannot be resumed"):
        dnsd.fit(
            path, out=tmp_path / "run", resume=True, **options | {"merge": "count", "weight": None}
        )

    expected = whole.predict(path, **shared).to_frame()
    flags = ["--nodes", str(shared["nodes"])] if "nodes" in shared else []
    assert main(["predict", str(tmp_path / "run"), str(path), *flags]) == 0
    found = pd.read_csv(io.StringIO(capsys.readouterr().out))
    pd.testing.assert_frame_equal(found, expected, check_dtype=False, atol=1e-5)
    assert len(found) == (400 if "task" in own else 60)

    data = whole.encode(path, **shared)
    types = {"edge_type": data.edge_type, "node_type": data.node_type}
    out = whole(data.x, data.edge_index, data.edge_weight, **types)
    if "task" in own:
        assert_same([out], [whole.embed(path, **shared)])
    else:
        assert_same([out[:60].softmax(1)], [whole.predict(path, **shared).probabilities])
    with pytest.raises(ValueError, match="needs edge_type and node_type"):
        whole(data.x, data.edge_index)


@pytest.mark.filterwarnings("ignore:.*trivial guess")
@pytest.mark.parametrize("kind", with_others_in_full(KINDS, "two-sided", "hypergraph"))
def test_a_time_budget(kind, tmp_path, monkeypatch):
    path, shared, own = files_for(kind, tmp_path)
    shorten(monkeypatch, 2)
    InProcess(monkeypatch)
    monkeypatch.setattr("dnsd._sweep.contest.MOST_RUNS", 24)
    trained = dnsd.fit(path, minutes=2, out=tmp_path / "run", verbose=False, **shared, **own)
    rows = trained.metrics["leaderboard"]
    assert not [row["stopped"] for row in rows if "failed" in row.get("stopped", "")]
    assert ("HSNNModel" if kind == "hypergraph" else "HetNSDModel") in {r["model"] for r in rows}
    assert ("test_ndcg_at_10" in trained.metrics) == ("task" in own)
    loaded = dnsd.load_model(tmp_path / "run")
    assert_same([loaded.predict(path, **shared)[-1]], [trained.predict(path, **shared)[-1]])


def test_a_sweep_of_each_kind(tmp_path, monkeypatch):
    files_for("typed", tmp_path), files_for("timed", tmp_path)
    InProcess(monkeypatch)
    (tmp_path / "sweep.yaml").write_text("""
        graphs:
          - library
          - {path: ratings.csv, task: link, bipartite: true, time: when, ends: [user, film]}
          - {path: members.csv, hyperedges: true, nodes: people.csv, label: kind}
        models: [dnsd_diag, HetNSDModel]
        hidden: 8
        stalks: 2
        epochs: 2
    """)
    assert sweep(tmp_path / "sweep.yaml", tmp_path / "out") == 0
    rows = table(tmp_path / "out" / "runs.csv")
    assert [row["status"] for row in rows] == ["done"] * 6
    assert [bool(row["test_recall_at_10"]) for row in rows].count(True) == 2


def test_ranks_are_refused():
    relations, nodes = as_dict(TABLES)
    source, recipe = open_source(relations, read_options(**nodes)), sharing.Recipe.of({}, False)
    with pytest.raises(ValueError, match="typed graphs and hypergraphs train in one process"):
        sharing.shared_tasks(source, recipe, [(0, 0)], torch.device("cpu"), None, False)


@pytest.mark.parametrize("more", [{}, {"batch_size": 150}, {"model": "HetNSDModel", "lr": 0.03}])
def test_a_label_that_only_the_relation_shows(more):
    """Two relations join the same two types, and nothing else tells one payer from another."""
    rng = np.random.default_rng(0)
    is_fraud = np.arange(200) % 2 == 1
    edges = pd.DataFrame({"payer": np.arange(200), "shop": rng.integers(5, size=200)})
    relations = {
        ("payer", "pays", "shop"): edges[~is_fraud],
        ("payer", "disputes", "shop"): edges[is_fraud],
    }
    nodes = {"payer": pd.DataFrame({"id": np.arange(200), "one": 1, "label": is_fraud})}
    options = TINY | {"nodes": nodes, "epochs": 60, "schedule": "constant"}
    assert dnsd.fit(relations, **options | more).metrics["test_accuracy"] > 0.8
    with pytest.warns(UserWarning, match="gcn takes no edge types"):
        dnsd.fit(relations, **options | {"model": "gcn", "epochs": 0})


@pytest.mark.filterwarnings("ignore:.*trivial guess")
@pytest.mark.parametrize("kind", ["typed", "hypergraph"])
def test_labels_of_noise_score_at_chance(kind):
    noise = np.random.default_rng(3).integers(2, size=1500)
    if kind == "typed":
        tables = library(1500)
        source, options = as_dict(tables | {"paper": tables["paper"][["id"]].assign(label=noise)})
    else:
        source, people = clubs(1500)
        options = {"nodes": people.assign(label=noise), "hyperedges": True}
    found = dnsd.fit(source, **options, **TINY | {"epochs": 40, "layers": 2, "sparse": True})
    assert found.metrics["test_accuracy"] == pytest.approx(0.5, abs=0.09)


class Relational(nn.Module):
    def __init__(self, input_dim, output_dim, num_edge_types):
        super().__init__()
        self.conv = RGCNConv(input_dim, output_dim, num_edge_types)

    def forward(self, x, edge_index, edge_type):
        return self.conv(x, edge_index, edge_type)


class OnHyperedges(nn.Module):
    def __init__(self, input_dim, output_dim):
        super().__init__()
        self.conv = HypergraphConv(input_dim, output_dim)

    def forward(self, x, hyperedge_index):
        return self.conv(x, hyperedge_index)


def test_a_users_model_gets_the_types(tmp_path):
    relations, nodes = as_dict(TABLES)
    options = {"epochs": 40, "lr": 0.1, "metric": "loss", "verbose": False, "out": tmp_path}
    trained = dnsd.fit(relations, model=Relational, **nodes, **options)
    assert trained.metrics["test_accuracy"] == 1
    loaded = dnsd.load_model(tmp_path, Relational)
    assert loaded.predict(relations, **nodes).labels == list(TABLES["paper"].label)


@pytest.mark.parametrize("model", ["dnsd_diag", "HSNNModel", OnHyperedges])
def test_a_node_in_no_hyperedge_keeps_its_features(model):
    members, people = clubs()
    sizes = {"hidden": 8, "stalks": 2, "layers": 2} if isinstance(model, str) else {}
    options = {"hyperedges": True, "label": "kind", "epochs": 40, "lr": 0.05, "metric": "loss"}
    trained = dnsd.fit(members, nodes=people, model=model, verbose=False, **sizes, **options)
    found = trained.predict(members, nodes=people).to_frame()
    assert (found.label == people.kind)[-10:].mean() >= 0.9


def test_predicting_follows_ids_and_names(tmp_path):
    relations, nodes = as_dict(TABLES)
    trained = dnsd.fit(write_folder(tmp_path, TABLES), **TINY | {"layers": 2})
    expected = trained.predict(tmp_path).to_frame()
    renamed = {(a, "to", b): edges[::-1] for (a, _, b), edges in relations.items()}
    backwards = {name: table[::-1] for name, table in nodes["nodes"].items()}
    backwards["paper"] = backwards["paper"].drop(columns="label")
    found = trained.predict(renamed, nodes=backwards).to_frame()[::-1].reset_index(drop=True)
    pd.testing.assert_frame_equal(found, expected, atol=1e-5)

    with pytest.warns(UserWarning, match="the run had no relation paper.cites.paper"):
        trained.predict({**relations, ("paper", "cites", "paper"): [(0, 1)]}, **nodes)
    plain_edges, plain_nodes = random_graph()
    only_papers = {"nodes": {"paper": TABLES["paper"]}}
    for source, options, words in [
        (dict([*relations.items()][:1]), only_papers, "lacks the run's type 'venue'"),
        (relations, only_papers, "with a table of author"),
        (plain_edges, {"nodes": plain_nodes}, "trained on a typed graph with several"),
    ]:  # fmt: skip
        with pytest.raises(ValueError, match=words):
            trained.predict(source, **options)
    untyped = dnsd.fit(plain_edges, task="link", **TINY)
    with pytest.raises(ValueError, match="is no graph with one type of node"):
        untyped.predict(tmp_path)


def test_hetero_data_with_values():
    relations, nodes = as_dict(TABLES)
    data = dnsd.load_graph(relations, **nodes, label="paper.pages", task="regression")
    trained = dnsd.fit(data, task="regression", **TINY)
    assert trained.predict(data).values.shape == (60, 1) and trained.embed(data).shape == (60, 8)
    data["author"].x = torch.ones(20, 5)
    with pytest.raises(ValueError, match="author has 5 features, but the run had 2"):
        trained.predict(data)


def test_embeddings_of_two_sides_name_their_type(tmp_path, capsys):
    path, shared, own = files_for("two-sided", tmp_path)
    dnsd.fit(path, out=tmp_path / "run", **TINY | shared | own)
    assert main(["predict", str(tmp_path / "run"), str(path), "--embeddings", "--bipartite"]) == 0
    out, error = capsys.readouterr()
    rows = list(csv.DictReader(io.StringIO(out)))
    assert [row["type"] for row in rows] == ["user"] * 40 + ["film"] * 30 and "warning" not in error
