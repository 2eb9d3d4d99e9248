"""The table of tasks. Each of its names is a value of `--task`."""

from .._checks import check_choice
from .classification import Classification
from .kind import TaskKind
from .links import LinkPrediction
from .multilabel import Multilabel
from .regression import Regression

TASKS: dict[str, TaskKind] = {
    kind.name: kind for kind in (Classification(), Regression(), Multilabel(), LinkPrediction())
}
# Runs and sweeps leave this name out of what they store.
DEFAULT_TASK = Classification.name
METRICS = tuple(dict.fromkeys(name for kind in TASKS.values() for name in kind.objective.METRICS))


def kind_of_task(name: str | None, argument: str = "task") -> TaskKind:
    """The task of that name, or the default one. `argument` is what a user has called the name."""
    name = DEFAULT_TASK if name is None else name
    check_choice(argument, name, TASKS)
    return TASKS[name]
