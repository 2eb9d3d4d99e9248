"""Every model trains on the second device, is replayed, and makes its sums in a fixed order."""

import copy

import pytest
import torch

import dnsd
from dnsd import _gpus
from dnsd._backends import streamed
from dnsd._nn.calling import Inputs, call
from dnsd._nn.factory import MODELS
from dnsd._ops import own_function
from dnsd._ops.comparison import mismatch_of
from dnsd._ops.watching import watching_the_kernels
from dnsd.zoo import _lean

from ..support import ROOT, assert_same, case, odd_graph
from ..test_golden import CASES
from ..test_zoo import CONTINUOUS
from . import runtime
from .support import fitted, small_data, small_model

pytestmark = pytest.mark.filterwarnings("error:.*(not replayed|back end)")

PRESETS = sorted({path.stem for path in ROOT.glob("dnsd/*/builtin_presets/*")} - {"continuous"})
BUNDLE = "DiscreteBundleSheafDiffusion"
OPTIONS = [
    *((name, {"orth": orth}) for name in ("CSNN", BUNDLE) for orth in ("euler", "matrix_exp")),
    ("CSNN", {"orth": "cayley", "gnn_layers": 1}),
    ("DiscreteGeneralSheafDiffusion", {"normalised": False, "deg_normalised": True}),
    ("BSNNModel", {"variant": "orthogonal"}),
]


def assert_replayed(trained):
    """It is so only once the first replay has equalled plain epochs."""
    assert trained.metrics["captured"] and trained.metrics["device"].startswith("card")
    assert runtime.unordered_sums == []


@pytest.mark.parametrize("name", [name for name in MODELS if name not in CONTINUOUS])
def test_each_model(name):
    assert_replayed(fitted(model=name, epochs=3))


@pytest.mark.parametrize(("name", "options"), OPTIONS, ids=str)
def test_options_that_torch_would_wait_for(name, options):
    assert_replayed(fitted(model=name, options=options, epochs=3))


@pytest.mark.parametrize(("name", "options"), [OPTIONS[3], OPTIONS[-1], ("BUNNModel", {})], ids=str)
def test_the_routes_of_large_graphs(name, options, monkeypatch):
    monkeypatch.setitem(streamed.CHUNK_NUMBERS, "card", 2**8)
    monkeypatch.setitem(own_function.CHUNK_NUMBERS, "card", 2**10)
    monkeypatch.setattr(_lean, "LARGE_STATE", 0)
    assert_replayed(fitted(model=name, options=options, epochs=3))


@pytest.mark.parametrize("name", ["dnsd_full", "sheaf_general", "CSNN", "SheafAttnModel", "gat"])
def test_on_hip(name):
    assert_replayed(fitted(model=name, epochs=3, backend="hip"))


def test_a_clamp_that_binds():
    data = small_data()
    data.edge_index = data.edge_index[:, ::2]
    assert_replayed(fitted(data, "sheaf_general", directed=True, epochs=3))


@pytest.mark.parametrize("name", CONTINUOUS)
def test_a_solver_chooses_its_steps_on_the_host(name):
    with pytest.warns(UserWarning, match="not replayed .* waits for the host"):
        trained = fitted(model=name, layers=None, options={"int_method": "euler"}, epochs=3)
    assert trained.metrics["captured"] is False and runtime.unordered_sums == []


@pytest.mark.full
@pytest.mark.parametrize("name", PRESETS)
def test_each_preset(name):
    assert_replayed(dnsd.fit(small_data(), preset=name, epochs=3, verbose=False))


@pytest.mark.parametrize("name", ["isolated", "loops", "repeats", "no edges"])
def test_gat_is_pygs(name):
    edge_index, nodes = odd_graph(name)
    model, x = dnsd.create_model("gat", 4, 6, 2).double(), torch.randn(nodes, 4).double()

    def step(model, x, edge_index):
        out = call(model, Inputs(x, dnsd.Graph(edge_index, nodes), edge_index))
        grads = torch.autograd.grad(out.square().sum(), list(model.parameters()))
        return [tensor.detach().cpu() for tensor in (out, *grads)]

    with dnsd.use_backend() as ran:
        found = step(copy.deepcopy(model).to("card"), x.to("card"), edge_index.to("card"))
    assert_same(found, step(model, x, edge_index), floor=1)
    assert ran == {"triton"}


def test_pygs_own_gat_layer_runs_for_a_users_call_and_with_a_hook():
    model, data, calls = small_model("gat").to("card"), small_data().to("card"), []
    graph = dnsd.Graph(data.edge_index, len(data.x))
    with dnsd.use_backend() as ran:
        model(data.x, graph)
        model.convs[0].register_message_forward_hook(lambda *given: calls.append(1))
        call(model, Inputs(data.x, graph, data.edge_index))
    assert calls == [1] and not ran


def test_types_of_maps_that_are_built_edge_by_edge_are_summed_in_order():
    model, data = small_model(num_edge_types=2).to("card"), small_data().to("card")
    model.source_builders[0].register_forward_hook(lambda *given: None)
    with pytest.warns(UserWarning, match="runs on every edge"):
        model(data.x, data.edge_index, edge_type=data.edge_index[0] % 2).square().sum().backward()
    assert runtime.unordered_sums == []


def worked_cases():
    """CI has one in twelve, and those of the maps that a GPU builds in its own way."""
    for position, worked in enumerate(CASES):
        config = worked["config"]
        if config.get("cls") not in CONTINUOUS:
            in_ci = position % 12 == 0 or position in (164, 211, 225, 249, 260, 261)
            name = f"{position}-{config.get('name') or config['cls']}"
            yield case(worked, tier=None if in_ci else "full", name=name)


@pytest.mark.filterwarnings("ignore:.* ignores ")
@pytest.mark.parametrize("worked", list(worked_cases()))
def test_a_worked_case_is_right_passes_the_check_and_does_not_wait(worked):
    config = dict(worked["config"])
    name = config.pop("cls", "create_model")
    module = getattr(dnsd.zoo if name in dnsd.zoo.__all__ else dnsd, name)(**config).double()
    module.load_state_dict(worked["weights"])
    module.to("card").eval()
    inputs = {key: x.to("card").requires_grad_() for key, x in worked["inputs"].items()}
    keywords = {
        key: value.to("card") if torch.is_tensor(value) else value
        for key, value in worked.get("keywords", {}).items()
    }
    x, edges = inputs.get("x", inputs.get("x_stalk")), worked["edge_index"].to("card")
    if name == "HSNNModel":
        edges = dnsd.zoo._families.hypergraph._Hypergraph.of(
            edges, x, keywords.get("num_hyperedges")
        )
    elif "Connection" in name:
        edges = module._own_graph(x.detach(), dnsd.Graph(edges, len(x)), None)
    else:
        edges = dnsd.Graph(edges, len(x))

    def step():
        out = (
            module(x, edges, **keywords)
            if "keywords" in worked
            else module(**inputs, edge_index=edges)
        )
        if "reads" in worked:
            kl = module.kl_loss().reshape(1)
            out = kl if worked["reads"] == "kl" else torch.cat([out.flatten(), kl])
        out.square().sum().backward()
        return out.detach()

    with watching_the_kernels() as calls:
        assert_same([step().cpu()], [worked["output"]], 1e-6)
    assert [found for each in calls.values() if (found := mismatch_of(each, "triton"))] == []

    module.train()
    runtime.waits.clear()
    runtime.unordered_sums.clear()
    with _gpus.rehearsing():
        step()
    assert runtime.waits == [] and runtime.unordered_sums == []
