"""Ctrl-C for a step whose tiles some data makes very slow, so that slices do not bound the wait.

Another thread runs the step, while the caller stays in Python. If the caller is interrupted, it
sets a counter in the workspace, which the slow path looks at.
"""

import contextlib
import ctypes
import threading

from dynops.core.errors import StreamError
from dynops.core.tiling import Region, Step, Tiling
from dynops.runtime.pool import Check, Launch, Runner
from dynops.runtime.progress import COUNTER_BYTES
from dynops.runtime.streams import POLL_SECONDS

ABANDON = Region("abandon", COUNTER_BYTES)  # a watched tiling must have it


class WatchedRunner(Runner):
    def __init__(self, step: Step, kernel: Launch, tiling: Tiling) -> None:
        super().__init__(step, kernel, tiling)
        self._offset = tiling.offset(ABANDON.name)

    def _run_slices(self, operands: bytes, workspace: int, check: Check) -> None:
        flag, run = ctypes.c_int64.from_address(workspace + self._offset), super()._run_slices
        over, turn = threading.Event(), threading.Lock()  # the turn is held while tiles run

        def stop_if_abandoned() -> None:
            if flag.value:
                raise StreamError

        def work() -> None:
            with turn, contextlib.suppress(StreamError):
                if not over.is_set():
                    run(operands, workspace, stop_if_abandoned)
            over.set()

        flag.value = 0
        try:
            try:
                threading.Thread(target=work, name="dynops call").start()
            except RuntimeError:  # the system refuses a thread
                run(operands, workspace, check)
                return
            while not over.wait(POLL_SECONDS):
                if check:
                    check()
        finally:
            flag.value = 1
            over.set()
            with turn:  # nothing may touch the operands once we return
                pass
