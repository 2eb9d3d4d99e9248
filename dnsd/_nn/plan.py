"""A model as plain data: one of the DNSD paper's nine, or a variant of `NSDModel`."""

import dataclasses
import inspect
from typing import Any

from torch import nn

from .._checks import check_choice, check_options
from .diffusion import ALIASES, stalk_width
from .factory import MODELS, create_model
from .nsd_model import NSDModel, NSDVariant

VARIANTS = {f"sheaf_{variant.value}": variant for variant in NSDVariant}
MODEL_NAMES = (*MODELS, *VARIANTS)
FLAGS = ("adj", "odd", "gate")


def has_flags(model: str) -> bool:
    return model.startswith("dnsd_")


@dataclasses.dataclass(frozen=True)
class ModelPlan:
    name: str
    hidden: int  # stalks times their width
    stalks: int
    layers: int
    options: dict[str, Any]

    @property
    def reads_edges_backwards(self) -> bool:
        """The DNSD paper's sheaf models receive at edge_index[0], where files have the source."""
        return self.name.startswith(("dnsd_", "nsd_"))

    @property
    def is_baseline(self) -> bool:
        return self.name in ("mlp", "gat", "mpnn")

    @property
    def has_dropout(self) -> bool:
        """Without it, each of these models computes the same in training and in evaluation."""
        rates = [value for name, value in self.options.items() if "dropout" in name]
        return any(rates) or self.name == "mlp"

    def build(self, inputs: int, classes: int) -> nn.Module:
        check_choice("the model", self.name, MODEL_NAMES)
        try:
            if self.name in MODELS:
                flags = dict.fromkeys(FLAGS, has_flags(self.name))
                options = {ALIASES.get(name, name): value for name, value in self.options.items()}
                sizes = (inputs, self.hidden, classes, self.layers, self.stalks)
                return create_model(self.name, *sizes, **flags | options)
            check_options(self.name, self.options, list(inspect.signature(NSDModel).parameters)[6:])
            width = stalk_width("hidden", self.hidden, self.stalks)
            sizes = (inputs, classes, self.stalks, width, self.layers)
            return NSDModel(*sizes, VARIANTS[self.name], **self.options)
        except TypeError as error:  # here it is the user's mistake
            raise ValueError(str(error)) from error
