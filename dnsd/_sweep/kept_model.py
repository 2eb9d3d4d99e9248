"""`KeptModel`: what a time budget keeps of each of its runs, to average them later."""

from __future__ import annotations

import dataclasses
from pathlib import Path
from typing import NamedTuple

from .._json import JsonObject
from .._nn.network import Shape
from .._tasks.task import Outputs
from .._training import stored_files
from .._training.curves import Curves
from .._training.stored_files import Tensors, prefixed, unprefixed
from .._training.trial import Trial


class KeptModel(NamedTuple):
    weights: Tensors
    outputs: Outputs
    curves: Curves
    shape: JsonObject  # the fields of a `Shape`
    scores: list[float]  # on validation, for each epoch; earlier releases kept none

    @classmethod
    def of(cls, trial: Trial, shape: Shape) -> KeptModel:
        trainer, fields = trial.trainer, dataclasses.asdict(shape)
        return cls(trainer.best_weights, trial.outputs, trainer.curves, fields, trainer.scores)

    def packed(self) -> bytes:
        """The bytes of its file, as which it also goes from a worker to the driver."""
        outputs = {part: out for part, out in self.outputs._asdict().items() if out is not None}
        tensors = prefixed("weights", self.weights) | prefixed("outputs", outputs)
        notes = {"curves": self.curves, "shape": self.shape, "scores": self.scores}
        return stored_files.packed_tensors(tensors, notes)

    @classmethod
    def read(cls, path: Path) -> KeptModel:
        tensors, notes = stored_files.read_tensors(path)
        others = tensors.get("outputs/test"), tensors.get("outputs/factors")
        outputs = Outputs(tensors["outputs/validation"], *others)
        weights = unprefixed("weights", tensors)
        return cls(weights, outputs, notes["curves"], notes["shape"], notes.get("scores", []))
