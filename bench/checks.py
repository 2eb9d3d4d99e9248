"""What is timed is also checked: a fast wrong answer must not become a figure."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

import dnsd

Check = Callable[[Sequence[Tensor]], None]


class Contender(NamedTuple):
    call: Callable[[], Sequence[Tensor]]  # gives its output, then any gradients
    check: Check  # of what the call gave


Contenders = dict[str, Contender]


def both_passes(module: Any, *inputs: Any) -> Callable[[], list[Tensor]]:
    leaves = [x for x in (*inputs, *module.parameters()) if getattr(x, "requires_grad", False)]

    def call() -> list[Tensor]:
        out = module(*inputs)
        return [
            out.detach(),
            *torch.autograd.grad(out, leaves, out.detach(), materialize_grads=True),
        ]

    return call


def assert_close(found: Sequence[Tensor], expected: Sequence[Tensor], bound: float = 1e-3) -> None:
    assert [part.shape for part in found] == [part.shape for part in expected]
    ours, true = (torch.cat([part.double().flatten() for part in x]) for x in (found, expected))
    error, size = float((ours - true).norm()), float(true.norm())
    assert size > 0 and error <= bound * size, f"an error of {error:.3g} in {size:.3g}"


def finite(found: Sequence[Tensor]) -> None:
    """Enough for torch's and PyG's own code."""
    assert found and all(part.isfinite().all() for part in found) and found[0].any()


def on_the_reference(module: Any, *inputs: Any) -> Tensor:
    with torch.no_grad(), dnsd.use_backend("reference"):
        return module(*inputs)


def agreeing(output: Callable[[], Tensor]) -> Check:
    """The output is that one, and the gradients are the first that this check saw."""
    expected, first = functools.cache(output), []

    def check(found: Sequence[Tensor]) -> None:
        finite(found)
        assert_close(found[:1], [expected()])
        if not first:
            first.extend(found[1:])
        if first:  # a forward pass alone has none
            assert_close(found[1:], first, 1e-2)

    return check


def training_step(model: Any, x: Tensor, edges: Callable[[], Any]) -> Contender:
    """The weights move with each call, so the model is checked as the last one left it."""
    optimizer = torch.optim.Adam(model.parameters(), fused=True)  # as in `dnsd train`
    y = torch.randint(2, (x.shape[0],))

    def call() -> list[Tensor]:
        optimizer.zero_grad()
        F.cross_entropy(model(x, edges()), y).backward()
        norm = torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        return [norm]

    @torch.no_grad()
    def check(found: Any) -> None:
        finite(found)
        ours = getattr(model, "model", model)  # a baseline wraps it
        assert_close([model(x, edges())], [on_the_reference(ours, x, edges())])

    return Contender(call, check)
