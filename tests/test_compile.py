"""torch.compile, torch.export and opcheck."""

from types import SimpleNamespace

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import dnsd
from dnsd._ops.simple import traced_simple

from .layers import inputs, make, step, with_edge_dim
from .support import assert_same, case, device_for, output_and_gradients


@pytest.fixture(autouse=True)
def _fresh_compiler():
    torch.compiler.reset()


@pytest.mark.parametrize("prebuilt", [False, True])
def test_fullgraph(layer, prebuilt):
    x, edge_index = inputs()
    graph = dnsd.Graph(edge_index, len(x)) if prebuilt else edge_index
    compiled = torch.compile(layer, fullgraph=True, backend="aot_eager")
    assert_same(step(compiled, x, graph), step(layer, x, graph))


@pytest.mark.parametrize("name", ["dnsd", "nsd"])
@pytest.mark.slow
def test_inductor_on_a_model(name):
    if name == "dnsd":
        model = dnsd.create_model("dnsd_diag", 12, 6, 3, 2, adj=True, odd=True, gate=True)
    else:
        model = dnsd.NSDModel(12, 3, 2, 3, num_layers=1)
    x, edge_index = inputs()
    assert_same(
        step(torch.compile(model, fullgraph=True), x, edge_index), step(model, x, edge_index)
    )


@pytest.mark.parametrize("prebuilt", [False, case(True, tier="full")])
def test_dynamic_sizes_compile_once(layer, prebuilt):
    compiled = torch.compile(layer, fullgraph=True, dynamic=True, backend="aot_eager")
    for position, (nodes, edges) in enumerate([(17, 40), (23, 75), (14, 19)]):
        x, edge_index = inputs(nodes, edges)
        graph = dnsd.Graph(edge_index, nodes) if prebuilt else edge_index
        with torch.compiler.set_stance("fail_on_recompile" if position else "default"):
            found = step(compiled, x, graph)
        assert_same(found, step(layer, x, edge_index))


def test_compiled_code_follows_the_choice_and_checks_indices():
    device_for("cpp")
    compiled = torch.compile(make("dnsd"), fullgraph=True, backend="aot_eager")
    x, edge_index = inputs()
    for backend in ("cpp", "reference", "cpp"):
        with dnsd.use_backend(backend) as ran:
            compiled(x, edge_index)
        assert ran == {backend}
    with pytest.raises(IndexError, match="but with 11 nodes"):
        compiled(x, edge_index + 5)


def test_fullgraph_with_a_map_function_in_chunks(monkeypatch):
    monkeypatch.setattr("dnsd._backends.streamed.CHUNK_NUMBERS", {"cpu": 200})
    (x, edge_index), module = inputs(), torch.nn.Linear(12, 6)

    def layer(x, edge_index):
        a = module(x).chunk(2, dim=1)
        return dnsd.ops.aggregate(x.view(11, 3, 4), edge_index, a, a[::-1], maps=torch.sin)

    compiled = torch.compile(layer, fullgraph=True, backend="aot_eager")
    found, expected = (
        output_and_gradients(lambda x, run=run: run(x, edge_index), [x], None, module.parameters())
        for run in (compiled, layer)
    )
    assert_same(found, expected)


def test_export(layer):
    nodes, edges = torch.export.Dim.DYNAMIC, torch.export.Dim.DYNAMIC
    program = torch.export.export(layer, inputs(), dynamic_shapes=({0: nodes}, {1: edges}))
    x, edge_index = inputs(20, 55)
    assert_same(step(program.module(), x, edge_index)[:2], step(layer, x, edge_index)[:2])


@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning", "ignore:.*torch.jit.* is deprecated")
@pytest.mark.parametrize("backend", ["auto", "reference"])
def test_a_trace_serves_other_graphs(layer, backend, tmp_path):
    """It is made on a symmetric graph, where the clamp cannot bind."""
    x, edges = inputs()
    with dnsd.use_backend(backend):
        traced = torch.jit.trace(layer, (x, torch.cat([edges, edges.flip(0)], dim=1)))
    traced.save(tmp_path / "traced.pt")
    x, edges = inputs(20, 55)
    edges[0, :40] = 3
    for module in (traced, torch.jit.load(tmp_path / "traced.pt")):
        assert_same(step(module, x, edges), step(layer, x, edges))


@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning", "ignore:.*torch.jit.* is deprecated")
@pytest.mark.parametrize("name", ["dnsd_diag", "nsd_full", "gat", "mpnn", "sheaf_general"])
def test_a_trace_of_a_model(name):
    model, (x, edges), other = dnsd.create_model(name, 12, 6, 3).eval(), inputs(), inputs(20, 55)
    assert_same([torch.jit.trace(model, (x, edges))(*other)], [model(*other)])
    graph = dnsd.Graph(edges, len(x))
    fixed = torch.jit.trace(lambda x: model.requires_grad_(False)(x, graph), x)
    assert_same([fixed(x.sin())], [model(x.sin(), graph)])


def test_scripting_points_to_export(layer):
    with pytest.raises(RuntimeError, match=r"use torch\.export"):
        torch.jit.script(layer)


@pytest.mark.parametrize("name", ["dnsd", "nsd general"])
def test_a_compiled_backward_pass_of_an_eager_forward_pass(name):
    layer, (x, edge_index) = make(name), inputs()
    expected, loss = step(layer, x, edge_index), layer(x.requires_grad_(), edge_index).sin().sum()
    with torch._dynamo.config.patch(compiled_autograd=True):
        torch.compile(lambda: loss.backward(), backend="eager")()
    assert_same([x.grad, *(parameter.grad for parameter in layer.parameters())], expected[1:])


