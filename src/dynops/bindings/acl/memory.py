"""A C program's memory, with each allocation's bounds, life and queued users.

On the CPU, device memory is ordinary pages. `gpu_memory.py` puts it on a GPU.
"""

import bisect
import contextlib
import ctypes
import mmap
from collections import deque
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from dynops.bindings.acl.abi import BadPointerError, InUseError, not_null
from dynops.compiler.records import address
from dynops.core.dtypes import Array
from dynops.core.errors import OutOfMemoryError, show_bytes
from dynops.core.limits import usable_memory
from dynops.core.spec import Spec
from dynops.runtime.arrays import Tensor
from dynops.runtime.backend import Backend
from dynops.runtime.streams import Event, Stream


class Queue:
    """A stream, with counts of the work that was launched on it and that has been waited for.

    Work counts as pending until it is waited for, so that a missing wait fails on every run.
    """

    def __init__(self) -> None:
        self.stream = Stream()
        self.launched = self.awaited = 0

    def synchronize(self) -> None:
        launched = self.launched
        try:
            self.stream.synchronize()
        finally:
            self.awaited = max(self.awaited, launched)


# Freed memory gives back its pages but keeps its addresses, so that none is handed out again.
QUARANTINED_BLOCKS, QUARANTINED_BYTES = 4096, 4 << 30
HUGE_PAGES_FROM = 4 << 20


class Use(NamedTuple):
    """Queued work that uses a block."""

    number: int  # its position among its queue's launches
    event: Event
    function: str


class Block:
    """One allocation, on the host or the device."""

    is_on_gpu = False

    def __init__(self, memory: Array | Tensor, start: int, nbytes: int, *, on_device: bool) -> None:
        """Wrap `memory`. It has a spare byte, so that a pointer to the end is in no other block."""
        self.bytes, self.start, self.nbytes, self.on_device = memory, start, nbytes, on_device
        self.is_freed = False
        self.uses: dict[Queue, Use] = {}  # the latest on each queue

    def view(self, spec: Spec, offset: int) -> Array | Tensor:
        """View the bytes from `offset` on as an array of the block's device."""
        raise NotImplementedError

    def give_back(self) -> None:
        """Return the memory to the system."""
        raise NotImplementedError

    def pending(self) -> dict[Queue, Use]:
        """The uses of this block that the program has not yet waited for."""
        self.uses = {queue: use for queue, use in self.uses.items() if use.number > queue.awaited}
        return self.uses

    def overlaps(self, other: "Block") -> bool:
        return self.start <= other.start + other.nbytes and other.start <= self.start + self.nbytes

    def check(self, name: str, start: int, stop: int) -> None:
        """Refuse a range of addresses unless it lies in this block, and the block is not freed."""
        if self.is_freed:
            raise BadPointerError(f"{name} points to memory that has been freed.")
        if start < self.start or stop > self.start + self.nbytes:
            raise BadPointerError(
                f"{name} reaches from byte {start - self.start} to byte {stop - self.start} of "
                f"its allocation, which has only {self.nbytes}."
            )


class Pages(Block):
    """A block in the host's memory, mapped by itself so that freeing it returns its pages."""

    def __init__(self, nbytes: int, *, on_device: bool) -> None:
        self._pages = mmap.mmap(-1, nbytes + 1, flags=mmap.MAP_PRIVATE)
        if nbytes >= HUGE_PAGES_FROM:
            self._advise("MADV_HUGEPAGE")
        memory = np.frombuffer(self._pages, np.uint8)
        super().__init__(memory, address(memory), nbytes, on_device=on_device)

    def _advise(self, advice: str) -> None:
        with contextlib.suppress(AttributeError, OSError):
            self._pages.madvise(getattr(mmap, advice))

    def view(self, spec: Spec, offset: int) -> Array:
        return np.ndarray(spec.shape, spec.dtype, self.bytes, offset, spec.strides)

    def give_back(self) -> None:
        self._advise("MADV_DONTNEED")


def note_use(blocks: Iterable[Block | None], queue: Queue, event: Event, function: str) -> None:
    """Record that newly queued work uses these blocks."""
    queue.launched += 1
    use = Use(queue.launched, event, function)
    for block in filter(None, blocks):
        block.uses[queue] = use


