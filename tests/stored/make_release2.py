"""Wrote `release2/`: what users can have stored with commit 8c2f812, and what it computed.

It needs that commit's dnsd: PYTHONPATH=CHECKOUT python make_release2.py FOLDER
"""

import argparse
import contextlib
import inspect
import itertools
import json
import os
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import torch
from torch_geometric.data import Data
from torch_geometric.nn import GCN

import dnsd
from dnsd._cli.main import COMMANDS, main

SMALL = {"hidden": 4, "stalks": 2, "layers": 1}
TRAINING = {"epochs": 5, "patience": 0, "device": "cpu", "json": True}
SWEEP = """graphs:
  - {path: edges.csv, nodes: nodes.csv, label: kind, name: classes}
  - {path: edges.csv, nodes: nodes.csv, label: price, name: values}
  - {path: edges.csv, name: links, task: link}
  - {path: molecules.csv, smiles: smiles, label: size, name: molecules}
  - {path: repeats.csv, smiles: smiles, label: size, name: repeats}
hidden: 4
stalks: 2
layers: 1
epochs: 2
"""


def write_tables():
    rng, size = np.random.default_rng(0), 48
    source = rng.integers(size, size=110)
    target = source // 4 * 4 + (source + rng.integers(1, 4, size=110)) % 4
    edges = {"source": source, "target": target, "w": rng.random(110).round(2)}
    pd.DataFrame(edges | {"via": rng.choice(["air", "sea"], 110)}).to_csv("edges.csv", index=False)
    a = rng.normal(size=size).round(3)
    days = pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(300, size=size), "D")
    nodes = {
        "id": range(size),
        "a": a,
        "joined": days.strftime("%Y-%m-%d"),
        "zip": rng.choice([10001, 60601, 94110], size),
        "town": rng.choice(["Oslo", "Köln", "NA"], size),
        "bag": [f"[{k % 3}, {0.5 * (k % 2)}]" for k in range(size)],
        "kind": np.where(a > 0, "up", "down"),
        "price": (500 + 20 * a).round(2),
        "big": a > 0.3,
        "small": a < -0.3,
        "g": np.arange(size) // 4,
        "shape": np.arange(size) // 4 % 4,
    }
    pd.DataFrame(nodes).to_csv("nodes.csv", index=False)
    chains = [("C" * k + end, k + 0.5) for k in range(1, 6) for end in ("", "O", "=O", "c1ccccc1")]
    molecules = pd.DataFrame(chains, columns=["smiles", "size"])
    molecules.to_csv("molecules.csv", index=False)
    pd.concat([molecules, molecules]).to_csv("repeats.csv", index=False)


def cases(place):
    """For each run: the data, the options that `predict` takes too, and `fit`'s others."""
    edges, nodes = place / "edges.csv", {"nodes": place / "nodes.csv"}
    frame = pd.read_csv(place / "nodes.csv", keep_default_na=False)
    frame = frame.astype({"a": "float32", "zip": "category"}).drop(columns="id")
    frames = pd.read_csv(edges), {"nodes": frame}
    numbers = {"ignore": ["joined", "zip", "town", "bag", "kind", "big", "small", "g", "shape"]}
    smiles = {"smiles": "smiles", "label": "size"}
    ring = torch.tensor([[0, 1, 2], [1, 2, 0]])
    graphs = [
        Data(torch.eye(3) * k / 9, ring, y=torch.tensor([k % 2]), edge_weight=torch.ones(3) * k)
        for k in range(20)
    ]

    def instance(build):
        torch.manual_seed(0)
        return {"model": build(), "label": "price", **numbers}

    own_edges = {"weight": "w", "edge_features": "via", "directed": True}
    zoo = dnsd.zoo.DiscreteDiagSheafDiffusion
    return {
        "classes": (edges, nodes, SMALL | own_edges | {"label": "kind"}),
        "frames": (*frames, SMALL | {"label": "kind"}),
        "values": (edges, nodes, SMALL | {"label": "price", "model": zoo.__name__}),
        "multilabel": (edges, nodes, SMALL | {"label": ["big", "small"]}),
        "sampled": (edges, nodes, SMALL | {"label": "kind", "batch_size": 20}),
        "links": (edges, {}, SMALL | {"task": "link"}),
        "directed_links": (edges, nodes, SMALL | {"task": "link", "directed": True}),
        "as_wide_as_its_classes": (edges, nodes, SMALL | {"graph": "g", "label": "shape"}),
        "molecules": (place / "molecules.csv", {}, SMALL | smiles | {"batch_size": 5}),
        "repeats": (place / "repeats.csv", {}, SMALL | smiles),
        "pyg": (graphs, {}, SMALL | {"batch_size": 6, "pool": "mean"}),
        "pyg_instance": (edges, nodes, instance(lambda: GCN(1, 4, 2))),
        "directed_instance": (
            edges,
            nodes,
            instance(lambda: dnsd.create_model("dnsd_diag", 1, 4, 1, 1, 2)) | {"directed": True},
        ),
        "zoo_instance": (
            edges,
            nodes,
            instance(lambda: zoo(input_dim=1, output_dim=3, hidden_channels=2, layers=1)),
        ),
    }


