"""Checks the GPU back ends against the float64 reference, then times them beside the baselines.

    python bench/gpu_check.py [--out gpu_check.json] [--device cuda:0] [--minutes 7.5]

It needs no network and no data files. Each step has a process of its own, and each result is
written as it comes; the same command goes on with what is left. Paste its output into a bug report.
It exits with 1 if a step failed, and with 3 if time ran out first.
"""

import argparse
import hashlib
import json
import multiprocessing
import os
import platform
import signal
import sys
import time
import traceback
import warnings
from multiprocessing.connection import wait
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[1]
if not __package__:
    # An installed dnsd may have compiled kernels that the checkout lacks, so it comes first.
    sys.path[:] = [*(place for place in sys.path if Path(place) != ROOT / "bench"), str(ROOT)]

import torch  # noqa: E402

import dnsd  # noqa: E402
from bench import gpu_steps  # noqa: E402
from dnsd._training import checkup  # noqa: E402
from dnsd._training.stored_files import write_text  # noqa: E402

FORMAT = 2
CHECKING_SHARE = 0.55  # of the time, after which the timings have their turn
MOST_WORKERS = 8


def serve(name: str, setting: gpu_steps.Setting, pipe: Any) -> None:
    """Sends each result, then how the step ended."""
    os.setpgid(0, 0)  # so that its compilers end with it
    warnings.filterwarnings("ignore", message=".*(Sparse|TensorFloat32|script).*")
    try:
        if setting.device != "cpu":
            torch.cuda.set_device(setting.device)
        torch.set_num_threads(1)
        torch.manual_seed(0)
        for row in gpu_steps.STEPS[name].run(setting):
            pipe.send(row)
        pipe.send(("done", ""))
    except gpu_steps.Skipped as reason:
        pipe.send(("skipped", str(reason)))
    except Exception:
        pipe.send(("crashed", traceback.format_exc(limit=-4)))


def machine(device: str) -> dict[str, Any]:
    """Results are gone on with only if all of this is the same."""
    package, digest = Path(dnsd.__file__).parent, hashlib.sha256()
    for place in (package, ROOT / "kernels", ROOT / "csrc", ROOT / "bench"):
        for path in sorted(p for p in place.rglob("*") if p.suffix in (".py", ".h", ".cpp")):
            digest.update(path.read_bytes())
    try:
        from triton import __version__ as triton
    except Exception as error:  # a broken install can raise anything
        triton = f"none ({error})"
    return {
        "card": "none: Triton's interpreter"
        if device == "cpu"
        else torch.cuda.get_device_name(device),
        "runtime": torch.version.hip or torch.version.cuda,
        "torch": str(torch.__version__),
        "triton": triton,
        "python": platform.python_version(),
        "dnsd": f"{dnsd.__version__} ({digest.hexdigest()[:12]})",
    }


def line(name: str, row: dict[str, Any]) -> str:
    if "passed" in row:
        return checkup.line(name, row)
    figures = f"{row['ms']:9.3f} ms" if "ms" in row else "out of memory"
    memory = f"{row['mib']:9.1f} MiB" if "mib" in row else ""
    return f"{'time':9}{row['what']:20}{row['who']:16}{figures}{memory}"


