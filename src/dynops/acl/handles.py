"""Opaque pointers for C. No number is used twice, so a stale one is always recognised."""

import itertools
from typing import ClassVar, Generic, TypeVar

from dynops.acl.errors import BadHandleError, not_null

T = TypeVar("T")

KIND_SHIFT, FIRST_KIND, STEP = 48, 0xD0, 16  # far above any real address


class Handles(Generic[T]):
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
