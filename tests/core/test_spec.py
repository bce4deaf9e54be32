import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import dynops
from dynops import Spec
from dynops.compiler.records import address
from dynops.core.spec import extent, may_overlap_itself, spec_of


def test_default_strides_are_numpys():
    assert Spec((2, 3, 4), "float32").strides == np.empty((2, 3, 4), "float32").strides


def test_strides_that_address_nothing_do_not_count():
    assert Spec((1, 5), "float32", (999, 4)) == Spec((1, 5), "float32")
    assert Spec((0, 5), "float32", (7, 7)) == Spec((0, 5), "float32")
    assert Spec((2, 5), "float32", (4, 8)) != Spec((2, 5), "float32")


@pytest.mark.parametrize("dtype", ["float32", np.float32, torch.float32, np.dtype("f4")])
def test_dtype_spellings(dtype):
    assert Spec(3, dtype) == Spec([3], "float32")


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (((-1,), "float32"), "negative"),
        (((2.5,), "float32"), "integers"),
        (((2,), "flaot32"), "not a dtype"),
        (((2,), None), "not a dtype"),
        (((2, 3), "float32", (4,)), "one entry for each axis"),
    ],
)
def test_bad_specs(arguments, words):
    with pytest.raises(dynops.Error, match=words):
        Spec(*arguments)


@given(st.permutations(range(3)), st.lists(st.sampled_from([-2, -1, 1, 3]), min_size=3, max_size=3))
def test_views(order, steps):
    view = np.empty((4, 5, 6)).transpose(order)[tuple(slice(None, None, s) for s in steps)]
    spec = spec_of(view)
    assert address(view) == view.ctypes.data
    assert tuple(address(view) + bound for bound in extent(spec)) == getattr(
        np.lib, "array_utils", np
    ).byte_bounds(view)
    assert not may_overlap_itself(spec)
    assert spec_of(spec.empty()) == spec


@pytest.mark.parametrize("strides", [(0, 4), (4, 4), (8, 4), (12, 2)])
def test_overlapping_strides(strides):
    assert may_overlap_itself(Spec((3, 3), "float32", strides))


def test_an_impossible_allocation_names_its_size():
    with pytest.raises(MemoryError, match=r"4\.0 PiB") as caught:
        Spec(2**50, "float32").empty()
    assert isinstance(caught.value, dynops.Error)
