"""Tensors of the second device. Their memory is the host's, so a CPU tensor can alias each."""

import torch
from torch import Tensor

KIND = "card"
CPU = torch.device("cpu")
_ON_THE_CPU = torch._C.DispatchKeySet(torch._C.DispatchKey.CPU)


def map_leaves(function, value):
    """For an op's arguments and results. torch's `tree_map` would take most of an op's time."""
    if type(value) in (list, tuple):
        return type(value)([map_leaves(function, each) for each in value])
    return function(value)


def tensors_in(value):
    if isinstance(value, (list, tuple)):
        return [tensor for each in value for tensor in tensors_in(each)]
    return [value] if isinstance(value, Tensor) else []


def by_the_cpu_kernel(op, *given, **named):
    """Runs an op that touches no values, such as a view, on the card's tensors as they are."""
    return op.redispatch(_ON_THE_CPU, *given, **named)


def as_on_host(tensor):
    """A CPU tensor with the memory of one on the card."""
    host = torch.empty(0, dtype=tensor.dtype, device=CPU)
    return host.set_(tensor.untyped_storage().of_the_host, *_layout(tensor))


def as_on_card(host):
    """A tensor on the card with the memory of one on the CPU."""
    return _point_at(torch._C._acc.create_empty_tensor((0,), host.dtype), host)


def follow(tensor, host):
    """Resizes a tensor on the card, if an op has resized its alias."""
    if _layout(tensor) != _layout(host) or tensor.data_ptr() != host.data_ptr():
        _point_at(tensor, host)


def clone_storage(storage, clone=torch.UntypedStorage.clone):
    """For `deepcopy`. torch's own needs an allocator, which a back end in Python lacks."""
    is_ours = storage.device.type == KIND
    return _storage_on_card(clone(storage.of_the_host)) if is_ours else clone(storage)


def _layout(tensor):
    return tensor.storage_offset(), tensor.shape, tensor.stride()


def _storage_on_card(memory):
    place = memory.data_ptr(), torch.device(KIND, 0), memory.nbytes()
    storage = torch._C._construct_storage_from_data_pointer(*place)
    storage.of_the_host = memory  # which so lives as long
    return storage


def _point_at(tensor, host):
    set_memory = torch.ops.aten.set_.source_Storage_storage_offset
    by_the_cpu_kernel(set_memory, tensor, _storage_on_card(host.untyped_storage()), *_layout(host))
    return tensor
