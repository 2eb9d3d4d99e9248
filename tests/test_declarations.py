"""A model says how it is called, and a name, a class and an instance are read alike."""

import copy

import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn
from torch_geometric.data import Data
from torch_geometric.nn import GCN, GCNConv

import dnsd
from dnsd._nn.factory import MODELS, class_of
from dnsd._nn.plan import NamedPlan
from dnsd._tasks.table import TASKS

from .support import with_others_in_full
from .tables import cycle, random_graph

pytestmark = pytest.mark.filterwarnings("ignore:.* takes no", "ignore:.* ignores layers")

EDGES, NODES = random_graph(40)
EDGES = pd.concat([EDGES, pd.DataFrame({"source": [3], "target": [3]})], ignore_index=True)
EDGES = EDGES.assign(w=1 + np.arange(len(EDGES)) % 3, length=np.arange(len(EDGES)) / 7)
# A direction, a loop, weights and features, so that each part of a declaration counts.
OF_EDGES = {"weight": "w", "edge_features": "length"}
WHOLE = [
    Data(torch.eye(2)[torch.arange(n) % 2], cycle(n), torch.ones(n, 1), torch.tensor([n % 2]))
    for n in [3, 4, 5, 6] * 5
]
CASES = {
    "classification": (EDGES, NODES.assign(label=NODES.u > 0), OF_EDGES),
    "regression": (EDGES, NODES.assign(label=50 + NODES.u), OF_EDGES),
    "multilabel": (EDGES, NODES.assign(label=["p|q", "q", "r", "p"] * 10), OF_EDGES),
    "link": (EDGES, NODES, OF_EDGES),
    "whole graphs": (WHOLE, None, {}),
}


def outcome(case, directed=True, **model):
    """A short run's scores, predictions and embeddings."""
    source, nodes, reading = CASES[case]
    task = case if case in TASKS else None
    reading = {"nodes": nodes, "task": task, "directed": directed, **reading}
    trained = dnsd.fit(source, **reading, **model, epochs=2, verbose=False)
    (run,) = trained.metrics["runs"]
    del run["seconds"], run["backend"]
    return run, trained.predict(source, nodes=nodes)[-1], trained.embed(source, nodes=nodes)


def assert_equal_outcomes(found, expected):
    assert found[0] == pytest.approx(expected[0], rel=1e-5)
    torch.testing.assert_close(found[1:], expected[1:])


def test_the_cases_have_every_task():
    assert set(TASKS) <= set(CASES)


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize(
    "name",
    with_others_in_full(
        MODELS,
        "dnsd_diag",
        "sheaf_general",
        "gcn",
        "DiscreteDiagSheafDiffusion",
        "CSNN",
        "BSNNModel",
    ),
)
def test_a_name_and_an_instance_give_equal_numbers(name, case, monkeypatch):
    built, build = [], NamedPlan.build

    def build_aside(*given):
        """An instance's start values are drawn before the run, so a name's are set apart too."""
        with torch.random.fork_rng(devices=[]):
            model = build(*given)
        if not next(model.parameters()).is_meta:
            built.append(copy.deepcopy(model))
        return model

    monkeypatch.setattr(NamedPlan, "build", build_aside)
    directed = class_of(name).supports_loops  # the others need a symmetric graph too
    by_name = outcome(case, directed, model=name, hidden=8, stalks=2, layers=2)
    assert_equal_outcomes(outcome(case, directed, model=built[-1]), by_name)


class Undeclared(nn.Module):
    def __init__(self, input_dim, output_dim):
        super().__init__()
        self.conv = GCNConv(input_dim, 6, add_self_loops=False, normalize=False)
        self.last = nn.Linear(6, output_dim)

    def forward(self, x, edge_index):
        return self.last(self.conv(x, edge_index).tanh())


class Backwards(Undeclared):
    flow = "target_to_source"

    def forward(self, x, edge_index):
        return super().forward(x, edge_index.flip(0))


class WithLogits(Undeclared):
    def logits(self, x, edge_index):
        return Undeclared.forward(self, x, edge_index)

    def forward(self, x, edge_index):
        return self.logits(x, edge_index).log_softmax(1)


@pytest.mark.parametrize("case", CASES)
def test_a_declared_direction_is_heeded(case):
    assert_equal_outcomes(outcome(case, model=Backwards), outcome(case, model=Undeclared))


@pytest.mark.parametrize("case", ["regression", "multilabel", "link", "whole graphs"])
def test_declared_logits_are_used(case):
    assert_equal_outcomes(outcome(case, model=WithLogits), outcome(case, model=Undeclared))


def test_a_log_softmax_without_logits_is_refused_where_nothing_could_be_learned():
    class Hidden(Undeclared):
        def forward(self, x, edge_index):
            return super().forward(x, edge_index).log_softmax(1)

    with pytest.raises(ValueError, match="Hidden ends in a log-softmax"):
        outcome("multilabel", model=Hidden)


