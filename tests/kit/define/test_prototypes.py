import contextlib
import copy
import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import dynops
from dynops import Spec, tl
from dynops.kit.define.prototypes import load_prototype
from tests.kit_support import EXAMPLES

AFFINE = {
    "op_name": "Affine",
    "dynamic_shape": True,
    "input_desc": [
        {
            "name": "x",
            "data_type": "float, fp16",
            "format": "ND",
            "dim_range": [[1, 8], [2, -1]],
            "require": True,
        },
        {"name": "bias", "data_type": "float32", "dim_range": [-1], "require": False},
    ],
    "output_desc": [{"name": "y", "data_type": "float32", "format": "ND", "require": True}],
    "attr_desc": [
        {"name": "scale", "data_type": "float", "value": 2, "require": False},
        {"name": "shifts", "data_type": "list_int", "value": []},
    ],
    "op_type": "compute",
    "support_device": ["ascend310b"],
}
TEXT = json.dumps(AFFINE, indent=1)


@dynops.kernel
def affine_tile(tile, t, x, bias, y, local):
    y[:] = x * t.scale + sum(t.shifts) + (0 if bias is None else bias)


def affine(**changes):
    parts = {
        "infer": lambda x: Spec(x.shape, "f4"),
        "tiling": lambda: tl.Tiling(1),
        "kernel": affine_tile,
        "reference": lambda x: x,
    }
    return dynops.Operator(AFFINE, **parts | changes)


def test_defaults_optional_inputs_and_keywords():
    x, operator = np.ones((1, 2), "f2"), affine()
    assert operator(x).tolist() == [[2, 2]]
    assert operator(x, np.float32([1, 2]), scale=0.5, shifts=[10, 20]).tolist() == [[31.5, 32.5]]
    assert operator(bias=np.float32([1, 2]), x=x).tolist() == [[3, 4]]


@pytest.mark.parametrize(
    ("x", "attributes", "status", "words"),
    [
        (None, {}, 161001, "x is required"),
        (Spec((1, 2), "f8"), {}, 161002, "must be float32 or float16"),
        (Spec(2, "f4"), {}, 161002, "must be 2-D"),
        (Spec((9, 2), "f4"), {}, 161002, "axis 0 must be from 1 to 8"),
        (Spec((1, 1), "f4"), {}, 161002, "axis 1 must be at least 2"),
        (Spec((1, 2), "f4"), {"scale": "2"}, 161002, "must be a real number"),
        (Spec((1, 2), "f4"), {"shifts": [1.5]}, 161002, "must be a list of integers"),
        (Spec((1, 2), "f4"), {"shifts": [1 << 70]}, 161002, "does not fit 64 bits"),
    ],
)
def test_phase_one_enforces_it(x, attributes, status, words):
    with pytest.raises(dynops.Error, match=f"Affine: .*{words}") as caught:
        dynops.plan(affine(), x, **attributes)
    assert caught.value.status == status


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"infer": lambda z: z}, "infer asks for 'z'.*x, bias, scale, shifts"),
        ({"infer": lambda x: x.shape}, "infer must return a dynops.Spec for y"),
        ({"infer": lambda x: x}, "y has dtype float16"),
        ({"tiling": lambda: 1}, "must return a tl.Tiling"),
        (
            {"tiling": lambda: tl.Tiling(1 // 0)},
            "(?s)tiling failed: ZeroDivisionError.*test_prototypes.py",
        ),
        ({"tiling": lambda: tl.Tiling(1, shapes={"x": 3})}, "but it has 2 elements"),
        ({"kernel": dynops.kernel(lambda tile: None)}, r"must take \(tile, t, x, bias, y, local\)"),
        ({"kernel": dynops.kernel(lambda tile, t, bias, other, y, local: None)}, "must take"),
        ({"kernel": affine_tile.function}, "needs @dynops.kernel"),
        ({"choices": {"size": ()}}, "must be a list"),
        ({"cases": ["x=3"]}, "x must be a dtype and a shape"),
    ],
)
def test_mistakes_in_the_other_parts(changes, words):
    with pytest.raises(dynops.Error, match=words):
        affine(**changes)(np.ones((1, 2), "f2"))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_as_editors_save_it(tmp_path, encoding, newline):
    (tmp_path / "p.json").write_text(TEXT, encoding, newline=newline)
    assert load_prototype(tmp_path / "p.json") == load_prototype(AFFINE)


def test_a_list_of_several():
    both = [AFFINE, json.loads((EXAMPLES / "dynamic_matmul" / "prototype.json").read_text())]
    assert load_prototype(both, "DynamicMatMul").inputs[1].lengths == ((1, 65536), (1, 65536))
    with pytest.raises(ValueError, match=r"several prototypes. Name one of: Affine, DynamicMatMul"):
        load_prototype(both)


@pytest.mark.parametrize(
    ("old", "new", "at", "words"),
    [
        ('"float32"', '"flaot32"', '"flaot32"', r"input_desc\[1\].data_type.*not one of"),
        ('"op_type"', '"op_tpye"', '"compute"', "The nearest is 'op_type'"),
        ('"bias"', '"a b\\nimport os"', '"a b', "cannot be a name"),
        ('"scale"', '"bias" ', '"bias" ', "another argument is called"),
        ('"scale"', '"threads"', '"threads"', "dynops uses itself"),
        ('"value": 2', '"value": "2"', '"2"', "must be a real number"),
        ('"require": false', '"require": 0', "0\n", "valid boolean"),
        ('"ND"', '"NCHW"', "[\n    [", "NCHW has 4 axes"),
        ("     8\n", "     0\n", "[\n     1,", "least, most"),
        ('"dynamic_shape": true', '"dynamic_shape": false', "[\n    [", "one length for each axis"),
        ('"dynamic_shape": true', '"format_version": 99', "99", "Upgrade"),
        ('"dynamic_shape": true', '"op_name": "Again"', '"Affine"', "given twice"),
        ('"compute",', '"compute"', '"support_device"', "not JSON"),
    ],
)
def test_a_fault_is_reported_with_its_place(tmp_path, old, new, at, words):
    text = TEXT.replace(old, new, 1)
    (tmp_path / "p.json").write_text(text, "utf-8-sig", newline="\r\n")
    before = text[: text.index(at)].split("\n")
    with pytest.raises(ValueError, match=f"p.json:{len(before)}:{len(before[-1]) + 1}: .*{words}"):
        load_prototype(tmp_path / "p.json")


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner, max_size=2)
    ),
    max_leaves=5,
)


@given(st.data(), JSON)
def test_any_damage_gives_only_our_errors(data, junk):
    owner = damaged = copy.deepcopy(AFFINE)
    while True:
        key = data.draw(st.sampled_from([*owner] if isinstance(owner, dict) else range(len(owner))))
        if not (
            isinstance(owner[key], dict | list) and owner[key] and data.draw(st.integers(0, 4))
        ):
            break
        owner = owner[key]
    owner[key] = junk
    with contextlib.suppress(dynops.Error):
        assert load_prototype(damaged).name.isidentifier()
