"""CPython's, NumPy's and PyTorch's objects, as compiled code reads them."""

import numpy as np

from dynops.compiler import Mutable, Record, inline
from dynops.compiler.pointers import WORD, fields, local_record, record_at
from dynops.compiler.system import call

# Where things lie in CPython's and NumPy's objects, in bytes.
HEAD = object.__basicsize__  # an object's head ends with its type; a length or a float follows
TUPLE_ITEMS, BYTES_DATA = tuple.__basicsize__, bytes.__basicsize__ - 1
DTYPE_CODES = HEAD + WORD  # one word: the kind, the byte order and the type's number
DTYPE_ITEMSIZE = HEAD + WORD * (2 if np.__version__.startswith("1.") else 3)
LOW_HALF = 0xFFFF_FFFF  # the part of a word that holds a C int
FAILED = -2  # an answer from `ask`, with an exception set


class Torch(Record):
    """The addresses of PyTorch's types and functions. All are 0 until `runtime.tensors` loads."""

    tensor: int
    parameter: int
    requires_grad: int
    is_grad_enabled: int
    is_neg: int
    is_conj: int
    storage_offset: int
    dispatch_modes: int  # returns how many dispatch modes are active
    is_tracing: int
    forward_level: int  # returns the level of forward-mode differentiation, or -1 outside it
    to_dlpack: int
    fill_view: int  # a C function, ten times as fast as `to_dlpack`; 0 if PyTorch lacks it
    data_ptr: int
    mark_written: int  # raises a tensor's version, so that autograd sees the write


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
    none: int  # the type of None, not None itself
    name: int  # a C string: the name of DLPack's capsules
    torch: Torch


class Word(Mutable):
    """One word of memory. As a record, it is exempt from the bounds-checked build's checks."""

    value: int


class NumpyArray(Record):
    """PyArrayObject, after its head."""

    data: int
    rank: int  # in the low half
    shape: int  # the address of the lengths
    strides: int  # the address of the strides, which are in bytes
    base: int
    dtype: int
    flags: int


class FormattedSlots(Record):
    """The first two slots of a `Formatted` object."""

    data: int
    shape: int


class DLTensor(Mutable):
    """DLPack's description of a tensor."""

    data: int
    device: int
    rank: int  # in the low half; then 8 bits for the kind, 8 for the size in bits, 16 for the lanes
    shape: int  # the address of the lengths
    strides: int  # the address of the strides, which are in elements
    offset: int  # in bytes, from `data` to the first element


def word(address: int, index: int = 0) -> Word:
    """One word in an array of words, to read or to write."""
    return record_at(Word, address + WORD * index)


def read(address: int, index: int = 0) -> int:
    """The value of a word in an array of words."""
    return word(address, index).value


def type_of(item: int) -> int:
    """The address of a Python object's type."""
    return read(item + HEAD, -1)


def integer(py: Python, item: int, overflow: Word) -> int:
    """The value of a Python int. `overflow` is set if it does not fit 64 bits."""
    overflow.value = 0
    return call(py.PyLong_AsLongLongAndOverflow, item, overflow)


@inline
def items_of(py: Python, arguments: int, index: int) -> tuple[int, int]:
    """The address of an argument's items, and how many there are."""
    argument = read(arguments, index)
    if type_of(argument) == py.PyTuple_Type:
        return argument + TUPLE_ITEMS, read(argument + HEAD)
    return arguments + WORD * index, 1


@inline
def is_plain_tensor(py: Python, item: int) -> bool:
    """Whether an object is exactly a `Tensor` or a `Parameter`, and of no subclass."""
    return type_of(item) == py.torch.tensor or type_of(item) == py.torch.parameter


def is_formatted(py: Python, item: int) -> int:
    return call(py.PyType_IsSubtype, type_of(item), py.formatted) & LOW_HALF


def data_of(item: int) -> NumpyArray:
    """The NumPy array inside a `Formatted` object."""
    return record_at(NumpyArray, record_at(FormattedSlots, item + HEAD).data + HEAD)


def call_python(py: Python, function: int, item: int | None) -> int:
    """Call a Python function with one argument or none. Returns a new reference, or else 0."""
    (argument := local_record(Word)).value = 0 if item is None else item
    return call(py.PyObject_Vectorcall, function, argument, int(item is not None), 0)


@inline
def ask(py: Python, function: int, item: int | None = None) -> int:
    """Call a Python function, and return its result as an integer.

    None gives 0. If the function raises, the answer is `FAILED`.
    """
    result, answer = call_python(py, function, item), FAILED
    if result:
        answer = 0 if type_of(result) == py.none else integer(py, result, local_record(Word))
        call(py.Py_DecRef, result)
    return answer
