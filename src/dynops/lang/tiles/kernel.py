"""`@dynops.kernel`: the code for one tile."""

import contextlib
import functools
from collections.abc import Callable
from types import FunctionType
from typing import Any

from dynops.core.device import Device
from dynops.core.errors import InvalidTypeError, KernelError
from dynops.core.forking import LOADING
from dynops.lang.tiles.arguments import Signature
from dynops.lang.tiles.compiler import Compiled, compile_kernel
from dynops.lang.tiles.places import Misuse
from dynops.lang.tiles.source import definition


class TileKernel:
    def __init__(self, function: Callable[..., None]) -> None:
        if not isinstance(function, FunctionType):
            raise InvalidTypeError(f"kernel: {function!r} must be a Python function.")
        functools.update_wrapper(self, function)
        self.function = function
        self._compiled: dict[Signature, Compiled] = {}
        with contextlib.suppress(Misuse):  # read now, before the file can change
            definition(function.__code__, function.__code__.co_filename)

    def __reduce__(self) -> str:
        """By its name, as functions are."""
        return self.function.__qualname__

    def __call__(self, *_: Any, **__: Any) -> None:
        raise KernelError(
            f"{self.function.__name__} is a kernel: call the operator that it belongs to. "
            "A helper that kernels call needs no decorator."
        )

    def compile(self, signature: Signature, host: Device) -> Compiled:
        if signature not in self._compiled:
            with LOADING:
                if signature not in self._compiled:
                    self._compiled[signature] = compile_kernel(self.function, signature, host)
        return self._compiled[signature]


def kernel(function: Callable[..., None]) -> TileKernel:
    """Mark `function(tile, t, *inputs, *outputs, local)` as an operator's kernel.

    `tile` is the number of the tile to compute, `t` holds the attributes and the tiling's data,
    and `local` its buffers. An optional input that is absent is None.
    """
    return TileKernel(function)
