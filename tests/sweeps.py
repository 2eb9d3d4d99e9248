"""What the tests of sweeps share."""

import csv
import re

import numpy as np

from dnsd._cli.main import main
from dnsd._sweep import engines
from dnsd._sweep.job import execute

from .test_cli import write_graph

CONFIG = """
graphs: noisy.npz
models: [dnsd_diag, mlp]
hidden: 6
stalks: 2
layers: [1, 2]
epochs: 4
weight_decay: 5e-4
seeds: 2
"""


def write_sweep(place, text=CONFIG, seed=0):
    """The config's path. Its graph is noisy, so that runs differ."""
    rng = np.random.default_rng(seed)
    x = (np.arange(40)[:, None] % 2 + rng.normal(size=(40, 3))).astype(np.float32)
    write_graph(place / "noisy.npz", node_features=x)
    (place / "sweep.yaml").write_text(text)
    return place / "sweep.yaml"


class InProcess:
    """An engine without the seconds that a worker takes to start."""

    slots = 1

    def __init__(self, monkeypatch):
        self.made = []
        monkeypatch.setattr(engines, "LocalEngine", self.start)

    def start(self, resources, workers):
        self.resources = resources._replace(device="cpu")
        return self

    def run(self, jobs, sources, patience=None):
        for job in jobs:
            self.made.append(job)
            yield job, execute(job, sources[job.data], self.resources)

    def warm_up(self):
        pass

    def close(self):
        pass


def sweep(config, out, *flags, command="sweep"):
    return main([command, str(config), "--out", str(out), "--quiet", *map(str, flags)])


def table(path):
    with path.open(newline="") as stream:
        return list(csv.DictReader(stream))


def unpadded(markdown):
    return re.sub(" +", " ", re.sub(":?-{3,}", "---", markdown))


def stored(out):
    return {path.name: path.read_bytes() for path in out.glob("runs/*.json")}
