"""What can be shown of the GPU back ends without a card: the Triton kernels compile for gfx90a,
gfx942, sm_80 and sm_90 and fit them, launches stay within HIP's limit, only the tensor's own device
is touched, and the script for a card runs."""

import contextlib
import importlib.metadata
import json
import os
import re
import threading

import pytest
import torch

from bench import registers, stage_calls
from dnsd._backends import choice, hip, triton
from dnsd._backends.triton_launch import specialisation
from dnsd._graph import MOST
from dnsd._sweep import job
from dnsd._training.devices import choose_device

from .support import ROOT, case, device_for, python


@pytest.mark.parametrize(
    "flags",
    [
        case([], tier="slow", name="part"),
        case(["--limits"], tier="slow", name="part of the limits"),
        case(["--all"], tier="full", name="all"),
        case(["--limits", "--all"], tier="full", name="all limits"),
    ],
)
def test_ahead_of_time(flags):
    device_for("triton")
    result = python("-m", "bench.registers", *flags)
    assert result.returncode == 0, result.stdout + result.stderr
    assert re.search(r"\d\d kernels compiled, 0 faults", result.stdout)
    if "--limits" not in flags:
        ratio = re.search(r"full maps take ([\d.]+) times", result.stdout)[1]
        assert 1 < float(ratio) <= 6


@pytest.mark.parametrize("everything", [False, True], ids=["part", "all"])
def test_the_16_by_16_inverse_root_is_checked_for_spills(everything):
    checked = [
        registers.launches(own)[position][0].constants["D"]
        for own, position, target in registers.usual(everything)
        if (own.operator, target) == ("inverse_root", "gfx90a")
    ]
    assert checked.count(16) == 2  # forward and backward


# Each has a loop of four instructions, and a longer jump back to a block that ends the program.
AMD_ASSEMBLY = """
\ts_branch .LBB0_2
.LBB0_1:
\tbuffer_store_dword v0, v1, s[0:3], 0 offen
\ts_endpgm
.LBB0_2:
\tds_read_b32 v1, v2
\t.loc\t1 20 4
\ts_cbranch_execz .LBB0_3
\tv_add_f32_e32 v0, v0, v1
.LBB0_3:
\ts_cbranch_scc0 .LBB0_2
\ts_branch .LBB0_1
"""
NVIDIA_ASSEMBLY = """
--:-:-:-:5\tBRA LBB1;
LBB0:
--:-:-:-:1\tSTG.E [R2.64], R0;
--:-:-:-:5\tEXIT;
LBB1:
--:-:0:-:1\tLDS R1, [R4];
--:-:-:-:5\t@P1 EXIT;
01:-:-:-:4\tFADD R0, R0, R1;
--:-:-:-:5\t@!P0 BRA LBB1;
--:-:-:-:5\tBRA LBB0;
"""


@pytest.mark.parametrize("assembly", [AMD_ASSEMBLY, NVIDIA_ASSEMBLY], ids=["amd", "nvidia"])
def test_only_what_repeats_counts_as_a_loop(assembly):
    assert registers.longest_loop(assembly) == 4


def triton_pins():
    """The Triton that each release of torch pins, from the oldest release on."""
    lines = (ROOT / ".ci" / "triton-pins.txt").read_text().splitlines()
    return dict(line.split() for line in lines if not line.startswith("#"))


def test_the_pins_start_at_the_oldest_versions_allowed():
    oldest = dict(re.findall(r'"(torch|triton)>=([\d.]+)', (ROOT / "pyproject.toml").read_text()))
    first_row = next(iter(triton_pins().items()))
    assert first_row == (f"{oldest['torch']}.0", f"{oldest['triton']}.0")
    assert oldest["triton"] == ".".join(map(str, triton.OLDEST))


@pytest.mark.skipif(not os.environ.get("CI"), reason="only CI chooses its Triton")
def test_ci_has_the_triton_that_its_torch_pins():
    release = torch.__version__.partition("+")[0]
    assert importlib.metadata.version("triton") == triton_pins()[release]


def test_a_compiled_kernel_is_reused_only_for_arrays_like_its_first():
    small, large = torch.empty(8), torch.empty(2**29)  # 2 GiB that are never touched
    arrays = (None, small, small.half(), small[1:], large)
    assert len(set(specialisation(arrays, amd=True))) == 5
    assert specialisation((small,), amd=False) == specialisation((large,), amd=False)


@pytest.mark.parametrize("shape", [(1, 1), (8, 8), (64, 2)], ids=str)
@pytest.mark.parametrize("operator", ["diagonal", "full", *registers.OF_NODES, *stage_calls.NAMES])
def test_the_largest_graph_stays_within_hips_launches(operator, shape):
    found = registers.launches(registers.Case(operator, shape), nodes=MOST, device="meta")
    for launch, programs, arguments in found:
        assert 0 < programs * launch.warps * 64 < 2**32
        assert all(-(2**31) <= size < 2**31 for size in arguments if isinstance(size, int))
    walks = [(n, given) for own, n, given in found if own.constants.get("WALK") == "forward"]
    if operator in ("diagonal", "full"):  # every piece and every row, once
        firsts, pieces = [given[-1] for _, given in walks], walks[0][1][-2]
        assert [-pieces, *(f + n for f, (n, _) in zip(firsts, walks, strict=True))] == [
            *firsts,
            MOST,
        ]


