"""`dynops.vectorize`, and the object that it gives."""

from __future__ import annotations

import contextlib
import functools
import inspect
import itertools
import sys
import types
import weakref
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, cast, overload

import numpy as np

from dynops.bindings.functions import call
from dynops.compiler.items.inlining import apply_to_items
from dynops.compiler.items.traced import as_traced, is_traced
from dynops.compiler.items.tracing import Item, ItemFunction, trace_function
from dynops.compiler.items.watching import Watch
from dynops.core.dtypes import DType, as_dtype
from dynops.core.errors import Error, InvalidTypeError, InvalidValueError
from dynops.core.forking import cached_property, import_whole
from dynops.core.operator import Authored, OpDef
from dynops.kit.vectorize.arguments import Conversion, Form, Parameters, form_of
from dynops.kit.vectorize.operator import DTYPES, SHAPE_HINT, ItemOperator
from dynops.kit.vectorize.signature import Shaped, Signature, bind_lengths, parse
from dynops.runtime.arrays import scalar_if_0d

# Functions and their editions have keys, which `torch.compile` can take as constants.
_KEYS = map(str, itertools.count())
FUNCTIONS: weakref.WeakValueDictionary[str, Vectorized] = weakref.WeakValueDictionary()


class _Edition:
    """The operators of a function, for as long as nothing that it captures changes."""

    def __init__(self, owner: Vectorized) -> None:
        self._owner, self._watch, self.key = owner, Watch(owner._home), next(_KEYS)
        self.operators: dict[Form, ItemOperator] = {}
        self.routes: dict[tuple[type, ...], tuple[OpDef, Conversion]] = {}  # by the inputs' types

    def trace(self, items: tuple[Item, ...]) -> ItemFunction:
        """Trace the function. A cache that it fills meanwhile does not count as a change."""
        owner, was_unchanged = self._owner, not self._watch.has_changed()
        found = trace_function(owner.name, owner._home, items, owner._summed)
        if was_unchanged and self._watch.has_changed():
            self._watch = Watch(owner._home)
        return found

    def is_stale(self) -> bool:
        """Whether a captured value has changed. If so, the function's next call starts afresh."""
        if self._watch.is_complete and not self._watch.has_changed():
            return False
        # Something has changed, or may have, unseen. A new trace tells whether that matters.
        watch = Watch(self._owner._home)
        with contextlib.suppress(Error):
            if all(map(self._is_as_traced, [*self.operators.values()])):
                self._watch = watch
                return False
        if self._owner._edition is self:
            self._owner._edition = None
        return True

    def _is_as_traced(self, operator: ItemOperator) -> bool:
        pairs = [(old, self.trace(items)) for items, old in [*operator.functions.items()]]
        return bool(pairs) and all(
            (old.graph.digest, old.outputs) == (new.graph.digest, new.outputs) for old, new in pairs
        )


