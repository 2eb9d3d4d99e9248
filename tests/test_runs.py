"""The run folder: writing, resuming and predicting."""

import csv
import json
import statistics

import pytest
import torch
from sklearn.metrics import roc_auc_score

import dnsd
from dnsd._cli.main import main
from dnsd._tasks.nodes import Nodes
from dnsd._training import experiment, run_folder, stored_files

from .support import ROOT
from .test_cli import refusal, train


@pytest.fixture
def files(tmp_path):
    """The flags that name a small graph, and the run's folder."""
    ids = ["=1+1", "007", "-5", *(f"n{k}" for k in range(57))]
    noise = torch.randn(60).tolist()
    rows = [
        f"{node},{noise[k] + 2 * (k % 3 == 0):.2f},{'xyz'[k // 20]},{'no' if k % 3 else '@yes'}"
        for k, node in enumerate(ids)
    ]
    (tmp_path / "nodes.csv").write_text("\n".join(["id,size,kind,label", *rows]))
    (tmp_path / "edges.csv").write_text("".join(f"{ids[k - 7]},{ids[k]}\n" for k in range(60)))
    return [tmp_path / "edges.csv", "--nodes", tmp_path / "nodes.csv"], tmp_path / "run"


SMALL = ("--hidden", 4, "--stalks", 2, "--layers", 1)


def contents(run):
    return {path.name: path.read_bytes() for path in run.glob("[!.]*")}


def predict(*arguments):
    return main(["predict", *map(str, arguments), "--device", "cpu"])


@pytest.mark.parametrize("model", ["dnsd_diag", "sheaf_general", "gat"])
def test_train_then_predict(files, capsys, model):
    graph, run = files
    result = train(capsys, *graph, *SMALL, "--model", model, "--epochs", 30, "--out", run)
    assert set(contents(run)) == set(run_folder.FILES) - {run_folder.CHECKPOINT}
    assert predict(run, *graph, "--out", run.parent / "out.csv") == 0
    header, *rows = csv.reader((run.parent / "out.csv").read_text().splitlines())
    assert header == ["id", "label", "p_@yes", "p_no"]
    assert [row[0] for row in rows[:3]] == ["'=1+1", "007", "-5"]

    data, loaded = dnsd.load_graph(graph[0], nodes=graph[2]), dnsd.load_model(run)
    chances = loaded(data.x, data.edge_index).softmax(1).detach()
    torch.testing.assert_close(torch.tensor([[float(v) for v in row[2:]] for row in rows]), chances)
    assert [row[1] for row in rows] == [("'@yes", "no")[best] for best in chances.argmax(1)]
    correct = (chances.argmax(1) == data.y)[data.test_mask].double().mean()
    assert result["test_accuracy"] == pytest.approx(float(correct))
    assert result["majority_accuracy"] == pytest.approx(2 / 3)


def test_a_new_graph_with_an_unseen_category(files, capsys, tmp_path):
    graph, run = files
    train(capsys, *graph, *SMALL, "--epochs", 2, "--out", run)
    (tmp_path / "new.csv").write_text("KIND;ID;Size\nw;a;0,5\n;b;0,5\nx;c;0,5\n")
    (tmp_path / "loops.csv").write_text("a a\nb b\nc c\n")
    found = dnsd.load_model(run).predict(tmp_path / "loops.csv", nodes=tmp_path / "new.csv")
    unseen, empty, seen = found.probabilities
    assert (
        found.ids == ["a", "b", "c"]
        and torch.allclose(unseen, empty)
        and not torch.allclose(seen, empty)
    )


def test_predicting_reads_numbers_as_training_did(files, capsys):
    (edges, _, nodes), run = files
    edges.write_text("0,1\n")
    nodes.write_text(
        "id;label;p_a;b\n" + "".join(f"{k};{k % 2};{k + 1}.250;1e-1\n" for k in range(150))
    )
    train(capsys, edges, "--nodes", nodes, *SMALL, "--epochs", 1, "--decimal", ",", "--out", run)
    expected = dnsd.load_graph(edges, nodes=nodes, decimal=",").x
    nodes.write_text(nodes.read_text().replace("1e-1", "2e-1").replace(";", "\t"))
    found = dnsd.load_model(run)._read(edges, nodes=nodes).x
    torch.testing.assert_close(found, expected + torch.tensor([0, 0.1]))


@pytest.mark.parametrize("model", ["dnsd_diag", "nsd_full", "sheaf_diagonal", "mpnn"])
def test_directed_messages_go_from_source_to_target(files, capsys, model):
    graph, run = files
    flags = ("--model", model, "--directed", "--epochs", 20, "--out", run)
    result, loaded = train(capsys, *graph, *SMALL, *flags), dnsd.load_model(run)
    x = torch.randn(20, 4, requires_grad=True)
    loaded(x, torch.arange(20).view(2, 10))[10:].sum().backward()
    assert x.grad[:10].any()
    data = dnsd.load_graph(graph[0], nodes=graph[2], directed=True)
    margin = loaded(data.x, data.edge_index)[data.test_mask].detach()
    assert roc_auc_score(data.y[data.test_mask], margin.diff()) == pytest.approx(
        result["test_roc_auc"]
    )


