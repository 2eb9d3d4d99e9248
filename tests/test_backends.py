"""The choice of back end is always visible, and never silently another."""

import shutil

import pytest
import torch

import dnsd
from dnsd._backends import choice, cpp, hip, probe, triton

from .layers import inputs, make
from .support import ROOT, device_for, python


def test_choices_nest_and_are_recorded(monkeypatch):
    device_for("cpp")
    layer, arguments = make("dnsd"), inputs()
    monkeypatch.setenv("DNSD_BACKEND", "reference")
    with dnsd.use_backend() as outer:
        layer(*arguments)
        assert outer == {"reference"}
        with dnsd.use_backend("auto") as inner:
            layer(*arguments)
    assert (inner, outer) == ({"cpp"}, {"cpp", "reference"})
    monkeypatch.setenv("DNSD_BACKEND", "ccp")
    with pytest.raises(ValueError, match=r"DNSD_BACKEND must be .*Did you mean 'cpp'"):
        layer(*arguments)


def test_backward_uses_the_forward_pass_back_end(monkeypatch):
    device_for("cpp")
    with dnsd.use_backend("cpp"):
        out = make("dnsd")(*inputs())
    calls, real = [], cpp.Cpp._run_dnsd_layer
    monkeypatch.setattr(cpp.Cpp, "_run_dnsd_layer", lambda *given: calls.append(1) or real(*given))
    with dnsd.use_backend("reference"):
        out.sum().backward()
    assert calls == [1]


def test_a_back_end_that_cannot_run_says_why(monkeypatch):
    monkeypatch.delenv("TRITON_INTERPRET", raising=False)
    monkeypatch.setattr(cpp, "missing", lambda: "it was not built")
    for name in ("cpp", "triton", "hip"):
        why = "it was not built" if name == "cpp" else "it runs on GPUs, not on cpu"
        with dnsd.use_backend(name), pytest.raises(RuntimeError, match=f"{name} back end.*{why}"):
            make("dnsd")(*inputs())


def test_an_extension_from_another_version_is_refused(monkeypatch):
    monkeypatch.setattr(cpp, "_extension", object)
    assert "from another version of dnsd); reinstall" in cpp.missing.__wrapped__()


def test_without_the_extension_auto_warns_once(tmp_path):
    shutil.copytree(ROOT / "dnsd", tmp_path / "dnsd", ignore=shutil.ignore_patterns("*.so"))
    (tmp_path / "CMakeLists.txt").touch()
    code = """
import sys, torch, dnsd
sys.modules["dnsd._cpu"] = None  # an editable install would find it elsewhere
conv = dnsd.DNSDConv(6, num_stalks=3)
with dnsd.use_backend() as ran:
    for _ in range(2):
        conv(torch.ones(2, 6), torch.tensor([[0], [1]])).sum().backward()
print(ran)
"""
    result = python("-W", "always", "-c", code, cwd=tmp_path)
    assert result.stdout == "{'reference'}\n", result.stderr
    assert result.stderr.count("running its reference back end, which is slow") == 1
    assert "hides any installed copy" in result.stderr


@pytest.mark.parametrize("state", ["works", "was not built", "has no code for this card"])
@pytest.mark.parametrize("fault", ["absent", "cannot compile"])
def test_auto_steps_down_on_a_gpu(fault, state, monkeypatch):
    def import_triton():
        if fault == "absent":
            raise ImportError(fault)
        return "3.6.0"

    def launch(kernel, device):
        if kernel is triton.inverse_root or state != "works":
            return RuntimeError(fault if kernel is triton.inverse_root else state)

    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "current_device", lambda: 0)
    monkeypatch.setattr(choice, "_warned", set())
    monkeypatch.setattr(triton, "_version", import_triton)
    monkeypatch.setattr(probe, "launch_smallest", launch)
    for module, name in ((triton, "_missing"), (triton, "_broken"), (hip, "_broken")):
        monkeypatch.setattr(module, name, getattr(module, name).__wrapped__)
    monkeypatch.setattr(hip, "_missing", lambda: state if state == "was not built" else None)
    monkeypatch.setattr(hip.Hip, "describe", lambda self: "built for another")
    chosen, why = ("hip", "") if state == "works" else ("reference", f".*; hip: {state}")
    message = f"running its {chosen} back end.*triton: Triton cannot .*{fault}{why}"
    with pytest.warns(RuntimeWarning, match=message) as caught:
        assert [choice._resolve("auto", "cuda") for _ in range(2)] == [chosen] * 2
    assert len(caught) == 1
    with pytest.raises(RuntimeError, match=f"the triton back end cannot run: .*{fault}"):
        choice._resolve("triton", "cuda")


def test_import_is_light():
    code = """
import sys, torch
before = set(sys.modules)
import dnsd, dnsd.kernels
print(*{name.split(".")[0] for name in set(sys.modules) - before})
"""
    result = python("-c", code)
    loaded = set(result.stdout.split())
    assert "dnsd" in loaded, result.stderr
    assert not loaded & {"triton", "pandas", "matplotlib", "torch_geometric", "scipy", "sklearn"}
