"""Drops DNSDConv into an ordinary PyG model. Run it with `python examples/pyg_model.py`."""

import torch
import torch.nn.functional as F
from torch_geometric.nn import GCNConv
from torch_geometric.utils import stochastic_blockmodel_graph

import dnsd


class Net(torch.nn.Module):
    def __init__(self, inputs: int, classes: int) -> None:
        super().__init__()
        self.first = GCNConv(inputs, 32)
        self.sheaves = torch.nn.ModuleList(dnsd.DNSDConv(32, num_stalks=4) for _ in range(4))
        self.last = torch.nn.Linear(32, classes)

    def forward(self, x: torch.Tensor, edge_index: torch.Tensor) -> torch.Tensor:
        x = self.first(x, edge_index).relu()
        graph = dnsd.Graph(edge_index, len(x))  # optional: sorts the edges once for all layers
        for sheaf in self.sheaves:
            x = sheaf(x, graph)
        return self.last(x)


dnsd.set_seed(0)
# Three classes whose nodes link mostly to the other two.
edge_index = stochastic_blockmodel_graph([200] * 3, 0.02 - 0.018 * torch.eye(3))
y = torch.arange(3).repeat_interleave(200)
x = F.one_hot(y) + torch.randn(600, 3)
train = torch.rand(600) < 0.7

model = Net(3, 3)
optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
with dnsd.use_backend() as ran:
    for _ in range(60):
        optimizer.zero_grad()
        F.cross_entropy(model(x, edge_index)[train], y[train]).backward()
        optimizer.step()

correct = model(x, edge_index).argmax(1) == y
print(f"back end {', '.join(ran)}; test accuracy {correct[~train].float().mean():.3f}")
