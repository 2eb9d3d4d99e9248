"""The arguments and gradients of whole layers, which C++ runs in one call each way."""

from typing import Annotated, NamedTuple

from torch import Tensor

from .interface import Features, Incidence, Terms, UpdateForm, UpdateWeights
from .maps import FAMILIES, Maps, check_width
from .records import Array, Sizes
from .stages import Stages


class DnsdLayer(NamedTuple):
    """A = map(source [h_i ; h_j]) and B = map(target [h_i ; h_j]), for the flat state h; then an
    `Aggregate` and an `Update`."""

    x: Annotated[Tensor, Array("nodes d f")]
    source_weight: Annotated[Tensor, Array("width 2c", pack="weights")]
    target_weight: Annotated[Tensor, Array("width 2c", pack="weights")]
    source_bias: Annotated[Tensor, Array("width", pack="weights")]
    target_bias: Annotated[Tensor, Array("width", pack="weights")]
    weights: UpdateWeights
    edge_weight: Annotated[Tensor | None, Array("edges")]
    keep: Annotated[Tensor | None, Array("receivers d", learned=False)]
    scale: Annotated[Tensor | None, Array("nodes", learned=False)]
    incidence: Incidence
    family: str
    terms: Terms
    form: UpdateForm
    features: Features | None = None

    def parameters(self) -> tuple[Tensor | None, ...]:
        """Its weights, in the order in which their gradients lie end to end."""
        builders = self.source_weight, self.target_weight, self.source_bias, self.target_bias
        return *builders, *self.weights

    def sizes(self) -> Sizes:
        _, d, f = self.x.shape
        width = self.source_weight.shape[0]
        check_width(Maps(self.family), d, width)
        sizes = self.incidence.sizes() | self.weights.sizes(d, f, self.form.norm)
        if self.features is not None:
            sizes |= self.features.sizes(width)
        return sizes | {"width": width, "2c": 2 * d * f}


class TypedDnsdLayer(NamedTuple):
    """A `DnsdLayer` whose edges have types, as in `Stages`."""

    x: Annotated[Tensor, Array("nodes d f")]
    source_weight: Annotated[Tensor, Array("width 2c", pack="weights")]
    target_weight: Annotated[Tensor, Array("width 2c", pack="weights")]
    source_bias: Annotated[Tensor, Array("width", pack="weights")]
    target_bias: Annotated[Tensor, Array("width", pack="weights")]
    weights: UpdateWeights
    edge_weight: Annotated[Tensor | None, Array("edges")]
    keep: Annotated[Tensor | None, Array("receivers d", learned=False)]
    scale: Annotated[Tensor | None, Array("nodes", learned=False)]
    incidence: Incidence
    family: str
    terms: Terms
    form: UpdateForm
    edge_type: Tensor
    type_rows: Annotated[Tensor, Array("types 2 width")]
    features: Features | None = None

    @staticmethod
    def of(layer: DnsdLayer, stages: Stages) -> "TypedDnsdLayer":
        """That layer, with the types of those stages."""
        assert stages.edge_type is not None and stages.type_rows is not None
        return TypedDnsdLayer(
            **layer._asdict(), edge_type=stages.edge_type, type_rows=stages.type_rows
        )

    def plain(self) -> DnsdLayer:
        """The layer without the types."""
        return DnsdLayer(*[getattr(self, name) for name in DnsdLayer._fields])

    def sizes(self) -> Sizes:
        return self.plain().sizes() | {"2": 2, "types": self.type_rows.shape[0]}


class DnsdGrads(NamedTuple):
    x: Tensor
    weights: Tensor  # those of all `parameters`, end to end
    edge_weight: Tensor | None
    edge_attr: Tensor | None
    edge_linear: Tensor | None


class NsdLayer(NamedTuple):
    """(1 + tanh eps) X - alpha · ELU(L W1 dropout(X) W2), for the normalised sheaf Laplacian L with
    A = map(weight [u_i ; u_j] + bias) and B = map(weight [u_j ; u_i] + bias)."""

    x: Annotated[Tensor, Array("nodes stalks f")]
    u: Annotated[Tensor, Array("receivers context")]  # every node receives
    weight: Annotated[Tensor, Array("width 2context", pack="weights")]
    bias: Annotated[Tensor | None, Array("width", pack="weights")]
    w1: Annotated[Tensor, Array("stalks stalks", pack="weights")]
    w2: Annotated[Tensor, Array("f f", pack="weights")]
    alpha: Annotated[Tensor, Array("scalar", pack="weights")]
    eps: Annotated[Tensor | None, Array("stalks", pack="weights")]
    edge_weight: Annotated[Tensor | None, Array("edges")]
    seed: Tensor | None  # of the dropout's mask, [1] in int64
    incidence: Incidence
    maps: Maps
    clamps: bool
    add_lp: bool
    add_hp: bool
    dropout: float
    features: Features | None = None

    def parameters(self) -> tuple[Tensor | None, ...]:
        """Its weights, in the order in which their gradients lie end to end."""
        return self.weight, self.bias, self.w1, self.w2, self.alpha, self.eps

    def learned_stalks(self) -> int:
        return self.x.shape[1] - (self.add_lp + self.add_hp)

    def degree_size(self) -> int:
        """The count of a node's degrees: the learned stalks', and one for each fixed stalk."""
        d, family = self.learned_stalks(), self.maps.family
        fixed = self.add_lp + self.add_hp
        if FAMILIES[family].orthogonal:
            return 1 + fixed
        return (d if family == "diagonal" else d * d) + fixed

    def sizes(self) -> Sizes:
        _, stalks, f = self.x.shape
        context, width = self.u.shape[-1], self.weight.shape[0]
        check_width(self.maps, self.learned_stalks(), width)
        sizes = self.incidence.sizes()
        if self.features is not None:
            sizes |= self.features.sizes(width)
        return sizes | {
            "stalks": stalks,
            "f": f,
            "width": width,
            "degree": self.degree_size(),
            "context": context,
            "2context": 2 * context,
            "scalar": (),
        }


