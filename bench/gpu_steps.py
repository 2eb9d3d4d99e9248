"""What bench/gpu_check.py runs. Each step yields its results as it has them."""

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

import dnsd
from dnsd._backends import choice, hip_library
from dnsd._training import checkup
from dnsd._training.capture import recorder_for
from dnsd._training.replays import REHEARSED_EPOCHS

from . import baselines, graphs

CSRC = Path(__file__).resolve().parents[1] / "csrc"
Rows = Iterator[dict[str, Any]]


class Skipped(Exception):
    """This machine cannot run the step."""


class Setting(NamedTuple):
    device: str
    is_tiny: bool
    library: Path  # where the HIP source is built to

    @property
    def site(self) -> checkup.Site:
        return checkup.Site(self.device, self.is_tiny)

    def timed_model(self) -> Any:
        return self.site.plan("dnsd_diag", 4).build(checkup.FEATURES, 2)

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


def check(group: str, backend: str, setting: Setting) -> Rows:
    """One group of the checks that `dnsd info --check` makes."""
    setting.require(backend)
    if group == checkup.FAMILIES and setting.is_tiny:
        raise Skipped("without a card their golden cases stand in, which take minutes")
    for each in checkup.CHECKS[group]:
        if setting.device == "cpu" and getattr(each, "dtype", None) == torch.bfloat16:
            continue  # Triton's interpreter does not round to it as a card does
        yield each.run(setting.site, backend)


def both_passes(model: Any, *inputs: Any) -> None:
    torch.autograd.grad(model(*inputs).square().mean(), list(model.parameters()), allow_unused=True)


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
    recorder.rehearse(run)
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
        model, x = setting.timed_model().to(setting.device), h.detach()[:, :1].repeat(1, 7)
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
    model, count = setting.timed_model(), 1 if setting.is_tiny or who != "dnsd" else 16
    if who != "dnsd":
        model = baselines.EdgeByEdge(model)
    if who == "compiled":
        model = torch.compile(model, backend="aot_eager" if setting.is_tiny else "inductor")
    warm_up = 1 if setting.is_tiny else 1 + REHEARSED_EPOCHS
    trainer = checkup.trainer_on(model, ends, nodes, warm_up, one_pass=True, capture=who == "dnsd")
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
    return {
        f"{backend}: {group}": Step(functools.partial(check, group, backend), after=after)
        for group in checkup.CHECKS
    }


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
