"""A pass covers the kernel: related lengths, far attributes and data, every line, and mutants."""

import re
import shutil
from pathlib import Path

import pytest

from dynops import Spec
from dynops.core.operator import Case
from dynops.kit.verify.dimensions import axes_of
from dynops.kit.verify.relations import Relations
from dynops.kit.verify.samples import seeds
from dynops.kit.verify.tried import has_moved
from dynops.runtime.registry import find_operator
from tests.kit_support import EXAMPLES, command, edit

OPERATORS = Path(__file__).with_name("operators")
LOSS = "tl.log(total) + (peak - logits[tile, target[tile]])"
# The operator, its edits, and a pattern for the smallest case that fails.
BUGS = {
    "an offset is dropped": ("rotary", ("t.offset + own", "own"), "offset=1"),
    "each tile starts at position 0": (
        "rotary",
        ("own.start, t.offset + own.stop", "0, t.offset + own.stop - own.start"),
        r"x=float32\[1,25,2\]",
    ),
    "a running maximum starts at 0": ("cross_entropy", ("LOWEST, 0.0", "0.0, 0.0"), "@far_below"),
    "an ignored row is never written": (
        "cross_entropy",
        ("        loss[tile] = 0\n", ""),
        "ignore_index",
    ),
    "an index is ignored only if it is in range": (
        "cross_entropy",
        ("if target[tile] ==", "if 0 <= target[tile] =="),
        "@ignore_index",
    ),
    "the peak is added and then subtracted": (
        "cross_entropy",
        (LOSS, "tl.cast(tl.log(total) + peak, 'float32') - logits[tile, target[tile]]"),
        "@(offset|far_|level)",
    ),
    "a first tile of -inf gives NaN": ("cross_entropy", ("LOWEST, 0.0", "-np.inf, 0.0"), "@masked"),
    "k is above a tile's width": (
        "top_k",
        ("        for place", "        tl.copy_in(row, x[tile])\n        for place"),
        "k=9[7-9]|k=1\\d\\d",
    ),
}


@pytest.mark.parametrize("name", ["rotary", "cross_entropy", "top_k"])
@pytest.mark.slow
def test_the_right_operators_pass_with_every_line_covered(name):
    code, printed = command("verify", OPERATORS / f"{name}.py")
    assert code == 0, printed
    assert re.search(r"Covered: (\d+) of \1 lines, (\d+) of \2 sides.*, (\d+) of \3 loops", printed)


@pytest.mark.parametrize("bug", BUGS)
@pytest.mark.slow
def test_a_bug_is_found(tmp_path, bug):
    name, edits, expected = BUGS[bug]
    edit(path := Path(shutil.copy(OPERATORS / f"{name}.py", tmp_path)), *edits)
    code, printed = command("verify", path)
    assert code == 1, printed
    assert re.search(expected, printed.splitlines()[-1])


def written(folder, rule="True", body="y[:] = x", more=""):
    """A copy of `x`, whose `infer` demands a rule."""
    (folder / "op.py").write_text(f"""
import math, zlib, numpy as np, dynops
from dynops import tl

def refuse():
    message = "no"
    raise ValueError(message)

@dynops.kernel
def kernel(tile, t, x, w, y, local):
    {body}

def infer(x, w, k, mode):
    assert {rule}
    return x

def operand(name):
    return dict(name=name, data_type="float32", dim_range=[[1, -1]])

operator = dynops.Operator(
    dict(op_name="op", input_desc=[operand("x"), operand("w")], output_desc=[operand("y")],
         attr_desc=[dict(name="k", data_type="int", value=2),
                    dict(name="mode", data_type="string", value="plain")]),
    infer=infer, tiling=lambda x: tl.Tiling(1, data=dict(is_huge=x.size > 9_000_000)),
    kernel=kernel, reference=lambda x: x, {more}
)""")
    return folder


@pytest.mark.parametrize(
    "rule",
    [
        "x.size == 2 * w.size",
        "x.size == w.size + 1",
        "x.size == k * w.size",
        "x.size >= k * (w.size - 1) + 1 > 3",
        "x.size % k == 0 and w.size == x.size // k + 7",
        "x.size == w.size**2",
        "w.size == (x.size + 31) // 32 and x.size & (x.size - 1) == 0",
        "np.broadcast_shapes(x.shape, w.shape) and k < x.size",
    ],
)
def test_related_lengths_move_together(tmp_path, rule):
    relations = Relations(operator := find_operator(written(tmp_path, rule)))
    case, longest = seeds(operator)[0], {}
    for dimension in relations.dimensions(case):
        for axis, length in axes_of(relations.moved(case, dimension, 301)).items():
            longest[axis] = max(length, longest.get(axis, 0))
    assert min(longest[0, 0], longest[1, 0]) >= 301


@pytest.mark.parametrize(
    ("rule", "body"),
    [
        ("x.size == 2 * w.size", "y[:] = x * (x.size <= 2)"),
        ("x.size == w.size + 1", "y[:] = x * (x.size <= 20)"),
        ("mode in ('plain', 'other')", "y[:] = x * (t.mode == 'plain')"),
        ("True", "y[:] = x\n    if t.k == 777:\n        y[0] = 9"),
        ("True", "y[:] = x\n    if x[0] == 12345:\n        y[0] = 9"),
    ],
)
def test_a_corner_is_reached(tmp_path, rule, body):
    code, printed = command("verify", written(tmp_path, rule, body))
    assert (code, "FAILED (accuracy)" in printed) == (1, True), printed


