"""The layers without our kernels, written from the papers' equations. DNSD has all flags on.

Each baseline wraps a dnsd model and uses its weights, so their outputs can be compared.
"""

from typing import Any, Optional

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch_geometric.nn import MessagePassing

from dnsd._ops import edge_blocks
from dnsd._tensors import square
from dnsd.ops import Maps

# `MessagePassing` reads the annotations of `message`. It fails on `X | None`, and in 2.6 on `Any`.
MaybeModule = Optional[nn.Module]  # noqa: UP045


def node_update(conv: Any, norm: nn.Module, x: Tensor, message: Tensor) -> Tensor:
    step = torch.tanh(conv.W1 @ message @ conv.W2)
    step = step * torch.sigmoid(conv.gate_lin(torch.cat([x, message], dim=2)))
    return norm(((1 + conv.eps[:, None]) * x - step).flatten(1))


def inverse_root_degree(edge_index: Tensor, x: Tensor) -> Tensor:
    ones = x.new_ones(edge_index.shape[1])
    return x.new_zeros(len(x)).index_add(0, edge_index[1], ones).clamp(min=1).rsqrt()


class _EdgeMessages(MessagePassing):
    def __init__(self) -> None:
        super().__init__(aggr="add", flow="target_to_source", node_dim=0)

    def forward(
        self, x: Tensor, edge_index: Tensor, a: Tensor, b: Tensor, w: Tensor, mlp: MaybeModule
    ) -> Tensor:
        return self.propagate(edge_index, x=x, a=a, b=b, w=w, mlp=mlp)

    def message(self, x_j: Tensor, a: Tensor, b: Tensor, w: Tensor, mlp: MaybeModule) -> Tensor:
        delta = torch.bmm(b, x_j)
        if mlp is not None:
            delta = mlp(delta.flatten(1)).view_as(delta)
        return w[:, None, None] * torch.bmm(a.mT, delta)


class EdgeByEdge(nn.Module):
    """The published form: gather both ends, build two d x d maps per edge, pass messages in PyG."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model, self.messages = model, _EdgeMessages()

    def forward(self, x: Tensor, edge_index: Tensor) -> Tensor:
        model, d = self.model, self.model.num_stalks
        i, j = edge_index
        r = inverse_root_degree(edge_index, x)
        w = r[i] * r[j]
        h = model.lin_in(x)
        for layer, conv in enumerate(model.convs):
            pair = torch.cat([h.index_select(0, i), h.index_select(0, j)], dim=1)
            maps = Maps(conv.options.family)
            a = square(maps.build(model.source_builders[layer].lin(pair), d))
            b = square(maps.build(model.target_builders[layer].lin(pair), d))
            state = h.view(len(h), d, -1)
            message = self.messages(state, edge_index, a, b, w, conv.diff_mlp)
            h = node_update(conv, model.norms[layer], state, message)
        return model.lin_out(h)


class EdgeByEdgeNSD(nn.Module):
    """The published NSD layer: both maps, their products and the normalised blocks per edge."""

    def __init__(self, conv: Any) -> None:
        super().__init__()
        self.conv = conv

    def forward(self, u: Tensor, x: Tensor, edge_index: Tensor) -> Tensor:
        conv, (j, i) = self.conv, edge_index
        u_i, u_j = u.index_select(0, i), u.index_select(0, j)
        raw = (conv.map_generator(torch.cat(pair, dim=1)) for pair in ((u_i, u_j), (u_j, u_i)))
        own, cross = conv._family().products(*raw, conv.stalk_dim)
        z = conv.W1 @ x @ conv.W2
        products = edge_blocks.Blocks(own, cross, i, j)
        blocks = edge_blocks.normalised(products, None, conv._clamps, len(z), lambda rows: rows)
        diffused = blocks.apply(z, len(z))
        return (1 + conv.eps.tanh()[:, None]) * x - conv.alpha * F.elu(diffused)


class PlainTorch(nn.Module):
    """The best form we know in plain torch, for diagonal maps: the builders applied per node, and
    the maps kept as vectors."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, x: Tensor, edge_index: Tensor) -> Tensor:
        model, d = self.model, self.model.num_stalks
        i, j = edge_index
        r = inverse_root_degree(edge_index, x)
        w = (r[i] * r[j])[:, None]
        h = model.lin_in(x)
        for layer, conv in enumerate(model.convs):
            source, target = model.source_builders[layer].lin, model.target_builders[layer].lin
            own, other = torch.cat([source.weight, target.weight]).chunk(2, dim=1)
            p, q = F.linear(h, own, torch.cat([source.bias, target.bias])), F.linear(h, other)
            a, b = (p.index_select(0, i) + q.index_select(0, j)).tanh().chunk(2, dim=1)
            state = h.view(len(h), d, -1)
            sent = (w * a * b)[:, :, None] * state.index_select(0, j)
            message = torch.zeros_like(state).index_add(0, i, sent)
            h = node_update(conv, model.norms[layer], state, message)
        return model.lin_out(h)


class _SymmetricProduct(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, matrix: Tensor, x: Tensor) -> Tensor:
        ctx.matrix = matrix
        return matrix @ x

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[None, Tensor]:
        return None, ctx.matrix @ grad


class TightGCN(nn.Module):
    """A GCN layer with nothing to spare, on a symmetric graph: Linear, torch's CSR x dense product
    with 32-bit indices, ReLU. The backward pass is the same product, so nothing is transposed."""

    def __init__(self, channels: int, edge_index: Tensor, nodes: int) -> None:
        super().__init__()
        r = inverse_root_degree(edge_index, torch.empty(nodes))
        entries = torch.sparse_coo_tensor(edge_index, r[edge_index].prod(0), (nodes, nodes))
        rows = entries.coalesce().to_sparse_csr()
        indices = rows.crow_indices().int(), rows.col_indices().int()
        self.matrix = torch.sparse_csr_tensor(*indices, rows.values(), rows.shape)
        self.lin = nn.Linear(channels, channels)

    def forward(self, x: Tensor) -> Tensor:
        return _SymmetricProduct.apply(self.matrix, self.lin(x)).relu()
