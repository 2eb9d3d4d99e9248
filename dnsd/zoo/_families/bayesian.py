"""*Bayesian Sheaf Neural Networks* (Gillespie et al., 2024)."""

import enum
import functools
from collections.abc import Iterator
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ... import ops
from ..._checks import check_count, check_tensor
from ..._declaration import BayesianModel
from ..._recording import is_recording, note_sheaf
from ..._tensors import cast, node_raw, sum_type, without_autocast
from . import rotations
from .frame import FamilyModel
from .layer import DiffusionConv, checked_number
from .sheaves import CLAMP_VAL, Choices, MapKind, Sheaf, chosen, on_whole_pair, pair_width


class BSNNVariant(Choices):
    """The maps of a `BSNNModel`: random rotations for ORTHOGONAL, and otherwise Gaussian."""

    DIAGONAL = enum.auto()
    GENERAL = enum.auto()
    ORTHOGONAL = enum.auto()
    LOW_RANK = enum.auto()


class BSNNConv(DiffusionConv):
    """NSD's step on a sheaf that is drawn anew in each call, in evaluation too.

    With (m, q) = weight [h_j ; h_i], the sender's map is::

        B = map(tanh m + exp(v / 2) ξ)      ξ standard normal      v = -ELU(-q)
        B = P map(tanh m)                   for ORTHOGONAL, where P is a random rotation

    A is the B of the reverse edge, or the edge's own B if it has none.
    """

    def __init__(
        self,
        stalk_dim: int,
        in_channels: int,
        *,
        variant: BSNNVariant | str = BSNNVariant.DIAGONAL,
        alpha: float = 1.0,
        rank: int = 1,
        orth_strategy: str = "cayley",
        clamp_val: float = CLAMP_VAL,
        add_eps: bool = True,
        dropout: float = 0.0,
        add_lp: bool = False,
        add_hp: bool = False,
    ) -> None:
        super().__init__(
            stalk_dim,
            in_channels,
            alpha=alpha,
            add_eps=add_eps,
            dropout=dropout,
            add_lp=add_lp,
            add_hp=add_hp,
        )
        self.variant = chosen("variant", variant, BSNNVariant)
        self._kind = MapKind.of(self.variant, stalk_dim, orth_strategy, rank, clamp_val)
        self._rotates = self.variant is BSNNVariant.ORTHOGONAL
        if self._rotates and stalk_dim < 2:
            raise ValueError(f"{self.variant} needs a stalk_dim of at least 2, not {stalk_dim}")
        self.mean_dim = self._kind.width
        self.scale_dim = 1 if self._rotates else self._kind.width
        self.reset_parameters()

    def forward(
        self,
        x_feat: Tensor,
        x_stalk: Tensor,
        edge_index: Tensor | ops.Graph,
        weight: Tensor,
        draw: ops.Draw | None = None,
    ) -> Tensor:
        """h [N, d' · f] and x_stalk [N, d', f] to [N, d', f].

        Args:
            weight: [`mean_dim` + `scale_dim`, 2 d' f], which all of a model's layers share.
            draw: by default a new one.
        """
        graph = self._graph(x_stalk, edge_index)
        self._check_features(x_feat, graph)
        check_tensor("weight", weight, self.mean_dim + self.scale_dim, 2 * self.context_dim)
        if self._has_identity_maps:
            return self._identity_step(x_stalk, graph)
        if draw is None:
            draw = ops.Draw.new(x_stalk.device)
        if not self._rotates:
            sheaf = Sheaf(weight, None, self._kind.maps, clamp=self._kind.clamps)
            return self._step(x_stalk, graph, x_feat, sheaf, draw=draw)

        options = self._step_options()
        signs = (-1.0,) * options.pop("add_lp") + (1.0,) * options.pop("add_hp")
        ends = node_raw(cast(x_feat, sum_type(x_feat.dtype)), weight, None)
        sheaf_of = graph, ends, self._kind.maps, signs, draw
        if is_recording():
            note_sheaf(x_stalk, functools.partial(rotations.described, *sheaf_of, self.stalk_dim))
        return ops.nsd_step(x_stalk, functools.partial(rotations.laplacian, *sheaf_of), **options)


class SheafLearner(nn.Module):
    """The weights that give each edge's m and q."""

    def __init__(self, layer: BSNNConv, sparse_learner: bool) -> None:
        super().__init__()
        self._context_dim = layer.context_dim
        inputs = pair_width(layer.context_dim, layer.in_channels, sparse_learner)
        self.lin_mean = nn.Linear(inputs, layer.mean_dim, bias=False)
        self.lin_scale = nn.Linear(inputs, layer.scale_dim, bias=False)

    def forward(self) -> Tensor:
        """Both as one matrix, for the whole of [h_j ; h_i]."""
        both = torch.cat([self.lin_mean.weight, self.lin_scale.weight])
        return on_whole_pair(both, self._context_dim)


