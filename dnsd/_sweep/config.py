"""A sweep's YAML file, as grids of settings. docs/sweeps.md describes it."""

import dataclasses
import hashlib
import itertools
import json
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from .._checks import check_count, check_options
from .._data.files import FileError
from .._data.load import is_own_folder
from .._data.options import FLAGS, OPTIONS, PATHS, ReadOptions
from .._data.yaml_file import locate, read_yaml
from .._json import JsonObject
from .._nn.model_code import ModelCode, is_reference
from .._training.presets import read_preset
from .._training.recipe import DEFAULT_MODEL
from .._training.seeds import check_seed
from .._training.settings import SETTINGS, Settings, merged
from .._training.source import communities, read_options

BUILT_IN = Path(__file__).with_name("builtin")
FIRST_SEED = 42
MOST_RUNS = 1_000_000
# What the top level, a part, a graph and a model may all set.
_SHARED = (*SETTINGS, "preset", "seeds", "splits")


@dataclasses.dataclass(frozen=True)
class GraphEntry:
    name: str
    location: str
    options: ReadOptions


@dataclasses.dataclass(frozen=True)
class Grid:
    """One model on one graph. A setting that is a list is an axis."""

    graph: GraphEntry
    settings: Settings
    seeds: list[int]
    splits: list[int] | None  # None: all that the graph has

    def axes(self) -> JsonObject:
        """The settings, with each option as one of them."""
        return flattened(self.settings)

    def size(self) -> int:
        """The number of its runs, with one split where it takes all."""
        points = math.prod(len(_listed(name, values)) for name, values in self.axes().items())
        return points * len(self.seeds) * len(self.splits or [0])

    def points(self) -> Iterator[Settings]:
        """The settings for each choice of one value on every axis."""
        axes = {name: _listed(name, values) for name, values in self.axes().items()}
        for values in itertools.product(*axes.values()):
            yield nested(dict(zip(axes, values, strict=True)))

    def models(self) -> list[object]:
        """The names on its axis of models."""
        return _listed("model", self.settings.get("model", DEFAULT_MODEL))


@dataclasses.dataclass(frozen=True)
class Config:
    path: Path
    grids: list[Grid]
    # The users' own models that it names. Each file is read once, so all runs have one version.
    codes: dict[str, ModelCode]

    @property
    def fingerprint(self) -> str:
        """A digest of what it asks for, whatever its layout and comments."""
        meaning = [(grid.graph.name, grid.settings, grid.seeds, grid.splits) for grid in self.grids]
        return hashlib.sha256(json.dumps(meaning, sort_keys=True).encode()).hexdigest()

    def code_digests(self, grid: Grid) -> list[str]:
        """Those of the files of the users' own models in one of its grids."""
        codes = [self.codes[str(model)] for model in grid.models() if is_reference(model)]
        return [code.digest() or "" for code in codes]


def flattened(settings: Settings) -> JsonObject:
    """The settings with each of the model's options among them, as `options.NAME`."""
    flat = {name: value for name, value in settings.items() if name != "options"}
    return flat | {f"options.{name}": value for name, value in settings["options"].items()}


def nested(flat: JsonObject) -> Settings:
    """The inverse of `flattened`."""
    settings: Settings = {}
    options = {}
    for name, value in flat.items():
        if name.startswith("options."):
            options[name.removeprefix("options.")] = value
        else:
            settings[name] = value
    return settings | {"options": options}


def read_config(name: str, data: Path | None = None, changes: Settings | None = None) -> Config:
    """Reads the file, or the built-in config, of that name.

    Args:
        data: a folder in which graphs are looked for first.
        changes: settings that override the file's.
    """
    path = locate("config", name, BUILT_IN)
    content = read_yaml(path)
    folders = [folder for folder in (data, path.parent) if folder is not None]
    try:
        grids = _all_grids(content, changes or {}, folders)
        models = {str(model) for grid in grids for model in grid.models() if is_reference(model)}
        codes = {model: ModelCode.find(model, [path.parent]) for model in sorted(models)}
    except (TypeError, ValueError) as error:
        raise FileError(path, str(error)) from error
    return Config(path, grids, codes)


def _all_grids(content: JsonObject, changes: Settings, folders: list[Path]) -> list[Grid]:
    check_options("a config", content, (*_SHARED, "graphs", "models", "parts"))
    grids: list[Grid] = []
    graphs: dict[str, GraphEntry] = {}
    runs = 0
    for part in _listed("parts", content.pop("parts", {})):
        for grid in _grids_of_part(content, _mapping("each of the parts", part), changes, folders):
            grids.append(grid)
            runs += grid.size()
            if runs > MOST_RUNS:
                raise ValueError(f"it has more than {MOST_RUNS:,} runs")
            if graphs.setdefault(grid.graph.name, grid.graph) != grid.graph:
                raise ValueError(f"two graphs are called {grid.graph.name}; give one a `name`")
    return grids