class Vectorized(Authored):
    """A function under `dynops.vectorize`. Call it to run it, or pass it to `dynops.plan`."""

    def __init__(
        self,
        function: Callable[..., object],
        signature: str | None,
        dynamic: tuple[str, ...],
        summed: tuple[int, ...],
        check: bool,
    ) -> None:
        if not callable(function) or isinstance(function, staticmethod):
            raise InvalidTypeError(
                f"vectorize: function={function!r} must be a function. Pass signature= by keyword, "
                "and put any @staticmethod above the decorator."
            )
        functools.update_wrapper(self, function, updated=())
        self._name = name = _name_of(function)
        if type(check) is not bool:
            raise InvalidTypeError(f"{name}: check={check!r} must be True or False.")
        if signature is None and dynamic:
            raise InvalidValueError(
                f"{name}: dynamic={dynamic[0]!r} needs a signature that has that axis."
            )
        self._home, self._summed, self._check = function, summed, check
        self._settings = signature, dynamic, summed, check
        self._signature = None if signature is None else parse(name, signature, dynamic)
        self._parameters = Parameters(name, function, self._signature)
        self._summed_among(len(self._signature.outputs) if self._signature else sys.maxsize)
        self._edition: _Edition | None = None
        self._key = next(_KEYS)
        FUNCTIONS[self._key] = self

    @property
    def name(self) -> str:
        return self._name

    def __repr__(self) -> str:
        return f"<vectorized {self._name}{f' {self._signature}' if self._signature else ''}>"

    def __call__(self, /, *inputs: object, out: object = None, **named: object) -> Any:
        """Apply the function to each item. The results are of the first array's kind."""
        if named:
            inputs = self._parameters.in_order(inputs, named)
        if (torch := sys.modules.get("torch")) and torch.compiler.is_dynamo_compiling():
            # This is the only kind of import that torch.compile can follow.
            from dynops.kit.vectorize.torch import call_while_compiling

            return call_while_compiling(self, self._parameters.in_order(inputs, {}), out)
        edition = self._edition
        route = edition and edition.routes.get(tuple(map(type, inputs)))
        if not (edition and route) or edition.is_stale():
            inputs = self._parameters.in_order(inputs, {})
            if any(map(is_traced, inputs)):
                return self._inlined(inputs, out)
            route = self._route(inputs)
        record, convert = route
        results = call(record, convert(inputs) if convert.places else inputs, (), out)
        if out is not None:
            return results
        if type(results) is tuple:
            return tuple(map(scalar_if_0d, results))
        return scalar_if_0d(results)

    def _route(self, inputs: Sequence[object]) -> tuple[OpDef, Conversion]:
        """Find what runs a call, and remember it for arguments of these types."""
        edition, kinds = self._current(), tuple(map(type, inputs))
        convert = Conversion.of(self._name, self._parameters.names(len(inputs)), inputs)
        route = self._operator(form_of(inputs), convert(inputs), edition).record, convert
        if not any(isinstance(x, list | tuple) for x in inputs):  # the next may hold traced arrays
            edition.routes[kinds] = route
        return route

    def _inlined(self, inputs: Sequence[object], out: object) -> object:
        """Trace a call from within another vectorized function."""
        if out is not None:
            raise TypeError(f"{self._name} takes no out= inside a vectorized function.")
        cores = self._signature.inputs if self._signature else [()] * len(inputs)
        pairs = zip(map(as_traced, inputs), cores, strict=True)
        shapes = [x.lengths[max(x.ndim - len(core), 0) :] for x, core in pairs]
        operands = map(Shaped, self._parameters.names(len(inputs)), cores, shapes)
        bind_lengths(self._name, operands, SHAPE_HINT)
        return apply_to_items(self._home, inputs, [*map(len, cores)], self._summed, self._check)

    def _current(self) -> _Edition:
        """The edition for the captured values as they are now."""
        if not (edition := self._edition) or edition.is_stale():
            edition = self._edition = _Edition(self)
        return edition

    def _operator(
        self, form: Form, examples: Sequence[object] | int, edition: _Edition | None = None
    ) -> ItemOperator:
        """The operator for a form of call.

        With no signature, a trace must count the results. `examples` are the arguments for it, or
        the count itself.
        """
        edition = edition or self._current()
        if form not in edition.operators:
            if not (signature := self._signature):
                self._parameters.check_count(len(form))
                if not isinstance(examples, int):
                    pairs = zip(map(_dtype_of, examples), form, strict=True)
                    examples = len(edition.trace(tuple(Item((), *x) for x in pairs)).outputs)
                signature = Signature(((),) * len(form), ((),) * examples)
            operator = ItemOperator(
                self._name,
                self._parameters.names(len(form)),
                signature,
                form,
                self._summed_among(len(signature.outputs)),
                self._check,
                edition.trace,
                owner=self,
                source=self._home,
                is_stale=edition.is_stale,
            )
            edition.operators.setdefault(form, operator)
        return edition.operators[form]

    def _summed_among(self, count: int) -> tuple[int, ...]:
        """Check `summed` against the number of results, and count its indices from the start."""
        for index in self._summed:
            if type(index) is not int or not -count <= index < count:
                known = f", from 0 to {count - 1}" * (count < sys.maxsize)
                raise InvalidValueError(
                    f"{self._name}: summed={index!r} must be the index of a result{known}."
                )
        return tuple(sorted({index % count for index in self._summed}))

    def _record_for(self, inputs: Sequence[object], keywords: Mapping[str, object]) -> OpDef:
        if inputs or keywords:
            inputs = self._parameters.in_order(inputs, keywords)
            return self._operator(form_of(inputs), inputs).record
        # The kit's commands have no arguments yet, so try dtypes until the function takes them.
        count, errors = self._parameters.usual_count, []
        for dtypes in import_whole("dynops.kit.vectorize.samples").dtype_trials(count):
            try:
                return self._operator((False,) * count, [np.empty(0, x) for x in dtypes]).record
            except Error as error:
                errors.append(error)
        raise errors[0]

    def _recipe_for(self, record: OpDef) -> tuple[Callable[..., OpDef], tuple[object, ...]]:
        operator = ItemOperator.of(record)
        record.refuse_if_stale()
        outputs = len(operator.signature.outputs)
        return _record_again, (self, operator.are_weak, outputs, bool(operator.summed))

    def __reduce__(self) -> tuple[object, ...]:
        """Pickle a module's variable by its name, and anything else by its function.

        A script's variable goes by its function too, so that cloudpickle can send the code.
        """
        function = self._home
        if inspect.isfunction(function):
            loading = import_whole("dynops.kit.define.loading")
            if function.__module__ != "__main__" and (recipe := loading.recipe_by_name(self)):
                return cast(tuple[object, ...], recipe)
            with contextlib.suppress(AttributeError, KeyError):
                module: object = sys.modules[function.__module__]
                if functools.reduce(getattr, function.__qualname__.split("."), module) is self:
                    function = self._undecorated
        return Vectorized, (function, *self._settings)

    @cached_property
    def _undecorated(self) -> Callable[..., object]:
        """A copy of the function that `pickle` can find. Its own name leads to this object."""
        own = cast(types.FunctionType, self._home)
        copy = types.FunctionType(
            own.__code__, own.__globals__, own.__name__, own.__defaults__, own.__closure__
        )
        copy.__module__, copy.__kwdefaults__ = own.__module__, own.__kwdefaults__
        copy.__qualname__ = f"{own.__qualname__}._undecorated"
        vars(copy).update(vars(own))
        return copy


def _name_of(function: Callable[..., object]) -> str:
    while isinstance(function, functools.partial):
        function = function.func
    return str(getattr(function, "__name__", type(function).__name__)).strip("<>")


def _dtype_of(example: object) -> DType:
    """A dtype with which to trace an argument: its own, or float32 if the call will refuse it."""
    with contextlib.suppress(Error):
        if (dtype := as_dtype(getattr(example, "dtype", type(example)))).name in DTYPES:
            return dtype.newbyteorder("=")
    return np.dtype(np.float32)


def _record_again(function: Vectorized, form: Form, outputs: int, is_summed: bool) -> OpDef:
    """Find a pickled record again, among those of its function."""
    operator = function._operator(form, outputs)
    return (operator if is_summed else operator.unsummed()).record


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
    settings = signature, _as_tuple(dynamic), _as_tuple(summed), check
    if function is None:
        return lambda function: Vectorized(function, *settings)
    return Vectorized(function, *settings)


def _as_tuple(values: object) -> tuple[Any, ...]:
    return (*values,) if isinstance(values, Iterable) and not isinstance(values, str) else (values,)