def store_runs():
    from dnsd._training.progress import Progress

    pickled, real = {}, Progress.end_epoch
    for name, (source, shared, options) in cases(Path()).items():
        model = dnsd.fit(source, **shared, **options, **TRAINING, out=f"{name}/ended")
        pickled[name] = model, model.predict(source, **shared), model.embed(source, **shared)

        def end_epoch(*given, epochs=itertools.count()):  # noqa: B008
            if next(epochs) == 3:
                raise KeyboardInterrupt
            real(*given)

        with (
            mock.patch("dnsd._training.experiment.CHECKPOINT_SECONDS", 0),
            mock.patch("dnsd._training.trainer.READ_SECONDS", 0),
            mock.patch.object(Progress, "end_epoch", end_epoch),
            contextlib.suppress(KeyboardInterrupt),
        ):
            dnsd.fit(source, **shared, **options, **TRAINING, out=f"{name}/interrupted")
    torch.save(pickled, "trained.pt")
    Path("sweep.yaml").write_text(SWEEP)
    main(["sweep", "sweep.yaml", "--out", "sweep", "--workers", "1", "--quiet"])
    reports = [path for path in Path("sweep").iterdir() if path.suffix in (".csv", ".tex")]
    for path in [*Path().rglob("*.png"), *Path().rglob("*.lock"), *reports]:
        path.unlink()


def models():
    names = ("gcn", "sage", *dnsd.zoo.__all__)
    short = {"BUNNModel": {"num_gnn": 1}, "CSNN": {"gnn_layers": 1, "gnn_hidden": 3}}
    return {
        **{name: dnsd.create_model(name, 4, 4, 3, 1, 2, **short.get(name, {})) for name in names},
        "conv": dnsd.DNSDConv(4, num_stalks=2),
        "conv with features": dnsd.DNSDConv(4, num_stalks=2, map_type="full", edge_dim=2),
        "nsd": dnsd.NSDModel(4, 3, 2, 2, 1, "orthogonal", add_hp=True),
        "nsd with features": dnsd.NSDModel(4, 3, 2, 2, 1, "general", edge_dim=2),
    }


EXPORTED = ("gcn", "DiscreteDiagSheafDiffusion", "conv", "conv with features", "nsd with features")


def step(model, x, graph, **more):
    x = x.detach().requires_grad_()
    out = model(x, graph, **more)
    return [out.detach(), *torch.autograd.grad(out.sin().sum(), [x])]


def store_modules():
    torch.manual_seed(0)
    ring = torch.stack([torch.arange(7), torch.arange(7).roll(1)])
    x, edges = torch.randn(7, 4).double(), torch.cat([ring, ring.flip(0)], 1)
    attr, built = torch.randn(14, 2).double(), models()
    found = {"x": x, "edge_index": edges, "edge_attr": attr}
    for name, model in built.items():
        more = {"edge_attr": attr} if name.endswith("features") else {}
        found[name] = step(model.double().eval(), x, edges, **more)
        if name in EXPORTED:
            program = torch.export.export(model, (x, edges), more)
            for node in program.graph.nodes:
                node.meta.pop("stack_trace", None)
            torch.export.save(program, f"{name.replace(' ', '_')}.pt2")
    bipartite = dnsd.ops.bipartite_graph(edges, (x, x))[0]
    torch.save({"models": built, "graph": dnsd.Graph(edges, 7), "pair": bipartite}, "pickled.pt")
    torch.save(found, "computed.pt")


def store_interface():
    from dnsd._data.reading import OPTIONS

    from dnsd._nn.factory import FLAGS, MODELS
    from dnsd._training.recipe import SETTINGS

    def parameters(function):
        listed = inspect.signature(function).parameters.values()
        return [f"{p.kind.name} {p.replace(annotation=p.empty)}" for p in listed]

    public = {
        f"{module.__name__}.{name}": getattr(module, name)
        for module in (dnsd, dnsd.ops, dnsd.distributed, dnsd.zoo)
        for name in module.__all__
    }
    public["dnsd._training.trained.TrainedModel"] = type(dnsd.load_model("classes/ended"))
    found = {}
    for path, thing in public.items():
        if callable(thing) and thing is not dnsd.NSDVariant and "._" not in path:
            found[path] = parameters(thing)
        for method, value in inspect.getmembers(thing, inspect.isfunction):
            ours = inspect.isclass(thing) and value.__module__.startswith("dnsd")
            if ours and not method.startswith("_"):
                found[f"{path}.{method}"] = parameters(value)
    keywords = sorted({*OPTIONS, *SETTINGS, *FLAGS, "option"} - {"split_file"})
    found["dnsd.fit"][-1:] = [f"KEYWORD_ONLY {name}" for name in keywords]
    flags = {}
    for name, command in COMMANDS.items():
        command.add_arguments(parser := argparse.ArgumentParser())
        flags[name] = sorted(parser._option_string_actions)
    ops = [name[6:] for name in torch._C._dispatch_get_all_op_names() if name.startswith("dnsd::")]
    schemas = {name: str(getattr(torch.ops.dnsd, name).default._schema) for name in sorted(ops)}
    keys = {name: list(dnsd.create_model(name, 4, 4, 3, 1, 2).state_dict()) for name in MODELS}
    parts = {"signatures": found, "flags": flags, "schemas": schemas, "keys": keys}
    text = ",\n".join(
        f'"{part}": {{\n' + ",\n".join(json.dumps({k: v})[1:-1] for k, v in rows.items()) + "\n}"
        for part, rows in parts.items()
    )
    Path("interface.json").write_text(f"{{\n{text}\n}}\n")


if __name__ == "__main__":
    os.makedirs(sys.argv[1])
    os.chdir(sys.argv[1])
    torch.set_num_threads(1)
    write_tables()
    store_runs()
    store_modules()
    store_interface()
