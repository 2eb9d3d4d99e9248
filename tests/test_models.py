"""The DNSD paper's models and DNSDConv."""

import pytest
import torch

import dnsd
from bench import baselines
from dnsd._nn.factory import MODELS
from dnsd._nn.plan import NamedPlan

from .layers import inputs, simple_graph, step
from .support import assert_same, randomise

FLAGS = {"adj": True, "odd": True, "gate": True}


@pytest.mark.parametrize(
    ("name", "layers", "gate", "count"),
    [
        ("mlp", None, False, 111),
        ("gat", 4, False, 909),
        ("nsd_diag", 16, False, 2655),
        ("nsd_full", 8, False, 3159),
        ("dnsd_diag", 16, False, 5007),
        ("dnsd_diag", 16, True, 5215),
        ("dnsd_diag", 12, True, 3939),
        ("dnsd_full", 16, False, 12111),
        ("dnsd_full", 16, True, 12319),
    ],
)
def test_the_papers_parameter_counts(name, layers, gate, count):
    model = dnsd.create_model(name, 2, 18, 3, layers, gate=gate)
    assert sum(parameter.numel() for parameter in model.parameters()) == count


@pytest.mark.filterwarnings("ignore:Sparse")
@pytest.mark.parametrize("name", ["dnsd_diag", "nsd_full", "mlp", "gat", "mpnn", "NSDModel"])
def test_graphs_and_sparse_features(name):
    model = dnsd.NSDModel(12, 3) if name == "NSDModel" else dnsd.create_model(name, 12, 8, 3, 2, 2)
    x, edge_index = inputs()
    x = x.relu()
    expected = step(model.eval(), x, edge_index)
    assert_same(step(model, x, dnsd.Graph(edge_index, 11)), expected)
    for sparse in (x.to_sparse(), x.to_sparse_csr()):
        out = model(sparse, edge_index)
        grads = torch.autograd.grad(out.sin().sum(), list(model.parameters()))
        assert_same([out.detach(), *grads], expected[:1] + expected[2:])


@pytest.mark.filterwarnings("ignore:.* ignores layers")
@pytest.mark.parametrize("name", MODELS)
def test_create_model_builds_what_the_command_does(name):
    flags = FLAGS if name.startswith("dnsd") else {}
    model, twin = (
        dnsd.create_model(name, 12, 6, 5, 3, **flags),
        NamedPlan(name, 6, 3, 3, {}).build(12, 5),
    )
    twin.load_state_dict(model.state_dict())
    x, edge_index = inputs()[0], simple_graph()
    model._fixed_draw = twin._fixed_draw = 0  # for a model that draws at random
    assert torch.equal(model.eval()(x, edge_index), twin.eval()(x, edge_index))
    if name not in ("mlp", "HSNNModel") and model.supports_loops:  # the direction that it declares
        model(x.requires_grad_(), torch.tensor([[0], [1]]))[1].sum().backward()
        assert bool(x.grad[0].any()) == (model.flow == "source_to_target")


@pytest.mark.parametrize("channels", [1, 7, 16, 50, 64, 4099, 10**12])
def test_the_error_names_a_stalk_count_that_divides(channels):
    with pytest.raises(ValueError, match="would divide it") as caught:
        dnsd.create_model("dnsd_diag", 2, channels, 2)
    assert channels % int(str(caught.value).split("; ")[1].split()[0]) == 0


def test_mpnn_sums_over_incoming_edges():
    model, x = dnsd.create_model("mpnn", 3, 4, 2, 1), torch.randn(3, 3)
    message = model.messages[0]
    summed = message(torch.cat([x[2], x[0]])) + message(torch.cat([x[2], x[1]]))
    assert_same([model(x, torch.tensor([[0, 1], [2, 2]]))[2]], [model.lin_out(summed.relu())])


@pytest.mark.parametrize("name", ["dnsd_diag", "dnsd_full"])
def test_the_benchmarks_baselines_compute_the_same(name):
    model = randomise(dnsd.create_model(name, 12, 8, 3, 2, 4, **FLAGS)).double()
    x, edge_index = inputs()
    forms = [baselines.EdgeByEdge, *([baselines.PlainTorch] if name == "dnsd_diag" else [])]
    for form in forms:
        assert_same(step(form(model), x.double(), edge_index), step(model, x.double(), edge_index))


