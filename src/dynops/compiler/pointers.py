"""Memory as kernels see it: pointers, and records whose fields are 64-bit words."""

from __future__ import annotations

import functools
import hashlib
import typing
from dataclasses import dataclass
from typing import Any, Generic, NewType, TypeAlias, TypeVar

import numpy as np
from llvmlite import ir

from dynops.compiler.bounds import guarded
from dynops.compiler.values import INT32, INT64, WORD_TYPE, Value, as_integer, emit, lift, llvm_type
from dynops.core.dtypes import Array, DType
from dynops.core.spec import ceil_div

T = TypeVar("T")
R = TypeVar("R", bound="Record")

WORD = 8  # bytes
BYTE, ADDRESS = ir.IntType(8), ir.PointerType()

Byte = NewType("Byte", int)
Int32 = NewType("Int32", int)
# A record's field that says where the workspace region of the same name starts. It counts bytes:
# from the workspace's start if the region is shared, and from `scratch` if each thread has one.
Offset = NewType("Offset", int)
_SCALARS: dict[object, DType] = {
    int: INT64,
    Offset: INT64,
    Int32: INT32,
    Byte: np.dtype(np.uint8),
    float: np.dtype(np.float64),
}


@dataclass(frozen=True)
class PointerTo:
    """The type of a pointer."""

    element: KernelType


class RecordClass(type):
    """The type of record classes."""


KernelType: TypeAlias = DType | PointerTo | RecordClass


class Pointer(Generic[T]):
    """The address of an array of T, aligned or not. `p + n` and `p[n]` count elements."""

    is_checked = True  # whether the bounds-checked build checks accesses through it

    def __init__(self, address: ir.Value, element: KernelType) -> None:
        self.ir = address
        self.element = element

    def __add__(self, count: int | Value) -> Pointer[T]:
        size = self.element.itemsize if isinstance(self.element, np.dtype) else WORD
        if type(count) is int and not count:
            return self
        offset = lift(count if size == 1 else count * size, INT64)
        return type(self)(emit().gep(self.ir, [offset.ir], source_etype=BYTE), self.element)

    def __getitem__(self, index: int) -> T:
        stored = load((self + index).ir, storage_type(self.element), self.is_checked)
        item = symbol(stored, self.element)
        return typing.cast(T, item.astype(INT64) if self.element == INT32 else item)

    def __setitem__(self, index: int, value: T) -> None:
        if isinstance(self.element, np.dtype):
            store((self + index).ir, lift(value, self.element).ir, self.is_checked)
        elif kind_of(value) == self.element:
            store((self + index).ir, value.ir, self.is_checked)  # type: ignore[attr-defined]
        else:
            raise TypeError(f"cannot store {kind_of(value)} where {self.element} belongs")


Bytes: TypeAlias = Pointer[Byte]


class Record(metaclass=RecordClass):
    """A struct, declared by annotations and passed by address. `pack_record` fills it.

    Kernels only read it, so the compiler may keep a field in a register or reload it at will.
    """

    def __init__(self, address: ir.Value) -> None:
        self.__dict__["ir"] = address

    if typing.TYPE_CHECKING:  # a type checker must see only the declared fields
        ir: ir.Value
    else:

        def __getattr__(self, name):
            value = field(self, name)[0]
            if not isinstance(self, Mutable):
                mark_invariant(value.ir)
            return value

        def __setattr__(self, name, value):
            if not isinstance(self, Mutable):
                raise TypeError(f"{type(self).__name__} is read-only; derive it from Mutable")
            field(self, name)[0] = value


class Mutable(Record):
    """A record that kernels may also write."""


def parse_kind(annotation: object) -> KernelType:
    """The kernel type that an annotation stands for."""
    if isinstance(annotation, RecordClass):
        return annotation
    if typing.get_origin(annotation) is Pointer:
        return PointerTo(parse_kind(*typing.get_args(annotation)))
    return _SCALARS[annotation]


@functools.cache
def fields(record: RecordClass) -> dict[str, KernelType]:
    """The type of each field of a record, in memory order. Inherited fields come first."""
    return {name: parse_kind(hint) for name, hint in typing.get_type_hints(record).items()}


@functools.cache
def offset_fields(record: RecordClass) -> list[str]:
    """The names of a record's fields of type `Offset`."""
    return [name for name, hint in typing.get_type_hints(record).items() if hint is Offset]


