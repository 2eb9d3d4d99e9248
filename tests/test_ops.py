"""The public operators."""

import ast
import re

import pytest
import torch
from torch.utils._pytree import tree_leaves

import dnsd
from dnsd import ops
from dnsd._backends import choice, streamed
from dnsd._backends.native import Native

from .support import ROOT, assert_same, device_for, odd_graph, output_and_gradients, randomise

EDGE_INDEX, NODES = odd_graph("random")


def draw(*sizes):
    return [torch.randn(size, dtype=torch.float64) for size in sizes]


@pytest.mark.parametrize("laplacian", [False, True])
@pytest.mark.parametrize("diagonal", [False, True])
def test_supplied_maps(laplacian, diagonal):
    def by_hand(x, a, b, weights):
        j, i = EDGE_INDEX
        a, b = (a.diag_embed(), b.diag_embed()) if diagonal else (a, b)
        inner = a @ x[i] - b @ x[j] if laplacian else b @ x[j]
        return torch.zeros_like(x).index_add(0, i, weights[:, None, None] * a.mT @ inner)

    def ours(x, a, b, weights):
        return ops.aggregate_maps(x, EDGE_INDEX, a, b, laplacian=laplacian, edge_weight=weights)

    inputs = draw((NODES, 3, 2), *[(40, 3) if diagonal else (40, 3, 3)] * 2, (40,))
    expected = output_and_gradients(by_hand, inputs, None)
    for backend in ("auto", "reference"):
        assert_same(output_and_gradients(ours, inputs, backend), expected)


@pytest.mark.parametrize("operator", ["aggregate", "degree"])
def test_a_users_map_function_with_a_parameter(operator, monkeypatch):
    monkeypatch.setattr(streamed, "CHUNK_NUMBERS", {"cpu": 100})
    gain, sizes = torch.nn.Parameter(torch.tensor(0.7, dtype=torch.float64)), []

    def own_maps(raw):
        sizes.append(len(raw))
        return (gain * raw).tanh().unflatten(1, (3, 3))

    def run(maps, scale):
        def function(x, weights, *raw):
            raw = [scale() * part for part in raw]
            if operator == "degree":
                return ops.degree(EDGE_INDEX, raw[:2], 3, maps=maps, edge_weight=weights)
            return ops.aggregate(x, EDGE_INDEX, raw[:2], raw[2:], maps=maps, edge_weight=weights)

        return output_and_gradients(function, inputs, "auto", [gain])

    inputs = draw((NODES, 3, 2), (40,), *[(NODES, 9)] * 4)
    assert_same(run(own_maps, lambda: 1), run("full", lambda: gain))
    assert max(sizes) == 2 * 11


def test_degree_and_flow():
    p, q = draw((NODES, 4), (NODES, 4))
    i, j = EDGE_INDEX
    a = (p[i] + q[j]).tanh()
    square = a.view(-1, 2, 2)
    for maps, d, blocks in (("diagonal", 4, a * a), ("full", 2, square.mT @ square)):
        expected = blocks.new_zeros(NODES, *blocks.shape[1:]).index_add(0, i, blocks)
        found = ops.degree(EDGE_INDEX, (p, q), d, maps=maps, flow="target_to_source")
        assert_same([found], [expected])


@pytest.mark.parametrize("backend", ["auto", "reference"])
def test_inverse_root_where_eigenvalues_tie(backend):
    degree = torch.stack([torch.zeros(3, 3), 3 * torch.eye(3), torch.ones(3, 3)]).double()
    with dnsd.use_backend(backend):
        assert_same([ops.inverse_root(degree)[1]], [torch.eye(3) / 2])
        assert torch.autograd.gradcheck(ops.inverse_root, [degree.requires_grad_()])


@pytest.mark.parametrize("laplacian", [False, True])
@pytest.mark.parametrize("backend", ["auto", "reference"])
def test_identity_maps_are_the_sum_over_neighbours(laplacian, backend):
    def by_hand(x, weights):
        j, i = EDGE_INDEX
        sent = x[i] - x[j] if laplacian else x[j]
        return torch.zeros_like(x).index_add(0, i, weights[:, None, None] * sent)

    def ours(x, w):
        return ops.aggregate(x, EDGE_INDEX, maps="identity", laplacian=laplacian, edge_weight=w)

    inputs = draw((NODES, 3, 2), (40,))
    found = output_and_gradients(ours, inputs, backend)
    assert_same(found, output_and_gradients(by_hand, inputs, None))


