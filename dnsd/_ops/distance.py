"""The distance between each edge's two ends."""

from torch import Tensor

from .._backends import choice
from .._backends.cpp_stages import CppStages
from .._backends.stages import Distance
from .._checks import check_count, check_matches, check_tensor
from .._graph import Graph, whole_graph
from .._tensors import cast, sum_type, without_autocast
from .operator import Operator
from .own_function import edge_values

DISTANCE = Operator(
    "distance",
    Distance,
    lambda backend, call: CppStages(backend).distance(call),
    lambda backend, call, grad: CppStages(backend).distance_backward(call, grad),
    {"out": "edges"},
)


def edge_distance(x: Tensor, edge_index: Tensor | Graph, weight: Tensor) -> Tensor:
    """Σ_k weight_k |x_ik - x_jk| for each edge, [E], from x [N, c] and weight [c].

    It is fused on `cpp`, and streamed elsewhere.
    """
    check_tensor("x", x, "N", "c")
    check_count("x's width", x.shape[1])
    check_tensor("weight", weight, x.shape[1])
    check_matches("weight", weight, "x", x)
    graph = whole_graph(edge_index, x)
    wide_x, wide_weight = (cast(part, sum_type(x.dtype)) for part in (x, weight))
    backend = choice.resolve(x)
    if backend == "cpp":
        out = DISTANCE(Distance(wide_x, wide_weight, graph._incidence("source_to_target")), backend)
    else:
        with without_autocast(x):
            out = edge_values(lambda i, j: (i - j).abs() @ wide_weight, graph, wide_x, wide_x)
    return cast(out, x.dtype)
