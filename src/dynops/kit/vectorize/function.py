"""`dynops.vectorize`, and the object that it gives."""

from __future__ import annotations

import functools
import inspect
import sys
import types
import weakref
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, overload

import numpy as np

from dynops.bindings.functions import call
from dynops.compiler.items.control import leaves
from dynops.compiler.items.traced import Traced, as_traced, current_trace, is_traced, is_weak
from dynops.compiler.items.tracing import Item, ItemFunction, apply_to_items, trace_function
from dynops.compiler.items.watching import Watch
from dynops.core.dtypes import as_dtype
from dynops.core.errors import InvalidTypeError, InvalidValueError, MissingArgumentError
from dynops.core.forking import cached_property, import_whole
from dynops.core.operator import Authored, OpDef
from dynops.kit.vectorize.operator import ItemOperator
from dynops.kit.vectorize.reference import looped
from dynops.kit.vectorize.signature import MOST_OPERANDS, Signature, bind_lengths, parse
from dynops.runtime.arrays import is_compiling, is_tensor, scalar_if_0d

Form = tuple[bool, ...]  # for each argument of a call, whether it is a Python number
# By their keys, which `torch.compile` can take as constants.
FUNCTIONS: weakref.WeakValueDictionary[int, Vectorized] = weakref.WeakValueDictionary()
POSITIONAL = inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD


class _Traces:
    """The operators of a function, for as long as nothing that it captures changes."""

    def __init__(self, function: Callable[..., object]) -> None:
        self.watch, self.operators = Watch(function), dict[Form, ItemOperator]()
        self.records: dict[Form | int, OpDef] = {}  # a number stands for so many arrays
        self.is_stale = self.watch.has_changed if self.watch.is_complete else self._traces_differ

    def _traces_differ(self) -> bool:
        """Trace the function again, since it reaches an object whose changes cannot be seen."""
        return self.watch.has_changed() or any(
            own.trace(items).graph.digest != function.graph.digest
            for own in [*self.operators.values()]
            for items, function in [*own.functions.items()]
        )


