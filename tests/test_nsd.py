"""The NSD layers, beyond their golden cases."""

import pytest
import torch
import torch.nn.functional as F

import dnsd

from .support import assert_same, odd_graph, output_and_gradients, randomise

LAYERS = [
    (dnsd.DiagonalNSDConv, {}),
    (dnsd.GeneralNSDConv, {}),
    (dnsd.GeneralNSDConv, {"use_attention": True}),
    (dnsd.LowRankNSDConv, {"rank": 2}),
    (dnsd.OrthogonalNSDConv, {"use_attention": True}),
    (dnsd.OrthogonalNSDConv, {"use_edge_weights": True}),
    *((dnsd.OrthogonalNSDConv, {"orth_strategy": name}) for name in ("cayley", "fasth", "fasthpp")),
]
every_layer = pytest.mark.parametrize(("kind", "options"), LAYERS)


def run(conv, edge_index, nodes, backend="auto", weights=None):
    generator = torch.Generator().manual_seed(3)
    sizes = [(nodes, conv.context_dim), (nodes, len(conv.W1), conv.in_channels)]
    inputs = [3 * torch.randn(size, generator=generator, dtype=torch.float64) for size in sizes]
    inputs += [] if weights is None else [weights]
    return output_and_gradients(
        lambda u, x, *w: conv(u, x, edge_index, *w), inputs, backend, conv.parameters()
    )


@every_layer
@pytest.mark.parametrize("weighted", [False, True])
def test_an_override_that_changes_nothing(kind, options, weighted):
    """The override's route follows the definition edge by edge, so this checks the fused one."""
    calls = []

    class Same(kind):
        def get_map_products(self, x_feat, edge_index):
            calls.append(edge_index.shape[1])
            return super().get_map_products(x_feat, edge_index)

    options = {"add_lp": True, "add_hp": True, "add_self_loops": True, **options}
    conv, same = randomise(kind(3, 2, 4, **options)).double(), Same(3, 2, 4, **options).double()
    same.load_state_dict(conv.state_dict())
    graph = odd_graph("isolated")
    weights = 40 * torch.rand(6, dtype=torch.float64) if weighted else None
    assert_same(run(conv, *graph, weights=weights), run(same, *graph, None, weights))
    assert calls == [6 + 8]


def test_a_subclass_of_the_base_alone():
    class Trivial(dnsd.BaseNSDConv):
        def get_map_products(self, x_feat, edge_index):
            return (x_feat.new_ones(edge_index.shape[1], 1),) * 2

    conv, x = Trivial(1, 1, 1), torch.tensor([[[3.0]], [[1.0]]])
    laplacian = conv.W2 * (x - x.flip(0)) / 2
    assert_same([conv(x[:, 0], x, torch.tensor([[0, 1], [1, 0]]))], [x - F.elu(laplacian)])
    with pytest.raises(NotImplementedError, match="get_map_products"):
        dnsd.BaseNSDConv(1, 1, 1)(x[:, 0], x, torch.tensor([[0], [1]]))


@every_layer
def test_map_products(kind, options):
    conv, (edge_index, nodes) = kind(3, 2, 4, add_lp=True, **options), odd_graph("random")
    u = torch.randn(nodes, 8)
    own, cross = conv.get_map_products(u, edge_index)
    diagonal, gated = kind is dnsd.DiagonalNSDConv, "use_edge_weights" in options
    assert own.shape == ((40, 4) if diagonal or gated else (40, 4, 4))
    assert cross.shape == ((40, 4) if diagonal else (40, 4, 4))
    cross = cross.diag_embed() if diagonal else cross
    assert (cross[:, 3] == torch.tensor([0, 0, 0, -1])).all()
    a, b = conv.restriction_maps(u, edge_index)
    assert_same([cross[:, :3, :3]], [(own[:, :1, None] if gated else 1) * (a.mT @ b)])


@every_layer
@pytest.mark.parametrize("backend", ["auto", "reference"])
def test_zero_weights_and_isolated_nodes(kind, options, backend):
    conv, (edge_index, nodes) = kind(3, 2, 4, **options).double(), odd_graph("isolated")
    u, x = torch.randn(nodes, 6, dtype=torch.float64), torch.randn(nodes, 3, 2, dtype=torch.float64)

    def with_generator(weight):
        return torch.func.functional_call(
            conv, {"map_generator.0.weight": weight}, (u, x, edge_index)
        )

    zero = torch.zeros_like(conv.map_generator[0].weight, requires_grad=True)
    if options.get("orth_strategy") != "fasth":  # a reflection in a zero vector has no derivative
        with dnsd.use_backend(backend):
            assert torch.autograd.gradcheck(with_generator, [zero], fast_mode=True)
    for parameter in conv.parameters():
        parameter.detach().zero_()
    assert all(part.isfinite().all() for part in run(conv, edge_index, nodes, backend))


