"""train_model, and the synthetic task."""

import math
import types

import numpy as np
import pytest
import torch
from torch_geometric.data import Data
from torch_geometric.nn import GCN

import dnsd
from dnsd._data.synthetic import community_graph, community_task
from dnsd._nn.factory import MODELS
from dnsd._nn.network import Shape
from dnsd._nn.plan import NamedPlan
from dnsd._ranks.group import ONE_PROCESS
from dnsd._tasks.classification import Classes
from dnsd._tasks.labelled_graph import LabelledGraph
from dnsd._tasks.nodes import Nodes
from dnsd._tasks.task import Evaluation, Goal, Outputs
from dnsd._training.options import TrainingOptions
from dnsd._training.recipe import Recipe
from dnsd._training.trial import run_trial

from .layers import simple_graph
from .support import data_file


def toy(nodes=90, **masks):
    y = torch.arange(nodes) % 3
    x = torch.nn.functional.one_hot(y) + 0.4 * torch.randn(nodes, 3)
    part = torch.arange(nodes) // 3 % 5
    masks = masks or {"train_mask": part < 3, "val_mask": part == 3, "test_mask": part == 4}
    return Data(x=x, edge_index=torch.randint(nodes, (2, 2 * nodes)), y=y, **masks)


def model(**options):
    dnsd.set_seed(1)
    return dnsd.create_model("dnsd_diag", 3, 6, 3, 2, adj=True, odd=True, gate=True, **options)


def test_it_learns_stops_early_and_returns_the_best_weights():
    data = toy()
    trained, predictions, history = dnsd.train_model(
        model(), data, early_stopping_patience=30, scheduler_patience=10
    )
    epochs, val = history["stopped_epoch"], history["val_acc"]
    best = val.index(max(val))
    assert history["early_stopped"] and epochs == best + 1 + 30 and not trained.training
    for name in ("train_loss", "train_acc", "val_acc", "test_acc", "lr"):
        assert len(history[name]) == epochs
    assert (
        history["lr"][0] == 0.01 and history["lr"][-1] <= 0.0025 and history["training_time_s"] > 0
    )
    correct = (predictions == data.y).double()
    assert correct[data.val_mask].mean() == pytest.approx(val[best]) and val[best] > 0.7
    assert correct[data.test_mask].mean() == pytest.approx(history["test_acc"][best])


def test_another_graph_no_validation_and_no_early_stop():
    data, other = toy(train_mask=torch.ones(90, dtype=torch.bool)), toy(30, unused=None)
    _, predictions, history = dnsd.train_model(
        model(), data, epochs=12, test_data=other, early_stopping_patience=None
    )
    assert predictions.shape == (30,) and predictions.device.type == "cpu"
    assert (history["stopped_epoch"], history["early_stopped"]) == (12, False)
    assert history["val_acc"] == history["train_acc"] and not math.isnan(history["test_acc"][0])


def test_the_seed_fixes_the_run():
    data = toy()
    losses = [
        dnsd.train_model(model(stalk_dropout=0.3), data, epochs=4, seed=seed)[2]["train_loss"]
        for seed in (5, 5, 6)
    ]
    assert losses[0] == losses[1] != losses[2]


def test_a_pyg_model_trains_too():
    history = dnsd.train_model(GCN(3, 8, 2, 3), toy(), epochs=10)[2]
    assert history["train_loss"][-1] < history["train_loss"][0]


@pytest.mark.parametrize(
    ("field", "value", "message"),
    [
        ("train_mask", torch.zeros(90, dtype=torch.bool), "nothing to train on"),
        ("val_mask", torch.ones(90, 10, dtype=torch.bool), "pick one split's column"),
        ("y", torch.arange(90), "y has the class 89, but the model has only 3 outputs"),
        ("y", torch.rand(90), "one integer class"),
        ("x", torch.full((90, 3), torch.nan), "the loss became nan in epoch 1"),
    ],
)
def test_bad_data_leaves_the_model_as_it_was(field, value, message):
    data, net = toy(), model()
    data[field] = value
    with pytest.raises((ValueError, FloatingPointError), match=message):
        dnsd.train_model(net, data)
    assert all(map(torch.equal, net.cpu().parameters(), model().parameters()))


@pytest.mark.parametrize(
    ("level", "policy", "between"),
    [
        (0, "between", 0),
        (5, "between", 0.5),
        (10, "between", 1),
        (5, "within", 0),
        (6, "anywhere", 0.4),
    ],
)
def test_rewiring(level, policy, between):
    _, edges, y = community_graph(level, np.random.default_rng(0), policy)
    assert edges.shape == community_graph(0, np.random.default_rng(0))[1].shape
    assert (y[edges[0]] != y[edges[1]]).mean() == pytest.approx(between, abs=0.015)
    assert (edges[0] != edges[1]).all() and dnsd.Graph(torch.tensor(edges), 1500)._known_symmetric()


