"""Tables 2 and 7 of Bourgerie, Girdzijauskas and Fodor (2026): test accuracy in percent."""

import csv
import functools
from pathlib import Path
from typing import NamedTuple

from .._training.settings import Settings


class Figure(NamedTuple):
    mean: float
    std: float
    depth: int


def spelling(graph: str) -> str:
    """A graph's name in the form in which it matches whatever its letter case and hyphens."""
    return graph.lower().replace("-", "_")


@functools.cache
def _figures() -> dict[tuple[str, str, str], Figure]:
    with Path(__file__).with_name("published.csv").open(newline="") as stream:
        return {
            (spelling(row["graph"]), row["model"], row["flags"]): Figure(
                float(row["mean"]), float(row["std"]), int(row["depth"])
            )
            for row in csv.DictReader(stream)
        }


def figure(graph: str, settings: Settings) -> Figure | None:
    """The paper's result for that model and flags on that graph, if it has one."""
    return _figures().get((spelling(graph), settings["model"], settings["flags"]))
