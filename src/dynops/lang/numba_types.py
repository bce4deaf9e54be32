"""How Numba sees our values: their types, and the bridge from a call in a kernel to a generator.

There is one mechanism. To type an operation, run its Python code on dummy values and look at the
result; to lower it, run the same code on the real ones.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import errors, types
from numba.core.imputils import lower_builtin, lower_constant
from numba.core.typing import signature, templates
from numba.extending import (
    lower_getattr_generic,
    lower_setattr_generic,
    models,
    register_model,
    typeof_impl,
)
from numba.np import numpy_support

from dynops.lang.functions import Inline, Static
from dynops.lang.pointers import ADDRESS, Pointer, Record, RecordClass, kind_of, symbol
from dynops.lang.simd import Vector
from dynops.lang.values import Value, emit, emitting_to, lift, llvm_type

BINARY = ["add", "sub", "mul", "truediv", "and_", "or_", "xor", "lshift", "rshift"]
OPERATORS = [
    *BINARY,
    *(f"i{name.rstrip('_')}" for name in BINARY),
    *["neg", "lt", "le", "gt", "ge", "eq", "ne", "getitem", "setitem"],
]


class Symbolic(types.Type):
    """A vector, pointer or record."""

    def __init__(self, kind: Any) -> None:
        self.kind = kind
        super().__init__(getattr(kind, "__name__", None) or repr(kind))

    @property
    def key(self) -> Any:
        return self.kind


class Constant(types.Callable, types.Dummy):
    """Any Python object, known while compiling. Calling it runs it."""

    def __init__(self, value: Any) -> None:
        self.value = value
        super().__init__(getattr(value, "__qualname__", None) or repr(value))

    @property
    def key(self) -> Any:
        return type(self.value), self.value

    def get_call_type(self, context: Any, args: Any, kws: Any) -> Any:
        if kws:
            raise errors.TypingError(f"{self.name} takes positional arguments only in a kernel")
        if isinstance(self.value, Inline):
            from dynops.lang.frontend import translate

            args = tuple(map(types.unliteral, args))
            return signature(translate(self.value.function, args).return_type, *args, recvr=self)
        return signature(_result_type(self.value, tuple(args)), *args, recvr=self)

    def get_call_signatures(self) -> tuple[tuple[()], bool]:
        return (), True

    def get_impl_key(self, sig: Any) -> Any:
        return Constant


@register_model(Symbolic)
class _SymbolicModel(models.PrimitiveModel):
    def __init__(self, manager: Any, type_: Symbolic) -> None:
        super().__init__(manager, type_, _machine_type(type_))


register_model(Constant)(models.OpaqueModel)
typeof_impl.register(Static)(lambda value, _: Constant(value))
typeof_impl.register(RecordClass)(lambda value, _: Constant(value))
lower_constant(Constant)(lambda context, *_: context.get_dummy_value())


def type_of_kind(kind: Any) -> types.Type:
    return numpy_support.from_dtype(kind) if isinstance(kind, np.dtype) else Symbolic(kind)


def type_of(value: Any) -> types.Type:
    """The Numba type of a constant, or of what a generator returns."""
    if value is None:
        return types.none
    if isinstance(value, tuple | list):
        named = type(value) if hasattr(value, "_fields") else None
        return types.BaseTuple.from_types([type_of(item) for item in value], named)
    if isinstance(value, Value) and value.lanes:
        return Symbolic(Vector(value.dtype, value.lanes))
    if isinstance(value, Value | Pointer | Record):
        return type_of_kind(kind_of(value))
    if type(value) in (int, bool, str):
        return types.literal(value)
    return types.float64 if isinstance(value, float) else Constant(value)


def _machine_type(type_: types.Type) -> ir.Type:
    if not isinstance(type_, Symbolic):
        return llvm_type(numpy_support.as_dtype(type_))
    kind = type_.kind
    return llvm_type(kind.dtype, kind.lanes) if isinstance(kind, Vector) else ADDRESS


def _to_python(type_: types.Type, value: ir.Value | None) -> Any:
    """What a generator receives for a kernel's value. None asks for a dummy."""
    if isinstance(type_, Constant):
        return type_.value
    if isinstance(type_, types.Literal):
        return type_.literal_value
    if type_ == types.none:
        return None
    if isinstance(type_, types.BaseTuple):
        items = [
            _to_python(item, None if value is None else emit().extract_value(value, index))
            for index, item in enumerate(type_)
        ]
        is_named = isinstance(type_, types.BaseNamedTuple)
        return type_.instance_class(*items) if is_named else tuple(items)
    if value is None:
        value = ir.Constant(_machine_type(type_), ir.Undefined)
    if not isinstance(type_, Symbolic):
        return Value(value, numpy_support.as_dtype(type_))
    kind = type_.kind
    return Value(value, kind.dtype) if isinstance(kind, Vector) else symbol(value, kind)


