"""Worked cases: float64 outputs and gradients that agree with both published implementations."""

import pytest
import torch

import dnsd

from .support import HAS_GPU, HIP, ROOT, assert_same, case, device_for

CASES = [
    worked
    for name in ("paper_models", "nsd_layers", "zoo_models", "family_models", "typed_models")
    for worked in torch.load(ROOT / "tests" / "golden" / f"{name}.pt", weights_only=True)
]


def cases():
    """The interpreter is slow, so CI runs a few in it: DNSD, an NSD layer, and some of the zoo's
    models. tests/test_kernels.py has each family."""
    for position, worked in enumerate(CASES):
        config = worked["config"]
        name = f"{position}-{config.get('name') or config['cls']}"
        for backend in ("reference", "auto", "cpp", *HIP):
            is_streamed = backend == "hip" and not HAS_GPU and position >= 139 + 78
            tier = "full" if is_streamed and position % 4 else None
            yield case(backend, worked, tier=tier, name=f"{backend}-{name}")
        in_ci = position in (21, 42, 83, 209, 256, 262)
        tier = None if HAS_GPU or position == 0 else "slow" if in_ci else "full"
        yield case("triton", worked, tier=tier, name=f"triton-{name}")


def test_no_case_is_missing():
    assert len(CASES) == 139 + 78 + 57 + 27


@pytest.mark.filterwarnings("ignore:.* ignores ")
@pytest.mark.parametrize(("backend", "worked"), list(cases()))
def test_golden(backend, worked):
    device, config = device_for(backend), dict(worked["config"])
    name = config.pop("cls", "create_model")
    build = getattr(dnsd.zoo if name in dnsd.zoo.__all__ else dnsd, name)
    module = build(**config).double().eval()
    module.load_state_dict(worked["weights"], strict=True)
    module.to(device)
    inputs = {name: x.clone().to(device).requires_grad_() for name, x in worked["inputs"].items()}

    with dnsd.use_backend(backend) as ran:
        edge_index = worked["edge_index"].to(device)
        if "keywords" in worked:
            keywords = worked["keywords"].items()
            keywords = {k: v.to(device) if torch.is_tensor(v) else v for k, v in keywords}
            out = module(inputs["x"], edge_index, **keywords)
        else:
            out = module(**inputs, edge_index=edge_index)
        if "reads" in worked:
            kl = module.kl_loss().reshape(1)
            out = kl if worked["reads"] == "kl" else torch.cat([out.flatten(), kl])
    leaves = inputs | dict(module.named_parameters(remove_duplicate=False))
    leaves = {name: leaf for name, leaf in leaves.items() if leaf.requires_grad}
    # The families' cases give a frozen alpha the gradient 0.
    expected = {
        name: grad for name, grad in worked["grads"].items() if name in leaves or grad.any()
    }
    assert leaves.keys() == expected.keys()
    wanted = [leaves[name] for name in expected]
    grads = torch.autograd.grad(out, wanted, worked["cotangent"].to(device), materialize_grads=True)

    assert len(ran) == (config.get("max_t") != 0) and (not ran or backend in (*ran, "auto"))
    adaptive = config.get("int_method") == "dopri5"  # the case is the near-exact solution
    # That case has the published code's rounding in a null direction.
    is_singular = name == "DirectedNSDModel" and config.get("variant") == "general_attention"
    assert_same([out.detach()], [worked["output"]], 1e-6 if adaptive or is_singular else None)
    # Terms cancel where Aᵀ A = I, and where a sparse learner makes orthogonal A and B equal.
    has_equal_maps = config.get("sparse_learner") and config.get("variant") == "orthogonal"
    floor = bool(config.get("name") == "nsd_ortho" or "Bundle" in name or has_equal_maps)
    tolerance = 1e-3 if adaptive else 1e-5 if is_singular else None
    assert_same(grads, list(expected.values()), tolerance, floor)
