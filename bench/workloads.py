"""What is measured. A workload takes a graph, and gives its contenders."""

import functools
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch_geometric.nn import GATv2Conv, GCNConv

import dnsd
from dnsd._backends import reference
from dnsd._backends.choice import BACKENDS
from dnsd._backends.interface import ADJACENCY, OWN, Aggregate, Update, UpdateForm, UpdateWeights
from dnsd._nn.inputs import encode
from dnsd.ops import Maps

from . import baselines, families, messages, prices, typed, zoo
from .checks import (
    Contender,
    Contenders,
    agreeing,
    assert_close,
    both_passes,
    finite,
    on_the_reference,
    training_step,
)
from .graphs import BenchGraph

SAMPLE = 64  # the rows of a kernel's output that are held to the reference
FLAGS = {"adj": True, "odd": True, "gate": True}
NSD_FAMILIES: dict[str, dict[str, Any]] = {
    "diagonal": {"variant": "diagonal"},
    "full": {"variant": "general"},
    "attention": {"variant": "general_attention"},
    "low_rank": {"variant": "low_rank"},
    "cayley": {"variant": "orthogonal"},
    "attention_cayley": {"variant": "orthogonal_attention"},
    "householder": {"variant": "orthogonal", "orth_strategy": "householder"},
    "row_householder": {"variant": "orthogonal", "orth_strategy": "fasth"},
    "clamp": {"variant": "general"},
}
DNSD_FAMILIES: dict[str, dict[str, Any]] = {
    "raw_cayley": {"name": "dnsd_ortho", "ortho_method": "cayley"},
    "raw_householder": {"name": "dnsd_ortho", "ortho_method": "householder"},
    "qr": {"name": "dnsd_ortho", "ortho_method": "qr"},
    "matrix_exp": {"name": "dnsd_ortho", "ortho_method": "matrix_exp"},
    "mlp": {"name": "dnsd_diag", "use_diff_mlp": True},
}


def prebuilt(graph: BenchGraph) -> dnsd.Graph:
    return dnsd.Graph(graph.edge_index, graph.num_nodes)


def paper_model(layers: int, name: str = "dnsd_diag", stalks: int = 8, **options: Any) -> Any:
    return dnsd.create_model(name, 7, 64, 2, layers, stalks, **FLAGS, **options)


def family_model(family: str, layers: int) -> Any:
    """d = 4 and f = 16."""
    if family in NSD_FAMILIES:
        return dnsd.NSDModel(7, 2, 4, 16, layers, **NSD_FAMILIES[family])
    return paper_model(layers, stalks=4, **DNSD_FAMILIES[family])


def family_edges(family: str, graph: BenchGraph) -> BenchGraph:
    """One edge less makes the graph one-way, so that the clamp can bind."""
    return graph._replace(edge_index=graph.edge_index[:, 1:]) if family == "clamp" else graph


def model_contenders(model: Any, graph: BenchGraph) -> Contenders:
    x, edges = torch.randn(graph.num_nodes, 7), graph.edge_index
    ours = both_passes(model, x, prebuilt(graph))
    torch.compiler.reset()
    calls = {
        "dnsd": ours,
        "reference": dnsd.use_backend("reference")(ours),
        "edge by edge": both_passes(baselines.EdgeByEdge(model), x, edges),
        "edge by edge, compiled": both_passes(torch.compile(baselines.EdgeByEdge(model)), x, edges),
        "plain torch, compiled": both_passes(torch.compile(baselines.PlainTorch(model)), x, edges),
    }
    check = agreeing(lambda: on_the_reference(model, x, edges))
    return {name: Contender(call, check) for name, call in calls.items()}


