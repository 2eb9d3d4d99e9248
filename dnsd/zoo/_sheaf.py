"""The learned sheaf of *Neural Sheaf Diffusion* (Bodnar, Di Giovanni, Chamberlain, Liò and
Bronstein, 2022), and what its discrete, continuous and polynomial models share."""

import dataclasses
from collections.abc import Callable
from typing import Any, ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .. import ops
from .._checks import check_choice
from .._edge_types import new_type_weight, reset_type_weight, type_terms, typed_graph
from .._parts import belongs_to, reset_parts
from .._recording import GraphSheaf, note_end, note_state, symmetric_maps
from .._tensors import constants
from ._model import Dropout, Model, StalkOptions
from ._orthogonal import ORTHOGONAL, lower_triangle, orthogonal_width

ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "tanh": torch.tanh,
    "elu": F.elu,
    "id": lambda p: p,
}


@dataclasses.dataclass(frozen=True)
class SheafOptions(StalkOptions):
    normalised: bool = True
    deg_normalised: bool = False
    add_lp: bool = False
    add_hp: bool = False
    sheaf_act: str = "tanh"
    edge_weights: bool = True
    sparse_learner: bool = False
    linear: bool = False
    second_linear: bool = False
    max_t: float = 1.0

    def __post_init__(self) -> None:
        super().__post_init__()
        check_choice("sheaf_act", self.sheaf_act, ACTIVATIONS)
        if self.normalised and self.deg_normalised:
            raise ValueError("deg_normalised needs normalised=False")


class Learner(nn.Module):
    """G or g, a linear function of [h_i ; h_j]."""

    def __init__(self, channels: int, width: int) -> None:
        super().__init__()
        self.linear1 = nn.Linear(2 * channels, width, bias=False)

    @property
    def of_types(self) -> Tensor | None:
        """Its weight for the types of edges, if the model takes them."""
        return self._parameters.get("type_weight")

    def reset_parameters(self) -> None:
        reset_parts(self)
        reset_type_weight(self.of_types)


