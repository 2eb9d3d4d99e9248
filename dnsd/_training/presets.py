"""Presets: files of settings, a user's own or those in `builtin_presets`."""

import os
import warnings
from pathlib import Path

from .._data.files import FileError
from .._data.yaml_file import locate, read_yaml
from .._nn.model_code import is_reference
from .recipe import Recipe
from .settings import Settings, merged

PRESETS = Path(__file__).with_name("builtin_presets")


def read_preset(name: str) -> Settings:
    """The checked settings of the file, or of the built-in preset, with that name."""
    path = locate("preset", name, PRESETS)
    settings = read_yaml(path)
    if settings.pop("format", 1) != 1:
        raise FileError(path, "is not a preset of format 1; upgrade dnsd")
    if is_reference(settings.get("model")):  # it is checked once it is known to be the one to run
        return settings | {"model": _found_beside(path, settings["model"])}
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            Recipe.of(merged(settings), synthetic=False)
    except ValueError as error:
        raise FileError(path, str(error)) from error
    return settings


def built_in_preset(name: str) -> Settings:
    """The settings of a preset that comes with dnsd, whatever files the working folder has."""
    settings = read_yaml(PRESETS / f"{name}.yaml")
    del settings["format"]
    return settings


def _found_beside(preset: Path, reference: str) -> str:
    """The name of a user's model from the working folder, if its file is found from the preset."""
    place, _, class_name = reference.rpartition(":")
    file = preset.parent / place
    return f"{os.path.normpath(file)}:{class_name}" if file.is_file() else reference
