"""What `dnsd train` prints of a run's metrics."""

from .._json import JsonObject
from .._tasks.metrics import RECOMMENDING, WORDS, is_score, score_text

# The words for a score, by the start of its key.
_WHOSE = {
    "majority": "majority class",
    "baseline": "a trivial guess's {}",
    "popular": "the most popular's {}",
    "test": "test {}",
}


def summary(metrics: JsonObject) -> str:
    """Three lines: what was trained and where, for how long, and its scores."""
    size = f"{metrics['nodes']:,} nodes and {metrics['edges']:,} stored edges"
    if "graphs" in metrics:
        size = f"{metrics['graphs']:,} graphs, {size}"
    place = f"{metrics['backend']} back end on {metrics['device']}"
    if metrics.get("ranks", 1) > 1:
        place += f", {metrics['ranks']} ranks"
    means = [
        key for key in metrics if is_score(key) and "/" not in key and metrics[key] is not None
    ]
    scores = ", ".join(_score(metrics, key) for key in means) or "no test part"
    return f"{metrics['model']} on {size}, {place}\n{_work(metrics)}\n{scores}"


def _work(metrics: JsonObject) -> str:
    """What ran and for how long, and which preset won if it had the choice."""
    rows, trials = metrics.get("leaderboard", []), len(metrics["runs"])
    epochs = metrics["epochs"]
    work = f"{epochs} epoch{'s' * (epochs != 1)} (best: {metrics['best_epoch']})"
    if members := sum(row.get("share", 0) > 0 for row in rows):
        work = f"an average of {members} of {len(rows)} runs"
        if trials > 1:
            work = f"{trials} splits, the best with {work},"
    elif trials > 1:
        work = f"{trials} runs"
    work += f" in {metrics['seconds']:.1f} s"
    if "preset" not in metrics:
        return work
    flags = f"--preset {metrics['preset']}"
    if "minutes" in metrics:  # a budget has one metric for all presets, and picks their seeds
        flags += f" --metric {metrics['metric']} --seed {rows[0]['seed']}"
    return f"{work}; the best single recipe is {flags}"


def _score(metrics: JsonObject, key: str) -> str:
    """A score in words, with its standard deviation if it has one."""
    whose, name = key.split("_", 1)
    values = metrics[key], metrics[f"{key}_std"]
    figures = " ± ".join(score_text(value, name) for value in values if value is not None)
    if whose == "baseline" and name in RECOMMENDING:
        whose = "popular"
    return f"{_WHOSE[whose].format(WORDS.get(name, name))} {figures}"
