"""The public ops of a message's stages: their formulas, their refusals, and what they keep.
test_stage_kernels.py holds the kernels to the reference that is checked here."""

import math
import sys

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import dnsd
from bench import memory
from dnsd import ops
from dnsd.zoo import _lean

from .support import assert_same, device_for, output_and_gradients, saved_numbers

N, E, D, FEATURES = 7, 30, 3, 4


def normal(*shape):
    return torch.randn(shape, dtype=torch.float64)


@pytest.fixture
def edges():
    return torch.randint(N, (2, E))


def same(op, formula, inputs, parameters=(), backend="reference"):
    found = output_and_gradients(op, inputs, backend, parameters)
    assert_same(found, output_and_gradients(formula, inputs, None, parameters))


def summed(messages, edges, rows=N):
    return messages.new_zeros(rows, *messages.shape[1:]).index_add(0, edges[1], messages)


@pytest.mark.parametrize("tanh", [True, False])
def test_a_hidden_layer_with_types(edges, tanh):
    (j, i), types, hidden = edges, torch.randint(4, (E,)), nn.Linear(5, D * D).double()

    def op(x, p, q, u):
        stages = {"hidden": hidden, "tanh": tanh, "edge_type": types, "edge_linear": (u, -u)}
        return ops.aggregate(x, edges, (p, q), (q, p), maps="full", **stages)

    def formula(x, p, q, u):
        tables = p[i] + q[j] + u.T[types], q[i] + p[j] - u.T[types]
        a, b = (hidden(table.relu()).view(E, D, D) for table in tables)
        return summed((a.tanh().mT @ b.tanh() if tanh else a.mT @ b) @ x[j], edges)

    inputs = [normal(N, D, FEATURES), normal(N, 5), normal(N, 5), normal(5, 4)]
    same(op, formula, inputs, list(hidden.parameters()))


def gated(y, tau, wave):
    q = y.square().sum(1, keepdim=True)
    smooth = torch.sigmoid(100 * (tau - q))
    gate = (q < tau).double() - smooth.detach() + smooth
    return y * (torch.sin(math.pi * q * gate / tau) if wave else gate)


@pytest.mark.parametrize("backend", ["reference", "cpp"])
@pytest.mark.parametrize("kind", ["network", "another module", "threshold", "wave"])
def test_a_function_on_the_edges(edges, kind, backend):
    device_for(backend)
    (j, i), width = edges, D * FEATURES
    between = nn.ELU() if kind == "network" else nn.Softplus()
    network = nn.Sequential(nn.Linear(width, 5), between, nn.Linear(5, width)).double()
    is_gate = kind in ("threshold", "wave")

    def op(x, p, q, weight, tau):
        function = ops.Threshold(tau, kind == "wave") if is_gate else network
        stages = {"edge_function": function, "stalk_weight": weight}
        return ops.aggregate(x, edges, (p, q), (q, p), laplacian=True, **stages)

    def formula(x, p, q, weight, tau):
        a, b = (p[i] + q[j]).tanh().unsqueeze(2), (q[i] + p[j]).tanh().unsqueeze(2)
        y = a * x[i] - b * x[j]
        if is_gate:
            y = gated(y, tau[:, None, None], kind == "wave")
        else:
            y = network(y.flatten(1)).view_as(y)
        return summed(a * weight.unsqueeze(2) * y, edges)

    inputs = [normal(N, D, FEATURES), normal(N, D), normal(N, D), normal(E, D), normal(E).abs() + 1]
    same(op, formula, inputs, list(network.parameters()), backend)


def test_a_map_on_one_end_and_its_transpose():
    edges = torch.stack([torch.randint(N, (E,)), torch.randint(4, (E,))])
    (v, h), pair = edges, [normal(N, D * D), normal(4, D * D)]

    def maps(p, q):
        return (p[v] + q[h]).tanh().view(E, D, D)

    same(
        lambda x, *a: ops.aggregate_one_end(x, edges, a, maps="full"),
        lambda x, *a: summed(maps(*a) @ x[v], edges, 4),
        [normal(N, D, FEATURES), *pair],
    )
    same(
        lambda x, *a: ops.aggregate_one_end(x, edges, a, maps="full", transpose=True),
        lambda x, *a: summed(maps(*a).mT @ x[h], edges.flip(0)),
        [normal(4, D, FEATURES), *pair],
    )


def test_node_maps():
    same(
        lambda x, raw, s: ops.apply_node_maps(x, raw, maps="full", transpose=True, scale=s),
        lambda x, raw, s: s[:, None, None] * raw.tanh().view(N, D, D).mT @ x,
        [normal(N, D, FEATURES), normal(N, D * D), normal(N)],
    )


