"""What a user's operator gets for free."""

import math

import numpy as np
import pytest
import scipy.special
import torch
from hypothesis import given
from hypothesis import strategies as st
from numpy.lib.stride_tricks import as_strided

import dynops
from dynops import Spec, tl
from dynops.core.spec import spec_of
from dynops.kit.define.lowering import strides_as
from dynops.runtime.registry import find_operator
from tests.kit_support import EXAMPLES, edited_example, operands
from tests.support import assert_same_bits, python, random, spread_out


def test_plans_tensors_and_the_general_fallback():
    x, softmax = random((3, 5, 70)), dynops.load(EXAMPLES / "softmax")
    expected = softmax(x)
    np.testing.assert_allclose(expected, scipy.special.softmax(x.astype(float), -1), rtol=2e-6)
    assert_same_bits(softmax(torch.from_numpy(x)).numpy(), expected)
    assert_same_bits(softmax(x.astype(">f4")), expected)

    scattered, out = spread_out(x), spread_out(np.zeros_like(x))
    plan = dynops.plan(str(EXAMPLES / "softmax"), scattered, out=out)
    plan.run(scattered, out=out, workspace=np.empty(plan.workspace_size, "u1"))
    assert_same_bits(out, expected)
    assert all(
        step in plan.explain() for step in ("1. gather x", "2. softmax_tile", "3. scatter y")
    )
    assert "gather" not in dynops.plan(softmax, x[:, :, ::2]).explain()


def test_softmax_of_masked_and_very_long_rows():
    x = random((2, 300_000))
    x[:, :200_000] = -np.inf
    result = dynops.load(EXAMPLES / "softmax")(x)
    np.testing.assert_allclose(result, scipy.special.softmax(x.astype(float), -1), rtol=3e-6)


@given(st.lists(st.sampled_from([1, 2, 3, 4, 6]), max_size=4), st.randoms())
def test_reshaping_in_place_agrees_with_numpy(shape, rng):
    array = np.empty([2 * n for n in shape], "f4")[
        (*(rng.choice([slice(None), slice(n), slice(None, None, -2)]) for n in shape), ...)
    ]
    array = array.transpose(sorted(range(array.ndim), key=lambda axis: axis + 1.5 * rng.random()))
    first = rng.choice([n for n in range(1, array.size + 1) if array.size % n == 0])
    wanted = (first, 1, array.size // first)
    strides, view = strides_as(spec_of(array), wanted), array.reshape(wanted)
    assert (strides is not None) == np.shares_memory(view, array)
    assert strides is None or Spec(wanted, "f4", strides) == spec_of(view)


def test_an_installed_entry_point(tmp_path):
    edited_example("swiglu", tmp_path)
    (metadata := tmp_path / "gates-1.0.dist-info").mkdir()
    (metadata / "METADATA").write_text("Name: gates\nVersion: 1.0\n")
    (metadata / "entry_points.txt").write_text("[dynops.operators]\ngated = swiglu.op:swiglu\n")
    assert (
        "SwiGlu passed"
        in python("-m", "dynops", "verify", "gated", "--simulate", PYTHONPATH=tmp_path).stdout
    )


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ("x = (", "cannot be imported: '\\(' was never closed"),
        ("import absent", "(?s)No module named 'absent'.*line 1"),
        ("x = 1", "defines no dynops.Operator"),
        (None, "it has no op.py"),
    ],
)
def test_a_folder_with_no_working_operator(tmp_path, source, words):
    if source:
        (tmp_path / "op.py").write_text(source)
    with pytest.raises(dynops.Error, match=words):
        dynops.load(tmp_path)


def test_a_file_with_several(tmp_path):
    loads = [f"{name} = dynops.load({str(EXAMPLES / name)!r})" for name in ("softmax", "swiglu")]
    (tmp_path / "both.py").write_text("\n".join(["import dynops", *loads]))
    assert dynops.load(f"{tmp_path}/both.py:SwiGlu").name == "SwiGlu"
    with pytest.raises(dynops.Error, match=r"both.py:Softmax or .*both.py:SwiGlu"):
        dynops.load(tmp_path / "both.py")


@given(st.lists(st.sampled_from([1, 2, 3, 4]), max_size=4), st.data())
def test_an_operand_is_reshaped_in_place_just_where_numpy_can(shape, data):
    steps = [data.draw(st.sampled_from([1, 1, 2, -1])) for _ in shape]
    whole = np.arange(math.prod(n * abs(step) for n, step in zip(shape, steps, strict=True)))
    whole = whole.reshape([n * abs(step) for n, step in zip(shape, steps, strict=True)])
    x = whole[(*(slice(None, None, step) for step in steps), ...)]
    first = data.draw(st.sampled_from([n for n in range(1, x.size + 1) if x.size % n == 0]))
    expected = x.reshape(first, 1, -1)
    strides = strides_as(spec_of(x), expected.shape)
    assert (strides is not None) == np.shares_memory(x, expected)
    assert strides is None or (as_strided(x, expected.shape, strides) == expected).all()


@dynops.kernel
def copy(tile, t, x, y, local):
    y[...] = x


def copier(attributes=(), tiling=lambda: tl.Tiling(1), **more):
    prototype = {
        "op_name": "copier",
        "input_desc": operands("x"),
        "output_desc": operands("y"),
        "attr_desc": [{"name": name, "data_type": "int", "value": 2} for name in attributes],
    }
    return dynops.Operator(
        prototype, infer=lambda x: x, tiling=tiling, kernel=copy, reference=lambda x: x, **more
    )


@pytest.mark.parametrize("name", ["call", "definition", "inputs", "outputs", "role", "self"])
def test_a_choice_may_have_any_name(name):
    def tiling(**offered):
        assert offered[name] == 3
        return tl.Tiling(1)

    x = random(5)
    assert_same_bits(copier(tiling=tiling, choices={name: [3, 4]})(x), x)


def test_a_constant_range_ignores_the_attributes():
    record = find_operator(copier(["span"], ranges={"x": (0, 1)}))
    call = record.prototype.check({"x": Spec(3, "f4"), "span": None})
    assert record.definition.data_ranges(call) == {"x": (0, 1)}
