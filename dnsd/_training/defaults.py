"""From the settings that a user gave to a recipe, with the defaults that suit the data."""

import contextlib
import warnings

from .._data.dataset import Dataset
from .._nn.factory import has_flags
from .._nn.model_code import ModelCode
from .._nn.plan import ClassPlan
from .._tasks.labelled import WHOLE_GRAPHS
from .._tasks.table import kind_of_task
from .recipe import DEFAULT_MODEL, Recipe
from .settings import AUTO, Settings, merged
from .source import Source, check_recipe_fits, completed_for


def recipe_before_reading(
    settings: Settings, synthetic: bool, code: ModelCode | None = None
) -> Recipe:
    """A first recipe, so that a mistake in the settings need not wait for a large file.

    A width that the usual number of stalks does not divide is no mistake yet: the data may be whole
    graphs, which have another.
    """
    try:
        return Recipe.of(settings, synthetic, code)
    except ValueError:
        with contextlib.suppress(ValueError):
            if not synthetic and has_flags(settings.get("model", DEFAULT_MODEL)):
                return Recipe.of(WHOLE_GRAPHS.of_dnsd_models | settings, synthetic)
        raise


def recipe_for(settings: Settings, source: Source, code: ModelCode | None = None) -> Recipe:
    """The recipe for that data. Refuses settings that do not apply, and warns of unused data."""
    synthetic = not isinstance(source, Dataset)
    recipe = completed_for(source, Recipe.of(with_defaults(settings, source), synthetic, code))
    check_recipe_fits(source, recipe)
    if isinstance(recipe.plan, ClassPlan):
        _warn_of_unused_sizes(settings, recipe.plan, source)
    return recipe


def with_defaults(settings: Settings, source: Source) -> Settings:
    """The settings over the defaults of the data's task. None means unset, but for `patience`."""
    if not isinstance(source, Dataset):
        return settings | {"task": source.task}
    settings = _decided_by_the_data(settings, source)
    defaults = kind_of_task(source.task).defaults(source)
    of_model = defaults.of_dnsd_models if has_flags(settings.get("model", DEFAULT_MODEL)) else {}
    given = {
        name: value for name, value in settings.items() if value is not None or name == "patience"
    }
    return merged(defaults.of_any_model, of_model, given, {"task": source.task})


def _decided_by_the_data(settings: Settings, dataset: Dataset) -> Settings:
    """The settings with a value, or None, in place of each `AUTO`."""
    decided = dict(settings)
    if settings.get("metric") == AUTO:
        decided["metric"] = kind_of_task(dataset.task).better_metric(dataset)
    if settings.get("normalize") == AUTO:
        decided["normalize"] = "rows" if dataset.has_word_counts else None
    return decided


def _warn_of_unused_sizes(settings: Settings, plan: ClassPlan, source: Source) -> None:
    """A user's class gets its options alone. A sweep gives one set of sizes to all its models, so
    the others are no error."""
    gives_states = isinstance(source, Dataset) and (
        source.has_whole_graphs or kind_of_task(source.task).label_form is None
    )
    sizes = ["stalks", "layers"] if gives_states else ["hidden", "stalks", "layers"]
    if unused := [f"--{name}" for name in sizes if settings.get(name)]:
        advice = "give it its own with --option NAME=VALUE"
        warnings.warn(f"{plan.name} is not given {' or '.join(unused)}; {advice}", stacklevel=1)
