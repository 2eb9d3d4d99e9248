"""The C++ kernels for the CPU."""

import ctypes
import functools
import importlib
import math
import os
import platform
import types
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from .._tensors import sum_type
from .interface import Rows, Terms, UpdateForm, dense
from .layers import DnsdGrads, DnsdLayer, NsdGrads, NsdLayer
from .maps import FAMILIES, Maps
from .native import Arrays, Fields, Native, edge_dim_of, feature_arrays, graph_fields, map_fields
from .problems import CPU_PROBLEM_BYTES, NORMS, PACKERS
from .stages import ACTIVATIONS, ENDS, FUNCTIONS, Stages

LARGE_OUTPUT = 2**20  # bytes
CACHE_LINE = 64


@functools.cache
def _extension() -> types.ModuleType:
    return importlib.import_module("dnsd._cpu")


@functools.cache
def _parallel_for() -> int:
    """The address of the C function through which torch lends its threads."""
    # Linux and macOS also search the libraries that this one needs. Windows does not.
    library = torch._C.__file__
    if platform.system() == "Windows":
        library = str(Path(library).parent / "lib" / "torch_cpu.dll")
    function = ctypes.CDLL(library).torch_parallel_for
    return ctypes.cast(function, ctypes.c_void_p).value or 0


@functools.cache
def missing() -> str | None:
    """Why the kernels cannot run; None if they can."""
    try:
        if getattr(_extension(), "PROBLEM_BYTES", None) != CPU_PROBLEM_BYTES:
            raise ImportError("it is from another version of dnsd")
        _parallel_for()
    except ModuleNotFoundError:
        if platform.system() == "Windows":
            return (
                "dnsd was installed without its C++ kernels, as is usual on Windows; "
                "install it under WSL to have them"
            )
        root = Path(__file__).resolve().parents[2]
        if (root / "CMakeLists.txt").exists():
            return (
                f"dnsd was imported from the source folder {root}, which has no built extension "
                "and hides any installed copy; run `pip install -e .` there, or start from "
                "another folder"
            )
        return "dnsd was installed without a C++ compiler; install GCC or Clang, then reinstall"
    except (ImportError, OSError) as error:
        return f"the extension does not load ({error}); reinstall dnsd"
    except AttributeError:
        return f"torch {torch.__version__} cannot lend its threads; torch 2.10 or later can"
    return None


@functools.cache
def instruction_set() -> str:
    """The one that the kernels use: the best that the processor has, or `DNSD_CPU_ISA`."""
    usable = _extension().instruction_sets()  # best first
    chosen = os.environ.get("DNSD_CPU_ISA") or usable[0]
    if chosen not in usable:
        raise ValueError(f"DNSD_CPU_ISA is {chosen!r}, but this processor runs {', '.join(usable)}")
    return chosen


def stage_fields(stages: Stages, table: int, parameters: int) -> Fields:
    """The numbers of a problem's `stages`, whose shared weights have that many gradients."""
    return {
        "stages.types": 0 if stages.type_rows is None else len(stages.type_rows),
        "stages.hidden": 0 if stages.hidden_weight is None else table,
        "stages.skips_tanh": not stages.tanh,
        "stages.ends": ENDS.index(stages.ends),
        "stages.function": FUNCTIONS.index(stages.function),
        "stages.layers": stages.layers,
        "stages.inner": stages.inner,
        "stages.activation": ACTIVATIONS.index(stages.activation),
        "stages.slope": stages.slope,
        "stages.activates_last": stages.activates_last,
        "stages.parameters": parameters,
    }


class Extras(NamedTuple):
    """What a layer with stages adds to the problem of its plain layer, or overrides."""

    fields: Fields
    arrays: Arrays


_NO_TYPES = Extras({}, {})
_NO_EXTRAS = Extras(
    stage_fields(Stages(), 0, 0) | {"adjacency": False, "detaches_roots": False, "alphas": 1}, {}
)


