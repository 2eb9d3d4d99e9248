"""Loads the library that hipcc or nvcc built from csrc/hip, and mirrors its C interface."""

import ctypes
import functools
import importlib.util
from ctypes import c_char_p, c_int, c_int64, c_void_p
from pathlib import Path

import torch

from .problems import PROBLEM_BYTES, PROBLEMS, structure

# As in csrc/hip/call.h.
TYPES = (torch.float32, torch.float64, torch.float16, torch.bfloat16)
Call = structure(
    "Call",
    (c_int, "type device"),
    (c_void_p, "stream"),
    (c_int64, "count"),
    (c_void_p, "scratch"),
    (c_int64, "scratch_bytes"),
)


def location() -> str | None:
    """The library's path, or None. It is installed like an extension module, but has no Python."""
    found = importlib.util.find_spec("dnsd._hip")
    return None if found is None else found.origin


@functools.cache
def load(path: str) -> ctypes.CDLL:
    """The library at that path, with the types of its functions declared."""
    library = ctypes.CDLL(path)
    if library.dnsd_structure_bytes() != ctypes.sizeof(Call) + PROBLEM_BYTES:
        raise OSError(f"{path} is from another version of dnsd")
    library.dnsd_platform.restype = library.dnsd_architectures.restype = c_char_p
    for name, problem in PROBLEMS.items():
        function = getattr(library, f"dnsd_{name}")
        function.argtypes = [ctypes.POINTER(problem), ctypes.POINTER(Call)]
        function.restype = c_char_p
    return library


def hip_runtimes() -> list[str]:
    """The copies of AMD's runtime in this process. One does not know another's streams."""
    mappings = Path("/proc/self/maps").read_text().splitlines()
    mapped = [line.split(maxsplit=5)[-1] for line in mappings]
    return sorted({path for path in mapped if Path(path).name.startswith("libamdhip64.")})
