"""The timings, on pytest-benchmark. `python -m bench` runs this file and makes the tables."""

import functools
import os
import time

import pytest
import torch

import dnsd

from . import graphs, memory, plan, workloads

GROUPS = plan.quick(plan.SPEED) if os.environ.get("DNSD_BENCH_QUICK") else plan.SPEED
SECONDS_PER_TURN = 0.02 if os.environ.get("DNSD_BENCH_QUICK") else 0.4
CORES = torch.get_num_threads()
memory.fail_before_swapping()


@functools.lru_cache(maxsize=1)
def prepared(group):
    """The contenders, and each one's last time."""
    torch.manual_seed(0)
    return workloads.WORKLOADS[group.workload](graphs.load(group.graph)), {}


def cases():
    for group in GROUPS:
        cores = "all cores" if group.all_cores else "one thread"
        for turn in range(group.turns):
            for name in group.contenders:
                label = f"{group.workload}, {group.graph}, {cores}: {name} {turn}"
                yield pytest.param(group, name, id=label)


@pytest.mark.filterwarnings("ignore:Sparse")
@pytest.mark.parametrize(("group", "name"), list(cases()))
def test_speed(benchmark, group, name):
    torch.set_num_threads(CORES if group.all_cores else 1)
    contenders, seconds = prepared(group)
    graph = graphs.load(group.graph)
    benchmark.group = f"{group.workload}, {graph.name}, {torch.get_num_threads()} threads"
    benchmark.extra_info.update(
        workload=group.workload,
        graph=group.graph,
        graph_name=graph.name,
        edges=graph.edge_index.shape[1],
        all_cores=group.all_cores,
        contender=name,
    )

    def call():
        try:
            return contenders[name].call()
        except RuntimeError as error:
            if "allocate memory" not in str(error):
                raise
            benchmark.extra_info["out_of_memory"] = True

    with dnsd.use_backend("cpp"):
        # Seconds of work on a large graph gain nothing from a warm-up.
        if name == plan.SLOW and graph.edge_index.shape[1] > 500_000:
            seconds[name] = SECONDS_PER_TURN
        if name not in seconds:
            if "compiled" in name:
                call()
            started = time.perf_counter()
            call()
            seconds[name] = time.perf_counter() - started
        rounds = min(max(round(SECONDS_PER_TURN / seconds[name]), 1), 50)
        out = benchmark.pedantic(call, rounds=rounds)
    if not benchmark.extra_info.get("out_of_memory"):
        contenders[name].check(out)
    benchmark.extra_info["passed"] = True
