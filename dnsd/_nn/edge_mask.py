"""Lets PyG's `Explainer` mask a layer's edges."""

from typing import Any

from torch import Tensor, nn
from torch_geometric.nn import MessagePassing


class EdgeMask(MessagePassing):
    """PyG sets its masks on instances of `MessagePassing`, so each layer holds one of these.

    It passes no messages, and skips the code generation with which that class starts.
    """

    explain: bool | None = None

    def __init__(self) -> None:
        nn.Module.__init__(self)
        self._edge_mask: Tensor | None = None
        self._apply_sigmoid = True

    def __setstate__(self, state: dict[str, Any]) -> None:
        nn.Module.__setstate__(self, state)

    def __prepare_scriptable__(self) -> None:
        raise RuntimeError("torch.jit.script cannot compile dnsd's layers; use torch.export")

    def reset_parameters(self) -> None:
        """Does nothing: the mask belongs to the explainer."""

    def weights(self, edge_weight: Tensor | None, edges: int) -> Tensor | None:
        """`edge_weight` times the mask, if one is set."""
        if not self.explain or self._edge_mask is None:
            return edge_weight
        if self._edge_mask.shape != (edges,):
            raise ValueError(
                f"the edge mask has shape {list(self._edge_mask.shape)}, not [{edges}]"
            )
        mask = self._edge_mask.sigmoid() if self._apply_sigmoid else self._edge_mask
        return mask if edge_weight is None else mask * edge_weight
