"""`num_edge_types` and `edge_type` in the layers and models, and the two published typed models
beyond their golden cases."""

import copy
import warnings

import pytest
import torch

import dnsd
from dnsd import ops, zoo
from dnsd._declaration import takes
from dnsd._nn.controls import FROZEN, IDENTITY, make_control
from dnsd._nn.factory import MODELS

from .layers import LAYERS, inputs, simple_graph
from .support import (
    HAS_GPU,
    HIP,
    assert_same,
    case,
    device_for,
    output_and_gradients,
    randomise,
    saved_numbers,
)

TYPES = 4
WITH_TYPES = [name for name in MODELS if takes(MODELS[name].model_class, "edge_type")]


def typed(name, **more):
    return randomise(LAYERS[name](num_edge_types=TYPES, **more), 0.2)


def passes(layer, x, edge_index, backend, **keywords):
    def function(x):
        moved = {name: value.to(x.device) for name, value in keywords.items()}
        return layer(x, edge_index.to(x.device), **moved)

    return output_and_gradients(function, [x], backend, layer.parameters())


@pytest.mark.parametrize("edge_dim", [None, 2])
@pytest.mark.parametrize(
    ("name", "backend"),
    [
        *(case(name, backend) for name in LAYERS for backend in ("cpp", *HIP)),
        *(case(name, "triton", tier=None if HAS_GPU else "full") for name in LAYERS),
    ],
)
def test_every_back_end_gives_the_references_numbers(name, backend, edge_dim):
    layer, (x, edge_index) = typed(name, edge_dim=edge_dim).double(), inputs(edges=20)
    given = {"edge_type": torch.randint(TYPES, (20,)), "edge_weight": torch.rand(20).double()}
    if edge_dim:
        given["edge_attr"] = torch.randn(20, edge_dim).double()
    expected, device = (
        passes(layer, x.double(), edge_index, "reference", **given),
        device_for(backend),
    )
    found = passes(layer.to(device), x.double().to(device), edge_index, backend, **given)
    assert_same(found, expected)


@pytest.mark.parametrize("size", [0.3, 40.0])
@pytest.mark.parametrize("edge_dim", [None, 3])
@pytest.mark.parametrize(("map_type", "stalks"), [("diagonal", 3), ("diagonal", 12), ("full", 3)])
def test_float32_on_many_edges(map_type, stalks, edge_dim, size):
    """Here the kernels take exponentials at the nodes, and a walk has several blocks and runs."""
    device_for("cpp")
    options = {"num_stalks": stalks, "map_type": map_type, "edge_dim": edge_dim}
    layer = randomise(dnsd.DNSDConv(12, num_edge_types=TYPES, **options), 0.2)
    layer.conv.type_weight.data.normal_(std=size)
    x, edge_index = inputs(200, 3001)
    in_runs = (edge_index[0] % TYPES).where(torch.rand(3001) < 0.9, 0)
    given = {"edge_type": in_runs} | ({"edge_attr": torch.randn(3001, 3)} if edge_dim else {})
    found = passes(layer, x, edge_index, "cpp", **given)
    assert_same(found, passes(layer, x, edge_index, "reference", **given))


@pytest.mark.parametrize("name", LAYERS)
def test_a_type_is_a_one_hot_feature(name):
    layer, (x, edge_index) = typed(name), inputs()
    twin = LAYERS[name](edge_dim=TYPES)
    weights = dict(layer.state_dict())
    of_types = weights.pop("conv.type_weight")
    if name.startswith("dnsd"):
        weights |= {f"conv.edge_lins.{k}.weight": each for k, each in enumerate(of_types)}
    else:
        weights["conv.edge_generator.weight"] = of_types
    twin.load_state_dict(weights)
    # An added loop has the type 0 but no features, so that type is given no effect.
    for weight in (of_types, *(p for n, p in twin.named_parameters() if "edge_" in n)):
        weight.data[..., 0] = 0
    types = torch.randint(TYPES, (40,))
    one_hot = torch.eye(TYPES)[types]
    assert_same([layer(x, edge_index, edge_type=types)], [twin(x, edge_index, edge_attr=one_hot)])
    ours, theirs = (each if name.startswith("dnsd") else each.conv for each in (layer, twin))
    assert_same(
        ours.restriction_maps(x, edge_index, [7, 2], edge_type=types),
        theirs.restriction_maps(x, edge_index, [7, 2], edge_attr=one_hot),
    )


