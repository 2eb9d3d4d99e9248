"""The dnsd command."""

import io
import json
import sys
import zipfile

import numpy as np
import pytest

from dnsd._cli.main import main
from dnsd._nn.factory import MODELS
from dnsd._nn.plan import NamedPlan
from dnsd._training import checkup

from .support import data_file, device_for, python


def write_graph(path, **changes):
    y, part = np.arange(40) % 2, np.arange(40) // 2 % 4
    arrays = {
        "node_features": np.eye(2, dtype=np.float32)[y],
        "node_labels": y,
        "edges": np.stack([np.arange(39), np.arange(1, 40)], axis=1),
        "train_masks": np.stack([part < 2, part >= 2]),
        "val_masks": np.stack([part == 2, part == 0]),
        "test_masks": np.stack([part == 3, part == 1]),
    }
    np.savez(
        path, **{name: array for name, array in (arrays | changes).items() if array is not None}
    )
    return path


@pytest.fixture
def graph(tmp_path):
    return write_graph(tmp_path / "graph.npz")


def train(capsys, *arguments):
    assert main(["train", *map(str, arguments), "--device", "cpu", "--json"]) == 0
    return json.loads(capsys.readouterr().out)


def refusal(capsys, *arguments):
    assert main(["train", *map(str, arguments)]) == 1
    out, error = capsys.readouterr()
    assert not out and error.count("\n") == 1
    return error


def test_json(graph, capsys):
    device_for("cpp")
    result = train(capsys, graph, "--epochs", 20, "--split", 1)
    expected = {"test_accuracy": 1, "test_roc_auc": 1, "backend": "cpp", "epochs": 20, "nodes": 40}
    assert result.items() >= expected.items() and result["seconds"] > 0
    assert result["edges"] == 2 * 39  # symmetrised
    assert train(capsys, graph, "--epochs", 1, "--backend", "reference")["backend"] == "reference"


def test_the_default_task_from_a_fresh_process():
    done = python("-m", "dnsd", "train", "--epochs", 2, "--json")
    result = json.loads(done.stdout)
    assert (result["nodes"], result["test_roc_auc"]) == (9000, None)
    assert 0.2 < result["test_accuracy"] < 1


def test_an_alias_can_turn_a_flag_off():
    model = NamedPlan("dnsd_diag", 6, 3, 1, {"directional": False}).build(2, 2)
    assert (model.convs[0].options.adj, model.convs[0].options.odd) == (False, True)


@pytest.mark.parametrize("is_terminal", [True, False])
def test_summary_and_progress(graph, capsys, monkeypatch, is_terminal):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: is_terminal)
    assert main(["train", str(graph), "--epochs", "2"]) == 0
    out, error = capsys.readouterr()
    assert "78 stored edges" in out and "test accuracy" in out and ("2/2" in error) == is_terminal


