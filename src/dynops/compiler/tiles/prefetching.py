"""Prefetching the next tile's input and output while a kernel computes from a double buffer.

A double buffer is a local buffer that was declared with `double=True`. No second copy of it is
made: the input that will fill it next is only brought into the cache.
"""

from dynops.compiler.system import CACHE_LINE, prefetch
from dynops.compiler.tiles.flow import counter, pointer
from dynops.compiler.tiles.operands import Expression, Number
from dynops.compiler.tiles.vector_loop import views_in
from dynops.compiler.tiles.views import View


class _Cursor:
    """The next address to prefetch in one array."""

    def __init__(self, start: int, itemsize: int, *, for_writing: bool) -> None:
        self._address, self._itemsize, self._for_writing = counter(start), itemsize, for_writing

    def move_past(self, view: View) -> None:
        """Point just after a view's elements, where the next tile probably goes on."""
        self._itemsize = view.dtype.itemsize
        self._address.set(view.start + view.size * self._itemsize)

    def fetch(self, elements: int) -> None:
        """Prefetch some elements, and move past them."""
        address, nbytes = Number(self._address.get()), elements * self._itemsize
        for line in range(0, nbytes, CACHE_LINE):
            prefetch(pointer(address + line), self._for_writing)
        self._address.set(address + nbytes)


class Prefetcher:
    """A cursor in each of a kernel's outputs, and in the input that fills each double buffer."""

    def __init__(self, outputs: list[View], double_buffers: list[View]) -> None:
        self._outputs = {
            v.memory.name: _Cursor(v.start, v.dtype.itemsize, for_writing=True) for v in outputs
        }
        # An item size of 0 keeps a cursor still until its buffer is first filled.
        self._fills = {
            v.memory.name: _Cursor(v.start, 0, for_writing=False) for v in double_buffers
        }

    def note(self, target: View, source: object) -> None:
        """Note an assignment. If it fills a double buffer or writes an output, move its cursor."""
        name = target.memory.name
        if name in self._outputs:
            self._outputs[name].move_past(target)
        elif name in self._fills and isinstance(source, View) and source.memory.role == "input":
            self._fills[name].move_past(source)

    def keep_pace(self, target: View | None, source: object, lanes: int) -> None:
        """Prefetch as many elements as one iteration of an assignment or a reduction uses."""
        names = [view.memory.name for view in views_in(source) if isinstance(source, Expression)]
        cursors = [cursor for name, cursor in self._fills.items() if name in names]
        if cursors and target is not None and target.memory.role == "local":
            cursors += self._outputs.values()
        for cursor in cursors:
            cursor.fetch(lanes)
