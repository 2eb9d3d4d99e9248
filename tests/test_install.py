"""The build, with compilers that are missing or fail. .ci/wheel checks an ordinary install."""

import importlib
import json
import os
import platform
import shutil
import subprocess
import zipfile

import pytest

from dnsd._backends import cpp

from .support import ROOT, python

SOURCES = ("setup.py", "pyproject.toml", "CMakeLists.txt", "README.md", "LICENSE", "MANIFEST.in")
SOURCES += ("_dnsd_launcher.py",)


@pytest.fixture
def source(tmp_path):
    for module in ("setuptools", "pybind11", "cmake"):
        pytest.importorskip(module)
    folder = tmp_path / "source"
    for name in ("csrc", "dnsd", "kernels"):
        shutil.copytree(ROOT / name, folder / name, ignore=shutil.ignore_patterns("*.so"))
    for name in SOURCES:
        shutil.copy(ROOT / name, folder)
    return folder


def build_wheel(source, system=None, **environment):
    """`system` is what setup.py is told that it runs on."""
    code = "import platform; from setuptools import build_meta\n"
    if system:
        code += f"platform.system = lambda: {system!r}\n"
    return python("-c", f"{code}build_meta.build_wheel('dist')", cwd=source, **environment)


def test_without_a_compiler_it_installs_and_warns_once(source, tmp_path):
    built = build_wheel(source, CXX="no-such-compiler")
    assert built.returncode == 0, built.stderr
    with zipfile.ZipFile(next(source.glob("dist/*-none-any.whl"))) as wheel:
        wheel.extractall(tmp_path / "site")
    code = """
import sys
sys.modules["dnsd._cpu"] = None  # an editable install would find it elsewhere
from dnsd._cli.main import main
main("train --epochs 2 --layers 1 --device cpu --json".split())
"""
    result = python("-c", code, cwd=tmp_path / "site")
    assert json.loads(result.stdout)["backend"] == "reference"
    assert result.stderr.count("installed without a C++ compiler") == 1


def test_a_compiler_error_fails_the_install(source):
    if not shutil.which("c++"):
        pytest.skip("needs a C++ compiler")
    (source / "csrc" / "problem.h").write_text('#include "broken on purpose"\n')
    built = build_wheel(source, CMAKE_BUILD_PARALLEL_LEVEL="1")
    assert built.returncode != 0
    assert "the C++ kernels failed to build" in built.stderr
    assert "broken on purpose" in built.stdout + built.stderr


def test_on_windows_a_failed_build_leaves_the_kernels_out(source, tmp_path):
    compiler = tmp_path / r"mingw\bin\g++"
    compiler.write_text('#!/bin/sh\n[ "$2" = --version ]\n')  # it starts, and compiles nothing
    compiler.chmod(0o755)
    built = build_wheel(source, "Windows", CXX=f"{compiler} -O2")
    assert built.returncode == 0, built.stderr
    assert "The install goes on without them" in built.stdout + built.stderr
    with zipfile.ZipFile(next(source.glob("dist/*.whl"))) as wheel:
        assert "dnsd/__init__.py" in wheel.namelist()
        assert not any(name.startswith("dnsd/_cpu") for name in wheel.namelist())


def test_on_windows_the_warning_says_how_to_get_the_kernels(monkeypatch):
    monkeypatch.setattr(platform, "system", lambda: "Windows")
    monkeypatch.setattr(cpp, "_extension", lambda: importlib.import_module("dnsd._not_built"))
    assert "install it under WSL" in cpp.missing.__wrapped__()


def gpu_machine(folder, torch_version, programs):
    """The environment of a machine with that torch, and with scripts in place of those programs."""
    (folder / "torch").mkdir(parents=True)
    (folder / "torch" / "__init__.py").touch()
    (folder / "torch" / "version.py").write_text(f"rocm = None\n{torch_version}\n")
    for name, script in programs.items():
        (folder / name).write_text(f"#!/bin/sh\n{script}\n")
        (folder / name).chmod(0o755)
    homes = dict.fromkeys(("ROCM_PATH", "HIP_PATH", "CUDA_HOME", "CUDA_PATH"), "")
    return {"PYTHONPATH": str(folder), "PATH": f"{folder}{os.pathsep}{os.environ['PATH']}", **homes}


