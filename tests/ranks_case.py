"""One rank of tests/test_ranks.py: python -m tests.ranks_case STORE RANK RANKS"""

import datetime
import gc
import sys
import weakref

import numpy as np
import pytest
import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch_geometric.data import Data

import dnsd
from dnsd import ops
from dnsd._data.feature_matrix import as_features
from dnsd._nn.plan import NamedPlan
from dnsd._ranks.group import Ranks
from dnsd._training.kernel_check import find_mismatch
from dnsd._training.recipe import Recipe
from dnsd._training.sharing import shared_tasks
from dnsd._training.source import open_source, read_options
from dnsd.distributed import GraphShare, sum_gradients

from .layers import CHANNELS, LAYERS, Flat
from .support import assert_same, odd_graph, randomise

NODES = 23


class OwnProducts(dnsd.GeneralNSDConv):
    def get_map_products(self, x_feat, edge_index):
        own, cross = super().get_map_products(x_feat, edge_index)
        return own, cross.tanh()


class OnTheOps(torch.nn.Module):
    """An outside author's layer."""

    def __init__(self):
        super().__init__()
        self.raw = torch.nn.Linear(CHANNELS, 8)

    def forward(self, h, edge_index, edge_weight):
        graph, weight = ops.weighted_graph(edge_index, h, edge_weight)
        x, a = h.unflatten(1, (4, 3)), self.raw(h).chunk(2, dim=1)
        x = ops.SheafLaplacian(graph, a, 4, edge_weight=weight)(x)
        x = x + ops.aggregate(x, graph, a, a[::-1], maps=torch.sin, edge_weight=weight)
        x = x + ops.aggregate(x, graph, maps="identity", laplacian=True, edge_weight=weight)
        attention = ops.edge_softmax(graph, a)
        stages = {"hidden": (self.raw.weight[:4, :4], None), "edge_function": torch.nn.Tanh()}
        x = x + ops.aggregate(x, graph, a, a[::-1], stalk_weight=attention, **stages)
        x = x + ops.aggregate_function(torch.mul, graph, x.cos(), x.sin(), chunk_size=7)
        x = ops.SheafLaplacian(graph, a, 4).polynomial(x, self.raw.bias[:3])
        x = x * ops.degree(graph, a, 4, edge_weight=weight).unsqueeze(2).tanh()
        return x.flatten(1) / (1 + ops.weighted_degree(graph, len(h), edge_weight=weight)[:, None])


def hooked(name, part):
    layer = LAYERS[name]()
    layer.get_submodule(part).register_forward_hook(lambda part, given, out: out.sin())
    return layer


def paper_model(name, **options):
    return lambda: dnsd.create_model(name, CHANNELS, 6, 3, 2, **options)


BACKWARDS = {
    "dnsd_diag": paper_model("dnsd_diag", adj=True, odd=True, gate=True),
    "dnsd_full": paper_model("dnsd_full", node_mlp=5, input_skip=True, share_layers=True),
    "nsd_ortho": paper_model("nsd_ortho"),
}
FORWARDS = {
    **LAYERS,
    "on the ops": OnTheOps,
    "hooked builder": lambda: hooked("dnsd", "source_builder"),
    "hooked generator": lambda: hooked("nsd general", "conv.map_generator"),
    "own products": lambda: Flat(OwnProducts(4, 3, 8)),
    **{
        variant.value: lambda variant=variant: dnsd.NSDModel(
            CHANNELS, 3, 3, 2, variant=variant, add_hp=True, add_self_loops=True, jknet=True
        )
        for variant in dnsd.NSDVariant
    },
}


def graphs(ranks):
    """Name, edges, owners, labelled nodes."""
    directed, every = torch.randint(NODES, (2, 90)), torch.ones(NODES, dtype=torch.bool)
    dealt = torch.arange(NODES) % ranks
    yield "directed", directed, None, every
    yield "undirected", torch.cat([directed, directed.flip(0)], dim=1), None, every
    yield "a rank has no labels", directed, dealt, dealt != 0
    yield "a rank has no edges", directed[:, (dealt[directed] != 1).all(0)], dealt, every
    yield "a rank has no nodes", directed, dealt.clamp(min=1), every
    yield "hub", odd_graph("hub", 40)[0], None, every


def step(model, x, y, labelled, whole, *graph):
    x = x.clone().requires_grad_()
    model.zero_grad()
    out = model(x, *graph)
    loss = F.cross_entropy(out[labelled], y[labelled], reduction="sum") / whole
    loss.backward()
    return loss.detach(), out.detach(), x.grad