@pytest.mark.filterwarnings("ignore:Sparse")
@pytest.mark.parametrize(("flow", "row"), [("source_to_target", 1), ("target_to_source", 0)])
def test_weighted_degree(flow, row):
    (weights,), nodes = draw((40,)), NODES + 2

    def ours(weights):
        return ops.weighted_degree(EDGE_INDEX, nodes, edge_weight=weights, flow=flow)

    def by_hand(weights):
        return weights.new_zeros(nodes).index_add(0, EDGE_INDEX[row], weights)

    found = output_and_gradients(ours, [weights], "auto")
    assert_same(found, output_and_gradients(by_hand, [weights], None))
    adj_t = torch.sparse_coo_tensor(EDGE_INDEX.flip(0), weights, (nodes, nodes))
    assert_same([ops.weighted_degree(adj_t, nodes, flow=flow)], found[:1])
    counts = ops.weighted_degree(dnsd.Graph(EDGE_INDEX, nodes), nodes, flow=flow)
    assert torch.equal(counts, by_hand(torch.ones(40)))
    assert torch.equal(ours(torch.full((40,), 2.0**15).half()), 2**15 * counts)


def dense_laplacian(p, q, weights, maps, d, signs, normalize, clamp):
    """[N·d', N·d'], block by block from the definition."""
    j, i = EDGE_INDEX
    raw_a, raw_b = p[i] + q[j], p[j] + q[i]
    a, b = (maps(raw) if callable(maps) else maps.build(raw, d) for raw in (raw_a, raw_b))
    a, b = (part.diag_embed() if part.dim() == 2 else part for part in (a, b))
    gates = maps.gate(raw_a, raw_b) if getattr(maps, "gated", False) else torch.ones(40)
    fixed = torch.tensor(signs, dtype=p.dtype)
    own, cross = (
        torch.stack(
            [
                w * torch.block_diag(g * m, last.diag())
                for w, g, m in zip(weights, gates, blocks, strict=True)
            ]
        )
        for blocks, last in ((a.mT @ a, fixed.abs()), (a.mT @ b, fixed))
    )
    degree = own.new_zeros(NODES, *own.shape[1:]).index_add(0, i, own)
    with dnsd.use_backend("reference"):
        s = ops.inverse_root(degree if normalize else 0 * degree)
    own, cross = s[i] @ own @ s[i], s[i] @ cross @ s[j]
    assert not clamp or cross.abs().max() > 1
    matrix = own.new_zeros(NODES, NODES, *own.shape[1:]).index_put((i, i), own, accumulate=True)
    matrix = matrix.index_put((i, j), -(cross.clamp(-1, 1) if clamp else cross), accumulate=True)
    return matrix.transpose(1, 2).flatten(0, 1).flatten(1)


@pytest.mark.parametrize("backend", ["auto", "reference"])
@pytest.mark.parametrize(
    ("maps", "options"),
    [
        (ops.Maps("diagonal"), {}),
        (ops.Maps("diagonal"), {"normalize": False, "fixed_stalks": (1, -1)}),
        (ops.Maps("full"), {"clamp": True, "fixed_stalks": (-1,)}),
        (ops.Maps("low_rank"), {}),
        (ops.Maps("cayley", 0.4, gated=True), {"fixed_stalks": (1,)}),
        (ops.Maps("matrix_exp", gated=True), {}),
        (ops.Maps("identity", gated=True), {}),
        (torch.nn.functional.elu, {}),
    ],
)
def test_a_laplacian_applied_to_several_states(maps, options, backend):
    signs = options.get("fixed_stalks", ())
    width = 3 if callable(maps) else maps.width(3) + maps.gated

    def polynomial(apply, x, y):
        return torch.cat([apply(apply(x)) - 2 * apply(x), apply(y)], dim=2)

    def ours(p, q, weights, *states):
        shared = {"maps": maps, "edge_weight": weights, **options}
        return polynomial(ops.SheafLaplacian(EDGE_INDEX, (p, q), 3, **shared), *states)

    def dense(p, q, weights, *states):
        flags = options.get("normalize", True), options.get("clamp", False)
        matrix = dense_laplacian(p, q, weights, maps, 3, signs, *flags)
        return polynomial(lambda x: (matrix @ x.flatten(0, 1)).view_as(x), *states)

    inputs = draw(*[(NODES, width)] * 2, (40,), *((NODES, 3 + len(signs), f) for f in (2, 5)))
    inputs[2] = inputs[2].mul(4 if "clamp" in options else 1).exp()
    expected = output_and_gradients(dense, inputs, None)
    assert_same(output_and_gradients(ours, inputs, backend), expected, 1e-7)


