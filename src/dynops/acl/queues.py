"""A stream, and how much of its work the program has waited for."""

from dynops.runtime.streams import Stream


class Queue:
    """Work counts as pending until it is waited for, so a missing wait fails on every run."""

    def __init__(self) -> None:
        self.stream = Stream()
        self.launched = self.awaited = 0

    def synchronize(self) -> None:
        launched = self.launched
        try:
            self.stream.synchronize()
        finally:
            self.awaited = max(self.awaited, launched)
