"""The cases and refusals of every record, as the CPU runs them."""

import pytest

import dynops
from dynops.kit.verify.verifier import Verifier
from tests.cuda.support import BACKEND, HAS_GPU
from tests.ops.test_records import each
from tests.support import THOROUGH


@each("cases")
@pytest.mark.slow
@pytest.mark.skipif(not (HAS_GPU or THOROUGH), reason="it is for a GPU, or THOROUGH=1")
def test_cases(operator, case):
    assert Verifier(operator, backend=BACKEND).check(case) is None


@each("refusals")
def test_refusals(operator, case):
    with pytest.raises(case.error) as caught:
        dynops.plan(operator, *case.case.inputs, **case.case.attributes, device="cuda")
    assert case.words in str(caught.value)
