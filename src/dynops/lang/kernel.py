"""`@kernel`: a family of C functions, one for each choice of compile-time constants."""

from __future__ import annotations

import contextlib
import ctypes
import logging
import signal
import threading
import time
import types
import typing
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from dynops.core.device import Target, host_target
from dynops.core.forking import LOADING, cached_property
from dynops.lang import backend, cache
from dynops.lang.fingerprint import fingerprint
from dynops.lang.pointers import Kind, parse_kind

log = logging.getLogger("dynops.compile")


@dataclass(frozen=True)
class Routine:
    """A compiled kernel. Other kernels call it by `address`; Python calls `function`."""

    address: int
    function: Callable[..., None]  # takes integers and addresses, and releases the GIL


def load_routine(
    name: str, variant: str, digest: str, parameters: int, build: Callable[[], Any]
) -> Routine:
    """From the disk cache, or else from the optimised module that `build` gives."""
    label, key = f"{name}({variant})", f"{name[:64]}-{digest[:32]}"
    code = cache.read(key)
    if code is None:
        log.info("compiling %s", label)
        start = time.perf_counter()
        code = backend.target_machine(host_target()).emit_object(build())
        log.debug("compiled %s in %.2f s", label, time.perf_counter() - start)
        cache.write(key, code)
    address = backend.load(code)
    return Routine(address, ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * parameters)(address))


@contextlib.contextmanager
def _postponing_ctrl_c() -> Iterator[None]:
    """An interrupt would leave Numba half imported, and broken for the rest of the process."""
    handler = signal.getsignal(signal.SIGINT)
    if threading.current_thread() is not threading.main_thread() or not callable(handler):
        yield
        return
    caught: list[Any] = []
    signal.signal(signal.SIGINT, lambda *arguments: caught.append(arguments))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
        if caught:
            handler(*caught[0])


class Kernel:
    def __init__(self, function: Callable[..., None]) -> None:
        self.function = self.__wrapped__ = function  # which stands for it in a fingerprint
        code = function.__code__
        names = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
        self._parameters, self._constants = names[: code.co_argcount], names[code.co_argcount :]
        self._routines: dict[tuple[Any, ...], Routine] = {}

    def compile(self, **constants: Any) -> Routine:
        """The routine for these constants: from memory, from the disk cache, or compiled now."""
        values = self._in_order(constants)
        if routine := self._routines.get(values):
            return routine
        with LOADING:
            if values not in self._routines:
                self._routines[values] = self._load(values)
            return self._routines[values]

    def assembly(self, target: Target | None = None, **constants: Any) -> str:
        """The machine code as text, to read while tuning."""
        target = target or host_target()
        with LOADING:
            module = self._module(self._in_order(constants), target)
            return str(backend.target_machine(target).emit_assembly(module))

    def _in_order(self, constants: dict[str, Any]) -> tuple[Any, ...]:
        values = [constants[name] for name in self._constants if name in constants]
        if not len(values) == len(constants) == len(self._constants):
            raise TypeError(f"{self.function.__name__} needs the constants {self._constants}")
        return tuple(values)

    @cached_property
    def _kinds(self) -> list[Kind]:
        hints = typing.get_type_hints(self.function)
        return [parse_kind(hints[name]) for name in self._parameters]

    def _load(self, constants: tuple[Any, ...]) -> Routine:
        target = host_target()
        return load_routine(
            self.function.__name__,
            ", ".join(map(str, constants)),
            fingerprint(self.function, self._kinds, constants, target),
            len(self._parameters),
            lambda: self._module(constants, target),
        )

    def _module(self, constants: tuple[Any, ...], target: Target) -> Any:
        with _postponing_ctrl_c():
            from dynops.lang.frontend import build_module

            module = build_module(self._positional, self._kinds, constants, target)
        backend.optimise(module, target)
        return module

    @cached_property
    def _positional(self) -> Callable[..., None]:
        """The function without the `*` in its signature, which Numba does not support."""
        source = self.function
        code = source.__code__.replace(
            co_argcount=len(self._parameters) + len(self._constants), co_kwonlyargcount=0
        )
        return types.FunctionType(code, source.__globals__, closure=source.__closure__)


def kernel(function: Callable[..., None]) -> Kernel:
    """Positional parameters are integers, pointers and records; keyword-only ones are constants."""
    return Kernel(function)
