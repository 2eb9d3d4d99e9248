"""The HIP kernels without a GPU: both makers' compilers build them, and a stand-in runs them."""

import re
import shutil
import subprocess
import sys

import pytest
import torch

import dnsd
from dnsd._backends import hip, hip_library
from dnsd._backends.problems import PROBLEMS

from . import stand_in
from .layers import inputs, make
from .support import ROOT, case, python

STOOD_IN = ("golden", "kernels", "stage_kernels", "edge_features", "bipartite", "gpu_layers", "hip")
# For each stack: the compiler, the target, and what its report says of each kernel's spills.
STACKS = {
    "hip": ("hipcc", "gfx90a", r"ScratchSize \[bytes/lane\]: (\d+)(?s:.*?)VGPRs Spill: (\d+)"),
    "cuda": ("nvcc", "sm_90", r"(\d+) bytes stack frame, (\d+) bytes spill stores"),
}


@pytest.fixture
def library_at(monkeypatch):
    monkeypatch.setattr(hip, "_library", hip._library.__wrapped__)
    monkeypatch.setattr(hip, "_missing", hip._missing.__wrapped__)

    def use(path):
        monkeypatch.setattr(hip_library, "location", lambda: path and str(path))

    return use


@pytest.mark.parametrize("stack", [case("hip", tier="slow"), case("cuda", tier="full")])
def test_it_compiles_and_links_without_spills(stack, tmp_path):
    compiler, target, spills = STACKS[stack]
    pybind11 = pytest.importorskip("pybind11")
    for program in (compiler, "cmake"):
        if not shutil.which(program):
            pytest.skip(f"{program} is not on PATH")
    settings = [f"-DDNSD_GPU={stack}", f"-DDNSD_GPU_ARCHITECTURES={target}", "-DDNSD_GPU_REPORT=ON"]
    settings += [
        f"-Dpybind11_DIR={pybind11.get_cmake_dir()}",
        f"-DPython_EXECUTABLE={sys.executable}",
    ]
    subprocess.run(["cmake", "-S", ROOT, "-B", tmp_path, *settings], check=True)
    built = subprocess.run(
        ["cmake", "--build", tmp_path, "--target", "_hip"], capture_output=True, text=True
    )
    assert built.returncode == 0, built.stdout[-3000:] + built.stderr[-3000:]
    found = re.findall(spills, built.stdout + built.stderr)
    assert len(found) == 66 and set(found) == {("0", "0")}

    # The real library, with no device to launch on.
    code = f"""
import contextlib, torch
from dnsd._backends import hip, hip_library
hip_library.location = lambda: {str(tmp_path / "_hip.so")!r}
hip._on = lambda device: contextlib.nullcontext((9999, 0))
hip._stack = lambda: "other"
print(hip.Hip().describe(), hip._missing(), sep="\\n")
hip.Hip().inverse_root(torch.zeros(1, 1, 1))
"""
    ran = python("-c", code)
    assert f"built by {compiler} for {target}\nit was built for {stack}, but torch for other" in (
        ran.stdout
    ), ran.stderr
    assert re.search(r"RuntimeError: the hip back end's inverse_root failed on cpu: \w", ran.stderr)


@pytest.mark.slow
@pytest.mark.skipif(stand_in.ACTIVE, reason="this is the run that it starts")
def test_the_source_on_a_stand_in(tmp_path, request):
    if sys.platform != "linux" or not shutil.which("g++"):
        pytest.skip("needs Linux and g++")
    stand_in.build(tmp_path / "stand_in.so")
    files = [f"tests/test_{name}.py" for name in STOOD_IN]
    more = ["--full"] if request.config.getoption("--full") else ["--slow"]
    files += ["tests/test_edge_types.py"] if "--full" in more else []
    for width in (32, 64) if "--full" in more else (64,):
        chosen = ["-k", "(hip and not test_hip.py) or StandIn", "-p", "no:cacheprovider"]
        environment = stand_in.environment(tmp_path / "stand_in.so", width)
        done = python("-m", "pytest", "-qx", "--capture=sys", *files, *chosen, *more, **environment)
        assert done.returncode == 0, done.stdout[-5000:] + done.stderr[-5000:]
        assert int(re.search(r"(\d+) passed", done.stdout)[1]) > 180, done.stdout


def test_a_missing_or_broken_library_says_why(library_at, tmp_path):
    library_at(None)
    assert "it was not built; reinstall dnsd with DNSD_GPU=" in hip._missing()
    (tmp_path / "_hip.so").write_text("not a library")
    library_at(tmp_path / "_hip.so")
    assert "its library does not load" in hip._missing()


if stand_in.ACTIVE:

    class TestOnTheStandIn:
        def test_a_launch_error_is_raised(self, monkeypatch):
            monkeypatch.setenv("DNSD_STAND_IN_WIDTH", "7")
            with dnsd.use_backend("hip"), pytest.raises(RuntimeError, match="invalid device"):
                make("dnsd")(*inputs())

        def test_scratch_memory_stops_growing_with_the_edges(self):
            def scratch(edges):
                problem = PROBLEMS["aggregate"](map=(2, 8, 64), f=8)
                call = hip_library.Call(count=edges)
                assert not hip._library().dnsd_aggregate(problem, call)
                return call.scratch_bytes

            assert scratch(1000) < scratch(10**6) <= scratch(2 * 10**9) == 4 * 2**20

        def test_a_card_without_code_gets_no_launch(self, monkeypatch):
            monkeypatch.setattr(torch.version, "hip", "6.4")
            monkeypatch.setattr(hip, "_architectures", lambda: ["gfx90a:xnack-", "gfx942"])
            launches = []
            monkeypatch.setattr(hip.probe, "launch_smallest", lambda *given: launches.append(1))
            for card, problem in (("gfx908", "it has no code for this gfx908"), ("gfx90a", "None")):
                monkeypatch.setattr(hip, "_amd_card", lambda device, card=card: card)
                assert str(hip._broken.__wrapped__(None)).startswith(problem)
            assert len(launches) == 1

        def test_two_runtimes_are_refused(self, monkeypatch):
            monkeypatch.setattr(hip._library(), "dnsd_platform", lambda: b"hip")
            monkeypatch.setattr(torch.version, "hip", "6.4")
            monkeypatch.setattr(hip_library, "hip_runtimes", lambda: ["one"])
            assert hip._missing.__wrapped__() is None
            monkeypatch.setattr(hip_library, "hip_runtimes", lambda: ["one", "another"])
            assert "two HIP runtimes (one, another)" in hip._missing.__wrapped__()
