"""Regression, several labels, whole graphs and links, through `fit` and the command."""

import json

import numpy as np
import pandas as pd
import pytest
import torch
import torch_geometric
from sklearn import metrics as sk
from torch_geometric.data import Data
from torch_geometric.nn import GAT, GCN, GIN, global_mean_pool

import dnsd
from dnsd._cli.main import main
from dnsd._nn.factory import MODELS
from dnsd._tasks import metrics
from dnsd._tasks.link_split import pair_keys
from dnsd._training import experiment, run, trainer
from dnsd._training.defaults import with_defaults
from dnsd._training.recipe import Recipe
from dnsd._training.source import open_source, read_options, task_of

from .support import ROOT, case, data_file, python, with_others_in_full
from .sweeps import InProcess, sweep, table
from .test_cli import refusal, train
from .test_runs import Killed, contents

HAS_SAMPLER = torch_geometric.typing.WITH_PYG_LIB or torch_geometric.typing.WITH_TORCH_SPARSE
RNG, N = np.random.default_rng(0), 120
GROUP = np.arange(N) // 10
EDGES = pd.DataFrame(
    [(a, b) for a in range(N) for b in range(a) if GROUP[a] == GROUP[b] and RNG.random() < 0.6],
    columns=["source", "target"],
)
A, B = RNG.normal(size=(2, N)).round(3)
FEATURES = pd.DataFrame({"id": range(N), "a": A, "b": B})
PRICE = np.where(np.arange(N) % 9, 5e4 + 1e3 * A + 0.5, np.nan)
SMALL = {"hidden": 8, "stalks": 2, "layers": 1, "json": True}
TASKS = {
    "regression": {"nodes": FEATURES.assign(price=PRICE), "label": "price"},
    "several values": {"nodes": FEATURES.assign(p=PRICE, q=B / 9), "label": ["p", "q"]},
    "multilabel": {
        "nodes": FEATURES.assign(p=A > 0, q=np.where(B > 0, "yes", "no")),
        "label": "p,q",
    },
    "link": {"task": "link"},
    "graphs": {"nodes": FEATURES.assign(g=GROUP, label=GROUP % 2), "graph": "g", "batch_size": 4},
    "sampled": {"nodes": FEATURES.assign(label=A > 0), "batch_size": 50},
    "sampled links": {"task": "link", "nodes": FEATURES, "batch_size": 70},
}


def fitted(name, **more):
    return dnsd.fit(EDGES, **SMALL | TASKS[name] | more)


def as_flags(place, name):
    """The same from files: those of the data, then the others."""
    EDGES.to_csv(place / "edges.csv", index=False)
    options, data = dict(TASKS[name]), [place / "edges.csv"]
    if "nodes" in options:
        options.pop("nodes").to_csv(place / "nodes.csv", index=False)
        data += ["--nodes", place / "nodes.csv"]
    flags = []
    for key, value in (options | {"hidden": 8, "stalks": 2, "layers": 1}).items():
        flags += [f"--{key.replace('_', '-')}", *(value if isinstance(value, list) else [value])]
    return data, flags


def test_regression_is_in_the_users_units():
    model, nodes = fitted("regression", epochs=150), TASKS["regression"]["nodes"]
    data = dnsd.load_graph(EDGES, nodes=nodes, label="price")
    assert not (data.train_mask | data.val_mask | data.test_mask)[::9].any()
    found, test = model.predict(EDGES, nodes=FEATURES).values[:, 0].numpy(), data.test_mask.numpy()
    trained = PRICE[data.train_mask.numpy()]
    assert model.model.unit.flatten().tolist() == pytest.approx([trained.mean(), trained.std()])
    for who, guess in (("test", found[test]), ("baseline", np.full(test.sum(), trained.mean()))):
        scores = sk.root_mean_squared_error, sk.mean_absolute_error, sk.r2_score
        ours = [model.metrics[f"{who}_{name}"] for name in ("rmse", "mae", "r2")]
        assert ours == pytest.approx([score(PRICE[test], guess) for score in scores])
    assert model.task == "regression" and model.metrics["test_r2"] > 0.8


