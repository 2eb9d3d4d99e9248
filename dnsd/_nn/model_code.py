"""Finds and imports a user's own class of model, named as `mine.py:Mine` or `package.module:Class`.

Only a name that the user passes, or writes in a config or a preset, leads here. A name in a stored
run never does.
"""

import dataclasses
import functools
import hashlib
import importlib
import importlib.util
import inspect
import os
import sys
import traceback
import types
from collections.abc import Sequence
from pathlib import Path

from torch import nn

from .._checks import suggestion


def is_reference(model: object) -> bool:
    """Whether a model's name refers to a user's code. No built-in name has a colon."""
    return isinstance(model, str) and ":" in model


@dataclasses.dataclass(frozen=True)
class ModelCode:
    """All that a process needs to import the class. A file travels whole, since the workers of a
    cluster may not see it, and since it may be edited while a sweep runs."""

    reference: str  # as the user wrote it
    folders: tuple[Path, ...]  # whose modules it may import
    path: Path | None = None  # of the file; None for a module that is imported by its name
    source: bytes = dataclasses.field(default=b"", repr=False)

    @classmethod
    def find(cls, reference: str, folders: Sequence[Path] = ()) -> "ModelCode":
        """Looks in `folders`, and then in the working folder."""
        place, _, class_name = reference.rpartition(":")
        if not place or not class_name.isidentifier():
            forms = "FILE.py:Class or package.module:Class"
            raise ValueError(f"a model of your own is named as {forms}, not {reference!r}")
        searched = tuple(folder.resolve() for folder in (*folders, Path.cwd()))
        if not place.lower().endswith(".py"):
            return cls(reference, searched)
        for folder in searched:
            path = (folder / Path(place).expanduser()).resolve()
            if path.is_file():
                return cls(reference, (path.parent,), path, path.read_bytes())
        raise ValueError(f"the model {reference} cannot be found: there is no file {place}")

    def load(self) -> type[nn.Module]:
        """Imports the class, which runs the code of its file."""
        place, _, class_name = self.reference.rpartition(":")
        sys.path += [str(folder) for folder in self.folders if str(folder) not in sys.path]
        try:
            if self.path is None:
                importlib.invalidate_caches()
                module = importlib.import_module(place)
            else:
                module = _run_file(self.path, self.source)
        except (Exception, SystemExit) as error:
            problem = described_error(error)
            raise ValueError(f"the model {self.reference} cannot be imported: {problem}") from error
        found = getattr(module, class_name, None)
        if found is None:
            classes = [name for name, value in vars(module).items() if is_model_class(value)]
            raise ValueError(f"{place} has no class {class_name}.{suggestion(class_name, classes)}")
        if not is_model_class(found):
            raise ValueError(f"{self.reference} must be a subclass of torch.nn.Module")
        return found

    def named_from(self, folder: Path) -> str:
        """The reference as a preset in that folder must spell it."""
        if self.path is None:
            return self.reference
        class_name = self.reference.rpartition(":")[2]
        return f"{os.path.relpath(self.path, folder.resolve())}:{class_name}"

    def digest(self) -> str | None:
        """Changes with the file in which the class is defined."""
        return source_digest(self.load()) if self.path is None else _digest(self.source)


def is_model_class(value: object) -> bool:
    return isinstance(value, type) and issubclass(value, nn.Module)


def source_digest(model_class: type[nn.Module]) -> str | None:
    """A digest of the file that defines the class. None if it has no file, as in a notebook."""
    try:
        return _digest(Path(inspect.getfile(model_class)).read_bytes())
    except (TypeError, OSError):
        return None


def described_error(error: BaseException) -> str:
    """An error in a user's code as one line, with the place outside any library where it arose."""
    libraries = (str(Path(__file__).parents[1]), sys.prefix, sys.base_prefix, "<")
    frames = traceback.extract_tb(error.__traceback__)
    own = [frame for frame in frames if not frame.filename.startswith(libraries)]
    place = f" ({Path(own[-1].filename).name}, line {own[-1].lineno})" if own else ""
    return f"{type(error).__name__}: {error}{place}"


def _digest(source: bytes) -> str:
    return hashlib.sha256(source).hexdigest()[:16]


@functools.cache
def _run_file(path: Path, source: bytes) -> types.ModuleType:
    module = types.ModuleType(_module_name(path, source))
    module.__file__ = str(path)
    sys.modules[module.__name__] = module  # dataclasses and pickle look a class's module up
    try:
        exec(compile(source, str(path), "exec"), vars(module))
    except BaseException:
        del sys.modules[module.__name__]
        raise
    return module


def _module_name(path: Path, source: bytes) -> str:
    """The file's own name, so that a pickle finds the class again, unless that is taken."""
    if path.stem.isidentifier() and path.stem not in sys.modules:
        found = importlib.util.find_spec(path.stem)
        if found is None or found.origin == str(path):
            return path.stem
    return f"_dnsd_model_{_digest(source + bytes(path))}"
