"""The layers behave like PyG's own."""

import pytest
import torch
from torch_geometric import EdgeIndex
from torch_geometric.data import Data
from torch_geometric.explain import Explainer, GNNExplainer
from torch_geometric.explain.algorithm.utils import clear_masks, set_masks
from torch_geometric.loader import DataLoader
from torch_geometric.nn import Sequential
from torch_geometric.utils import k_hop_subgraph

import dnsd

from .layers import inputs, make, reference_step, step
from .support import assert_same, python


def test_batches(layer):
    graphs = [inputs(nodes, 3 * nodes) for nodes in (4, 9, 1)]
    (batch,) = DataLoader([Data(*graph) for graph in graphs], batch_size=3)
    assert_same([layer(batch.x, batch.edge_index)], [torch.cat([layer(*one) for one in graphs])])


def test_sequential(layer):
    x, edge_index = inputs()
    model = Sequential("x, edge_index", [(layer, "x, edge_index -> x"), torch.nn.ReLU()])
    assert torch.equal(model(x, edge_index), layer(x, edge_index).relu())


def test_edge_index_class(layer):
    x, edge_index = inputs()
    assert torch.equal(layer(x, EdgeIndex(edge_index)), layer(x, edge_index))


@pytest.mark.filterwarnings("ignore:Sparse")
@pytest.mark.parametrize("layout", ["coo", "csr", "csc"])
def test_sparse_adjacency(layer, layout):
    x, edge_index = inputs()
    edge_index = edge_index.unique(dim=1)
    for weights in (torch.ones(edge_index.shape[1]), torch.rand(edge_index.shape[1])):
        adj_t = torch.sparse_coo_tensor(edge_index.flip(0), weights, (11, 11))
        adj_t = adj_t.to_sparse(layout=getattr(torch, f"sparse_{layout}"))
        assert_same(step(layer, x, adj_t), step(layer, x, edge_index, weights))
    with pytest.raises(ValueError, match="holds no weights"):
        dnsd.Graph(adj_t, 11)


def test_seed_nodes_get_gradient_from_sampled_neighbours(layer):
    x, _ = inputs()
    edge_index = torch.tensor([[1, 2, 0, 5], [0, 0, 3, 6]])
    nodes, sampled, seed, _ = k_hop_subgraph(0, 1, edge_index, relabel_nodes=True, directed=True)
    layer(x.requires_grad_()[nodes], sampled)[seed].sin().sum().backward()
    assert x.grad.abs().sum(1).nonzero().flatten().tolist() == [0, 1, 2]


def test_edge_weight_and_its_gradient(layer):
    layer, (x, edge_index) = layer.double(), inputs(5, 12)
    x, weights = x.double(), 6 * torch.rand(12, dtype=torch.float64) + 0.1
    assert_same(step(layer, x, edge_index, weights), reference_step(layer, x, edge_index, weights))
    assert torch.autograd.gradcheck(lambda w: layer(x, edge_index, w), [weights.requires_grad_()])


@pytest.mark.parametrize("name", ["nsd diagonal", "nsd general", "nsd orthogonal"])
def test_in_nsd_a_weight_of_two_is_a_repeated_edge(name):
    layer, (x, one_way) = make(name), inputs()
    edge_index = torch.cat([one_way, one_way.flip(0)], dim=1)
    assert_same([layer(x, edge_index, torch.full((80,), 2.0))], [layer(x, edge_index.repeat(1, 2))])


def test_an_edge_mask_acts_as_a_weight(layer):
    x, edge_index = inputs()
    plain, mask = layer(x, edge_index), torch.randn(40)
    set_masks(layer, mask, edge_index)
    masked = layer(x, edge_index)
    clear_masks(layer)
    assert torch.equal(masked, layer(x, edge_index, mask.sigmoid()))
    assert torch.equal(layer(x, edge_index), plain)


def test_gnn_explainer(layer):
    x, _ = inputs()
    edge_index = torch.tensor([[1, 2, 5], [0, 0, 6]])
    keys = list(layer.state_dict())
    config = {"mode": "multiclass_classification", "task_level": "node", "return_type": "raw"}
    explainer = Explainer(layer, GNNExplainer(3), "model", config, edge_mask_type="object")
    assert (explainer(x, edge_index, index=0).edge_mask > 0).tolist() == [True, True, False]
    assert list(layer.state_dict()) == keys


def test_the_example_runs():
    result = python("-m", "examples.pyg_model")
    assert result.returncode == 0, result.stderr
    assert float(result.stdout.split()[-1]) > 0.5  # chance is a third
