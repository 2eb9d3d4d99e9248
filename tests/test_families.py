"""The families of `sheaf_mpnn`, beyond their golden cases and what test_zoo.py asks of all."""

import functools
import inspect
import math
import warnings

import pytest
import torch

import dnsd
from dnsd import ops, zoo
from dnsd.zoo._families import connection_graph

from .layers import simple_graph
from .support import assert_same, randomise
from .test_zoo import CONNECTIONS, given, make, step

OUT, FIX = "input_dropout dropout normalize_output", "add_lp add_hp"
IDENTITY = f"alpha add_self_loops add_eps {OUT} jknet {FIX} second_linear"
ADJACENCY = (
    f"add_self_loops orth_strategy rank add_eps {OUT} jknet {FIX} sparse_learner second_linear "
    "use_edge_weights"
)
ARGUMENTS = {
    "IdentitySheafModel": f"{IDENTITY} learn_alpha",
    "SheafAdjModel": f"variant alpha {ADJACENCY} learn_alpha",
    "NSPModel": f"variant {ADJACENCY}",
    "DirectedNSDModel": f"variant alpha add_self_loops orth_strategy rank {OUT} jknet learn_alpha",
    "SheafAttnModel": f"variant num_heads leaky_relu_slope clamp_val orth_strategy {OUT} jknet "
    "add_eps sparse_learner second_linear",
    "NLSDModel": "variant nonlinearity psi num_mlp_layers init_threshold alpha add_self_loops "
    f"orth_strategy clamp_val rank add_eps per_stalk_alpha {OUT} jknet sparse_learner "
    "second_linear use_edge_weights learn_alpha",
    "BSNNModel": f"variant alpha rank orth_strategy clamp_val add_eps {OUT} jknet {FIX} "
    "sparse_learner second_linear learn_alpha ensemble_size kl_weight",
    "ConnectionLaplacianNSDModel": f"alpha add_self_loops {OUT}",
    "ConnectionLaplacianNSPModel": f"add_self_loops {OUT}",
    "JointDiffusionModel": f"beta {IDENTITY} learn_alpha",
    "RotationInvariantModel": f"{IDENTITY} time_dep learn_alpha",
}
every_family = pytest.mark.parametrize("name", ARGUMENTS)


@every_family
def test_the_arguments_are_in_the_published_order(name):
    sizes = "in_channels out_channels stalk_dim hidden_dim num_layers "
    assert (
        list(inspect.signature(getattr(zoo, name)).parameters) == (sizes + ARGUMENTS[name]).split()
    )


@every_family
def test_start_values(name):
    model = getattr(zoo, name)(5, 2)
    for _ in ("as built", "once reset"):
        layer = dict(model.layers[0].named_parameters())
        is_xavier = name in ("DirectedNSDModel", "ConnectionLaplacianNSPModel")
        for key, value in layer.items():
            if key.startswith(("W1", "W2")) and is_xavier:
                assert 0.5 < value.abs().max() / math.sqrt(3 / len(value)) <= 1
            elif key in ("W1", "Wf1", "Wf2", "W2"):
                assert_same([value @ value.T if key == "W2" else value], [torch.eye(len(value))])
        assert "eps" not in layer or not layer["eps"].any()
        assert "alpha" not in layer or layer["alpha"] == (0.5 if is_xavier else 1)
        randomise(model).reset_parameters()


def test_the_particular_start_values():
    first, _, last = zoo.DirectedNSDConv(4, 16).map_generator
    assert 0.9 < first.weight.abs().max() / (0.01 * math.sqrt(6 / (128 + 16))) <= 1
    assert not first.bias.any() and not last.bias.any()
    layer = zoo.NLSDConv(4, 16, nonlinearity="scalar_threshold", init_threshold=0.25)
    assert layer.nonlinearity.threshold == 0.25 and layer.alpha_gate.tolist() == [-2] * 4


