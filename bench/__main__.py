"""Runs the CPU benchmarks, and writes results.json, tables.md and scaling.png."""

import argparse
import json
import os
import platform
import re
import subprocess
import sys
import tempfile
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np
import torch

from dnsd._backends import cpp

from . import graphs, memory, plan, report


def machine() -> dict[str, Any]:
    info = Path("/proc/cpuinfo")
    names = re.findall(r"model name\s*: (.*)", info.read_text()) if info.exists() else []
    return {
        "processor": names[0] if names else platform.machine(),
        "cores": torch.get_num_threads(),
        "instruction_set": cpp.instruction_set(),
        "torch": torch.__version__,
        "python": platform.python_version(),
    }


def measure_speed(quick: bool, select: str) -> tuple[list[dict[str, Any]], bool]:
    """The rows, and whether every case passed. One that fails does not cost the others."""
    with tempfile.TemporaryDirectory() as folder:
        raw = Path(folder, "raw.json")
        command = [sys.executable, "-m", "pytest", "bench/test_speed.py", "-q", "-k", select]
        command += [f"--benchmark-json={raw}", "--benchmark-quiet"]
        environment = os.environ | ({"DNSD_BENCH_QUICK": "1"} if quick else {})
        status = subprocess.run(command, cwd=memory.ROOT, env=environment).returncode
        if status not in (0, 1):
            raise SystemExit(status)
        runs = json.loads(raw.read_text() or "{}").get("benchmarks", [])
    times, rows = defaultdict(list), {}
    for run in (run for run in runs if run["extra_info"].pop("passed", False)):
        rows.setdefault(report.key(run["extra_info"]), {}).update(run["extra_info"])
        times[report.key(run["extra_info"])] += run["stats"]["data"]
    for key, row in rows.items():
        if row.get("out_of_memory"):
            continue
        low, median, high = 1e3 * np.percentile(times[key], [20, 50, 80])
        row.update(ms=median, ms_20=low, ms_80=high, rounds=len(times[key]))
    return list(rows.values()), status == 0


def measure_memory(groups: list[plan.Group]) -> list[dict[str, Any]]:
    rows = []
    for group in groups:
        graph = graphs.load(group.graph)
        for name in group.contenders:
            peak = memory.peak_mib(group.workload, group.graph, name)
            rows.append({"workload": group.workload, "graph": group.graph, "contender": name})
            rows[-1].update(graph_name=graph.name, edges=graph.edge_index.shape[1], mib=peak)
            print(f"{group.workload}, {graph.name}, {name}: {peak} MiB", flush=True)
    return rows


def read(path: Path) -> report.Results:
    results: report.Results = json.loads(path.read_text())
    if results.get("format") != report.FORMAT:
        raise SystemExit(f"{path} is not a result file of format {report.FORMAT}")
    return results


def main() -> None:
    parser = argparse.ArgumentParser("python -m bench", description=__doc__)
    add = parser.add_argument
    add("--out", type=Path, default=Path("bench_results"))
    add("--quick", action="store_true", help="a smoke test on a tiny graph")
    add("--only", choices=["speed", "memory"], help="measure this, and keep the rest in --out")
    add("-k", default="", help="measure only the timings that match, and keep the rest in --out")
    add("--compare", nargs=2, type=Path, metavar=("OLD", "NEW"), help="compare two result files")
    arguments = parser.parse_args()
    if arguments.compare:
        print(report.compare(*map(read, arguments.compare)))
        return

    path, only = arguments.out / "results.json", "speed" if arguments.k else arguments.only
    results: report.Results = {
        "format": report.FORMAT,
        "machine": machine(),
        "speed": [],
        "memory": [],
    }
    if only and path.exists():
        results = read(path)
    arguments.out.mkdir(parents=True, exist_ok=True)
    passed = True
    if only != "memory":
        measured, passed = measure_speed(arguments.quick, arguments.k)
        rows = results["speed"] + measured
        results["speed"] = list({report.key(row): row for row in rows}.values())
        path.write_text(json.dumps(results, indent=1))
    if only != "speed" and sys.platform == "linux":
        results["memory"] = measure_memory(
            plan.quick(plan.MEMORY)[:1] if arguments.quick else plan.MEMORY
        )
        path.write_text(json.dumps(results, indent=1))
    (arguments.out / "tables.md").write_text(report.markdown(results))
    report.plot(results, arguments.out / "scaling.png")
    print(report.targets(results), f"wrote {arguments.out}", sep="\n")
    if not passed:
        raise SystemExit("some timings failed, and are left out")


main()
