"""Noise scores at chance, nothing held out reaches training, and odd labels give no false score."""

import copy

import networkx as nx
import numpy as np
import pandas as pd
import pytest
import torch
from torch_geometric.data import Data

import dnsd
from dnsd._training.defaults import recipe_for
from dnsd._training.source import open_source, read_options, task_of

from .tables import TINY, cycle, random_graph, smiles, split_at

EDGES, NODES = random_graph()


def test_links_of_coin_tosses_score_at_chance():
    """A wide model on one-hot nodes can learn every pair that training tells it of."""
    options = {"model": "mlp", "hidden": 128, "options": {"dropout": 0.0}, "schedule": "constant"}
    scores = []
    for seed in range(10, 14):
        graph = nx.gnp_random_graph(70, 0.45, seed)
        trained = dnsd.fit(graph, task="link", epochs=250, patience=0, verbose=False, **options)
        scores.append(trained.metrics["test_roc_auc"])
    assert np.mean(scores) == pytest.approx(0.5, abs=0.07)


@pytest.mark.parametrize("directed", [False, True])
@pytest.mark.parametrize("batch_size", [None, 40])
def test_training_on_links_does_not_depend_on_the_held_out_pairs(directed, batch_size):
    source = open_source(EDGES, read_options("link", nodes=NODES, directed=directed))
    recipe = recipe_for({"batch_size": batch_size}, source)

    def losses(forget):
        torch.manual_seed(0)
        task = task_of(copy.deepcopy(source), recipe, torch.device("cpu"), 0, 0)
        if forget:  # all that the task knows of the validation and the test part
            task._split._all_keys = task._split.scored = task._questions = None
            held_out = torch.ones(task._feeder.ends.shape[1], dtype=torch.bool)
            held_out[task._split.training_edges] = False
            task._feeder.ends.masked_fill_(held_out, 0)
        network = recipe.plan.network(task.shape)
        return [loss.item() for _ in range(3) for loss in task.losses(network, None)]

    assert losses(forget=True) == losses(forget=False) != []


@pytest.mark.parametrize("task", ["classification", "regression", "multilabel"])
def test_labels_of_noise_score_at_chance(task):
    edges, nodes = random_graph(1500)
    noise = np.random.default_rng(5).normal(size=(2, 1500))
    nodes = nodes.assign(
        **dict(zip("pq", noise if task == "regression" else noise > 0, strict=True))
    )
    label, ignore = (["p"], ["q"]) if task == "classification" else (["p", "q"], None)
    found = dnsd.fit(
        edges, nodes=nodes, label=label, ignore=ignore, **TINY | {"epochs": 60}
    ).metrics
    if task == "regression":
        assert found["test_r2"] < 0.03
    else:
        assert found["test_roc_auc"] == pytest.approx(0.5, abs=0.1)


def read(source, task=None, **options):
    return open_source(source, read_options(task, **options))


@pytest.mark.parametrize("split", range(3))
@pytest.mark.parametrize("task", ["classification", "regression"])
def test_a_molecules_repeats_stay_in_one_part(task, split):
    """However they are spelt, and whatever their labels and stereo marks."""
    spellings = ["N[C@H](O){}", "N[C@@H](O){}", "OC(N){}"]
    rows = pd.DataFrame(
        [(k, form.format("C" * (k + 1))) for form in spellings for k in range(30)],
        columns=["molecule", "smiles"],
    )
    rows["label"] = np.random.default_rng(split).integers(2, size=len(rows))
    masks = read(rows, task, smiles="smiles").masks_of(split)
    parts = rows.assign(part=np.argmax(masks, axis=0)).groupby("molecule")["part"]
    assert (parts.nunique() == 1).all() and set(parts.first()) == {0, 1, 2}


def test_a_users_split_that_parts_repeats_is_warned_of():
    rows = pd.DataFrame({"smiles": smiles(10) * 2, "y": np.arange(20) / 3})
    with pytest.warns(UserWarning, match="10 validation or test molecules repeat one"):
        dnsd.fit(rows, smiles="smiles", splits=split_at(10, 14, 20), **TINY)


