"""Parameters whose numbers are kept only in packed form."""

import ctypes
import sys
import weakref
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence

import torch
from torch import Tensor
from torch.nn import Module, Parameter
from torch.utils._pytree import tree_leaves, tree_map_only

from dynops.core.dtypes import REALS
from dynops.core.errors import InvalidValueError
from dynops.ops.matmul.cpu.packed import pack
from dynops.runtime.cpu.arrays import like

aten = torch.ops.aten
FLOATS = {getattr(torch, name): name for name in REALS}


def _is_packable(values: Tensor) -> bool:
    is_dense = values.layout is torch.strided and values.ndim == 2
    return is_dense and values.is_cpu and values.dtype in FLOATS


class Contents:
    """A weight's numbers, shared with its detached aliases. A view's are plain, and read-only."""

    def __init__(self, values: Tensor, transpose: bool, is_view: bool = False) -> None:
        self.transpose, self.is_view = transpose, is_view
        self.saved: Callable[[], Tensor | None] = lambda: None  # what a state dict last got
        self.store(values)

    def store(self, values: Tensor) -> None:
        packs = not self.is_view and _is_packable(values)
        self.packed = pack(values.detach(), transpose=self.transpose) if packs else None
        self.plain = None if packs else values.detach()

    def unpacked(self) -> Tensor:
        if not self.packed:
            return self.plain
        return like(torch.empty(0, device="cpu"), self.packed._unpacked(self.transpose))


class FrozenWeight(Tensor):
    """To PyTorch it is the weight that it was. Any operation that reads it gets a plain copy."""

    contents: Contents

    @staticmethod
    def __new__(cls, example: Tensor, contents: Contents) -> "FrozenWeight":
        with torch.inference_mode(example.is_inference()):  # or it could not be a view of it
            made: FrozenWeight = Tensor._make_wrapper_subclass(
                cls, example.shape, dtype=example.dtype, device=example.device
            )
        made.contents = contents
        return made

    @property
    def data(self) -> Tensor:
        return self.detach()

    @data.setter
    def data(self, values: Tensor) -> None:
        """This is how a module changes its dtype or its device."""
        if values is not self:
            made = FrozenWeight(values, Contents(_plain(values), self.contents.transpose))
            Tensor.data.__set__(self, made)
            self.contents = made.contents

    def numpy(self, *, force: bool = False) -> object:
        array = self.contents.unpacked().numpy(force=force)
        array.flags.writeable = False
        return array

    def tolist(self) -> object:
        return self.contents.unpacked().tolist()

    def __repr__(self) -> str:
        return f"FrozenWeight({self.contents.unpacked()})"

    def __reduce_ex__(self, protocol: object) -> tuple[Callable[..., Tensor], tuple[object, ...]]:
        values = self.contents.unpacked()
        if not isinstance(self, Parameter):
            return torch.clone, (values,)
        return frozen_weight, (values, self.contents.transpose, self.requires_grad)

    def __deepcopy__(self, memo: object) -> Tensor:
        make, arguments = self.__reduce_ex__(None)
        return make(*arguments)

    @classmethod
    def __torch_function__(
        cls,
        function: Callable[..., object],
        types: object,
        args: Sequence[object] = (),
        kwargs: Mapping[str, object] | None = None,
    ) -> object:
        """Just by having this, it makes PyTorch's fused layers call ours and not unpack it."""
        with torch._C.DisableTorchFunctionSubclass():
            return function(*args, **kwargs or {})

    @classmethod
    @torch.compiler.disable
    def __torch_dispatch__(
        cls,
        op: torch._ops.OpOverload,
        types: object,
        args: Sequence[Tensor],
        kwargs: Mapping[str, object] | None = None,
    ) -> object:
        first, kwargs = args[0] if args else None, kwargs or {}
        if type(first) is cls:
            contents = first.contents
            if op is aten.detach.default:
                return cls(first, contents)
            if op is aten.embedding.default and contents.packed and contents.transpose:
                return _look_up(first, args[1])
            if op is aten.copy_.default and not contents.is_view:  # as `load_state_dict` does
                contents.store(_plain(args[1]).to(first.device, first.dtype).expand(first.shape))
                return first
        for place, argument in enumerate(op._schema.arguments):
            given = args[place] if place < len(args) else kwargs.get(argument.name)
            is_written = argument.alias_info and argument.alias_info.is_write
            if is_written and cls in map(type, tree_leaves(given)):
                raise InvalidValueError(
                    f"{op} would change a weight that swap_linears has frozen. Replace it whole "
                    "with load_state_dict, or swap without frozen=True."
                )
        plain, named = tree_map_only(cls, _plain, (args, kwargs))

        def guarded(result: Tensor) -> Tensor:
            """A write to a view of the copy would be lost."""
            if torch._C._is_alias_of(result, plain[0]):
                with torch.inference_mode(args[0].is_inference()):
                    return cls(torch.empty_like(result), Contents(result, False, is_view=True))
            return result

        found = op(*plain, **named)
        return tree_map_only(Tensor, guarded, found) if op.is_view else found


