"""The head for links, which scores a pair of nodes from their two states."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from .._data.dataset import Sides
from .._nn.calling import Inputs
from .._nn.network import BodyOutput, Network, Shape
from .._progress import progress_bar
from .._tensors import take

UNDIRECTED, DIRECTED = "links", "directed links"
NUMBERS_AT_A_TIME = 2**22  # when many pairs are scored


class PairScorer:
    """Scores pairs of nodes. A subclass says how a node's state is weighted as a source."""

    bias: Tensor

    def pair_logits(self, states: Tensor, pairs: Tensor) -> Tensor:
        """[n, 1], for pairs [2, n]."""
        return self._logits(self.as_sources(states), states, pairs)

    def probabilities(self, states: Tensor, pairs: Tensor) -> Tensor:
        """[n], for any number of pairs [2, n], in bounded memory."""
        sources = self.as_sources(states)
        parts = pairs.to(states.device).split(NUMBERS_AT_A_TIME // states.shape[1] + 1, dim=1)
        logits = torch.cat([self._logits(sources, states, part)[:, 0] for part in parts])
        return logits.double().sigmoid().cpu()

    def likeliest_pairs(
        self, states: Tensor, edges: Tensor, count: int, sides: Sides | None
    ) -> Tensor:
        """For each source in turn, the `count` likeliest targets to which it has no edge yet.
        Without `sides`, every node is both."""
        first_target = 0 if sides is None else sides.sources
        sources = self.as_sources(states if sides is None else states[:first_target])
        candidates = states[first_target:]
        edges = edges[:, edges[0] < len(sources)]
        edges = edges[:, edges[0].argsort()].contiguous().to(states.device)
        step = NUMBERS_AT_A_TIME // len(candidates) + 1
        found = []
        with progress_bar(True, total=len(sources), unit="node", delay=0.5) as bar:
            for start in range(0, len(sources), step):
                nodes = torch.arange(start, min(start + step, len(sources)), device=states.device)
                scores = sources[nodes] @ candidates.T
                first, last = torch.searchsorted(edges[0], nodes.new_tensor([start, start + step]))
                known_sources, known_targets = edges[:, first:last]
                scores[known_sources - start, known_targets - first_target] = -torch.inf
                if sides is None:
                    scores[nodes - start, nodes] = -torch.inf
                best, targets = scores.topk(min(count, len(candidates)))
                pairs = torch.stack([nodes[:, None].expand_as(targets), targets + first_target])
                found.append(pairs[:, best.isfinite()])
                bar.update(len(nodes))
        return torch.cat(found, dim=1).cpu()

    def as_sources(self, states: Tensor) -> Tensor:
        """The states under the weights, so that a pair's logit is a plain product plus the bias."""
        raise NotImplementedError

    def _logits(self, sources: Tensor, targets: Tensor, pairs: Tensor) -> Tensor:
        products = take(sources, pairs[0]) * take(targets, pairs[1])
        return products.sum(1, keepdim=True) + self.bias


class LinkNetwork(Network, PairScorer, of=[UNDIRECTED, DIRECTED]):
    """A pair's logit is a weighted product of its two states. For directed links the weights are a
    matrix, so that a pair's score is not its reverse's."""

    def __init__(self, body: nn.Module, shape: Shape, output: BodyOutput) -> None:
        super().__init__(body, shape, output)
        width = output.width
        if shape.of == DIRECTED:
            self.head = nn.Linear(width, width, bias=False)
        else:
            self.weights = nn.Parameter(torch.full((width,), width**-0.5))
        self.bias = nn.Parameter(torch.zeros(()))

    def forward(self, inputs: Inputs) -> Tensor:
        """The nodes' states, which the other methods take."""
        return self.body_output(inputs)

    def embed(self, inputs: Inputs) -> Tensor:
        return self(inputs)

    @property
    def width(self) -> int:
        """That of a state."""
        return self.head.in_features if isinstance(self.head, nn.Linear) else len(self.weights)

    def as_sources(self, states: Tensor) -> Tensor:
        return states * self.weights if self.head is None else self.head(states)


class AveragedPairs(nn.Module, PairScorer):
    """The weighted mean of several networks' logits, from their states side by side."""

    def __init__(self, networks: Sequence[LinkNetwork], shares: Sequence[float]) -> None:
        super().__init__()
        self._members = list(zip(networks, shares, strict=True))
        self.bias = torch.stack([share * network.bias for network, share in self._members]).sum()

    def as_sources(self, states: Tensor) -> Tensor:
        parts = states.split([network.width for network, _ in self._members], dim=1)
        weighted = [
            share * network.as_sources(part)
            for (network, share), part in zip(self._members, parts, strict=True)
        ]
        return torch.cat(weighted, dim=1)
