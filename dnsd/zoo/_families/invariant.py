"""The rotation-invariant sheaf network of Hernandez Caralt et al. (2024), whose maps depend on
the features only through their products."""

from collections.abc import Iterator

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ... import ops
from ..._checks import check_flags, check_tensor
from ..._parts import as_it_is_now
from ..._tensors import cast, sum_type, without_autocast
from .._model import times
from .frame import FamilyModel
from .layer import DiffusionConv
from .sheaves import warn_ignored


class RotationInvariantConv(DiffusionConv):
    """General NSD's step, with maps from U, which is the learned stalks of u::

        A = ELU(Linear(U_i U_jᵀ A_prev))      B = Aᵀ

    **It holds d² numbers for each edge.**
    """

    def __init__(
        self,
        stalk_dim: int,
        in_channels: int,
        *,
        alpha: float = 1.0,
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
        self.map_generator = nn.Sequential(nn.Linear(stalk_dim**2, stalk_dim**2))
        self.reset_parameters()

    def forward(
        self,
        x_feat: Tensor,
        x_stalk: Tensor,
        edge_index: Tensor | ops.Graph,
        maps: Tensor | None = None,
    ) -> tuple[Tensor, Tensor]:
        """The next state [N, d', f] and A [E, d, d], from u [N, d' · f], the state and A_prev, for
        which None stands for I."""
        graph = self._graph(x_stalk, edge_index)
        self._check_features(x_feat, graph)
        x = cast(x_stalk, sum_type(x_stalk.dtype))
        with without_autocast(x):
            u = cast(x_feat, x.dtype).reshape(x.shape)[:, : self.stalk_dim].contiguous()
            maps = self._next_maps(u, graph, maps)

            def step(x: Tensor, a: Tensor) -> Tensor:
                return self._held_step(x, graph, torch.stack([a, a.mT], dim=1), clamp=True)

            # So that the pair is not held as well.
            out = ops.recomputed(as_it_is_now(self, step), x, maps)
        return cast(out, x_stalk.dtype), maps

    def _next_maps(self, u: Tensor, graph: ops.Graph, earlier: Tensor | None) -> Tensor:
        d, (linear,) = self.stalk_dim, self.map_generator
        assert isinstance(linear, nn.Linear)
        weight, bias = cast(linear.weight, u.dtype), cast(linear.bias, u.dtype)

        def build(u_i: Tensor, u_j: Tensor, a_prev: Tensor | None = None) -> Tensor:
            products = ops.stalk_products(u_i, u_j)
            if a_prev is not None:
                products = times(products, a_prev)
            return F.elu(F.linear(products.flatten(1), weight, bias)).unflatten(1, (d, d))

        if earlier is None:
            return ops.edge_values(build, graph, u, u)
        check_tensor("maps", earlier, graph.num_edges, d, d)
        return ops.edge_values(build, graph, u, u, cast(earlier, u.dtype))


class RotationInvariantModel(FamilyModel):
    """`RotationInvariantConv` layers in the ELU frame of `FamilyModel`.

    Args:
        add_self_loops: ignored, as published.
        time_dep: each layer's A_prev is the A of the layer before, and otherwise I.
    """

    supports_edge_type = False
    _has_elu = True

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        stalk_dim: int = 4,
        hidden_dim: int = 16,
        num_layers: int = 2,
        alpha: float = 1.0,
        add_self_loops: bool = False,
        add_eps: bool = True,
        input_dropout: float = 0.0,
        dropout: float = 0.0,
        normalize_output: bool = False,
        jknet: bool = False,
        add_lp: bool = False,
        add_hp: bool = False,
        second_linear: bool = False,
        time_dep: bool = True,
        learn_alpha: bool = True,
    ) -> None:
        def layer(_: int) -> RotationInvariantConv:
            return RotationInvariantConv(
                stalk_dim,
                hidden_dim,
                alpha=alpha,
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
        check_flags(time_dep=time_dep)
        warn_ignored(type(self).__name__, add_self_loops=add_self_loops)
        self.time_dep = time_dep

    def _diffuse(self, state: Tensor, graph: ops.Graph) -> Iterator[Tensor]:
        maps = None
        for position, layer in enumerate(self.layers):
            earlier = maps if self.time_dep else None
            state, maps = layer(self._context(state, position), state, graph, earlier)
            yield state