def _plain(tensor: Tensor) -> Tensor:
    return tensor.contents.unpacked() if type(tensor) is FrozenWeight else tensor


def _look_up(weight: FrozenWeight, indices: Tensor) -> Tensor:
    """For an embedding that is tied to a layer: its rows are the packed columns."""
    if indices.dtype not in (torch.int32, torch.int64):
        raise InvalidValueError(f"An embedding's indices must be integers, not {indices.dtype}.")
    (count, width), wanted = weight.shape, indices.reshape(-1).numpy()
    if wanted.size and not 0 <= wanted.min() <= wanted.max() < count:
        raise IndexError(f"An index is outside the embedding's {count} rows.")
    assert weight.contents.packed
    return like(indices, weight.contents.packed._columns(wanted)).view(*indices.shape, width)


def _refuse_training(_: Tensor | None) -> None:
    raise InvalidValueError(
        "A layer that swap_linears has frozen cannot be trained. Swap without frozen=True, or call "
        "requires_grad_(False) on its weight to let gradients pass through it."
    )


def frozen_weight(values: Tensor, transpose: bool, requires_grad: bool) -> Parameter:
    weight = Parameter(FrozenWeight(values, Contents(values, transpose)))
    weight.register_hook(_refuse_training)
    return weight.requires_grad_(requires_grad)


def _unpack_state(module: Module, state: dict[str, Tensor], prefix: str, _: object) -> None:
    """Tied entries get one tensor, so that they are saved as tied."""
    if type(weight := state.get(key := prefix + "weight")) is FrozenWeight:
        values = weight.contents.saved()
        if values is None or not any(values is each for each in state.values()):
            values = weight.contents.unpacked()
        state[key], weight.contents.saved = values, weakref.ref(values)


def _return_free_memory() -> None:
    """glibc would keep an original's pages, in a hole too small for the next packed weight."""
    if sys.platform == "linux" and hasattr(library := ctypes.CDLL(None), "malloc_trim"):
        library.malloc_trim(0)


def freeze(model: Module, transposes: Mapping[Module, bool]) -> None:
    """Pack the layers' weights, one at a time. One that anything else would unpack stays plain."""
    holders = defaultdict[int, list[tuple[Module, str]]](list)
    for module in model.modules():
        for name, parameter in module._parameters.items():
            holders[id(parameter)].append((module, name))

    def reads_transposed(module: Module, name: str) -> bool | None:
        looks_up = isinstance(module, torch.nn.Embedding) and module.max_norm is None
        return (looks_up or transposes.get(module)) if name == "weight" else None

    for layer, transpose in transposes.items():
        weight = layer._parameters.get("weight")
        if type(weight) is Parameter and _is_packable(weight):
            tied = holders[id(weight)]
            if all(reads_transposed(*each) is transpose for each in tied):
                packed = frozen_weight(weight, transpose, weight.requires_grad)
                for module, _ in tied:
                    module.weight = packed
                    module._register_state_dict_hook(_unpack_state)
                del weight
                _return_free_memory()
