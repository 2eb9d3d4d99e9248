"""The models that the command line can name: the DNSD paper's nine, and `NSDModel`'s variants."""

import dataclasses
import inspect
import json
from typing import Any

from torch import nn

from .._checks import check_choice, check_options
from .._nn.diffusion import stalk_width
from .._nn.factory import MODELS, create_model
from .._nn.nsd_model import NSDModel, NSDVariant

VARIANTS = {f"sheaf_{variant.value}": variant for variant in NSDVariant}
MODEL_NAMES = (*MODELS, *VARIANTS)
FLAGS = ("adj", "odd", "gate")


@dataclasses.dataclass(frozen=True)
class ModelPlan:
    name: str
    hidden: int  # stalks times their width
    stalks: int
    layers: int
    options: dict[str, Any]

    def build(self, inputs: int, classes: int) -> nn.Module:
        check_choice("the model", self.name, MODEL_NAMES)
        try:
            if self.name in MODELS:
                flags = dict.fromkeys(FLAGS, self.name.startswith("dnsd"))
                sizes = (inputs, self.hidden, classes, self.layers, self.stalks)
                return create_model(self.name, *sizes, **flags | self.options)
            check_options(self.name, self.options, list(inspect.signature(NSDModel).parameters)[6:])
            width = stalk_width("hidden", self.hidden, self.stalks)
            sizes = (inputs, classes, self.stalks, width, self.layers)
            return NSDModel(*sizes, VARIANTS[self.name], **self.options)
        except TypeError as error:  # here it is the user's mistake
            raise ValueError(str(error)) from error


def parse_options(texts: list[str]) -> dict[str, Any]:
    """NAME=VALUE, where the value is a number, true, false, none or a word."""
    options = {}
    for text in texts:
        name, equals, value = text.partition("=")
        if not equals:
            raise ValueError(f"--option takes NAME=VALUE, not {text!r}")
        try:
            options[name] = json.loads(value.lower().replace("none", "null"))
        except json.JSONDecodeError:
            options[name] = value
    return options
