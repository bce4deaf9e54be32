"""Freezing a model's weights, and what becomes of them in pickles and state dicts.

Pickles of frozen models name `frozen_weight` and `_unpack_state`, which must stay in this module.
"""

import copyreg
import ctypes
import pickle
import sys
import weakref
from collections import defaultdict
from collections.abc import Mapping, Sequence
from multiprocessing.reduction import ForkingPickler

import torch
from torch import Tensor
from torch.nn import Module, Parameter

from dynops.nn.contents import Contents, FixedContents, is_packable
from dynops.nn.tensor import Frozen, FrozenWeight, Recipe, as_parameter, frozen_tensor


def frozen_weight(values: Tensor, transpose: bool, requires_grad: bool) -> Parameter:
    """A parameter that has these numbers, in packed form."""
    return as_parameter(frozen_tensor(values, transpose), requires_grad)


def _for_a_pickle(weight: FrozenWeight) -> Recipe:
    """Store a parameter's plain numbers, since another machine may want other panels."""
    if isinstance(weight, Parameter) and weight.is_whole:
        values = weight.detach().clone()
        return frozen_weight, (values, weight.contents.transpose, weight.requires_grad)
    return weight.__reduce_ex__(pickle.DEFAULT_PROTOCOL)


def _shared_weight(shared: FixedContents, shape: Sequence[int], requires_grad: bool) -> Parameter:
    dtype, device = shared.stored.dtype, shared.stored.device
    return as_parameter(FrozenWeight(Contents.over(shared), shape, dtype, device), requires_grad)


def _for_another_process(weight: FrozenWeight) -> Recipe:
    """Share a parameter's memory, as PyTorch does with the rest of the model."""
    if isinstance(weight, Parameter) and weight.is_whole and isinstance(weight.contents, Contents):
        return _shared_weight, (weight.contents.share(), weight.shape, weight.requires_grad)
    return _for_a_pickle(weight)


copyreg.pickle(FrozenWeight, _for_a_pickle)
ForkingPickler.register(FrozenWeight, _for_another_process)
torch.serialization.add_safe_globals([frozen_weight])


def _unpack_state(module: Module, state: dict[str, Tensor], prefix: str, _: object) -> None:
    """Put a plain tensor in a state dict. Tied entries get one, so that they are saved as tied."""
    weight = state.get(key := prefix + "weight")
    if not isinstance(weight, Frozen) or isinstance(weight, Parameter):  # `keep_vars` gives that
        return
    if not (weight.is_whole and isinstance(contents := weight.contents, Contents)):
        return
    entry = contents.last_entry()
    if entry is None or not any(entry is each for each in state.values()):
        if contents.is_shared():  # other processes would miss a write to a plain tensor
            fixed = FixedContents(contents.unpacked(), None, contents.transpose)
            entry = FrozenWeight(fixed, weight.shape, weight.dtype, weight.device)
        else:
            entry = contents.lend()
    state[key], contents.last_entry = entry, weakref.ref(entry)


def _return_free_memory() -> None:
    """Trim glibc's heap, which would keep a freed weight's pages in a hole too small to reuse."""
    if sys.platform == "linux" and hasattr(library := ctypes.CDLL(None), "malloc_trim"):
        library.malloc_trim(0)


def freeze(model: Module, transposes: Mapping[Module, bool]) -> None:
    """Pack the layers' weights one by one. A weight that any module would unpack stays plain."""
    holders = defaultdict[int, list[tuple[Module, str]]](list)
    for module in model.modules():
        for name, parameter in module._parameters.items():
            holders[id(parameter)].append((module, name))

    def reads_transposed(module: Module, name: str) -> bool | None:
        """Whether a module reads a parameter as (out, in), or None if it cannot read it packed."""
        looks_up = isinstance(module, torch.nn.Embedding) and module.max_norm is None
        return (looks_up or transposes.get(module)) if name == "weight" else None

    for layer, transpose in transposes.items():
        weight = layer._parameters.get("weight")
        if type(weight) is Parameter and is_packable(weight):
            tied = holders[id(weight)]
            if all(reads_transposed(*each) is transpose for each in tied):
                packed = frozen_weight(weight, transpose, weight.requires_grad)
                for module, _ in tied:
                    module.weight = packed
                    module._register_state_dict_hook(_unpack_state)
                del weight
                _return_free_memory()
