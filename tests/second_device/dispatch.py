"""Runs torch's ops on the second device, by the CPU's kernels on aliases of its tensors."""

import functools

import torch
from torch import Tensor

from . import memory, runtime
from .rules import Rules

_LIBRARIES = []  # registrations last as long as these


def register():
    """Gives the device a kernel for each op that the CPU has its own for, and a fallback."""
    aten, others = torch.library.Library("aten", "IMPL"), torch.library.Library("_", "IMPL")
    _LIBRARIES.extend([aten, others])
    for name in torch._C._dispatch_get_registrations_for_dispatch_key("CPU"):
        if name.startswith("aten::"):
            aten.impl(name, functools.partial(_run_by_name, name), "PrivateUse1")
    aten.impl("_copy_from", _copy_from, "PrivateUse1")
    others.fallback(lambda op, *given, **named: _run(_rules_of(op), given, named), "PrivateUse1")
    torch.UntypedStorage.clone = memory.clone_storage


_rules_of = functools.cache(Rules)


@functools.cache
def _rules_by_name(name):
    packet, _, overload = name.removeprefix("aten::").partition(".")
    return Rules(getattr(getattr(torch.ops.aten, packet), overload or "default"))


def _run_by_name(name, /, *given, **named):
    return _run(_rules_by_name(name), given, named)


def launch(work, written=()):
    """Does work on the host's aliases as one kernel, which a capture records."""
    if runtime.recording is None:
        return work()
    return runtime.recording.run_and_record(work, written)


def _copy_from(source, target, non_blocking=False):
    if source.is_cpu != target.is_cpu and source.numel():
        runtime.note_wait(f"a copy from {source.device.type} to {target.device.type}")
    into, values = (each if each.is_cpu else memory.as_on_host(each) for each in (target, source))
    launch(lambda: into.copy_(values), [into])
    return target


def _run(rules, given, named):
    if rules.touches_no_values:
        return memory.by_the_cpu_kernel(rules.op, *given, **named)
    rules.check_devices(given, named)
    if rules.waits(given, named):
        runtime.note_wait(str(rules.op))

    aliases = {}  # by the id of each tensor on the card

    def on_host(value):
        if not isinstance(value, Tensor):
            return memory.CPU if isinstance(value, torch.device) else value
        if value.is_cpu:
            return value.clone()  # a kernel is handed its value, which a replay keeps
        return aliases.setdefault(id(value), memory.as_on_host(value))

    host_given = memory.map_leaves(on_host, given)
    host_named = {name: memory.map_leaves(on_host, value) for name, value in named.items()}
    if rules.sums_in_any_order(host_given, host_named):
        runtime.unordered_sums.append(str(rules.op))
    work = functools.partial(rules.function_for(given), *host_given, **host_named)
    if rules.draws:
        work = runtime.drawing_on_the_card()(work)

    written = {id(aliases[id(tensor)]): tensor for tensor in rules.written(given, named)}
    results = launch(work, [aliases[id(tensor)] for tensor in written.values()])
    for tensor in written.values():
        memory.follow(tensor, aliases[id(tensor)])

    def on_card(result):
        if id(result) in written:
            return written[id(result)]
        return memory.as_on_card(result) if isinstance(result, Tensor) else result

    return memory.map_leaves(on_card, results)