def test_a_laplacian_is_normalised_once_and_holds_nothing_per_edge(monkeypatch):
    device_for("cpp")
    calls, real = [], Native.inverse_root
    monkeypatch.setattr(Native, "inverse_root", lambda *given: calls.append(1) or real(*given))
    p, q, x = draw((NODES, 9), (NODES, 9), (NODES, 3, 2))
    laplacian = ops.SheafLaplacian(EDGE_INDEX, (p, q), 3, maps="full")
    laplacian(laplacian(laplacian(x)))
    assert calls == [1]
    held = tree_leaves(vars(laplacian))
    assert {len(t) for t in held if torch.is_tensor(t) and t.is_floating_point()} == {0, NODES}


def test_a_dnsd_layer_of_plain_functions_is_the_fused_one():
    conv = randomise(dnsd.DNSDConv(6, num_stalks=3, use_diff_mlp=True)).double()
    (x,), own = draw((NODES, 3, 2)), conv.conv

    def run(wrap):
        parts = {"gate": own.gate_lin, "mlp": own.diff_mlp, "norm": conv.norm}
        builders = wrap(conv.source_builder.lin), wrap(conv.target_builder.lin)
        parts = {name: wrap(part) for name, part in parts.items()}
        return ops.dnsd_layer(x, EDGE_INDEX, *builders, own.W1, own.W2, own.eps, **parts).flatten(1)

    assert torch.equal(run(lambda part: part), conv(x.flatten(1), EDGE_INDEX))
    with pytest.warns(UserWarning, match="memory per edge"):
        assert_same([run(lambda part: part.forward)], [conv(x.flatten(1), EDGE_INDEX)])


@pytest.mark.parametrize("route", ["maps", "edge_function", "aggregate_function"])
def test_a_users_function_is_called_again_on_the_back_end_of_its_pass(route, monkeypatch):
    device_for("cpp")
    monkeypatch.setitem(streamed.CHUNK_NUMBERS, "cpu", 1)
    chosen, x = [], torch.randn(NODES, 2, 3, requires_grad=True)
    pair = torch.randn(NODES, 2, requires_grad=True), torch.randn(NODES, 2)

    def function(*rows):
        chosen.append(choice.current())
        return rows[0].sin()

    with dnsd.use_backend("cpp"):
        if route == "aggregate_function":
            out = ops.aggregate_function(function, EDGE_INDEX, x, x, chunk_size=3)
        else:
            out = ops.aggregate(x, EDGE_INDEX, pair, pair, **{route: function})
    chosen.clear()
    out.sum().backward()
    assert set(chosen) == {"cpp"}


def test_the_layers_use_nothing_that_an_outside_author_lacks():
    """Besides `dnsd.ops`, they import only helpers in plain torch."""
    helpers = {"_checks", "_declaration", "_edge_types", "_json", "_parts", "_tensors"}
    helpers |= {"_elimination", "_gpus", "_recording"}
    private = [*vars(dnsd.Graph), *vars(dnsd.Graph(EDGE_INDEX, NODES))]
    private = {name for name in private if re.match("_[a-z]", name)}
    layers = [*ROOT.glob("dnsd/_nn/*.py"), *ROOT.glob("dnsd/zoo/**/*.py")]
    assert len(layers) > 20 and "_incidence" in private
    for path in (*layers, *(ROOT / "dnsd" / f"{name}.py" for name in helpers)):
        depth = len(path.relative_to(ROOT / "dnsd").parts)
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Attribute):
                assert node.attr not in private, (path, node.attr)
            elif isinstance(node, ast.ImportFrom) and node.level == depth:
                names = {alias.name for alias in node.names}
                allowed = {None: {"ops", "zoo"}, "zoo": {"_pyg"}, "ops": set(ops.__all__)}
                allowed["_bipartite"] = {"Bipartite"}  # the type of what `ops` returns
                allowed["_sheaves.model"] = {"SheafModel"}  # whose methods only look at a pass
                if path not in layers:  # a helper names only the types of the operators' arguments
                    allowed = {"ops": {"Draw", "Graph", "Maps"}, "_bipartite": {"Bipartite"}}
                assert node.module in helpers or names <= allowed[node.module], (path, names)


@pytest.mark.parametrize("page", ["maps.md", "ops.md", "zoo.md"])
def test_the_docs_examples(page):
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)
    names = {}
    exec("".join(blocks) if page == "ops.md" else blocks[-1], names)
    trained = names.get("builder") or names.get("layer") or names["model"]
    assert all(parameter.grad.abs().sum() > 0 for parameter in trained.parameters())


def test_the_docs_example_of_edge_types():
    page, names = (ROOT / "docs" / "typed.md").read_text(), {}
    exec(re.findall(r"```python\n(.*?)```", page, re.DOTALL)[-1], names)
    assert names["conv"].num_edge_types == names["model"].num_edge_types == 6
