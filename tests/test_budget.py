"""`--minutes`: recipes of every family on a sweep's workers, and the average of the best."""

import json
import pickle
import shutil
import sys
import time

import numpy as np
import pytest
import torch
from sklearn.metrics import roc_auc_score
from torch_geometric.data import Data

import dnsd
from dnsd._cli.main import main
from dnsd._nn.factory import class_of
from dnsd._sweep import budget, contest
from dnsd._sweep.job import Job, Resources, failure
from dnsd._sweep.local import LocalEngine
from dnsd._sweep.store import Store
from dnsd._training import lists
from dnsd._training.presets import built_in_preset
from dnsd._training.recipe import Recipe
from dnsd._training.source import open_source, read_options, task_of

from .quick_recipes import TASKS, data_for, shorten, task_flag
from .support import python
from .sweeps import InProcess
from .tables import random_graph

QUIET = {"verbose": False, "device": "cpu"}


@pytest.fixture
def engine(monkeypatch, threads):
    """Runs the first six of the list, for three epochs each."""
    shorten(monkeypatch, epochs=3)
    monkeypatch.setattr(contest, "MOST_RUNS", 6)
    return InProcess(monkeypatch)


def test_every_list_has_every_family():
    for each in vars(lists).values():
        if isinstance(each, lists.Lists):
            models = {built_in_preset(name)["model"] for name in each.budget_presets}
            modules = {class_of(model).__module__.rpartition(".")[2] for model in models}
            assert models >= {"mlp", "gcn", "sage"} and set(each.default) <= set(each.budget)
            assert modules >= {"nsd_model", "_discrete", "_polynomial", "_cooperative", "_bundle"}


def _test_score_of(model, task, graph, tables):
    """The name of the task's first test score, and its value from the model's own predictions."""
    if task == "link":
        source = open_source(graph, read_options("link", **tables))
        recipe = Recipe.of({"task": "link"}, synthetic=False)
        links = task_of(source, recipe, torch.device("cpu"), 0, 0)
        (pairs, y), seen = links._questions["test"], links.example().graph.edge_index
        found = model.predict(seen.T.numpy(), **tables, pairs=pairs.T.numpy())
        return "test_roc_auc", roc_auc_score(y, found.scores)
    data = dnsd.load_graph(graph, **tables, **task_flag(task))
    out, y = model.predict(graph, **tables)[-1][data.test_mask], data.y[data.test_mask]
    if task == "regression":
        return "test_rmse", float((out - y).square().mean().sqrt())
    if task == "multilabel":
        return "test_roc_auc", roc_auc_score(y, out)
    return "test_accuracy", float((out.argmax(1) == y).double().mean())


@pytest.mark.parametrize("task", TASKS)
def test_the_result_predicts_embeds_and_saves_as_it_was_scored(task, engine, tmp_path):
    graph, tables = data_for(task)
    trained = dnsd.fit(graph, **tables, **task_flag(task), **QUIET, minutes=9, out=tmp_path / "run")
    rows = trained.metrics["leaderboard"]
    assert len(rows) == 6 and sum(row["share"] for row in rows) == pytest.approx(1)
    assert len(trained.model) == sum(row["share"] > 0 for row in rows) > 1
    name, score = _test_score_of(trained, task, graph, tables)
    assert trained.metrics[name] == pytest.approx(score, abs=1e-5)

    trained.save(tmp_path / "saved")
    expected = trained.predict(graph, **tables).to_frame(), trained.embed(graph, **tables)
    assert expected[1].shape[1] == sum(m.embed(graph, **tables).shape[1] for m in trained.model)
    loaded = [dnsd.load_model(tmp_path / name) for name in ("run", "saved")]
    for model in (*loaded, pickle.loads(pickle.dumps(trained))):
        assert model.predict(graph, **tables).to_frame().equals(expected[0])
        assert torch.equal(model.embed(graph, **tables), expected[1])
        assert model.metrics == trained.metrics


@pytest.mark.slow
@pytest.mark.parametrize("task", TASKS)
def test_no_recipe_of_a_list_fails(task, engine, monkeypatch):
    pytest.importorskip("torchdiffeq")
    graph, tables = data_for(task)
    listed = lists.lists_for(open_source(graph, read_options(**task_flag(task), **tables)))
    monkeypatch.setattr(contest, "MOST_RUNS", len(listed.budget))
    rows = dnsd.fit(graph, **tables, **task_flag(task), **QUIET, minutes=9).metrics["leaderboard"]
    assert [row for row in rows if row["validation"] is None] == []
    assert {row["preset"] for row in rows} == set(listed.budget_presets)


def test_the_leaders_get_more_seeds(engine, monkeypatch):
    rates = {"slow": 0.0, "quick": 0.1, "late": 0.0}
    tiny = {"model": "mlp", "epochs": 7, "hidden": 8}

    def preset(name):
        return tiny | {"lr": rates[name], "layers": 1 + (name == "late")}

    monkeypatch.setattr(budget, "built_in_preset", preset)
    monkeypatch.setattr(
        lists, "SPARSE_GRAPH", lists.Lists((), ("slow", "quick", lists.AGAIN, "late"))
    )
    monkeypatch.setattr(contest, "FINALISTS", 1)
    graph, tables = data_for("regression")
    dnsd.fit(graph, **tables, **QUIET, minutes=9)
    made = [(job.settings["lr"], job.seed) for job in engine.made]
    assert made == [(0, 42), (0.1, 42), (0.1, 43), (0, 42), (0.1, 44), (0.1, 45)]


