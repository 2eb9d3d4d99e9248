"""Builds the C++ extension with CMake. Without a compiler the package installs without it."""

import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

ROOT = Path(__file__).resolve().parent


def find_compiler() -> str | None:
    """The first C++ compiler that starts. macOS has a `c++` that fails until Xcode is installed."""
    chosen = os.environ.get("CXX")
    for command in [chosen] if chosen else ["c++", "g++", "clang++"]:
        try:
            subprocess.run([*shlex.split(command), "--version"], check=True, capture_output=True)
        except (OSError, subprocess.CalledProcessError):
            continue
        return command
    return None


class CMakeBuild(build_ext):
    def build_extension(self, ext: Extension) -> None:
        import pybind11

        target = Path(self.get_ext_fullpath(ext.name)).resolve()
        build = Path(self.build_temp).resolve() / "cmake"
        # A cache from an earlier install names tools in a build environment that is gone.
        (build / "CMakeCache.txt").unlink(missing_ok=True)
        configure = [
            *("cmake", "-S", str(ROOT), "-B", str(build)),
            *(["-G", "Ninja"] if shutil.which("ninja") else []),
            "-DCMAKE_BUILD_TYPE=Release",
            f"-DCMAKE_LIBRARY_OUTPUT_DIRECTORY={target.parent}",
            f"-DPython_EXECUTABLE={sys.executable}",
            f"-Dpybind11_DIR={pybind11.get_cmake_dir()}",
        ]
        jobs = os.environ.get("CMAKE_BUILD_PARALLEL_LEVEL") or str(os.cpu_count() or 1)
        try:
            subprocess.run(configure, check=True, env={**os.environ, "CXX": str(COMPILER)})
            subprocess.run(["cmake", "--build", str(build), "--parallel", jobs], check=True)
        except (OSError, subprocess.CalledProcessError) as error:
            raise SystemExit(
                f"dnsd: the C++ kernels failed to build ({error}). The cause is printed above. "
                "To install without them, set DNSD_NO_EXTENSION=1."
            ) from error


COMPILER = None if os.environ.get("DNSD_NO_EXTENSION") == "1" else find_compiler()
if COMPILER is None:
    print("dnsd: installing without the C++ kernels, so the CPU path is slow", file=sys.stderr)

setup(
    ext_modules=[Extension("dnsd._cpu", sources=[])] if COMPILER else [],
    cmdclass={"build_ext": CMakeBuild},
)
