"""*Bundle Neural Networks* (Bamberger, Barbero, Dong and Bronstein, 2024)."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .. import ops
from .._checks import check_choice, check_counts
from .._parts import as_it_is_now, is_plain, weight_and_bias
from .._recording import (
    GraphSheaf,
    is_recording,
    maps_of_nodes,
    note_end,
    note_sheaf,
    note_state,
)
from ._lean import in_chunks, lean, takes_chunks
from ._model import Dropout, Model, Options
from ._neighbours import neighbour_mean


@dataclasses.dataclass(frozen=True)
class BundleOptions(Options):
    num_layers: int = 5
    hidden_dim: int = 512
    num_bundles: int = 32
    num_gnn: int = 5
    tau: float = 0.1
    max_degree: int = 12
    dropout: float = 0.2
    hidden_dim_multiplier: float = 1
    normalization: str = "LayerNorm"
    model_name: str = "BUNN"
    bundle_dim: int = 2
    orth_meth: str = "euler"
    num_heads: int = 8
    input_dropout: float = 0.0

    def __post_init__(self) -> None:
        super().__post_init__()
        check_counts(hidden_dim=self.hidden_dim, num_bundles=self.num_bundles)
        check_counts(**{"hidden_dim times hidden_dim_multiplier": self.inner_dim})
        check_choice("normalization", self.normalization, ("LayerNorm", "None"))
        for name in ("model_name", "bundle_dim", "orth_meth"):
            check_choice(name, getattr(self, name), [getattr(BundleOptions, name)])
        if self.hidden_dim % (2 * self.num_bundles):
            raise ValueError(
                f"hidden_dim ({self.hidden_dim}) must be divisible by "
                f"twice num_bundles ({self.num_bundles})"
            )

    @property
    def inner_dim(self) -> int:
        return int(self.hidden_dim * self.hidden_dim_multiplier)

    def norm(self) -> nn.Module:
        return nn.LayerNorm(self.hidden_dim) if self.normalization == "LayerNorm" else nn.Identity()


class FeedForward(nn.Module):
    """Two linear layers with GELU between them, and dropout after each."""

    def __init__(self, inputs: int, hidden: int, outputs: int, dropout: float) -> None:
        super().__init__()
        self.linear_1 = nn.Linear(inputs, hidden)
        self.linear_2 = nn.Linear(hidden, outputs)
        self.drop = Dropout(dropout)

    def forward(self, u: Tensor, second_half: Tensor | None = None) -> Tensor:
        """Of u, or of [u ; second_half]."""
        if second_half is None:
            hidden = self.linear_1(u)
        elif is_plain(self.linear_1, nn.Linear):  # joining the halves would take as long
            weight, bias = weight_and_bias(self.linear_1)
            of_first, of_second = weight.chunk(2, dim=1)
            hidden = F.linear(second_half, of_second).add_(F.linear(u, of_first, bias))
        else:
            hidden = self.linear_1(torch.cat([u, second_half], dim=1))
        return self.drop(self.linear_2(F.gelu(self.drop(hidden))))


def _goes_by_chunks(part: nn.Module, h: Tensor) -> bool:
    """Whether that part should take h in chunks, and has no module that might mix the nodes."""
    own = (nn.Linear, nn.LayerNorm, nn.Identity, Dropout, FeedForward, Block, Angles)
    layers = (
        layer for layer in part.modules() if not isinstance(layer, (nn.ModuleDict, nn.ModuleList))
    )
    return takes_chunks(h) and all(any(is_plain(layer, kind) for kind in own) for layer in layers)


class Block(nn.Module):
    """FF([u ; message(u)]), for u = norm(h); if `residual`, plus h."""

    def __init__(self, options: BundleOptions) -> None:
        super().__init__()
        channels = options.hidden_dim
        self.normalization = options.norm()
        feed_forward = FeedForward(2 * channels, options.inner_dim, channels, options.dropout)
        self.module = nn.ModuleDict({"feed_forward_module": feed_forward})

    def forward(
        self, h: Tensor, message: Callable[[Tensor], Tensor], residual: bool = False
    ) -> Tensor:
        def finish(h: Tensor, u: Tensor, heard: Tensor) -> Tensor:
            out = self.module["feed_forward_module"](u, heard)
            return h + out if residual else out

        def finish_chunk(h: Tensor, heard: Tensor) -> Tensor:
            return finish(h, self.normalization(h), heard)  # so that u is not kept

        if _goes_by_chunks(self, h):
            return in_chunks(as_it_is_now(self, finish_chunk), h, message(self.normalization(h)))
        u = self.normalization(h)
        return finish(h, u, message(u))


class Angles(nn.Module):
    """A residual GraphSAGE that gives each of a node's bundles its angle."""

    def __init__(self, options: BundleOptions) -> None:
        super().__init__()
        self.input_linear = nn.Linear(options.hidden_dim, options.hidden_dim)
        self.drop = Dropout(options.dropout)
        self.residual_modules = nn.ModuleList(Block(options) for _ in range(options.num_gnn))
        self.output_normalization = options.norm()
        self.output_linear = nn.Linear(options.hidden_dim, options.num_bundles)

    def forward(self, h: Tensor, graph: ops.Graph) -> Tensor:
        is_chunked = _goes_by_chunks(self, h)
        h = in_chunks(as_it_is_now(self, self._embed), h) if is_chunked else self._embed(h)
        for block in self.residual_modules:
            h = block(h, lambda u: neighbour_mean(u, graph), residual=True)
        return in_chunks(as_it_is_now(self, self._read_out), h) if is_chunked else self._read_out(h)

    def _embed(self, h: Tensor) -> Tensor:
        return F.gelu(self.drop(self.input_linear(h)))

    def _read_out(self, h: Tensor) -> Tensor:
        return self.output_linear(self.output_normalization(h))


