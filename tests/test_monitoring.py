"""`callbacks` and `--tensorboard` get every epoch once, and change no result."""

import json
import math
import random
import sys

import numpy as np
import pytest
import torch

import dnsd
from dnsd._sweep import contest
from dnsd._training import experiment, lists, run
from dnsd._training.progress import Progress

from .quick_recipes import TASKS, data_for, shorten, task_flag
from .support import case
from .sweeps import InProcess
from .test_cli import refusal, train, write_graph

QUIET = {"verbose": False, "device": "cpu"}
SMALL = {"model": "mlp", "hidden": 4, "layers": 2, "epochs": 6, **QUIET}


@pytest.fixture
def graph(tmp_path):
    x = np.random.default_rng(0).normal(size=(40, 3)).astype(np.float32)
    return write_graph(tmp_path / "graph.npz", node_features=x)


@pytest.fixture
def few_recipes(monkeypatch, threads):
    """Three of each list, for six epochs each; a time budget's run in this process."""
    shorten(monkeypatch, epochs=6)
    monkeypatch.setattr(contest, "MOST_RUNS", 3)

    def lists_for(source):
        whole = lists.lists_for(source)
        return whole._replace(default=whole.default[:3])

    monkeypatch.setattr(run, "lists_for", lists_for)
    InProcess(monkeypatch)


def steps(seen):
    return [(scores["trial"], scores["epoch"]) for scores in seen]


def logged(folder, name="train_loss"):
    """The steps and values of each trial, as TensorBoard reads them."""
    events = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    read = {path.name: events.EventAccumulator(str(path)).Reload() for path in folder.iterdir()}
    return {
        trial: [(event.step, event.value) for event in log.Scalars(name)]
        for trial, log in read.items()
    }


def as_logged(seen, name="train_loss"):
    trials = {}
    for scores in seen:
        value = float(np.float32(scores[name]))
        trials.setdefault(scores["trial"], []).append((scores["epoch"], value))
    return trials


def raising_at(call, error):
    calls = []

    def callback(scores):
        calls.append(scores)
        if len(calls) == call:
            raise error

    return callback


@pytest.mark.filterwarnings("ignore:mlp takes no edge features")
@pytest.mark.parametrize("task", TASKS[1:])
def test_each_task_gives_its_curves(task):
    (data, tables), seen = data_for(task), []
    trained = dnsd.fit(data, **tables, **task_flag(task), **SMALL, callbacks=[seen.append])
    names = {"trial": "seed42-split0", "model": "mlp", "preset": None, "seed": 42, "split": 0}
    assert [scores["epoch"] for scores in seen] == [1, 2, 3, 4, 5, 6]
    assert seen[0].items() >= names.items() and json.loads(json.dumps(seen)) == seen
    assert {name: [scores[name] for scores in seen] for name in trained._curves} == trained._curves
    best = max(seen, key=lambda scores: scores["validation"])
    assert best["epoch"] == trained.metrics["best_epoch"]
    assert best["validation"] == trained.metrics["runs"][0]["validation"]


def test_a_score_that_does_not_exist_is_left_out(tmp_path):
    graph, seen = write_graph(tmp_path / "graph.npz", test_masks=np.zeros((2, 40), bool)), []
    dnsd.fit(graph, **SMALL, callbacks=[seen.append])
    assert "val_acc" in seen[0] and "test_acc" not in seen[0]


@pytest.mark.slow
def test_a_callback_changes_no_result_and_no_stored_file(graph, tmp_path):
    def meddle(scores):
        torch.rand(3), np.random.rand(), random.random()
        scores.clear()

    seen, settings = [], SMALL | {"model": "gcn", "options": {"dropout": 0.5}}
    plain = dnsd.fit(graph, **settings, out=tmp_path / "plain")
    watched = dnsd.fit(graph, **settings, out=tmp_path / "watched", callbacks=[meddle, seen.append])
    assert watched._curves == plain._curves and len(steps(seen)) == 6
    folders = [tmp_path / name for name in ("plain", "watched")]
    assert len({tuple(sorted(path.name for path in each.iterdir())) for each in folders}) == 1
    for name in ("run.json", "weights.safetensors"):
        assert len({(each / name).read_bytes() for each in folders}) == 1


@pytest.mark.parametrize("error", [FloatingPointError("mine"), StopIteration(), MemoryError()])
@pytest.mark.parametrize("settings", [{}, {"minutes": 9}], ids=["recipes", "minutes"])
def test_an_exception_reaches_the_caller_unchanged(error, settings, graph, few_recipes, tmp_path):
    seen, out = [], tmp_path / "run"
    with pytest.raises(type(error)) as raised:
        dnsd.fit(graph, **settings, **QUIET, out=out, callbacks=[raising_at(1, error), seen.append])
    assert raised.value is error and error.__context__ is None and error.__cause__ is None
    assert len(seen) == 1
    assert len(dnsd.load_model(out).predict(graph).ids) == 40


