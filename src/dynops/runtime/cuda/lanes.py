"""The CUDA stream behind a `dynops.Stream`, and the CUDA events behind its events."""

import time

import torch

from dynops.runtime.cuda.card import Card
from dynops.runtime.lanes import Check, Marker, Work


class CudaMarker:
    def __init__(self, lane: "CudaLane") -> None:
        self.lane, self.event = lane, lane.card.mark(lane.stream)

    def query(self) -> bool:
        return bool(self.event.query())

    def synchronize(self) -> None:
        self.event.synchronize()

    def milliseconds_since(self, earlier: Marker | float) -> float:
        if isinstance(earlier, CudaMarker):
            if earlier.lane.card is self.lane.card:
                return float(earlier.event.elapsed_time(self.event))
            earlier = earlier.milliseconds_since(0) / 1e3
        assert isinstance(earlier, float | int)
        return float(1e3 * (self.lane.opened - earlier) + self.lane.origin.elapsed_time(self.event))


class CudaLane:
    def __init__(self, card: Card, device: str) -> None:
        self.card, self.device, self.stream = card, device, card.new_stream()
        # The same moment on both clocks, because the stream is idle.
        self.origin: torch.cuda.Event = card.mark(self.stream)
        self.opened = time.perf_counter()

    def enqueuing(self, job: Work) -> Work:
        inputs_are_ready = self.card.mark(self.card.current_stream())

        def enqueue(check: Check | None) -> None:
            self.stream.wait_event(inputs_are_ready)
            with self.card.on_stream(self.stream):
                job(check)

        return enqueue

    def mark(self) -> CudaMarker:
        return CudaMarker(self)

    def wait(self, marker: Marker) -> None:
        assert isinstance(marker, CudaMarker)
        self.stream.wait_event(marker.event)
