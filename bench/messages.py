"""What two-layer models with richer messages cost in two-layer GCNs, and a user's own message."""

import functools
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch_geometric.nn import MessagePassing

import dnsd
from dnsd import ops

from .baselines import TightGCN
from .checks import Contender, Contenders, agreeing, both_passes, finite, on_the_reference
from .graphs import BenchGraph

FEATURES, CLASSES, HIDDEN = 7, 2, 16
SHAPES = ((4, 16), (3, 20), (5, 12))


class StagedLayer(nn.Module):
    """NSD's layer X - ELU(L W1 X W2), from the public ops, with a hidden layer or a threshold."""

    def __init__(self, d: int, f: int, maps: str, hidden: bool) -> None:
        super().__init__()
        width = ops.Maps(maps).width(d)
        self.maps = maps
        self.ends = nn.Linear(d * f, 2 * (HIDDEN if hidden else width))
        self.hidden = nn.Linear(HIDDEN, width) if hidden else None
        self.tau = None if hidden else nn.Parameter(torch.tensor(0.01))
        self.w1, self.w2 = nn.Parameter(torch.eye(d)), nn.Parameter(torch.eye(f))

    def forward(self, x: Tensor, graph: ops.Graph) -> Tensor:
        laplacian = ops.SheafLaplacian(
            graph,
            self.ends(x.flatten(1)).chunk(2, dim=1),
            x.shape[1],
            maps=self.maps,
            hidden=self.hidden,
            edge_function=None if self.tau is None else ops.Threshold(self.tau),
        )
        w1 = self.w1.flatten().expand(len(x), -1)
        return x - F.elu(laplacian(ops.apply_node_maps(x @ self.w2, w1, maps="full", tanh=False)))


class TwoLayers(nn.Module):
    """Those layers, on states of that shape, between two linear ones."""

    def __init__(self, layer: Callable[[], nn.Module], *shape: int) -> None:
        super().__init__()
        self.shape, channels = shape, torch.Size(shape).numel()
        self.first, self.last = nn.Linear(FEATURES, channels), nn.Linear(channels, CLASSES)
        self.layers = nn.ModuleList([layer(), layer()])

    def forward(self, x: Tensor, *graph: ops.Graph) -> Tensor:
        state = self.first(x).unflatten(1, self.shape)
        for layer in self.layers:
            state = layer(state, *graph)
        return self.last(state.flatten(1))


def built_in(name: str, d: int, f: int, **options: Any) -> nn.Module:
    return dnsd.create_model(name, FEATURES, d * f, CLASSES, 2, d, dropout=0.0, **options)


def staged(maps: str, d: int, f: int, hidden: bool) -> nn.Module:
    return TwoLayers(lambda: StagedLayer(d, f, maps, hidden), d, f)


FLAGS = {"adj": True, "odd": True, "gate": True}
# Each with the most two-layer tight GCNs that it should cost on a sparse graph.
MODELS: dict[str, tuple[Callable[[int, int], nn.Module], float]] = {
    "CSNN": (functools.partial(built_in, "CSNN"), 3.5),
    "BUNN": (functools.partial(built_in, "BUNNModel", max_degree=4, num_gnn=0), 5),
    "polynomial diagonal": (functools.partial(built_in, "DiscreteDiagSheafDiffusionPolynomial"), 4),
    "polynomial bundle": (functools.partial(built_in, "DiscreteBundleSheafDiffusionPolynomial"), 7),
    "edge MLP": (functools.partial(built_in, "dnsd_diag", use_diff_mlp=True, **FLAGS), 14),
    "hidden diagonal": (functools.partial(staged, "diagonal", hidden=True), 3.5),
    "hidden general": (functools.partial(staged, "full", hidden=True), 7),
    "threshold diagonal": (functools.partial(staged, "diagonal", hidden=False), 8),
    "threshold general": (functools.partial(staged, "full", hidden=False), 8),
}


def name_of(model: str, d: int, f: int) -> str:
    return f"2 layers of {model} {d}x{f}"


def price(name: str, d: int, f: int, graph: BenchGraph) -> Contenders:
    nodes, edges = graph.num_nodes, graph.edge_index
    x, built = torch.randn(nodes, FEATURES), dnsd.Graph(edges, nodes)
    model = MODELS[name][0](d, f)
    gcn = TwoLayers(lambda: TightGCN(d * f, edges, nodes), d * f)
    check = agreeing(lambda: on_the_reference(model, x, built))
    return {
        "dnsd": Contender(both_passes(model, x, built), check),
        "tight GCN": Contender(both_passes(gcn, x), finite),
    }


class GatedDifference(MessagePassing):
    """A message that no kernel has, sigmoid(G_i + H_j) · (X_i - X_j), by PyG or by our op."""

    def __init__(self, channels: int) -> None:
        super().__init__(aggr="add")
        self.ends = nn.Linear(channels, 2 * channels)

    def forward(self, x: Tensor, edges: Tensor | ops.Graph) -> Tensor:
        g, h = self.ends(x).chunk(2, dim=1)
        if isinstance(edges, Tensor):
            return self.propagate(edges, x=x, g=g, h=h)
        return ops.aggregate_function(self.message, edges, (x, g), (x, h))

    def message(self, x_i: Tensor, g_i: Tensor, x_j: Tensor, h_j: Tensor) -> Tensor:
        return torch.sigmoid(g_i + h_j) * (x_i - x_j)


def own_function(graph: BenchGraph) -> Contenders:
    x, layer = torch.randn(graph.num_nodes, 64, requires_grad=True), GatedDifference(64)
    built = dnsd.Graph(graph.edge_index, graph.num_nodes)
    check = agreeing(lambda: on_the_reference(layer, x, built))
    return {
        "dnsd": Contender(both_passes(layer, x, built), check),
        "edge by edge": Contender(both_passes(layer, x, graph.edge_index), check),
    }


WORKLOADS: dict[str, Callable[[BenchGraph], Contenders]] = {
    **{
        name_of(name, *shape): functools.partial(price, name, *shape)
        for name in MODELS
        for shape in SHAPES
    },
    "own function": own_function,
}
