"""What two layers of each family of `sheaf_mpnn` cost at 4 x 16, in two-layer tight GCNs."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

import dnsd
from dnsd import zoo

from .baselines import TightGCN
from .checks import (
    Contender,
    Contenders,
    agreeing,
    both_passes,
    finite,
    on_the_reference,
    training_step,
)
from .graphs import BenchGraph
from .messages import CLASSES, FEATURES, TwoLayers, built_in

D, F = 4, 16
TWO_STEPS = {"int_method": "euler", "max_t": 2.0}


class Entry(NamedTuple):
    model: Callable[..., nn.Module]
    bound: float | None  # the most GCNs that it should cost on a sparse graph


def entry(model_class: type[nn.Module], bound: float | None, **options: Any) -> Entry:
    return Entry(functools.partial(model_class, FEATURES, CLASSES, D, F, **options), bound)


MODELS = {
    "identity": entry(zoo.IdentitySheafModel, 1.5),
    "adjacency": entry(zoo.SheafAdjModel, 7),
    "diagonal adjacency": entry(zoo.SheafAdjModel, 3.5, variant="diagonal"),
    "propagation": entry(zoo.NSPModel, 7),
    "directed": entry(zoo.DirectedNSDModel, 10),
    "attention": entry(zoo.SheafAttnModel, 7),
    "nonlinear": entry(zoo.NLSDModel, 25),
    "scalar threshold": entry(zoo.NLSDModel, 8, nonlinearity="scalar_threshold"),
    "edge threshold": entry(zoo.NLSDModel, 8, nonlinearity="edge_threshold"),
    "Bayesian": entry(zoo.BSNNModel, 5),
    "Bayesian general": entry(zoo.BSNNModel, None, variant="general"),
    "Bayesian orthogonal": entry(zoo.BSNNModel, None, variant="orthogonal"),
    "connection diffusion": entry(zoo.ConnectionLaplacianNSDModel, 4),
    "connection propagation": entry(zoo.ConnectionLaplacianNSPModel, 4),
    "joint": entry(zoo.JointDiffusionModel, 30),
    "rotation invariant": entry(zoo.RotationInvariantModel, 30),
    "heterogeneous": entry(zoo.HetNSDModel, None),
    "hypergraph": entry(zoo.HSNNModel, None),  # with a hyperedge for each node's neighbours
    # For the table in docs/zoo.md. messages.py has its other rows.
    "discrete diagonal": Entry(lambda: built_in("DiscreteDiagSheafDiffusion", D, F), None),
    "discrete general": Entry(lambda: built_in("DiscreteGeneralSheafDiffusion", D, F), None),
    "continuous diagonal": Entry(lambda: built_in("DiagSheafDiffusion", D, F, **TWO_STEPS), None),
}
QUICK = ("Bayesian", "connection diffusion")  # in the smoke test, as each is called in its own way


class WithKL(nn.Module):
    """A Bayesian model's logits plus its KL term. It makes the same draw in every call."""

    def __init__(self, model: zoo.BSNNModel) -> None:
        super().__init__()
        self.bayesian = model
        model._fixed_draw = 0

    def forward(self, x: Tensor, graph: dnsd.Graph) -> Tensor:
        return self.bayesian(x, graph) + self.bayesian.kl_loss()


def name_of(model: str) -> str:
    return f"{model} family"


def prepared(name: str, graph: BenchGraph) -> tuple[nn.Module, Tensor, object]:
    """The model, features, and the graph in the form that a training loop would build once."""
    model, x = MODELS[name].model(), torch.randn(graph.num_nodes, FEATURES)
    if isinstance(model, (zoo.ConnectionLaplacianNSDModel, zoo.ConnectionLaplacianNSPModel)):
        return model, x, model.connection(x, graph.edge_index)
    built = dnsd.Graph(graph.edge_index, graph.num_nodes)
    if isinstance(model, zoo.HSNNModel):
        return model, x, model._own_graph(x, built, None)
    return WithKL(model) if isinstance(model, zoo.BSNNModel) else model, x, built


def price(name: str, graph: BenchGraph) -> Contenders:
    model, x, built = prepared(name, graph)
    gcn = TwoLayers(lambda: TightGCN(D * F, graph.edge_index, graph.num_nodes), D * F)
    check = agreeing(lambda: on_the_reference(model, x, built))
    return {
        "dnsd": Contender(both_passes(model, x, built), check),
        "tight GCN": Contender(both_passes(gcn, x), finite),
    }


def step(name: str, graph: BenchGraph) -> Contenders:
    """A training step from a plain `edge_index`, so that its memory has the graph and any maps."""
    model, x = MODELS[name].model(), torch.randn(graph.num_nodes, FEATURES)
    trained = WithKL(model) if isinstance(model, zoo.BSNNModel) else model
    return {"dnsd": training_step(trained, x, lambda: graph.edge_index)}


WORKLOADS: dict[str, Callable[[BenchGraph], Contenders]] = {
    **{name_of(name): functools.partial(price, name) for name in MODELS},
    **{f"{name_of(name)} step": functools.partial(step, name) for name in MODELS},
}
