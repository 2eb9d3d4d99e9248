"""Compiles the Triton kernels ahead of time, without a GPU, and tabulates what they take.

    python -m bench.registers [--each | --all] [--limits | --loops]

The launches are recorded from the back end itself, and Triton specialises each on its real
arguments, so these are the kernels that a card would run. Exits non-zero if one fails to compile,
needs more shared memory than its target has, or at the usual sizes spills, and if full maps take
more than 6 times the instructions of diagonal ones on gfx90a.
"""

import argparse
import functools
import importlib.metadata
import itertools
import multiprocessing
import os
import re
import subprocess
import sys
import tempfile
import types
from collections import defaultdict
from collections.abc import Collection, Iterable
from typing import Any, NamedTuple
from unittest import mock

import networkx as nx
import torch

import dnsd
from dnsd._backends import nsd, triton as backend, triton_launch
from dnsd._backends.interface import (
    ADJACENCY,
    LAPLACIAN,
    OWN,
    Aggregate,
    Features,
    Terms,
    Update,
    UpdateForm,
    UpdateWeights,
)
from dnsd._backends.layers import NsdLayer
from dnsd._backends.maps import FAMILIES, Maps

from . import stage_calls

# Each with the KiB of shared memory that one program may have.
TARGETS = {
    "gfx90a": (("hip", "gfx90a", 64), 64),
    "gfx942": (("hip", "gfx942", 64), 64),
    "sm_80": (("cuda", 80, 32), 163),
    "sm_90": (("cuda", 90, 32), 227),
}
MAIN_TARGETS = ("gfx90a", "sm_90")  # one of each maker
SHAPES = ((3, 6), (8, 8))
TALL = (16, 4)  # a further usual shape, for the kernels of the DNSD and NSD layers
DNSD_FAMILIES = ("given", "diagonal", "full", "raw_cayley", "raw_householder", "qr", "matrix_exp")
WITH_A_DEGREE = ("diagonal", "full", "attention", "low_rank", "identity", "gated identity")
OF_NODES = ("update", "inverse_root", "nsd_nodes", "nsd_nodes, d x d")

# Lines of AMD's assembly, or of NVIDIA's as Triton prints it.
INSTRUCTION = re.compile(r"\t[sv]_|\t(ds|global|buffer|flat|scratch)_|(--|\d\d):")
JUMP = re.compile(r"(?:branch\w*|BRA).* \.?(LBB\w+)")
NEVER_GOES_ON = re.compile(r"\t(s_branch |s_endpgm|BRA LBB|EXIT;)")


class Case(NamedTuple):
    operator: str
    shape: tuple[int, int]
    terms: Terms = ADJACENCY
    dtype: torch.dtype = torch.float32
    edge_dim: int = 0
    is_large: bool = False  # its states and raw values lie in storage of 2 GiB

    @property
    def name(self) -> str:
        return self.operator + (f", {self.edge_dim} edge features" if self.edge_dim else "")


COUNTED = [Case(name, (8, 8)) for name in ("diagonal", "full")]  # by --loops
WALKS = (0, 2, 4)  # their positions among an aggregate's launches
MOST_RATIO = 6  # of the instructions for full and diagonal maps, on gfx90a
TALL_CASES = [Case(name, TALL) for name in ("diagonal", "full", *OF_NODES)]
Work = tuple[Case, int, str]  # a case, the position of one of its launches, and a target


class Needs(NamedTuple):
    registers: int  # per thread
    spilled: int  # registers on AMD, bytes on NVIDIA
    shared: int  # bytes
    loop: float  # instructions in the longest loop, for each edge or node that it takes
    has_short_offsets: bool


