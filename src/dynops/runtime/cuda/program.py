"""A call's program on one GPU: launches whose pointers are an operand and an offset."""

import contextlib
import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from triton.errors import TritonError
from triton.runtime.errors import InterpreterError
from triton.tools.tensor_descriptor import TensorDescriptor

from dynops.core.errors import CompileError, InvalidValueError, KernelError
from dynops.runtime.arrays import is_tensor, mark_written, unwrap
from dynops.runtime.backend import Program
from dynops.runtime.cpu.arrays import as_array
from dynops.runtime.cuda.arrays import DeviceView, torch_dtype
from dynops.runtime.cuda.compiling import describe_c_build, is_from_c_build
from dynops.runtime.cuda.gpu import Gpu, Options, Pointer
from dynops.runtime.cuda.launch import (
    WIDEST_ACCESS,
    JitFunction,
    Report,
    Scratch,
    ValueCheck,
    element_strides,
)
from dynops.runtime.queues import Check

log = logging.getLogger("dynops.plan")

REGION_ALIGNMENT = 256  # as CUDA aligns its own allocations
WORKSPACE = -1  # the workspace's place among a run's operands


class Slot(NamedTuple):
    """An argument that points into an operand."""

    place: int  # its position among the kernel's arguments
    operand: int
    offset: int
    dtype: torch.dtype
    block: tuple[tuple[int, ...], ...] | None  # a descriptor's shape, strides and block


class BoundLaunch(NamedTuple):
    """A `GridLaunch` with every argument resolved but the operands' addresses."""

    kernel: JitFunction
    programs: int
    arguments: tuple[object, ...]  # with None in each slot
    slots: tuple[Slot, ...]
    options: Options
    unaligned: "BoundLaunch | None"

    def filled(self, addresses: Sequence[int]) -> list[object]:
        """The kernel's arguments, given the address of each operand."""
        arguments = [*self.arguments]
        for place, operand, offset, dtype, block in self.slots:
            pointer = Pointer(addresses[operand] + offset, dtype)
            arguments[place] = TensorDescriptor(pointer, *map(list, block)) if block else pointer
        return arguments


class BoundCheck(NamedTuple):
    """A step on the host, with the place of its operand and the offset of its region."""

    step: ValueCheck | Report
    operand: int
    offset: int
    beside: int | None


@contextlib.contextmanager
def triton_errors(operator: str) -> Iterator[None]:
    """Turn Triton's exceptions into ours."""
    try:
        yield
    except InterpreterError as error:
        raise KernelError(f"{operator}: its GPU kernel failed: {error}") from error
    except TritonError as error:
        causes = [error]
        while causes[-1].__cause__:
            causes.append(causes[-1].__cause__)
        raise CompileError(f"{operator}: Triton cannot build its kernel: {causes[-1]}") from error
    except Exception as error:
        if is_from_c_build(error):
            raise CompileError(f"{operator}: {describe_c_build(error)}") from error
        raise


@dataclass
class CudaProgram(Program):
    """A call's compiled steps on one GPU. Running it only enqueues them, unless one is a check."""

    gpu: Gpu
    steps: tuple[BoundLaunch | BoundCheck, ...]
    tables: tuple[Tensor, ...]
    alignments: tuple[tuple[int, int, str], ...]  # each operand's place, alignment and name

    def allocate(self, *, as_tensors: bool = True) -> list[Tensor]:
        empty, device = torch.empty_strided, self.gpu.device
        return [
            empty(spec.shape, element_strides(spec), dtype=torch_dtype(spec.dtype), device=device)
            for spec in self.outputs
        ]

    def run(
        self, inputs: Sequence[object], out: object, workspace: object, check: Check | None = None
    ) -> object:
        if out is None:
            out = unwrap(outs := self.allocate())
        else:
            mark_written(*(outs := [*out] if isinstance(out, tuple) else [out]), workspace)
        if workspace is None and self.workspace_size:
            workspace = self.gpu.empty(self.workspace_size)
        operands = [x.tensor if type(x) is DeviceView else x for x in (*inputs, *outs, workspace)]
        self._enqueue(operands, len(inputs))
        return out

    def _enqueue(self, operands: Sequence[Tensor], inputs: int) -> None:
        """Enqueue the steps. The operands are that many inputs, the outputs and the workspace."""
        gpu = self.gpu
        addresses = [x.data_ptr() if isinstance(x, Tensor) else 0 for x in operands]
        addresses[WORKSPACE] += -addresses[WORKSPACE] % REGION_ALIGNMENT
        for operand, nbytes, name in self.alignments:
            if addresses[operand] % nbytes:
                raise InvalidValueError(
                    f"{self.name}: on a GPU, the address of {name} must be a multiple of {nbytes}."
                )
        with gpu.current(), triton_errors(self.name):
            if self.tables:
                gpu.use_tables(self.tables)
            for step in self.steps:
                if isinstance(step, BoundCheck):
                    self._check_on_host(step, operands, addresses[WORKSPACE])
                    continue
                if step.unaligned and not _are_aligned(step, addresses, inputs):
                    step = step.unaligned
                gpu.launch(step.kernel, step.programs, step.filled(addresses), step.options)
        log.debug("enqueued %s", self.name)

    def by_kernel(self) -> dict[str, "CudaProgram"]:
        """Split the launches into one program for each kernel, for profiling."""
        launches = [step for step in self.steps if isinstance(step, BoundLaunch)]
        return {
            kernel.__name__: replace(self, steps=tuple(s for s in launches if s.kernel is kernel))
            for kernel in (step.kernel for step in launches)
        }

    def _check_on_host(self, bound: BoundCheck, operands: Sequence[Tensor], workspace: int) -> None:
        """Run a `ValueCheck` or a `Report`, as far as a graph's capture allows."""
        (step, operand, offset, beside), gpu = bound, self.gpu
        given, is_capturing = operands[operand], gpu.is_capturing()

        def view(region: Scratch) -> Tensor:
            memory, dtype = operands[WORKSPACE].untyped_storage(), torch_dtype(region.dtype)
            start, nbytes = workspace + offset - memory.data_ptr(), region.size * dtype.itemsize
            return gpu.empty(0).set_(memory[start : start + nbytes]).view(dtype)

        if isinstance(step, Report):
            if not is_capturing:
                step.check(gpu.fetch(view(step.region)))
            return
        is_on_gpu = is_tensor(given) and given.device == gpu.device
        if not (is_on_gpu and is_capturing):
            values = gpu.fetch(given) if is_on_gpu else as_array(given, self.name, step.name)
            if beside is None:
                step.check(values)
            elif not is_capturing:
                step.check(values, gpu.fetch(operands[beside]))
        if not step.copy:
            return
        copy = view(step.copy)
        if not is_capturing:
            gpu.send(values.astype(step.copy.dtype).ravel(), copy)
        elif is_on_gpu:
            copy.copy_(given.reshape(-1))
            copy.masked_fill_((copy < step.bounds[0]) | (copy > step.bounds[1]), 0)
        else:  # a graph can replay a constant, but not the host's memory
            for target, value in zip(copy, np.ravel(values), strict=True):
                target.fill_(int(value))


def _are_aligned(step: BoundLaunch, addresses: Sequence[int], inputs: int) -> bool:
    """Whether each of a launch's pointers into an input allows the widest loads."""
    starts = (addresses[s.operand] + s.offset for s in step.slots if 0 <= s.operand < inputs)
    return not any(start % WIDEST_ACCESS for start in starts)