class Run:
    def __init__(self, out: Path, setting: gpu_steps.Setting, names: list[str]) -> None:
        self.out, self.setting, self.names = out, setting, names
        self.report: Any = {"format": FORMAT, "machine": machine(setting.device), "steps": {}}
        self.report["tiny"] = setting.is_tiny
        try:
            stored = json.loads(out.read_bytes())
        except (OSError, ValueError):
            stored = {}
        if isinstance(stored, dict) and stored | {"steps": {}} == self.report:
            self.report["steps"] = {n: s for n, s in stored["steps"].items() if "status" in s}
        elif out.exists():
            out.replace(out.with_name(f"{out.name}.earlier"))
        self.steps: dict[str, Any] = self.report["steps"]
        if "hip: build" not in self.steps:
            setting.library.unlink(missing_ok=True)
        # The server imports the libraries once, and never touches the GPU.
        self._context = multiprocessing.get_context("forkserver")
        self._context.set_forkserver_preload(["bench.gpu_steps"])

    def show(self, name: str) -> None:
        step = self.steps[name]
        if step["status"] != "done":
            print(f"{step['status']:9}{name}: {step['cause']}", flush=True)

    def work(self, timed: bool, workers: int, deadline: float) -> None:
        left = [
            n for n in self.names if n not in self.steps and gpu_steps.STEPS[n].is_timed == timed
        ]
        busy: dict[Any, tuple[str, Any]] = {}
        try:
            while (left or busy) and time.monotonic() < deadline:
                unfinished = {*left, *(name for name, _ in busy.values())}
                ready = [name for name in left if gpu_steps.STEPS[name].after not in unfinished]
                for name in ready[: workers - len(busy)]:
                    left.remove(name)
                    self.steps[name], (ours, theirs) = {"rows": []}, self._context.Pipe(False)
                    process = self._context.Process(target=serve, args=(name, self.setting, theirs))
                    process.start()
                    theirs.close()
                    busy[ours] = name, process
                for pipe in wait(list(busy), max(deadline - time.monotonic(), 0)):
                    if self._hear(pipe, *busy[pipe]):
                        _end(busy.pop(pipe)[1])
                    write_text(self.out, json.dumps(self.report, indent=1))
        finally:
            for _, process in busy.values():
                _end(process)

    def _hear(self, pipe: Any, name: str, process: Any) -> bool:
        """Whether the step has ended."""
        try:
            message = pipe.recv()
        except (EOFError, OSError):
            process.join()
            message = "crashed", f"its process ended with status {process.exitcode}"
        if isinstance(message, dict):
            self.steps[name]["rows"].append(message)
            print(line(name, message), flush=True)
            return False
        self.steps[name] |= {"status": message[0], "cause": message[1]}
        self.show(name)
        return True


def _end(process: Any) -> None:
    try:
        os.killpg(process.pid, signal.SIGKILL)
    except OSError:
        process.kill()
    process.join()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("gpu_check.json"))
    parser.add_argument("--device", default="cuda:0")
    parser.add_argument("--minutes", type=float, default=7.5, help="it stops after these")
    parser.add_argument("--only", default="", help="the steps whose names hold this")
    parser.add_argument(
        "--tiny", action="store_true", help="without a GPU, in Triton's interpreter"
    )
    asked, started = parser.parse_args(), time.monotonic()
    if asked.tiny:
        os.environ.update(TRITON_INTERPRET="1", CUDA_VISIBLE_DEVICES="")
    elif not torch.cuda.is_available():
        print("torch sees no GPU; --tiny tries the script itself without one", file=sys.stderr)
        return 2
    card = torch.device(asked.device)
    device = "cpu" if asked.tiny else f"cuda:{card.index or 0}"
    asked.out.parent.mkdir(parents=True, exist_ok=True)
    setting = gpu_steps.Setting(device, asked.tiny, asked.out.resolve().with_suffix(".hip.so"))
    run = Run(asked.out, setting, [name for name in gpu_steps.STEPS if asked.only in name])
    print(*(f"{name:9}{value}" for name, value in run.report["machine"].items()), "", sep="\n")
    for name, step in run.steps.items():
        for row in step["rows"]:
            print(line(name, row))
        run.show(name)
    workers, seconds = min(len(os.sched_getaffinity(0)), MOST_WORKERS), 60 * asked.minutes
    run.work(False, workers, started + CHECKING_SHARE * seconds)
    run.work(True, 1, started + seconds)
    for name in [name for name, step in run.steps.items() if "status" not in step]:
        del run.steps[name]
    run.work(False, workers, started + seconds)

    rows = [row for step in run.steps.values() for row in step["rows"]]
    times = {(row["what"], row["who"]): row["ms"] for row in rows if "ms" in row}
    print()
    for name, top, bottom, target in gpu_steps.RATIOS:
        figure = f"{times[top] / times[bottom]:.2f}" if {top, bottom} <= times.keys() else "-"
        print(f"{name:32}{figure:>8}   target {target}")
    statuses = [run.steps.get(name, {}).get("status", "left") for name in run.names]
    failed = statuses.count("crashed") + sum(row.get("passed") is False for row in rows)
    counts = ", ".join(f"{statuses.count(s)} {s}" for s in ("done", "skipped", "crashed", "left"))
    print(
        f"\nsteps: {counts}; {failed} failures; {time.monotonic() - started:.0f} s; see {asked.out}"
    )
    if failed or set(statuses) <= {"skipped"}:
        return 1
    return 3 if "left" in statuses else 0


if __name__ == "__main__":
    sys.exit(main())
