"""The structures in which the C++ and the HIP kernels take their work, which are their *problems*.

Each mirrors one of csrc/problem.h or csrc/cpu/*_problems.h, under the same names. A test holds
every field's offset and type to the C++.
"""

import ctypes
import struct
from collections.abc import Iterator
from ctypes import c_bool, c_double, c_int, c_int64, c_void_p
from typing import Any, NamedTuple

NORMS = ("none", "embedding", "stalk")  # in the order of the C++ enum
# These arrays have the type in which the back end stores states, and the others that of the sums.
STATES = frozenset(("x", "raw", "message", "grad_out", "out", "grad_raw", "grad_message"))

Problem = ctypes.Structure


def structure(name: str, *groups: tuple[Any, str]) -> type[Problem]:
    """A C structure, from groups of a type and the names of its fields."""
    fields = [(field, kind) for kind, names in groups for field in names.split()]
    # Without `__slots__`, ctypes would accept a keyword that is no field.
    return type(name, (ctypes.Structure,), {"_fields_": fields, "__slots__": ()})


Rows = structure("Rows", (c_int64, "count"), (c_void_p, "start other edge"))
MapShape = structure(
    "MapShape", (c_int, "family"), (c_int64, "d width"), (c_double, "limit"), (c_bool, "gated")
)
EdgeFeatures = structure(
    "EdgeFeatures", (c_int64, "size"), (c_void_p, "attr linear grad_attr grad_linear")
)

# By the name of their kernel. The CPU and HIP share these.
PROBLEMS = {
    "aggregate": structure(
        "AggregateProblem",
        (c_bool, "backward"),
        (Rows, "by_receiver by_sender"),
        (MapShape, "map"),
        (c_int64, "f"),
        (c_int, "own cross"),
        (c_void_p, "x raw scale edge_weight grad_out out grad_raw grad_edge_weight"),
        (c_bool, "accumulate"),
        (EdgeFeatures, "features"),
    ),
    "inverse_root": structure(
        "InverseRootProblem",
        (c_bool, "backward"),
        (c_int64, "nodes d"),
        (c_void_p, "degree grad_out out"),
    ),
    "update": structure(
        "UpdateProblem",
        (c_bool, "backward"),
        (c_int64, "nodes d f"),
        (c_bool, "odd as_printed"),
        (c_int, "norm"),
        (c_void_p, "x message w1 w2 eps gate_weight gate_bias norm_weight norm_bias keep"),
        (c_void_p, "grad_out out grad_message grad_parameters"),
    ),
    "nsd_nodes": structure(
        "NsdNodesProblem",
        (c_bool, "backward"),
        (c_int, "stage"),
        (c_int64, "nodes d f"),
        (c_double, "dropout"),
        (c_void_p, "x degree root w1 w2 alpha eps seed y cross grad_out"),
        (c_void_p, "out grad_y grad_degree grad_root sums"),
    ),
}
Stages = structure(
    "Stages",
    (c_int64, "types"),
    (c_void_p, "edge_type type_rows"),
    (c_int64, "hidden"),
    (c_void_p, "hidden_weight hidden_bias draw_seed reverse"),
    (c_bool, "skips_tanh"),
    (c_int, "ends"),
    (c_void_p, "root"),
    (c_int, "function"),
    (c_int64, "layers inner"),
    (c_int, "activation"),
    (c_double, "slope"),
    (c_bool, "activates_last"),
    (c_void_p, "network threshold stalk_weight"),
    (c_int64, "parameters"),
    (c_void_p, "grad_parameters grad_root grad_threshold grad_stalk_weight"),
)
CPU_PROBLEMS = {
    "message": structure("MessageProblem", (PROBLEMS["aggregate"], "sum"), (Stages, "stages")),
    "node_maps": structure(
        "NodeMapsProblem",
        (c_bool, "backward"),
        (c_int64, "nodes f"),
        (MapShape, "map"),
        (c_bool, "skips_tanh transposes"),
        (c_void_p, "x raw scale grad_out out grad_raw grad_scale"),
    ),
    "softmax": structure(
        "SoftmaxProblem",
        (c_bool, "backward"),
        (Rows, "by_receiver by_sender"),
        (c_int64, "heads"),
        (c_double, "slope"),
        (c_void_p, "receiver_score sender_score edge_score grad_out out grad_receiver grad_sender"),
    ),
    "distance": structure(
        "DistanceProblem",
        (c_bool, "backward"),
        (Rows, "by_receiver by_sender"),
        (c_int64, "width"),
        (c_void_p, "x weight grad_out out grad_weight"),
    ),
    "bare_root": structure(
        "BareRootProblem",
        (c_bool, "backward"),
        (c_int64, "nodes d"),
        (c_double, "cut floor"),
        (c_void_p, "degree grad_out out"),
    ),
    "polynomial": structure(
        "PolynomialProblem",
        (c_bool, "backward"),
        (Rows, "by_receiver by_sender"),
        (MapShape, "map"),
        (c_int64, "f steps"),
        (c_int, "sign"),
        (c_int64, "degree_size root_size"),
        (c_bool, "learns"),
        (c_void_p, "x raw degree root coefficients recurrence edge_weight crosses grad_out out"),
        (c_void_p, "grad_raw grad_degree grad_root grad_coefficients grad_edge_weight"),
        (EdgeFeatures, "features"),
    ),
    "dnsd_layer": structure(
        "DnsdProblem",
        (c_bool, "backward"),
        (Rows, "by_receiver by_sender"),
        (MapShape, "map"),
        (c_int64, "f"),
        (c_int, "own cross"),
        (c_bool, "odd as_printed"),
        (c_int, "norm"),
        (c_void_p, "x source_weight target_weight source_bias target_bias"),
        (c_void_p, "w1 w2 eps gate_weight gate_bias norm_weight norm_bias"),
        (c_void_p, "edge_weight keep scale message out"),
        (c_void_p, "grad_out grad_parameters grad_edge_weight"),
        (EdgeFeatures, "features"),
        (Stages, "stages"),
    ),
    "nsd_layer": structure(
        "NsdProblem",
        (c_bool, "backward"),
        (Rows, "by_receiver by_sender"),
        (MapShape, "map"),
        (c_int64, "f context"),
        (c_bool, "orthogonal clamps add_lp add_hp adjacency detaches_roots"),
        (c_int64, "alphas"),
        (c_double, "dropout"),
        (c_void_p, "x u weight bias w1 w2 alpha eps edge_weight seed cross degree out"),
        (c_void_p, "grad_out grad_u grad_parameters grad_edge_weight"),
        (EdgeFeatures, "features"),
        (Stages, "stages"),
        (c_void_p, "given grad_given"),
    ),
    "dropout": structure(
        "DropoutProblem",
        (c_int64, "size"),
        (c_double, "chance"),
        (c_int64, "seed"),
        (c_void_p, "x out"),
    ),
}
# A build from another version of dnsd most likely differs in these.
PROBLEM_BYTES = sum(map(ctypes.sizeof, PROBLEMS.values()))
CPU_PROBLEM_BYTES = PROBLEM_BYTES + sum(map(ctypes.sizeof, CPU_PROBLEMS.values()))