@pytest.mark.parametrize(
    ("name", "masks"),
    [
        ("IdentitySheafModel", ["flat", "in the step", "in the step"]),
        ("NLSDModel", ["flat", "in the step", "flat", "in the step"]),
        ("BSNNModel", ["flat", "in the step", "in the step"]),
        ("JointDiffusionModel", ["flat", "in the step", "in the step"]),
        ("RotationInvariantModel", ["flat", "in the step", "flat", "in the step"]),
        *((name, ["flat", "flat"]) for name in ("SheafAdjModel", "NSPModel", "SheafAttnModel")),
        ("DirectedNSDModel", ["flat", "flat"]),
        ("ConnectionLaplacianNSDModel", ["state", "state"]),
        ("ConnectionLaplacianNSPModel", ["state", "state", "state"]),
    ],
)
def test_where_dropout_falls(name, masks, monkeypatch):
    found, model = [], make(name, dropout=0.5).train()
    model.dropout_layer.register_forward_hook(
        lambda _, __, out: found.append("flat" if out.dim() == 2 else "state")
    )

    def watched(real, *arguments, **options):
        found.extend(["in the step"] * (options.get("dropout") == 0.5))
        return real(*arguments, **options)

    for op in ("nsd_layer", "held_nsd_layer"):
        monkeypatch.setattr(ops, op, functools.partial(watched, getattr(ops, op)))
    model(*given())
    assert found == masks


@every_family
def test_one_stalk(name):
    model = dnsd.create_model(name, 12, 4, 3, num_stalks=1)
    assert all(part.isfinite().all() for part in step(model, *given()))


def test_a_variant_by_member_or_by_name():
    for variant in (zoo.NSPVariant.LOW_RANK, "low_rank", "LOW_RANK", dnsd.NSDVariant.LOW_RANK):
        assert zoo.NSPModel(3, 2, variant=variant).variant is zoo.NSPVariant.LOW_RANK


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("NSPModel", {"variant": "diagonl"}, "Did you mean 'diagonal'"),
        ("NLSDModel", {"variant": "general_attention"}, "variant must be one of"),
        ("NLSDModel", {"psi": "sin"}, "psi must be one of"),
        ("NLSDModel", {"per_stalk_alpha": "no"}, "per_stalk_alpha must be True or False"),
        ("DirectedNSDModel", {"orth_strategy": "householder"}, "one of 'cayley', 'fasth', not"),
        ("SheafAttnModel", {"num_heads": 0}, "num_heads must be at least 1"),
        ("SheafAttnModel", {"clamp_val": math.nan}, "clamp_val must be at least 0"),
        ("SheafAdjModel", {"alpha": math.inf}, "alpha must be a finite number"),
        ("SheafAdjModel", {"rank": 0}, "rank must be at least 1"),
        ("JointDiffusionModel", {"beta": "1"}, "beta must be a finite number"),
        ("BSNNModel", {"variant": "orthogonal", "stalk_dim": 1}, "a stalk_dim of at least 2"),
        ("BSNNModel", {"ensemble_size": 0}, "ensemble_size must be at least 1"),
        ("IdentitySheafModel", {"num_layers": 0}, "num_layers must be at least 1"),
        ("IdentitySheafModel", {"dropout": 2}, "dropout must be a number from 0 to 1"),
        ("ConnectionLaplacianNSPModel", {"add_self_loops": "no"}, "must be True or False"),
    ],
)
def test_bad_options(name, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        getattr(zoo, name)(4, 2, **options)


def test_options_by_name_are_checked():
    with pytest.raises(TypeError, match=r"no option 'jk_net'\. Did you mean 'jknet'"):
        dnsd.create_model("NSPModel", 4, 6, 2, jk_net=True)
    with pytest.raises(ValueError, match="stalk_dim follows from"):
        dnsd.create_model("NSPModel", 4, 6, 2, stalk_dim=2)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("SheafAdjModel", {"use_edge_weights": True}),
        ("NSPModel", {"use_edge_weights": True, "variant": "orthogonal_attention"}),
        ("DirectedNSDModel", {"rank": 2}),
        ("BSNNModel", {"orth_strategy": "fasth"}),
        ("SheafAttnModel", {"add_eps": True}),
        ("SheafAttnModel", {"clamp_val": 1, "orth_strategy": "fasth"}),
        ("NLSDModel", {"psi": "cos"}),
        ("JointDiffusionModel", {"add_self_loops": True}),
        ("RotationInvariantModel", {"add_self_loops": True}),
    ],
)
def test_an_option_without_effect_is_named(name, options):
    with pytest.warns(UserWarning, match=f"ignores {next(iter(options))}$"):
        getattr(zoo, name)(4, 2, **options)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        getattr(zoo, name)(4, 2)


