"""The HIP kernels, for AMD and NVIDIA GPUs on which Triton cannot run."""

import contextlib
import functools
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from . import hip_library as abi
from . import probe, reference
from .interface import (
    Flow,
    Maps,
    Terms,
    UpdateForm,
    UpdateWeights,
    addresses,
    dense,
    sum_type,
    with_rows,
)
from .maps import FUSED

UPDATE_SHARES = 2048  # each sums its own nodes' share of the weights' gradients
UPDATE_SUMS = 2**22  # the most numbers in all shares together
group = reference.group


@functools.cache
def _library() -> Any:
    path = abi.location()
    if path is None:
        raise ModuleNotFoundError
    return abi.load(path)


def _stack() -> str | None:
    return "hip" if torch.version.hip else "cuda" if torch.version.cuda else None


@functools.cache
def _missing() -> str | None:
    advice = f"reinstall dnsd with DNSD_GPU={_stack() or 'hip or cuda'}"
    if _stack():
        advice += f" and a compiler of torch's version, {torch.version.hip or torch.version.cuda}"
    try:
        built_for = _library().dnsd_platform().decode()
    except ModuleNotFoundError:
        return f"it was not built; {advice}"
    except (OSError, AttributeError) as error:
        return f"its library does not load ({error}); {advice}"
    if built_for != _stack():
        return f"it was built for {built_for}, but torch for {_stack() or 'the CPU'}; {advice}"
    if built_for == "hip" and len(runtimes := abi.hip_runtimes()) > 1:
        return f"it and torch use two HIP runtimes ({', '.join(runtimes)}); build with torch's ROCm"
    return None


@functools.cache
def _broken() -> str | None:
    """The library may hold no code for this card, so try the smallest kernel."""
    advice = f"it is {describe()}, and DNSD_GPU_ARCHITECTURES chooses others at install"
    # Some releases of ROCm crash on such a launch.
    if _stack() == "hip" and _amd_card() not in [name.split(":")[0] for name in _architectures()]:
        return f"it has no code for this {_amd_card()}; {advice}"
    try:
        probe.launch_smallest(inverse_root)
    except (torch.OutOfMemoryError, probe.TooEarly):
        raise
    except RuntimeError as error:
        return f"{error}; {advice}"
    return None


def _amd_card() -> str:
    card: Any = torch.cuda.get_device_properties(torch.cuda.current_device())
    return str(card.gcnArchName).split(":")[0]


def _architectures() -> list[str]:
    return list(_library().dnsd_architectures().decode().split("+"))


def why_not(device_type: str) -> str | None:
    if device_type != "cuda":
        return f"it runs on GPUs, not on {device_type}"
    if not torch.cuda.is_available():
        return _missing() or "torch sees no GPU"
    return _missing() or _broken()


def describe() -> str:
    compiler = "hipcc" if _library().dnsd_platform() == b"hip" else "nvcc"
    return f"built by {compiler} for {', '.join(_architectures())}"


@contextlib.contextmanager
def _on(device: torch.device) -> Iterator[tuple[int, int]]:
    """The device's number and current stream. The library changes the thread's current device."""
    with torch.cuda.device(device):
        yield device.index, torch.cuda.current_stream(device).cuda_stream


def _run(name: str, problem: Any, like: Tensor, count: int = 0) -> None:
    """The library says how much scratch memory it needs, and then gets it from torch."""
    function = getattr(_library(), f"dnsd_{name}")
    with _on(like.device) as (device, stream):
        call = abi.Call(abi.TYPES.index(like.dtype), device, stream, count)
        if not (error := function(problem, call)):
            scratch = like.new_empty(max(call.scratch_bytes, 1), dtype=torch.uint8)
            call.scratch = scratch.data_ptr()
            error = function(problem, call)
    if error:
        raise RuntimeError(f"the hip back end's {name} failed on {like.device}: {error.decode()}")


