"""All of an op follows from its record, and no tensor without plain memory reaches a kernel."""

from typing import Annotated, NamedTuple

import pytest
import torch
from torch import Tensor
from torch._subclasses import FakeTensorMode

from dnsd._backends.records import Array
from dnsd._ops.operator import Operator

from .layers import inputs, reference_step, step
from .support import assert_same, device_for


class Scaled(NamedTuple):
    x: Annotated[Tensor, Array("n d", wide=False)]
    power: int
    gain: Annotated[Tensor | None, Array("d")]

    def sizes(self):
        return dict(zip("nd", self.x.shape, strict=True))


def forward(backend, call):
    return call.x**call.power * (1 if call.gain is None else call.gain)


def backward(backend, call, grad):
    by_x = grad * call.power * forward(backend, call._replace(power=call.power - 1))
    return {"gain": None if call.gain is None else (grad * call.x**call.power).sum(0), "x": by_x}


@pytest.fixture(scope="module")
def scaled():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("dnsd._ops.operator._LIBRARY", library := torch.library.Library("own", "DEF"))
        yield Operator("scaled", Scaled, forward, backward, {"out": "n d"})
        del library


@pytest.mark.parametrize("with_gain", [False, True])
def test_a_new_op(scaled, with_gain):
    device_for("cpp")
    schema = "own::scaled(Tensor x, int power, Tensor? gain, str backend) -> Tensor"
    assert str(torch.ops.own.scaled.default._schema) == schema
    x, gain = (torch.randn(size, dtype=torch.float64).requires_grad_() for size in ((4, 2), (2,)))
    gain = gain if with_gain else None
    assert torch.autograd.gradcheck(lambda x, gain: scaled(Scaled(x, 3, gain)), [x, gain])
    torch.library.opcheck(torch.ops.own.scaled.default, (x, 3, gain, "cpp"))
    with pytest.raises(ValueError, match=r"gain must have shape \[2\], not \[4\]"):
        scaled(Scaled(x, 3, x[:, 0]))


def test_a_gradient_of_zeros_that_has_no_memory(layer):
    x, edge_index = inputs()
    (grad,) = torch.autograd.grad(layer(x.requires_grad_(), edge_index).sgn().sum(), x)
    assert not grad.any()


def test_a_lazily_negated_input(layer):
    x, edge_index = inputs()
    assert_same(step(layer, torch._neg_view(x), edge_index), reference_step(layer, -x, edge_index))


def test_fake_and_meta_tensors(layer):
    x, edge_index = inputs()
    expected = [part.shape for part in step(layer, x, edge_index)]
    with FakeTensorMode(allow_non_fake_inputs=True):
        assert torch.ops.dnsd.inverse_root(torch.ones(2, 3, 3), "cpp").shape == (2, 3, 3)
    found = step(layer.to("meta"), x.to("meta"), edge_index.to("meta"))
    assert [part.shape for part in found] == expected