def test_several_labels():
    values = fitted("several values", epochs=2).metrics
    assert values["test_mae"] == pytest.approx((values["test_mae/p"] + values["test_mae/q"]) / 2)
    model = fitted("multilabel", epochs=60)
    found, truth = model.predict(EDGES, nodes=FEATURES), np.stack([A > 0, B > 0], 1)
    test = dnsd.load_graph(EDGES, **TASKS["multilabel"]).test_mask
    area = sk.roc_auc_score(truth[test], found.probabilities[test])
    assert model.metrics["test_roc_auc"] == pytest.approx(area) and area > 0.9
    assert found.labels == [
        [n for n, p in zip("pq", row, strict=True) if p > 0.5] for row in found[2]
    ]
    tags = FEATURES.assign(label=["x|y", "y", ""] * (N // 3))
    data = dnsd.load_graph(EDGES, nodes=tags, task="multilabel")
    assert data.classes == ["x", "y"] and data.y[:3].nan_to_num(9).tolist() == [
        [1, 1],
        [0, 1],
        [9, 9],
    ]


@pytest.mark.parametrize("as_on_a_gpu", [False, True])
@pytest.mark.parametrize("seed", range(5))
def test_roc_auc_with_ties_and_gaps(seed, as_on_a_gpu, monkeypatch):
    monkeypatch.setattr(metrics, "needs_dispatcher", lambda tensors: as_on_a_gpu)
    rng = np.random.default_rng(seed)
    scores, truth = rng.integers(5, size=(40, 3)), rng.choice([0, 1, np.nan], (40, 3))
    known = ~np.isnan(truth)
    expected = [sk.roc_auc_score(truth[k, c], scores[k, c]) for c, k in enumerate(known.T)]
    found = metrics.roc_auc(torch.tensor(scores), torch.tensor(truth))
    assert found.tolist() == pytest.approx(expected)


@pytest.mark.parametrize("directed", [False, True])
@pytest.mark.parametrize("batch_size", [None, 70])
def test_held_out_links_pass_no_messages(directed, batch_size):
    edges = pd.concat([EDGES, EDGES[::3], EDGES[::2].set_axis(["target", "source"], axis=1)])
    source = open_source(edges, read_options(task="link", directed=directed))
    recipe = Recipe.of(with_defaults({"batch_size": batch_size, "options": {}}, source), False)
    task = task_of(source, recipe, torch.device("cpu"), 0, 3, "always")
    seen, model = [], recipe.plan.network(task.shape)
    model.register_forward_pre_hook(lambda _, given: seen.append(given[0]))
    list(task.losses(model, None))
    task.outputs(model)
    ids = {row.numpy().tobytes(): k for k, row in enumerate(source.x)}

    def keys(pairs):
        return set(pair_keys(pairs, len(ids)).tolist())

    def global_ends(inputs):
        return torch.tensor([ids[row.numpy().tobytes()] for row in inputs.x])[inputs.edge_index]

    every, passed = (
        keys(torch.from_numpy(source.edges.ends)),
        set().union(*(keys(global_ends(i)) for i in seen)),
    )
    joined, apart = (
        {n: keys(p[:, y[:, 0] == k]) for n, (p, y) in task._questions.items()} for k in (1, 0)
    )
    assert passed == every - joined["val"] - joined["test"] and not joined["val"] & joined["test"]
    assert [len(joined[n]) for n in ("val", "test")] == [round(s * len(every)) for s in (0.05, 0.1)]
    assert not every & set().union(*apart.values())
    for_training = keys(task._split.non_edges_for_training(torch.zeros(2, 200_000), None))
    assert not for_training & passed and for_training >= joined["val"] | joined["test"]
    assert not apart["val"] & apart["test"]


def test_links_are_learned_and_listed():
    model = fitted("link", epochs=120, hidden=32, layers=2)
    assert model.metrics["test_roc_auc"] > 0.85 and model.metrics["test_average_precision"] > 0.75
    top, known = model.predict(EDGES, top=2), {frozenset(map(str, e)) for e in EDGES.to_numpy()}
    assert len(top.sources) == 2 * len(set(top.sources))
    assert not any({s, t} in known or s == t for s, t in zip(*top[:2], strict=True))
    again = model.predict(EDGES, pairs=list(zip(*top[:2], strict=True)))
    assert again[:2] == top[:2] and torch.allclose(again.scores, top.scores)
    others = [(top.sources[0], t) for t in set(top.sources) if {top.sources[0], t} not in known]
    scores = model.predict(EDGES, pairs=[pair for pair in others if pair[0] != pair[1]]).scores
    assert torch.allclose(scores.topk(2).values, top.scores[:2])
    with pytest.raises(ValueError, match="'999' is no node"):
        model.predict(EDGES, pairs=[(1, 2), (3, 999), (4, 5)])


def rings(count=40):
    """A graph's label is the parity of its size, and its edges have a feature."""
    graphs = []
    for size in (3 + k % 4 for k in range(count)):
        ring = torch.stack([torch.arange(size), torch.arange(size).roll(1)])
        x, attr = torch.eye(2)[[size % 2] * size], torch.eye(2)[torch.arange(size) % 2]
        graphs.append(Data(x, ring, attr, y=torch.tensor([size % 2])))
    return graphs


def test_whole_graphs_from_each_source(tmp_path):
    graphs = rings()
    batch = torch_geometric.data.Batch.from_data_list(graphs)
    columns = {
        "A": batch.edge_index.T + 1,
        "graph_indicator": batch.batch + 1,
        "graph_labels": batch.y,
    }
    columns |= {"node_labels": batch.x.argmax(1), "edge_labels": batch.edge_attr.argmax(1)}
    for name, values in columns.items():
        np.savetxt(tmp_path / f"RINGS_{name}.txt", values, "%d", ", ")
    own = (torch.arange(batch.num_nodes) - batch.ptr[batch.batch]).numpy()
    nodes = pd.DataFrame(
        {"g": batch.batch, "id": own, "kind": np.array(["p", "q"])[columns["node_labels"]]}
    )
    edges = pd.DataFrame(own[batch.edge_index.numpy()].T, columns=["a", "b"])
    edges = edges.assign(
        g=batch.batch[batch.edge_index[0]], k=np.array(["p", "q"])[columns["edge_labels"]]
    )
    tables = {"graph": "g", "edge_features": "k"}
    labels = pd.DataFrame({"g": range(40), "y": batch.y})[::-1]
    sources = [
        (graphs, {}),
        (tmp_path, {}),
        (edges, tables | {"nodes": nodes.assign(label=batch.y[batch.batch])}),
        (edges, tables | {"nodes": nodes, "graph_labels": labels}),
    ]
    models = [dnsd.fit(source, **options, **SMALL, epochs=30) for source, options in sources]
    found = [
        model.predict(source, **({"nodes": nodes} if options else {})).probabilities
        for model, (source, options) in zip(models, sources, strict=True)
    ]
    for chances in found:
        torch.testing.assert_close(chances, found[0])
    assert found[0].argmax(1).tolist() == batch.y.tolist() and models[0].metrics["graphs"] == 40
    torch.testing.assert_close(models[0].predict(graphs[3]).probabilities[0], found[0][3])
    data = models[1].encode(tmp_path)
    logits = models[1](data.x, data.edge_index, edge_attr=data.edge_attr, batch=data.batch)
    torch.testing.assert_close(logits.softmax(1), found[0])
    assert models[0].embed(graphs).shape == (40, 8)


def test_a_width_need_only_suit_the_datas_own_stalks():
    assert dnsd.fit(rings(), hidden=12, epochs=1, json=True).embed(rings()).shape == (40, 12)
    with pytest.raises(ValueError, match="12"):
        dnsd.fit(EDGES, **TASKS["regression"], hidden=12)


def test_molecules(tmp_path, capsys):
    chains = [("C" * k + end, k + 0.5) for k in range(1, 8) for end in ("", "O ", "=O", "c1ccccc1")]
    pd.DataFrame(chains, columns=["SMILES", "size"]).to_csv(path := tmp_path / "m.csv", index=False)
    model = dnsd.fit(path, smiles="smiles", label="size", **SMALL, epochs=2)
    data = model.encode(pd.DataFrame({"smiles": ["CC=O", "[Na+]"]}))
    assert data.batch.tolist() == [0, 0, 0, 1] and len(data.edge_attr.unique(dim=0)) == 2
    assert model.predict(pd.DataFrame({"smiles": ["C"]})).values.shape == (1, 1)
    path.write_text(path.read_text() + "C1CC,2\n")
    flags = (path, "--smiles", "smiles", "--label", "size", "--epochs", 1)
    assert "line 30, column SMILES: 'C1CC' does not parse" in refusal(capsys, *flags)
    assert train(capsys, *flags, "--skip-invalid")["graphs"] == 28


def test_a_file_of_splits():
    fold = {"test": [0, 1], "model_selection": [{"train": [2, 3, 4], "validation": [5]}]}
    data = dnsd.load_graph(rings(), splits=[fold, {"train": ["7"]}])
    masks = data.train_mask, data.val_mask, data.test_mask
    assert [mask.nonzero().flatten().tolist() for mask in masks] == [[2, 3, 4], [5], [0, 1]]
    for wrong, cause in (
        ({"train": [40]}, "from 0 to 39"),
        ({"train": [1], "test": [1]}, "two parts"),
    ):
        with pytest.raises(ValueError, match=cause):
            dnsd.load_graph(rings(), splits=wrong)


@pytest.mark.parametrize("name", TASKS)
def test_the_command_resumes_saves_and_predicts(name, tmp_path, capsys, monkeypatch):
    (data, flags), out = as_flags(tmp_path, name), tmp_path / "run"
    flags += ["--epochs", 8, "--seeds", 2, "--out", out]
    ends, real = iter(range(99)), trainer.Progress.end_epoch

    def end_epoch(*given):
        if next(ends) == 13:
            raise Killed
        real(*given)

    with monkeypatch.context() as patch, pytest.raises(Killed):
        patch.setattr(trainer.Progress, "end_epoch", end_epoch)
        patch.setattr(experiment, "CHECKPOINT_SECONDS", 0)
        main(["train", *map(str, data + flags), "--json"])
    printed, model = train(capsys, *data, *flags, "--resume"), fitted(name, epochs=8, seeds=2)
    assert printed == dnsd.load_model(out).metrics and "curves.png" in contents(out)
    for result in (printed, expected := json.loads(json.dumps(model.metrics))):
        for part in (result, *result["runs"]):
            del part["seconds"]
    assert printed == expected

    model.save(tmp_path / "saved")
    with pytest.raises(FileExistsError):
        model.save(tmp_path / "saved")
    out, states = tmp_path / "out.csv", tmp_path / "states.csv"
    command = ["predict", tmp_path / "saved", *data, "--out", out, "--embeddings", states]
    assert main(list(map(str, command))) == main(list(map(str, command))) == 0
    given = {"nodes": TASKS[name].get("nodes")}
    expected = model.predict(EDGES, **given)[-1]
    written = pd.read_csv(out).filter(regex="^p_|^predicted_").to_numpy().reshape(expected.shape)
    np.testing.assert_allclose(written, expected, rtol=1e-4)
    embedded = pd.read_csv(states, index_col="id").to_numpy()
    np.testing.assert_allclose(embedded, model.embed(EDGES, **given), rtol=1e-4)


@pytest.mark.filterwarnings("ignore:.* takes no")
@pytest.mark.parametrize("model", MODELS)
def test_every_model_on_every_kind_of_output(model):
    sizes = SMALL | {"model": model, "epochs": 1}
    values = dnsd.fit(EDGES, **TASKS["regression"], **sizes)
    assert values.predict(EDGES, nodes=FEATURES).values.std() > 0
    assert len(values.embed(EDGES, nodes=FEATURES)) == N
    assert dnsd.fit(rings(12), **sizes).predict(rings(3)).probabilities.shape == (3, 2)


@pytest.mark.parametrize(
    "model",
    with_others_in_full(MODELS, "dnsd_diag", "sage", "DiscreteDiagSheafDiffusion", "NSPModel"),
)
def test_every_model_learns_links(model):
    """Only nodes of one group are joined, and the features name the group."""
    nodes = pd.DataFrame({"id": range(N), "group": pd.Categorical(GROUP)})
    options = {"hidden": 16, "stalks": 2, "epochs": 30, "lr": 0.02, "verbose": False}
    trained = dnsd.fit(EDGES, nodes=nodes, task="link", model=model, **options)
    assert trained.metrics["test_roc_auc"] > 0.8


class Pooled(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.gin, self.last = GIN(2, 8, 1), torch.nn.Linear(8, 2)

    def forward(self, x, edge_index, batch):
        return self.last(global_mean_pool(self.gin(x, edge_index), batch))


@pytest.mark.filterwarnings("ignore:.* takes no")
def test_a_module_of_ones_own(tmp_path):
    module, options = GCN(-1, 8, 2), TASKS["regression"] | {"json": True, "epochs": 5}
    model = dnsd.fit(EDGES, model=module, seeds=2, **options)
    assert isinstance(module.convs[0].lin.weight, torch.nn.UninitializedParameter)
    assert model.metrics["test_rmse_std"] > 0 and model.embed(EDGES, nodes=FEATURES).shape == (N, 8)
    model.save(tmp_path / "run")
    with pytest.raises(ValueError, match=r"is of a GCN, .* load_model needs one"):
        dnsd.load_model(tmp_path / "run")
    loaded = dnsd.load_model(tmp_path / "run", model=GCN(2, 8, 2))
    assert torch.equal(*(m.predict(EDGES, nodes=FEATURES).values for m in (model, loaded)))
    dnsd.set_seed(0)
    for module in (Pooled(), GIN(2, 8, 2, 2)):
        model = dnsd.fit(rings(), model=module, epochs=40, lr=0.03, json=True)
        assert model.metrics["test_accuracy"] == 1 and model.embed(rings()).shape == (40, 8)
    with pytest.raises(ValueError, match="GCN cannot be called on x with 2 features"):
        dnsd.fit(EDGES, model=GCN(5, 8, 2), **options)


def test_a_subset_is_scaled_as_in_training():
    model = fitted("regression", epochs=2)
    edges, nodes = EDGES[EDGES["source"] < 30], FEATURES[:30]
    data, whole = model.encode(edges, nodes=nodes), model.predict(EDGES, nodes=FEATURES).values
    torch.testing.assert_close(model(data.x, data.edge_index), whole[:30], rtol=1e-6, atol=0)


@pytest.mark.parametrize("model", ["dnsd_diag", "sheaf_general"])
def test_weights_and_edge_features_are_used(model):
    edges = EDGES.assign(w=1.0, kind=np.arange(len(EDGES)) % 2)
    options = SMALL | TASKS["regression"] | {"weight": "w", "edge_features": "kind", "epochs": 2}
    trained = dnsd.fit(edges, model=model, directed=True, **options)
    plain, *changed = (
        trained.predict(own, nodes=FEATURES).values
        for own in (edges, edges.assign(w=2.0), edges.assign(kind=0))
    )
    assert not any(torch.allclose(plain, other, rtol=1e-7) for other in changed)
    with pytest.warns(UserWarning, match="gat takes no edge"):
        dnsd.fit(edges, model="gat", **options)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"nodes": FEATURES.assign(label=range(N))}, "say --task regression or --task class"),
        ({"nodes": FEATURES.assign(label=["?!", *A[1:]])}, "'?!' is not a number"),
        (TASKS["regression"] | {"metric": "accuracy"}, "the metric for regression must be"),
        (TASKS["regression"] | {"class_weights": True}, "does not apply to --task regression"),
        (TASKS["regression"] | {"pool": "max"}, "--pool is for whole graphs"),
        (TASKS["regression"] | {"task": "multilabel", "label": "a,b"}, "is not 0 or 1"),
        (TASKS["regression"] | {"neighbours": 5}, "--neighbours needs --batch-size"),
        (TASKS["graphs"] | {"nodes": FEATURES.assign(g=A > 0, label=1)}, "joins two graphs"),
        ({"task": "link", "splits": {"train": [0]}}, "links are split by their edges"),
        ({"task": "link", "model": GCN(2, 2, 1)}, "built already, so it takes no hidden"),
        ({}, "--task link needs none"),
    ],
)
def test_mistakes(options, message):
    with pytest.raises(ValueError) as caught:
        dnsd.fit(EDGES, **SMALL | options)
    assert message in str(caught.value)


