"""A graph made ready for training: checked, on its device, with its `Graph` built once."""

import dataclasses
import hashlib
from typing import Any

import torch
from torch import Tensor, nn

from .._data.dataset import SPLITS, feature_arrays
from .._graph import Graph, whole_graph
from .._ranks.group import ALONE, Alone


@dataclasses.dataclass(frozen=True)
class LabelledGraph:
    x: Tensor
    edge_index: Tensor | Graph
    graph: Graph
    y: Tensor
    nodes: dict[str, Tensor]  # for each split that has any, its labelled nodes on this rank
    size: tuple[int, int]  # the whole graph's nodes and stored edges
    ranks: Alone = ALONE
    whole_digest: str = ""  # where this is one rank's share

    @classmethod
    def of(cls, data: Any, device: torch.device, name: str = "data") -> "LabelledGraph":
        """From a PyG `Data`, which is left as it is. A negative label means unlabelled."""
        for field in ("x", "edge_index", "y"):
            if getattr(data, field, None) is None:
                raise ValueError(f"{name} has no {field}")
        x, y = data.x.to(device), data.y.to(device)
        size = x.shape[0]
        if y.is_floating_point() or y.shape not in ((size,), (size, 1)):
            raise ValueError(
                f"{name}.y must hold one integer class for each of the {size} nodes, "
                f"not {y.dtype} of shape {list(y.shape)}"
            )
        y = y.flatten().long()
        nodes = {}
        for split in SPLITS:
            mask = getattr(data, f"{split}_mask", None)
            if mask is None:
                continue
            if mask.dtype != torch.bool or mask.shape != (size,):
                several = mask.dim() == 2 and mask.shape[0] == size
                raise ValueError(
                    f"{name}.{split}_mask must be bool of shape [{size}], not {mask.dtype} of "
                    f"shape {list(mask.shape)}" + ("; pick one split's column" if several else "")
                )
            chosen = (mask.to(device) & (y >= 0)).nonzero().flatten()
            if len(chosen):
                nodes[split] = chosen
        edge_index = data.edge_index.to(device)
        graph = whole_graph(edge_index, x)
        return cls(x, edge_index, graph, y, nodes, (size, graph.num_edges))

    def for_testing(self) -> "LabelledGraph":
        """A held-out graph: its test nodes, or else all its labelled ones."""
        labelled = (self.y >= 0).nonzero().flatten()
        nodes = self.nodes.get("test", labelled)
        anywhere = self.ranks.total(nodes.new_tensor(len(nodes)))
        return dataclasses.replace(self, nodes={"test": nodes} if anywhere else {})

    def digest(self) -> str:
        if self.whole_digest:
            return self.whole_digest
        rows, digest = self.graph._incidence("target_to_source").by_receiver, hashlib.sha256()
        for tensor in (*feature_arrays(self.x), self.y, *self.nodes.values(), *rows):
            digest.update(tensor.cpu().contiguous().numpy().tobytes())
        return digest.hexdigest()

    def without_test(self) -> "LabelledGraph":
        nodes = {split: nodes for split, nodes in self.nodes.items() if split != "test"}
        return dataclasses.replace(self, nodes=nodes)

    @torch.no_grad()
    def logits(self, model: nn.Module) -> Tensor:
        """In evaluation mode."""
        model.eval()
        return self.run(model)

    def run(self, model: nn.Module) -> Tensor:
        """A `forward` that is not ours may not know a `Graph`, so it gets the edges as given."""
        ours = type(model).forward.__module__.startswith("dnsd.")
        return model(self.x, self.graph if ours else self.edge_index)
