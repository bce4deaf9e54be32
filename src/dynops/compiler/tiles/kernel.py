"""`@dynops.kernel`: the code for one tile, and how it reports a broken rule at run time."""

import ctypes
import functools
from collections.abc import Callable, Sequence
from dataclasses import replace
from types import FunctionType
from typing import Any, NamedTuple

import numpy as np

from dynops.compiler.fingerprint import Traced
from dynops.compiler.kernel import Routine, Trace, load_routine
from dynops.compiler.places import Place, located
from dynops.compiler.pointers import WORD, Mutable, as_int64, record_at
from dynops.compiler.system import compare_and_swap
from dynops.compiler.tiles.arguments import Signature
from dynops.compiler.tiles.flow import pointer, value_of, when
from dynops.compiler.tiles.multiplying import Packing, packing_for
from dynops.compiler.tiles.operands import Number
from dynops.compiler.values import INT64, branch, emit
from dynops.core.device import Device
from dynops.core.errors import InvalidTypeError, KernelError
from dynops.core.forking import LOADING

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

    def emit_check(
        self, holds: object, site: Site, workspace: Number, numbers: Sequence[Any]
    ) -> None:
        self._sites.append(site)
        before, (fine, broken) = emit().block, branch(holds)
        before.terminator.set_weights(RARELY)
        emit().position_at_end(broken)
        note = record_at(Note, workspace.value)  # type: ignore[arg-type]
        with when(Number(compare_and_swap(note, "site", 0, len(self._sites)))):  # type: ignore[arg-type]
            for index, number in enumerate(numbers[:MAX_NUMBERS], 1):
                as_int64(pointer(workspace))[index] = value_of(number, INT64)  # type: ignore[assignment]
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


PARAMETERS = 5  # of a step's routine: arguments, operands, first tile, stop tile, scratch


class Notes(NamedTuple):
    """What the host must know of a kernel's code."""

    sites: list[Site]  # of its checks
    gemm_dtypes: list[str]


class Compiled(NamedTuple):
    routine: Routine
    faults: Faults
    packings: list[Packing]  # one for each dtype that it multiplies matrices in


class TileKernel(Traced):
    def __init__(self, function: Callable[..., None]) -> None:
        if not isinstance(function, FunctionType):
            raise InvalidTypeError(f"kernel: {function!r} must be a Python function.")
        functools.update_wrapper(self, function)
        super().__init__(function)
        self._compiled: dict[Signature, Compiled] = {}

    def __reduce__(self) -> str:
        """By its name, as functions are."""
        return self.function.__qualname__

    def __call__(self, *_: object, **__: object) -> None:
        raise KernelError(
            f"{self.function.__name__} is a kernel: call the operator that it belongs to. "
            "A helper that kernels call needs no decorator."
        )

    def compile(self, signature: Signature, host: Device) -> Compiled:
        if signature not in self._compiled:
            with LOADING:
                if signature not in self._compiled:
                    self._compiled[signature] = self._load(signature, host)
        return self._compiled[signature]

    def _load(self, signature: Signature, host: Device) -> Compiled:
        def trace() -> Trace:
            from dynops.compiler.tiles.compiler import trace_kernel

            return trace_kernel(self.function, signature, host)

        dtypes = ", ".join(str(form.memory.dtype) for form in signature.operands if form)
        inputs = signature, replace(host, cores=0, memory_bytes=0)
        routine, stored = load_routine(self, dtypes, inputs, PARAMETERS, trace)
        notes = Notes._make(stored)  # type: ignore[arg-type]
        faults = Faults([(message, place and Place(*place)) for message, place in notes.sites])
        packings = [packing_for(np.dtype(real), host) for real in notes.gemm_dtypes]
        return Compiled(routine, faults, packings)


def kernel(function: Callable[..., None]) -> TileKernel:
    """Mark `function(tile, t, *inputs, *outputs, local)` as an operator's kernel.

    `tile` is the number of the tile to compute, `t` holds the attributes and the tiling's data,
    and `local` its buffers. An optional input that is absent is None.
    """
    return TileKernel(function)