@pytest.mark.parametrize("name", ["dnsd", "nsd general"])
def test_a_part_that_is_called_gets_the_types_too(name):
    layer, (x, edge_index), types = typed(name), inputs(), torch.randint(TYPES, (40,))
    expected = passes(layer, x, edge_index, "auto", edge_type=types)
    part = layer.source_builder if name == "dnsd" else layer.conv.map_generator
    part.register_forward_hook(lambda *_: None)
    with pytest.warns(UserWarning, match="memory per edge"):
        assert_same(passes(layer, x, edge_index, None, edge_type=types), expected)


@pytest.mark.parametrize("name", ["dnsd", "nsd general"])
def test_no_number_is_kept_for_an_edge(name):
    device_for("cpp")
    layer, x = typed(name), torch.randn(11, 12, requires_grad=True)

    def kept(edges):
        graph = dnsd.Graph(torch.randint(11, (2, edges)), 11)
        return saved_numbers(layer, x, graph.with_types(torch.randint(TYPES, (edges,))))

    assert kept(4000) == kept(40)


def test_bipartite_input_and_the_compiler():
    conv, (x, edge_index), types = typed("dnsd"), inputs(), torch.randint(TYPES, (40,))
    with dnsd.use_backend("reference"):
        expected = conv((x, x.flip(0)), edge_index, edge_type=types)
    assert_same([conv((x, x.flip(0)), edge_index, edge_type=types)], [expected])
    compiled = torch.compile(conv, backend="aot_eager", fullgraph=True)
    assert_same([compiled(x, edge_index, edge_type=types)], [conv(x, edge_index, edge_type=types)])


@pytest.mark.parametrize("name", WITH_TYPES)
def test_types_reach_the_maps_of_each_model(name):
    x, edge_index = inputs()[0], simple_graph()
    types = torch.randint(TYPES, edge_index.shape[1:])
    plain = dnsd.create_model(name, 12, 6, 5, 2).eval()
    model = dnsd.create_model(name, 12, 6, 5, 2, num_edge_types=TYPES).eval()
    missing, unexpected = model.load_state_dict(plain.state_dict(), strict=False)
    assert missing and not unexpected and all(key.endswith("type_weight") for key in missing)
    assert_same([model(x, edge_index, edge_type=types)], [plain(x, edge_index)], 2e-3)

    randomise(model)(x, edge_index, edge_type=types).sin().sum().backward()
    of_types = [p for key, p in model.named_parameters() if key in missing]
    assert all(weight.grad.any() for weight in of_types)
    frozen, identity = copy.deepcopy(model), copy.deepcopy(model)
    make_control(frozen, FROZEN)
    assert not any(p.requires_grad for key, p in frozen.named_parameters() if key in missing)
    make_control(identity, IDENTITY)
    assert_same(
        [identity(x, edge_index, edge_type=types)], [identity(x, edge_index, edge_type=0 * types)]
    )
    model.reset_parameters()
    assert not any(weight.any() for weight in of_types)


@pytest.mark.parametrize("backend", ["reference", "auto"])
@pytest.mark.parametrize("name", ["dnsd_diag", "sheaf_general", "SheafAdjModel"])
def test_wrong_types(name, backend):
    x, edge_index = inputs()
    model, zeros = dnsd.create_model(name, 12, 6, 5, num_edge_types=2), torch.zeros(40).long()
    for types, error, words in [
        (None, TypeError, "edge_type .E. must be given"),
        (zeros + 2, ValueError, "has the value 2.* from 0 to 1"),
        (zeros - 1, ValueError, "has the value -1"),
        (zeros[1:], ValueError, r"shape \[40\]"),
        (zeros.float(), TypeError, "int64 or int32"),
    ]:
        with pytest.raises(error, match=words), dnsd.use_backend(backend):
            model(x, edge_index, edge_type=types)
    with pytest.raises(TypeError, match="built with num_edge_types"):
        dnsd.create_model(name, 12, 6, 5)(x, edge_index, edge_type=zeros)
    with pytest.raises(ValueError, match="num_edge_types must be at least 1"):
        dnsd.create_model(name, 12, 6, 5, num_edge_types=0)


