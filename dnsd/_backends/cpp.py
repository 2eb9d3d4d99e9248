"""The C++ kernels for the CPU. The extension takes addresses, so every array is made dense here."""

import ctypes
import functools
import importlib
import os
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from .interface import (
    Flow,
    Maps,
    Rows,
    Terms,
    UpdateForm,
    UpdateWeights,
    addresses,
    dense,
    sum_type,
    with_rows,
)
from .maps import FUSED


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
        _extension()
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


def why_not(device_type: str) -> str | None:
    return missing() if device_type == "cpu" else f"it runs on the CPU, not on {device_type}"


def instruction_sets() -> list[str]:
    """Those that this processor can run, best first."""
    return list(_extension().instruction_sets())


@functools.cache
def instruction_set() -> str:
    usable = instruction_sets()
    chosen = os.environ.get("DNSD_CPU_ISA") or usable[0]
    if chosen not in usable:
        raise ValueError(f"DNSD_CPU_ISA is {chosen!r}, but this processor runs {', '.join(usable)}")
    return chosen


def describe() -> str:
    return f"{instruction_set()}, {torch.get_num_threads()} threads"


def _machine(dtype: torch.dtype) -> tuple[str, bool, int, int]:
    return instruction_set(), dtype == torch.float64, _parallel_for(), torch.get_num_threads()


def _output(like: Tensor, shape: tuple[int, ...]) -> Tensor:
    out = like.new_empty(shape, dtype=sum_type(like.dtype))
    _extension().prefer_huge_pages(out.data_ptr(), out.nbytes)
    return out


def _rows(rows: Rows) -> tuple[int, ...]:
    return (rows.size, *addresses(*rows))


def group(keys: Tensor, others: Tensor, size: int) -> Rows:
    edges = keys.shape[0]
    keys, others = keys.contiguous(), others.to(keys.dtype).contiguous()
    rows = Rows(*(keys.new_empty(n, dtype=torch.int32) for n in (size + 1, edges, edges)))
    _extension().group(*addresses(keys, others), keys.dtype == torch.int64, edges, _rows(rows))
    return rows


def _run_aggregate(
    inputs: tuple[Tensor, Tensor, Tensor | None, Tensor | None, Tensor | None],
    outputs: tuple[Tensor, Tensor | None, Tensor | None],
    flow: Flow,
    maps: Maps,
    terms: Terms,
    accumulate: bool = False,
) -> None:
    x, raw, _, _, grad = inputs
    dtype = outputs[0].dtype
    arrays = [dense(tensor, dtype) for tensor in inputs]
    _extension().aggregate(
        _machine(dtype),
        grad is not None,
        _rows(flow.by_receiver),
        _rows(flow.by_sender),
        (FUSED.index(maps.family), x.shape[1], raw.shape[2], maps.limit, maps.gated),
        x.shape[2],
        *terms,
        addresses(*arrays),
        addresses(*outputs),
        accumulate,
    )


def aggregate(
    x: Tensor,
    raw: Tensor,
    flow: Flow,
    maps: Maps,
    terms: Terms,
    scale: Tensor | None,
    edge_weight: Tensor | None,
) -> Tensor:
    out = _output(x, (flow.by_receiver.size, *x.shape[1:]))
    _run_aggregate((x, raw, scale, edge_weight, None), (out, None, None), flow, maps, terms)
    return out.to(x.dtype)


def aggregate_backward(
    grad: Tensor,
    x: Tensor,
    raw: Tensor,
    flow: Flow,
    maps: Maps,
    terms: Terms,
    scale: Tensor | None,
    edge_weight: Tensor | None,
    base: Tensor | None = None,
) -> tuple[Tensor, Tensor, Tensor | None]:
    """The gradients of x, raw and edge_weight. `base`, dense and with a row for each receiver, is
    added to the first, and may be overwritten."""
    dtype = sum_type(x.dtype)
    grad_x = _output(x, x.shape) if base is None else with_rows(base.to(dtype), len(x))
    grad_raw = _output(x, raw.shape)
    grad_weight = None if edge_weight is None else x.new_empty(edge_weight.shape, dtype=dtype)
    outputs = (grad_x, grad_raw, grad_weight)
    _run_aggregate((x, raw, scale, edge_weight, grad), outputs, flow, maps, terms, base is not None)
    return grad_x.to(x.dtype), grad_raw.to(raw.dtype), grad_weight


def inverse_root(degree: Tensor, grad: Tensor | None) -> Tensor:
    """(I + degree)^(-1/2), or with `grad` the gradient of degree."""
    out = degree.new_empty(degree.shape)
    arrays = degree.contiguous(), dense(grad, out.dtype), out
    _extension().inverse_root(
        _machine(out.dtype), grad is not None, *out.shape[:2], *addresses(*arrays)
    )
    return out


def _run_update(
    inputs: tuple[Tensor | None, ...],
    outputs: tuple[Tensor, Tensor | None, Tensor | None],
    form: UpdateForm,
) -> None:
    out = outputs[0]
    arrays = [dense(tensor, out.dtype) for tensor in inputs]
    _extension().update(
        _machine(out.dtype),
        inputs[-1] is not None,
        *out.shape,
        *form,
        addresses(*arrays),
        addresses(*outputs),
    )


def update(
    x: Tensor, message: Tensor, keep: Tensor | None, weights: UpdateWeights, form: UpdateForm
) -> Tensor:
    out = _output(x, x.shape)
    _run_update((x, message, *weights, keep, None), (out, None, None), form)
    return out.to(x.dtype)


def update_backward(
    grad: Tensor,
    x: Tensor,
    message: Tensor,
    keep: Tensor | None,
    weights: UpdateWeights,
    form: UpdateForm,
) -> tuple[Tensor, Tensor, Tensor]:
    """The gradients of x, of message, and of all weights end to end."""
    dtype = sum_type(x.dtype)
    grad_x, grad_message = _output(x, x.shape), _output(x, x.shape)
    blocks = -(-x.shape[0] // _extension().UPDATE_BLOCK)
    sums = x.new_empty((blocks, weights.total_size()), dtype=dtype)
    _run_update((x, message, *weights, keep, grad), (grad_x, grad_message, sums), form)
    return grad_x.to(x.dtype), grad_message.to(x.dtype), sums.sum(0)