def test_softmax(edges):
    def formula(s, t, own):
        powers = F.leaky_relu(s[edges[1]] + t[edges[0]] + own, 0.2).exp()
        return powers / summed(powers, edges)[edges[1]]

    inputs = [normal(N, 2), normal(N, 2), normal(E, 2)]
    same(lambda s, t, own: ops.edge_softmax(edges, (s, t), own), formula, inputs)


def test_the_root_without_the_identity():
    def formula(factor):
        values, vectors = torch.linalg.eigh(factor @ factor.mT)
        return vectors * values.rsqrt().unsqueeze(1) @ vectors.mT

    def root(factor, **options):
        return ops.inverse_root(factor @ factor.mT, add_identity=False, **options)

    same(root, formula, [normal(N, D, 8)])
    singular = normal(N, D, 2)
    assert_same([root(singular) @ root(singular)], [torch.linalg.pinv(singular @ singular.mT)])
    assert torch.autograd.gradcheck(root, singular.requires_grad_())
    assert_same([root(torch.zeros(1, 2, 2), floor=0.25)], [2 * torch.eye(2)[None]])


def test_a_chebyshev_polynomial(edges):
    def laplacian_of(p, q):
        return ops.SheafLaplacian(edges, (p, q), D, maps="full", fixed_stalks=[-1])

    def op(x, p, q, theta):
        return laplacian_of(p, q).polynomial(x, theta, [(1, -1, 0), (2, -2, 1)])

    def formula(x, p, q, theta):
        laplacian = laplacian_of(p, q)
        first = laplacian(x) - x
        return theta[0] * x + theta[1] * first + theta[2] * (2 * (laplacian(first) - first) - x)

    same(op, formula, [normal(N, D + 1, FEATURES), normal(N, 9), normal(N, 9), normal(3)])


def test_a_laplacian_with_its_own_normalisation(edges):
    def op(x, degree, root):
        nothing = (x.new_empty(N, 0),) * 2
        return ops.SheafLaplacian(edges, nothing, D, maps="identity", degree=degree, root=root)(x)

    def formula(x, degree, root):
        y = root.unsqueeze(2) * x
        return root.unsqueeze(2) * (degree[:, None, None] * y - summed(y[edges[0]], edges))

    same(op, formula, [normal(N, D, FEATURES), normal(N), normal(N, D)])


class TestAnOwnFunction:
    @pytest.fixture(autouse=True)
    def _in_chunks(self):
        device_for("cpp")

    @pytest.mark.parametrize("chunk_size", [1, 7, None])
    def test_gradients_reach_all_that_it_holds(self, edges, chunk_size):
        linear, kinds = nn.Linear(4, 2).double(), torch.randint(3, (E,))

        def message_with(held):
            table = held.exp()
            return lambda x_i, x_j, kind, own: linear(x_i * x_j + table[kind]) * own

        def op(x, held, own, weight):
            options = {"edge_weight": weight, "chunk_size": chunk_size}
            return ops.aggregate_function(message_with(held), edges, x, x, (kinds, own), **options)

        def formula(x, held, own, weight):
            messages = message_with(held)(x[edges[1]], x[edges[0]], kinds, own)
            return summed(weight.unsqueeze(1) * messages, edges)

        inputs = [normal(N, 4), normal(3, 4), normal(E, 2), normal(E)]
        same(op, formula, inputs, list(linear.parameters()), "cpp")

    def test_two_sets_of_nodes(self):
        edges = torch.stack([torch.randint(N, (E,)), torch.randint(4, (E,))])

        def op(senders, receivers):
            graph, _ = ops.bipartite_graph(edges, (senders, receivers))
            return ops.aggregate_function(torch.mul, graph, receivers, senders, chunk_size=8)

        def formula(senders, receivers):
            return summed(receivers[edges[1]] * senders[edges[0]], edges, 4)

        same(op, formula, [normal(N, 2), normal(4, 2)], backend="cpp")

    def test_the_backward_pass_draws_the_same_numbers(self, edges):
        x = normal(N, 5).requires_grad_()
        out = ops.aggregate_function(lambda _, x_j: F.dropout(x_j), edges, x, x, chunk_size=8)
        (grad,) = torch.autograd.grad(out.sum(), x)
        assert_same([(grad * x).sum(0)], [out.sum(0)])

    def test_a_second_backward_pass_and_a_second_derivative(self, edges):
        def op(x):
            return ops.aggregate_function(lambda a, b: (a * b).sin(), edges, x, x, chunk_size=16)

        x = normal(N, 2).requires_grad_()
        assert torch.autograd.gradcheck(op, x) and torch.autograd.gradgradcheck(op, x)

    def test_it_compiles_whole(self, edges):
        graph = dnsd.Graph(edges, N)

        def op(x):
            return ops.aggregate_function(lambda a, b: (a * b).sin(), graph, x, x, chunk_size=16)

        same(torch.compile(op, fullgraph=True, backend="aot_eager"), op, [normal(N, 2)], (), None)

    @pytest.mark.full
    @pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
    def test_the_process_does_not_grow_by_the_edge(self):
        a_tensor_of_edges = 2_724_458 * 64 * 4 / 2**20
        assert 10 < memory.peak_mib("own function", "penn94", "dnsd") < a_tensor_of_edges / 2