@pytest.fixture
def two_cards(monkeypatch):
    """Lists every GPU on which something would open a context. Threads start on the first."""
    touched, local = [], threading.local()

    def set_device(device):
        local.index = torch.device(device).index

    def current():
        return getattr(local, "index", 0)

    @contextlib.contextmanager
    def switched(device):
        before = current()
        set_device(device)
        yield
        local.index = before

    def zeros(*shape, device, dtype):
        touched.extend([current(), device.index])

    def properties(device):
        touched.append(device.index)
        return type("Card", (), {"gcnArchName": "gfx90a:xnack-"})

    fakes = {"is_available": lambda: True, "device_count": lambda: 2, "current_device": current}
    fakes |= {"set_device": set_device, "device": switched, "get_device_properties": properties}
    fakes["is_current_stream_capturing"] = lambda: touched.append(current())
    for name, fake in fakes.items():
        monkeypatch.setattr(torch.cuda, name, fake)
    monkeypatch.setattr(torch, "zeros", zeros)
    monkeypatch.setattr(torch.version, "hip", "6.4")
    for module in (triton, hip):
        monkeypatch.setattr(module, "_missing", lambda: None)
        monkeypatch.setattr(module, "_broken", module._broken.__wrapped__)
    monkeypatch.setattr(triton, "inverse_root", lambda degree: None)
    monkeypatch.setattr(hip.Hip, "inverse_root", lambda self, degree: None)
    monkeypatch.setattr(hip.Hip, "describe", lambda self: "")
    monkeypatch.setattr(hip, "_architectures", lambda: ["gfx90a"])
    return touched


@pytest.mark.parametrize("name", ["triton", "hip", "auto"])
def test_a_tensor_on_the_second_card_leaves_the_first_alone(two_cards, name):
    tensor = type("OnACard", (), {"is_cpu": False, "device": torch.device("cuda:1")})
    with choice.use_backend(name):
        assert choice.resolve(tensor) == name.replace("auto", "triton")
    assert set(two_cards) == {1} and torch.cuda.current_device() == 0


def test_the_flag_and_a_worker_make_their_card_current(two_cards, monkeypatch, threads):
    assert choose_device("cuda:1") == torch.device("cuda:1") and torch.cuda.current_device() == 1
    with pytest.raises(ValueError, match="cuda:2 cannot be used: torch sees 2 GPUs"):
        choose_device("cuda:2")
    torch.cuda.set_device("cuda:0")
    seen = []
    monkeypatch.setattr(job.Recipe, "of", lambda *a, **k: seen.append(torch.cuda.current_device()))
    job.execute(job.Job("", "", {}, 0, 0), None, job.Resources(device="cuda:1"))
    assert seen == [1]


@pytest.mark.slow
def test_one_step_of_the_script_for_a_card(tmp_path):
    device_for("triton")
    only = ("--only", "triton: DNSD")
    done = python("bench/gpu_check.py", "--tiny", *only, "--out", tmp_path / "check.json")
    assert done.returncode == 0, done.stdout + done.stderr
    assert "\nok " in done.stdout and "0 crashed, 0 left; 0 failures" in done.stdout


@pytest.mark.full
def test_the_script_for_a_card(tmp_path):
    device_for("triton")
    command = ("bench/gpu_check.py", "--tiny", "--out", out := tmp_path / "check.json")
    assert python(*command, "--minutes", 0).returncode == 3
    done = python(*command, "--minutes", 15)
    assert done.returncode == 0, done.stdout + done.stderr
    assert done.stdout.count("\nok ") >= 20 and "0 crashed, 0 left" in done.stdout
    assert len(re.findall(r"\d\.\d\d   target", done.stdout)) == 5  # all but HIP's
    stored = json.loads(out.read_text())
    del stored["steps"]["triton: DNSD"]["status"]  # as a run that was cut short leaves it
    out.write_text(json.dumps(stored))
    assert python(*command).stdout.count("\nok ") == done.stdout.count("\nok ")
    again = json.loads(out.read_text())["steps"]
    assert again["time: triton"] == stored["steps"]["time: triton"]


@pytest.mark.full
def test_the_script_survives_a_crash_and_sees_a_mismatch(tmp_path):
    device_for("triton")
    (tmp_path / "sitecustomize.py").write_text(
        "import os\n"
        "from dnsd._backends import triton\n"
        "real = triton.update\n"
        "triton.update = lambda call: real(call) * 1.01\n"
        "triton.nsd_nodes = lambda *given: os.abort()\n"
    )
    command = ("bench/gpu_check.py", "--tiny", "--only", "NSD", "--out", tmp_path / "check.json")
    done = python(*command, PYTHONPATH=str(tmp_path))
    assert done.returncode == 1 and "MISMATCH triton: DNSD: dnsd_diag" in done.stdout
    assert "crashed  triton: NSD: its process ended with status -6" in done.stdout
