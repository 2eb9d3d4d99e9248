"""Sweeps: their configs, what they store and repeat, and their reports."""

import json
import os
import shutil
import signal
import statistics
import sys
from pathlib import Path

import pytest

from dnsd._cli.main import main
from dnsd._data.synthetic import Communities
from dnsd._sweep import job as job_module, published
from dnsd._sweep.config import read_config
from dnsd._sweep.driver import Graphs, Narrowing, plan_jobs
from dnsd._sweep.store import Store

from .support import ROOT, children, started, wait_for
from .sweeps import CONFIG, InProcess, stored, sweep, table, unpadded, write_sweep
from .test_cli import train


@pytest.fixture
def engine(monkeypatch, threads):
    return InProcess(monkeypatch)


def jobs_of(config, **only):
    return plan_jobs(read_config(str(config)), Narrowing(**only), Graphs())


def test_a_run_is_dnsd_trains(engine, tmp_path, capsys):
    assert sweep(write_sweep(tmp_path), tmp_path / "out") == 0
    assert "| noisy | dnsd_diag adj+odd+gate | accuracy |" in unpadded(capsys.readouterr().out)
    runs = table(tmp_path / "out" / "runs.csv")
    assert len(runs) == len(engine.made) == 8
    for run in runs[::3]:
        flags = [
            f"--{name}={run[name]}" for name in ("model", "layers", "seed", "hidden", "stalks")
        ]
        (alone,) = train(capsys, tmp_path / "noisy.npz", *flags, "--epochs", 4)["runs"]
        for name in ("validation", "test_accuracy", "test_roc_auc"):
            assert float(run[name]) == pytest.approx(alone[name], abs=1e-5)
    assert (tmp_path / "out" / "depth.png").read_bytes().startswith(b"\x89PNG")


def test_only_what_changed_runs_again(engine, tmp_path):
    config, out = write_sweep(tmp_path), tmp_path / "out"

    def made(*flags):
        engine.made.clear()
        assert sweep(config, out, *flags) == 0
        return len(engine.made), len(table(out / "runs.csv"))

    assert made("--models", "mlp", "--layers", 1) == (2, 2)
    assert made("--seeds", 43) == (3, 5)  # the parts of one config add up
    assert made() == (3, 8)
    first = stored(out)
    assert made() == (0, 8)
    write_sweep(tmp_path, CONFIG.replace("[1, 2]", "[2, 3]").replace("5e-4", "0.0005"))
    assert made() == (4, 8)
    assert made("--set", "lr=0.1", "--models", "mlp") == (4, 4)
    write_sweep(tmp_path, seed=1)  # other data under the same name
    assert made() == (8, 8)
    write_sweep(tmp_path, seed=2)
    assert made("--layers", 1) == (4, 4)
    assert stored(out).items() >= first.items()


def test_failures_are_recorded_and_the_rest_go_on(engine, tmp_path, capsys):
    text = CONFIG.replace("noisy.npz", "[missing.npz, noisy.npz]") + "lr: [0.01, 1e38]\n"
    config, out = write_sweep(tmp_path, text), tmp_path / "out"
    assert sweep(config, out) == 1
    report, error = capsys.readouterr()
    assert "missing cannot be read" in error and "24 of the runs failed" in error
    assert "| noisy | mlp lr=0.01 | accuracy |" in unpadded(report) and "| 0 of 2 " in report
    assert all(run["error"] for run in table(out / "runs.csv") if run["status"] == "failed")
    engine.made.clear()
    assert sweep(config, out) == 1 and not engine.made
    assert sweep(config, out, "--retry-failed") == 1 and len(engine.made) == 8


def test_parts_of_a_sweep_do_not_spoil_each_other(engine, tmp_path, capsys):
    config, out = write_sweep(tmp_path, CONFIG + "options: {node_mlp: [0, 3]}"), tmp_path / "out"
    sweep(config, out, "--models", "mlp", "--layers", 1)
    sweep(config, out, "--models", "mlp", "--seeds", 42)
    rows = [(row["model"], row["runs"], row["planned"]) for row in table(out / "depths.csv")]
    assert rows == [("mlp", "2", "2"), ("mlp", "1", "2")]
    assert table(out / "report.csv")[0]["layers"] == "1"
    (tmp_path / "noisy.npz").unlink()
    assert sweep(config, out) == 1 and len(table(out / "runs.csv")) == 3
    sweep(write_sweep(tmp_path), out, "--models", "dnsd_diag")
    assert "the report leaves out 3 stored runs" in capsys.readouterr().err


