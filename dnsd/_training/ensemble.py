"""`Ensemble`: a weighted average of trained models, and which of the two a run's outcome is."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn

from .._data.dataset import Dataset
from .._declaration import Declaration
from .._json import JsonObject
from .._nn.plan import ModelPlan
from .._tasks.kind import Query
from .._tasks.predictions import AnyPredictions
from ..ops import Graph
from .description import RunDescription
from .run_folder import Outcome, joined_weights, weights_of_member
from .stored_files import Tensors
from .trained import TrainedModel


class Ensemble(TrainedModel):
    """A `TrainedModel` whose `model` is a list of others. It averages their probabilities or
    values, and for links their logits. Its states are theirs, side by side."""

    model: nn.ModuleList

    def __init__(
        self, members: Sequence[TrainedModel], run: RunDescription, notes: Sequence[JsonObject]
    ) -> None:
        super().__init__(nn.ModuleList(members), run, Declaration())
        self._member_notes = list(notes)

    def forward(
        self,
        x: Tensor,
        edge_index: Tensor | Graph,
        edge_weight: Tensor | None = None,
        *,
        edge_attr: Tensor | None = None,
        batch: Tensor | None = None,
        edge_type: Tensor | None = None,
        node_type: Tensor | None = None,
    ) -> Tensor:
        """As for one model. Each member gets the edge weights and features if it takes them."""
        if edge_weight is not None and not self._declaration.supports_edge_weight:
            raise ValueError("no model of this ensemble takes edge_weight")
        if edge_attr is not None and not self._declaration.supports_edge_attr:
            raise ValueError("no model of this ensemble takes edge_attr")
        outputs, shared = [], {"batch": batch, "edge_type": edge_type, "node_type": node_type}
        for member in self._members:
            declared = member._declaration
            weight = edge_weight if declared.supports_edge_weight else None
            attr = edge_attr if declared.supports_edge_attr else None
            outputs.append(member(x, edge_index, weight, edge_attr=attr, **shared))
        return self._kind.joint_output(outputs, self._shares)

    @property
    def _members(self) -> list[TrainedModel]:
        return [member for member in self.model if isinstance(member, TrainedModel)]

    @property
    def _shares(self) -> list[float]:
        return [notes["share"] for notes in self._member_notes]

    @property
    def _weighted_members(self) -> list[tuple[TrainedModel, float]]:
        return list(zip(self._members, self._shares, strict=True))

    @property
    def _declaration(self) -> Declaration:
        declared = [member._declaration for member in self._members]
        return Declaration(
            supports_edge_weight=any(each.supports_edge_weight for each in declared),
            supports_edge_attr=any(each.supports_edge_attr for each in declared),
        )

    def _weights(self) -> Tensors:
        return joined_weights([member._weights() for member in self._members])

    def _columns(self) -> list[str]:
        return self._kind.columns(self.classes)

    def _embed(self, dataset: Dataset) -> Tensor:
        return torch.cat([member._embed(dataset) for member in self._members], dim=1)

    @torch.no_grad()
    def _predict(self, dataset: Dataset, query: Query) -> AnyPredictions:
        outputs, networks, shares = [], [], []
        for member, share in self._weighted_members:
            draws = member._outputs_of_draws(dataset)
            outputs += draws
            networks += [member.model] * len(draws)
            shares += [share / len(draws)] * len(draws)
        head = self._kind.joint_head(networks, shares)
        return self._kind.predict(head, self._kind.joint_output(outputs, shares), dataset, query)


def trained_model(outcome: Outcome, plan_of: Callable[[RunDescription], ModelPlan]) -> TrainedModel:
    """A run's model or ensemble, on the CPU and in evaluation mode.

    Args:
        plan_of: gives the plan of the model that a description is of.
    """
    run, weights, metrics, curves, members = outcome
    if len(members) > 1:
        parts = []
        for position, notes in enumerate(members):
            own = run.of_member(notes)
            parts.append(TrainedModel._of(plan_of(own), own, weights_of_member(weights, position)))
        trained: TrainedModel = Ensemble(parts, run, members).eval()
    else:
        own = run.of_member(members[0]) if members else run
        trained = TrainedModel._of(plan_of(own), own, weights)
    trained.metrics = metrics
    trained._curves = curves
    return trained
