"""The CUDA stream behind a `dynops.Stream`, and the CUDA events behind its events."""

import time

import torch

from dynops.runtime.cuda.gpu import Gpu
from dynops.runtime.queues import Check, Marker, Work


class CudaMarker:
    """A `Marker` that is a CUDA event."""

    def __init__(self, queue: "CudaQueue") -> None:
        self.queue, self.event = queue, queue.gpu.mark(queue.stream)

    def query(self) -> bool:
        return bool(self.event.query())

    def synchronize(self) -> None:
        self.event.synchronize()

    def milliseconds_since(self, earlier: Marker | float) -> float:
        if isinstance(earlier, CudaMarker):
            if earlier.queue.gpu is self.queue.gpu:
                return float(earlier.event.elapsed_time(self.event))
            earlier = earlier.milliseconds_since(0) / 1e3
        assert isinstance(earlier, float | int)
        return float(
            1e3 * (self.queue.opened - earlier) + self.queue.origin.elapsed_time(self.event)
        )


class CudaQueue:
    """A `GpuQueue` that is a CUDA stream."""

    def __init__(self, gpu: Gpu) -> None:
        self.gpu, self.device, self.stream = gpu, gpu.name, gpu.new_stream()
        # The same moment on both clocks, because the stream is idle.
        self.origin: torch.cuda.Event = gpu.mark(self.stream)
        self.opened = time.perf_counter()

    def enqueuing(self, job: Work) -> Work:
        inputs_are_ready = self.gpu.mark(self.gpu.current_stream())

        def enqueue(check: Check | None) -> None:
            self.stream.wait_event(inputs_are_ready)
            # Leaving a stream selects the thread's earlier GPU, which would open a context there.
            with self.gpu.current(), self.gpu.on_stream(self.stream):
                job(check)

        return enqueue

    def mark(self) -> CudaMarker:
        return CudaMarker(self)

    def wait(self, marker: Marker) -> None:
        assert isinstance(marker, CudaMarker)
        self.stream.wait_event(marker.event)
