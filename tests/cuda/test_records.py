"""The cases and refusals of every record, as the CPU runs them."""

import pytest

import dynops
from dynops.kit.verify.calls import random_inputs
from dynops.kit.verify.verifier import Verifier
from tests.cuda.support import BACKEND, HAS_GPU
from tests.ops.test_records import each
from tests.support import THOROUGH

# The interpreter takes from 3 to 50 seconds over each of these.
SLOW = {"convert_layout": (4, 5), "log_mel": (1,), "stft": (4, 7, 8, 9, 11, 12)}
SLOW |= {"fbank": (0, 1, 3), "mfcc": (0, 1, 2)}
SLOW |= {"slogdet": (2, 6, 8, 9), "logdet": (2, 3, 6, 7, 8, 9)}
SLOW |= {"det": (1, 2, 3, 6, 7, 8, 9), "inv": (4,), "cholesky": (3,)}
UP_TO_64 = "inv", "solve", "solve_triangular", "cholesky"


@each("cases")
@pytest.mark.slow
def test_cases(operator, case):
    verifier = Verifier(operator, backend=BACKEND)
    if operator.name in UP_TO_64 and case.inputs[0].shape[-1] > 64:
        with pytest.raises(ValueError, match="a GPU takes n up to 64"):
            verifier.check(case)
    elif HAS_GPU:
        assert verifier.check(case) is None
    elif THOROUGH or operator.samples.cases.index(case) not in SLOW.get(operator.name, ()):
        assert verifier.inaccuracy(case, random_inputs(operator, case, 0)) == ""
    else:
        pytest.skip("it is for a GPU, or THOROUGH=1")


@each("refusals")
def test_refusals(operator, case):
    with pytest.raises(case.error) as caught:
        dynops.plan(operator, *case.case.inputs, **case.case.attributes, device="cuda")
    assert case.words in str(caught.value)
