"""`Operator`: from a record of arguments to a differentiable op under `torch.ops.dnsd`."""

from collections.abc import Callable, Mapping, Sequence
from operator import itemgetter
from typing import Any, Generic, NamedTuple, TypeVar

import torch
from torch import Tensor

from .._backends import choice, reference
from .._backends.records import Field, Layout, Record, Sizes
from .._tensors import AutogradContext, cast, is_tracing, sum_type, without_autocast
from .watching import note_call

Call = TypeVar("Call", bound=Record)
Values = Sequence[Any]  # a record's fields end to end, perhaps followed by the back end's name
Results = Tensor | Sequence[Tensor]  # as an op returns them

_LIBRARY = torch.library.Library("dnsd", "DEF")
_WITH_FEATURES = "_with_features"


def define(
    name: str, schema: str, run: Callable[..., Results], fake: Callable[..., Results]
) -> torch._ops.OpOverload:
    """Registers an op. `fake` gives results of the right shapes, for the compiler."""
    _LIBRARY.define(name + schema, tags=(torch.Tag.pt2_compliant_tag,))
    _LIBRARY.impl(name, run, "CompositeExplicitAutograd")
    torch.library.register_fake(f"{_LIBRARY.ns}::{name}", fake, lib=_LIBRARY)
    return getattr(getattr(torch.ops, _LIBRARY.ns), name).default


class _ArrayField(NamedTuple):
    """A floating-point tensor among the values."""

    position: int
    name: str
    shape: Callable[[Sizes], Any] | None  # None if any will do
    is_wide: bool
    is_optional: bool


class _Positions:
    """Where each kind of argument is among an op's values.

    Attributes:
        tensors: all of them.
        arrays: those of floating point.
        indices: the graph's.
        watched: those that show whether a call needs the dispatcher.
        packs: for each gradient that the backward pass returns, the arrays that it is of.
        flagged: each array that takes a gradient only if a flag says so, with that flag.
    """

    def __init__(self, fields: list[Field]) -> None:
        self.tensors = [k for k, field in enumerate(fields) if field.schema.startswith("Tensor")]
        self.indices = [k for k, f in enumerate(fields) if f.schema == "Tensor" and f.array is None]
        # A graph's arrays are made together, so the first stands for all.
        self.watched = [k for k in self.tensors if k not in self.indices[1:]]
        self.arrays: list[_ArrayField] = []
        self.packs: dict[str, list[int]] = {}
        self.flagged: list[tuple[int, int]] = []
        names = [field.name for field in fields]
        for position, (name, schema, array) in enumerate(fields):
            if array is None:
                continue
            shape = None if array.shape is None else _shape_getter(array.shape)
            self.arrays.append(_ArrayField(position, name, shape, array.wide, schema == "Tensor?"))
            if array.learned:
                self.packs.setdefault(array.pack or name, []).append(position)
            if isinstance(array.learned, str):
                self.flagged.append((position, names.index(array.learned)))


