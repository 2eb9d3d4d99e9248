"""Seeded property tests that hold each stage of a message, and the ops around it, to the float64
reference. test_stages.py holds that reference to the formulas."""

import copy
import random

import pytest
import torch
from torch import nn

import dnsd
from dnsd import ops
from dnsd._backends import triton_launch
from dnsd._backends.maps import FAMILIES, PUBLIC

from .support import HAS_GPU, ODD_GRAPHS, assert_same, device_for, odd_graph, output_and_gradients
from .test_kernels import SHAPES, away_from_singular, backend as _backend, slow_in_the_interpreter

backend = _backend  # the fixture
ACTIVATIONS = [nn.ReLU(), nn.LeakyReLU(0.2), nn.ELU(), nn.Tanh()]
# Near a zero row or pivot these magnify rounding, so they are checked in float64.
DELICATE = ("qr", "raw_householder", "row_householder", "matrix_exp")


class Draw(random.Random):
    """One random case: a graph, a shape, a type, and named inputs."""

    def __init__(self, seed, backend, family="diagonal", graph=None):
        super().__init__(seed)
        self.backend, self.family = backend, family
        is_interpreted = backend == "triton" and not HAS_GPU
        is_large = not is_interpreted and self.random() < 0.25
        self.nodes = self.randint(2, 200 if is_large else 6)
        edges = self.randint(1, 2500 if is_large else 20)
        self.edge_index = torch.randint(self.nodes, (2, edges))
        if graph:
            hub = triton_launch.SEGMENT * 2 + 9 if is_interpreted else 2500
            self.edge_index, self.nodes = odd_graph(graph, hub)
        self.edges = self.edge_index.shape[1]
        self.d, self.f = self.choice([(2, 3), (3, 2)] if is_interpreted else SHAPES)
        is_double = family in DELICATE or self.chance(0.4)
        self.dtype = torch.float64 if is_double else torch.float32
        self.inputs, self.options, self.modules = {}, {}, {}

    def __new__(cls, *arguments, **options):
        return super().__new__(cls)

    def chance(self, chance):
        return self.random() < chance

    def add(self, name, *shape, spread=1.0, mean=0.0):
        self.inputs[name] = mean + spread * torch.randn(shape)

    def maps(self, pairs, rows=None, hidden=None, gated=None):
        """Adds those pairs (P, Q), and at random the other stages that make maps."""
        family = FAMILIES[self.family]
        gated = family.orthogonal and self.chance(0.4) if gated is None else gated
        maps = ops.Maps(self.family, self.choice([0.3, 10.0]), gated)
        width = table = maps.width(self.d) * (2 if self.family == "low_rank" else 1) + gated
        self.options |= {"maps": maps, "tanh": self.chance(0.5)}
        spread, offset = 0.5 / self.d**0.5, 0
        if self.family in DELICATE:
            offset = away_from_singular(self.d, width)
        if self.chance(0.5) if hidden is None else hidden:
            table = self.choice([1, 5, 16])
            self.add("G", width, table, spread=spread / table**0.5)
            self.add("bias", width, spread=spread, mean=2 * offset)
            spread, offset = 1, 0
        for pair in pairs:
            for side, count in zip("PQ", rows or [self.nodes] * 2, strict=True):
                self.add(side + pair, count, table, spread=spread, mean=offset)
        kind, columns = self.choice(["none", "attr", "type"]), self.choice([1, 3, 11])
        if kind == "attr":
            self.add("edge_attr", self.edges, columns, spread=columns**-0.5)
        if kind == "type":
            self.options["edge_type"] = torch.randint(columns, (self.edges,))
        for pair in pairs if kind != "none" else "":
            self.add("U" + pair, table, columns, spread=spread / 2)
        if self.chance(0.4):
            self.inputs["edge_weight"] = torch.rand(self.edges) + 0.2

    def function(self, kind):
        channels = self.d * self.f
        if kind in ("threshold", "wave"):
            shape = (self.edges,) if self.chance(0.5) else ()
            self.inputs["tau"] = (torch.rand(shape) + 0.1) * self.d / 6
            self.wave = kind == "wave"
            self.dtype = (
                torch.float64 if self.edges > 100 else self.dtype
            )  # a tie would flip a gate
        elif kind != "none":
            count = 0 if kind == "activation" else self.randint(1, 3)
            widths = [channels, *[self.choice([3, channels])] * (count - 1), channels]
            activation, parts = self.choice(ACTIVATIONS), []
            for k in range(count):
                parts += [nn.Linear(*widths[k : k + 2], bias=self.chance(0.5)), activation]
            network = nn.Sequential(*parts[: self.choice([None, -1])]) if count else activation
            self.modules["edge_function"] = network
            # In float32 some entry of many would fall on the other side of a kink.
            self.dtype = torch.float64 if self.edges > 100 else self.dtype

    def keywords(self, given):
        """The options of an op, from the inputs by name."""
        device = next(iter(given.values())).device
        named = {n: v.to(device) if torch.is_tensor(v) else v for n, v in self.options.items()}
        named |= {n: given[n] for n in ("edge_attr", "edge_weight", "stalk_weight") if n in given}
        if "G" in given:
            named["hidden"] = given["G"], given["bias"]
        if "Ua" in given:
            named["edge_linear"] = (given["Ua"], given["Ub"]) if "Ub" in given else given["Ua"]
        if "tau" in given:
            named["edge_function"] = ops.Threshold(given["tau"], self.wave)
        return named

    def check(self, op, floor=0, tolerance=None):
        """op(edge_index, inputs by name, keywords) on the back end against the reference."""

        def run(backend, device, dtype):
            modules = {n: copy.deepcopy(m).to(device, dtype) for n, m in self.modules.items()}

            def function(*values):
                given = dict(zip(self.inputs, values, strict=True))
                return op(self.edge_index.to(device), given, self.keywords(given) | modules)

            inputs = [x.to(self.dtype).to(device, dtype) for x in self.inputs.values()]
            weights = [p for module in modules.values() for p in module.parameters()]
            return output_and_gradients(function, inputs, backend, weights)

        found = run(self.backend, device_for(self.backend), self.dtype)
        assert {x.dtype for x in found} == {self.dtype}
        assert_same(found, run("reference", "cpu", torch.float64), tolerance, floor)

    def cancels(self):
        """Where a map meets only itself, or is ±1, its gradient may cancel."""
        only_loops = torch.equal(*self.edge_index)
        return FAMILIES[self.family].orthogonal or self.d == 1 or only_loops


