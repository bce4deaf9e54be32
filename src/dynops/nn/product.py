"""A linear layer's product: one native call where possible, and else what PyTorch must see."""

import functools

import torch
from torch import Tensor
from torch._C._functorch import is_legacy_batchedtensor
from torch.autograd.function import FunctionCtx
from torch.utils._python_dispatch import is_traceable_wrapper_subclass

from dynops.bindings.torch import binding, onnx
from dynops.core.errors import Error, warn
from dynops.core.forking import import_whole
from dynops.core.spec import Formatted
from dynops.nn.contents import Contents
from dynops.nn.packed_ops import FLOATS
from dynops.nn.tensor import Frozen
from dynops.ops.matmul.cpu.packed import PackedMatrix
from dynops.ops.matmul.op import MATMUL, matmul
from dynops.runtime.arrays import has_own_dispatch, result_example
from dynops.runtime.calls import dispatcher_of
from dynops.runtime.cpu.arrays import as_tensor
from dynops.runtime.devices import gpu_backend
from dynops.runtime.dynamo import is_under_dynamo
from dynops.runtime.registry import all_built_in


@functools.cache
def _opens(gpu: int) -> bool:
    """Whether dynops can use this GPU. If it cannot, it warns once."""
    try:
        gpu_backend(gpu)
        import_whole("dynops.runtime.cuda.compiling").check_launchers()
    except Error as error:
        warn(f"dynops.nn.Linear runs PyTorch's own product on this GPU: {error}")
        return False
    return True


@torch.compiler.assume_constant_result
def _has_kernels(gpu: int) -> bool:
    """Whether dynops runs on this GPU. If not, a model must still run, on PyTorch's product."""
    return _opens(gpu)


def _is_ours(tensor: Tensor) -> bool:
    """Whether the kernels can take a tensor, or could once it is no longer fake."""
    if torch.compiler.is_compiling() or torch._C._len_torch_dispatch_stack():
        is_plain = not is_traceable_wrapper_subclass(tensor)
    else:
        is_plain = not (has_own_dispatch(tensor) or is_legacy_batchedtensor(tensor))
    is_reached = tensor.is_cpu or (tensor.is_cuda and _has_kernels(tensor.device.index))
    return is_plain and is_reached and tensor.dtype in FLOATS and tensor.layout is torch.strided


def _nested(x: Tensor, weight: Tensor, bias: Tensor | None, transpose: bool) -> Tensor:
    """Apply a layer to a nested tensor, with the rows of all its parts in one product."""
    if x.layout is torch.jagged:
        rows = linear(x.values(), weight, bias, transpose)
        ragged = x._ragged_idx, x._maybe_min_seqlen, x._maybe_max_seqlen
        return torch.nested.nested_tensor_from_jagged(rows, x.offsets(), x.lengths(), *ragged)
    parts = x.unbind()
    rows = torch.cat([part.reshape(-1, part.shape[-1]) for part in parts])
    rows = linear(rows, weight, bias, transpose)
    pairs = zip(rows.split([part.shape[:-1].numel() for part in parts]), parts, strict=True)
    shaped = [own.view(*part.shape[:-1], rows.shape[-1]) for own, part in pairs]
    return torch.nested.as_nested_tensor(shaped)


def _as_rows(x: Tensor) -> Tensor:
    """Make a batch contiguous, so that its rows form one product that reads the weight once."""
    return x.contiguous() if x.ndim > 2 else x


def _autocast(x: Tensor) -> Tensor:
    """Convert a tensor as autocast would for PyTorch's own layer."""
    if x.dtype is torch.float64 or not torch.is_autocast_enabled(x.device.type):
        return x
    return x.to(torch.get_autocast_dtype(x.device.type))


def _natively(
    x: Tensor, weight: Tensor | Formatted, bias: Tensor | None, transpose: bool
) -> Tensor | None:
    """Multiply by one native call, or return None if PyTorch must see the call or an operand."""
    is_plain = type(x) is Tensor and x.is_cpu and x.layout is torch.strided
    if is_plain and (dtype := FLOATS.get(x.dtype)):
        run, attributes = dispatcher_of(MATMUL).run_plain, (False, transpose, dtype)
        return run((_as_rows(x), weight, bias), attributes, None, None)
    return None