def test_fullgraph_on_the_reference(layer):
    x, edge_index = inputs()
    compiled = torch.compile(layer, fullgraph=True, backend="eager")
    with dnsd.use_backend("reference"):
        assert_same(step(compiled, x, edge_index), step(layer, x, edge_index))


class Recorder(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls = {}

    def __torch_dispatch__(self, op, types, arguments=(), keywords=None):
        if op.namespace == "dnsd":
            self.calls[op, tuple(value is None or value is False for value in arguments)] = (
                arguments
            )
        return op(*arguments, **(keywords or {}))


def every_stage_op(x, edge_index):
    state, (p, q) = x.view(11, 3, 4), x[:, :6].chunk(2, dim=1)
    weight = dnsd.ops.edge_softmax(edge_index, (p, q), x[edge_index[0], :3])
    stages = {
        "edge_type": edge_index[0] % 4,
        "edge_linear": (state[0], state[1]),
        "hidden": (p[:3], q[3]),
        "edge_function": dnsd.ops.Threshold(x[0, 0].square()),
        "stalk_weight": weight,
    }
    state = dnsd.ops.aggregate(state, edge_index, (p, q), (q, p), **stages) + state
    state = dnsd.ops.inverse_root(state @ state.mT, add_identity=False, floor=0.5) @ state
    state = dnsd.ops.apply_node_maps(state, p, maps="householder", scale=q[:, 0])
    for features in ({}, {"edge_attr": weight, "edge_linear": p[:3]}):
        state = dnsd.ops.SheafLaplacian(edge_index, (p, q), 3, **features).polynomial(
            state, x[0, :3]
        )
    step = p[:3], state[0].T @ state[1] / 100, x[0, :3]  # W1, W2 and alpha
    for features in ({}, {"edge_attr": weight, "edge_linear": p[:3]}):
        state = dnsd.ops.nsd_layer(state, edge_index, p, x[:3, :6], *step, tanh=False, **features)
    state = state * dnsd.ops.edge_distance(x, edge_index, x[0]).mean().tanh()
    maps = dnsd.ops.stalk_products(*x.view(11, 3, 4)[edge_index])
    return dnsd.ops.held_nsd_layer(state, edge_index, maps, *step)


def test_the_stages_compile_whole():
    x, edge_index = inputs()
    compiled = torch.compile(every_stage_op, fullgraph=True, backend="aot_eager")
    outputs = [run(x.requires_grad_(), edge_index) for run in (compiled, every_stage_op)]
    found, expected = ([out, *torch.autograd.grad(out.sum(), x)] for out in outputs)
    assert_same(found, expected)


def test_opcheck_on_every_op(monkeypatch):
    device_for("cpp")
    x, edge_index = inputs()
    with Recorder() as recorder:
        for name in ("dnsd", "dnsd streamed", "nsd general"):
            step(make(name), x, edge_index, torch.rand(40))
        step(make("dnsd full"), x, edge_index)
        attr = torch.randn(40, 2, requires_grad=True)
        for name in ("dnsd", "dnsd streamed", "nsd general"):
            step(with_edge_dim(name, 2), x, edge_index, attr)
        step(with_edge_dim("dnsd", 2), x, edge_index, attr.detach())
        types = torch.randint(3, (40,))
        for more, features in ({}, {}), ({"edge_dim": 2}, {"edge_attr": attr}):
            typed = dnsd.DNSDConv(12, num_stalks=3, num_edge_types=3, **more)
            typed(x, edge_index, edge_type=types, **features).sum().backward()
        every_stage_op(x.detach().requires_grad_(), edge_index).sum().backward()
        # The layers then take a GPU's routes, whose ops still run in C++.
        too_wide = {"hip": SimpleNamespace(nsd_fits=lambda *sizes: False)}
        for route in ("dnsd_layer", "nsd_layer"):
            on_a_gpu = SimpleNamespace(resolve=lambda x: "hip", BACKENDS=too_wide)
            monkeypatch.setattr(f"dnsd._ops.{route}.choice", on_a_gpu)
        for name in ("dnsd", "nsd general"):
            step(make(name), x, edge_index, torch.rand(40))
            step(with_edge_dim(name, 2), x, edge_index, attr)
        step(make("dnsd full"), x, edge_index)
        dnsd.ops.aggregate(
            x.view(11, 3, 4).requires_grad_(), edge_index, maps="identity"
        ).sum().backward()
        dnsd.ops.bipartite_graph(edge_index, (x, x))
        traced_simple(dnsd.Graph(torch.tensor([[0, 1], [1, 0]]), 2)._incidence("target_to_source"))
        torch.ops.dnsd.group_like(edge_index, torch.zeros(11, dtype=torch.int64))

    registered = {
        name for name in torch._C._dispatch_get_all_op_names() if name.startswith("dnsd::")
    }
    assert {op.name() for op, _ in recorder.calls} == registered
    for (op, _), arguments in recorder.calls.items():
        forward = not op.name().endswith("_backward")
        fresh = [
            value.detach().clone().requires_grad_(forward and value.is_floating_point())
            if isinstance(value, torch.Tensor)
            else value
            for value in arguments
        ]
        named = {p.name: value for p, value in zip(op._schema.arguments, fresh, strict=True)}
        constants = ["keep", "recurrence"] + ["scale"] * ("node_maps" not in op.name())
        for name in constants + ["edge_attr"] * (not named.get("learns_attr")):
            if named.get(name) is not None:
                named[name].requires_grad_(False)
        torch.library.opcheck(op, tuple(fresh))
