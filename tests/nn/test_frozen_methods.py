"""Every public method and property of `torch.Tensor`, on a frozen weight and on a plain one."""

import itertools
import operator
import re

import numpy as np
import pytest
import torch
from torch.utils._pytree import tree_leaves

import dynops
from dynops.nn.frozen import frozen_weight

pytestmark = pytest.mark.filterwarnings("ignore")

# Positive definite, and between 0 and 1, so that few methods refuse the numbers.
VALUES = torch.eye(4) / 2 + torch.arange(1, 17).reshape(4, 4) / 256
OTHER, INDEX = VALUES.flip(0), torch.tensor([1, 0, 3, 2])
INDICES, MASK, STACK = INDEX.repeat(4, 1), VALUES > 0.04, OTHER[None]
SAME = object()  # stands for the tensor whose method is called

# Each method is called with the first few of these that it takes.
ARGUMENTS = [
    *[(), (0,), (1,), (2,), (0.5,), (-1,), (True,), (0, 1), (1, 0), (2, 8), (4, 4), ((4, 4),)],
    *[(OTHER,), (SAME,), (OTHER, OTHER), (SAME, SAME), (OTHER, 0), (OTHER, 0.5), (OTHER[0],)],
    *[(INDEX,), (MASK,), (MASK, 0.5), (MASK, OTHER), (0, INDEX), (0, INDICES), (0, 1, 2)],
    *[(0, INDEX, OTHER), (0, INDEX, 0.5), (0, INDICES, OTHER), (INDEX, OTHER[0]), (INDICES, 0)],
    *[(torch.float64,), (torch.int16,), (torch.float32,), ("cpu",), ((2, 2), (1, 2), 3)],
]
SPECIAL = {
    **dict.fromkeys(["addbmm", "baddbmm"], (STACK, STACK)),
    **dict.fromkeys(["register_hook", "register_post_accumulate_grad_hook", "apply"], (abs,)),
    **dict.fromkeys(["addr"], (OTHER[0], OTHER[1])),
    "__setitem__": (0, 0.5),
    "addmv": (OTHER, OTHER[0]),
    "as_strided_scatter": (OTHER[:1, :1], (1, 1), (1, 1)),
    "as_subclass": (torch.Tensor,),
    "bmm": (STACK,),
    "cross": (SAME, 0),
    "ormqr": (OTHER[0], OTHER),
    "renorm": (2, 0, 0.5),
    **dict.fromkeys(["split_with_sizes", "unsafe_split_with_sizes"], ([1, 3],)),
    "index_put": ((INDEX,), OTHER),
    "index_reduce": (0, INDEX, OTHER, "prod"),
    "lu_solve": (OTHER, INDEX.int() + 1),
    "map": (SAME, operator.add),
    "map2": (SAME, SAME, max),
    "new_empty_strided": ((2, 2), (2, 1)),
    "new_full": ((2, 2), 1),
    "nonzero_static": {"size": 3},
    "scatter_reduce": (0, INDICES, OTHER, "sum"),
    "select_scatter": (OTHER[0], 0, 1),
    "sparse_mask": (OTHER.to_sparse(),),
    "stft": {"n_fft": 2, "hop_length": 1, "return_complex": True},
    "to_sparse_bsc": ((2, 2),),
    "to_sparse_bsr": ((2, 2),),
    "unflatten": (0, (2, 2)),
}
UNINITIALISED = {"new", "new_empty", "new_empty_strided", "resize_", "resize_as_"}
# These answer with an object that has no value to compare, or that tells the two classes apart.
INCOMPARABLE = {"register_hook", "register_post_accumulate_grad_hook", "untyped_storage"}
INCOMPARABLE |= {"__repr__"}
OPERATORS = {"__array__", "__dlpack__", "__iter__", "__len__", "__repr__", "__reversed__"}
OPERATORS |= {"__bool__", "__float__", "__int__", "__complex__"}
OPERATORS |= {*dir(operator), *(f"__r{name[2:]}" for name in dir(operator))} - {*dir(object)}
NAMES = [name for name in dir(torch.Tensor) if not name.startswith("_") or name in OPERATORS]
NAMED_AXES = {"align_as", "align_to", "refine_names", "rename", "rename_"}  # only in older PyTorch
NAMES = [name for name in NAMES if name not in NAMED_AXES]

