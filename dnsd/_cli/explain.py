"""Runs `dnsd explain`: writes what one prediction rests on as CSV."""

import argparse
import sys
from pathlib import Path

from .._backends.choice import use_backend
from .._checks import check_count
from .._data.csv_writer import write_frame
from .trained_runs import backend_words, check_can_write, model_of, opened, reading_options

HEADER = ["id", "feature", "importance"]
TOP_ON_STDOUT = 20


def run(arguments: argparse.Namespace) -> None:
    if arguments.top is not None:
        check_count("--top", arguments.top)
    if arguments.out is not None:
        check_can_write(arguments.out, HEADER, arguments)
    if not Path(arguments.path).exists() and Path(arguments.ids[-1]).is_file():
        raise ValueError("the data comes before the id: dnsd explain RUN DATA ID")
    model = model_of(arguments)
    is_a_pair = model._kind.label_form is None
    if len(arguments.ids) > 1 and not is_a_pair:
        raise ValueError(f"one prediction is explained at a time, not {len(arguments.ids)}")
    wanted = arguments.ids if is_a_pair else arguments.ids[0]
    with use_backend(arguments.backend) as backends_that_ran:
        options = {"target": arguments.target, "steps": arguments.steps}
        table = model.explain(wanted, arguments.path, **options, **reading_options(arguments))

    top = arguments.top or (TOP_ON_STDOUT if arguments.out is None else len(table))
    strongest = table.loc[table.importance.abs().nlargest(top).index.sort_values()]
    with opened(arguments.out) as stream:
        write_frame(stream, strongest)
    score, value, baseline = (table.attrs[name] for name in ("score", "value", "baseline"))
    effect = "raises" if table.attrs["sign"] > 0 else "lowers"
    scores = f"{score} is {value:,.6g}, and {baseline:,.6g} with all features empty"
    print(f"{scores}; a positive importance {effect} it", file=sys.stderr)
    listed = f"listed {len(strongest):,} of the {len(table):,} values that play a part"
    print(f"{listed}, {backend_words(backends_that_ran)}", file=sys.stderr)
