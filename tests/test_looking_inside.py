"""Every sheaf model's states, maps, disagreements, energies and Laplacians."""

import re
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from scipy.sparse.linalg import eigsh
from torch import nn

import dnsd
from dnsd import ops
from dnsd._nn.controls import controls_of
from dnsd._nn.factory import MODELS
from dnsd._recording import recording
from dnsd._sheaves import parts

from . import support

SHEAF_MODELS = [name for name, named in MODELS.items() if controls_of(named.model_class)]
NODES, FEATURES, D, WIDTH = 9, 5, 2, 4
_generator = torch.Generator().manual_seed(0)
_upper = torch.triu_indices(NODES, NODES, 1)
_upper = _upper[:, torch.randperm(_upper.shape[1], generator=_generator)[:19]]
EDGES = torch.cat([_upper, _upper.flip(0)], dim=1)
X = torch.randn(NODES, FEATURES, generator=_generator, dtype=torch.float64)


def assert_same(found, expected):
    """Two tensors, or two tuples of them."""
    support.assert_same(*([each] if torch.is_tensor(each) else each for each in (found, expected)))


def built(name, **options):
    torch.manual_seed(1)
    is_continuous = "layers" in MODELS[name].model_class._ignored_options
    options = ({"int_method": "euler"} if is_continuous else {"num_layers": 2}) | options
    if name == "BUNNModel":
        options |= {"num_gnn": 1, "max_degree": 3}
    model = dnsd.create_model(name, FEATURES, D * WIDTH, 3, num_stalks=D, **options).double()
    support.randomise(model)
    for part in model.modules():
        part._fixed_draw = 0  # so that a Bayesian model's passes agree
    return model.eval()


def states_of(model, edges=EDGES, **named):
    return list(model.forward_with_intermediates(X, edges, **named)[1].values())


def ends_of(model, edges=EDGES):
    return edges if model.flow == "target_to_source" else edges.flip(0)


def dense(operator):
    return torch.from_numpy(operator @ np.eye(operator.shape[0]))


def applied(operator, state):
    return (dense(operator) @ state.flatten(0, 1)).view_as(state)


def summed(messages, receivers):
    return messages.new_zeros(NODES, *messages.shape[1:]).index_add(0, receivers, messages)


@pytest.mark.parametrize("name", SHEAF_MODELS)
def test_all_the_views_agree(name, monkeypatch):
    monkeypatch.setattr(parts, "CHUNK_NUMBERS", 200)
    model = built(name)
    edges = dnsd.Graph(EDGES, NODES)
    out, named = model.forward_with_intermediates(X, edges)
    states = list(named.values())
    assert torch.equal(out, model(X, edges))
    assert list(named) == [f"layer_{k}" for k in range(len(states))] and len(states) > 1
    assert len({state.shape for state in states}) == 1 and states[0][0].numel() == D * WIDTH
    last, state = len(states) - 2, states[-2]

    a, b = model.restriction_maps(X, edges, layer=last)
    assert a.shape == b.shape == (EDGES.shape[1], state.shape[1], state.shape[1])
    assert_same(model.restriction_maps(X, EDGES, [7, -1], layer=last), (a[[7, -1]], b[[7, -1]]))
    i, j = ends_of(model)
    if name == "HSNNModel":  # node j's senders are a hyperedge
        i, j = EDGES
        sizes = j.bincount()[:, None, None]
        sent, plain = (summed(rows, j)[j] / sizes[j] for rows in (a @ state[i], state[i]))
    else:
        sent, plain = state[j], state[j]
    lengths = (a @ state[i] - b @ sent).flatten(1).norm(dim=1)
    assert_same(model.edge_disagreements(X, edges, layer=last), lengths)
    assert_same(model.edge_disagreements(X, EDGES, i == 3, layer=last), lengths[i == 3])
    dirichlet = model.dirichlet_energies(X, edges)
    assert len(dirichlet) == len(states)
    assert_same(dirichlet[last], (state[i] - plain).square().sum() / NODES)

    energies = model.sheaf_energies(X, edges)
    assert len(energies) == len(states) - 1
    has_weights = "Bundle" in name or name == "SheafAttnModel"
    if not has_weights and name != "DirectedNSDModel":  # which has loops, where A = B
        assert_same(energies[last], lengths.square().sum() / NODES)
    laplacian = model.laplacian_operator(X, edges, layer=last, normalize=False)
    times_stored = 1 if name == "HSNNModel" else 2
    form = (state * applied(laplacian, state)).sum()
    assert_same(energies[last], times_stored * form / NODES)

    normalised = dense(model.laplacian_operator(X, edges, layer=last))
    assert_same(normalised, normalised.T)
    spectrum = torch.linalg.eigvalsh(normalised)
    assert spectrum[0] > -1e-9 and 1e-4 < spectrum[-1] < 2


