"""What was stored with the second release still opens, and gives its numbers."""

import json
import shutil
import warnings

import pytest
import torch

import dnsd
from dnsd._cli.main import main

from .stored.make_release2 import EXPORTED, TRAINING, cases, step
from .support import ROOT, assert_same, device_for
from .sweeps import InProcess, stored, sweep, unpadded

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

STORED = ROOT / "tests" / "stored" / "release2"
CASES = cases(STORED)
COMPUTED = torch.load(STORED / "computed.pt")
X, EDGES, ATTR = (COMPUTED[name] for name in ("x", "edge_index", "edge_attr"))


@pytest.fixture(scope="module")
def trained():
    return torch.load(STORED / "trained.pt", weights_only=False)


def features_for(name):
    return {"edge_attr": ATTR} if name.endswith("features") else {}


def test_pickled_models_and_graphs():
    pickled = torch.load(STORED / "pickled.pt", weights_only=False)
    for name, model in pickled["models"].items():
        assert_same(step(model, X, pickled["graph"], **features_for(name)), COMPUTED[name])
    assert_same([pickled["models"]["conv"]((X, X), pickled["pair"])], COMPUTED["conv"][:1])


@pytest.mark.skipif(torch.__version__ < "2.13", reason="torch 2.13 wrote these files")
@pytest.mark.parametrize("name", EXPORTED)
def test_exported_programs(name):
    device_for("cpp")
    module = torch.export.load(STORED / f"{name.replace(' ', '_')}.pt2").module()
    assert_same(step(module, X, EDGES, **features_for(name)), COMPUTED[name])


@pytest.mark.parametrize("name", CASES)
def test_runs_and_their_pickles_predict_the_same(name, trained, tmp_path):
    source, shared, options = CASES[name]
    pickled, expected, states = trained[name]
    own = {"model": options["model"]} if name.endswith("instance") else {}
    pickled.save(tmp_path)
    loaded = [dnsd.load_model(place, **own) for place in (STORED / name / "ended", tmp_path)]
    for model in (pickled, *loaded):
        found = model.predict(source, **shared)
        assert found[0] == expected[0]
        torch.testing.assert_close(found[-1], expected[-1], rtol=1e-4, atol=1e-5)
        torch.testing.assert_close(model.embed(source, **shared), states, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("state", ["ended", "interrupted"])
@pytest.mark.parametrize("name", CASES)
def test_runs_resume(name, state, tmp_path, threads):
    device_for("cpp")
    threads(1)
    source, shared, options = CASES[name]
    shutil.copytree(STORED / name / state, tmp_path / "run")
    dnsd.fit(source, **shared, **options, **TRAINING, out=tmp_path / "run", resume=True)
    found, expected = (
        json.loads((place / "metrics.json").read_text())
        for place in (tmp_path / "run", STORED / name / "ended")
    )
    assert [name for name in found if name in expected] == list(expected) and found["epochs"] == 5
    # That release drew other non-edges, so only the epochs that it ran are the same.
    same_epochs = 3 if "links" in name and state == "interrupted" else 5
    for curve, values in expected["curves"].items():
        assert found["curves"][curve][:same_epochs] == pytest.approx(values[:same_epochs], rel=1e-3)


def test_a_sweep_is_reported(tmp_path, capsys):
    assert main(["report", str(STORED / "sweep"), "--out", str(tmp_path)]) == 0
    assert unpadded(capsys.readouterr().out) == unpadded(
        (STORED / "sweep" / "report.md").read_text()
    )


def test_a_sweep_says_what_now_reads_differently_before_it_trains(
    tmp_path, monkeypatch, threads, capsys
):
    warnings.simplefilter("always")
    shutil.copytree(STORED / "sweep", tmp_path / "sweep")
    engine, before, said = InProcess(monkeypatch), stored(tmp_path / "sweep"), []
    run = engine.run
    engine.run = lambda *given: said.append(capsys.readouterr().err) or run(*given)
    assert sweep(STORED / "sweep.yaml", tmp_path / "sweep") == 0
    assert [job.graph for job in engine.made] == ["links", "repeats"]
    for graph in ("links", "repeats"):
        assert f"{graph} has changed, or now reads differently (dnsd 0.1.0 made" in said[0]
    assert stored(tmp_path / "sweep").items() > before.items()
