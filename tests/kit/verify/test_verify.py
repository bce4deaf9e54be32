import itertools
import re
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dynops import Spec
from dynops.cli.commands import verify_reports
from dynops.cli.io import terminal
from dynops.core.operator import Case
from dynops.kit.define.notation import parse_case, show_case
from dynops.kit.verify.dimensions import dimensions
from dynops.kit.verify.verifier import Verifier
from dynops.runtime.registry import BUILT_IN, find_operator
from tests.kit_support import EXAMPLES, command, edited_example, verified
from tests.support import THOROUGH


@pytest.mark.parametrize("name", BUILT_IN)
@pytest.mark.slow
def test_the_built_in_operators_pass(name):
    if name == "istft" and np.__version__.startswith("1."):
        pytest.skip("NumPy 1 has no float32 FFT, whose error would be the yardstick")
    is_cut = name in ("matmul", "resample") and not THOROUGH  # their references are slow
    code, printed = command("verify", name, *("--budget", 10) * is_cut)
    assert code == 0, printed
    assert int(re.search(r"passed: (\d+) cases", printed)[1]) > (10 if is_cut else 50)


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
    case = Case(
        (Spec(shape, np.float16), "hann", None),
        {"setting": value},
        {"x": (low, 1e9)},
        {"x": "ties"},
    )
    assert parse_case(prototype, show_case(prototype, case)) == case


def test_a_budget_ends_the_run_and_says_so(monkeypatch):
    monkeypatch.setattr(
        verify_reports, "time", SimpleNamespace(monotonic=itertools.count().__next__)
    )
    monkeypatch.setattr(terminal, "LOG_SECONDS", 0)
    code, printed = command("verify", "convert_layout", "--budget", 5)
    assert code == 0
    assert re.search(r"(?s)Verifying: \d+%.*The budget ran out.*passed: 6 cases", printed)


def test_a_pattern_must_suit_its_input():
    code, printed = command("verify", "stft", "--case", "x=float32[9]@singular n_fft=4")
    assert code == 1
    assert "@singular must be a range, or here one of offset, negative" in printed


def test_a_reference_with_no_finite_value_proves_nothing(tmp_path):
    code, printed = verified(tmp_path, "tl.log(-1.0)", "x * np.nan")
    assert code == 1
    assert "nothing but NaN" in printed


def test_an_ill_conditioned_formula_passes(tmp_path):
    """Its error is that of rounding the argument, a thousand times what the reference has."""
    formula = "tl.sin(tl.cast(x[i] * 1000, 'float32'))"
    reference = "np.sin(x.astype(float) * 1000)"
    code, printed = verified(tmp_path, formula, reference, more="ranges={'x': (-2, 2)}")
    assert code == 0, printed


def test_an_integer_may_round_the_other_way_only_at_a_boundary(tmp_path):
    product = "round(tl.cast(x[i] * tl.cast(1000 / 3, 'float32'), 'float32'))"
    for name, formula, expected in [("near", product, 0), ("wrong", f"{product} + (i == 999)", 1)]:
        (tmp_path / name).mkdir()
        code, printed = verified(tmp_path / name, formula, "np.rint(x / 0.003)", y="int32")
        assert code == expected, printed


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


@pytest.mark.parametrize(
    ("generate", "words"),
    [
        ("lambda x, rng: {'x': rng.permutation(x.size)}", "passed"),
        ("lambda x: {'x': x[:0]}", "it must keep"),
        ("lambda x: x", "must return a dict"),
    ],
)
def test_an_operator_makes_its_own_data(tmp_path, generate, words):
    assert words in verified(tmp_path, "w[x[i]]", "w[x]", x="int32", more=f"generate={generate}")[1]


@pytest.mark.parametrize(
    ("root", "code"), [("-tl.sqrt(abs(x[i]))", 0), ("tl.sqrt(abs(x[i])) * 1.0001", 1)]
)
def test_an_operator_measures_its_own_error(tmp_path, root, code):
    """Either square root will do."""
    measure = "measure=lambda x, y: np.linalg.norm(y * y - abs(x)) / np.linalg.norm(x)"
    found, printed = verified(tmp_path, root, "np.sqrt(abs(x))", more=measure)
    assert found == code, printed
    assert ("By the operator's measure" in printed) == bool(code)


def test_an_operator_that_takes_a_stride_of_zero_for_a_marker_fails():
    matmul = find_operator("matmul")

    def tiling(call, outputs, device):
        a = call.inputs["a"]
        misread = Spec(a.shape, a.dtype, [stride or a.dtype.itemsize for stride in a.strides])
        call = replace(call, inputs={**call.inputs, "a": misread})
        return matmul.implementation("cpu").tiling(call, outputs, device)

    case = Case((Spec((5, 7), "float32"), Spec((7, 3), "float32")))
    failure = Verifier(matmul.retiled("cpu", tiling)).check(case)
    assert (failure.check, "axis 0 of a is broadcast" in failure.message) == ("strides", True)
