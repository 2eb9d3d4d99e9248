"""The HIP kernels, for AMD and NVIDIA GPUs on which Triton cannot run."""

import contextlib
import ctypes
import functools
from collections.abc import Iterator

import torch
from torch import Tensor

from . import hip_library as abi, probe, reference
from .native import Native
from .nsd import STAGES, Nodes
from .problems import PACKERS, PROBLEMS

UPDATE_SHARES = 2048  # each sums its own nodes' share of the weights' gradients
UPDATE_SUMS = 2**22  # the most numbers in all shares together


@functools.cache
def _library() -> ctypes.CDLL:
    path = abi.location()
    if path is None:
        raise ModuleNotFoundError
    return abi.load(path)


def _stack() -> str | None:
    """What torch was built for: "hip", "cuda", or None for the CPU alone."""
    if torch.version.hip:
        return "hip"
    return "cuda" if torch.version.cuda else None


@functools.cache
def _missing() -> str | None:
    """Why the library cannot be used with this torch; None if it can."""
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
def _broken(device: torch.device) -> str | None:
    """Why the kernels do not run on that card, for which the library may hold no code; or None."""
    advice = f"it is {Hip().describe()}, and DNSD_GPU_ARCHITECTURES chooses others at install"
    if _stack() == "hip":  # some releases of ROCm crash on a launch without code
        built_for = [name.split(":")[0] for name in _architectures()]
        if _amd_card(device) not in built_for:
            return f"it has no code for this {_amd_card(device)}; {advice}"
    error = probe.launch_smallest(Hip().inverse_root, device)
    return None if error is None else f"{error}; {advice}"


def _amd_card(device: torch.device) -> str:
    card = torch.cuda.get_device_properties(device)
    return str(card.gcnArchName).split(":")[0]


def _architectures() -> list[str]:
    return list(_library().dnsd_architectures().decode().split("+"))


@contextlib.contextmanager
def _on(device: torch.device) -> Iterator[tuple[int, int]]:
    """The device's number and current stream. The library changes the thread's current device."""
    with torch.cuda.device(device):
        yield device.index, torch.cuda.current_stream(device).cuda_stream


class Hip(Native):
    """The `Backend`, which also has the `NodeKernels` of an NSD layer."""

    group = staticmethod(reference.group)

    def why_not(self, device: str) -> str | None:
        if not device.startswith("cuda"):
            return f"it runs on GPUs, not on {device}"
        return _missing() or probe.on_card(_broken, device)

    def describe(self) -> str:
        compiler = "hipcc" if _library().dnsd_platform() == b"hip" else "nvcc"
        return f"built by {compiler} for {', '.join(_architectures())}"

    def _update_shares(self, nodes: int, weights: int) -> int:
        return min(-(-nodes // 8), UPDATE_SHARES, max(UPDATE_SUMS // weights, 1))

    def nsd_fits(self, stalks: int, f: int) -> bool:
        return True

    def nsd_shares(self, nodes: int, weights: int) -> int:
        return self._update_shares(nodes, weights)

    def nsd_nodes(self, stage: str, arrays: Nodes, dropout: float) -> None:
        nodes, d, f = arrays.x.shape
        # The stage says which pass it is, so the kernel does not read `backward`.
        fields = {"backward": False, "stage": STAGES.index(stage), "nodes": nodes, "d": d, "f": f}
        addresses = {name: a.data_ptr() for name, a in arrays._asdict().items() if a is not None}
        problem = PACKERS["nsd_nodes"].pack({**fields, **addresses, "dropout": dropout})
        shares = 0 if arrays.sums is None else len(arrays.sums)
        self._launch("nsd_nodes", problem, arrays.x, shares)

    def _launch(self, kernel: str, problem: bytes, like: Tensor, count: int) -> None:
        """A first call tells how much scratch memory the kernel needs, and the second runs it."""
        function = getattr(_library(), f"dnsd_{kernel}")
        structure = PROBLEMS[kernel].from_buffer_copy(problem)
        with _on(like.device) as (device, stream):
            call = abi.Call(
                type=abi.TYPES.index(like.dtype), device=device, stream=stream, count=count
            )
            if not (error := function(structure, call)):
                scratch = like.new_empty(max(call.scratch_bytes, 1), dtype=torch.uint8)
                call.scratch = scratch.data_ptr()
                error = function(structure, call)
        if error:
            cause = error.decode()
            raise RuntimeError(f"the hip back end's {kernel} failed on {like.device}: {cause}")
