"""The tensor that stands for a frozen weight: reads work, and writes are refused."""

import functools
from collections.abc import Callable, Mapping, Sequence
from types import FunctionType
from typing import NamedTuple, NoReturn, SupportsIndex, cast

import torch
from torch import Tensor
from torch._dynamo.eval_frame import skip_code
from torch._subclasses.fake_tensor import UnsupportedOperatorException
from torch.nn import Parameter
from torch.utils._pytree import tree_leaves, tree_map_only

from dynops.core.dtypes import Array
from dynops.core.errors import InvalidValueError
from dynops.nn.contents import Contents, FixedContents, Panels, is_packable
from dynops.nn.packed_ops import refuse_training
from dynops.nn.storage import HiddenStorage, new_wrapper, refuse_memory
from dynops.runtime.arrays import has_own_dispatch

aten = torch.ops.aten
Recipe = tuple[Callable[..., Tensor], tuple[object, ...]]  # how a pickle rebuilds a tensor

# The operations that need not unpack a weight. `shortcuts.py` adds them.
SHORTCUTS: dict[torch._ops.OpOverload, Callable[..., Tensor | None]] = {}


def _refuse_write(action: object) -> NoReturn:
    raise InvalidValueError(
        f"{action} would change a weight that swap_linears has frozen. Replace it whole with "
        "load_state_dict, write to a .clone() of it, or swap without frozen=True."
    )


class _Form(NamedTuple):
    """What a compiled graph assumes of a frozen tensor, beside its shape and strides."""

    panels: Panels | None
    transpose: bool
    is_whole: bool
    offset: int
    dtype: torch.dtype


