"""A run without settings, which tries a few recipes; `--ensemble`; and the warning of no gain."""

import json
import warnings

import numpy as np
import pytest
import torch
from torch_geometric.data import Data, HeteroData

import dnsd
from dnsd._cli.main import main
from dnsd._tasks.nodes import Nodes
from dnsd._training import experiment, lists
from dnsd._training.cutoff import HOPELESS, Cutoff, Rival
from dnsd._training.presets import built_in_preset
from dnsd._training.source import open_source, read_options

from .quick_recipes import TASKS, data_for, shorten, task_flag
from .tables import TINY, cycle, random_graph

QUIET = {"verbose": False, "device": "cpu"}


def without_seconds(metrics):
    return json.loads(json.dumps(metrics), object_hook=lambda entry: entry | {"seconds": 0})


def test_the_default_lists_are_of_dnsd_models():
    for each in vars(lists).values():
        if isinstance(each, lists.Lists):
            assert all(built_in_preset(name)["model"].startswith("dnsd_") for name in each.default)


def test_the_list_follows_from_the_kind_of_data():
    def lists_of(x, edge_index):
        data = Data(x, edge_index, y=torch.arange(len(x)) % 2)
        return lists.lists_for(open_source(data, read_options()))

    one_hot, complete = torch.eye(70), torch.ones(70, 70).nonzero().T
    assert lists_of(one_hot, cycle(70)) is lists.WORD_COUNTS
    assert lists_of(one_hot[:, :12], cycle(70)) is lists.SPARSE_GRAPH
    assert lists_of(-one_hot, cycle(70)) is lists.SPARSE_GRAPH
    assert lists_of(-one_hot, complete) is lists.DENSE_GRAPH


@pytest.mark.parametrize(
    ("has_hyperedges", "sign", "expected", "published"),
    [
        (False, 1, lists.TYPED_WORD_COUNTS, "typed-nsd"),
        (False, -1, lists.SPARSE_GRAPH, "typed-nsd"),
        (True, 1, lists.HYPERGRAPH_WORD_COUNTS, "hyper-sheaf"),
        (True, -1, lists.SPARSE_GRAPH, "hyper-sheaf"),
    ],
)
def test_the_lists_of_typed_data(has_hyperedges, sign, expected, published):
    """The other type's made-up features look like word counts, but do not count as such."""
    data = Data(sign * torch.eye(70), y=torch.arange(70) % 2, hyperedge_index=cycle(70))
    if not has_hyperedges:
        data = HeteroData(a={"x": data.x, "y": data.y}, a__in__b={"edge_index": cycle(70)})
    found = lists.lists_for(open_source(data, read_options()))
    assert found.default == expected.default and published in found.budget


@pytest.mark.parametrize("task", TASKS)
def test_the_winner_is_best_on_validation_and_its_preset_gives_it_again(
    task, monkeypatch, tmp_path
):
    shorten(monkeypatch, epochs=4)
    graph, tables = data_for(task)
    trained = dnsd.fit(graph, **tables, **task_flag(task), **QUIET, out=tmp_path / "run")
    rows, winner = trained.metrics["leaderboard"], trained.metrics["preset"]
    assert len(rows) > 1 and rows[0]["preset"] == winner
    assert trained.metrics["runs"][0]["validation"] == max(row["validation"] for row in rows)

    as_shortened = {"epochs": 4, "layers": min(built_in_preset(winner).get("layers", 0), 2) or None}
    again = dnsd.fit(graph, **tables, **task_flag(task), **QUIET, preset=winner, **as_shortened)
    trained.save(tmp_path / "saved")
    expected = again.predict(graph, **tables)[-1]
    for model in (trained, *(dnsd.load_model(tmp_path / name) for name in ("run", "saved"))):
        assert torch.equal(model.predict(graph, **tables)[-1], expected)


def test_any_setting_and_the_preset_paper_train_one_recipe():
    graph, tables = data_for("classification")
    flags = {"epochs": 3, **tables, **QUIET}
    plain, paper = dnsd.fit(graph, **flags), dnsd.fit(graph, **flags, preset="paper")
    assert "preset" not in plain.metrics
    assert without_seconds(plain.metrics) == without_seconds(paper.metrics)
    assert (plain.model.num_layers, plain.model.hidden_dim) == (4, 64)


