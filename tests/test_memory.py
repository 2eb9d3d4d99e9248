"""Memory does not grow with the edges, beyond the Graph."""

import sys

import pytest
import torch

import dnsd
from bench import memory, workloads

from .support import case, device_for, saved_numbers


@pytest.mark.parametrize("family", workloads.FAMILIES)
def test_nothing_is_saved_per_edge(family):
    device_for("cpp")
    model, x = workloads.family_model(family, 1), torch.randn(20, 7)

    few, many = torch.randint(20, (2, 50)), torch.randint(20, (2, 500))
    assert saved_numbers(model, x, few) == saved_numbers(model, x, many)
    with dnsd.use_backend("reference"):
        assert saved_numbers(model, x, few) < saved_numbers(model, x, many)


@pytest.mark.parametrize("dropout", [0, 0.5])
@pytest.mark.parametrize("variant", ["diagonal", "general", "orthogonal"])
def test_an_nsd_layer_saves_little_more_than_a_dnsd_layer(variant, dropout):
    device_for("cpp")
    x, graph = torch.randn(500, 4, 16), dnsd.Graph(torch.randint(500, (2, 10)), 500)
    nsd = dnsd.NSDVariant(variant).layer_class(4, 16, 16, dropout=dropout)
    theirs = saved_numbers(dnsd.DNSDConv(64, num_stalks=4), x.flatten(1), graph)
    assert x.numel() < saved_numbers(nsd, x.flatten(1), x, graph) <= 1.3 * theirs


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize(
    "workload", [case("8-layer step", tier="full"), case("8-layer full-map step", tier="slow")]
)
def test_a_penn94_sized_step(workload):
    device_for("cpp")
    assert 100 < memory.peak_mib(workload, "penn94", "dnsd") <= 0.6 * 1024


@pytest.mark.full
@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize(
    "name",
    [
        "DiscreteGeneralSheafDiffusionPolynomial",
        "BUNNModel",
        "CSNN",
        "directed family",
        "Bayesian general family",
    ],
)
def test_the_zoos_largest_penn94_sized_steps(name, monkeypatch):
    device_for("cpp")
    monkeypatch.setenv("MALLOC_MMAP_THRESHOLD_", "1000000")  # glibc's holes vary from run to run
    assert 100 < memory.peak_mib(f"{name} step", "penn94", "dnsd") <= 600