def nsd_step(x, diffuse, w1, w2, eps, alpha=1):
    return (1 + eps.tanh()).view(-1, 1) * x - alpha * F.elu(diffuse(w1 @ x @ w2))


@pytest.mark.parametrize(
    "name, options",
    [
        ("sheaf_diagonal", {"add_lp": True, "add_hp": True}),
        ("sheaf_orthogonal", {"use_edge_weights": True, "add_hp": True, "add_self_loops": True}),
        ("sheaf_low_rank", {"sparse_learner": True}),
        ("IdentitySheafModel", {"add_lp": True}),
        ("BSNNModel", {"variant": "general"}),
        ("BSNNModel", {"variant": "orthogonal", "add_lp": True}),
        ("NLSDModel", {"nonlinearity": "identity", "use_edge_weights": True}),
        ("HetNSDModel", {"add_eps": True}),
        ("ConnectionLaplacianNSDModel", {}),
    ],
)
@pytest.mark.parametrize("backend", ["auto", "reference"])
def test_the_laplacian_is_the_one_that_the_layer_applies(name, options, backend):
    model = built(name, **options)
    layer = model.layers[1]
    with dnsd.use_backend(backend):
        _, state, following = states_of(model)
        laplacian = model.laplacian_operator(X, EDGES, layer=1)
    diffuse = lambda z: applied(laplacian, z)  # noqa: E731
    assert_same(following, nsd_step(state, diffuse, layer.W1, layer.W2, layer.eps, layer.alpha))


@pytest.mark.parametrize(
    "name, options",
    [
        ("DiscreteDiagSheafDiffusion", {"linear": True, "add_lp": True}),
        ("DiscreteBundleSheafDiffusion", {"orth": "cayley"}),
        ("DiscreteBundleSheafDiffusion", {"orth": "matrix_exp"}),
        ("DiscreteGeneralSheafDiffusion", {"sheaf_act": "elu", "normalised": False}),
    ],
)
def test_the_laplacian_is_the_one_that_a_discrete_model_applies(name, options):
    model = built(name, **options)
    _, state, following = states_of(model)
    laplacian = model.laplacian_operator(X, EDGES, layer=1, normalize=model.options.normalised)
    w1, w2 = model.lin_left_weights[1].weight, model.lin_right_weights[1].weight.T
    diffuse = lambda z: applied(laplacian, z)  # noqa: E731
    assert_same(following, nsd_step(state, diffuse, w1, w2, model.epsilons[1]))
    if "Bundle" in name:  # the gates are weights, and no part of the maps
        a, _ = model.restriction_maps(X, EDGES, layer=1)
        assert_same(a.mT @ a, torch.eye(D).double().expand_as(a))


def test_a_continuous_model_is_one_layer_with_its_first_sheaf():
    model = built("GeneralSheafDiffusion", left_weights=False, right_weights=False)
    first, last = states_of(model)  # one step of Euler's method
    assert_same(last, first + F.elu(-applied(model.laplacian_operator(X, EDGES, layer=0), first)))


@pytest.mark.parametrize("name", ["JointDiffusionModel", "RotationInvariantModel"])
def test_held_maps_are_those_that_the_layer_hands_on(name):
    model, handed = built(name), []
    model.layers[1].register_forward_hook(lambda _, given, out: handed.append(out[1]))
    found = model.restriction_maps(X, EDGES, layer=1)
    assert_same(found, handed[0].unbind(1) if handed[0].dim() == 4 else (handed[0], handed[0].mT))


