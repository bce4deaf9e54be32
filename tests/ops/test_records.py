"""What every operator must do, driven by the cases in its record."""

import numpy as np
import pytest

import dynops
from dynops import Spec
from dynops.api.registry import BUILT_IN, find_operator
from dynops.core.spec import spec_of
from tests.support import assert_same_bits, four_ulp, guarded, inputs_of, relative_error, spread_out


def each(field):
    return pytest.mark.parametrize(
        ("operator", "case"),
        [
            pytest.param(operator, case, id=f"{operator.name}-{number}")
            for operator in map(find_operator, BUILT_IN)
            for number, case in enumerate(getattr(operator, field))
        ],
    )


def run(operator, case, inputs, **options):
    return dynops.plan(operator, *inputs, **case.attributes, **options).run(*inputs)


def for_arrays(function, inputs):
    return [function(value) if isinstance(value, np.ndarray) else value for value in inputs]


@each("cases")
def test_matches_the_reference(operator, case):
    inputs, prototype = inputs_of(case), operator.prototype
    call = prototype.check(prototype.bind(case.inputs, case.attributes))
    names = [operand.name for operand in prototype.inputs]
    (exact,) = operator.reference(call, dict(zip(names, inputs, strict=True)))
    result = run(operator, case, inputs)
    assert relative_error(result, exact) <= four_ulp(result.dtype)
    assert operator.cost(call).nbytes >= result.nbytes


@each("cases")
def test_same_bits_at_any_thread_count(operator, case):
    inputs = inputs_of(case)
    alone = run(operator, case, inputs, threads=1)
    for threads in (2, 5):
        assert_same_bits(run(operator, case, inputs, threads=threads), alone)


@each("cases")
def test_same_bits_in_any_layout(operator, case):
    inputs = inputs_of(case)
    expected = run(operator, case, inputs)
    assert_same_bits(run(operator, case, for_arrays(spread_out, inputs)), expected)
    for out in (expected.copy(order="C"), spread_out(expected)):
        assert_same_bits(run(operator, case, inputs, out=spec_of(out)), expected)


@each("cases")
@pytest.mark.parametrize("c_order", [False, True])
def test_exact_workspace_and_no_access_beyond_any_array(operator, case, c_order):
    inputs = inputs_of(case)
    expected = run(operator, case, inputs)
    layout = spec_of(expected.copy(order="C") if c_order else expected)
    plan = dynops.plan(operator, *inputs, **case.attributes, out=layout, threads=3)
    for at_end in (False, True):

        def fenced(array, at_end=at_end):
            copy = guarded(spec_of(array), at_end)
            copy[...] = array
            return copy

        out, workspace = guarded(layout, at_end), guarded(Spec(plan.workspace_size, "u1"), at_end)
        out[...], workspace[...] = 77, 0xFF  # the latter is NaN in every float type
        plan.run(*for_arrays(fenced, inputs), out=out, workspace=workspace)
        assert_same_bits(out, expected)


@each("refusals")
def test_refusals(operator, case):
    with pytest.raises(case.error) as caught:
        dynops.plan(operator, *case.case.inputs, **case.case.attributes)
    assert str(caught.value).startswith(f"{operator.name}: ")
    assert case.words in str(caught.value)