class Vectorized(Authored):
    """A function under `dynops.vectorize`. Call it to run it, or pass it to `dynops.plan`."""

    def __init__(
        self,
        function: Callable[..., object],
        signature: str | None,
        dynamic: Iterable[str],
        summed: Iterable[int],
        check: bool,
    ) -> None:
        if not callable(function):
            raise InvalidTypeError(
                f"vectorize: function={function!r} cannot be called. Pass signature= by keyword."
            )
        functools.update_wrapper(self, function, updated=())
        self._function = self._home = function
        self._name = name = getattr(function, "__name__", type(function).__name__).strip("<>")
        self._arguments = signature, (*dynamic,), (*summed,), check
        _, dynamic, self._summed, self._check = self._arguments
        if type(check) is not bool:
            raise InvalidTypeError(f"{name}: check={check!r} must be True or False.")
        if signature is None and dynamic:
            raise InvalidValueError(
                f"{name}: dynamic={dynamic!r} needs a signature that has those axes."
            )
        self._signature = None if signature is None else parse(name, signature, dynamic)
        self._traces: _Traces | None = None
        self._key, FUNCTIONS[id(self)] = id(self), self
        try:
            self._parameters = inspect.signature(function)
        except ValueError:  # a ufunc, for one
            self._parameters = inspect.signature(lambda *x: None)
        if self._signature:
            self._check_count(len(self._signature.inputs))
            self._summed_among(len(self._signature.outputs))

    @property
    def name(self) -> str:
        return self._name

    def __repr__(self) -> str:
        return f"<vectorized {self._name}{f' {self._signature}' if self._signature else ''}>"

    def __reduce__(self) -> str | tuple[object, ...]:
        """Pickle it as a function is. In a script, what Dask's workers get is the code itself."""
        found: object = sys.modules.get(getattr(self, "__module__", ""))
        for name in getattr(self, "__qualname__", "").split("."):
            found = getattr(found, name, None)
        if found is self and self.__module__ != "__main__":
            return self.__qualname__  # type: ignore[attr-defined, no-any-return]
        return Vectorized, (self._findable if found is self else self._function, *self._arguments)

    @cached_property
    def _findable(self) -> Callable[..., object]:
        """A copy of the function, under a name that leads to it and not to this object."""
        own = self._function
        copy = types.FunctionType(
            own.__code__, own.__globals__, own.__name__, own.__defaults__, own.__closure__
        )
        copy.__qualname__, copy.__kwdefaults__ = f"{own.__qualname__}._findable", own.__kwdefaults__
        return copy

    def __call__(self, /, *inputs: object, out: object = None, **named: object) -> Any:
        """Apply the function to each item. The results are of the first array's kind."""
        traces = self._traces
        for value in inputs:
            if type(value) is not np.ndarray:
                break
        else:
            if traces and not named and (record := traces.records.get(len(inputs))):
                if not (traces.is_stale() or current_trace()):
                    return _finished(call(record, inputs, (), out), out)
        inputs = self._in_order(inputs, named)
        if not is_compiling() and any(map(is_traced, inputs)):
            return self._inlined(inputs, out)
        form, arrays = tuple([is_weak(x) for x in inputs]), _as_arrays(inputs)
        if is_compiling():
            from dynops.kit.vectorize import torch  # the only import that torch.compile can follow

            return call(torch.record_while_compiling(self, form, arrays), arrays, (), out)
        return _finished(call(self._operator(form, arrays).record, arrays, (), out), out)

    @property
    def _record(self) -> OpDef:  # type: ignore[override]
        required = [p for p in self._parameters.parameters.values() if p.default is p.empty]
        count = len(self._signature.inputs if self._signature else required)
        return self._operator((False,) * count, [np.empty(0, np.float32)] * count).record

    def _record_for(self, inputs: Sequence[object], keywords: Mapping[str, object]) -> OpDef:
        inputs = self._in_order(inputs, keywords)
        return self._operator(tuple(map(is_weak, inputs)), inputs).record

    def _recipe_for(self, record: OpDef) -> tuple[Callable[..., OpDef], tuple[object, ...]]:
        own = ItemOperator.of(record)
        record.refuse_if_stale()
        return _record_again, (self, own.are_weak, len(own.signature.outputs), bool(own.summed))

    def _check_count(self, count: int) -> None:
        try:
            self._parameters.bind(*range(count))
        except TypeError as error:
            source = f"the signature {self._signature} has" if self._signature else "the call has"
            raise InvalidTypeError(
                f"{self._name}: {source} {count} arguments, but the function takes "
                f"{self._parameters}: {error}."
            ) from None

    def _summed_among(self, count: int) -> tuple[int, ...]:
        for index in self._summed:
            if type(index) is not int or not -count <= index < count:
                raise InvalidValueError(
                    f"{self._name}: summed={index!r} must be the index of one of its {count} results."
                )
        return tuple(sorted({index % count for index in self._summed}))

    def _names(self, count: int) -> tuple[str, ...]:
        """The names of so many arguments. Those of `*arguments` are numbered."""
        own = [p.name for p in self._parameters.parameters.values() if p.kind in POSITIONAL]
        names = (own[n] if n < len(own) else f"argument{n}" for n in range(count))
        return tuple(f"{name}_" if name == "out" else name for name in names)

    def _in_order(
        self, inputs: Sequence[object], named: Mapping[str, object]
    ) -> tuple[object, ...]:
        """A call's arguments by position."""
        count = len(self._signature.inputs) if self._signature else len(inputs) + len(named)
        if not named and len(inputs) == count > 0:
            return tuple(inputs)
        names = self._names(count)
        if len(inputs) > count or {*named} - {*names[len(inputs) :]}:
            raise InvalidTypeError(
                f"{self._name}: it takes the arrays {', '.join(names)}, each once, but got "
                f"{len(inputs)} by position{''.join(f' and {name}=' for name in named)}. Give a "
                "setting to the function with functools.partial, before dynops.vectorize."
            )
        if missing := [name for name in names[len(inputs) :] if name not in named] or not count:
            what = missing[0] if count else "an argument"  # type: ignore[index]
            raise MissingArgumentError(f"{self._name}: {what} is required, but missing.")
        return (*inputs, *(named[name] for name in names[len(inputs) :]))

    def _trace(self, items: tuple[Item, ...]) -> ItemFunction:
        return trace_function(self._name, self._function, items, self._summed)

    def _operator(self, form: Form, examples: Sequence[object] | int) -> ItemOperator:
        """The operator for a form of call. With no signature, a trace counts its results.

        `examples` are arguments to trace with, or that count itself.
        """
        if not (traces := self._traces) or traces.is_stale():
            traces = self._traces = _Traces(self._function)
        if form not in traces.operators:
            signature = self._signature or self._for_scalars(form, examples)
            own = ItemOperator(
                self._name,
                self._names(len(form)),
                signature,
                form,
                self._summed_among(len(signature.outputs)),
                self._check,
                self._trace,
                self,
                is_stale=traces.is_stale,
                make_samples=lambda own: import_whole(f"{__package__}.samples").samples(own),
            )
            own.reference = functools.partial(looped, self._function, own)
            traces.records[form if any(form) else len(form)] = own.record
            traces.operators[form] = own
        return traces.operators[form]

    def _for_scalars(self, form: Form, examples: Sequence[object] | int) -> Signature:
        if len(form) > MOST_OPERANDS:
            raise InvalidValueError(f"{self._name}: it takes at most {MOST_OPERANDS} arguments.")
        self._check_count(len(form))
        if not isinstance(examples, int):
            dtypes = (as_dtype(getattr(x, "dtype", None) or np.asarray(x).dtype) for x in examples)
            items = tuple(Item((), *pair) for pair in zip(dtypes, form, strict=True))
            examples = len(self._trace(items).outputs)
        return Signature(((),) * len(form), ((),) * examples)

    def _inlined(self, inputs: Sequence[object], out: object) -> Traced | tuple[Traced, ...]:
        """Trace a call from within another vectorized function."""
        if out is not None:
            raise TypeError(f"{self._name} takes no out= inside a vectorized function.")
        cores = self._signature.inputs if self._signature else [()] * len(inputs)
        pairs = zip(map(as_traced, inputs), cores, strict=True)
        items = [x.lengths[max(x.ndim - len(core), 0) :] for x, core in pairs]
        bind_lengths(self._name, zip(self._names(len(inputs)), cores, items, strict=True))
        return apply_to_items(self._function, inputs, [*map(len, cores)], self._summed, self._check)