@pytest.mark.parametrize("method", ["qr", "cayley", "matrix_exp", "householder"])
def test_dnsd_with_zero_maps_has_finite_gradients(method):
    conv = dnsd.DNSDConv(6, num_stalks=3, map_type="orthogonal", ortho_method=method)
    for parameter in (*conv.source_builder.parameters(), *conv.target_builder.parameters()):
        parameter.detach().zero_()
    edge_index, nodes = odd_graph("isolated")
    x = torch.randn(nodes, 6)
    found = output_and_gradients(lambda x: conv(x, edge_index), [x], "auto", conv.parameters())
    assert all(part.isfinite().all() for part in found)


@every_layer
def test_one_stalk(kind, options):
    conv, graph = kind(1, 2, 4, **options).double(), odd_graph("random")
    constant = options.get("orth_strategy") == "fasth"  # its map is -1, so the gradient cancels
    assert_same(run(conv, *graph), run(conv, *graph, "reference"), 1e-7, floor=constant)


@pytest.mark.parametrize("seed", range(20))
def test_symmetry_is_found_exactly(seed):
    torch.manual_seed(seed)
    edge_index = torch.randint(3, (2, seed % 5))
    edge_index = torch.cat(
        [edge_index, edge_index.flip(0) if seed % 2 else edge_index.roll(1, 1)], 1
    )
    edge_index = torch.tensor([[0, 1, 2], [1, 2, 0]]) if seed == 0 else edge_index
    symmetric = sorted(edge_index.T.tolist()) == sorted(edge_index.flip(0).T.tolist())
    assert dnsd.Graph(edge_index, 3)._known_symmetric() == symmetric


@pytest.mark.parametrize("variant", dnsd.NSDVariant)
@pytest.mark.parametrize("extras", [False, True])
def test_model_follows_its_description(variant, extras):
    names = ("normalize_output", "jknet", "second_linear", "add_hp")
    model = dnsd.NSDModel(5, 3, 2, 4, variant=variant, dropout=0.5, **dict.fromkeys(names, extras))
    (edge_index, nodes), x = odd_graph("random"), torch.randn(9, 5)
    flat, outputs = F.elu(model.eval().encoder(x)), []
    flat = model.encoder2(flat) if extras else flat
    for conv in model.layers:
        flat = conv(flat, flat.view(nodes, -1, 4), edge_index).flatten(1)
        outputs.append(F.normalize(flat))
    seen = F.normalize(torch.cat(outputs, dim=1)) if extras else flat
    assert_same([model(x, edge_index)], [model.decoder(seen)])
    assert not torch.equal(model.train()(x, edge_index), model(x, edge_index))


def test_start_values_and_fixed_alpha():
    model = randomise(dnsd.NSDModel(5, 3, alpha=0.5, learn_alpha=False))
    model.reset_parameters()
    conv = model.layers[1]
    assert conv.alpha == 0.5 and not conv.alpha.requires_grad and not conv.eps.any()
    assert_same([conv.W1, conv.W2 @ conv.W2.T], [torch.eye(4), torch.eye(16)])


@pytest.mark.parametrize(
    ("name", "kind", "fixed", "chosen"),
    [
        ("diagonal", dnsd.DiagonalNSDConv, {}, {}),
        ("general", dnsd.GeneralNSDConv, {"use_attention": False}, {}),
        ("general_attention", dnsd.GeneralNSDConv, {"use_attention": True}, {}),
        (
            "orthogonal",
            dnsd.OrthogonalNSDConv,
            {"use_attention": False},
            {"orth_strategy": "fasth"},
        ),
        (
            "orthogonal_attention",
            dnsd.OrthogonalNSDConv,
            {"use_attention": True},
            {"orth_strategy": "fasth"},
        ),
        ("low_rank", dnsd.LowRankNSDConv, {}, {"rank": 2}),
    ],
)
def test_what_scripts_read_of_a_variant(name, kind, fixed, chosen):
    variant = dnsd.NSDVariant(name)
    assert (variant.layer_class, variant.layer_kwargs) == (kind, fixed)
    assert variant.build_kwargs("fasth", rank=2) == fixed | chosen
    defaults = {"orth_strategy": "cayley", "rank": 1}
    assert variant.build_kwargs() == fixed | {option: defaults[option] for option in chosen}


def test_what_scripts_read_and_set_of_a_model():
    model = dnsd.NSDModel(5, 3, 2, 4, rank=2, input_dropout=0.25)
    assert (model.out_channels, model.rank, model.input_dropout, model.dropout) == (3, 2, 0.25, 0)
    assert isinstance(model.dropout_layer, torch.nn.Dropout) and model.input_dropout_layer.p == 0.25
    x, edge_index = torch.randn(9, 5), odd_graph("random")[0]

    def is_random():
        return not torch.equal(model(x, edge_index), model(x, edge_index))

    assert is_random()
    model.input_dropout_layer.p = 0
    assert not is_random() and model.input_dropout == 0
    model.dropout = 0.5
    assert is_random() and model.dropout_layer.p == 0.5
    model.dropout_layer = torch.nn.Identity()
    assert not is_random()
