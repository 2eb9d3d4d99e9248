"""The build, with no compiler and with a failing one. .ci/wheel checks an ordinary install."""

import json
import shutil
import subprocess
import zipfile

import pytest

from .support import ROOT, python

SOURCES = ("setup.py", "pyproject.toml", "CMakeLists.txt", "README.md", "LICENSE", "MANIFEST.in")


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


def build_wheel(source, **environment):
    code = "from setuptools import build_meta; build_meta.build_wheel('dist')"
    return python("-c", code, cwd=source, **environment)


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
