"""Back ends by name, and by where a call's arrays are. Only asking for a GPU imports Triton."""

import os
import re
from collections.abc import Iterable
from typing import TYPE_CHECKING

from dynops.core.errors import InvalidValueError
from dynops.core.forking import import_whole
from dynops.runtime.arrays import Tensor, is_tensor
from dynops.runtime.backend import Backend
from dynops.runtime.cpu.program import CPU

if TYPE_CHECKING:
    from dynops.runtime.cuda.backend import CudaBackend

GPU_NAME = re.compile(r"cuda(?::(\d{1,3}))?")


def gpu_backend(index: int | None = None) -> "CudaBackend":
    """The back end of a GPU, by default PyTorch's current one."""
    try:
        module = import_whole("dynops.runtime.cuda.backend")
    except ImportError as error:
        raise InvalidValueError(
            f"a GPU needs PyTorch 2.11 and Triton 3.6, or newer: install dynops[cuda]. ({error})"
        ) from error
    found: CudaBackend = module.backend_for(index)
    return found


def backend_named(device: object, setting: str = "device") -> Backend:
    """The back end for a name or a `torch.device`. `setting` names the argument in the error."""
    if str(device) == CPU.name:
        return CPU
    if not (match := GPU_NAME.fullmatch(str(device))):
        raise InvalidValueError(f"{setting}={device!r} must be 'cpu', 'cuda' or 'cuda:N'.")
    return gpu_backend(int(match[1]) if match[1] else None)


def is_on_gpu(value: object) -> bool:
    """Whether a value is a tensor on a GPU, or one that Triton's interpreter is to take."""
    return is_tensor(value) and bool(value.is_cuda or _host_tensors_are_on_gpu())


def _host_tensors_are_on_gpu() -> bool:
    return os.environ.get("TRITON_INTERPRET") == "1" and chosen_backend() is not CPU


def backend_of(values: Iterable[Tensor]) -> Backend:
    """The back end of the first tensor that is on a GPU, or else the CPU's."""
    for tensor in filter(is_on_gpu, values):
        return gpu_backend(max(tensor.get_device(), 0))
    return CPU


def chosen_backend() -> Backend:
    """The back end that `DYNOPS_DEVICE` names, by default the CPU's.

    It serves those who cannot say where their arrays are: C programs, and the interpreter's users.
    """
    return backend_named(os.environ.get("DYNOPS_DEVICE") or CPU.name, "DYNOPS_DEVICE")