@pytest.mark.parametrize("name", ["link", "sampled"])
def test_what_cannot_span_ranks_is_refused(name, monkeypatch):
    monkeypatch.setattr(run, "under_torchrun", lambda: True)
    with pytest.raises(ValueError, match="train in one process, not under torchrun"):
        fitted(name)


def test_sampled_subgraphs():
    assert fitted("sampled", epochs=40).metrics["test_accuracy"] > 0.8


def test_neighbours_without_a_sampler_is_refused(monkeypatch):
    for name in ("WITH_PYG_LIB", "WITH_TORCH_SPARSE"):
        monkeypatch.setattr(torch_geometric.typing, name, False)
    with pytest.raises(ValueError, match="--neighbours needs pyg-lib or torch-sparse"):
        fitted("sampled", neighbours=3)


@pytest.mark.skipif(not HAS_SAMPLER, reason="needs pyg-lib or torch-sparse")
@pytest.mark.parametrize("directed", [False, True])
def test_sampled_neighbours_of_nodes(directed):
    options = {"neighbours": 3, "batch_size": 20, "directed": directed}
    assert fitted("sampled", epochs=20, **options).metrics["test_accuracy"] > 0.8


@pytest.mark.skipif(not torch_geometric.typing.WITH_TORCH_SPARSE, reason="needs torch-sparse")
@pytest.mark.parametrize("directed", [False, True])
def test_sampled_neighbours_of_links(directed):
    options = {"neighbours": 3, "batch_size": 20, "directed": directed}
    assert fitted("link", epochs=30, hidden=32, **options).metrics["test_roc_auc"] > 0.75


