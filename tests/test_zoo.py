"""The zoo, beyond its golden cases; and the GCN and GraphSAGE baselines."""

import copy
import functools
import pickle
import sys
import warnings

import numpy as np
import pytest
import torch
from torch_geometric import nn as pyg

import dnsd
from dnsd import ops, zoo
from dnsd._backends.native import Native
from dnsd._ops import own_function
from dnsd.zoo import _lean
from dnsd.zoo._families import joint

from .layers import inputs, reference_step, simple_graph
from .support import assert_same, case, device_for, python, randomise, saved_numbers
from .test_cli import refusal, train, write_graph

every_model = pytest.mark.parametrize("name", zoo.__all__)
BODNARS = [name for name in zoo.__all__ if "SheafDiffusion" in name]
CONNECTIONS = [name for name in zoo.__all__ if "Connection" in name]
CONTINUOUS = [name for name in BODNARS if "Discrete" not in name]


def make(name, **options):
    if name in CONTINUOUS:
        options = {"int_method": "midpoint", "step_size": 0.5} | options
    if name == "BUNNModel":
        options = {"num_gnn": 1, "max_degree": 2} | options
    model = randomise(dnsd.create_model(name, 12, 12, 3, 2, 3, **options), 0.1).eval()
    if name == "BSNNModel":
        model._fixed_draw = 0
    return model


def given(nodes=11):
    return torch.randn(nodes, 12), simple_graph(nodes, 3 * nodes)


def step(model, x, graph):
    """Some models have weights that they never use."""
    out = model(x := x.detach().requires_grad_(not x.is_sparse), graph)
    wanted = [leaf for leaf in (*model.parameters(), x) if leaf.requires_grad]
    return [out.detach(), *torch.autograd.grad(out.sin().sum(), wanted, materialize_grads=True)]


