"""`Recipe`: a model and how to train it, checked and typed."""

import dataclasses
import math

import torch
from torch import nn

from .._checks import check_choice, check_count, check_flags, check_options
from .._data.preparation import NORMALIZATIONS, Preparation
from .._json import JsonObject
from .._nn.diffusion import ALIASES
from .._nn.factory import FLAGS, class_of
from .._nn.model_code import ModelCode, is_model_class, is_reference, source_digest
from .._nn.plan import ClassPlan, InstancePlan, ModelPlan, NamedPlan
from .._tasks.graphs import POOLS
from .._tasks.table import DEFAULT_TASK, METRICS, TASKS, kind_of_task
from .._tasks.task import Task
from .limits import check_size
from .options import NUMBERS, TrainingOptions
from .seeds import set_seed
from .settings import AUTO, OF_THE_TASK, OPTIONAL, SETTINGS, SIZES, Settings, parse_flags

DEFAULT_MODEL = "dnsd_diag"
# The DNSD paper's.
SYNTHETIC_SIZES = {"hidden": 18, "stalks": 3, "layers": 12}
REAL_SIZES = {"hidden": 64, "stalks": 8, "layers": 4}
SCHEDULES = ("plateau", "cosine", "constant")
NORMALIZE_VALUES = (*NORMALIZATIONS, "none", AUTO)


@dataclasses.dataclass(frozen=True)
class Recipe:
    plan: ModelPlan
    training: TrainingOptions = dataclasses.field(default_factory=TrainingOptions)
    metric: str = "accuracy"  # what picks the best epoch, and drives the scheduler
    class_weights: bool = False
    task: str | None = None  # None until the data has been read, unless the user names one
    batch_size: int | None = None
    neighbours: int | None = None
    pool: str | None = None
    preparation: Preparation = dataclasses.field(default_factory=Preparation)

    def __post_init__(self) -> None:
        check_flags(class_weights=self.class_weights)
        if self.task is None:
            check_choice("metric", self.metric, METRICS)
        else:
            kind = kind_of_task(self.task)
            check_choice(f"the metric for {self.task}", self.metric, kind.objective.METRICS)
            if self.class_weights and not kind.takes_class_weights:
                raise ValueError(f"--class-weights does not apply to --task {self.task}")
        check_choice("pool", self.pool, (None, *POOLS))
        if self.batch_size is not None:
            check_count("batch_size", self.batch_size)
        if self.neighbours is not None:
            check_count("neighbours", self.neighbours)
        if self.training.sheaf_decay is not None and not self.plan.sheaf_parts:
            problem = f"is for dnsd's sheaf models that learn maps, not for {self.plan.title}"
            raise ValueError(f"--sheaf-decay {problem}")

    @classmethod
    def of(cls, settings: Settings, synthetic: bool, code: ModelCode | None = None) -> "Recipe":
        """Reads settings, with the DNSD paper's for any that is not set. Raises a ValueError for a
        wrong one, or if a built-in model cannot be built with them.

        Args:
            synthetic: the data is the paper's generator, which has other sizes.
            code: that of a user's model; by default it is looked for in the working folder.
        """
        try:
            check_options("a recipe", settings, SETTINGS)
            of_task = {
                n: settings[n] for n in ("metric", "class_weights", *OF_THE_TASK) if n in settings
            }
            if of_task.get("metric") == AUTO:
                del of_task["metric"]
            if settings.get("task") in TASKS:
                of_task.setdefault("metric", TASKS[settings["task"]].objective.METRICS[0])
            plan, training = _plan(settings, synthetic, code), _training_options(settings)
            recipe = cls(plan, training, **of_task, preparation=_preparation(settings))
        except TypeError as error:
            raise ValueError(str(error)) from error
        if isinstance(recipe.plan, NamedPlan):
            with torch.device("meta"):
                dataclasses.replace(recipe.plan, layers=min(recipe.plan.layers, 3)).build(1, 2)
        return recipe

    def with_plan(self, plan: ModelPlan) -> "Recipe":
        return dataclasses.replace(self, plan=plan)

    def tried_on(self, task: Task, first_seed: int) -> "Recipe":
        """The recipe once a user's model has been called on the task's data."""
        if isinstance(self.plan, NamedPlan):
            return self
        set_seed(first_seed)  # for the weights of lazy layers
        return self.with_plan(self.plan.tried_on(task.shape, task.example(), first_seed))

    def protocol(self) -> JsonObject:
        """How the model is trained, as a run folder stores it."""
        judged = {"metric": self.metric, "class_weights": self.class_weights}
        return _required_fields(self.training) | judged | self._optional_settings()

    @classmethod
    def default_protocol(cls) -> JsonObject:
        judged = {"metric": cls.metric, "class_weights": cls.class_weights}
        return _required_fields(TrainingOptions()) | judged

    def settings(self) -> Settings:
        """All its settings in one spelling, so that equal recipes give equal settings."""
        return {
            **_settings_of_the_model(self.plan),
            "epochs": self.training.epochs,
            "lr": float(self.training.lr),
            "weight_decay": float(self.training.weight_decay),
            "metric": self.metric,
            "class_weights": bool(self.class_weights),
            "schedule": self.training.schedule,
            "patience": self.training.early_stopping_patience,
            **self._optional_settings(),
        }

    def _optional_settings(self) -> Settings:
        """Those that are not at their defaults."""
        clip, sheaf_decay = self.training.clip, self.training.sheaf_decay
        values = {
            **{name: getattr(self, name) for name in OF_THE_TASK},
            "normalize": self.preparation.normalize,
            "sparse": self.preparation.sparse or None,
            "clip": None if clip == TrainingOptions.clip else float(clip),
            "sheaf_decay": None if sheaf_decay is None else float(sheaf_decay),
        }
        return {name: values[name] for name in OPTIONAL if values[name] not in (None, DEFAULT_TASK)}