class DeviceMemory:
    """All of a program's allocations, and the checks on the pointers that it passes."""

    def __init__(self, backend: Backend) -> None:
        self.backend = backend
        self._starts: list[int] = []  # sorted
        self._blocks: dict[int, Block] = {}
        self._freed: deque[Block] = deque()
        self._limit, self._live_bytes, self._freed_bytes = usable_memory(), 0, 0

    def live(self) -> list[Block]:
        return [block for block in self._blocks.values() if not block.is_freed]

    def new_block(self, nbytes: int, *, on_device: bool) -> Block:
        return Pages(nbytes, on_device=on_device)

    def empty_array(self, spec: Spec) -> Array | Tensor:
        """An array with no elements."""
        return np.empty(spec.shape, spec.dtype)

    def move(self, target: int, source: int, count: int, blocks: list[Block | None]) -> None:
        """Copy bytes. `blocks` are those of the source and of the target."""
        ctypes.memmove(target, source, count)

    def fill(self, target: int, value: int, count: int, block: Block | None) -> None:
        ctypes.memset(target, value, count)

    def allocate(self, nbytes: int, *, on_device: bool) -> int:
        """Make a block within the memory limit, and return its address."""
        try:
            if self._live_bytes + nbytes > self._limit:
                raise MemoryError
            block = self.new_block(nbytes, on_device=on_device)
        except (MemoryError, OSError):
            raise OutOfMemoryError(
                f"{show_bytes(nbytes)} cannot be allocated: {show_bytes(self._live_bytes)} of "
                f"{show_bytes(self._limit)} are in use."
            ) from None
        if block.is_on_gpu:  # a GPU hands the same addresses out again
            for freed in [each for each in self._freed if each.overlaps(block)]:
                self._forget(freed)
        bisect.insort(self._starts, block.start)
        self._blocks[block.start] = block
        self._live_bytes += nbytes
        return block.start

    def find(self, pointer: int) -> Block | None:
        """The block that a pointer lies in, live or freed, or None."""
        index = bisect.bisect(self._starts, pointer)
        block = self._blocks[self._starts[index - 1]] if index else None
        return block if block and pointer <= block.start + block.nbytes else None

    def checked(self, name: str, pointer: int, nbytes: int, *, on_device: bool) -> Block | None:
        """Check some bytes, and return their block, or None for the program's own memory."""
        not_null(**{name: pointer})
        block = self.find(pointer)
        check_side(name, pointer, block, on_device=on_device)
        if block:
            block.check(name, pointer, pointer + nbytes)
        return block

    def free(self, pointer: int, *, on_device: bool) -> None:
        """Free a block, unless the pointer is not its start or queued work still uses it."""
        block, maker = self.find(pointer), "aclrtMalloc" if on_device else "aclrtMallocHost"
        if not block or block.on_device != on_device:
            raise BadPointerError(f"{pointer:#x} did not come from {maker}.")
        if block.is_freed:
            raise BadPointerError(f"{pointer:#x} has been freed already.")
        if pointer != block.start:
            raise BadPointerError(
                f"{pointer:#x} is {pointer - block.start} bytes into its allocation."
            )
        for use in block.pending().values():
            raise InUseError(
                f"{pointer:#x} is used by a queued {use.function}. Synchronise its stream first."
            )
        self.release(block)

    def release(self, block: Block) -> None:
        """Give back a block's memory, but remember its addresses to catch a later use."""
        block.is_freed = True
        block.give_back()
        self._live_bytes -= block.nbytes
        self._freed_bytes += block.nbytes
        self._freed.append(block)
        while len(self._freed) > QUARANTINED_BLOCKS or self._freed_bytes > QUARANTINED_BYTES:
            self._forget(self._freed[0])

    def _forget(self, block: Block) -> None:
        self._freed.remove(block)
        self._freed_bytes -= block.nbytes
        del self._blocks[block.start], self._starts[bisect.bisect_left(self._starts, block.start)]


def check_side(name: str, pointer: int, block: Block | None, *, on_device: bool) -> None:
    """Refuse a host pointer where device memory is needed, and the reverse."""
    if on_device and not (block and block.on_device):
        raise BadPointerError(f"{name} ({pointer:#x}) is not device memory from aclrtMalloc.")
    if not on_device and block and block.on_device:
        raise BadPointerError(f"{name} is device memory, but the kind of copy says host.")