def test_a_stored_run_of_the_papers_recipe_goes_on_without_settings(tmp_path, monkeypatch):
    graph, tables = data_for("classification")
    ended = dnsd.fit(graph, **tables, **QUIET, preset="paper", out=tmp_path)
    monkeypatch.setattr(experiment, "run_trial", lambda *given: pytest.fail("it trained"))
    assert dnsd.fit(graph, **tables, **QUIET, out=tmp_path, resume=True).metrics == ended.metrics


def test_the_test_labels_choose_nothing(monkeypatch):
    shorten(monkeypatch, epochs=6)
    data = dnsd.load_graph(data_for("words")[0])
    other = data.clone()
    other.y = torch.where(data.test_mask, (data.y + 1) % 3, data.y)
    first, second = (dnsd.fit(each, **QUIET, seeds=2, ensemble=True) for each in (data, other))
    assert torch.equal(first.predict(data).probabilities, second.predict(data).probabilities)
    assert first.metrics["test_accuracy"] != second.metrics["test_accuracy"]


@pytest.mark.parametrize(("step", "ensemble"), [(2, False), (7, False), (19, True)])
def test_an_interrupted_run_loads_and_resumes(step, ensemble, monkeypatch, tmp_path):
    shorten(monkeypatch, epochs=4)
    monkeypatch.setattr(experiment, "CHECKPOINT_SECONDS", 0)
    graph, flags = data_for("words")[0], {"seeds": 2, "ensemble": ensemble, **QUIET}
    unbroken = dnsd.fit(graph, **flags)
    steps, real = iter(range(1, 10_000)), Nodes.evaluate

    def evaluate(*given):
        if next(steps) == step:
            raise KeyboardInterrupt
        return real(*given)

    monkeypatch.setattr(Nodes, "evaluate", evaluate)
    with pytest.raises(KeyboardInterrupt):
        dnsd.fit(graph, **flags, out=tmp_path)
    assert len(dnsd.load_model(tmp_path).predict(graph).ids) == 120
    with pytest.raises(ValueError, match="cannot be resumed"):
        dnsd.fit(graph, **flags | {"ensemble": not ensemble}, out=tmp_path, resume=True)
    resumed = dnsd.fit(graph, **flags, out=tmp_path, resume=True)
    assert without_seconds(resumed.metrics) == without_seconds(unbroken.metrics)
    assert torch.equal(resumed.predict(graph).probabilities, unbroken.predict(graph).probabilities)


def test_a_recipe_is_dropped_only_if_neither_trend_reaches_the_leader():
    def reason(scores, losses):
        return Cutoff(Rival(score=0.8, loss=0.5)).reason(scores, losses, epochs=40, next_seconds=0)

    flat, rising = [0.5] * 10, [0.5] * 5 + [0.65] * 5
    assert reason(flat, [1.0] * 10) == HOPELESS
    assert reason(rising, [1.0] * 10) is None
    assert reason(flat, [1.0] * 5 + [0.8] * 5) is None
    assert reason(flat[:9], [1.0] * 9) is None


def test_a_hopeless_recipe_stops_early_and_one_that_fails_is_passed_over(monkeypatch):
    tiny = {"hidden": 8, "stalks": 2, "layers": 1, "epochs": 40, "patience": 0}
    recipes = {"wild": tiny | {"lr": 1e30}, "good": tiny | {"lr": 0.05}, "idle": tiny | {"lr": 0}}
    recipes["huge"] = {"hidden": 2**16, "stalks": 1, "layers": 9000}
    monkeypatch.setattr("dnsd._training.run.built_in_preset", recipes.get)
    monkeypatch.setattr(lists, "SPARSE_GRAPH", lists.Lists(tuple(recipes), ()))
    graph, tables = data_for("classification")
    good, idle, wild, huge = dnsd.fit(graph, **tables, **QUIET).metrics["leaderboard"]
    assert (good["epochs"], idle["epochs"], idle["stopped"]) == (40, 10, HOPELESS)
    assert wild["stopped"].startswith("failed") and "GiB to train" in huge["stopped"]


