"""The NSD layer with stages or with held maps, and the operators that came with it."""

import math

import pytest
import torch
from scipy import stats
from torch import nn

import dnsd
from dnsd import ops
from dnsd._ops import own_function

from .support import (
    ODD_GRAPHS,
    assert_same,
    case,
    device_for,
    odd_graph,
    output_and_gradients,
    saved_numbers,
)

D, F, CONTEXT, HIDDEN = 3, 5, 4, 6
# The options of a layer. "hidden", "draw" and "function" stand for arguments that `staged` makes.
FORMS = {
    "hidden": {"maps": "cayley", "hidden": True, "tanh": False, "add_lp": True},
    "hidden diagonal": {"maps": "diagonal", "hidden": True, "dropout": 0.3},
    "clamped adjacency": {"maps": "full", "hidden": True, "clamp": True, "laplacian": False},
    "plain adjacency": {"maps": "diagonal", "laplacian": False, "add_lp": True, "add_hp": True},
    "clamped plain adjacency": {"maps": "full", "clamp": True, "laplacian": False, "add_hp": True},
    "gated": {"maps": ops.Maps("householder", gated=True), "hidden": True, "add_hp": True},
    "drawn diagonal": {"maps": "diagonal", "draw": True, "add_lp": True},
    "drawn full": {"maps": "full", "draw": True, "clamp": True},
    "drawn cayley": {"maps": "cayley", "draw": True},
    "network": {"maps": "full", "function": "network"},
    "gated threshold": {"maps": ops.Maps("cayley", gated=True), "function": "threshold"},
    "diagonal threshold": {"maps": "diagonal", "function": "threshold"},
}


def weights(stalks):
    """w1, w2, an alpha for each stalk, and eps."""
    return [torch.randn(stalks, stalks), torch.randn(F, F) / 2, *torch.randn(2, stalks)]


def staged(form, graph, dtype=torch.float64):
    """A function, and its inputs."""
    options, (edge_index, nodes) = dict(FORMS[form]), odd_graph(graph, hub=1100)
    maps = options["maps"] if isinstance(options["maps"], ops.Maps) else ops.Maps(options["maps"])
    stalks = D + options.get("add_lp", 0) + options.get("add_hp", 0)
    width = maps.width(D) + maps.gated
    table = HIDDEN if "hidden" in options else 2 * width if "draw" in options else width
    function = options.pop("function", None)
    network = nn.Sequential(nn.Linear(D * F, 7), nn.Tanh(), nn.Linear(7, D * F)).to(dtype)

    def layer(x, u, weight, w1, w2, alpha, eps, bias, of_hidden, tau, edge_weight):
        given = dict(options, eps=eps, bias=bias, edge_weight=edge_weight)
        if "hidden" in given:
            given["hidden"] = of_hidden[:, 1:], of_hidden[:, 0]
        if "draw" in given:
            given["draw"] = ops.Draw.new(x.device, 2**62 + 12345)
        if function:
            is_network = function == "network"
            given["edge_function"] = network.to(x) if is_network else ops.Threshold(tau, wave=True)
        torch.manual_seed(3)
        return ops.nsd_layer(x, edge_index.to(x.device), u, weight, w1, w2, alpha, **given)

    inputs = [
        *(torch.randn(nodes, stalks, F), torch.randn(nodes, CONTEXT)),
        *(torch.randn(table, 2 * CONTEXT) / 2, *weights(stalks), torch.randn(table)),
        *(torch.randn(width, HIDDEN + 1), *2 * torch.rand(2, edge_index.shape[1])),
    ]
    return layer, [part.to(dtype) for part in inputs], list(network.parameters())


def assert_as_the_reference(backend, function, inputs, parameters=()):
    device = device_for(backend)
    expected = output_and_gradients(function, inputs, "reference", parameters)
    found = output_and_gradients(function, [x.to(device) for x in inputs], backend, parameters)
    assert_same(found, expected, floor=1)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_stages(form, dtype, instruction_set):
    assert_as_the_reference("cpp", *staged(form, "random", dtype))


@pytest.mark.parametrize("form", ["clamped adjacency", "drawn full", "network"])
@pytest.mark.parametrize("graph", ODD_GRAPHS)
def test_stages_on_odd_graphs_with_threads(form, graph, threads):
    threads(4)  # so that the backward pass takes two walks
    assert_as_the_reference("cpp", *staged(form, graph))