class StepForm(NamedTuple):
    clamps: bool
    add_lp: bool
    add_hp: bool
    dropout: float
    adjacency: bool = False  # in place of L Z, the sum of S_i Aᵀ B S_j Z_j
    detaches_roots: bool = False


class StagedNsdLayer(NamedTuple):
    """An `NsdLayer` with the stages of a message, or with given maps; and perhaps with an alpha for
    each stalk. Only C++ has it."""

    x: Annotated[Tensor, Array("nodes stalks f")]
    u: Annotated[Tensor, Array("receivers context")]
    weight: Annotated[Tensor, Array("table 2context", pack="weights")]
    bias: Annotated[Tensor | None, Array("table", pack="weights")]
    w1: Annotated[Tensor, Array("stalks stalks", pack="weights")]
    w2: Annotated[Tensor, Array("f f", pack="weights")]
    alpha: Annotated[Tensor, Array("alphas", pack="weights")]
    eps: Annotated[Tensor | None, Array("stalks", pack="weights")]
    edge_weight: Annotated[Tensor | None, Array("edges")]
    # [edges, 2, d, d]; or with a map on one end [edges, d, d], which is orthogonal.
    given: Annotated[Tensor | None, Array("given", learned="learns_given")]
    learns_given: bool
    seed: Tensor | None
    incidence: Incidence
    maps: Maps
    form: StepForm
    stages: Stages
    features: Features | None = None

    @staticmethod
    def of(
        layer: NsdLayer,
        stages: Stages,
        *,
        given: Tensor | None = None,
        adjacency: bool = False,
        detaches_roots: bool = False,
    ) -> "StagedNsdLayer":
        """That layer, with what is added here."""
        fields = layer._asdict()
        flags = {name: fields.pop(name) for name in ("clamps", "add_lp", "add_hp", "dropout")}
        return StagedNsdLayer(
            **fields,
            given=given,
            learns_given=given is not None and given.requires_grad,
            form=StepForm(**flags, adjacency=adjacency, detaches_roots=detaches_roots),
            stages=stages,
        )

    def plain(self) -> NsdLayer:
        """The layer without what is added here. A map on one end is orthogonal, so there the
        identity stands in for it, which has the same degree."""
        form = self.form
        return NsdLayer(
            x=self.x,
            u=self.u,
            weight=self.weight,
            bias=self.bias,
            w1=self.w1,
            w2=self.w2,
            alpha=self.alpha,
            eps=self.eps,
            edge_weight=self.edge_weight,
            seed=self.seed,
            incidence=self.incidence,
            maps=self.maps if self.stages.ends == "both" else Maps("identity"),
            clamps=form.clamps,
            add_lp=form.add_lp,
            add_hp=form.add_hp,
            dropout=form.dropout,
            features=self.features,
        )

    def width(self) -> int:
        """The raw values that the family takes."""
        if self.given is not None:
            return self.plain().learned_stalks() ** 2
        return self.stages.width(self.weight.shape[0])

    def sizes(self) -> Sizes:
        plain, (_, stalks, f) = self.plain(), self.x.shape
        d, context, table = plain.learned_stalks(), self.u.shape[-1], self.weight.shape[0]
        check_width(self.maps, d, self.width())
        sizes = self.incidence.sizes() | self.stages.sizes(table, d * f)
        if self.features is not None:
            sizes |= self.features.sizes(table)
        ends = (2,) if self.stages.ends == "both" else ()
        return sizes | {
            "stalks": stalks,
            "d": d,
            "f": f,
            "degree": plain.degree_size(),
            "context": context,
            "2context": 2 * context,
            "alphas": (stalks,) if self.alpha.dim() else (),
            "given": (sizes["edges"], *ends, d, d),
        }


class NsdGrads(NamedTuple):
    x: Tensor
    u: Tensor
    weights: Tensor  # those of all `parameters`, end to end
    edge_weight: Tensor | None
    edge_attr: Tensor | None
    edge_linear: Tensor | None
