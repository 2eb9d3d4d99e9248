"""Train a model on a graph, or on the paper's synthetic G5 task."""

import argparse
import functools
import itertools
import json
import sys
from pathlib import Path
from typing import Any

from .._backends.choice import use_backend
from .._checks import check_count
from .._data.dataset import Dataset
from .._data.load import parse_reading, read_dataset
from .._data.synthetic import CENTRES, community_task
from .._data.tables import Reading
from .._nn.plan import FLAGS, MODEL_NAMES, ModelPlan
from .._training.experiment import Experiment
from .._training.metrics import METRICS
from .._training.task import Task
from .._training.trainer import Protocol
from .shared import TABLE_FLAGS, add_machine_flags, add_table_flags, choose_device

# The paper's sizes: hidden, stalks, layers.
SYNTHETIC_SIZE, REAL_SIZE = (18, 3, 12), (64, 8, 4)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("path", nargs="?", help="an .npz, a .mat, an edge list or a data set's name; default: G5")
    add("--directed", action="store_true", help="send from source to target only")
    add_machine_flags(parser)

    add = add_table_flags(parser).add_argument
    add("--label", metavar="COLUMN", help="its labels (default: label, class, target or y)")
    add("--ignore", action="extend", nargs="+", default=[], metavar="COLUMN", help="not features")

    add = parser.add_argument_group("model").add_argument
    add(
        "--model",
        default="dnsd_diag",
        choices=MODEL_NAMES,
        metavar="NAME",
        help=", ".join(MODEL_NAMES),
    )
    add("--layers", type=int, help="default: 4; 12 on G5; 2 for sheaf_*, mlp, gat and mpnn")
    add("--hidden", type=int, help="channels, stalks times their width (default: 64; 18 on G5)")
    add("--stalks", type=int, help="default: 8; 3 on G5")
    for flag in FLAGS:
        note = "on by default for dnsd models, unlike in create_model"
        add(f"--{flag}", action=argparse.BooleanOptionalAction, help=note)
    add("--option", action="append", default=[], metavar="NAME=VALUE", help="any other option")

    add = parser.add_argument_group("training").add_argument
    add("--epochs", type=int, default=500, help="at most this many (default: 500)")
    add("--lr", type=float, default=0.01, help="default: 0.01")
    add("--weight-decay", type=float, default=5e-4, help="default: 5e-4")
    add("--metric", choices=METRICS, default="accuracy", help="what picks the best epoch")
    add("--class-weights", action="store_true", help="weight each class by its rarity")
    add("--seed", type=int, default=42, help="default: 42")
    add("--seeds", type=int, default=1, help="train with this many, from --seed on")
    add("--split", default="0", help="which of the file's splits, or all (default: 0)")

    group = parser.add_argument_group("output")
    group.add_argument("--json", action="store_true", help="print one JSON object and nothing else")
    group.add_argument("--out", type=Path, metavar="FOLDER", help="keep the model and metrics here")
    add = group.add_mutually_exclusive_group().add_argument
    add("--resume", action="store_true", help="go on with the run in --out")
    add("--overwrite", action="store_true", help="replace the run in --out")


