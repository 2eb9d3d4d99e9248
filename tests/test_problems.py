"""The structures that Python packs are those that the C++ reads, field by field."""

import ctypes
import shutil
import subprocess

import pytest

from dnsd._backends.problems import CPU_PROBLEMS, PACKERS, PROBLEMS, leaves, structure

from .support import ROOT

ALL = PROBLEMS | CPU_PROBLEMS
TRAITS = {
    ctypes.c_bool: "is_same_v<bool, {0}>",
    ctypes.c_double: "is_same_v<double, {0}>",
    ctypes.c_int64: "is_same_v<int64_t, {0}>",
    ctypes.c_int: "is_same_v<int, {0}> || (is_enum_v<{0}> && sizeof({0}) == sizeof(int))",
    ctypes.c_void_p: "is_pointer_v<{0}>",
}


def assertions(problem):
    """C++ that compiles only if the structure of that name is the same there."""
    name = problem.__name__
    yield f"static_assert(sizeof({name}) == {ctypes.sizeof(problem)});"
    for field in leaves(problem):
        yield f"static_assert(offsetof({name}, {field.name}) == {field.offset});"
        yield f"static_assert({TRAITS[field.kind].format(f'decltype({name}().{field.name})')});"


def compiler_errors(*problems):
    if not shutil.which("c++"):
        pytest.skip("needs a C++ compiler")
    lines = [
        f"#include <{header}>" for header in ("cstddef", "type_traits", "cpu/layer_problems.h")
    ]
    lines += ["using namespace dnsd;", "using namespace std;"]
    lines += [line for problem in problems for line in assertions(problem)]
    command = ["c++", "-std=c++17", "-fsyntax-only", "-w", f"-I{ROOT / 'csrc'}", "-xc++", "-"]
    return subprocess.run(command, input="\n".join(lines), capture_output=True, text=True).stderr


def test_each_field_has_its_offset_and_type_in_the_cpp():
    assert compiler_errors(*ALL.values()) == ""


def test_swapped_pointers_would_be_noticed():
    numbers = (ctypes.c_int64, "size"), (ctypes.c_double, "chance"), (ctypes.c_int64, "seed")
    swapped = structure("DropoutProblem", *numbers, (ctypes.c_void_p, "out x"))
    assert "static assertion failed" in compiler_errors(swapped)


@pytest.mark.parametrize("name", ALL)
def test_each_value_is_packed_under_its_name(name):
    fields = list(leaves(ALL[name]))
    values = {
        field.name: number % 2 if field.kind is ctypes.c_bool else number + 2
        for number, field in enumerate(fields)
    }
    packed = PACKERS[name].pack(dict(sorted(values.items())))
    assert len(packed) == ctypes.sizeof(ALL[name])
    found = {f.name: f.kind.from_buffer_copy(packed, f.offset).value for f in fields}
    assert found == values
    with pytest.raises(TypeError, match=r"unknown.*'other'"):
        PACKERS[name].pack(values, {"other": 1})
    for field in (field for field in fields if field.kind is not ctypes.c_void_p):
        with pytest.raises(TypeError, match=rf"missing fields \['{field.name}'\]"):
            PACKERS[name].pack({key: value for key, value in values.items() if key != field.name})
