"""The native half of a call: three built-in functions, which read Python's objects directly.

    describe(lengths, attributes, inputs, out, workspace)  ->  the key of the call's program
    locate(inputs, out, workspace)                         ->  the operands' addresses
    execute(tasks, first_tile, stop_tile, team, addresses)

An argument of the first two is one item or a tuple of them. An array is a NumPy array, a plain
tensor or a `Formatted`. The key is empty if the call needs a closer look: for an item of any other
type, a tensor that PyTorch follows, or an `out` or workspace that is read-only or spans another
array's memory.

A key starts with the count of its numbers and ends with those: the attributes whose bits are set
in `lengths`, then each array's lengths and strides in bytes. All the rest is the call's form.
"""

import ctypes
from collections.abc import Callable
from types import NoneType

import numpy as np

from dynops.compiler import Mutable, Record, inline, kernel, pack_record
from dynops.compiler.kernel import Kernel
from dynops.compiler.pointers import (
    WORD,
    address_of,
    fields,
    local_pointers,
    local_record,
    record_at,
)
from dynops.compiler.system import call
from dynops.core.forking import LOADING
from dynops.core.spec import ALIGNMENT, Formatted
from dynops.runtime.cpu.dispatch import Task, run_task
from dynops.runtime.cpu.pool import c_address, c_function

# Where things lie in CPython's and NumPy's objects, in bytes.
HEAD = object.__basicsize__  # it ends with the type; a length or a float's value follows
TUPLE_ITEMS, BYTES_DATA = tuple.__basicsize__, bytes.__basicsize__ - 1
DTYPE_CODES = HEAD + WORD  # one word: the kind, the byte order and the type's number
DTYPE_ITEMSIZE = HEAD + WORD * (2 if np.__version__.startswith("1.") else 3)
NPY_VOID, NPY_WRITEABLE = 20, 0x400
COMPLEX = 5  # DLPack's code
LOW_HALF, LARGEST_STORAGE = 0xFFFF_FFFF, 1 << 44
METH_FASTCALL = 0x80
FAILED = -2  # an answer from `ask`, with an exception set

MAX_KEY_WORDS, MAX_NUMBERS, MAX_SPANS = 288, 128, 32  # under a page: Windows must probe more stack
LENGTHS, ATTRIBUTES, INPUTS = range(3)  # the arguments of `describe`; the rest are written

CAPSULE_NAME = np.frombuffer(b"dltensor\0", np.uint8)


class Torch(Record):
    """PyTorch's types and functions. All are 0 until `runtime.tensors` fills them in."""

    tensor: int
    parameter: int
    requires_grad: int
    is_grad_enabled: int
    is_neg: int
    is_conj: int
    storage_offset: int
    dispatch_modes: int
    is_tracing: int
    forward_level: int
    to_dlpack: int
    fill_view: int  # DLPack's C function, which takes a tenth of the time; if PyTorch has it
    data_ptr: int
    mark_written: int


TORCH = np.zeros(len(fields(Torch)), np.int64)


class Python(Record):
    """The addresses of CPython's functions and types. Each built-in has them as its `self`."""

    PyBytes_FromStringAndSize: int
    PyCapsule_GetPointer: int
    PyErr_Clear: int
    PyObject_Vectorcall: int
    Py_DecRef: int
    PyEval_RestoreThread: int
    PyEval_SaveThread: int
    PyLong_AsLongLongAndOverflow: int
    PyType_IsSubtype: int
    PyUnicode_GetLength: int
    PyUnicode_ReadChar: int
    PyBool_Type: int
    PyFloat_Type: int
    PyLong_Type: int
    PyTuple_Type: int
    PyUnicode_Type: int
    ndarray: int
    formatted: int
    none: int
    name: int
    torch: Torch


class Word(Mutable):
    value: int


class NumpyArray(Record):
    """PyArrayObject, after its head."""

    data: int
    rank: int  # in the low half
    shape: int
    strides: int
    base: int
    dtype: int
    flags: int


class FormattedSlots(Record):
    data: int
    shape: int


class DLTensor(Mutable):
    data: int
    device: int
    rank: int  # in the low half; then 8 bits for the kind, 8 for the size in bits, 16 for the lanes
    shape: int
    strides: int  # in elements
    offset: int


