"""Two emulated GPUs for Triton and dynops: cuda:0 is an sm_90, and cuda:1 an sm_80.

Their tensors are the host's, and their work is done when it is given.
"""

import contextlib
import ctypes
import functools
import threading
import weakref
from collections.abc import Iterator, Sequence

import torch
import triton
from torch import Tensor
from triton.backends.nvidia.compiler import CUDABackend
from triton.backends.nvidia.driver import CudaDriver

from dynops.core.errors import InvalidValueError
from dynops.core.limits import usable_memory
from dynops.runtime.cuda import backend
from dynops.runtime.cuda.gpu import Gpu, Options
from dynops.runtime.cuda.interpreter import Interpreter
from dynops.runtime.cuda.launch import GpuProperties, JitFunction
from dynops.runtime.cuda.program import CudaProgram
from tests.cuda.emulator import loader, ptx
from tests.cuda.emulator.library import FOLDER, build_library, load_library

# With so few multiprocessors, programs take several tiles in turn even in a small call.
DEVICES = (
    GpuProperties("cuda", 90, 32, 2, 227 << 10, "an emulator"),
    GpuProperties("cuda", 80, 32, 2, 163 << 10, "an emulator"),
)
MESSAGE_BYTES = 900

_TURN = threading.RLock()  # the C code runs one launch at a time
_KERNELS: list[loader.Kernel] = []


class _ThreadState(threading.local):
    device = 0
    readable: Sequence[Tensor] = ()  # the operands and tables of the program that is running
    writable: Sequence[Tensor] = ()


_THREAD = _ThreadState()


@contextlib.contextmanager
def _setting(**values: object) -> Iterator[None]:
    earlier = {name: getattr(_THREAD, name) for name in values}
    vars(_THREAD).update(values)
    try:
        yield
    finally:
        vars(_THREAD).update(earlier)


@contextlib.contextmanager
def backwards() -> Iterator[None]:
    """Run programs, and the warps in each, from the last to the first."""
    flag = ctypes.c_bool.in_dll(load_library(), "runs_backwards")
    flag.value = True
    try:
        yield
    finally:
        flag.value = False


def instructions_run() -> int:
    """The number of instructions that all warps have run so far."""
    return ctypes.c_uint64.in_dll(load_library(), "instructions_run").value


def _span(tensor: Tensor) -> int:
    """The bytes from a tensor's first element to the end of its last."""
    last = sum((n - 1) * stride for n, stride in zip(tensor.shape, tensor.stride(), strict=True))
    return (last + 1) * tensor.itemsize if tensor.numel() else 0


class EmulatedGpu(Interpreter):
    """A `Gpu` that runs compiled kernels on the emulator."""

    def __init__(self, index: int) -> None:
        self.index, self.device, self.properties = index, torch.device("cpu"), DEVICES[index]
        self._allocations: weakref.WeakValueDictionary[int, Tensor] = weakref.WeakValueDictionary()
        self._open(usable_memory())

    def current(self) -> contextlib.AbstractContextManager[None]:
        """Make this GPU the current one. Like PyTorch's guard, it binds no context."""
        return _setting(device=self.index)

    def empty(self, nbytes: int) -> Tensor:
        memory = super().empty(nbytes)
        self._allocations[id(memory)] = memory
        return memory

    def launch(
        self, kernel: JitFunction, programs: int, arguments: Sequence[object], options: Options
    ) -> None:
        """Launch a kernel, which may touch only the operands of the program that it belongs to.

        Outside a program it may touch its tensor arguments, and memory from `empty`.
        """
        bases = (getattr(argument, "base", argument) for argument in arguments)  # of descriptors
        writable = _THREAD.writable or [
            *filter(torch.is_tensor, bases),
            *self._allocations.values(),
        ]
        library = load_library()
        with _TURN, self.current():
            library.forget_memory()
            for tensors, is_writable in ((writable, True), (_THREAD.readable, False)):
                for tensor in tensors:
                    assert library.allow_memory(tensor.data_ptr(), _span(tensor), is_writable)
            Gpu.launch(self, kernel, programs, arguments, options)


def _confined(enqueue):
    """Wrap `CudaProgram._enqueue`, so that the emulator learns which memory a program may use."""

    def confined(program: CudaProgram, operands: Sequence[object], inputs: int) -> None:
        readable = [*filter(torch.is_tensor, operands[:inputs]), *program.tables]
        with _setting(readable=readable, writable=[*filter(torch.is_tensor, operands[inputs:])]):
            enqueue(program, operands, inputs)

    return confined


@ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_char_p)
def _load_ptx(text: bytes) -> int | None:
    try:
        _KERNELS.append(kernel := loader.load(ptx.parse(text.decode())))
    except Exception as error:  # it cannot pass through C, so it becomes the driver's message
        fault = (ctypes.c_char * MESSAGE_BYTES).in_dll(load_library(), "fault")
        fault.value = repr(error).encode()[: MESSAGE_BYTES - 1]
        return None
    return ctypes.addressof(kernel)


def _point_triton_at_the_library() -> None:
    torch.cuda.is_available()  # a build of PyTorch for CUDA must look before the stand-in is there
    library = load_library()
    ctypes.c_void_p.in_dll(library, "load_ptx").value = ctypes.cast(
        _load_ptx, ctypes.c_void_p
    ).value
    devices = (ctypes.c_int * 3 * len(DEVICES)).in_dll(library, "devices")
    devices[:] = [(d.architecture, d.multiprocessors, d.shared_bytes) for d in DEVICES]

    # Other processes must not inherit these settings, or find our "cubins" in their cache.
    triton.knobs.propagate_env = False
    triton.knobs.cache.dir = str(FOLDER / "triton")
    triton.knobs.nvidia.libcuda_path = str(build_library().parent)
    CUDABackend.make_cubin = lambda _, source, *rest: source.encode()

    driver = CudaDriver()
    driver.get_current_device = lambda: _THREAD.device
    driver.get_current_stream = lambda _: 0
    driver.get_device_capability = lambda index: divmod(DEVICES[index].architecture, 10)
    triton.runtime.driver.set_active(driver)


@functools.cache
def install() -> tuple[backend.CudaBackend, ...]:
    """Give this process the emulated GPUs, and return their back ends."""
    _point_triton_at_the_library()
    backends = tuple(backend.CudaBackend(EmulatedGpu(index)) for index in range(len(DEVICES)))

    def backend_for(index: int | None) -> backend.CudaBackend:
        if index is not None and index >= len(backends):
            raise InvalidValueError(f"there is no cuda:{index}.")
        return backends[_THREAD.device if index is None else index]

    backend.backend_for = backend_for
    CudaProgram._enqueue = _confined(CudaProgram._enqueue)
    return backends
