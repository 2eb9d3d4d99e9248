"""Runs `dnsd predict`: writes predictions or embeddings as CSV."""

import argparse
import itertools
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from .._backends.choice import use_backend
from .._data.csv_writer import as_text, write_rows
from .._data.dataset import Dataset
from .._tasks.kind import Query
from .._tasks.predictions import rows_of
from .._training.trained import TrainedModel
from .trained_runs import backend_words, check_can_write, model_of, opened, reading_options

Row = list[str]
START_OF_EMBEDDINGS = ["id", "h_1"]  # of their header, whose length depends on the model


def run(arguments: argparse.Namespace) -> None:
    model = model_of(arguments)
    query = Query(arguments.pairs, arguments.top)
    header = model._columns()
    wants_predictions = arguments.embeddings is not True
    embeddings_path = arguments.embeddings if wants_predictions else arguments.out
    if not wants_predictions and query != Query():
        raise ValueError("with --pairs or --top, --embeddings needs a file of its own")
    if wants_predictions and arguments.out is not None:
        if embeddings_path is not None and embeddings_path.resolve() == arguments.out.resolve():
            raise ValueError("--embeddings and --out name the same file")
        check_can_write(arguments.out, header, arguments)
    if embeddings_path is not None:
        check_can_write(embeddings_path, START_OF_EMBEDDINGS, arguments, is_its_start=True)

    dataset = model._read(arguments.path, **reading_options(arguments))
    with use_backend(arguments.backend) as backends_that_ran:
        if wants_predictions:
            _write(arguments.out, header, _predictions(model, dataset, query))
        if arguments.embeddings is not None:
            _write_embeddings(embeddings_path, model, dataset)
    rows = f"{len(dataset.ids):,} {'graphs' if dataset.has_whole_graphs else 'nodes'}"
    print(dataset.inferred, file=sys.stderr)
    print(f"predicted {rows} {backend_words(backends_that_ran)}", file=sys.stderr)


def _predictions(model: TrainedModel, dataset: Dataset, query: Query) -> Iterator[Row]:
    predictions = model._predict(dataset, query)
    digits = model._kind.csv_digits
    return (
        [*map(as_text, names), *_figures(values, digits)] for names, values in rows_of(predictions)
    )


def _write_embeddings(path: Path | None, model: TrainedModel, dataset: Dataset) -> None:
    states = model._embed(dataset).numpy()
    header = ["id", *(f"h_{number + 1}" for number in range(states.shape[1]))]
    named = zip(dataset.ids, states, strict=True)
    rows = ([as_text(name), *_figures(state, 6)] for name, state in named)
    if dataset.sides is not None:  # an id may be on both
        types = np.repeat([each.name for each in dataset.encoding.node_types[:2]], dataset.sides)
        header.append("type")
        rows = ([*row, as_text(name)] for row, name in zip(rows, types, strict=True))
    _write(path, header, rows)


def _figures(values: np.ndarray, digits: int) -> Row:
    return [f"{value:.{digits}g}" for value in values]


def _write(path: Path | None, header: Row, rows: Iterable[Row]) -> None:
    """Writes a CSV to the file, or without one to stdout."""
    with opened(path) as stream:
        write_rows(stream, itertools.chain([header], rows))
