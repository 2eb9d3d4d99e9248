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

# In a chunk's states on a CPU. Most of the work is on far narrower rows, in many small calls.
CHUNK_NUMBERS = 2**20


def _moved(
    beta: float, mixer: Tensor, x_i: Tensor, own_i: Tensor, x_j: Tensor, own_j: Tensor, maps: Tensor
) -> Tensor:
    """Those edges' A and B, [n, 2, d, d], after their own step of diffusion. Δ is never formed:
    Δ Xᵀ follows from the d x d products X_i X_jᵀ and own = X Xᵀ.

    Args:
        mixer: turns the entries of a map M into those of Wf1 M Wf2.
    """
    mixed = (maps.flatten(2) @ mixer).view_as(maps)
    a, b = (part.contiguous() for part in mixed.unbind(1))
    cross = ops.stalk_products(x_i, x_j)
    of_a = times(b, cross.mT) - times(a, own_i)
    of_b = times(a, cross) - times(b, own_j)
    return maps.add(torch.stack([of_a, of_b], dim=1).tanh(), alpha=beta)


class JointDiffusionConv(DiffusionConv):
    """Moves each edge's maps, and then takes General NSD's step with no gradient through S::

        Δ = Wf1 (A Wf2 X_i - B Wf2 X_j)
        A' = A - beta tanh(Δ X_iᵀ)      B' = B + beta tanh(Δ X_jᵀ)

    **It holds 2 d² numbers for each edge.** X is the state's learned stalks.

    Args:
        beta: the maps stay as they are unless it is above 0.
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
        self.beta = checked_number("beta", beta)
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
        graph = self._graph(x_stalk, edge_index)
        x = cast(x_stalk, sum_type(x_stalk.dtype))
        with without_autocast(x):
            maps = self._next_maps(x[:, : self.stalk_dim].contiguous(), graph, maps)
            out = self._held_step(x, graph, maps, clamp=True, detach_roots=True)
        return cast(out, x_stalk.dtype), maps

    def _next_maps(self, x: Tensor, graph: ops.Graph, maps: Tensor | None) -> Tensor:
        d, beta = self.stalk_dim, max(self.beta, 0.0)
        mixer = cast(torch.kron(self.Wf1.T.contiguous(), self.Wf2), x.dtype)
        move = functools.partial(_moved, beta, mixer)
        chunk_size = CHUNK_NUMBERS // (d * max(x.shape[2], 2 * d)) + 1 if x.is_cpu else None
        on_edges = functools.partial(ops.edge_values, chunk_size=chunk_size)
        of_nodes = x, ops.stalk_products(x, x)
        if maps is not None:
            check_tensor("maps", maps, graph.num_edges, 2, d, d)
            maps = cast(maps, x.dtype)
            return on_edges(move, graph, of_nodes, of_nodes, maps) if beta else maps
        if self.init_map_generator is None:
            raise ValueError("only a first layer makes maps, so pass this one the last layer's")

        weight, bias, *last = (cast(part, x.dtype) for part in self.init_map_generator.weights())
        last = [part.roll(d * d, 0) for part in last]  # it gives B first
        of_sender, of_receiver = node_raw(x.flatten(1), weight, bias)

        def first_maps(
            x_i: Tensor, own_i: Tensor, q_i: Tensor, x_j: Tensor, own_j: Tensor, p_j: Tensor
        ) -> Tensor:
            made = F.linear((p_j + q_i).relu(), *last).unflatten(1, (2, d, d))
            return move(x_i, own_i, x_j, own_j, made) if beta else made

        return on_edges(first_maps, graph, (*of_nodes, of_receiver), (*of_nodes, of_sender))


class JointDiffusionModel(FamilyModel):
    """`JointDiffusionConv` layers in the ELU frame of `FamilyModel`.

    Args:
        add_self_loops: ignored, as published.
    """

    supports_edge_type = False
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