def _rotations(angles: Tensor) -> Tensor:
    """The four entries of the rotation by each angle, [n, 4]."""
    cos, sin = angles.cos().flatten(), angles.sin().flatten()
    return torch.stack([cos, -sin, sin, cos], dim=1)


def turn(h: Tensor, angles: Tensor) -> Tensor:
    """Views a node as bundles x 2 x features, and rotates each bundle by its angle."""
    bundles = h.unflatten(1, (angles.shape[1], 2, -1)).flatten(0, 1)
    return ops.apply_node_maps(bundles, _rotations(angles), maps="full", tanh=False).view(h.shape)


def _described(graph: ops.Graph, angles: Tensor) -> GraphSheaf:
    """The sheaf with A = Q_i and B = Q_j, in which each bundle is two stalks."""
    of_bundles = (_rotations(column).unflatten(1, (2, 2)) for column in angles.unbind(1))
    return GraphSheaf(graph, [maps_of_nodes(q, q, 2 * k) for k, q in enumerate(of_bundles)])


class BUNNModel(Model):
    """Each layer turns the nodes into a common frame by Q, lets heat spread, and turns them back::

        h' = h + Qᵀ FF([u ; H Q u])     u = norm(h)     H = Σ_k (-tau (I - r Adj r))^k / k!

    It is meant for symmetric graphs. `edge_index[1]` receives, as in PyG, and r_v = max(1, edges
    that v sends)^(-1/2). As published, the first half of FF's input is not turned.
    """

    _output_layer = "output_linear"
    _Options = BundleOptions
    _sheaf_parts = _map_parts = ("enc_computers",)
    _depth_option = "num_layers"
    _default_layers = BundleOptions.num_layers

    def __init__(self, *, input_dim: int, output_dim: int, **options: Any) -> None:
        super().__init__(input_dim, output_dim, options)
        self._warn_if_set(["num_heads"])
        settings = self.options
        channels = settings.hidden_dim
        self.input_linear = nn.Linear(input_dim, channels)
        self.drop = Dropout(settings.dropout)
        layers = range(settings.num_layers)
        self.residual_modules = nn.ModuleList(Block(settings) for _ in layers)
        self.enc_computers = nn.ModuleList(self._angle_computer() for _ in layers)
        self.output_normalization = settings.norm()
        self.output_linear = nn.Linear(channels, output_dim)

    @classmethod
    def _size_options(cls, hidden_dim: int, num_stalks: int) -> dict[str, int]:
        return {"hidden_dim": hidden_dim, "num_bundles": num_stalks}

    def _angle_computer(self) -> nn.Module:
        """A new part that gives one layer's angles: a GNN, or without `num_gnn` an MLP."""
        options = self.options
        if options.num_gnn:
            return Angles(options)
        channels = options.hidden_dim
        return FeedForward(channels, channels, options.num_bundles, options.dropout)

    def forward(self, x: Tensor, edge_index: Tensor | ops.Graph) -> Tensor:
        """Features [N, input_dim], dense or sparse, to logits [N, output_dim], or [N] for one."""
        graph = self._graph(x, edge_index)
        input_dropout = self.options.input_dropout if self.training else 0.0
        h = F.gelu(self.drop(ops.encode(self.input_linear, x, input_dropout)))
        stalks = 2 * self.options.num_bundles
        shape = stalks, self.options.hidden_dim // stalks
        note_state(h.unflatten(1, shape))
        for block, computer in zip(self.residual_modules, self.enc_computers, strict=True):
            angles = self._angles(computer, h, graph)
            if is_recording():
                note_sheaf(h, functools.partial(_described, graph, angles))
            h = h + lean(as_it_is_now(block, self._step), h, block, angles, graph)
            note_state(h.unflatten(1, shape))
        note_end()
        return self.output_linear(self.output_normalization(h)).squeeze(1)

    def _angles(self, computer: nn.Module, h: Tensor, graph: ops.Graph) -> Tensor:
        if self._has_identity_maps:
            return h.new_zeros(h.shape[0], self.options.num_bundles)
        if not self.options.num_gnn:
            return computer(h)
        # The states of a GraphSAGE for each layer would be most of the memory.
        return ops.recomputed(as_it_is_now(computer, computer), h, graph)

    def _differs_in_training(self) -> bool:
        return self.options.input_dropout > 0 or super()._differs_in_training()

    def _step(self, h: Tensor, block: nn.Module, angles: Tensor, graph: ops.Graph) -> Tensor:
        """Qᵀ FF([u ; H Q u]), where Q turns by those angles."""
        in_common_frame = block(h, lambda u: self._heat(turn(u, angles), graph))
        return turn(in_common_frame, -angles)

    def _heat(self, u: Tensor, graph: ops.Graph) -> Tensor:
        """H u. Each term is the one before times -tau L / k, for L = I - r Adj r."""
        wide = torch.promote_types(u.dtype, torch.float32)
        sent = ops.weighted_degree(graph, u.shape[0], flow="target_to_source").to(wide).clamp(min=1)
        no_raw_values = (u.new_empty(u.shape[0], 0),) * 2
        laplacian = ops.SheafLaplacian(
            graph, no_raw_values, 1, maps="identity", degree=sent, root=sent.rsqrt()
        )
        k = torch.arange(1, self.options.max_degree + 1, dtype=wide, device=u.device)
        recurrence = F.pad(-self.options.tau / k.unsqueeze(1), (0, 2))
        return laplacian.polynomial(u.unsqueeze(1), k.new_ones(len(k) + 1), recurrence).squeeze(1)