def test_attention_heads_are_stacked_and_weigh_the_edges():
    model = built("SheafAttnModel", num_heads=3)
    layer, (state, following, _) = model.layers[0], states_of(model)
    looped = dnsd.Graph(EDGES, NODES).with_loops()
    (j, i), shares = looped.edge_index, layer._attention(state.flatten(1), looped) / 3
    a, b = (m.unflatten(1, (3, D)) for m in model.restriction_maps(X, EDGES, layer=0))
    eyes = torch.eye(D).double().expand(NODES, 3, D, D)  # a loop has A = B
    cross = (shares[:, :, None, None] * torch.cat([a.mT @ b, eyes])).sum(1)
    assert_same(following, F.elu(summed(cross @ (layer.W1 @ state @ layer.W2)[j], i)))
    differences = a @ state[EDGES[1], None] - b @ state[EDGES[0], None]
    energy = (shares[:-NODES] * differences.square().sum((2, 3))).sum() / NODES
    assert_same(model.sheaf_energies(X, EDGES)[0], energy)


def test_the_maps_of_nodes_are_those_of_a_cooperative_layer():
    model = built("CSNN", left_weights=False, right_weights=False)
    (state, following, _), (i, j) = states_of(model), EDGES
    a, b = model.restriction_maps(X, EDGES, layer=0)
    z, degree = state, i.bincount()[:, None, None]
    scale_of = lambda m, ends: summed(m.square().sum((1, 2), True) / D, ends) / degree  # noqa: E731
    for squares in (scale_of(a, i), scale_of(b, j)):
        r = (1 + degree * squares).rsqrt()
        z = degree * squares * r**2 * z - r * summed(a.mT @ b @ (r * z)[j], i)
    assert_same(following, (1 + model.coop_layers[0].epsilons.tanh()) * state - F.gelu(z))


def test_a_bundle_network_turns_each_node_by_its_own_rotations():
    model = built("BUNNModel")
    (state, *_), (j, i) = states_of(model), EDGES
    angles = model.enc_computers[0](state.flatten(1), dnsd.Graph(EDGES, NODES))
    turned = dnsd.zoo._bundle.turn(state.flatten(1), angles).view_as(state)
    a, b = model.restriction_maps(X, EDGES, layer=0)
    assert_same((a @ state[i], b @ state[j]), (turned[i], turned[j]))
    spectrum = torch.linalg.eigvalsh(dense(model.laplacian_operator(X, EDGES, layer=0)))
    assert int((spectrum < 1e-9).sum()) == 2 * D  # a flat bundle has a section for each stalk


def test_a_directed_layer_has_the_maps_that_it_sends_with():
    model = built("DirectedNSDModel", add_self_loops=False, alpha=1.0)
    layer, one_way = model.layers[0], EDGES[:, :25]
    layer.alpha.data.fill_(1)
    (state, following, _), (j, i) = states_of(model, one_way), one_way
    a, b = model.restriction_maps(X, one_way, layer=0)
    r, t = (e.bincount(minlength=NODES).clamp(min=1).double().rsqrt() for e in (i, j))
    sent = (r[i] * t[j])[:, None, None] * a.mT @ b @ (layer.W1_fwd @ state @ layer.W2_fwd)[j]
    assert_same(following, summed(sent, i).tanh())


