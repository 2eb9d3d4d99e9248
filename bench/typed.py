"""What edge types add to a layer, and an epoch on a typed graph beside PyG's."""

import functools
from collections.abc import Callable, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch_geometric.data import HeteroData
from torch_geometric.nn import GraphSAGE, to_hetero

import dnsd
from dnsd._nn.network import run_in_evaluation
from dnsd._training.defaults import recipe_for
from dnsd._training.presets import built_in_preset
from dnsd._training.source import open_source, read_options, task_of
from dnsd._training.trainer import Trainer

from .checks import (
    Contender,
    Contenders,
    agreeing,
    assert_close,
    both_passes,
    finite,
    on_the_reference,
)
from .graphs import BenchGraph, generated_library
from .prices import DNSD_LAYERS, NSD_LAYERS, name_of, one_layer

RELATIONS = 10  # each is two edge types, with its reverse
LAYERS = (("DNSD diagonal", 4, 16), ("DNSD diagonal", 8, 8), ("DNSD full", 4, 16))
LAYERS += tuple((layer, 4, 16) for layer in NSD_LAYERS)
TYPED = "dnsd, 10 relations"
SAGE, SPARSE_SAGE = "to_hetero(SAGE)", "to_hetero(SAGE), sparse features"


def workload_of(layer: str, d: int, f: int) -> str:
    return f"typed {name_of(layer, d, f)}"


def typed_layer(layer: str, d: int, f: int, graph: BenchGraph) -> Contenders:
    """The types are drawn at random, which is the worst order for a kernel."""
    nodes, edges, types = graph.num_nodes, graph.edge_index, 2 * RELATIONS
    states = [torch.randn(nodes, d * f, requires_grad=True)]
    if layer in NSD_LAYERS:
        conv = NSD_LAYERS[layer](d, f, f, num_edge_types=types)
        states.append(torch.randn(nodes, d, f, requires_grad=True))
    else:
        conv = dnsd.DNSDConv(d * f, num_stalks=d, num_edge_types=types, **DNSD_LAYERS[layer])
    for name, weight in conv.named_parameters():
        if name.endswith("type_weight"):  # which starts at zero
            nn.init.normal_(weight, std=0.3)
    typed = dnsd.Graph(edges, nodes).with_types(torch.randint(types, edges.shape[1:]))
    check = agreeing(lambda: on_the_reference(conv, *states, typed))
    return {
        TYPED: Contender(both_passes(conv, *states, typed), check),
        "dnsd": one_layer(layer, d, f, graph),
    }


class TypedSAGE(nn.Module):
    """An encoder for each type, then two SAGE layers with weights for each relation."""

    def __init__(self, data: HeteroData, width: int, classes: int) -> None:
        super().__init__()
        self.encoders = nn.ModuleDict()
        for name, store in data.node_items():
            if "x" in store:
                self.encoders[name] = nn.Linear(store.x.shape[1], width)
            else:
                self.encoders[name] = nn.Embedding(store.num_nodes, width)
        self.layers = to_hetero(GraphSAGE(width, width, 2, dropout=0.3), data.metadata())
        self.decoder = nn.Linear(width, classes)

    def forward(self, inputs: dict[str, Tensor], data: HeteroData) -> Tensor:
        states = {name: encoder(inputs[name]).relu() for name, encoder in self.encoders.items()}
        return self.decoder(self.layers(states, data.edge_index_dict)["paper"].relu())


def sage_epoch(data: HeteroData, width: int, words: Tensor) -> Contender:
    """A training step, and a pass that scores it."""
    papers = data["paper"]
    inputs = {name: torch.arange(store.num_nodes) for name, store in data.node_items()}
    inputs["paper"] = words
    model = TypedSAGE(data, width, int(papers.y.max()) + 1)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01, fused=True)

    def call() -> list[Tensor]:
        optimizer.zero_grad()
        logits = model.train()(inputs, data)
        loss = F.cross_entropy(logits[papers.train_mask], papers.y[papers.train_mask])
        loss.backward()
        optimizer.step()
        with torch.no_grad():
            is_right = model.eval()(inputs, data).argmax(1) == papers.y
        return [loss.detach(), is_right[papers.val_mask].float().mean()]

    return Contender(call, finite)


def typed_epoch(graph: BenchGraph) -> Contenders:
    """An epoch of `dnsd train --preset typed`, which has two layers and drops features."""
    data = graph.typed or generated_library(graph.num_nodes)
    source, preset = open_source(data, read_options()), built_in_preset("typed")
    recipe = recipe_for(preset | {"epochs": 10**5, "patience": 0}, source)
    task = task_of(source, recipe, torch.device("cpu"), 0, 0)
    network = recipe.plan.network(task.shape)
    trainer = Trainer(network, task, recipe.training, one_pass=False, fused=True)

    def call() -> list[Tensor]:
        trainer.run_epochs(1)
        trainer._read()
        return [torch.tensor(trainer.curves["train_loss"][-1])]

    logits = functools.partial(run_in_evaluation, network, task.example())

    def check(found: Sequence[Tensor]) -> None:
        finite(found)
        assert_close([logits()], [on_the_reference(logits)])

    words = data["paper"].x.to_dense()
    return {
        "dnsd": Contender(call, check),
        SAGE: sage_epoch(data, preset["hidden"], words),
        SPARSE_SAGE: sage_epoch(data, preset["hidden"], words.to_sparse_csr()),
    }


WORKLOADS: dict[str, Callable[[BenchGraph], Contenders]] = {
    **{workload_of(*layer): functools.partial(typed_layer, *layer) for layer in LAYERS},
    "typed epoch": typed_epoch,
}