def test_a_model_gets_what_it_declares():
    seen = []

    class Choosy(Undeclared):
        supports_loops = False
        supports_edge_attr = False
        output_layer = "conv"

        def forward(self, x, edge_index, edge_weight=None, edge_attr=None):
            seen.append((edge_index, edge_weight, edge_attr))
            return super().forward(x, edge_index)

    with pytest.warns(UserWarning, match="Choosy takes no") as caught:
        embedded = outcome("classification", model=Choosy)[2]
    said = " ".join(str(warning.message) for warning in caught)
    assert "no loops" in said and "no edge features" in said and "weights" not in said
    assert embedded.shape == (40, 2) and seen
    for edge_index, weight, attr in seen:
        assert (edge_index[0] != edge_index[1]).all() and attr is None
        assert weight.shape == (edge_index.shape[1],)


@pytest.mark.parametrize(
    ("declared", "message"),
    [({"flow": "up"}, "flow must be one of"), ({"output_layer": "end"}, "has no such part")],
)
def test_a_wrong_declaration_is_named(declared, message):
    with pytest.raises(ValueError, match=message):
        outcome("classification", model=type("Wrong", (Undeclared,), declared))


class WithOwnHead(dnsd.DNSD_Diagonal):
    def __init__(self):
        super().__init__(2, 6, 4, 1)
        self.output_layer = nn.Linear(4, 1)
        self.flow = True

    def forward(self, x, edge_index):
        return self.output_layer(super().forward(x, edge_index))


class EndsInASequence(Undeclared):
    def __init__(self):
        super().__init__(2, 4)
        self.output_layer = nn.Sequential(nn.Tanh(), nn.Linear(4, 1))

    def forward(self, x, edge_index):
        return self.output_layer(super().forward(x, edge_index))


class StartsAtZero(Undeclared):
    def __init__(self):
        super().__init__(2, 1)
        for parameter in self.last.parameters():
            nn.init.zeros_(parameter)


@pytest.mark.parametrize(
    ("make", "width"), [(WithOwnHead, 4), (EndsInASequence, 4), (StartsAtZero, 6)]
)
def test_models_that_declare_nothing_by_accident(make, width):
    data = dnsd.load_graph(EDGES, nodes=CASES["regression"][1])
    history = dnsd.train_model(make(), data, epochs=3, task_type="regression")[2]
    assert history["val_rmse"][0] < 5  # the labels are near 50, so their unit reached the model
    assert outcome("regression", model=make())[2].shape == (40, width)


@pytest.mark.parametrize(("outputs", "dtype"), [(1, torch.float32), (3, torch.bfloat16)])
def test_train_model_refuses_the_logs_of_classes_as_values(outputs, dtype):
    data = dnsd.load_graph(EDGES.query("source != target"), nodes=CASES["regression"][1])
    data.x, data.y = data.x.to(dtype), torch.randn(40, outputs)
    model = dnsd.zoo.DiscreteDiagSheafDiffusion(input_dim=2, output_dim=outputs).to(dtype)
    with pytest.raises(ValueError, match="gives the logs of classes"):
        dnsd.train_model(model, data, task_type="regression")


def test_a_zoo_instance_learns_a_regression():
    edges, nodes = random_graph()
    model = dnsd.zoo.DiscreteDiagSheafDiffusion(input_dim=2, output_dim=1, d=2, layers=1)
    trained = dnsd.fit(edges, nodes=nodes.assign(y=5 * nodes.v - 70), model=model, epochs=100)
    assert trained.metrics["test_r2"] > 0.8


def test_a_dnsd_instance_sends_from_source_to_target():
    """Each odd node has the class of the even one before it, which is its only source."""
    value = np.random.default_rng(1).normal(size=300)
    label = np.where(np.arange(300) % 2, np.sign(np.roll(value, 1)).astype(str), "")
    edges = pd.DataFrame(np.arange(300).reshape(-1, 2), columns=["source", "target"])
    nodes = pd.DataFrame({"id": range(300), "value": value, "label": label})
    model = dnsd.create_model("dnsd_diag", 1, 8, 2, 1, 2, adj=True, odd=True, gate=True)
    trained = dnsd.fit(edges, nodes=nodes, directed=True, model=model, epochs=100)
    assert trained.metrics["test_accuracy"] > 0.85


def test_a_bare_layer_embeds_as_its_output():
    _, probabilities, embedded = outcome("classification", model=dnsd.DNSDConv(2, num_stalks=1))
    torch.testing.assert_close(embedded.softmax(1), probabilities)


def test_train_model_gives_lazy_layers_their_weights_from_the_seed():
    data = dnsd.load_graph(EDGES, nodes=CASES["classification"][1])
    first, second = (dnsd.train_model(GCN(-1, 2, 1), data, epochs=3)[2] for _ in range(2))
    assert first["train_loss"] == second["train_loss"] and len(set(first["train_loss"])) == 3