def test_a_hypergraph_may_have_more_hyperedges_than_nodes():
    model = built("HSNNModel", variant="general", degree_regularization=1.0)
    members = torch.stack([EDGES[0], torch.arange(EDGES.shape[1]) // 3])
    members = members.unique(dim=1)
    layer, (state, following, _) = model.layers[0], states_of(model, members, num_hyperedges=20)
    laplacian = model.laplacian_operator(X, members, layer=0, num_hyperedges=20)
    a, _ = model.restriction_maps(X, members, layer=0)
    degree = summed(a.mT @ a, members[0])
    root, z = ops.inverse_root(degree), layer.W1 @ state @ layer.W2
    assert_same(following, F.elu(root @ degree @ root @ z - applied(laplacian, z)))


def test_a_connection_model_finds_the_given_edges_among_its_own():
    model, few = built("ConnectionLaplacianNSPModel"), EDGES[:, [5, 2, 9]]
    connection = model.connection(X, few)
    own = connection.graph.edge_index.T.tolist()
    a, b = model.restriction_maps(X, few, layer=0)
    assert_same(a.mT @ b, connection.maps[[own.index(edge) for edge in few.T.tolist()]])
    assert_same(model.restriction_maps(X, connection, layer=0)[1], connection.maps)


@pytest.mark.parametrize("name", ["dnsd_full", "nsd_diag", "sheaf_orthogonal"])
@pytest.mark.parametrize("is_hooked", [False, True])
def test_weights_features_and_types_of_edges_and_changed_parts(name, is_hooked):
    options = {"use_edge_weights": True} if name == "sheaf_orthogonal" else {"input_skip": True}
    model, one_way = built(name, edge_dim=3, num_edge_types=2, **options), EDGES[:, :30]
    named = {
        "edge_weight": torch.rand(30).double(),
        "edge_attr": torch.randn(30, 3).double(),
        "edge_type": torch.arange(30) % 2,
    }
    expected = dense(model.laplacian_operator(X, one_way, layer=1, normalize=False, **named))
    if is_hooked:
        for part in model.modules():
            if isinstance(part, nn.Linear) and part.in_features == 2 * D * WIDTH:
                part.register_forward_hook(lambda *_: None)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        a, b = model.restriction_maps(X, one_way, layer=1, **named)
        lengths = model.edge_disagreements(X, one_way, layer=1, **named)
        laplacian = model.laplacian_operator(X, one_way, layer=1, normalize=False, **named)
        state, (i, j) = states_of(model, one_way, **named)[1], ends_of(model, one_way)
    assert_same(lengths, (a @ state[i] - b @ state[j]).flatten(1).norm(dim=1))
    assert_same(dense(laplacian), expected)
    if name != "sheaf_orthogonal":
        form = (named["edge_weight"] * lengths.square()).sum() / 2
        assert_same((state * applied(laplacian, state)).sum(), form)


@pytest.mark.parametrize("name", ["DiscreteBundleSheafDiffusion", "SheafAttnModel", "NSPModel"])
def test_types_of_edges_in_the_zoo(name):
    model, types = built(name, num_edge_types=3), torch.arange(EDGES.shape[1]) % 3
    state = states_of(model, edge_type=types)[1]
    laplacian = model.laplacian_operator(X, EDGES, layer=1, normalize=False, edge_type=types)
    energy = model.sheaf_energies(X, EDGES, edge_type=types)[1]
    assert_same(energy, 2 * (state * applied(laplacian, state)).sum() / NODES)
    maps, _ = model.restriction_maps(X, EDGES, layer=0, edge_type=types)
    retyped, _ = model.restriction_maps(X, EDGES, layer=0, edge_type=0 * types)
    assert set(types[(maps != retyped).flatten(1).any(1)].tolist()) == {1, 2}


def test_eigsh_takes_the_operator_in_float32_too():
    operator = built("dnsd_full").float().laplacian_operator(X.float(), EDGES, layer=1)
    expected = torch.linalg.eigvalsh(dense(operator)).numpy()
    for which, wanted in (("SA", expected[:3]), ("LA", expected[-3:])):
        found = eigsh(operator, 3, which=which, v0=np.ones(NODES * D), return_eigenvectors=False)
        np.testing.assert_allclose(np.sort(found), wanted, rtol=1e-8)
    vector = np.arange(NODES * D)
    np.testing.assert_allclose(operator.T @ (1j * vector), 1j * (operator @ vector))


@pytest.mark.parametrize("name", ["dnsd_diag", "CSNN", "BSNNModel", "HSNNModel"])
def test_a_graph_without_edges(name):
    model, none = built(name), dnsd.Graph(EDGES[:, :0], NODES)
    assert model.restriction_maps(X, none, layer=1)[0].shape == (0, D, D)
    assert model.edge_disagreements(X, none, layer=1).shape == (0,)
    assert not model.sheaf_energies(X, none).any() and not model.dirichlet_energies(X, none).any()
    assert not dense(model.laplacian_operator(X, none, layer=1)).any()


def test_the_docs_examples():
    def blocks(page):
        text = (support.ROOT / "docs" / page).read_text(encoding="utf-8")
        return re.findall(r"```python\n(.*?)```", text, re.DOTALL)

    names = {}
    exec("".join(blocks("api.md")), names)
    assert names["logits"].shape == (100, 5) and names["out"].shape == (100, 64)
    exec(blocks("inspect.md")[-1], names)
    assert names["a"].shape == (3, 4, 4) and (names["lowest"] > 0).all()


def test_an_override_of_forward_may_look_inside_even_under_autocast_and_the_compiler():
    class Penalised(dnsd.zoo.SheafAttnModel):
        def forward(self, x, edge_index):
            return self.sheaf_energies(x, edge_index)

    model, x = Penalised(FEATURES, 3, D, WIDTH), X.float()
    expected = model(x, EDGES)
    assert expected.shape == (2,) and torch.compile(model, backend="eager")(x, EDGES).equal(
        expected
    )
    with torch.autocast("cpu"):
        torch.testing.assert_close(model(x, EDGES), expected, rtol=0.1, atol=0)


def test_threads_that_look_inside_leave_the_compiler_on():
    model, traced = built("IdentitySheafModel"), []
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: states_of(model), range(40)))
    torch.compile(lambda x: x + 1, backend=lambda graph, _: traced.append(1) or graph)(X)
    assert traced