class CallKey(Mutable):
    words: int
    length: int  # above MAX_KEY_WORDS once the call is refused
    numbers: int
    count: int
    spans: int  # the first address and the end of each array so far
    arrays: int
    has_tensor: int


def word(address: int, index: int = 0) -> Word:
    return record_at(Word, address + WORD * index)


def type_of(item: int) -> int:
    return word(item + HEAD, -1).value


def integer(py: Python, item: int, overflow: Word) -> int:
    overflow.value = 0
    return call(py.PyLong_AsLongLongAndOverflow, item, overflow)


def refuse(key: CallKey) -> None:
    key.length = MAX_KEY_WORDS + 1


@inline
def items_of(py: Python, arguments: int, index: int) -> tuple[int, int]:
    """The address of an argument's items, and how many there are."""
    argument = word(arguments, index).value
    if type_of(argument) == py.PyTuple_Type:
        return argument + TUPLE_ITEMS, word(argument + HEAD).value
    return arguments + WORD * index, 1


@inline
def is_plain_tensor(py: Python, item: int) -> bool:
    return type_of(item) == py.torch.tensor or type_of(item) == py.torch.parameter


def is_formatted(py: Python, item: int) -> int:
    return call(py.PyType_IsSubtype, type_of(item), py.formatted) & LOW_HALF


def data_of(item: int) -> NumpyArray:
    return record_at(NumpyArray, record_at(FormattedSlots, item + HEAD).data + HEAD)


def call_python(py: Python, function: int, item: int | None) -> int:
    (argument := local_record(Word)).value = 0 if item is None else item
    return call(py.PyObject_Vectorcall, function, argument, int(item is not None), 0)


@inline
def ask(py: Python, function: int, item: int | None = None) -> int:
    """What a Python function answers, as an integer."""
    result, answer = call_python(py, function, item), FAILED
    if result:
        answer = 0 if type_of(result) == py.none else integer(py, result, local_record(Word))
        call(py.Py_DecRef, result)
    return answer


@inline
def append(key: CallKey, value: int) -> None:
    word(key.words, min(key.length, MAX_KEY_WORDS - 1)).value = value
    key.length += 1


@inline
def append_number(key: CallKey, value: int) -> None:
    word(key.numbers, min(key.count, MAX_NUMBERS - 1)).value = value
    key.count += 1


@inline
def describe_ndarray(key: CallKey, array: NumpyArray, is_written: bool) -> None:
    dtype = word(array.dtype + DTYPE_CODES).value
    itemsize = word(array.dtype + DTYPE_ITEMSIZE).value
    if dtype >> 32 == NPY_VOID or (is_written and not array.flags & NPY_WRITEABLE):
        refuse(key)
    append(key, dtype)
    describe_layout(key, array, array.data, itemsize & LOW_HALF, 1, is_written)


@inline
def describe_formatted(py: Python, key: CallKey, item: int) -> None:
    """Its shape is part of the form."""
    data, shape = data_of(item), record_at(FormattedSlots, item + HEAD).shape
    append(key, word(data.dtype + DTYPE_CODES).value)
    for axis in range(word(shape + HEAD).value):
        append(key, integer(py, word(shape + TUPLE_ITEMS, axis).value, local_record(Word)))
    add_span(key, data.data, data.data + word(data.shape).value * word(data.strides).value, False)


@inline
def is_followed(py: Python, item: int, is_first: bool) -> bool:
    """Whether PyTorch must see the tensor's use. Each question costs as much as a small kernel."""
    torch = py.torch
    if ask(py, torch.requires_grad, item) and ask(py, torch.is_grad_enabled):
        return True
    return is_first and (
        ask(py, torch.dispatch_modes) != 0
        or ask(py, torch.is_tracing) != 0
        or ask(py, torch.forward_level) != -1
    )


