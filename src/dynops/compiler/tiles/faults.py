"""How a compiled tile kernel reports a broken rule, such as an index that is out of bounds.

The first tile to fail a check writes a note at the start of the workspace, and returns. The note
holds the number of the check, the number of the tile, and the numbers for the check's message.
The host reads it after the run, and raises.
"""

import contextlib
import ctypes
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from dynops.compiler.flow import only_if
from dynops.compiler.places import SourceLine, located
from dynops.compiler.pointers import WORD, Mutable, as_int64, record_at
from dynops.compiler.system import compare_and_swap
from dynops.compiler.tiles.flow import Integer, pointer, value_of
from dynops.compiler.tiles.operands import Number
from dynops.compiler.values import INT64, branch, emit
from dynops.core.errors import KernelError

Site = tuple[str, SourceLine | None]  # a message with braces for its numbers, and the author's line
RARELY_FAILS = [1 << 20, 1]  # branch weights, which tell LLVM that a check nearly always passes
MAX_NUMBERS = 135  # the tile's number, and two shapes with as many axes as NumPy allows
NOTE_BYTES = WORD * (1 + MAX_NUMBERS)


class Note(Mutable):
    """The first word of the note."""

    site: int  # the number of the failed check, from 1; 0 while all is well


class Faults(NamedTuple):
    """The run-time checks of one kernel."""

    sites: list[Site]

    def emit_check(
        self, holds: object, site: Site, workspace: Number, numbers: Sequence[Integer]
    ) -> None:
        """Emit code that writes the note and leaves the kernel unless the condition holds."""
        self.sites.append(site)
        before, (fine, broken) = emit().block, branch(holds)
        before.terminator.set_weights(RARELY_FAILS)
        emit().position_at_end(broken)
        note = record_at(Note, workspace.value)  # type: ignore[arg-type]
        with only_if(compare_and_swap(note, "site", 0, len(self.sites))):
            for index, number in enumerate(numbers[:MAX_NUMBERS], 1):
                as_int64(pointer(workspace))[index] = value_of(number, INT64)  # type: ignore[assignment]
        emit().ret_void()
        emit().position_at_end(fine)

    @contextlib.contextmanager
    def monitor(self, operator: str, _: bytes, workspace: int) -> Iterator[None]:
        """Erase the note before a step runs, and raise the fault that it holds afterwards."""
        site = ctypes.c_int64.from_address(workspace)
        site.value = 0
        yield
        if site.value:
            message, place = self.sites[site.value - 1]
            tile, *numbers = (ctypes.c_int64 * MAX_NUMBERS).from_address(workspace + WORD)
            message = f"{operator}: tile {tile}: {message.format(*numbers)}"
            raise KernelError(located(message, place))
