"""`SheafModel`: the ways to look inside any of dnsd's sheaf models."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from .. import ops
from .._checks import check_choice, check_flags
from .._declaration import BuiltInModel
from .._graph import chosen_edges
from .._recording import Step, recording
from .laplacian import laplacian_operator
from .layer import LayerSheaf

if TYPE_CHECKING:
    from scipy.sparse.linalg import LinearOperator

Chosen = Tensor | Sequence[int] | None


class SheafModel(BuiltInModel):
    """A model whose layers apply sheaves.

    Each method here runs one forward pass, and also takes the further arguments of `forward`, such
    as `edge_weight` or `edge_type`. Call `eval()` first, or that pass has dropout. If a subclass
    overrides `forward`, the pass is still that of dnsd's class, so the override may call them.

    Layers count from 0. An edge has a receiver i with the map A, and a sender j with the map B.
    """

    def forward_with_intermediates(
        self, x: Tensor, edge_index: Tensor | ops.Graph, *more: Any, **named: Any
    ) -> tuple[Tensor, dict[str, Tensor]]:
        """The output, and the states [N, d, f] from `"layer_0"` (before any layer) to the last."""
        out, steps = self._recorded(x, edge_index, *more, **named)
        return out, {f"layer_{layer}": step.state for layer, step in enumerate(steps)}

    @torch.no_grad()
    def dirichlet_energies(
        self, x: Tensor, edge_index: Tensor | ops.Graph, *more: Any, **named: Any
    ) -> Tensor:
        """(1 / N) Σ_e ‖X_i - X_j‖² before the first layer and after each, [layers + 1].

        It falls towards zero as a network over-smooths.
        """
        _, steps = self._recorded(x, edge_index, *more, **named)
        if len(steps) == 1:
            return ops.dirichlet_energy(steps[0].state, edge_index).unsqueeze(0)
        sheaf = _sheaf_of(steps, 0)
        return torch.stack([sheaf.dirichlet_energy(step.state) for step in steps])

    @torch.no_grad()
    def sheaf_energies(
        self, x: Tensor, edge_index: Tensor | ops.Graph, *more: Any, **named: Any
    ) -> Tensor:
        """(1 / N) Σ_e w_e ‖A X_i - B X_j‖² for each layer and the state that it takes, [layers].

        w_e is the product of the edge's given weight, its learned weight and its attention, where
        the model has those.
        """
        _, steps = self._recorded(x, edge_index, *more, **named)
        energies = steps[0].state.new_empty(len(steps) - 1, dtype=torch.float64)
        for layer, step in enumerate(steps[:-1]):
            energies[layer] = _sheaf_of(steps, layer).energy(step.state)
        return energies

    def restriction_maps(
        self,
        x: Tensor,
        edge_index: Tensor | ops.Graph,
        edges: Chosen = None,
        *,
        layer: int,
        **named: Any,
    ) -> tuple[Tensor, Tensor]:
        """That layer's learned A and B, both [n, d, d].

        Args:
            edges: the indices of n columns of `edge_index`, or a mask of them. By default all.
        """
        state, sheaf = self._layer(layer, x, edge_index, named)
        a, b = sheaf.maps(_numbers(sheaf, x, edge_index, edges))
        return a.to(state.dtype), b.to(state.dtype)

    @torch.no_grad()
    def edge_disagreements(
        self,
        x: Tensor,
        edge_index: Tensor | ops.Graph,
        edges: Chosen = None,
        *,
        layer: int,
        **named: Any,
    ) -> Tensor:
        """‖A X_i - B X_j‖ for each edge, [n], where X is the state that the layer takes.

        Args:
            edges: the indices of n columns of `edge_index`, or a mask of them. By default all.
        """
        state, sheaf = self._layer(layer, x, edge_index, named)
        return sheaf.disagreements(state, _numbers(sheaf, x, edge_index, edges))

    @torch.no_grad()
    def laplacian_operator(
        self,
        x: Tensor,
        edge_index: Tensor | ops.Graph,
        *,
        layer: int,
        normalize: bool = True,
        **named: Any,
    ) -> LinearOperator:
        """That layer's sheaf Laplacian as a SciPy operator of the size N · d, in float64.

        It is the symmetric matrix L with xᵀ L x = ½ Σ_e w_e ‖A x_i - B x_j‖², in which the stalks
        of a node lie side by side. The matrix is never formed, so `scipy.sparse.linalg.eigsh`
        finds its eigenvalues on a large graph.

        Args:
            normalize: give S L S with S_i = (I + D_i)^(-1/2), where D_i is node i's own block of
                the sum of w_e Aᵀ A and w_e Bᵀ B. Its eigenvalues lie from 0 to 2.
        """
        check_flags(normalize=normalize)
        return laplacian_operator(self._layer(layer, x, edge_index, named)[1], normalize)

    def _recorded(self, *arguments: Any, **named: Any) -> tuple[Tensor, list[Step]]:
        """The output of dnsd's own `forward`, and its steps."""
        if torch.compiler.is_compiling():
            return torch.compiler.disable(self._recorded)(*arguments, **named)
        own_classes = (each for each in type(self).__mro__ if each.__module__.startswith("dnsd."))
        owner: type[SheafModel] = next(own_classes)
        with recording() as steps:
            out = owner.forward(self, *arguments, **named)
        return out, steps

    def _layer(
        self, layer: int, x: Tensor, edge_index: Tensor | ops.Graph, named: dict[str, object]
    ) -> tuple[Tensor, LayerSheaf]:
        """The state that a layer takes in a forward pass, and its sheaf."""
        _, steps = self._recorded(x, edge_index, **named)
        if len(steps) == 1:
            raise ValueError(f"this {type(self).__name__} has no layers")
        check_choice("layer", layer, range(len(steps) - 1))
        return steps[layer].state, _sheaf_of(steps, layer)


def _sheaf_of(steps: list[Step], layer: int) -> LayerSheaf:
    sheaf = LayerSheaf.of(steps[layer])
    if sheaf is None:
        raise TypeError(
            f"layer {layer} shows no maps: it is not written on the sheaf operators of dnsd.ops, "
            "or it overrides get_map_products"
        )
    return sheaf


def _numbers(sheaf: LayerSheaf, x: Tensor, edge_index: object, edges: Chosen) -> Tensor:
    """The layer's own numbers for the columns of `edge_index` that a user has chosen."""
    numbers = sheaf.numbers_of(edge_index, x)
    return numbers if edges is None else numbers[chosen_edges(edges, len(numbers), numbers.device)]
