"""The numerical checks of a back end on a device, for `dnsd info --check` and bench/gpu_check.py.

They need no data. Each gives a row with `what` was checked, its `error`, and whether it `passed`.
"""

import types
from typing import NamedTuple

import torch
from torch import Tensor, nn

from .._backends.choice import use_backend
from .._gpus import is_gpu
from .._json import JsonObject
from .._nn.calling import Inputs, call
from .._nn.draws import in_each_draw
from .._nn.factory import class_of
from .._nn.plan import NamedPlan
from .._nn.small_copies import copy_on, shake
from .._tasks.classification import Classes
from .._tasks.labelled_graph import LabelledGraph
from .._tasks.nodes import Nodes
from .._tasks.task import Goal
from ..ops import Graph
from .obstacles import obstacle_of_the_runtime
from .options import TrainingOptions
from .seeds import set_seed
from .trainer import Trainer

NODES, FEATURES = 1000, 7
EPOCHS = 20
TYPES = (2, 3)  # of nodes and of edges, in a typed graph
TOLERANCE = {torch.float64: 1e-9, torch.float32: 2e-4, torch.float16: 2e-2, torch.bfloat16: 1e-1}
# The shapes of a state: its stalks, and their width.
DNSD = (8, 8)
NSD = (4, 16)
PADDED = (3, 6)  # neither is a power of two


