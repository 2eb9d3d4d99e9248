"""The tutorials, followed as a reader would, with the code taken from their own pages.

A page's fenced blocks run in order, in an empty folder:

- A block that starts with "# Save this as NAME" or "# Add this to NAME" goes into that file.
- The other `python` blocks share one namespace.
- Each line of an `sh` block is a command.
- A `text` block shows what the block before it printed. A block without one must print nothing.
"""

import contextlib
import io
import re
import shlex
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import pandas as pd
import pytest

from dnsd._cli.main import main

from .support import HAS_GPU, ROOT

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(HAS_GPU, reason="the pages show what a machine without a GPU prints"),
    pytest.mark.filterwarnings("error::UserWarning"),  # the pages show none
]

# What may differ between machines. Other whole numbers, as the count of nodes, may not.
VARYING = re.compile(
    r"[-+]?\d+(\.\d+(e[-+]\d+)?|e[-+]\d+)"  # a number with a point or an exponent
    r"|(?<=,)1(?=[,\n])"  # a probability that was rounded to 1
    r"|\d+ epochs \(best: \d+\)"
)


class Block(NamedTuple):
    language: str
    code: str
    shown: str = ""


def blocks_of(page):
    """The page's blocks of code, each with the output that is shown for it."""
    text = (ROOT / "docs" / "tutorials" / page).read_text(encoding="utf-8")
    blocks = []
    for language, content in re.findall(r"^```(\w*)\n(.*?)^```$", text, re.DOTALL | re.MULTILINE):
        if language == "text":
            assert not blocks[-1].shown, f"{page} shows two outputs for one block"
            blocks[-1] = blocks[-1]._replace(shown=content)
        else:
            blocks.append(Block(language, content))
    return blocks


def form_of(output):
    """Its words, line by line, without the figures that vary or the widths of a table's columns."""
    masked = re.sub("-{3,}", "---", VARYING.sub("#", output))
    return [line.split() for line in masked.splitlines()]


def run_command(line):
    program, *arguments = shlex.split(line)
    if program == "pip":  # the tests run in an install that has these extras
        extra = re.fullmatch(r"install \.(?:\[(\w+)\])?", " ".join(arguments))[1]
        project = (ROOT / "pyproject.toml").read_text(encoding="utf-8")
        assert extra is None or f"\n{extra} = [" in project
    elif program == "dnsd":  # each new process, and so each worker, takes seconds to import torch
        workers = ["--workers", "1"] if arguments[0] == "compare" else []
        assert main(arguments + workers) == 0, sys.stderr.getvalue()
    else:
        command = [sys.executable if program == "python" else program, *arguments]
        print(subprocess.check_output(command, text=True), end="")


class Reader:
    """Runs blocks in the working folder, and keeps their variables and what they printed."""

    def __init__(self):
        self.variables = {}
        self.outputs = []

    def follow(self, blocks):
        for block in blocks:
            output = io.StringIO()
            with contextlib.redirect_stdout(output), contextlib.redirect_stderr(output):
                self._run(block)
            printed = output.getvalue()
            assert form_of(printed) == form_of(block.shown), f"{block.code}\nprinted\n{printed}"
            self.outputs.append(printed)

    def _run(self, block):
        if target := re.match(r"# (Save this as|Add this to) (\S+)\n", block.code):
            with open(target[2], "x" if target[1] == "Save this as" else "a") as file:
                file.write(block.code)
        elif block.language == "python":
            exec(block.code, self.variables)
        else:
            assert block.language == "sh"
            for line in block.code.splitlines():
                run_command(line)

    def figures(self, pattern):
        """The numbers that the pattern's group matches in all that was printed."""
        return [float(found) for found in re.findall(pattern, "".join(self.outputs))]


@pytest.fixture
def reader(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)  # as in a Python that is started there
    monkeypatch.delitem(sys.modules, "mine", raising=False)  # another test's
    yield Reader()
    sys.modules.pop("mine", None)


def test_from_tables_to_predictions(reader):
    reader.follow(blocks_of("tables.md"))

    sheaf, mlp, gcn, in_python = reader.figures(r"test accuracy ([\d.]+)%")
    assert min(sheaf, in_python) > max(mlp, gcn) + 10
    assert Path("run/curves.png").exists()

    firms, trades = reader.variables["firms"], reader.variables["trades"]
    known_roles = firms.set_index("id")["role"].dropna()
    ends = trades.apply(lambda end: end.map(known_roles)).dropna()
    assert (ends["source"] != ends["target"]).mean() > 0.9

    written = pd.read_csv("predictions.csv")
    assert list(written["id"]) == list(firms["id"])
    loaded = reader.variables["model"].predict(trades, nodes=firms).to_frame()
    pd.testing.assert_frame_equal(loaded, written, check_dtype=False, atol=1e-4)


def test_moving_a_script(reader):
    reader.follow(blocks_of("migrating.md"))

    with_gcn, with_sheaf = reader.figures(r"training loss ([\d.]+)")
    assert max(with_gcn, with_sheaf) < 0.1  # guessing among four classes gives 1.39
    assert reader.variables["difference"] < 1e-10
    assert reader.variables["mismatch"] > 0.01


def test_writing_and_comparing_a_model(reader):
    reader.follow(block for block in blocks_of("tables.md") if "make_tables.py" in block.code)
    reader.follow(blocks_of("new-model.md"))

    mine, without_maps, _, gcn, mlp = reader.figures(r"(?m)^\| \S+ +\| ([\d.]+) ±")
    assert mine > max(gcn, mlp) + 10
    assert without_maps > mine - 3
    identity_maps, _, no_edges = reader.figures(r"(\S+) to \S+, over 5 splits")  # the lower ends
    assert identity_maps < 0 < no_edges

    assert Path("comparison/comparison.md").read_text(encoding="utf-8") == reader.outputs[-1]
    runs = pd.read_csv("comparison/runs.csv")
    assert len(runs) == 5 * 5 and runs["lr"].between(0.01, 0.05).all()
