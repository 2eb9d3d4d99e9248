"""Builds the kernels with CMake. Without a compiler the package installs without them."""

import importlib.util
import os
import re
import shlex
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext
from setuptools.errors import CompileError

ROOT = Path(__file__).resolve().parent
# For each GPU stack, its compiler; and the variables and the folder that may be its home.
GPU_COMPILERS = {
    "hip": ("hipcc", ("ROCM_PATH", "HIP_PATH", "/opt/rocm")),
    "cuda": ("nvcc", ("CUDA_HOME", "CUDA_PATH", "/usr/local/cuda")),
}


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


def torch_stack() -> tuple[str, str] | None:
    """The installed torch's GPU stack and its major version, without importing it. pip hides the
    environment's packages from a build, but their files can still be read."""
    found = importlib.util.find_spec("torch")
    folders = [Path(found.origin).parent] if found and found.origin else []
    for scheme in (sysconfig.get_default_scheme(), sysconfig.get_preferred_scheme("user")):
        folders.append(Path(sysconfig.get_path("platlib", scheme), "torch"))
    for path in (folder / "version.py" for folder in folders):
        if path.is_file():
            stack = re.search(r"^(hip|cuda)\b.*= *['\"](\d+)", path.read_text(), re.MULTILINE)
            return (stack[1], stack[2]) if stack else None
    return None


def gpu_compiler(stack: str) -> str | None:
    name, homes = GPU_COMPILERS[stack]
    folders = [f"{os.environ.get(home, home)}/bin" for home in homes]
    return shutil.which(name, path=os.pathsep.join([os.environ.get("PATH", ""), *folders]))


def matching_gpu_stack() -> str:
    """Torch's, if a compiler of the same major version is here. PyPI's torch is a CUDA build even
    on a machine without a GPU, so that stack also needs its driver."""
    stack, major = torch_stack() or ("none", "")
    compiler = None if stack == "none" else gpu_compiler(stack)
    if compiler is None or (stack == "cuda" and not shutil.which("nvidia-smi")):
        return "none"
    try:
        environment = os.environ | {"HIP_PLATFORM": "amd"}
        said = subprocess.run([compiler, "--version"], env=environment, capture_output=True).stdout
    except OSError:
        return "none"
    version = re.search(rb"(?:HIP version:|release) (\d+)", said)
    return stack if version and version[1].decode() == major else "none"


class CMakeBuild(build_ext):
    def build_extension(self, ext: Extension) -> None:
        import pybind11

        target, name = Path(self.get_ext_fullpath(ext.name)).resolve(), ext.name.split(".")[1]
        target.parent.mkdir(parents=True, exist_ok=True)
        build = Path(self.build_temp).resolve() / ("cmake" if name == "_cpu" else "cmake_gpu")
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
        if name == "_hip":
            configure += [
                f"-DDNSD_GPU={GPU}",
                f"-DDNSD_GPU_COMPILER={gpu_compiler(GPU)}",
                f"-DDNSD_GPU_ARCHITECTURES={os.environ.get('DNSD_GPU_ARCHITECTURES', '')}",
                f"-DDNSD_GPU_LIBRARY={target}",
            ]
        jobs = os.environ.get("CMAKE_BUILD_PARALLEL_LEVEL") or str(os.cpu_count() or 1)
        compile_it = ["cmake", "--build", str(build), "--target", name, "--parallel", jobs]
        try:
            subprocess.run(configure, check=True, env={**os.environ, "CXX": str(COMPILER)})
            subprocess.run(compile_it, check=True)
        except (OSError, subprocess.CalledProcessError) as error:
            kind, way_out = (
                ("C++", "DNSD_NO_EXTENSION=1") if name == "_cpu" else ("GPU", "DNSD_GPU=none")
            )
            problem = (
                f"dnsd: the {kind} kernels failed to build ({error}). The cause is printed above."
            )
            if ext.optional:  # setuptools prints it, and goes on
                raise CompileError(f"{problem} The install goes on without them.") from error
            raise SystemExit(f"{problem} To install without them, set {way_out}.") from error


COMPILER = None if os.environ.get("DNSD_NO_EXTENSION") == "1" else find_compiler()
if COMPILER is None:
    print("dnsd: installing without the C++ kernels, so the CPU path is slow", file=sys.stderr)

ASKED = os.environ.get("DNSD_GPU") or None
if ASKED not in (None, "none", *GPU_COMPILERS):
    raise SystemExit(f"dnsd: DNSD_GPU must be hip, cuda or none, not {ASKED!r}")
if ASKED in GPU_COMPILERS and not (COMPILER and gpu_compiler(ASKED)):
    needed = f"{GPU_COMPILERS[ASKED][0]} on PATH" if COMPILER else "a C++ compiler"
    raise SystemExit(f"dnsd: DNSD_GPU={ASKED} needs {needed}")
GPU = ASKED or matching_gpu_stack()

extensions = [Extension("dnsd._cpu", sources=[])]
if GPU != "none":
    extensions.append(Extension("dnsd._hip", sources=[], optional=ASKED is None))
setup(ext_modules=extensions if COMPILER else [], cmdclass={"build_ext": CMakeBuild})
