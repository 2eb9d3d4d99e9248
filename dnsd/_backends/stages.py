"""The arguments of a message of several stages and of the ops around it, and the kernels that a
back end has for them. reference_stages.py defines what each computes."""

from typing import Annotated, NamedTuple, Protocol

from torch import Tensor

from .interface import Aggregate, Features, Incidence, Terms
from .maps import Maps, check_width
from .records import Array, Sizes

# In the order of the C++ enums.
ENDS = ("both", "receiver", "sender")
FUNCTIONS = ("none", "network", "threshold", "wave")
ACTIVATIONS = ("leaky_relu", "elu", "tanh")

SHARPNESS = 100.0  # a threshold's gate has the gradient of sigmoid(SHARPNESS (tau - q))
LEAST_DIVISOR = 1e-8  # of a wave

Grads = dict[str, Tensor | None]  # by the names of their fields


class Stages(NamedTuple):
    """What a message has beyond an `Aggregate`, in the order in which an edge meets it."""

    edge_type: Tensor | None = None  # [edges] in int64; it picks the row that the raw values gain
    type_rows: Annotated[Tensor | None, Array("types 2 table")] = None
    hidden_weight: Annotated[Tensor | None, Array("mapped table")] = None
    hidden_bias: Annotated[Tensor | None, Array("mapped")] = None
    # With these two, [1] in int64 and [edges] in int32, the raw values are `noise.drawn`.
    draw_seed: Tensor | None = None
    reverse: Tensor | None = None
    tanh: bool = True
    ends: str = "both"  # with one, its map is made of A's raw values, and the other is I
    # S. With it, each w S_i Aᵀ B S_j is clamped to [-1, 1], and takes the place of w Aᵀ B.
    root: Annotated[Tensor | None, Array("nodes d d")] = None
    function: str = "none"
    layers: int = 0  # of the network: d · f to `inner`, and so on, to d · f
    inner: int = 0
    activation: str = "leaky_relu"  # between its layers
    slope: float = 0.0
    activates_last: bool = False
    network: Annotated[Tensor | None, Array("network")] = None  # see `layer_shapes`
    threshold: Annotated[Tensor | None, Array("edges")] = None
    stalk_weight: Annotated[Tensor | None, Array("edges d")] = None

    def width(self, table: int) -> int:
        """The raw values that the family takes, where P and Q have that many for each map."""
        if self.hidden_weight is not None:
            return self.hidden_weight.shape[0]
        if self.draw_seed is not None and table % 2:
            raise ValueError(f"a draw needs an m and a q for each raw value, not {table} values")
        return table if self.draw_seed is None else table // 2

    def sizes(self, table: int, channels: int) -> Sizes:
        return {
            "2": 2,
            "table": table,
            "mapped": self.width(table),
            "types": 0 if self.type_rows is None else self.type_rows.shape[0],
            "network": self.network_size(channels),
        }

    def layer_shapes(self, channels: int) -> list[tuple[int, int]]:
        """Each layer's outputs and inputs. `network` has its weight and then its bias."""
        widths = [channels, *[self.inner] * (self.layers - 1), channels]
        return [(widths[k + 1], widths[k]) for k in range(self.layers)]

    def network_size(self, channels: int) -> int:
        return sum([outputs * (inputs + 1) for outputs, inputs in self.layer_shapes(channels)])


# The stages' weights that all edges share, in the order in which the kernels sum their gradients.
SHARED_WEIGHTS = ("type_rows", "hidden_weight", "hidden_bias", "network")
# The stages' other arrays that take a gradient.
OTHER_ARRAYS = ("root", "threshold", "stalk_weight")


class Message(NamedTuple):
    """out_i = Σ_e w_e g Aᵀ W Φ(g (own · A X_i + cross · B X_j)), where w_e is as in an `Aggregate`,
    g is the product of the maps' gates, and W is the diagonal of the stalks' weights."""

    x: Annotated[Tensor, Array("nodes d f")]
    raw: Annotated[Tensor, Array("nodes 4 table")]  # as in an `Aggregate`
    edge_weight: Annotated[Tensor | None, Array("edges")]
    scale: Annotated[Tensor | None, Array("nodes", learned=False)]
    incidence: Incidence
    maps: Maps
    terms: Terms
    stages: Stages
    features: Features | None = None

    @staticmethod
    def of(call: Aggregate, stages: Stages) -> "Message":
        x, raw, edge_weight, scale, incidence, maps, terms, features = call
        return Message(x, raw, edge_weight, scale, incidence, maps, terms, stages, features)

    def width(self) -> int:
        """The raw values that the family takes."""
        return self.stages.width(self.raw.shape[-1])

    def sizes(self) -> Sizes:
        _, d, f = self.x.shape
        table = self.raw.shape[-1]
        check_width(self.maps, d, self.width())
        sizes = self.incidence.sizes()
        if self.features is not None:
            sizes |= self.features.sizes(table)
        return sizes | self.stages.sizes(table, d * f) | {"d": d, "f": f, "4": 4}