@inline
def describe_tensor(py: Python, key: CallKey, item: int, is_written: bool) -> None:
    """Through DLPack, if that tells the whole truth. A sparse tensor has no such view, for one."""
    torch, view, capsule = py.torch, 0, 0
    if not (is_followed(py, item, not key.has_tensor) or ask(py, torch.is_neg, item)):
        if torch.fill_view:
            view = address_of(local_record(DLTensor))
            view = 0 if call(torch.fill_view, item, view) & LOW_HALF else view
        elif capsule := call_python(py, torch.to_dlpack, item):
            view = call(py.PyCapsule_GetPointer, capsule, py.name)
    tensor, key.has_tensor = record_at(DLTensor, view), 1
    if view and is_as_it_seems(py, item, tensor):
        append(key, tensor.device)
        append(key, tensor.rank >> 32)
        size = item_size(tensor)
        describe_layout(key, tensor, tensor.data + tensor.offset, size, size, is_written)
    else:
        call(py.PyErr_Clear)
        refuse(key)
    call(py.Py_DecRef, capsule)


def item_size(tensor: DLTensor) -> int:
    return (tensor.rank >> 40 & 0xFF) // 8


@inline
def is_as_it_seems(py: Python, item: int, tensor: DLTensor) -> bool:
    """Not if it is a lazy conjugate, or its storage was freed: its address is then its offset."""
    if not tensor.strides or (
        tensor.rank >> 32 & 0xFF == COMPLEX and ask(py, py.torch.is_conj, item)
    ):
        return False
    data = tensor.data + tensor.offset
    if data > LARGEST_STORAGE or (tensor.rank & LOW_HALF and not word(tensor.shape).value):
        return True
    return 0 <= ask(py, py.torch.storage_offset, item) * item_size(tensor) < data


@inline
def describe_layout(
    key: CallKey,
    array: NumpyArray | DLTensor,
    data: int,
    itemsize: int,
    unit: int,
    is_written: bool,
) -> None:
    rank, shape, strides = array.rank & LOW_HALF, array.shape, array.strides
    append(key, itemsize << 32 | rank)
    low, high = data, data + itemsize
    for axis in range(rank):
        append_number(key, word(shape, axis).value)
    for axis in range(rank):
        append_number(key, stride := word(strides, axis).value * unit)
        reach = (word(shape, axis).value - 1) * stride
        low, high = low + min(reach, 0), high + max(reach, 0)
    add_span(key, low, high, is_written)


@inline
def add_span(key: CallKey, low: int, high: int, is_written: bool) -> None:
    if key.arrays == MAX_SPANS:
        refuse(key)
        return
    for other in range(key.arrays if is_written else 0):
        if low < word(key.spans, 2 * other + 1).value and word(key.spans, 2 * other).value < high:
            refuse(key)
    word(key.spans, 2 * key.arrays).value, word(key.spans, 2 * key.arrays + 1).value = low, high
    key.arrays += 1


@kernel
def describe_call(self: int, arguments: int, count: int) -> int:
    py, key, overflow = (
        record_at(Python, self + BYTES_DATA),
        local_record(CallKey),
        local_record(Word),
    )
    key.words, key.length = address_of(local_pointers(MAX_KEY_WORDS)), 1
    key.numbers, key.count = address_of(local_pointers(MAX_NUMBERS)), 0
    key.spans, key.arrays, key.has_tensor = address_of(local_pointers(2 * MAX_SPANS)), 0, 0
    lengths = integer(py, word(arguments, LENGTHS).value, overflow)
    for index in range(ATTRIBUTES, count):
        items, length = items_of(py, arguments, index)
        append(key, length if items != arguments + WORD * index else -1)
        for position in range(length):
            item = word(items, position).value
            kind = type_of(item)
            # 1 == 1.0 == True, but only one of them may be valid.
            append(key, item if kind == py.PyBool_Type else kind)
            if kind == py.PyLong_Type:
                if index == ATTRIBUTES and lengths >> min(position, 63) & 1:
                    append_number(key, integer(py, item, overflow))
                else:
                    append(key, integer(py, item, overflow))
                if overflow.value:
                    refuse(key)
            elif kind == py.PyFloat_Type:
                append(key, word(item + HEAD).value)
            elif kind == py.PyUnicode_Type:
                characters = call(py.PyUnicode_GetLength, item)
                append(key, characters)
                for place in range(min(characters, MAX_KEY_WORDS)):
                    append(key, call(py.PyUnicode_ReadChar, item, place) & LOW_HALF)
            elif kind != py.none and kind != py.PyBool_Type:
                if index == ATTRIBUTES:  # an array there counts by its value
                    refuse(key)
                elif kind == py.ndarray:
                    describe_ndarray(key, record_at(NumpyArray, item + HEAD), index > INPUTS)
                elif is_plain_tensor(py, item):
                    describe_tensor(py, key, item, index > INPUTS)
                elif index == INPUTS and is_formatted(py, item):
                    describe_formatted(py, key, item)
                else:
                    refuse(key)
    word(key.words).value = key.count
    for index in range(min(key.count, MAX_NUMBERS)):
        append(key, word(key.numbers, index).value)
    is_refused = key.length > MAX_KEY_WORDS or key.count > MAX_NUMBERS
    return call(py.PyBytes_FromStringAndSize, key.words, 0 if is_refused else WORD * key.length)