def staged_calls(x, p, graph):
    """By name. p is [N, D]."""
    pair, eye = (p, p), torch.eye(D, dtype=x.dtype)
    network = nn.Sequential(nn.Linear(12, 5), nn.Tanh(), nn.Linear(5, 12)).to(x.dtype)

    def summing(**stages):
        return lambda: ops.aggregate(x, graph, pair, pair, **stages)

    return {
        "hidden": summing(hidden=(eye, None)),
        "types": summing(edge_type=graph.edge_index[0] % D, edge_linear=(eye, eye)),
        "network": summing(edge_function=network),
        "one end": lambda: ops.aggregate_one_end(x, graph.edge_index, pair),
        "polynomial": lambda: ops.SheafLaplacian(graph, pair, D).polynomial(x, p[0]),
        "node maps": lambda: ops.apply_node_maps(x, p),
        "softmax": lambda: ops.edge_softmax(graph, pair),
        "own": lambda: ops.aggregate_function(torch.mul, graph, x, x, chunk_size=10),
    }


STAGED = ["hidden", "types", "network", "one end", "polynomial", "node maps", "softmax", "own"]


@pytest.mark.parametrize("name", STAGED)
def test_nothing_is_saved_per_edge(name):
    device_for("cpp")
    x, p = torch.randn(N, D, FEATURES, requires_grad=True), torch.randn(N, D, requires_grad=True)
    few, many = (dnsd.Graph(torch.randint(N, (2, count)), N) for count in (E, 4 * E))
    sizes = [saved_numbers(staged_calls(x, p, graph)[name]) for graph in (few, many)]
    assert sizes[0] == sizes[1] > 0


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
@pytest.mark.parametrize("name", STAGED)
def test_half_types(edges, name, dtype):
    def run(x, p):
        torch.manual_seed(1)
        return staged_calls(x, p, dnsd.Graph(edges, N))[name]()

    inputs = [torch.randn(N, D, FEATURES).to(dtype), torch.randn(N, D).to(dtype)]
    found = output_and_gradients(run, inputs, "auto")
    assert {part.dtype for part in found} == {dtype}
    assert_same(found, output_and_gradients(run, [x.double() for x in inputs], "reference"), 0.05)


X, P = torch.ones(N, D, FEATURES), torch.ones(N, D)
RING = torch.stack([torch.arange(N), torch.arange(N).roll(1)])
U, TYPES = torch.ones(D, 2), torch.zeros(N, dtype=torch.int64)


def aggregate(**stages):
    return ops.aggregate(X, RING, (P, P), (P, P), **stages)


def laplacian(**options):
    return ops.SheafLaplacian(RING, (P, P), D, **options)


