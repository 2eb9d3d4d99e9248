"""What was stored with the first release still opens, and gives its numbers."""

import json
import shutil

import pytest
import torch

import dnsd

from .stored.make_release1 import step
from .support import ROOT, assert_same, device_for
from .sweeps import InProcess, stored, sweep
from .test_cli import train

STORED = ROOT / "tests" / "stored" / "release1"
TRIALS = json.loads((STORED / "trials.json").read_text())
COMPUTED = torch.load(STORED / "computed.pt")
X, EDGES, WEIGHTS = (COMPUTED[name] for name in ("x", "edge_index", "edge_weight"))
MODELS = [name.removesuffix(", training") for name in COMPUTED if name.endswith("training")]
SMALL = ("--hidden", 6, "--stalks", 2, "--layers", 2, "--directed", "--metric", "loss")


@pytest.fixture(scope="module")
def pickled():
    return torch.load(STORED / "pickled.pt", weights_only=False)


@pytest.fixture
def released_masks(monkeypatch):
    """Release 1 made other dropout masks of the same seed: torch's own, and between the paper's
    layers 16 bits for each entry. The NSD layers follow this on the reference."""

    def between_layers(x, chance):
        dropped = round(chance * 2**16)
        bits = torch.empty(-(-x.numel() // 4), dtype=torch.int64).random_(-(2**63), None)
        kept = bits.view(torch.int16)[: x.numel()].view(x.shape) >= dropped - 2**15
        return x * kept * (2**16 / (2**16 - dropped))

    monkeypatch.setattr("dnsd._ops.dropout.needs_dispatcher", lambda tensors: True)
    monkeypatch.setattr("dnsd._nn.paper_models.dropout", between_layers)


@pytest.mark.parametrize("name", MODELS)
def test_pickled_models_and_graphs(name, pickled, released_masks):
    model, graph = pickled["models"][name], pickled["graph"]
    assert_same(step(model, X, graph), COMPUTED[name])
    with dnsd.use_backend("reference" if isinstance(model, dnsd.NSDModel) else None):
        assert_same(step(model.train(), X, graph), COMPUTED[f"{name}, training"])
    assert_same(step(model.eval(), X, EDGES), COMPUTED[name])


def test_a_pickled_nsd_model_has_the_newer_attributes(pickled):
    model, ranked = pickled["models"]["diagonal"], pickled["models"]["low_rank"]
    assert (model.input_dropout_layer.p, model.dropout_layer.p, model.dropout) == (0.1, 0.3, 0.3)
    assert (model.out_channels, model.rank, ranked.rank) == (3, 1, 2)


def test_a_pickled_share_run_and_predictions(pickled):
    assert_same(step(pickled["models"]["conv"], X, pickled["share"]), COMPUTED["conv"])
    for model in (pickled["trained"], dnsd.load_model(STORED / "unbroken")):
        found, expected = model.predict(STORED / "graph.npz"), pickled["predictions"]
        assert found[:2] == expected[:2]
        assert_same([found.probabilities], [expected.probabilities])


@pytest.mark.skipif(torch.__version__ < "2.13", reason="torch 2.13 wrote these files")
@pytest.mark.parametrize("name", ["conv", "streamed conv", "general", "orthogonal"])
def test_exported_programs(name):
    device_for("cpp")
    module = torch.export.load(STORED / f"{name.replace(' ', '_')}.pt2").module()
    assert_same(step(module, X, EDGES, WEIGHTS)[:2], COMPUTED[f"{name}, weighted"])


def assert_same_run(found, expected):
    assert [name for name in found if name in expected] == list(expected)
    assert found["backend"] == expected["backend"]
    for name in expected.keys() - {"seconds", "backend"}:
        assert found[name] == pytest.approx(expected[name], rel=1e-4), name


@pytest.mark.parametrize("model", TRIALS)
def test_training_gives_the_same_numbers(model, capsys, released_masks):
    device_for("cpp")
    (found,) = train(capsys, STORED / "graph.npz", *SMALL, "--model", model, "--epochs", 3)["runs"]
    assert_same_run(found, TRIALS[model])


def test_an_interrupted_run_resumes(tmp_path, capsys, threads, released_masks):
    device_for("cpp")
    threads(1)
    shutil.copytree(STORED / "interrupted", tmp_path / "run")
    flags = ("--epochs", 6, "--seeds", 2, "--class-weights", "--option", "dropout=0.2")
    train(capsys, STORED / "graph.npz", *SMALL, *flags, "--out", tmp_path / "run", "--resume")
    found, expected = (
        json.loads((place / "metrics.json").read_text())
        for place in (tmp_path / "run", STORED / "unbroken")
    )
    assert list(found) == list(expected)
    unrecorded = found["curves"].pop("val_loss")
    assert list(found["curves"]) == list(expected["curves"]) and len(unrecorded) == 6
    for ours, theirs in zip(found["runs"], expected["runs"], strict=True):
        assert_same_run(ours, theirs)
    for name, curve in expected["curves"].items():
        assert found["curves"][name] == pytest.approx(curve, rel=1e-4)


def test_a_search_goes_on_without_repeating_a_run(tmp_path, monkeypatch, threads):
    pytest.importorskip("optuna")
    shutil.copytree(STORED, tmp_path, dirs_exist_ok=True)
    engine, out = InProcess(monkeypatch), tmp_path / "search"
    assert sweep(tmp_path / "search.yaml", out, "--trials", 3, command="search") == 0
    assert len(engine.made) == 1 and stored(out).items() > stored(STORED / "search").items()
