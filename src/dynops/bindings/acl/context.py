"""A C program's memory, tensors, streams and executors, from aclInit to aclFinalize."""

import threading
from collections.abc import Sequence

from dynops.bindings.acl import phases
from dynops.bindings.acl.abi import BadHandleError, Handles, not_null, signed, write
from dynops.bindings.acl.entries import Entry
from dynops.bindings.acl.memory import Block, DeviceMemory, Queue, note_use
from dynops.bindings.acl.phases import Executor
from dynops.bindings.acl.tensors import Tensor, make_tensor
from dynops.core.errors import Error, InvalidValueError, show_bytes, show_count
from dynops.core.forking import import_whole
from dynops.runtime.cpu.program import CPU
from dynops.runtime.devices import chosen_backend
from dynops.runtime.streams import gpu_queue_of, submit

# For each aclrtMemcpyKind: whether the source is on the device, and whether the target is.
COPY_KINDS = ((False, False), (False, True), (True, False), (True, True))
SHOWN_LEAKS = 5


class Context:
    """The state behind the C functions. Its lock is never held to compile, copy or wait."""

    def __init__(self) -> None:
        self.lock, self.memory, self.default_queue = threading.RLock(), DeviceMemory(CPU), Queue()
        self.tensors = Handles[Tensor]("a tensor", "has been destroyed.")
        self.queues = Handles[Queue]("a stream", "has been destroyed.")
        self.executors = Handles[Executor](
            "an executor", "is spent. Each launch needs its own call of GetWorkspaceSize."
        )

    def open_device(self) -> None:
        """Use the memory of the device that `DYNOPS_DEVICE` names."""
        if (backend := chosen_backend()) is not self.memory.backend:
            module = None if backend is CPU else import_whole("dynops.bindings.acl.gpu_memory")
            self.memory = (module.GpuMemory if module else DeviceMemory)(backend)

    def _queue(self, stream: int) -> Queue:
        return self.queues.get(stream, "stream") if stream else self.default_queue

    def set_device(self, device: int) -> None:
        if device:
            raise InvalidValueError(f"deviceId={signed(device)}, but the only device is 0.")

    def reset_device(self, device: int) -> None:
        """Wait for every stream, even if one has failed, and then raise the first failure."""
        self.set_device(device)
        failures = []
        for queue in [self.default_queue, *self.queues.live.values()]:
            try:
                queue.synchronize()
            except Error as error:
                failures.append(error)
        if failures:
            raise failures[0]

    def release_all(self) -> str:
        """Free all that the program has left, and describe it. Returns "" if nothing was left."""
        with self.lock:
            blocks = self.memory.live()
            leaks = {
                "allocation": [show_bytes(block.nbytes) for block in blocks],
                "tensor": [f"{t.spec.dtype} {t.spec.shape}" for t in self.tensors.live.values()],
                "executor": [each.entry.function for each in self.executors.live.values()],
                "stream": [f"{handle:#x}" for handle in self.queues.live],
            }
            for block in blocks:
                self.memory.release(block)
            for handles in (self.tensors, self.executors, self.queues):
                handles.live.clear()
        return "; ".join(
            f"{show_count(len(items), noun)} "
            f"({', '.join(items[:SHOWN_LEAKS])}{', ...' * (len(items) > SHOWN_LEAKS)})"
            for noun, items in leaks.items()
            if items
        )

    def create_stream(self, result: int) -> None:
        not_null(stream=result)
        with self.lock:
            write(result, self.queues.add(Queue()))

    def synchronize_stream(self, stream: int) -> None:
        self._queue(stream).synchronize()

    def destroy_stream(self, stream: int) -> None:
        with self.lock:
            queue = self.queues.pop(stream, "stream")
        queue.synchronize()

    def allocate(self, result: int, size: int, *, on_device: bool) -> None:
        not_null(pointer=result)
        write(result, 0)
        with self.lock:
            write(result, self.memory.allocate(size, on_device=on_device))

    def free(self, pointer: int, *, on_device: bool) -> None:
        not_null(pointer=pointer)
        with self.lock:
            self.memory.free(pointer, on_device=on_device)

    def _copy_blocks(
        self, target: int, capacity: int, source: int, count: int, kind: int
    ) -> list[Block | None]:
        """Check a copy's arguments, and return the blocks of its source and its target."""
        if count:
            not_null(target=target, source=source)
        if kind >= len(COPY_KINDS):
            raise InvalidValueError(f"kind={signed(kind)} is none of those in acl.h.")
        _check_capacity(count, capacity)
        sides = zip({"source": source, "target": target}.items(), COPY_KINDS[kind], strict=True)
        return [self.memory.checked(*pair, count, on_device=side) for pair, side in sides if count]

    def _wait_for(self, blocks: Sequence[Block | None]) -> None:
        """Wait for all the queued work that uses these blocks."""
        with self.lock:
            pending = [pair for block in filter(None, blocks) for pair in block.pending().items()]
        for queue, use in pending:
            try:
                use.event.synchronize()
            finally:
                queue.awaited = max(queue.awaited, use.number)

    def copy(self, target: int, capacity: int, source: int, count: int, kind: int) -> None:
        with self.lock:
            blocks = self._copy_blocks(target, capacity, source, count, kind)
        self._wait_for(blocks)
        self.memory.move(target, source, count, blocks)

    def copy_async(
        self, target: int, capacity: int, source: int, count: int, kind: int, stream: int
    ) -> None:
        with self.lock:
            blocks = self._copy_blocks(target, capacity, source, count, kind)
            queue = self._queue(stream)

            def job(_: object) -> None:
                self.memory.move(target, source, count, blocks)

            note_use(blocks, queue, submit(queue.stream, job), "aclrtMemcpyAsync")

    def fill(self, target: int, capacity: int, value: int, count: int) -> None:
        if count:
            not_null(target=target)
            _check_capacity(count, capacity)
            with self.lock:
                found = self.memory.find(target)
                on_device = not found or found.on_device
                block = self.memory.checked("target", target, count, on_device=on_device)
            self._wait_for([block])
            self.memory.fill(target, value & 0xFF, count, block)

    def create_tensor(self, result: int, *description: int) -> None:
        with self.lock:
            write(result, self.tensors.add(make_tensor(self.memory, *description)))

    def destroy_tensor(self, tensor: int) -> None:
        if tensor:  # as with `free`: programs destroy an optional tensor that they never made
            with self.lock:
                self.tensors.pop(tensor, "tensor")

    def destroy_executor(self, executor: int) -> None:
        with self.lock:
            self.executors.pop(executor, "executor")

    def prepare(self, entry: Entry, *words: int) -> None:
        """Run an operator's first phase: check the call, and make its executor."""
        size_result, executor_result = words[-2:]
        not_null(workspaceSize=size_result, executor=executor_result)
        try:
            executor = phases.prepare(entry, words[:-2], self.tensors, self.memory.backend)
        except Error:
            write(size_result, 0)
            write(executor_result, 0)
            raise
        with self.lock:
            write(executor_result, self.executors.add(executor))
        write(size_result, executor.workspace_size)

    def launch(self, entry: Entry, workspace: int, size: int, handle: int, stream: int) -> None:
        """Run an operator's second phase: queue the work. A refused launch keeps its executor."""
        with self.lock:
            executor, queue = self.executors.get(handle, "executor"), self._queue(stream)
            if executor.entry is not entry:
                raise BadHandleError(f"executor was made for {executor.entry.function}.")
            scratch = None
            if needed := executor.workspace_size:
                scratch = self.memory.checked("workspace", workspace, size, on_device=True)
                if size < needed:
                    raise InvalidValueError(
                        f"workspaceSize is {size}, but the call needs {needed}."
                    )
            executor.check_alive()
            gpu_queue = gpu_queue_of(queue.stream, self.memory.backend)
            job = executor.job(scratch, workspace, gpu_queue)
            event = submit(queue.stream, job, None, gpu_queue)
            note_use([*executor.blocks, scratch], queue, event, entry.function)
            del self.executors.live[handle]


def _check_capacity(count: int, capacity: int) -> None:
    if count > capacity:
        raise InvalidValueError(f"count is {count}, but the target's capacity is {capacity}.")