def test_nothing_is_overwritten_without_a_flag(files, capsys):
    graph, run = files
    flags = (*graph, *SMALL, "--epochs", 2, "--out", run, "--json")
    first, before = train(capsys, *flags), contents(run)
    assert "holds a run" in refusal(capsys, *flags)
    assert "the model is not the run's" in refusal(capsys, *flags, "--resume", "--no-gate")
    assert "NaN" in refusal(capsys, *flags, "--overwrite", "--lr", 1e30)
    assert train(capsys, *flags, "--resume") == first and contents(run) == before
    assert predict(run, *graph, "--out", graph[2]) == 1 and graph[2].read_text().startswith(
        "id,size"
    )
    (run.parent / "other.csv").write_text("id,label,p_value\n")
    assert predict(run, *graph, "--out", run.parent / "other.csv") == 1
    train(capsys, *flags, "--overwrite", "--seed", 1)
    assert contents(run)[run_folder.WEIGHTS] != before[run_folder.WEIGHTS]


class Killed(BaseException):
    """Nothing handles it, so nothing more is written."""


@pytest.mark.parametrize(("stop", "step"), [(Killed, 26), (Killed, 47), (KeyboardInterrupt, 13)])
def test_resuming_ends_as_an_unbroken_run(files, capsys, monkeypatch, stop, step):
    graph, run = files
    flags = (*graph, *SMALL, "--epochs", 40, "--seeds", 2, "--option", "stalk_dropout=0.2")
    flags += ("--metric", "roc_auc", "--class-weights", "--device", "cpu")
    unbroken = train(capsys, *flags, "--out", run.parent / "unbroken")

    steps, real = iter(range(1, 1000)), Nodes.evaluate

    def evaluate(*given):
        if next(steps) == step:
            raise stop
        return real(*given)

    with monkeypatch.context() as patch:
        patch.setattr(Nodes, "evaluate", evaluate)
        patch.setattr(experiment, "CHECKPOINT_SECONDS", 0 if stop is Killed else 1e9)
        command = ["train", *map(str, flags), "--out", str(run)]
        if stop is Killed:
            with pytest.raises(Killed):
                main(command)
        else:
            assert main(command) == 130
            first_epoch = stored_files.read_tensors(run / run_folder.CHECKPOINT)[0][
                "best/lin_out.bias"
            ]
            assert not torch.equal(dnsd.load_model(run).model.lin_out.bias, first_epoch)
    capsys.readouterr()

    resumed = train(capsys, *flags, "--out", run, "--resume")
    for result in (unbroken, resumed):
        for part in (result, *result["runs"]):
            del part["seconds"]
    assert resumed == unbroken
    assert (
        contents(run)[run_folder.WEIGHTS] == contents(run.parent / "unbroken")[run_folder.WEIGHTS]
    )


def test_mean_and_spread_over_splits(files, capsys):
    result = train(capsys, *files[0], *SMALL, "--epochs", 1, "--split", "all", "--metric", "loss")
    scores = [run["test_roc_auc"] for run in result["runs"]]
    assert [run["split"] for run in result["runs"]] == list(range(10))
    assert result["test_roc_auc"] == statistics.mean(scores)
    assert result["test_roc_auc_std"] == statistics.stdev(scores) > 0


def test_damaged_runs(files, capsys):
    graph, run = files
    train(capsys, *graph, *SMALL, "--epochs", 1, "--out", run)
    stored = json.loads((run / run_folder.RUN).read_text())
    for change, message in (({"format": 4}, "upgrade dnsd"), ({"inputs": 10**12}, "was edited")):
        (run / run_folder.RUN).write_text(json.dumps(stored | change))
        with pytest.raises(ValueError, match=message):
            dnsd.load_model(run)
    (run / run_folder.RUN).write_text(json.dumps(stored))
    (run / run_folder.WEIGHTS).write_bytes(contents(run)[run_folder.WEIGHTS][:-5])
    with pytest.raises(ValueError, match=r"weights\.safetensors: is damaged"):
        dnsd.load_model(run)


def test_a_run_of_format_1_still_predicts():
    stored = ROOT / "tests" / "stored" / "format1"
    found = dnsd.load_model(stored).predict(stored / "edges.csv", nodes=stored / "nodes.csv")
    _, *rows = csv.reader((stored / "predictions.csv").read_text().splitlines())
    assert list(zip(found.ids, found.labels, strict=True)) == [tuple(row[:2]) for row in rows]
    expected = torch.tensor([[float(value) for value in row[2:]] for row in rows])
    torch.testing.assert_close(found.probabilities, expected)
