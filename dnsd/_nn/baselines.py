"""The baselines: the DNSD paper's three, and the classic GCN and GraphSAGE."""

import functools
import itertools
from collections.abc import Callable, Hashable
from typing import Any, ClassVar

import torch.nn.functional as F
from torch import Tensor, nn

from .._checks import (
    check_choice,
    check_counts,
    check_fits,
    check_flags,
    check_options,
    check_probability,
    check_tensor,
)
from .._declaration import BuiltInModel
from .._gpus import is_gpu
from .._tensors import add_up, pairs, sum_type
from ..ops import Graph, dropout, edge_ends, encode, weighted_degree, weighted_graph
from . import gat
from .between import BETWEEN_NAMES
from .diffusion import OPTION_NAMES

# The sheaf models' options. Users would expect a few of them to act, so a baseline that cannot
# follow those refuses them.
IGNORED = tuple(
    name
    for name in (*OPTION_NAMES, *BETWEEN_NAMES, "num_stalks")
    if name not in ("dropout", "input_dropout", "edge_dim", "num_edge_types")
)


class _Baseline(BuiltInModel):
    """Each takes the keyword `input_dropout`, on the features or on the values of sparse ones."""

    _ignored_options = IGNORED
    input_dropout = 0.0  # for pickles from before this option

    def __init__(
        self,
        input_dim: int,
        hidden_dim: int,
        output_dim: int,
        num_layers: int,
        input_dropout: float,
        sheaf_options: dict[str, object],
    ) -> None:
        super().__init__()
        check_counts(input_dim=input_dim, hidden_dim=hidden_dim, output_dim=output_dim)
        check_counts(num_layers=num_layers)
        check_options(type(self).__name__, sheaf_options, IGNORED)
        check_probability("input_dropout", input_dropout)
        self.input_dim = input_dim
        self.input_dropout = input_dropout

    def reset_parameters(self) -> None:
        """Gives all weights new start values."""
        for module in self.modules():
            if module is not self and hasattr(module, "reset_parameters"):
                module.reset_parameters()  # type: ignore[operator]

    def _features(self, x: Tensor) -> Tensor:
        """The features after their dropout, once they are known to fit the model."""
        check_tensor("x", x, "N", self.input_dim, sparse=True)
        check_fits("x", x, "the model", self)
        return dropout(x, self.input_dropout if self.training else 0.0)

    def _differs_in_training(self) -> bool:
        return self.input_dropout > 0 or super()._differs_in_training()


class MLP(_Baseline):
    """Linear layers with ReLU and dropout between them. It ignores the edges."""

    def __init__(
        self,
        input_dim: int,
        hidden_dim: int,
        output_dim: int,
        num_layers: int = 2,
        dropout: float = 0.5,
        *,
        input_dropout: float = 0.0,
        **sheaf_options: Any,
    ) -> None:
        super().__init__(
            input_dim, hidden_dim, output_dim, num_layers, input_dropout, sheaf_options
        )
        check_probability("dropout", dropout)
        widths = [input_dim, *[hidden_dim] * (num_layers - 1), output_dim]
        self.layers = nn.ModuleList(nn.Linear(*pair) for pair in itertools.pairwise(widths))
        self.dropout = dropout

    @property
    def _output_layer(self) -> str:
        return f"layers.{len(self.layers) - 1}"

    def forward(self, x: Tensor, edge_index: Tensor | Graph | None = None) -> Tensor:
        """Features [N, input_dim] to logits [N, output_dim]."""
        rate = self.dropout if self.training else 0.0
        first, *others = self.layers
        x = encode(first, self._features(x))
        for layer in others:
            x = layer(dropout(x.relu(), rate))
        return x

    def _differs_in_training(self) -> bool:
        return self.dropout > 0 or super()._differs_in_training()