REFUSALS = {
    "has the value 2": lambda: aggregate(edge_type=TYPES + 2, edge_linear=(U, U)),
    "has the value -1": lambda: aggregate(edge_type=TYPES - 1, edge_linear=(U, U)),
    "int64 or int32, not torch.float32": lambda: aggregate(edge_type=P[:, 0], edge_linear=(U, U)),
    "needs edge_linear": lambda: aggregate(edge_type=TYPES),
    "hidden layer's weight": lambda: aggregate(hidden=nn.Linear(5, D)),
    "must be a Linear without hooks": lambda: aggregate(hidden=nn.Sequential(nn.Linear(D, D))),
    "raw values": lambda: aggregate(hidden=nn.Linear(D, 5)),
    "edge_function must be": lambda: aggregate(edge_function="relu"),
    "result of the edge_function": lambda: aggregate(edge_function=nn.Linear(12, 5)),
    "Threshold's tau": lambda: aggregate(edge_function=ops.Threshold(torch.ones(2))),
    "stalk_weight": lambda: aggregate(stalk_weight=torch.ones(N)),
    "has no polynomial": lambda: laplacian(edge_function=nn.ReLU()).polynomial(X, P[0]),
    "recurrence must": lambda: laplacian().polynomial(X, P[0], [(1, 0, 0)]),
    r"must be \(a, b, c\)": lambda: laplacian().polynomial(X, P[0], [(1, 0), (1, 0)]),
    "root is S itself": lambda: laplacian(root=P, normalize=False),
    "a gate belongs": lambda: ops.apply_node_maps(X, P, maps=ops.Maps("cayley", gated=True)),
    "scale must have": lambda: ops.apply_node_maps(X, P, scale=P),
    "scores must be a pair": lambda: ops.edge_softmax(RING, P),
    "need a bipartite_graph": lambda: ops.edge_softmax(RING, (P, P[1:])),
    "floor needs": lambda: ops.inverse_root(P, floor=1e-6),
    "function's result": lambda: ops.aggregate_function(lambda a, b: a[1:], RING, X, X),
    "must have 7 rows": lambda: ops.aggregate_function(torch.addcmul, RING, X, X, X[1:]),
}


@pytest.mark.parametrize("backend", ["reference", "auto"])
@pytest.mark.parametrize("words", REFUSALS)
def test_refusals(words, backend):
    with dnsd.use_backend(backend), pytest.raises((TypeError, ValueError), match=words):
        REFUSALS[words]()


@pytest.mark.parametrize("name", ["BUNNModel", "CSNN", "GeneralSheafDiffusion"])
def test_large_states_give_the_same_numbers_from_less_that_is_saved(name, monkeypatch):
    ring = torch.stack([torch.arange(600), torch.arange(600).roll(1)])
    graph, x = dnsd.Graph(torch.cat([ring, ring.flip(0)], dim=1), 600), normal(600, 3)
    options = {"BUNNModel": {"num_gnn": 1}, "GeneralSheafDiffusion": {"int_method": "euler"}}
    model = dnsd.create_model(name, 3, 8, 2, 2, 2, **options.get(name, {})).double().eval()

    def run():
        found = output_and_gradients(lambda x: model(x, graph), [x], None, list(model.parameters()))
        return found, saved_numbers(model, x, graph)

    expected, kept = run()
    monkeypatch.setattr(_lean, "LARGE_STATE", 0)
    monkeypatch.setattr(_lean, "CHUNK", 0)
    found, kept_if_large = run()
    assert_same(found, expected)
    assert kept_if_large < kept


def test_a_large_output_is_like_any_other():
    device_for("cpp")
    x = torch.randn(5000, 4, 16, requires_grad=True)
    out = ops.apply_node_maps(x, torch.ones(5000, 4), tanh=False)
    assert out.data_ptr() % 64 == 0 and out.storage_offset() == 0 and out._base is None
    out.mul_(2).sum().backward()
    assert torch.equal(x.grad, torch.full_like(x, 2))
    assert torch.equal(out.detach().share_memory_(), 2 * x)


@pytest.mark.parametrize(
    "options",
    [
        {"poly_layers_K": 0},
        {"polynomial_type": "ChebyshevType3", "normalised": False, "deg_normalised": True},
        {"polynomial_type": "Gegenbauer", "gegenbauer_lambda": 0.0},
        {"polynomial_type": "Jacobi", "jacobi_alpha": -0.9, "jacobi_beta": -0.8},
    ],
    ids=str,
)
def test_the_polynomial_models_filter_whatever_its_first_step(options):
    model = dnsd.zoo.DiscreteDiagSheafDiffusionPolynomial(input_dim=1, output_dim=1, **options)
    model.double().hp_alpha.data.fill_(0.7)
    graph, x = dnsd.Graph(torch.cat([RING, RING.flip(0)], dim=1), N), normal(N, 2, 3)
    laplacian = ops.SheafLaplacian(graph, (normal(N, 2), normal(N, 2)), 2)
    bound, theta = model._eigenvalue_bound(graph), model._theta()
    terms = [0 * x, x]
    for k in range(model.options.poly_layers_K):
        a, b, c = model.options.recurrence(k)
        scaled = 2 * laplacian(terms[-1]) / bound - terms[-1]
        terms.append(a * scaled + b * terms[-1] - c * terms[-2])
    expected = sum(map(torch.mul, theta, terms[1:])) + 0.7 * (x - laplacian(x) / bound)
    assert_same([model._filter(x, laplacian, graph, 0)], [expected])