@pytest.mark.parametrize(
    "model",
    [
        *MODELS,
        "dnsd_ortho --option ortho_method=matrix_exp --option use_diff_mlp=true",
        "sheaf_orthogonal --option orth_strategy=fasth --option use_edge_weights=True",
        "sheaf_low_rank --option rank=2 --option add_lp=true --option dropout=0.1",
    ],
)
def test_every_model_trains(graph, capsys, model):
    result = train(
        capsys, graph, "--epochs", 2, "--hidden", 8, "--stalks", 2, "--model", *model.split()
    )
    assert result["epochs"] == 2


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--hidden 7", "(7) must be divisible by num_stalks (8)"),
        ("--hidden 50", "by num_stalks (8); 10 would divide it"),
        ("--model sheaf_general --no-gate", "sheaf_general has no option 'gate'"),
        ("--model sheaf_general --hidden 7", "(7) must be divisible by num_stalks (8)"),
        ("--model sheaf_general --option rnak=2", "Did you mean 'rank'"),
        ("--model sheaf_general --gate", "sheaf_general has no option 'gate'"),
        ("--model sheaf_general --option jknet=no", "jknet must be True or False, not 'no'"),
        ("--option stalk_dropout", "NAME=VALUE"),
        ("--option stalk_dropout=much", "not 'much'"),
        ("--split 2", "--split must be all or from 0 to 1, not 2"),
        ("--hidden 1000000", "--hidden) may be 65,536 at most"),
        ("--hidden 65536 --stalks 1 --layers 900", "with --hidden 65,536, --layers 900"),
        ("--option node_mlp=10000000000", "GiB to train"),
        ("--layers 100000000", "--layers) may be 10,000 at most"),
        (f"--seed {2**64}", "--seed must be below 2**64"),
        (f"--seed {2**64 - 1} --seeds 2", "the last of --seeds must be below"),
        ("--seeds 1000000000000", "--seeds may be 10,000 at most"),
        ("--epochs -1", "epochs must be at least 0, not -1"),
        ("--device abacus", "--device abacus cannot be used"),
    ],
)
def test_bad_flags(graph, capsys, flags, message):
    assert message in refusal(capsys, graph, *flags.split())


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"edges": None}, "lacks edges"),
        ({"edges": np.array([[0, 1], [3, 40]])}, "edges[1] is [3, 40], but there are 40 nodes"),
        ({"edges": np.zeros((2, 5), int)}, "edges must have shape [E, 2], not [2, 5]"),
        ({"node_labels": np.array(["a"] * 40)}, "node_labels cannot be of type <U1"),
        ({"node_labels": np.array([{}] * 40)}, "pickled objects, which are never loaded"),
        ({"node_features": np.full((40, 2), np.nan)}, "NaN or infinity at node 0"),
    ],
)
def test_bad_arrays(tmp_path, capsys, changes, message):
    assert message in refusal(capsys, write_graph(tmp_path / "bad.npz", **changes))


def test_damaged_files(graph, capsys):
    assert "No such file" in refusal(capsys, graph.with_name("absent.npz"))
    graph.write_bytes(graph.read_bytes()[:300])
    assert "graph.npz: is damaged, or is not a NumPy .npz archive" in refusal(capsys, graph)
    for rows, message in ((10**4, "is truncated"), (10**12, "the limit is 16 GiB")):
        header = io.BytesIO()
        fields = {"descr": "<f4", "fortran_order": False, "shape": (rows, 2)}
        np.lib.format.write_array_header_1_0(header, fields)
        with zipfile.ZipFile(graph, "w") as archive:
            archive.writestr("node_features.npy", header.getvalue())
        assert message in refusal(capsys, graph)


def test_a_real_graph(capsys):
    result = train(capsys, data_file("minesweeper.npz"), "--epochs", 2, "--layers", 1)
    assert (result["nodes"], result["edges"]) == (10_000, 78_804)


def test_info_checks_the_cpus_kernels(monkeypatch, capsys):
    device_for("cpp")
    monkeypatch.setattr(checkup, "NODES", 30)
    monkeypatch.setattr(checkup, "CHECKS", {"NSD": checkup.CHECKS["NSD"]})
    assert main(["info", "--check", "--device", "cpu"]) == 0
    assert capsys.readouterr().out.count("\nok       cpp: NSD: ") == 3
    for flags, cause in [
        (["--device", "cpu"], "need --check"),
        (["--check", "--device", "cpu", "--backend", "hip"], "the hip back end cannot run"),
        (["--check", "--backend", "reference"], "has no kernels to check"),
    ]:
        assert main(["info", *flags]) == 1 and cause in capsys.readouterr().err


def test_info():
    device_for("cpp")
    lines = python("-m", "dnsd", "info", CUDA_VISIBLE_DEVICES="").stdout.splitlines()
    assert any(line.startswith("cpp        available: ") for line in lines)
    assert "triton     not available: torch sees no GPU" in lines
    assert any(line.startswith("hip        not available: ") for line in lines)
