"""*Neural Sheaf Diffusion* (Bodnar, Di Giovanni, Chamberlain, Liò and Bronstein, 2022)."""

import functools
from typing import Any

import torch
from torch import Tensor, nn

from .. import ops
from .._edge_types import type_terms
from .._recording import is_recording, note_sheaf, note_state
from ._model import LeftWeights, RightWeights, leak, mix
from ._sheaf import Learner, SheafDiffusion, SheafOptions


class DiscreteSheafDiffusion(SheafDiffusion):
    """X' = (1 + tanh eps) X - ELU(L W1 dropout(X) W2ᵀ), with a new sheaf in each layer."""

    _Options = SheafOptions
    _keeps_unused_weights = False  # its checkpoints hold W1 and W2 even where they are off

    def __init__(self, *, input_dim: int, output_dim: int, **options: Any) -> None:
        super().__init__(input_dim, output_dim, options)
        self._warn_if_set(["max_t"])
        settings = self.options
        stalks, f = self._shape
        layers = range(settings.layers)
        has_left = settings.left_weights or self._keeps_unused_weights
        has_right = settings.right_weights or self._keeps_unused_weights
        self.lin_left_weights = nn.ModuleList(LeftWeights(stalks) for _ in layers if has_left)
        self.lin_right_weights = nn.ModuleList(RightWeights(f) for _ in layers if has_right)
        self.epsilons = nn.ParameterList(torch.zeros(stalks, 1) for _ in layers)
        with_own_sheaf = layers[:1] if settings.linear else layers
        learners = [self._learners(settings.sparse_learner) for _ in with_own_sheaf]
        self.sheaf_learners: Any = nn.ModuleList(sheaf for sheaf, _ in learners)
        self.weight_learners: Any = nn.ModuleList(gate for _, gate in learners if gate is not None)

    def reset_parameters(self) -> None:
        """Gives all weights new start values."""
        super().reset_parameters()
        for eps in self.epsilons:
            nn.init.zeros_(eps)

    def _diffuse(self, x: Tensor, graph: ops.Graph) -> Tensor:
        for layer, eps in enumerate(self.epsilons):
            if layer < len(self.sheaf_learners):  # with `linear`, only the first learns a sheaf
                h = self.drop(x.flatten(1)) if layer else x.flatten(1)
                gate = self.weight_learners[layer] if self._gated else None
                sheaf = self.sheaf_learners[layer]
                laplacian = None if self._is_nsd_layer() else self._laplacian(h, graph, sheaf, gate)
            if is_recording():
                note_sheaf(x, functools.partial(self._described, h, graph, sheaf, gate))
            if laplacian is None:
                x = self._nsd_layer(x, h, graph, sheaf, gate, layer)
            else:
                x = leak(x, eps, self._act(self._filter(x, laplacian, graph, layer), inplace=True))
            note_state(x)
        return x

    def _filter(
        self, x: Tensor, laplacian: ops.SheafLaplacian, graph: ops.Graph, layer: int
    ) -> Tensor:
        """What the layer's activation is applied to."""
        return laplacian(mix(self.drop(x), *self._mixers(layer)))

    def _mixers(self, layer: int) -> tuple[Any, Any]:
        """That layer's `LeftWeights` and `RightWeights`. One that is off is None."""
        left = self.lin_left_weights[layer] if self.options.left_weights else None
        right = self.lin_right_weights[layer] if self.options.right_weights else None
        return left, right

    def _is_nsd_layer(self) -> bool:
        """Whether one fused op computes the whole layer, as it does with the usual options."""
        options = self.options
        return (
            options.normalised
            and options.use_act
            and not options.linear
            and not callable(self._maps())
        )

    def _nsd_layer(
        self,
        x: Tensor,
        h: Tensor,
        graph: ops.Graph,
        sheaf: Learner,
        gate: Learner | None,
        layer: int,
    ) -> Tensor:
        maps, weight = self._maps(), self._weight(sheaf, gate)
        assert isinstance(maps, ops.Maps)
        w1, w2 = (
            torch.eye(size, dtype=x.dtype, device=x.device) if mixer is None else mixer.weight
            for mixer, size in zip(self._mixers(layer), self._shape, strict=True)
        )
        return ops.nsd_layer(
            x,
            graph,
            h,
            weight,
            w1,
            w2.T,
            alpha=x.new_ones(()),
            eps=self.epsilons[layer].squeeze(1),
            maps=maps,
            add_lp=self.options.add_lp,
            add_hp=self.options.add_hp,
            dropout=self.drop.rate(),
            **type_terms(graph, sheaf.of_types, len(weight)),
        )


class DiscreteDiagSheafDiffusion(DiscreteSheafDiffusion):
    """Neural Sheaf Diffusion with diagonal maps."""

    _kind = "diag"


class DiscreteBundleSheafDiffusion(DiscreteSheafDiffusion):
    """Neural Sheaf Diffusion with orthogonal maps, and by default a learned weight on each edge."""

    _kind = "bundle"


class DiscreteGeneralSheafDiffusion(DiscreteSheafDiffusion):
    """Neural Sheaf Diffusion with d x d maps."""

    _kind = "general"