def _raw_of_nodes(h: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
    """P and Q, such that weight [h_i ; h_j] = P_i + Q_j."""
    p, q = F.linear(h, torch.cat(weight.chunk(2, dim=1))).tensor_split(2, dim=1)
    return p, q


class SheafDiffusion(Model):
    """With F_ij = map(sheaf_act(G [h_i ; h_j])) and D_i = Σ_j F_ijᵀ F_ij::

        (L Z)_i = S_i D_i S_i Z_i - Σ_j S_i F_ijᵀ F_ji S_j Z_j

    A subclass names its `_kind` of map: "diag", "bundle" or "general".
    """

    supports_loops = False
    _output_layer = "lin2"
    _sheaf_parts = ("sheaf_learners", "sheaf_learner")
    _map_parts = (*_sheaf_parts, "weight_learners", "weight_learner")
    _gains_edge_types = True
    _kind: ClassVar[str]

    def __init__(self, input_dim: int, output_dim: int, options: dict[str, Any]) -> None:
        super().__init__(input_dim, output_dim, options)
        settings = self.options
        is_bundle = self._kind == "bundle"
        if settings.d < 2 and self._kind != "diag":
            raise ValueError(f"{type(self).__name__} needs d of at least 2, not {settings.d}")
        if is_bundle and settings.deg_normalised:
            raise ValueError(f"{type(self).__name__} is always normalised, so not deg_normalised")
        self._warn_if_set(["normalised"] if is_bundle else ["orth", "edge_weights"])
        self._signs = (-1.0,) * settings.add_lp + (1.0,) * settings.add_hp  # of the fixed stalks
        stalks = settings.d + len(self._signs)
        self._shape = stalks, settings.hidden_channels
        self._gated = is_bundle and settings.edge_weights
        self.channels = channels = stalks * settings.hidden_channels
        self.lin1 = nn.Linear(input_dim, channels)
        self.lin12 = nn.Linear(channels, channels) if settings.second_linear else None
        self.lin2 = nn.Linear(channels, output_dim)
        self.input_drop = Dropout(settings.input_dropout)
        self.drop = Dropout(settings.dropout)

    def forward(
        self, x: Tensor, edge_index: Tensor | ops.Graph, *, edge_type: Tensor | None = None
    ) -> Tensor:
        """Features [N, input_dim], dense or sparse, to log-probabilities [N, output_dim].

        The graph must be symmetric, without loops or repeated edges. `edge_type` is for a model
        that `create_model` has built with `num_edge_types`.
        """
        types = {} if edge_type is None else {"edge_type": edge_type}  # an override may lack it
        return self._read_out(self.logits(x, edge_index, **types))

    def logits(
        self, x: Tensor, edge_index: Tensor | ops.Graph, *, edge_type: Tensor | None = None
    ) -> Tensor:
        """`forward` without its log-softmax, for values, several labels, graphs and links."""
        graph = self._graph(x, edge_index).checked_simple()
        graph = typed_graph(graph, edge_type, self.num_edge_types)
        h = self.drop(self._embed(x))
        if self.lin12 is not None:
            h = self.lin12(h)
        state = h.unflatten(1, self._shape)
        note_state(state)
        state = self._diffuse(state, graph)
        note_end()
        return self.lin2(state.flatten(1))

    def _embed(self, x: Tensor) -> Tensor:
        return self._act(ops.encode(self.lin1, x, self.input_drop.rate()))

    def _diffuse(self, x: Tensor, graph: ops.Graph) -> Tensor:
        """The last state [N, d, f], from the first. It notes each new one for a recording."""
        raise NotImplementedError

    def _read_out(self, logits: Tensor) -> Tensor:
        return logits.log_softmax(1)

    def _act(self, x: Tensor, inplace: bool = False) -> Tensor:
        return F.elu(x, inplace=inplace) if self.options.use_act else x

    def _learners(self, sparse: bool) -> tuple[Learner, Learner | None]:
        """A new G, and g if the edges have weights."""
        options = self.options
        if self._kind == "bundle":
            width = orthogonal_width(options.orth, options.d)
        else:
            width = options.d if self._kind == "diag" else options.d**2
        sheaf = Learner(options.hidden_channels if sparse else self.channels, width)
        return sheaf, Learner(self.channels, 1) if self._gated else None

    def _use_edge_types(self, count: int) -> None:
        self.num_edge_types = count
        for name, learner in self.named_modules():
            if isinstance(learner, Learner) and belongs_to(name, self._sheaf_parts):
                width = len(self._weight(learner, None))
                learner.type_weight = new_type_weight(width, count, like=self.lin1.weight)

    def _maps(self) -> ops.Maps | Callable[[Tensor], Tensor]:
        """One of the kernels' families where there is one, and otherwise a function."""
        if self._has_identity_maps:
            return ops.Maps("identity")
        options = self.options
        family = {"diag": "diagonal", "general": "full"}.get(self._kind, options.orth)
        if options.sheaf_act == "tanh" and family not in ("matrix_exp", "euler"):
            return ops.Maps(family, gated=self._gated)
        return self._build_maps

    def _build_maps(self, raw: Tensor) -> Tensor:
        """The maps of raw values, whose last two are the edge's gates if it has any."""
        if not self._gated:
            return self._build_ungated(raw)
        gates = raw[:, -2:, None, None].sigmoid()
        return gates[:, 0] * gates[:, 1] * self._build_ungated(raw[:, :-2])

    def _build_ungated(self, raw: Tensor) -> Tensor:
        options = self.options
        p = ACTIVATIONS[options.sheaf_act](raw)
        if self._kind == "bundle":
            return ORTHOGONAL[options.orth](p, options.d)
        return p if self._kind == "diag" else p.unflatten(1, (options.d, options.d))

    def _weight(self, sheaf: Learner, gate: Learner | None) -> Tensor:
        """G and g as one matrix, from [h_i ; h_j] to the raw values that `_maps` takes."""
        maps, d = self._maps(), self.options.d
        weight = sheaf.linear1.weight
        # A sparse learner sums the pair's rows first, which is to repeat its columns.
        weight = weight.repeat(1, 2 * self.channels // weight.shape[1])
        if self._has_identity_maps:
            return weight[:0]
        if not callable(maps) and maps.family == "cayley":  # its triangle is the upper one
            rows, columns = torch.triu_indices(d, d, 1, device=weight.device)
            weight = -lower_triangle(weight.T, d, 0)[:, columns, rows].T
        if gate is None:
            return weight
        g = gate.linear1.weight
        if not callable(maps):
            return torch.cat([weight, g])
        g_of_reverse_edge = g.roll(self.channels, 1)
        return torch.cat([weight, g, g_of_reverse_edge])

    def _detaches_roots(self) -> bool:
        """Whether no gradient passes through the normalisation S."""
        return False

    def _laplacian(
        self, h: Tensor, graph: ops.Graph, sheaf: Learner, gate: Learner | None
    ) -> ops.SheafLaplacian:
        """L, for the sheaf that those learners make of the flat states h."""
        options, weight = self.options, self._weight(sheaf, gate)
        return ops.SheafLaplacian(
            graph,
            _raw_of_nodes(h, weight),
            options.d,
            maps=self._maps(),
            fixed_stalks=self._signs,
            normalize=options.normalised or options.deg_normalised or self._kind == "bundle",
            detach_roots=self._detaches_roots(),
            root=self._root_of_degrees(h, graph) if options.deg_normalised else None,
            **type_terms(graph, sheaf.of_types, len(weight)),
        )

    def _described(
        self, h: Tensor, graph: ops.Graph, sheaf: Learner, gate: Learner | None
    ) -> GraphSheaf:
        """The sheaf of `_laplacian` for a recording, in which gates are weights of the edges."""
        maps, weight = self._maps(), self._weight(sheaf, gate)
        p, q = _raw_of_nodes(h, weight)
        edge_weight = None
        if callable(maps) and self._gated:
            receivers, senders = ops.edge_ends(graph, h)
            edge_weight = (p[receivers, -2:] + q[senders, -2:]).sigmoid().prod(1).square()
            maps, p, q = self._build_ungated, p[:, :-2], q[:, :-2]
        terms = type_terms(graph, sheaf.of_types, p.shape[1])
        part = symmetric_maps(
            (p, q), maps=maps, num_stalks=self.options.d, edge_weight=edge_weight, **terms
        )
        return GraphSheaf(graph, [part], fixed_stalks=self._signs)

    def _root_of_degrees(self, h: Tensor, graph: ops.Graph) -> Tensor:
        """S with `deg_normalised`, [N, stalks], which depends on the graph alone."""
        options = self.options
        # What an edge adds to each stalk's degree. It adds nothing to a fixed stalk's.
        entries_in_a_row = options.d if self._kind == "general" else 1
        counts = [entries_in_a_row] * options.d + [0] * len(self._signs)
        degree = ops.weighted_degree(graph, h.shape[0])[:, None]
        degree = degree.to(torch.promote_types(h.dtype, torch.float32))
        return (1 + degree * constants(counts, degree)).rsqrt()