def test_sweeps_and_searches(tmp_path, monkeypatch, threads, capsys):
    pytest.importorskip("optuna")
    engine, (data, _) = InProcess(monkeypatch), as_flags(tmp_path, "regression")
    county = {"path": "edges.csv", "nodes": "nodes.csv", "label": "price"}
    graphs = [county, {"path": "edges.csv", "name": "pairs", "task": "link"}]
    shared = {"hidden": 8, "stalks": 2, "layers": [1, 2], "epochs": 3}
    (config := tmp_path / "c.yaml").write_text(json.dumps({"graphs": graphs, **shared}))
    assert sweep(config, tmp_path / "out") == 0
    values, links = table(tmp_path / "out" / "report.csv")
    alone = fitted("regression", epochs=3, layers=int(values["layers"])).metrics
    assert (values["score"], links["score"]) == ("rmse", "roc_auc")
    assert float(values["mean"]) == pytest.approx(alone["test_rmse"], rel=1e-4)

    config.write_text(json.dumps({"graphs": [county], **shared}))
    assert sweep(config, tmp_path / "search", "--trials", 2, command="search") == 0
    capsys.readouterr()
    preset = ("--preset", tmp_path / "search" / "best.yaml", "--label", "price")
    assert train(capsys, *data, *preset)["task"] == engine.made[-1].settings["task"] == "regression"


