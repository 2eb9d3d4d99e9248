"""A run's metrics, which `dnsd train --json` prints, from the record of each of its trials."""

import math
import statistics
import warnings

import torch

from .._json import JsonObject
from .._tasks.metrics import WORDS, is_score
from .._tasks.table import DEFAULT_TASK
from .._tasks.task import Task
from .recipe import Recipe

# What the metrics repeat from the record that is best on validation, if it has them.
_OF_THE_BEST = ("preset", "findings", "leaderboard")
_OF_THE_MACHINE = ("device", "threads", "ranks")


def validation_score(record: JsonObject) -> float:
    """Higher is better. A trial that failed, or had no epoch, is the worst."""
    return -math.inf if record["validation"] is None else float(record["validation"])


def best_of(records: list[JsonObject]) -> JsonObject:
    """The first of those that are best on validation."""
    return max(records, key=validation_score)


def metrics_of(records: list[JsonObject], recipe: Recipe, task: Task) -> JsonObject:
    """The mean scores, and the rest as in the best trial. `recipe` is the run's first."""
    best = best_of(records)
    metrics: JsonObject = {"model": best.get("model", recipe.plan.title)}
    if recipe.task not in (None, DEFAULT_TASK):
        metrics["task"] = recipe.task
    metrics |= _mean_scores(records)
    metrics |= {
        "backend": best["backend"],
        "device": str(task.device),
        "threads": torch.get_num_threads(),
        "ranks": task.ranks.count,
    }
    if "captured" in best:
        metrics["captured"] = best["captured"]
    metrics |= _work(records) | task.size()
    if "leaderboard" in best:
        metrics["metric"] = recipe.metric
    return metrics | {name: best[name] for name in _OF_THE_BEST if name in best} | {"runs": records}


def follows_from_its_runs(metrics: JsonObject, recipe: Recipe, task: Task) -> bool:
    """Whether stored metrics are the summary of the records that they hold."""
    expected = metrics_of(metrics["runs"], recipe, task)
    return all(metrics[name] == expected[name] for name in expected if name not in _OF_THE_MACHINE)


def _mean_scores(records: list[JsonObject]) -> JsonObject:
    means: JsonObject = {}
    for name in filter(is_score, records[0]):
        values = [record[name] for record in records if record[name] is not None]
        means[name] = statistics.mean(values) if values else None
        means[f"{name}_std"] = statistics.stdev(values) if len(values) > 1 else None
    return means


def _work(records: list[JsonObject]) -> JsonObject:
    best = best_of(records)
    seconds = sum(record["seconds"] for record in records)
    return {"epochs": best["epochs"], "best_epoch": best["best_epoch"], "seconds": seconds}


def warn_without_validation(task: Task) -> None:
    """For a run that chooses among models."""
    if not task.has_validation:
        warnings.warn(
            "the split has no validation part, so models are chosen by their training score, "
            "which favours one that overfits; set some of the training rows aside as val",
            stacklevel=1,
        )


def warn_if_trivial(metrics: JsonObject, task: Task, advice: str) -> None:
    """Warns if most trials did not beat the trivial guess. `advice` says what else to train."""
    verdicts = [record.get("beats_guess") for record in metrics["runs"]]
    if verdicts.count(False) <= verdicts.count(True):
        return
    metric = task.reported_metric
    tries = [advice, "check that the labels and the features are the right columns"]
    if metric == "accuracy":
        tries.insert(0, "if a class is rare, try --metric roc_auc")
    problem = f"the test {WORDS[metric]} is no better than a trivial guess's, within its noise"
    warnings.warn(f"{problem}; {'; '.join(tries)}", stacklevel=1)
