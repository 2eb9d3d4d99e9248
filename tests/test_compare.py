"""`dnsd compare`."""

import statistics

import pytest

from .sweeps import InProcess, stored, sweep, table, unpadded, write_sweep

CONFIG = """
graphs: [noisy.npz, {path: noisy.npz, name: ../a|b, metric: roc_auc}]
models:
  - {model: [gcn, sage]}
  - {model: CSNN, options: {dropout: [0, 0.5]}}
hidden: 6
stalks: 2
epochs: 3
lr: {low: 1e-3, high: 0.3, log: true}
splits: all
"""


@pytest.fixture
def engine(monkeypatch, threads):
    pytest.importorskip("optuna")
    return InProcess(monkeypatch)


def compare(config, out, trials, *flags):
    return sweep(config, out, "--trials", trials, *flags, command="compare")


def test_equal_searches_choose_on_validation_alone(engine, tmp_path, capsys):
    config, out = write_sweep(tmp_path, CONFIG), tmp_path / "out"
    assert compare(config, out, 3) == 0
    assert [(job.tested, job.split) for job in engine.made] == 4 * (
        [(False, 0)] * 3 + [(True, 0), (True, 1)]
    )
    printed = capsys.readouterr().out
    assert printed == (out / "comparison.md").read_text()
    lines = unpadded(printed).splitlines()
    assert lines[0] == r"| model | noisy | ../a\|b |" and lines[2].startswith("| gcn or sage |")
    rows = [r for r in table(out / "runs.csv") if (r["graph"], r["model"]) == ("noisy", "CSNN")]
    mean = statistics.mean(100 * float(row["test_accuracy"]) for row in rows)
    assert lines[3].startswith(f"| CSNN | {mean:.2f} ± ") and lines[3].endswith(" AUC (2) |")
    assert {path.name for path in tmp_path.iterdir()} == {"noisy.npz", "sweep.yaml", "out"}


def test_the_winner_is_the_best_on_validation(engine, tmp_path):
    config = write_sweep(tmp_path, CONFIG.replace("lr: {", "metric: loss\nlr: {"))
    scores, run = [], engine.run

    def watched(jobs, sources):
        for job, outcome in run(jobs, sources):
            scores.append(outcome["validation"])
            yield job, outcome

    engine.run = watched
    assert compare(config, tmp_path / "out", 3) == 0
    assert len(set(scores[:3])) == 3 and scores[3] == max(scores[:3])


@pytest.mark.filterwarnings("ignore:the config or its data changed")
def test_it_resumes_and_goes_further(engine, tmp_path):
    config, out, unbroken = write_sweep(tmp_path, CONFIG), tmp_path / "out", tmp_path / "unbroken"
    assert compare(config, out, 1) == 0
    before, first = stored(out), (out / "comparison.md").read_text()
    assert compare(config, out, 1) == 0 and len(engine.made) == 12 and stored(out) == before
    assert compare(config, out, 2) == compare(config, unbroken, 2) == 0
    assert (out / "comparison.md").read_text() == (unbroken / "comparison.md").read_text()
    assert compare(config, out, 1) == 0 and (out / "comparison.md").read_text() == first


def test_a_cell_that_fails_leaves_the_others(engine, tmp_path, capsys):
    config = write_sweep(tmp_path, CONFIG.replace("dropout: [0, 0.5]", "gnn_default: [3, 4]"))
    assert compare(config, tmp_path / "out", 1, "--search-splits", 2) == 1
    out, error = capsys.readouterr()
    assert "| CSNN | failed | failed |" in unpadded(out) and "in 1 trial of" in out
    assert "failed in 2 of the table's cells" in error
    assert [job.split for job in engine.made if not job.tested] == [0, 1] * 2
