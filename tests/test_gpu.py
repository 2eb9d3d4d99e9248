"""What only a real GPU can show."""

import pytest
import torch

import dnsd

from .support import HAS_GPU, assert_same, device_for, output_and_gradients, python, randomise

pytestmark = pytest.mark.skipif(not HAS_GPU, reason="needs a GPU")


@pytest.fixture(params=["triton", "hip"])
def backend(request):
    device_for(request.param)
    with dnsd.use_backend(request.param):
        yield request.param


def model_and_graph(name="dnsd_diag", nodes=700):
    if name == "nsd":
        model = dnsd.NSDModel(5, 3, add_lp=True, add_self_loops=True)
    else:
        model = dnsd.create_model(name, 5, 18, 3, 2, adj=True, odd=True, gate=True)
    edges = torch.randint(nodes, (2, 4 * nodes), device="cuda")
    graph = dnsd.Graph(torch.cat([edges, edges.flip(0)], dim=1), nodes)
    return randomise(model, 0.1).cuda(), torch.randn(nodes, 5, device="cuda"), graph


def step(model, x, graph):
    out = model(x, graph)
    return [out.detach(), *torch.autograd.grad(out.square().sum(), list(model.parameters()))]


@pytest.mark.parametrize("name", ["dnsd_diag", "dnsd_full", "nsd"])
def test_a_step_is_captured_in_a_graph(name, backend):
    model, x, graph = model_and_graph(name)
    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        step(model, x, graph)
    torch.cuda.current_stream().wait_stream(side)
    captured = torch.cuda.CUDAGraph()
    with torch.cuda.graph(captured):
        found = step(model, x, graph)
    x.normal_()
    captured.replay()
    assert_same(found, step(model, x, graph), 1e-6)


def test_a_new_graph_size_compiles_nothing(monkeypatch):
    import triton

    model, x, graph = model_and_graph()
    step(model, x, graph)
    compiled = []
    monkeypatch.setattr(
        triton.knobs.runtime, "jit_cache_hook", lambda **call: compiled.append(call)
    )
    for nodes in (1, 16, 333, 4096):
        step(model, *model_and_graph(nodes=nodes)[1:])
    assert not compiled
    dnsd.DNSDConv(77, num_stalks=7).cuda()(torch.zeros(700, 77, device="cuda"), graph)
    assert compiled


def test_graph_is_the_same_on_both_devices():
    edge_index = torch.randint(50, (2, 400))
    built, moved = dnsd.Graph(edge_index.cuda(), 50), dnsd.Graph(edge_index, 50).to("cuda")
    assert all(map(torch.equal, sum(built._rows, ()), sum(moved._rows, ())))
    assert torch.equal(built.edge_index.cpu(), edge_index)


def test_mixed_devices_are_named():
    model, x, graph = model_and_graph()
    with pytest.raises(ValueError, match="edge_index is on cpu but x is on cuda:0"):
        model(x, graph.to("cpu"))
    with dnsd.use_backend("cpp"), pytest.raises(RuntimeError, match="runs on the CPU, not on cuda"):
        model(x, graph)


@pytest.mark.parametrize("name", ["dnsd_diag", "nsd"])
def test_compile_and_autocast(name, backend):
    model, x, graph = model_and_graph(name)
    expected = step(model, x, graph)
    assert_same(step(torch.compile(model, fullgraph=True), x, graph.edge_index), expected)
    with torch.autocast("cuda", torch.float16):
        assert_same(step(model, x, graph), expected, 3e-2)


def test_export_as_the_first_use():
    code = """
import torch, dnsd
conv, inputs = dnsd.DNSDConv(6, num_stalks=3).cuda(), (torch.ones(2, 6), torch.tensor([[0], [1]]))
inputs = tuple(tensor.cuda() for tensor in inputs)
with dnsd.use_backend() as ran:
    torch.export.export(conv, inputs).module()(*inputs)
print(ran)
"""
    result = python("-c", code)
    assert result.stdout == "{'triton'}\n", result.stderr


def test_offsets_past_32_bits(backend):
    nodes = 2**31 // 512 + 1000
    if torch.cuda.mem_get_info()[0] < 40 * 2**30:
        pytest.skip("needs 40 GiB of free GPU memory")
    layer = randomise(dnsd.DNSDConv(512, num_stalks=16), 0.02).cuda().half()
    edges, tail = torch.randint(9, (2, 30), device="cuda"), torch.randn(9, 512).cuda().half()
    x = torch.zeros(nodes, 512, dtype=torch.float16, device="cuda")
    x[-9:] = tail
    found = output_and_gradients(lambda x: layer(x, edges + nodes - 9)[-9:], [x], backend)
    expected = output_and_gradients(lambda x: layer(x, edges), [tail], backend)
    assert_same([part[-9:] for part in found], expected, 1e-2)
