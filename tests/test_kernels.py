"""Seeded property tests that hold each kernel to the reference."""

import functools
import random

import pytest
import torch

import dnsd
from dnsd._backends import choice, cpp, reference, streamed, triton_launch
from dnsd._backends.choice import BACKENDS
from dnsd._backends.interface import (
    ADJACENCY,
    LAPLACIAN,
    OWN,
    Aggregate,
    Features,
    Update,
    UpdateForm,
    UpdateWeights,
)
from dnsd._backends.maps import FAMILIES, Maps
from dnsd._ops.aggregate import run_aggregate, stream
from dnsd._ops.diffuse import UPDATE
from dnsd.ops import inverse_root

from .support import (
    HAS_GPU,
    HIP,
    INSTRUCTION_SETS,
    ODD_GRAPHS,
    assert_same,
    case,
    device_for,
    odd_graph,
    output_and_gradients,
)

SHAPES = [(3, 6), (8, 8), (4, 16), (1, 1), (2, 3), (5, 9), (7, 2), (9, 4), (17, 1), (3, 33)]


TRITON = case("triton", tier=None if HAS_GPU else "slow")  # its interpreter is slow


@pytest.fixture(params=[*(f"cpp-{name}" for name in INSTRUCTION_SETS), TRITON, *HIP])
def backend(request, monkeypatch):
    name, _, instruction_set = request.param.partition("-")
    if instruction_set:
        monkeypatch.setattr(cpp, "instruction_set", lambda: instruction_set)
    return name


def rounds(backend, request):
    if backend == "cpp":
        return 24
    return (3 if request.config.getoption("--full") else 1) * (4 if backend == "hip" else 1)


def slow_in_the_interpreter(backend, request, is_slow):
    if is_slow and backend == "triton" and not (HAS_GPU or request.config.getoption("--full")):
        pytest.skip("is slow in Triton's interpreter; --full runs it")


def check(function, inputs, backend, floor=0):
    """`function(*inputs)` on the back end against the float64 reference."""
    device = device_for(backend)
    found = output_and_gradients(function, [x.to(device) for x in inputs], backend)
    expected = output_and_gradients(function, [x.double() for x in inputs], "reference")
    assert [x.dtype for x in found] == [inputs[0].dtype] * len(found)
    assert_same(found, expected, floor=floor)


def aggregate_case(edge_index, nodes, maps, terms, shape, dtype, weighted=False, receivers=None):
    """(function, inputs)"""
    (d, f), edges = shape, edge_index.shape[1]
    width = FAMILIES[maps.family].width(d) * (2 if maps.family == "low_rank" else 1) + maps.gated
    if maps.family == "given":
        raw = torch.randn(edges, 2, d if f % 2 else d * d)
    else:
        raw = torch.randn(nodes, 4, width) / (2 * d**0.5)
        if maps.family in ("qr", "raw_householder", "row_householder"):
            raw += away_from_singular(d, width)
    scale = torch.rand(nodes) + 0.5

    def function(x, raw, edge_weight=None, run=run_aggregate):
        incidence = dnsd.Graph(edge_index.to(x.device), nodes)._incidence("target_to_source")
        if receivers is not None:
            rows = incidence.by_receiver
            incidence = incidence._replace(
                by_receiver=rows._replace(start=rows.start[: receivers + 1])
            )
        return run(Aggregate(x, raw, edge_weight, scale.to(x), incidence, maps, terms))

    inputs = [torch.randn(nodes, d, f), raw, *([torch.randn(edges)] if weighted else [])]
    return function, [x.to(dtype) for x in inputs]


def with_features(function, inputs, edges, width, edge_dim, learns_attr=True):
    """From a case whose function takes `run`. Without `learns_attr`, edge_attr is no input."""
    attr = torch.randn(edges, edge_dim).to(inputs[0].dtype)
    linear = (torch.randn(2, width, edge_dim) / (6 * edge_dim**0.5)).to(attr.dtype)

    def longer(*given, run=run_aggregate):
        seen = given[-1] if learns_attr else attr.to(given[0])
        features = Features(seen, given[len(inputs)], learns_attr)
        return function(*given[: len(inputs)], run=lambda c: run(c._replace(features=features)))

    return longer, [*inputs, linear, *([attr] if learns_attr else [])]


