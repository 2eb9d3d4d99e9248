"""After *Sheaf Hypergraph Networks* (Duta, Cassarà, Silvestri and Liò, 2023): the linear model."""

import enum
import functools
from collections.abc import Hashable
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ... import ops
from ..._bipartite import Bipartite
from ..._checks import check_choice, check_count, check_flags, check_probability
from ..._recording import HypergraphSheaf, is_recording, note_end, note_sheaf, note_state
from ..._tensors import can_look_at, cast, node_raw, sum_type, without_autocast
from .._model import mixed, times
from .frame import FamilyModel
from .layer import MixingConv, checked_number
from .sheaves import Choices, Generator, MapKind, Sheaf, chosen

TO_NODES = "target_to_source"


class HSNNVariant(Choices):
    """The maps of an `HSNNModel`, as in `NSDVariant`."""

    DIAGONAL = enum.auto()
    GENERAL = enum.auto()
    ORTHOGONAL = enum.auto()
    LOW_RANK = enum.auto()


class _Hypergraph(NamedTuple):
    """A checked `hyperedge_index`, sorted once for all layers."""

    columns: Tensor  # the index as it was given
    members: Bipartite
    degrees: Tensor  # [N, 1]: each node's hyperedges
    sizes: Tensor  # [M, 1]: each hyperedge's nodes, or 1 if it has none

    @classmethod
    def of(
        cls, index: "Tensor | ops.Graph | _Hypergraph", x: Tensor, count: int | None
    ) -> "_Hypergraph":
        """Over the rows of x. A `Graph` has a hyperedge for each node, which holds its senders,
        each as often as its edge is repeated."""
        if isinstance(index, _Hypergraph):
            return index
        if isinstance(index, Tensor) and index.layout != torch.strided:
            index = ops.Graph(index, x.shape[0])
        may_repeat = isinstance(index, ops.Graph)
        if isinstance(index, ops.Graph):
            count = index.num_nodes if count is None else count
            index = index.edge_index
        _check_shape(index)
        if count is None:
            count = _count_of(index)
        check_count("num_hyperedges", count, least=0)
        if can_look_at(index):
            _check_members(index, x.shape[0], count)
            if not may_repeat:
                _check_for_repeats(index, count)

        like = torch.empty(0, dtype=x.dtype, device=x.device)
        members, _ = ops.bipartite_graph(
            index, (like.new_empty(x.shape[0], 0), like.new_empty(count, 0))
        )
        nodes, hyperedges = index.long()
        sizes = _counts(hyperedges, count).clamp(min=1)
        return cls(index, members, _counts(nodes, x.shape[0]), sizes)

    def sums(self, of_nodes: Tensor) -> Tensor:
        """From [N, width] to the sum over each hyperedge's nodes, [M, width]."""
        nothing = of_nodes[:, :0], of_nodes.new_empty(self.sizes.shape[0], 0)
        if not of_nodes.shape[1]:
            return nothing[1]
        state = of_nodes.unsqueeze(1)
        return ops.aggregate_one_end(state, self.members, nothing, maps="identity").squeeze(1)


def _counts(numbers: Tensor, size: int) -> Tensor:
    """How often each of the numbers below `size` occurs, [size, 1]."""
    return numbers.new_zeros(size).index_add(0, numbers, torch.ones_like(numbers)).unsqueeze(1)


def _check_shape(index: object) -> None:
    if not isinstance(index, Tensor) or index.dtype not in (torch.int64, torch.int32):
        found = index.dtype if isinstance(index, Tensor) else type(index).__name__
        raise TypeError(f"hyperedge_index must be a tensor of int64 or int32, not {found}")
    if index.dim() != 2 or index.shape[0] != 2:
        raise ValueError(f"hyperedge_index must have shape [2, members], not {list(index.shape)}")


def _count_of(index: Tensor) -> int:
    """One more than the highest hyperedge."""
    if not index.shape[1]:
        return 0
    # torch.compile can read the index, at the price of a graph break.
    if not (can_look_at(index) or torch.compiler.is_dynamo_compiling()):
        raise ValueError("where hyperedge_index is traced or has no values, pass num_hyperedges")
    return max(int(index[1].max()) + 1, 0)


def _check_members(index: Tensor, num_nodes: int, num_hyperedges: int) -> None:
    for numbers, what, count in zip(
        index, ("node", "hyperedge"), (num_nodes, num_hyperedges), strict=True
    ):
        if len(strangers := numbers[(numbers < 0) | (numbers >= count)]):
            problem = f"has the {what} {int(strangers[0])}, but there are {count} {what}s"
            raise ValueError(f"hyperedge_index {problem}")


def _check_for_repeats(index: Tensor, num_hyperedges: int) -> None:
    keys = (index[0].long() * num_hyperedges + index[1]).sort().values
    if len(repeats := keys[1:][keys[1:] == keys[:-1]]):
        node, hyperedge = divmod(int(repeats[0]), num_hyperedges)
        raise ValueError(f"hyperedge_index puts node {node} in hyperedge {hyperedge} twice")


