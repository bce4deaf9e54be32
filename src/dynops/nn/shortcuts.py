"""Operations on a frozen weight that use its packed numbers as they are.

Each takes the arguments of PyTorch's operation. If it returns None, the weight is unpacked for it.
"""

import torch
from torch import Tensor

from dynops.bindings.torch.binding import bound
from dynops.nn.contents import Contents
from dynops.nn.packed_ops import FLOATS, look_up
from dynops.nn.tensor import SHORTCUTS, Frozen, aten
from dynops.ops.matmul.op import MATMUL


def _detach(weight: Frozen) -> Frozen:
    """Make an alias, which shares the numbers and any unpacked copy of them."""
    alias = type(weight)._like(weight, weight, weight.is_whole)
    alias.plain = weight.plain
    return alias


def _overwrite(weight: Tensor, values: Tensor, non_blocking: bool = False) -> Tensor | None:
    """Run `copy_` into a whole weight, as `load_state_dict` does. Returns None for any other."""
    if not (isinstance(weight, Frozen) and weight.is_whole):
        return None
    if not isinstance(weight.contents, Contents):
        return None
    values = values._copied() if isinstance(values, Frozen) else values
    if not isinstance(values, Tensor):
        values = torch.tensor(values, dtype=weight.dtype, device=weight.device)
    weight.contents.store(values.to(weight.device, weight.dtype).expand(weight.shape))
    return weight


def _embedding(weight: Tensor, indices: Tensor, *_: object) -> Tensor | None:
    """Look up an embedding's rows in the packed weight, or return None if that cannot be done."""
    if not (isinstance(weight, Frozen) and weight.is_whole and weight.contents.transpose):
        return None
    if indices.is_nested or indices.layout is not torch.strided:
        return None
    is_plain = type(indices) is Tensor and indices.is_cpu
    if is_plain and (packed := weight.contents.current()):
        return look_up(packed, indices)
    fixed = weight.contents.fixed()
    return fixed.panels and torch.ops.dynops.packed_embedding(fixed.stored, *fixed.panels, indices)


def _matmul(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    transpose_x: bool | None,
    transpose: bool | None,
    dtype: str | None,
) -> Tensor | None:
    """Multiply by the packed weight, or return None if that cannot be done."""
    if not (isinstance(weight, Frozen) and weight.is_whole) or transpose_x:
        return None
    stored, panels, is_transposed = weight.contents.fixed()
    if panels and bool(transpose) == is_transposed and _can_multiply(x, stored):
        return torch.ops.dynops.packed_matmul(stored, *panels, x, bias, dtype)
    return None


def _can_multiply(x: Tensor, weight: Tensor) -> bool:
    """Whether the sums have the dtype that the weight was packed for."""
    return x.dtype in FLOATS and (x.dtype is not torch.float64 or weight.dtype is x.dtype)


SHORTCUTS |= {
    aten.detach.default: _detach,
    aten.copy_.default: _overwrite,
    aten.embedding.default: _embedding,
    bound(MATMUL).op: _matmul,
}
