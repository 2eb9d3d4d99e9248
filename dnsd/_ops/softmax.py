"""Attention's weights."""

import math
import numbers

import torch
from torch import Tensor

from .._backends import choice
from .._backends.stages import Softmax
from .._checks import check_count, check_matches, check_tensor
from .ends import AnyGraph, Pair, checked_ends
from .operator import Operator

SOFTMAX = Operator(
    "softmax",
    Softmax,
    lambda backend, call: choice.stage_kernels(backend).softmax(call),
    lambda backend, call, grad: choice.stage_kernels(backend).softmax_backward(call, grad),
    {"out": "edges heads"},
    listed=True,
)


def edge_softmax(
    edge_index: AnyGraph,
    scores: Pair,
    edge_score: Tensor | None = None,
    *,
    negative_slope: float = 0.2,
    flow: str = "source_to_target",
) -> Tensor:
    """The softmax, over the edges that each node receives, of LeakyReLU(s_i + t_j + edge_score_e).

    The result is in the order of the edges: [E], for an `edge_weight`; or with a column for each
    head, which for a head on each stalk is a `stalk_weight`.

    Args:
        edge_index: or a `bipartite_graph`. Then s has the receivers' rows, and t the senders'.
        scores: (s, t), both [N] or both [N, heads].
        edge_score: [E] or [E, heads].
        negative_slope: of the LeakyReLU; 1 leaves the scores as they are.
    """
    if not (isinstance(negative_slope, numbers.Real) and math.isfinite(negative_slope)):
        raise ValueError(f"negative_slope must be a finite number, not {negative_slope!r}")
    if not isinstance(scores, (tuple, list)) or len(scores) != 2:
        raise TypeError(f"scores must be a pair (s, t) of tensors, not {type(scores).__name__}")
    s, t = scores
    check_tensor("scores[0]", s, "N", *["heads"] * (getattr(s, "ndim", 1) > 1))
    heads = s.shape[1:]
    check_tensor("scores[1]", t, "N", *heads)
    check_matches("scores[1]", t, "scores[0]", s)
    check_count("the number of heads", math.prod(heads))
    ends = checked_ends(edge_index, s, t, None, flow)
    if ends.edge_weight is not None:
        raise ValueError("edge_softmax takes no weights, but the sparse adjacency has them")
    if edge_score is not None:
        check_tensor("edge_score", edge_score, ends.graph.num_edges, *heads)
        check_matches("edge_score", edge_score, "scores[0]", s)

    def with_heads(score: Tensor) -> Tensor:
        return score if heads else torch.unsqueeze(score, 1)

    of_edges = None if edge_score is None else with_heads(edge_score)
    of_senders = ends.of_senders(with_heads(t))
    out = SOFTMAX(
        Softmax(with_heads(s), of_senders, of_edges, ends.incidence, float(negative_slope))
    )
    return out if heads else out.squeeze(1)
