"""What bench/gpu_check.py runs. Each step yields its results as it has them."""

import copy
import functools
import shutil
import statistics
import subprocess
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch_geometric.data import Data

import dnsd
from dnsd._backends import choice, hip_library
from dnsd._tasks.classification import Classes
from dnsd._tasks.labelled_graph import LabelledGraph
from dnsd._tasks.nodes import Nodes
from dnsd._tasks.task import Goal
from dnsd._training.capture import recorder_for
from dnsd._training.options import TrainingOptions
from dnsd._training.trainer import Trainer

from . import baselines, graphs

CSRC = Path(__file__).resolve().parents[1] / "csrc"
FEATURES = 7
TOLERANCE = {torch.float64: 1e-9, torch.float32: 2e-4, torch.float16: 2e-2, torch.bfloat16: 1e-1}
Rows = Iterator[dict[str, Any]]


class Skipped(Exception):
    """This machine cannot run the step."""


class Setting(NamedTuple):
    device: str
    is_tiny: bool
    library: Path  # where the HIP source is built to

    def model(self, name: str, layers: int, stalks: int = 8, width: int = 8, **options: Any) -> Any:
        stalks, width, layers = (2, 2, 1) if self.is_tiny else (stalks, width, layers)
        flags = dict.fromkeys(("adj", "odd", "gate") if name.startswith("dnsd") else (), True)
        return dnsd.create_model(
            name, FEATURES, stalks * width, 2, layers, stalks, **flags | options
        )

    def small_graph(self) -> tuple[Tensor, int]:
        """Directed, with loops, repeats, isolated nodes and a hub at each end."""
        nodes, edges = (3, 4) if self.is_tiny else (1000, 9000)
        ends = torch.randint(nodes * 9 // 10, (2, edges))
        ends[0, : edges // 6], ends[1, edges - edges // 6 :] = 0, 1
        return ends.to(self.device), nodes

    def large_graph(self) -> tuple[Tensor, int]:
        tiny = "", torch.tensor([[0, 1], [1, 0]]), 2
        _, ends, nodes = tiny if self.is_tiny else graphs.generate("penn94")
        return ends.to(self.device), nodes

    def require(self, backend: str) -> None:
        if backend == "hip" and self.library.exists():
            hip_library.location = lambda: str(self.library)
        if reason := choice.BACKENDS[backend].why_not(self.device):
            raise Skipped(reason)


def build(setting: Setting) -> Rows:
    """The HIP source, for this card alone. Without one, its smallest file for gfx90a or sm_90."""
    has_card = setting.device != "cpu"
    names = ["hipcc" if torch.version.hip else "nvcc"] if has_card else ["hipcc", "nvcc"]
    places = (None, "/opt/rocm/bin", "/usr/local/cuda/bin")
    found = (shutil.which(name, path=place) for name in names for place in places)
    if (compiler := next(filter(None, found), None)) is None:
        raise Skipped(f"there is no {' or '.join(names)}")
    card: Any = torch.cuda.get_device_properties(setting.device) if has_card else None
    if compiler.endswith("hipcc"):
        target = card.gcnArchName.split(":")[0] if card else "gfx90a"
        command = ["env", "HIP_PLATFORM=amd", compiler, "-fPIC", f"--offload-arch={target}"]
    else:
        target = f"sm_{card.major}{card.minor}" if card else "sm_90"
        command = [compiler, "-x", "cu", "-Xcompiler=-fPIC", f"-arch={target}"]
    command += ["-std=c++17", "-O3", "-shared", f"-I{CSRC}", "-DDNSD_ISA=gpu"]
    sources = sorted(CSRC.glob("hip/*.cpp" if has_card else "hip/inverse_root.cpp"))
    partial = setting.library.with_suffix(".partial")
    command += [f"-DDNSD_ARCHITECTURES={target}", *map(str, sources), "-o", str(partial)]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"{compiler} failed: {done.stderr[-2000:]}")
    partial.replace(setting.library) if has_card else partial.unlink()
    yield {"what": f"{Path(compiler).name} for {target}", "passed": True}


class WithFeatures(torch.nn.Module):
    """Its edge features are parameters, so that their gradient is checked."""

    def __init__(self, model: Any, edges: int) -> None:
        super().__init__()
        self.model = model
        self.edge_attr = torch.nn.Parameter(torch.randn(edges, model.edge_dim))

    def forward(self, x: Tensor, edges: Any) -> Tensor:
        return self.model(x, edges, edge_attr=self.edge_attr)


_SMALL, _NSD = {"stalks": 3, "width": 6}, {"stalks": 4, "width": 16}
# The most used come first: the model, its options, and the type.
CHECKS: dict[str, list[tuple[str, dict[str, Any], torch.dtype]]] = {
    "DNSD": [(name, {}, torch.float32) for name in ("dnsd_diag", "dnsd_full")],
    "NSD": [(f"sheaf_{n}", _NSD, torch.float32) for n in ("diagonal", "general", "orthogonal")],
    "orthogonal maps": [
        ("dnsd_ortho", _SMALL | {"ortho_method": method}, torch.float64)
        for method in ("qr", "cayley", "householder", "matrix_exp")
    ],
    "edge features": [
        ("dnsd_diag", {"edge_dim": 5}, torch.float32),
        ("sheaf_orthogonal", _NSD | {"edge_dim": 5, "use_edge_weights": True}, torch.float32),
    ],
    "other types": [("dnsd_diag", {}, dtype) for dtype in TOLERANCE if dtype != torch.float32],
    "other forms": [
        ("dnsd_full", _SMALL | {"adj": False}, torch.float32),
        ("sheaf_low_rank", _NSD | {"add_lp": True}, torch.float32),
        ("sheaf_general_attention", _NSD, torch.float32),
    ],
    "the zoo": [(name, _NSD, torch.float32) for name in ("CSNN", "gcn")],
    "stages": [
        ("dnsd_diag", {"use_diff_mlp": True}, torch.float32),
        ("BUNNModel", _NSD | {"num_gnn": 0, "max_degree": 2}, torch.float32),
    ],
    "the families": [
        (f"{name}Model", _NSD, torch.float64)
        for name in (
            "IdentitySheaf",
            "SheafAdj",
            "DirectedNSD",
            "SheafAttn",
            "NLSD",
            "BSNN",
            "JointDiffusion",
        )
    ],
}


def both_passes(model: Any, *inputs: Any) -> list[Tensor]:
    out = model(*inputs)
    loss = out.to(torch.promote_types(out.dtype, torch.float32)).square().mean()
    grads = torch.autograd.grad(loss, list(model.parameters()), materialize_grads=True)
    return [out.detach(), *grads]


def relative_error(found: list[Tensor], exact: list[Tensor]) -> float:
    """The larger of the output's and the whole gradient's; NaN if either is."""
    ours, true = (
        [parts[0].double().flatten(), torch.cat([part.double().flatten() for part in parts[1:]])]
        for parts in (found, exact)
    )
    errors = [(a - b).norm() / b.norm() for a, b in zip(ours, true, strict=True)]
    return float(torch.stack(errors).max())


def check(group: str, backend: str, setting: Setting) -> Rows:
    """Against the float64 reference, and against its own second run."""
    setting.require(backend)
    if group == "the families" and setting.is_tiny:
        raise Skipped("without a card their golden cases stand in, which take minutes")
    ends, nodes = setting.small_graph()
    if group == "NSD":  # on one-way edges the clamp would take the layer apart
        ends = torch.cat([ends, ends.flip(0)], 1)
    graph, x = dnsd.Graph(ends, nodes), torch.randn(nodes, FEATURES, device=setting.device)
    for name, options, dtype in CHECKS[group]:
        if setting.device == "cpu" and dtype == torch.bfloat16:
            continue  # Triton's interpreter does not round to it as a card does
        model = setting.model(name, 2, **options)
        if isinstance(model, dnsd.zoo.BSNNModel):
            model._fixed_draw = 0
        model = WithFeatures(model, graph.num_edges) if "edge_dim" in options else model
        model, features = model.to(setting.device, dtype).eval(), x.to(dtype)
        with dnsd.use_backend("reference"):
            exact = both_passes(copy.deepcopy(model).double(), features.double(), graph)
        with dnsd.use_backend(backend):
            found, again = (both_passes(model, features, graph) for _ in range(2))
        error, repeats = relative_error(found, exact), all(map(torch.equal, found, again))
        own = "".join(f" {k}={v}" for k, v in options.items() if k not in _SMALL)
        row = {"what": f"{name}{own}, {dtype}", "error": error, "same_bits_twice": repeats}
        yield row | {"passed": error <= TOLERANCE[dtype] and repeats}


def trainer_on(model: Any, ends: Tensor, nodes: int, epochs: int, **options: Any) -> Trainer:
    x, chosen = torch.randn(nodes, FEATURES), torch.arange(nodes) % 2 == 0
    data = Data(x, ends, y=(x[:, 0] > 0).long(), train_mask=chosen, val_mask=~chosen)
    task = Nodes(LabelledGraph.of(data, ends.device, Classes), Goal(Classes))
    plan = TrainingOptions(epochs=epochs, scheduler_patience=2, early_stopping_patience=None)
    return Trainer(model.to(ends.device), task, plan, fused=True, **options)


def check_replays(backend: str, setting: Setting) -> Rows:
    """Captured epochs against plain ones."""
    setting.require(backend)
    ends, nodes = setting.small_graph()
    for name, chance in (("dnsd_diag", 0.0), ("dnsd_diag", 0.2), ("sheaf_diagonal", 0.2)):
        losses = []
        for capture in (True, False):
            dnsd.set_seed(0)
            model, epochs = setting.model(name, 2, dropout=chance), 1 if setting.is_tiny else 20
            trainer = trainer_on(model, ends, nodes, epochs, one_pass=not chance, capture=capture)
            with dnsd.use_backend(backend):
                trainer.run(progress=False)
            losses.append((trainer.is_captured, torch.tensor(trainer.curves["train_loss"])))
        (was_captured, ours), (_, plain) = losses
        error = float(((ours - plain) / plain).abs().max())
        row = {"what": f"{name}, dropout {chance}", "error": error, "captured": was_captured}
        yield row | {"passed": error < 1e-4 and was_captured == (setting.device != "cpu")}


def measure(setting: Setting, what: str, who: str, run: Callable[[], Any], count: int = 1) -> Any:
    """Wall time for each of the `count` things that a call does, launches included, and peak
    memory above what was held before."""
    row, on_card = {"what": what, "who": who}, setting.device != "cpu"
    wait = torch.cuda.synchronize if on_card else lambda: None
    times, calls, held = [], 1, 0
    try:
        for _ in range(0 if setting.is_tiny else 2):
            run()
        if on_card:
            torch.cuda.reset_peak_memory_stats()
            held = torch.cuda.memory_allocated()
        wait()
        deadline = time.perf_counter() + 0.7 * (not setting.is_tiny)
        while len(times) < (1 if setting.is_tiny else 5) or time.perf_counter() < deadline:
            started = time.perf_counter()
            for _ in range(calls):
                run()
            wait()
            times.append((time.perf_counter() - started) / calls)
            calls = max(1, min(50, int(0.02 / times[-1])))
    except torch.OutOfMemoryError:
        return row | {"out_of_memory": True}
    peak = {"mib": (torch.cuda.max_memory_allocated() - held) / 2**20} if on_card else {}
    return row | {"ms": 1e3 * statistics.median(times) / count, **peak}


def replayed(run: Callable[[], Any], setting: Setting) -> Callable[[], Any]:
    """Without a card there is nothing to record it on."""
    if (recorder := recorder_for(torch.device(setting.device))) is None:
        return run
    run()
    if why := recorder.rehearse(run):
        raise RuntimeError(f"it cannot be captured: {why}")
    return recorder.record([run])[0]


def time_layers(backend: str, setting: Setting) -> Rows:
    """One layer's kernels are timed from a captured graph, as is the yardstick where it can be."""
    setting.require(backend)
    ends, nodes = setting.large_graph()
    graph, (d, c) = dnsd.Graph(ends, nodes), (2, 4) if setting.is_tiny else (8, 64)
    h = torch.randn(nodes, c, device=setting.device, requires_grad=True)

    def with_input(layer: Any, *more: Any) -> Callable[[], Any]:
        leaves = [h, *layer.to(setting.device).parameters()]
        return lambda: torch.autograd.grad(layer(h, *more), leaves, h.detach())

    with dnsd.use_backend(backend):
        for kind in ("diagonal", "full"):
            run = with_input(dnsd.DNSDConv(c, num_stalks=d, map_type=kind), graph)
            yield measure(setting, f"a {kind} layer", backend, replayed(run, setting))
        model, x = setting.model("dnsd_diag", 4).to(setting.device), h.detach()[:, :1].repeat(1, 7)
        run = functools.partial(both_passes, model, x, graph)
        yield measure(setting, "4 layers", f"{backend}, eager", run)
        yield measure(setting, "4 layers", backend, replayed(run, setting))
    if backend == "triton":
        tight = baselines.TightGCN(c, ends.cpu(), nodes)
        tight.matrix = tight.matrix.to(setting.device)
        yield measure(setting, "a tight GCN layer", "eager", with_input(tight))
        yield measure(
            setting, "a tight GCN layer", "captured", replayed(with_input(tight), setting)
        )


def time_epochs(who: str, setting: Setting) -> Rows:
    """Each with the same trainer, which reads its scores once in that many epochs."""
    ends, nodes = setting.large_graph()
    model, count = setting.model("dnsd_diag", 4), 1 if setting.is_tiny or who != "dnsd" else 16
    if who != "dnsd":
        model = baselines.EdgeByEdge(model)
    if who == "compiled":
        model = torch.compile(model, backend="aot_eager" if setting.is_tiny else "inductor")
    trainer = trainer_on(
        model, ends, nodes, 2 - setting.is_tiny, one_pass=True, capture=who == "dnsd"
    )
    trainer.run(progress=False)

    def epochs() -> None:
        trainer.run_epochs(count)
        trainer._read()

    yield measure(setting, "an epoch", who, epochs, count)


class Step(NamedTuple):
    run: Callable[[Setting], Rows]
    is_timed: bool = False  # then it has the machine to itself
    after: str | None = None


def _checks(backend: str, after: str | None) -> dict[str, Step]:
    runs = {group: functools.partial(check, group, backend) for group in CHECKS}
    runs = {
        "DNSD": runs["DNSD"],
        "replayed epochs": functools.partial(check_replays, backend),
    } | runs
    return {f"{backend}: {name}": Step(run, after=after) for name, run in runs.items()}


STEPS = {
    "hip: build": Step(build),
    **_checks("triton", None),
    **_checks("hip", "hip: build"),
    "time: triton": Step(functools.partial(time_layers, "triton"), True),
    **{
        f"time: {who}": Step(functools.partial(time_epochs, who), True)
        for who in ("dnsd", "edge by edge")
    },
    "time: hip": Step(functools.partial(time_layers, "hip"), True),
    "time: compiled": Step(functools.partial(time_epochs, "compiled"), True),
}
_EPOCH, _DIAGONAL = ("an epoch", "dnsd"), ("a diagonal layer", "triton")
# A ratio's name, its two times, and its target.
RATIOS = (
    ("4 layers, eager / captured", ("4 layers", "triton, eager"), ("4 layers", "triton"), "<= 1.5"),
    ("an epoch, edge by edge / dnsd", ("an epoch", "edge by edge"), _EPOCH, ">= 40"),
    ("an epoch, compiled / dnsd", ("an epoch", "compiled"), _EPOCH, ">= 30"),
    ("a diagonal layer / tight GCN", _DIAGONAL, ("a tight GCN layer", "captured"), "<= 1.5"),
    ("a full layer / a diagonal one", ("a full layer", "triton"), _DIAGONAL, "<= 4"),
    ("4 layers, hip / triton", ("4 layers", "hip"), ("4 layers", "triton"), "<= 2"),
)