def operators(graph: BenchGraph) -> Contenders:
    """The C++ kernels alone at d = f = 8, beside the same gather with no maps."""
    nodes, built, cpp = graph.num_nodes, prebuilt(graph), BACKENDS["cpp"]
    incidence = built._incidence("target_to_source")
    scale, rows = built._scale("target_to_source", torch.float32), incidence.by_receiver
    x, grad = torch.randn(2, nodes, 8, 8)
    raw = functools.cache(lambda width: torch.randn(nodes, 4, width))
    matrix = torch.sparse_csr_tensor(
        rows.start, rows.other, torch.rand(built.num_edges), (nodes,) * 2
    )
    sizes = [(8, 8), (8, 8), (8,), (1, 16), (1,), (64,), (64,)]
    weights, form = UpdateWeights(*map(torch.randn, sizes)), UpdateForm(True, False, "embedding")
    update, degree = Update(x, grad, None, weights, form), x @ x.mT

    def contender(forward: Any, backward: Any, sample: Any) -> Contender:
        check = agreeing(sample)
        return Contender(
            lambda: [forward(), *(part for part in backward() if part is not None)],
            lambda found: check([found[0][:SAMPLE], *found[1:]]),
        )

    def aggregate(family: str, backward: bool, terms: Any = ADJACENCY) -> Contender:
        def call() -> Aggregate:
            maps = Maps(family)
            return Aggregate(x, raw(maps.width(8)), None, scale, incidence, maps, terms)

        def sample() -> Tensor:
            end = int(rows.start[SAMPLE])
            first = type(rows)(rows.start[: SAMPLE + 1], rows.other[:end], rows.edge[:end])
            return reference.aggregate(
                call()._replace(incidence=incidence._replace(by_receiver=first))
            )

        pull = (lambda: cpp.aggregate_backward(call(), grad)) if backward else tuple
        return contender(lambda: cpp.aggregate(call()), pull, sample)

    def updating(pull: Any) -> Contender:
        first = update._replace(x=x[:SAMPLE], message=grad[:SAMPLE])
        return contender(lambda: cpp.update(update), pull, lambda: reference.update(first))

    return {
        "CSR product": Contender(lambda: [matrix @ x.flatten(1)], finite),
        **{f"{name} forward": aggregate(name, False) for name in ("identity", "diagonal", "full")},
        **{f"{name} both": aggregate(name, True) for name in ("identity", "diagonal", "full")},
        "degree both": aggregate("full", True, OWN),
        "inverse root both": contender(
            lambda: cpp.inverse_root(degree),
            lambda: [cpp.inverse_root(degree, x)],
            lambda: reference.inverse_root(degree[:SAMPLE]),
        ),
        "update forward": updating(tuple),
        "update both": updating(lambda: cpp.update_backward(update, grad)),
    }


def with_threads(count: int, call: Callable[[], Any]) -> Any:
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        return call()
    finally:
        torch.set_num_threads(before)


def layer(graph: BenchGraph) -> Contenders:
    x, edges = torch.randn(graph.num_nodes, 64, requires_grad=True), graph.edge_index
    conv, square = dnsd.DNSDConv(64, num_stalks=8), torch.randn(1024, 1024)
    ours = both_passes(conv, x, prebuilt(graph))
    check = agreeing(lambda: on_the_reference(conv, x, edges))

    def product() -> list[Tensor]:
        """It shows what two threads can gain here."""
        return [square @ square]

    def has_the_edges(found: Any) -> None:
        assert torch.equal(found.edge_index, edges)

    return {
        "dnsd": Contender(ours, check),
        "dnsd, two threads": Contender(functools.partial(with_threads, 2, ours), check),
        "matrix product": Contender(product, finite),
        "matrix product, two threads": Contender(lambda: with_threads(2, product), finite),
        "tight GCN": Contender(both_passes(baselines.TightGCN(64, edges, len(x)), x), finite),
        "GCNConv": Contender(both_passes(GCNConv(64, 64, cached=True), x, edges), finite),
        "GATv2Conv": Contender(both_passes(GATv2Conv(64, 64), x, edges), finite),
        "building a Graph": Contender(lambda: prebuilt(graph), has_the_edges),
    }


def family_layer(family: str, graph: BenchGraph) -> Contenders:
    model, graph = family_model(family, 1), family_edges(family, graph)
    if family in DNSD_FAMILIES:
        return model_contenders(model, graph)
    conv, u = model.layers[0], torch.randn(graph.num_nodes, 64, requires_grad=True)
    x = torch.randn(graph.num_nodes, 4, 16, requires_grad=True)
    slow, edges = baselines.EdgeByEdgeNSD(conv), graph.edge_index
    check = agreeing(lambda: on_the_reference(conv, u, x, edges))
    return {
        "dnsd": Contender(both_passes(conv, u, x, prebuilt(graph)), check),
        "edge by edge": Contender(both_passes(slow, u, x, edges), check),
    }


