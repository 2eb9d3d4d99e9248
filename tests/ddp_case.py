"""Two processes under DistributedDataParallel must get the mean of their own gradients."""

import sys

import torch
import torch.distributed as dist

from .layers import LAYERS, inputs, make, step
from .support import assert_same


def run(rank, store):
    dist.init_process_group("gloo", init_method=f"file://{store}", rank=rank, world_size=2)
    torch.manual_seed(0)
    for name in LAYERS:
        layer, batches = make(name), [inputs(), inputs(7, 9)]
        alone = [step(layer, *batch)[2:] for batch in batches]
        wrapped = torch.nn.parallel.DistributedDataParallel(layer)
        for _ in range(2):  # the second step fails if a parameter got no gradient in the first
            wrapped.zero_grad()
            wrapped(*batches[rank]).sin().sum().backward()
        means = [(first + second) / 2 for first, second in zip(*alone, strict=True)]
        assert_same([parameter.grad for parameter in layer.parameters()], means)
    dist.destroy_process_group()


if __name__ == "__main__":
    torch.multiprocessing.spawn(run, (sys.argv[1],), nprocs=2)
