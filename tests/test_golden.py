"""Worked cases: float64 outputs and gradients that agree with both published implementations."""

import pytest
import torch

import dnsd

from .support import HAS_GPU, HIP, ROOT, assert_same, case, device_for

CASES = [
    worked
    for name in ("paper_models", "nsd_layers")
    for worked in torch.load(ROOT / "tests" / "golden" / f"{name}.pt", weights_only=True)
]


def family(config):
    keys = ("name", "cls", "ortho_method", "orth_strategy", "use_attention", "use_edge_weights")
    return tuple(config.get(key) for key in (*keys, "use_diff_mlp"))


def cases():
    """The interpreter is slow. CI runs the last case of each family in it, which is on the directed
    graph, and a share of DNSD's flags."""
    last = {family(worked["config"]): position for position, worked in enumerate(CASES)}
    for position, worked in enumerate(CASES):
        config = worked["config"]
        name = f"{position}-{config.get('name') or config['cls']}"
        for backend in ("reference", "auto", "cpp", *HIP):
            yield case(backend, worked, name=f"{backend}-{name}")
        in_ci = position in last.values() or (position < 44 and position % 21 == 0)
        tier = None if HAS_GPU or position == 0 else "slow" if in_ci else "full"
        yield case("triton", worked, tier=tier, name=f"triton-{name}")


def test_no_case_is_missing():
    assert len(CASES) == 139


@pytest.mark.parametrize(("backend", "worked"), list(cases()))
def test_golden(backend, worked):
    device, config = device_for(backend), dict(worked["config"])
    build = getattr(dnsd, config.pop("cls")) if "cls" in config else dnsd.create_model
    module = build(**config).double().eval()
    module.load_state_dict(worked["weights"], strict=True)
    module.to(device)
    inputs = {name: x.clone().to(device).requires_grad_() for name, x in worked["inputs"].items()}

    with dnsd.use_backend(backend) as ran:
        out = module(**inputs, edge_index=worked["edge_index"].to(device))
    (out * worked["cotangent"].to(device)).sum().backward()

    assert len(ran) == 1 and backend in (*ran, "auto")
    leaves = inputs | dict(module.named_parameters())
    assert leaves.keys() == worked["grads"].keys()
    assert_same(
        [out.detach(), *(leaves[name].grad for name in worked["grads"])],
        [worked["output"], *worked["grads"].values()],
        floor=config.get("name") == "nsd_ortho",  # Aᵀ A = I, so its builders' gradients cancel
    )