class FrozenProduct(torch.autograd.Function):
    """The product with a packed weight. Gradients pass through it; the weight refuses its own."""

    @staticmethod
    def forward(
        ctx: FunctionCtx, x: Tensor, weight: Frozen, bias: Tensor | None, packed: PackedMatrix
    ) -> Tensor:
        ctx.packed, ctx.bias_shape = packed, None if bias is None else bias.shape
        return _frozen(x, weight, bias, weight.contents.transpose)

    @staticmethod
    def backward(ctx: FunctionCtx, grad: Tensor) -> tuple[Tensor | None, ...]:
        needs_x, _, needs_bias, _ = ctx.needs_input_grad
        by_x = linear(grad, as_tensor(ctx.packed._unpacked()), None) if needs_x else None
        by_bias = grad.contiguous().sum_to_size(ctx.bias_shape) if needs_bias else None
        return by_x, None, by_bias, None


def _is_transformed() -> bool:
    """Whether PyTorch must see the operations themselves, and not just their gradient."""
    is_dual = torch.autograd.forward_ad._current_level >= 0
    return bool(is_dual or torch._C._are_functorch_transforms_active() or torch._C._is_tracing())


def _frozen(x: Tensor, weight: Frozen, bias: Tensor | None, transpose: bool) -> Tensor:
    """A frozen layer's result, by one native call on the packed numbers where that will do."""
    contents = weight.contents
    if (packed := contents.current()) and weight.is_whole and transpose == contents.transpose:
        if torch._C._is_any_autocast_enabled():
            x = _autocast(x)
        if torch.is_grad_enabled() and not _is_transformed():
            if not weight.refuses_gradient and weight.requires_grad:  # a user's own parameter
                weight.refuse_gradient()
            return FrozenProduct.apply(x, weight, bias, packed)
        sums_fit = x.dtype is not torch.float64 or packed.dtype.itemsize == x.itemsize
        if sums_fit and (found := _natively(x, packed, bias, False)) is not None:
            return found
    elif not (packed or torch.is_grad_enabled() or torch._C._is_any_autocast_enabled()):
        is_lent = weight.is_whole and isinstance(contents, Contents) and weight.is_cpu
        if is_lent and (found := _natively(x, contents.unpacked(), bias, transpose)) is not None:
            return found
    return _frozen_operator(x, weight, bias, transpose)


def _frozen_operator(x: Tensor, weight: Frozen, bias: Tensor | None, transpose: bool) -> Tensor:
    """A frozen layer's result, by an operator that PyTorch can trace and transform."""
    onnx.refuse_if_exporting("A frozen layer", "Export the model before you freeze it.")
    tensors = [x] if bias is None else [x, bias]
    is_ours = weight.is_cpu and weight.dtype in FLOATS and all(map(_is_ours, tensors))
    if not is_ours or torch.autograd.forward_ad._current_level >= 0:
        return linear(x, weight.clone(), bias, transpose)
    x = _as_rows(_autocast(x))
    return matmul(x, weight, bias=bias, transpose_b=transpose, out_dtype=FLOATS[x.dtype])


def linear(x: Tensor, weight: Tensor, bias: Tensor | None, transpose: bool = True) -> Tensor:
    """Compute a linear layer. The weight has shape (out, in), or (in, out) if not `transpose`."""
    is_compiling = is_under_dynamo()
    if x.is_nested:
        return _nested(x, weight, bias, transpose)
    if isinstance(weight, Frozen):
        return (_frozen_operator if is_compiling else _frozen)(x, weight, bias, transpose)
    is_plain = not (is_compiling or torch._C._is_any_autocast_enabled())
    if is_plain and (found := _natively(x, weight, bias, transpose)) is not None:
        return found

    tensors = [x, weight] if bias is None else [x, weight, bias]
    if not all(map(_is_ours, tensors)) or torch.autograd.forward_ad._current_level >= 0:
        if result_example("Linear", {"x": x, "weight": weight, "bias": bias}).is_meta:
            weight, bias = weight.to(x.device), None if bias is None else bias.to(x.device)
        return torch.nn.functional.linear(x, weight if transpose else weight.t(), bias)
    x, weight, bias = _autocast(x), _autocast(weight), None if bias is None else _autocast(bias)
    x, dtype = _as_rows(x), FLOATS[x.dtype]
    return matmul(x, weight, bias=bias, transpose_b=transpose, out_dtype=dtype)


for _operator in all_built_in():  # otherwise each is registered at its first use
    binding.bound(_operator)
binding.LIBRARY.define("linear(Tensor x, Tensor weight, Tensor? bias) -> Tensor")  # for TorchScript
binding.LIBRARY.impl("linear", linear, "CompositeImplicitAutograd")
