"""PyTorch operators on a packed weight, which a compiled or exported graph calls.

Each takes the panels of a (k, n) matrix as one flat tensor, and their width in columns. Saved
programs hold both, so another arrangement of the panels needs operators of another name.
"""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import FunctionCtx

from dynops.bindings.torch.binding import LIBRARY
from dynops.compiler.panels import chunks, empty_panels, panel_bytes
from dynops.compiler.records import address
from dynops.core.dtypes import REALS, Array
from dynops.core.errors import InvalidValueError
from dynops.core.spec import ALIGNMENT, data_of
from dynops.ops.matmul.cpu.packed import PackedMatrix, pack, panel_width
from dynops.ops.matmul.op import MATMUL, matmul
from dynops.ops.matmul.settings import PACKED
from dynops.runtime.arrays import result_example
from dynops.runtime.calls import dispatcher_of
from dynops.runtime.cpu.arrays import as_array, as_tensor

FLOATS = {getattr(torch, name): name for name in REALS}


class _ForeignPanels(PackedMatrix):
    """Panels that this CPU's kernels cannot read in place, but which can be unpacked."""

    width: int

    def _chunks(self) -> Iterator[tuple[slice, Array]]:
        k, n = self.shape
        return chunks(data_of(self), k, n, self.width)


def panels_of(packed: PackedMatrix) -> Tensor:
    """A tensor over a packed matrix's memory."""
    data = data_of(packed).view()
    data.flags.writeable = True  # PyTorch has no read-only tensors
    return as_tensor(data)


def matrix_over(panels: Tensor, k: int, n: int, width: int) -> PackedMatrix:
    """The packed matrix that a tensor holds. Panels made for another CPU are packed anew."""
    data = as_array(panels.detach(), "a frozen weight", "its panels")
    is_valid = panels.dtype in FLOATS and min(k, n, width - 1) >= 0 and data.flags.c_contiguous
    if not is_valid or data.shape != _panels_shape(k, n, width, data.dtype):
        raise InvalidValueError(
            f"A tensor of {panels.dtype} and shape {data.shape} is not the packed form of a frozen "
            f"weight of {k} inputs and {n} outputs. It has changed since the graph was made: "
            "compile or export the model again."
        )
    if width == panel_width(data.dtype) and not address(data) % ALIGNMENT:
        return PackedMatrix((k, n), data, PACKED)
    foreign = _ForeignPanels((k, n), data, PACKED)
    foreign.width = width
    return pack(foreign._unpacked())


def _panels_shape(k: int, n: int, width: int, dtype: np.dtype[np.generic]) -> tuple[int, ...]:
    trailer = len(empty_panels(0, 0, width, dtype))
    return (panel_bytes(k, n, width, dtype) // dtype.itemsize + trailer,)


def look_up(packed: PackedMatrix, indices: Tensor) -> Tensor:
    """Look up rows of an embedding that is tied to a layer. They are the packed columns."""
    if indices.dtype not in (torch.int32, torch.int64):
        raise InvalidValueError(f"An embedding's indices must be integers, not {indices.dtype}.")
    (width, count), wanted = packed.shape, as_array(indices, "Embedding", "the input").reshape(-1)
    if wanted.size and not 0 <= wanted.min() <= wanted.max() < count:
        raise IndexError(f"An index is outside the embedding's {count} rows.")
    return as_tensor(packed._columns(wanted)).view(*indices.shape, width)


def refuse_training(*_: object) -> None:
    raise InvalidValueError(
        "A layer that swap_linears has frozen cannot be trained. Swap without frozen=True, or call "
        "requires_grad_(False) on its weight to let gradients pass through it."
    )


def _unpack(panels: Tensor, k: int, n: int, width: int, transpose: bool) -> Tensor:
    return as_tensor(matrix_over(panels, k, n, width)._unpacked(transpose))


def _fake_unpack(panels: Tensor, k: int, n: int, width: int, transpose: bool) -> Tensor:
    return panels.new_empty((n, k) if transpose else (k, n))


def _embedding(panels: Tensor, k: int, n: int, width: int, indices: Tensor) -> Tensor:
    return look_up(matrix_over(panels, k, n, width), indices)


def _fake_embedding(panels: Tensor, k: int, n: int, width: int, indices: Tensor) -> Tensor:
    example = result_example("Embedding", {"the input": indices, "weight": panels})
    return torch.embedding(example.new_empty((n, k), dtype=panels.dtype), indices)


def _product(
    panels: Tensor, k: int, n: int, width: int, x: Tensor, bias: Tensor | None, dtype: str | None
) -> Tensor:
    inputs = x, matrix_over(panels, k, n, width), bias
    return dispatcher_of(MATMUL).run(inputs, (False, False, dtype))


def _fake_product(
    panels: Tensor, k: int, n: int, width: int, x: Tensor, bias: Tensor | None, dtype: str | None
) -> Tensor:
    return torch.ops.dynops.matmul(x, panels.new_empty(k, n), bias, False, False, dtype)


def _save_product(ctx: FunctionCtx, inputs: tuple[Tensor, ...], output: Tensor) -> None:
    panels, *ctx.sizes, _, bias, _ = inputs
    ctx.bias_shape = None if bias is None else bias.shape
    ctx.save_for_backward(panels)


def _product_backward(ctx: FunctionCtx, grad: Tensor) -> tuple[Tensor | None, ...]:
    """Pass a gradient through a frozen layer, to its input and its bias."""
    needs_panels, _, _, _, needs_x, needs_bias, _ = ctx.needs_input_grad
    if needs_panels:
        refuse_training()
    weight = torch.ops.dynops.unpack(*ctx.saved_tensors, *ctx.sizes, True)
    by_x = matmul(grad, weight) if needs_x else None
    by_bias = grad.contiguous().sum_to_size(ctx.bias_shape) if needs_bias else None
    return None, None, None, None, by_x, by_bias, None


for _name, _rest, _run, _fake in (
    ("unpack", "bool transpose", _unpack, _fake_unpack),
    ("packed_embedding", "Tensor indices", _embedding, _fake_embedding),
    ("packed_matmul", "Tensor x, Tensor? bias, str? dtype", _product, _fake_product),
):
    LIBRARY.define(f"{_name}(Tensor panels, int k, int n, int width, {_rest}) -> Tensor")
    LIBRARY.impl(_name, torch.no_grad()(_run), "CompositeExplicitAutograd")
    torch.library.register_fake(f"dynops::{_name}", _fake, lib=LIBRARY)
torch.library.register_autograd("dynops::unpack", refuse_training, lib=LIBRARY)
torch.library.register_autograd("dynops::packed_embedding", refuse_training, lib=LIBRARY)
torch.library.register_autograd(
    "dynops::packed_matmul", _product_backward, setup_context=_save_product, lib=LIBRARY
)