def node_data(y):
    data = dnsd.load_graph(EDGES, nodes=FEATURES.assign(label=A > 0))
    data.y = torch.as_tensor(y)
    return data


def test_train_model_on_values_labels_and_links():
    data, model = node_data(PRICE), dnsd.create_model("dnsd_diag", 2, 6, 1, 1)
    for _ in range(2):  # the second goes on from weights that are in the user's units
        _, found, history = dnsd.train_model(model, data, epochs=100, task_type="regression")
        error = (found - data.y)[data.val_mask].square().nanmean().sqrt()
        assert error == pytest.approx(min(history["val_rmse"]), rel=1e-3) and error < 400
    assert history["train_loss"][0] < 0.2
    with pytest.warns(UserWarning, match="ends in no linear layer"):
        dnsd.train_model(GCN(2, 4, 2, 1), data, epochs=1, task_type="regression")
    data = node_data(np.stack([A > 0, B > 0], 1))
    history = dnsd.train_model(dnsd.MLP(2, 8, 2), data, epochs=60, task_type="multilabel")[2]
    assert max(history["val_roc_auc"]) > 0.9
    data.x = torch.eye(N)
    dnsd.set_seed(0)
    _, states, history = dnsd.train_model(GCN(N, 16, 2), data, epochs=30, task_type="link")
    assert states.shape == (N, 16) and max(history["val_roc_auc"]) > 0.9