def epoch(graph: BenchGraph) -> Contenders:
    """The paper's best synthetic model: a training step, then a pass for validation."""
    x, model = (
        torch.randn(graph.num_nodes, 2),
        dnsd.create_model("dnsd_diag", 2, 18, 3, 12, **FLAGS),
    )

    def contender(module: Any, edges: Any) -> Contender:
        step = training_step(module, x, lambda: edges)

        def call() -> list[Tensor]:
            found = step.call()
            with torch.no_grad():
                return [*found, module(x, edges)]

        return Contender(call, step.check)

    return {
        "dnsd": contender(model, prebuilt(graph)),
        "edge by edge": contender(baselines.EdgeByEdge(model), graph.edge_index),
    }


def one_hot_step(graph: BenchGraph) -> Contenders:
    """8 layers on Penn94's kind of features: six one-hot groups, 4,814 columns in all."""
    nodes, groups = graph.num_nodes, 6
    columns = torch.randint(802, (nodes, groups)) + 802 * torch.arange(groups)
    starts = torch.arange(nodes + 1) * groups
    x = torch.sparse_csr_tensor(
        starts, columns.flatten(), torch.ones(nodes * groups), (nodes, 4814)
    )
    model = dnsd.create_model("dnsd_diag", 4814, 64, 2, 8, 8, **FLAGS)
    built, grad = functools.cache(lambda: prebuilt(graph)), torch.randn(nodes, 64)

    def input_layer() -> list[Tensor]:
        out = encode(model.lin_in, x)
        out.backward(grad)
        return [out.detach()]

    def check(found: Any) -> None:
        rows = F.one_hot(columns[:SAMPLE], 4814).sum(1).float()
        assert_close([found[0][:SAMPLE]], [model.lin_in(rows).detach()])

    return {
        "dnsd": training_step(model, x, built),
        "input layer": Contender(input_layer, check),
    }


def step_of(model: Any, graph: BenchGraph) -> Contenders:
    """For memory: the Graph is built inside the step."""
    x = torch.randn(graph.num_nodes, 7)
    calls: Contenders = {"dnsd": training_step(model, x, lambda: graph.edge_index)}
    if not isinstance(model, dnsd.NSDModel):
        calls["edge by edge"] = training_step(
            baselines.EdgeByEdge(model), x, lambda: graph.edge_index
        )
    return calls


def zoo_step(name: str, graph: BenchGraph, **options: Any) -> Contenders:
    x = torch.randn(graph.num_nodes, 7)
    return {"dnsd": training_step(zoo.model_of(name, **options), x, lambda: graph.edge_index)}


FAMILIES = [*NSD_FAMILIES, *DNSD_FAMILIES]
WORKLOADS: dict[str, Callable[[BenchGraph], Contenders]] = {
    **prices.WORKLOADS,
    **zoo.WORKLOADS,
    **messages.WORKLOADS,
    **families.WORKLOADS,
    **typed.WORKLOADS,
    "4 layers": lambda graph: model_contenders(paper_model(4), graph),
    "full-map layer": lambda graph: model_contenders(paper_model(1, "dnsd_full"), graph),
    "operators": operators,
    "layer": layer,
    "threads": layer,
    "epoch": epoch,
    "one-hot step": one_hot_step,
    "1-layer step": lambda graph: step_of(paper_model(1), graph),
    "8-layer step": lambda graph: step_of(paper_model(8), graph),
    "8-layer full-map step": lambda graph: step_of(paper_model(8, "dnsd_full"), graph),
    **{f"{name} step": functools.partial(zoo_step, name) for name in zoo.MODELS},
    "dopri5 step": functools.partial(zoo_step, "GeneralSheafDiffusion", int_method="dopri5"),
    **{f"{name} layer": functools.partial(family_layer, name) for name in FAMILIES},
    **{
        f"{name} step": lambda graph, name=name: step_of(
            family_model(name, 2), family_edges(name, graph)
        )
        for name in FAMILIES
    },
}
