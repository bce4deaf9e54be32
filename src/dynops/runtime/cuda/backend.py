"""A GPU as a back end of the run path."""

import functools
from collections.abc import Sequence

import torch

from dynops.core.dtypes import Array
from dynops.core.errors import InvalidValueError
from dynops.core.forking import LOADING, import_whole
from dynops.core.operator import OpDef
from dynops.core.prototype import Call
from dynops.core.spec import Spec
from dynops.runtime.arrays import conversion_errors, is_tensor, plain_tensor, view_of_memory
from dynops.runtime.cuda.arrays import DeviceView
from dynops.runtime.cuda.building import CudaExplanation, build
from dynops.runtime.cuda.gpu import IS_INTERPRETED, Gpu
from dynops.runtime.cuda.launch import GpuProperties
from dynops.runtime.cuda.program import CudaProgram
from dynops.runtime.cuda.queues import CudaQueue
from dynops.runtime.queues import GpuQueue


class CudaBackend:
    """The `Backend` for one GPU."""

    kind = "cuda"

    def __init__(self, gpu: Gpu) -> None:
        self.gpu, self.name = gpu, gpu.name

    def holds(self, value: object) -> bool:
        return is_tensor(value) and value.device == self.gpu.device

    def wrap(self, value: object, operator: str, name: str, *, written: bool = False) -> Array:
        culprit = f"{operator}: {name}"
        if not self.holds(value):
            place = f"on device {value.device}" if is_tensor(value) else f"a {type(value).__name__}"
            way_out = f"Pass torch.as_tensor({name.split()[-1]}, device='{self.gpu.device}')."
            raise InvalidValueError(
                f"{culprit} is {place}, but this call runs on {self.name}. {way_out}"
            )
        with conversion_errors(value, culprit, written):
            tensor = plain_tensor(value, culprit, written)
            view = view_of_memory(tensor).view(DeviceView)
        view.tensor = tensor
        return view

    def processor(self, threads: int) -> GpuProperties:
        return self.gpu.properties

    def build(
        self, operator: OpDef, call: Call, outputs: tuple[Spec, ...], threads: int
    ) -> tuple[CudaProgram, CudaExplanation]:
        return build(self.gpu, operator, call, outputs)

    def hold(self, values: Sequence[object], gpu_queue: GpuQueue | None) -> None:
        assert isinstance(gpu_queue, CudaQueue)
        tensors = (x.tensor if isinstance(x, DeviceView) else x for x in values)
        self.gpu.hold(filter(self.holds, tensors), gpu_queue.stream)

    def new_gpu_queue(self) -> CudaQueue:
        return CudaQueue(self.gpu)


def backend_for(index: int | None) -> CudaBackend:
    """The back end of the GPU with an index, or for None of PyTorch's current GPU."""
    if not (IS_INTERPRETED or torch.cuda.is_available()):
        raise InvalidValueError(
            "PyTorch sees no GPU. To run the GPU kernels on host tensors, slowly, set "
            "TRITON_INTERPRET=1 before the program starts."
        )
    if index is None:
        index = 0 if IS_INTERPRETED else torch.cuda.current_device()
    with LOADING:
        return _opened(index)


@functools.cache
def _opened(index: int) -> CudaBackend:
    if index >= (count := 1 if IS_INTERPRETED else torch.cuda.device_count()):
        raise InvalidValueError(f"there is no cuda:{index}: the last GPU is cuda:{count - 1}.")
    if IS_INTERPRETED:
        return CudaBackend(import_whole("dynops.runtime.cuda.interpreter").Interpreter())
    return CudaBackend(Gpu(index))
