"""`Graph`: an edge_index, checked and sorted once."""

import contextlib
import copy
from collections.abc import Sequence
from typing import TYPE_CHECKING, TypeGuard

import torch
import torch.nn.functional as F
from torch import Tensor

from ._backends.interface import Incidence, Rows
from ._checks import check_choice, check_count, check_matches, check_tensor, checked_types
from ._ops.group import group, is_symmetric
from ._ops.simple import check_simple, traced_simple
from ._tensors import is_tracing

if TYPE_CHECKING:
    from ._bipartite import Bipartite

MOST = 2**31 - 2**16  # nodes or edges: indices are int32, and kernels round them up to a block


class Graph:
    """The edges of a graph, checked and grouped by each end. Accepted wherever `edge_index` is.

    A layer that is given a plain `edge_index` builds one on every call, so build it yourself when
    the graph does not change. It is an immutable copy, and takes 16 bytes per edge. Edges are kept
    as given: loops and repeats count, and nothing is symmetrised.

    Args:
        edge_index: [2, E], int64 or int32; or PyG's transposed adjacency `adj_t`, as a sparse
            tensor of ones.
        num_nodes: N; every index must be below it.

    Attributes:
        edge_type: None, unless the graph comes from `with_types`.
    """

    edge_type: Tensor | None = None
    _is_share = False
    _is_simple = False  # True once `checked_simple` has passed
    _reverse: Tensor | None = None  # from `reverse_edges`
    _untyped: "Graph | None" = None  # whose `with_types` made it, and keeps what is worked out

    def __init__(self, edge_index: Tensor, num_nodes: int) -> None:
        check_count("num_nodes", num_nodes, least=0)
        if is_sparse(edge_index):
            edge_index, values = _sparse_edges(edge_index, (num_nodes, num_nodes))
            if not bool((values == 1).all()):
                raise ValueError(
                    "a Graph holds no weights, but the sparse adjacency has values other than 1"
                )
        edge_index = checked_edge_index(edge_index)
        check_size(num_nodes, edge_index.shape[1])
        with usable_in_training():
            self._adopt(group(edge_index, num_nodes))

    def _adopt(self, incidence: Incidence) -> None:
        """Takes the edges as grouped by edge_index[0], and then by edge_index[1]."""
        self._rows = (incidence.by_receiver, incidence.by_sender)
        self._scales = tuple(inverse_root_degree(rows, torch.float32) for rows in self._rows)
        # Worked out on first use. They follow from the edges alone, so they cannot go stale.
        self._symmetric: bool | None = None
        self._looped: Graph | None = None

    @property
    def num_nodes(self) -> int:
        """The number of nodes, N."""
        return self._rows[0].size

    @property
    def num_edges(self) -> int:
        """The number of stored edges, E. An edge and its reverse count as two."""
        return self._rows[0].other.shape[0]

    @property
    def device(self) -> torch.device:
        """The device that holds the edges."""
        return self._rows[0].start.device

    @property
    def edge_index(self) -> Tensor:
        """A new [2, E] int64 tensor with the edges in their original order."""
        return self._rows[0].ends()

    def to(self, device: torch.device | str | int) -> "Graph":
        """The same graph on `device`."""
        if self.edge_type is not None:
            return self._without_types().to(device).with_types(self.edge_type.to(device))
        moved = Graph.__new__(Graph)
        with usable_in_training():
            moved._adopt(Incidence(*self._rows).to(torch.device(device)))
        return moved

    def with_types(self, edge_type: Tensor) -> "Graph":
        """The same edges, which carry those whole numbers [E] through a model's layers.

        It shares this graph's arrays, and holds `edge_type` itself and no copy.
        """
        if self._is_share:
            raise TypeError("a GraphShare takes no edge_type; typed graphs train in one process")
        typed = copy.copy(self)
        typed._untyped = self._without_types()
        typed.edge_type = checked_types("edge_type", edge_type, self.num_edges, self.device)
        return typed

    def with_loops(self) -> "Graph":
        """This graph with one more loop at each node. The loops come last, and have the type 0."""
        if self.edge_type is not None:
            types = F.pad(self.edge_type, (0, self.num_nodes))
            return self._without_types().with_loops().with_types(types)
        if self._looped is not None:
            return self._looped
        with usable_in_training():
            loops = torch.arange(self.num_nodes, device=self.device).expand(2, -1)
            looped = self._with_edges(torch.cat([self.edge_index, loops], dim=1))
        if not is_tracing():
            self._looped = looped
        return looped

    def reverse_edges(self) -> Tensor:
        """The number of each edge's reverse, [E] in int32: of its first copy, or -1 if it has none.

        They are found once and kept, so do not change the result.
        """
        if self._is_share:
            raise TypeError("a GraphShare does not hold the reverses of its edges")
        if self._reverse is not None:
            return self._reverse
        with usable_in_training():
            first, second = self.edge_index
            keys, order = (first * self.num_nodes + second).sort(stable=True)
            wanted = second * self.num_nodes + first
            places = torch.searchsorted(keys, wanted).clamp_(max=self.num_edges - 1)
            reverse = torch.where(keys[places] == wanted, order[places], -1).int()
        if not is_tracing():
            self._reverse = reverse
        return reverse

    def checked_simple(self) -> "Graph":
        """This graph, if it is symmetric and has no loops or repeated edges. Otherwise it raises a
        ValueError that names an edge. The check is made once, or in traced code on each call."""
        if self._is_share:
            raise TypeError("a GraphShare cannot tell whether the whole graph is symmetric")
        if self.edge_type is not None:
            return self._without_types().checked_simple().with_types(self.edge_type)
        if self._is_simple or self.device.type == "meta":
            return self
        if is_tracing():
            checked = Graph.__new__(Graph)
            checked._adopt(traced_simple(Incidence(*self._rows)))
            return checked
        check_simple(Incidence(*self._rows))
        self._is_simple = self._symmetric = True
        return self

    def extend(self, x: Tensor) -> Tensor:
        """From a row for each of its nodes to one for each number in its `edge_index`. That is x
        itself, except that a `GraphShare` appends the rows that it needs of other ranks."""
        return x

    def _without_types(self) -> "Graph":
        return self._untyped or self

    def _with_edges(self, edge_index: Tensor) -> "Graph":
        return Graph(edge_index, self.num_nodes)

    def _incidence(self, flow: str) -> Incidence:
        """The edges by their receivers and by their senders, for that direction."""
        row = receiver_row(flow)
        return Incidence(self._rows[row], self._rows[1 - row])

    def _scale(self, flow: str, dtype: torch.dtype) -> Tensor:
        """max(1, edges that a node sends)^(-1/2), in float32 or better."""
        row = 1 - receiver_row(flow)
        if dtype == torch.float64:
            return inverse_root_degree(self._rows[row], dtype)
        return self._scales[row]

    def _known_symmetric(self) -> bool:
        """Whether every edge has its reverse as often as itself. A tracer cannot find out."""
        if self._symmetric is None and not is_tracing():
            self._symmetric = self.device.type != "meta" and is_symmetric(Incidence(*self._rows))
        return bool(self._symmetric)

    def __repr__(self) -> str:
        return (
            f"Graph(num_nodes={self.num_nodes}, num_edges={self.num_edges}, device={self.device})"
        )