@pytest.mark.parametrize("form", [case(form, tier="full") for form in FORMS])
def test_stages_on_triton(form):
    layer, inputs, parameters = staged(form, "random")
    if "dropout" not in FORMS[form] or device_for("triton") == "cpu":  # a GPU has other masks
        assert_as_the_reference("triton", layer, inputs, parameters)


def test_the_adjacency_is_what_the_laplacian_subtracts():
    edge_index, nodes = odd_graph("random")
    p, q = torch.randn(2, nodes, D * D, dtype=torch.float64)
    x = torch.randn(nodes, D, F, dtype=torch.float64)
    sheaf = ops.SheafLaplacian(edge_index, (p, q), D, maps="full", clamp=True)
    root = ops.inverse_root(ops.degree(edge_index, (p, q), D, maps="full"))
    assert_same([sheaf.adjacency(x)], [x - root @ root @ x - sheaf(x)])


def held(graph, ends, dtype, **options):
    edge_index, nodes = odd_graph(graph, hub=1100)
    stalks = D + options.get("add_lp", 0) + options.get("add_hp", 0)

    def layer(x, maps, w1, w2, alpha, eps):
        edges = edge_index.to(x.device)
        return ops.held_nsd_layer(x, edges, maps, w1, w2, alpha, eps=eps, **options)

    maps = 2 * torch.randn(edge_index.shape[1], *ends, D, D)
    return layer, [x.to(dtype) for x in (torch.randn(nodes, stalks, F), maps, *weights(stalks))]


HELD = [
    ((), {"add_hp": True}),
    ((2,), {}),
    ((2,), {"clamp": True, "add_lp": True}),
    ((2,), {"clamp": True, "detach_roots": True}),
]


@pytest.mark.parametrize(("ends", "options"), HELD)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_held_maps(ends, options, dtype, instruction_set):
    layer, (x, maps, *others) = held("random", ends, dtype, **options)
    assert_as_the_reference("cpp", layer, [x, maps, *others])
    assert_as_the_reference("cpp", lambda x, *others: layer(x, maps, *others), [x, *others])


@pytest.mark.parametrize(("ends", "options"), HELD[::2])
@pytest.mark.parametrize("graph", ODD_GRAPHS)
def test_held_maps_on_odd_graphs_with_threads(ends, options, graph, threads):
    threads(4)
    assert_as_the_reference("cpp", *held(graph, ends, torch.float64, **options))


def test_held_maps_give_the_laplacian_of_their_products():
    layer, inputs = held("random", (2,), torch.float64, clamp=True)
    x, maps, w1, w2, alpha, eps = inputs
    (a, b), edge_index = maps.unbind(1), odd_graph("random")[0]

    def laplacian(z):
        return ops.laplacian_from_products(z, edge_index, a.mT @ a, a.mT @ b, clamp=True)

    assert_same([layer(*inputs)], [ops.nsd_step(x, laplacian, w1, w2, alpha, eps=eps)])


def test_a_draw_is_standard_normal_and_independent():
    edges = torch.arange(20_000)
    noise = torch.cat([ops.Draw.new(seed=k).normal(edges, 5, torch.float64) for k in (0, 4)], dim=1)
    assert len(noise.unique()) > 0.99 * noise.numel()  # near seeds share no numbers
    assert stats.kstest(noise.flatten(), "norm").pvalue > 1e-3
    of_next_edge = noise.roll(1, 0)
    for values in (torch.cat([noise, of_next_edge], 1), torch.cat([noise, of_next_edge], 1) ** 2):
        assert (values.T.corrcoef() - torch.eye(20)).abs().max() < 4.5 / math.sqrt(len(edges))


def test_a_drawn_laplacian_is_symmetric_and_follows_its_seed():
    one_way = torch.triu_indices(6, 6, 1)
    graph = dnsd.Graph(torch.cat([one_way, one_way.flip(0)], dim=1), 6)
    ends, identity = torch.randn(2, 6, 2 * 4).unbind(), torch.eye(12).view(6, 2, 12)

    def matrix(draw):
        return ops.SheafLaplacian(graph, ends, 2, maps="full", draw=draw)(identity).view(12, 12)

    first = matrix(draw := ops.Draw.new())
    assert_same([first.T, matrix(draw)], [first, first])
    assert not torch.allclose(matrix(ops.Draw.new()), first, atol=0.01)


