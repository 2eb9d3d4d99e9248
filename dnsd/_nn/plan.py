"""A model as plain data, as a run folder stores it."""

import dataclasses
from typing import Any

from torch import nn

from .diffusion import ALIASES
from .factory import FLAGS, ModelKind, build_model, kind_of


@dataclasses.dataclass(frozen=True)
class ModelPlan:
    name: str
    hidden: int  # stalks times their width
    stalks: int
    layers: int
    options: dict[str, Any]

    @property
    def kind(self) -> ModelKind:
        return kind_of(self.name)

    @property
    def is_random(self) -> bool:
        """In training. Otherwise it computes the same there as in evaluation."""
        return any(self.options.get(name, rate) for name, rate in self.kind.dropouts.items())

    def build(self, inputs: int, outputs: int) -> nn.Module:
        options = dict.fromkeys(FLAGS if self.kind.has_flags else (), True)
        options |= {ALIASES.get(name, name): value for name, value in self.options.items()}
        try:
            sizes = {"num_layers": self.layers, "num_stalks": self.stalks}
            return build_model(self.name, inputs, self.hidden, outputs, **sizes, **options)
        except TypeError as error:  # here it is the user's mistake
            raise ValueError(str(error)) from error