@pytest.fixture
def draws(backend, request, threads):
    """Yields cases for a test: `count` on the C++, and fewer where each takes long."""

    def each(count, *family, **options):
        if backend != "cpp" and not HAS_GPU:
            count = 2 if request.config.getoption("--full") else 1
        for turn in range(count):
            draw = Draw(f"{request.node.name} {turn}", backend, *family, **options)
            threads(draw.choice([1, 1, 3, 30]))
            yield draw

    return each


@pytest.fixture
def family(request, backend):
    name, usual = request.param
    if backend != "cpp" and not (usual or HAS_GPU or request.config.getoption("--full")):
        pytest.skip("is slow without a GPU; --full runs it")
    return name


def over_families(*usual):
    cases = [pytest.param((name, name in usual), id=name) for name in PUBLIC]
    return pytest.mark.parametrize("family", cases, indirect=True)


def aggregate(edge_index, given, keywords):
    pairs = (given["Pa"], given["Qa"]), (given["Pb"], given["Qb"])
    return ops.aggregate(given["x"], edge_index, *pairs, **keywords)


def with_state(draw, rows=None):
    draw.add("x", draw.nodes if rows is None else rows, draw.d, draw.f)
    return draw


@over_families("diagonal", "cayley")
def test_a_hidden_layer(draws, family):
    for draw in draws(5, family):
        with_state(draw).maps("ab", hidden=True)
        draw.options["laplacian"] = draw.chance(0.4)
        draw.check(aggregate, draw.cancels())


@over_families("low_rank")
def test_no_tanh_and_types(draws, family):
    for draw in draws(3, family):
        with_state(draw).maps("ab", hidden=False)
        draw.options |= {"tanh": "edge_type" in draw.options, "laplacian": draw.chance(0.4)}
        draw.check(aggregate, draw.cancels())


@pytest.mark.parametrize("kind", ["none", "activation", "network", "threshold", "wave"])
def test_a_function_on_the_edges(draws, kind):
    for draw in draws(16):
        draw.family = draw.choice(["diagonal", "diagonal", "full", "householder", "identity"])
        with_state(draw).maps("ab")
        draw.function(kind)
        draw.options["laplacian"] = draw.chance(0.6)
        if kind == "none" or draw.chance(0.3):
            draw.add("stalk_weight", draw.edges, draw.d)
        far_from_every_gate = 1e-3 * ("tau" in draw.inputs)  # its gradient may then underflow
        draw.check(aggregate, draw.cancels() or far_from_every_gate)