class Site(NamedTuple):
    """Where the checks run. Tiny ones are for Triton's interpreter."""

    device: str
    is_tiny: bool = False

    def plan(
        self, name: str, layers: int, shape: tuple[int, int] = DNSD, **options: object
    ) -> NamedPlan:
        stalks, width, layers = (2, 2, 1) if self.is_tiny else (*shape, layers)
        return NamedPlan(name, stalks * width, stalks, layers, options)

    def graph(self, form: str = "directed") -> tuple[Tensor, int]:
        """The edges and the number of nodes. It has loops, repeats, isolated nodes and a hub at
        each end. A "symmetric" one has each edge's reverse too, and a "simple" one also no loop or
        repeat."""
        nodes, edges = (3, 4) if self.is_tiny else (NODES, 9 * NODES)
        ends = torch.randint(nodes * 9 // 10, (2, edges))
        ends[0, : edges // 6], ends[1, edges - edges // 6 :] = 0, 1
        if form != "directed":
            ends = torch.cat([ends, ends.flip(0)], 1)
        if form == "simple":
            ends = ends[:, ends[0] != ends[1]].unique(dim=1)
        return ends.to(self.device), nodes


class ModelCheck(NamedTuple):
    """A model's output and gradients against the float64 reference, and against its second run."""

    name: str
    shape: tuple[int, int] = NSD
    options: JsonObject | None = None
    dtype: torch.dtype = torch.float32
    form: str = "directed"  # of the graph
    edge_dim: int | None = None
    is_typed: bool = False

    def __str__(self) -> str:
        words = [self.name, *(f"{name}={value}" for name, value in (self.options or {}).items())]
        words += ["with edge features"] * bool(self.edge_dim) + ["with types"] * self.is_typed
        return f"{' '.join(words)}, {self.dtype}"

    def run(self, site: Site, backend: str) -> JsonObject:
        set_seed(0)
        plan = site.plan(self.name, 2, self.shape, **self.options or {})
        model: nn.Module = plan.build(
            FEATURES, 2, self.edge_dim, TYPES if self.is_typed else (0, 0)
        )
        shake(model, seed=0)
        model = model.to(site.device, self.dtype).eval()
        inputs = self._inputs(site)
        with use_backend("reference"):
            widened = copy_on(model, inputs.x.device).double()
            exact = _both_passes(widened, inputs, torch.float64)
        with use_backend(backend):
            found, again = (_both_passes(model, inputs, self.dtype) for _ in range(2))
        error, repeats = _relative_error(found, exact), all(map(torch.equal, found, again))
        passed = error <= TOLERANCE[self.dtype] and repeats
        return {"what": str(self), "error": error, "same_bits_twice": repeats, "passed": passed}

    def _inputs(self, site: Site) -> Inputs:
        ends, nodes = site.graph(self.form if class_of(self.name).supports_loops else "simple")
        edges = ends.shape[1]
        x = torch.randn(nodes, FEATURES).to(site.device, self.dtype)
        inputs = Inputs(x, Graph(ends, nodes), ends).lasting()
        if self.edge_dim:
            inputs = inputs._replace(edge_attr=torch.randn(edges, self.edge_dim).to(x))
        if not self.is_typed:
            return inputs
        node_type, edge_type = torch.randint(TYPES[0], (nodes,)), torch.randint(TYPES[1], (edges,))
        return inputs.with_types_of(types.SimpleNamespace(node_type=node_type, edge_type=edge_type))


def _both_passes(model: nn.Module, inputs: Inputs, dtype: torch.dtype) -> list[Tensor]:
    """The output; and the gradients of the weights, and of any edge features."""
    leaves: list[Tensor] = [weight for weight in model.parameters() if weight.requires_grad]
    inputs = inputs._replace(x=inputs.x.to(dtype))
    if inputs.edge_attr is not None:
        leaves.append(inputs.edge_attr.to(dtype, copy=True).requires_grad_())
        inputs = inputs._replace(edge_attr=leaves[-1])
    (out,) = in_each_draw(model, lambda: call(model, inputs), count=1)
    loss = out.to(torch.promote_types(out.dtype, torch.float32)).square().mean()
    return [out.detach(), *torch.autograd.grad(loss, leaves, materialize_grads=True)]


def _relative_error(found: list[Tensor], exact: list[Tensor]) -> float:
    """The larger of the output's and the whole gradient's; NaN if either is."""

    def error(part: slice) -> Tensor:
        ours, true = (torch.cat([t.double().flatten() for t in ts[part]]) for ts in (found, exact))
        return (ours - true).norm() / true.norm()

    return float(torch.stack([error(slice(1)), error(slice(1, None))]).max())


def trainer_on(
    model: nn.Module, ends: Tensor, nodes: int, epochs: int, one_pass: bool, capture: bool
) -> Trainer:
    """A trainer for random features on that graph. It does not check its own replays."""
    x, chosen = torch.randn(nodes, FEATURES), torch.arange(nodes) % 2 == 0
    data = types.SimpleNamespace(
        x=x, edge_index=ends, y=(x[:, 0] > 0).long(), train_mask=chosen, val_mask=~chosen
    )
    task = Nodes(LabelledGraph.of(data, ends.device, Classes), Goal(Classes))
    plan = TrainingOptions(epochs=epochs, scheduler_patience=2, early_stopping_patience=None)
    return Trainer(model.to(ends.device), task, plan, one_pass, True, capture, self_check=False)


class ReplayCheck(NamedTuple):
    """The losses of replayed epochs against those of plain ones."""

    name: str
    dropout: float

    def __str__(self) -> str:
        return f"{self.name}, dropout {self.dropout}"

    def run(self, site: Site, backend: str) -> JsonObject:
        replayed, plain = (self._trained(site, backend, capture) for capture in (True, False))
        ours, true = (torch.tensor(each.curves["train_loss"]) for each in (replayed, plain))
        error = float(((ours - true) / true).abs().max())
        row = {"what": str(self), "error": error, "captured": replayed.is_captured}
        may_be_plain = not is_gpu(plain.task.device) or obstacle_of_the_runtime() is not None
        return row | {"passed": error < 1e-4 and (replayed.is_captured or may_be_plain)}

    def _trained(self, site: Site, backend: str, capture: bool) -> Trainer:
        set_seed(0)
        model = site.plan(self.name, 2, dropout=self.dropout).build(FEATURES, 2)
        epochs = 1 if site.is_tiny else EPOCHS
        trainer = trainer_on(model, *site.graph(), epochs, not self.dropout, capture)
        with use_backend(backend):
            trainer.run(progress=False)
        return trainer


Check = ModelCheck | ReplayCheck

REPLAYS, FAMILIES = "replayed epochs", "the families"
_FAMILIES = (
    "IdentitySheaf SheafAdj DirectedNSD SheafAttn NLSD BSNN JointDiffusion NSP RotationInvariant "
    "ConnectionLaplacianNSD"
)
# The most used come first.
CHECKS: dict[str, list[Check]] = {
    "DNSD": [ModelCheck("dnsd_diag", DNSD), ModelCheck("dnsd_full", DNSD)],
    REPLAYS: [
        ReplayCheck("dnsd_diag", 0.0),
        ReplayCheck("dnsd_diag", 0.2),
        ReplayCheck("sheaf_diagonal", 0.2),
    ],
    "NSD": [  # on one-way edges the clamp would take the layer apart
        ModelCheck(f"sheaf_{kind}", form="symmetric")
        for kind in ("diagonal", "general", "orthogonal")
    ],
    "orthogonal maps": [
        ModelCheck("dnsd_ortho", PADDED, {"ortho_method": method}, torch.float64)
        for method in ("qr", "cayley", "householder", "matrix_exp")
    ],
    "edge features": [
        ModelCheck("dnsd_diag", DNSD, edge_dim=5),
        ModelCheck("sheaf_orthogonal", options={"use_edge_weights": True}, edge_dim=5),
    ],
    "other types": [
        ModelCheck("dnsd_diag", DNSD, dtype=dtype) for dtype in TOLERANCE if dtype != torch.float32
    ],
    "other forms": [
        ModelCheck("dnsd_full", PADDED, {"adj": False}),
        ModelCheck("sheaf_low_rank", options={"add_lp": True}),
        ModelCheck("sheaf_general_attention"),
    ],
    "the zoo": [
        ModelCheck("CSNN"),
        ModelCheck("CSNN", options={"orth": "matrix_exp"}),
        ModelCheck("DiscreteBundleSheafDiffusion"),
        ModelCheck("DiscreteGeneralSheafDiffusionPolynomial"),
        ModelCheck("gcn"),
        ModelCheck("gat"),
    ],
    "stages": [
        ModelCheck("dnsd_diag", DNSD, {"use_diff_mlp": True}),
        ModelCheck("BUNNModel", options={"num_gnn": 0, "max_degree": 2}),
    ],
    "typed graphs and hypergraphs": [
        ModelCheck("dnsd_diag", DNSD, is_typed=True),
        ModelCheck("sheaf_diagonal", is_typed=True),
        ModelCheck("HetNSDModel", dtype=torch.float64, is_typed=True),
        ModelCheck("HSNNModel", options={"variant": "general"}, dtype=torch.float64),
    ],
    FAMILIES: [ModelCheck(f"{name}Model", dtype=torch.float64) for name in _FAMILIES.split()],
}


def line(title: str, row: JsonObject) -> str:
    """A check's row as it is printed."""
    error = f": {row['error']:.1e}" if "error" in row else ""
    notes = [f", not {key}" for key in ("same_bits_twice", "captured") if row.get(key) is False]
    return f"{'ok' if row['passed'] else 'MISMATCH':9}{title}: {row['what']}{error}{''.join(notes)}"
