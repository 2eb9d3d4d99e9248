"""Train a model on a graph, or on the paper's synthetic G5 task."""

import argparse
import json
from pathlib import Path
from typing import Any

import torch

from .._backends.choice import NAMES, use_backend
from .._data.npz import read_npz
from .._data.synthetic import community_task
from .._training import metrics
from .._training.api import default_device, set_seed
from .._training.task import SPLITS, Task
from .._training.trainer import Protocol, Trainer
from .models import FLAGS, MODEL_NAMES, ModelPlan, parse_options

# The paper's sizes: hidden, stalks, layers.
SYNTHETIC_SIZE, REAL_SIZE = (18, 3, 12), (64, 8, 4)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("path", nargs="?", type=Path, help="an .npz graph; without it, the synthetic G5 task")
    add("--model", default="dnsd_diag", choices=MODEL_NAMES, metavar="NAME", help=", ".join(MODEL_NAMES))
    add("--layers", type=int, help="default: 4; 12 on G5; 2 for sheaf_*, mlp, gat and mpnn")
    add("--hidden", type=int, help="channels, stalks times their width (default: 64; 18 on G5)")
    add("--stalks", type=int, help="default: 8; 3 on G5")
    for flag in FLAGS:
        add(
            f"--{flag}",
            action=argparse.BooleanOptionalAction,
            help="on by default for dnsd models, unlike in create_model",
        )
    add("--option", action="append", default=[], metavar="NAME=VALUE", help="any other of the model's")
    add("--epochs", type=int, default=500, help="at most this many (default: 500)")
    add("--seed", type=int, default=42, help="default: 42")
    add("--split", type=int, default=0, help="which of the file's splits (default: 0)")
    add("--backend", choices=NAMES, help="default: DNSD_BACKEND, or auto")
    add("--device", help="cpu, cuda or cuda:N (default: a GPU if there is one)")
    add("--json", action="store_true", help="print one JSON object and nothing else")


def run(arguments: argparse.Namespace) -> None:
    device = choose_device(arguments.device)
    protocol = Protocol(epochs=arguments.epochs)
    set_seed(arguments.seed)
    if arguments.path is None:
        data, held_out = community_task(level=5, seed=arguments.seed)
    else:
        data, held_out = read_npz(arguments.path), None
    task = Task.of(_pick_split(data, arguments.split), device)
    test = None if held_out is None else Task.of(held_out, device)

    model = _plan(arguments).build(task.x.shape[1], int(task.y.max()) + 1).to(device)
    with use_backend(arguments.backend) as ran:
        trainer = Trainer(model, task, protocol, test)
        trainer.run(progress=not arguments.json)
        logits = trainer.test.logits(model)
    nodes = trainer.test.nodes.get("test")
    scored = None if nodes is None else (logits[nodes], trainer.test.y[nodes])
    result = {
        "model": arguments.model,
        "test_accuracy": scored and metrics.accuracy(*scored),
        "test_roc_auc": scored and metrics.roc_auc(*scored),
        "backend": "+".join(sorted(ran)) or "torch",
        "device": str(device),
        "threads": torch.get_num_threads(),
        "epochs": trainer.epoch,
        "best_epoch": trainer.best_epoch,
        "seconds": trainer.seconds,
        "nodes": task.graph.num_nodes,
        "edges": task.graph.num_edges,
    }
    print(json.dumps(result) if arguments.json else _summary(result))


def choose_device(name: str | None) -> torch.device:
    if name is None:
        return default_device()
    try:
        return torch.empty(0, device=name).device
    except (RuntimeError, AssertionError, ImportError) as error:
        raise ValueError(f"--device {name} cannot be used: {str(error).splitlines()[0]}") from error


def _pick_split(data: Any, split: int) -> Any:
    count = data.train_mask.shape[1] if data.train_mask.dim() == 2 else 1
    if not 0 <= split < count:
        raise ValueError(f"--split must be from 0 to {count - 1}, not {split}")
    if data.train_mask.dim() == 2:
        for name in SPLITS:
            data[f"{name}_mask"] = data[f"{name}_mask"][:, split]
    return data


def _plan(arguments: argparse.Namespace) -> ModelPlan:
    hidden, stalks, layers = SYNTHETIC_SIZE if arguments.path is None else REAL_SIZE
    sizes = {"hidden": hidden, "stalks": stalks, "layers": layers if "nsd" in arguments.model else 2}

    def given(names: Any) -> dict[str, Any]:
        return {name: value for name in names if (value := getattr(arguments, name)) is not None}

    options = given(FLAGS) | parse_options(arguments.option)
    return ModelPlan(arguments.model, **sizes | given(sizes), options=options)


def _summary(result: dict[str, Any]) -> str:
    scores = [
        f"{label} {result[key]:.2%}"
        for key, label in (("test_accuracy", "test accuracy"), ("test_roc_auc", "ROC AUC"))
        if result[key] is not None
    ]
    return (
        "{model} on {nodes:,} nodes and {edges:,} stored edges, {backend} back end on {device}\n"
        "{epochs} epochs in {seconds:.1f} s, best at epoch {best_epoch}\n".format(**result)
    ) + (", ".join(scores) or "no test nodes")