def whole_graph(edge_index: Tensor | Graph, x: Tensor) -> Graph:
    """The graph over the rows of `x`, which must not be one rank's part of a graph."""
    if isinstance(edge_index, Graph) and edge_index._is_share:
        raise TypeError("this needs the whole graph, and cannot run on one rank's GraphShare")
    if is_sparse(edge_index):  # which refuses an adjacency with weights
        edge_index = Graph(edge_index, len(x))
    graph, _ = weighted_graph(edge_index, x)
    return graph


def weighted_graph(
    edge_index: Tensor | Graph, x: Tensor, edge_weight: Tensor | None = None
) -> tuple[Graph, Tensor | None]:
    """What a layer was given, as a `Graph` over the rows of `x` and its checked weights, or None.

    A sparse adjacency's values are its weights.
    """
    if not isinstance(x, Tensor):
        raise TypeError(f"x must be a tensor, not {type(x).__name__}")
    if is_sparse(edge_index):
        edge_index, edge_weight = sparse_weights(edge_index, (x.shape[0],) * 2, x, edge_weight)
    graph = edge_index if isinstance(edge_index, Graph) else Graph(edge_index, x.shape[0])
    if graph.num_nodes != x.shape[0]:
        raise ValueError(f"the Graph has {graph.num_nodes} nodes but x has {x.shape[0]} rows")
    check_edges(graph, x, edge_weight)
    return graph, edge_weight


def sparse_weights(
    adj_t: Tensor, shape: tuple[int, ...], x: Tensor, edge_weight: Tensor | None
) -> tuple[Tensor, Tensor | None]:
    """A sparse adjacency's edges, and its values as weights: None if they are all a fixed 1."""
    if edge_weight is not None:
        raise ValueError("edge_weight cannot be given with a sparse adjacency: it has values")
    edge_index, values = _sparse_edges(adj_t, shape)
    are_ones = not (values.requires_grad or is_tracing()) and bool((values == 1).all())
    return edge_index, None if are_ones else values.to(x.dtype)