def run(arguments: argparse.Namespace) -> None:
    device, plan = choose_device(arguments.device), _plan(arguments)
    check_count("--seed", arguments.seed, least=0)
    check_count("--seeds", arguments.seeds)
    if arguments.resume and arguments.out is None:
        raise ValueError("--resume needs --out, the run's folder")
    settings = ("epochs", "lr", "weight_decay", "metric", "class_weights")
    protocol = Protocol(**{name: getattr(arguments, name) for name in settings})
    plan.build(1, 2)  # a mistake in the flags should not wait for a large file
    dataset = _read(arguments)
    if dataset is not None and arguments.directed and plan.reads_edges_backwards:
        dataset.edges = dataset.edges[::-1].copy()

    @functools.lru_cache(maxsize=1)
    def tasks(seed: int, split: int) -> tuple[Task, Task | None]:
        if dataset is not None:
            return Task.of(dataset.data(split), device), None
        train, test = community_task(level=5, seed=seed)
        return Task.of(train, device), Task.of(test, device)

    seeds = range(arguments.seed, arguments.seed + arguments.seeds)
    splits = _splits(arguments.split, dataset.split_count if dataset else 1)
    if dataset is not None and not arguments.json:
        print(dataset.summary(), file=sys.stderr)
    experiment = Experiment(
        plan,
        protocol,
        list(itertools.product(seeds, splits)),
        tasks,
        dataset.classes if dataset else list(range(len(CENTRES))),
        dataset.encoding if dataset else {"source": "arrays", "directed": False},
        arguments.out,
        progress=not arguments.json,
    )
    with use_backend(arguments.backend):
        result = experiment.run(arguments.resume, arguments.overwrite)
    result = {name: value for name, value in result.items() if name not in ("format", "curves")}
    print(json.dumps(result) if arguments.json else _summary(result))


def _read(arguments: argparse.Namespace) -> Dataset | None:
    given = {flag: getattr(arguments, flag) for flag in (*TABLE_FLAGS, "label", "directed")}
    ignore = [name for names in arguments.ignore for name in names.split(",")]
    how = parse_reading(**given, ignore=ignore)
    if arguments.path is None:
        if how != Reading():
            raise ValueError("the flags for reading a graph need its path, which must come first")
        return None
    dataset = read_dataset(arguments.path, how)
    if len(dataset.classes) < 2:
        raise ValueError(
            f"training needs two classes or more, but {how.nodes or arguments.path} has "
            f"{len(dataset.classes)}; an edge list needs --nodes FILE --label COLUMN"
        )
    return dataset


def _splits(chosen: str, count: int) -> list[int]:
    if chosen == "all":
        return list(range(count))
    if not chosen.isdecimal() or int(chosen) >= count:
        raise ValueError(f"--split must be all or from 0 to {count - 1}, not {chosen}")
    return [int(chosen)]


def _plan(arguments: argparse.Namespace) -> ModelPlan:
    hidden, stalks, layers = SYNTHETIC_SIZE if arguments.path is None else REAL_SIZE
    sizes = {
        "hidden": hidden,
        "stalks": stalks,
        "layers": layers if "nsd" in arguments.model else 2,
    }

    def given(names: Any) -> dict[str, Any]:
        return {name: value for name in names if (value := getattr(arguments, name)) is not None}

    options = given(FLAGS) | dict(map(_parse_option, arguments.option))
    return ModelPlan(arguments.model, **sizes | given(sizes), options=options)


def _parse_option(text: str) -> tuple[str, Any]:
    """NAME=VALUE, where the value is a number, true, false, none or a word."""
    name, equals, value = text.partition("=")
    if not equals:
        raise ValueError(f"--option takes NAME=VALUE, not {text!r}")
    try:
        return name, json.loads(value.lower().replace("none", "null"))
    except json.JSONDecodeError:
        return name, value


def _summary(result: dict[str, Any]) -> str:
    labels = {
        "test_accuracy": "test accuracy",
        "test_roc_auc": "ROC AUC",
        "majority_accuracy": "majority class",
    }
    scores = [
        f"{label} {result[key]:.2%}"
        + ("" if result[f"{key}_std"] is None else f" ± {result[f'{key}_std']:.2%}")
        for key, label in labels.items()
        if result[key] is not None
    ]
    count = len(result["runs"])
    work = f"{count} runs" if count > 1 else "{epochs} epochs (best: {best_epoch})".format(**result)
    graph = "{model} on {nodes:,} nodes and {edges:,} stored edges".format(**result)
    return (
        f"{graph}, {result['backend']} back end on {result['device']}\n"
        f"{work} in {result['seconds']:.1f} s\n{', '.join(scores) or 'no test nodes'}"
    )
