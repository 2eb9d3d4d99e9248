"""Tables 2 and 7 of Bourgerie, Girdzijauskas and Fodor (2026): test accuracy in percent."""

import csv
import functools
from pathlib import Path
from typing import Any, NamedTuple


class Figure(NamedTuple):
    mean: float
    std: float
    depth: int


def spelling(graph: str) -> str:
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


def figure(graph: str, settings: dict[str, Any]) -> Figure | None:
    return _figures().get((spelling(graph), settings["model"], settings["flags"]))