def run_both_passes(case: Case, nodes: int = 2, device: str = "cpu") -> None:
    """On arrays that nothing fills."""
    (d, f), operator = case.shape, case.operator

    def empty(*shape: int, dtype: torch.dtype = case.dtype) -> torch.Tensor:
        if not case.is_large:
            return torch.empty(shape, dtype=dtype, device=device)
        return (
            torch.empty(2**31, dtype=torch.uint8)
            .view(dtype)[: int(torch.tensor(shape).prod())]
            .view(shape)
        )

    x, wide = empty(nodes, d, f), torch.promote_types(case.dtype, torch.float32)
    small = functools.partial(torch.empty, dtype=wide, device=device)
    rows = [
        torch.empty(size, dtype=torch.int32, device=device) for size in (nodes + 1, nodes, nodes)
    ]
    incidence = dnsd.Graph(torch.zeros(2, 0, dtype=torch.int64), 0)._incidence("target_to_source")
    incidence = incidence._make(own._make(rows) for own in incidence)
    if operator in stage_calls.NAMES:
        stage_calls.run_both_passes(operator, x, incidence, empty)
    elif operator == "update":
        sizes = [(d, d), (f, f), (d,), (1, 2 * f), (1,), (d * f,), (d * f,)]
        weights = UpdateWeights(*map(small, sizes))
        update = Update(x, x, None, weights, UpdateForm(True, False, "embedding"))
        backend.update(update)
        backend.update_backward(update, x)
    elif operator == "inverse_root":
        backend.inverse_root(degree := empty(nodes, d, d), None)
        backend.inverse_root(degree, degree)
    elif operator.startswith("nsd_nodes"):
        maps = Maps("full" if "d x d" in operator else "diagonal")
        weights = small(maps.width(d), 2), None, small(d, d), small(f, f), small(()), small(d)
        seed, form = torch.empty(1, dtype=torch.int64, device=device), (False, False, False, 0.1)
        layer = NsdLayer(x, small(nodes, 1), *weights, None, seed, incidence, maps, *form)
        nsd.backward(backend, layer, *nsd.forward(backend, layer))
    else:
        family = operator.removeprefix("gated ")
        maps = Maps(family, gated=operator.startswith("gated"))
        raw = empty(nodes, 2 if family == "given" else 4, maps.width(d) + maps.gated)
        weight = small(nodes) if operator in ("given", "identity") else None
        state = empty(nodes, d, 1 if operator == "diagonal" else d) if case.terms == OWN else x
        call = Aggregate(state, raw, weight, small(nodes), incidence, maps, case.terms)
        if size := case.edge_dim:
            call = call._replace(
                features=Features(small(nodes, size), small(2, raw.shape[2], size), True)
            )
        backend.aggregate(call)
        backend.aggregate_backward(call, state, None if case.terms == OWN else state)


def launches(case: Case, **options: Any) -> list[tuple[Any, int, tuple[Any, ...]]]:
    """Each launch's settings, number of programs and arguments."""
    found = []

    def record(launch: Any, programs: int, device: Any, arrays: Any, sizes: Any = ()) -> None:
        found.append((launch, programs, (*arrays, *sizes)))

    with mock.patch.object(triton_launch, "run", record):
        run_both_passes(case, **options)
    return found


def compiled(launch: Any, arguments: tuple[Any, ...], target: str) -> Any:
    """By Triton's usual dispatch, under a driver that only says which card it is."""
    from triton.backends.compiler import GPUTarget
    from triton.runtime import driver

    card = types.SimpleNamespace(
        get_current_device=lambda: list(TARGETS).index(target),
        get_current_stream=lambda device: 0,
        get_current_target=lambda: GPUTarget(*TARGETS[target][0]),
    )
    driver.set_active(card)
    options = launch.constants | launch.options(nvidia=target.startswith("sm"))
    return triton_launch.kernel(launch.kernel).warmup(*arguments, grid=(1,), **options)


def longest_loop(assembly: str) -> int:
    """The number of instructions in the largest loop, with every branch that lies in it.

    A compiler also jumps back to blocks that are in no loop, so this follows the flow of control.
    """
    instructions: list[str] = []
    labels = {}
    for line in assembly.splitlines():
        if label := re.match(r"\.?(LBB\w+):", line):
            labels[label[1]] = len(instructions)
        elif INSTRUCTION.match(line):
            instructions.append(line)
    flow = nx.DiGraph()
    for position, instruction in enumerate(instructions):
        if not NEVER_GOES_ON.search(instruction):
            flow.add_edge(position, position + 1)
        if jump := JUMP.search(instruction):
            flow.add_edge(position, labels[jump[1]])
    loops = [part for part in nx.strongly_connected_components(flow) if len(part) > 1]
    return max(map(len, loops), default=0)


