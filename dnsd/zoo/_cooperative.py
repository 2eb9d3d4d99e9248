"""*Cooperative Sheaf Neural Networks* (Ribeiro, Tenório, Belieni, Souza and Mesquita, 2025)."""

import dataclasses
import functools
import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .. import ops
from .._checks import check_choice, check_counts
from .._parts import reset_parts
from .._recording import (
    GraphSheaf,
    is_recording,
    maps_of_nodes,
    note_end,
    note_sheaf,
    note_state,
)
from ._model import Dropout, LeftWeights, Model, RightWeights, StalkOptions, leak, mix
from ._orthogonal import ORTHOGONAL, orthogonal_width

FLOW = "target_to_source"  # edge_index[0] receives


@dataclasses.dataclass(frozen=True)
class CooperativeOptions(StalkOptions):
    conformal: bool = True
    gnn_layers: int = 0
    gnn_hidden: int = 16
    gnn_default: int = 1
    layer_norm: bool = False
    batch_norm: bool = False
    num_heads: int = 1

    def __post_init__(self) -> None:
        super().__post_init__()
        self.check_above(1, "d")
        check_counts(gnn_hidden=self.gnn_hidden, num_heads=self.num_heads)
        check_choice("gnn_default", self.gnn_default, (1, 2))

    def act(self, x: Tensor) -> Tensor:
        return F.gelu(x) if self.use_act else x


def _mlp(options: CooperativeOptions, channels: int, width: int) -> nn.Module:
    hidden = options.gnn_hidden
    return nn.Sequential(nn.Linear(channels, hidden), nn.ReLU(), nn.Linear(hidden, width))


def _sage(options: CooperativeOptions, channels: int, width: int) -> nn.Module:
    """One of the authors' two GraphSAGE networks, as `gnn_default` chooses."""
    from ._pyg import GraphSAGE

    sizes = channels, options.gnn_hidden, options.gnn_layers, width
    if options.gnn_default == 1:
        network = GraphSAGE(*sizes, norm="layer")
        network.dropout = Dropout(0.0)
    else:
        network = GraphSAGE(*sizes, act="gelu", project=True)
        network.dropout = Dropout(0.2)
    return network


class ConformalMaps(nn.Module):
    """Each node's map: a scale times an orthogonal matrix, both from p = φ(h)."""

    is_constant = False  # p = 0, as a control

    def __init__(self, options: CooperativeOptions) -> None:
        super().__init__()
        channels = options.d * options.hidden_channels
        width = orthogonal_width(options.orth, options.d) + options.conformal
        self.options = options
        self.phi = (
            _sage(options, channels, width)
            if options.gnn_layers
            else _mlp(options, channels, width)
        )

    def forward(self, h: Tensor, graph: ops.Graph) -> tuple[Tensor, Tensor]:
        """The orthogonal matrices' parameters [N, width], and the scales [N]."""
        options = self.options
        p = self.phi(h, graph) if options.gnn_layers else self.phi(h)
        p = p.to(torch.promote_types(p.dtype, torch.float32))
        if self.is_constant:
            p = torch.zeros_like(p)
        if not options.conformal:
            return p, p.new_ones(p.shape[0])
        return p[:, :-1], p[:, -1].clamp(max=math.log(10)).exp()


def turn(z: Tensor, p: Tensor, factor: Tensor, orth: str, back: bool) -> Tensor:
    """factor · orth(tanh p) Z at each node, or with `back` the transpose of that map."""
    if orth == "householder":  # the others differ from the kernels' families of their names
        return ops.apply_node_maps(z, p, maps=orth, transpose=back, scale=factor)
    entries = ORTHOGONAL[orth](p.tanh(), z.shape[1]).flatten(1)
    return ops.apply_node_maps(z, entries, maps="full", tanh=False, transpose=back, scale=factor)


