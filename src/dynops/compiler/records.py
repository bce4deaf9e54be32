"""The host's side of a record: packing Python values into the words that a kernel reads."""

from __future__ import annotations

import array
import ctypes
import functools
import struct
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from dynops.compiler.pointers import RecordClass, fields
from dynops.core.dtypes import Array
from dynops.core.replay import opaque
from dynops.core.spec import Spec, extent


class Packed(NamedTuple):
    """A packed record or list: words at a fixed address, which must never be changed.

    It keeps alive whatever the words point to.
    """

    address: int
    words: array.array[int]
    referents: list[object]  # the item that each word was made from

    def essence(self) -> object:
        """The packed values, without the address. `are_alike` compares these."""
        return self.referents


def pack_record(record: RecordClass, **values: object) -> Packed:
    """Fill a record from numbers, arrays, routines and packed records.

    A list goes through `pack_list`. None is the null pointer.
    """
    declared = fields(record)
    if values.keys() != declared.keys():
        raise TypeError(f"{record.__name__} has fields {list(declared)}, not {list(values)}")
    for name in _float_fields(record):
        values[name] = float_bits(values[name])
    return _pack([values[name] for name in declared])


def pack_list(items: Sequence[object]) -> Packed:
    """Pack each item into a word, and end the list with a zero word."""
    return _pack([*items, None])


def float_bits(number: object) -> int:
    """The bits of a float64, as a signed word."""
    return int(struct.unpack("q", struct.pack("d", number))[0])


@functools.cache
def _float_fields(record: RecordClass) -> list[str]:
    return [name for name, kind in fields(record).items() if getattr(kind, "kind", "") == "f"]


@opaque
def _pack(items: list[Any]) -> Packed:
    items = [pack_list(item) if type(item) is list else item for item in items]
    words = array.array("q", [item if type(item) is int else _word(item) for item in items])
    return Packed(words.buffer_info()[0], words, items)


def _word(item: Any) -> Any:
    """The word that stands for an item: its address if it has one, or else the item itself."""
    if item is None:
        return 0
    if isinstance(item, np.ndarray):
        if not item.flags.c_contiguous:
            raise TypeError("a record can only point to a contiguous array")
        return address(item)
    return getattr(item, "address", item)


_word_at, _DATA_OFFSET = ctypes.c_size_t.from_address, object.__basicsize__


def address(array: Array) -> int:
    """The address of an array's data, at a fifth of the cost of `array.ctypes.data`.

    It reads the same word as NumPy's PyArray_DATA.
    """
    return _word_at(id(array) + _DATA_OFFSET).value


def array_at(start: int, spec: Spec) -> Array:
    """A NumPy view of the operand at an address. The caller keeps the memory alive."""
    low, high = extent(spec)
    memory: Any = (ctypes.c_char * (high - low)).from_address(start + low)
    return np.ndarray(spec.shape, spec.dtype, memory, -low, spec.strides)
