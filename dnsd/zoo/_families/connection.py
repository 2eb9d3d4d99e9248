"""*Sheaf Neural Networks with Connection Laplacians* (Barbero et al., 2022)."""

from collections.abc import Hashable, Iterator

import torch
from torch import Tensor, nn

from ... import ops
from ..._checks import check_flags
from ..._tensors import cast
from .connection_graph import ConnectionGraph
from .frame import FamilyModel
from .layer import DiffusionConv, MixingConv
from .propagation import with_momentum


def _checked_graph(
    layer: MixingConv, x: Tensor, connection: ConnectionGraph
) -> tuple[ops.Graph, Tensor]:
    """The graph on which that layer runs, and its maps in the type of the state."""
    if not isinstance(connection, ConnectionGraph):
        raise TypeError(f"the layer takes a ConnectionGraph, not {type(connection).__name__}")
    return layer._graph(x, connection.graph), cast(connection.maps, x.dtype)


class ConnectionLaplacianNSDConv(DiffusionConv):
    """NSD's step, always with eps, on the fixed orthogonal maps of a `ConnectionGraph`."""

    def __init__(self, stalk_dim: int, in_channels: int, *, alpha: float = 1.0) -> None:
        super().__init__(stalk_dim, in_channels, alpha=alpha, add_eps=True)
        self.reset_parameters()

    def forward(self, x_stalk: Tensor, connection: ConnectionGraph) -> Tensor:
        """[N, d, f] to [N, d, f]."""
        return self._held_step(x_stalk, *_checked_graph(self, x_stalk, connection))


class ConnectionLaplacianNSPConv(MixingConv):
    """X_(k+1) = 2 X_k - X_(k-1) - ELU(L W1 X_k W2), with the Laplacian of a `ConnectionGraph`."""

    def __init__(self, stalk_dim: int, in_channels: int) -> None:
        super().__init__(stalk_dim, in_channels)
        self.reset_parameters()

    def _start(self) -> None:
        nn.init.xavier_uniform_(self.W1)
        nn.init.xavier_uniform_(self.W2)

    def forward(
        self, x_stalk: Tensor, connection: ConnectionGraph, x_prev: Tensor | None = None
    ) -> Tensor:
        """X_(k+1), from X_k [N, d, f] and X_(k-1), for which None stands for 0."""
        graph, maps = _checked_graph(self, x_stalk, connection)
        if x_prev is not None:
            self._check_state("x_prev", x_prev, x_stalk.shape[0])
        diffused = ops.held_nsd_layer(x_stalk, graph, maps, self.W1, self.W2, x_stalk.new_ones(()))
        return with_momentum(diffused, x_stalk, x_prev)


class ConnectionModel(FamilyModel):
    """The plain frame of `FamilyModel` on a `ConnectionGraph`. Its `dropout` falls on the whole
    state, before each layer."""

    _has_elu = False
    _sheaf_parts = ()
    _map_parts = ()
    _fixed_maps = "orthogonal"
    _has_identity_maps = False
    add_self_loops: bool

    def connection(
        self, x: Tensor, edge_index: Tensor | ops.Graph, batch: Tensor | None = None
    ) -> ConnectionGraph:
        """This model's `ConnectionGraph` for those features and edges. Pass it for `edge_index`."""
        return ConnectionGraph(x, edge_index, self.stalk_dim, self.add_self_loops, batch)

    def forward(  # type: ignore[override]
        self,
        x: Tensor,
        edge_index: Tensor | ops.Graph | ConnectionGraph,
        batch: Tensor | None = None,
    ) -> Tensor:
        """Features [N, in_channels] to logits [N, out_channels].

        Given plain edges, it builds their `connection` in every call, which takes far longer than
        the layers. `batch` is only for that: a `ConnectionGraph` has had its own.
        """
        self._check_features(x)
        if isinstance(edge_index, ConnectionGraph):
            connection = edge_index
            connection._check_is_for(self.stalk_dim, self.add_self_loops)
        elif torch.compiler.is_compiling():  # it cannot trace sizes that depend on values
            connection = torch.compiler.disable(self.connection)(x, edge_index, batch)
        else:
            connection = self.connection(x, edge_index, batch)
        if self._has_identity_maps:
            connection = connection._with_identity_maps()
        return self._decode(self._diffuse_on(self._encode(x), connection))

    def _diffuse_on(self, state: Tensor, connection: ConnectionGraph) -> Iterator[Tensor]:
        raise NotImplementedError

    def _graph_key(self) -> Hashable:
        return ConnectionGraph, self.stalk_dim, self.add_self_loops

    def _own_graph(self, x: Tensor, graph: ops.Graph, batch: Tensor | None) -> object:
        return self.connection(x, graph, batch)

    def _use_identity_maps(self) -> None:
        self._has_identity_maps = True


class ConnectionLaplacianNSDModel(ConnectionModel):
    """`ConnectionLaplacianNSDConv` layers in the frame of `ConnectionModel`."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        stalk_dim: int = 4,
        hidden_dim: int = 16,
        num_layers: int = 2,
        alpha: float = 1.0,
        add_self_loops: bool = False,
        input_dropout: float = 0.0,
        dropout: float = 0.0,
        normalize_output: bool = True,
    ) -> None:
        def layer(_: int) -> ConnectionLaplacianNSDConv:
            return ConnectionLaplacianNSDConv(
                stalk_dim,
                hidden_dim,
                alpha=alpha,
            )

        super().__init__(
            in_channels,
            out_channels,
            num_layers,
            layer,
            input_dropout=input_dropout,
            dropout=dropout,
            normalize_output=normalize_output,
        )
        check_flags(add_self_loops=add_self_loops)
        self.add_self_loops = add_self_loops

    def _diffuse_on(self, state: Tensor, connection: ConnectionGraph) -> Iterator[Tensor]:
        for layer in self.layers:
            state = layer(self.dropout_layer(state), connection)
            yield state


class ConnectionLaplacianNSPModel(ConnectionModel):
    """`ConnectionLaplacianNSPConv` layers in the frame of `ConnectionModel`."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        stalk_dim: int = 4,
        hidden_dim: int = 16,
        num_layers: int = 2,
        add_self_loops: bool = False,
        input_dropout: float = 0.0,
        dropout: float = 0.0,
        normalize_output: bool = True,
    ) -> None:
        def layer(_: int) -> ConnectionLaplacianNSPConv:
            return ConnectionLaplacianNSPConv(
                stalk_dim,
                hidden_dim,
            )

        super().__init__(
            in_channels,
            out_channels,
            num_layers,
            layer,
            input_dropout=input_dropout,
            dropout=dropout,
            normalize_output=normalize_output,
        )
        check_flags(add_self_loops=add_self_loops)
        self.add_self_loops = add_self_loops

    def _diffuse_on(self, state: Tensor, connection: ConnectionGraph) -> Iterator[Tensor]:
        earlier = None
        for layer in self.layers:
            dropped_earlier = None if earlier is None else self.dropout_layer(earlier)
            earlier, state = state, layer(self.dropout_layer(state), connection, dropped_earlier)
            yield state
