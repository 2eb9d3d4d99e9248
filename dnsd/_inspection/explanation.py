"""What one prediction rests on, by Captum's integrated gradients (Sundararajan, Taly and Yan,
2017). Each stored feature is faded in from 0, which is how an empty cell is encoded."""

from __future__ import annotations

import functools
import warnings
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pandas as pd
import torch
from captum.attr import IntegratedGradients
from torch import Tensor

from .._data.dataset import Dataset, Name
from .._data.feature_matrix import as_scipy, feature_rows
from .._nn.calling import Inputs
from .._nn.draws import in_each_draw
from .._progress import progress_bar
from .._tasks.link_network import PairScorer
from . import names

if TYPE_CHECKING:
    from .._training.trained import TrainedModel

# The integral takes these numbers of steps in turn, until it misses the score's change by at most
# GAP times the sum of the importances' sizes. Only a small graph goes on to the last.
STEPS = (32, 256, 2048)
GAP = 0.02
SMALL = 20_000  # nodes and edges
MOST_STEPS = 4096


class _Entries(NamedTuple):
    """The features that are not 0, of the nodes that the model is called on."""

    nodes: np.ndarray  # those nodes' numbers in the data set
    rows: np.ndarray  # of each entry, among those nodes
    columns: np.ndarray
    values: Tensor


def explain(
    model: TrainedModel, wanted: object, dataset: Dataset, target: object, steps: int | None
) -> pd.DataFrame:
    """Explains the prediction for the node, graph or pair with the id `wanted`."""
    rows = _rows_of(wanted, dataset, is_a_pair=model._kind.label_form is None)
    graph = rows.pop() if dataset.has_whole_graphs else None
    entries = _entries_of(dataset, graph)
    with model._evaluating(), torch.enable_grad():
        outputs = _outputs_with_faded_features(model, dataset, graph, entries, rows or [0])
        whole = torch.ones(1, len(entries.values), dtype=torch.float64)
        with torch.no_grad():
            predicted = outputs(whole)
        if not predicted.isfinite().all():
            raise FloatingPointError("the model gave NaN; look for features far outside training's")
        words, score_of = _score(model, predicted, target)

        empty = torch.from_numpy(np.isin(entries.columns, names.type_markers(dataset)))
        empty = empty.double().unsqueeze(0)
        with torch.no_grad():
            value, baseline = float(score_of(predicted)), float(score_of(outputs(empty)))
        tried = _default_steps(dataset) if steps is None else (steps,)
        shares = _attributions(lambda fade: score_of(outputs(fade)), empty, value - baseline, tried)
    # What pushed a value the way that it went comes first.
    sign = -1 if model._kind.label_form == "regression" and value < baseline else 1
    table = _table(dataset, entries, sign * shares)
    table.attrs = {"score": words, "value": value, "baseline": baseline, "sign": sign}
    return table


def _default_steps(dataset: Dataset) -> Sequence[int]:
    is_small = dataset.has_whole_graphs or dataset.num_nodes + dataset.edges.num_edges <= SMALL
    return STEPS if is_small else STEPS[:-1]


def _rows_of(wanted: object, dataset: Dataset, is_a_pair: bool) -> list[int]:
    """The row of the node or graph with that id, or for links the rows of a pair's two nodes."""
    if not is_a_pair:
        what = "graph" if dataset.has_whole_graphs else "node"
        what = dataset.encoding.node_types[0].name if dataset.types else what
        return [names.position_of(wanted, dataset.ids, dataset.own_ids, what)]
    if not isinstance(wanted, (tuple, list)) or len(wanted) != 2:
        raise ValueError(f"a link is named by two ids, its source and its target, not {wanted!r}")
    if dataset.sides is None or dataset.types is None:
        return [names.position_of(end, dataset.ids, dataset.own_ids, "node") for end in wanted]
    types, of_types = dataset.types, dataset.encoding.node_types
    return [
        int(types.starts[k])
        + names.position_of(end, types.ids[k], types.own_ids[k], of_types[k].name)
        for k, end in enumerate(wanted)
    ]


def _entries_of(dataset: Dataset, graph: int | None) -> _Entries:
    nodes, x = np.arange(dataset.num_nodes), dataset.x
    if graph is not None:
        nodes = np.flatnonzero(dataset.graph_of_node == graph)
        x = feature_rows(x, torch.from_numpy(nodes))
    stored = as_scipy(x).tocoo()
    rows, columns = stored.row.astype(np.int64), stored.col.astype(np.int64)
    return _Entries(nodes, rows, columns, torch.from_numpy(stored.data))


def _outputs_with_faded_features(
    model: TrainedModel, dataset: Dataset, graph: int | None, entries: _Entries, rows: list[int]
) -> Callable[[Tensor], Tensor]:
    """A function from a factor for each entry, [1, entries], to the model's outputs for those rows.
    For links, that is the logit of the pair."""
    members = [
        (member, share, _fading(member, dataset, graph, entries))
        for member, share in model._weighted_members
    ]

    def outputs(factors: Tensor) -> Tensor:
        outs, networks, shares = [], [], []
        for member, share, inputs_for in members:
            inputs, network = inputs_for(factors[0]), member.model
            draws = in_each_draw(network, functools.partial(member._outputs, network, inputs))
            outs += [out[rows] for out in draws]
            networks += [network] * len(draws)
            shares += [share / len(draws)] * len(draws)
        joint = model._kind.joint_output(outs, shares)
        head = model._kind.joint_head(networks, shares)
        if isinstance(head, PairScorer):
            joint = head.pair_logits(joint, torch.tensor([[0], [1]], device=joint.device))
        return joint[0].cpu().double()

    return outputs


