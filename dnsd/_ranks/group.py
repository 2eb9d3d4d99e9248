"""What the processes of one run do together."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor, nn

T = TypeVar("T")


class LostRank(RuntimeError):
    """Another rank died, or did not answer in time."""


@contextlib.contextmanager
def talking() -> Iterator[None]:
    """Turns the failure of an exchange between ranks into a `LostRank`."""
    try:
        yield
    except torch.OutOfMemoryError:
        raise
    except RuntimeError as error:
        raise LostRank(
            f"rank {dist.get_rank()} lost another rank, which died or did not answer in time "
            f"({str(error).splitlines()[0]})"
        ) from error


class Processes:
    """The processes of one run. This class serves for a single one, and `Ranks` for several, every
    one of which must make each of these calls, in the same order."""

    rank = 0
    count = 1

    def total(self, tensor: Tensor) -> Tensor:
        """The sum of all ranks' tensors."""
        return tensor

    def joined(self, tensor: Tensor) -> Tensor:
        """All ranks' rows, one rank after the other."""
        return tensor

    def from_first(self, work: Callable[[], T]) -> T:
        """Rank 0 does the work, and all get its result or its error."""
        return work()

    def sum_gradients(self, model: nn.Module) -> None:
        """Replaces each parameter's gradient by its sum over the ranks."""


class Ranks(Processes):
    """The ranks of a process group, or of the default one."""

    def __init__(self, group: "dist.ProcessGroup | None" = None) -> None:
        if not (dist.is_available() and dist.is_initialized()):
            raise RuntimeError("call torch.distributed.init_process_group first")
        self.group = group
        self.rank = dist.get_rank(group)
        self.count = dist.get_world_size(group)

    def total(self, tensor: Tensor) -> Tensor:
        summed = tensor.detach().clone()
        with talking():
            dist.all_reduce(summed, group=self.group)
        return summed

    def each(self, value: T) -> list[T]:
        """Every rank's value, in the order of the ranks."""
        values: list[Any] = [None] * self.count
        with talking():
            dist.all_gather_object(values, value, group=self.group)
        return values

    def joined(self, tensor: Tensor) -> Tensor:
        return torch.cat(self.each(tensor.detach().cpu()))

    def from_first(self, work: Callable[[], T]) -> T:
        result: Any = None
        own_error = None
        if self.rank == 0:
            try:
                result = work()
            except (ValueError, OSError) as error:
                own_error = error
        result, message = self.each((result, None if own_error is None else str(own_error)))[0]
        if message is not None:
            raise own_error or RuntimeError(f"rank 0 failed: {message}")
        return result

    def swap(self, rows: Tensor, sent: list[int], received: list[int]) -> Tensor:
        """Sends `sent[r]` of the rows to each rank r in turn, and returns those that come."""
        arrived = rows.new_empty(sum(received), *rows.shape[1:])
        with talking():
            dist.all_to_all_single(arrived, rows.contiguous(), received, sent, group=self.group)
        return arrived

    @torch.no_grad()
    def sum_gradients(self, model: nn.Module) -> None:
        trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
        if not trained:
            return
        grads = [p.new_zeros(p.numel()) if p.grad is None else p.grad.flatten() for p in trained]
        has_grad = grads[0].new_tensor([parameter.grad is not None for parameter in trained])
        sizes = [*map(len, grads), len(has_grad)]
        *sums, ranks_with_grad = self.total(torch.cat([*grads, has_grad])).split(sizes)
        # What no rank used keeps its None, or weight decay would start to move it.
        for parameter, summed, count in zip(trained, sums, ranks_with_grad.tolist(), strict=True):
            if parameter.grad is not None:
                parameter.grad.copy_(summed.view(parameter.shape))
            elif count:
                parameter.grad = summed.view(parameter.shape).to(parameter.dtype, copy=True)


ONE_PROCESS = Processes()


def sum_gradients(model: nn.Module, group: "dist.ProcessGroup | None" = None) -> None:
    """After `backward`, replaces each parameter's gradient by its sum over the ranks.

    That is the gradient of the sum of the ranks' losses. Do not also wrap the model in
    `DistributedDataParallel`.
    """
    Ranks(group).sum_gradients(model)
