"""What the DNSD paper's models can do around their layers. The paper does none of it."""

import dataclasses

from torch import Tensor, nn

from .._checks import check_count, check_flags, check_probability
from .._parts import reset_parts


@dataclasses.dataclass(frozen=True)
class Between:
    """The options for what lies between layers. `DeepNeuralSheafDiffusion` documents each."""

    dropout: float = 0.0
    node_mlp: int = 0
    input_skip: bool = False
    share_layers: bool = False
    input_dropout: float = 0.0

    def __post_init__(self) -> None:
        check_probability("dropout", self.dropout)
        check_probability("input_dropout", self.input_dropout)
        check_count("node_mlp", self.node_mlp, least=0)
        check_flags(input_skip=self.input_skip, share_layers=self.share_layers)


BETWEEN_NAMES = tuple(field.name for field in dataclasses.fields(Between))


class NodeMLP(nn.Module):
    """h + Linear(ReLU(Linear(h))), on each node's flat state."""

    reset_parameters = reset_parts

    def __init__(self, channels: int, width: int) -> None:
        super().__init__()
        self.inner = nn.Linear(channels, width)
        self.outer = nn.Linear(width, channels)

    def forward(self, state: Tensor) -> Tensor:
        hidden = self.inner(state.flatten(1)).relu()
        return state + self.outer(hidden).view_as(state)
