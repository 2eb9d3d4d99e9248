"""Settings that a model accepts but ignores, so that one config can serve many models."""

import warnings
from collections.abc import Iterable

from .._nn.factory import MODELS, class_of, has_flags
from .settings import Settings, given_names


def _ignored_by(model: object) -> set[str]:
    """The names of the settings and options that have no effect on that model."""
    names = set() if has_flags(model) else {"flags"}
    if isinstance(model, str) and model in MODELS:
        options = class_of(model)._ignored_options
        if "num_stalks" in options:  # a baseline; any other model warns by itself
            names |= {"stalks", *options}
    return names


def warn_of_ignored(uses: Iterable[tuple[object, Settings]]) -> None:
    """Takes models with their settings, and warns once of those that none of them heeds."""
    ignoring: dict[str, list[object]] = {}
    heeded: set[str] = set()
    for model, settings in uses:
        given = {*given_names(settings), *settings["options"]}
        ignored = given & _ignored_by(model)
        heeded |= given - ignored
        for name in ignored:
            ignoring.setdefault(name, []).append(model)
    if names := sorted(ignoring.keys() - heeded):
        titles = {getattr(m, "__name__", str(m)) for name in names for m in ignoring[name]}
        verb = "ignores" if len(titles) == 1 else "ignore"
        problem = f"{' and '.join(sorted(titles))} {verb} {', '.join(names)}"
        warnings.warn(f"{problem}, which only other models have", stacklevel=1)