def check_edges(graph: "Graph | Bipartite", x: Tensor, edge_weight: Tensor | None) -> None:
    """The graph must be on the device of x, and any weights must fit both."""
    if graph.device != x.device:
        raise ValueError(f"edge_index is on {graph.device} but x is on {x.device}")
    if edge_weight is not None:
        if isinstance(edge_weight, Tensor) and edge_weight.dim() == 2:
            raise ValueError(
                f"edge_weight must have shape [{graph.num_edges}], not {list(edge_weight.shape)}; "
                "edge_attr needs a layer that was built with edge_dim"
            )
        check_tensor("edge_weight", edge_weight, graph.num_edges)
        check_matches("edge_weight", edge_weight, "x", x)


def check_size(nodes: int, edges: int) -> None:
    if nodes > MOST or edges > MOST:
        raise ValueError(
            f"a Graph holds at most {MOST} nodes and as many edges, "
            f"not {nodes} nodes and {edges} edges"
        )


def receiver_row(flow: str) -> int:
    """The row of edge_index that receives."""
    check_choice("flow", flow, ("source_to_target", "target_to_source"))
    return 1 if flow == "source_to_target" else 0


def edge_ends(
    edge_index: Tensor | Graph,
    x: Tensor,
    edges: Tensor | Sequence[int] | None = None,
    *,
    flow: str = "source_to_target",
) -> Tensor:
    """The receivers and the senders, [2, n], of the columns `edges` (indices or a mask; by default
    all) of a graph over the rows of `x`."""
    graph = whole_graph(edge_index, x)
    ends = graph._incidence(flow).by_receiver.ends()
    return ends if edges is None else ends[:, chosen_edges(edges, graph.num_edges, graph.device)]


def chosen_edges(edges: Tensor | Sequence[int], count: int, device: torch.device) -> Tensor:
    """A user's choice among that many edges, checked, as a tensor of indices or a mask."""
    chosen = torch.as_tensor(edges, device=device)
    if chosen.dtype == torch.bool:
        fits = chosen.shape == (count,)
    else:
        are_whole = not chosen.is_floating_point() or chosen.numel() == 0
        chosen = chosen.long()
        are_in_range = bool(((chosen >= -count) & (chosen < count)).all())
        fits = are_whole and chosen.dim() == 1 and are_in_range
    if not fits:
        raise IndexError(f"edges must be a mask of, or indices into, {count} edges, not {edges}")
    return chosen


def is_sparse(edge_index: object) -> TypeGuard[Tensor]:
    return isinstance(edge_index, Tensor) and edge_index.layout != torch.strided


def _sparse_edges(adj_t: Tensor, shape: tuple[int, ...]) -> tuple[Tensor, Tensor]:
    """As in PyG, adj_t[target, source] is the edge with edge_index (source, target)."""
    if adj_t.shape != shape:
        raise ValueError(f"a sparse adj_t must have shape {list(shape)}, not {list(adj_t.shape)}")
    entries = (adj_t if adj_t.is_sparse else adj_t.to_sparse_coo()).coalesce()
    return entries.indices().flip(0), entries.values()


def inverse_root_degree(rows: Rows, dtype: torch.dtype) -> Tensor:
    """max(1, edges in the row)^(-1/2), for each row."""
    return rows.degrees().to(dtype).clamp_min_(1).rsqrt_()


def usable_in_training() -> contextlib.AbstractContextManager[object]:
    """Leaves inference mode, whose tensors could not be saved for a later backward pass."""
    if not torch.compiler.is_compiling() and torch.is_inference_mode_enabled():
        return torch.inference_mode(False)
    return contextlib.nullcontext()


def checked_edge_index(edge_index: object) -> Tensor:
    """The plain tensor [2, E] of whole numbers that it is. Its values are not looked at."""
    if hasattr(edge_index, "as_tensor"):  # PyG's EdgeIndex
        edge_index = edge_index.as_tensor()
    if not isinstance(edge_index, Tensor):
        raise TypeError(f"edge_index must be a tensor, not {type(edge_index).__name__}")
    if edge_index.dtype not in (torch.int64, torch.int32):
        raise TypeError(f"edge_index must be int64 or int32, not {edge_index.dtype}")
    if edge_index.dim() != 2 or edge_index.shape[0] != 2:
        transposed = edge_index.dim() == 2 and edge_index.shape[1] == 2
        raise ValueError(
            f"edge_index must have shape [2, E], not {list(edge_index.shape)}"
            + ("; pass edge_index.t()" if transposed else "")
        )
    return edge_index
