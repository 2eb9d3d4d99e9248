"""The leaderboard of a run that tried several recipes, as text."""

import itertools

from .._json import JsonObject
from .._tasks.metrics import ERRORS, WORDS, score_text
from .._tasks.table import kind_of_task

_FINDINGS = {
    "graph": {
        "better": "the graph helped: the best model that uses it beat the MLP",
        "level": "the graph did not clearly help: the MLP is level with the rest, within noise",
        "worse": "the graph did not help: the MLP beat the best model that uses it",
        None: "whether the graph helps is open: the MLP or its rivals did not finish",
    },
    "sheaf": {
        "better": "a learned sheaf beat the plain GCN",
        "level": "a learned sheaf and the plain GCN are level, within noise",
        "worse": "the plain GCN beat every learned sheaf",
        None: "whether a sheaf beats a plain GCN is open: one of them did not finish",
    },
}


def leaderboard_text(metrics: JsonObject) -> str:
    """A line for each preset's best run, best first, and what a time budget has found out."""
    metric = metrics["metric"]
    tested = kind_of_task(metrics.get("task")).objective.reported_metric(metric)
    by_preset: dict[str, list[JsonObject]] = {}
    for row in metrics["leaderboard"]:
        by_preset.setdefault(row["preset"], []).append(row)

    header = ["preset", "model", "runs", f"validation {WORDS.get(metric, metric)}"]
    table = [[*header, f"test {WORDS[tested]}", "share", ""]]
    for preset, rows in by_preset.items():
        best, share = rows[0], sum(row.get("share", 0) for row in rows)
        validation = best["validation"]
        if validation is not None and metric in ERRORS:
            validation = -validation
        scores = _figure(validation, metric), _figure(best.get(f"test_{tested}"), tested)
        note = best.get("stopped") or ""
        table.append([preset, best["model"], str(len(rows)), *scores, _percent(share), note])
    if not any("share" in row for row in metrics["leaderboard"]):
        shown = [title not in ("runs", "share") for title in table[0]]  # they are an ensemble's
        table = [list(itertools.compress(line, shown)) for line in table]

    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    lines = ["  ".join(map(str.ljust, line, widths)).rstrip() for line in table]
    if len(metrics["runs"]) > 1:
        lines.insert(0, "in the trial that is best on validation:")
    lines += [f"{name} is left out: {why}" for name, why in metrics.get("left_out", {}).items()]
    findings = metrics.get("findings", {})
    return "\n".join([*lines, *(_FINDINGS[name][found] for name, found in findings.items())])


def _figure(score: float | None, metric: str) -> str:
    return "" if score is None else score_text(score, metric)


def _percent(share: float) -> str:
    return f"{share:.0%}" if share else ""