class Cpp(Native):
    """The `Backend`, which also runs whole layers and dropout."""

    def why_not(self, device: str) -> str | None:
        return missing() if device == "cpu" else f"it runs on the CPU, not on {device}"

    def describe(self) -> str:
        return f"{instruction_set()}, {torch.get_num_threads()} threads"

    def group(self, keys: Tensor, others: Tensor, size: int) -> Rows:
        edges = keys.shape[0]
        keys, others = keys.contiguous(), dense(others, keys.dtype)
        start, other, edge = (
            keys.new_empty(n, dtype=torch.int32) for n in (size + 1, edges, edges)
        )
        _extension().group(
            keys=keys.data_ptr(),
            others=others.data_ptr(),
            start=start.data_ptr(),
            other=other.data_ptr(),
            edge=edge.data_ptr(),
            is_int64=keys.dtype == torch.int64,
            edges=edges,
            rows=size,
        )
        return Rows(start, other, edge)

    def dnsd_layer(self, call: DnsdLayer, extras: Extras = _NO_TYPES) -> tuple[Tensor, Tensor]:
        """The output; and the message, in an order that only the backward pass reads."""
        shape = (call.incidence.by_receiver.size, *call.x.shape[1:])
        out, message = self.empty(call.x, shape), self.empty(call.x, shape)
        self._run_dnsd_layer(call, {"out": out, "message": message}, extras)
        return out, message

    def dnsd_layer_backward(
        self, call: DnsdLayer, grad: Tensor, message: Tensor, extras: Extras = _NO_TYPES
    ) -> DnsdGrads:
        x = call.x
        grad_x = self.empty(x, x.shape)
        grad_weights, grad_edge_weight = _room_for_weight_grads(call)
        grad_attr, grad_linear = self.room_for_feature_grads(call.features)
        outputs = {
            "message": message,
            "grad_out": dense(grad, x.dtype),
            "out": grad_x,
            "grad_parameters": grad_weights,
            "grad_edge_weight": grad_edge_weight,
            "features.grad_attr": grad_attr,
            "features.grad_linear": grad_linear,
        }
        self._run_dnsd_layer(call, outputs, extras)
        return DnsdGrads(grad_x, grad_weights, grad_edge_weight, grad_attr, grad_linear)

    def _run_dnsd_layer(self, call: DnsdLayer, outputs: Arrays, extras: Extras) -> None:
        _, d, f = call.x.shape
        weights, width = call.weights, call.source_weight.shape[0]
        fields = _dnsd_settings(call.family, d, f, width, call.terms, call.form)
        arrays = {
            "x": call.x,
            "source_weight": call.source_weight,
            "target_weight": call.target_weight,
            "source_bias": call.source_bias,
            "target_bias": call.target_bias,
            "w1": weights.w1,
            "w2": weights.w2,
            "eps": weights.eps,
            "gate_weight": weights.gate_weight,
            "gate_bias": weights.gate_bias,
            "norm_weight": weights.norm_weight,
            "norm_bias": weights.norm_bias,
            "edge_weight": call.edge_weight,
            "keep": call.keep,
            "scale": call.scale,
            **extras.arrays,
            **outputs,
        }
        self._run_layer("dnsd_layer", call, fields | extras.fields, arrays)

    def nsd_layer(
        self, call: NsdLayer, extras: Extras = _NO_EXTRAS
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The output, and the two sums over edges in an order that only `backward` reads."""
        x = call.x
        out, cross = self.empty(x, x.shape), self.empty(x, x.shape)
        degree = self.empty(x, (x.shape[0], call.degree_size()))
        self._run_nsd_layer(call, {"out": out, "cross": cross, "degree": degree}, extras)
        return out, cross, degree

    def nsd_layer_backward(
        self,
        call: NsdLayer,
        grad: Tensor,
        cross: Tensor,
        degree: Tensor,
        extras: Extras = _NO_EXTRAS,
    ) -> NsdGrads:
        x = call.x
        grad_x, grad_u = self.empty(x, x.shape), self.empty(x, call.u.shape)
        grad_weights, grad_edge_weight = _room_for_weight_grads(call)
        grad_attr, grad_linear = self.room_for_feature_grads(call.features)
        outputs = {
            "cross": cross,
            "degree": degree,
            "grad_out": dense(grad, x.dtype),
            "out": grad_x,
            "grad_u": grad_u,
            "grad_parameters": grad_weights,
            "grad_edge_weight": grad_edge_weight,
            "features.grad_attr": grad_attr,
            "features.grad_linear": grad_linear,
        }
        self._run_nsd_layer(call, outputs, extras)
        return NsdGrads(grad_x, grad_u, grad_weights, grad_edge_weight, grad_attr, grad_linear)

    def _run_nsd_layer(self, call: NsdLayer, outputs: Arrays, extras: Extras) -> None:
        fields = {
            **map_fields(call.maps, call.learned_stalks(), call.weight.shape[0]),
            "f": call.x.shape[2],
            "context": call.u.shape[1],
            "orthogonal": FAMILIES[call.maps.family].orthogonal,
            "clamps": call.clamps,
            "add_lp": call.add_lp,
            "add_hp": call.add_hp,
            "dropout": call.dropout,
            **extras.fields,
        }
        arrays = {
            "x": call.x,
            "u": call.u,
            "weight": call.weight,
            "bias": call.bias,
            "w1": call.w1,
            "w2": call.w2,
            "alpha": call.alpha,
            "eps": call.eps,
            "edge_weight": call.edge_weight,
            "seed": call.seed,
            **extras.arrays,
            **outputs,
        }
        self._run_layer("nsd_layer", call, fields, arrays)

    def _run_layer(
        self, kernel: str, call: DnsdLayer | NsdLayer, fields: Fields, arrays: Arrays
    ) -> None:
        """Adds the graph and the edges' features. The arrays have their right types already."""
        if call.features is not None:
            arrays |= feature_arrays(call.features)
        of_call = graph_fields(call.incidence)
        of_call["backward"] = "grad_out" in arrays
        of_call["features.size"] = edge_dim_of(call.features)
        self.run(kernel, call.x, fields | of_call, arrays)

    def run(self, kernel: str, like: Tensor, fields: Fields, arrays: Arrays) -> None:
        """Runs a kernel in the type of `like`, on arrays that have their right types already. It
        adds their addresses to `fields`."""
        for name, array in arrays.items():
            if array is not None:
                arrays[name] = array = array.contiguous()  # which keeps a copy alive
                fields[name] = array.data_ptr()
        self._launch(kernel, PACKERS[kernel].pack(fields), like, 0)

    def dropout(self, x: Tensor, chance: float, seed: int) -> Tensor:
        """Drops entries of a float32 or float64 x. The mask follows from the seed and size."""
        out = self.empty(x, x.shape)
        fields: Fields = {"size": x.numel(), "chance": chance, "seed": seed}
        self.run("dropout", x, fields, {"x": x, "out": out})
        return out

    def _update_shares(self, nodes: int, weights: int) -> int:
        return 1

    def empty(self, like: Tensor, shape: Sequence[int]) -> Tensor:
        wide = sum_type(like.dtype)
        if math.prod(shape) * wide.itemsize >= LARGE_OUTPUT:
            return _large_output(shape, wide)
        if like.dtype == wide and len(shape) > 0:
            return like.new_empty(*shape)  # torch parses this form four times as fast
        return like.new_empty(shape, dtype=wide)

    def _launch(self, kernel: str, problem: bytes, like: Tensor, count: int) -> None:
        run = getattr(_extension(), kernel)
        is_double = like.dtype == torch.float64
        run(problem, instruction_set(), is_double, _parallel_for(), torch.get_num_threads())


def _large_output(shape: Sequence[int], dtype: torch.dtype) -> Tensor:
    """An empty tensor that is aligned by hand. glibc cannot fit one of torch's aligned arrays into
    the hole that another of its size has left, so the heap would grow and its pages fault anew."""
    count = math.prod(shape)
    block = np.empty(count * dtype.itemsize + 2 * CACHE_LINE, np.uint8)  # its hole fits torch's too
    offset = -block.ctypes.data % CACHE_LINE
    out = torch.frombuffer(block, dtype=dtype, count=count, offset=offset)
    _extension().prefer_huge_pages(out.data_ptr(), out.nbytes)
    return out.resize_(shape)  # a view could not be changed in place under autograd


@functools.lru_cache(maxsize=256)
def _dnsd_settings(
    family: str, d: int, f: int, width: int, terms: Terms, form: UpdateForm
) -> Fields:
    """The fields of a DNSD layer that are the same in each of its calls."""
    return {
        **map_fields(Maps(family), d, width),
        "f": f,
        "own": terms.own,
        "cross": terms.cross,
        "odd": form.odd,
        "as_printed": form.as_printed,
        "norm": NORMS.index(form.norm),
        **stage_fields(Stages(), 0, 0),
    }


def _room_for_weight_grads(call: DnsdLayer | NsdLayer) -> tuple[Tensor, Tensor | None]:
    """For the gradients of a layer's weights, end to end; and for that of its edge_weight."""
    size = sum([weight.numel() for weight in call.parameters() if weight is not None])
    if call.edge_weight is None:
        return call.x.new_empty(size), None
    return call.x.new_empty(size), call.x.new_empty(call.edge_weight.shape)