@over_families("full")
def test_the_degree(draws, family):
    for draw in draws(3, family):
        draw.maps("a", hidden=True)
        if draw.chance(0.4) or family == "identity":
            draw.add("stalk_weight", draw.edges, draw.d)

        def degree(edge_index, given, keywords, d=draw.d):
            return ops.degree(edge_index, (given["Pa"], given["Qa"]), d, **keywords)

        draw.check(degree, draw.cancels())


@pytest.mark.parametrize("transpose", [False, True])
@over_families("full")
def test_a_map_on_one_end(draws, family, transpose):
    for draw in draws(2, family):
        rows = draw.nodes, draw.randint(1, draw.nodes + 3)
        draw.edge_index[1] = torch.randint(rows[1], (draw.edges,))
        with_state(draw, rows[transpose]).maps("a", rows, gated=False)

        def one_end(edge_index, given, keywords):
            pair = given["Pa"], given["Qa"]
            return ops.aggregate_one_end(
                given["x"], edge_index, pair, transpose=transpose, **keywords
            )

        draw.check(one_end, draw.d == 1)


@pytest.mark.parametrize("graph", ODD_GRAPHS)
@pytest.mark.parametrize("kind", ["none", "network"])
def test_stages_on_odd_graphs(draws, graph, kind, backend, request):
    if backend != "cpp" and not HAS_GPU and graph in ("loops", "repeats", "isolated"):
        pytest.skip("the random graphs have these too")
    slow_in_the_interpreter(backend, request, graph == "hub")
    for draw in draws(2, "diagonal" if kind == "network" else "full", graph=graph):
        with_state(draw).maps("ab", hidden=True)
        draw.function(kind)
        draw.options["laplacian"] = True
        draw.check(aggregate, 1)


def laplacian_of(edge_index, given, keywords, d):
    own = {name: given[name] for name in ("degree", "root") if name in given}
    return ops.SheafLaplacian(edge_index, (given["Pa"], given["Qa"]), d, **own, **keywords)


@pytest.mark.parametrize("form", ["plain", "gated", "clamp", "function"])
def test_a_laplacian_with_stages(draws, form):
    for draw in draws(5, {"gated": "cayley", "clamp": "full"}.get(form, "diagonal")):
        with_state(draw).maps("a", gated=form == "gated")
        draw.options["tanh"] = False
        if form == "function":
            draw.function("network")
        if form == "clamp":  # it binds where the sender's own maps are small
            draw.options["clamp"], draw.dtype = True, torch.float64
            draw.inputs["edge_weight"] = 30 * torch.rand(draw.edges) ** 4
        draw.check(lambda *given, d=draw.d: laplacian_of(*given, d)(given[1]["x"]), 1)


@over_families("diagonal", "householder")
def test_node_maps(draws, family):
    for draw in draws(4, family):
        width = ops.Maps(family).width(draw.d)
        offset = 2 * away_from_singular(draw.d, width) if family in DELICATE else 0
        with_state(draw).add("raw", draw.nodes, width, spread=draw.d**-0.5, mean=offset)
        if draw.chance(0.5):
            draw.add("scale", draw.nodes)
        options = {"maps": family, "tanh": draw.chance(0.5), "transpose": draw.chance(0.5)}
        draw.check(lambda _, given, __, o=options: ops.apply_node_maps(**given, **o), draw.d == 1)


@pytest.mark.parametrize("graph", [None, "no nodes", "no edges", "hub"])
def test_softmax(draws, graph):
    for draw in draws(3 if graph else 12, graph=graph):
        heads, size = draw.choice([(), (1,), (3,), (8,)]), draw.choice([1, 30])
        draw.add("s", draw.nodes, *heads, spread=size)
        draw.add("t", draw.nodes, *heads, spread=size)
        if draw.chance(0.5):
            draw.add("edge", draw.edges, *heads)
        slope = draw.choice([0.0, 0.2, 1.0])

        def softmax(edge_index, given, _, slope=slope):
            scores = given["s"], given["t"]
            return ops.edge_softmax(edge_index, scores, given.get("edge"), negative_slope=slope)

        draw.check(softmax, 1)