@pytest.mark.parametrize(
    ("settings", "trials", "seconds_between_checkpoints"),
    [
        case(SMALL | {"seeds": 2, "ensemble": True}, 2, 1e9, name="an old checkpoint"),
        case(SMALL | {"seeds": 2, "split": "all"}, 4, 0, name="seeds and splits", tier="slow"),
        case(QUIET, 3, 0, name="recipes", tier="slow"),
        case(QUIET | {"minutes": 9}, 3, 0, name="minutes", tier="slow"),
    ],
)
def test_a_resumed_run_gives_no_epoch_twice_and_leaves_none_out(
    settings, trials, seconds_between_checkpoints, graph, few_recipes, tmp_path, monkeypatch
):
    pytest.importorskip("tensorboard")
    monkeypatch.setattr(experiment, "CHECKPOINT_SECONDS", seconds_between_checkpoints)
    unbroken, seen = [], []
    dnsd.fit(graph, **settings, callbacks=[unbroken.append])
    assert len(set(steps(unbroken))) == len(unbroken) == 6 * trials

    kept = {"out": tmp_path / "run", "tensorboard": tmp_path / "logs", "resume": True}
    for call, error in ((3, LookupError()), (6, KeyboardInterrupt())):
        with pytest.raises(type(error)):
            dnsd.fit(graph, **settings, **kept, callbacks=[seen.append, raising_at(call, error)])
    dnsd.fit(graph, **settings, **kept, callbacks=[seen.append])
    assert seen == unbroken
    assert logged(tmp_path / "logs") == as_logged(unbroken)

    with pytest.warns(UserWarning, match="no epoch was left to train"):
        dnsd.fit(graph, **settings, **kept, callbacks=[pytest.fail])


@pytest.mark.slow
def test_a_run_can_be_resumed_without_its_callbacks_or_replaced(graph, tmp_path):
    kept, seen = SMALL | {"out": tmp_path / "run"}, []
    for flags in ({}, {"overwrite": True}):
        with pytest.raises(LookupError):
            dnsd.fit(graph, **kept, **flags, callbacks=[seen.append, raising_at(2, LookupError())])
    assert [scores["epoch"] for scores in seen] == [1, 2, 1, 2]
    assert dnsd.fit(graph, **kept, resume=True)._curves == dnsd.fit(graph, **SMALL)._curves
    assert not list((tmp_path / "run").rglob(".reported*"))


def test_the_epochs_before_a_divergence_are_given(graph, monkeypatch):
    end_epoch, seen = Progress.end_epoch, []

    def diverge_in_the_fourth(progress, score, curves):
        end_epoch(progress, score * math.nan if progress.state.epoch == 3 else score, curves)

    monkeypatch.setattr(Progress, "end_epoch", diverge_in_the_fourth)
    with pytest.raises(FloatingPointError, match="in epoch 4"):
        dnsd.fit(graph, **SMALL, callbacks=[seen.append])
    assert [scores["epoch"] for scores in seen] == [1, 2, 3]


def test_optuna_prunes_a_trial(graph):
    optuna = pytest.importorskip("optuna")

    def objective(trial):
        def report(scores):
            trial.report(scores["validation"], scores["epoch"])
            if trial.should_prune():
                raise optuna.TrialPruned

        return dnsd.fit(graph, **SMALL, callbacks=[report]).metrics["runs"][0]["validation"]

    pruner = optuna.pruners.ThresholdPruner(lower=2, n_warmup_steps=3)
    study = optuna.create_study(direction="maximize", pruner=pruner)
    study.optimize(objective, n_trials=1)
    assert (study.trials[0].state.name, study.trials[0].last_step) == ("PRUNED", 3)


def test_the_flag_logs_and_keeps_an_earlier_runs_logs(graph, tmp_path, capsys):
    pytest.importorskip("tensorboard")
    flags = (graph, "--model", "mlp", "--tensorboard", tmp_path / "logs")
    train(capsys, *flags, "--epochs", 4)
    assert "holds the logs of a run" in refusal(capsys, *flags, "--epochs", 2)
    metrics = train(capsys, *flags, "--epochs", 2, "--overwrite")
    steps, values = zip(*logged(tmp_path / "logs", "validation")["seed42-split0"], strict=True)
    assert steps == (1, 2) and max(values) == pytest.approx(metrics["runs"][0]["validation"])


@pytest.mark.parametrize(
    ("given", "error", "words"),
    [
        ({"callbacks": print}, TypeError, "must be a list of functions"),
        ({"callbacks": "wandb"}, TypeError, "must be a list of functions"),
        ({"callbacks": [print, None]}, TypeError, r"callbacks\[1\] must be a function"),
        ({"callbacks": [lambda value, step: 0]}, TypeError, r"it takes \(value, step\)"),
        ({"tensorboard": True}, TypeError, "must be the path of a folder"),
        ({"tensorboard": "s3://bucket/logs"}, ValueError, "a folder on this machine"),
    ],
)
def test_bad_arguments(given, error, words):
    with pytest.raises(error, match=words):
        dnsd.fit("a graph that is never read", **given)


def test_a_folder_that_cannot_hold_logs_and_a_missing_package(graph, capsys, monkeypatch):
    pytest.importorskip("tensorboard")
    assert "is a file" in refusal(capsys, graph, "--tensorboard", graph)
    assert "cannot be made" in refusal(capsys, graph, "--tensorboard", graph / "logs")
    monkeypatch.setitem(sys.modules, "torch.utils.tensorboard", None)
    logs = graph.with_name("logs")
    assert "pip install tensorboard" in refusal(capsys, graph, "--tensorboard", logs)
    assert not logs.exists()