class Operator(Generic[Call]):
    """The schemas, fakes, checks, casts, saved tensors and order of gradients follow from `record`.

    Exported programs hold the schemas, so a released one stays: new arguments need a new name.
    A record with `features` gives a second op, NAME_with_features, for the calls that have them.

    Args:
        forward: from the back end and the call to the results.
        backward: from the back end, the call, the output's gradient and the other results to the
            gradients, by the name of their field or pack.
        results: each one's shape. The first is the output; the others serve the backward pass.
        listed: the backward op returns a list of the gradients that exist. Otherwise it returns
            a tuple, with an empty tensor for each that does not.
        linear: the backward pass never reads the state, so that is not saved.
        by_parts: the output from other operators, where the reference has no `forward`.
    """

    def __init__(
        self,
        name: str,
        record: type[Call],
        forward: Callable[[Any, Call], Results],
        backward: Callable[..., Mapping[str, Tensor | None]],
        results: dict[str, str],
        listed: bool = False,
        linear: bool = False,
        by_parts: Callable[[Call], Tensor] | None = None,
    ) -> None:
        has_features = name.endswith(_WITH_FEATURES)
        self._with_features = None
        if "features" in record.__annotations__ and not has_features and not linear:
            self._with_features = Operator(
                name + _WITH_FEATURES, record, forward, backward, results, listed, by_parts=by_parts
            )
        self._layout = Layout(record, has_features)
        self.name = name
        self.field_names = [field.name for field in self._layout.fields]
        self._at = _Positions(self._layout.fields)
        self._by_parts = by_parts
        self._forward = forward
        self._backward = backward
        self._is_listed = listed
        self._is_linear = linear
        self._result_shapes = [_shape_getter(shape) for shape in results.values()]
        self._saved_results = len(results) - 1
        self._register(name, saved_names=list(results)[1:])
        self._apply_eagerly = self._autograd_function(record.__name__)

    def _register(self, name: str, saved_names: list[str]) -> None:
        """Defines the op and its backward op, for the calls that need the dispatcher."""

        def returns(count: int) -> str:
            return f"({', '.join(['Tensor'] * count)})"

        declared = [f"{field.schema} {field.name}" for field in self._layout.fields]
        arguments = ", ".join([*declared, "str backend"])
        schema = f"({arguments}) -> {returns(1 + len(saved_names))}"
        self._op = define(name, schema, self._run, self._fake)

        saved = "".join(f"Tensor {result}, " for result in ["grad", *saved_names])
        gradients = "Tensor[]" if self._is_listed else returns(len(self._at.packs))
        schema = f"({saved}{arguments}) -> {gradients}"
        self._backward_op = define(
            f"{name}_backward", schema, self._run_backward, self._fake_backward
        )

        register = torch.library.register_autograd
        register(self._op, self._gradients, setup_context=self._setup_context, lib=_LIBRARY)
        register(self._backward_op, _refuse_second_derivative, lib=_LIBRARY)

    def _autograd_function(self, name: str) -> Callable[..., Tensor]:
        """The `apply` of an autograd Function that does the same without the dispatcher."""
        methods = {
            "forward": staticmethod(self._run_and_save),
            # The compiler needs a function here, and not a method.
            "backward": staticmethod(lambda ctx, grad: self._gradients(ctx, grad)),
        }
        function: Any = type(name, (torch.autograd.Function,), methods)
        # Function.apply's own Python only serves torch.func, which `choice.resolve` has refused.
        return super(torch.autograd.Function, function).apply  # type: ignore[misc]

    def __call__(self, call: Call, backend: str | None = None) -> Tensor:
        """The output in the type of the state. `backend` is what `choice.resolve` has given."""
        state, features = call[0], call[-1]
        if self._with_features is not None and features is not None:
            return self._with_features(call, backend)
        backend = backend or choice.resolve(state)
        if backend == "reference":
            return self.in_torch(call, self._by_parts)
        values = self._cast(call, state.dtype)
        if needs_dispatcher([values[position] for position in self._at.watched]):
            out = _as_tuple(self._op(*values, backend))[0]
        else:
            out = self._apply_eagerly(*values, backend)
        return cast(out, state.dtype)

    def in_torch(self, call: Call, forward: Callable[[Call], Tensor] | None = None) -> Tensor:
        """The output by the reference, or by `forward`. Autograd gives every gradient."""
        state, features = call[0], call[-1]
        if self._with_features is not None and features is not None:
            return self._with_features.in_torch(call, forward)
        values = self._cast(call, sum_type(state.dtype))
        wide_call = self._layout.rebuild(values) if is_tracing() else self._checked(values)[0]
        with without_autocast(state):
            results = self._forward(reference, wide_call) if forward is None else forward(wide_call)
        return cast(_as_tuple(results)[0], state.dtype)

    def with_values(self, values: Values) -> Tensor:
        """The output for a call's fields, end to end."""
        return self(self._layout.rebuild(values))

    def learned_positions(self, values: Values) -> list[int]:
        """Where the arrays that take a gradient are among those values."""
        return [position for pack in self._learned_of_each_pack(values) for position in pack]

    def _cast(self, call: Call, state_type: torch.dtype) -> list[Any]:
        """The call's values, with each array in the state's type or in that of its sums."""
        values = self._layout.flatten(call)
        wide = sum_type(state_type)
        for position, name, _, is_wide, is_optional in self._at.arrays:
            value = values[position]
            if isinstance(value, Tensor):
                dtype = wide if is_wide else state_type
                if value.dtype != dtype:
                    values[position] = cast(value, dtype)
            elif not (is_optional and value is None):
                raise TypeError(f"{name} must be a tensor, not {type(value).__name__}")
        return values

    def _checked(self, values: Values) -> tuple[Call, Sizes]:
        """The call and its sizes, after the last check before a kernel. Users can replace a
        parameter, or move one of many."""
        call = self._layout.rebuild_quickly(values)
        sizes, device = call.sizes(), values[0].device
        is_cpu = values[0].is_cpu  # which is quicker to ask of each array than its device
        for position, name, shape, _, _ in self._at.arrays:
            array = values[position]
            if array is None:
                continue
            if shape and array.shape != (wanted := _as_tuple(shape(sizes))):
                raise ValueError(f"{name} must have shape {list(wanted)}, not {list(array.shape)}")
            if not (is_cpu and array.is_cpu) and array.device != device:
                raise ValueError(f"{name} is on {array.device}, but the state is on {device}")
        for position in self._at.indices:
            if not (is_cpu and values[position].is_cpu) and values[position].device != device:
                raise ValueError(f"the graph is not on {device}, where the state is")
        return call, sizes

    # The forward pass

    def _run(self, *values: Any) -> Results:
        state, backend = values[0], values[-1]
        call, _ = self._checked(values)
        choice.record(backend)
        note_call(self, values)
        with without_autocast(state):
            return self._forward(choice.BACKENDS[backend], call)

    def _fake(self, *values: Any) -> Results:
        _, sizes = self._checked(values)  # one argument on the meta device is enough to lead here
        return _as_op_returns([values[0].new_empty(shape(sizes)) for shape in self._result_shapes])

    def _run_and_save(self, ctx: AutogradContext, *values: Any) -> Tensor:
        out, *saved_results = _as_tuple(self._run(*values))
        self._save(ctx, values, saved_results)
        return out

    def _setup_context(self, ctx: AutogradContext, inputs: Values, output: Results) -> None:
        _, *saved_results = _as_tuple(output)
        ctx.mark_non_differentiable(*saved_results)
        self._save(ctx, inputs, saved_results)

    def _save(self, ctx: AutogradContext, values: Values, results: Sequence[Tensor]) -> None:
        """Saves the results and then the tensors, and keeps the other values apart."""
        values = list(values)
        if self._is_linear:  # only the state's shape is needed
            values[0] = values[0].new_zeros(()).expand_as(values[0])
        ctx.save_for_backward(*results, *[values[position] for position in self._at.tensors])
        for position in self._at.tensors:
            values[position] = None
        ctx.values = values

    # The backward pass

    def _gradients(
        self, ctx: AutogradContext, grad: Tensor, *unused: Tensor
    ) -> tuple[Tensor | None, ...]:
        """The gradient of each of the values, or None."""
        saved, values = ctx.saved_tensors, list(ctx.values)
        results, tensors = saved[: self._saved_results], saved[self._saved_results :]
        for position, tensor in zip(self._at.tensors, tensors, strict=True):
            values[position] = tensor
        read = [grad, *results, *[values[position] for position in self._at.watched]]
        is_dispatched = torch.is_grad_enabled() or needs_dispatcher(read)
        backward = self._backward_op if is_dispatched else self._run_backward
        packs = iter(_as_tuple(backward(grad, *results, *values)))

        grads: list[Tensor | None] = [None] * len(values)
        for positions in self._learned_of_each_pack(values):
            if not positions:
                if not self._is_listed:
                    next(packs)  # which is an empty tensor
            elif len(positions) == 1:
                grads[positions[0]] = next(packs)
            else:
                parts = _unpacked(next(packs), [values[position] for position in positions])
                for position, part in zip(positions, parts, strict=True):
                    grads[position] = part
        return tuple(grads)

    def _learned_of_each_pack(self, values: Values) -> list[list[int]]:
        """For each pack, the positions of its arrays that are given and take a gradient."""
        unlearned = [position for position, flag in self._at.flagged if not values[flag]]
        return [
            [
                position
                for position in pack
                if values[position] is not None and position not in unlearned
            ]
            for pack in self._at.packs.values()
        ]

    def _run_backward(self, grad: Tensor, *rest: Any) -> Results:
        results, values = rest[: self._saved_results], rest[self._saved_results :]
        call, backend = self._layout.rebuild_quickly(values), choice.BACKENDS[values[-1]]
        with without_autocast(grad):
            grads = self._backward(backend, call, grad, *results)
        return self._as_backward_returns([grads.get(name) for name in self._at.packs], grad)

    def _fake_backward(self, grad: Tensor, *rest: Any) -> Results:
        values = rest[self._saved_results :]
        packs = [[values[k] for k in positions] for positions in self._learned_of_each_pack(values)]
        return self._as_backward_returns(
            [_empty_pack(pack) if pack else None for pack in packs], grad
        )

    def _as_backward_returns(self, grads: list[Tensor | None], like: Tensor) -> Results:
        if self._is_listed:
            return [grad for grad in grads if grad is not None]
        wide = sum_type(like.dtype)
        return _as_op_returns([like.new_empty(0, dtype=wide) if g is None else g for g in grads])


