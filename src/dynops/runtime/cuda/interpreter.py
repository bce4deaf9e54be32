"""A stand-in for a GPU: Triton's interpreter, on host tensors. Its work is done when it is given.

The interpreter is mended while it runs our kernels. It treats bfloat16 as integers, ignores the
declared width of an integer, and sums a product in an order that depends on the tile.
"""

import contextlib
import dataclasses
import threading
import time
import types
from collections.abc import Callable, Iterable, Sequence
from unittest.mock import patch

import numpy as np
import torch
import triton.language as tl
from torch import Tensor
from triton.runtime import interpreter
from triton.runtime.interpreter import TensorHandle

from dynops.core.dtypes import Array, as_dtype
from dynops.core.limits import usable_memory
from dynops.runtime.cuda.gpu import Gpu, Guard, Options
from dynops.runtime.cuda.launch import GpuProperties, JitFunction

# With so few multiprocessors, programs take several tiles in turn even in a small call.
PROPERTIES = GpuProperties("cuda", 90, 32, 2, 227 << 10, "Triton's interpreter")
DOT_STEP = 16  # products that the matrix unit adds up before it rounds
_TURN = threading.RLock()  # the interpreter rewrites `triton.language` while it runs


class _Event:
    """A stand-in for a CUDA event, which is reached as soon as it is made."""

    def __init__(self) -> None:
        self._time = time.perf_counter()

    def query(self) -> bool:
        return True

    def synchronize(self) -> None:
        """Return at once."""

    def elapsed_time(self, end: "_Event") -> float:
        return 1e3 * (end._time - self._time)


class _Stream:
    """A stand-in for a CUDA stream, which never has work pending."""

    def wait_event(self, event: _Event) -> None:
        """Do nothing, since every event has been reached."""


def _numbers(handle: TensorHandle) -> Array:
    """The values in one of the interpreter's tensors, with bfloat16 as floats."""
    data: Array = handle.data
    return data.view(as_dtype("bfloat16")) if handle.dtype.scalar == tl.bfloat16 else data


def _dot(a: TensorHandle, b: TensorHandle, sums: TensorHandle, *_: object) -> TensorHandle:
    """Replace the interpreter's `tl.dot` with one whose sums do not depend on the tile."""
    left, right, total = _numbers(a).astype(float), _numbers(b).astype(float), sums.data
    step = 1 if total.dtype == np.float64 else DOT_STEP
    for k in range(0, left.shape[-1], step):
        total = (total + left[..., k : k + step] @ right[..., k : k + step, :]).astype(total.dtype)
    return TensorHandle(total, sums.dtype.scalar)


def _cast(source: TensorHandle, kind: tl.dtype) -> TensorHandle:
    """Replace the interpreter's cast with one that knows bfloat16."""
    is_bfloat = kind.scalar == tl.bfloat16
    stored = interpreter._get_np_dtype(kind)
    values = _numbers(source).astype(as_dtype("bfloat16") if is_bfloat else stored)
    return TensorHandle(values.view(stored), kind.scalar)


def _as_declared(
    executor: interpreter.GridExecutor, arguments: Sequence[object], keywords: object
) -> tuple[list[object], object]:
    """Give 64 bits to each argument that is declared so. The interpreter goes by its value."""
    kinds = executor.fn.__annotations__
    return [
        tl.tensor(TensorHandle(np.array([value], np.int64), tl.int64), tl.int64)
        if kinds.get(name) is tl.int64
        else value
        for name, value in zip(executor.arg_names, arguments, strict=True)
    ], keywords


def _patching_once(patch_language: Callable[..., object]) -> Callable[..., object]:
    """Make the interpreter patch `triton.language` once for a launch.

    It would do so at each call of a helper, which takes most of its time.
    """
    scopes: list[types.SimpleNamespace] = []
    seen: set[str] = set()

    def restore() -> None:
        while scopes:
            scopes.pop().restore()

    def once(function: types.FunctionType) -> object:
        if (package := function.__module__.partition(".")[0]) not in seen or package == "triton":
            seen.add(package)
            scopes.append(patch_language(function))  # type: ignore[arg-type]
        return types.SimpleNamespace(restore=restore)

    return once


class Interpreter(Gpu):
    """A `Gpu` that runs kernels in Triton's interpreter, on host tensors."""

    is_interpreted = True

    def __init__(self) -> None:
        self.index, self.device, self.properties = 0, torch.device("cpu"), PROPERTIES
        self._open(usable_memory())

    def current(self) -> Guard:
        return contextlib.nullcontext()

    def is_capturing(self) -> bool:
        return False

    def launch(
        self, kernel: JitFunction, programs: int, arguments: Sequence[object], options: Options
    ) -> None:
        builder = interpreter.interpreter_builder
        # It checks each 32-bit sum for overflow, and outside its debug mode drops the verdict.
        settings = dataclasses.replace(builder.options, sanitize_overflow=builder.options.debug)
        with (
            _TURN,
            patch.multiple(builder, create_dot=_dot, cast_impl=_cast, options=settings),
            patch.object(interpreter, "_patch_lang", _patching_once(interpreter._patch_lang)),
            patch.multiple(  # the executor would copy tensors to and fro, but it gets addresses
                interpreter.GridExecutor,
                _init_args_hst=_as_declared,
                _restore_args_dev=lambda *_: None,
            ),
            np.errstate(all="ignore"),  # masked lanes compute too
        ):
            super().launch(kernel, programs, arguments, options)

    def compile(self, launches: Sequence[tuple[JitFunction, Sequence[object], Options]]) -> None:
        """Do nothing, since the interpreter compiles nothing."""

    def send(self, values: Array, target: Tensor) -> None:
        target.copy_(torch.tensor(values, device="cpu"))

    def hold(self, tensors: Iterable[Tensor], stream: _Stream) -> None:
        """Do nothing, since no work outlasts its call."""

    def new_stream(self) -> _Stream:
        return _Stream()

    current_stream = new_stream

    def on_stream(self, stream: _Stream) -> Guard:
        return contextlib.nullcontext()

    def mark(self, stream: _Stream) -> _Event:
        return _Event()

    def idle(self, seconds: float) -> None:
        """Do nothing, since the host does the GPU's work and cannot get ahead of it."""
