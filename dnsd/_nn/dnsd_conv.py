"""`DNSDConv`: one self-contained DNSD layer for PyG models."""

import functools
from collections.abc import Callable
from typing import Any, ParamSpec

import torch
from torch import Tensor, nn

from .._checks import check_choice, check_fits, check_tensor, stalk_width
from .._declaration import FLOWS
from .._edge_types import check_typed, typed_graph
from .._parts import reset_parts
from ..ops import Graph, bipartite_graph, weighted_graph
from .diffusion import ALIASES, Builder, Diffusion, LayerParts, Options, make_norm
from .inputs import weight_and_attr

P = ParamSpec("P")


def _refusing_two_widths(init: Callable[P, None]) -> Callable[P, None]:
    """Explains the call `DNSDConv(in_channels, out_channels)`, which suits most layers of PyG."""

    @functools.wraps(init)
    def checked(*args: P.args, **kwargs: P.kwargs) -> None:
        if len(args) > 2 or kwargs.keys() & {"in_channels", "out_channels"}:  # args[0] is self
            raise TypeError(
                "DNSDConv keeps its width, so it takes one number of channels, and num_stalks= "
                "that divides it, as in DNSDConv(16, num_stalks=4); to change the width, put a "
                "Linear before or after it"
            )
        init(*args, **kwargs)

    return checked


class DNSDConv(nn.Module):
    """The layer of *Deep Neural Sheaf Diffusion* (Bourgerie, Girdzijauskas, Fodor, 2026).

    A node's features are d stalks of width f. For an edge from j to i, with learned maps A and B::

        M_i  = Σ_e r_i r_j Aᵀ B X_j             r_v = max(1, edges that v sends)^(-1/2)
        X_i' = norm((1 + eps) X_i - gate · tanh(W1 M_i W2))

    Messages go from `edge_index[0]` to `edge_index[1]`, as in PyG; the paper's models go the other
    way.

    Args:
        channels: d · f, the width of both input and output.
        num_stalks: d.
        map_type: `"diagonal"`, `"full"` or `"orthogonal"`.
        adj: send B X_j; otherwise the difference A X_i - B X_j.
        odd: tanh; otherwise ReLU.
        gate: a learned gate on each stalk.
        flow: `"source_to_target"`, or `"target_to_source"` for the paper's direction.
        edge_dim: the width of `edge_attr`. Both maps' raw values then gain a linear term in it.
        num_edge_types: `edge_type` then numbers each edge's relation from 0, and both maps' raw
            values gain a learned term for it.
        **options:
            ortho_method: `"qr"` (default), `"cayley"`, `"matrix_exp"` or `"householder"`.
            layer_norm_mode: `"embedding"` (over all channels, default), `"stalk"` or `None`.
            stalk_dropout: the chance that a stalk's step is dropped in training (0).
            use_diff_mlp: pass each edge's message through an MLP before Aᵀ (off).
            freeze_restriction_maps: leave the maps' builders untrained (off).
            as_printed: the paper's printed equations, not its code's: the activation between the
                weights, one scalar eps, and by default the norm per stalk (off).
            warm_start: start from weights with which the layer averages its neighbours, as a GCN
                does. It needs `adj`, and diagonal or full maps (off).
    """

    edge_dim: int | None = None
    num_edge_types: int | None = None
    _output_layer = None  # it is one layer, so its output is its embedding

    @_refusing_two_widths
    def __init__(
        self,
        channels: int,
        *,
        num_stalks: int,
        map_type: str = "diagonal",
        adj: bool = True,
        odd: bool = True,
        gate: bool = True,
        flow: str = "source_to_target",
        edge_dim: int | None = None,
        num_edge_types: int | None = None,
        **options: Any,
    ) -> None:
        super().__init__()
        check_choice("flow", flow, FLOWS)
        d = num_stalks
        f = stalk_width("channels", channels, num_stalks)
        for alias, name in ALIASES.items():
            if alias in options:
                raise TypeError(f"DNSDConv has no option {alias!r}; here it is called {name!r}")
        options |= {"edge_dim": edge_dim, "num_edge_types": num_edge_types}
        parsed = Options.parse(
            "DNSDConv", map_type=map_type, adj=adj, odd=odd, gate=gate, **options
        )
        self.channels = int(channels)
        self.num_stalks = int(num_stalks)
        self.flow = flow
        self.edge_dim = edge_dim
        self.num_edge_types = num_edge_types
        self.source_builder = Builder(d, f, parsed)
        self.target_builder = Builder(d, f, parsed, sign=-1)
        self.conv = Diffusion(d, f, parsed)
        self.norm = make_norm(d, f, parsed)

    def reset_parameters(self) -> None:
        """Gives all weights new start values."""
        reset_parts(self)

    def forward(
        self,
        x: Tensor | tuple[Tensor, Tensor],
        edge_index: Tensor | Graph,
        edge_weight: Tensor | None = None,
        *,
        edge_attr: Tensor | None = None,
        edge_type: Tensor | None = None,
    ) -> Tensor:
        """[N, channels] to [N, channels]; or (x_src, x_dst), both that wide, to the receivers'.

        `edge_weight` [E] scales each edge's message. It does not enter the degrees r. With
        bipartite input, a receiver's r counts the edges that it receives.
        """
        edge_weight, edge_attr = weight_and_attr(self.edge_dim, edge_weight, edge_attr)
        if edge_type is None and isinstance(edge_index, Graph):
            edge_type = edge_index.edge_type
        check_typed(edge_type, self.num_edge_types)
        rest = self.flow, self._parts(), edge_attr, edge_type
        if isinstance(x, (tuple, list)):
            two_sided, edge_weight = bipartite_graph(edge_index, x, edge_weight)
            states = self._state(x[0]), self._state(x[1])
            out = self.conv(states, two_sided, edge_weight, *rest)
        else:
            state = self._state(x)
            graph, edge_weight = weighted_graph(edge_index, x, edge_weight)
            out = self.conv(state, graph, edge_weight, *rest)
        return out.flatten(1)

    def restriction_maps(
        self,
        x: Tensor,
        edge_index: Tensor | Graph,
        edges: Tensor | None = None,
        *,
        edge_attr: Tensor | None = None,
        edge_type: Tensor | None = None,
    ) -> tuple[Tensor, Tensor]:
        """The learned A and B, [n, d, d], of the columns `edges` of `edge_index` (default: all)."""
        state = self._state(x)
        graph = typed_graph(weighted_graph(edge_index, x)[0], edge_type, self.num_edge_types)
        _, edge_attr = weight_and_attr(self.edge_dim, None, edge_attr)
        return self.conv.maps_of(state, graph, edges, edge_attr, self.flow, self._parts())

    def _parts(self) -> LayerParts:
        return LayerParts(self.source_builder, self.target_builder, self.norm)

    def _state(self, x: Tensor) -> Tensor:
        """Checks features [N, channels], and views them as a state [N, d, f]."""
        check_tensor("x", x, "N", self.channels)
        check_fits("x", x, "the layer", self.conv)
        return torch.unflatten(x, 1, (self.num_stalks, self.channels // self.num_stalks))

    def __repr__(self) -> str:
        options = self.conv.options
        of_edges = {"edge_dim": self.edge_dim, "num_edge_types": self.num_edge_types}
        more = "".join(f", {name}={size}" for name, size in of_edges.items() if size)
        return (
            f"DNSDConv({self.channels}, num_stalks={self.num_stalks}, "
            f"map_type={options.map_type!r}, adj={options.adj}, odd={options.odd}, "
            f"gate={options.gate}{more})"
        )
