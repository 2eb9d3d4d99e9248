"""Draws each figure from its table alone."""

from collections.abc import Callable

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from .._notebook import as_png
from .classes import Classes
from .tables import ALL, BETWEEN, UNLABELLED, WITHIN

PANEL_WIDTH, PANEL_HEIGHT = 4.0, 3.2  # inches
GREY, OTHERS = "0.6", "0.8"  # as matplotlib writes shades of grey
EDGE_COLOURS = {WITHIN: "C0", BETWEEN: "C1", UNLABELLED: GREY, ALL: "C2"}
QUANTITIES = {
    "alignment": r"alignment, tr$(A^\top B)\,/\,\|A\|\|B\|$",
    "strength": r"strength, $w\,\|A\|\|B\|\,/\,d$",
    "disagreement": r"disagreement, $\|AX_i - BX_j\|$",
}
ENERGIES = {
    "dirichlet_energy": ("Dirichlet energy", "o-"),
    "sheaf_energy": ("sheaf energy, in the next layer", "s-"),
    "sheaf_energy_in_layer_before": ("sheaf energy, in the layer before", "^--"),
}
CLASS_COLOURS = [f"C{k}" for k in range(10) if k != 7]  # of the largest; C7 is grey


class ShownFigure(Figure):
    """A figure that a notebook shows, although pyplot does not know of it."""

    def _repr_png_(self) -> bytes:
        return as_png(self)


def _panels(rows: int, columns: int, height: float = PANEL_HEIGHT) -> tuple[Figure, np.ndarray]:
    figure = ShownFigure(figsize=(PANEL_WIDTH * columns, height * rows + 0.4), layout="constrained")
    return figure, figure.subplots(rows, columns, squeeze=False)


def _legend_below(figure: Figure, panel: Axes) -> None:
    figure.legend(*panel.get_legend_handles_labels(), loc="outside lower center", ncols=4)


def _short(text: str, most: int = 32) -> str:
    """A user's text, on one line of at most that many characters."""
    text = " ".join(text.split())
    return text if len(text) <= most else f"{text[: most - 1]}…"


def draw_depth(table: pd.DataFrame, classes: Classes) -> Figure:
    has_classes = table.class_separation.notna().any()
    figure, (panels,) = _panels(1, 2 + has_classes)
    for panel, divisor in zip(panels, (1, table.squared_norm), strict=False):
        energies = table[list(ENERGIES)].div(divisor, axis=0)
        for column, (label, style) in ENERGIES.items():
            panel.plot(table.state, energies[column], style, label=label, markersize=4)
        if 0 < 20 * energies.min().min() < energies.max().max():
            panel.set_yscale("log")
        else:
            panel.set_ylim(bottom=min(0, energies.min().min()))
    panels[0].set(title="Energy", ylabel="sum over edges, per node")
    panels[1].set(title="Energy relative to the state's size", ylabel="energy / mean squared norm")
    if has_classes:
        top = 1.06 * max(table.class_separation.max(), 0.01)
        panels[2].plot(table.state, table.class_separation, "o-", color="C3", markersize=4)
        panels[2].set_title(f"Separation by {_short(classes.title, 18)}", parse_math=False)
        panels[2].set(ylabel="share of variance between groups", ylim=(0, top))
        panels[2].yaxis.set_major_formatter(PercentFormatter(1))
    for panel in panels:
        panel.set_xlabel("layers passed")
        panel.xaxis.set_major_locator(MaxNLocator(integer=True))
    _legend_below(figure, panels[0])
    return figure


def draw_maps(table: pd.DataFrame, classes: Classes) -> Figure:
    layers = table.groupby("layer", sort=False)
    figure, panels = _panels(len(layers), len(QUANTITIES), height=2.3)
    for row, (layer, of_layer) in zip(panels, layers, strict=True):
        for panel, (quantity, label) in zip(row, QUANTITIES.items(), strict=True):
            of_quantity = of_layer[of_layer.quantity == quantity]
            for group, bins in of_quantity.groupby("edges", sort=False):
                bounds = [*bins["from"], bins.to.iloc[-1]]
                name = f"{group} ({bins['count'].sum():,} edges)"
                colour = EDGE_COLOURS[group]
                if group == UNLABELLED:
                    panel.stairs(bins.share, bounds, color=colour, label=name, linestyle=":")
                    continue
                panel.stairs(bins.share, bounds, fill=True, alpha=0.3, color=colour)
                panel.stairs(bins.share, bounds, color=colour, label=name)
            panel.set_xlabel(label)
            panel.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
            panel.yaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10]))
        row[0].set_ylabel(f"layer {layer}\nshare of edges")
    by_class = f", by {_short(classes.title)}" if (table.edges != ALL).any() else ""
    figure.suptitle(f"How the maps act on the edges{by_class}", parse_math=False)
    _legend_below(figure, panels[0, 0])
    return figure


def draw_spectrum(table: pd.DataFrame, classes: Classes) -> Figure:
    figure = ShownFigure(figsize=(1.4 * PANEL_WIDTH, 1.15 * PANEL_HEIGHT), layout="constrained")
    panel = figure.subplots()
    for layer, found in table.groupby("layer", sort=False):
        (line,) = panel.plot(found["rank"], found.eigenvalue, "o-", markersize=4)
        line.set_label(f"layer {layer}")
        lowest = (found.eigenvalue - found.residual).clip(lower=0)
        panel.vlines(found["rank"], lowest, found.eigenvalue, color=line.get_color(), alpha=0.5)
    panel.set(title="The sheaf Laplacian's lowest eigenvalues")
    panel.set(xlabel="rank", ylabel="eigenvalue")
    top = max(table.eigenvalue.max(), 1e-6)  # so that zeros do not show their rounding
    panel.set_ylim(-0.04 * top, 1.06 * top)
    panel.xaxis.set_major_locator(MaxNLocator(integer=True))
    figure.legend(loc="outside right center")
    return figure


def draw_embeddings(table: pd.DataFrame, classes: Classes) -> Figure:
    states = table.groupby("state", sort=False)
    figure, (panels,) = _panels(1, len(states), height=3.6)
    largest = set(table["class"].value_counts().index[: len(CLASS_COLOURS)])
    named = [name for name in dict.fromkeys(classes.names) if name in largest]
    colour_of = dict(zip(named, CLASS_COLOURS, strict=False))
    for panel, (state, points) in zip(panels, states, strict=True):
        # In the order of the rows, the last class of a sorted table would cover the others.
        points = points.sample(frac=1, random_state=0)
        colours = [colour_of.get(name, OTHERS if named else "C0") for name in points["class"]]
        size = np.clip(12_000 / points.pc_1.round(4).nunique(), 1, 25)
        where = points.pc_1, points.pc_2
        panel.scatter(*where, size, colours, alpha=0.7, linewidths=0, rasterized=True)
        panel.set(
            title=state, xlabel="first principal component", ylabel="second principal component"
        )
    if named:
        if not table["class"].isin(named).all():
            colour_of |= {"other, or no label": OTHERS}
        dots = [panels[0].scatter([], [], 25, colour) for colour in colour_of.values()]
        legend = figure.legend(dots, list(map(_short, colour_of)), loc="outside right center")
        legend.set_title(_short(classes.title))
        for text in (legend.get_title(), *legend.get_texts()):
            text.set_parse_math(False)
        figure.set_figwidth(figure.get_figwidth() + 1.6)
    return figure


DRAW: dict[str, Callable[[pd.DataFrame, Classes], Figure]] = {
    "depth": draw_depth,
    "maps": draw_maps,
    "spectrum": draw_spectrum,
    "embeddings": draw_embeddings,
}
