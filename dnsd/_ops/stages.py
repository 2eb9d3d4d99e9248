"""From a public operator's arguments to the back ends' `Stages`."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor, nn

from .._backends.interface import Features
from .._backends.stages import Stages
from .._checks import check_count, check_flags, check_matches, check_tensor, checked_types
from .._parts import is_plain, weight_and_bias
from .._tensors import cast, sum_type
from .features import EdgeLinear, stacked_linears

Hidden = nn.Linear | tuple[Tensor, Tensor | None]


class Threshold(NamedTuple):
    """A function on the edges that lets only small differences cross, after *Sheaf Diffusion Goes
    Nonlinear* (Zaghen, Longa, Azzolin, Telyatnikov, Passerini and Liò, 2024).

    Each of a message's f columns has a squared norm q, and is multiplied by g = 1 if q < tau, and
    else by 0. g has the gradient of sigmoid(100 (tau - q)).

    Attributes:
        tau: a number, a tensor with one, or one for each edge.
        wave: multiply by sin(π q g / max(tau, 1e-8)) in place of g.
    """

    tau: Tensor | float
    wave: bool = False


EdgeFunction = Threshold | Callable[[Tensor], Tensor]


def stages_of(
    like: Tensor,
    edges: int,
    hidden: Hidden | None,
    tanh: bool,
    edge_type: Tensor | None,
    edge_linear: EdgeLinear | None,
    paired: bool = False,
    features: Features | None = None,
) -> Stages | None:
    """The stages that make the maps, or None if a plain aggregate has them all.

    `like` is the maps' checked P. If `paired`, A and B each have their `edge_linear`.
    """
    check_flags(tanh=tanh)
    if hidden is None and tanh and edge_type is None:
        return None
    wide, table_width = sum_type(like.dtype), like.shape[1]
    stages = Stages(tanh=bool(tanh))
    if hidden is not None:
        weight, bias = hidden_weights(hidden)
        check_count("with a hidden layer, the width of P and Q", table_width)
        check_tensor("the hidden layer's weight", weight, "width", table_width)
        bias = weight.new_zeros(weight.shape[0]) if bias is None else bias
        check_tensor("the hidden layer's bias", bias, weight.shape[0])
        stages = stages._replace(hidden_weight=cast(weight, wide), hidden_bias=cast(bias, wide))
    if edge_type is None:
        return stages
    return with_types(stages, edge_type, edge_linear, paired, edges, like, features, table_width)


def with_types(
    stages: Stages,
    edge_type: Tensor,
    edge_linear: EdgeLinear | None,
    paired: bool,
    edges: int,
    like: Tensor,
    features: Features | None,
    width: int | str = "width",
) -> Stages:
    """Those stages with the edges' types, whose range the op checks. They have the columns of
    `edge_linear` that the features leave."""
    if edge_linear is None:
        raise TypeError("edge_type needs edge_linear, which has a column for each type")
    linears = stacked_linears(edge_linear, paired, width)
    if features is not None:
        linears = linears[:, :, features.edge_attr.shape[1] :]
    return stages._replace(
        edge_type=checked_types("edge_type", edge_type, edges, like.device),
        type_rows=cast(linears, sum_type(like.dtype)).permute(2, 0, 1),
    )


def hidden_weights(hidden: Hidden) -> tuple[Tensor, Tensor | None]:
    """The weight and the bias of an operator's `hidden`, in either of its forms."""
    if isinstance(hidden, (tuple, list)) and len(hidden) == 2:
        return hidden
    if is_plain(hidden, nn.Linear):
        return weight_and_bias(hidden)
    raise TypeError(
        f"hidden must be a Linear without hooks, or a pair (weight, bias), not "
        f"{type(hidden).__name__}; anything else can be part of a function that is given as maps"
    )


def with_stalk_weight(
    stages: Stages | None, stalk_weight: Tensor | None, like: Tensor, edges: int, d: int
) -> Stages | None:
    """Those stages, with the stalks' weights if there are any."""
    if stalk_weight is None:
        return stages
    check_tensor("stalk_weight", stalk_weight, edges, d)
    check_matches("stalk_weight", stalk_weight, "the maps' P", like)
    return (stages or Stages())._replace(stalk_weight=cast(stalk_weight, sum_type(like.dtype)))


def with_function(
    stages: Stages | None, function: EdgeFunction | None, x: Tensor, edges: int
) -> Stages | None:
    """Those stages, with a function on the edges for the state x. One that the kernels do not have
    is left in the field `function`, for `run_aggregate` to call."""
    if function is None:
        return stages
    stages = stages or Stages()
    if isinstance(function, Threshold):
        return _with_threshold(stages, function, x, edges)
    if not callable(function):
        found = type(function).__name__
        raise TypeError(f"edge_function must be a Threshold, a module or a function, not {found}")
    return with_network(stages, function, x) or stages._replace(function=function)  # type: ignore[arg-type]


def _with_threshold(stages: Stages, threshold: Threshold, x: Tensor, edges: int) -> Stages:
    tau, wide = threshold.tau, sum_type(x.dtype)
    check_flags(wave=threshold.wave)
    if isinstance(tau, (int, float)):
        tau = x.new_full((), tau, dtype=wide)
    if isinstance(tau, Tensor) and tau.dim() <= 1 and tau.numel() == 1:
        tau = tau.expand(edges)
    check_tensor("a Threshold's tau, unless it is one number,", tau, edges)
    function = "wave" if threshold.wave else "threshold"
    return stages._replace(function=function, threshold=cast(tau, wide))


def _activation(part: object) -> tuple[str, float] | None:
    """Its name and slope in the kernels; None if it is none of theirs."""
    if is_plain(part, nn.ReLU):
        return "leaky_relu", 0.0
    if is_plain(part, nn.LeakyReLU) and part.negative_slope >= 0:
        return "leaky_relu", float(part.negative_slope)
    if is_plain(part, nn.ELU) and part.alpha == 1:
        return "elu", 0.0
    return ("tanh", 0.0) if is_plain(part, nn.Tanh) else None


def with_network(stages: Stages, function: object, x: Tensor) -> Stages | None:
    """Those stages with the function as the kernels' network; None if it is not one.

    That is an activation; or `Linear`s of one inner width, with one kind of activation between them
    and perhaps after the last.
    """
    parts = list(function) if is_plain(function, nn.Sequential) else [function]
    is_bare = len(parts) == 1 and _activation(parts[0]) is not None
    linears, between = ([], parts) if is_bare else (parts[::2], parts[1::2])
    activations = [_activation(part) for part in between] or [("leaky_relu", 0.0)]
    activation = activations[0]
    if not parts or activation is None or any(other != activation for other in activations):
        return None
    plain = [part for part in linears if is_plain(part, nn.Linear)]
    if len(plain) < len(linears):
        return None

    weights = [weight_and_bias(part) for part in plain]
    stages = stages._replace(
        function="network",
        layers=len(weights),
        inner=weights[0][0].shape[0] if len(weights) > 1 else 0,
        activation=activation[0],
        slope=activation[1],
        activates_last=len(between) >= len(linears),
    )
    shapes = stages.layer_shapes(x.shape[1] * x.shape[2])
    flat: list[Tensor] = []
    for (weight, bias), shape in zip(weights, shapes, strict=True):
        if weight.shape != shape or weight.numel() == 0:
            return None
        flat += [weight.flatten(), weight.new_zeros(shape[0]) if bias is None else bias]
    return stages._replace(network=cast(torch.cat(flat), sum_type(x.dtype))) if flat else stages
