"""What was written against a release still works: its signatures, flags, ops and keys stand."""

import argparse
import inspect
import json
import pkgutil

import pytest
import torch

import dnsd
from dnsd._cli.main import COMMANDS

from .support import ROOT


@pytest.fixture(params=["release1", "release2"])
def released(request):
    return json.loads((ROOT / "tests" / "stored" / request.param / "interface.json").read_text())


def test_schemas(released):
    for name, schema in released["schemas"].items():
        assert str(getattr(torch.ops.dnsd, name).default._schema) == schema


def test_signatures_only_gain_defaults(released):
    for path, parameters in released["signatures"].items():
        now = list(inspect.signature(pkgutil.resolve_name(path)).parameters.values())
        for position, text in enumerate(parameters):
            kind, spelled = text.split(" ", 1)
            name, has_default, _ = spelled.lstrip("*").partition("=")
            found = next((p for p in now if (p.name, p.kind.name) == (name, kind)), None)
            if found is None and kind == "KEYWORD_ONLY":
                assert now[-1].kind.name == "VAR_KEYWORD", (path, name)
                continue
            assert found is not None, (path, name)
            assert not kind.startswith("POSITIONAL") or now[position] is found, (path, name)
            assert not has_default or str(found.replace(annotation=found.empty)) == spelled, path
        required = {p.name for p in now if p.default is p.empty and "VAR" not in p.kind.name}
        assert required <= {text.split(" ")[1] for text in parameters}, path


def test_flags(released):
    for command, flags in released["flags"].items():
        COMMANDS[command].add_arguments(parser := argparse.ArgumentParser())
        assert set(flags) <= set(parser._option_string_actions)


@pytest.mark.filterwarnings("ignore:.* ignores layers")
@pytest.mark.parametrize("released", ["release2"], indirect=True)
def test_checkpoint_keys(released):
    for name, keys in released["keys"].items():
        assert list(dnsd.create_model(name, 4, 4, 3, 1, 2).state_dict()) == keys