def _fading(
    member: TrainedModel, dataset: Dataset, graph: int | None, entries: _Entries
) -> Callable[[Tensor], Inputs]:
    """A function from a factor for each entry to that model's inputs. What the model makes of its
    first inputs, as a connection graph, is kept for the later ones."""
    feeder = member._prepared_feeder(dataset)
    inputs = feeder.inputs(feeder.ends) if graph is None else feeder.batch(torch.tensor([graph]))
    inputs, x = inputs.lasting(), inputs.x
    positions = torch.from_numpy(np.stack([entries.rows, entries.columns]))

    def matrix_of(values: Tensor) -> Tensor:
        at = positions.to(values.device)
        return torch.sparse_coo_tensor(
            at, values, x.shape, check_invariants=False, is_coalesced=True
        )

    # Faded rows are not normalised again, which would undo the fading.
    prepared = member._preparation.normalized(matrix_of(entries.values)).values().to(x.dtype)

    def inputs_for(factors: Tensor) -> Inputs:
        values = (prepared * factors.to(x.dtype)).to(x.device)
        if x.layout != torch.strided:
            return inputs._replace(x=matrix_of(values).to_sparse_csr())
        rows, columns = positions.to(x.device)
        return inputs._replace(x=torch.zeros_like(x).index_put((rows, columns), values))

    return inputs_for


def _score(
    model: TrainedModel, predicted: Tensor, target: object
) -> tuple[str, Callable[[Tensor], Tensor]]:
    """Words for the number that is explained, and a function from the outputs to it."""
    form = model._kind.label_form
    if form is None:
        if target is not None:
            raise ValueError("a link has one score, so there is no target to choose")
        return "the log-odds of the link", lambda out: out[0]
    if target is not None:
        column = _column_of(target, model.classes)
    else:
        column = 0 if form == "regression" else int(predicted[: len(model.classes)].argmax())
    name = model.classes[column]
    if form == "regression":
        return f"the value of {name}", lambda out: out[column]
    if form == "multilabel":
        return f"the log-odds of the label {name}", lambda out: out[column]
    is_other = torch.arange(len(predicted)) != column
    return f"the log-odds of the class {name}", lambda out: out[column] - out[is_other].logsumexp(0)


def _column_of(target: object, outputs: Sequence[Name]) -> int:
    texts = list(map(str, outputs))
    if str(target) not in texts:
        listed = ", ".join(texts[:20]) + ", ..." * (len(texts) > 20)
        raise ValueError(f"the target must be one of {listed}, not {target!r}")
    return texts.index(str(target))


def _attributions(
    score: Callable[[Tensor], Tensor], empty: Tensor, change: float, tried: Sequence[int]
) -> np.ndarray:
    """Each entry's share of the score's `change` from the `empty` factors to factors of 1."""
    if not empty.numel():
        return np.zeros(0)
    for steps in tried:
        with progress_bar(True, total=steps, unit="pass", delay=0.5, leave=False) as bar:

            def counted(factors: Tensor) -> Tensor:
                bar.update()
                # The second term gives a gradient of 0 to a model that passes none on.
                return score(factors).reshape(1) + 0 * factors.sum()

            explainer = IntegratedGradients(counted)
            whole = torch.ones_like(empty)
            found = explainer.attribute(whole, empty, n_steps=steps, internal_batch_size=1)
        shares: np.ndarray = found[0].detach().numpy()
        if not np.isfinite(shares).all():
            raise FloatingPointError("the model's gradient is NaN, so it cannot be explained")
        if abs(shares.sum() - change) <= GAP * np.abs(shares).sum() + 1e-6:
            return shares
    warnings.warn(
        f"the importances add up to {shares.sum():.3g}, but the score changes by {change:.3g}, so "
        f"they are rough; try more than {steps:,} --steps (steps=), unless the model has "
        "thresholds or holds back a gradient",
        stacklevel=4,
    )
    return shares


def _table(dataset: Dataset, entries: _Entries, shares: np.ndarray) -> pd.DataFrame:
    """The entries that play a part. Those of one node and one column of a table are added up."""
    (used,) = shares.nonzero()
    table = pd.DataFrame(
        {
            "node": entries.nodes[entries.rows[used]],
            "feature": pd.Series(names.feature_names(dataset, entries.columns[used]), dtype=str),
            "importance": shares[used],
        }
    )
    table = table.groupby(["node", "feature"], as_index=False, sort=False).sum()
    table = table.sort_values("importance", ascending=False, kind="stable", ignore_index=True)
    table.insert(0, "id", names.node_ids(dataset).iloc[table.pop("node")].reset_index(drop=True))
    return table