def test_a_damaged_result_runs_again_but_a_newer_one_is_kept(engine, tmp_path, capsys):
    config, out = write_sweep(tmp_path), tmp_path / "out"
    sweep(config, out, "--models", "mlp")
    first, second, *_ = out.glob("runs/*.json")
    first.write_bytes(second.read_bytes())
    second.write_text("{")
    assert sweep(config, out, "--models", "mlp") == 0 and len(engine.made) == 6
    assert "it holds another run" in capsys.readouterr().err
    second.write_text('{"format": 2}')
    assert sweep(config, out) == 1 and "upgrade dnsd" in capsys.readouterr().err
    assert second.read_text() == '{"format": 2}'


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")
def test_killed_workers_and_a_killed_sweep(engine, tmp_path):
    config = write_sweep(
        tmp_path, CONFIG.replace("epochs: 4", "epochs: 60").replace("s: 2\n", "s: 3\n")
    )
    out, flags = tmp_path / "out", ["--workers", 2, "--device", "cpu"]
    with started("-m", "dnsd", "sweep", config, "--out", out, *flags) as process:
        wait_for(lambda: stored(out), process)
        workers = [p for p in children(process.pid) if b"spawn_main" in command_of(p)]
        os.kill(workers[0], signal.SIGKILL)
        wait_for(lambda: any(b"signal 9" in text for text in stored(out).values()), process)
        workers = children(process.pid)
        process.kill()
        wait_for(lambda: not any(map(command_of, workers)), seconds=60)
        assert " runs [" not in process.communicate()[1]  # no bar goes to a pipe
    before = {name: text for name, text in stored(out).items() if b"signal 9" not in text}
    assert sweep(config, out, "--retry-failed") == 0
    assert 0 < len(engine.made) == 12 - len(before) and stored(out).items() >= before.items()
    assert sweep(config, tmp_path / "whole") == 0
    assert table(out / "depths.csv") == table(tmp_path / "whole" / "depths.csv")


def command_of(pid):
    try:
        return Path(f"/proc/{pid}/cmdline").read_bytes()
    except OSError:
        return b""


def test_depth_is_chosen_on_validation_with_every_seed(tmp_path, capsys):
    (tmp_path / "c.yaml").write_text("graphs: [G4, G5]\nlayers: [2, 4, 8]\nseeds: 3")
    store, jobs = Store(tmp_path), jobs_of(tmp_path / "c.yaml")
    store.request("", jobs)
    tests = [0.5, 0.6, 0.8]
    for job in jobs:
        depth, test = job.settings["layers"], tests[job.seed - 42]
        validation, test = {2: (0.6, 0.99), 4: (0.7, test), 8: (0.9, 0.9)}[depth]
        outcome = {"status": "done", "validation": validation, "test_accuracy": test}
        outcome |= {"test_roc_auc": None, "epochs": 1, "seconds": 1, "cpu_seconds": 60}
        failed = {"status": "failed", "error": "no memory"}
        store.keep(job, failed if (depth, job.seed) == (8, 43) else outcome)
    assert main(["report", str(tmp_path), "--out", str(tmp_path / "report")]) == 0
    text = capsys.readouterr().out
    assert (
        "| G5 | dnsd_diag adj+odd+gate | accuracy | 4 | 3 | 70.0 | 63.3 ± 15.3 | 83.9 ± 2.9 (12) |"
        in unpadded(text)
    )
    assert "16 of 18 runs are done, in 16.0 CPU minutes" in text and "]: no memory" in text
    row = table(tmp_path / "report" / "report.csv")[1]
    assert float(row["std"]) == pytest.approx(100 * statistics.stdev(tests), 1e-5)
    latex = (tmp_path / "report" / "report.tex").read_text()
    assert r"G5 & dnsd\_diag adj+odd+gate & accuracy & 4 & 3 & 70.0 & 63.3 $\pm$ 15.3 &" in latex
    assert (tmp_path / "report" / "level.png").exists()


def test_the_built_in_grids_are_the_papers():
    jobs = jobs_of("paper-synthetic")
    assert len(jobs) == 11 * 15 * 5 * 5
    assert all(published.figure(job.graph, job.settings) for job in jobs)
    best = jobs_of("paper-synthetic", graphs=["g5"], flags=["gate+adj+odd"], published_depth=True)
    depths = {job.settings["model"]: job.settings["layers"] for job in best}
    assert len(best) == 35 and (depths["dnsd_diag"], depths["nsd_diag"]) == (12, 16)
    assert {(job.settings["hidden"], job.settings["stalks"]) for job in best} == {(18, 3)}
    assert len(jobs_of("paper-depth", models=["nsd_diag"])) == 50
    real = read_config("paper-real").grids
    assert sum(grid.size() for grid in real if grid.settings["model"] == "dnsd_diag") == 9 * 75
    assert all(published.figure(g.graph.name, {"model": "mlp", "flags": "none"}) for g in real)