def test_a_gate_whose_weights_are_zero_learns():
    model = make("SheafAdjModel", variant="orthogonal", use_edge_weights=True)
    gate = model.layers[0].weight_generator.weight
    torch.nn.init.zeros_(gate)
    model(*given()).sin().sum().backward()
    assert gate.grad.abs().sum() > 0


def test_a_null_direction_of_the_directed_degrees_adds_nothing():
    model, (x, _) = make("DirectedNSDModel", variant="general_attention"), given()
    edge_index = torch.randint(11, (2, 30))
    found = step(model, x, edge_index)
    assert_same(found, step(model.double(), x.double(), edge_index), 1e-3)


def test_the_input_dropout_may_be_replaced():
    model, arguments = make("NSPModel").train(), given()
    expected = model(*arguments)
    model.input_dropout_layer = torch.nn.Dropout(0.5)
    assert not torch.allclose(model(*arguments), expected, atol=1e-3)
    model.input_dropout_layer = torch.nn.Identity()
    assert_same([model(*arguments)], [expected])


def test_a_hooked_edge_mlp_is_called():
    model, arguments, calls = make("NLSDModel"), given(), []
    expected = step(model, *arguments)
    model.layers[0].nonlinearity.mlp[0].register_forward_hook(lambda *_: calls.append(1))
    assert_same(step(model, *arguments), expected)
    assert model.bfloat16()(arguments[0].bfloat16(), arguments[1]).isfinite().all() and calls


def test_the_layers_on_their_own():
    x, edge_index = torch.randn(11, 2, 3), simple_graph()
    u, edges = x.flatten(1), edge_index.shape[1]
    for name in ("IdentitySheaf", "SheafAdj", "NSP", "DirectedNSD", "SheafAttn", "NLSD"):
        layer = getattr(zoo, f"{name}Conv")(2, 3)
        assert layer(u, x, edge_index).shape == x.shape
        with pytest.raises(ValueError, match=r"x_stalk must have shape \[N, 2, 3\]"):
            layer(u, x.mT, edge_index)
    with pytest.raises(TypeError, match="x_feat must be a tensor, not NoneType"):
        zoo.DirectedNSDConv(2, 3)(None, x, edge_index)
    assert zoo.BSNNConv(2, 3)(u, x, edge_index, torch.randn(4, 12)).shape == x.shape
    assert zoo.RotationInvariantConv(2, 3)(u, x, edge_index)[1].shape == (edges, 2, 2)
    assert zoo.JointDiffusionConv(2, 3)(x, edge_index)[1].shape == (edges, 2, 2, 2)
    with pytest.raises(ValueError, match="only a first layer makes maps"):
        zoo.JointDiffusionConv(2, 3, is_first=False)(x, edge_index)
    with pytest.raises(TypeError, match="takes a ConnectionGraph, not Tensor"):
        zoo.ConnectionLaplacianNSDConv(2, 3)(x, edge_index)


