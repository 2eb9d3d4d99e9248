"""How a trained model shows its scores and curves, in a notebook and in its `repr`."""

from collections.abc import Sequence

from .._json import JsonObject
from .._notebook import element, picture
from .._tasks.metrics import RECOMMENDING, WORDS, score_text
from .._tasks.table import DEFAULT_TASK
from .curves import Curves, curves_figure
from .leaderboard import leaderboard_text

_NO_SCORES = (
    "It has no scores. Its run has not ended, or it is one member of an ensemble, "
    "or it was pickled by the first release."
)


def scores_line(task: str, metrics: JsonObject | None) -> str:
    """The task, and the test scores if there are any."""
    if metrics is None:
        return task
    scores = [
        f"test {WORDS.get(name, name)} {_mean(metrics, 'test', name)}" for name in _tested(metrics)
    ]
    return ", ".join([task, *scores])


def model_html(task: str, metrics: JsonObject | None, curves: Curves | None) -> str:
    """What was trained, its test scores, how the recipes ranked, and a picture of the curves."""
    if metrics is None:
        return f"<div>{element('p', f'A trained model for {task}. {_NO_SCORES}')}</div>"
    parts = [element("p", _what_was_trained(metrics)), _scores_table(metrics)]
    if "preset" in metrics:
        parts.append(element("pre", leaderboard_text(metrics)))
    if curves and curves["train_loss"]:
        figure = curves_figure(curves, metrics["best_epoch"])
        parts.append(element("p", _whose_curves(metrics)))
        parts.append(picture(figure, "The loss and the score in each epoch"))
    return f"<div>{''.join(parts)}</div>"


def _what_was_trained(metrics: JsonObject) -> str:
    size = f"{metrics['nodes']:,} nodes and {metrics['edges']:,} stored edges"
    if "graphs" in metrics:
        size = f"{metrics['graphs']:,} graphs with {size}"
    task = metrics.get("task", DEFAULT_TASK)
    text = (
        f"{metrics['model']}, trained for the {task} task on {size} in {metrics['seconds']:.1f} s."
    )
    if (members := _members(metrics)) > 1:
        text += f" It is the average of {members} models."
    if (trials := len(metrics["runs"])) > 1:
        text += f" The scores are the mean and standard deviation of {trials} runs."
    return text


def _members(metrics: JsonObject) -> int:
    """How many models have a share in the average; 0 if the run made none."""
    return sum(row.get("share", 0) > 0 for row in metrics.get("leaderboard", []))


def _tested(metrics: JsonObject) -> list[str]:
    """The names of the test scores that exist, but for those of single labels."""
    return [
        key.removeprefix("test_")
        for key, value in metrics.items()
        if key.startswith("test_") and not key.endswith("_std") and "/" not in key
        if value is not None
    ]


def _mean(metrics: JsonObject, whose: str, name: str) -> str:
    """A score with its standard deviation, as far as they exist."""
    values = metrics.get(f"{whose}_{name}"), metrics.get(f"{whose}_{name}_std")
    return " ± ".join(score_text(value, name) for value in values if value is not None)


def _scores_table(metrics: JsonObject) -> str:
    names = _tested(metrics)
    if not names:
        return element("p", "It has no test scores.")
    rows = [_row("th", ["test score", "this model", "a trivial guess"])]
    for name in names:
        guess = _mean(metrics, "majority", name) or _mean(metrics, "baseline", name)
        if guess and name in RECOMMENDING:
            guess += " (the most popular)"
        rows.append(_row("td", [WORDS.get(name, name), _mean(metrics, "test", name), guess]))
    return f"<table>{''.join(rows)}</table>"


def _row(tag: str, cells: Sequence[str]) -> str:
    return f"<tr>{''.join(element(tag, cell) for cell in cells)}</tr>"


def _whose_curves(metrics: JsonObject) -> str:
    text = f"The best of {metrics['epochs']} epochs was epoch {metrics['best_epoch']}."
    if _members(metrics):
        return f"The curves are those of the model with the largest share. {text}"
    if len(metrics["runs"]) > 1 or "leaderboard" in metrics:
        return f"The curves are those of the run that is best on validation. {text}"
    return text