@pytest.mark.parametrize("name", ["edge_weight", "edge_attr"])
def test_train_model_uses_or_warns_of_what_edges_have(name):
    def loss(make, **more):
        dnsd.set_seed(0)
        data = node_data((A > 0) + 0).update(more)
        return dnsd.train_model(make(), data, epochs=1)[2]["train_loss"]

    own = {"edge_dim": 1} if name == "edge_attr" else {}
    users = [lambda: dnsd.NSDModel(2, 2, **own), lambda: (GAT if own else GCN)(2, 4, 2, 2, **own)]
    first, second = torch.rand(2, 2 * len(EDGES))
    for make in users:
        assert loss(make, **{name: first}) != loss(make, **{name: second})
    with pytest.warns(UserWarning, match=f"GAT takes no {name}"):
        loss(lambda: GAT(2, 4, 2, 2), **{name: first})


@pytest.mark.parametrize(
    ("name", "flags", "size"),
    [
        ("tu/MUTAG", [], (188, 3371, 7442)),
        ("esol/delaney-processed.csv", ["--smiles", -1, "--label", -2], (1128, 14_991, 30_856)),
    ],
)
def test_public_graphs(name, flags, size, capsys):
    result = train(capsys, data_file(name), *flags, "--epochs", 1, "--layers", 1)
    assert (result["graphs"], result["nodes"], result["edges"]) == size


@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    [
        "links",
        *(case(name, tier="full") for name in ("regression", "multilabel", "whole_graphs")),
        *(case(name, tier="full") for name in ("typed_graph", "recommendations", "hypergraph")),
    ],
)
def test_examples(name):
    done = python(ROOT / "examples" / f"{name}.py", OMP_NUM_THREADS="1")
    assert done.returncode == 0, done.stderr
    assert float(done.stdout.split("\n")[0].split()[-1]) > 0.8, done.stdout