def test_a_typed_graph_keeps_its_types():
    plain = dnsd.Graph(torch.tensor([[0, 1], [1, 0]]), 2)
    graph = plain.with_types(torch.tensor([2, 1], dtype=torch.int32))
    assert plain.edge_type is None and plain.with_loops().edge_type is None
    assert graph.with_loops().edge_type.tolist() == [2, 1, 0, 0]
    assert graph.to("cpu").edge_type.tolist() == graph.checked_simple().edge_type.tolist() == [2, 1]


def test_edge_linear_needs_columns_for_the_types():
    x, edge_index, ends = torch.randn(11, 3, 2), inputs()[1], (torch.randn(11, 3),) * 2
    given = {"edge_attr": torch.randn(40, 2), "edge_type": torch.zeros(40).long()}
    with pytest.raises(ValueError, match="then one for each edge_type, but it has 2"):
        ops.aggregate(x, edge_index, ends, ends, edge_linear=(torch.randn(3, 2),) * 2, **given)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"use_features": False}, "nothing to be made from"),
        (
            {"use_features": False, "use_edge_types": True, "ensemble": True, "num_edge_types": 2},
            "nothing",
        ),
        ({"use_node_types": True}, "use_node_types needs num_node_types"),
        ({"use_edge_types": True}, "use_edge_types needs num_edge_types"),
        ({"ensemble": True}, "ensemble needs num_edge_types"),
        ({"variant": "full"}, "variant must be one of"),
    ],
)
def test_wrong_options_of_het_nsd(options, words):
    with pytest.raises(ValueError, match=words):
        zoo.HetNSDModel(4, 3, **options)


def test_het_nsd_starts_as_published_and_checks_its_types():
    counts = {"num_node_types": 2, "num_edge_types": 3}
    model = zoo.HetNSDModel(12, 3, use_node_types=True, ensemble=True, **counts)
    first, _, last = model.layers[0].map_generators[2]
    assert 0 < first.weight.abs().max() < 0.01 and not last.bias.any()
    assert model.variant is zoo.HetNSDVariant.GENERAL
    x, edge_index = inputs()
    with pytest.raises(ValueError, match="node_types has the value 2, but num_node_types is 2"):
        model(x, edge_index, torch.arange(11) % 3)
    with pytest.raises(ValueError, match="has the value 3"):
        model(x, edge_index, None, torch.full((40,), 3))


@pytest.mark.parametrize(
    ("options", "index", "keywords", "words"),
    [
        ({}, [[0, 1, 0], [1, 1, 1]], {}, "node 0 in hyperedge 1 twice"),
        ({}, [[0, 5], [0, 0]], {}, "the node 5, but there are 5 nodes"),
        ({}, [[0, 1], [0, -1]], {}, "the hyperedge -1"),
        ({}, [[0, 1], [0, 2]], {"num_hyperedges": 2}, "the hyperedge 2, but there are 2"),
        ({}, [[0], [0]], {"task": "edge"}, "task must be one of"),
        ({"degree_regularization": -1}, [[0], [0]], {}, "at least 0"),
        ({"variant": "low_rank", "rank": 5}, [[0], [0]], {}, "rank must be from 1"),
        ({"variant": "orthogonal", "orth_strategy": "qr"}, [[0], [0]], {}, "orth_strategy"),
    ],
)
def test_wrong_input_to_hsnn(options, index, keywords, words):
    with pytest.raises(ValueError, match=words):
        zoo.HSNNModel(4, 3, **options)(torch.randn(5, 4), torch.tensor(index), **keywords)


def test_hsnn_counts_a_graphs_repeated_edge_each_time():
    """Listing every member twice doubles the degrees and the sums, which cancel."""
    model, x = zoo.HSNNModel(4, 3).double(), torch.randn(4, 4, dtype=torch.float64)
    members = torch.tensor([[0, 1, 1, 2, 3], [2, 2, 0, 0, 0]])
    once = model(x, members)
    assert_same([model(x, dnsd.Graph(members.repeat(1, 2), 4))], [once])
    assert not torch.allclose(model(x, dnsd.Graph(members[:, [0, 0, 1, 2, 3, 4]], 4)), once)


@pytest.mark.parametrize("variant", zoo.HSNNVariant)
def test_hsnn_without_any_hyperedge(variant):
    x, nothing = torch.randn(5, 4), torch.zeros(2, 0, dtype=torch.int64)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        lost, kept = (zoo.HSNNModel(4, 3, variant=variant, residual=r)(x, nothing) for r in (0, 1))
    assert (lost == lost[0]).all() and kept.isfinite().all() and (kept[1:] != kept[0]).all()
