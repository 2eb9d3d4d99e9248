"""A graph made ready for training: checked, on its device, with its `Graph` built once."""

from __future__ import annotations

import dataclasses
import functools
import hashlib
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from .._data.dataset import Dataset
from .._data.drawn_splits import PARTS
from .._data.feature_matrix import feature_arrays
from .._graph import whole_graph
from .._nn.calling import Inputs
from .._ranks.group import ONE_PROCESS, Processes
from .objective import Objective
from .task import Part

if TYPE_CHECKING:
    from torch_geometric.data import Data


@dataclasses.dataclass(frozen=True)
class LabelledGraph:
    """The whole graph, or one rank's share of it."""

    inputs: Inputs
    y: Tensor  # classes [N], or values [N, labels]
    nodes: dict[str, Tensor]  # for each part that the whole graph has, its labelled nodes here
    total_nodes: int  # of the whole graph
    total_edges: int
    ranks: Processes = ONE_PROCESS
    whole_digest: str = ""  # for a share, which cannot work it out
    type_counts: tuple[int, int] = (0, 0)  # as in a `Dataset`

    @classmethod
    def of(
        cls, data: Data, device: torch.device, objective: type[Objective], name: str = "data"
    ) -> LabelledGraph:
        """From a PyG `Data`, which is left as it is. A negative class or NaN means no label."""
        for field in ("x", "edge_index", "y"):
            if getattr(data, field, None) is None:
                raise ValueError(f"{name} has no {field}")
        x, size = data.x.to(device), data.x.shape[0]
        y = objective.checked_labels(data.y.to(device), size, name)
        nodes = {}
        for part in PARTS:
            mask = getattr(data, f"{part}_mask", None)
            if mask is not None:
                _check_mask(f"{name}.{part}_mask", mask, size)
                nodes[part] = (mask.to(device) & is_labelled(y)).nonzero().flatten()
        nodes = {part: found for part, found in nodes.items() if len(found)}

        edge_index = data.edge_index.to(device)
        graph = whole_graph(edge_index, x)
        weight, attr = getattr(data, "edge_weight", None), getattr(data, "edge_attr", None)
        if weight is not None:
            weight = weight.to(device, x.dtype)
        if attr is not None:
            attr = (attr.unsqueeze(1) if attr.dim() == 1 else attr).to(device, x.dtype)
        inputs = Inputs(x, graph, edge_index, weight, attr).with_types_of(data).lasting()
        return cls(inputs, y, nodes, size, graph.num_edges)

    def with_types_of(self, dataset: Dataset) -> LabelledGraph:
        """With what that data set knows of its types, and a `Data` of it does not show."""
        inputs = self.inputs._replace(is_hypergraph=dataset.encoding.hyperedges)
        return dataclasses.replace(self, inputs=inputs, type_counts=dataset.type_counts)

    @functools.cached_property
    def labels(self) -> dict[str, Tensor]:
        """Those of each part."""
        return {part: self.y.index_select(0, nodes) for part, nodes in self.nodes.items()}

    def part(self, name: str, out: Tensor) -> Part:
        """That part's rows of an output for all nodes, and its labels."""
        return Part(out.index_select(0, self.nodes[name]), self.labels[name])

    def for_testing(self) -> LabelledGraph:
        """As a held-out graph, whose one part is its test nodes, or else all its labelled ones."""
        nodes = self.nodes.get("test", is_labelled(self.y).nonzero().flatten())
        on_all_ranks = self.ranks.total(nodes.new_tensor(len(nodes)))
        return dataclasses.replace(self, nodes={"test": nodes} if on_all_ranks else {})

    def digest(self) -> str:
        """A digest of the whole graph. It does not show where one part ends and the next starts."""
        if self.whole_digest:
            return self.whole_digest
        inputs = self.inputs
        rows = inputs.graph._incidence("target_to_source").by_receiver
        edge_values = [
            part
            for part in (inputs.edge_weight, inputs.edge_attr, inputs.edge_type)
            if part is not None
        ]
        digest = hashlib.sha256()
        for tensor in (
            *feature_arrays(inputs.x),
            self.y,
            *self.nodes.values(),
            *rows,
            *edge_values,
        ):
            digest.update(tensor.cpu().contiguous().numpy().tobytes())
        return digest.hexdigest()


def is_labelled(y: Tensor) -> Tensor:
    return y >= 0 if y.dim() == 1 else ~y.isnan().all(1)


def _check_mask(name: str, mask: Tensor, size: int) -> None:
    if mask.dtype == torch.bool and mask.shape == (size,):
        return
    has_several_splits = mask.dim() == 2 and mask.shape[0] == size
    advice = "; pick one split's column" if has_several_splits else ""
    found = f"{mask.dtype} of shape {list(mask.shape)}"
    raise ValueError(f"{name} must be bool of shape [{size}], not {found}{advice}")
