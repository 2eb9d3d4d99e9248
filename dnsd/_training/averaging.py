"""Chooses which trained models to average, on the validation part alone."""

from collections import Counter
from collections.abc import Sequence

from torch import Tensor

from .._json import JsonObject
from .._tasks.task import Outputs, Task, mean_of_products
from .results import best_of, validation_score

MOST_CANDIDATES = 16  # the best on validation, from which the members are drawn
DRAWS = 12
MOST_LEVEL = 8  # of the draws


def candidates(records: Sequence[JsonObject]) -> list[int]:
    """The positions of the trials that may be averaged, best first."""
    trained = [k for k, record in enumerate(records) if record["validation"] is not None]
    return sorted(trained, key=lambda k: -validation_score(records[k]))[:MOST_CANDIDATES]


def shares_of(task: Task, outputs: Sequence[Tensor]) -> dict[int, float]:
    """Each member's share, by its position among the validation `outputs`, which are best first.

    The first draws are the best and those that are level with it: a small validation part cannot
    rank them, and a greedy choice among them would fit its noise. Each further draw adds whichever
    candidate leaves the average with the lowest validation loss, even one that is in it already
    (Caruana et al., *Ensemble Selection from Libraries of Models*, 2004).
    """
    best = Outputs(outputs[0], None)
    level = [k for k, out in enumerate(outputs) if task.lead(best, Outputs(out, None)) <= 0]
    drawn = level[:MOST_LEVEL]
    so_far = task.objective.average([outputs[k] for k in drawn], [1 / len(drawn)] * len(drawn))
    for count in range(len(drawn) + 1, DRAWS + 1):
        shares = [1 - 1 / count, 1 / count]
        averages = [task.objective.average([so_far, out], shares) for out in outputs]
        losses = [float(task.validation_loss(out)) for out in averages]
        drawn.append(losses.index(min(losses)))
        so_far = averages[drawn[-1]]
    return {position: times / DRAWS for position, times in Counter(drawn).most_common()}


def averaged(
    task: Task, records: list[JsonObject], outputs: dict[int, Outputs]
) -> tuple[JsonObject, dict[int, float]]:
    """The record of the average of some trials, and each member's share by its position.

    Args:
        records: of all trials on one split.
        outputs: those of their `candidates`, by position.
    """
    positions = list(outputs)
    drawn = shares_of(task, [outputs[position].validation for position in positions])
    shares = {positions[k]: share for k, share in drawn.items()}
    members = [records[position] for position in shares]

    def average(parts: list[Tensor | None]) -> Tensor | None:
        known = [part for part in parts if part is not None]
        return task.objective.average(known, list(shares.values())) if known else None

    validation = average([outputs[position].validation for position in shares])
    test = average([outputs[position].test for position in shares])
    assert validation is not None
    of_members = [part for k in shares if (part := outputs[k].factors) is not None]
    factors = mean_of_products(of_members, list(shares.values())) if of_members else None
    backends = {name for member in members for name in member["backend"].split("+")}
    rows = [record | {"share": shares.get(k, 0.0)} for k, record in enumerate(records)]
    record = {
        "seed": records[0]["seed"],
        "split": records[0]["split"],
        **task.test_scores(Outputs(validation, test, factors)),
        "beats_guess": task.beats_guess(test),
        "validation": float(task.validation_score(validation)),
        "epochs": members[0]["epochs"],
        "best_epoch": members[0]["best_epoch"],
        "seconds": sum(record["seconds"] for record in records),
        "backend": "+".join(sorted(backends)),
        "leaderboard": leaderboard(rows),
    }
    if "preset" in members[0]:
        record["model"] = "ensemble" if len(members) > 1 else members[0]["model"]
        record["preset"] = best_of(records)["preset"]
    return record, shares


def leaderboard(records: list[JsonObject]) -> list[JsonObject]:
    """The records of the trials on one split, best first, without what only a run's own need."""
    left_out = ("split", "beats_guess", "leaderboard")
    rows = [
        {name: value for name, value in record.items() if name not in left_out and "/" not in name}
        for record in records
    ]
    return sorted(rows, key=validation_score, reverse=True)
