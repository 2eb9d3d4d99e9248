"""Which back end runs: the user's choice, what "auto" makes of it, and a record of what ran."""

import contextlib
import os
import threading
import warnings
from collections.abc import Iterator

import torch
from torch import Tensor
from torch.autograd import forward_ad

from .._checks import check_choice
from . import cpp, hip, reference, reference_stages, triton
from .cpp_stages import CppStages
from .interface import Backend
from .stages import StageKernels
from .streamed_stages import StreamedStages
from .triton_stages import TritonStages

CPP = cpp.Cpp()
BACKENDS: dict[str, Backend] = {
    "reference": reference,
    "cpp": CPP,
    "triton": triton,
    "hip": hip.Hip(),
}
_STAGE_KERNELS: dict[Backend, StageKernels] = {
    CPP: CppStages(CPP),
    triton: TritonStages(triton),
    BACKENDS["hip"]: StreamedStages(BACKENDS["hip"]),
}
# What "auto" tries on each kind of device, before the reference.
PREFERENCE = {"cpu": ("cpp",), "cuda": ("triton", "hip")}
NAMES = ("auto", *BACKENDS)


# Thread-local, because the compiler cannot trace a ContextVar.
class _State(threading.local):
    def __init__(self) -> None:
        self.choice: str | None = None
        self.ran: set[str] | None = None


_state = _State()
_warned: set[str] = set()
_rejected: set[tuple[str, str]] = set()  # each back end that has failed its check, with the device


@contextlib.contextmanager
def use_backend(name: str | None = None) -> Iterator[set[str]]:
    """Chooses the back end for this thread, and records which ones run.

    Args:
        name: `"auto"` takes the fastest that can run; any other name runs that back end or raises.
            `None` keeps the current choice, which starts as `DNSD_BACKEND` or `"auto"`.

    Yields:
        A set that gains the name of each back end as it runs a forward pass. A backward pass always
        uses the back end of its forward pass.

    Example:
        >>> with dnsd.use_backend("auto") as ran:
        ...     logits = model(x, edge_index)
        >>> ran
        {'cpp'}
    """
    if name is not None:
        check_choice("the back end", name, NAMES)
    outer_choice, outer_ran = _state.choice, _state.ran
    ran: set[str] = set()
    _state.choice = name or outer_choice
    _state.ran = ran
    try:
        yield ran
    finally:
        _state.choice = outer_choice
        _state.ran = outer_ran
        if outer_ran is not None:
            outer_ran.update(ran)


@contextlib.contextmanager
def unrecorded() -> Iterator[None]:
    """What runs in here is no part of the user's work, so no open `use_backend` hears of it."""
    outer_ran, _state.ran = _state.ran, None
    try:
        yield
    finally:
        _state.ran = outer_ran


def reject(name: str, device: str) -> None:
    """From now on "auto" passes over that back end on that device. The caller says so."""
    _rejected.add((name, device))
    _warned.add(device)


def record(name: str) -> None:
    """Notes that this back end has run, for the `use_backend` that is open."""
    if _state.ran is not None:
        _state.ran.add(name)


def stage_kernels(backend: Backend) -> StageKernels:
    """That back end's. The reference has only their forward passes, which autograd follows."""
    return reference_stages if backend is reference else _STAGE_KERNELS[backend]  # type: ignore[return-value]


def current() -> str:
    """The name that is chosen now, which may be "auto"."""
    return _state.choice or os.environ.get("DNSD_BACKEND") or "auto"


def resolve_for(device: str) -> str:
    """The back end that runs on that device. Raises if the chosen one cannot."""
    return _resolve(current(), device)


def is_transformed() -> bool:
    """Whether a torch.func transform or forward-mode AD is at work."""
    return torch._C._are_functorch_transforms_active() or forward_ad._current_level >= 0


def resolve(tensor: Tensor) -> str:
    """The back end for an operator on `tensor`."""
    name = resolve_for("cpu" if tensor.is_cpu else str(tensor.device))
    if name != "reference" and is_transformed():
        raise RuntimeError(
            f"the {name} back end does not support torch.func transforms or forward-mode AD; "
            'run them inside `with dnsd.use_backend("reference"):`'
        )
    return name


def _resolve(choice: str, device: str) -> str:
    check_choice("DNSD_BACKEND", choice, NAMES)
    if choice == "auto":
        choice, skipped = fastest(device)
        if skipped and device != "meta" and device not in _warned:
            _warned.add(device)
            slow = ", which is slow and stores every edge's maps" if choice == "reference" else ""
            message = f"dnsd is running its {choice} back end{slow} ({'; '.join(skipped)})"
            warnings.warn(message, RuntimeWarning, stacklevel=2)
    elif reason := BACKENDS[choice].why_not(device):
        raise RuntimeError(f"the {choice} back end cannot run: {reason}")
    if choice == "reference":
        record(choice)
    return choice


# What torch.compiler.assume_constant_result does, without the seconds it takes to import: the
# compiler calls this function while tracing, and keeps the result.
_resolve._dynamo_marked_constant = True  # type: ignore[attr-defined]


def fastest(device: str) -> tuple[str, list[str]]:
    """What "auto" picks, and why it passed over the faster ones."""
    skipped: list[str] = []
    for name in PREFERENCE.get(device.partition(":")[0], ()):
        reason = BACKENDS[name].why_not(device)
        if (name, device) in _rejected:
            reason = "it disagrees with the reference"
        if reason is None:
            return name, skipped
        skipped.append(f"{name}: {reason}")
    return "reference", skipped or [f"there are no kernels for {device} tensors"]
