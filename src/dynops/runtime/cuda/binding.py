"""Binding launches to PyTorch's memory, and compiling them for a card that need not be present."""

from collections.abc import Mapping, Sequence

import numpy as np
import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource, CompiledKernel, make_backend
from triton.runtime.jit import create_function_from_signature
from triton.tools.tensor_descriptor import TensorDescriptor

from dynops.core.dtypes import Array, DType, part_dtype
from dynops.core.spec import Spec
from dynops.runtime.cuda.launch import (
    DESCRIPTOR_ALIGNMENT,
    Address,
    Argument,
    Descriptor,
    Gpu,
    GridLaunch,
    Scratch,
    element_strides,
)

TARGETS = {
    "sm_80": Gpu("cuda", 80, 32, 108, 163 << 10),
    "sm_90": Gpu("cuda", 90, 32, 132, 227 << 10),
    "gfx942": Gpu("hip", "gfx942", 64, 304, 64 << 10),
}


def current_gpu() -> Gpu:
    driver = triton.runtime.driver.active
    target = driver.get_current_target()
    card = driver.utils.get_device_properties(driver.get_current_device())
    sizes = card["multiprocessor_count"], card["max_shared_mem"]
    return Gpu(target.backend, target.arch, target.warp_size, *sizes)


def _options(launch: GridLaunch, gpu: Gpu) -> dict[str, int]:
    # As on the CPU, a multiply-add is fused only where the source asks, so tiles change no bits.
    options = {"num_warps": launch.warps, "num_stages": launch.stages, "enable_fp_fusion": False}
    if launch.registers and gpu.backend == "cuda":
        options["maxnreg"] = launch.registers
    return options


def _torch_dtype(dtype: DType) -> torch.dtype:
    return getattr(torch, part_dtype(dtype).name)


def spec_of_tensor(tensor: torch.Tensor) -> Spec:
    strides = [stride * tensor.itemsize for stride in tensor.stride()]
    return Spec(tuple(tensor.shape), tensor.dtype, strides)


def allocate(spec: Spec, device: torch.device | str) -> torch.Tensor:
    dtype = getattr(torch, spec.dtype.name)
    return torch.empty_strided(spec.shape, element_strides(spec), dtype=dtype, device=device)


class _Binder:
    """Replaces the addresses, regions and tables among a launch's arguments by pointers."""

    def pointer(self, argument: Address | Scratch | Array) -> object:
        raise NotImplementedError

    def bind(self, argument: Argument) -> object:
        if isinstance(argument, Address | Scratch | np.ndarray):
            return self.pointer(argument)
        if isinstance(argument, Descriptor):
            sizes = map(list, (argument.shape, argument.strides, argument.block))
            return TensorDescriptor(self.pointer(argument.start), *sizes)
        if isinstance(argument, tuple):
            return getattr(argument, "_make", tuple)(map(self.bind, argument))
        return argument

    def keywords(self, launch: GridLaunch, gpu: Gpu) -> dict[str, object]:
        bound = {name: self.bind(value) for name, value in launch.arguments.items()}
        return bound | _options(launch, gpu)


class BoundLaunches(_Binder):
    """Launches with their operands, tables and workspace on one device. A call enqueues them."""

    def __init__(
        self, launches: Sequence[GridLaunch], operands: Mapping[str, torch.Tensor], gpu: Gpu
    ) -> None:
        self.operands, self.device = operands, next(iter(operands.values())).device
        self.workspace: dict[Scratch, torch.Tensor] = {}
        self._tables: dict[int, torch.Tensor] = {}
        self._calls = [
            (launch.kernel[(launch.programs,)], self.keywords(launch, gpu))  # type: ignore[index]
            for launch in map(self._runnable, launches)
        ]

    def _runnable(self, launch: GridLaunch) -> GridLaunch:
        starts = (each.start for each in launch.arguments.values() if isinstance(each, Descriptor))
        is_aligned = all(self.pointer(s).data_ptr() % DESCRIPTOR_ALIGNMENT == 0 for s in starts)
        return launch if is_aligned or not launch.unaligned else launch.unaligned

    def __call__(self) -> None:
        for kernel, keywords in self._calls:
            kernel(**keywords)

    def pointer(self, argument: Address | Scratch | Array) -> torch.Tensor:
        dtype = _torch_dtype(argument.dtype)
        empty = torch.empty(0, dtype=dtype, device=self.device)
        if isinstance(argument, Address):
            tensor = self.operands[argument.name]
            start = tensor.storage_offset() * tensor.itemsize + argument.offset
            return empty.set_(tensor.untyped_storage())[start // dtype.itemsize :]
        if isinstance(argument, Scratch):
            return self.workspace.setdefault(argument, empty.new_empty(argument.size))
        if id(argument) not in self._tables:
            self._tables[id(argument)] = torch.tensor(argument, device=self.device).ravel()
        return self._tables[id(argument)].view(dtype)


class _WithoutMemory(_Binder):
    def pointer(self, argument: Address | Scratch | Array) -> torch.Tensor:
        return torch.empty(0, dtype=_torch_dtype(argument.dtype), device="meta")


def compile_for(launch: GridLaunch, gpu: Gpu) -> CompiledKernel:
    """The code that a launch on aligned arrays would run. It goes into Triton's cache."""
    kernel: triton.JITFunction = launch.kernel
    target = GPUTarget(gpu.backend, gpu.architecture, gpu.warp_size)
    backend, keywords = make_backend(target), _WithoutMemory().keywords(launch, gpu)
    keywords |= {"debug": False, "instrumentation_mode": ""}  # as a launch sets them
    specialize = create_function_from_signature(kernel.signature, kernel.params, backend)
    options, *signature = kernel._pack_args(backend, keywords, *specialize(**keywords))
    return triton.compile(ASTSource(kernel, *signature), target, vars(options))
