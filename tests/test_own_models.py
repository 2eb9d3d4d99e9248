"""A user's own class is a model's name like any other."""

import json
import re
import sys

import pandas as pd
import pytest
import torch

import dnsd
from dnsd._cli.main import main
from dnsd._nn.model_code import ModelCode

from .support import ROOT, python
from .sweeps import InProcess, sweep, table, write_sweep
from .test_cli import refusal, train

SOURCE = """
from torch import nn
from torch_geometric.nn import SAGEConv

class Mine(nn.Module):
    def __init__(self, input_dim, output_dim, width=4):
        super().__init__()
        self.conv = SAGEConv(input_dim, width)
        self.last = nn.Linear(width, output_dim)

    def forward(self, x, edge_index):
        return self.last(self.conv(x, edge_index).relu())
"""
CONFIG = """
graphs: noisy.npz
models: [{model: "mine.py:Mine", options: {width: [3, 5]}}, mlp]
epochs: 3
"""


@pytest.fixture(autouse=True)
def place(tmp_path, monkeypatch):
    """The working folder, with the model's file and a graph."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "mine.py").write_text(SOURCE)
    write_sweep(tmp_path, CONFIG)
    yield tmp_path
    for name in ("mine", "lab", "lab.nets"):
        sys.modules.pop(name, None)


def without_times(result):
    return [{k: v for k, v in run.items() if k != "seconds"} for run in result["runs"]]


def test_a_file_a_module_and_a_class_are_one_model(place, capsys):
    (place / "lab").mkdir()
    (place / "lab" / "nets.py").write_text(SOURCE)
    flags = ("noisy.npz", "--epochs", 3, "--seeds", 2, "--option", "width=5", "--model")
    by_file, by_module = (train(capsys, *flags, name) for name in ("mine.py:Mine", "lab.nets:Mine"))
    own = ModelCode.find("mine.py:Mine").load()
    trained = dnsd.fit("noisy.npz", model=own, options={"width": 5}, epochs=3, seeds=2)
    assert without_times(by_file) == without_times(by_module) == without_times(trained.metrics)
    assert by_file["model"] == "mine.py:Mine" and trained.embed("noisy.npz").shape == (40, 5)


def test_the_docs_example(place, capsys):
    code = re.findall(r"```python\n(.*?)```", (ROOT / "docs" / "models.md").read_text(), re.DOTALL)
    (place / "mine.py").write_text(code[0])
    result = train(capsys, "noisy.npz", "--model=mine.py:Mine", "--option=width=8", "--epochs=2")
    assert result["backend"] != "torch" and result["epochs"] == 2


def test_each_seed_builds_it_anew():
    options = {"model": "mine.py:Mine", "epochs": 3, "metric": "loss", "verbose": False}
    both = without_times(dnsd.fit("noisy.npz", seed=7, seeds=2, **options).metrics)
    (second,) = without_times(dnsd.fit("noisy.npz", seed=8, **options).metrics)
    assert both[1] == second and both[0]["validation"] != second["validation"]


def test_a_stored_run_imports_nothing_by_itself(place, capsys):
    train(capsys, "noisy.npz", "--model", "mine.py:Mine", "--epochs", 2, "--out", "run")
    expected = dnsd.load_model("run", model="mine.py:Mine").predict("noisy.npz").to_frame()
    (place / "mine.py").write_text(SOURCE + "\nopen('imported', 'w').close()\n")
    command = ["predict", "run", "noisy.npz", "--out", "found.csv"]
    assert main(command) == 1 and "needs --model FILE.py:CLASS" in capsys.readouterr().err
    with pytest.raises(ValueError, match="needs one as its model="):
        dnsd.load_model("run")
    assert not (place / "imported").exists()

    assert main([*command, "--model", "mine.py:Mine"]) == 0 and (place / "imported").exists()
    assert "the file of Mine has changed since the run" in capsys.readouterr().err
    pd.testing.assert_frame_equal(pd.read_csv("found.csv"), expected, check_dtype=False, atol=1e-5)


def test_resuming_with_other_code_says_so(place, capsys):
    flags = ("noisy.npz", "--model", "mine.py:Mine", "--epochs", 2, "--out", "run")
    first = train(capsys, *flags)
    assert train(capsys, *flags, "--resume") == first
    (place / "mine.py").write_text(SOURCE.replace("relu", "tanh"))
    assert main(["train", *map(str, flags), "--resume"]) == 0
    assert "mine.py:Mine has changed since the run started" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--model yours.py:Mine", "there is no file yours.py"),
        ("--model mine.py:Mien", "has no class Mien. Did you mean 'Mine'"),
        ("--model mine.py:", "is named as FILE.py:Class"),
        ("--model mine.py:nn", "must be a subclass of torch.nn.Module"),
        ("--model no.such:Mine", "cannot be imported: ModuleNotFoundError"),
        ("--model broken.py:Mine", "ZeroDivisionError: division by zero (broken.py, line 2)"),
        ("--model mine.py:Mine --option depth=2", "unexpected keyword argument 'depth'"),
    ],
)
def test_mistakes(flags, message, place, capsys):
    (place / "broken.py").write_text("import torch\n1 / 0\n")
    assert message in refusal(capsys, "noisy.npz", *flags.split(), "--json")


def test_random_values_must_be_among_its_weights():
    class Projected(torch.nn.Linear):
        def __init__(self, input_dim, output_dim, kept):
            super().__init__(8, output_dim)
            self.register_buffer("projection", torch.randn(input_dim, 8), persistent=kept)

        def forward(self, x, edge_index):
            return super().forward(x @ self.projection)

    with pytest.raises(ValueError, match="same weights give different outputs"):
        dnsd.fit("noisy.npz", model=Projected, options={"kept": False})
    trained = dnsd.fit("noisy.npz", model=Projected, options={"kept": True}, epochs=9, seeds=2)
    data, runs = dnsd.load_graph("noisy.npz"), trained.metrics["runs"]
    is_right = trained.predict("noisy.npz").probabilities.argmax(1) == data.y
    best = max(run["validation"] for run in runs)
    assert is_right[data.val_mask].double().mean() == pytest.approx(best)


def test_sizes_that_it_does_not_get_are_named():
    with pytest.warns(UserWarning, match="Mine is not given --hidden or --layers"):
        dnsd.fit("noisy.npz", model="mine.py:Mine", hidden=8, layers=3, epochs=1)


def test_in_a_sweep_an_edit_trains_only_its_runs_again(place, monkeypatch, threads, capsys):
    engine = InProcess(monkeypatch)
    assert sweep("sweep.yaml", "out") == 0 and len(engine.made) == 3
    assert "mine.py:Mine" in capsys.readouterr().out
    run = next(row for row in table(place / "out" / "runs.csv") if "5" in row["options"])
    alone = train(capsys, "noisy.npz", "--model=mine.py:Mine", "--option=width=5", "--epochs=3")
    assert float(run["test_roc_auc"]) == pytest.approx(alone["test_roc_auc"], abs=1e-5)

    (place / "mine.py").write_text(SOURCE.replace("relu", "tanh"))
    assert sweep("sweep.yaml", "out") == 0 and len(engine.made) == 5
    assert "the file of mine.py:Mine has changed" in capsys.readouterr().err
    (place / "mine.py").unlink()
    assert main(["report", "out"]) == 0


def test_in_a_search_and_a_comparison(place, monkeypatch, threads, capsys):
    pytest.importorskip("optuna")
    InProcess(monkeypatch)
    (place / "sweep.yaml").write_text(CONFIG + "lr: [0.01, 0.1]")
    assert sweep("sweep.yaml", "compared", "--trials", 2, command="compare") == 0
    assert "| mine.py:Mine |" in capsys.readouterr().out
    (place / "sweep.yaml").write_text(CONFIG.replace(", mlp]", "]"))
    assert sweep("sweep.yaml", "searched", "--trials", 2, command="search") == 0
    capsys.readouterr()
    monkeypatch.chdir("compared")
    result = train(capsys, "../noisy.npz", "--preset", "../searched/best.yaml")
    assert result["model"] == "../mine.py:Mine"


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", ["mine.py:Mine", pytest.param("mine:Mine", marks=pytest.mark.full)]
)
def test_in_workers_from_another_folder(name, place):
    (place / "sweep.yaml").write_text(CONFIG.replace("mine.py:Mine", name))
    command = ("-m", "dnsd", "sweep", place / "sweep.yaml", "--out", place / "out", "--workers", 2)
    done = python(*command, cwd=ROOT)
    assert done.returncode == 0, done.stderr
    outcomes = [json.loads(path.read_text())["outcome"] for path in place.glob("out/runs/*.json")]
    assert [outcome["status"] for outcome in outcomes] == ["done"] * 3


def test_it_is_saved_and_loaded_on_other_tasks(place):
    trained = dnsd.fit("noisy.npz", task="link", model="mine.py:Mine", hidden=6, epochs=2)
    trained.save("run")
    loaded = dnsd.load_model("run", model=type(trained.model.body))
    assert torch.equal(*(model.predict("noisy.npz").scores for model in (trained, loaded)))
    assert loaded.embed("noisy.npz").shape == (40, 6)


def test_a_comparison_names_its_rows_and_what_has_no_controls(place, monkeypatch, threads, capsys):
    InProcess(monkeypatch)
    entries = [f"{{model: mine.py:Mine, options: {{width: {width}}}}}" for width in (4, 5, 5)]
    models = ", ".join([*entries, "{model: IdentitySheafModel, hidden: 4, stalks: 2}", "mlp"])
    (place / "sweep.yaml").write_text(f"graphs: noisy.npz\nepochs: 1\nmodels: [{models}]")
    assert sweep("sweep.yaml", "out", "--controls", command="compare") == 0
    lines = capsys.readouterr().out.splitlines()
    names = [line.split("|")[1].strip() for line in lines[2:5]]
    assert names == ["mine.py:Mine width=4", "mine.py:Mine width=5", "mine.py:Mine width=5 (3)"]
    assert len({line.rindex("|") for line in lines[:7]}) == 1
    assert lines[-1].endswith("so there are none for mine.py:Mine, mlp.")

    runs = table(place / "out" / "runs.csv")
    assert {run["model"]: (run["hidden"], run["stalks"], run["layers"]) for run in runs} == {
        "mine.py:Mine": ("", "", ""),
        "IdentitySheafModel": ("4", "2", "2"),
        "mlp": ("64", "8", "2"),
    }
