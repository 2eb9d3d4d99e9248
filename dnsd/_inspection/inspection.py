"""Runs a trained model once on some data, and makes the figures of what it has learned."""

from __future__ import annotations

from collections.abc import Sequence
from numbers import Integral
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from .._checks import check_choice
from .._data.dataset import Dataset
from .._data.frames import own_ids
from .._nn.draws import draw_count, in_each_draw
from .._nn.network import body_of, embed
from .._recording import Step, recording
from . import tables
from .classes import Classes, classes_of_nodes
from .figures import DRAW
from .result import Inspection
from .spectrum import TOLERANCE

if TYPE_CHECKING:
    from .._training.trained import TrainedModel

MOST_EIGENVALUES = 256
ROUGH = 0.05  # a residual above this share of the largest eigenvalue that was found


@torch.no_grad()
def inspect(
    model: TrainedModel,
    dataset: Dataset,
    classes: Classes,
    layers: int | Sequence[int] | None,
    eigenvalues: int,
    member: int | None,
) -> Inspection:
    """The arguments from `layers` on are those of `TrainedModel.inspect`."""
    notes = [classes.note] if classes.note else []
    model, steps, embedding = _pass_of_a_member(model, dataset, member, notes)
    if draw_count(model.model) > 1:
        notes.append("the model draws its sheaves at random, and this is its first draw")
    graphs = dataset.graph_of_node
    graph_of_node = None if graphs is None else torch.from_numpy(graphs).sort().values
    ids = own_ids(dataset.ids, dataset.own_ids)
    rows = tables.Rows(ids, classes, graph_of_node)

    found: dict[str, pd.DataFrame] = {}
    states = {"after the last layer": embedding[: len(ids)]}
    if any(len(step.state) != dataset.num_nodes for step in steps):
        steps, lack = [], "runs its sheaf layers on other nodes than the data's"
    else:
        lack = "has no sheaf layers"
    with_sheaves = {number: step for number, step in enumerate(steps) if step.describe is not None}
    if with_sheaves:
        chosen = {layer: with_sheaves[layer] for layer in _chosen(layers, list(with_sheaves))}
        found["depth"] = tables.depth_table(steps, rows)
        found["maps"] = tables.maps_table(chosen, classes_of_nodes(classes, dataset))
        if eigenvalues:
            found["spectrum"] = _spectrum(model, dataset, chosen, eigenvalues, notes)
        states = {"before the first layer": rows.states(steps[0].state), **states}
    else:
        name = type(body_of(model.model)).__name__
        if layers is not None:
            raise ValueError(f"this {name} {lack}, so there are none to choose")
        notes.append(f"this {name} {lack}, so there is only its embedding to draw")
    found["embeddings"] = tables.embeddings_table(states, rows)

    found = {name: table for name, table in found.items() if len(table)}
    return Inspection(found, {name: DRAW[name](t, classes) for name, t in found.items()}, notes)


def _pass_of_a_member(
    model: TrainedModel, dataset: Dataset, member: int | None, notes: list[str]
) -> tuple[TrainedModel, list[Step], Tensor]:
    """The model to look at, its steps and its embedding. Of an ensemble it is by default the sheaf
    model with the largest share."""
    members = model._weighted_members
    if len(members) == 1 and member is not None:
        raise ValueError("member chooses from an ensemble, but this is one model")
    by_share = sorted(range(len(members)), key=lambda number: -members[number][1])
    if member is not None:
        check_choice("member", member, range(len(members)))
    candidates = by_share if member is None else [int(member)]
    if len(candidates) > 1:
        candidates.append(candidates[0])  # it is taken after all if none has a sheaf
    for number in candidates:
        steps, embedding = _recorded_pass(members[number][0], dataset)
        if any(step.describe for step in steps):
            break
    chosen, share = members[number]
    if len(members) > 1:
        name = type(body_of(chosen.model)).__name__
        notes.append(
            f"this is member {number} of an ensemble of {len(members)}, a {name} with a share of "
            f"{share:.0%}; --member (member=) chooses another, counting from 0"
        )
    return chosen, steps, embedding


def _recorded_pass(
    model: TrainedModel, dataset: Dataset, graph: int | None = None
) -> tuple[list[Step], Tensor]:
    """The steps and the embedding, for all the data or for that one of its graphs."""
    feeder = model._prepared_feeder(dataset)
    if graph is not None:
        inputs = feeder.batch(torch.tensor([graph]))
    elif dataset.has_whole_graphs:
        inputs = feeder.batch(torch.arange(len(dataset.ids)))
    else:
        inputs = feeder.inputs(feeder.ends)
    with recording() as steps:
        (embedding,) = in_each_draw(model.model, lambda: embed(model.model, inputs), count=1)
    if not embedding.isfinite().all():
        raise FloatingPointError("the model gave NaN; look for features far outside training's")
    return steps, embedding


def _chosen(layers: int | Sequence[int] | None, possible: list[int]) -> list[int]:
    """The layers whose maps and spectra are drawn: by default the first, a middle and the last."""
    if layers is None:
        return sorted({possible[0], possible[len(possible) // 2], possible[-1]})
    listed = [layers] if isinstance(layers, (Integral, str)) else list(layers)  # type: ignore[arg-type]
    if not listed:
        raise ValueError("layers must name at least one layer")
    for layer in listed:
        if layer not in possible:
            raise ValueError(f"the layers count from 0 to {possible[-1]}, so there is no {layer!r}")
    return sorted(set(map(int, listed)))


def _spectrum(
    model: TrainedModel, dataset: Dataset, steps: dict[int, Step], count: int, notes: list[str]
) -> pd.DataFrame:
    weights = dataset.edges.weight
    if weights is not None and weights.min(initial=0) < 0:
        notes.append("there is no spectrum, since some edges have negative weights")
        return pd.DataFrame()
    where = "the graph"
    if dataset.graph_of_node is not None:
        largest = int(np.bincount(dataset.graph_of_node).argmax())
        own_steps, _ = _recorded_pass(model, dataset, largest)
        steps, where = {layer: own_steps[layer] for layer in steps}, "the largest graph"
    table = tables.spectrum_table(steps, count)
    if (nodes := table.nodes.min()) < dataset.num_nodes:
        notes.append(
            f"the spectrum is that of the largest component of {where}, with {nodes:,} nodes"
        )
    if table.residual.max() > max(ROUGH * table.eigenvalue.max(), 2 * TOLERANCE):
        notes.append(
            "some eigenvalues have not converged: each is an upper bound, and its bar in the "
            "figure is its residual"
        )
    return table