class HSNNConv(MixingConv):
    """With one map for each node v in a hyperedge e, h the flat state, and Z = W1 dropout(X) W2::

        F = map(tanh(G [h_v ; the mean of h over e]))      R_v = (τ I + Σ_e Fᵀ F)^(-1/2)
        X_v' = ELU(R_v Σ_e Fᵀ (the mean over e of F R Z) + X_v)

    R is a pseudo-inverse; see `ops.inverse_root`.

    Args:
        residual: otherwise X_v is not added, and a node in no hyperedge loses its features.
        degree_regularization: τ.
    """

    def __init__(
        self,
        stalk_dim: int,
        in_channels: int,
        *,
        variant: HSNNVariant | str = HSNNVariant.DIAGONAL,
        dropout: float = 0.0,
        residual: bool = False,
        degree_regularization: float = 0.0,
        orth_strategy: str = "cayley",
        rank: int = 1,
    ) -> None:
        super().__init__(stalk_dim, in_channels)
        check_probability("dropout", dropout)
        check_flags(residual=residual)
        self.variant = chosen("variant", variant, HSNNVariant)
        self._kind = MapKind.of(self.variant, stalk_dim, orth_strategy, rank)
        if rank > stalk_dim:
            raise ValueError(f"rank must be from 1 to the stalk_dim {stalk_dim}, not {rank}")
        self.dropout = dropout
        self.residual = residual
        # As text: torch.compile(dynamic=True) would make a float symbolic.
        self._tau = repr(checked_number("degree_regularization", degree_regularization, least=0))
        generator = Generator(2 * self.context_dim, self._kind.width, bias=False)
        self.map_generator = nn.Sequential(generator)
        self.reset_parameters()

    def forward(
        self,
        x_stalk: Tensor,
        hyperedge_index: Tensor | ops.Graph | _Hypergraph,
        num_hyperedges: int | None = None,
    ) -> Tensor:
        """[N, d, f] to [N, d, f]. The other arguments are `HSNNModel`'s."""
        self._check_state("x_stalk", x_stalk)
        hypergraph = _Hypergraph.of(hyperedge_index, x_stalk, num_hyperedges)
        sheaf = self._sheaf(Sheaf(self.map_generator[0].weight, None, self._kind.maps))  # type: ignore[arg-type]
        with without_autocast(x_stalk):
            x = cast(x_stalk, sum_type(x_stalk.dtype))
            p, q = node_raw(x.flatten(1), sheaf.weight, None)
            ends = p, hypergraph.sums(q) / hypergraph.sizes
            if is_recording():
                fields = hypergraph.columns, hypergraph.members, ends, sheaf.maps, self.stalk_dim
                note_sheaf(x_stalk, functools.partial(HypergraphSheaf, *fields))
            root = self._root(sheaf, hypergraph, ends)
            z = mixed(ops.dropout(x, self.dropout if self.training else 0.0), self.W1, self.W2)

            sums = ops.aggregate_one_end(times(root, z), hypergraph.members, ends, maps=sheaf.maps)
            means = sums / hypergraph.sizes.unsqueeze(2)
            heard = ops.aggregate_one_end(
                means, hypergraph.members, ends, maps=sheaf.maps, transpose=True
            )
            out = times(root, heard)
            return cast(F.elu(out + x if self.residual else out), x_stalk.dtype)

    def _root(self, sheaf: Sheaf, hypergraph: _Hypergraph, ends: tuple[Tensor, Tensor]) -> Tensor:
        """R, [N, d, d] or diagonals [N, d]."""
        d, tau = self.stalk_dim, float(self._tau)
        if sheaf.is_orthogonal:
            degree = hypergraph.degrees.to(ends[0].dtype).expand(-1, d)
        else:
            degree = ops.degree(hypergraph.members, ends, d, maps=sheaf.maps, flow=TO_NODES)
        eye = 1 if degree.dim() == 2 else torch.eye(d, dtype=degree.dtype, device=degree.device)
        return ops.inverse_root(degree + tau * eye, add_identity=False)


class HSNNModel(FamilyModel):
    """An encoder with ELU and dropout, `HSNNConv` layers, and a decoder."""

    _has_elu = True

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        stalk_dim: int = 4,
        hidden_dim: int = 16,
        num_layers: int = 2,
        variant: HSNNVariant | str = HSNNVariant.DIAGONAL,
        input_dropout: float = 0.0,
        dropout: float = 0.0,
        residual: bool = False,
        degree_regularization: float = 0.0,
        orth_strategy: str = "cayley",
        rank: int = 1,
    ) -> None:
        def layer(_: int) -> HSNNConv:
            return HSNNConv(
                stalk_dim,
                hidden_dim,
                variant=variant,
                dropout=dropout,
                residual=residual,
                degree_regularization=degree_regularization,
                orth_strategy=orth_strategy,
                rank=rank,
            )

        super().__init__(
            in_channels,
            out_channels,
            num_layers,
            layer,
            input_dropout=input_dropout,
            dropout=dropout,
            normalize_output=False,
        )
        self.variant = self.layers[0].variant

    def forward(  # type: ignore[override]
        self,
        x: Tensor,
        hyperedge_index: Tensor | ops.Graph | _Hypergraph,
        *,
        num_hyperedges: int | None = None,
        task: str = "node",
    ) -> Tensor:
        """Features [N, in_channels], dense or sparse, to logits [N, out_channels].

        Args:
            hyperedge_index: a column (v, e) puts node v in hyperedge e. Both count from 0.
            num_hyperedges: by default one more than the highest e. A hyperedge may be empty.
            task: with `"hyperedge"`, the logits are those of each hyperedge's sum of states.
        """
        check_choice("task", task, ("node", "hyperedge"))
        self._check_features(x)
        hypergraph = _Hypergraph.of(hyperedge_index, x, num_hyperedges)
        state = self._encode(x)
        for layer in self.layers:
            state = layer(state, hypergraph)
            note_state(state)
        note_end()
        flat = state.flatten(1)
        return self.decoder(flat if task == "node" else hypergraph.sums(flat))

    def _graph_key(self) -> Hashable:
        return "hypergraph"

    def _own_graph(self, x: Tensor, graph: ops.Graph, batch: Tensor | None) -> object:
        return _Hypergraph.of(graph, x, None)
