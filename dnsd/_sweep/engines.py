"""Starts the engine that a user asks for."""

from .._backends import choice
from .._training.devices import choose_device
from .driver import Engine
from .job import Resources
from .local import LocalEngine


def start_engine(
    resources: Resources, workers: int | None, ray: str | None, gpus_per_run: float
) -> Engine:
    """Worker processes on this machine, or the Ray cluster at the address `ray`."""
    if ray is not None:
        from .cluster import RayEngine

        return RayEngine(ray, resources, workers, gpus_per_run)
    if gpus_per_run:
        raise ValueError("--gpus-per-run needs --ray; here, --workers share the GPUs evenly")
    with choice.use_backend(resources.backend):  # what cannot run would fail every run
        choice.resolve_for(str(choose_device(resources.device)))
    return LocalEngine(resources, workers)
