"""Device memory on a GPU, under `DYNOPS_DEVICE=cuda`."""

import numpy as np

from dynops.bindings.acl.memory import Block, DeviceMemory, Pages
from dynops.compiler.records import array_at
from dynops.core.spec import Spec
from dynops.runtime.arrays import Tensor
from dynops.runtime.cuda.arrays import tensor_over
from dynops.runtime.cuda.backend import CudaBackend
from dynops.runtime.cuda.gpu import Gpu


class GpuBlock(Block):
    """An allocation in a GPU's memory, held as a tensor of bytes."""

    is_on_gpu = True
    bytes: Tensor

    def __init__(self, nbytes: int, gpu: Gpu) -> None:
        try:
            memory = gpu.empty(nbytes + 1)
        except RuntimeError as error:
            raise MemoryError from error
        super().__init__(memory, memory.data_ptr(), nbytes, on_device=True)

    def view(self, spec: Spec, offset: int) -> Tensor:
        return tensor_over(self.bytes, spec, offset)

    def give_back(self) -> None:
        """Free the memory, even if a cached call still has a view of it."""
        self.bytes.untyped_storage().resize_(0)


class GpuMemory(DeviceMemory):
    """A program's allocations, with device memory on a GPU and host memory in pages."""

    def __init__(self, backend: CudaBackend) -> None:
        super().__init__(backend)
        self._gpu = backend.gpu
        self._limit += self._gpu.memory_bytes

    def new_block(self, nbytes: int, *, on_device: bool) -> Block:
        return GpuBlock(nbytes, self._gpu) if on_device else Pages(nbytes, on_device=False)

    def empty_array(self, spec: Spec) -> Tensor:
        return tensor_over(self._gpu.empty(0), spec)

    def _bytes(self, block: Block | None, pointer: int, count: int) -> Tensor:
        """View some bytes: as a tensor if they are on the GPU, and else as a NumPy array."""
        if block and block.is_on_gpu:
            return block.bytes[pointer - block.start :][:count]
        return array_at(pointer, Spec(count, np.uint8))

    def move(self, target: int, source: int, count: int, blocks: list[Block | None]) -> None:
        if not any(block and block.is_on_gpu for block in blocks):
            super().move(target, source, count, blocks)
            return
        read, written = map(self._bytes, blocks, (source, target), (count, count))
        self._gpu.copy(written, read.clone() if blocks[0] is blocks[1] else read)

    def fill(self, target: int, value: int, count: int, block: Block | None) -> None:
        if block and block.is_on_gpu:
            self._bytes(block, target, count).fill_(value)
            self._gpu.finish()
        else:
            super().fill(target, value, count, block)