def needs_of(work: Work) -> Needs:
    import triton

    case, position, target = work
    launch, _, arguments = launches(case)[position]
    kernel = compiled(launch, arguments, target)
    if target.startswith("gfx"):
        text = assembly = kernel.asm["amdgcn"]
        patterns = (r"\.vgpr_count: +", r"\.vgpr_spill_count: +")
    else:
        with tempfile.NamedTemporaryFile(suffix=".cubin") as binary:
            binary.write(kernel.asm["cubin"])
            binary.flush()
            command = [triton.knobs.nvidia.cuobjdump.path, "--dump-resource-usage", binary.name]
            text, patterns = subprocess.check_output(command, text=True), ("REG:", "STACK:")
        assembly = kernel.asm["sass"] if case in COUNTED else ""  # it is slow to disassemble
    registers, spilled = (int(re.findall(pattern + r"(\d+)", text)[0]) for pattern in patterns)
    loop = longest_loop(assembly) * kernel.metadata.num_warps / launch.constants["BATCH"]
    is_short = "tt.pointer_range = 32" in kernel.asm["ttir"]
    return Needs(registers, spilled, kernel.metadata.shared, loop, is_short)


def own_launches(case: Case) -> list[int]:
    """The positions of those that differ, without the walks and roots of a whole layer."""
    kernel = case.operator.split(",")[0] if case.operator in OF_NODES else None
    kernel = "next_term" if case.operator == "next_term" else kernel
    found = {
        (repr(launch), *(argument is None for argument in arguments)): position
        for position, (launch, _, arguments) in enumerate(launches(case))
        if kernel in (None, launch.kernel)
    }
    return sorted(found.values())


def every_launch(cases: Iterable[Case], targets: Collection[str]) -> list[Work]:
    """The work of compiling each case's own launches for each target."""
    return [
        (case, position, target)
        for case in cases
        for position, target in itertools.product(own_launches(case), targets)
    ]


def plain_cases() -> list[Case]:
    """Each operator in each of `SHAPES`, in float32."""
    named = [*FAMILIES, "gated cayley", "gated identity", *OF_NODES, *stage_calls.NAMES]
    operators = [(name, 0) for name in named]
    operators += [(name, 8) for name in ("diagonal", "full", "gated cayley")]
    return [
        Case(operator, shape, edge_dim=edge_dim)
        for (operator, edge_dim), shape in itertools.product(operators, SHAPES)
    ]