UNREACHED = "y[:] = x\n    if x.size * 7 == w.size * 1009 + t.k * 10007:\n        y[0] = x[0]"


def test_a_line_that_never_ran_makes_a_run_incomplete_until_a_case_reaches_it(tmp_path_factory):
    code, printed = command(
        "verify", folder := written(tmp_path_factory.mktemp("a"), body=UNREACHED)
    )
    assert code == 3
    assert re.search(
        r"(?s)never ran:.*y\[0\] = x\[0\].*cases=.*incomplete: 1 line never ran", printed
    )
    assert "passed" not in printed

    code, printed = command("verify", folder, "--case", "x=float32[3] w=float32[4]")
    assert (code, "Covered: 2 of 3 lines" in printed) == (0, True)

    more = "cases=['x=float32[11016] w=float32[7] k=7']"
    code, printed = command(
        "verify", written(tmp_path_factory.mktemp("b"), body=UNREACHED, more=more)
    )
    assert (code, "Covered: 3 of 3 lines" in printed) == (0, True), printed


@pytest.mark.slow
def test_a_strategy_beyond_the_usual_sizes_is_named_with_its_case(tmp_path):
    body = "if t.is_huge:\n        y[:] = -x\n    else:\n        y[:] = x"
    code, printed = command("verify", written(tmp_path, body=body))
    assert code == 3
    assert "Add cases=['x=float32[16777216] w=float32[1]']" in printed


def test_lines_that_only_raise_or_are_ruled_out_do_not_count(tmp_path):
    body = "y[:] = x\n    if x.ndim == 2:\n        y[0] = 1\n    if x.size < 0:\n        refuse()"
    code, printed = command("verify", written(tmp_path, "w.size == 3", body))
    assert code == 0, printed
    assert "Covered: 3 of 3 lines" in printed
    assert "Constants ruled out 1 line" in printed
    assert re.search(r"w.shape\[0\] +3\n", printed)


def test_an_axis_that_never_moved_makes_a_run_incomplete(tmp_path):
    code, printed = command("verify", written(tmp_path, "str(w.size) in ('5', '7919')"))
    assert code == 3
    assert re.search(r"(?s)w.shape\[0\] never moved.*incomplete: 1 axis never moved", printed)


def test_a_lower_rank_moves_an_axis_but_an_absent_input_does_not():
    def case(*shapes):
        return Case(tuple(shape and Spec(shape, "float32") for shape in shapes))

    start = case((2, 3), (5,))
    cases = [start, case((3,), None), case((3,))]
    assert [has_moved(start, axis, cases) for axis in axes_of(start)] == [True, False, False]


def test_mutating_a_loop_whose_bounds_are_keywords(tmp_path):
    body = "for own in tl.spans(length=x.size, size=8):\n        y[own] = x[own]"
    case = "x=float32[20] w=float32[1]"
    code, printed = command("verify", written(tmp_path, body=body), "--mutate", "--case", case)
    assert (code, "Caught " in printed) == (0, True), printed


def test_only_an_infinity_that_is_meant_must_be_matched(tmp_path_factory):
    def outcome(body, reference):
        folder = written(tmp_path_factory.mktemp("op"), body=body)
        edit(folder / "op.py", "lambda x: x,", f"lambda x: {reference},")
        return command("verify", folder, "--case", "x=float32[99] w=float32[1]")

    assert outcome("y[:] = tl.where(x > 0, x, 0)", "np.where(x > 0, x, -np.inf)")[0] == 1
    code, printed = outcome("y[:] = tl.where(x > 0, x, 0)", "x / (x > 0)")
    assert (code, "is 0.0, where the reference has -inf" in printed) == (0, True), printed


@pytest.mark.slow
def test_mutants_are_caught_or_listed(tmp_path):
    body = (
        "n = 0\n    while n < x.size:\n        y[n] = x[n] + 1e-7 * x[n] + 0 * t.k\n        n += 1"
    )
    code, printed = command("verify", written(tmp_path, body=body), "--mutate")
    assert code == 0, printed
    tolerated, unseen = printed.split("within the tolerance:")[1].split("changed no result")
    assert "x[n] + 1e-07 * x[n]  ->  x[n]" in tolerated
    assert "0 * t.k  ->  0" in unseen
    assert "n += 1" not in tolerated + unseen  # without it, the loop would never end
    assert int(re.search(r"Caught (\d+) of", printed)[1]) >= 12


def test_an_offset_that_cancels_in_float64_is_no_false_alarm():
    case = "spec=complex128[1,20,1]@far_above window=complex128[20] n_fft=20 length=200"
    code, printed = command("verify", "istft", "--seed", 6, "--case", case)
    assert code == 0, printed


@pytest.mark.slow
def test_an_axis_that_other_cases_lack_has_moved():
    code, printed = command("verify", f"{EXAMPLES}/beamformer.py:beamform", "--seed", 2)
    assert code == 0, printed
