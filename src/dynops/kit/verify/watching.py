"""The simulator's memory: it knows when each element was written, and so by which tile.

Time is `Traffic.clock`, which goes up by one at the start of each tile and at each write.
"""

import bisect
from collections import Counter
from dataclasses import dataclass, field
from types import EllipsisType
from typing import NamedTuple, cast

import numpy as np

from dynops.compiler.places import Misuse, SourceLine, calling_place
from dynops.compiler.tiles.functions import convert_array, widened
from dynops.compiler.tiles.views import Memory, Role, View
from dynops.core.dtypes import Array, part_dtype, parts

NEVER = -1


@dataclass(frozen=True, eq=False)
class Watched(Memory):
    """A dense array, with the times at which each of its real numbers was written and read."""

    data: Array = field(repr=False)
    written: Array = field(repr=False)  # the time of the last write
    read: Array = field(repr=False)  # the time of the first read in the latest step that read it

    def show(self, view: View) -> str:
        """Format a view's values for `print`, with `--` for those that have not been written."""
        places = addresses(view)
        values = self.data.reshape(-1).view(view.dtype)[places // view.dtype.itemsize]
        is_unwritten = self.written[places // part_dtype(view.dtype).itemsize] == NEVER
        is_unwritten &= self.role not in ("input", "table")
        return str(np.ma.masked_array(values.astype(widened(view.dtype)), is_unwritten))

    def index(self, address: int) -> str:
        """Name the element at a byte address, as in `x[2, 5]`."""
        index = np.unravel_index(address // self.data.itemsize, self.data.shape)
        return f"{self.name}[{', '.join(map(str, index))}]"


def watch(name: str, array: Array, role: Role) -> Watched:
    """Begin to watch an array, of which nothing has been written or read."""
    written, read = np.full((2, array.size * parts(array.dtype)), NEVER)
    return Watched(name, array.dtype, role, array, written, read)


def addresses(view: View) -> Array:
    """The byte address of each of a view's elements."""
    found = np.asarray(view.start)
    for length, stride in zip(view.shape, view.strides, strict=True):
        found = found[..., None] + np.arange(length) * stride
    return found


class Access(NamedTuple):
    """A read or write of a view's real elements. A gather moves each by `offsets` bytes."""

    view: View
    offsets: Array | None = None

    @property
    def memory(self) -> Watched:
        return cast(Watched, self.view.memory)

    @property
    def addresses(self) -> Array:
        return addresses(self.view) + (0 if self.offsets is None else self.offsets)

    def of(self, flat: Array) -> tuple[Array, Array | EllipsisType]:
        """Return an array and a key that select these elements from `flat`.

        `flat` has an item for each real number in the memory: its value, or a time from `Watched`.
        """
        view, size = self.view, self.view.dtype.itemsize
        if self.offsets is not None or not view.size:
            return flat, self.addresses // size
        start, *strides = (n // size * flat.itemsize for n in (view.start, *view.strides))
        return np.ndarray(view.shape, flat.dtype, flat.view(np.uint8), start, strides), ...

    def get(self, flat: Array) -> Array:
        array, key = self.of(flat)
        return np.asarray(array[key])

    def set(self, flat: Array, values: Array | int) -> None:
        array, key = self.of(flat)
        array[key] = values

    @property
    def numbers(self) -> Array:
        """All the real numbers in the memory, flat."""
        return self.memory.data.reshape(-1).view(self.view.dtype)

    def overlaps(self, other: "Access") -> bool:
        if self.memory.data is not other.memory.data:
            return False
        if self.offsets is None is other.offsets:  # neither is a gather
            return bool(np.shares_memory(self.get(self.numbers), other.get(other.numbers)))
        return bool(np.isin(self.addresses, other.addresses).any())


class Traffic:
    """Carries out reads and writes, and refuses those that break the rules of what tiles share."""

    def __init__(self) -> None:
        self.clock = self._step_start = 0
        self.counts: Counter[str] = Counter()  # bytes read and written, and operations
        self.writers: dict[str, SourceLine | None] = {}  # a line that writes each output
        self._starts, self._tiles = list[int](), list[int]()  # each tile's start time and number

    def start_step(self) -> None:
        self._step_start = self.clock + 1

    def start_tile(self, tile: int) -> None:
        self.clock += 1
        self._starts.append(self.clock)
        self._tiles.append(tile)

    def tile_at(self, time: int) -> int:
        """The tile that was running at a time."""
        return self._tiles[bisect.bisect(self._starts, time) - 1]

    def _by_another_tile(self, times: Array) -> Array:
        """Which times belong to another tile of this step, which could as well have run later."""
        return (times >= self._step_start) & (times < self._starts[-1])

    def _refuse(self, access: Access, times: Array, is_wrong: Array, message: str) -> None:
        """Raise `Misuse` about the first element at which `is_wrong` holds, if there is one."""
        if is_wrong.any():
            first = int(is_wrong.argmax())
            element = access.memory.index(access.addresses.flat[first])
            raise Misuse(message.format(element=element, tile=self.tile_at(times.flat[first])))

    def load(self, access: Access) -> tuple[Array, int]:
        """Read the elements, and return them with the time at which the latest was written."""
        memory, role = access.memory, access.memory.role
        if role == "range":
            return access.addresses.astype(memory.dtype), NEVER
        times = access.get(memory.written)
        if role not in ("input", "table"):
            who = "this tile has not" if role == "local" else "no tile has yet"
            message = f"read of unwritten {role} memory: {who} written {{element}}."
            earliest = self._starts[-1] if role == "local" else 0
            self._refuse(access, times, times < earliest, message)
            message = "race: this reads {element}, which tile {tile} of the same step writes."
            self._refuse(access, times, self._by_another_tile(times), message)
        values = access.get(access.numbers)
        if role != "local":
            before = access.get(memory.read)
            access.set(memory.read, np.where(before < self._step_start, self.clock, before))
            self.counts["read"] += values.nbytes
        return values.astype(widened(memory.dtype)), times.max(initial=NEVER)

    def store(self, access: Access, values: object) -> None:
        """Write the elements, unless that writes an output twice or races with another tile."""
        memory = access.memory
        if memory.role == "output":
            if memory.name not in self.writers:
                self.writers[memory.name] = calling_place()
            times = access.get(memory.written)
            message = "output written twice: tile {tile} has already written {element}."
            self._refuse(access, times, times != NEVER, message)
        elif memory.role != "local":
            for verb, flat in {"writes": memory.written, "reads": memory.read}.items():
                times = access.get(flat)
                message = "race: this writes {element}, which tile {tile} of the same step "
                self._refuse(access, times, self._by_another_tile(times), f"{message}{verb}.")
        if memory.role != "local":
            self.counts["written"] += access.view.size * memory.dtype.itemsize
        self.clock += 1
        access.set(access.numbers, convert_array(values, memory.dtype))
        access.set(memory.written, self.clock)