def test_calling_an_ensemble_gives_its_predictions_on_directed_weighted_edges(engine):
    edges, tables = data_for("classification")
    edges["w"] = np.linspace(0.5, 2, len(edges))
    trained = dnsd.fit(edges, **tables, directed=True, weight="w", minutes=9, **QUIET)
    data = trained.encode(edges, **tables)
    out = trained(data.x, data.edge_index, data.edge_weight)
    torch.testing.assert_close(out.softmax(1), trained.predict(edges, **tables).probabilities)
    with pytest.raises(ValueError, match="takes edge_attr"):
        trained(data.x, data.edge_index, edge_attr=data.edge_weight[:, None])


@pytest.mark.parametrize(("is_in_the_graph", "verdict"), [(True, "better"), (False, "level")])
def test_the_leaderboard_says_whether_the_graph_helped(
    is_in_the_graph, verdict, engine, monkeypatch, capsys
):
    models = {"sheaf": "dnsd_diag", "mlp": "mlp", "gcn": "gcn"}
    tiny = {"hidden": 8, "stalks": 2, "layers": 2, "epochs": 40, "lr": 0.05}
    monkeypatch.setattr(budget, "built_in_preset", lambda name: tiny | {"model": models[name]})
    monkeypatch.setattr(lists, "SPARSE_GRAPH", lists.Lists((), tuple(models)))
    monkeypatch.setattr(contest, "MOST_RUNS", 3)
    y = torch.arange(600) % 2
    sources = torch.randint(600, (4000,))
    targets = 2 * torch.randint(300, (4000,)) + y[sources]
    x = torch.randn(600, 2) + y[:, None] * (0.6 if is_in_the_graph else 20)
    metrics = dnsd.fit(
        Data(x, torch.stack([sources, targets]), y=y), minutes=9, device="cpu"
    ).metrics
    assert metrics["findings"]["graph"] == verdict
    said = capsys.readouterr().err
    assert ("the graph helped" in said) == is_in_the_graph and "plain GCN" in said


def test_it_resumes_and_goes_on_with_more_minutes(engine, monkeypatch, tmp_path):
    graph, flags = data_for("words")[0], {"minutes": 9, "out": tmp_path, **QUIET}
    real = engine.run

    def interrupted(*given):
        for count, ended in enumerate(real(*given)):
            yield ended
            if count == 1:
                raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(engine, "run", interrupted)
        dnsd.fit(graph, **flags)
    assert len(dnsd.load_model(tmp_path).predict(graph).ids) == 120
    with pytest.raises(FileExistsError, match="--resume"):
        dnsd.fit(graph, **flags)

    ended = dnsd.fit(graph, **flags, resume=True).metrics
    assert len(engine.made) == len({job.key for job in engine.made}) == 6
    monkeypatch.setattr(contest, "MOST_RUNS", 7)
    assert dnsd.fit(graph, **flags, resume=True).metrics == ended
    longer = dnsd.fit(graph, **flags | {"minutes": 10}, resume=True).metrics
    assert len(engine.made) == len(longer["leaderboard"]) == 7
    assert dnsd.load_model(tmp_path).metrics == longer
    assert main(["report", str(tmp_path / "candidates")]) == 0

    dnsd.fit(graph, **flags, overwrite=True)
    assert len(engine.made) == 14 and len(list(tmp_path.glob("candidates/runs/*.json"))) == 7
    dnsd.fit(graph, epochs=1, out=tmp_path, overwrite=True, **QUIET)
    assert not (tmp_path / "candidates").exists()


def test_more_minutes_do_not_replace_a_model_whose_runs_are_gone(engine, monkeypatch, tmp_path):
    monkeypatch.setattr(contest, "MOST_RUNS", 1)
    graph, flags = data_for("words")[0], {"out": tmp_path, "resume": True, **QUIET}
    dnsd.fit(graph, minutes=9, **flags)
    shutil.rmtree(tmp_path / "candidates")
    with pytest.raises(ValueError, match="lacks the candidates"):
        dnsd.fit(graph, minutes=10, **flags)
    assert dnsd.load_model(tmp_path).metrics["minutes"] == 9


def test_early_failures_do_not_end_a_contest_whose_other_runs_are_under_way(tmp_path):
    recipes = {name: Recipe.of({"model": name}, synthetic=False) for name in ("mlp", "gcn")}
    held = contest.Contest(recipes, "data", 0, 0, Store(tmp_path), [])
    jobs = held._jobs(list(recipes), deadline=time.time() + 100)
    _, second = next(jobs), next(jobs)
    held._ended[second.key] = second, failure("it cannot take this graph")
    third = next(jobs)
    assert (third.settings["model"], third.seed) == ("mlp", 1)