def away_from_singular(d, width):
    """Near a zero row or pivot these maps magnify rounding without bound."""
    return torch.nn.functional.pad(torch.eye(d).flatten(), (0, width - d * d))


def update_case(nodes, shape, form, dtype, gate=True, dropout=False):
    d, f = shape
    span = {"none": 0, "stalk": f, "embedding": d * f}[form.norm]
    sizes = [(d, d), (f, f), (d,)]
    sizes += [(1, 2 * f), (1,)] if gate else [None, None]
    sizes += [(span,)] * 2 if span else [None, None]
    keep = 2 * torch.randint(2, (nodes, d)) if dropout else None

    def function(x, message, *given, run=UPDATE):
        remaining = iter(given)
        weights = UpdateWeights(*(size and next(remaining) for size in sizes))
        return run(Update(x, message, None if keep is None else keep.to(x), weights, form))

    weights = [torch.randn(size) / size[-1] ** 0.5 for size in sizes if size]
    return function, [x.to(dtype) for x in (*torch.randn(2, nodes, d, f), *weights)]


@pytest.mark.parametrize("family", FAMILIES)
def test_aggregate(backend, family, request, threads):
    pick = random.Random(family)
    slow_in_the_interpreter(
        backend, request, family in ("raw_cayley", "row_householder", "matrix_exp", "qr")
    )
    for _ in range(rounds(backend, request)):
        threads(pick.choice([1, 3]))
        large = backend != "triton" and pick.random() < 0.3
        nodes = pick.randint(1, 300 if large else 6)
        receivers = pick.choice([nodes, pick.randint(1, nodes)])
        edges = pick.randint(0, 3000 if large else 30)
        edge_index = torch.stack([torch.randint(size, (edges,)) for size in (receivers, nodes)])
        gated = FAMILIES[family].orthogonal and pick.random() < 0.4
        maps = Maps(family, pick.choice([1.0, 0.3]), gated)
        terms = pick.choice([ADJACENCY, ADJACENCY, LAPLACIAN, OWN])
        shape = pick.choice(SHAPES if backend != "triton" or HAS_GPU else SHAPES[:6])
        dtype = pick.choice([torch.float32, torch.float64])
        weighted = pick.random() < 0.4
        case_ = aggregate_case(edge_index, nodes, maps, terms, shape, dtype, weighted, receivers)
        # Where an orthogonal map meets only itself, or is ±1, its gradient cancels.
        check(*case_, backend, FAMILIES[family].orthogonal and (terms == OWN or shape[0] == 1))


