"""A check that CPython's and NumPy's objects are laid out as `objects.py` reads them."""

import ctypes
import platform
import struct
from collections.abc import Iterator

import numpy as np

from dynops.compiler.pointers import WORD, RecordClass, fields
from dynops.compiler.records import address, float_bits
from dynops.core.errors import CompileError
from dynops.core.spec import Formatted
from dynops.runtime.cpu import call_key, objects


def check_offsets() -> None:
    """Read sample objects as compiled code would, and raise at the first wrong answer."""
    for what, found, expected in _readings():
        if found != expected:
            raise CompileError(
                f"dynops reads Python's objects directly, but {what} is not where it expects, in "
                f"{platform.python_implementation()} {platform.python_version()} with NumPy "
                f"{np.__version__}. Use a newer dynops, or an older Python or NumPy."
            )


def _word(place: int, index: int = 0) -> int:
    return ctypes.c_int64.from_address(place + WORD * index).value


def _fields(record: RecordClass, item: object) -> dict[str, int]:
    """Read the words after an object's head as a record's fields."""
    return {name: _word(id(item) + objects.HEAD, n) for n, name in enumerate(fields(record))}


def _readings() -> Iterator[tuple[str, object, object]]:
    """Yield what is read, the value that is found, and the true value.

    No pointer is followed until the fields beside it have proved right.
    """
    head, number, text = objects.HEAD, 1.25, b"12345678"
    items = number, text, None
    yield "an object's type", _word(id(items) + head, -1), id(tuple)
    yield "a tuple's length", _word(id(items) + head), len(items)
    yield "a tuple's first item", _word(id(items) + objects.TUPLE_ITEMS), id(number)
    yield "a float's value", _word(id(number) + head), float_bits(number)
    yield "the length of bytes", _word(id(text) + head), len(text)
    yield "the data of bytes", ctypes.string_at(id(text) + objects.BYTES_DATA, len(text)), text

    whole = np.zeros((5, 14), "float32")
    array = whole[1:, ::2]
    found = _fields(objects.NumpyArray, array)
    yield "an array's data", (found["data"], address(array)), (array.ctypes.data,) * 2
    yield "an array's rank", found["rank"] & objects.LOW_HALF, array.ndim
    yield "an array's base and dtype", (found["base"], found["dtype"]), (id(whole), id(array.dtype))
    yield "an array's shape", (_word(found["shape"]), _word(found["shape"], 1)), array.shape
    yield "an array's strides", (_word(found["strides"]), _word(found["strides"], 1)), array.strides
    for array.flags.writeable in (True, False):
        flag = _fields(objects.NumpyArray, array)["flags"] & call_key.NPY_WRITEABLE
        yield "an array's flag for writing", bool(flag), array.flags.writeable

    for dtype in map(np.dtype, ("<f4", ">f4", "c16", "V24")):
        packed = ctypes.string_at(id(dtype) + objects.DTYPE_CODES, WORD)
        kind, _, order, _, index = struct.unpack("cccci", packed)
        codes = kind.decode(), order.decode(), index == call_key.NPY_VOID, index
        yield "a dtype's kind", codes, (dtype.kind, dtype.byteorder, dtype.kind == "V", dtype.num)
        size = _word(id(dtype) + objects.DTYPE_ITEMSIZE) & objects.LOW_HALF
        yield "a dtype's size", size, dtype.itemsize

    formatted = Formatted(whole.shape, whole, "sample")
    slots = _fields(objects.FormattedSlots, formatted)
    yield "a class's slot", (slots["data"], slots["shape"]), (id(whole), id(formatted.shape))