@pytest.mark.parametrize("floor", [None, 1e-8, 0.5])
def test_the_root_without_the_identity(draws, floor):
    for draw in draws(8):
        d, rank = draw.d, draw.d if floor == 1e-8 else draw.randint(1, draw.d)
        bases = torch.linalg.qr(torch.randn(draw.nodes, d, d)).Q[:, :, :rank]
        lengths = torch.randint(1, 4, (draw.nodes, 1, rank)) * 0.6  # so that eigenvalues tie
        draw.inputs["factor"] = bases * lengths * (torch.arange(draw.nodes) > 0)[:, None, None]

        def root(_, given, __):
            factor = given["factor"]
            return ops.inverse_root(factor @ factor.mT, add_identity=False, floor=floor)

        draw.check(root)


@pytest.mark.parametrize("learns", [True, False])
@over_families("diagonal", "full")
def test_a_polynomial(draws, family, learns):
    for draw in draws(3 if learns else 1, family):
        signs, steps = draw.choice([(), (), (1.0,), (-1.0, 1.0)]), draw.randint(1, 4)
        draw.maps("a", hidden=False)
        if draw.options.pop("edge_type", None) is not None or not learns:
            draw.inputs = {n: x for n, x in draw.inputs.items() if n not in ("Ua", "edge_attr")}
        draw.options |= {"tanh": True, "fixed_stalks": signs}
        for name in draw.choice([(), (), ("root",), ("degree",), ("degree", "root")]):
            draw.inputs[name] = torch.rand(draw.nodes, *draw.choice([(), (draw.d + len(signs),)]))
        draw.add("coefficients", steps + 1)
        draw.add("x", draw.nodes, draw.d + len(signs), draw.f)
        recurrence = draw.choice([None, torch.randn(steps, 3)])

        def polynomial(edge_index, given, keywords, draw=draw, recurrence=recurrence):
            if not learns:
                given = {n: x if n == "x" else x.detach() for n, x in given.items()}
                keywords = draw.keywords(given)
            laplacian = laplacian_of(edge_index, given, keywords, draw.d)
            steps = None if recurrence is None else recurrence.to(given["x"])
            return laplacian.polynomial(given["x"], given["coefficients"], steps)

        draw.check(polynomial, draw.cancels())


@pytest.mark.parametrize("graph", ["no nodes", "no edges", "hub"])
def test_a_polynomial_on_odd_graphs(draws, graph, backend):
    if graph == "hub" and backend == "triton" and not HAS_GPU:
        pytest.skip("takes minutes in the interpreter, and its walks are the aggregate's")
    for draw in draws(1, "cayley", graph=graph):
        for name in ("Pa", "Qa"):
            draw.add(name, draw.nodes, ops.Maps("cayley").width(draw.d))
        with_state(draw).add("coefficients", 3)

        def polynomial(edge_index, given, _, d=draw.d):
            laplacian = laplacian_of(edge_index, given, {"maps": "cayley"}, d)
            return laplacian.polynomial(given["x"], given["coefficients"])

        draw.check(polynomial, 1)


@pytest.mark.parametrize("f", [1, 6, 8, 12, 16, 20, 24, 27, 32])
def test_diagonal_maps_on_a_sparse_graph(draws, f, backend):
    """The C++ has a kernel for each of these shapes, and for maps that are small or are not."""
    if backend != "cpp":
        pytest.skip("the other back ends have one kernel for all graphs")
    for d, draw in enumerate(draws(9), start=1):
        draw.d, draw.f, draw.dtype = d, f, torch.float32
        draw.edge_index = draw.edge_index[:, : 8 * draw.nodes]
        spread = draw.choice([0.1, 1])
        for name in ("Pa", "Qa", "Pb", "Qb"):
            draw.add(name, draw.nodes, d, spread=spread)
        if draw.chance(0.5):
            draw.add("edge_weight", draw.edge_index.shape[1])
        with_state(draw).check(aggregate)


@pytest.mark.parametrize("kind", ["network", "wave"])
def test_the_same_bits_on_every_run(draws, kind, threads):
    for draw in draws(2, "full", graph="hub" if HAS_GPU else None):
        with_state(draw).maps("ab", hidden=True)
        draw.function(kind)
        device = device_for(draw.backend)
        given = {name: x.to(device).requires_grad_() for name, x in draw.inputs.items()}
        keywords = draw.keywords(given) | {n: m.to(device) for n, m in draw.modules.items()}

        def both_passes(given=given, keywords=keywords, draw=draw, device=device):
            with dnsd.use_backend(draw.backend):
                out = aggregate(draw.edge_index.to(device), given, keywords)
            return out, *torch.autograd.grad(out, list(given.values()), out)

        assert all(map(torch.equal, both_passes(), both_passes()))