def _run_aggregate(
    inputs: tuple[Tensor, Tensor, Tensor | None, Tensor | None, Tensor | None],
    outputs: tuple[Tensor, Tensor | None, Tensor | None],
    flow: Flow,
    maps: Maps,
    terms: Terms,
    accumulate: bool = False,
) -> None:
    x, raw, _, _, grad = inputs
    narrow, wide = x.dtype, sum_type(x.dtype)
    arrays = list(map(dense, inputs, (narrow, narrow, wide, wide, narrow)))
    problem = abi.AggregateProblem(
        grad is not None,
        *(abi.Rows(rows.size, *addresses(*rows)) for rows in flow),
        abi.MapShape(FUSED.index(maps.family), x.shape[1], raw.shape[2], maps.limit, maps.gated),
        x.shape[2],
        *terms,
        *addresses(*arrays, *outputs),
        accumulate,
    )
    _run("aggregate", problem, x, flow.by_sender.other.shape[0])


def aggregate(
    x: Tensor,
    raw: Tensor,
    flow: Flow,
    maps: Maps,
    terms: Terms,
    scale: Tensor | None,
    edge_weight: Tensor | None,
) -> Tensor:
    out = x.new_empty((flow.by_receiver.size, *x.shape[1:]))
    if out.numel():
        _run_aggregate((x, raw, scale, edge_weight, None), (out, None, None), flow, maps, terms)
    return out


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
    grad_x = x.new_empty(x.shape) if base is None else with_rows(base.to(x.dtype), len(x))
    grad_raw = x.new_empty(raw.shape)
    if flow.by_receiver.size < len(x) and maps.family != "given":
        grad_raw[flow.by_receiver.size :].zero_()
    wide = sum_type(x.dtype)
    grad_weight = None if edge_weight is None else x.new_empty(edge_weight.shape, dtype=wide)
    inputs, outputs = (x, raw, scale, edge_weight, grad), (grad_x, grad_raw, grad_weight)
    if x.numel():
        _run_aggregate(inputs, outputs, flow, maps, terms, base is not None)
    return grad_x, grad_raw.to(raw.dtype), grad_weight


def inverse_root(degree: Tensor, grad: Tensor | None) -> Tensor:
    """(I + degree)^(-1/2), or with `grad` the gradient of degree."""
    out = degree.new_empty(degree.shape)
    arrays = degree.contiguous(), dense(grad, out.dtype), out
    problem = abi.InverseRootProblem(grad is not None, *out.shape[:2], *addresses(*arrays))
    _run("inverse_root", problem, out)
    return out


def _run_update(
    states: tuple[Tensor, Tensor, Tensor | None],
    small: tuple[Tensor | None, ...],
    outputs: tuple[Tensor, Tensor | None, Tensor | None],
    form: UpdateForm,
) -> None:
    out, _, sums = outputs
    x, message, grad = (dense(state, out.dtype) for state in states)
    arrays = [x, message, *(dense(tensor, sum_type(out.dtype)) for tensor in small), grad]
    settings = (form.odd, form.as_printed, abi.NORMS.index(form.norm))
    problem = abi.UpdateProblem(
        grad is not None, *out.shape, *settings, *addresses(*arrays, *outputs)
    )
    _run("update", problem, out, 0 if sums is None else len(sums))


def update(
    x: Tensor, message: Tensor, keep: Tensor | None, weights: UpdateWeights, form: UpdateForm
) -> Tensor:
    out = x.new_empty(x.shape)
    _run_update((x, message, None), (*weights, keep), (out, None, None), form)
    return out


def update_backward(
    grad: Tensor,
    x: Tensor,
    message: Tensor,
    keep: Tensor | None,
    weights: UpdateWeights,
    form: UpdateForm,
) -> tuple[Tensor, Tensor, Tensor]:
    """The gradients of x, of message, and of all weights end to end."""
    grad_x, grad_message, size = x.new_empty(x.shape), x.new_empty(x.shape), weights.total_size()
    shares = min(-(-len(x) // 8), UPDATE_SHARES, max(UPDATE_SUMS // size, 1))
    sums = x.new_empty((shares, size), dtype=sum_type(x.dtype))
    _run_update((x, message, grad), (*weights, keep), (grad_x, grad_message, sums), form)
    return grad_x, grad_message, sums.sum(0)
