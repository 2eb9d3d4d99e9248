"""A sweep's tables, as Markdown, CSV and LaTeX."""

import json
from pathlib import Path

from .._json import JsonObject
from .._nn.model_code import is_reference
from .._tasks.metrics import WORDS, is_score
from .._tasks.table import kind_of_task
from .._training.settings import Settings
from .._training.stored_files import write_text
from . import plots
from .store import Store
from .summary import Cell, Run, best_depth, cells_by_depth
from .writers import csv, escaped, latex, markdown

_HEADER = ("graph", "model", "score", "layers", "runs", "validation", "test", "paper (layers)")
_OUTCOME = (
    *("status", "validation", "test_accuracy", "test_roc_auc", "epochs", "best_epoch"),
    *("seconds", "cpu_seconds", "backend", "device", "threads", "error"),
)


def write(store: Store, out: Path | None = None) -> str:
    """Writes every file of the report, and returns the Markdown."""
    runs = [Run(job, store.outcome(job)) for job in store.requests().jobs]
    out = out or store.place
    out.mkdir(parents=True, exist_ok=True)
    by_depth = cells_by_depth(runs)
    all_cells = [cell for cells in by_depth for cell in cells]
    best = [best_depth(cells) for cells in by_depth]
    rows = [_row(cell) for cell in best]
    texts = {
        "report.md": markdown(_HEADER, rows) + _notes(runs, best),
        "report.tex": latex(_HEADER, rows, "lllrrrrr"),
        "report.csv": csv([_record(cell) for cell in best]),
        "depths.csv": csv([_record(cell) for cell in all_cells]),
        "runs.csv": csv([_record_of_run(run) for cell in all_cells for run in cell.runs]),
    }
    for name, text in texts.items():
        write_text(out / name, text)
    plots.against_depth(out / "depth.png", by_depth)
    plots.against_level(out / "level.png", best)
    return texts["report.md"]


def spread(mean: float | None, std: float | None, score: str = "accuracy") -> str:
    """A mean and its standard deviation as text, with the digits that suit the score."""
    style = {"accuracy": ".1f", "roc_auc": ".2f"}.get(score, ".4g")
    return " ± ".join(format(value, style) for value in (mean, std) if value is not None)


def _row(cell: Cell) -> list[str]:
    """A cell as a row under `_HEADER`."""
    figure = cell.figure
    return [
        cell.graph,
        cell.variant,
        WORDS[cell.score],
        "" if is_reference(cell.settings["model"]) else str(cell.depth),
        cell.run_count(),
        spread(cell.validation(), None, cell.settings["metric"]),
        spread(*cell.test(), cell.score),
        "" if figure is None else f"{spread(figure.mean, figure.std)} ({figure.depth})",
    ]


def _notes(runs: list[Run], best: list[Cell]) -> str:
    """The lines below the Markdown table."""
    ended = [(job, outcome) for job, outcome in runs if outcome is not None]
    done = [outcome for _, outcome in ended if outcome["status"] == "done"]
    minutes = sum(outcome["cpu_seconds"] or 0 for outcome in done) / 60
    backends = sorted({f"{o.get('backend')} on {o.get('device')}" for o in done})
    lines = [
        "",
        "Mean ± standard deviation over seeds and splits; accuracy and ROC AUC in percent. Where "
        "several depths were run, the row is of the best on validation, where errors have a minus.",
        f"{len(done):,} of {len(runs):,} runs are done, in {minutes:,.1f} CPU minutes"
        + (f" ({', '.join(backends)})." if backends else "."),
    ]
    if not_replayed := sum(outcome.get("captured") is False for outcome in done):
        lines.append(f"{not_replayed:,} of them were not replayed from a GPU graph.")
    if any(cell.figure for cell in best):
        lines.append("The paper is Bourgerie, Girdzijauskas and Fodor (2026), with its protocol.")
    failed = [escaped(f"- {job}: {o['error']}") for job, o in ended if o["status"] == "failed"]
    if failed:
        more = ["- and more: see runs.csv"] if len(failed) > 20 else []
        lines += ["", f"{len(failed):,} failed:", "", *failed[:20], *more]
    return "\n".join(lines) + "\n"


def _record(cell: Cell) -> JsonObject:
    """A cell as a row of a CSV."""
    mean, std = cell.test()
    figure = cell.figure
    return {
        "graph": cell.graph,
        "model": cell.variant,
        "score": cell.score,
        "layers": None if is_reference(cell.settings["model"]) else cell.depth,
        "runs": cell.done,
        "planned": len(cell.trials),
        "validation": cell.validation(),
        "mean": mean,
        "std": std,
        **{f"paper_{n}": figure and getattr(figure, n) for n in ("mean", "std", "depth")},
    }


def _record_of_run(run: Run) -> JsonObject:
    """A run as a row of `runs.csv`."""
    job = run.job
    outcome = run.outcome or {"status": "waiting"}
    settings = job.settings | {"options": json.dumps(job.settings["options"])}
    settings |= dict.fromkeys(_unused_sizes(settings))
    results = {name: outcome.get(name) for name in (*_OUTCOME, *filter(is_score, outcome))}
    return {"graph": job.graph, **settings, "seed": job.seed, "split": job.split, **results}


def _unused_sizes(settings: Settings) -> list[str]:
    """Those that a run of a user's class stores, although the class does not get them."""
    if not is_reference(settings["model"]):
        return []
    # For whole graphs and links, a user's class is asked for states that are `hidden` wide.
    gives_states = "pool" in settings or kind_of_task(settings.get("task")).label_form is None
    return ["stalks", "layers"] if gives_states else ["hidden", "stalks", "layers"]
