"""Tables and plots from a result file."""

from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from . import plan

Results = dict[str, Any]
FORMAT = 1


def table(header: Iterable[str], rows: Iterable[Iterable[Any]]) -> str:
    names = list(header)
    lines = [names, ["---"] * len(names), *rows]
    return "".join(f"| {' | '.join(map(str, line))} |\n" for line in lines)


def key(row: dict[str, Any]) -> tuple[Any, ...]:
    return row["workload"], row["graph"], row["contender"], row.get("all_cores", False)


def figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def targets(results: Results) -> str:
    times, rows = {key(row): row for row in results["speed"]}, []
    for workload, graph, top, bottom, bound, most in plan.TARGETS:
        above, below = (times.get((workload, graph, name, False), {}) for name in (top, bottom))
        if "ms" in above and "ms" in below:
            ratio = above["ms"] / below["ms"]
            verdict = "met" if (ratio <= bound if most else ratio >= bound) else "**missed**"
            goal = f"{'≤' if most else '≥'} {bound}"
            rows.append(
                [workload, above["graph_name"], f"{top} ÷ {bottom}", figure(ratio), goal, verdict]
            )
    return table(["workload", "graph", "ratio of times", "measured", "target", ""], rows)


def speed(results: Results) -> str:
    cells = defaultdict(list)
    for row in results["speed"]:
        text = figure(row["ms"]) if "ms" in row else "does not fit in memory"
        if row.get("rounds", 0) > 1:
            text += f" ({figure(row['ms_20'])} to {figure(row['ms_80'])})"
        threads = results["machine"]["cores"] if row["all_cores"] else 1
        cells[row["workload"], row["graph_name"], threads].append(f"{row['contender']}: {text}")
    header = ["workload", "graph", "threads", "ms: median (20th to 80th percentile)"]
    return table(header, ([*group, "<br>".join(texts)] for group, texts in cells.items()))


def memory(results: Results) -> str:
    cells = defaultdict(list)
    for row in results["memory"]:
        text = "does not fit in memory" if row["mib"] is None else figure(row["mib"])
        cells[row["workload"], row["graph_name"]].append(f"{row['contender']}: {text}")
    header = ["workload", "graph", "peak MiB above the inputs"]
    return table(header, ([*group, "; ".join(texts)] for group, texts in cells.items()))


def markdown(results: Results) -> str:
    parts = {"Targets": targets, "Times": speed, "Memory": memory}
    return "\n".join(f"## {title}\n\n{make(results)}" for title, make in parts.items())


def compare(old: Results, new: Results) -> str:
    rows = []
    for part, unit in (("speed", "ms"), ("memory", "mib")):
        before = {key(row): row.get(unit) for row in old[part]}
        for row in new[part]:
            was, now = before.get(key(row)), row.get(unit)
            if was and now:
                what = row["contender"] + (", all cores" if row.get("all_cores") else "")
                figures = [figure(was), figure(now), f"{now / was:.2f}"]
                rows.append([row["workload"], row["graph_name"], what, unit, *figures])
    return table(["workload", "graph", "contender", "unit", "old", "new", "new ÷ old"], rows)


def plot(results: Results, path: Path) -> None:
    from matplotlib.figure import Figure

    drawing = Figure(figsize=(9, 3.4), layout="constrained")
    panels = [
        ("speed", "layer", "ms", "one layer, forward and backward (ms)"),
        ("memory", "1-layer step", "mib", "peak memory of a 1-layer step (MiB)"),
    ]
    for axes, (part, workload, unit, title) in zip(drawing.subplots(1, 2), panels, strict=True):
        lines = defaultdict(list)
        for row in results[part]:
            shown = row["graph"] != "star" and row["contender"] not in (plan.TWO, plan.BUILD)
            if row["workload"] == workload and shown and row.get(unit):
                lines[row["contender"]].append((row["edges"], row[unit]))
        for name, points in lines.items():
            axes.loglog(*zip(*sorted(points), strict=True), "o-", label=name)
        axes.set(xlabel="stored edges", title=title)
        if lines:
            axes.legend()
    drawing.savefig(path, dpi=90)
