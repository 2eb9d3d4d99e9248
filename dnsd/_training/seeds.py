"""Seeds, and the generators that they set."""

import contextlib
import random
from collections.abc import Iterator

import numpy as np
import torch

from .. import _gpus
from .._checks import check_count

MOST_SEED = 2**64 - 1  # torch's generator takes no larger one
MOST_SEEDS = 10_000  # in one run


def check_seed(name: str, seed: int) -> None:
    check_count(name, seed, least=0)
    if seed > MOST_SEED:
        raise ValueError(f"{name} must be below 2**64, not {seed}")


def set_seed(seed: int = 42) -> None:
    """Seeds Python, NumPy and torch. Call it before building a model to fix its start values."""
    check_seed("seed", seed)
    random.seed(int(seed))
    np.random.seed(seed % 2**32)
    torch.manual_seed(seed)


@contextlib.contextmanager
def restoring_generators(device: torch.device) -> Iterator[None]:
    """Leaves the caller's generators as they were, whatever is seeded or drawn in this context."""
    uses_gpus = _gpus.is_gpu(device) or _gpus.runtime().is_initialized()
    gpus = range(_gpus.runtime().device_count() if uses_gpus else 0)
    of_python, of_numpy = random.getstate(), np.random.get_state()
    try:
        with torch.random.fork_rng(gpus, device_type=_gpus.KIND):
            yield
    finally:
        random.setstate(of_python)
        np.random.set_state(of_numpy)
