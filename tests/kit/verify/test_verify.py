import re
import shlex

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dynops import Spec
from dynops.core.operator import Case
from dynops.kit.define.notation import parse_case, show_case
from dynops.kit.verify.dimensions import dimensions
from dynops.runtime.registry import BUILT_IN, find_operator
from tests.kit_support import EXAMPLES, command, edited_example

COPY_OUT = "tl.copy_out(y[span], g * u / (1 + tl.exp(-t.beta * g)))"


@pytest.mark.parametrize("name", BUILT_IN)
def test_the_built_in_operators_pass(name):
    code, printed = command("verify", name)
    assert code == 0, printed
    assert int(re.search(r"passed: (\d+) cases", printed)[1]) > 50


@pytest.mark.parametrize("options", [[], ["--device", "ascend910b"]], ids=["host", "model"])
@pytest.mark.parametrize("name", ["dynamic_matmul", "softmax", "swiglu"])
def test_the_examples_pass(name, options):
    code, printed = command("verify", EXAMPLES / name, *options)
    assert code == 0, printed


@pytest.mark.parametrize(
    ("example", "edits", "check", "smallest"),
    [
        (
            "dynamic_matmul",
            ("    tl.fill(local.acc, 0)\n", ""),
            "workspace",
            "a=float16[1,1] b=float16[1,1]",
        ),
        (
            "swiglu",
            ("tl.count((y.size,), (size,))", "max(1, y.size // size)"),
            "coverage",
            "[52,5]",
        ),
        (
            "swiglu",
            (COPY_OUT, f"{COPY_OUT}\n    if y.shape[0] > 99_999:\n        y[0] = 9"),
            "accuracy",
            "]",
        ),
        ("swiglu", ("-t.beta * g", "-g"), "accuracy", "beta=1.7"),
        (
            "swiglu",
            (
                "-t.beta * g",
                "-t.beta * g + t.cores",
                '{"size": size,',
                '{"size": size, "cores": device.cores - 1,',
            ),
            "threads",
            "[1,1]",
        ),
        ("swiglu", ("-t.beta * g", "-t.beta * g + (up.strides[0] < 0)"), "strides", "2"),
        ("swiglu", ("gate[span])", "gate[span.start : span.start + t.size])"), "running", "[1,1]"),
    ],
)
def test_a_bug_is_found_shrunk_and_repeated(tmp_path, example, edits, check, smallest):
    code, printed = command("verify", edited_example(example, tmp_path, *edits))
    assert code == 1
    assert f"FAILED ({check})" in printed
    _, *again = shlex.split(printed.splitlines()[-1])
    assert smallest in again[-1]
    code, repeated = command(*again)
    assert code == 1
    assert f"FAILED ({check}): {again[-1]}" in repeated


def test_a_call_that_must_be_refused_but_is_not(tmp_path):
    folder = edited_example(
        "swiglu", tmp_path, "cases=[", 'refusals=["gate=float32[2] up=float32[2]"], cases=['
    )
    code, printed = command("verify", folder)
    assert code == 1
    assert "must be refused, but is accepted" in printed


def test_tied_axes_are_found_by_asking_infer():
    case = Case((Spec((5, 5), "float16"),) * 2, {"transpose_a": True})
    found = dimensions(find_operator(EXAMPLES / "dynamic_matmul"), case)
    assert [each.axes for each in found] == [((0, 0), (1, 0)), ((0, 1),), ((1, 1),)]
    assert {(each.least, each.most) for each in found} == {(1, 65536)}


def test_precision_gives_the_errors_and_their_growth():
    code, printed = command(
        "verify", "matmul", "--precision", "--case", "a=float16[40,9]@0..0.2 b=float16[9,30]@0..1"
    )
    assert code == 0
    assert "As a.shape[1] grows" in printed
    row = next(line for line in printed.splitlines() if line.startswith("16 ")).split()
    assert 0.4 < float(row[4]) < 0.6  # one rounding, in ulp
    assert abs(float(re.search(r"length\^(\S+)\.", printed)[1])) < 0.05


VALUES = (
    st.booleans()
    | st.integers()
    | st.floats(allow_nan=False)
    | st.text()
    | st.tuples(st.integers())
)


@given(st.lists(st.integers(0, 99), max_size=3), VALUES, st.floats(-1e9, 1e9))
def test_a_printed_case_reads_back(shape, value, low):
    prototype = find_operator("stft").prototype
    case = Case((Spec(shape, np.float16), "hann", None), {"setting": value}, {"x": (low, 1e9)})
    assert parse_case(prototype, show_case(prototype, case)) == case


def verified(tmp_path, formula, reference, *, x="float32", y="float32", more="", seed=0):
    (tmp_path / "op.py").write_text(f"""
import numpy as np, dynops
from dynops import tl

@dynops.kernel
def kernel(tile, t, x, w, y, local):
    for i in range(y.shape[0]):
        y[i] = {formula}

def infer(x, w):
    assert x.shape == w.shape, "lengths differ"
    return dynops.Spec(x.shape, "{y}")

def vector(name, dtype):
    return dict(name=name, data_type=dtype, dim_range=[[1, 65536]])

operator = dynops.Operator(
    dict(op_name="op", input_desc=[vector("x", "{x}"), vector("w", "float32, float16")],
         output_desc=[vector("y", "{y}")], attr_desc=[dict(name="k", data_type="float", value=2)]),
    infer=infer, tiling=lambda: tl.Tiling(1), kernel=kernel,
    reference=lambda x, w, k: {reference}, {more}
)""")
    return command("verify", tmp_path, "--seed", seed)


@pytest.mark.parametrize(
    ("formula", "reference", "words"),
    [
        ("x[i] * 2", "x * k", "k=2.25"),
        ("tl.cast(x[i], w.dtype)", "x", "w=float16"),
        ("tl.log(tl.cast(tl.exp(x[i]), 'float32') + 1)", "np.logaddexp(x, 0)", "@-100..100"),
        ("tl.log(-1.0)", "x * np.nan", "nothing but NaN"),
    ],
    ids=["an attribute ignored", "mixed dtypes", "overflow", "nothing to compare"],
)
def test_what_the_defaults_alone_would_not_show(tmp_path, formula, reference, words):
    code, printed = verified(tmp_path, formula, reference)
    assert code == 1
    assert words in printed


def test_an_integer_may_round_the_other_way_only_at_a_boundary(tmp_path):
    product = "round(tl.cast(x[i] * tl.cast(1000 / 3, 'float32'), 'float32'))"
    for name, formula, expected in [("near", product, 0), ("wrong", f"{product} + (i == 999)", 1)]:
        (tmp_path / name).mkdir()
        assert verified(tmp_path / name, formula, "np.rint(x / 0.003)", y="int32")[0] == expected


@pytest.mark.parametrize(
    ("ranges", "words"),
    [
        ("{}", "give the operator ranges="),
        ("{'x': (1, 0)}", "is not a range"),
        ("{'x': lambda w: (0, w.size - 1)}", "passed"),
    ],
)
def test_a_gather_needs_ranges_that_follow_the_shape(tmp_path, ranges, words):
    assert words in verified(tmp_path, "w[x[i]]", "w[x]", x="int32", more=f"ranges={ranges}")[1]
