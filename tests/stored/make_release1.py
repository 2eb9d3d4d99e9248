"""Wrote `release1/`: what users can have stored with commit 57fc255, and what it computed.

It needs that commit's dnsd: PYTHONPATH=CHECKOUT python make_release1.py FOLDER
"""

import argparse
import contextlib
import inspect
import io
import json
import os
import sys
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np
import torch

import dnsd
from dnsd._cli.main import COMMANDS, main

FLAGS = {"adj": True, "odd": True, "gate": True}
SMALL = "--hidden 6 --stalks 2 --layers 2 --device cpu --json"
SEARCH = """graphs: graph.npz
hidden: 6
stalks: 2
layers: [1, 2]
epochs: 3
lr: {low: 1e-3, high: 0.1, log: true}
"""


def models():
    def paper(name, **options):
        return dnsd.create_model(name, 6, 6, 3, 2, 2, **options)

    def nsd(variant, **options):
        return dnsd.NSDModel(6, 3, 2, 2, 1, variant, **options)

    between = {"node_mlp": 3, "input_skip": True, "share_layers": True, "dropout": 0.2}
    return {
        "conv": dnsd.DNSDConv(6, num_stalks=3),
        "streamed conv": dnsd.DNSDConv(6, num_stalks=2, map_type="orthogonal", use_diff_mlp=True),
        "dnsd_diag": paper("dnsd_diag", **FLAGS, **between, stalk_dropout=0.3),
        "dnsd_full": dnsd.DNSD_Full(6, 6, 3, 1, 2, as_printed=True),
        **{name: paper(name) for name in ("nsd_full", "mlp", "gat", "mpnn")},
        "diagonal": nsd("diagonal", dropout=0.3, input_dropout=0.1, add_self_loops=True),
        "general": nsd("general", add_lp=True, sparse_learner=True, second_linear=True),
        "orthogonal": nsd("orthogonal", add_hp=True, use_edge_weights=True, jknet=True),
        "low_rank": nsd("low_rank", rank=2),
    }


def step(model, x, *graph):
    torch.manual_seed(1)
    x = x.detach().requires_grad_()
    out = model(x, *graph)
    return [out.detach(), *torch.autograd.grad(out.sin().sum(), [x, *model.parameters()])]


def store_modules():
    torch.manual_seed(0)
    x, edges = torch.randn(9, 6, dtype=torch.float64), torch.randint(9, (2, 30))
    graph, weights, built = dnsd.Graph(edges, 9), 3 * torch.rand(30).double(), models()
    found = {"x": x, "edge_index": edges, "edge_weight": weights}
    for name, model in built.items():
        for parameter in model.double().parameters():
            parameter.detach().add_(0.3 * torch.randn_like(parameter))
        found[f"{name}, training"] = step(model.train(), x, graph)
        found[name] = step(model.eval(), x, graph)
        if name in ("conv", "streamed conv", "general", "orthogonal"):
            found[f"{name}, weighted"] = step(model, x, edges, weights)[:2]
            program = torch.export.export(model, (x, edges, weights))
            for node in program.graph.nodes:
                node.meta.pop("stack_trace", None)
            torch.export.save(program, f"{name.replace(' ', '_')}.pt2")
    with tempfile.TemporaryDirectory() as folder:
        torch.distributed.init_process_group("gloo", f"file://{folder}/store", None, 1, 0)
        share = dnsd.distributed.GraphShare(edges, 9)
        torch.distributed.destroy_process_group()
    trained = dnsd.load_model("unbroken")
    predictions = trained.predict("graph.npz")
    pickled = {"graph": graph, "share": share, "trained": trained, "predictions": predictions}
    torch.save({"models": built, **pickled}, "pickled.pt")
    torch.save(found, "computed.pt")


def train(flags):
    with contextlib.redirect_stdout(io.StringIO()) as out:
        main(f"train graph.npz {SMALL} {flags}".split())
    return out.getvalue()


def store_runs():
    from dnsd._nn.plan import MODEL_NAMES
    from dnsd._training.trainer import Trainer

    rng = np.random.default_rng(0)
    y = np.arange(60) % 2
    x = (y[:, None] + rng.normal(size=(60, 3))).astype(np.float32)
    np.savez("graph.npz", node_features=x, node_labels=y, edges=rng.integers(60, size=(150, 2)))
    flags = "--directed --epochs 6 --seeds 2 --metric loss --class-weights --option dropout=0.2"
    train(f"{flags} --out unbroken")
    real, epochs = Trainer._evaluate, iter(range(100))

    def evaluate(trainer):
        if next(epochs) == 9:
            raise KeyboardInterrupt
        return real(trainer)

    every_epoch = mock.patch("dnsd._training.experiment.CHECKPOINT_SECONDS", 0)
    with every_epoch, mock.patch.object(Trainer, "_evaluate", evaluate):
        train(f"{flags} --out interrupted")
    os.remove("unbroken/curves.png")

    results = {}
    for name in MODEL_NAMES:
        result = json.loads(train(f"--model {name} --directed --epochs 3 --metric loss"))
        results[name] = result["runs"][0]
    Path("trials.json").write_text(json.dumps(results, indent=1))
    Path("search.yaml").write_text(SEARCH)
    main(["search", "search.yaml", "--out", "search", "--trials", "2", "--workers", "1", "--quiet"])


def store_interface():
    def parameters(function):
        listed = inspect.signature(function).parameters.values()
        return [f"{p.kind.name} {p.replace(annotation=p.empty)}" for p in listed]

    found = {}
    for module in (dnsd, dnsd.ops, dnsd.distributed):
        for name in module.__all__:
            thing, path = getattr(module, name), f"{module.__name__}.{name}"
            if callable(thing) and thing is not dnsd.NSDVariant:
                found[path] = parameters(thing)
            for method, value in inspect.getmembers(thing, inspect.isfunction):
                ours = inspect.isclass(thing) and value.__module__.startswith("dnsd")
                if ours and not method.startswith("_"):
                    found[f"{path}.{method}"] = parameters(value)
    flags = {}
    for name, command in COMMANDS.items():
        command.add_arguments(parser := argparse.ArgumentParser())
        flags[name] = sorted(parser._option_string_actions)
    ops = [name[6:] for name in torch._C._dispatch_get_all_op_names() if name.startswith("dnsd::")]
    schemas = {name: str(getattr(torch.ops.dnsd, name).default._schema) for name in sorted(ops)}
    parts = {"signatures": found, "flags": flags, "schemas": schemas}
    text = ",\n".join(
        f'"{part}": {{\n' + ",\n".join(json.dumps({k: v})[1:-1] for k, v in rows.items()) + "\n}"
        for part, rows in parts.items()
    )
    Path("interface.json").write_text(f"{{\n{text}\n}}\n")


if __name__ == "__main__":
    os.makedirs(sys.argv[1])
    os.chdir(sys.argv[1])
    torch.set_num_threads(1)
    store_runs()
    store_modules()
    store_interface()