def field(record: Record, name: str) -> Pointer[Any]:
    """The address of one field."""
    declared = fields(typing.cast(RecordClass, type(record)))
    if name not in declared:
        raise AttributeError(f"{type(record).__name__} has no field {name!r}")
    word: Pointer[int] = Pointer(record.ir, INT64) + list(declared).index(name)
    pointer: Pointer[Any] = Pointer(word.ir, declared[name])
    pointer.is_checked = False
    return pointer


def storage_type(kind: KernelType) -> ir.Type:
    """The LLVM type that holds a value of a kernel type."""
    return llvm_type(kind) if isinstance(kind, np.dtype) else ADDRESS


def symbol(value: ir.Value, kind: KernelType) -> Any:
    """Wrap an LLVM value in the class that gives it its operators."""
    if isinstance(kind, RecordClass):
        return kind(value)
    return Pointer(value, kind.element) if isinstance(kind, PointerTo) else Value(value, kind)


def kind_of(value: Any) -> KernelType:
    """The kernel type of a value, a pointer or a record."""
    if isinstance(value, Record):
        return type(value)
    return PointerTo(value.element) if isinstance(value, Pointer) else np.dtype(value.dtype)


def load(address: ir.Value, type_: ir.Type, checked: bool = True, align: int = 1) -> ir.Value:
    """Emit a load. By default its address need not be aligned."""
    address = guarded(address, type_, is_write=False) if checked else address
    return emit().load(address, align=align, typ=type_)


def store(address: ir.Value, value: ir.Value, checked: bool = True, align: int = 1) -> None:
    """Emit a store. By default its address need not be aligned."""
    address = guarded(address, value.type, is_write=True) if checked else address
    emit().store(value, address, align=align)


class _InTable(Pointer[Byte]):
    """An address in a kernel's own constants, of which the bounds-checked build does not know."""

    is_checked = False


def constant_table(array: Array) -> Bytes:
    """The address of an array that becomes part of the kernel."""
    data, module = array.tobytes(), emit().module
    name = f"table.{hashlib.sha256(data).hexdigest()[:16]}"
    if (table := module.globals.get(name)) is None:
        table = ir.GlobalVariable(module, ir.ArrayType(BYTE, len(data)), name)
        table.initializer = ir.Constant(table.value_type, bytearray(data))
        table.global_constant, table.linkage, table.align = True, "private", WORD
        table.type = ADDRESS  # llvmlite still gives it a typed pointer
    return _InTable(table, np.dtype(np.uint8))


def mark_invariant(loaded: ir.Value) -> None:
    """Tell LLVM that a load gives the same value for as long as the kernel runs."""
    loaded.set_metadata("invariant.load", emit().module.add_metadata([]))


def address_of(pointer: Pointer[T] | Record) -> int:
    """A pointer or record as a number; 0 if it is null."""
    return as_integer(emit().ptrtoint(pointer.ir, WORD_TYPE))


def null() -> Bytes:
    return Pointer(ir.Constant(ADDRESS, None), _SCALARS[Byte])


def record_at(record: type[R], address: int) -> R:
    """View the memory at an integer address as a record."""
    return record(emit().inttoptr(lift(address, INT64).ir, ADDRESS))


def as_int64(pointer: Pointer[T]) -> Pointer[int]:
    """View a pointer as a pointer to 64-bit integers."""
    return Pointer(pointer.ir, INT64)


def _stack_words(count: int) -> ir.Value:
    """The address of some uninitialised words on the kernel's stack."""
    with emit().goto_entry_block():  # allocated once, even when asked for in a loop
        start = emit().alloca(ir.ArrayType(WORD_TYPE, count))
    start.type = ADDRESS  # llvmlite still gives it a typed pointer
    return start


def local_record(record: type[R]) -> R:
    """An uninitialised record that lasts until the kernel returns."""
    return record(_stack_words(len(fields(record))))


def local_pointers(count: int) -> Pointer[Bytes]:
    """A constant number of uninitialised pointers that last until the kernel returns."""
    return Pointer(_stack_words(count), parse_kind(Bytes))


def local_bytes(count: int) -> Bytes:
    """A constant number of uninitialised bytes that last until the kernel returns."""
    return Pointer(_stack_words(ceil_div(count, WORD)), _SCALARS[Byte])
