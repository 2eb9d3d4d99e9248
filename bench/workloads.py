"""What is measured. A workload takes a graph, and gives each contender's call.

A call returns its output if the contenders should agree on it, and otherwise None.
"""

import functools
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch_geometric.nn import GATv2Conv, GCNConv

import dnsd
from dnsd._backends import cpp
from dnsd._backends.interface import ADJACENCY, OWN, Maps, UpdateForm, UpdateWeights
from dnsd._nn.inputs import encode

from . import baselines
from .graphs import BenchGraph

Calls = dict[str, Callable[[], Tensor | None]]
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


def both_passes(module: Any, *inputs: Any, compared: bool = True) -> Callable[[], Tensor | None]:
    def call() -> Tensor | None:
        out = module(*inputs)
        leaves = [x for x in (*inputs, *module.parameters()) if getattr(x, "requires_grad", False)]
        torch.autograd.grad(out, leaves, out.detach())
        return out.detach() if compared else None

    return call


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
    """One edge less makes the graph one-way, so that the clamp has to be streamed."""
    return graph._replace(edge_index=graph.edge_index[:, 1:]) if family == "clamp" else graph


def model_contenders(model: Any, graph: BenchGraph) -> Calls:
    x, edges = torch.randn(graph.num_nodes, 7), graph.edge_index
    ours = both_passes(model, x, prebuilt(graph))
    torch.compiler.reset()
    return {
        "dnsd": ours,
        "reference": dnsd.use_backend("reference")(ours),
        "edge by edge": both_passes(baselines.EdgeByEdge(model), x, edges),
        "edge by edge, compiled": both_passes(torch.compile(baselines.EdgeByEdge(model)), x, edges),
        "plain torch, compiled": both_passes(torch.compile(baselines.PlainTorch(model)), x, edges),
    }


def operators(graph: BenchGraph) -> Calls:
    """The C++ kernels alone at d = f = 8, beside the same gather with no maps."""
    nodes, built = graph.num_nodes, prebuilt(graph)
    flow, scale = built._flow(0), built._scale(1, torch.float32)
    x, grad = torch.randn(2, nodes, 8, 8)
    raw = functools.cache(lambda width: torch.randn(nodes, 4, width))
    values = torch.rand(built.num_edges)
    matrix = torch.sparse_csr_tensor(*flow.by_receiver[:2], values, (nodes, nodes))
    sizes = [(8, 8), (8, 8), (8,), (1, 16), (1,), (64,), (64,)]
    update = (
        x,
        grad,
        None,
        UpdateWeights(*map(torch.randn, sizes)),
        UpdateForm(True, False, "embedding"),
    )
    degree = x @ x.mT

    def aggregate(family: str, width: int, backward: bool, terms: Any = ADJACENCY) -> None:
        arguments = (x, raw(width), flow, Maps(family), terms, scale, None)
        cpp.aggregate(*arguments)
        if backward:
            cpp.aggregate_backward(grad, *arguments)

    calls: dict[str, Callable[[], Any]] = {
        "CSR product": lambda: matrix @ x.flatten(1),
        "diagonal forward": lambda: aggregate("diagonal", 8, False),
        "diagonal both": lambda: aggregate("diagonal", 8, True),
        "full forward": lambda: aggregate("full", 64, False),
        "full both": lambda: aggregate("full", 64, True),
        "degree both": lambda: aggregate("full", 64, True, OWN),
        "inverse root both": lambda: (cpp.inverse_root(degree, None), cpp.inverse_root(degree, x)),
        "update forward": lambda: cpp.update(*update),
        "update both": lambda: (cpp.update(*update), cpp.update_backward(grad, *update)),
    }
    return {name: functools.partial(_discard, call) for name, call in calls.items()}


def _discard(call: Callable[[], Any]) -> None:
    call()


def with_threads(count: int, call: Callable[[], Any]) -> Any:
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        return call()
    finally:
        torch.set_num_threads(before)


