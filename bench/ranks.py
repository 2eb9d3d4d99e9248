"""Memory per rank, and bytes exchanged per layer, for one graph on 1, 2 and 4 CPU ranks (Linux).

python -m bench.ranks [--quick] [--out ranks.json]
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.distributed as dist
import torch.nn.functional as F

import dnsd
from dnsd._data.edges import symmetrised
from dnsd.distributed import GraphShare, sum_gradients

from . import graphs
from .memory import ROOT, settled_mib, status_mib

RANKS, LAYERS, CHANNELS, FEATURES = (1, 2, 4), 8, 64, 7
CASES = (
    ("grid", "dnsd_diag"),
    ("shuffled grid", "dnsd_diag"),
    ("grid", "sheaf_diagonal"),
    ("penn94", "dnsd_diag"),
)


def edges_of(name: str, side: int) -> tuple[torch.Tensor, int]:
    if name == "penn94":
        return graphs.generate(name)[1:]
    pairs, nodes = graphs.grid(side), side * side
    if name == "shuffled grid":
        pairs = np.random.default_rng(0).permutation(nodes)[pairs]
    return torch.from_numpy(symmetrised(pairs, nodes)), nodes


def trainer(name: str, model_name: str, side: int) -> tuple[Any, GraphShare, int]:
    """A training step, which keeps nothing of the whole graph; its share; and the graph's edges."""
    torch.manual_seed(0)
    if model_name == "dnsd_diag":
        flow, flags = "target_to_source", {"adj": True, "odd": True, "gate": True}
        model = dnsd.create_model(model_name, FEATURES, CHANNELS, 2, LAYERS, 8, **flags)
    else:
        flow, model = "source_to_target", dnsd.NSDModel(FEATURES, 2, 8, 8, LAYERS, "diagonal")
    edge_index, nodes = edges_of(name, side)
    share, optimizer = (
        GraphShare(edge_index, nodes, flow=flow),
        torch.optim.Adam(model.parameters()),
    )
    x, y = torch.randn(share.num_nodes, FEATURES), torch.randint(2, (share.num_nodes,))

    def step() -> None:
        optimizer.zero_grad()
        (F.cross_entropy(model(x, share), y, reduction="sum") / nodes).backward()
        sum_gradients(model)
        optimizer.step()

    return step, share, edge_index.shape[1]


def one_rank(store: str, rank: int, ranks: int, side: int, cases: int) -> None:
    dist.init_process_group("gloo", f"file://{store}", world_size=ranks, rank=rank)
    torch.set_num_threads(1)
    for name, model in CASES[:cases]:
        trainer("shuffled grid", model, 20)[0]()  # loads the code
        before = settled_mib()
        step, share, edges = trainer(name, model, side)
        start_up, held = status_mib("VmHWM") - before, settled_mib() - before
        step()
        row = {"graph": name, "model": model, "ranks": ranks, "edges": edges}
        row |= {"own_nodes": share.num_nodes, "own_edges": share.num_edges}
        row |= {"boundary": sum(share._boundary.received), "start_up_mib": start_up}
        row |= {"held_mib": held, "peak_mib": status_mib("VmHWM") - before}
        row |= {"process_mib": status_mib("VmHWM")}
        print(json.dumps(row | {"bytes_per_layer": share._boundary.bytes_sent // LAYERS}))
        del step, share
    dist.barrier()
    dist.destroy_process_group()


def measure(ranks: int, side: int, cases: int) -> list[dict[str, Any]]:
    """For each case, each figure's largest over the ranks."""
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "MALLOC_MMAP_THRESHOLD_": "131072"}
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "bench.ranks", "--as-rank", f"{folder}/store"]
        processes = [
            subprocess.Popen(
                [*command, *map(str, (rank, ranks, side, cases))],
                cwd=ROOT,
                env=environment,
                stdout=subprocess.PIPE,
            )
            for rank in range(ranks)
        ]
        outputs = [process.communicate()[0] for process in processes]
    if any(process.returncode for process in processes):
        raise SystemExit("a rank failed")
    by_rank = [
        [json.loads(line) for line in out.splitlines() if line[:1] == b"{"] for out in outputs
    ]
    return [
        {n: max(row[n] for row in rows) for n in rows[0]} for rows in zip(*by_rank, strict=True)
    ]


def markdown(rows: list[dict[str, Any]]) -> str:
    lines = [
        "| graph | model | ranks | own nodes | boundary nodes | start-up MiB | held MiB "
        "| step's peak MiB | of one rank's | KiB sent per layer |",
        "| --- " * 10 + "|",
    ]
    for graph, model in CASES:
        own = [row for row in rows if (row["graph"], row["model"]) == (graph, model)]
        for row in own:
            sizes = ("ranks", "own_nodes", "boundary", "start_up_mib", "held_mib", "peak_mib")
            cells = [graph.replace("penn94", "Penn94-sized"), model]
            cells += [f"{row[name]:,.0f}" for name in sizes]
            cells += [f"{row['peak_mib'] / own[0]['peak_mib']:.0%}"]
            lines.append(f"| {' | '.join(cells)} | {row['bytes_per_layer'] / 1024:,.0f} |")
    return "\n".join(lines)


def main() -> None:
    parser = argparse.ArgumentParser("python -m bench.ranks", description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("bench_results/ranks.json"))
    parser.add_argument("--quick", action="store_true", help="a smoke test on two ranks")
    parser.add_argument("--as-rank", nargs=5, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.as_rank:
        return one_rank(arguments.as_rank[0], *map(int, arguments.as_rank[1:]))
    counts, side, cases = ((2,), 60, 1) if arguments.quick else (RANKS, 500, len(CASES))
    rows = [row for ranks in counts for row in measure(ranks, side, cases)]
    arguments.out.parent.mkdir(parents=True, exist_ok=True)
    arguments.out.write_text(json.dumps({"format": 1, "rows": rows}, indent=1))
    print(markdown(rows))


if __name__ == "__main__":
    main()
