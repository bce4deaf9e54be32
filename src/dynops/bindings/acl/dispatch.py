"""The one Python function that the shared library calls. It turns each failure into a status."""

import ctypes
import functools
import os
import sys
import threading
from collections.abc import Callable

from dynops.bindings.acl.abi import InitializedError, NotInitializedError, read
from dynops.bindings.acl.context import Context
from dynops.bindings.acl.entries import Entry, entry_for
from dynops.bindings.acl.headers import signature_digest
from dynops.core.errors import Error, InvalidValueError, OutOfMemoryError
from dynops.core.forking import in_forked_child
from dynops.runtime.streams import abandon_all

CONTEXT = Context()
FUNCTIONS: dict[str, Callable[..., None]] = {
    "aclrtSetDevice": CONTEXT.set_device,
    "aclrtResetDevice": CONTEXT.reset_device,
    "aclrtCreateStream": CONTEXT.create_stream,
    "aclrtSynchronizeStream": CONTEXT.synchronize_stream,
    "aclrtDestroyStream": CONTEXT.destroy_stream,
    "aclrtMalloc": functools.partial(CONTEXT.allocate, on_device=True),
    "aclrtMallocHost": functools.partial(CONTEXT.allocate, on_device=False),
    "aclrtFree": functools.partial(CONTEXT.free, on_device=True),
    "aclrtFreeHost": functools.partial(CONTEXT.free, on_device=False),
    "aclrtMemcpy": CONTEXT.copy,
    "aclrtMemcpyAsync": CONTEXT.copy_async,
    "aclrtMemset": CONTEXT.fill,
    "aclCreateTensor": CONTEXT.create_tensor,
    "aclDestroyTensor": CONTEXT.destroy_tensor,
    "dynopsDestroyExecutor": CONTEXT.destroy_executor,
}
LOGS_FAILURES = os.environ.get("DYNOPS_ACL_LOG", "") not in ("", "0")

_initialized = threading.Lock()  # held from aclInit to aclFinalize
in_forked_child(lambda: setattr(CONTEXT, "lock", threading.RLock()))


@functools.cache
def _entry(source: bytes) -> Entry:
    """Find the entry that a program names, and refuse it if its arguments have since changed."""
    digest, _, name = os.fsdecode(source).partition(" ")
    if signature_digest(entry := entry_for(name)) != digest:
        raise InvalidValueError(f"the prototype of {name} has changed. Build the program again.")
    return entry


def _finalize(note: Callable[[str], None]) -> None:
    try:
        CONTEXT.reset_device(0)
    finally:
        if leaks := CONTEXT.release_all():
            note(f"the program leaked {leaks}.")
        _initialized.release()


def dispatch(
    function: str, source: bytes | None, words: int, count: int, message: int, room: int
) -> int:
    """Run one C function, and return its status.

    `words` points to `count` arguments of 64 bits. `source` names the operator, and is None for the
    other functions. An error's text goes to `message`, which has `room` bytes.
    """

    def note(text: str, *, aloud: bool = True) -> None:
        line = f"{function}: {text}".encode(errors="backslashreplace")[: room - 1] + b"\0"
        ctypes.memmove(message, line, len(line))
        if aloud:
            print(f"dynops: {function}: {text}", file=sys.stderr, flush=True)

    try:
        if function == "exit":
            abandon_all()
        elif function == "aclInit":
            if not _initialized.locked():
                CONTEXT.open_device()
            if not _initialized.acquire(blocking=False):
                raise InitializedError("it has been called already.")
        elif not _initialized.locked():
            raise NotInitializedError("call aclInit first.")
        elif function == "aclFinalize":
            _finalize(note)
        elif source is None:
            FUNCTIONS[function](*read(words, count, "Q"))
        else:
            entry, arguments = _entry(source), read(words, count, "Q")
            if function == entry.function:
                CONTEXT.launch(entry, *arguments)
            else:
                CONTEXT.prepare(entry, *arguments)
    except (Error, MemoryError) as error:
        note(str(error) or "out of memory.", aloud=LOGS_FAILURES)
        return getattr(error, "status", OutOfMemoryError.status)
    return 0