def layer(graph: BenchGraph) -> Calls:
    x, edges = torch.randn(graph.num_nodes, 64, requires_grad=True), graph.edge_index
    ours = both_passes(dnsd.DNSDConv(64, num_stalks=8), x, prebuilt(graph))
    square = torch.randn(1024, 1024)
    product = functools.partial(_discard, lambda: square @ square)  # what two threads can gain here
    return {
        "dnsd": ours,
        "dnsd, two threads": functools.partial(with_threads, 2, ours),
        "matrix product": product,
        "matrix product, two threads": functools.partial(with_threads, 2, product),
        "GCNConv": both_passes(GCNConv(64, 64, cached=True), x, edges, compared=False),
        "GATv2Conv": both_passes(GATv2Conv(64, 64), x, edges, compared=False),
        "building a Graph": functools.partial(_discard, lambda: prebuilt(graph)),
    }


def family_layer(family: str, graph: BenchGraph) -> Calls:
    model, graph = family_model(family, 1), family_edges(family, graph)
    if family in DNSD_FAMILIES:
        return model_contenders(model, graph)
    conv, u = model.layers[0], torch.randn(graph.num_nodes, 64, requires_grad=True)
    x = torch.randn(graph.num_nodes, 4, 16, requires_grad=True)
    return {
        "dnsd": both_passes(conv, u, x, prebuilt(graph)),
        "edge by edge": both_passes(baselines.EdgeByEdgeNSD(conv), u, x, graph.edge_index),
    }


def training_step(model: Any, x: Tensor, edges: Callable[[], Any]) -> Callable[[], None]:
    optimizer = torch.optim.Adam(model.parameters(), fused=True)  # as in `dnsd train`
    y = torch.randint(2, (x.shape[0],))

    def call() -> None:
        optimizer.zero_grad()
        F.cross_entropy(model(x, edges()), y).backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()

    return call


def epoch(graph: BenchGraph) -> Calls:
    """The paper's best synthetic model: a training step, then a pass for validation."""
    x, model = (
        torch.randn(graph.num_nodes, 2),
        dnsd.create_model("dnsd_diag", 2, 18, 3, 12, **FLAGS),
    )

    def contender(module: Any, edges: Any) -> Callable[[], None]:
        step = training_step(module, x, lambda: edges)

        def call() -> None:
            step()
            with torch.no_grad():
                module(x, edges)

        return call

    return {
        "dnsd": contender(model, prebuilt(graph)),
        "edge by edge": contender(baselines.EdgeByEdge(model), graph.edge_index),
    }


def one_hot_step(graph: BenchGraph) -> Calls:
    """8 layers on Penn94's kind of features: six one-hot groups, 4,814 columns in all."""
    nodes, groups = graph.num_nodes, 6
    columns = torch.randint(802, (nodes, groups)) + 802 * torch.arange(groups)
    starts = torch.arange(nodes + 1) * groups
    x = torch.sparse_csr_tensor(
        starts, columns.flatten(), torch.ones(nodes * groups), (nodes, 4814)
    )
    model = dnsd.create_model("dnsd_diag", 4814, 64, 2, 8, 8, **FLAGS)
    built, grad = functools.cache(lambda: prebuilt(graph)), torch.randn(nodes, 64)
    return {
        "dnsd": training_step(model, x, built),
        "input layer": lambda: encode(model.lin_in, x).backward(grad),
    }


def step_of(model: Any, graph: BenchGraph) -> Calls:
    """For memory: the Graph is built inside the step."""
    x = torch.randn(graph.num_nodes, 7)
    calls: Calls = {"dnsd": training_step(model, x, lambda: graph.edge_index)}
    if not isinstance(model, dnsd.NSDModel):
        calls["edge by edge"] = training_step(
            baselines.EdgeByEdge(model), x, lambda: graph.edge_index
        )
    return calls


FAMILIES = [*NSD_FAMILIES, *DNSD_FAMILIES]
WORKLOADS: dict[str, Callable[[BenchGraph], Calls]] = {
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
    **{f"{name} layer": functools.partial(family_layer, name) for name in FAMILIES},
    **{
        f"{name} step": lambda graph, name=name: step_of(
            family_model(name, 2), family_edges(name, graph)
        )
        for name in FAMILIES
    },
}