def _grids_of_part(
    top: JsonObject, part: JsonObject, changes: Settings, folders: list[Path]
) -> Iterator[Grid]:
    """A grid for each graph and model. A model's settings win, then a graph's, then the rest."""
    check_options("a part", part, (*_SHARED, "graphs", "models"))
    shared = merged(top, part)
    if "graphs" not in shared:
        raise ValueError("it names no `graphs`")
    graphs = _listed("graphs", shared.pop("graphs"))
    models = _listed("models", shared.pop("models", {}))
    for graph, model in itertools.product(graphs, models):
        graph = {"path": graph} if isinstance(graph, str) else _mapping("a graph", graph)
        model = {"model": model} if isinstance(model, str) else _mapping("a model", model)
        check_options("a graph", graph, (*_SHARED, "path", "name", *OPTIONS))
        check_options("a model", model, _SHARED)
        of_graph = {name: value for name, value in graph.items() if name in _SHARED}
        yield _grid(graph, merged(shared, of_graph, model, changes), folders)


def _grid(graph: JsonObject, settings: Settings, folders: list[Path]) -> Grid:
    if "preset" in settings:
        name = str(settings.pop("preset"))
        beside_the_config = folders[-1] / name
        preset = read_preset(str(beside_the_config) if beside_the_config.is_file() else name)
        settings = merged(preset, settings)
    seeds = _numbers("seeds", settings.pop("seeds", 1), FIRST_SEED)
    splits = settings.pop("splits", 1)
    if isinstance(splits, str) and splits.lower().endswith((".json", ".npz")):
        graph = graph | {"split_file": splits}
        splits = "all"
    entry = _graph_entry(graph, settings.get("task"), folders)
    grid = Grid(entry, settings, seeds, None if splits == "all" else _numbers("splits", splits, 0))
    for name, values in grid.axes().items():
        _check_axis(name, values)
    return grid


def _graph_entry(entry: JsonObject, task: str | None, folders: list[Path]) -> GraphEntry:
    location = entry.get("path")
    if not isinstance(location, str) or not location:
        raise ValueError("a graph needs a `path`: a file, a data set's name, or G0 to G10")
    generated = communities(location)
    name = generated.name if generated else Path(location).name.split(".")[0]
    options = {key: value for key, value in entry.items() if key in OPTIONS}
    for key in options:
        if key in PATHS:
            options[key] = _found(str(options[key]), folders)
        elif key in FLAGS and not isinstance(options[key], bool):
            raise ValueError(f"{key} must be true or false")
    if not generated:
        location = _found(location, folders)
    return GraphEntry(str(entry.get("name", name)), location, read_options(task, **options))


def _found(location: str, folders: list[Path]) -> str:
    """The file in one of `folders`; else as given, for the working folder or a data set's name."""
    stem = location.replace("-", "_")
    for folder in folders:
        for name in (location, f"{stem}.npz", f"{stem}.mat", f"{stem.capitalize()}.mat"):
            if (path := folder / Path(name).expanduser()).is_file() or is_own_folder(path):
                return str(path)
    return location


def _mapping(what: str, value: object) -> JsonObject:
    if not isinstance(value, dict):
        raise ValueError(f"{what} must be a name or settings, not of type {type(value).__name__}")
    return value


def _listed(name: str, value: object) -> list[Any]:
    """A setting's values, whether it has one or a list."""
    if value == []:
        raise ValueError(f"{name} is an empty list")
    return value if isinstance(value, list) else [value]


def _check_axis(name: str, values: object) -> None:
    """Its values must be single ones. A search's range is a mapping of such."""
    for value in values.values() if isinstance(values, dict) else _listed(name, values):
        if not isinstance(value, (str, int, float, type(None))):
            raise ValueError(f"{name} cannot hold a {type(value).__name__}")


def _numbers(name: str, value: int | list[int], first: int) -> list[int]:
    """The seeds or splits in a list; or for a count, that many from `first` on."""
    if not isinstance(value, list):
        check_count(name, value)
        return list(range(first, first + min(value, MOST_RUNS + 1)))
    for number in _listed(name, value):
        check_seed(f"each of the {name}", number)
    return list(dict.fromkeys(value))
