"""A sweep's plots: the test score against depth, and against the synthetic level."""

import math
from pathlib import Path
from typing import TYPE_CHECKING

from .._data.synthetic import Communities
from .._tasks.metrics import FRACTIONS, WORDS
from .._training.stored_files import replacing
from .summary import Cell

if TYPE_CHECKING:
    from matplotlib.axes import Axes

COLUMNS = 3  # of panels
Line = list[tuple[int, Cell]]  # one variant's cells, each with its depth or level


def against_depth(path: Path, by_depth: list[list[Cell]]) -> None:
    """Draws a panel for each graph that has a model at several depths."""
    panels: dict[str, list[Line]] = {}
    for cells in by_depth:
        panels.setdefault(cells[0].graph, []).append([(cell.depth, cell) for cell in cells])
    _draw(path, panels, "layers", with_paper=False)


def against_level(path: Path, best: list[Cell]) -> None:
    """Draws a panel for each rewiring policy and base graph. The paper's figures are dashed."""
    lines: dict[str, dict[str, Line]] = {}
    for cell in best:
        if (graph := Communities.named(cell.graph)) is not None:
            panel = lines.setdefault(f"rewired {graph.policy}, {graph.base} base", {})
            panel.setdefault(cell.variant, []).append((graph.level, cell))
    panels = {title: list(panel.values()) for title, panel in lines.items()}
    _draw(path, panels, "level", with_paper=True)


def _draw(path: Path, panels: dict[str, list[Line]], across: str, with_paper: bool) -> None:
    from matplotlib.figure import Figure
    from matplotlib.ticker import MaxNLocator

    panels = {title: [line for line in lines if len(line) > 1] for title, lines in panels.items()}
    panels = {title: lines for title, lines in panels.items() if lines}
    if not panels:
        path.unlink(missing_ok=True)  # an earlier config's
        return
    columns = min(COLUMNS, len(panels))
    rows = math.ceil(len(panels) / COLUMNS)
    drawing = Figure(figsize=(7 * columns, 3.8 * rows), layout="constrained")
    for position, (title, lines) in enumerate(panels.items()):
        axes = drawing.add_subplot(rows, columns, position + 1)
        for number, line in enumerate(lines):
            color, marker = f"C{number % 10}", "os^v"[number // 10 % 4]
            _draw_line(axes, sorted(line, key=lambda point: point[0]), color, marker, with_paper)
        _, first_cell = lines[0][0]
        score = first_cell.score
        axes.set(xlabel=across, ylabel=f"test {WORDS[score]}{', %' * (score in FRACTIONS)}")
        axes.set_title(title, parse_math=False)
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        if axes.get_legend_handles_labels()[0]:
            axes.legend(fontsize=7, loc="upper left", bbox_to_anchor=(1, 1))
    with replacing(path) as partial:
        drawing.savefig(partial, format="png")


def _draw_line(axes: "Axes", line: Line, color: str, marker: str, with_paper: bool) -> None:
    """Draws the cells whose runs are all done, and perhaps the paper's figures for all."""
    _, first_cell = line[0]
    name = first_cell.variant
    ours = [(at, *cell.test()) for at, cell in line if cell.is_whole and cell.test()[0] is not None]
    if ours:
        places, means, stds = zip(*ours, strict=True)
        bars = [std or 0 for std in stds]
        axes.errorbar(
            places, means, bars, label=name, capsize=2, markersize=4, color=color, marker=marker
        )
    theirs = [(at, cell.figure.mean) for at, cell in line if cell.figure]
    if with_paper and len(theirs) > 1:
        places, means = zip(*theirs, strict=True)
        axes.plot(places, means, "--", color=color, label=f"{name}, paper")
