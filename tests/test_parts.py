"""What users do to a layer's parts takes effect."""

import copy

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.utils import parametrizations, prune

import dnsd

from .layers import inputs, step
from .support import assert_same, randomise

pytestmark = pytest.mark.filterwarnings("ignore:.*is hooked, wrapped or replaced")
FLAGS = {"adj": True, "odd": True, "gate": True}
MODELS = {
    "dnsd": lambda: dnsd.create_model("dnsd_diag", 12, 6, 3, 1, 2, **FLAGS, node_mlp=4),
    "mlp": lambda: dnsd.create_model(
        "dnsd_ortho", 12, 6, 3, 1, 2, use_diff_mlp=True, layer_norm_mode="stalk"
    ),
    "baseline": lambda: dnsd.create_model("nsd_full", 12, 6, 3, 1, 2),
    "conv": lambda: dnsd.DNSDConv(12, num_stalks=3),
    "nsd": lambda: dnsd.NSDModel(12, 3, 2, 3, 1, add_lp=True, sparse_learner=True),
    "gated": lambda: dnsd.NSDModel(12, 3, 3, 2, 1, "orthogonal", use_edge_weights=True),
}
PARTS = [
    *(("dnsd", name) for name in ("lin_in", "source_builders.0.lin", "target_builders.0.lin")),
    *(("dnsd", name) for name in ("convs.0.gate_lin", "norms.0", "node_mlps.0.inner", "lin_out")),
    *(("mlp", name) for name in ("convs.0.diff_mlp.0", "convs.0.diff_mlp.2", "norms.0")),
    ("baseline", "builders.0.lin"),
    *(("conv", name) for name in ("source_builder.lin", "conv.gate_lin", "norm")),
    *(("nsd", name) for name in ("encoder", "layers.0.map_generator.0")),
    ("gated", "layers.0.weight_generator"),
]
every_part = pytest.mark.parametrize(("kind", "name"), PARTS)


def make(kind):
    return randomise(MODELS[kind]()).double()


def arguments():
    x, edge_index = inputs()
    return x.double(), edge_index, 3 * torch.rand(40, dtype=torch.float64)


class Doubled(nn.Module):
    """Like the usual adapters, it shows the inner weight as its own."""

    def __init__(self, inner):
        super().__init__()
        self.inner = inner

    weight = property(lambda self: self.inner.weight)
    bias = property(lambda self: self.inner.bias)

    def forward(self, h):
        return 2 * self.inner(h)


def doubled_by(how, model, name):
    part = model.get_submodule(name)
    if how == "wrapper":
        model.set_submodule(name, Doubled(part))
    elif how == "hook":
        part.register_forward_hook(lambda part, given, out: 2 * out)
    elif how == "instance":
        part.forward = lambda h: 2 * type(part).forward(part, h)
    elif how == "subclass":
        base = type(part)
        part.__class__ = type("Own", (base,), {"forward": lambda s, h: 2 * base.forward(s, h)})


@every_part
@pytest.mark.parametrize("how", ["wrapper", "hook", "instance", "subclass"])
def test_a_part_whose_output_is_doubled(kind, name, how):
    """Every part is linear in its parameters, so a plain model with twice those does the same."""
    model, given = make(kind), arguments()
    plain = copy.deepcopy(model)
    own = {
        id(parameter.detach_().mul_(2).requires_grad_())
        for parameter in plain.get_submodule(name).parameters()
    }
    doubled_by(how, model, name)
    factors = [1, 1, *(2 if id(parameter) in own else 1 for parameter in plain.parameters())]
    expected = [k * part for k, part in zip(factors, step(plain, *given), strict=True)]
    assert_same(step(model, *given), expected, 1e-8)
    if "norm" not in name and "gate" not in name:
        layer = {} if kind == "conv" else {"layer": 0}
        maps = (net.restriction_maps(*given[:2], **layer) for net in (model, plain))
        assert_same(*maps)
    model.reset_parameters()


TOOLS = {
    "prune": lambda part: prune.l1_unstructured(part, "weight", 0.5),
    "spectral_norm": nn.utils.spectral_norm,
    "weight_norm": nn.utils.weight_norm,
    "parametrized": parametrizations.weight_norm,
}


@every_part
@pytest.mark.parametrize("tool", TOOLS)
@pytest.mark.filterwarnings("ignore:.*weight_norm", "error:.*is hooked, wrapped or replaced")
def test_a_renewed_weight_stays_fused(kind, name, tool):
    model, plain, given = MODELS[kind](), make(kind).eval(), arguments()
    part = TOOLS[tool](randomise(model).get_submodule(name))
    optimiser = torch.optim.SGD(model.double().parameters(), 0.1)
    for _ in range(3):
        optimiser.zero_grad()
        model(*given).sin().mean().backward()
        assert all(parameter.grad is not None for parameter in part.parameters())
        optimiser.step()
    found = model.eval()(*given)
    part(torch.zeros(1, part.weight.shape[-1], dtype=torch.float64))
    plain.load_state_dict(model.state_dict() | {f"{name}.weight": part.weight}, strict=False)
    assert_same([found], [plain(*given)])