def test_reverse_edges():
    edge_index = torch.tensor([[0, 1, 1, 2, 3, 0], [1, 0, 0, 2, 1, 1]])
    assert dnsd.Graph(edge_index, 4).reverse_edges().tolist() == [1, 0, 0, 3, -1, 1]
    assert dnsd.Graph(edge_index[:, :0], 4).reverse_edges().tolist() == []


@pytest.mark.parametrize("graph", ["no edges", "random"])
def test_edge_values(graph, monkeypatch):
    monkeypatch.setitem(own_function.CHUNK_NUMBERS, "cpu", 16 * 6)
    edge_index, nodes = odd_graph(graph)
    inputs = [torch.randn(nodes, 4), torch.randn(edge_index.shape[1], 1), torch.randn(4, 2)]

    def values(x, attr, weight):
        def function(x_i, x_j, a):
            return (a * (x_i - 2 * x_j)).sin() @ weight

        return ops.edge_values(function, edge_index, x, x, attr)

    def by_index(x, attr, weight):
        return (attr * (x[edge_index[1]] - 2 * x[edge_index[0]])).sin() @ weight

    expected = output_and_gradients(by_index, inputs, None)
    assert_same(output_and_gradients(values, inputs, "auto"), expected)
    given = sum(part.requires_grad_().numel() for part in inputs)
    assert saved_numbers(values, *inputs) <= given


@pytest.mark.parametrize("graph", [*ODD_GRAPHS, "random"])
@pytest.mark.parametrize(("width", "dtype"), [(19, torch.float32), (3, torch.float64)])
def test_edge_distance(graph, width, dtype, instruction_set):
    edge_index, nodes = odd_graph(graph)
    x, weight = torch.randn(nodes, width, dtype=dtype).relu(), torch.randn(width, dtype=dtype)
    assert_as_the_reference("cpp", lambda x, w: ops.edge_distance(x, edge_index, w), [x, weight])


@pytest.mark.parametrize("backend", ["cpp", case("triton", tier="slow")])
@pytest.mark.parametrize("shape", [(0, 2, 3), (19, 3, 5), (9, 1, 1)])
def test_stalk_products(shape, backend):
    assert_as_the_reference(backend, ops.stalk_products, list(torch.randn(2, *shape)))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"draw": 3}, "draw must be a Draw"),
        ({"draw": ops.Draw.new(seed=1), "weight": torch.ones(5, 8)}, "an m and a q for each"),
        ({"draw": ops.Draw.new(seed=1)}, "need raw values of width 2, not 1"),
        ({"draw": ops.Draw.new(seed=1), "hidden": nn.Linear(2, 2)}, "a draw takes no hidden"),
        ({"edge_function": nn.ReLU(), "laplacian": False}, "edge_function needs laplacian"),
        ({"alpha": torch.ones(3)}, r"alpha must have shape \[2\]"),
        ({"hidden": nn.Linear(3, 2)}, r"hidden layer's weight must have shape \[width, 2\]"),
    ],
)
@pytest.mark.parametrize("backend", ["reference", "auto"])
def test_bad_stages(options, message, backend):
    given = {"weight": torch.ones(2, 8), "w1": torch.eye(2), "w2": torch.eye(2)}
    given |= {"alpha": torch.ones(())} | options
    with dnsd.use_backend(backend), pytest.raises((TypeError, ValueError), match=message):
        ops.nsd_layer(torch.ones(9, 2, 2), odd_graph("random")[0], torch.ones(9, 4), **given)


@pytest.mark.parametrize(
    ("maps", "clamp", "message"),
    [
        (torch.ones(40, 2, 3, 3), False, r"maps must have shape \[40, 2, 2, 2\]"),
        (torch.ones(39, 2, 2), False, r"maps must have shape \[40, 2, 2\]"),
        (torch.ones(40, 2, 2), True, "clamp is for maps that are not orthogonal"),
        (torch.ones(40, 2, 2).double(), False, "maps is torch.float64 but x is"),
    ],
)
def test_bad_held_maps(maps, clamp, message):
    mixers = torch.eye(2), torch.eye(2), torch.ones(())
    with pytest.raises((TypeError, ValueError), match=message):
        ops.held_nsd_layer(torch.ones(9, 2, 2), odd_graph("random")[0], maps, *mixers, clamp=clamp)