def usual(everything: bool) -> list[Work]:
    """In part: for the main targets, all that DNSD launches at 8 x 8 and one of each other, and for
    gfx90a the 16 x 16 inverse root."""
    targets = list(TARGETS) if everything else MAIN_TARGETS
    work = []
    for turn, case in enumerate(plain_cases()):
        cases, is_core = [case], case.name in ("diagonal", "full", "update")
        if everything:
            cases += [case._replace(terms=LAPLACIAN)] * (case.name in DNSD_FAMILIES)
            cases += [case._replace(terms=OWN)] * (case.name in WITH_A_DEGREE)
            cases += [case._replace(dtype=half) for half in (torch.half, torch.bfloat16) if is_core]
        if everything or (is_core and case.shape == (8, 8)):
            work += every_launch(cases, targets)
        elif turn % 4 in (0, 3):  # each in one of the two shapes
            own = [k for k in own_launches(case) if launches(case)[k][0].kernel != "add_pieces"]
            work += [(case, own[-1], targets[turn // 4 % 2])]
        if is_core and (everything or case.shape == (8, 8)):
            work += every_launch([case._replace(is_large=True)], ["gfx90a"])
    if everything:
        return work + every_launch(TALL_CASES, targets)
    return work + every_launch([Case("inverse_root", TALL)], ["gfx90a"])


def largest(everything: bool, targets: Collection[str]) -> list[Work]:
    """The largest tiles that the back end accepts, in float64. In part: those of the inverse root,
    and each kernel's that need the most."""
    d, tile = triton_launch.MOST_STALKS, triton_launch.WIDEST_TILE
    cases = [Case("inverse_root", (size, 1)) for size in (16, 32, d)]
    cases += [Case("full", (d, 2), LAPLACIAN), Case("nsd_nodes, d x d", (16, 16))]
    if everything:
        square = [name for name in FAMILIES if name not in ("diagonal", "identity", "full")]
        cases += [Case(name, (d, 2), LAPLACIAN) for name in square]
        cases += [Case("full", shape, LAPLACIAN) for shape in ((32, 8), (16, 32), (2, tile // 4))]
        cases += [
            Case("full", (8, 8), edge_dim=tile // 64),
            Case("diagonal", (8, 8), edge_dim=tile // 8),
        ]
        cases += [Case("diagonal", shape, LAPLACIAN) for shape in ((tile, 1), (1, tile), (64, 128))]
        channels = triton_launch.MOST_CHANNELS
        shapes = [(d, 2), (2, 64), (16, 16), (8, channels // 8), (512, channels // 512)]
        cases += [Case("update", shape) for shape in shapes]
        cases += [Case(name, shape) for name in OF_NODES[2:] for shape in shapes[:2]]
        cases += [Case(name, (16, 32)) for name in ("hidden full", "node_maps", "next_term")]
        cases += [Case("network", (8, 8)), Case("wave", (64, 128)), Case("bare_root", (16, 1))]
    cases = [case._replace(dtype=torch.float64) for case in cases]
    return every_launch(cases, targets)


def instruction_ratio(found: dict[Work, Needs]) -> float:
    """A layer's instructions for each edge on gfx90a, with full maps over with diagonal ones."""
    diagonal, full = (sum(found[case, walk, "gfx90a"].loop for walk in WALKS) for case in COUNTED)
    return full / diagonal


def legend(limits: bool, loops: bool) -> str:
    """What the cells of the table hold."""
    if loops:
        return (
            "Instructions that a warp runs for each edge, at 8 x 8 in float32: the forward pass / "
            "the backward pass by receiver / by sender."
        )
    if limits:
        return "The most KiB of shared memory that a kernel needs at the largest sizes, in float64."
    shapes = " / ".join(f"{d} x {f}" for d, f in (*SHAPES, TALL))
    return (
        f"The most registers per thread among a kernel's forms, at d x f = {shapes}. "
        "A size at which a kernel was not compiled is left out."
    )


def print_table(rows: dict[str, dict[Any, Any]], columns: list[Any]) -> None:
    print(f"| kernel | {' | '.join(TARGETS)} |\n|{'---|' * (len(TARGETS) + 1)}")
    for name, row in rows.items():
        filled = [c for c in columns if any((t, c) in row for t in TARGETS)]
        cells = [" / ".join(str(row.get((t, c), "-")) for c in filled) for t in TARGETS]
        print(f"| {name} | {' | '.join(cells)} |")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--each", action="store_true", help="each kernel, on fewer targets")
    parser.add_argument("--all", action="store_true", help="every form that a layer launches")
    parser.add_argument("--limits", action="store_true", help="KiB shared, at the largest sizes")
    parser.add_argument("--loops", action="store_true", help="instructions for each edge and walk")
    asked = parser.parse_args()
    if asked.loops:
        work = list(itertools.product(COUNTED, WALKS, TARGETS))
    elif asked.limits:
        work = largest(asked.all or asked.each, TARGETS if asked.all else ["gfx90a"])
    elif asked.each:
        work = every_launch([*plain_cases(), *TALL_CASES], MAIN_TARGETS)
    else:
        work = usual(asked.all)
    os.environ.pop("TRITON_INTERPRET", None)
    with multiprocessing.get_context("spawn").Pool(len(os.sched_getaffinity(0))) as pool:
        results = pool.map(needs_of, work, chunksize=1)

    rows: dict[str, dict[Any, int]] = defaultdict(dict)
    faults = []
    for (case, position, target), needs in zip(work, results, strict=True):
        launch = launches(case)[position][0]
        name = launch.kernel if launch.kernel == "add_pieces" else case.name
        column, value = case.shape, needs.registers
        if asked.limits or asked.loops:
            column, value = (
                (position, round(needs.loop)) if asked.loops else (0, needs.shared // 1024)
            )
        rows[name][target, column] = max(rows[name].get((target, column), 0), value)
        if needs.shared > 1024 * TARGETS[target][1]:
            faults.append(f"{case} needs {needs.shared:,} bytes of shared memory on {target}")
        if needs.spilled and not asked.limits:
            faults.append(f"{case} spills {needs.spilled} on {target}: {launch}")
        if needs.has_short_offsets != target.startswith("gfx") and not case.is_large:
            faults.append(f"{case} is not specialised on {target} as a real launch is")
    print(legend(asked.limits, asked.loops), end="\n\n")
    print_table(rows, [0] if asked.limits else [*WALKS] if asked.loops else [*SHAPES, TALL])
    print(f"\nTriton {importlib.metadata.version('triton')}")
    if not asked.limits:
        ratio = instruction_ratio(dict(zip(work, results, strict=True)))
        print(f"full maps take {ratio:.2f} times the instructions of diagonal ones on gfx90a")
        if ratio > MOST_RATIO:
            faults.append(f"that is more than {MOST_RATIO} times")
    print(*faults, f"{len(work)} kernels compiled, {len(faults)} faults", sep="\n")
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
