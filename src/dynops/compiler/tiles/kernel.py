"""`@dynops.kernel`: a user's code for one tile, and the routines that are compiled from it."""

import functools
from collections.abc import Callable
from dataclasses import replace
from types import FunctionType
from typing import Any, NamedTuple

import numpy as np

from dynops.compiler.kernel import Routine, Trace, load_routine
from dynops.compiler.places import SourceLine
from dynops.compiler.tiles.arguments import PARAMETERS, Signature
from dynops.compiler.tiles.faults import Faults
from dynops.compiler.tiles.multiplying import Packing, packing_for
from dynops.compiler.traced import Traced
from dynops.core.device import Device
from dynops.core.errors import InvalidTypeError, KernelError
from dynops.core.forking import LOADING
from dynops.core.target import host_target


class Compiled(NamedTuple):
    """A tile kernel's routine for one signature, with what the host needs to run it."""

    routine: Routine
    faults: Faults
    packings: list[Packing]  # one for each dtype that it multiplies matrices in


def compiled_from(routine: Routine, notes: Any, host: Device) -> Compiled:
    """Join a routine with the notes of its trace, which may have been through JSON."""
    sites, gemm_dtypes = notes
    faults = Faults([(message, place and SourceLine(*place)) for message, place in sites])
    return Compiled(routine, faults, [packing_for(np.dtype(real), host) for real in gemm_dtypes])


class TileKernel(Traced):
    """A function under `@dynops.kernel`, with the routines that have been compiled from it."""

    def __init__(self, function: Callable[..., None]) -> None:
        if not isinstance(function, FunctionType):
            raise InvalidTypeError(f"kernel: {function!r} must be a Python function.")
        functools.update_wrapper(self, function)
        super().__init__(function)
        self._compiled: dict[Signature, Compiled] = {}

    def __reduce__(self) -> str:
        """Pickle the kernel by its name, as functions are pickled."""
        return self.function.__qualname__

    def __call__(self, *_: object, **__: object) -> None:
        raise KernelError(
            f"{self.function.__name__} is a kernel: call the operator that it belongs to. "
            "A helper that kernels call needs no decorator."
        )

    def compile(self, signature: Signature, host: Device) -> Compiled:
        """The routine for a signature: from memory, from the disk cache, or compiled now."""
        if signature not in self._compiled:
            with LOADING:
                if signature not in self._compiled:
                    self._compiled[signature] = self._load(signature, host)
        return self._compiled[signature]

    def _load(self, signature: Signature, host: Device) -> Compiled:
        def trace() -> Trace:
            from dynops.compiler.tiles.compiler import trace_kernel
            from dynops.compiler.tiles.tracing import TileTracer

            return trace_kernel(TileTracer(self.function, host_target()), signature, host)

        dtypes = ", ".join(str(form.memory.dtype) for form in signature.operands if form)
        inputs = signature, replace(host, cores=0, memory_bytes=0)  # these change no code
        return compiled_from(*load_routine(self, dtypes, inputs, PARAMETERS, trace), host)


def kernel(function: Callable[..., None]) -> TileKernel:
    """Mark `function(tile, t, *inputs, *outputs, local)` as an operator's kernel.

    `tile` is the number of the tile to compute, `t` holds the attributes and the tiling's data,
    and `local` its buffers. An optional input that is absent is None.
    """
    return TileKernel(function)