def _record_again(function: Vectorized, form: Form, outputs: int, is_summed: bool) -> OpDef:
    own = function._operator(form, outputs)
    return (own if is_summed else own.unsummed()).record


def _as_arrays(inputs: Sequence[object]) -> tuple[object, ...]:
    """Turn numbers and lists into arrays, or into tensors beside a tensor."""
    example = next((x for x in inputs if is_tensor(x)), None)

    def converted(value: object) -> object:
        if not isinstance(value, int | float | complex | list | tuple | np.generic):
            return value
        if example is None or isinstance(value, list | tuple):
            return value if any(map(is_tensor, leaves(value))) else np.asarray(value)
        torch = sys.modules["torch"]
        name = {bool: "bool", int: "int64", float: "float64", complex: "complex128"}.get(
            type(value)
        )
        dtype = getattr(torch, name or value.dtype.name)  # type: ignore[union-attr]
        return torch.full((), value if name else value.item(), dtype=dtype, device=example.device)  # type: ignore[union-attr]

    return tuple([converted(value) for value in inputs])


def _finished(results: object, out: object) -> object:
    if out is not None:
        return results
    return tuple(map(scalar_if_0d, results)) if type(results) is tuple else scalar_if_0d(results)


@overload
def vectorize(
    function: Callable[..., object],
    *,
    signature: str | None = None,
    dynamic: str | Iterable[str] = (),
    summed: int | Iterable[int] = (),
    check: bool = True,
) -> Vectorized: ...


@overload
def vectorize(
    function: None = None,
    *,
    signature: str | None = None,
    dynamic: str | Iterable[str] = (),
    summed: int | Iterable[int] = (),
    check: bool = True,
) -> Callable[[Callable[..., object]], Vectorized]: ...


def vectorize(
    function: Callable[..., object] | None = None,
    *,
    signature: str | None = None,
    dynamic: str | Iterable[str] = (),
    summed: int | Iterable[int] = (),
    check: bool = True,
) -> Vectorized | Callable[[Callable[..., object]], Vectorized]:
    """Compile NumPy code for one item into one kernel for any batch of items.

    The result computes what `numpy.vectorize(function, signature=signature)` does. It takes NumPy
    arrays, tensors on the CPU or a GPU, and Dask arrays, and it has an `out=`.

    Args:
        function: Plain NumPy, with no `if` on a value. Without it, this is a decorator.
        signature: Each argument's and result's item axes, as in "(n),(n,n)->(n)". The axes before
            them broadcast. With None, all items are scalars.
        dynamic: The names of axes, such as time, that are only scanned or summed over. A new length
            of one compiles nothing.
        summed: The indices of results that are summed over all the batch axes.
        check: Whether an item that fails, as at a singular matrix, raises an error that names the
            first. If not, that item alone gives NaN, and a GPU is not waited for.
    """
    dynamic, summed = (
        x if np.iterable(x) and not isinstance(x, str) else [x] for x in (dynamic, summed)
    )  # type: ignore[assignment]
    make = functools.partial(
        Vectorized, signature=signature, dynamic=(*dynamic,), summed=(*summed,), check=check
    )  # type: ignore[misc]
    return make if function is None else make(function)
