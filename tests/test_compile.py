"""torch.compile, torch.export and opcheck."""

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import dnsd

from .layers import inputs, make, step
from .support import assert_same, device_for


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
def test_inductor_on_a_model(name):
    if name == "dnsd":
        model = dnsd.create_model("dnsd_diag", 12, 6, 3, 2, adj=True, odd=True, gate=True)
    else:
        model = dnsd.NSDModel(12, 3, 2, 3, num_layers=1)
    x, edge_index = inputs()
    assert_same(
        step(torch.compile(model, fullgraph=True), x, edge_index), step(model, x, edge_index)
    )


@pytest.mark.parametrize("prebuilt", [False, True])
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


def test_export(layer):
    nodes, edges = torch.export.Dim.DYNAMIC, torch.export.Dim.DYNAMIC
    program = torch.export.export(layer, inputs(), dynamic_shapes=({0: nodes}, {1: edges}))
    x, edge_index = inputs(20, 55)
    assert_same(step(program.module(), x, edge_index)[:2], step(layer, x, edge_index)[:2])


class Recorder(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls = {}

    def __torch_dispatch__(self, op, types, arguments=(), keywords=None):
        if op.namespace == "dnsd":
            self.calls[op, tuple(value is None for value in arguments)] = arguments
        return op(*arguments, **(keywords or {}))


def test_opcheck_on_every_op():
    device_for("cpp")
    x, edge_index = inputs()
    with Recorder() as recorder:
        for name in ("dnsd", "dnsd streamed", "nsd general"):
            step(make(name), x, edge_index, torch.rand(40))
        step(make("dnsd full"), x, edge_index)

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
        for parameter, value in zip(op._schema.arguments, fresh, strict=True):
            if value is not None and parameter.name in ("scale", "keep"):
                value.requires_grad_(False)
        torch.library.opcheck(op, tuple(fresh))
