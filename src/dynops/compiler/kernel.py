"""`@kernel`: a family of C functions, one for each choice of compile-time constants."""

from __future__ import annotations

import ctypes
import functools
import json
import logging
import time
import typing
from collections.abc import Callable, Hashable
from typing import NamedTuple

from dynops.compiler import backend, cache
from dynops.compiler.fingerprint import Unstable, fingerprint
from dynops.compiler.pointers import KernelType, parse_kind, storage_type, symbol
from dynops.compiler.traced import Traced
from dynops.core.forking import LOADING, cached_property
from dynops.core.target import Target, host_target

log = logging.getLogger("dynops.compile")


class Routine(NamedTuple):
    """A compiled kernel. Other kernels call it by `address`; Python calls `function`."""

    address: int
    function: Callable[..., None]  # takes integers and addresses, and releases the GIL


class Trace(NamedTuple):
    """The result of tracing a kernel."""

    text: str  # unoptimised LLVM IR
    notes: object = None  # stored beside the code, as JSON
    is_hot: bool = True  # whether its loops are worth all of LLVM's passes


def machine_code(trace: Trace) -> bytes:
    """Compile LLVM IR for the host."""
    target = host_target()
    module = backend.optimised(trace.text, target, trace.is_hot)
    return bytes(backend.target_machine(target).emit_object(module))


def linked(code: bytes, parameters: int) -> Routine:
    """Load object code whose entry point takes so many arguments."""
    address = backend.load(code)
    return Routine(address, ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * parameters)(address))


def load_routine(
    function: Traced, variant: str, inputs: object, parameters: int, trace: Callable[[], Trace]
) -> tuple[Routine, typing.Any]:
    """Load a routine from the disk cache, or else compile it. Returns it with its trace's notes.

    `inputs` is all that the trace depends on, beside the function and the target. `variant` names
    the routine in the log, and `parameters` is how many arguments it takes.
    """
    name, target, trace = function.function.__name__, host_target(), functools.cache(trace)
    try:
        digest = fingerprint(function, inputs, target)
    except (Unstable, RecursionError) as reason:
        log.debug("%s is traced in each process: %s", name, reason)
        digest = fingerprint(*trace(), target)
    if (stored := cache.read(key := f"{name[:64]}-{digest[:32]}")) is None:
        log.info("compiling %s(%s)", name, variant)
        start, code = time.perf_counter(), machine_code(trace())
        log.debug("compiled %s(%s) in %.2f s", name, variant, time.perf_counter() - start)
        cache.write(key, stored := json.dumps(trace().notes).encode() + b"\n" + code)
    header, code = stored.split(b"\n", 1)
    return linked(code, parameters), json.loads(header)


class Kernel(Traced):
    """A function under `@kernel`, with the routines that have been compiled from it."""

    def __init__(self, function: Callable[..., int | None], is_hot: bool = True) -> None:
        super().__init__(function)
        self._is_hot = is_hot
        code = function.__code__
        names = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
        self._parameters, self._constants = names[: code.co_argcount], names[code.co_argcount :]
        self._routines: dict[tuple[Hashable, ...], Routine] = {}

    def compile(self, **constants: Hashable) -> Routine:
        """The routine for these constants: from memory, from the disk cache, or compiled now."""
        values = tuple([constants[name] for name in self._constants if name in constants])
        if not len(values) == len(constants) == len(self._constants):
            raise TypeError(f"{self.function.__name__} needs the constants {self._constants}")
        if routine := self._routines.get(values):
            return routine
        with LOADING:
            if values not in self._routines:
                self._routines[values], _ = load_routine(
                    self,
                    ", ".join(map(str, values)),
                    (self._kinds, values, self._is_hot),
                    len(self._parameters),
                    lambda: Trace(self._trace(constants, host_target()), None, self._is_hot),
                )
            return self._routines[values]

    def assembly(self, target: Target | None = None, **constants: Hashable) -> str:
        """The machine code as text, to read while tuning."""
        target = target or host_target()
        with LOADING:
            module = backend.optimised(self._trace(constants, target), target, self._is_hot)
            return str(backend.target_machine(target).emit_assembly(module))

    @cached_property
    def _kinds(self) -> list[KernelType]:
        """The types of the run-time parameters, from their annotations."""
        hints = typing.get_type_hints(self.function)
        return [parse_kind(hints[name]) for name in self._parameters]

    def _trace(self, constants: dict[str, Hashable], target: Target) -> str:
        """Trace the kernel to unoptimised LLVM IR."""
        from dynops.compiler.tracer import Tracer

        tracer, kinds = Tracer(self.function, target), self._kinds
        return tracer.module(
            [*map(storage_type, kinds)],
            lambda words: tracer.trace(self.function, *map(symbol, words, kinds), **constants),
            has_result=self.function.__annotations__.get("return") in (int, "int"),
        )


def kernel(function: Callable[..., int | None]) -> Kernel:
    """Mark a function that is compiled to a C function.

    Its positional parameters are integers, pointers and records. Its keyword-only parameters are
    compile-time constants.
    """
    return Kernel(function)


def steering_kernel(function: Callable[..., int | None]) -> Kernel:
    """Mark a kernel whose time goes to the functions that it calls, so that it compiles quickly."""
    return Kernel(function, is_hot=False)
