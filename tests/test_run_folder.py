"""A run folder is one run's, whole, or is refused in a line."""

import json
import shutil
from pathlib import Path

import pytest

import dnsd
from dnsd._cli.main import main
from dnsd._tasks.nodes import Nodes
from dnsd._training import experiment, run_folder

from .support import ROOT
from .sweeps import InProcess, sweep, table, write_sweep
from .test_cli import refusal, train, write_graph
from .test_runs import SMALL, Killed, contents


@pytest.fixture
def flags(tmp_path, capsys):
    """Of a finished run, which is in `run`."""
    flags = (write_graph(tmp_path / "g.npz"), *SMALL, "--epochs", 3, "--out", tmp_path / "run")
    train(capsys, *flags)
    return (*flags, "--json")


def test_damaged_weights_and_another_runs(flags, tmp_path, capsys):
    weights = tmp_path / "run" / run_folder.WEIGHTS
    whole = weights.read_bytes()
    train(capsys, *flags, "--no-odd", "--out", tmp_path / "other")
    damaged = (
        whole[:-8] + bytes([1] * 8),
        whole[:100],
        contents(tmp_path / "other")[run_folder.WEIGHTS],
    )
    for content, cause in zip(damaged, ("digest", "is damaged", "another run's"), strict=True):
        weights.write_bytes(content)
        with pytest.raises(ValueError, match=f"weights.safetensors: .*{cause}"):
            dnsd.load_model(tmp_path / "run")
        assert cause in refusal(capsys, *flags, "--resume")


def test_edited_files(flags, tmp_path, capsys):
    metrics = tmp_path / "run" / run_folder.METRICS
    metrics.write_text(metrics.read_text().replace('"nodes"', '"knots"'))
    assert "metrics.json: is damaged" in refusal(capsys, *flags, "--resume")
    old = Path(shutil.copytree(ROOT / "tests" / "stored" / "format1", tmp_path / "old"))
    text = (old / run_folder.RUN).read_text()
    for key in ("model", "classes", "encoding", "columns", "mean", "decimal", "extra", "source"):
        (old / run_folder.RUN).write_text(text.replace(f'"{key}"', '"other"'))
        with pytest.raises(ValueError, match=r"run\.json: is damaged"):
            dnsd.load_model(old).predict(old / "edges.csv", nodes=old / "nodes.csv")


def test_one_writer_at_a_time(flags, tmp_path, capsys):
    with run_folder.locked(tmp_path / "run"):
        assert "is being written by another command" in refusal(capsys, *flags, "--overwrite")
        with pytest.raises(FileExistsError, match="another command"):
            dnsd.load_model(tmp_path / "run").save(tmp_path / "run", overwrite=True)


def test_overwriting_leaves_one_whole_run_wherever_it_stops(flags, tmp_path, capsys, monkeypatch):
    def state(place):
        model = dnsd.load_model(place)
        return model.metrics["runs"][0]["seed"], model.model.lin_out.bias.tolist()

    run, command = tmp_path / "run", ["train", *map(str, flags), "--seed", "7"]
    train(capsys, *flags, "--seed", 7, "--out", tmp_path / "new")
    old, new, seen = state(run), state(tmp_path / "new"), []
    shutil.copytree(run, tmp_path / "old")
    for last in range(100):
        shutil.rmtree(run)
        shutil.copytree(tmp_path / "old", run)
        moves = iter(range(100))

        def move(real, moves=moves, last=last):
            def stopping(*given):
                if next(moves) == last:
                    raise OSError(28, "No space left on device")
                return real(*given)

            return stopping

        with monkeypatch.context() as patch:
            for name in ("replace", "rename"):
                patch.setattr(Path, name, move(getattr(Path, name)))
            status = main([*command, "--overwrite"])
        seen.append(state(run))
        if status == 0:
            break
        if last > 0:  # the new run had begun, so it can go on
            assert main([*command, "--resume"]) == 0 and state(run) == new
    switch = seen.index(new)
    assert 3 < switch < len(seen) - 1 and seen == [old] * switch + [new] * (len(seen) - switch)
    assert {path.name for path in run.iterdir()} <= {*run_folder.FILES, run_folder.LOCK}


def test_a_released_run_keeps_its_encoding(tmp_path, capsys, monkeypatch):
    """Release 1 took dates, money and row numbers for what they are not."""
    rows = (f"{k},n{k},0{k % 2 + 1}/03/2024,${k % 3},{k % 2 / 2}" for k in range(12))
    (tmp_path / "nodes.csv").write_text("\n".join([",id,day,cost,label", *rows]))
    (tmp_path / "edges.csv").write_text("n0,n1\nn1,n2\n")
    stored, run = ROOT / "tests" / "stored" / "dates1", tmp_path / "run"
    shutil.copytree(stored, run)
    found = dnsd.load_model(run).predict(tmp_path / "edges.csv", nodes=tmp_path / "nodes.csv")
    expected = json.loads((stored / "predictions.json").read_text())
    assert found.probabilities.flatten().tolist() == pytest.approx(expected, abs=1e-5)
    given = (tmp_path / "edges.csv", "--nodes", tmp_path / "nodes.csv", *SMALL, "--epochs", 2)
    assert train(capsys, *given, "--out", run, "--resume")["epochs"] == 2
    assert "not the run's" in refusal(capsys, *given, "--out", run, "--resume", "--ignore", "day")


def test_a_cut_checkpoint_is_refused(flags, tmp_path, capsys, monkeypatch):
    calls, real = iter(range(9)), Nodes.evaluate
    monkeypatch.setattr(experiment, "CHECKPOINT_SECONDS", 0)
    monkeypatch.setattr(Nodes, "evaluate", lambda *g: real(*g) if next(calls) < 1 else kill())
    given = [*flags, "--out", tmp_path / "cut"]
    with pytest.raises(Killed):
        main(["train", *map(str, given)])
    path = tmp_path / "cut" / run_folder.CHECKPOINT
    path.write_bytes(path.read_bytes()[:-4] + b"1234")
    assert "checkpoint.safetensors: is damaged" in refusal(capsys, *given, "--resume")


def kill():
    raise Killed


def test_a_name_stays_text_in_a_report(tmp_path, monkeypatch, threads):
    InProcess(monkeypatch)
    graph = {"path": "noisy.npz", "name": "=1+1 | \\input{x} *a*\n<b>"}
    config = write_sweep(tmp_path, json.dumps({"graphs": [graph], "layers": 1, "epochs": 1}))
    assert sweep(config, out := tmp_path / "out") == 0
    for name in ("report", "depths", "runs"):
        assert table(out / f"{name}.csv")[0]["graph"] == f"'{graph['name']}"
    assert r"| =1+1 \| \\input{x} \*a\* \<b\> |" in (out / "report.md").read_text()
    assert r"=1+1 $|$ \textbackslash input\{x\} *a* $<$b$>$ &" in (out / "report.tex").read_text()
