"""The numbers of each figure, from a recorded pass."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from .._recording import Step
from .._sheaves.layer import LayerSheaf
from .._tensors import add_up
from .classes import Classes
from .result import COLUMNS
from .spectrum import largest_component, lowest_eigenvalues

WITHIN, BETWEEN, UNLABELLED, ALL = "within a class", "between classes", "unlabelled", "all"
BINS = 40
TINY = 1e-300  # added to a divisor that may be 0


class Rows(NamedTuple):
    """What the model predicts: some of the nodes, or whole graphs."""

    ids: pd.Series
    classes: Classes
    graph_of_node: Tensor | None

    def states(self, state: Tensor) -> Tensor:
        """A row for each, in float64 on the CPU. A graph's is the mean of its nodes'."""
        flat = state.flatten(1).cpu().double()
        if self.graph_of_node is None:
            return flat[: len(self.ids)]
        sums = add_up(flat, self.graph_of_node, len(self.ids))
        return sums / self.graph_of_node.bincount(minlength=len(sums)).clamp(min=1).unsqueeze(1)


def depth_table(steps: Sequence[Step], rows: Rows) -> pd.DataFrame:
    """A row for each state. State k goes into layer k, and comes out of layer k - 1."""
    records, earlier = [], None
    for number, step in enumerate(steps):
        state, sheaf = step.state, LayerSheaf.of(step)
        fits_earlier = earlier is not None and earlier.num_stalks == state.shape[1]
        on_edges = sheaf or earlier
        record = (
            number,
            float(state.double().square().sum() / len(state)),
            float(on_edges.dirichlet_energy(state)) if on_edges else np.nan,
            float(sheaf.energy(state)) if sheaf else np.nan,
            float(earlier.energy(state)) if earlier and fits_earlier else np.nan,
            class_separation(rows.states(state), rows.classes.of_rows),
        )
        records.append(record)
        earlier = sheaf
    return pd.DataFrame(records, columns=COLUMNS["depth"])


def class_separation(states: Tensor, classes: np.ndarray) -> float:
    """The share of the labelled rows' variance that lies between the means of their classes."""
    codes = torch.from_numpy(classes[classes >= 0])
    if not len(codes):
        return np.nan
    labelled = states[torch.from_numpy(classes >= 0)]
    centred = labelled - labelled.mean(0)
    counts = codes.bincount()
    between = add_up(centred, codes, len(counts)).square().sum(1) / counts.clamp(min=1)
    return float(between.sum() / (centred.square().sum() + TINY))


def maps_table(steps: Mapping[int, Step], classes: np.ndarray) -> pd.DataFrame:
    """For each of those layers, histograms over the edges within and between the classes that
    the nodes have, [N]."""
    records = []
    for layer, step in steps.items():
        sheaf = LayerSheaf.of(step)
        assert sheaf is not None
        # This leaves out loops. In a hypergraph, it leaves out the hyperedge that dnsd adds for
        # each node, since that has the node's own number.
        edges = (sheaf.ends[0] != sheaf.ends[1]).nonzero().flatten()
        groups = dict(_groups_of_edges(classes[sheaf.ends[:, edges].cpu().numpy()]))
        for quantity, values in _of_edges(sheaf, step.state, edges).items():
            span = (-1, 1) if quantity == "alignment" else (0, values.max(initial=0) or 1)
            for group, is_member in groups.items():
                counts, bounds = np.histogram(values[is_member], BINS, span)
                bins = zip(bounds[:-1], bounds[1:], counts, counts / counts.sum(), strict=True)
                records += [(layer, quantity, group, *each) for each in bins]
    return pd.DataFrame(records, columns=COLUMNS["maps"])


def _groups_of_edges(classes: np.ndarray) -> Iterator[tuple[str, np.ndarray]]:
    """Yields the name and the mask of each group of edges, whose ends have those classes [2, n]."""
    of_receivers, of_senders = classes
    is_labelled = (of_receivers >= 0) & (of_senders >= 0)
    groups = {
        WITHIN: is_labelled & (of_receivers == of_senders),
        BETWEEN: is_labelled & (of_receivers != of_senders),
        UNLABELLED if is_labelled.any() else ALL: ~is_labelled,
    }
    return ((name, mask) for name, mask in groups.items() if mask.any())


def _of_edges(sheaf: LayerSheaf, state: Tensor, edges: Tensor) -> dict[str, np.ndarray]:
    """Three numbers for each of those edges, with Frobenius norms and d learned stalks::

    alignment = tr(Aᵀ B) / (‖A‖ ‖B‖)      strength = w ‖A‖ ‖B‖ / d      ‖A X_i - B X_j‖
    """
    alignments, strengths = [], []
    for chunk in sheaf.chunks(edges):
        parts = sheaf.learned_maps(chunk)
        sums = torch.stack([_products(*maps) for _, maps in parts]).sum(0)
        cross, of_a, of_b, weighted_a, weighted_b = sums
        alignments.append((cross / ((of_a * of_b).sqrt() + TINY)).clamp(-1, 1))
        d = max(stalks.stop for stalks, _ in parts)
        strengths.append((weighted_a * weighted_b).sqrt() / d)
    quantities = {
        "alignment": torch.cat(alignments),
        "strength": torch.cat(strengths),
        "disagreement": sheaf.disagreements(state, edges),
    }
    return {name: values.cpu().double().numpy() for name, values in quantities.items()}


def _products(a: Tensor, b: Tensor, weight: Tensor) -> Tensor:
    """tr(Aᵀ B), ‖A‖² and ‖B‖² for each edge, and the last two with the weights, [5, n]."""
    a, b = (maps.double() if maps.dim() == 3 else maps.double().unsqueeze(2) for maps in (a, b))
    cross, of_a, of_b = (a * b).sum(2), a.square().sum(2), b.square().sum(2)
    return torch.stack([cross, of_a, of_b, weight * of_a, weight * of_b]).sum(2)


def spectrum_table(steps: Mapping[int, Step], count: int) -> pd.DataFrame:
    """That many of the lowest eigenvalues of each of those layers, on the largest component."""
    records = []
    for layer, step in steps.items():
        sheaf = LayerSheaf.of(step)
        assert sheaf is not None
        component = largest_component(sheaf)
        found = zip(*lowest_eigenvalues(sheaf, component, count), strict=True)
        nodes = int(component.sum())
        records += [(layer, nodes, rank, *pair) for rank, pair in enumerate(found, start=1)]
    return pd.DataFrame(records, columns=COLUMNS["spectrum"])


def embeddings_table(states: Mapping[str, Tensor], rows: Rows) -> pd.DataFrame:
    """The first two principal components of each of those states, which have a row for each id."""
    names = np.array([*rows.classes.names, None], dtype=object)[rows.classes.of_rows]
    tables = []
    for name, state in states.items():
        columns = name, rows.ids, names, *_principal_components(state.cpu().double()).T
        tables.append(pd.DataFrame(dict(zip(COLUMNS["embeddings"], columns, strict=True))))
    return pd.concat(tables, ignore_index=True)


def _principal_components(states: Tensor) -> np.ndarray:
    """[n, 2]. There are zeros where the states have too few rows or columns."""
    from sklearn.decomposition import PCA

    components = np.zeros((len(states), 2))
    if (states != states[0]).any():
        count = min(2, *states.shape)
        components[:, :count] = PCA(count, random_state=0).fit_transform(states.numpy())
    return components
