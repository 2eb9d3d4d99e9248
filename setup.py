"""Builds the kernels with CMake. Without a compiler the package installs without them, and on
Windows also if their build fails."""

import importlib.util
import os
import platform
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
WINDOWS = platform.system() == "Windows"
# For each GPU stack, its compiler, the variables that may name its home, and its usual folder.
GPU_COMPILERS = {
    "hip": ("hipcc", ("ROCM_PATH", "HIP_PATH"), "/opt/rocm/bin"),
    "cuda": ("nvcc", ("CUDA_HOME", "CUDA_PATH"), "/usr/local/cuda/bin"),
}


def words_of(command: str) -> list[str]:
    """A command's program and arguments. A path may hold spaces, and on Windows backslashes."""
    if shutil.which(command):
        return [command]
    return [word.strip('"') for word in shlex.split(command, posix=not WINDOWS)]


def find_compiler() -> str | None:
    """The first C++ compiler that starts. macOS has a `c++` that fails until Xcode is installed."""
    chosen = os.environ.get("CXX")
    for command in [chosen] if chosen else ["c++", "g++", "clang++"]:
        try:
            subprocess.run([*words_of(command), "--version"], check=True, capture_output=True)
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
    base = {"base": sys.base_prefix, "platbase": sys.base_exec_prefix}
    settings = Path(sys.prefix, "pyvenv.cfg")
    if settings.is_file() and b"include-system-site-packages = true" in settings.read_bytes():
        folders.append(Path(sysconfig.get_path("platlib", vars=base), "torch"))
    for path in (folder / "version.py" for folder in folders):
        if path.is_file():
            stack = re.search(r"^(hip|cuda)\b.*= *['\"](\d+)", path.read_text(), re.MULTILINE)
            return (stack[1], stack[2]) if stack else None
    return None


def gpu_compiler(stack: str) -> str | None:
    name, variables, usual = GPU_COMPILERS[stack]
    homes = [f"{os.environ[home]}/bin" for home in variables if os.environ.get(home)]
    return shutil.which(name, path=os.pathsep.join([*homes, os.environ.get("PATH", ""), usual]))


def compiler_version(stack: str) -> str | None:
    """The major one."""
    environment = os.environ | {"HIP_PLATFORM": "amd"}
    try:
        command = [gpu_compiler(stack) or GPU_COMPILERS[stack][0], "--version"]
        said = subprocess.run(command, env=environment, capture_output=True).stdout
    except OSError:
        return None
    version = re.search(rb"(?:HIP version:|release) (\d+)", said)
    return version[1].decode() if version else None


def choose_gpu_stack(asked: str | None) -> str:
    """Unasked, torch's, if a compiler of the same major version is here. PyPI's torch is a CUDA
    build even on a machine without a GPU, so that stack also needs its driver."""
    stack, major = torch_stack() or ("none", "")
    if WINDOWS and not asked:  # the GPU library's build has a Linux compiler's flags
        return "none"
    unused = stack == "cuda" and not asked and not shutil.which("nvidia-smi")
    if stack == "none" or unused or asked not in (None, stack):
        return asked or "none"
    if (found := compiler_version(stack)) == major:
        return stack
    outcome = "the hip back end may not load" if asked else "so the hip back end is not built"
    compiler = f"{GPU_COMPILERS[stack][0]} is " + (f"version {found}" if found else "missing")
    print(f"dnsd: torch is for {stack} {major}, but {compiler}; {outcome}", file=sys.stderr)
    return asked or "none"


class CMakeBuild(build_ext):
    def run(self) -> None:
        """An earlier build's GPU library must not outlive a build that makes none."""
        for folder in (Path(self.build_lib), *([ROOT] if self.inplace else [])):
            for stale in folder.glob("dnsd/_hip.*"):
                stale.unlink()
        super().run()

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
        # On a Mac, cibuildwheel names the target in ARCHFLAGS, which CMake does not read.
        if architectures := re.findall(r"-arch +(\S+)", os.environ.get("ARCHFLAGS", "")):
            configure.append(f"-DCMAKE_OSX_ARCHITECTURES={';'.join(architectures)}")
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
                target.unlink(missing_ok=True)  # an earlier build's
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
GPU = choose_gpu_stack(ASKED)

extensions = [Extension("dnsd._cpu", sources=[], optional=WINDOWS)]
if GPU != "none":
    extensions.append(Extension("dnsd._hip", sources=[], optional=ASKED is None))
setup(ext_modules=extensions if COMPILER else [], cmdclass={"build_ext": CMakeBuild})
