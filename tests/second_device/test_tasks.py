"""Every task trains, resumes and predicts on the second device, with sums in a fixed order."""

import pytest
import torch
from torch_geometric.utils import scatter

import dnsd
from dnsd._nn.calling import Inputs
from dnsd._nn.network import BodyOutput, Network, Shape
from dnsd._tasks.graphs import POOLS

from ..quick_recipes import TASKS, data_for, task_flag
from ..test_typed_runs import KINDS, files_for, interrupted
from . import runtime
from .support import fitted, small_data

pytestmark = pytest.mark.filterwarnings("error:.*back end", "ignore:.*not replayed")

FULL_BATCH = ("words", "classification", "regression", "multilabel", "typed", "hypergraph")


def given_for(kind, place):
    """The data, the keywords that `predict` needs too, and those for training alone."""
    if kind in KINDS:
        return files_for(kind, place)
    if kind == "sampled":
        return small_data(), {}, {"batch_size": 8}
    return *data_for(kind), task_flag(kind)


@pytest.mark.parametrize("kind", [*TASKS, *KINDS, "sampled"])
def test_a_task(kind, tmp_path, monkeypatch):
    data, shared, own = given_for(kind, tmp_path)
    options = shared | own | {"epochs": 5, "options": {"dropout": 0.2}}
    whole = fitted(data, **options)
    assert (
        whole.metrics["captured"] == (kind in FULL_BATCH) and whole.metrics["backend"] == "triton"
    )
    assert runtime.unordered_sums == []

    with interrupted(monkeypatch):
        fitted(data, out=tmp_path / "run", **options)
    resumed = fitted(data, out=tmp_path / "run", resume=True, **options)
    assert resumed._curves["train_loss"] == whole._curves["train_loss"]

    on_the_cpu = dnsd.load_model(tmp_path / "run")
    assert next(resumed.parameters()).device.type == "card"
    torch.testing.assert_close(resumed.embed(data, **shared), on_the_cpu.embed(data, **shared))
    assert len(resumed.predict(data, **shared).to_frame())


@pytest.mark.parametrize("name", ["HetNSDModel", "HSNNModel", "sheaf_orthogonal"])
def test_a_model_for_types(name, tmp_path):
    data, shared, own = files_for("hypergraph" if name == "HSNNModel" else "typed", tmp_path)
    assert fitted(data, name, **shared, **own).metrics["captured"]


@pytest.mark.parametrize("pool", POOLS)
def test_pooling_is_pygs(pool):
    network = Network.around(torch.nn.Identity(), Shape(3, 3, "graphs", pool=pool), BodyOutput(3))
    states, batch = torch.randn(50, 3), torch.randint(7, (50,)).sort().values
    moved = states.to("card").requires_grad_()
    pooled = network._pooled(moved, Inputs(moved, None, None, batch=batch.to("card"), num_graphs=8))
    pooled.square().sum().backward()
    assert pooled.cpu().equal(scatter(states, batch, dim_size=8, reduce=pool))
    assert runtime.unordered_sums == []