def _required_fields(training: TrainingOptions) -> JsonObject:
    fields = dataclasses.asdict(training)
    return {name: value for name, value in fields.items() if name not in OPTIONAL}


def _preparation(settings: Settings) -> Preparation:
    normalize = settings.get("normalize")
    check_choice("normalize", normalize, (None, *NORMALIZE_VALUES))
    sparse = settings.get("sparse")
    return Preparation(
        None if normalize in ("none", AUTO) else normalize, False if sparse is None else sparse
    )


def _settings_of_the_model(plan: ModelPlan) -> Settings:
    if isinstance(plan, ClassPlan):  # it has no stalks and layers that dnsd knows of
        sizes = {"hidden": plan.hidden, "stalks": 0, "layers": 0}
        options = dict(sorted(plan.options.items()))
        return {"model": plan.name, "flags": "none", **sizes, "options": options}
    assert isinstance(plan, NamedPlan), "an instance cannot be written as settings"
    options = {ALIASES.get(name, name): value for name, value in plan.options.items()}
    flags = [flag for flag in FLAGS if options.get(flag, True) and plan.model_class._has_flags]
    left_out = (*FLAGS, *plan.model_class._ignored_options)
    return {
        "model": plan.name,
        "flags": "+".join(flags) or "none",
        **{name: getattr(plan, name) for name in SIZES},
        "options": {name: value for name, value in sorted(options.items()) if name not in left_out},
    }


def _plan(settings: Settings, synthetic: bool, code: ModelCode | None) -> ModelPlan:
    model = settings.get("model", DEFAULT_MODEL)
    if isinstance(model, nn.Module):
        for name in (*SIZES, "flags", "options"):
            if settings.get(name):
                raise ValueError(
                    f"the model is a module that is built already, so it takes no {name}"
                )
        return InstancePlan(model)

    sizes = dict(SYNTHETIC_SIZES if synthetic else REAL_SIZES)
    is_own = is_reference(model) or is_model_class(model)
    if not is_own:
        sizes["layers"] = class_of(model)._default_layers or sizes["layers"]
    sizes |= {name: settings[name] for name in SIZES if name in settings}
    check_count("layers", sizes["layers"], least=0)
    for name, size in sizes.items():
        check_size(name, size)
    options = dict(settings.get("options", {}))
    for name, value in options.items():
        for item in value if is_own and isinstance(value, (list, tuple)) else [value]:
            _check_option(name, item)
    flags = parse_flags(settings.get("flags", "all"))

    if is_reference(model):
        check_count("hidden", sizes["hidden"])
        code = code or ModelCode.find(model)
        return ClassPlan(code.load(), model, sizes["hidden"], options, code.digest())
    if is_own:
        check_count("hidden", sizes["hidden"])
        return ClassPlan(model, model.__name__, sizes["hidden"], options, source_digest(model))
    turned_off = {flag: False for flag in FLAGS if flag not in flags and class_of(model)._has_flags}
    return NamedPlan(model, sizes["hidden"], sizes["stalks"], sizes["layers"], turned_off | options)


def _check_option(name: str, value: object) -> None:
    """A run folder must be able to store it."""
    is_finite = not isinstance(value, float) or math.isfinite(value)
    if not (isinstance(value, (str, int, float, type(None))) and is_finite):
        raise ValueError(f"the option {name} must be a number, a word, true, false or null")


def _training_options(settings: Settings) -> TrainingOptions:
    given: Settings = {
        name: value
        for name, value in settings.items()
        if name in ("epochs", *NUMBERS) and not (value is None and name in OPTIONAL)
    }
    for name in NUMBERS:
        if type(given.get(name, 0)) not in (int, float):
            raise ValueError(f"{name} must be a number, not {given[name]!r}")
    if "patience" in settings:
        if settings["patience"] is not None:
            check_count("patience", settings["patience"], least=0)
        given["early_stopping_patience"] = settings["patience"] or None
    schedule = settings.get("schedule", "plateau")
    check_choice("schedule", schedule, SCHEDULES)
    return TrainingOptions(
        **given, use_scheduler=schedule == "plateau", cosine=schedule == "cosine"
    )
