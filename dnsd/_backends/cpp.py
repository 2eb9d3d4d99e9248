"""The C++ kernels for the CPU."""

import ctypes
import functools
import importlib
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from .._tensors import sum_type
from .interface import Rows
from .native import Native
from .problems import PROBLEM_BYTES


@functools.cache
def _extension() -> Any:
    return importlib.import_module("dnsd._cpu")


@functools.cache
def _parallel_for() -> int:
    """The address of the C function through which torch lends its threads."""
    function = ctypes.CDLL(torch._C.__file__).torch_parallel_for
    return ctypes.cast(function, ctypes.c_void_p).value or 0


@functools.cache
def missing() -> str | None:
    try:
        if getattr(_extension(), "PROBLEM_BYTES", None) != PROBLEM_BYTES:
            raise ImportError("it is from another version of dnsd")
        _parallel_for()
    except ModuleNotFoundError:
        root = Path(__file__).resolve().parents[2]
        if (root / "CMakeLists.txt").exists():
            return (
                f"dnsd was imported from the source folder {root}, which has no built extension "
                "and hides any installed copy; run `pip install -e .` there, or start from "
                "another folder"
            )
        return "dnsd was installed without a C++ compiler; install GCC or Clang, then reinstall"
    except (ImportError, OSError) as error:
        return f"the extension does not load ({error}); reinstall dnsd"
    except AttributeError:
        return f"torch {torch.__version__} cannot lend its threads; torch 2.10 or later can"
    return None


@functools.cache
def instruction_set() -> str:
    usable = _extension().instruction_sets()  # best first
    chosen = os.environ.get("DNSD_CPU_ISA") or usable[0]
    if chosen not in usable:
        raise ValueError(f"DNSD_CPU_ISA is {chosen!r}, but this processor runs {', '.join(usable)}")
    return chosen


class Cpp(Native):
    def why_not(self, device_type: str) -> str | None:
        return missing() if device_type == "cpu" else f"it runs on the CPU, not on {device_type}"

    def describe(self) -> str:
        return f"{instruction_set()}, {torch.get_num_threads()} threads"

    def group(self, keys: Tensor, others: Tensor, size: int) -> Rows:
        edges = keys.shape[0]
        keys, others = keys.contiguous(), others.to(keys.dtype).contiguous()
        rows = Rows(*(keys.new_empty(n, dtype=torch.int32) for n in (size + 1, edges, edges)))
        addresses = map(Tensor.data_ptr, (keys, others, *rows))
        _extension().group(*addresses, keys.dtype == torch.int64, edges, size)
        return rows

    def _update_shares(self, nodes: int, weights: int) -> int:
        return int(-(-nodes // _extension().UPDATE_BLOCK))

    def _empty(self, like: Tensor, shape: Sequence[int]) -> Tensor:
        out = like.new_empty(shape, dtype=sum_type(like.dtype))
        if (size := out.nbytes) >= 2**22:
            _extension().prefer_huge_pages(out.data_ptr(), size)
        return out

    def _launch(self, name: str, problem: Any, like: Tensor, count: int) -> None:
        threads, is_double = (_parallel_for(), torch.get_num_threads()), like.dtype == torch.float64
        getattr(_extension(), name)(bytes(problem), instruction_set(), is_double, *threads)