class NodeMaps(NamedTuple):
    """out = scale · M X, or scale · Mᵀ X, for each node's own M = map(raw)."""

    x: Annotated[Tensor, Array("nodes d f")]
    raw: Annotated[Tensor, Array("nodes width")]
    scale: Annotated[Tensor | None, Array("nodes")]
    maps: Maps
    tanh: bool
    transposes: bool

    def sizes(self) -> Sizes:
        nodes, d, f = self.x.shape
        check_width(self.maps, d, self.raw.shape[-1])
        return {"nodes": nodes, "d": d, "f": f, "width": self.raw.shape[-1]}


class Softmax(NamedTuple):
    """The softmax, over each receiver's edges, of LeakyReLU(receiver_i + sender_j + edge_e)."""

    receiver_score: Annotated[Tensor, Array("receivers heads")]
    sender_score: Annotated[Tensor, Array("nodes heads")]
    edge_score: Annotated[Tensor | None, Array("edges heads")]
    incidence: Incidence
    slope: float

    def sizes(self) -> Sizes:
        return self.incidence.sizes() | {"heads": self.receiver_score.shape[-1]}


class Distance(NamedTuple):
    """out_e = Σ_k weight_k |x_ik - x_jk|. Every node is a receiver, and only C++ has it."""

    x: Annotated[Tensor, Array("nodes width")]
    weight: Annotated[Tensor, Array("width")]
    incidence: Incidence

    def sizes(self) -> Sizes:
        return self.incidence.sizes() | {"width": self.x.shape[-1]}


class BareRoot(NamedTuple):
    """degree^(-1/2), in float64. Eigenvalues up to `cut` times the largest give 0, and those below
    `floor` count as that. One of the two is 0."""

    degree: Annotated[Tensor, Array("nodes d d")]
    cut: float
    floor: float

    def sizes(self) -> Sizes:
        return {"nodes": self.degree.shape[0], "d": self.degree.shape[1]}


class Polynomial(NamedTuple):
    """Σ_k coefficients_k T_k, with T_0 = X and T_(k+1) = (a_k L + b_k) T_k - c_k T_(k-1), for
    L X = S (D S X - sign · Σ_e w_e Aᵀ B S_j X_j). Every node is a receiver."""

    x: Annotated[Tensor, Array("nodes d f")]
    raw: Annotated[Tensor, Array("nodes 4 width", learned="learns")]
    # D and S are symmetric. Each is [nodes, d, d], or diagonals [nodes, d] or [nodes, 1].
    degree: Annotated[Tensor, Array("degree", learned="learns")]
    root: Annotated[Tensor, Array("root", learned="learns")]
    coefficients: Annotated[Tensor, Array("terms", learned="learns")]
    recurrence: Annotated[Tensor, Array("steps 3", learned=False)]  # a, b and c
    edge_weight: Annotated[Tensor | None, Array("edges", learned="learns")]
    incidence: Incidence
    maps: Maps
    sign: int
    learns: bool  # more than x takes a gradient, as it must with `features`
    features: Features | None = None

    def sizes(self) -> Sizes:
        nodes, d, f = self.x.shape
        steps, width = self.recurrence.shape[0], self.raw.shape[-1]
        check_width(self.maps, d, width)
        sizes = self.incidence.sizes()
        if self.features is not None:
            sizes |= self.features.sizes(width)
        for name, blocks in (("degree", self.degree), ("root", self.root)):
            sides = (d, d) if blocks.dim() == 3 else (1 if blocks.shape[-1] == 1 else d,)
            sizes[name] = (sizes["receivers"], *sides)
        return sizes | {
            "d": d,
            "f": f,
            "3": 3,
            "4": 4,
            "width": width,
            "steps": steps,
            "terms": steps + 1,
            "crosses": (steps if self.learns else 0, nodes, d, f),
        }

    def cross(self, y: Tensor) -> Aggregate:
        """The call for Σ_e w_e Aᵀ B Y_j."""
        graph, terms = self.incidence, Terms(own=0, cross=1)
        return Aggregate(
            y, self.raw, self.edge_weight, None, graph, self.maps, terms, self.features
        )


class StageKernels(Protocol):
    """A back end's part in these ops. Each backward pass takes the gradient of the output."""

    def message(self, call: Message) -> Tensor: ...

    def message_backward(self, call: Message, grad: Tensor) -> Grads: ...

    def node_maps(self, call: NodeMaps) -> Tensor: ...

    def node_maps_backward(self, call: NodeMaps, grad: Tensor) -> Grads: ...

    def softmax(self, call: Softmax) -> Tensor: ...

    def softmax_backward(self, call: Softmax, grad: Tensor) -> Grads: ...

    def bare_root(self, call: BareRoot, grad: Tensor | None = None) -> Tensor:
        """The root, or with `grad` the gradient of the degree."""

    def polynomial(self, call: Polynomial) -> tuple[Tensor, Tensor]:
        """The output; and if it learns each step's sum over the edges, in an order that only the
        backward pass reads."""

    def polynomial_backward(self, call: Polynomial, grad: Tensor, crosses: Tensor) -> Grads: ...
