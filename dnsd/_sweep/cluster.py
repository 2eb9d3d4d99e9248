"""Runs jobs as Ray tasks. Only the driver touches the results, so no file system is shared."""

import contextlib
import logging
import os
import pickle
import socket
import types
import warnings
from collections.abc import Iterator
from typing import TYPE_CHECKING

from .. import __version__
from .._backends import choice
from .._training.source import Source
from .job import Job, Outcome, Patience, Resources, execute, failure

if TYPE_CHECKING:
    from ray import ObjectRef

RETRIES = 3  # of a run whose worker is lost
MOST_WAITING = 1000  # tasks; an autoscaler adds nodes for those that wait
# Usage reporting off, and the loopback address only.
PRIVATE = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}


def import_ray() -> types.ModuleType:
    """Ray, which is an optional dependency."""
    try:
        import ray
    except ImportError as error:
        raise RuntimeError('--ray needs Ray: pip install ".[ray]" in the source of dnsd') from error
    return ray


@contextlib.contextmanager
def kept_off_the_network() -> Iterator[None]:
    """Even with usage reporting off, a head node asks the cloud providers' metadata addresses
    where it is, and Ray has no option against that. So the processes that start in here get an HTTP
    proxy that refuses them: a port on the loopback address that nothing listens on."""
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        proxy = f"http://127.0.0.1:{closed.getsockname()[1]}"
        own = {"http_proxy": proxy, "https_proxy": proxy, "no_proxy": "127.0.0.1,localhost"}
        before = {name: os.environ.get(name) for name in own}
        os.environ.update(own)
        try:
            yield
        finally:
            for name, value in before.items():
                del os.environ[name]
                os.environ.update({} if value is None else {name: value})


class RayEngine:
    """An `Engine` on a Ray cluster. `gpus` is what each run gets, and may be a fraction."""

    def __init__(
        self, address: str, resources: Resources, workers: int | None, gpus: float
    ) -> None:
        if not gpus >= 0 or (gpus > 1 and gpus != round(min(gpus, 1e6))):
            raise ValueError(f"--gpus-per-run must be from 0 to 1, or whole, not {gpus}")
        device = "cuda" if gpus else "cpu"
        if resources.device not in (None, device):
            raise ValueError("with --ray, --gpus-per-run chooses the device")
        os.environ.update(PRIVATE if address == "local" else {"RAY_USAGE_STATS_ENABLED": "0"})
        self._ray = import_ray()
        self._resources = resources._replace(device=device)
        self._held = contextlib.ExitStack()
        self._connect(address)
        room = self._room({"CPU": resources.threads, "GPU": gpus})
        if not room:
            problem = f"no node of the Ray cluster has {resources.threads} CPUs and {gpus:g} GPUs"
            if address == "local":
                self.close()
                raise ValueError(problem)
            warnings.warn(f"{problem}; waiting for one to join", stacklevel=1)
        self.slots = workers or room or 1
        self._most_submitted = workers or MOST_WAITING
        needs = {"num_cpus": resources.threads, "num_gpus": gpus, "max_retries": RETRIES}
        self._task = self._ray.remote(**needs)(_execute)
        self._shipped: dict[str, ObjectRef] = {}  # graphs, by digest

    def _room(self, wanted: dict[str, float]) -> int:
        """How many runs that each want those resources fit on the cluster's living nodes."""
        offers = [node["Resources"] for node in self._ray.nodes() if node["Alive"]]
        return sum(
            int(min(offer.get(name, 0) / amount for name, amount in wanted.items() if amount))
            for offer in offers
        )

    def _connect(self, address: str) -> None:
        options = {"logging_level": logging.ERROR, "log_to_driver": False}
        if address == "local":
            self._held.enter_context(kept_off_the_network())
            self._ray.init("local", include_dashboard=False, **options)
            return
        try:
            self._ray.init(address, **options)
        except (OSError, ValueError, RuntimeError) as error:
            raise ConnectionError(f"no Ray cluster answers at {address} ({error})") from error

    def run(
        self, jobs: Iterator[Job], sources: dict[str, Source], patience: Patience | None = None
    ) -> Iterator[tuple[Job, Outcome]]:
        busy: dict[ObjectRef, Job] = {}
        most_submitted = self._most_submitted if patience is None else self.slots
        while True:
            while len(busy) < most_submitted and (job := next(jobs, None)) is not None:
                if job.data not in self._shipped:  # as bytes: Ray would make its arrays read-only
                    self._shipped[job.data] = self._ray.put(pickle.dumps(sources[job.data]))
                arguments = (__version__, job, self._shipped[job.data], self._resources)
                busy[self._task.remote(*arguments)] = job
            if not busy:
                return
            ended, _ = self._ray.wait(list(busy), timeout=patience and patience())
            if not ended:
                for task in busy:
                    self._ray.cancel(task, force=True)
                return
            yield busy.pop(ended[0]), self._outcome(ended[0])

    def _outcome(self, task: "ObjectRef") -> Outcome:
        errors = self._ray.exceptions
        try:
            return dict(self._ray.get(task))
        except (errors.WorkerCrashedError, errors.NodeDiedError, errors.OutOfMemoryError) as error:
            return failure(f"its worker was lost {RETRIES + 1} times ({type(error).__name__})")
        except errors.RayError as error:  # no fault of the run's, so it is not recorded
            cause = str(error).strip().splitlines()[-1]
            raise RuntimeError(f"a Ray worker cannot run dnsd {__version__}: {cause}") from error

    def warm_up(self) -> None:
        """Ray starts its workers by itself."""

    def close(self) -> None:
        with self._held:
            self._ray.shutdown()


def _execute(version: str, job: Job, source: bytes, resources: Resources) -> Outcome:
    """`execute` on a node, once that is known to have this version and the back end."""
    if version != __version__:
        raise RuntimeError(f"it has dnsd {__version__}")
    with choice.use_backend(resources.backend):
        choice.resolve_for(str(resources.device))
    return execute(job, pickle.loads(source), resources)
