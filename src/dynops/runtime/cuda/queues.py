"""The CUDA stream behind a `dynops.Stream`, and the CUDA events behind its events."""

import time

import torch

from dynops.runtime.cuda.gpu import Gpu
from dynops.runtime.queues import Check, Marker, Work


class CudaMarker:
    def __init__(self, gpu_queue: "CudaQueue") -> None:
        self.gpu_queue, self.event = gpu_queue, gpu_queue.gpu.mark(gpu_queue.stream)

    def query(self) -> bool:
        return bool(self.event.query())

    def synchronize(self) -> None:
        self.event.synchronize()

    def milliseconds_since(self, earlier: Marker | float) -> float:
        if isinstance(earlier, CudaMarker):
            if earlier.gpu_queue.gpu is self.gpu_queue.gpu:
                return float(earlier.event.elapsed_time(self.event))
            earlier = earlier.milliseconds_since(0) / 1e3
        assert isinstance(earlier, float | int)
        return float(
            1e3 * (self.gpu_queue.opened - earlier) + self.gpu_queue.origin.elapsed_time(self.event)
        )


class CudaQueue:
    def __init__(self, gpu: Gpu, device: str) -> None:
        self.gpu, self.device, self.stream = gpu, device, gpu.new_stream()
        # The same moment on both clocks, because the stream is idle.
        self.origin: torch.cuda.Event = gpu.mark(self.stream)
        self.opened = time.perf_counter()

    def enqueuing(self, job: Work) -> Work:
        inputs_are_ready = self.gpu.mark(self.gpu.current_stream())

        def enqueue(check: Check | None) -> None:
            self.stream.wait_event(inputs_are_ready)
            with self.gpu.on_stream(self.stream):
                job(check)

        return enqueue

    def mark(self) -> CudaMarker:
        return CudaMarker(self)

    def wait(self, marker: Marker) -> None:
        assert isinstance(marker, CudaMarker)
        self.stream.wait_event(marker.event)