@pytest.mark.parametrize("family", [name for name in FAMILIES if name != "given"])
def test_aggregate_with_edge_features(backend, family, request, threads):
    pick = random.Random(f"{family} with features")
    slow_in_the_interpreter(backend, request, family not in ("diagonal", "full", "cayley", "qr"))
    for turn in range(-(-rounds(backend, request) // 2)):
        threads(pick.choice([1, 3, 30]))
        large = backend != "triton" and pick.random() < 0.3
        nodes = pick.randint(2, 300 if large else 6)
        receivers = pick.choice([nodes, pick.randint(1, nodes)])
        edges = pick.randint(1, 3000 if large else 30)
        edge_index = torch.stack([torch.randint(size, (edges,)) for size in (receivers, nodes)])
        maps = Maps(family, 1.0, FAMILIES[family].orthogonal and turn % 2 == 0)
        terms = pick.choice([ADJACENCY, ADJACENCY, LAPLACIAN, OWN])
        shape = pick.choice([*SHAPES, (2, 150)] if backend != "triton" or HAS_GPU else SHAPES[:6])
        dtype, weighted = pick.choice([torch.float32, torch.float64]), pick.random() < 0.4
        if family.endswith("_householder"):  # features may bring a row near 0
            dtype = torch.float64
        plain = aggregate_case(edge_index, nodes, maps, terms, shape, dtype, weighted, receivers)
        sizes = edges, plain[1][1].shape[2], pick.choice([1, 3, 8, 23])
        case_ = with_features(*plain, *sizes, learns_attr=turn % 3 != 2)
        check(*case_, backend, FAMILIES[family].orthogonal and (terms == OWN or shape[0] == 1))


@pytest.mark.parametrize("graph", ["no nodes", "no edges", "isolated", "hub"])
@pytest.mark.parametrize("family", ["diagonal", "full"])
def test_edge_features_on_odd_graphs(backend, graph, family, request):
    slow_in_the_interpreter(backend, request, graph == "hub")
    hub = 2500 if backend != "triton" or HAS_GPU else 2 * triton_launch.SEGMENT + 9
    (edge_index, nodes), maps = odd_graph(graph, hub), Maps(family)
    plain = aggregate_case(edge_index, nodes, maps, ADJACENCY, (2, 3), torch.float32)
    check(*with_features(*plain, edge_index.shape[1], maps.width(2), 3), backend)


@pytest.mark.parametrize("graph", ODD_GRAPHS)
@pytest.mark.parametrize(
    ("family", "terms"), [("diagonal", ADJACENCY), ("full", LAPLACIAN), ("identity", LAPLACIAN)]
)
def test_aggregate_on_odd_graphs(backend, graph, family, terms, request):
    slow_in_the_interpreter(backend, request, graph == "hub")
    hub = 2500 if backend != "triton" or HAS_GPU else 3 * triton_launch.SEGMENT + 9
    check(
        *aggregate_case(*odd_graph(graph, hub), Maps(family), terms, (3, 6), torch.float32), backend
    )


@pytest.mark.parametrize(
    "maps", [Maps("cayley", gated=True), Maps("given")], ids=["gated", "given"]
)
def test_split_hub_with_edge_weights(backend, maps, request):
    slow_in_the_interpreter(backend, request, maps.gated)
    graph = odd_graph("hub", 2500 if backend != "triton" else 2 * triton_launch.SEGMENT + 40)
    check(*aggregate_case(*graph, maps, LAPLACIAN, (2, 2), torch.float64, weighted=True), backend)


@pytest.mark.parametrize(
    "terms", [ADJACENCY, LAPLACIAN, OWN], ids=["adjacency", "laplacian", "own"]
)
@pytest.mark.parametrize("gated", [False, True])
def test_identity_maps_at_every_length_of_a_row(backend, terms, gated):
    graph, maps = odd_graph("random"), Maps("identity", gated=gated)
    for f in range(1, 141) if backend == "cpp" else (1, 5):
        check(*aggregate_case(*graph, maps, terms, (1, f), torch.float32, weighted=True), backend)


@pytest.mark.parametrize("name", ["cpp", TRITON, *HIP])
def test_each_method_of_a_back_end_is_the_references(name):
    device, (edges, nodes) = device_for(name), odd_graph("random")
    x, grad, base = torch.randn(3, nodes, 3, 2, dtype=torch.float64, device=device)
    function, inputs = aggregate_case(edges, nodes, Maps("full"), LAPLACIAN, (3, 2), x.dtype, True)
    function, inputs = with_features(function, inputs, 40, 9, 2)
    sums = function(*(part.to(device) for part in inputs), run=lambda call: call)
    function, inputs = update_case(nodes, (3, 2), UpdateForm(True, False, "embedding"), x.dtype)
    update = function(*(part.to(device) for part in inputs), run=lambda call: call)

    def results(backend):
        return [
            *backend.group(*edges.to(device), nodes),
            backend.aggregate(sums),
            *backend.aggregate_backward(sums, grad, base.clone()),
            backend.update(update),
            *backend.update_backward(update, grad),
            backend.inverse_root(x @ x.mT),
            backend.inverse_root(x @ x.mT, grad @ x.mT),
        ]

    assert_same(results(BACKENDS[name]), results(BACKENDS["reference"]))


def test_update(backend, request, threads):
    pick = random.Random(0)
    for _ in range(8 * rounds(backend, request)):
        threads(pick.choice([1, 3]))
        nodes = pick.choice([0, 1, 5, 16, 19, 1100 if backend != "triton" or HAS_GPU else 40])
        norm = pick.choice(["none", "stalk", "embedding"])
        form = UpdateForm(pick.random() < 0.6, pick.random() < 0.4, norm)
        shape = pick.choice(SHAPES)
        # A norm over very few numbers, or ReLU's corner, turns rounding into a large difference.
        touchy = not form.odd or (norm != "none" and shape[1] < 4)
        dtype = torch.float64 if touchy else pick.choice([torch.float32, torch.float64])
        options = {"gate": pick.random() < 0.6, "dropout": pick.random() < 0.4}
        # A norm over one number leaves its bias alone, and the other gradients cancel.
        lone = shape[1] == 1 and (norm == "stalk" or (norm != "none" and shape[0] == 1))
        check(*update_case(nodes, shape, form, dtype, **options), backend, floor=lone)


@pytest.mark.parametrize("nodes", [1, 8, 1100])
def test_update_at_the_papers_shape(backend, nodes):
    nodes = min(nodes, 20) if backend == "triton" else nodes
    check(*update_case(nodes, (8, 8), UpdateForm(True, False, "embedding"), torch.float32), backend)


@pytest.mark.parametrize("as_printed", [False, True])
def test_wide_stalks(backend, as_printed):
    form = UpdateForm(True, as_printed, "stalk")
    check(*update_case(5, (5, 150), form, torch.float32), backend)
    graph = odd_graph("loops")
    check(*aggregate_case(*graph, Maps("full"), LAPLACIAN, (5, 150), torch.float32, True), backend)
    plain = aggregate_case(*graph, Maps("full"), ADJACENCY, (5, 150), torch.float32)
    check(*with_features(*plain, 4, 25, 2), backend)


@pytest.mark.parametrize("name", ["cpp", *HIP])
def test_shapes_too_large_for_a_gpus_shared_memory(name):
    graph, form = odd_graph("loops"), UpdateForm(True, False, "embedding")
    check(*aggregate_case(*graph, Maps("cayley"), LAPLACIAN, (26, 2), torch.float64, True), name)
    check(*aggregate_case(*graph, Maps("diagonal"), LAPLACIAN, (2, 4000), torch.float64), name)
    check(*update_case(9, (16, 90), form, torch.float64), name)
    check(inverse_root, [torch.eye(40, dtype=torch.float64) + torch.rand(2, 40, 40) / 40], name)


@pytest.mark.parametrize("terms", [ADJACENCY, LAPLACIAN], ids=["adjacency", "laplacian"])
@pytest.mark.parametrize("shape", SHAPES[:3], ids=str)
@pytest.mark.parametrize("size", [1e-6, 0.3, 1, 19.9, 60, torch.nan])
def test_diagonal_maps_of_any_size(size, shape, terms, threads):
    """On both sides of the range in which the CPU takes exponentials at the nodes."""
    device_for("cpp")
    for count in (1, 30):  # one sweep backwards, and two
        threads(count)
        graph = torch.randint(40, (2, 1500)), 40
        function, (x, raw) = aggregate_case(*graph, Maps("diagonal"), terms, shape, torch.float32)
        raw = raw / raw.abs().max() * (1 if size != size else size)
        raw[3, 2, 0] *= size / size
        found = output_and_gradients(function, [x, raw], "cpp")
        exact = output_and_gradients(function, [x.double(), raw.double()], "reference")
        assert_same(found, exact, 1e-5)  # each entry, and where the NaNs are
        for ours, true in zip(found, exact, strict=True):
            assert 0 < (ours - true).nan_to_num().norm() <= 2e-6 * true.nan_to_num().norm()


@pytest.mark.parametrize("term", [1e-3, 1, 12, 1e3, 1e30, torch.nan])
@pytest.mark.parametrize("size", [1, 7, 19])
def test_edge_features_of_any_size(instruction_set, size, term):
    """On both sides of the range in which the CPU multiplies exponentials."""
    graph = torch.randint(40, (2, 1500)), 40
    plain = aggregate_case(*graph, Maps("diagonal"), ADJACENCY, (8, 8), torch.float32)
    function, (x, raw, linear, attr) = with_features(*plain, 1500, 8, 1)
    raw *= 2
    raw[:, :, 0] = -size * torch.rand(40, 4) ** 0.1
    raw[:, :, 1] = -raw[:, :, 0]
    attr[:50] *= term
    inputs = [x, raw, 6 * linear, attr]
    found = output_and_gradients(function, inputs, "cpp")
    exact = output_and_gradients(function, [part.double() for part in inputs], "reference")
    assert_same(found[:3], exact[:3], 1e-5)


@pytest.mark.parametrize("family", ["diagonal", "full", "low_rank", "cayley"])
def test_error_at_every_size_of_the_raw_values(instruction_set, family):
    """The exponentials at the nodes must not be taken where they would cost accuracy."""
    graph = torch.randint(200, (2, 2000)), 200
    function, (x, raw) = aggregate_case(*graph, Maps(family), ADJACENCY, (4, 16), torch.float32)
    for size in (0.07, 0.14, 0.2, 0.28, 1):
        inputs = [x, raw / raw.std() * size / 2**0.5]
        found, plain = (output_and_gradients(function, inputs, way) for way in ("cpp", "reference"))
        exact = output_and_gradients(function, [part.double() for part in inputs], "reference")
        for ours, torchs, true in zip(found, plain, exact, strict=True):
            assert error([ours], [true]) <= 2 * error([torchs], [true])


@pytest.mark.parametrize("size", [1e-25, 1e20, 1e30])
def test_qr_where_the_squares_of_its_raw_values_are_out_of_range(backend, size, request):
    slow_in_the_interpreter(backend, request, size != 1e20)
    graph = odd_graph("random")
    function, (x, raw) = aggregate_case(*graph, Maps("qr"), ADJACENCY, (3, 2), torch.float32)
    check(lambda x, raw: function(x, raw * size), [x, raw], backend)


def test_one_large_map_costs_the_small_ones_no_accuracy():
    device_for("cpp")
    graph = torch.randint(40, (2, 400)), 41
    function, (x, raw) = aggregate_case(*graph, Maps("diagonal"), ADJACENCY, (8, 8), torch.float32)
    raw *= 1e-5
    raw[40] = 1
    found = output_and_gradients(function, [x, raw], "cpp")
    exact = output_and_gradients(function, [x.double(), raw.double()], "reference")
    assert all((a - b).norm() <= 1e-6 * b.norm() for a, b in zip(found, exact, strict=True))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("d", [1, 2, 4, 7, 16])
def test_inverse_root(backend, d, dtype, request):
    slow_in_the_interpreter(backend, request, d > 4 and (d, dtype) != (7, torch.float32))
    factors = torch.randn(21, d, d) * torch.logspace(-3, 1, 21)[:, None, None]
    degree = factors.mT @ factors
    degree[0], degree[1], degree[2] = 0, 5 * torch.eye(d), 1  # eigenvalues tie
    check(inverse_root, [degree.to(dtype)], backend)


def test_reference_inverse_root_is_one():
    factors = torch.randn(9, 5, 3, dtype=torch.float64) * torch.logspace(-2, 3, 9)[:, None, None]
    values, vectors = torch.linalg.eigh(torch.eye(5) + factors @ factors.mT)
    expected = vectors * values.rsqrt()[:, None] @ vectors.mT
    assert_same([reference.inverse_root(factors @ factors.mT)], [expected], 1e-8)


@pytest.mark.parametrize("name", ["cpp", TRITON, *HIP])
@pytest.mark.parametrize("family", ["qr", "diagonal"])
def test_streaming_in_several_chunks(name, family, monkeypatch):
    monkeypatch.setattr(streamed, "CHUNK_NUMBERS", {"cpu": 60})
    edge_index, nodes = odd_graph("random")
    assert (
        len(list(streamed.spans(dnsd.Graph(edge_index, nodes)._rows[0], torch.ones(9, 2, 2)))) == 3
    )

    def function(x, raw, edge_weight, attr, linear):
        incidence = dnsd.Graph(edge_index.to(x.device), nodes)._incidence("source_to_target")
        call = Aggregate(x, raw, edge_weight, None, incidence, Maps(family), LAPLACIAN)
        call = call._replace(features=Features(attr, linear, True))
        if choice.current() != "reference":  # it would fuse these maps
            return stream(call, "plain")
        return run_aggregate(call)

    sizes = [(nodes, 2, 2), (nodes, 4, FAMILIES[family].width(2)), (40,)]
    sizes += [(40, 3), (2, FAMILIES[family].width(2), 3)]
    check(function, [torch.randn(size, dtype=torch.float64) for size in sizes], name)


@pytest.mark.parametrize("family", FAMILIES)
def test_gradcheck(family):
    maps = Maps(family, 0.4, family == "cayley")
    graph = odd_graph("loops")
    function, inputs = aggregate_case(*graph, maps, LAPLACIAN, (3, 2), torch.float64, True)
    with dnsd.use_backend("cpp"):
        device_for("cpp")
        assert torch.autograd.gradcheck(function, [x.requires_grad_() for x in inputs])


def error(found, exact):
    parts = [
        (ours.cpu().double() - true).flatten() for ours, true in zip(found, exact, strict=True)
    ]
    return float(torch.cat(parts).norm())


PRECISIONS = [torch.float32, torch.float16, torch.bfloat16]


@pytest.mark.parametrize("dtype", PRECISIONS, ids=str)
@pytest.mark.parametrize("name", ["cpp", TRITON, *HIP])
@pytest.mark.parametrize("operator", ["diagonal", "full", "update", "diagonal with features"])
def test_error_is_at_most_twice_plain_torchs(operator, name, dtype, request):
    is_interpreted = name == "triton" and not HAS_GPU
    if is_interpreted and dtype != torch.float16 and not request.config.getoption("--full"):
        pytest.skip("the interpreter's other types need --full")
    device = device_for(name)
    if operator == "update":
        function, inputs = update_case(60, (8, 8), UpdateForm(True, False, "embedding"), dtype)
    else:
        edge_index = torch.randint(8, (2, 80))
        maps = Maps(operator.split()[0])
        function, inputs = aggregate_case(edge_index, 8, maps, ADJACENCY, (8, 8), dtype)
        if "features" in operator:
            function, inputs = with_features(function, inputs, 80, 8, 8)
    found = output_and_gradients(function, [x.to(device) for x in inputs], name)
    exact = output_and_gradients(function, [x.double() for x in inputs], "reference")
    run = reference.update if operator == "update" else reference.aggregate  # in `dtype` throughout
    plain = output_and_gradients(functools.partial(function, run=run), inputs, None)
    for part in (slice(0, 1), slice(1, 2), slice(2, 3), slice(3, None)):
        if found[part]:
            assert error(found[part], exact[part]) <= 2 * error(plain[part], exact[part])


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_tanh_is_accurate_and_saturates(backend, dtype):
    device = device_for(backend)
    sizes = torch.cat(
        [torch.logspace(-30, 1.5, 1000), torch.tensor([0, 1e30, torch.inf, torch.nan])]
    )
    values = torch.cat([sizes, -sizes]).to(dtype).view(2, -1)
    zero, edges = torch.zeros_like(values).to(device), torch.tensor([[0, 1], [0, 1]], device=device)
    with dnsd.use_backend(backend):
        ones = torch.ones_like(zero).unsqueeze(2)
        found = dnsd.ops.aggregate(ones, edges, (values.to(device), zero), (zero + 50, zero))
    found, exact = found.squeeze(2).cpu(), values.double().tanh()
    tolerance = 4 * torch.finfo(dtype).eps
    torch.testing.assert_close(found.double(), exact, rtol=tolerance, atol=0, equal_nan=True)
    assert found[:, -3:-1].tolist() == [[1, 1], [-1, -1]]


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
@pytest.mark.parametrize("d", [1, 2, 3, 6])
def test_qr_has_lapacks_signs(instruction_set, d, dtype):
    """Also where a column is zero, or nearly, below the diagonal."""
    raw = (
        torch.randn(40, d, d, dtype=dtype) + 4 * torch.randn(40, d, dtype=dtype).sign().diag_embed()
    )
    raw[0], raw[1], raw[2, 1:, 0] = 0, raw[1].triu(), 0
    raw[3] = raw[3].triu() + 1e-30
    assert_same([built_in_cpp("qr", raw)], [Maps("qr").build(raw.flatten(1), d)])


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_matrix_exp_at_every_size_in_one_batch(instruction_set, dtype):
    graph = torch.randint(30, (2, 90)), 30
    function, (x, raw) = aggregate_case(*graph, Maps("matrix_exp"), ADJACENCY, (4, 3), dtype)
    check(function, [x, raw * torch.logspace(-4, 1.7, 30, dtype=dtype)[:, None, None]], "cpp")
    raw = torch.randn(3, 4, 4, dtype=dtype)
    raw[1, 0, 1] = torch.inf
    found = built_in_cpp("matrix_exp", raw)
    assert not found[1].isfinite().all()
    assert_same([found[::2]], [(raw - raw.mT)[::2].matrix_exp()])


def built_in_cpp(family, raw):
    """The maps of raw [n, d, d], as Aᵀ B on loops where A = map(0) = I."""
    (n, d, _), zero = raw.shape, torch.zeros_like(raw).flatten(1)
    eye, loops = torch.eye(d, dtype=raw.dtype).expand(n, d, d), torch.arange(n).expand(2, n)
    with dnsd.use_backend("cpp"):
        return dnsd.ops.aggregate(eye, loops, (zero, zero), (raw.flatten(1), zero), maps=family)


@pytest.mark.parametrize("family", [name for name in FAMILIES if name not in ("given", "identity")])
def test_nan_spreads_as_in_the_reference(backend, family):
    device = device_for(backend)
    graph = torch.tensor([[0, 1, 2, 2], [1, 2, 3, 2]]), 5
    function, (x, raw) = aggregate_case(*graph, Maps(family), ADJACENCY, (3, 2), torch.float32)
    x[1, 0, 0], x[4], raw[3, 2, 0] = torch.nan, torch.inf, torch.nan
    with dnsd.use_backend(backend):
        found = function(x.to(device), raw.to(device)).cpu()
    with dnsd.use_backend("reference"):
        expected = function(x, raw)
    assert found.isnan().any(2).any(1).tolist() == [True, False, True, False, False]
    assert_same([found[[0, 1, 3, 4]]], [expected[[0, 1, 3, 4]]])


@pytest.mark.parametrize("name", ["cpp", *(["triton"] if HAS_GPU else []), *HIP])
@pytest.mark.parametrize("model", ["dnsd_diag", "dnsd_full", "dnsd_ortho"])
def test_same_bits_on_every_run(name, model, threads):
    threads(3)
    device = device_for(name)
    net = dnsd.create_model(model, 5, 18, 3, 2, adj=True, odd=True, gate=True).to(device)
    nodes = 100 if name == "hip" and not HAS_GPU else 1500
    x, edge_index = (
        torch.randn(nodes, 5).to(device),
        torch.randint(nodes, (2, 6 * nodes)).to(device),
    )
    edge_index[:, ::3] = 0
    first, *others = (
        output_and_gradients(lambda x: net(x, edge_index), [x], name, net.parameters())
        for _ in range(3)
    )
    assert all(torch.equal(*pair) for other in others for pair in zip(first, other, strict=True))