def test_conv_is_the_papers_layer_in_pygs_direction():
    model = randomise(dnsd.create_model("dnsd_full", 12, 12, 3, 1, **FLAGS))
    x, edge_index = inputs()
    logits, states = model.forward_with_intermediates(x, edge_index)
    assert torch.equal(logits, model(x, edge_index))
    assert {name: state.shape for name, state in states.items()} == {
        "layer_0": (11, 3, 4),
        "layer_1": (11, 3, 4),
    }
    weights = {k.replace("s.0.", "."): v for k, v in model.state_dict().items() if "s.0." in k}
    for flow, edges in (("source_to_target", edge_index.flip(0)), ("target_to_source", edge_index)):
        conv = dnsd.DNSDConv(12, num_stalks=3, map_type="full", flow=flow)
        conv.load_state_dict(weights)
        assert_same([conv(states["layer_0"].flatten(1), edges)], [states["layer_1"].flatten(1)])
        maps = conv.restriction_maps(states["layer_0"].flatten(1), edges, [4, 7])
        assert_same(maps, model.restriction_maps(x, edge_index, [4, 7], layer=0))


def test_as_printed_from_its_maps():
    conv = randomise(dnsd.DNSDConv(12, num_stalks=3, gate=False, as_printed=True))
    assert conv.conv.eps.shape == (1,) and conv.norm.weight.shape == (4,)
    x, edge_index = torch.randn(2, 12), torch.tensor([[0], [1]])
    (a,), (b,) = conv.restriction_maps(x, edge_index)
    assert_same([a], [conv.source_builder.lin(torch.cat([x[1], x[0]])).tanh().diag()])
    state, part = x.view(2, 3, 4), conv.conv
    taken = torch.tanh(part.W1 @ a.T @ b @ state[0]) @ part.W2
    assert_same([conv(x, edge_index)[1]], [conv.norm((1 + part.eps) * state[1] - taken).flatten()])


def test_start_values_and_reset():
    model = dnsd.create_model("dnsd_full", 4, 64, 2, 1, 8, gate=True)
    for _ in range(2):
        conv, bound = model.convs[0], (2 * 128) ** -0.5
        assert 0.95 * bound < model.source_builders[0].lin.weight.abs().max() <= bound
        assert 0.005 < (conv.W1 - torch.eye(8)).std() < 0.02
        assert (
            not conv.eps.any() and not conv.gate_lin.weight.any() and not conv.gate_lin.bias.any()
        )
        randomise(model).reset_parameters()


def test_stalk_dropout_drops_whole_rescaled_rows():
    conv = dnsd.DNSDConv(12, num_stalks=3, stalk_dropout=0.25, layer_norm_mode=False)
    x, edge_index = inputs(400, 8000)
    dropped, whole = ((x - conv.train(mode)(x, edge_index)).view(-1, 4) for mode in (True, False))
    kept = dropped.any(1)
    assert 0.7 < kept.float().mean() < 0.8
    assert_same([dropped[kept]], [whole[kept] / 0.75])


def test_frozen_maps():
    model = dnsd.create_model("dnsd_diag", 12, 6, 2, 1, freeze_restriction_maps=True)
    model(*inputs()).sum().backward()
    for name, parameter in model.named_parameters():
        assert (parameter.grad is None) == ("builders" in name)


def test_aliases_and_named_classes():
    model = dnsd.DNSD_Diagonal(12, 6, 2, 2, directional=True, use_stalk_gate=True)
    twin = dnsd.create_model(
        "dnsd_diag", input_dim=12, hidden_dim=6, output_dim=2, num_layers=2, adj=True, gate=True
    )
    twin.load_state_dict(model.state_dict())
    x, edge_index = inputs()
    assert torch.equal(model(x, edge_index), twin(x, edge_index))
    assert dnsd.NSD_Orthogonal(12, 6, 2).convs[0].options.family == "qr"


def test_the_nsd_baseline_says_what_it_ignores():
    with pytest.warns(UserWarning, match="ignores adj, odd, gate"):
        model = dnsd.create_model("nsd_diag", 12, 6, 2, **FLAGS)
    assert not any("gate" in key or "norm" in key for key in model.state_dict())


def test_dirichlet_energies():
    model, (x, edge_index) = dnsd.create_model("dnsd_diag", 12, 6, 2, 2), inputs()
    states = model.forward_with_intermediates(x, edge_index)[1].values()
    expected = [(h[edge_index[0]] - h[edge_index[1]]).square().sum().detach() / 11 for h in states]
    assert_same(model.dirichlet_energies(x, edge_index), expected, 1e-5)


def test_graph_gives_its_edges_back():
    _, edge_index = inputs()
    graph = dnsd.Graph(edge_index.int(), 13).to("cpu")
    assert torch.equal(graph.edge_index, edge_index)
    assert repr(graph) == "Graph(num_nodes=13, num_edges=40, device=cpu)"
    with pytest.raises(AttributeError):
        graph.num_nodes = 3
