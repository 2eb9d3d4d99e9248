"""Before a model trains on a GPU, its kernels are held to the reference on a part of the graph."""

import platform
import warnings

import torch
from torch import nn

from .. import __version__, _gpus
from .._backends import choice
from .._nn.calling import Inputs, call
from .._nn.network import body_of, run_in_evaluation
from .._nn.small_copies import copy_on, inputs_on, shake, small_part
from .._ops.comparison import Mismatch, mismatch_of
from .._ops.watching import watching_the_kernels
from .._tasks.task import Task
from .obstacles import users_python
from .seeds import restoring_generators

CPU = torch.device("cpu")
TRIES = 3  # rounding may put a value on the other side of a ReLU's kink, but not each time

_passed: set[tuple[str, str, str]] = set()  # a back end, a device, and a model's key


def check_kernels(model: nn.Module, task: Task, key: str | None = None) -> None:
    """On a GPU, makes sure that the back end which will run agrees with the reference.

    "auto" passes over one that does not, with a warning, and one that was named raises a
    RuntimeError. Neither the model nor any generator changes. Every rank must call this.

    Args:
        key: a process checks models with equal keys only once.
    """
    if not _gpus.is_gpu(task.device):
        return
    body, inputs = body_of(model), task.example()
    device, is_auto = str(inputs.x.device), choice.current() == "auto"
    while True:
        backend = choice.fastest(device)[0] if is_auto else choice.current()
        is_due = _has_kernels(backend, device) and (backend, device, key) not in _passed
        mismatch = _mismatch_or_warning(body, inputs, backend) if is_due else None
        # Ranks decide together, since their exchanges must match.
        if not task.ranks.total(torch.tensor(int(mismatch is not None), device=device)):
            break
        report = _report(body, backend, inputs.x.device, mismatch)
        if not is_auto:
            raise RuntimeError(f"{report} Choose another back end, or pass --no-self-check.")
        choice.reject(backend, device)
        following, _ = choice.fastest(device)
        warnings.warn(f"{report} It goes on with {following}.", RuntimeWarning, stacklevel=1)
    if key is not None:
        _passed.add((backend, device, key))


def _has_kernels(backend: str, device: str) -> bool:
    """One that cannot run says why when a layer asks for it."""
    exists = backend != "reference" and backend in choice.BACKENDS
    return exists and choice.BACKENDS[backend].why_not(device) is None


def _mismatch_or_warning(body: nn.Module, inputs: Inputs, backend: str) -> Mismatch | None:
    """A model may be tied to the size of its graph, or to its device, and so cannot be checked."""
    try:
        with restoring_generators(inputs.x.device), choice.unrecorded(), warnings.catch_warnings():
            warnings.simplefilter("ignore")  # training gives the same ones
            return find_mismatch(body, inputs, backend)
    except Exception as error:  # a user's code can raise anything
        cause = f"{type(error).__name__}: {error}".partition("\n")[0]
        problem = f"a copy of {type(body).__name__} does not run on a part of the graph ({cause})"
        warnings.warn(f"the {backend} back end is not checked, since {problem}", stacklevel=1)
        return None


def find_mismatch(body: nn.Module, inputs: Inputs, backend: str) -> Mismatch | None:
    """Runs a copy of the model on a part of the inputs, and holds each kind of call that reaches
    the kernels to the reference. A deep model's own output would not do: it magnifies rounding."""
    body = getattr(body, "_orig_mod", body)  # what torch.compile has wrapped
    part = small_part(inputs)
    if any(users_python(body)):  # an index out of range is an exception here, and fatal on a GPU
        with choice.use_backend("reference"):
            run_in_evaluation(copy_on(body, CPU), inputs_on(part, CPU))
    mismatch = None
    for seed in range(TRIES):
        model = copy_on(body, inputs.x.device)
        shake(model, seed)
        with choice.use_backend(backend), watching_the_kernels() as calls:
            call(model, part)
        mismatches = (mismatch_of(each, backend) for each in calls.values())
        if (mismatch := next(filter(None, mismatches), None)) is None:
            break
    return mismatch


def _report(body: nn.Module, backend: str, device: torch.device, mismatch: Mismatch | None) -> str:
    """All that a bug report needs."""
    found = "on another rank"
    if mismatch is not None:
        found = f"by {mismatch.error:.2g} of {mismatch.what}"
    runtime = f"ROCm {torch.version.hip}" if torch.version.hip else f"CUDA {torch.version.cuda}"
    weights = sum(weight.numel() for weight in body.parameters())
    facts = (
        f"dnsd {__version__}",
        choice.BACKENDS[backend].describe(),
        f"torch {torch.__version__}",
        runtime,
        f"Python {platform.python_version()}",
        _gpus.runtime().get_device_name(device),
        f"{type(body).__name__} with {weights:,} weights",
    )
    return (
        f"on {device} the {backend} back end differs from the reference {found}. Please report "
        f"this, with your settings and the output of `dnsd info --check` ({'; '.join(facts)})."
    )
