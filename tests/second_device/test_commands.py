"""Every command runs on the second device."""

import json

import pandas as pd
import pytest
import torch

from dnsd._cli.main import main
from dnsd._training import checkup

from ..kinds_of_data import KINDS
from ..quick_recipes import shorten
from ..support import ROOT
from ..sweeps import InProcess, sweep, table, write_sweep
from . import kernels, runtime
from .support import fitted

pytestmark = pytest.mark.filterwarnings("error:.*back end")

CONFIG = "graphs: noisy.npz\nmodels: dnsd_diag\nhidden: 6\nstalks: 2\nlayers: 1\nepochs: 3\n"
SEARCHED = CONFIG + "seeds: 1\nlr: {low: 1e-3, high: 0.3, log: true}\n"


class OnTheCard(InProcess):
    def start(self, resources, workers):
        self.resources = resources
        return self


def outcomes(out):
    return [json.loads(path.read_text())["outcome"] for path in out.glob("runs/*.json")]


@pytest.mark.parametrize("more", [(), ("--minutes", "0.03")], ids=["recipes", "minutes"])
def test_train_without_settings_and_predict(more, tmp_path, monkeypatch, capsys):
    shorten(monkeypatch, 3)
    OnTheCard(monkeypatch)
    graph, run = str(write_sweep(tmp_path).with_name("noisy.npz")), str(tmp_path / "run")
    assert main(["train", graph, "--out", run, *more]) == 0
    assert "triton back end on card" in capsys.readouterr().out
    printed = []
    for device in ("card", "cpu"):
        assert main(["predict", run, graph, "--device", device]) == 0
        printed.append([line.split(",")[:2] for line in capsys.readouterr().out.splitlines()])
    assert printed[0] == printed[1] and len(printed[0]) == 41


@pytest.mark.parametrize("model", ["dnsd_full", "DiscreteBundleSheafDiffusion", "HSNNModel"])
def test_inspect_and_explain_give_the_numbers_of_the_cpu(model):
    kind = KINDS["classes"]()
    trained, found = kind.trained(model=model, device="cpu"), []
    for device in ("cpu", "card"):
        tables = trained.to(device).inspect(kind.source, eigenvalues=2, **kind.reading).tables
        why = trained.explain(kind.id, kind.source, **kind.reading)
        found.append([tables["depth"], tables["spectrum"].iloc[:, :-1], why.head(3)])
    for on_the_cpu, on_the_card in zip(*found, strict=True):
        pd.testing.assert_frame_equal(on_the_card, on_the_cpu, rtol=1e-3, atol=1e-5)


def test_an_ensemble_of_seeds():
    assert fitted(seeds=2, ensemble=True).metrics["backend"] == "triton"


@pytest.mark.parametrize("command", ["search", "compare"])
def test_a_search(command, tmp_path, monkeypatch):
    OnTheCard(monkeypatch)
    out = tmp_path / "out"
    assert sweep(write_sweep(tmp_path, SEARCHED), out, "--trials", 2, command=command) == 0
    assert {outcome["captured"] for outcome in outcomes(out)} == {True}


def test_a_sweep_whose_workers_share_the_card_and_its_report(tmp_path, capsys):
    out = tmp_path / "out"
    assert sweep(write_sweep(tmp_path, CONFIG + "seeds: 3\n"), out, "--workers", 2) == 0
    assert [row["status"] for row in table(out / "runs.csv")] == ["done"] * 3
    assert main(["report", str(out)]) == 0
    report = capsys.readouterr().out
    assert "(triton on card:0)" in report and "not replayed" not in report


def test_a_sweep_without_the_check(tmp_path, monkeypatch):
    OnTheCard(monkeypatch)
    kernels.faults["triton", "forward"] = torch.neg
    config, named = write_sweep(tmp_path, CONFIG + "seeds: 1\n"), ("--backend", "triton")
    assert sweep(config, tmp_path / "unchecked", *named, "--no-self-check") == 0
    assert sweep(config, tmp_path / "checked", *named) == 1
    assert "differs from the reference" in (tmp_path / "checked" / "report.md").read_text()


@pytest.fixture
def small_graphs(monkeypatch):
    monkeypatch.setattr(checkup, "NODES", 30)
    monkeypatch.setattr(checkup, "EPOCHS", 4)


def test_info_checks_every_kernel(small_graphs, capsys):
    assert main(["info", "--check", "--backend", "triton"]) == 0
    printed = capsys.readouterr().out
    count = sum(map(len, checkup.CHECKS.values()))
    assert printed.count("\nok       triton: ") == count and f"all {count} checks passed" in printed
    assert "GPUs: a stand-in" in printed and "not captured" not in printed
    sources = (ROOT / "kernels").glob("*.py")
    assert kernels.launched == {
        path.stem for path in sources if f"def {path.stem}(" in path.read_text()
    }


def test_info_reports_what_is_wrong_and_goes_on(small_graphs, monkeypatch, capsys):
    def refuse(result):
        raise OSError("no compiler")

    groups = {name: checkup.CHECKS[name][:1] for name in ("DNSD", checkup.REPLAYS)}
    monkeypatch.setattr(checkup, "CHECKS", groups)
    monkeypatch.setattr(runtime.CUDAGraph, "replay", lambda graph: None)
    kernels.faults["triton", "backward"] = refuse
    kernels.faults["hip", "backward"] = lambda result: 1.01 * result
    assert main(["info", "--check"]) == 1
    printed, error = capsys.readouterr()
    assert "FAILED   triton: DNSD: dnsd_diag, torch.float32: OSError: no compiler" in printed
    assert "MISMATCH hip: DNSD" in printed and "did not run the epochs" in printed
    assert "4 of 4 checks failed" in error
