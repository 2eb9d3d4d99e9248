"""A trial's curves: its loss, rate and scores in each epoch."""

import math
from pathlib import Path

from .stored_files import replacing

Curves = dict[str, list[float]]

_PARTS = {"train": "training", "val": "validation", "test": "test"}
_SCORES = {"acc": "accuracy", "rmse": "RMSE", "roc_auc": "ROC AUC"}


def for_json(curves: Curves) -> dict[str, list[float | None]]:
    """The curves with None for each NaN. Those that were read from JSON have it already."""
    return {
        name: [None if value is None or math.isnan(value) else value for value in curve]
        for name, curve in curves.items()
    }


def plot_curves(path: Path, curves: Curves, best_epoch: int) -> None:
    """Draws the losses, and beside them the one score that the curves have for each part."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(9, 3.4), layout="constrained")
    of_loss, of_scores = figure.subplots(1, 2)
    epochs = range(1, len(curves["train_loss"]) + 1)
    for name, curve in curves.items():
        if name != "lr":
            part, score = name.split("_", 1)
            axes = of_loss if score == "loss" else of_scores
            axes.plot(epochs, curve, label=_PARTS[part])
            axes.set(xlabel="epoch", title=_SCORES.get(score, score))
    for axes in (of_loss, of_scores):
        axes.axvline(best_epoch, color="grey", linestyle=":", label="best epoch")
        axes.legend()
    with replacing(path) as partial:
        figure.savefig(partial, format="png")
