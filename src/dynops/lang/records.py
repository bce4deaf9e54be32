"""The host's side of a record: packing Python values into the words that a kernel reads."""

import struct
from dataclasses import dataclass
from typing import Any

import numpy as np

from dynops.core.dtypes import Array
from dynops.lang.pointers import RecordClass, fields


@dataclass(frozen=True, eq=False)
class Packed:
    """Read-only words at a fixed address. They keep alive whatever they point to."""

    words: Array
    referents: tuple[Any, ...]
    address: int


def pack(record: RecordClass, **values: Any) -> Packed:
    """Fill a record from numbers, arrays, routines and packed records.

    A list becomes a pointer to its items, followed by a zero word. None is the null pointer.
    """
    declared = fields(record)
    if values.keys() != declared.keys():
        raise TypeError(f"{record.__name__} has fields {list(declared)}, not {list(values)}")
    is_float = {name: isinstance(k, np.dtype) and k.kind == "f" for name, k in declared.items()}
    return _pack([float(values[name]) if is_float[name] else values[name] for name in declared])


def _pack(items: list[Any]) -> Packed:
    items = [_pack([*item, None]) if isinstance(item, list) else item for item in items]
    words = np.array([_word(item) for item in items], np.int64)
    words.flags.writeable = False
    return Packed(words, tuple(items), words.ctypes.data)


def _word(item: Any) -> int:
    if item is None:
        return 0
    if isinstance(item, float):
        return int(struct.unpack("q", struct.pack("d", item))[0])
    if isinstance(item, np.ndarray):
        if not item.flags.c_contiguous:
            raise TypeError("a record can only point to a contiguous array")
        return item.ctypes.data
    return int(getattr(item, "address", item))
