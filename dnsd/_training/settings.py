"""Settings: the flat names and values in which flags, presets and sweeps give a recipe."""

import json

from .._checks import check_choice
from .._json import JsonObject
from .._nn.factory import FLAGS

Settings = JsonObject  # unchecked, until `Recipe.of` reads them

SIZES = ("hidden", "stalks", "layers")
TRAINING = ("epochs", "lr", "weight_decay", "metric", "class_weights", "schedule", "patience")
# While one of these is not set, it stays out of what runs and sweeps store.
OF_THE_TASK = ("task", "batch_size", "neighbours", "pool")
OPTIONAL = (*OF_THE_TASK, "normalize", "sparse", "clip", "sheaf_decay")
SETTINGS = ("model", "flags", *SIZES, "options", *TRAINING, *OPTIONAL)
# A value of `metric` or `normalize` that the data decides; see `with_defaults`.
AUTO = "auto"


def merged(*layers: Settings) -> Settings:
    """All the settings, of which later ones win. The model's options are merged one by one."""
    settings: Settings = {}
    options: JsonObject = {}
    for layer in layers:
        own_options = layer.get("options", {})
        if not isinstance(own_options, dict) or not all(isinstance(n, str) for n in own_options):
            raise ValueError("options must be lines of `name: value`")
        settings |= layer
        options |= own_options
    return settings | {"options": options}


def given_names(settings: Settings) -> list[str]:
    """Those of the settings that say something of the model or of its training."""
    is_given = {name: name != "options" or bool(value) for name, value in settings.items()}
    return [name for name in settings if is_given[name] and name != "task"]


def parse_assignment(flag: str, text: str) -> tuple[str, object]:
    """The name and the value of NAME=VALUE, which is a number, true, false, none or a word."""
    name, equals, value = text.partition("=")
    if not equals:
        raise ValueError(f"{flag} takes NAME=VALUE, not {text!r}")
    try:
        return name, json.loads(value.lower().replace("none", "null"))
    except json.JSONDecodeError:
        return name, value


def parse_flags(text: object) -> set[str]:
    """The DNSD flags that `adj+odd`, `all` or `none` turns on."""
    if text == "all":
        return set(FLAGS)
    if text in (None, "", "none"):
        return set()
    flags = str(text).split("+")
    for flag in flags:
        check_choice("each of the flags (joined by +)", flag, FLAGS)
    return set(flags)
