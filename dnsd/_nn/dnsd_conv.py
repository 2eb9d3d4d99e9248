"""`DNSDConv`: one self-contained DNSD layer for PyG models."""

from typing import Any

from torch import Tensor, nn

from .._checks import check_choice, check_matches, check_tensor
from .._graph import Graph, as_graph
from .diffusion import ALIASES, Builder, Diffusion, Options, make_norm, projection, stalk_width

RECEIVER_ROW = {"source_to_target": 1, "target_to_source": 0}


class DNSDConv(nn.Module):
    """The layer of *Deep Neural Sheaf Diffusion* (Bourgerie, Girdzijauskas, Fodor, 2026).

    A node's features are d stalks of width f. For an edge from j to i, with learned maps A and B::

        M_i  = Σ_e r_i r_j Aᵀ B X_j             r_v = max(1, edges that v sends)^(-1/2)
        X_i' = norm((1 + eps) X_i - gate · tanh(W1 M_i W2))

    Messages go from `edge_index[0]` to `edge_index[1]`, as in PyG; the paper's models go the other
    way. `adj`, `odd` and `gate` are **on** by default here, and **off** in `create_model`.

    Args:
        channels: d · f, the width of both input and output.
        num_stalks: d.
        map_type: `"diagonal"`, `"full"` or `"orthogonal"`.
        adj: send B X_j; otherwise the difference A X_i - B X_j.
        odd: tanh; otherwise ReLU.
        gate: a learned gate on each stalk.
        flow: `"source_to_target"`, or `"target_to_source"` for the paper's direction.
        **options:
            ortho_method: `"qr"` (default), `"cayley"`, `"matrix_exp"` or `"householder"`.
            layer_norm_mode: `"embedding"` (over all channels, default), `"stalk"` or `None`.
            stalk_dropout: the chance that a stalk's step is dropped in training (0).
            use_diff_mlp: pass each edge's message through an MLP before Aᵀ (off).
            freeze_restriction_maps: leave the maps' builders untrained (off).
            as_printed: the paper's printed equations, not its code's: the activation between the
                weights, one scalar eps, and by default the norm per stalk (off).
    """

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
        **options: Any,
    ) -> None:
        super().__init__()
        check_choice("flow", flow, RECEIVER_ROW)
        d, f = num_stalks, stalk_width("channels", channels, num_stalks)
        for alias, name in ALIASES.items():
            if alias in options:
                raise TypeError(f"DNSDConv has no option {alias!r}; here it is called {name!r}")
        parsed = Options.parse(
            "DNSDConv", map_type=map_type, adj=adj, odd=odd, gate=gate, **options
        )
        self.channels, self.num_stalks, self.flow = int(channels), int(num_stalks), flow
        self.source_builder = Builder(d, f, parsed)
        self.target_builder = Builder(d, f, parsed)
        self.conv = Diffusion(d, f, parsed)
        self.norm = make_norm(d, f, parsed)

    def reset_parameters(self) -> None:
        for part in (self.source_builder, self.target_builder, self.conv, self.norm):
            if part is not None:
                part.reset_parameters()

    def forward(self, x: Tensor, edge_index: Tensor | Graph) -> Tensor:
        """[N, channels] to [N, channels]."""
        check_tensor("x", x, "N", self.channels)
        check_matches("x", x, "the layer", self.conv.W1)
        graph, row = as_graph(edge_index, x), RECEIVER_ROW[self.flow]
        out: Tensor = self.conv(
            x.unflatten(1, (self.num_stalks, -1)),
            graph._flow(row),
            graph._scale(1 - row, x.dtype),
            projection(self.source_builder, self.target_builder),
            self.norm,
        )
        return out.flatten(1)

    def __repr__(self) -> str:
        options = self.conv.options
        return (
            f"DNSDConv({self.channels}, num_stalks={self.num_stalks}, "
            f"map_type={options.map_type!r}, adj={options.adj}, odd={options.odd}, "
            f"gate={options.gate})"
        )
