"""What a back end is, and the arguments that it takes. i is an edge's receiver and j its sender."""

from typing import Annotated, NamedTuple, Protocol, overload

import torch
from torch import Tensor

from .maps import Maps, check_width
from .records import Array, Sizes

NORM_EPSILON = 1e-5


class Rows(NamedTuple):
    """The edges grouped by one of their ends (CSR), in int32."""

    start: Tensor  # [rows + 1]
    other: Tensor  # [edges] the node at the other end
    edge: Tensor  # [edges] the position in the user's edge_index

    @property
    def size(self) -> int:
        return self.start.shape[0] - 1

    def degrees(self) -> Tensor:
        """The number of edges in each row."""
        return self.start.diff()

    def owners(self) -> Tensor:
        """The row of each edge, [edges]."""
        if self.other.is_cpu and not torch.jit.is_tracing():  # a trace would fix the size
            return torch.repeat_interleave(self.degrees(), output_size=self.other.shape[0])
        # On a GPU that would give a hub's edges to one thread.
        positions = torch.arange(self.other.shape[0], dtype=torch.int32, device=self.other.device)
        return torch.searchsorted(self.start[1:], positions, right=True, out_int32=True)

    def ends(self) -> Tensor:
        """Each edge's row and other end, [2, edges] in int64 and in the user's order."""
        grouped = torch.stack([self.owners(), self.other]).long()
        return torch.empty_like(grouped).index_copy(1, self.edge.long(), grouped)


class Incidence(NamedTuple):
    """A graph with a direction. The receivers are the first `by_receiver.size` nodes."""

    by_receiver: Annotated[Rows, "receiver_"]
    by_sender: Annotated[Rows, "sender_"]

    def to(self, device: torch.device) -> "Incidence":
        return Incidence(*(Rows(*(tensor.to(device) for tensor in rows)) for rows in self))

    def sizes(self) -> Sizes:
        receivers, senders = self
        return {"receivers": receivers.size, "nodes": senders.size, "edges": senders.other.shape[0]}


Flow = Incidence  # the name in the pickles of release 1


class Terms(NamedTuple):
    """The coefficients in Aᵀ (own · A X_i + cross · B X_j)."""

    own: int
    cross: int


ADJACENCY = Terms(own=0, cross=1)
LAPLACIAN = Terms(own=1, cross=-1)
OWN = Terms(own=1, cross=0)


class Features(NamedTuple):
    """An edge's raw values for A gain edge_linear[0] edge_attr_e, and those for B likewise."""

    edge_attr: Annotated[Tensor, Array("edges edge_dim", learned="learns_attr")]
    edge_linear: Annotated[Tensor, Array("2 width edge_dim")]
    learns_attr: bool  # its gradient is as large as it is, and seldom wanted

    def sizes(self, width: int) -> Sizes:
        return {"2": 2, "width": width, "edge_dim": self.edge_attr.shape[-1]}


class Aggregate(NamedTuple):
    """out_i = Σ_e scale_i scale_j edge_weight_e Aᵀ (own · A X_i + cross · B X_j)"""

    x: Annotated[Tensor, Array("nodes d f", wide=False)]
    # [nodes, 4, width]: Pa, Pb, Qa, Qb, for A = map(Pa_i + Qa_j) and B = map(Pb_i + Qb_j).
    # Given maps are [edges, 2, width]. What belongs to edges is in the user's order.
    raw: Annotated[Tensor, Array("raw", wide=False)]
    edge_weight: Annotated[Tensor | None, Array("edges")]
    scale: Annotated[Tensor | None, Array("nodes", learned=False)]
    incidence: Incidence
    maps: Maps
    terms: Terms
    features: Features | None = None

    def sizes(self) -> Sizes:
        _, d, f = self.x.shape
        width = self.raw.shape[-1]
        check_width(self.maps, d, width)
        sizes = self.incidence.sizes()
        if self.features is not None:
            sizes |= self.features.sizes(width)
        rows = (sizes["edges"], 2) if self.maps.family == "given" else (sizes["nodes"], 4)
        return sizes | {"d": d, "f": f, "raw": (*rows, width)}