# PyTorch itself refuses these for a dense tensor of floats on the CPU, or has removed them.
NOT_FOR_WEIGHTS = re.compile(
    r"bitwise_.*|bincount|gcd_?|lcm_?|__(i?r?(and|or|xor|lshift|rshift)|invert|index|delitem)__"
    r"|q_.*|qscheme|int_repr|(c?col_|c?row_)?indices|values|coalesce|is_coalesced|smm|sspaddmm"
    r"|sparse_resize.*|resize_as_sparse_|to_padded_tensor|imag|istft|float_power_"
    r"|cuda|ipu|xpu|mtia|pin_memory|record_stream|eig|symeig|lstsq|solve|reinforce"
    r"|__(doc|module|annotations)__"
)
PARTS = {
    "weight": lambda weight: weight,
    "data": lambda weight: weight.data,
    "transposed": lambda weight: weight.detach().T,
    "row": lambda weight: weight[1],
    "three rows": lambda weight: weight[1:],
    "stack": lambda weight: weight[None],
    "element": lambda weight: weight[1, 2],
}
RARE_PARTS = {"row", "three rows", "stack", "element"}  # for a method that takes no square matrix
OVERLOADED = {"to", "type", "view", "copy_", "set_", "new", "__getitem__"}  # these get all


def layer_of(frozen):
    layer = dynops.nn.Linear.__new__(dynops.nn.Linear)  # in a tenth of the time
    values = VALUES.clone()
    weight = frozen_weight(values, True, True) if frozen else torch.nn.Parameter(values)
    vars(layer).update(_parameters={"weight": weight, "bias": None})
    return layer


def use(tensor, name, arguments):
    torch.default_generator.manual_seed(0)
    found = getattr(tensor, name)
    if not callable(found):
        return found
    if isinstance(arguments, dict):
        return found(**arguments)
    own = [x.clone() if isinstance(x, torch.Tensor) else x for x in arguments]
    found = found(*(tensor if x is SAME else x for x in own))
    return [*found] if name == "__iter__" else found


def assert_same(found, expected):
    if isinstance(expected, torch.Tensor):
        found, expected = found.detach().clone(), expected.detach().clone()
        if expected.layout is not torch.strided:
            found, expected = found.to_dense(), expected.to_dense()
        assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
        assert repr(found.tolist()) == repr(expected.tolist())
    else:
        np.testing.assert_equal(found, expected)


def overwrite(results):
    for each in results:
        if isinstance(each, np.ndarray):
            if not each.flags.writeable:
                raise dynops.Error("frozen, and so read-only")
            each[...] = 0
        elif isinstance(each, torch.Tensor) and each.layout is torch.strided:
            each.detach().zero_()


def compare(name, arguments, part):
    """Whether PyTorch takes the call. If so, a frozen weight must do the same, or refuse it."""
    plain = layer_of(False)
    try:
        expected = tree_leaves(use(part(plain.weight), name, arguments))
    except Exception:
        return False
    frozen, weights = layer_of(True), VALUES
    try:
        found = tree_leaves(use(part(frozen.weight), name, arguments))
        weights = plain.weight.detach().clone()
        assert len(found) == len(expected)
        if name not in UNINITIALISED | INCOMPARABLE:
            for pair in zip(found, expected, strict=True):
                assert_same(*pair)
        overwrite(found)  # a result may be a view
        overwrite(expected)
        weights = plain.weight.detach()
    except dynops.Error as error:
        message = str(error)
    else:
        message = "frozen"
    assert "frozen" in message
    assert_same(frozen.forward(torch.eye(4)).T, weights)
    return True


def test_each_method_and_property_works_or_is_refused():
    untried, modes = set(NAMES), [torch.no_grad, torch.inference_mode, torch.enable_grad]
    for name, (label, part) in itertools.product(NAMES, PARTS.items()):
        if label in RARE_PARTS and name not in untried:
            continue
        special = SPECIAL.get(name) or SPECIAL.get(name.removesuffix("_"))
        is_method, taken = callable(getattr(torch.Tensor, name)), 0
        for arguments in [special] if special else ARGUMENTS if is_method else [()]:
            for mode in modes:
                try:
                    with mode():
                        if not compare(name, arguments, part):
                            break
                except Exception as error:
                    error.add_note(f"{name} of the {label}, in {mode.__name__}, with {arguments}")
                    raise
                taken += 1
                untried.discard(name)
            if taken >= 2 * len(modes) and name not in OVERLOADED:
                break
    assert not {name for name in untried if not NOT_FOR_WEIGHTS.fullmatch(name)}