def compare(model, flow, edges, owners, labelled, weighted):
    x, y = torch.randn(NODES, CHANNELS).double(), torch.randint(3, (NODES,))
    weights = 3 * torch.rand(edges.shape[1]).double() if weighted else None
    loss, out, grad = step(model, x, y, labelled, labelled.sum(), edges, weights)
    expected = [p.grad.clone() for p in model.parameters()]

    share = GraphShare(edges, NODES, flow=flow, owners=owners).to("cpu")
    mine = share.nodes
    if weighted:
        weights = weights[torch.isin(edges[int(flow == "source_to_target")], mine)]
    found = step(model, x[mine], y[mine], labelled[mine], labelled.sum(), share, weights)
    sum_gradients(model)
    dist.all_reduce(found[0])
    assert_same(found, [loss, out[mine], grad[mine]])
    cancels = isinstance(model, dnsd.NeuralSheafDiffusion)  # with orthogonal maps, Aᵀ A = I
    assert_same([p.grad for p in model.parameters()], expected, floor=cancels)


def check_what_is_sent(rank, ranks):
    """A path whose nodes are numbered at random: only its cuts' rows travel, once each way."""
    order = torch.randperm(600)
    path = torch.stack([order[:-1], order[1:]])
    share = GraphShare(torch.cat([path, path.flip(0)], dim=1), 600)
    assert abs(share.num_edges - 1198 / ranks) < 5
    x = torch.randn(share.num_nodes, CHANNELS, requires_grad=True)
    LAYERS["dnsd"]()(x, share).sum().backward()
    cuts = 1 if rank in (0, ranks - 1) else 2
    assert share._boundary.bytes_sent == 2 * cuts * CHANNELS * 4

    # By edges, not by nodes: the first tenth of the nodes has most of the edges.
    skewed = torch.stack([torch.randint(600, (9000,)), torch.randint(60, (9000,))])
    assert abs(GraphShare(skewed, 600).num_edges * ranks / 9000 - 1) < 0.2


def check_that_the_whole_is_let_go():
    ends = torch.stack([torch.arange(39), torch.arange(1, 40)])
    for sparse in (False, True):
        x = as_features([np.arange(120.0).reshape(40, 3)], keep_sparse=sparse)
        source = open_source(Data(x, ends.clone(), y=torch.arange(40) % 2), read_options())
        source.x = x
        plan, trials = NamedPlan("dnsd_diag", 6, 2, 1, {}), [(0, 0), (0, 1)]
        tasks = shared_tasks(
            source, Recipe(plan, task="classification"), trials, torch.device("cpu"), Ranks(), True
        )
        whole = [weakref.ref(part) for part in (x, source.edges.ends, source.y)]
        del source, x
        gc.collect()
        assert [part() for part in whole] == [None] * 3
        task = tasks(0, 1).data
        assert task.inputs.x.to_dense()[:, 0].tolist() == (3 * task.inputs.graph.nodes).tolist()
        assert (
            find_mismatch(NamedPlan("sheaf_diagonal", 6, 2, 1, {}).build(3, 2), task.inputs, "cpp")
            is None
        )


def check_mistakes(rank):
    edges = torch.tensor([[0, 1, 2], [1, 2, 3]])
    share = GraphShare(edges, 4)
    x, conv = torch.randn(share.num_nodes, CHANNELS), LAYERS["dnsd"]()
    with pytest.raises(ValueError, match="flow='target_to_source'"):
        BACKWARDS["dnsd_diag"]()(x, share)
    with pytest.raises(ValueError, match=f"has {share.num_nodes} nodes but x has 4 rows"):
        conv(torch.randn(4, CHANNELS), share)
    for whole in (conv.restriction_maps, dnsd.ops.dirichlet_energy, dnsd.MPNN(CHANNELS, 4, 2)):
        with pytest.raises(TypeError, match="needs the whole graph"):
            whole(x, share)
    with pytest.raises(ValueError, match="not all given the same graph"):
        GraphShare(edges.flip(1) if rank else edges, 4)
    with pytest.raises(ValueError, match="owners must hold a rank"):
        GraphShare(edges, 4, owners=torch.full((4,), 7))
    with pytest.raises(IndexError):
        GraphShare(edges, 3)
    with pytest.raises(RuntimeError, match="no second derivative across ranks"):
        torch.autograd.grad(conv(x.requires_grad_(), share).sum(), x, create_graph=True)


def main(store, rank, ranks):
    patience = datetime.timedelta(seconds=60)
    dist.init_process_group("gloo", f"file://{store}", patience, ranks, rank)
    torch.set_num_threads(1)
    torch.manual_seed(0)
    count = 0
    for flow, models in (("target_to_source", BACKWARDS), ("source_to_target", FORWARDS)):
        for name, build in models.items():
            model = randomise(build(), 0.3).double()
            for position, (kind, *graph) in enumerate(graphs(ranks)):
                print(name, kind, flush=True)
                compare(model, flow, *graph, weighted=position == 2)
                if position == 0:
                    with dnsd.use_backend("reference"):
                        compare(model, flow, *graph, weighted=True)
                count += 1
    check_what_is_sent(rank, ranks)
    check_that_the_whole_is_let_go()
    check_mistakes(rank)
    dist.destroy_process_group()
    print(f"{count} cases agree")


if __name__ == "__main__":
    main(sys.argv[1], *map(int, sys.argv[2:]))