class Frozen(Tensor):
    """A frozen weight or a view of one. An operation that reads it gets the plain numbers.

    Its strides and offset are those that it would have over the plain numbers in C order.
    """

    contents: Contents | FixedContents
    is_whole: bool  # whether it is all of the weight, as it is
    refuses_gradient = False
    plain: Tensor | None = None  # a view keeps the numbers unpacked, for itself and its siblings

    @staticmethod
    def __new__(
        cls: type["Frozen"],
        contents: Contents | FixedContents,
        shape: Sequence[int],
        dtype: torch.dtype,
        device: torch.device,
        strides: Sequence[int] | None = None,
        offset: int | None = None,
    ) -> "Frozen":
        made = new_wrapper(cls, shape, strides, offset, dtype, device)
        made.contents, made.is_whole = contents, strides is None
        return made

    @classmethod
    def _like(cls, example: Tensor, base: "Frozen", is_whole: bool) -> "Frozen":
        """A tensor over `base`'s numbers, with the geometry of `example`."""
        layout = () if is_whole else (example.stride(), example.storage_offset())
        with torch.inference_mode(base.is_inference()):  # or it could not be a view of it
            made = cls(base.contents, example.shape, example.dtype, example.device, *layout)
        torch._C._set_conj(made, example.is_conj())
        torch._C._set_neg(made, example.is_neg())
        return made

    def _read(self, whole: Tensor) -> Tensor:
        """Select this view's elements from the whole weight's plain numbers."""
        if self.is_whole:
            return whole
        if self.dtype is not whole.dtype:
            flat = whole.view(-1)
            whole = flat[: len(flat) - len(flat) % max(self.itemsize // whole.itemsize, 1)]
            whole = whole.view(self.dtype)
        part = whole.as_strided(self.shape, self.stride(), self.storage_offset())
        part = part.conj() if self.is_conj() else part
        return part._neg_view() if self.is_neg() else part

    def refuse_gradient(self) -> None:
        """Make a backward pass into this tensor raise, since its layer computes no gradient."""
        self.register_hook(refuse_training)
        self.refuses_gradient = True

    def _copied(self) -> Tensor:
        """A plain tensor that shares its memory with nothing."""
        return self.detach().clone()

    @property
    def data(self) -> Tensor:
        return self.detach()

    @data.setter
    def data(self, values: Tensor) -> None:
        """Take other numbers. This is how a module changes its dtype or its device."""
        if isinstance(values, Frozen) and values.is_whole:
            made = values
        else:
            plain = values._copied() if isinstance(values, Frozen) else values
            made = frozen_tensor(plain, self.contents.transpose)
        with torch._C.DisableTorchFunctionSubclass():
            Tensor.data.__set__(self, made)
        self.contents, self.is_whole, self.plain = made.contents, True, None

    def numpy(self, *, force: bool = False) -> Array:
        array: Array = self._copied().numpy(force=force)
        array.flags.writeable = False
        return array

    def tolist(self) -> object:
        return self._read(self.contents.unpacked()).tolist()

    def __repr__(self, *, tensor_contents: str | None = None) -> str:
        return f"FrozenWeight({self._read(self.contents.unpacked())})"

    def _is_traced(self) -> bool:
        """Whether it only stands for a frozen tensor, while PyTorch compiles or exports."""
        contents = self.contents
        return isinstance(contents, FixedContents) and has_own_dispatch(contents.stored)

    def _snapshot(self) -> Tensor | None:
        """The plain tensor behind an entry of a shared weight's state dict, and else None."""
        contents = self.contents
        if isinstance(contents, FixedContents) and not (contents.panels or self._is_traced()):
            return contents.stored
        return None

    def data_ptr(self) -> int:
        if (plain := self._snapshot()) is None:
            refuse_memory("data_ptr()")
        return int(self._read(plain).data_ptr())

    const_data_ptr = data_ptr

    def untyped_storage(self) -> object:
        with torch._C.DisableTorchFunctionSubclass():
            storage = super().untyped_storage()
        if self._is_traced():
            return storage
        return HiddenStorage(storage, self.device, self._snapshot())

    def _typed_storage(self) -> object:
        return self.untyped_storage()

    def storage(self) -> NoReturn:
        refuse_memory("storage()")

    def storage_type(self) -> object:
        return self.new_empty(0).storage_type()

    def as_subclass(self, cls: type) -> NoReturn:
        refuse_memory("as_subclass()")

    def __dlpack__(self, *_: object, copy: bool | None = None, **options: object) -> object:
        if not copy:
            refuse_memory("DLPack")
        return self._copied().__dlpack__(**options)

    def apply_(self, *_: object) -> NoReturn:
        _refuse_write("A function of each element")

    map_ = map2_ = apply_

    def is_shared(self) -> bool:
        return bool(self.contents.fixed().stored.is_shared())

    def share_memory_(self) -> "Frozen":
        if isinstance(self.contents, Contents):
            self.contents.share()
        return cast(Frozen, _unconverted(self))

    def __reduce_ex__(self, protocol: SupportsIndex) -> Recipe:
        """Pickle it as a plain tensor. `frozen` has another recipe for a parameter."""
        recipe: Recipe = self._copied().__reduce_ex__(protocol)
        return recipe

    def __deepcopy__(self, memo: object) -> Tensor:
        if isinstance(self, Parameter) and self.is_whole:
            plain = self.contents.unpacked()
            plain = plain if is_packable(plain) else plain.clone()
            return as_parameter(frozen_tensor(plain, self.contents.transpose), self.requires_grad)
        return self._copied()

    @classmethod
    def __torch_function__(
        cls,
        function: Callable[..., object],
        types: object,
        args: Sequence[object] = (),
        kwargs: Mapping[str, object] | None = None,
    ) -> object:
        """Run a function. Having this also makes PyTorch's fused layers call ours."""
        kwargs, is_eager = kwargs or {}, not torch.compiler.is_compiling()
        if is_eager and function in _OVERRIDDEN and isinstance(args[0], Frozen):
            return _call_override(function, *args, **kwargs)
        with torch._C.DisableTorchFunctionSubclass():
            result = function(*args, **kwargs)
            if is_eager and function in _CONVERSIONS and isinstance(result, Frozen):
                return _unconverted(result) if isinstance(args[0], Parameter) else result
            return result

    @classmethod
    @torch.compiler.disable
    def __torch_dispatch__(
        cls,
        op: torch._ops.OpOverload,
        types: object,
        args: Sequence[Tensor],
        kwargs: Mapping[str, object] | None = None,
    ) -> object:
        """Take a shortcut on the packed numbers, refuse a write, or else run on plain numbers."""
        kwargs = kwargs or {}
        if (shortcut := SHORTCUTS.get(op)) and (found := shortcut(*args, **kwargs)) is not None:
            return found
        for place, name in _written_arguments(op):
            given = args[place] if place < len(args) else kwargs.get(name)
            for written in (each for each in tree_leaves(given) if isinstance(each, Frozen)):
                if written._is_traced():
                    raise UnsupportedOperatorException(op)  # so the compiler leaves it to eager
                _refuse_write(op)
        return _on_plain_numbers(op, args, kwargs)


class FrozenWeight(Frozen):
    """A frozen tensor that `torch.compile` and `torch.export` can take apart."""

    @property
    def stored(self) -> Tensor:
        return self.contents.fixed().stored

    def __tensor_flatten__(self) -> tuple[list[str], _Form]:
        _, panels, transpose = self.contents.fixed()
        form = _Form(panels, transpose, self.is_whole, self.storage_offset(), self.dtype)
        return ["stored"], form

    def _stable_hash_for_caching(self) -> str:
        """What tells two of these apart in the key of the compiler's cache on disk."""
        stored, (_, form) = self.stored, self.__tensor_flatten__()
        inner = stored.shape, stored.dtype, stored.device
        return repr((form, inner, self.shape, self.stride(), self.requires_grad))

    @staticmethod
    def __tensor_unflatten__(
        tensors: Mapping[str, Tensor], form: _Form, shape: Sequence[int], strides: Sequence[int]
    ) -> "FrozenWeight":
        stored = tensors["stored"]
        contents = FixedContents(stored, form.panels, form.transpose)
        made = FrozenWeight(contents, shape, form.dtype, stored.device, strides, form.offset)
        made.is_whole = form.is_whole
        return made


# The methods that `Frozen` replaces, by the originals, as in `Tensor.numpy(weight)`.
_OVERRIDDEN = {
    getattr(Tensor, name): method
    for name, method in vars(Frozen).items()
    if hasattr(Tensor, name) and isinstance(method, FunctionType)
} | {Tensor.data.__set__: vars(Frozen)["data"].fset}
_CONVERSIONS = {
    getattr(Tensor, name)
    for name in ("to", "type", "cpu", "cuda", "float", "half", "double", "bfloat16")
}


# After a graph break, the compiler would take this for a user's function and call it without end.
skip_code(Frozen.__torch_function__.__code__)


@torch.compiler.disable
def _call_override(function: Callable[..., object], *args: object, **kwargs: object) -> object:
    """Run our version of a method that was called through the base class."""
    return _OVERRIDDEN[function](*args, **kwargs)


@torch.compiler.disable
def _unconverted(weight: Frozen) -> Frozen:
    """Choose what a conversion returns when it had nothing to do, as in `model.cpu()`.

    Given a `FrozenWeight`, a module would swap its parameter for it, which fails once a compiled
    graph or a view refers to the parameter. Given a `Frozen`, it sets the parameter's `data`.
    """
    future = torch.__future__
    is_replaced = future.get_swap_module_params_on_conversion()
    is_replaced |= future.get_overwrite_module_params_on_conversion()
    if is_replaced or torch.is_grad_enabled():
        return weight
    return Frozen._like(weight, weight, weight.is_whole)


@functools.cache
def _written_arguments(op: torch._ops.OpOverload) -> list[tuple[int, str]]:
    """The places and names of what an operation may write, whether its schema says so or not."""
    info = torch._C._SchemaInfo(op._schema)  # it knows of batch norm's running statistics
    is_collective = op.namespace == "c10d" and op._opname.endswith("_")
    names = [argument.name for argument in op._schema.arguments]
    if op in (aten.set_.source_Tensor, aten.set_.source_Tensor_storage_offset):
        return [*enumerate(names)]  # the source could be written through the target
    return [each for each in enumerate(names) if is_collective or info.is_mutable(each[1])]


def _on_plain_numbers(
    op: torch._ops.OpOverload, args: Sequence[object], kwargs: Mapping[str, object]
) -> object:
    """Run an operation that only reads. A view of the plain numbers comes back frozen."""
    sources: list[tuple[Frozen, Tensor]] = []

    def read(tensor: Frozen) -> Tensor:
        sources.append((tensor, whole := tensor.contents.unpacked()))
        return tensor._read(whole)

    def guarded(result: Tensor) -> Tensor:
        for tensor, whole in sources:
            if torch._C._is_alias_of(result, whole):
                if result.is_nested or result.layout is not torch.strided:
                    return result.clone()
                geometry = result.dtype, result.shape, result.stride(), result.storage_offset()
                is_whole = geometry == (whole.dtype, whole.shape, whole.stride(), 0)
                is_whole = is_whole and not (result.is_conj() or result.is_neg())
                view = FrozenWeight._like(result, tensor, is_whole)
                view.plain = None if is_whole else whole
                return view
        return result

    plain, named = tree_map_only(Frozen, read, (args, kwargs))
    return tree_map_only(Tensor, guarded, op(*plain, **named))


def _can_take_data(target: Tensor, source: Tensor) -> bool:
    """Answer PyTorch's check before `target.data = source`, which must not get a null address."""
    if isinstance(source, Frozen) and not isinstance(target, Frozen):
        refuse_memory("Assigning it to another tensor's .data")
    return bool(aten._has_compatible_shallow_copy_type.default.decompose(target, source))


# Only tensor subclasses with a dispatch of their own have this key, and it comes before autograd's.
_ATEN = torch.library.Library("aten", "IMPL")
_ATEN.impl("_has_compatible_shallow_copy_type", _can_take_data, "PythonTLSSnapshot")


def frozen_tensor(values: Tensor, transpose: bool) -> FrozenWeight:
    """Pack a weight's numbers. `transpose` says whether its layer reads it as (out, in)."""
    return FrozenWeight(Contents(values, transpose), values.shape, values.dtype, values.device)


def as_parameter(tensor: FrozenWeight, requires_grad: bool) -> Parameter:
    """A parameter over the same numbers, which refuses a gradient."""
    weight = Parameter(tensor)
    weight.refuse_gradient()
    return weight.requires_grad_(requires_grad)