def test_the_block_model_base():
    _, edges, y = community_graph(0, np.random.default_rng(0), base="sbm")
    assert (y[edges[0]] == y[edges[1]]).all()
    assert edges.shape[1] == pytest.approx(3 * 500 * 499 * 0.005, rel=0.07)
    _, rewired, _ = community_graph(3, np.random.default_rng(0), base="sbm")
    assert (y[rewired[0]] != y[rewired[1]]).sum() == 2 * (edges.shape[1] // 2 * 3 // 10)


def small_task():
    data = types.SimpleNamespace(x=torch.randn(30, 4), y=torch.randint(2, (30,)))
    data.edge_index, data.train_mask = simple_graph(30, 45), torch.arange(30) < 20
    return Nodes(LabelledGraph.of(data, torch.device("cpu"), Classes), Goal(Classes))


@pytest.mark.parametrize("name", MODELS)
def test_reusing_the_scoring_pass_changes_no_number(name, monkeypatch):
    task, recipe = small_task(), Recipe(NamedPlan(name, 8, 2, 2, {}), TrainingOptions(epochs=3))
    found = run_trial(recipe, task, seed=1).trainer
    assert recipe.plan.differs_in_training(found.model) == (
        name in ("mlp", "BUNNModel", "BSNNModel")
    )
    monkeypatch.setattr(NamedPlan, "differs_in_training", lambda plan, network: True)
    plain = run_trial(recipe, task, seed=1).trainer
    for curve in ("train_loss", "train_acc"):
        assert found.curves[curve] == plain.curves[curve]


@pytest.mark.parametrize("name", MODELS)
def test_a_model_knows_what_makes_it_random(name):
    x, edges = torch.randn(30, 4), simple_graph(30, 45)
    for option in ("dropout", "stalk_dropout", "input_dropout", None):
        for rate in (0, 0.5):
            plan = NamedPlan(name, 8, 2, 2, {option: rate} if option else {})
            try:
                net = plan.build(4, 2)
            except ValueError as error:
                assert f"no option '{option}'" in str(error)
                continue
            is_random = not torch.equal(net(x, edges), net(x, edges))
            assert plan.differs_in_training(net) == is_random, plan


def test_the_trainer_knows_no_task():
    class Regression:
        """In two batches, with no labels, classes or splits."""

        curves, shape, unit = ("error",), Shape(4, 1), None
        device, ranks = torch.device("cpu"), ONE_PROCESS
        x, edges = torch.randn(30, 4), simple_graph(30, 45)

        def losses(self, model, ahead):
            for part in (slice(0, 15), slice(15, 30)):
                yield (model(self.x, self.edges)[part, 0] - self.x[part, 0]).square().mean()

        def evaluate(self, model, one_pass):
            error = sum(self.losses(model, None)).detach().double()
            return Evaluation(-error, [error])

        def outputs(self, model):
            return Outputs(None, -self.evaluate(model, False).score)

        def test_scores(self, outputs):
            return {"error": outputs.test.item()}

        def size(self):
            return {"nodes": 30}

    task, recipe = (
        Regression(),
        Recipe(NamedPlan("dnsd_diag", 6, 2, 1, {}), TrainingOptions(epochs=40)),
    )
    record, trainer, *_ = run_trial(recipe, task, seed=1)
    assert list(trainer.curves) == ["train_loss", "error", "lr"]
    assert record["error"] == min(trainer.curves["error"]) < trainer.curves["error"][0] / 3


def test_the_cosine_schedule():
    training = TrainingOptions(lr=0.1, epochs=40, use_scheduler=False, cosine=True)
    trial = run_trial(Recipe(NamedPlan("mlp", 6, 2, 2, {}), training), small_task(), seed=1)
    rates = trial.trainer.curves["lr"]
    assert [rates[0], max(rates), rates[20], rates[-1]] == pytest.approx(
        [0.05, 0.1, 0.05, 0], abs=2e-4
    )


def test_g5_has_the_statistics_of_the_papers():
    theirs, (ours, test) = np.load(data_file("community_g5.npz")), community_task(5, seed=0)
    assert (ours.x.shape, test.x.shape) == (theirs["train_x"].shape, theirs["test_x"].shape)
    assert ours.val_mask.sum() == theirs["val_mask"].sum()
    degrees = [np.bincount(edges[0]) for edges in (ours.edge_index, theirs["train_edge_index"])]
    assert degrees[0].mean() == pytest.approx(degrees[1].mean(), rel=0.01)
    assert degrees[0].std() == pytest.approx(degrees[1].std(), rel=0.05)
    for label in range(3):
        mine, other = ours.x[ours.y == label].numpy(), theirs["train_x"][theirs["train_y"] == label]
        assert mine.mean(0) == pytest.approx(other.mean(0), abs=0.3)
        assert mine.std(0) == pytest.approx(other.std(0), rel=0.06)
