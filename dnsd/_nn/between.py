"""What the DNSD paper's models can do between their layers. The paper does none of it."""

import dataclasses
import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .._checks import check_count, check_flags, check_probability
from .._parts import reset_parts
from .._tensors import is_tracing


@dataclasses.dataclass(frozen=True)
class Between:
    """`DeepNeuralSheafDiffusion` documents each field."""

    dropout: float = 0.0
    node_mlp: int = 0
    input_skip: bool = False
    share_layers: bool = False

    def __post_init__(self) -> None:
        check_probability("dropout", self.dropout)
        check_count("node_mlp", self.node_mlp, least=0)
        check_flags(input_skip=self.input_skip, share_layers=self.share_layers)


BETWEEN_NAMES = tuple(field.name for field in dataclasses.fields(Between))


class NodeMLP(nn.Module):
    """h + Linear(ReLU(Linear(h))), on each node's flat state."""

    reset_parameters = reset_parts

    def __init__(self, channels: int, width: int) -> None:
        super().__init__()
        self.inner, self.outer = nn.Linear(channels, width), nn.Linear(width, channels)

    def forward(self, state: Tensor) -> Tensor:
        return state + self.outer(self.inner(state.flatten(1)).relu()).view_as(state)


def dropout(x: Tensor, chance: float) -> Tensor:
    """On a CPU, torch's own can take longer than a whole layer. This draws 16 bits for each entry,
    so the chance is rounded to a multiple of 2^-16."""
    dropped = round(chance * 2**16)
    if not x.is_cpu or is_tracing() or dropped == 2**16:
        return F.dropout(x, chance)
    bits = torch.empty(math.ceil(x.numel() / 4), dtype=torch.int64).random_(-(2**63), None)
    kept = bits.view(torch.int16)[: x.numel()].view(x.shape).ge_(dropped - 2**15)
    return x * kept.to(x.dtype).mul_(2**16 / (2**16 - dropped))
