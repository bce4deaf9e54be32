"""What a double buffer means on a CPU: memory works while the kernel computes on the buffer.

Its next fill is fetched, and so is the next stretch of each output. Both are guessed to follow the
last in memory. A wrong guess costs only bandwidth.
"""

from typing import Any

from dynops.compiler.system import CACHE_LINE, prefetch
from dynops.compiler.tiles.flow import counter, pointer
from dynops.compiler.tiles.operands import Expression, Number
from dynops.compiler.tiles.pieces import views_in
from dynops.compiler.tiles.views import View


class _Cursor:
    def __init__(self, start: Any, itemsize: int, *, for_writing: bool) -> None:
        self._address, self._itemsize, self._for_writing = counter(start), itemsize, for_writing

    def move_past(self, view: View) -> None:
        self._itemsize = view.dtype.itemsize
        self._address.set(view.start + view.size * self._itemsize)

    def fetch(self, elements: int) -> None:
        address, nbytes = Number(self._address.get()), elements * self._itemsize
        for line in range(0, nbytes, CACHE_LINE):
            prefetch(pointer(address + line), self._for_writing)
        self._address.set(address + nbytes)


class Prefetcher:
    def __init__(self, outputs: list[View], double_buffers: list[View]) -> None:
        self._outputs = {
            v.memory.name: _Cursor(v.start, v.dtype.itemsize, for_writing=True) for v in outputs
        }
        self._fills = {
            v.memory.name: _Cursor(v.start, 0, for_writing=False) for v in double_buffers
        }

    def note(self, target: View, source: Any) -> None:
        name = target.memory.name
        if name in self._outputs:
            self._outputs[name].move_past(target)
        elif name in self._fills and isinstance(source, View) and source.memory.role == "input":
            self._fills[name].move_past(source)

    def keep_pace(self, target: View | None, source: Any, lanes: int) -> None:
        """Fetch as many elements as one turn of an assignment's or reduction's loop uses."""
        names = [view.memory.name for view in views_in(source) if isinstance(source, Expression)]
        cursors = [cursor for name, cursor in self._fills.items() if name in names]
        if cursors and target is not None and target.memory.role == "local":
            cursors += self._outputs.values()
        for cursor in cursors:
            cursor.fetch(lanes)