class AggregateGrads(NamedTuple):
    """None stands for the gradient of what is absent, or takes none."""

    x: Tensor
    raw: Tensor
    edge_weight: Tensor | None = None
    edge_attr: Tensor | None = None
    edge_linear: Tensor | None = None


class UpdateForm(NamedTuple):
    odd: bool  # tanh, else ReLU
    as_printed: bool  # act(W1 M) W2
    norm: str  # "none", "embedding" or "stalk"


class UpdateWeights(NamedTuple):
    w1: Annotated[Tensor, Array("d d", pack="weights")]
    w2: Annotated[Tensor, Array("f f", pack="weights")]
    eps: Annotated[Tensor, Array("d", pack="weights")]
    gate_weight: Annotated[Tensor | None, Array("1 2f", pack="weights")]
    gate_bias: Annotated[Tensor | None, Array("1", pack="weights")]
    norm_weight: Annotated[Tensor | None, Array("span", pack="weights")]
    norm_bias: Annotated[Tensor | None, Array("span", pack="weights")]

    def sizes(self, d: int, f: int, norm: str) -> Sizes:
        whole_gate = (self.gate_weight is None) == (self.gate_bias is None)
        whole_norm = (self.norm_weight is None) == (self.norm_bias is None) == (norm == "none")
        if not (whole_gate and whole_norm):
            raise ValueError("a layer's gate and norm must each have both a weight and a bias")
        return {"d": d, "f": f, "1": 1, "2f": 2 * f, "span": f if norm == "stalk" else d * f}


class Update(NamedTuple):
    """DNSD's node update: norm((1 + eps) X - keep · gate · act(W1 M W2))"""

    x: Annotated[Tensor, Array("nodes d f", wide=False)]
    message: Annotated[Tensor, Array("nodes d f", wide=False)]
    keep: Annotated[Tensor | None, Array("nodes d", learned=False)]  # the stalk dropout's factors
    weights: UpdateWeights
    form: UpdateForm

    def sizes(self) -> Sizes:
        nodes, d, f = self.x.shape
        return {"nodes": nodes} | self.weights.sizes(d, f, self.form.norm)


class UpdateGrads(NamedTuple):
    x: Tensor
    message: Tensor
    weights: Tensor  # those of all `UpdateWeights`, end to end


class Backend(Protocol):
    """The kernels of one kind, as a module or an object. Their arguments have been checked,
    and they never change them."""

    def why_not(self, device: str) -> str | None:
        """Why it cannot run on a device such as "cpu" or "cuda:1"; None if it can."""

    def describe(self) -> str:
        """Its version or build, for `dnsd info`."""

    def group(self, keys: Tensor, others: Tensor, size: int) -> Rows:
        """Groups edges by `keys`, keeping their order within a row."""

    def aggregate(self, call: Aggregate) -> Tensor: ...

    def aggregate_backward(
        self, call: Aggregate, grad: Tensor, base: Tensor | None = None
    ) -> AggregateGrads:
        """The gradients, from that of the output. `base`, which is dense and has a row for each
        receiver, is added to that of x, and may be overwritten."""

    def update(self, call: Update) -> Tensor: ...

    def update_backward(self, call: Update, grad: Tensor) -> UpdateGrads: ...

    def inverse_root(self, degree: Tensor, grad: Tensor | None = None) -> Tensor:
        """(I + degree)^(-1/2), or with `grad` the gradient of degree."""


@overload
def dense(tensor: Tensor, dtype: torch.dtype) -> Tensor: ...
@overload
def dense(tensor: None, dtype: torch.dtype) -> None: ...
def dense(tensor: Tensor | None, dtype: torch.dtype) -> Tensor | None:
    """`tensor` as kernels read it: contiguous, and in that type."""
    if tensor is None:
        return None
    return (tensor if tensor.dtype == dtype else tensor.to(dtype)).contiguous()


def with_rows(tensor: Tensor, rows: int) -> Tensor:
    """`tensor`, followed by rows of zeros if it has fewer."""
    more = rows - tensor.shape[0]
    return torch.cat([tensor, tensor.new_zeros(more, *tensor.shape[1:])]) if more else tensor