class Leaf(NamedTuple):
    """A number or a pointer in a structure."""

    name: str  # as C++ spells it, such as "map.width"
    offset: int
    kind: Any  # its ctypes type


def leaves(problem: type[Problem], prefix: str = "", start: int = 0) -> Iterator[Leaf]:
    """The structure's fields in order, with those of each inner structure in its place."""
    for name, kind, *_ in problem._fields_:
        offset = start + getattr(problem, name).offset
        if issubclass(kind, ctypes.Structure):
            yield from leaves(kind, f"{prefix}{name}.", offset)
        else:
            yield Leaf(prefix + name, offset, kind)


class _Missing:
    """In place of a number that has not been given. Unlike None, it cannot be packed as false."""

    def __bool__(self) -> bool:
        raise TypeError("a flag is missing")


class Packer:
    """Makes a problem's bytes from its fields by name. For a small graph, filling in the ctypes
    structure itself would take as long as the kernel."""

    def __init__(self, problem: type[Problem]) -> None:
        fields = list(leaves(problem))
        layout, end = "", 0
        for field in fields:
            layout += f"{field.offset - end}x{field.kind._type_}"
            end = field.offset + ctypes.sizeof(field.kind)
        self._struct = struct.Struct(f"{layout}{ctypes.sizeof(problem) - end}x")
        self._blank = {field.name: 0 if field.kind is c_void_p else _Missing() for field in fields}

    def pack(self, *groups: dict[str, Any]) -> bytes:
        """From groups of fields. Every number must be given. A pointer that is not is null."""
        values = self._blank.copy()  # which has the structure's order, and keeps it
        for group in groups:
            values.update(group)
        try:
            return self._struct.pack(*values.values())
        except (struct.error, TypeError) as error:
            missing = [name for name, value in values.items() if isinstance(value, _Missing)]
            unknown = sorted(values.keys() - self._blank.keys())
            raise TypeError(f"{error}; missing fields {missing}, unknown ones {unknown}") from error


PACKERS = {name: Packer(problem) for name, problem in (PROBLEMS | CPU_PROBLEMS).items()}
