"""Searches, and the presets that they give."""

import json

import numpy as np
import pytest
import yaml

from dnsd._data.yaml_file import shipped
from dnsd._training.presets import PRESETS, Recipe, read_preset

from .sweeps import InProcess, stored, sweep, write_sweep
from .test_cli import refusal, train

SPACE = """
graphs: noisy.npz
metric: roc_auc
hidden: 6
stalks: 2
layers: {low: 1, high: 3}
epochs: 3
lr: {low: 1e-3, high: 0.3, log: true}
options: {dropout: [0, 0.5]}
splits: all
"""


@pytest.fixture
def engine(monkeypatch, threads):
    pytest.importorskip("optuna")
    return InProcess(monkeypatch)


def search(config, out, trials):
    assert sweep(config, out, "--trials", trials, command="search") == 0
    return json.loads((out / "search.json").read_text())["trials"]


def test_a_search_resumes_and_its_winner_is_a_preset(engine, tmp_path, capsys):
    config, out = write_sweep(tmp_path, SPACE), tmp_path / "out"
    search(config, out, 3)
    trials = search(config, out, 7)
    assert len(engine.made) == 14 and search(config, tmp_path / "unbroken", 7) == trials
    best = max(trials, key=lambda trial: trial["validation"])
    assert yaml.safe_load((out / "best.yaml").read_text())["lr"] == best["params"]["lr"]
    capsys.readouterr()
    flags = (tmp_path / "noisy.npz", "--preset", out / "best.yaml", "--split", "all")
    found = [run["validation"] for run in train(capsys, *flags)["runs"]]
    assert np.mean(found) == pytest.approx(best["validation"])
    assert train(capsys, *flags, "--epochs", 1)["epochs"] == 1


def test_settings_that_do_not_go_together_cost_one_trial(engine, tmp_path):
    space = SPACE.replace("stalks: 2", "stalks: [2, 4]").replace("[0, 0.5]", "{low: 0, high: 1}")
    trials = search(write_sweep(tmp_path, space), tmp_path / "out", 5)
    assert {(t["params"]["stalks"], t["validation"] is None) for t in trials} == {
        (2, False),
        (4, True),
    }
    assert all(0 < trial["params"]["options.dropout"] < 1 for trial in trials)
    beside = write_sweep(tmp_path, "graphs: noisy.npz\npreset: out/best.yaml\npatience: 0")
    assert sweep(beside, tmp_path / "again") == 0 and engine.made[-1].settings["stalks"] == 2


def test_a_search_never_scores_the_test_nodes(engine, tmp_path):
    search(write_sweep(tmp_path, SPACE), tmp_path / "out", 1)
    outcomes = [json.loads(text)["outcome"] for text in stored(tmp_path / "out").values()]
    assert [(o["test_accuracy"], o["test_roc_auc"]) for o in outcomes] == [(None, None)] * 2


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("epochs: 3", "epochs: 4", "is of another config or graph"),
        ("low: 1,", "lo: 1,", "layers must be a range"),
        ("noisy.npz", "[G1, G2]", "takes one graph"),
        ("roc_auc", "[loss, accuracy]", "needs one metric"),
    ],
)
def test_mistakes(old, new, message, engine, tmp_path, capsys):
    search(write_sweep(tmp_path, SPACE), tmp_path / "out", 1)
    config = write_sweep(tmp_path, SPACE.replace(old, new))
    assert sweep(config, tmp_path / "out", command="search") == 1
    assert message in capsys.readouterr().err


def test_the_presets_that_searches_found(tmp_path, capsys):
    write_sweep(tmp_path)
    for name in ("minesweeper", "tolokers"):
        assert Recipe.of(read_preset(name), False).settings() == read_preset(name)
        assert train(capsys, tmp_path / "noisy.npz", "--preset", name, "--epochs", 2)["epochs"] == 2
    assert f"nor a built-in preset ({', '.join(shipped(PRESETS))})" in refusal(
        capsys, "--preset", "mines"
    )


def test_a_failed_trial_is_retried_on_request(engine, tmp_path, monkeypatch):
    config, out = write_sweep(tmp_path, SPACE), tmp_path / "out"
    with monkeypatch.context() as patch:
        patch.setattr("dnsd._sweep.job.run_trial", lambda *given: 1 / 0)
        assert sweep(config, out, "--trials", 2, command="search") == 1
    assert sweep(config, out, "--trials", 2, command="search") == 1 and len(engine.made) == 4
    assert sweep(config, out, "--trials", 2, "--retry-failed", command="search") == 0
    assert all(trial["validation"] for trial in search(config, out, 2)) and len(engine.made) == 8