def _shape_getter(shape: str) -> Callable[[Sizes], Any]:
    """From a call's sizes to the shape with those names. One name gives its own value."""
    return itemgetter(*shape.split())


def _as_tuple(value: Results | int) -> Sequence[Any]:
    """One result or size as a sequence, like several."""
    return value if isinstance(value, (tuple, list)) else (value,)


def _as_op_returns(tensors: list[Tensor]) -> Results:
    return tensors[0] if len(tensors) == 1 else tuple(tensors)


def _empty_pack(tensors: list[Tensor]) -> Tensor:
    """An empty tensor like these end to end: along axis 0, or flat if their ranks differ."""
    have_one_rank = all(tensor.dim() == tensors[0].dim() for tensor in tensors)
    joined = torch.cat(tensors if have_one_rank else [tensor.flatten() for tensor in tensors])
    return joined.new_empty(joined.shape)


def _unpacked(pack: Tensor, like: list[Tensor]) -> Sequence[Tensor]:
    """The parts of a pack, in the shapes of those tensors."""
    if pack.dim() > 1:  # then they all have one shape
        return pack.chunk(len(like))
    parts = pack.split_with_sizes([tensor.numel() for tensor in like])
    return [
        part if own.dim() == 1 else part.view_as(own) for part, own in zip(parts, like, strict=True)
    ]


def needs_dispatcher(tensors: Sequence[Tensor | None]) -> bool:
    """Whether a call on these must go through torch's dispatcher: under a tracer or a mode, or if
    one is more than its memory. Any other skips it, as it takes longer than a small layer."""
    given = [tensor for tensor in tensors if tensor is not None]
    return (
        is_tracing()
        or any(map(torch._C._dispatch_isTensorSubclassLike, given))
        or any(map(Tensor._is_zerotensor, given))
        or any(map(Tensor.is_neg, given))
    )


def _refuse_second_derivative(ctx: AutogradContext, *grads: Tensor) -> None:
    raise RuntimeError(
        "dnsd's kernels have no second derivative; run the forward pass inside "
        '`with dnsd.use_backend("reference"):` to get one'
    )
