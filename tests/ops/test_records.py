"""What every operator must do, driven by the cases in its record."""

import numpy as np
import pytest

import dynops
from dynops import Spec
from dynops.core.spec import spec_of
from dynops.kit.verify.accuracy import exact_results
from dynops.kit.verify.verifier import Verifier
from dynops.runtime.registry import BUILT_IN, find_operator
from tests.support import assert_same_bits, four_ulp, guarded, inputs_of, spread_out


def each(field):
    return pytest.mark.parametrize(
        ("operator", "case"),
        [
            pytest.param(operator, case, id=f"{operator.name}-{number}")
            for operator in map(find_operator, BUILT_IN)
            for number, case in enumerate(getattr(operator.samples, field))
        ],
    )


def run(operator, case, inputs, **options):
    results = dynops.plan(operator, *inputs, **case.attributes, **options).run(*inputs)
    return results if isinstance(results, tuple) else (results,)


def assert_all_same(results, expected):
    for pair in zip(results, expected, strict=True):
        assert_same_bits(*pair)


def for_arrays(function, inputs):
    return [function(value) if isinstance(value, np.ndarray) else value for value in inputs]


@each("cases")
def test_matches_the_reference(operator, case):
    inputs, prototype = inputs_of(operator, case), operator.prototype
    call = prototype.check(prototype.bind(case.inputs, case.attributes))
    names = [operand.name for operand in prototype.inputs]
    arrays = {n: x for n, x in zip(names, inputs, strict=False) if n in call.inputs}
    results, exacts = run(operator, case, inputs), exact_results(operator, call, arrays)
    if operator.runs_as_vectorized:  # a basis is not unique, and the reference has its own error
        assert Verifier(operator).inaccuracy(case, arrays, results) == ""
        return
    for result, exact in zip(results, exacts, strict=True):
        assert result.shape == exact.shape
        roundings = case.inputs[0].shape[-1] ** 0.5 if operator.name == "det" else 1  # n factors
        assert operator.measure(result, exact) <= max(roundings, 1) * four_ulp(result.dtype)
        assert operator.cost(call).nbytes >= result.nbytes


@each("cases")
def test_same_bits_at_any_thread_count(operator, case):
    inputs = inputs_of(operator, case)
    alone = run(operator, case, inputs, threads=1)
    for threads in (2, 5):
        assert_all_same(run(operator, case, inputs, threads=threads), alone)


@each("cases")
def test_same_bits_in_any_layout(operator, case):
    inputs = inputs_of(operator, case)
    expected = run(operator, case, inputs)
    assert_all_same(run(operator, case, for_arrays(spread_out, inputs)), expected)
    for arrange in (np.ndarray.copy, spread_out):
        out = tuple(spec_of(arrange(array)) for array in expected)
        assert_all_same(run(operator, case, inputs, out=out), expected)


@each("cases")
@pytest.mark.parametrize("c_order", [False, True])
def test_exact_workspace_and_no_access_beyond_any_array(operator, case, c_order):
    inputs = inputs_of(operator, case)
    expected = run(operator, case, inputs)
    layout = tuple(spec_of(array.copy() if c_order else array) for array in expected)
    plan = dynops.plan(operator, *inputs, **case.attributes, out=layout, threads=3)
    for at_end in (False, True):

        def fenced(array, at_end=at_end):
            copy = guarded(spec_of(array), at_end)
            copy[...] = array
            return copy

        out = tuple(guarded(spec, at_end) for spec in layout)
        workspace = guarded(Spec(plan.workspace_size, "u1"), at_end)
        workspace[...] = 0xFF  # NaN in every float type
        for array in out:
            array[...] = 77
        plan.run(*for_arrays(fenced, inputs), out=out, workspace=workspace)
        assert_all_same(out, expected)


@each("refusals")
def test_refusals(operator, case):
    with pytest.raises(case.error) as caught:
        dynops.plan(operator, *case.case.inputs, **case.case.attributes)
    assert str(caught.value).startswith(f"{operator.name}: ")
    assert case.words in str(caught.value)
