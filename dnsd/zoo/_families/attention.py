"""*Sheaf Attention Networks* (Barbero, Bodnar, Sáez de Ocáriz Borde and Liò, 2022)."""

import enum
import functools
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ... import ops
from ..._checks import check_count, check_flags
from ..._recording import GraphSheaf, is_recording, note_sheaf
from ..._tensors import cast, node_raw, sum_type, without_autocast
from .._model import mixed
from .frame import FamilyModel
from .layer import MixingConv, checked_number, parameter
from .sheaves import (
    CLAMP_VAL,
    Choices,
    Generator,
    MapKind,
    MapMLP,
    Sheaf,
    chosen,
    pair_width,
    warn_ignored,
)


class SheafAttnVariant(Choices):
    """The update of a `SheafAttnModel`: without a residual, or with one."""

    SHEAFAN = enum.auto()
    RES_SHEAFAN = enum.auto()


class SheafAttnConv(MixingConv):
    """Each head h has its own orthogonal maps A = map(MLP_h [u_i ; u_j]), and its own attention::

        w_e = the softmax, over the edges into i, of LeakyReLU(a_h · [V u_i ; V u_j])
        M_i = the mean over h of Σ_e w_e Aᵀ B Z_j
        X' = ELU(M), or for RES_SHEAFAN (1 + tanh eps) X + ELU(M - Z)

    A loop is always appended to each node.
    """

    def __init__(
        self,
        stalk_dim: int,
        in_channels: int,
        *,
        variant: SheafAttnVariant | str = SheafAttnVariant.SHEAFAN,
        num_heads: int = 1,
        leaky_relu_slope: float = 0.2,
        clamp_val: float = CLAMP_VAL,
        orth_strategy: str = "cayley",
        add_eps: bool = False,
        sparse_learner: bool = False,
    ) -> None:
        super().__init__(stalk_dim, in_channels, add_self_loops=True)
        check_count("num_heads", num_heads)
        check_flags(add_eps=add_eps)
        self.variant = chosen("variant", variant, SheafAttnVariant)
        self._is_residual = self.variant is SheafAttnVariant.RES_SHEAFAN
        warn_ignored(self.variant, add_eps=add_eps and not self._is_residual)
        self._kind = MapKind.of(self.variant, stalk_dim, orth_strategy, clamp_val=clamp_val)
        self.num_heads = num_heads
        # As text: torch.compile(dynamic=True) would make a float symbolic.
        self._slope = repr(checked_number("leaky_relu_slope", leaky_relu_slope, least=0))
        inputs = pair_width(self.context_dim, in_channels, sparse_learner)
        self.map_generators: Any = nn.ModuleList(
            MapMLP(inputs, in_channels, self._kind.width) for _ in range(num_heads)
        )
        self.attn_projection = Generator(self.context_dim, in_channels, bias=False, gain=1.0)
        self.attn_score_vec = parameter(num_heads, 2 * in_channels)
        self.eps = parameter(stalk_dim) if add_eps and self._is_residual else None
        self.reset_parameters()

    def _start(self) -> None:
        super()._start()
        nn.init.xavier_uniform_(self.attn_score_vec)
        if self.eps is not None:
            self.eps.zero_()

    def forward(self, x_feat: Tensor, x_stalk: Tensor, edge_index: Tensor | ops.Graph) -> Tensor:
        """x_feat [N, d · f] and x_stalk [N, d, f] to [N, d, f]."""
        graph = self._graph(x_stalk, edge_index)
        self._check_features(x_feat, graph)
        with without_autocast(x_stalk):
            x = cast(x_stalk, sum_type(x_stalk.dtype))
            z = mixed(x, self.W1, self.W2)
            shares = self._attention(cast(x_feat, x.dtype), graph) / self.num_heads
            if is_recording():
                note_sheaf(x_stalk, functools.partial(self._described, graph, x_feat, shares))
            message = None
            for sheaf, share in zip(self._heads(), shares.unbind(1), strict=True):
                of_head = sheaf.aggregate(z, graph, sheaf.ends(x_feat), share)
                message = of_head if message is None else message + of_head
            assert message is not None
            return cast(self._update(x, z, message), x_stalk.dtype)

    def _heads(self) -> list[Sheaf]:
        learned = (each.sheaf(self._kind, self.context_dim) for each in self.map_generators)
        return [self._sheaf(sheaf) for sheaf in learned]

    def _described(self, graph: ops.Graph, u: Tensor, shares: Tensor) -> GraphSheaf:
        """The sheaf with a part for each head, whose edges are weighted by its attention."""
        heads = zip(self._heads(), shares.unbind(1), strict=True)
        return GraphSheaf(graph, [head.described(graph, u, self.stalk_dim, w) for head, w in heads])

    def _attention(self, u: Tensor, graph: ops.Graph) -> Tensor:
        """w, [E, heads]."""
        halves = self.attn_score_vec.unflatten(1, (2, self.in_channels))
        on_pair = torch.matmul(cast(halves, u.dtype), cast(self.attn_projection.weight, u.dtype))
        scores = node_raw(u, on_pair.flatten(1), None)
        return ops.edge_softmax(graph, scores, negative_slope=float(self._slope))

    def _update(self, x: Tensor, z: Tensor, message: Tensor) -> Tensor:
        if not self._is_residual:
            return F.elu(message)
        kept = x if self.eps is None else (1 + self.eps.tanh()).unsqueeze(1) * x
        return kept + F.elu(message - z)


class SheafAttnModel(FamilyModel):
    """`SheafAttnConv` layers in the plain frame of `FamilyModel`."""

    _has_elu = False
    _sheaf_parts = ("map_generators",)
    _map_parts = ("map_generators",)

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        stalk_dim: int = 4,
        hidden_dim: int = 16,
        num_layers: int = 2,
        variant: SheafAttnVariant | str = SheafAttnVariant.SHEAFAN,
        num_heads: int = 1,
        leaky_relu_slope: float = 0.2,
        clamp_val: float = CLAMP_VAL,
        orth_strategy: str = "cayley",
        input_dropout: float = 0.0,
        dropout: float = 0.0,
        normalize_output: bool = True,
        jknet: bool = False,
        add_eps: bool = False,
        sparse_learner: bool = False,
        second_linear: bool = False,
    ) -> None:
        def layer(_: int) -> SheafAttnConv:
            return SheafAttnConv(
                stalk_dim,
                hidden_dim,
                variant=variant,
                num_heads=num_heads,
                leaky_relu_slope=leaky_relu_slope,
                clamp_val=clamp_val,
                orth_strategy=orth_strategy,
                add_eps=add_eps,
                sparse_learner=sparse_learner,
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
        )
        self.variant = self.layers[0].variant