def test_a_splits_rows_are_the_tables_even_if_some_are_skipped():
    rows = pd.DataFrame({"smiles": ["?", *smiles(11)], "y": np.arange(12) + 0.5})
    splits = {"train": [0, 1, 2, 3], "test": [10, 11]}
    data = read(rows, smiles="smiles", skip_invalid=True, split_file=splits).to_pyg(0)
    assert data.y[data.train_mask].flatten().tolist() == [1.5, 2.5, 3.5]
    assert data.y[data.test_mask].flatten().tolist() == [10.5, 11.5]


def test_labels_of_minus_one_and_one_are_refused():
    y, part = torch.tensor([1, -1] * 15), torch.arange(30) % 3
    nodes = Data(torch.randn(30, 2), cycle(30), y=y, train_mask=part < 2, test_mask=part == 2)
    graphs = [Data(torch.randn(3, 2), cycle(3), y=label[None]) for label in y]
    for attempt in (
        lambda: dnsd.fit(nodes, **TINY),
        lambda: dnsd.fit(graphs, **TINY),
        lambda: dnsd.train_model(dnsd.MLP(2, 4, 2), nodes, epochs=1),
    ):
        with pytest.raises(ValueError, match="-1 and 1 must become 0 and 1"):
            attempt()


def test_a_graphs_label_is_no_feature_of_its_nodes():
    labels = pd.DataFrame({"g": range(20), "kind": ["p", "q"] * 10})
    nodes = labels.loc[labels.index.repeat(2)].assign(id=range(40), u=np.arange(40) / 3)
    edges = pd.DataFrame(np.arange(40).reshape(-1, 2), columns=["source", "target"])
    with pytest.warns(UserWarning, match="kind is named like one of the graphs' own"):
        data = read(edges, nodes=nodes, graph="g", graph_labels=labels, label="kind")
    assert data.x.shape == (40, 1)


@pytest.mark.parametrize("other", [split_at(60, 75, 90), split_at(20, 50, 90)])
def test_a_run_is_not_resumed_with_another_split(other, tmp_path):
    options = {"nodes": NODES.assign(label=NODES.u > 0), "out": tmp_path, **TINY}
    first = dnsd.fit(EDGES, splits=split_at(20, 30, 90), **options).metrics
    assert dnsd.fit(EDGES, splits=split_at(20, 30, 90), resume=True, **options).metrics == first
    with pytest.raises(ValueError, match="the split is not the run's"):
        dnsd.fit(EDGES, splits=other, resume=True, **options)


def test_a_fill_value_among_the_labels_is_named():
    def with_a_label_of(value):
        return NODES.assign(y=NODES.u.where(NODES.id != 70, value))

    with pytest.raises(ValueError, match=r"y has the value -3\.4e\+38.*--unlabelled"):
        dnsd.fit(EDGES, nodes=with_a_label_of(-3.4e38), **TINY)
    with pytest.warns(UserWarning, match="-9999"):
        dnsd.fit(EDGES, nodes=with_a_label_of(-9999), **TINY)
    trained = dnsd.fit(EDGES, nodes=with_a_label_of(-3.4e38), unlabelled="-3.4e+38", **TINY)
    assert trained.metrics["test_rmse"] < 3


@pytest.mark.parametrize("constant", [0.1, 0.7, 1e9 / 3])
def test_a_constant_has_no_r2(constant):
    nodes = NODES.assign(y=NODES.u, z=constant)
    found = dnsd.fit(EDGES, nodes=nodes, label="y,z", splits=split_at(50, 67, 90), **TINY).metrics
    assert found["test_r2/z"] is None and found["test_r2"] == found["test_r2/y"]


@pytest.mark.parametrize("constant", [0, 1])
def test_class_weights_leave_a_constant_label_its_loss(constant):
    nodes = NODES.assign(same=constant, sign=NODES.u > 0)
    options = TINY | {"epochs": 80, "class_weights": True, "metric": "loss", "seeds": 3}
    runs = dnsd.fit(EDGES, nodes=nodes, label="same,sign", **options).metrics["runs"]
    assert [run["test_accuracy/same"] for run in runs] == [1, 1, 1]