def to_machine(context: Any, builder: ir.IRBuilder, type_: types.Type, value: Any) -> ir.Value:
    """The inverse of `_to_python`."""
    if isinstance(type_, types.BaseTuple):
        items = [to_machine(context, builder, *pair) for pair in zip(type_, value, strict=True)]
        return context.make_tuple(builder, type_, items)
    if isinstance(value, Value | Pointer | Record):
        return value.ir  # type: ignore[union-attr]
    if isinstance(value, int | float) and not isinstance(type_, Constant):
        return lift(value, numpy_support.as_dtype(types.unliteral(type_))).ir
    return context.get_dummy_value()


def _dry_run(function: Callable[..., Any], args: Sequence[types.Type]) -> Any:
    scratch = ir.Function(ir.Module(), ir.FunctionType(ir.VoidType(), []), "dry_run")
    with emitting_to(ir.IRBuilder(scratch.append_basic_block())):
        try:
            return function(*(_to_python(arg, None) for arg in args))
        except (TypeError, AttributeError) as error:  # Numba adds the kernel's line to this one
            raise errors.TypingError(str(error)) from error


@functools.cache
def _result_type(function: Callable[..., Any], args: tuple[types.Type, ...]) -> types.Type:
    # A loop's counter starts out as the literal 0, so a number that comes back is never literal.
    return _plain(type_of(_dry_run(function, args)))


def _plain(type_: types.Type) -> types.Type:
    if isinstance(type_, types.BaseTuple):
        named = getattr(type_, "instance_class", None)
        return types.BaseTuple.from_types([_plain(item) for item in type_], named)
    return types.unliteral(type_)


def _run(function: Callable[..., Any], context: Any, builder: Any, sig: Any, args: Any) -> Any:
    with emitting_to(builder):
        result = function(*map(_to_python, sig.args, args))
        return to_machine(context, builder, sig.return_type, result)


@lower_builtin(Constant, Constant, types.VarArg(types.Any))
def _lower_call(context: Any, builder: Any, sig: Any, args: Any) -> Any:
    callee = sig.args[0].value
    if not isinstance(callee, Inline):
        return _run(operator.call, context, builder, sig, args)
    from dynops.lang.frontend import translate

    helper = translate(callee.function, sig.args[1:])
    context.active_code_library.add_linking_library(helper.library)
    inner = signature(sig.return_type, *sig.args[1:])
    return context.call_internal(builder, helper.descriptor, inner, args[1:])


def _register_operator(function: Callable[..., Any]) -> None:
    @templates.infer_global(function)
    class Template(templates.AbstractTemplate):
        def generic(self, args: Any, kws: Any) -> Any:
            if any(isinstance(arg, Symbolic) for arg in args[:2]):
                return signature(_result_type(function, tuple(args)), *args)
            return None

    lower = functools.partial(_run, function)
    lower_builtin(function, Symbolic, types.VarArg(types.Any))(lower)
    lower_builtin(function, types.Number, Symbolic)(lower)
    lower_builtin(function, types.IntegerLiteral, Symbolic)(lower)


def _attribute_type(owner: types.Type, name: str) -> types.Type:
    return type_of(_dry_run(operator.attrgetter(name), [owner]))


def _register_attributes(owner_class: type) -> None:
    @templates.infer_getattr
    class Template(templates.AttributeTemplate):
        key = owner_class

        def generic_resolve(self, owner: types.Type, name: str) -> types.Type | None:
            # Numba probes for `__call__` and the like, and expects a quiet no.
            return None if name.startswith("__") else _attribute_type(owner, name)

    @lower_getattr_generic(owner_class)
    def lower(context: Any, builder: Any, owner: Any, value: Any, name: str) -> Any:
        sig = signature(_attribute_type(owner, name), owner)
        return _run(operator.attrgetter(name), context, builder, sig, [value])


@lower_setattr_generic(Symbolic)
def _lower_setattr(context: Any, builder: Any, sig: Any, args: Any, name: str) -> Any:
    return _run(lambda record, value: setattr(record, name, value), context, builder, sig, args)


for _name in OPERATORS:
    _register_operator(getattr(operator, _name))
_register_attributes(Symbolic)
_register_attributes(Constant)