class GAT(_Baseline):
    """PyG's GATConv with ELU; the last layer has one head and gives the classes.

    `heads` is lowered until it divides `hidden_dim`.
    """

    def __init__(
        self,
        input_dim: int,
        hidden_dim: int,
        output_dim: int,
        num_layers: int = 2,
        heads: int = 3,
        *,
        input_dropout: float = 0.0,
        **sheaf_options: Any,
    ) -> None:
        from torch_geometric.nn import GATConv

        super().__init__(
            input_dim, hidden_dim, output_dim, num_layers, input_dropout, sheaf_options
        )
        check_counts(heads=heads)
        heads = max(count for count in range(1, heads + 1) if hidden_dim % count == 0)
        widths = [input_dim, *[hidden_dim] * (num_layers - 1)]
        self.convs = nn.ModuleList(
            GATConv(width, hidden_dim // heads, heads) for width in widths[:-1]
        )
        self.convs.append(GATConv(widths[-1], output_dim))

    @property
    def _output_layer(self) -> str:
        return f"convs.{len(self.convs) - 1}"

    def forward(self, x: Tensor, edge_index: Tensor | Graph | gat.Edges) -> Tensor:
        """Features [N, input_dim] to logits [N, output_dim]."""
        x = self._features(x).to_dense()
        attend = self._attention_over(edge_index, x)
        for position, conv in enumerate(self.convs):
            x = attend(conv, F.elu(x) if position else x)
        return x

    def _attention_over(
        self, edges: Tensor | Graph | gat.Edges, x: Tensor
    ) -> Callable[[nn.Module, Tensor], Tensor]:
        """What applies a layer to a state."""
        if isinstance(edges, gat.Edges):
            if all(map(gat.is_fusable, self.convs)):
                return functools.partial(gat.attend, edges=edges)
            edges = edges.graph
        senders_first = edge_ends(edges, x).flip(0)
        return lambda conv, state: conv(state, senders_first)

    def _graph_key(self) -> Hashable:
        return "attention"

    def _own_graph(self, x: Tensor, graph: Graph, batch: Tensor | None) -> object:
        return gat.Edges.of(graph) if is_gpu(x.device) else graph


class MPNN(_Baseline):
    """Each layer sums an MLP of [h_i ; h_j] over the edges into i, then applies ReLU.

    Messages go from `edge_index[0]` to `edge_index[1]`, as in PyG.
    """

    _output_layer = "lin_out"

    def __init__(
        self,
        input_dim: int,
        hidden_dim: int,
        output_dim: int,
        num_layers: int = 2,
        *,
        input_dropout: float = 0.0,
        **sheaf_options: Any,
    ) -> None:
        super().__init__(
            input_dim, hidden_dim, output_dim, num_layers, input_dropout, sheaf_options
        )
        self.messages = nn.ModuleList(
            nn.Sequential(
                nn.Linear(2 * width, hidden_dim), nn.ReLU(), nn.Linear(hidden_dim, hidden_dim)
            )
            for width in [input_dim, *[hidden_dim] * (num_layers - 1)]
        )
        self.lin_out = nn.Linear(hidden_dim, output_dim)

    def forward(self, x: Tensor, edge_index: Tensor | Graph) -> Tensor:
        """Features [N, input_dim] to logits [N, output_dim]."""
        x = self._features(x).to_dense()
        receivers, senders = edge_ends(edge_index, x)
        for mlp in self.messages:
            messages = mlp(pairs(x, receivers, senders))
            x = add_up(messages, receivers, x.shape[0]).relu()
        return self.lin_out(x)


class _Classic(_Baseline):
    """Each layer is dropout(ReLU(norm(conv(h) + skip(h)))), and a linear layer gives the classes.

    The convs are PyG's, with dnsd's sum over neighbours. The form is that of Luo, Shi and Wu,
    *Classic GNNs are Strong Baselines* (2024).

    Args:
        residual: skip is a linear layer; otherwise there is none.
        norm: `"layer"`, `"batch"` or None.
    """

    _output_layer = "lin_out"
    _conv: ClassVar[str]  # the name of its class in zoo/_pyg.py

    def __init__(
        self,
        input_dim: int,
        hidden_dim: int,
        output_dim: int,
        num_layers: int = 2,
        dropout: float = 0.0,
        residual: bool = False,
        norm: str | None = None,
        *,
        input_dropout: float = 0.0,
        **sheaf_options: Any,
    ) -> None:
        from ..zoo import _pyg

        super().__init__(
            input_dim, hidden_dim, output_dim, num_layers, input_dropout, sheaf_options
        )
        check_probability("dropout", dropout)
        check_flags(residual=residual)
        check_choice("norm", norm, _NORMS)
        widths = [input_dim, *[hidden_dim] * (num_layers - 1)]
        conv_class = getattr(_pyg, self._conv)
        self.convs = nn.ModuleList(conv_class(width, hidden_dim) for width in widths)
        self.skips = nn.ModuleList(nn.Linear(width, hidden_dim) for width in widths if residual)
        self.norms = nn.ModuleList(_NORMS[norm](hidden_dim) for _ in widths)
        self.lin_out = nn.Linear(hidden_dim, output_dim)
        self.dropout = dropout

    def forward(self, x: Tensor, edge_index: Tensor | Graph) -> Tensor:
        """Features [N, input_dim] to logits [N, output_dim]."""
        x = self._features(x)
        rate = self.dropout if self.training else 0.0
        graph, weights = weighted_graph(edge_index, x)
        if weights is not None:
            raise ValueError(f"{type(self).__name__} takes no weights, but the adjacency has them")
        edges = self._edges(graph, x)
        for layer, (conv, norm) in enumerate(zip(self.convs, self.norms, strict=True)):
            h = conv(x, edges)
            if len(self.skips):
                h = h + encode(self.skips[layer], x)
            x = dropout(norm(h).relu(), rate)
        return self.lin_out(x)

    def _edges(self, graph: Graph, x: Tensor) -> Graph | tuple[Graph, Tensor]:
        """The edges in the form that the convs take."""
        return graph

    def _differs_in_training(self) -> bool:
        return self.dropout > 0 or super()._differs_in_training()


_NORMS: dict[str | None, Callable[[int], nn.Module]] = {
    None: nn.Identity,
    "layer": nn.LayerNorm,
    "batch": nn.BatchNorm1d,
}


class GCN(_Classic):
    """The graph convolutional network of Kipf and Welling (2017), in the classic form."""

    _conv = "GCNConv"

    def _edges(self, graph: Graph, x: Tensor) -> tuple[Graph, Tensor]:
        receivers, senders = edge_ends(graph, x)
        is_loop = (receivers == senders).to(sum_type(x.dtype))
        loop_counts = weighted_degree(graph, x.shape[0], edge_weight=is_loop)
        return graph, loop_counts.unsqueeze(1)


class SAGE(_Classic):
    """GraphSAGE (Hamilton, Ying and Leskovec, 2017) with the mean, in the classic form."""

    _conv = "SAGEConv"
