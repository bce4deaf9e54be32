"""One GPU. Every call into CUDA is here, and goes through PyTorch or Triton."""

import contextlib
import time
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
import torch
import triton
from torch import Tensor

from dynops.core import tables
from dynops.core.dtypes import Array, as_dtype
from dynops.core.errors import InvalidValueError
from dynops.core.limits import usable_cores
from dynops.runtime.cuda.launch import GpuProperties, JitFunction

LEAST_ARCHITECTURE = 80
CYCLES_PER_SECOND = 2e9

Options = Mapping[str, object]


class Pointer:
    """All that Triton asks of a tensor. It costs a tenth of a view."""

    __slots__ = ("_address", "dtype")

    def __init__(self, address: int, dtype: torch.dtype) -> None:
        self._address, self.dtype = address, dtype

    def data_ptr(self) -> int:
        return self._address


class Burst(NamedTuple):
    """The seconds that some calls took."""

    on_gpu: float
    on_host: float  # to enqueue them


class Gpu:
    is_interpreted = False

    def __init__(self, index: int) -> None:
        self.index, self.device = index, torch.device("cuda", index)
        with self.current():
            driver = triton.runtime.driver.active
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
        self.memory_bytes = memory_bytes
        self._tables: dict[int, Tensor] = {}  # by the identity of the host's
        self._captured: dict[int, Tensor] = {}
        tables.share_with_gpu(memory_bytes)

    def current(self) -> contextlib.AbstractContextManager[object]:
        """Triton compiles for the current GPU, and launches on its current stream."""
        guard: contextlib.AbstractContextManager[object] = torch.cuda.device(self.index)
        return guard

    def is_capturing(self) -> bool:
        return bool(torch.cuda.is_current_stream_capturing())

    def launch(
        self, kernel: JitFunction, programs: int, arguments: Sequence[object], options: Options
    ) -> None:
        kernel.run(*arguments, grid=(programs,), warmup=False, **options)

    def compile(self, launches: Sequence[tuple[JitFunction, Sequence[object], Options]]) -> None:
        """Several at once, where there are several."""
        with contextlib.ExitStack() as stack:
            stack.enter_context(self.current())
            if len(launches) > 1:
                pool = stack.enter_context(ThreadPoolExecutor(usable_cores()))
                stack.enter_context(triton.AsyncCompileMode(pool))
            for kernel, arguments, options in launches:
                kernel.run(*arguments, grid=(1,), warmup=True, **options)

    def empty(self, nbytes: int) -> Tensor:
        return torch.empty(nbytes, dtype=torch.uint8, device=self.device)

    def send(self, values: Array, target: Tensor) -> None:
        """In the current stream's order, without waiting for it."""
        target.copy_(torch.tensor(values, device="cpu").pin_memory(), non_blocking=True)

    def fetch(self, tensor: Tensor) -> Array:
        """A dense copy on the host. It waits for the current stream."""
        flat = (
            torch.empty(tensor.shape, dtype=tensor.dtype, device="cpu")
            .copy_(tensor.detach())
            .view(-1)
        )
        values: Array = flat.view(torch.uint8).numpy() if len(flat) else np.empty(0, np.uint8)
        return values.view(as_dtype(tensor.dtype)).reshape(tuple(tensor.shape))

    def copy(self, target: Tensor | Array, source: Tensor | Array) -> None:
        """Between the host and the GPU, or on the GPU. It is done when this returns."""
        torch.as_tensor(target).copy_(torch.as_tensor(source))
        self.finish()

    def finish(self) -> None:
        self.mark(self.current_stream()).synchronize()

    def table(self, array: Array) -> Tensor:
        """A constant's copy here, which is kept for as long as the constant is."""
        if (copy := self._tables.get(id(array))) is None:
            if self.is_capturing():
                raise InvalidValueError(
                    "this call needs a table that is not yet on the GPU, and a graph is being "
                    "captured. Make the same call once before the capture."
                )
            # Another thread's memory is in no graph's pool, and no mode of PyTorch's sees it.
            with ThreadPoolExecutor(1) as helper:
                copy = self._tables.setdefault(
                    id(array), helper.submit(self._upload, array).result()
                )
            weakref.finalize(array, self._tables.pop, id(array), None)
        return copy

    def _upload(self, array: Array) -> Tensor:
        """On a stream of its own, so that it waits for no work of the caller's."""
        stream = self.new_stream()
        with self.current(), self.on_stream(stream):
            copy = torch.empty(
                array.shape, dtype=getattr(torch, array.dtype.name), device=self.device
            )
            self.send(array, copy)
            self.mark(stream).synchronize()
        return copy

    def use_tables(self, copies: Iterable[Tensor]) -> None:
        """Their memory must outlast the current stream's work, and any graph that reads them."""
        if self.is_capturing():
            self._captured |= {id(copy): copy for copy in copies}
        else:
            self.hold(copies, self.current_stream())

    def hold(self, tensors: Iterable[Tensor], stream: torch.cuda.Stream) -> None:
        for tensor in tensors:
            tensor.record_stream(stream)

    def new_stream(self) -> torch.cuda.Stream:
        return torch.cuda.Stream(self.device)

    def current_stream(self) -> torch.cuda.Stream:
        return torch.cuda.current_stream(self.device)

    @contextlib.contextmanager
    def on_stream(self, stream: torch.cuda.Stream) -> Iterator[None]:
        with torch.cuda.stream(stream):
            yield

    def mark(self, stream: torch.cuda.Stream) -> torch.cuda.Event:
        return stream.record_event(torch.cuda.Event(enable_timing=True))

    def idle(self, seconds: float) -> None:
        torch.cuda._sleep(int(seconds * CYCLES_PER_SECOND))

    def burst(self, calls: Sequence[Callable[[], object]], head_start: float) -> Burst:
        """Timed by events. The GPU first idles for `head_start` seconds, as the host enqueues."""
        with self.current():
            self.idle(head_start)
            start, began = self.mark(self.current_stream()), time.perf_counter()
            for call in calls:
                call()
            on_host, stop = time.perf_counter() - began, self.mark(self.current_stream())
        stop.synchronize()
        return Burst(start.elapsed_time(stop) / 1e3, on_host)
