"""What the DNSD paper's sheaf models and `NSDModel` share: their entry points."""

from collections.abc import Iterator
from typing import ClassVar, NamedTuple

import torch
from torch import Tensor

from .._checks import check_choice, check_fits, check_tensor
from .._edge_types import typed_graph
from .._parts import reset_parts
from .._recording import noted
from .._sheaves.model import SheafModel
from ..ops import Graph, dirichlet_energy, weighted_graph
from .inputs import weight_and_attr


class Edges(NamedTuple):
    """A model's checked edges, with their weights and features. The graph has any types."""

    graph: Graph
    weight: Tensor | None
    attr: Tensor | None


class SheafStack(SheafModel):
    """A model of sheaf layers. A subclass gives the states, the read-out and the maps.

    Its states and maps need no recording, so those methods also work under the compiler.
    """

    num_layers: int
    edge_dim: int | None = None
    _spans_ranks = True
    _input_layer: ClassVar[str]  # the name of its first layer

    def _states(self, x: Tensor, edges: Edges) -> Iterator[Tensor]:
        """Yields the state [N, d, f] before the first layer and after each."""
        raise NotImplementedError

    def _read_out(self, states: Iterator[Tensor]) -> Tensor:
        """The logits, from all that `_states` yields."""
        raise NotImplementedError

    def _maps_of(
        self, layer: int, first: Tensor, state: Tensor, edges: Edges, chosen: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        """That layer's A and B, from the states before the first layer and before this one."""
        raise NotImplementedError

    def _checked(
        self,
        x: Tensor,
        edge_index: Tensor | Graph,
        edge_weight: Tensor | None,
        edge_attr: Tensor | None,
        edge_type: Tensor | None,
    ) -> Edges:
        """Checks a call's arguments, and builds the `Graph` once for all layers."""
        first = getattr(self, self._input_layer)
        width = getattr(first, "in_features", 0) or "inputs"  # a replaced one may not say
        check_tensor("x", x, "N", width, sparse=True)
        check_fits("x", x, "the model", first)
        edge_weight, edge_attr = weight_and_attr(self.edge_dim, edge_weight, edge_attr)
        graph, edge_weight = weighted_graph(edge_index, x, edge_weight)
        return Edges(typed_graph(graph, edge_type, self.num_edge_types), edge_weight, edge_attr)

    def reset_parameters(self) -> None:
        """Gives all weights new start values."""
        reset_parts(self)

    def forward(
        self,
        x: Tensor,
        edge_index: Tensor | Graph,
        edge_weight: Tensor | None = None,
        *,
        edge_attr: Tensor | None = None,
        edge_type: Tensor | None = None,
    ) -> Tensor:
        """Features [N, inputs], dense or sparse, to logits [N, outputs]."""
        edges = self._checked(x, edge_index, edge_weight, edge_attr, edge_type)
        return self._read_out(noted(self._states(x, edges)))

    def forward_with_intermediates(
        self,
        x: Tensor,
        edge_index: Tensor | Graph,
        edge_weight: Tensor | None = None,
        *,
        edge_attr: Tensor | None = None,
        edge_type: Tensor | None = None,
    ) -> tuple[Tensor, dict[str, Tensor]]:
        """The logits, and the states [N, d, f] from `"layer_0"` (before any layer) to the last."""
        edges = self._checked(x, edge_index, edge_weight, edge_attr, edge_type)
        states = list(self._states(x, edges))
        named = {f"layer_{layer}": state for layer, state in enumerate(states)}
        return self._read_out(iter(states)), named

    @torch.no_grad()
    def dirichlet_energies(
        self,
        x: Tensor,
        edge_index: Tensor | Graph,
        edge_weight: Tensor | None = None,
        *,
        edge_attr: Tensor | None = None,
        edge_type: Tensor | None = None,
    ) -> Tensor:
        """`dnsd.ops.dirichlet_energy` before the first layer and after each, [layers + 1]."""
        edges = self._checked(x, edge_index, edge_weight, edge_attr, edge_type)
        return torch.stack([dirichlet_energy(h, edges.graph) for h in self._states(x, edges)])

    def restriction_maps(  # type: ignore[override]
        self,
        x: Tensor,
        edge_index: Tensor | Graph,
        edges: Tensor | None = None,
        *,
        layer: int,
        edge_weight: Tensor | None = None,
        edge_attr: Tensor | None = None,
        edge_type: Tensor | None = None,
    ) -> tuple[Tensor, Tensor]:
        """That layer's A and B, [n, d, d], for the columns `edges` of `edge_index` (or all)."""
        check_choice("layer", layer, range(self.num_layers))
        given = self._checked(x, edge_index, edge_weight, edge_attr, edge_type)
        states = self._states(x, given)
        first = state = next(states)
        for _ in range(layer):
            state = next(states)
        return self._maps_of(layer, first, state, given, edges)
