"""How a compiled tile kernel reports a broken rule: it notes it in the workspace, and stops."""

import ctypes
from collections.abc import Sequence
from typing import Any

from dynops.compiler.places import Place, located
from dynops.compiler.pointers import WORD, Mutable, record_at, words
from dynops.compiler.system import compare_and_swap
from dynops.compiler.tiles.flow import pointer, value_of, when
from dynops.compiler.tiles.operands import Number
from dynops.compiler.values import INT64, branch, emit
from dynops.core.errors import KernelError

Site = tuple[str, Place | None]  # a message with braces for its numbers, and the author's line
RARELY = [1 << 20, 1]  # branch weights
MAX_NUMBERS = 135  # the tile's, and two shapes with as many axes as NumPy allows
NOTE_BYTES = WORD * (1 + MAX_NUMBERS)


class Note(Mutable):
    """At the start of the workspace. The tile's number and the message's follow."""

    site: int  # from 1; 0 while all is well


class Faults:
    def __init__(self, sites: list[Site]) -> None:
        self._sites = sites

    def emit_check(self, holds: Any, site: Site, workspace: Number, numbers: Sequence[Any]) -> None:
        self._sites.append(site)
        before, (fine, broken) = emit().block, branch(holds)
        before.terminator.set_weights(RARELY)
        emit().position_at_end(broken)
        note = record_at(Note, workspace.value)  # type: ignore[arg-type]
        with when(Number(compare_and_swap(note, "site", 0, len(self._sites)))):  # type: ignore[arg-type]
            for index, number in enumerate(numbers[:MAX_NUMBERS], 1):
                words(pointer(workspace))[index] = value_of(number, INT64)  # type: ignore[assignment]
        emit().ret_void()
        emit().position_at_end(fine)

    def clear(self, workspace: int) -> None:
        ctypes.c_int64.from_address(workspace).value = 0

    def check(self, workspace: int, operator: str) -> None:
        if site := ctypes.c_int64.from_address(workspace).value:
            message, place = self._sites[site - 1]
            tile, *numbers = (ctypes.c_int64 * MAX_NUMBERS).from_address(workspace + WORD)
            raise KernelError(
                located(f"{operator}: tile {tile}: {message.format(*numbers)}", place)
            )