@every_model
def test_a_graph_sparse_features_a_copy_and_a_pickle(name):
    model, (x, edge_index) = make(name), given()
    expected = step(model, x.relu(), edge_index)
    assert_same(step(model, x.relu().to_sparse(), dnsd.Graph(edge_index, 11)), expected[:-1])
    for twin in (copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        assert_same(step(twin, x.relu(), edge_index), expected)


@every_model
@pytest.mark.parametrize("nodes", [0, 1, 4])
def test_no_edges(name, nodes):
    options = {"normalised": False} if "Polynomial" in name else {}
    found = step(make(name, **options), torch.randn(nodes, 12), torch.zeros(2, 0, dtype=int))
    assert found[0].shape == (nodes, 3) and all(part.isfinite().all() for part in found)


@every_model
def test_half_types_and_autocast(name):
    model, (x, edge_index) = make(name), given()
    if name in CONNECTIONS:  # rounding x could turn a frame's sign
        edge_index = model.connection(x, edge_index)
    expected = model(x, edge_index)
    with torch.autocast("cpu", torch.bfloat16):
        out = model(x, edge_index)
    out.float().square().sum().backward()
    found = step(model.bfloat16(), x.bfloat16(), edge_index)
    assert found[0].dtype == torch.bfloat16
    assert_same([out, found[0]], [expected] * 2, 0.1)


# For each edge, by two layers with d = 3.
HELD = {
    "SheafAttnModel": 2,
    "JointDiffusionModel": 2 * 2 * 9,
    "RotationInvariantModel": 2 * 9,
    **dict.fromkeys(CONNECTIONS, 9),
}


@every_model
def test_what_is_saved_per_edge(name, monkeypatch):
    device_for("cpp")
    monkeypatch.setitem(own_function.CHUNK_NUMBERS, "cpu", 16 * 30)
    monkeypatch.setattr(joint, "CHUNK_NUMBERS", 18 * 30)
    model, x = make(name, **({"gnn_layers": 2} if name == "CSNN" else {})), torch.randn(30, 12)
    few, many = simple_graph(30, 20), simple_graph(30, 400)
    more_edges = many.shape[1] - few.shape[1]
    if name in CONNECTIONS:
        few, many = model.connection(x, few), model.connection(x, many)
        more_edges = many.graph.num_edges - few.graph.num_edges
    more = saved_numbers(model, x, many) - saved_numbers(model, x, few)
    assert more == HELD.get(name, 0) * more_edges


@pytest.mark.parametrize(
    ("name", "options"),
    [*((name, {}) for name in zoo.__all__), ("DiagSheafDiffusion", {"adjoint": True})],
)
def test_what_is_recomputed_has_the_weights_and_the_mode_of_its_pass(name, options, monkeypatch):
    monkeypatch.setattr(_lean, "LARGE_STATE", 0)
    model, other = (make(name, dropout=0.3, **options).train() for _ in range(2))
    (x, edge_index), weights = given(), dict(other.named_parameters())
    torch.manual_seed(1)
    expected = step(other, x, edge_index)[1:-1]
    torch.manual_seed(1)
    loss = torch.func.functional_call(model, weights, (x, edge_index)).sin().sum()
    model.eval()
    learned = [weight for weight in weights.values() if weight.requires_grad]
    assert_same(torch.autograd.grad(loss, learned, materialize_grads=True), expected)


@every_model
def test_reset_parameters(name):
    model, fresh = make(name), dnsd.create_model(name, 12, 12, 3, 2, 3).state_dict()
    before = copy.deepcopy(model.state_dict())
    model.reset_parameters()
    for key, value in model.state_dict().items():
        assert not torch.equal(value, before[key])
        if "epsilons" in key or key in ("poly_logits", "hp_alpha"):
            assert not value.any() and not fresh[key].any()
        elif "_weights" in key and name not in CONTINUOUS:
            for weight in (value, fresh[key]):
                square = weight if "left" in key else weight @ weight.T
                assert_same([square], [torch.eye(len(weight))])


COMPILED_IN_CI = ("DiscreteDiagSheafDiffusionPolynomial", "CSNN", "BSNNModel")


@pytest.mark.parametrize(
    ("name", "options"),
    [
        *(
            case(name, {}, tier="slow" if name in COMPILED_IN_CI else "full")
            for name in zoo.__all__
        ),
        case("DiscreteBundleSheafDiffusion", {"orth": "euler", "add_lp": True}, tier="full"),
        case("DiscreteBundleSheafDiffusion", {"orth": "cayley", "linear": True}, tier="full"),
        case("CSNN", {"gnn_layers": 2, "batch_norm": True}, tier="full"),
        case("BSNNModel", {"variant": "orthogonal", "add_lp": True}, tier="full"),
        case("NLSDModel", {"nonlinearity": "edge_threshold"}, tier="full"),
        case("DirectedNSDModel", {"variant": "general"}, tier="full"),
        case("SheafAdjModel", {"variant": "orthogonal", "use_edge_weights": True}, tier="full"),
        case("gcn", {"residual": True}, tier="full"),
        case("sage", {"norm": "layer"}, tier="full"),
    ],
)
def test_compiled(name, options):
    torch.compiler.reset()
    model, (x, edge_index) = make(name, **options), given()
    if name in CONNECTIONS:  # building one has a break in the graph
        assert_same([torch.compile(model, backend="eager")(x, edge_index)], [model(x, edge_index)])
        edge_index = model.connection(x, edge_index)
    if name == "HSNNModel":  # counting the hyperedges is a break in the graph
        assert_same([torch.compile(model, backend="eager")(x, edge_index)], [model(x, edge_index)])
        model.forward = functools.partial(model.forward, num_hyperedges=11)
    compiled = torch.compile(model, fullgraph=name not in CONTINUOUS, backend="aot_eager")
    assert_same(step(compiled, x, edge_index), step(model, x, edge_index))
    if name in BODNARS:
        edge_index[1, 0] = edge_index[0, 0]
        with pytest.raises(ValueError, match="is a loop"):
            compiled(x, edge_index)


@pytest.mark.full
@pytest.mark.parametrize(
    "name",
    [
        "DiscreteBundleSheafDiffusion",
        "BUNNModel",
        "NSPModel",
        "BSNNModel",
        "SheafAttnModel",
        "JointDiffusionModel",
        "NLSDModel",
        "DirectedNSDModel",
    ],
)
def test_compiled_for_any_size_with_dropout(name):
    torch.compiler.reset()
    model = make(name, dropout=0.2).train()
    compiled = torch.compile(model, fullgraph=True, dynamic=True, backend="aot_eager")
    for nodes in (11, 17):
        arguments = given(nodes)
        assert not torch.equal(compiled(*arguments), compiled(*arguments))


@pytest.mark.full
def test_inductor():
    torch.compiler.reset()
    model, (x, edge_index) = make("DiscreteDiagSheafDiffusionPolynomial", poly_layers_K=2), given()
    compiled, graph = torch.compile(model, fullgraph=True), dnsd.Graph(edge_index, 11)
    assert_same(step(compiled, x, graph), step(model, x, graph))


@pytest.mark.parametrize("name", BODNARS)
@pytest.mark.parametrize(
    ("edges", "message"),
    [
        ([[0, 1, 2], [1, 0, 2]], r"\(2, 2\) is a loop; see .*remove_self_loops"),
        ([[3, 1, 3, 1], [1, 3, 1, 3]], r"\(3, 1\) is there more than once; see .*coalesce"),
        ([[0, 1, 4], [1, 0, 2]], r"\(4, 2\) lacks its reverse; see .*to_undirected"),
        ([[0, 1, 2], [1, 2, 0]], "lacks its reverse"),
    ],
)
def test_a_graph_that_the_maths_excludes(name, edges, message):
    with pytest.raises(ValueError, match=message):
        make(name)(torch.randn(5, 12), torch.tensor(edges))


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("DiscreteDiagSheafDiffusion", {"add_lpp": True}, "Did you mean 'add_lp'"),
        ("DiscreteDiagSheafDiffusion", {"linear": "no"}, "linear must be True or False"),
        ("DiscreteDiagSheafDiffusion", {"layers": -1}, "layers must be at least 0"),
        ("DiscreteDiagSheafDiffusion", {"dropout": 2}, "dropout must be a number from 0 to 1"),
        ("DiscreteDiagSheafDiffusion", {"deg_normalised": True}, "needs normalised=False"),
        ("DiscreteGeneralSheafDiffusion", {"d": 1}, "needs d of at least 2"),
        ("DiscreteBundleSheafDiffusion", {"d": 4, "orth": "euler"}, "needs d = 2 or 3, not 4"),
        ("BundleSheafDiffusion", {"normalised": False, "deg_normalised": True}, "always norm"),
        ("DiagSheafDiffusion", {"int_method": "rk5"}, "Did you mean 'rk4'"),
        ("DiagSheafDiffusion", {"step_size": 0}, "step_size must be above 0"),
        ("DiagSheafDiffusion", {"max_t": float("inf")}, "max_t must be a finite number"),
        ("DiagSheafDiffusion", {"max_t": -1}, "max_t must be at least 0"),
        ("DiscreteDiagSheafDiffusionPolynomial", {"jacobi_beta": -1}, "must be above -1"),
        ("DiscreteDiagSheafDiffusionPolynomial", {"lambda_max_choice": "iterative"}, "'analytic'"),
        ("CSNN", {"d": 1}, "d must be above 1"),
        ("CSNN", {"gnn_default": 3}, "gnn_default must be one of 1, 2"),
        ("BUNNModel", {"hidden_dim": 96}, r"divisible by twice num_bundles \(32\)"),
        ("BUNNModel", {"bundle_dim": 3}, "bundle_dim must be one of 2"),
    ],
)
def test_bad_options(name, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        getattr(zoo, name)(input_dim=4, output_dim=2, **options)


@pytest.mark.filterwarnings("ignore:Sparse")
@pytest.mark.parametrize(
    "name", ["DiscreteDiagSheafDiffusion", "CSNN", "BUNNModel", "gcn", "NSPModel", *CONNECTIONS]
)
def test_bad_inputs(name):
    x, edge_index = given()
    with pytest.raises(ValueError, match=r"x must have shape \[N, 12\]"):
        make(name)(x[:, :5], edge_index)
    with pytest.raises(ValueError, match="takes no weights"):
        make(name)(x, (2 * torch.eye(11)).to_sparse())


def test_an_option_without_effect_is_named():
    with pytest.warns(UserWarning, match="DiagSheafDiffusion ignores layers, step_size$"):
        zoo.DiagSheafDiffusion(input_dim=4, output_dim=2, layers=3, step_size=0.1)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        zoo.DiagSheafDiffusion(input_dim=4, output_dim=2, layers=2, graph_size=9)


@pytest.mark.parametrize("name", ["DiscreteBundleSheafDiffusion", "DiscreteGeneralSheafDiffusion"])
def test_the_fused_layer_drops_out_as_the_written_one(name, monkeypatch):
    model, arguments = make(name, dropout=0.4, input_dropout=0.2, add_hp=True).train(), given()
    torch.manual_seed(1)
    fused = step(model, *arguments)
    monkeypatch.setattr(model, "_is_nsd_layer", lambda: False)
    torch.manual_seed(1)
    assert_same(fused, step(model, *arguments))


def test_a_polynomial_normalises_its_laplacian_once(monkeypatch):
    device_for("cpp")
    calls, real = [], Native.inverse_root
    monkeypatch.setattr(Native, "inverse_root", lambda *given: calls.append(1) or real(*given))
    make("DiscreteGeneralSheafDiffusionPolynomial", poly_layers_K=6)(*given())
    assert len(calls) == 2  # its layers


@pytest.mark.parametrize("linear", [False, True])
@pytest.mark.parametrize("backend", ["auto", "reference"])
def test_the_adjoint_method_gives_the_gradient_on_its_own_back_end(linear, backend, monkeypatch):
    options = {"int_method": None, "step_size": 1.0, "linear": linear}
    model, twin = (make("DiagSheafDiffusion", adjoint=way, **options) for way in (None, False))
    twin.load_state_dict(model.state_dict())
    x, edge_index = given(6)
    expected = step(twin.double(), x.double(), edge_index)[1:-1]
    with dnsd.use_backend(backend):
        out = model.double()(x.double(), edge_index)
    monkeypatch.setenv("DNSD_BACKEND", "auto" if backend == "reference" else "reference")
    with dnsd.use_backend() as ran:
        assert_same(torch.autograd.grad(out.sin().sum(), model.parameters()), expected, 1e-3)
    assert (ran == {"reference"}) == (backend == "reference")


def test_a_solver_that_cannot_go_on_or_is_missing(monkeypatch):
    model = zoo.DiagSheafDiffusion(input_dim=12, output_dim=2)
    with pytest.raises(FloatingPointError, match="the solver stopped"):
        model(torch.full((11, 12), torch.nan), simple_graph())
    with torch.autocast("cpu"), pytest.raises(ValueError, match="cannot reach its tolerance"):
        model(*given())
    monkeypatch.setitem(sys.modules, "torchdiffeq", None)
    with pytest.raises(RuntimeError, match=r"need torchdiffeq: pip install .*\[ode\]"):
        zoo.DiagSheafDiffusion(input_dim=12, output_dim=2)


def test_recomputing_keeps_the_masks_and_the_back_end(monkeypatch):
    model, (x, edge_index) = make("BUNNModel").train(), inputs()
    torch.manual_seed(1)
    with dnsd.use_backend("reference"):
        out = model(x.requires_grad_(), edge_index)
    found = [out.detach(), *torch.autograd.grad(out.sin().sum(), [x, *model.parameters()])]
    monkeypatch.setattr(ops, "recomputed", lambda function, *given: function(*given))
    torch.manual_seed(1)
    assert_same(found, reference_step(model, x, edge_index))


def test_the_plain_sum_saves_no_state():
    device_for("cpp")
    x, edge_index = inputs()
    x = x.view(11, 3, 4).requires_grad_()
    assert saved_numbers(lambda: ops.aggregate(x, edge_index, maps="identity")) == 1


@pytest.mark.parametrize(("name", "conv"), [("gcn", pyg.GCNConv), ("sage", pyg.SAGEConv)])
def test_the_baselines_are_pygs(name, conv):
    """On a graph with loops, repeats and one-way edges."""
    model, (x, edge_index) = make(name, residual=True, norm="batch").train(), inputs(edges=60)
    h = x
    for ours, skip, norm in zip(model.convs, model.skips, model.norms, strict=True):
        theirs = conv(12, 12)
        theirs.load_state_dict(ours.state_dict())
        h = norm(theirs(h, edge_index) + skip(h)).relu()
    assert_same([model(x, edge_index)], [model.lin_out(h)])


@pytest.mark.parametrize(
    "name", ["BundleSheafDiffusion", "CSNN", "BUNNModel", "gcn", "BSNNModel", "DirectedNSDModel"]
)
def test_a_run_is_stored_and_predicts(name, tmp_path, capsys):
    """Its file has a loop, which some models leave out."""
    edges = np.stack([np.r_[np.arange(39), 5], np.r_[np.arange(1, 40), 5]], axis=1)
    path, run = write_graph(tmp_path / "graph.npz", edges=edges), tmp_path / "run"
    result = train(capsys, path, "--model", name, "--hidden", 16, "--epochs", 2, "--out", run)
    assert result["edges"] == (78 if name in BODNARS else 79)
    data, labels = dnsd.load_graph(path), dnsd.load_model(run).predict(path).labels
    right = torch.tensor([int(label) for label in labels]) == data.y
    assert right[data.test_mask].float().mean() == pytest.approx(result["test_accuracy"])


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--model DiscreteDiagSheafDiffusion --directed --json", "lacks its reverse"),
        ("--model CSNN --option d=3", "d follows from hidden, stalks and layers"),
        ("--model CSNN --no-odd", "CSNN has no option 'odd'"),
        ("--model BUNNModel --hidden 24", "divisible by twice num_bundles (8)"),
        ("--model sage --option norm=pair", "norm must be one of"),
    ],
)
def test_the_commands_refusals(flags, message, tmp_path, capsys):
    assert message in refusal(capsys, write_graph(tmp_path / "graph.npz"), *flags.split())


@pytest.mark.slow
def test_the_solver_works_when_the_command_is_the_first_to_import_it(tmp_path):
    flags = "--model", "DiagSheafDiffusion", "--epochs", 1
    done = python("-m", "dnsd", "train", write_graph(tmp_path / "graph.npz"), *flags)
    assert done.returncode == 0, done.stderr


def test_importing_the_zoo_imports_no_solver_and_no_pyg():
    code = "import sys, dnsd.zoo; print({'torchdiffeq', 'torch_geometric'} & set(sys.modules))"
    assert python("-c", code).stdout == "set()\n"
