"""Reads a YAML file of settings."""

import re
from pathlib import Path
from typing import Any

import yaml

from .._json import JsonObject
from .files import FileError, reading


class _Loader(yaml.SafeLoader):
    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        """Refuses a repeated key, of which PyYAML would keep the last in silence."""
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:
                    raise ValueError(f"line {key.start_mark.line + 1} repeats {key.value!r}")
                seen.add(key.value)
        return super().construct_mapping(node, deep)


# YAML 1.1, which PyYAML follows, takes 5e-4 for text.
_Loader.add_implicit_resolver(
    "tag:yaml.org,2002:float", re.compile(r"[-+]?(\d+\.?\d*|\.\d+)[eE][-+]?\d+$"), "-+.0123456789"
)


def read_yaml(path: Path) -> JsonObject:
    """The settings in a file, by name."""
    with reading(path, "YAML"):
        content = yaml.load(path.read_bytes(), _Loader)
    if not isinstance(content, dict) or not all(isinstance(name, str) for name in content):
        raise FileError(path, "must hold settings, as lines of `name: value`")
    return content


def shipped(folder: Path) -> dict[str, Path]:
    """The YAML files in one of the package's folders, by name."""
    return {path.stem: path for path in sorted(folder.glob("*.yaml"))}


def locate(kind: str, name: str, folder: Path) -> Path:
    """The user's file, or else the one of that name in the package's `folder`."""
    known = shipped(folder)
    if not Path(name).is_file() and name not in known:
        raise FileError(name, f"is neither a file nor a built-in {kind} ({', '.join(known)})")
    return Path(name) if Path(name).is_file() else known[name]