def gaussian_kl(graph: ops.Graph, of_sender: Tensor, of_receiver: Tensor) -> Tensor:
    """The sum over the edges of ½ Σ (μ² + exp v - 1 - v), from the two ends' parts of (m, q)."""
    (m_j, q_j), (m_i, q_i) = (part.tensor_split(2, dim=1) for part in (of_sender, of_receiver))

    def of_variances(q_i: Tensor, q_j: Tensor) -> Tensor:
        v = -F.elu(-(q_i + q_j))
        return v.expm1() - v

    of_means = ops.degree(graph, (m_i, m_j), m_i.shape[1])  # with diagonal maps, Aᵀ A = μ²
    return (of_means + ops.aggregate_function(of_variances, graph, q_i, q_j)).sum() / 2


class _Pass(NamedTuple):
    """What the KL term of a forward pass follows from."""

    h: Tensor
    weight: Tensor
    graph: ops.Graph
    draw: ops.Draw


class BSNNModel(FamilyModel, BayesianModel):
    """`BSNNConv` layers in the ELU frame of `FamilyModel`. They all draw from one distribution,
    which is made from the encoder's output. It is meant for symmetric graphs.

    Add `kl_loss()` to the loss in training, as dnsd's own trainer does.

    Args:
        ensemble_size: the draws that a prediction averages.
        kl_weight: our addition. In dnsd's trainer, the KL term's weight rises to this.
    """

    _has_elu = True
    supports_edge_type = False
    _sheaf_parts = ("sheaf_learner",)
    _map_parts = ("sheaf_learner",)
    _last_pass: _Pass | None = None

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        stalk_dim: int = 4,
        hidden_dim: int = 16,
        num_layers: int = 2,
        variant: BSNNVariant | str = BSNNVariant.DIAGONAL,
        alpha: float = 1.0,
        rank: int = 1,
        orth_strategy: str = "cayley",
        clamp_val: float = CLAMP_VAL,
        add_eps: bool = True,
        input_dropout: float = 0.0,
        dropout: float = 0.0,
        normalize_output: bool = False,
        jknet: bool = False,
        add_lp: bool = False,
        add_hp: bool = False,
        sparse_learner: bool = False,
        second_linear: bool = False,
        learn_alpha: bool = True,
        ensemble_size: int = 3,
        *,
        kl_weight: float = 0.01,
    ) -> None:
        def layer(_: int) -> BSNNConv:
            return BSNNConv(
                stalk_dim,
                hidden_dim,
                variant=variant,
                alpha=alpha,
                rank=rank,
                orth_strategy=orth_strategy,
                clamp_val=clamp_val,
                add_eps=add_eps,
                dropout=dropout,
                add_lp=add_lp,
                add_hp=add_hp,
            )

        super().__init__(
            in_channels,
            out_channels,
            num_layers,
            layer,
            input_dropout=input_dropout,
            dropout=dropout,
            normalize_output=normalize_output,
            jknet=jknet,
            second_linear=second_linear,
            learn_alpha=learn_alpha,
        )
        check_count("ensemble_size", ensemble_size)
        self.variant = self.layers[0].variant
        self.ensemble_size = ensemble_size
        self.kl_weight = checked_number("kl_weight", kl_weight, least=0)
        self.sheaf_learner = SheafLearner(self.layers[0], sparse_learner)

    def kl_loss(self) -> Tensor:
        """The last pass's KL divergence from the prior, as the mean over the edges and with its
        gradient. It is 0 before a pass, and without edges."""
        last = self._last_pass
        if last is None or last.graph.num_edges == 0:
            return self.encoder.weight.new_zeros(())
        of_sender, of_receiver = node_raw(cast(last.h, sum_type(last.h.dtype)), last.weight, None)
        with without_autocast(of_sender):
            if self.variant is BSNNVariant.ORTHOGONAL:
                ends = of_sender[:, -1], of_receiver[:, -1]
                return rotations.kl(last.graph, ends, self.stalk_dim, last.draw).mean()
            return gaussian_kl(last.graph, of_sender, of_receiver) / last.graph.num_edges

    @torch.no_grad()
    def predict_proba(
        self, x: Tensor, edge_index: Tensor | ops.Graph, num_samples: int | None = None
    ) -> Tensor:
        """The classes' probabilities in that many passes, [samples, N, classes]. By default there
        are `ensemble_size`."""
        num_samples = self.ensemble_size if num_samples is None else num_samples
        check_count("num_samples", num_samples)
        graph = self._graph(x, edge_index)
        return torch.stack([self(x, graph).softmax(1) for _ in range(num_samples)])

    def _diffuse(self, state: Tensor, graph: ops.Graph) -> Iterator[Tensor]:
        h, weight = state.flatten(1), self.sheaf_learner()
        of_kl, *of_layers = self._draws(1 + len(self.layers), state.device)
        if not self.layers[0]._has_identity_maps:
            self._last_pass = _Pass(h, weight, graph, of_kl)
        for layer, draw in zip(self.layers, of_layers, strict=True):
            state = layer(h, state, graph, weight, draw)
            yield state

    def _draws(self, count: int, device: torch.device) -> list[ops.Draw]:
        fixed = self._fixed_draw
        seeds = [None if fixed is None else fixed * count + k for k in range(count)]
        return [ops.Draw.new(device, seed) for seed in seeds]

    def __getstate__(self) -> dict[str, object]:
        """A copy or a pickle leaves out the last pass, whose tensors are part of a graph."""
        return super().__getstate__() | {"_last_pass": None}
