"""A trial's curves: its loss, rate and scores in each epoch."""

from __future__ import annotations

import math
from pathlib import Path
from typing import TYPE_CHECKING

from .stored_files import replacing

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Curves = dict[str, list[float]]

_PARTS = {"train": "training", "val": "validation", "test": "test"}
_COLOURS = {"train": "C0", "val": "C1", "test": "C2"}
_SCORES = {"acc": "accuracy", "rmse": "RMSE", "roc_auc": "ROC AUC"}


def for_json(curves: Curves) -> dict[str, list[float | None]]:
    """The curves with None for each NaN. Those that were read from JSON have it already."""
    return {
        name: [None if value is None or math.isnan(value) else value for value in curve]
        for name, curve in curves.items()
    }


def plot_curves(path: Path, curves: Curves, best_epoch: int) -> None:
    """Writes the `curves_figure` as a PNG."""
    with replacing(path) as partial:
        curves_figure(curves, best_epoch).savefig(partial, format="png")


def curves_figure(curves: Curves, best_epoch: int) -> Figure:
    """Draws the losses, and beside them the one score that the curves have for each part. The
    figure is not pyplot's, so it needs no back end and is never shown by itself."""
    from matplotlib.figure import Figure
    from matplotlib.ticker import MaxNLocator

    figure = Figure(figsize=(9, 3.4), layout="constrained")
    of_loss, of_scores = figure.subplots(1, 2)
    epochs = range(1, len(curves["train_loss"]) + 1)
    for name, curve in for_json(curves).items():
        if name != "lr" and any(value is not None for value in curve):
            part, score = name.split("_", 1)
            axes = of_loss if score == "loss" else of_scores
            values = [math.nan if value is None else value for value in curve]
            axes.plot(epochs, values, color=_COLOURS[part], label=_PARTS[part])
            axes.set(xlabel="epoch", title=_SCORES.get(score, score))
    for axes in (of_loss, of_scores):
        axes.axvline(best_epoch, color="grey", linestyle=":", label="best epoch")
        axes.xaxis.set_major_locator(MaxNLocator("auto", steps=[1, 2, 5, 10], integer=True))
        axes.legend()
    return figure
