"""Stored runs as means over seeds and splits, and the depth that validation chooses."""

import dataclasses
import json
import statistics
from typing import NamedTuple

from .._tasks.metrics import FRACTIONS
from .._tasks.table import kind_of_task
from .._training.settings import OPTIONAL, Settings
from . import published
from .config import flattened
from .job import Job, Outcome


class Run(NamedTuple):
    job: Job
    outcome: Outcome | None  # until it has ended


@dataclasses.dataclass
class Cell:
    """One variant of a model, on one graph, at one depth."""

    variant: str
    runs: list[Run]
    trials: set[tuple[int, int]]  # the seeds and splits that are planned at any of its depths

    @property
    def graph(self) -> str:
        return self.runs[0].job.graph

    @property
    def settings(self) -> Settings:
        return self.runs[0].job.settings

    @property
    def depth(self) -> int:
        return int(self.settings["layers"])

    @property
    def score(self) -> str:
        """The name of the score that is reported on the test part."""
        metric = str(self.settings["metric"])
        if metric == "loss":
            return kind_of_task(self.settings.get("task")).objective.METRICS[0]
        return metric

    @property
    def done(self) -> int:
        """The number of its runs that have ended well."""
        return sum(outcome is not None and outcome["status"] == "done" for _, outcome in self.runs)

    def run_count(self) -> str:
        """That number in words, beside the planned one if it falls short."""
        return str(self.done) if self.is_whole else f"{self.done} of {len(self.trials)}"

    @property
    def is_whole(self) -> bool:
        return self.done == len(self.trials)

    @property
    def figure(self) -> published.Figure | None:
        """The DNSD paper's result for these settings, if it has one."""
        is_papers = self.score == "accuracy" and not self.settings.keys() & OPTIONAL
        return published.figure(self.graph, self.settings) if is_papers else None

    def values(self, name: str) -> list[float]:
        """That entry of each outcome that has it."""
        found = [(outcome or {}).get(name) for _, outcome in self.runs]
        return [value for value in found if value is not None]

    def validation(self) -> float | None:
        """The mean validation score, of which higher is better, so that an error has a minus.
        Fractions are in percent."""
        values = self.values("validation")
        unit = 100 if self.settings["metric"] in FRACTIONS else 1
        return unit * statistics.mean(values) if values else None

    def test(self) -> tuple[float | None, float | None]:
        """The test score's mean and sample standard deviation. Fractions are in percent."""
        unit = 100 if self.score in FRACTIONS else 1
        values = [unit * value for value in self.values(f"test_{self.score}")]
        mean = statistics.mean(values) if values else None
        return mean, statistics.stdev(values) if len(values) > 1 else None


def cells_by_depth(runs: list[Run]) -> list[list[Cell]]:
    """For each graph and variant, in the order in which they were asked for, its cells by depth."""
    variants = _variant_names([run.job for run in runs])
    cells: dict[tuple[str, str], dict[int, Cell]] = {}
    trials: dict[tuple[str, str], set[tuple[int, int]]] = {}
    for run, variant in zip(runs, variants, strict=True):
        row, depth = (run.job.graph, variant), run.job.settings["layers"]
        trials.setdefault(row, set()).add((run.job.seed, run.job.split))
        cell = cells.setdefault(row, {}).setdefault(depth, Cell(variant, [], trials[row]))
        cell.runs.append(run)
    graphs = list(dict.fromkeys(graph for graph, _ in cells))
    rows = sorted(cells, key=lambda row: graphs.index(row[0]))
    return [[cells[row][depth] for depth in sorted(cells[row])] for row in rows]


def best_depth(cells: list[Cell]) -> Cell:
    """The cell that is best on validation, and the shallower of equals. A depth that lacks a run
    could win by having lost its worst seed, so it competes only if all do."""

    def rank(cell: Cell) -> tuple[bool, bool, float]:
        validation = cell.validation()
        return cell.is_whole, validation is not None, validation or 0

    return max(cells, key=rank)


def _variant_names(jobs: list[Job]) -> list[str]:
    """For each job: its model, its flags, and those of its settings in which that model's runs on
    that graph differ."""
    texts = [_other_settings_as_text(job) for job in jobs]
    distinct: dict[tuple[str, str], dict[str, dict[str, str]]] = {}
    for job, own in zip(jobs, texts, strict=True):
        distinct.setdefault((job.graph, job.settings["model"]), {})[json.dumps(own)] = own

    names = []
    for job, own in zip(jobs, texts, strict=True):
        model, flags = job.settings["model"], job.settings["flags"]
        others = distinct[job.graph, model].values()
        words = [model] if flags == "none" else [model, flags]
        for name, text in own.items():
            if any(other.get(name) != text for other in others):
                words.append(f"{name.removeprefix('options.')}={text}")
        names.append(" ".join(words))
    return names


def _other_settings_as_text(job: Job) -> dict[str, str]:
    """All but the model, its flags and its depth."""
    return {
        name: json.dumps(value).strip('"')
        for name, value in flattened(job.settings).items()
        if name not in ("model", "flags", "layers")
    }
