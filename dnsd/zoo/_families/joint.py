"""*Joint Diffusion Processes as an Inductive Bias in Sheaf Neural Networks* (Hernandez Caralt et
al., 2024): the maps diffuse along with the features."""

import functools
from collections.abc import Iterator

import torch
import torch.nn.functional as F
from torch import Tensor

from ... import ops
from ..._checks import check_flags, check_tensor
from ..._tensors import cast, node_raw, sum_type, without_autocast
from .._model import times
from .frame import FamilyModel
from .layer import DiffusionConv, checked_number, parameter
from .sheaves import MapMLP, warn_ignored


def _moved(beta: float, wf1: Tensor, wf2: Tensor, x_i: Tensor, x_j: Tensor, maps: Tensor) -> Tensor:
    """Those edges' A and B, [n, 2, d, d], after their own step of diffusion."""
    # Wf1 M Wf2 is linear in M's entries, so one product serves all edges.
    weighted = maps.flatten(2) @ torch.kron(wf1.T.contiguous(), wf2)
    a, b = weighted.unflatten(2, wf1.shape).unbind(1)
    delta = times(a, x_i) - times(b, x_j)
    return maps + beta * torch.stack([-delta @ x_i.mT, delta @ x_j.mT], dim=1).tanh()


class JointDiffusionConv(DiffusionConv):
    """Moves each edge's maps, and then takes General NSD's step with no gradient through S::

        Δ = Wf1 (A Wf2 X_i - B Wf2 X_j)
        A' = A - beta tanh(Δ X_iᵀ)      B' = B + beta tanh(Δ X_jᵀ)

    **It holds 2 d² numbers for each edge.** X is the state's learned stalks.

    Args:
        is_first: the layer makes the first maps, by an MLP of [X_j ; X_i].
    """

    def __init__(
        self,
        stalk_dim: int,
        in_channels: int,
        *,
        beta: float = 1.0,
        alpha: float = 1.0,
        add_eps: bool = True,
        dropout: float = 0.0,
        add_lp: bool = False,
        add_hp: bool = False,
        is_first: bool = True,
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
        check_flags(is_first=is_first)
        self.beta = checked_number("beta", beta, least=0)
        self.Wf1 = parameter(stalk_dim, stalk_dim)
        self.Wf2 = parameter(stalk_dim, stalk_dim)
        sizes = 2 * stalk_dim * in_channels, in_channels, 2 * stalk_dim**2
        self.init_map_generator = MapMLP(*sizes, gain=1.0) if is_first else None
        self.reset_parameters()

    def _start(self) -> None:
        super()._start()
        for weight in (self.Wf1, self.Wf2):
            torch.nn.init.eye_(weight)

    def forward(
        self, x_stalk: Tensor, edge_index: Tensor | ops.Graph, maps: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """The next state [N, d', f] and the next A and B [E, 2, d, d], from the last ones. Only the
        first layer needs no `maps`."""
        graph = self._graph(None, x_stalk, edge_index)
        x = cast(x_stalk, sum_type(x_stalk.dtype))
        with without_autocast(x):
            maps = self._next_maps(x[:, : self.stalk_dim].contiguous(), graph, maps)
            out = self._held_step(x, graph, maps, clamp=True, detach_roots=True)
        return cast(out, x_stalk.dtype), maps

    def _next_maps(self, x: Tensor, graph: ops.Graph, maps: Tensor | None) -> Tensor:
        d, beta = self.stalk_dim, self.beta
        move = functools.partial(_moved, beta, cast(self.Wf1, x.dtype), cast(self.Wf2, x.dtype))
        if maps is not None:
            check_tensor("maps", maps, graph.num_edges, 2, d, d)
            maps = cast(maps, x.dtype)
            return ops.edge_values(move, graph, x, x, maps) if beta else maps
        if self.init_map_generator is None:
            raise ValueError("only a first layer makes maps, so pass this one the last layer's")

        weight, bias, *last = (cast(part, x.dtype) for part in self.init_map_generator.weights())
        of_sender, of_receiver = node_raw(x.flatten(1), weight, bias)

        def first_maps(x_i: Tensor, q_i: Tensor, x_j: Tensor, p_j: Tensor) -> Tensor:
            b_and_a = F.linear((p_j + q_i).relu(), *last).unflatten(1, (2, d, d))
            return move(x_i, x_j, b_and_a.flip(1)) if beta else b_and_a.flip(1)

        return ops.edge_values(first_maps, graph, (x, of_receiver), (x, of_sender))


class JointDiffusionModel(FamilyModel):
    """`JointDiffusionConv` layers in the ELU frame of `FamilyModel`.

    Args:
        add_self_loops: ignored, as published.
    """

    _has_elu = True
    _sheaf_parts = ("init_map_generator", "Wf1", "Wf2")
    _map_parts = _sheaf_parts

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        stalk_dim: int = 4,
        hidden_dim: int = 16,
        num_layers: int = 2,
        beta: float = 1.0,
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
        learn_alpha: bool = True,
    ) -> None:
        def layer(position: int) -> JointDiffusionConv:
            return JointDiffusionConv(
                stalk_dim,
                hidden_dim,
                beta=beta,
                alpha=alpha,
                add_eps=add_eps,
                dropout=dropout,
                add_lp=add_lp,
                add_hp=add_hp,
                is_first=position == 0,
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
        warn_ignored(type(self).__name__, add_self_loops=add_self_loops)

    def _diffuse(self, state: Tensor, graph: ops.Graph) -> Iterator[Tensor]:
        maps = None
        for layer in self.layers:
            state, maps = layer(state, graph, maps)
            yield state