HIPCC, NVCC = {"hipcc": "echo HIP version: 6.4.1"}, {"nvcc": "echo tools, release 12.8"}
ROCM_TORCH, CUDA_TORCH = "hip: Optional[str] = '6.4.4'", "cuda: Optional[str] = '12.6'"


@pytest.mark.parametrize(
    ("torch_version", "programs", "asked", "expected"),
    [
        ("cuda: Optional[str] = None", HIPCC | NVCC, "", "none"),
        (ROCM_TORCH, HIPCC | NVCC, "", "hip"),
        (ROCM_TORCH, HIPCC, "none", "none"),
        ("hip = '7.0'", HIPCC, "", "none"),
        (ROCM_TORCH, {"hipcc": "exit 1"}, "", "none"),
        (CUDA_TORCH, HIPCC | NVCC | {"nvidia-smi": ""}, "", "cuda"),
        (CUDA_TORCH, NVCC, "", "cuda" if shutil.which("nvidia-smi") else "none"),
        ("cuda = None", HIPCC, "hip", "hip"),
        ("cuda = None", {}, "rocm", "DNSD_GPU must be hip, cuda or none"),
    ],
)
def test_which_gpu_stack_is_built(torch_version, programs, asked, expected, tmp_path):
    pytest.importorskip("setuptools")
    code = "import runpy, setuptools; setuptools.setup = dict\n"
    code += "print(runpy.run_path('setup.py')['GPU'])"
    done = python("-c", code, **gpu_machine(tmp_path, torch_version, programs), DNSD_GPU=asked)
    assert done.stdout == f"{expected}\n" or (done.returncode and expected in done.stderr)


@pytest.mark.parametrize(("works", "asked"), [(True, ""), (False, ""), (False, "hip")])
def test_a_failing_gpu_compiler_matters_only_if_asked_for(works, asked, source, tmp_path):
    if not shutil.which("c++"):
        pytest.skip("needs a C++ compiler")
    for path in ("bindings.cpp", *(source / "csrc" / "cpu").glob("*.cpp")):  # quick to build
        (source / "csrc" / path).write_text("")
    last = 'for last; do :; done; [ "$last" = /dev/null ] || echo "$@" > "$last"'
    script = f'[ "$1" = --version ] && exec echo HIP version: 6.4\n{last if works else "exit 1"}'
    machine = gpu_machine(tmp_path / "machine", ROCM_TORCH, {"hipcc": script})
    built = build_wheel(source, **machine, DNSD_GPU=asked)
    assert ("the GPU kernels failed to build" in built.stdout + built.stderr) == (not works)
    assert (built.returncode == 0) == (not asked), built.stderr
    for path in source.glob("dist/*.whl"):
        with zipfile.ZipFile(path) as wheel:
            found = [wheel.read(name) for name in wheel.namelist() if name.startswith("dnsd/_hip")]
        assert [b"--offload-arch=gfx90a" in text for text in found] == [True] * works
    if works:
        assert build_wheel(source, **machine, DNSD_GPU="none").returncode == 0
        with zipfile.ZipFile(next(source.glob("dist/*.whl"))) as wheel:
            assert not any(name.startswith("dnsd/_hip") for name in wheel.namelist())


@pytest.mark.full
def test_install_from_git(source, tmp_path):
    author = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for command in (["init", "-q"], ["add", "."], [*author, "commit", "-qm", "source"]):
        subprocess.run(["git", *command], cwd=source, check=True)
    site = tmp_path / "site"
    done = python("-m", "pip", "install", "--no-deps", "--target", site, f"git+{source.as_uri()}")
    assert done.returncode == 0, done.stderr
    command = (site / "bin" / "dnsd", "train", "--epochs", 1, "--device", "cpu", "--json")
    assert str(site) in python(command[0], "info", cwd=tmp_path, PYTHONPATH=str(site)).stdout
    assert (
        json.loads(python(*command, cwd=tmp_path, PYTHONPATH=str(site)).stdout)["backend"] == "cpp"
    )