def test_parts_and_entries_override(tmp_path):
    (tmp_path / "edges.csv").write_text("a,b\nb,c\n")
    (tmp_path / "nodes.csv").write_text("id,kind,size\na,x,1\nb,y,2\nc,x,3\n")
    text = """
    lr: 0.5
    options: {stalk_dropout: 0.1}
    parts:
      - graphs: [{path: edges.csv, name: mine, nodes: nodes.csv, label: kind, splits: all}]
        models: [{model: dnsd_full, flags: none, options: {node_mlp: [0, 4]}}]
      - {graphs: G2-sbm, lr: [1, 2], seeds: [7]}
    """
    jobs = jobs_of(write_sweep(tmp_path, text))
    assert [job.graph for job in jobs] == ["mine"] * 20 + ["G2-sbm"] * 2
    assert jobs[19].settings["options"] == {"node_mlp": 4, "stalk_dropout": 0.1}
    assert (jobs[19].split, jobs[19].settings["flags"], jobs[19].settings["lr"]) == (9, "none", 0.5)
    assert (jobs[21].seed, jobs[21].settings["lr"], jobs[21].data) == (
        7,
        2,
        "communities/2/between/sbm",
    )
    assert Communities.named("g10-within").name == "G10-within" and not Communities.named("G11")


BOMB = "a: &a [1,1,1,1,1,1,1,1,1,1]\n" + "".join(f"k{k}: *a\n" for k in range(9))


@pytest.mark.parametrize(
    ("text", "flags", "message"),
    [
        ("", "", "must hold settings"),
        ("graphs: [G5", "", "is not YAML"),
        ("graphs: !!python/object/apply:os.getcwd []", "", "is not YAML"),
        ("graphs: G5\nlr: 1\nlr: 2", "", "line 3 repeats 'lr'"),
        ("graphs: G5\nlayer: 2", "", "Did you mean 'layers'"),
        ("layers: 2", "", "names no `graphs`"),
        ("graphs: G5\nlayers: []", "", "layers is an empty list"),
        ("graphs: G5\nlayers: [[2]]", "", "layers cannot hold a list"),
        ("graphs: G5\nlayers: 2.5", "", "layers must be a whole number"),
        ("graphs: G5\nlr: fast", "", "lr must be a number"),
        ("graphs: G5\nlr: .nan", "", "lr must be finite"),
        ("graphs: G5\nflags: adj+od", "", "Did you mean 'odd'"),
        ("graphs: G5\nhidden: [18, 20]", "", "must be divisible"),
        ("graphs: G5\noptions: {droput: 0.1}", "", "Did you mean 'dropout'"),
        ("graphs: G5\noptions: {1: 2, dropout: 0}", "", "options must be lines"),
        ("graphs: G5\nsplits: [3]", "", "no split 3: it has 1; to repeat its runs, give its"),
        ("graphs: G5\nseeds: 10000000000", "", "more than 1,000,000 runs"),
        ("graphs: G5\noptions:\n " + BOMB.replace("\n", "\n "), "", "more than 1,000,000 runs"),
        ("graphs: [a/g.npz, b/g.npz]", "", "two graphs are called g"),
        ("graphs: G5", "--graphs G6", "each of --graphs must be one of 'G5'"),
        ("graphs: G5", "--seeds 1", "it has no 1"),
        ("graphs: G5", "--layers 3", "none of the runs"),
        ("graphs: G5", "--set epoch=3", "Did you mean 'epochs'"),
        ("graphs: G5", "--workers 0", "--workers must be at least 1"),
        ("graphs: G5", "--backend hip --device cpu", "the hip back end cannot run"),
    ],
)
def test_mistakes_are_named_before_anything_runs(text, flags, message, tmp_path, capsys):
    assert sweep(write_sweep(tmp_path, text), tmp_path / "out", *flags.split()) == 1
    error = capsys.readouterr().err
    assert message in error and error.count("\n") == 1 and not (tmp_path / "out").exists()


def test_format_1_opens_and_is_not_run_again(engine, tmp_path):
    shutil.copytree(ROOT / "tests" / "stored" / "sweep1", tmp_path, dirs_exist_ok=True)
    assert main(["report", str(tmp_path)]) == 0
    assert table(tmp_path / "report.csv") == table(tmp_path / "expected.csv")
    assert sweep(tmp_path / "sweep.yaml", tmp_path) == 0 and not engine.made
    assert len(json.loads((tmp_path / "sweep.json").read_text())["runs"]) == 2


@pytest.mark.parametrize(("flags", "asked"), [((), True), (("--no-capture",), False)])
def test_the_report_counts_runs_that_were_not_replayed(engine, tmp_path, monkeypatch, flags, asked):
    run_trial = job_module.run_trial

    def as_on_a_gpu(*arguments, capture, **others):
        trial = run_trial(*arguments, capture=capture, **others)
        trial.record["captured"] = capture
        return trial

    monkeypatch.setattr(job_module, "run_trial", as_on_a_gpu)
    assert sweep(write_sweep(tmp_path), tmp_path / "out", *flags) == 0
    report = (tmp_path / "out" / "report.md").read_text()
    assert ("8 of them were not replayed" in report) != asked