def test_the_nsd_layers_residual_and_build_kwargs():
    conv, x, edge_index = (
        randomise(dnsd.DiagonalNSDConv(2, 3, 3)),
        torch.randn(11, 2, 3),
        simple_graph(),
    )
    whole = conv(x.flatten(1), x, edge_index)
    assert conv.residual is True
    conv.residual = False
    assert_same([whole - conv(x.flatten(1), x, edge_index)], [(1 + conv.eps.tanh())[:, None] * x])
    conv.alpha.detach().fill_(1e-3)
    small_step, half = conv(x.flatten(1), x, edge_index), x.bfloat16()
    assert_same([conv.bfloat16()(half.flatten(1), half, edge_index)], [small_step], 0.05)
    conv.residual = own_part = torch.nn.Identity()  # as a subclass may have
    assert conv.residual is own_part
    assert dnsd.NSDVariant.ORTHOGONAL.build_kwargs(use_edge_weights=True)["use_edge_weights"]
    assert dnsd.NSDVariant.DIAGONAL.build_kwargs(use_edge_weights=True) == {}


# The connection Laplacian


@pytest.mark.parametrize("name", CONNECTIONS)
def test_a_connection_serves_many_calls_and_is_never_kept_for_another_x(name):
    model, (x, edge_index) = make(name), given()
    with torch.inference_mode():
        connection = model.connection(x, edge_index)
    assert_same(step(model, x, connection), step(model, x, edge_index))
    x.copy_(torch.randn_like(x))  # at the same address
    assert_same([model(x, edge_index)], [model(x.clone(), edge_index)])
    assert not torch.allclose(model(x, edge_index), model(x, connection), atol=1e-3)


def test_a_connections_maps_are_orthogonal_whatever_the_chunks(monkeypatch):
    x, edge_index = torch.randn(30, 9).double(), simple_graph(30, 25)
    whole = zoo.ConnectionGraph(x, edge_index, 3)
    assert_same([whole.maps.mT @ whole.maps], [torch.eye(3).expand_as(whole.maps)])
    assert ops.weighted_degree(whole.graph.checked_simple(), 30).min() >= 3
    monkeypatch.setattr(connection_graph, "CHUNK_NUMBERS", 100)
    monkeypatch.setattr(connection_graph, "GROUP_BYTES", 1000)
    assert_same([zoo.ConnectionGraph(x, edge_index, 3).maps], [whole.maps])


def test_each_graph_of_a_batch_is_connected_as_if_alone():
    model, sizes = make(CONNECTIONS[0]), [7, 1, 20, 2]
    xs = [torch.randn(size, 12) for size in sizes]
    graphs = [torch.randint(size, (2, size * size)) for size in sizes]
    firsts = torch.tensor([0, *sizes]).cumsum(0)
    joined = torch.cat([edges + first for edges, first in zip(graphs, firsts, strict=False)], dim=1)
    batch = torch.arange(4).repeat_interleave(torch.tensor(sizes))
    alone = [model(x, edges) for x, edges in zip(xs, graphs, strict=True)]
    assert_same([model(torch.cat(xs), joined, batch)], [torch.cat(alone)])
    with pytest.raises(ValueError, match="an edge joins two nodes that batch puts in different"):
        model(torch.cat(xs), joined, batch.flip(0))


def test_bad_connections():
    model, (x, edge_index) = make(CONNECTIONS[0]), given()
    with pytest.raises(
        ValueError, match="3 stalks needs at least as many features, but there are 2"
    ):
        zoo.ConnectionGraph(x[:, :2], edge_index, 3)
    with pytest.raises(ValueError, match="needs finite features"):
        model(x.log(), edge_index)
    with pytest.raises(ValueError, match="but the ConnectionGraph has 3 and True"):
        model(x, zoo.ConnectionGraph(x, edge_index, 3, add_self_loops=True))
    with pytest.raises(ValueError, match="has 11 nodes but x has 10 rows"):
        model(x[:10], model.connection(x, edge_index))


def test_the_trainer_builds_a_connection_once(monkeypatch):
    from torch_geometric.data import Data

    built, real = [], connection_graph._alignments
    monkeypatch.setattr(connection_graph, "_alignments", lambda *a: built.append(1) or real(*a))
    x, edge_index = given(30)
    data = Data(x=x, edge_index=edge_index, y=torch.arange(30) % 3)
    data.train_mask = torch.arange(30) < 20
    dnsd.train_model(make(CONNECTIONS[0]), data, epochs=3)
    assert built == [1]
