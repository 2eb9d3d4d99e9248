"""One call of each Triton kernel of `StageKernels`, whose launches `registers` records."""

from collections.abc import Callable

import torch
from torch import Tensor

from dnsd._backends import choice, triton
from dnsd._backends.interface import ADJACENCY, LAPLACIAN, Features, Incidence
from dnsd._backends.maps import Maps
from dnsd._backends.stages import BareRoot, Message, NodeMaps, Polynomial, Softmax, Stages

HIDDEN = 16
MESSAGES = ("hidden diagonal", "hidden full", "typed cayley", "one end", "network", "wave")
NAMES = (*MESSAGES, "node_maps", "softmax", "bare_root", "next_term")
Empty = Callable[..., Tensor]  # from a shape to an array that nothing fills


def message_call(name: str, x: Tensor, incidence: Incidence, empty: Empty) -> Message:
    """On a graph with as many edges as nodes."""
    nodes, d, f = x.shape
    family = {"hidden full": "full", "one end": "full", "typed cayley": "cayley"}
    maps = Maps(family.get(name, "diagonal"))
    table, features, terms = maps.width(d), None, LAPLACIAN
    if name.startswith("hidden"):
        stages = Stages(hidden_weight=empty(table, HIDDEN), hidden_bias=empty(table))
        table, terms = HIDDEN, ADJACENCY
        features = Features(empty(nodes, 4), empty(2, table, 4), True)
    elif name == "typed cayley":
        types = torch.empty(nodes, dtype=torch.int64, device=x.device)
        stages = Stages(types, empty(5, 2, table), tanh=False)
    elif name == "one end":
        stages, terms = Stages(ends="sender"), ADJACENCY
    elif name == "network":
        stages = Stages(function="network", layers=2, inner=d * f)
        stages = stages._replace(network=empty(stages.network_size(d * f)))
    else:
        stages = Stages(function="wave", threshold=empty(nodes), stalk_weight=empty(nodes, d))
    raw = empty(nodes, 4, table)
    return Message(x, raw, empty(nodes), None, incidence, maps, terms, stages, features)


def run_both_passes(name: str, x: Tensor, incidence: Incidence, empty: Empty) -> None:
    kernels, (nodes, d, _) = choice.stage_kernels(triton), x.shape
    if name in MESSAGES:
        message = message_call(name, x, incidence, empty)
        kernels.message(message)
        kernels.message_backward(message, x)
    elif name == "node_maps":
        maps = Maps("householder")
        of_nodes = NodeMaps(x, empty(nodes, maps.width(d)), empty(nodes), maps, True, True)
        kernels.node_maps(of_nodes)
        kernels.node_maps_backward(of_nodes, x)
    elif name == "softmax":
        scores = empty(nodes, d)
        softmax = Softmax(scores, scores, scores, incidence, 0.2)
        kernels.softmax(softmax)
        kernels.softmax_backward(softmax, scores)
    elif name == "bare_root":
        root = BareRoot(empty(nodes, d, d, dtype=torch.float64), 1e-6, 0.0)
        kernels.bare_root(root)
        kernels.bare_root(root, root.degree)
    else:
        blocks, raw, steps = empty(nodes, d, d), empty(nodes, 4, d * d), empty(1, 3)
        rest = None, incidence, Maps("full"), 1, False
        kernels.polynomial(Polynomial(x, raw, blocks, blocks, empty(2), steps, *rest))
