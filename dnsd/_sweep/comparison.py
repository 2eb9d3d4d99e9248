"""A comparison: the same search for each model on each graph, then each winner on all splits."""

import dataclasses
from pathlib import Path

from .._nn.controls import controls_of
from .._nn.factory import MODELS, class_of
from .._progress import progress_bar
from .._tasks.metrics import FRACTIONS, WORDS
from .._training.settings import Settings
from .._training.stored_files import write_text
from . import report
from .config import Config, Grid
from .driver import Engine, Graphs, full_settings, run_jobs
from .job import Job
from .paired import CONFIDENCE, paired_difference
from .row_names import row_names
from .search import Search
from .store import Store
from .summary import Cell, Run
from .writers import escaped, markdown

SEARCHES, CONTROLS, TABLE = "searches", "controls", "comparison.md"


class Comparison:
    """Its folder is a sweep's of the winners, with a search's folder for each cell inside.

    Args:
        controls: also run the controls of each winner that is a sheaf model.
    """

    def __init__(
        self,
        config: Config,
        place: Path,
        trials: int,
        splits: int,
        seed: int,
        controls: bool = False,
    ) -> None:
        if controls and not any(_controls(name) for grid in config.grids for name in grid.models()):
            raise ValueError(f"--controls is for dnsd's sheaf models, and {config.path} has none")
        self.store = Store(place)
        self._control_store = Store(place / CONTROLS) if controls else None
        self._config = config
        self._trials = trials
        self._splits = splits
        self._graphs = Graphs()
        self._identity = f"{config.fingerprint}/{trials}/{splits}/{seed}"
        self._searches = [self._search(grid, seed) for grid in config.grids]
        self._row_names = row_names(config.grids)
        self._cells: dict[int, Cell | None] = {}  # by their grid's index; None: every trial failed
        self._controls: dict[int, dict[str, Cell]] = {}  # likewise, and then by their names

    def _search(self, grid: Grid, seed: int) -> Search | None:
        """One cell's search, on the first seed and the first few splits; None without a choice."""
        if not any(isinstance(values, (list, dict)) for values in grid.axes().values()):
            self._fixed_settings(grid)  # so that a wrong one is an error before any run
            return None
        splits = self._graphs.splits(grid)[: self._splits]
        narrowed = dataclasses.replace(grid, seeds=grid.seeds[:1], splits=splits)
        config = dataclasses.replace(self._config, grids=[narrowed])
        # An edited model gets a new search, and the other cells keep theirs.
        name = "-".join([config.fingerprint[:16], str(seed), *config.code_digests(grid)])
        return Search(config, self.store.place / SEARCHES / name, seed, self._graphs)

    def run(self, engine: Engine, progress: bool, retry: bool) -> None:
        """Fills each cell in turn, and writes the table again after each."""
        cells = list(enumerate(zip(self._config.grids, self._searches, strict=True)))
        for position, (grid, search) in progress_bar(progress, cells, unit="cell"):
            self._cells[position] = None
            if settings := self._winning_settings(grid, search, engine, retry):
                jobs = self._graphs.jobs(self._config, grid, settings)
                self.store.request(self._identity, jobs)
                self._cells[position] = self._cell(jobs, self.store, engine, retry)
                self._controls[position] = self._control_cells(jobs, engine, retry)
            write_text(self.store.place / TABLE, self.table())

    def _fixed_settings(self, grid: Grid) -> Settings:
        return full_settings(self._config, grid, grid.settings, self._graphs.source(grid.graph))

    def _winning_settings(
        self, grid: Grid, search: Search | None, engine: Engine, retry: bool
    ) -> Settings | None:
        """Runs the cell's search, if it has one. None if every trial has failed."""
        if search is None:
            return self._fixed_settings(grid)
        search.run(self._trials, engine, progress=False, retry=retry)
        best = search.best(self._trials)
        return None if best is None else search.settings(best["params"])

    def _cell(self, jobs: list[Job], store: Store, engine: Engine, retry: bool) -> Cell:
        run_jobs(jobs, self._graphs, store, engine, retry, progress=False)
        runs = [Run(job, store.outcome(job)) for job in jobs]
        return Cell("", runs, {(job.seed, job.split) for job in jobs})

    def _control_cells(self, jobs: list[Job], engine: Engine, retry: bool) -> dict[str, Cell]:
        """Each control of the winner that has those jobs, on the same seeds and splits."""
        if self._control_store is None:
            return {}
        cells = {}
        for name in _controls(jobs[0].settings["model"]):
            of_control = [dataclasses.replace(job, control=name) for job in jobs]
            cells[name] = self._cell(of_control, self._control_store, engine, retry)
        return cells

    @property
    def has_runs(self) -> bool:
        return any(self._cells.values())

    @property
    def failures(self) -> int:
        """The number of cells in which a run failed."""
        controls = [cell for cells in self._controls.values() for cell in cells.values()]
        return sum(cell is None or not cell.is_whole for cell in (*self._cells.values(), *controls))

    def table(self) -> str:
        """The comparison so far, as Markdown."""
        return self._table_of_models() + self._table_of_controls() + self._note_on_no_controls()

    def _winner_name(self, position: int, winner: Cell) -> str:
        """The name of its row, and its model if the row has a choice of them."""
        name = self._row_names[position]
        has_choice = len(self._config.grids[position].models()) > 1
        return f"{name}: {winner.settings['model']}" if has_choice else name

    def _note_on_no_controls(self) -> str:
        """Names the winners for which controls were asked for, but cannot be made."""
        if self._control_store is None:
            return ""
        winners = [cell.settings["model"] for cell in self._cells.values() if cell is not None]
        names = ", ".join(escaped(name) for name in dict.fromkeys(winners) if not _controls(name))
        if not names:
            return ""
        return f"\nOnly dnsd's own sheaf models get controls, so there are none for {names}.\n"

    def _table_of_controls(self) -> str:
        lines = []
        for position, controls in self._controls.items():
            winner = self._cells[position]
            assert winner is not None
            model = self._winner_name(position, winner)
            for name, cell in controls.items():
                scores = [_score(winner), _score(cell), *_difference(winner, cell)]
                lines.append([model, winner.graph, name, *scores])
        if not lines:
            return ""
        header = [
            "model",
            "graph",
            "control",
            "model's score",
            "control's",
            "difference",
            f"{CONFIDENCE:.0%} interval",
        ]
        return f"\n{markdown(header, lines)}" + (
            "\nA control has the winner's settings, seeds and splits. The difference is the "
            "model's score less the control's, in pairs, with Student's interval. Above 0 it "
            "favours the model, except for an error such as RMSE.\n"
        )

    def _table_of_models(self) -> str:
        """A row for each entry of the models."""
        grids = self._config.grids
        graphs = list(dict.fromkeys(grid.graph.name for grid in grids))
        rows: dict[str, dict[str, str]] = {name: {} for name in self._row_names}
        for position, cell in self._cells.items():
            rows[self._row_names[position]][grids[position].graph.name] = _score(cell)
        lines = [[name, *(row.get(graph, "") for graph in graphs)] for name, row in rows.items()]
        note = "Test accuracy in percent, or the score that is marked: "
        note += "mean ± standard deviation (runs)."
        if any(self._searches):
            splits = f"{self._splits} split{'s' * (self._splits > 1)}"
            note += " Each cell with a choice has the settings that scored best on validation in "
            note += f"{self._trials} trial{'s' * (self._trials > 1)} of up to {splits} each."
        return f"{markdown(['model', *graphs], lines)}\n{note}\n"


def _controls(model: object) -> list[str]:
    """Those of the model of that name. A user's own has none."""
    return controls_of(class_of(model)) if isinstance(model, str) and model in MODELS else []


def _difference(winner: Cell, control: Cell) -> list[str]:
    """The texts of their paired difference, and of its interval."""
    difference = paired_difference(winner, control)
    if difference is None:
        return ["", ""]
    style = "+.2f" if winner.score in FRACTIONS else "+.3g"
    if difference.interval is None:
        return [f"{difference.mean:{style}}", "none from one run"]
    low, high = difference.interval
    over = f"{difference.pairs} {difference.unit}s"
    return [f"{difference.mean:{style}}", f"{low:{style}} to {high:{style}}, over {over}"]


def _score(cell: Cell | None) -> str:
    """A cell's text: its test score, and the number of its runs."""
    if cell is None or not cell.done:
        return "failed"
    figure = report.spread(*cell.test(), "roc_auc" if cell.score in FRACTIONS else cell.score)
    mark = {"accuracy": "", "roc_auc": " AUC"}.get(cell.score, f" {WORDS[cell.score]}")
    return f"{figure}{mark} ({cell.run_count()})"