@kernel
def locate_operands(self: int, arguments: int, count: int) -> int:
    """An int is an address, and what is no array has the address 0. Outs count as written."""
    py, overflow, total = record_at(Python, self + BYTES_DATA), local_record(Word), 0
    for index in range(count):
        total += items_of(py, arguments, index)[1]
    result = call(py.PyBytes_FromStringAndSize, 0, WORD * total)
    if not result:
        return 0
    slot = result + BYTES_DATA
    for index in range(count):
        items, length = items_of(py, arguments, index)
        for position in range(length):
            item, address = word(items, position).value, 0
            if type_of(item) == py.ndarray:
                address = record_at(NumpyArray, item + HEAD).data
            elif type_of(item) == py.PyLong_Type:
                address = integer(py, item, overflow)
            elif is_plain_tensor(py, item):
                address = ask(py, py.torch.data_ptr, item)
                if address == FAILED or (index and ask(py, py.torch.mark_written, item) == FAILED):
                    call(py.Py_DecRef, result)
                    return 0
            elif type_of(item) != py.none and is_formatted(py, item):
                address = data_of(item).data
            word(slot).value = address
            slot += WORD
    word(slot, -1).value = word(slot, -1).value + ALIGNMENT - 1 & -ALIGNMENT  # the workspace
    return result


@kernel
def execute_tasks(self: int, arguments: int, count: int) -> int:
    """Runs those of each task's tiles that are in the range, without the GIL."""
    py, overflow = record_at(Python, self + BYTES_DATA), local_record(Word)
    tasks, first, stop, team = (
        integer(py, word(arguments, n).value, overflow) for n in (0, 1, 2, 3)
    )
    addresses = word(arguments, 4).value
    operands = addresses + BYTES_DATA
    workspace = word(operands + word(addresses + HEAD).value, -1).value
    thread = call(py.PyEval_SaveThread)
    while word(tasks).value:
        task = record_at(Task, word(tasks).value)
        run_task(task, operands, workspace, first, min(stop, task.tiles), team)
        tasks += WORD
    call(py.PyEval_RestoreThread, thread)
    return call(py.PyBytes_FromStringAndSize, 0, 0)


def _built_in(function: Kernel) -> Callable[..., bytes]:
    name = np.frombuffer(f"{function.function.__name__}\0".encode(), np.uint8)
    method = np.array([name.ctypes.data, function.compile().address, METH_FASTCALL, 0], np.int64)
    c_function("Py_IncRef", None, ctypes.py_object)((name, method, CAPSULE_NAME, TORCH))  # for good
    api = {symbol: c_address(symbol) for symbol in fields(Python) if symbol.startswith("Py")}
    types = {"ndarray": id(np.ndarray), "formatted": id(Formatted), "none": id(NoneType)}
    python = pack_record(Python, **api, **types, name=CAPSULE_NAME, torch=TORCH)
    parameters = ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p
    new = c_function("PyCFunction_NewEx", ctypes.py_object, *parameters)
    made: Callable[..., bytes] = new(method.ctypes.data, python.words.tobytes(), None)
    return made


def _on_first_use(*arguments: object) -> bytes:
    load()
    return describe(*arguments)


describe: Callable[..., bytes] = _on_first_use
locate: Callable[..., bytes]
execute: Callable[..., bytes]


def load() -> None:
    global describe, locate, execute
    if describe is _on_first_use:
        with LOADING:
            locate, execute = _built_in(locate_operands), _built_in(execute_tasks)
            describe = _built_in(describe_call)


def split_key(key: bytes) -> tuple[bytes, list[int]]:
    """Its form and its numbers."""
    words = memoryview(key).cast("q")
    size = len(words) - words[0]
    return key[: WORD * size], words[size:].tolist()
