"""Before a model trains on a GPU, its kernels are held to the reference on a part of the graph."""

import platform
import textwrap
import warnings
from collections.abc import Hashable

import torch
from torch import nn

from .. import __version__, _gpus
from .._backends import choice
from .._nn.calling import Inputs, call
from .._nn.network import body_of, run_in_evaluation
from .._nn.small_copies import copy_on, inputs_on, shake, small_part
from .._ops.comparison import mismatch_of
from .._ops.watching import watching_the_kernels
from .._tasks.task import Task
from .obstacles import users_python
from .seeds import restoring_generators

CPU = torch.device("cpu")
TRIES = 3  # rounding may put a value on the other side of a ReLU's kink, but not each time

_passed: set[Hashable] = set()  # each back end with what it has been checked on


def check_kernels(model: nn.Module, task: Task, key: str | None = None) -> None:
    """On a GPU, makes sure that the back end which will run agrees with the reference.

    "auto" passes over one that does not, with a warning, and one that was named raises a
    RuntimeError. Neither the model nor any generator changes. Every rank must call this.

    Args:
        key: a process checks models with equal keys only once on each kind of graph.
    """
    if not _gpus.is_gpu(task.device):
        return
    body, inputs = body_of(model), task.example()
    device, is_auto = str(inputs.x.device), choice.current() == "auto"
    while True:
        backend = choice.fastest(device)[0] if is_auto else choice.current()
        mismatch = _check(body, inputs, backend, key) if _has_kernels(backend, device) else None
        # Ranks decide together, since their exchanges must match.
        if not task.ranks.total(torch.tensor(int(mismatch is not None), device=device)):
            return
        report = _report(body, backend, inputs.x.device, mismatch or "on another rank")
        if not is_auto:
            raise RuntimeError(f"{report} Choose another back end, or pass --no-self-check.")
        choice.reject(backend, device)
        following, _ = choice.fastest(device)
        warnings.warn(f"{report} It goes on with {following}.", RuntimeWarning, stacklevel=1)


def _has_kernels(backend: str, device: str) -> bool:
    """One that cannot run says why when a layer asks for it."""
    exists = backend != "reference" and backend in choice.BACKENDS
    return exists and choice.BACKENDS[backend].why_not(device) is None


def _check(body: nn.Module, inputs: Inputs, backend: str, key: str | None) -> str | None:
    """Calls `find_mismatch` without side effects, unless such a model has passed before."""
    x = inputs.x
    checked = None if key is None else (backend, key, _kind_of(inputs))
    if checked in _passed:
        return None
    try:
        with restoring_generators(x.device), choice.unrecorded(), warnings.catch_warnings():
            warnings.simplefilter("ignore")  # training gives the same ones
            mismatch = find_mismatch(body, inputs, backend)
    except Exception as error:  # a user's code can raise anything
        problem = f"a copy of {type(body).__name__} does not run on a part of the graph"
        message = f"the {backend} back end is not checked, since {problem} ({_cause(error)})"
        warnings.warn(message, RuntimeWarning, stacklevel=1)
        return None
    if mismatch is None and checked is not None:
        _passed.add(checked)
    return mismatch


def _kind_of(inputs: Inputs) -> Hashable:
    """What, besides the model, decides which kernels run."""
    has_weights = inputs.edge_weight is not None
    return inputs.x.device, inputs.x.dtype, has_weights, inputs.graph._known_symmetric()


def find_mismatch(body: nn.Module, inputs: Inputs, backend: str) -> str | None:
    """Runs a copy of the model on a part of the inputs, and says how its kernels differ from the
    reference, if they do so in every try. It raises if the copy does not run at all."""
    body = getattr(body, "_orig_mod", body)  # what torch.compile has wrapped
    part = small_part(inputs)
    if any(users_python(body)):  # an index out of range is an exception here, and fatal on a GPU
        with choice.use_backend("reference"):
            run_in_evaluation(copy_on(body, CPU), inputs_on(part, CPU))
    mismatch = None
    for seed in range(TRIES):
        model = copy_on(body, inputs.x.device)
        shake(model, seed)
        try:
            mismatch = _mismatch_of_a_call(model, part, backend)
        except (ValueError, torch.OutOfMemoryError):  # a stated limit is no fault of a kernel
            raise
        except Exception as error:  # a compiler can raise anything
            with choice.use_backend("reference"):
                call(model, part)  # which raises too if the model is the cause
            return f"in that it raises {_cause(error)}"
        if mismatch is None:
            break
    return mismatch


def _mismatch_of_a_call(model: nn.Module, part: Inputs, backend: str) -> str | None:
    """Each kind of call that reaches the kernels is compared on its own. A deep model's output
    would not do, since it magnifies rounding."""
    with choice.use_backend(backend), watching_the_kernels() as calls:
        call(model, part)
    return next(filter(None, (mismatch_of(each, backend) for each in calls.values())), None)


def _cause(error: Exception) -> str:
    return textwrap.shorten(f"{type(error).__name__}: {error}", 500)


def _report(body: nn.Module, backend: str, device: torch.device, mismatch: str) -> str:
    """All that a bug report needs."""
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
        f"on {device} the {backend} back end differs from the reference {mismatch}. Please report "
        f"this, with your settings and the output of `dnsd info --check` ({'; '.join(facts)})."
    )
