"""Runs `dnsd inspect`: writes the figures of a trained model, and their numbers."""

import argparse
import sys

from .._backends.choice import use_backend
from .._inspection.result import check_can_save
from .trained_runs import backend_words, model_of, reading_options


def run(arguments: argparse.Namespace) -> None:
    check_can_save(arguments.out, arguments.format, arguments.overwrite)
    model = model_of(arguments)
    with use_backend(arguments.backend) as backends_that_ran:
        inspection = model.inspect(
            arguments.path,
            layers=arguments.layers,
            eigenvalues=arguments.eigenvalues,
            member=arguments.member,
            label=arguments.label,
            graph_labels=arguments.graph_labels,
            **reading_options(arguments),
        )
    written = inspection.save(arguments.out, arguments.format, arguments.overwrite)
    print(*written, sep="\n")
    done = f"drew {len(inspection.figures)} of the 4 figures {backend_words(backends_that_ran)}"
    print(*inspection.notes, done, sep="\n", file=sys.stderr)
