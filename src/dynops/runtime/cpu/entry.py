"""The native half of a call: three built-in functions, which read Python's objects directly.

    describe(lengths, attributes, inputs, out, workspace)  ->  the key of the call's program
    locate(inputs, out, workspace)                         ->  the operands' addresses
    execute(tasks, first_tile, stop_tile, pool, addresses)

An argument of the first two is one item or a tuple of them. An array is a NumPy array, a plain
tensor or a `Formatted`. `call_key.py` explains the key and `lengths`.

The kernels here follow CPython's METH_FASTCALL convention: `arguments` points to `count` objects,
and the result is a new object, or 0 with an exception set. `self` is a bytes object that holds a
`Python` record.
"""

import ctypes
from collections.abc import Callable
from types import NoneType

import numpy as np

from dynops.compiler import pack_record, steering_kernel
from dynops.compiler.kernel import Kernel
from dynops.compiler.pointers import WORD, fields, local_record, record_at
from dynops.compiler.system import call
from dynops.core.forking import LOADING
from dynops.core.spec import ALIGNMENT, Formatted
from dynops.runtime.cpu.call_key import describe_call
from dynops.runtime.cpu.dispatch import Task, run_task
from dynops.runtime.cpu.objects import (
    BYTES_DATA,
    FAILED,
    HEAD,
    TORCH,
    NumpyArray,
    Python,
    Word,
    ask,
    data_of,
    integer,
    is_formatted,
    is_plain_tensor,
    items_of,
    read,
    type_of,
    word,
)
from dynops.runtime.cpu.offsets import check_offsets
from dynops.runtime.cpu.pool import c_address, c_function

METH_FASTCALL = 0x80
CAPSULE_NAME = np.frombuffer(b"dltensor\0", np.uint8)


@steering_kernel
def locate_operands(self: int, arguments: int, count: int) -> int:
    """The built-in function `locate`. It returns the operands' addresses as a bytes object.

    An int is taken as an address, and anything that is no array gets 0. The tensors after the
    inputs are marked as written. The last address, the workspace's, is aligned.
    """
    py, overflow, total = record_at(Python, self + BYTES_DATA), local_record(Word), 0
    for index in range(count):
        total += items_of(py, arguments, index)[1]
    result = call(py.PyBytes_FromStringAndSize, 0, WORD * total)  # uninitialised bytes
    if not result:
        return 0
    slot = result + BYTES_DATA
    for index in range(count):
        items, length = items_of(py, arguments, index)
        for position in range(length):
            item, address = read(items, position), 0
            if type_of(item) == py.ndarray:
                address = record_at(NumpyArray, item + HEAD).data
            elif type_of(item) == py.PyLong_Type:
                address = integer(py, item, overflow)
            elif is_plain_tensor(py, item):
                address = ask(py, py.torch.data_ptr, item)
                # Argument 0 is the inputs. The tensors in the others will be written.
                if address == FAILED or (index and ask(py, py.torch.mark_written, item) == FAILED):
                    call(py.Py_DecRef, result)
                    return 0
            elif type_of(item) != py.none and is_formatted(py, item):
                address = data_of(item).data
            word(slot).value = address
            slot += WORD
    workspace = word(slot, -1)
    workspace.value = (workspace.value + ALIGNMENT - 1) & -ALIGNMENT
    return result


@steering_kernel
def execute_tasks(self: int, arguments: int, count: int) -> int:
    """The built-in function `execute`. It runs a range of each task's tiles, without the GIL."""
    py, overflow = record_at(Python, self + BYTES_DATA), local_record(Word)
    tasks, first, stop, pool = (integer(py, read(arguments, n), overflow) for n in (0, 1, 2, 3))
    addresses = read(arguments, 4)
    operands = addresses + BYTES_DATA
    end = operands + read(addresses + HEAD)
    workspace = read(end, -1)
    thread = call(py.PyEval_SaveThread)
    while read(tasks):  # the list ends with a null
        task = record_at(Task, read(tasks))
        run_task(task, operands, workspace, first, min(stop, task.tiles), pool)
        tasks += WORD
    call(py.PyEval_RestoreThread, thread)
    return call(py.PyBytes_FromStringAndSize, 0, 0)  # a built-in must return some object


def _built_in(function: Kernel) -> Callable[..., bytes]:
    """Compile a kernel, and wrap it as a Python built-in function whose `self` is a `Python`."""
    name = np.frombuffer(f"{function.function.__name__}\0".encode(), np.uint8)
    # CPython's PyMethodDef: the name, the function, its convention, and no docstring.
    method = np.array([name.ctypes.data, function.compile().address, METH_FASTCALL, 0], np.int64)
    in_use = name, method, CAPSULE_NAME, TORCH
    c_function("Py_IncRef", None, ctypes.py_object)(in_use)  # so that they are never freed
    api = {symbol: c_address(symbol) for symbol in fields(Python) if symbol.startswith("Py")}
    types = {"ndarray": id(np.ndarray), "formatted": id(Formatted), "none": id(NoneType)}
    python = pack_record(Python, **api, **types, name=CAPSULE_NAME, torch=TORCH)
    parameters = ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p
    new = c_function("PyCFunction_NewEx", ctypes.py_object, *parameters)
    made: Callable[..., bytes] = new(method.ctypes.data, python.words.tobytes(), None)
    return made


def _on_first_use(*arguments: object) -> bytes:
    """Stand in for `describe` until that is loaded."""
    load()
    return describe(*arguments)


describe: Callable[..., bytes] = _on_first_use
locate: Callable[..., bytes]
execute: Callable[..., bytes]


def load() -> None:
    """Compile or load the three built-in functions, unless that has been done."""
    global describe, locate, execute
    if describe is _on_first_use:
        with LOADING:
            check_offsets()
            locate, execute = _built_in(locate_operands), _built_in(execute_tasks)
            describe = _built_in(describe_call)
