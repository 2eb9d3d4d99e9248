"""The public operators."""

import re

import pytest
import torch

import dnsd
from dnsd import ops
from dnsd._backends import streamed

from .support import ROOT, assert_same, odd_graph, output_and_gradients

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
    expected = output_and_gradients(by_hand, inputs, "auto")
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


def test_the_docs_example_of_a_map_function():
    (code,) = re.findall(r"```python\n(.*?)```", (ROOT / "docs" / "maps.md").read_text(), re.DOTALL)
    names = {}
    exec(code, names)
    assert names["builder"].weight.grad.abs().sum() > 0
