"""The kit's commands on a vectorized function, which gives them no sizes, dtypes or data."""

import numpy as np
import pytest

import dynops
from dynops.kit.define.notation import parse_case
from dynops.kit.verify.calls import random_inputs
from dynops.kit.verify.gradients import gradient_complaint
from dynops.kit.verify.verifier import Verifier
from dynops.runtime.registry import find_operator
from tests.kit_support import command


@dynops.vectorize(signature="(n),(n,n)->()", summed=0)
def density(x, covariance):
    root = np.linalg.cholesky(covariance)
    return -(np.linalg.solve(root, x) ** 2).sum() / 2 - np.log(np.diag(root)).sum()


@dynops.vectorize(signature="(k),(k)->(),()")
def mixture(weights, x):
    scores = np.log(weights) - x * x
    return np.exp(scores).sum(), scores.argmax()


@dynops.vectorize(signature="(n),()->()")
def pick(x, index):
    return (x @ np.eye(7, dtype=x.dtype))[index]


@dynops.vectorize
def root(a):
    return dynops.while_loop(lambda x: abs(x * x - a) > 1e-3, lambda x: (x + a / x) / 2, a + 1)


@dynops.vectorize(signature="(t)->()", dynamic="t")
def energy(x):
    return (x * x).sum()


shift = dynops.vectorize(lambda a, b: a >> b)
nowhere = dynops.vectorize(lambda x: np.sqrt(x - 1000))
wide = dynops.vectorize(lambda x: x @ np.arange(20.0), signature="(n)->()")
# It tells NumPy's run from the trace, and so stands for a fault in the compiler.
faulty = dynops.vectorize(lambda x: x * (1 if type(x).__module__ == "numpy" else 1.001))


@pytest.mark.parametrize(
    ("function", "specs"),
    [
        (density, [((37, 3), "float32"), ((37, 3, 3), "float32")]),
        (mixture, [((37, 3), "float32")] * 2),
        (pick, [((37, 7), "float32"), ((37,), "int32")]),
        (root, [((37,), "float32")]),
        (shift, [((37,), "int32")] * 2),
    ],
)
def test_it_finds_a_call_that_can_be_checked(function, specs):
    operator = find_operator(function)
    case, verifier = operator.samples.cases[0], Verifier(operator)
    assert case.inputs == tuple(dynops.Spec(*spec) for spec in specs)
    assert np.isfinite(np.hstack([function(**random_inputs(operator, case, 0))])).all()
    assert verifier.check(case) is None
    assert verifier.has_compared


def test_a_whole_verification():
    code, text = command("verify", f"{__file__}:energy")
    assert code == 0, text
    assert "accuracy, workspace, strides and threads" in text


def test_a_fault_is_found_and_shrunk():
    code, text = command("verify", f"{__file__}:faulty")
    assert code == 1
    assert "FAILED (accuracy): x=float32[37]\nIt shrinks to x=float32[1]" in text


def test_only_code_that_conjugates_gets_complex_numbers():
    def dtypes(function):
        return {case.inputs[0].dtype.name for case in find_operator(function).samples.cases}

    assert dtypes(energy) == {"float32", "float64"}
    assert "complex64" in dtypes(dynops.vectorize(lambda z: z * z.conj()))


def test_a_gradient_may_lose_digits_but_not_be_wrong():
    pytest.importorskip("torch")

    def complaint(function):
        operator = find_operator(dynops.vectorize(function))
        return gradient_complaint(operator, operator.samples.cases[0], 0)

    assert not complaint(lambda x: np.exp(x + 9) - np.exp(x / 3 + 3) ** 3 + x)
    assert "x is wrong" in complaint(lambda x: x * (1 if type(x).__module__ == "numpy" else 1.1))


def test_one_wrong_item_is_found_although_the_measure_leaves_out_the_worst():
    operator = find_operator(energy)
    inputs = random_inputs(operator, case := parse_case(operator.prototype, "x=float32[300,9]"), 0)
    result = energy(**inputs)
    assert not Verifier(operator).inaccuracy(case, inputs, [result])
    result[77] *= 1.001
    assert "out[77] is" in Verifier(operator).inaccuracy(case, inputs, [result])


def test_numpys_elimination_in_double_precision_does_not_set_the_bar():
    def unstable(x):
        waves = np.cos(np.outer(x, np.arange(len(x), dtype=x.dtype)))
        return np.trace(np.linalg.inv(waves) @ waves)

    operator = find_operator(dynops.vectorize(unstable, signature="(n)->()"))
    case = parse_case(operator.prototype, "x=float32[300,7]")
    assert not Verifier(operator).inaccuracy(case, random_inputs(operator, case, 0))


def test_an_index_of_floats_that_overflow_is_no_fault():
    case = "weights=float32[9,3] x=float32[9,3]@huge"
    assert (
        Verifier(operator := find_operator(mixture)).check(parse_case(operator.prototype, case))
        is None
    )


@pytest.mark.parametrize(
    ("name", "case", "code", "words"),
    [
        ("nowhere", "x=float32[9]", 1, "nothing was compared"),
        ("nowhere", "x=float32[9]@1001..2000", 0, "passed: 1 case"),
        ("root", "a=float32[9]@-2..-1", 1, "Skipped 1 case, on whose data it raises"),
        ("wide", "", 1, "give them with --case"),
        ("wide", "x=float64[9,20]", 0, "passed: 1 case"),
    ],
)
def test_it_says_when_it_cannot_compare(name, case, code, words):
    found, text = command("verify", f"{__file__}:{name}", *["--case", case] * bool(case))
    assert (found, words in text) == (code, True), text


@pytest.mark.parametrize(
    ("arguments", "code", "words"),
    [
        ("bench OP --case x=float32[20,9]", 0, "one item at a time"),
        ("cache warm OP", 0, "kernels are in"),
        ("tune OP", 1, "declares no tiling choices"),
        ("verify OP --simulate", 1, "only tile kernels can be simulated"),
        ("cc --operator OP --cflags", 1, "which C cannot call"),
    ],
)
def test_the_other_commands(arguments, code, words):
    found, text = command(*(f"{__file__}:energy" if x == "OP" else x for x in arguments.split()))
    assert (found, words in text) == (code, True), text
