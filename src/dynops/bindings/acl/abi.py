"""What crosses the C boundary: 64-bit words, opaque handles, and the statuses of `acl.h`."""

import ctypes
import itertools
import struct
from typing import ClassVar, Generic, TypeVar

from dynops.core.errors import Error, MissingArgumentError


class NotInitializedError(Error):
    status = 100001


class InitializedError(Error):
    status = 100002


class BadPointerError(Error):
    status = 100003


class BadHandleError(Error):
    status = 100004


class InUseError(Error):
    status = 100005


def not_null(**pointers: int) -> None:
    """Refuse the first of these pointers that is NULL, by its name."""
    for name, pointer in pointers.items():
        if not pointer:
            raise MissingArgumentError(f"{name} is NULL.")


def signed(word: int) -> int:
    """Read an unsigned 64-bit word as a signed one."""
    return word - (word >> 63 << 64)


def read(address: int, count: int, code: str) -> tuple[int, ...]:
    """Read an array of 8-byte numbers, whose type is a format code of `struct`."""
    return struct.unpack(f"{count}{code}", ctypes.string_at(address, 8 * count)) if count else ()


def write(address: int, word: int) -> None:
    ctypes.c_uint64.from_address(address).value = word


T = TypeVar("T")

KIND_SHIFT, FIRST_KIND, STEP = 48, 0xD0, 16  # handles lie far above any real address


class Handles(Generic[T]):
    """The live objects of one kind, by the opaque handles that a C program holds.

    No handle is used twice, so a stale one is told from a foreign one. `noun` and `fate` are the
    words for those two errors.
    """

    _kinds: ClassVar = itertools.count(FIRST_KIND)

    def __init__(self, noun: str, fate: str) -> None:
        self._noun, self._fate = noun, fate
        self._first = self._next = next(self._kinds) << KIND_SHIFT
        self.live: dict[int, T] = {}

    def add(self, item: T) -> int:
        handle, self._next = self._next, self._next + STEP
        self.live[handle] = item
        return handle

    def get(self, handle: int, name: str) -> T:
        if (item := self.live.get(handle)) is not None:
            return item
        not_null(**{name: handle})
        if handle in range(self._first, self._next, STEP):
            raise BadHandleError(f"{name} {self._fate}")
        raise BadHandleError(f"{name} ({handle:#x}) is not {self._noun}.")

    def pop(self, handle: int, name: str) -> T:
        self.get(handle, name)
        return self.live.pop(handle)