class CooperativeLayer(nn.Module):
    """With maps T = t·orth and S = s·orth, where node i receives m_i edges and sends n_i::

        P(Z; a, k)_i = m_i a_i² r_i² Z_i - r_i T_iᵀ Σ_j r_j S_j Z_j        r = (1 + k a²)^(-1/2)
        X' = (1 + tanh eps) X - GELU(dropout(P(P(W1 X W2ᵀ; t, m); s, n)))

    The paper takes s first; its checkpoints were trained in this order.
    """

    def __init__(self, options: CooperativeOptions) -> None:
        super().__init__()
        self.options = options
        self.drop = Dropout(options.dropout)
        self.lin_left_weights = LeftWeights(options.d) if options.left_weights else None
        self.lin_right_weights = (
            RightWeights(options.hidden_channels) if options.right_weights else None
        )
        self.epsilons = nn.Parameter(torch.zeros(options.d, 1))
        self.in_maps_learner = ConformalMaps(options)
        self.out_maps_learner = ConformalMaps(options)

    def reset_parameters(self) -> None:
        reset_parts(self)
        nn.init.zeros_(self.epsilons)

    def forward(self, x: Tensor, graph: ops.Graph) -> Tensor:
        p_out, t = self.out_maps_learner(x.flatten(1), graph)
        p_in, s = self.in_maps_learner(x.flatten(1), graph)
        if is_recording():
            note_sheaf(x, functools.partial(self._described, graph, (p_out, t), (p_in, s)))
        m = ops.weighted_degree(graph, x.shape[0], flow=FLOW)
        n = ops.weighted_degree(graph, x.shape[0])
        z = mix(x, self.lin_left_weights, self.lin_right_weights).to(t.dtype)
        for a, k in ((t, m), (s, n)):
            r = (1 + k * a.square()).rsqrt()
            sent = turn(z, p_in, r * s, self.options.orth, back=False)
            heard = ops.aggregate(sent, graph, maps="identity", flow=FLOW)
            degree = (m * (a * r).square()).unsqueeze(1).expand(z.shape[:2])
            own = ops.apply_node_maps(z, degree, tanh=False)
            z = own.add_(turn(heard, p_out, -r * t, self.options.orth, back=True))
        return leak(x, self.epsilons, self.options.act(self.drop(z.to(x.dtype))))

    def _described(self, graph: ops.Graph, *learned: tuple[Tensor, Tensor]) -> GraphSheaf:
        """The sheaf with A = T_i and B = S_j, from the parameters and the scales of T and of S."""
        d, like = self.options.d, learned[0][1]
        eyes = torch.eye(d, dtype=like.dtype, device=like.device).expand(len(like), d, d)
        a, b = (turn(eyes, p, scale, self.options.orth, back=False) for p, scale in learned)
        return GraphSheaf(graph, [maps_of_nodes(a, b)], FLOW)


class CSNN(Model):
    """A sheaf network in which each node chooses how much to send and how much to listen.

    It takes any graph, and **`edge_index[0]` receives**, the opposite of PyG.
    """

    flow = FLOW
    _Options = CooperativeOptions
    _sheaf_parts = _map_parts = ("in_maps_learner", "out_maps_learner")

    def __init__(self, *, input_dim: int, output_dim: int, **options: Any) -> None:
        super().__init__(input_dim, output_dim, options)
        settings = self.options
        if not settings.gnn_layers:
            self._warn_if_set(["gnn_default"])
        channels = settings.d * settings.hidden_channels
        layers = range(settings.layers)
        self.lin1 = nn.Linear(input_dim, channels)
        self.input_drop = Dropout(settings.input_dropout)
        self.drop = Dropout(settings.dropout)
        self.coop_layers = nn.ModuleList(CooperativeLayer(settings) for _ in layers)
        self.layer_norms = nn.ModuleList(
            nn.LayerNorm(channels) for _ in layers if settings.layer_norm
        )
        self.batch_norm = nn.ModuleList(
            nn.BatchNorm1d(channels) for _ in layers if settings.batch_norm
        )
        self.mlp = nn.Sequential()
        for _ in range(settings.num_heads - 1):
            self.mlp.append(nn.Linear(channels, channels))
            self.mlp.append(nn.GELU())
        self.mlp.append(nn.Linear(channels, output_dim))

    @property
    def _output_layer(self) -> str:
        return f"mlp.{len(self.mlp) - 1}"

    def _use_identity_maps(self) -> None:
        """All nodes get one orthogonal matrix and the scale 1, so that Tᵀ S = I."""
        for part in self.modules():
            if isinstance(part, ConformalMaps):
                part.is_constant = True

    def forward(self, x: Tensor, edge_index: Tensor | ops.Graph) -> Tensor:
        """Features [N, input_dim], dense or sparse, to logits [N, output_dim]."""
        options = self.options
        graph = self._graph(x, edge_index)
        h = options.act(ops.encode(self.lin1, x, self.input_drop.rate()))
        shape = options.d, options.hidden_channels
        note_state(h.unflatten(1, shape))
        for position, layer in enumerate(self.coop_layers):
            h = layer(self.drop(h).unflatten(1, shape), graph).flatten(1)
            if options.layer_norm:
                h = self.layer_norms[position](h)
            if options.batch_norm:
                h = self.batch_norm[position](h)
            note_state(h.unflatten(1, shape))
        note_end()
        return self.mlp(h)