@pytest.mark.parametrize(("share", "metric"), [(0.04, "roc_auc"), (0.45, "accuracy")])
def test_a_rare_class_is_judged_by_roc_auc(share, metric, monkeypatch):
    shorten(monkeypatch, epochs=25)
    edges, nodes = random_graph(500)
    nodes["label"] = np.where(nodes.u > nodes.u.quantile(1 - share), "fraud", "ok")
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        metrics = dnsd.fit(edges, nodes=nodes, **QUIET).metrics
    assert metrics["metric"] == metric and metrics["test_roc_auc"] > 0.9


@pytest.mark.parametrize("task", ["classification", "regression", "multilabel", "link"])
def test_noise_is_at_chance_and_gets_a_warning(task, monkeypatch):
    shorten(monkeypatch, epochs=3)
    edges, nodes = random_graph(3000)
    noise = np.random.default_rng(1).normal(size=3000)
    if task != "link":
        nodes["label"] = noise if task == "regression" else noise > 0
    with pytest.warns(UserWarning, match="no better than a trivial guess.*try --minutes"):
        metrics = dnsd.fit(edges, nodes=nodes, task=task, seeds=2, ensemble=True, **QUIET).metrics
    assert metrics["test_r2"] < 0.05 if task == "regression" else metrics["test_roc_auc"] < 0.57


def test_choosing_without_a_validation_part_is_pointed_out(monkeypatch):
    shorten(monkeypatch, epochs=1)
    splits = {"train": list(range(90)), "test": list(range(90, 120))}
    with pytest.warns(UserWarning, match="no validation part"):
        dnsd.fit(data_for("words")[0], splits=splits, **QUIET)


def test_the_summary_names_the_winner(monkeypatch, tmp_path, capsys):
    shorten(monkeypatch, epochs=2)
    edges, tables = data_for("classification")
    edges.to_csv(tmp_path / "edges.csv", index=False)
    tables["nodes"].to_csv(tmp_path / "nodes.csv", index=False)
    assert main(["train", str(tmp_path / "edges.csv"), "--nodes", str(tmp_path / "nodes.csv")]) == 0
    out, err = capsys.readouterr()
    winner = out.split("--preset ")[1].split()[0]
    header, first, *_ = err[err.index("preset ") :].splitlines()
    assert "validation accuracy" in header and first.startswith(winner)


class Own(torch.nn.Linear):
    def __init__(self, input_dim, output_dim):
        super().__init__(input_dim, output_dim)

    def forward(self, x, edge_index):
        return super().forward(x)


@pytest.mark.parametrize("model", ["dnsd_diag", Own])
def test_an_ensemble_of_seeds_is_the_mean_of_their_own_runs(model, tmp_path):
    graph, tables = data_for("classification")
    flags = {"model": model, "epochs": 10, "lr": 0.3, **QUIET, **tables}
    trained = dnsd.fit(graph, **flags, seeds=3, ensemble=True, out=tmp_path)
    shares = {row["seed"]: row["share"] for row in trained.metrics["leaderboard"]}
    assert sorted(shares) == [42, 43, 44] and max(shares.values()) < 1
    expected = sum(
        share * dnsd.fit(graph, **flags, seed=seed).predict(graph, **tables).probabilities
        for seed, share in shares.items()
    )
    for each in (trained, dnsd.load_model(tmp_path, model)):
        torch.testing.assert_close(each.predict(graph, **tables).probabilities, expected)


def test_an_ensemble_on_the_synthetic_task_has_one_set_of_graphs():
    metrics = dnsd.fit("G5", **TINY | {"epochs": 1}, seeds=2, ensemble=True).metrics
    alone = dnsd.fit("G5", **TINY | {"epochs": 1}).metrics
    assert (metrics["edges"], len(metrics["runs"])) == (alone["edges"], 1)


def test_an_ensemble_needs_seeds():
    with pytest.raises(ValueError, match="two or more"):
        dnsd.fit("G5", ensemble=True)