def test_a_dropped_run_is_compared_with_the_leader_alone():
    records = [{"validation": 0.9}, {"validation": 0.8}, {"validation": 0.5, "stopped": "hopeless"}]
    comparable = [contest._can_be_compared(records, pair) for pair in ((0, 1), (0, 2), (1, 2))]
    assert comparable == [True, True, False]


def test_a_folder_of_the_users_is_left_alone(engine, tmp_path):
    graph, theirs = data_for("words")[0], tmp_path / "candidates" / "cv.txt"
    theirs.parent.mkdir()
    theirs.write_text("mine")
    for _ in range(2):
        dnsd.fit(graph, epochs=1, out=tmp_path, overwrite=True, **QUIET)
    with pytest.raises(FileExistsError, match="holds something else"):
        dnsd.fit(graph, minutes=1, out=tmp_path, overwrite=True, **QUIET)
    assert theirs.read_text() == "mine"


def test_each_split_has_its_own_runs_and_its_share_of_the_time(engine, monkeypatch):
    monkeypatch.setattr(contest, "MOST_RUNS", 1)
    started = time.time()
    metrics = dnsd.fit(data_for("words")[0], minutes=100, split="all", **QUIET).metrics
    assert [run["split"] for run in metrics["runs"]] == [job.split for job in engine.made]
    assert len(metrics["runs"]) == 10
    assert engine.made[0].cutoff.deadline - started == pytest.approx(600, rel=0.05)
    assert engine.made[-1].cutoff.deadline - started == pytest.approx(6000, rel=0.05)


def test_time_that_is_up_still_gives_one_epoch_of_one_model(engine):
    with pytest.warns(UserWarning, match="time was up before any run had ended"):
        (row,) = dnsd.fit(data_for("words")[0], minutes=1e-9, **QUIET).metrics["leaderboard"]
    assert (row["epochs"], row["stopped"], row["share"]) == (1, "out of time", 1)


def test_if_every_recipe_fails_the_cause_is_named(engine, monkeypatch):
    monkeypatch.setattr("dnsd._sweep.job.run_trial", lambda *given, **more: 1 / 0)
    with pytest.raises(RuntimeError, match=r"every recipe failed.*division by zero"):
        dnsd.fit(data_for("words")[0], minutes=1, **QUIET)


@pytest.mark.filterwarnings("ignore:time was up")
def test_a_recipe_that_cannot_run_here_is_named(engine, monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "torchdiffeq", None)
    dnsd.fit(data_for("words")[0], minutes=1e-9, device="cpu")
    assert "continuous is left out: the continuous models need" in capsys.readouterr().err


def test_shared_settings_reach_every_recipe(engine):
    dnsd.fit(data_for("words")[0], minutes=9, metric="loss", class_weights=True, **QUIET)
    assert {(j.settings["metric"], j.settings["class_weights"]) for j in engine.made} == {
        ("loss", True)
    }


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        *(
            ({"minutes": value}, "--minutes must be")
            for value in (0, -1, np.nan, np.inf, "5", True)
        ),
        ({"minutes": 1, "model": "gcn", "weight_decay": 0}, "takes no --model, --weight-decay"),
        ({"minutes": 1, "adj": False}, "takes no --option"),
        ({"minutes": 1, "preset": "paper"}, "takes no --preset"),
        ({"minutes": 1, "seeds": 2}, "takes no --seeds"),
        ({"minutes": 1, "workers": 0}, "--workers"),
        ({"minutes": 1, "pool": "max"}, "--pool is for whole graphs"),
        ({"workers": 2}, "need --minutes"),
    ],
)
def test_wrong_flags(flags, message, engine):
    with pytest.raises(ValueError, match=message):
        dnsd.fit(data_for("words")[0], **flags, **QUIET)


@pytest.mark.slow
def test_a_script_without_a_main_guard_gets_real_workers(tmp_path):
    edges, nodes = random_graph()
    edges.to_csv(tmp_path / "edges.csv", index=False)
    nodes.assign(label=nodes.u > 0).to_csv(tmp_path / "nodes.csv", index=False)
    script = tmp_path / "script.py"
    script.write_text(
        "import json, dnsd\n"
        f"model = dnsd.fit({str(tmp_path / 'edges.csv')!r}, nodes={str(tmp_path / 'nodes.csv')!r},"
        " minutes=0.01, workers=1, verbose=False)\n"
        "print(json.dumps(model.metrics))\n"
    )
    assert json.loads(python(script).stdout)["leaderboard"][0]["stopped"] == "out of time"


def test_a_worker_that_overstays_is_given_up():
    source = open_source(data_for("words")[0], read_options())
    job = Job("graph", "data", Recipe.of({"epochs": 10**6, "patience": 0}, False).settings(), 0, 0)
    engine = LocalEngine(Resources(device="cpu"), 1)
    engine.warm_up()
    worker = engine._workers[0].process
    assert list(engine.run(iter([job]), {"data": source}, lambda: 0.01)) == []
    assert not worker.is_alive()
