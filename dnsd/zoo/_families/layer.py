"""What the families' layers share: their sizes, their checks, and NSD's step."""

import math
import numbers
from typing import Any

import torch
from torch import Tensor, nn

from ... import ops
from ..._checks import check_counts, check_fits, check_flags, check_probability, check_tensor
from ..._edge_types import check_typed
from ..._parts import reset_parts
from ..._tensors import sum_type
from .._model import unweighted_graph
from .sheaves import Sheaf, identity_sheaf


class SheafConv(nn.Module):
    """A layer on states X [N, d', f]. Its maps are made from u, which is `x_feat` [N, d' · f]. For
    an edge from j to i, A is the receiver's map and B the sender's. **`edge_index[1]` receives.**

    Args:
        stalk_dim: d, the learned stalks. The state has d' = d + `add_lp` + `add_hp` of them.
        in_channels: f, the width of a stalk.
        add_self_loops: append one loop per node, whether or not it has one.
        add_lp: append a fixed stalk whose cross product is -1.
        add_hp: append a fixed stalk whose cross product is +1.
    """

    num_edge_types: int | None = None  # as its model was built; the `Graph` brings them
    _has_identity_maps = False  # in place of its own, as a control

    def __init__(
        self,
        stalk_dim: int,
        in_channels: int,
        add_self_loops: bool = False,
        add_lp: bool = False,
        add_hp: bool = False,
    ) -> None:
        super().__init__()
        check_counts(stalk_dim=stalk_dim, **{"the width of a stalk": in_channels})
        check_flags(add_self_loops=add_self_loops, add_lp=add_lp, add_hp=add_hp)
        self.stalk_dim = stalk_dim
        self.in_channels = in_channels
        self.add_self_loops = add_self_loops
        self.add_lp = add_lp
        self.add_hp = add_hp
        self.num_stalks = stalk_dim + bool(add_lp) + bool(add_hp)
        self.context_dim = self.num_stalks * in_channels

    def reset_parameters(self) -> None:
        """Gives all weights new start values."""
        reset_parts(self)
        with torch.no_grad():
            self._start()

    def _start(self) -> None:
        """Gives the layer's own parameters their start values."""
        raise NotImplementedError

    def _use_edge_types(self, count: int) -> None:
        """Gives the first `Linear` of each of its map generators a term for each type."""
        self.num_edge_types = count
        for generator in getattr(self, "map_generators", None) or [self.map_generator]:
            generator[0].add_edge_types(count)

    def _graph(
        self, x_stalk: Tensor, edge_index: Tensor | ops.Graph, edge_type: Tensor | None = None
    ) -> ops.Graph:
        """Checks those arguments, and gives the graph on which the layer runs."""
        self._check_state("x_stalk", x_stalk)
        graph = unweighted_graph(self, x_stalk, edge_index)
        if edge_type is not None:
            graph = graph.with_types(edge_type)
        self._check_types(graph)
        return graph.with_loops() if self.add_self_loops else graph

    def _check_types(self, graph: ops.Graph) -> None:
        check_typed(graph.edge_type, self.num_edge_types)

    def _check_features(self, x_feat: Tensor, graph: ops.Graph) -> None:
        check_tensor("x_feat", x_feat, graph.num_nodes, self.context_dim)
        check_fits("x_feat", x_feat, "the layer", self)

    def _check_state(self, name: str, state: Tensor, nodes: int | str = "N") -> None:
        check_tensor(name, state, nodes, self.num_stalks, self.in_channels)
        check_fits(name, state, "the layer", self)

    def _sheaf(self, learned: Sheaf) -> Sheaf:
        """That sheaf, unless the layer is a control."""
        return identity_sheaf(learned.weight) if self._has_identity_maps else learned

    def extra_repr(self) -> str:
        return f"stalk_dim={self.stalk_dim}, in_channels={self.in_channels}"


class MixingConv(SheafConv):
    """A layer that diffuses Z = W1 X W2. W1 starts as I, and W2 as a random orthogonal matrix."""

    def __init__(self, stalk_dim: int, in_channels: int, **flags: bool) -> None:
        super().__init__(stalk_dim, in_channels, **flags)
        self.W1 = parameter(self.num_stalks, self.num_stalks)
        self.W2 = parameter(self.in_channels, self.in_channels)

    def _start(self) -> None:
        nn.init.eye_(self.W1)
        self.W2.copy_(nn.init.orthogonal_(self.W2.to(sum_type(self.W2.dtype))))


class DiffusionConv(MixingConv):
    """A layer that takes NSD's step, X' = (1 + tanh eps) X - alpha · ELU(L W1 dropout(X) W2).

    Args:
        alpha: the start value of the learned step size.
        add_eps: learn eps, which otherwise is 0.
    """

    def __init__(
        self,
        stalk_dim: int,
        in_channels: int,
        *,
        alpha: float,
        add_eps: bool,
        dropout: float = 0.0,
        add_self_loops: bool = False,
        add_lp: bool = False,
        add_hp: bool = False,
    ) -> None:
        super().__init__(
            stalk_dim, in_channels, add_self_loops=add_self_loops, add_lp=add_lp, add_hp=add_hp
        )
        check_flags(add_eps=add_eps)
        check_probability("dropout", dropout)
        self.dropout = dropout
        self._first_alpha = checked_number("alpha", alpha)
        self.alpha = parameter()
        self.eps = parameter(self.num_stalks) if add_eps else None

    def _start(self) -> None:
        super()._start()
        self.alpha.fill_(self._first_alpha)
        if self.eps is not None:
            self.eps.zero_()

    def _step_size(self) -> Tensor:
        return self.alpha

    def _step_options(self) -> dict[str, Any]:
        return {
            "w1": self.W1,
            "w2": self.W2,
            "alpha": self._step_size(),
            "eps": self.eps,
            "add_lp": self.add_lp,
            "add_hp": self.add_hp,
            "dropout": self.dropout if self.training else 0.0,
        }

    def _step(self, x: Tensor, graph: ops.Graph, u: Tensor, sheaf: Sheaf, **options: Any) -> Tensor:
        """The step with the sheaf that is made from u, and further options of `ops.nsd_layer`."""
        options |= self._sheaf(sheaf).arguments(graph) | self._step_options()
        return ops.nsd_layer(x, graph, u, **options)

    def _identity_step(self, x: Tensor, graph: ops.Graph) -> Tensor:
        """The step with A = B = I."""
        nothing = x.new_zeros(x.shape[0], 1)
        return self._step(x, graph, nothing, identity_sheaf(x.new_empty(0, 2)))

    def _held_step(self, x: Tensor, graph: ops.Graph, maps: Tensor, **options: Any) -> Tensor:
        """The step with those maps for each edge, and further options of `ops.held_nsd_layer`."""
        if self._has_identity_maps:
            return self._identity_step(x, graph)
        return ops.held_nsd_layer(x, graph, maps, **options, **self._step_options())


def parameter(*shape: int) -> nn.Parameter:
    """One that `_start` will fill."""
    return nn.Parameter(torch.empty(shape))


def checked_number(name: str, value: float, least: float = -math.inf) -> float:
    """The value as a float. It must be finite, and at least `least`."""
    if isinstance(value, bool) or not (isinstance(value, numbers.Real) and math.isfinite(value)):
        raise ValueError(f"{name} must be a finite number, not {value!r}")
    if value < least:
        raise ValueError(f"{name} must be at least {least}, not {value}")
    return float(value)