def test_mistakes_are_named():
    model = built("NSPModel")
    with pytest.raises(ValueError, match="layer must be one of 0, 1, not 2"):
        model.edge_disagreements(X, EDGES, layer=2)
    with pytest.raises(IndexError, match="indices into, 38 edges"):
        model.restriction_maps(X, EDGES, [38], layer=0)
    with pytest.raises(TypeError, match="edge_weight"):
        model.sheaf_energies(X, EDGES, edge_weight=torch.ones(38))
    empty = built("CSNN", num_layers=0)
    assert len(empty.dirichlet_energies(X, EDGES)) == 1 and not len(empty.sheaf_energies(X, EDGES))
    with pytest.raises(ValueError, match="this CSNN has no layers"):
        empty.laplacian_operator(X, EDGES, layer=0)
    with pytest.raises(ValueError, match="weight is negative"):
        negative = torch.full((38,), -100.0).double()
        built("dnsd_diag").laplacian_operator(X, EDGES, layer=0, edge_weight=negative)
    model.layers[0].register_forward_pre_hook(lambda _, given: (*given[:2], EDGES[:, 1:]))
    with pytest.raises(ValueError, match="leaves out some of the edges"):
        model.restriction_maps(X, EDGES, layer=0)
    overridden = built("sheaf_diagonal")
    overridden.layers[1].get_map_products = overridden.layers[1].get_map_products
    with pytest.raises(TypeError, match="layer 1 shows no maps"):
        overridden.sheaf_energies(X, EDGES)


@pytest.mark.parametrize("backend", ["auto", "reference"])
def test_each_sheaf_operator_of_a_users_model_is_one_layer(backend):
    conv, nsd = dnsd.DNSDConv(8, num_stalks=2), dnsd.GeneralNSDConv(2, 4, 4)
    state, ends = torch.randn(NODES, 2, 4), (torch.randn(NODES, 2), torch.randn(NODES, 2))
    inner = built("IdentitySheafModel")
    with dnsd.use_backend(backend), recording() as steps:
        conv(state.flatten(1), EDGES)
        inner(X, EDGES)
        nsd(state.flatten(1), state, EDGES)
        ops.aggregate(state, EDGES, maps="identity")
        laplacian = ops.SheafLaplacian(EDGES, ends, 2)
        laplacian(laplacian(state))
        ops.aggregate(state, EDGES, ends, ends)
        elsewhere = threading.Thread(target=conv, args=(state.flatten(1), EDGES))
        elsewhere.start()
        elsewhere.join()
    assert [step.describe is not None for step in steps] == [True] * 3 + [False] + [True] * 4
    assert all(step.state.equal(state) for step in (steps[0], *steps[-4:-2], steps[-1]))
