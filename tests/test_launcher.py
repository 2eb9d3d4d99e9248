"""The `dnsd` script answers help and mistakes without torch, and otherwise runs the command."""

import importlib
import json

import pytest

from dnsd._backends import choice
from dnsd._cli.flags import names
from dnsd._cli.parser import COMMANDS
from dnsd._data import options
from dnsd._data.yaml_file import shipped
from dnsd._nn import factory
from dnsd._sweep.config import BUILT_IN
from dnsd._tasks import graphs, table
from dnsd._training import presets, recipe, settings

from .support import python

# Prints, as its last line, the exit status and the packages that the script has imported.
SCRIPT = """
import json, sys
before = set(sys.modules)
from _dnsd_launcher import main
try:
    status = main()
except SystemExit as exit:
    status = exit.code
packages = {name.partition(".")[0] for name in set(sys.modules) - before}
print(json.dumps([status, sorted(packages - sys.stdlib_module_names)]))
"""


def launch(command_line):
    done = python("-c", SCRIPT, *command_line.split())
    *out, last = done.stdout.splitlines()
    return *json.loads(last), "\n".join(out) + done.stderr


@pytest.mark.parametrize(
    ("command_line", "expected_status", "words"),
    [
        ("--help", 0, "Train a model on a graph"),
        ("--version", 0, "dnsd 0."),
        ("train --help", 0, "SheafAttnModel"),
        ("train --epoks 3", 2, "unrecognized arguments: --epoks"),
        ("train --model dnsd_dag", 2, "invalid choice: 'dnsd_dag'"),
        ("sweep", 2, "required: config, --out"),
    ],
)
def test_an_answer_imports_only_the_standard_library(command_line, expected_status, words):
    status, packages, text = launch(command_line)
    assert (status, packages) == (expected_status, ["_dnsd_launcher"])
    assert words in text


@pytest.mark.slow
def test_sound_flags_run_the_command():
    status, packages, text = launch("train --epochs 1 --layers 1 --device cpu")
    assert status == 0 and "torch" in packages and "test accuracy" in text


def test_each_command_has_a_module_that_runs_it():
    for name in COMMANDS:
        assert callable(importlib.import_module(f"dnsd._cli.{name}").run)


def test_the_names_in_the_flags_are_those_of_the_tables():
    tables = {
        "BACKENDS": choice.NAMES,
        "FLAGS": factory.FLAGS,
        "LAYOUTS": options.LAYOUTS,
        "MERGES": options.MERGES,
        "METRICS": (*table.METRICS, settings.AUTO),
        "MODELS": factory.MODELS,
        "NORMALIZE_VALUES": recipe.NORMALIZE_VALUES,
        "POOLS": graphs.POOLS,
        "PRESETS": shipped(presets.PRESETS),
        "SCHEDULES": recipe.SCHEDULES,
        "SWEEPS": shipped(BUILT_IN),
        "TASKS": table.TASKS,
    }
    listed = {name: values for name, values in vars(names).items() if name.isupper()}
    del listed["_PACKAGE"]
    assert listed == {name: tuple(values) for name, values in tables.items()}
