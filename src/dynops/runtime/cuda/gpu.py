"""One GPU. Every call into CUDA goes through it."""

import contextlib
import time
import weakref
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
import torch
import triton
from torch import Tensor

from dynops.core import tables
from dynops.core.dtypes import Array, as_dtype
from dynops.core.errors import InvalidValueError
from dynops.runtime.cuda.arrays import torch_dtype
from dynops.runtime.cuda.compiling import Variant, compile_kernels, started_driver
from dynops.runtime.cuda.contexts import ensure_context
from dynops.runtime.cuda.launch import GpuProperties, JitFunction

IS_INTERPRETED: bool = triton.knobs.runtime.interpret  # as it was when the kernels were defined
LEAST_ARCHITECTURE = 80
CYCLES_PER_SECOND = 2e9

Options = Mapping[str, object]
Guard = contextlib.AbstractContextManager[object]


class Pointer:
    """An address with a dtype: all that Triton asks of a tensor, at a tenth of a view's cost."""

    __slots__ = ("_address", "dtype")

    def __init__(self, address: int, dtype: torch.dtype) -> None:
        self._address, self.dtype = address, dtype

    def data_ptr(self) -> int:
        return self._address


class Burst(NamedTuple):
    """The seconds that some calls took."""

    on_gpu: float
    on_host: float  # the time that it took to enqueue them


class Gpu:
    """One GPU: its properties, its memory, its streams and its copies of tables."""

    is_interpreted = False

    def __init__(self, index: int) -> None:
        self.index, self.device = index, torch.device("cuda", index)
        with self.current():
            driver = started_driver()
            target, limits = driver.get_current_target(), driver.utils.get_device_properties(index)
        own = torch.cuda.get_device_properties(index)
        sizes = limits["multiprocessor_count"], limits["max_shared_mem"]
        self.properties = GpuProperties(
            target.backend, target.arch, target.warp_size, *sizes, own.name
        )
        if target.backend == "cuda" and target.arch < LEAST_ARCHITECTURE:
            raise InvalidValueError(
                f"dynops needs sm_{LEAST_ARCHITECTURE} or newer, "
                f"but this is {self.properties.label}."
            )
        self._open(own.total_memory)

    def _open(self, memory_bytes: int) -> None:
        self.name, self.memory_bytes = f"cuda:{self.index}", memory_bytes
        self.needs_context = self.properties.backend == "cuda" and not IS_INTERPRETED
        self._tables: dict[int, Tensor] = {}  # by the id of the table on the host
        self._captured: dict[int, Tensor] = {}
        tables.share_with_gpu(memory_bytes)

    def current(self) -> Guard:
        """A context that makes this GPU the current one.

        Triton compiles for the current GPU, and launches on its current stream.
        """
        guard: Guard = torch.cuda.device(self.index)
        return guard

    def is_capturing(self) -> bool:
        """Whether the current stream is capturing a CUDA graph."""
        return bool(torch.cuda.is_current_stream_capturing())

    def launch(
        self, kernel: JitFunction, programs: int, arguments: Sequence[object], options: Options
    ) -> None:
        """Launch a kernel on the current stream. This GPU must be the current one."""
        if self.needs_context:
            ensure_context(self.index)
        kernel.run(*arguments, grid=(programs,), warmup=False, **options)

    def compile(self, launches: Sequence[Variant]) -> None:
        """Compile the kernels for some launches."""
        with self.current():
            compile_kernels(launches)

    def empty(self, nbytes: int) -> Tensor:
        return torch.empty(nbytes, dtype=torch.uint8, device=self.device)

    def send(self, values: Array, target: Tensor) -> None:
        """Copy values to the GPU in the current stream's order, without waiting for the stream."""
        target.copy_(torch.tensor(values, device="cpu").pin_memory(), non_blocking=True)

    def fetch(self, tensor: Tensor) -> Array:
        """Copy a tensor to a dense array on the host. This waits for the current stream."""
        on_host = torch.empty(tensor.shape, dtype=tensor.dtype, device="cpu")
        flat = on_host.copy_(tensor.detach()).view(-1)
        values: Array = flat.view(torch.uint8).numpy() if len(flat) else np.empty(0, np.uint8)
        return values.view(as_dtype(tensor.dtype)).reshape(tuple(tensor.shape))

    def copy(self, target: Tensor | Array, source: Tensor | Array) -> None:
        """Copy between the host and the GPU, or on the GPU, and wait until that is done."""
        torch.as_tensor(target).copy_(torch.as_tensor(source))
        self.finish()

    def finish(self) -> None:
        """Wait for the current stream's work so far."""
        self.mark(self.current_stream()).synchronize()

    def table(self, array: Array) -> Tensor:
        """A constant table's copy on this GPU, which is kept for as long as the table is."""
        if (copy := self._tables.get(id(array))) is None:
            if self.is_capturing():
                raise InvalidValueError(
                    "this call needs a table that is not yet on the GPU, and a graph is being "
                    "captured. Make the same call once before the capture."
                )
            # Another thread's memory is in no graph's pool, and no mode of PyTorch's sees it.
            with ThreadPoolExecutor(1) as helper:
                uploaded = helper.submit(self._upload, array).result()
                copy = self._tables.setdefault(id(array), uploaded)
            weakref.finalize(array, self._tables.pop, id(array), None)
        return copy

    def _upload(self, array: Array) -> Tensor:
        """Copy a table to the GPU on a stream of its own, so that it waits for no other work."""
        stream = self.new_stream()
        with self.current(), self.on_stream(stream):
            copy = torch.empty(array.shape, dtype=torch_dtype(array.dtype), device=self.device)
            self.send(array, copy)
            self.mark(stream).synchronize()
        return copy

    def use_tables(self, copies: Iterable[Tensor]) -> None:
        """Keep tables' memory until the current stream's work is done, or for good in a graph."""
        if self.is_capturing():
            self._captured |= {id(copy): copy for copy in copies}
        else:
            self.hold(copies, self.current_stream())

    def hold(self, tensors: Iterable[Tensor], stream: torch.cuda.Stream) -> None:
        """Keep PyTorch from reusing tensors' memory until a stream has done its work on them."""
        for tensor in tensors:
            tensor.record_stream(stream)

    def new_stream(self) -> torch.cuda.Stream:
        return torch.cuda.Stream(self.device)

    def current_stream(self) -> torch.cuda.Stream:
        return torch.cuda.current_stream(self.device)

    def on_stream(self, stream: torch.cuda.Stream) -> Guard:
        guard: Guard = torch.cuda.stream(stream)
        return guard

    def mark(self, stream: torch.cuda.Stream) -> torch.cuda.Event:
        """Record an event, with a time, after a stream's work so far."""
        return stream.record_event(torch.cuda.Event(enable_timing=True))

    def idle(self, seconds: float) -> None:
        """Keep the current stream busy for about this long."""
        torch.cuda._sleep(int(seconds * CYCLES_PER_SECOND))

    def burst(self, calls: Sequence[Callable[[], object]], head_start: float) -> Burst:
        """Time some calls, by events on the GPU and by the clock on the host.

        The GPU first idles for `head_start` seconds, while the host enqueues them.
        """
        with self.current():
            self.idle(head_start)
            start, began = self.mark(self.current_stream()), time.perf_counter()
            for call in calls:
                call()
            on_host, stop = time.perf_counter() - began, self.mark(self.current_stream())
        stop.synchronize()
        return Burst(start.elapsed_time(stop) / 1e3, on_host)
