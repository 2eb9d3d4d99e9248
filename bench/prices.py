"""What one layer costs in GCN layers, and what dropout adds to an epoch."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch_geometric.data import Data
from torch_geometric.nn import GCNConv

import dnsd
from dnsd._tasks.classification import Classes
from dnsd._tasks.labelled_graph import LabelledGraph
from dnsd._tasks.nodes import Nodes
from dnsd._tasks.task import Goal
from dnsd._training.options import TrainingOptions
from dnsd._training.trainer import Trainer

from .baselines import TightGCN
from .checks import Contender, Contenders, agreeing, both_passes, finite, on_the_reference
from .graphs import BenchGraph

NSD_LAYERS = {
    "NSD diagonal": dnsd.DiagonalNSDConv,
    "NSD orthogonal": dnsd.OrthogonalNSDConv,
    "NSD general": dnsd.GeneralNSDConv,
}
DNSD_LAYERS: dict[str, dict[str, Any]] = {
    "DNSD diagonal": {},
    "DNSD full": {"map_type": "full"},
    "DNSD qr": {"map_type": "orthogonal", "ortho_method": "qr"},
    "DNSD householder": {"map_type": "orthogonal", "ortho_method": "householder"},
}
# The most tight GCN layers that each (layer, d, f) should cost.
BOUNDS: dict[tuple[str, int, int], float] = {
    (layer, *shape): bound
    for layer, bound, shapes in [
        ("DNSD diagonal", 1, [(8, 8), (4, 16)]),
        ("DNSD diagonal", 1.3, [(4, 8), (5, 12), (2, 32)]),
        ("DNSD diagonal", 1.8, [(3, 6)]),
        ("DNSD diagonal", 1.5, [(8, 4), (7, 5), (3, 15), (6, 16), (7, 19), (8, 32), (1, 256)]),
        ("DNSD full", 3, [(4, 16), (3, 20), (5, 12)]),
        ("DNSD full", 6, [(8, 8)]),
        ("NSD diagonal", 2, [(4, 16), (3, 20), (5, 12)]),
        ("NSD orthogonal", 3, [(4, 16), (3, 20), (5, 12)]),
        ("NSD general", 4, [(4, 16), (3, 20), (5, 12)]),
    ]
    for shape in shapes
}
DEPTH = 12
# The same for each layer of a stack, on that graph.
STACK_BOUNDS: dict[tuple[str, int, int], tuple[str, float]] = {
    ("DNSD diagonal", 3, 6): ("minesweeper", 1.8),
    ("DNSD diagonal", 4, 8): ("minesweeper", 1.4),
    ("DNSD diagonal", 8, 8): ("minesweeper", 1),
    ("DNSD full", 8, 8): ("tolokers", 6),
}
DROPOUT_MODELS = ("dnsd_diag", "dnsd_full", "sheaf_diagonal", "sheaf_general", "sheaf_orthogonal")


def name_of(layer: str, d: int, f: int) -> str:
    return f"{layer} {d}x{f}"


def one_layer(layer: str, d: int, f: int, graph: BenchGraph, prebuilt: bool = True) -> Contender:
    nodes, edges = graph.num_nodes, graph.edge_index
    states = [torch.randn(nodes, d * f, requires_grad=True)]
    if layer in NSD_LAYERS:
        conv: Any = NSD_LAYERS[layer](d, f, f)
        states.append(torch.randn(nodes, d, f, requires_grad=True))
    else:
        conv = dnsd.DNSDConv(d * f, num_stalks=d, **DNSD_LAYERS[layer])
    call = both_passes(conv, *states, dnsd.Graph(edges, nodes) if prebuilt else edges)
    return Contender(call, agreeing(lambda: on_the_reference(conv, *states, edges)))


def price(layer: str, d: int, f: int, graph: BenchGraph) -> Contenders:
    gcn = TightGCN(d * f, graph.edge_index, graph.num_nodes)
    x = torch.randn(graph.num_nodes, d * f, requires_grad=True)
    return {
        "dnsd": one_layer(layer, d, f, graph),
        "tight GCN": Contender(both_passes(gcn, x), finite),
    }


def stack(layer: str, d: int, f: int, graph: BenchGraph) -> Contenders:
    """A model of `DEPTH` such layers, beside as many tight GCN layers between the same two ends."""
    nodes, edges, channels = graph.num_nodes, graph.edge_index, d * f
    options = {"map_type": "diagonal", "adj": True, "odd": True, "gate": True} | DNSD_LAYERS[layer]
    model = dnsd.DeepNeuralSheafDiffusion(7, channels, 2, DEPTH, d, **options)
    layers = [TightGCN(channels, edges, nodes) for _ in range(DEPTH)]
    gcn = torch.nn.Sequential(model.lin_in, *layers, model.lin_out)
    x = torch.randn(nodes, 7)
    check = agreeing(lambda: on_the_reference(model, x, edges))
    return {
        "dnsd": Contender(both_passes(model, x, dnsd.Graph(edges, nodes)), check),
        "tight GCN": Contender(both_passes(gcn, x), finite),
    }


def host_work(graph: BenchGraph) -> Contenders:
    x = torch.randn(graph.num_nodes, 64, requires_grad=True)
    return {
        "GCNConv": Contender(both_passes(GCNConv(64, 64), x, graph.edge_index), finite),
        "dnsd, DNSD on a Graph": one_layer("DNSD diagonal", 8, 8, graph),
        "dnsd, DNSD on an edge_index": one_layer("DNSD diagonal", 8, 8, graph, prebuilt=False),
        **{f"dnsd, {layer}": one_layer(layer, 4, 16, graph) for layer in NSD_LAYERS},
    }


def orthogonal_maps(graph: BenchGraph) -> Contenders:
    return {f"dnsd, {way}": one_layer(f"DNSD {way}", 4, 16, graph) for way in ("qr", "householder")}


def epochs(name: str, graph: BenchGraph) -> Contenders:
    """An epoch of `dnsd train`. Without dropout, the pass that scores it is also the next one's
    forward pass; "two passes" goes without that saving, and without dropout."""
    x, chosen = torch.randn(graph.num_nodes, 7), torch.rand(graph.num_nodes) < 0.5
    data = Data(x, graph.edge_index, y=(x[:, 0] > 0).long(), train_mask=chosen, val_mask=~chosen)
    task = Nodes(LabelledGraph.of(data, x.device, Classes), Goal(Classes))
    flags = dict.fromkeys(("adj", "odd", "gate") if name.startswith("dnsd") else (), True)

    def contender(dropout: float, one_pass: bool) -> Contender:
        torch.manual_seed(0)
        model = dnsd.create_model(name, 7, 64, 2, 4, 4, dropout=dropout, **flags)
        # The weights stay where they are, so that every round does the same work.
        trainer = Trainer(model, task, TrainingOptions(lr=0), one_pass, fused=True)

        def call() -> list[Tensor]:
            trainer.run_epochs(1)
            trainer._read()
            return [torch.tensor(trainer.curves["train_loss"][-1])]

        agrees = agreeing(lambda: on_the_reference(model, x, graph.edge_index))

        @torch.no_grad()
        def check(found: Any) -> None:
            finite(found)
            agrees([model.eval()(x, graph.edge_index)])

        return Contender(call, check)

    return {
        "dnsd": contender(0.0, True),
        "dnsd, two passes": contender(0.0, False),
        "dnsd, dropout": contender(0.1, False),
    }


WORKLOADS: dict[str, Callable[[BenchGraph], Contenders]] = {
    **{name_of(*layer): functools.partial(price, *layer) for layer in BOUNDS},
    **{f"{name_of(*layer)} stack": functools.partial(stack, *layer) for layer in STACK_BOUNDS},
    "host work": host_work,
    "orthogonal maps": orthogonal_maps,
    **{f"{name} epoch": functools.partial(epochs, name) for name in DROPOUT_MODELS},
}
