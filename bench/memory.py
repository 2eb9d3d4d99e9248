"""Peak resident memory of one call above its inputs, in a fresh process. Linux only.

python -m bench.memory WORKLOAD GRAPH CONTENDER
"""

import ctypes
import gc
import re
import resource
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
OUT_OF_MEMORY = 3


def peak_mib(workload: str, graph: str, contender: str) -> float | None:
    """None if it does not fit."""
    command = [sys.executable, "-m", "bench.memory", workload, graph, contender]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    if result.returncode in (OUT_OF_MEMORY, -9):
        return None
    if result.returncode:
        raise RuntimeError(result.stderr)
    return float(result.stdout)


def fail_before_swapping() -> None:
    """So that a contender that does not fit gets an error, and not the kernel's OOM killer."""
    if sys.platform == "linux":
        free_kib = int(re.findall(r"MemAvailable:\s+(\d+)", Path("/proc/meminfo").read_text())[0])
        limit = int(status_mib("VmData") * 2**20) + free_kib * 2**10
        if resource.getrlimit(resource.RLIMIT_DATA)[1] == resource.RLIM_INFINITY:
            resource.setrlimit(resource.RLIMIT_DATA, (limit, resource.RLIM_INFINITY))


def status_mib(field: str) -> float:
    return int(re.findall(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[0]) / 1024


def settled_mib() -> float:
    """What is held now. The peak, VmHWM, starts again from here."""
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)  # or later calls could reuse, unseen, what was freed
    Path("/proc/self/clear_refs").write_text("5")
    return status_mib("VmRSS")


def main(workload: str, graph: str, contender: str) -> int:
    import dnsd

    from . import graphs, workloads

    call = workloads.WORKLOADS[workload](graphs.load(graph))[contender].call
    fail_before_swapping()
    before = settled_mib()
    try:
        with dnsd.use_backend("cpp"):
            call()
    except RuntimeError as error:
        if "allocate memory" not in str(error):
            raise
        return OUT_OF_MEMORY
    print(status_mib("VmHWM") - before)
    return 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
