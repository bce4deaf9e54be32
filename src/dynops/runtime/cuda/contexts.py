"""Giving a thread its CUDA context, through NVIDIA's driver library.

A new thread has no context, and `torch.cuda.device` binds none if the GPU is the current one
already. Triton's launcher binds one, but only after it has encoded the tensor descriptors, which
fails without. The calls here are the launcher's own, so a graph's capture allows them.
"""

import ctypes
import functools
import sys

from dynops.core.errors import KernelError


@functools.cache
def _library() -> ctypes.CDLL:
    """The driver. These calls are too short to be worth releasing the GIL."""
    return ctypes.PyDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")


def _call(name: str, *arguments: object) -> None:
    if status := getattr(_library(), name)(*arguments):
        raise KernelError(f"CUDA gives this thread no context: {name} returned error {status}.")


@functools.cache
def _primary_context(index: int) -> ctypes.c_void_p:
    """The context that PyTorch uses on a GPU. It is retained once, and never released."""
    device, context = ctypes.c_int(), ctypes.c_void_p()
    _call("cuDeviceGet", ctypes.byref(device), index)
    _call("cuDevicePrimaryCtxRetain", ctypes.byref(context), device)
    return context


def ensure_context(index: int) -> None:
    """Bind a GPU's context to this thread, unless the thread has a context."""
    current = ctypes.c_void_p()
    _call("cuCtxGetCurrent", ctypes.byref(current))
    if not current:
        _call("cuCtxSetCurrent", _primary_context(index))
