"""Joins the process group of a job that torchrun started."""

import contextlib
import datetime
import itertools
import os
import signal
import socket
from collections.abc import Iterator

import torch
import torch.distributed as dist

from .group import LostRank, Ranks, talking

_RUN_NUMBERS = itertools.count()  # of this process's runs


def under_torchrun() -> bool:
    """Whether torchrun started this process as one of several. Schedulers set WORLD_SIZE too."""
    return "TORCHELASTIC_RUN_ID" in os.environ and int(os.environ.get("WORLD_SIZE", "1")) > 1


def own_device(asked: torch.device) -> torch.device:
    """This rank's device: on GPUs, the one with the rank's number on its machine."""
    if asked.type != "cuda":
        return asked
    ranks, gpus = int(os.environ["LOCAL_WORLD_SIZE"]), torch.cuda.device_count()
    if ranks > gpus:
        raise ValueError(
            f"{ranks} ranks need a GPU each, but there are {gpus}; or use --device cpu"
        )
    return torch.device("cuda", int(os.environ["LOCAL_RANK"]))


@contextlib.contextmanager
def joining(device: torch.device, seconds: float) -> Iterator[Ranks]:
    """Yields the job's ranks, of which none waits longer than `seconds` for another."""

    def stop(*details: object) -> None:
        raise LostRank(f"rank {rank} was stopped by torchrun, as when another rank has died")

    rank, count = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    timeout = datetime.timedelta(seconds=seconds)
    backend = "gloo"
    if device.type == "cuda":
        torch.cuda.set_device(device)
        os.environ.setdefault("TORCH_NCCL_BLOCKING_WAIT", "1")  # so that a timeout raises
        backend = "cpu:gloo,cuda:nccl"  # on ROCm, nccl is RCCL
    # torchrun's store outlives a run, and still holds the addresses of the last one's group.
    store = dist.PrefixStore(f"dnsd/{next(_RUN_NUMBERS)}", _store(rank, count, timeout))
    dist.init_process_group(backend, timeout=timeout, world_size=count, rank=rank, store=store)
    del store  # or an error's traceback would keep it, and its port, from the next run
    before = signal.signal(signal.SIGTERM, stop)
    try:
        yield Ranks()
        with talking():
            dist.all_reduce(torch.zeros(1))  # none leaves while another still needs it
    except BaseException:
        if device.type == "cuda" and dist.group.WORLD is not None:
            dist.group.WORLD.abort()  # or NCCL would wait for ranks that may never come
        raise
    finally:
        signal.signal(signal.SIGTERM, before)
        dist.destroy_process_group()  # the caller may well start another run


def _store(rank: int, count: int, timeout: datetime.timedelta) -> "dist.Store":
    """The store in which the ranks meet. If rank 0 hosts it for a job on 127.0.0.1, it listens on
    that address alone, where torch's own would listen on every interface."""
    host, port = os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"])
    if host != "127.0.0.1" or os.environ.get("TORCHELASTIC_USE_AGENT_STORE") == "True":
        store, _, _ = next(dist.rendezvous("env://", rank, count, timeout=timeout))
        store.set_timeout(timeout)
        return store
    listener = socket.create_server((host, port)).detach() if rank == 0 else None
    return dist.TCPStore(host, port, count, rank == 0, timeout, master_listen_fd=listener)