@pytest.mark.parametrize(
    ("kind", "name"),
    [
        *PARTS,
        *(("dnsd", name) for name in ("source_builders.0", "convs.0")),
        *(("mlp", name) for name in ("convs.0.diff_mlp", "convs.0.diff_mlp.1")),
        *(("nsd", name) for name in ("layers.0.map_generator", "dropout_layer")),
    ],
)
def test_every_kind_of_hook_runs(kind, name):
    model, given, every = make(kind), arguments(), nn.modules.module
    part, expected = model.get_submodule(name), step(model, *given)
    for register in (
        part.register_forward_pre_hook,
        part.register_forward_hook,
        part.register_full_backward_pre_hook,
        part.register_full_backward_hook,
        every.register_module_forward_pre_hook,
        every.register_module_forward_hook,
    ):
        seen = []
        with register(lambda module, *rest, seen=seen: seen.append(module)):
            assert_same(step(model, *given), expected, 1e-8)
        assert any(module is part for module in seen), register


def test_a_hook_sees_the_edges_in_the_users_order_and_is_announced():
    conv, (x, edge_index, _), seen = make("conv"), arguments(), []
    conv.target_builder.register_forward_pre_hook(lambda part, given: seen.append(given[0]))
    with pytest.warns(UserWarning, match="builder is hooked.*memory per edge"):
        conv(x, edge_index)
    assert_same(seen, [torch.cat([x[edge_index[1]], x[edge_index[0]]], dim=1)])


@pytest.mark.parametrize(
    "norm",
    [
        nn.Identity(),
        nn.RMSNorm(12),
        nn.BatchNorm1d(12),
        nn.LayerNorm(12, eps=0.1),
        nn.LayerNorm(12, bias=False),
        nn.LayerNorm(12, elementwise_affine=False),
    ],
    ids=repr,
)
@pytest.mark.filterwarnings("error:.*is hooked, wrapped or replaced")
def test_another_norm(norm):
    conv, given = make("conv"), arguments()
    conv.norm = None
    expected = randomise(norm).double()(conv(*given))
    conv.norm = norm
    assert_same([conv(*given)], [expected])


@pytest.mark.parametrize(("kind", "name"), [pair for pair in PARTS if "norm" not in pair[1]])
def test_a_linear_with_or_without_a_bias(kind, name):
    model, given = make(kind), arguments()
    old = model.get_submodule(name)
    model.set_submodule(name, nn.Linear(*old.weight.shape[::-1], old.bias is None).double())
    fused = step(model, *given)
    model.get_submodule(name).register_forward_hook(lambda *unused: None)
    assert_same(fused, step(model, *given), 1e-8)


def test_another_activation_in_the_mlp():
    model, given = make("mlp"), arguments()
    before, net = model(*given), model.convs[0].diff_mlp
    net[1].negative_slope = 0.5
    found = model(*given)
    net[1] = nn.PReLU(init=0.5).double()
    assert_same([found], [model(*given)])
    assert not torch.allclose(found, before)


def test_a_called_gate_with_stalk_dropout_and_autocast():
    conv = randomise(dnsd.DNSDConv(12, num_stalks=3, stalk_dropout=0.5, use_diff_mlp=True))
    given = inputs()

    def seeded():
        torch.manual_seed(1)
        return step(conv, *given)

    expected = seeded()
    for part in conv.modules():
        part.register_forward_hook(lambda *unused: None)
    assert_same(seeded(), expected)
    with torch.autocast("cpu", torch.bfloat16):
        assert_same(seeded()[:2], expected[:2], 0.2)


@pytest.mark.parametrize(("kind", "name"), [("dnsd", "lin_in"), ("nsd", "encoder")])
@pytest.mark.filterwarnings("ignore:Sparse")
def test_the_input_layer_on_sparse_features(kind, name):
    (x, edge_index, _), model = arguments(), make(kind)
    prune.l1_unstructured(model.get_submodule(name), "weight", 0.5).weight_orig.data.mul_(3)
    assert_same([model(x.to_sparse(), edge_index)], [model(x, edge_index)])
    doubled_by("wrapper", model, name)
    with pytest.warns(UserWarning, match="input layer.*dense copy"):
        assert_same([model(x.to_sparse(), edge_index)], [model(x, edge_index)])


@pytest.mark.parametrize(
    ("kind", "name", "said"),
    [
        ("conv", "target_builder", "result of the target builder"),
        ("conv", "conv.gate_lin", "result of the gate"),
        ("conv", "norm", "result of the norm"),
        ("mlp", "convs.0.diff_mlp", "result of the diff_mlp"),
        ("nsd", "layers.0.map_generator", "result of map_generator"),
        ("gated", "layers.0.weight_generator", "result of weight_generator"),
    ],
)
def test_a_part_with_a_result_of_the_wrong_shape_is_named(kind, name, said):
    model = make(kind)
    model.get_submodule(name).register_forward_hook(lambda part, given, out: F.pad(out, (0, 1)))
    with pytest.raises(ValueError, match=said):
        model(*arguments())


@pytest.mark.parametrize("kind", ["conv", "nsd"])
def test_a_wrapped_part_compiles(kind):
    model, given = make(kind), arguments()
    doubled_by("wrapper", model, "source_builder" if kind == "conv" else "layers.0.map_generator")
    torch.compiler.reset()
    compiled = torch.compile(model, fullgraph=True, backend="aot_eager")
    assert_same(step(compiled, *given), step(model, *given))
