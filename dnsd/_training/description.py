"""`RunDescription`: what a run trains, on what and how. Its folder keeps that in `run.json`."""

import dataclasses
import functools
import hashlib
import json
from collections.abc import Sequence
from typing import NamedTuple

import torch

from .. import __version__
from .._data.dataset import Name
from .._data.encoding import Encoding
from .._data.preparation import Preparation
from .._json import JsonObject
from .._nn.network import Shape
from .recipe import Recipe

RUN_FORMAT = 3
CHOSEN = "chosen on validation"  # in place of a model's name


def member_notes(recipe: Recipe, shape: Shape, preset: str | None, seed: int) -> JsonObject:
    """What the weights' file says of a model in it, where the run's description does not."""
    return {"preset": preset, "seed": seed, "share": 1.0, "recipe": _of_the_recipe(recipe, shape)}


def _of_the_recipe(recipe: Recipe, shape: Shape) -> JsonObject:
    return {"model": recipe.plan.described(), **_of_the_shape(shape), "protocol": recipe.protocol()}


def _of_the_shape(shape: Shape) -> JsonObject:
    return {"inputs": shape.inputs, "shape": dataclasses.asdict(shape)}


class TrainedOn(NamedTuple):
    """The data of a run, and which trials it has."""

    classes: Sequence[Name]
    encoding: Encoding
    trials: Sequence[tuple[int, int]]  # each one's seed and split
    data_digest: str | None
    splits_digest: str | None


def _of_the_data(data: TrainedOn) -> JsonObject:
    return {
        "classes": list(data.classes),
        "encoding": data.encoding.to_json(),
        "trials": data.trials,
        "data": data.data_digest,
        "splits": data.splits_digest,
        "threads": torch.get_num_threads(),
        "dnsd": __version__,
    }


@dataclasses.dataclass(frozen=True)
class RunDescription:
    """It is kept as it was written, in whichever format, since the weights hold its digest."""

    stored: JsonObject

    @classmethod
    def of(cls, recipe: Recipe, shape: Shape, data: TrainedOn) -> "RunDescription":
        """That of a new run of one recipe."""
        content = {"format": RUN_FORMAT, **_of_the_recipe(recipe, shape)}
        return cls._written(content | _of_the_data(data))

    @classmethod
    def of_a_list(cls, listed: JsonObject, shape: Shape, data: TrainedOn) -> "RunDescription":
        """That of a run which chooses among recipes. Its weights say which ones they are of."""
        content = {"format": RUN_FORMAT, "model": {"name": CHOSEN, **listed}, "protocol": {}}
        return cls._written(content | _of_the_shape(shape) | _of_the_data(data))

    @classmethod
    def _written(cls, content: JsonObject) -> "RunDescription":
        return cls(json.loads(json.dumps(content)))  # so that it equals itself when read again

    def averaging(self) -> "RunDescription":
        """The same run, with the trials of each split averaged."""
        return RunDescription(self.stored | {"ensemble": True})

    def of_member(self, notes: JsonObject) -> "RunDescription":
        """The description of one model of this run on its own, from its `member_notes`."""
        shared = {name: value for name, value in self.stored.items() if name != "ensemble"}
        return self._written(shared | notes["recipe"])

    @property
    def is_of_a_list(self) -> bool:
        return self.stored["model"]["name"] == CHOSEN

    @property
    def has_candidates(self) -> bool:
        """Whether it is a time budget's, which keeps all its runs in a folder of its own."""
        model = self.stored.get("model")
        return isinstance(model, dict) and "budget" in model

    @property
    def format(self) -> int:
        return int(self.stored["format"])

    @property
    def is_of_an_earlier_release(self) -> bool:
        """Whether its format is 1 or 2. Such a run goes on and predicts as its release did."""
        return self.format < 3

    @property
    def model(self) -> JsonObject:
        """As `ModelPlan.described` gave it."""
        return dict(self.stored["model"])

    @property
    def classes(self) -> list[Name]:
        return list(self.stored["classes"])

    @property
    def preparation(self) -> Preparation:
        protocol = self.stored["protocol"]
        return Preparation(protocol.get("normalize"), protocol.get("sparse", False))

    @functools.cached_property
    def encoding(self) -> Encoding:
        return Encoding.from_json(self.stored["encoding"])

    @property
    def shape(self) -> Shape:
        """Formats 1 and 2 left out that of the classes of nodes."""
        if "shape" in self.stored:
            return Shape(**self.stored["shape"])
        return Shape(self.stored["inputs"], len(self.classes))

    def digest(self) -> str:
        return hashlib.sha256(json.dumps(self.stored, sort_keys=True).encode()).hexdigest()

    def difference_from(self, earlier: "RunDescription") -> str | None:
        """The first thing that keeps this run from going on with an earlier one, or None."""
        ours, theirs = self._identity(), earlier._identity()
        if earlier.is_of_an_earlier_release:
            theirs["split"] = ours["split"]  # it was not recorded
        return next((name for name in ours if ours[name] != theirs[name]), None)

    def doubts_about(self, earlier: "RunDescription") -> list[str]:
        """What differs from an earlier run that this one can nevertheless go on with."""
        doubts = [
            f"the run had {name} {earlier.stored.get(name)}, so its last bits may differ"
            for name in ("threads", "dnsd")
            if earlier.stored.get(name) != self.stored[name]
        ]
        if earlier.model.get("code") != self.model.get("code"):
            doubts.append(f"the file of {self.model['name']} has changed since the run started")
        return doubts

    def _identity(self) -> dict[str, object]:
        """All that the result depends on, in a form that is the same in every format."""
        return {
            "model": {name: value for name, value in self.model.items() if name != "code"},
            "inputs": self.stored["inputs"],
            "shape": self.shape,
            "classes": self.classes,
            "encoding": self.encoding,
            # A setting that an earlier release lacked had its default.
            "protocol": Recipe.default_protocol() | self.stored["protocol"],
            "trials": self.stored["trials"],
            "use of --ensemble": self.stored.get("ensemble", False),
            "split": self.stored.get("splits"),
            "data": self.stored["data"],
        }
