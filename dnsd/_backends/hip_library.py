"""Loads the library that hipcc or nvcc built from csrc/hip, and mirrors its C interface."""

import ctypes
import functools
import importlib.util
from ctypes import c_bool, c_char_p, c_double, c_int, c_int64, c_void_p
from pathlib import Path
from typing import Any

import torch

TYPES = (torch.float32, torch.float64, torch.float16, torch.bfloat16)
NORMS = ("none", "embedding", "stalk")


def _structure(*groups: tuple[Any, str]) -> Any:
    fields = [(name, kind) for kind, names in groups for name in names.split()]
    return type("Structure", (ctypes.Structure,), {"_fields_": fields})


# As in csrc/problem.h and csrc/hip/call.h.
Rows = _structure((c_int64, "count"), (c_void_p, "start other edge"))
MapShape = _structure(
    (c_int, "family"), (c_int64, "d width"), (c_double, "limit"), (c_bool, "gated")
)
AggregateProblem = _structure(
    (c_bool, "backward"),
    (Rows, "by_receiver by_sender"),
    (MapShape, "map"),
    (c_int64, "f"),
    (c_int, "own cross"),
    (c_void_p, "x raw scale edge_weight grad_out out grad_raw grad_edge_weight"),
    (c_bool, "accumulate"),
)
InverseRootProblem = _structure(
    (c_bool, "backward"), (c_int64, "nodes d"), (c_void_p, "degree grad_out out")
)
UpdateProblem = _structure(
    (c_bool, "backward"),
    (c_int64, "nodes d f"),
    (c_bool, "odd as_printed"),
    (c_int, "norm"),
    (c_void_p, "x message w1 w2 eps gate_weight gate_bias norm_weight norm_bias keep grad_out"),
    (c_void_p, "out grad_message grad_parameters"),
)
Call = _structure(
    (c_int, "type device"),
    (c_void_p, "stream"),
    (c_int64, "count"),
    (c_void_p, "scratch"),
    (c_int64, "scratch_bytes"),
)
_PROBLEMS = {
    "aggregate": AggregateProblem,
    "inverse_root": InverseRootProblem,
    "update": UpdateProblem,
}


def location() -> str | None:
    """It is installed like an extension module, but has no Python in it."""
    found = importlib.util.find_spec("dnsd._hip")
    return None if found is None else found.origin


@functools.cache
def load(path: str) -> Any:
    library = ctypes.CDLL(path)
    if library.dnsd_structure_bytes() != sum(map(ctypes.sizeof, (Call, *_PROBLEMS.values()))):
        raise OSError(f"{path} is from another version of dnsd")
    library.dnsd_platform.restype = library.dnsd_architectures.restype = c_char_p
    for name, problem in _PROBLEMS.items():
        function = getattr(library, f"dnsd_{name}")
        function.argtypes = [ctypes.POINTER(problem), ctypes.POINTER(Call)]
        function.restype = c_char_p
    return library


def hip_runtimes() -> list[str]:
    """The copies of AMD's runtime in this process. One does not know another's streams."""
    mapped = [
        line.split(maxsplit=5)[-1] for line in Path("/proc/self/maps").read_text().splitlines()
    ]
    return sorted({path for path in mapped if Path(path).name.startswith("libamdhip64.")})
